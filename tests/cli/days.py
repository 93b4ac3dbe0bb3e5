"""Days of a click log whose ids come and go, and a config with keyed tables for it."""

import csv
import random

import numpy as np
from safetensors import safe_open
from safetensors.numpy import load_file, save_file

CHECKPOINT = "checkpoint.safetensors"
ODD_USERS = ['say "hi", é', "007", "=1+1", "12", "-3"]
ODD_ITEMS = [0, -1, 2**63 - 1, -(2**63)]

CONFIG = """
data: {train: day0.csv, test: day5.csv, label: click, numeric: [age]}
tables:
  user: {dim: 6}
  item: {dim: 6, dtype: fp16, admit_after: 2, evict_after: 4}
  tag: {dim: 6, max_rows: 25, admit_after: 3}
  hour: {rows: 11, dim: 6}
features:
  - {column: user, table: user}
  - {column: item, table: item}
  - {column: tags, table: tag, pooling: mean}
  - {column: hour, table: hour}
model: {bottom: [6], top: [8, 1]}
optimizer:
  tables: {type: adam, lr: 0.05}
  dense: {type: adagrad, lr: 0.05}
train: {batch: 140, epochs: 1}
"""


def samples_of(day):
    draw = random.Random(day)
    for index in range(400):
        user, item = 60 * day + draw.randrange(150), 40 * day + draw.randrange(200)
        yield {
            "click": int(draw.random() < 0.2 + 0.5 * (user % 2)),
            "age": draw.randrange(80),
            "user": ODD_USERS[index] if index < len(ODD_USERS) else f"u{user}",
            "item": draw.choice(ODD_ITEMS) if index % 10 == 0 else item,
            "tags": "|".join(f"t{day + draw.randrange(90)}" for _ in range(draw.randrange(4))),
            "hour": f"h{draw.randrange(24)}",
        }


def write_days(folder):
    """Returns the config's path."""
    for day in range(6):
        samples = list(samples_of(day))
        with (folder / f"day{day}.csv").open("w", newline="", encoding="utf-8") as file:
            writer = csv.DictWriter(file, list(samples[0]))
            writer.writeheader()
            writer.writerows(samples)
    (folder / "config.yaml").write_text(CONFIG)
    return folder / "config.yaml"


def on_day(config, day, parent):
    return f"--set=data.train={config.parent}/day{day}.csv", f"--set=train.continue_from={parent}"


def tensors_of(run):
    return load_file(run / CHECKPOINT)


def order_of(keys):
    """As docs/reference/checkpoints.md gives it."""
    z = (keys.view(np.uint64) + 1) * np.uint64(0x9E3779B97F4A7C15)
    z = (z ^ z >> 30) * np.uint64(0xBF58476D1CE4E5B9)
    z = (z ^ z >> 27) * np.uint64(0x94D049BB133111EB)
    return z ^ z >> 31


def edited(run, out, changes):
    """Copies a checkpoint without its checksums. `changes` has a function for some tensors."""
    with safe_open(run / CHECKPOINT, "numpy") as file:
        metadata = {k: v for k, v in file.metadata().items() if not k.startswith("checksum.")}
    tensors = {k: changes.get(k, np.copy)(v) for k, v in tensors_of(run).items()}
    kept = {k: np.ascontiguousarray(v) for k, v in tensors.items() if v is not None}
    save_file(kept, out, metadata | {"header_checksum": "none"})
    return out
