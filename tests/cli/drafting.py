"""Running idembed init, and training on what it prints."""

import csv
import io
import json
import random
import re

from program import metrics, run, train


def init(*arguments, **how):
    result = run("init", *arguments, **how)
    assert set(result.statuses) == {0}, result.err
    return result.out


def as_csv(rows, separator=",", line_end="\n", quoting=csv.QUOTE_MINIMAL):
    text = io.StringIO()
    csv.writer(text, delimiter=separator, lineterminator=line_end, quoting=quoting).writerows(rows)
    return text.getvalue()


def rows_of(columns):
    return [list(columns), *zip(*columns.values(), strict=True)]


def write_columns(path, columns):
    path.write_text(as_csv(rows_of(columns)))
    return path


def train_text(text, folder, *options):
    """The resolved config of a run."""
    (folder / "config.yaml").write_text(text)
    train(folder / "config.yaml", folder / "run", "--overwrite", "--threads", 1, *options)
    return json.loads((folder / "run" / "run.json").read_text())["config"]


def one_step(text, folder):
    return train_text(text, folder, "--set", "train.steps=1")


def losses(text, folder, *options):
    """Every step's loss, and the test scores."""
    train_text(text, folder, *options)
    return metrics(folder / "run")


def left_out(text):
    found = re.findall(r'^#   (".+?"|.+?): (.*)$', text, re.MULTILINE)
    return {name.strip('"'): reason for name, reason in found}


def listed(text, key):
    """The names under a key such as numeric, which is an empty list if the key is absent."""
    found = re.search(rf"^  {key}: \[(.*?)\]$", text, re.MULTILINE | re.DOTALL)
    return re.findall(r"[^,\s]+", found[1]) if found else []


def role(text, column):
    if column in listed(text, "numeric"):
        return "numeric"
    return "categorical" if f"{{column: {column}," in text else left_out(text)[column]


def small_log(count=300, seed=1):
    rng = random.Random(seed)
    return {
        "click": [i % 2 for i in range(count)],
        "user": [f"u{rng.randrange(30)}" for _ in range(count)],
        "price": [round(rng.uniform(1, 9), 2) for _ in range(count)],
        "tags": [f"t{rng.randrange(9)}|t{rng.randrange(9)}" for _ in range(count)],
    }
