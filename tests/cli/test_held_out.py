"""eval and predict say what they scored, and training samples never pass for held out."""

import csv
import io
import json
import shutil

import pytest
from clicks import COLUMNS, TEST, TRAIN, write_clicks, write_samples
from program import ON_STANDIN, expect_error, metrics, output, run, run_bytes, train

FRACTION = ("--set=data.test=null", "--set=data.test_fraction=0.3")
BY_USER = (*FRACTION, "--set=data.split_by=[user]")


def trained(folder, *options):
    train(write_clicks(folder), folder / "run", *options)
    return folder / "run"


def evaluated(*arguments):
    result = run("eval", *arguments)
    assert result.statuses == [0], result.err
    return json.loads(result.out), result.err


@pytest.fixture(scope="module")
def plain(tmp_path_factory):
    return trained(tmp_path_factory.mktemp("plain"))


def test_a_runs_directory_is_enough_and_gives_the_runs_own_data(tmp_path):
    other = write_samples(tmp_path / "other.csv", TEST[:99])
    out = trained(tmp_path, f"--set=data.test={other}")
    for operand in (out, out / "checkpoint.safetensors"):
        figures, err = evaluated(operand)
        assert figures["auc"] == metrics(out)[-1]["test_auc"]
        assert (figures["files"], figures["held_out"]) == ([str(other)], True)
        assert err.startswith("step 8 of") and f"99 samples: the test split, from {other}" in err

    figures, err = evaluated(tmp_path / "config.yaml", out)
    assert (figures["files"], figures["held_out"]) == ([str(tmp_path / "test.csv")], None)
    assert "not the samples of the run's own test split" in err


def test_a_lone_operand_that_is_no_whole_run_is_explained(plain, tmp_path):
    shutil.copy(plain / "checkpoint.safetensors", tmp_path)
    expect_error(run("eval", tmp_path), 0, 2, "run.json is missing", "eval CONFIG RUN")
    expect_error(run("eval", plain.parent / "config.yaml"), 0, 2, "needs a RUN")


@pytest.mark.parametrize(
    "edit",
    [lambda rows: rows[1:], lambda rows: rows[::-1], lambda rows: TEST[:1] + rows],
    ids=["cut", "sorted", "extended"],
)
def test_a_split_by_position_is_not_drawn_again_from_an_edited_file(edit, tmp_path):
    out = trained(tmp_path, *FRACTION)
    assert evaluated(out)[0]["held_out"] is True
    write_samples(tmp_path / "train.csv", edit(TRAIN))
    for command in (("eval",), ("eval", "--split=test"), ("predict",), ("predict", "--split=test")):
        expect_error(run(*command, out), 0, 2, "train.csv", "draws other samples", "--data FILE")


@pytest.mark.parametrize(
    "change", ["data.seed=1", "data.test_fraction=0.5", "data.split_by=[item]"]
)
def test_nor_is_it_drawn_by_another_rule(change, tmp_path):
    out = trained(tmp_path, *BY_USER)
    expect_error(run("eval", out, f"--set={change}", ranks=2), 2, 2, "draws other samples")


def test_split_by_keeps_the_sides_of_an_edited_file(tmp_path):
    out = trained(tmp_path, *BY_USER)

    def users(split):
        return set(output("predict", out, "--split", split, "--keep=user").splitlines()[1:])

    held = users("test")
    assert not {row.split(",")[0] for row in held} & {row.split(",")[0] for row in users("train")}
    write_samples(tmp_path / "train.csv", TRAIN[::-1])
    figures, err = evaluated(out)
    assert (figures["auc"], figures["held_out"]) == (metrics(out)[-1]["test_auc"], True)
    assert "has changed" in err
    assert users("test") == held


def test_training_samples_are_never_called_a_test_split(plain, tmp_path):
    original = plain.parent / "train.csv"
    copy = shutil.copy(original, tmp_path)
    for options in (
        [f"--set=data.test={copy}"],
        [f"--set=data.test={{path: {original}, rows: [5, 90]}}"],
        ["--data", original, "--split=test"],
        ["--data", original],
    ):
        figures, err = evaluated(plain, *options)
        assert (figures["split"], figures["held_out"]) == ("data", False)
        assert "was trained on rows of" in err
    figures, err = evaluated(plain, "--split=train")
    assert (figures["split"], figures["held_out"], "warning" in err) == ("train", False, False)


def test_one_file_for_both_splits_stays_allowed_with_its_warning(tmp_path):
    figures, err = evaluated(trained(tmp_path, f"--set=data.test={tmp_path / 'train.csv'}"))
    assert (figures["split"], figures["held_out"]) == ("test", False)
    assert "look too good" in err


def test_other_rows_of_a_training_file_and_later_matches_of_its_glob_are_held_out(tmp_path):
    file = tmp_path / "train.csv"
    rows = [f"--set=data.train={{path: {file}, rows: [0, 500]}}"]
    out = trained(tmp_path, *rows, f"--set=data.test={{path: {file}, rows: [500, 700]}}")
    figures, err = evaluated(out)
    assert (figures["held_out"], "warning" in err) == (True, False)

    out = trained(tmp_path, f"--set=data.train={tmp_path / 'train*.csv'}", "--overwrite")
    figures, err = evaluated(out, "--data", write_samples(tmp_path / "train2.csv", TEST[:50]))
    assert (figures["held_out"], "warning" in err) == (None, False)


def test_predict_does_not_subsample_a_new_file(tmp_path):
    out = trained(tmp_path, *BY_USER)
    for columns in (COLUMNS, COLUMNS[1:]):
        new = write_samples(tmp_path / "new.csv", TEST, columns)
        expect_error(run("predict", out, f"--set=data.train={new}"), 0, 2, "--data FILE")
        assert len(output("predict", out, "--data", new).splitlines()) == len(TEST)
    assert "the test split that data.test_fraction leaves of" in run("predict", out).err


def test_kept_cells_come_back_as_they_were_on_any_ranks(plain, tmp_path):
    keys = ["007", " a,b ", 'say "hi"', "two\nlines", "", "=1+1", "NA", "é"]
    samples = [sample | {"key": keys[i % len(keys)]} for i, sample in enumerate(TEST)]
    data = ("--data", write_samples(tmp_path / "keyed.csv", samples, [*COLUMNS, "key"]))
    keep = ("--keep=key", "--keep=click", "--keep=tags")
    text = output("predict", plain, *data, *keep)
    scores = output("predict", plain, *data).splitlines()
    assert list(csv.reader(io.StringIO(text))) == [
        ["key", "click", "tags", "prediction"],
        *([s["key"], str(s["click"]), s["tags"], p] for s, p in zip(samples, scores, strict=True)),
    ]
    assert output("predict", plain, *data, *keep, ranks=3, program=ON_STANDIN) == text
    missing = run("predict", plain, *data, "--keep=absent")
    expect_error(missing, 0, 2, "absent")
    assert missing.out == ""


def test_set_seed_reaches_the_config_of_a_run(plain, tmp_path):
    config = tmp_path / "config.json"
    config.write_text(json.dumps(json.loads((plain / "run.json").read_text())["config"]))
    train(plain.parent / "config.yaml", tmp_path / "wanted", "--set=seed=7")
    assert run_bytes(tmp_path / "wanted") != run_bytes(plain)
    for source in (config, plain, plain / "run.json"):
        train(source, tmp_path / "out", "--set=seed=7", "--overwrite")
        assert run_bytes(tmp_path / "out") == run_bytes(tmp_path / "wanted")
