"""TorchRec's arrays train the model that a CSV file of the same values trains."""

import json
import struct
import zipfile

import numpy as np
import pytest
from program import ON_STANDIN, expect_error, metrics, run, run_bytes, train, try_train

COLUMNS = {"C1": 0, "C7": 6, "C26": 25}
BAGS = [1 + column % 4 for column in range(26)]
DAYS = {2: 90, 10: 70}


def make_day(rows, seed, multi_hot):
    random = np.random.default_rng(seed)
    return {
        "dense": np.log(random.integers(2, 9999, (rows, 13))).astype(np.float32),
        "labels": random.integers(0, 2, (rows, 1), dtype=np.int32),
        "bags": [
            random.integers(-(2**31), 2**31, (rows, bag if multi_hot else 1), dtype=np.int32)
            for bag in BAGS
        ],
    }


def save(path, array, version=None):
    with open(path, "wb") as file:
        np.lib.format.write_array(file, array, version)


def write_day(prefix, day, multi_hot=False, version=None, change=lambda array: array):
    save(f"{prefix}_dense.npy", change(day["dense"]), version)
    save(f"{prefix}_labels.npy", change(day["labels"]), version)
    if multi_hot:
        bags = {str(column): change(bag) for column, bag in enumerate(day["bags"])}
        np.savez(f"{prefix}_sparse_multi_hot.npz", **bags)
    else:
        save(f"{prefix}_sparse.npy", change(np.hstack(day["bags"])), version)


def write_csv(path, day):
    lines = [",".join(["label", "I13", "I2", *COLUMNS])]
    for row, label in enumerate(day["labels"]):
        numbers = [repr(float(day["dense"][row, column])) for column in (12, 1)]
        bags = ["|".join(map(str, day["bags"][column][row])) for column in COLUMNS.values()]
        lines.append(",".join([str(label[0]), *numbers, *bags]))
    path.write_text("\n".join(lines) + "\n")


def write_config(folder, feature=None, **data):
    config = {
        "data": {"format": "torchrec", "label": "label", "numeric": ["I13", "I2"], **data},
        "tables": {name: {"rows": 37 + column, "dim": 4} for name, column in COLUMNS.items()},
        "features": [{"column": name, "table": name, **(feature or {})} for name in COLUMNS],
        "model": {"bottom": [4], "top": [1]},
        "optimizer": {part: {"type": "adagrad", "lr": 0.1} for part in ("tables", "dense")},
        "train": {"batch": 32, "epochs": 1},
    }
    path = folder / "config.yaml"
    path.write_text(json.dumps(config))
    return path


def widen(array):
    return np.asfortranarray(array.astype(f"{array.dtype.kind}8"))


@pytest.mark.parametrize("multi_hot", [False, True])
def test_days_train_as_their_text_does_and_can_be_prepared(tmp_path, monkeypatch, multi_hot):
    for number, rows in DAYS.items():
        day = make_day(rows, number, multi_hot)
        write_csv(tmp_path / f"day_{number}.csv", day)
        if number == 2:
            write_day(tmp_path / "day_2", day, multi_hot)
        else:
            monkeypatch.setattr(zipfile, "ZIP64_LIMIT", 100)  # as in an archive past 4 GiB
            write_day(tmp_path / "day_10", day, multi_hot, (3, 0), widen)

    def splits(suffix):
        held_out = {"test": {"path": f"day_10{suffix}", "rows": [40, 70]}}
        return {
            "train": {"path": f"day_*{suffix}", "rows": [5, 130]},
            "numeric_transform": "standardize",
            **(held_out if multi_hot else {"test_fraction": 0.3}),
        }

    config = write_config(tmp_path, {"ids": "mod"}, format="csv", **splits(".csv"))
    train(config, tmp_path / "text")
    config = write_config(tmp_path, **splits(""))
    assert "overlap" not in train(config, tmp_path / "arrays", ranks=2 * multi_hot).err
    assert "test_auc" in metrics(tmp_path / "arrays")[-1]
    assert run_bytes(tmp_path / "arrays")[1:] == run_bytes(tmp_path / "text")[1:]

    assert run("prepare", config, "--out", tmp_path / "p.bin").statuses == [0]
    prepared = ["--set", "data.format=prepared", "--set", f"data.train={tmp_path}/p.bin"]
    train(config, tmp_path / "prepared", *prepared)
    assert run_bytes(tmp_path / "prepared") == run_bytes(tmp_path / "arrays")

    others = [
        "--set=tables.C1.rows=null",
        "--set=tables.C26.rows=5",
        "--set=features.0.max_length=2",
    ]
    train(config, tmp_path / "other arrays", *others)
    train(config, tmp_path / "other prepared", *others, *prepared)
    config = write_config(tmp_path, {"ids": "mod"}, format="csv", **splits(".csv"))
    train(config, tmp_path / "other text", *others)
    for name in "other arrays", "other prepared":
        assert run_bytes(tmp_path / name)[1:] == run_bytes(tmp_path / "other text")[1:]


