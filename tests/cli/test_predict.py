"""idembed eval and idembed predict."""

import json
import math
import shutil
import subprocess
from fractions import Fraction

import numpy as np
import pytest
from clicks import COLUMNS, TEST, TRAIN, write_clicks, write_samples
from program import ON_STANDIN, PROGRAM, SECONDS, TINY, expect_error, output, run, train


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    """CONFIG and CHECKPOINT, with the training file gone."""
    folder = tmp_path_factory.mktemp("model")
    config = write_clicks(folder)
    train(config, folder / "run", "--threads=1")
    (folder / "train.csv").unlink()
    return config, folder / "run"


@pytest.fixture(scope="module")
def predictions(model):
    return output("predict", *model)


def test_figures_are_those_of_the_run_and_of_an_exact_computation(model, predictions):
    as_text = json.loads(output("eval", *model), parse_float=str)
    logged = (model[1] / "metrics.jsonl").read_text().splitlines()[-1]
    assert json.loads(logged, parse_float=str) == {
        "step": as_text["step"],
        "test_auc": as_text["auc"],
        "test_logloss": as_text["logloss"],
    }
    lines = predictions.splitlines()
    assert [f"{float(np.float32(line)):.9g}" for line in lines] == lines
    p = np.array(lines, dtype=np.float32).astype(np.float64)
    clicked = np.array([sample["click"] == 1 for sample in TEST])
    margins = p[clicked][:, None] - p[~clicked]
    ties = int((margins == 0).sum())
    assert ties >= 53
    auc = Fraction(2 * int((margins > 0).sum()) + ties, 2 * margins.size)
    assert float(as_text.pop("auc")) == float(auc)

    logloss, share = -np.log(np.where(clicked, p, 1 - p)).mean(), clicked.mean()
    entropy = -share * math.log(share) - (1 - share) * math.log(1 - share)
    assert float(as_text["logloss"]) == pytest.approx(logloss, rel=1e-6)
    normalized = float(as_text.pop("logloss")) / entropy
    assert float(as_text.pop("normalized_entropy")) == pytest.approx(normalized, rel=1e-13)
    assert float(as_text.pop("calibration")) == pytest.approx(p.mean() / share, rel=1e-13)
    assert as_text.pop("files") == [str(model[0].with_name("test.csv"))]
    assert as_text.pop("held_out") is True
    assert as_text == {"split": "test", "step": 8, "samples": len(TEST), "positives": clicked.sum()}


def test_ranks_devices_and_training_settings_change_no_byte(model, predictions):
    config, out = model
    training = ["seed=9", "train.batch=70", "optimizer.tables.type=sgd", "model.init=torch"]
    sets = [f"--set={setting}" for setting in [*training, "train.init_from=absent"]]
    file = out / "checkpoint.safetensors"
    assert output("predict", config, file, *sets, "--isa=portable", "--threads=3") == predictions
    assert output("predict", *model, "--sharding=row", ranks=3) == predictions
    on_cuda = output("eval", *model, "--sharding=column", ranks=2, program=ON_STANDIN)
    assert on_cuda == output("eval", *model)


def test_other_files_are_predicted_in_order_and_need_no_label(model, predictions, tmp_path):
    late = write_samples(tmp_path / "late.csv", TEST[300:], COLUMNS[:0:-1])
    early = write_samples(tmp_path / "early[1].csv", TEST[:300])
    lines = predictions.splitlines()
    both = output("predict", *model, "--data", late, "--data", early, "--set=data.test=absent")
    assert both.splitlines() == lines[300:] + lines[:300]
    expect_error(run("eval", *model, "--data", late), 0, 2, "late.csv", "click")


def test_undefined_figures_are_null(model, tmp_path):
    for label in (0, 1):
        file = write_samples(tmp_path / "same.csv", [s for s in TEST if s["click"] == label])
        figures = json.loads(output("eval", *model, "--data", file))
        undefined = {key for key, value in figures.items() if value is None} - {"held_out"}
        assert undefined == {"auc", "normalized_entropy"} | (set() if label else {"calibration"})
        assert figures["split"] == "data"


