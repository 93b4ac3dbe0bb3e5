"""Attention, several tasks and regression, as the commands meet them."""

import csv
import io
import json
import random

import numpy as np
import pytest
from program import expect_error, metrics, output, train, try_train
from safetensors.numpy import load_file

CONFIG = """
data: {train: train.csv, test: test.csv}
tasks: [{label: seen}, {label: price, loss: mse}]
tables: {item: {rows: 12, dim: 8}, shop: {rows: 3, dim: 2}}
features:
  - {column: history, table: item, ids: index, pooling: attention, query: item, max_length: 4}
  - {column: item, table: item, ids: index}
  - {column: shop, table: shop, ids: index}
model: {type: mlp, top: [16, 1], experts: 2, attention_units: 8}
optimizer: {tables: {type: adam, lr: 0.05}, dense: {type: adam, lr: 0.02}}
train: {batch: 100, steps: 2}
"""


def write_job(folder, unit=1.0, older=()):
    """`seen` says whether the item is in the history, which a pooled history hardly shows."""
    draw = random.Random(1)
    for name, count in (("train", 3000), ("test", 300)):
        lines = ["seen,price,item,shop,history"]
        for _ in range(count):
            item, shop, history = (
                draw.randrange(12),
                draw.randrange(3),
                draw.choices(range(12), k=4),
            )
            ids = "|".join(map(str, [*older, *history]))
            lines.append(f"{int(item in history)},{(900 + 50 * shop) * unit!r},{item},{shop},{ids}")
        (folder / f"{name}.csv").write_text("\n".join(lines) + "\n")
    (folder / "config.yaml").write_text(CONFIG)
    return folder / "config.yaml"


def weights(run):
    return load_file(run / "checkpoint.safetensors")


def test_attention_finds_the_query_while_a_regression_of_large_labels_trains(tmp_path):
    train(write_job(tmp_path), tmp_path / "run", "--set=train.steps=200")
    last = metrics(tmp_path / "run")[-1]
    assert last["test_seen_auc"] > 0.97 and last["test_price_rmse"] < 4
    rows = csv.DictReader(io.StringIO(output("predict", tmp_path / "run")))
    assert all(880 < float(row["price_prediction"]) < 1020 for row in rows)


def test_neither_a_labels_unit_nor_ids_before_max_length_change_a_weight(tmp_path):
    train(write_job(tmp_path), tmp_path / "a")
    train(write_job(tmp_path, unit=2.0**-30, older=[3, 7]), tmp_path / "b")
    first, second = weights(tmp_path / "a"), weights(tmp_path / "b")
    assert {name for name in first if first[name].tobytes() != second[name].tobytes()} == {
        "label.mean",
        "label.deviation",
    }


@pytest.mark.parametrize("key", ["init_from", "continue_from"])
def test_a_model_keeps_its_labels_scale_on_new_data(tmp_path, key):
    train(write_job(tmp_path), tmp_path / "a")
    train(write_job(tmp_path, unit=1.25), tmp_path / "b", f"--set=train.{key}={tmp_path / 'a'}")
    for name in ("label.mean", "label.deviation"):
        assert weights(tmp_path / "a")[name].tobytes() == weights(tmp_path / "b")[name].tobytes()


def test_labels_that_are_all_alike_train_too(tmp_path):
    train(write_job(tmp_path, unit=0.0), tmp_path / "run")
    np.testing.assert_array_equal(weights(tmp_path / "run")["label.deviation"], [1, 1])


def test_the_other_commands_take_such_a_model(tmp_path):
    config, run = write_job(tmp_path), tmp_path / "run"
    train(config, run)
    assert "attention.0.score" in output("inspect", run)
    assert "item" in output("plan", config, "--ranks=2")
    figures = json.loads(output("eval", run))
    assert figures["price_rmse"] == metrics(run)[-1]["test_price_rmse"]


@pytest.mark.parametrize(
    "sets, message",
    [
        (["model.top=[1]"], "model.experts: an expert is the hidden layers of model.top"),
        (["model={type: mlp, top: [1], dropout: 0.1}"], "model.dropout: acts on the hidden layers"),
        (["model={type: mlp, top: [1], layer_norm: true}"], "model.layer_norm: acts on the hidden"),
        (["tasks=[{label: seen}]", "model={top: [1], tower: [4]}"], "model.tower: towers tell"),
        (["features.0={column: history, table: item}"], "no feature has pooling: attention"),
        (["features.0.max_length=100000"], "add up to 100000, must be at most 65536"),
        (["model.experts=64", f"model.top={[4] * 40 + [1]}"], "too many ops; use fewer experts"),
    ],
)
def test_a_key_that_could_not_act_is_refused(tmp_path, sets, message):
    result = try_train(write_job(tmp_path), tmp_path / "run", *(f"--set={text}" for text in sets))
    expect_error(result, 0, 2, message)