def test_a_folder_gives_its_days_in_order(tmp_path):
    (tmp_path / "days").mkdir()
    config = write_config(tmp_path, train="days")
    expect_error(try_train(config, tmp_path / "folder"), 0, 2, "no file whose name ends in _dense")
    for number, rows in DAYS.items():
        write_day(tmp_path / "days" / f"day_{number}", make_day(rows, number, False))
    train(config, tmp_path / "folder")
    train(write_config(tmp_path, train=["days/day_2", "days/day_10"]), tmp_path / "list")
    assert run_bytes(tmp_path / "folder") == run_bytes(tmp_path / "list")


def test_faulty_days_are_explained(tmp_path):
    config = write_config(tmp_path, train="day_0")
    day = make_day(20, 0, False)
    sparse = np.hstack(day["bags"])

    def refused(*parts, options=()):
        expect_error(try_train(config, tmp_path / "out", *options), 0, 2, *parts)

    def replaced(array, row, value):
        array = array.copy()
        array[row] = value
        return array

    for name, array, message in [
        ("labels", replaced(day["labels"], 7, -1), "day_0_labels.npy: row 7: the label is -1"),
        ("dense", replaced(day["dense"], 3, -np.inf), "day_0_dense.npy: row 3, column I13: -inf"),
        ("labels", day["labels"][1:, 0], "it has 19 rows, but"),
        ("sparse", sparse[:, 1:], "it has 25 columns, expected 26"),
        ("sparse", sparse.astype(">i4"), "its dtype is '>i4'"),
        ("sparse", sparse.astype("f4"), "the ids are floats"),
    ]:
        write_day(tmp_path / "day_0", day, version=(2, 0))
        save(tmp_path / f"day_0_{name}.npy", array)
        refused(message)

    write_day(tmp_path / "day_0", day)
    refused("row 0, column C7", "out of range", options=["--set", "features.1.ids=index"])
    refused("no weights", options=["--set", "features.1.weights=C2"])
    refused("C1 to C26", options=["--set", "features.1.column=I3"])
    whole = (tmp_path / "day_0_sparse.npy").read_bytes()
    (tmp_path / "day_0_sparse.npy").write_bytes(whole[:-1])
    refused("day_0_sparse.npy", "truncated")
    (tmp_path / "day_0_sparse.npy").write_bytes(whole[:8] + struct.pack("<H", 65535) + whole[10:])
    refused("truncated inside its header")

    archive = tmp_path / "day_0_sparse_multi_hot.npz"
    np.savez_compressed(archive, **{"0": sparse})
    refused("not savez_compressed")
    np.savez(archive, **{"0": sparse})
    refused("has no 6.npy")
    archive.write_bytes(archive.read_bytes()[:-30])
    refused("truncated or damaged")


def test_a_fault_outside_the_digests_sample_stops_the_run_that_meets_it(tmp_path):
    day = make_day(64 * 300, 1, False)
    day["labels"][-1] = 2
    write_day(tmp_path / "day_0", day)
    config = write_config(tmp_path, train="day_0", shuffle=False, numeric_transform="log1p")
    assert "logarithms already" in train(config, tmp_path / "out", "--stop-after", 2).err
    expect_error(try_train(config, tmp_path / "out", "--resume"), 0, 2, "row 19199: the label")


def test_a_gpu_keeps_the_fault_of_a_later_batch_for_its_step(tmp_path):
    day = make_day(64 * 300, 1, False)
    day["labels"][[16190, 16490]] = 2  # in steps 8 and 9, on ranks 1 and 0
    write_day(tmp_path / "day_0", day)
    config = write_config(tmp_path, train="day_0", shuffle=False)
    options = ("--set", "train.batch=2048", "--stop-after")
    on_gpus = {"ranks": 2, "program": ON_STANDIN}
    train(config, tmp_path / "cpu", *options, 7)
    train(config, tmp_path / "gpu", *options, 7, "--device=cuda", **on_gpus)
    assert run_bytes(tmp_path / "gpu") == run_bytes(tmp_path / "cpu")

    failed = try_train(config, tmp_path / "failed", *options, 9, "--device=cuda", **on_gpus)
    expect_error(failed, 2, 2, "row 16190: the label")
    assert metrics(tmp_path / "failed") == metrics(tmp_path / "cpu")