def test_the_split_is_test_or_validation_or_for_predict_the_training_files(model, predictions):
    config, out = model
    other = config.with_name("other.yaml")
    other.write_text(config.read_text().replace("test: ", "validation: "))
    assert json.loads(output("eval", other, out))["split"] == "validation"
    other.write_text(config.read_text().replace("train.csv\n  test: ", ""))
    assert output("predict", other, out) == predictions
    expect_error(run("eval", other, out), 0, 2, "--data FILE", "--split train")
    expect_error(run("eval", other, out, "--split=test"), 0, 2, "no data.test")

    divided = [other, out, "--set=data.test_fraction=0.3"]
    held_out = output("predict", *divided, "--split=test").splitlines()
    rest = output("predict", *divided, "--split=train").splitlines()
    assert 0 < len(held_out) < len(rest)
    assert sorted(held_out + rest) == sorted(predictions.splitlines())


def test_prepared_data_gives_the_same_bytes_and_its_damage_is_found(model, predictions, tmp_path):
    config, out = model
    file = tmp_path / "data.idm"
    output("prepare", write_clicks(tmp_path), "--out", file)
    assert output("predict", *model, "--set=data.format=prepared", "--data", file) == predictions
    alone = tmp_path / "alone.yaml"
    alone.write_text(config.read_text().replace("train.csv\n  test: test.csv", file.name))
    prepared = [alone, out, "--set=data.format=prepared"]
    figures = json.loads(output("eval", *model)) | {"files": [str(file)]}
    assert json.loads(output("eval", *prepared)) == figures

    content = bytearray(file.read_bytes())
    content[len(content) * 3 // 4] ^= 1  # in a test sample
    file.write_bytes(content)
    expect_error(run("predict", *prepared), 0, 2, "data.idm")


def test_synthetic_splits_give_the_logged_figures(tmp_path):
    train(TINY, tmp_path)
    logged = json.loads((tmp_path / "metrics.jsonl").read_text().splitlines()[-2])
    figures = json.loads(output("eval", TINY, tmp_path, "--split=validation"))
    assert figures["logloss"] == logged["validation_logloss"]
    expect_error(run("eval", TINY, tmp_path, "--data=a.csv"), 0, 2, "synthetic")


@pytest.mark.parametrize(
    ("option", "message"),
    [
        ("--set=tables.item.rows=41", "tables.item.rows is 41, but 40 in the checkpoint"),
        ("--set=tables.item.max_norm=2", "tables.item.max_norm is 2, but 1 in"),
        ("--set=features.0.pooling=max", "features.0.pooling is max, but sum"),
        ("--set=model.cross_layers=1", "model.cross_layers is 1, but 2"),
        ("--set=data.numeric=[price,age]", "data.numeric is"),
        ("--set=data.numeric_transform=none", "data.numeric_transform is none"),
        ("--split=dev", "must be train, validation or test"),
        ("--data=absent.csv", "cannot open absent.csv"),
        ("--out=absent/file", "--out absent/file: cannot write"),
        ("extra.csv", "its own --data"),
    ],
)
def test_mistakes_are_named(model, option, message):
    result = run("predict", *model, option)
    expect_error(result, 0, 2, message)
    assert result.out == ""


@pytest.mark.parametrize("tensor", ["numeric.mean", "top.0.weight", "tables.tag.weight"])
def test_a_damaged_tensor_is_refused(model, tmp_path, tensor):
    content = bytearray((model[1] / "checkpoint.safetensors").read_bytes())
    start = 8 + int.from_bytes(content[:8], "little")
    content[start + json.loads(content[8:start])[tensor]["data_offsets"][0]] ^= 1
    (tmp_path / "damaged").write_bytes(content)
    expect_error(run("eval", model[0], tmp_path / "damaged"), 0, 2, tensor, "checksum")


def test_an_output_file_is_whole_or_untouched(model, predictions, tmp_path):
    file = tmp_path / "p.txt"
    assert output("predict", *model, "--out", file) == ""
    assert file.read_text() == predictions
    full = run("predict", *model, "--out", file, before="ulimit -f 2")
    expect_error(full, 0, 3, "p.txt: cannot write")
    assert file.read_text() == predictions
    assert list(tmp_path.iterdir()) == [file]

    data = shutil.copy(model[0].with_name("test.csv"), tmp_path)
    expect_error(run("predict", *model, "--data", data, "--out", data), 0, 2, "an input")


def test_output_that_fails_ends_every_rank(model, tmp_path):
    expect_error(run("predict", *model, "--out=/dev/full", ranks=2), 2, 3, "No space left")
    data = write_samples(tmp_path / "long.csv", TRAIN * 20)  # more than a pipe holds
    command = [PROGRAM, "predict", *model, "--data", data]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as job:
        job.stdout.readline()
        job.stdout.close()
        assert job.wait(SECONDS) == 3
        assert b"Broken pipe" in job.stderr.read()
