"""idembed.Model serves attention, MMoE and DeepFM with the bits of `idembed predict`."""

import io
import json
import random

import numpy as np
import pytest
from test_model import DEVICE, program

import idembed

HISTORY = {"column": "seen", "table": "item", "pooling": "attention", "query": "item"}


@pytest.mark.parametrize(
    "model",
    [
        {"type": "deepfm", "top": [9, 1], "dropout": 0.5, "layer_norm": True},
        {"type": "mlp", "top": [32, 1], "experts": 2, "tower": [5]},
    ],
)
def test_histories_longer_than_max_length_and_more_rows_than_a_pass(tmp_path, model):
    draw, count = random.Random(1), 700
    rows = {
        "item": [draw.randrange(30) for _ in range(count)],
        "shop": [draw.randrange(5) for _ in range(count)],
        "seen": [draw.choices(range(40), k=draw.randrange(9)) for _ in range(count)],
    }
    lines = [
        f"{item % 2},{100 * shop},{item},{shop},{'|'.join(map(str, seen))}\n"
        for item, shop, seen in zip(*rows.values(), strict=True)
    ]
    (tmp_path / "train.csv").write_text("click,price,item,shop,seen\n" + "".join(lines))
    config = {
        "data": {"train": "train.csv"},
        "tasks": [{"label": "click"}, {"label": "price", "loss": "mse"}],
        "tables": {"item": {"dim": 16}, "shop": {"rows": 7, "dim": 3}},
        "features": [
            HISTORY | {"max_length": 5},
            {"column": "item", "table": "item"},
            {"column": "shop", "table": "shop"},
        ],
        "model": model,
        "numerics": {"products": "rounded"},
        "optimizer": {part: {"type": "adam", "lr": 0.02} for part in ("tables", "dense")},
        "train": {"batch": 100, "steps": 3},
    }
    (tmp_path / "config.yaml").write_text(json.dumps(config))
    program("train", tmp_path / "config.yaml", "--out", tmp_path / "run")
    want = np.loadtxt(io.StringIO(program("predict", tmp_path / "run")), delimiter=",", skiprows=1)
    got = idembed.Model(tmp_path / "run", device=DEVICE).predict(rows)
    assert got.tobytes() == want.astype(np.float32).tobytes() and got.std(axis=0).min() > 0
