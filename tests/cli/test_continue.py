"""Training on from a stored model: train.continue_from, train.init_from and the parent's digest."""

import csv
import json
import shutil

import pytest
from clicks import TEST, TRAIN, write_clicks, write_samples
from program import (
    ON_STANDIN,
    TINY,
    expect_error,
    metadata,
    metrics,
    output,
    run,
    run_bytes,
    tensor_bytes,
    train,
    try_train,
)
from safetensors.numpy import load_file, save_file

CHECKPOINT = "checkpoint.safetensors"
FP32 = ("--set=tables.item.dtype=fp32", "--set=tables.tag.dtype=fp32")


@pytest.fixture(scope="module")
def monday(tmp_path_factory):
    """The config, and its run of 8 steps."""
    folder = tmp_path_factory.mktemp("monday")
    config = write_clicks(folder)
    train(config, folder / "run")
    return config, folder / "run"


@pytest.fixture
def tuesday(tmp_path):
    """The option for new data, whose numbers have other statistics."""
    dearer = [sample | {"price": float(sample["price"]) * 9 + 500} for sample in TRAIN[:450]]
    return f"--set=data.train={write_samples(tmp_path / 'tuesday.csv', dearer)}"


def test_two_runs_of_an_epoch_are_one_run_of_two(tmp_path):
    """It shuffles, rounds at random and has Adam's state, all of which depend on the step."""
    config = write_clicks(tmp_path)
    schedule = ("--set=optimizer.dense.warmup_steps=6", "--set=train.eval_every=2")
    train(config, tmp_path / "both", *schedule)
    train(config, tmp_path / "a", *schedule, "--set=train.epochs=1")
    more = (*schedule, "--set=train.epochs=1", f"--set=train.continue_from={tmp_path / 'a'}")
    assert "continuing after step 4 of 8" in train(config, tmp_path / "b", *more).err
    assert tensor_bytes(tmp_path / "b") == tensor_bytes(tmp_path / "both")
    for log in (1, 2):
        first, second, both = (run_bytes(tmp_path / name)[log] for name in ("a", "b", "both"))
        assert first + second == both


def test_new_data_is_read_from_its_start_whatever_the_parents_step(tmp_path):
    config = write_clicks(tmp_path)
    plain = ("--set=data.shuffle=false", "--set=data.numeric_transform=log1p")
    train(config, tmp_path / "both", *plain, "--set=train.epochs=1")
    train(config, tmp_path / "a", *plain, "--set=train.steps=1")
    rest = write_samples(tmp_path / "rest.csv", TRAIN[200:])
    more = (f"--set=train.continue_from={tmp_path / 'a'}", f"--set=data.train={rest}")
    train(config, tmp_path / "b", *plain, *more, "--set=train.epochs=1")
    assert tensor_bytes(tmp_path / "b") == tensor_bytes(tmp_path / "both")


@pytest.mark.parametrize("key", ["continue_from", "init_from"])
def test_no_step_on_new_data_leaves_the_model_as_it_was(key, monday, tuesday, tmp_path):
    config, parent = monday
    train(config, tmp_path / "out", tuesday, f"--set=train.{key}={parent}", "--set=train.steps=0")
    step = 8 if key == "continue_from" else 0
    assert metrics(tmp_path / "out") == [metrics(parent)[-1] | {"step": step}]
    assert (tensor_bytes(tmp_path / "out") == tensor_bytes(parent)) == (key == "continue_from")


@pytest.mark.parametrize("key", ["continue_from", "init_from"])
def test_a_child_stops_and_resumes_anywhere_without_its_parent(key, monday, tuesday, tmp_path):
    parent = shutil.copytree(monday[1], tmp_path / "parent")
    options = (tuesday, f"--set=train.{key}={parent}", "--resume", "--threads=1")
    train(monday[0], tmp_path / "unbroken", *options)
    stop = f"--stop-after={10 if key == 'continue_from' else 2}"
    train(monday[0], tmp_path / "out", *options, stop, "--sharding=row", ranks=3)
    assert "nothing to do" in train(monday[0], tmp_path / "out", *options, stop).err
    shutil.rmtree(parent)
    done = train(monday[0], tmp_path / "out", *options, program=ON_STANDIN, ranks=2)
    assert "gap" not in done.err
    assert run_bytes(tmp_path / "out") == run_bytes(tmp_path / "unbroken")


@pytest.mark.parametrize("key", ["continue_from", "init_from"])
@pytest.mark.parametrize(
    ("change", "part"),
    [
        ("data.numeric=[price, age]", "data.numeric is"),
        ("data.numeric_transform=log1p", "data.numeric_transform is log1p, but standardize"),
        ("features.0.column=tags", "features.0.column is tags, but user"),
        ("features.1.ids=hash", "features.1.ids is hash, but index"),
        ("data.spelling=exact", "spelling is exact, but canonical"),
    ],
)
def test_a_changed_meaning_is_refused(key, change, part, monday, tmp_path):
    result = try_train(monday[0], tmp_path, f"--set=train.{key}={monday[1]}", f"--set={change}")
    expect_error(result, 0, 2, f"train.{key}", part)


@pytest.mark.parametrize(
    ("option", "part"),
    [
        ("--set=optimizer.dense.type=sgd", "optimizer.dense.type is sgd, but adagrad"),
        ("--set=data.positive=0", "data.positive is"),
        ("--set=tables.tag.dtype=fp32", "tables.tag.dtype"),
        ("--stop-after=3", "the count goes on"),
    ],
)
def test_what_cannot_be_continued_is_refused(option, part, monday, tmp_path):
    result = try_train(monday[0], tmp_path, f"--set=train.continue_from={monday[1]}", option)
    expect_error(result, 0, 2, part)


def test_the_rate_and_the_batch_may_change(monday, tmp_path):
    changes = ("--set=optimizer.dense.lr=0.01", "--set=train.batch=350", "--set=seed=4")
    train(monday[0], tmp_path, f"--set=train.continue_from={monday[1]}", *changes)
    assert [line["step"] for line in metrics(tmp_path)] == [9, 10, 11, 12, 12]


def test_plain_weights_bring_their_statistics_if_they_have_any(tuesday, tmp_path):
    config = write_clicks(tmp_path)
    train(config, tmp_path / "a", *FP32)
    tensors = load_file(tmp_path / "a" / CHECKPOINT)
    start = (*FP32, tuesday, f"--set=train.init_from={tmp_path / 'plain'}", "--set=train.steps=0")
    for kept in (True, False):
        chosen = {k: v for k, v in tensors.items() if kept or not k.startswith("numeric.")}
        save_file(chosen, tmp_path / "plain")
        train(config, tmp_path / "b", *start, "--overwrite")
        means = load_file(tmp_path / "b" / CHECKPOINT)["numeric.mean"]
        assert (means.tobytes() == tensors["numeric.mean"].tobytes()) == kept
        assert "nothing to do" in train(config, tmp_path / "b", *start, "--resume").err


def test_a_run_does_not_replace_its_own_parent(monday, tmp_path):
    out = shutil.copytree(monday[1], tmp_path / "out")
    for key in ("continue_from", "init_from"):
        result = try_train(monday[0], out, f"--set=train.{key}={out}", "--overwrite")
        expect_error(result, 0, 2, "an input")
    assert run_bytes(out) == run_bytes(monday[1])


def test_held_out_samples_that_the_parent_saw_are_not_passed_off(monday, tmp_path):
    config, parent = monday
    swapped = (
        f"--set=data.train={write_samples(tmp_path / 'new.csv', TEST)}",
        f"--set=data.test={config.with_name('train.csv')}",
    )
    done = train(config, tmp_path / "out", f"--set=train.continue_from={parent}", *swapped)
    assert "was trained on" in done.err
    result = run("eval", tmp_path / "out")
    assert json.loads(result.out)["held_out"] is None
    assert "its parent was trained on" in result.err


@pytest.fixture(scope="module")
def family(tmp_path_factory):
    """Children of `p`, of a copy of it, and of another model at the same path."""
    folder = tmp_path_factory.mktemp("family")
    train(TINY, folder / "p")
    shutil.copytree(folder / "p", folder / "copy")
    train(TINY, folder / "a", f"--set=train.continue_from={folder / 'p'}")
    train(TINY, folder / "b", f"--set=train.continue_from={folder / 'copy'}", "--set=seed=2")
    train(TINY, folder / "p", "--set=seed=6", "--overwrite")
    train(TINY, folder / "c", f"--set=train.continue_from={folder / 'p'}")
    return folder


def test_resume_refuses_another_parent_or_none(family):
    def resume(name, *sets):
        return try_train(TINY, family / name, "--resume", *(f"--set=train.{s}" for s in sets))

    digest = metadata(family / "a")["parent"]
    assert resume("a", f"continue_from={family / 'copy'}").statuses == [0]
    expect_error(resume("a", f"continue_from={family / 'p'}"), 0, 2, "continue_from", digest)
    expect_error(resume("a", f"init_from={family / 'copy'}"), 0, 2, "continue_from is not set")
    expect_error(resume("a"), 0, 2, "continue_from is not set", digest)
    expect_error(resume("copy", f"init_from={family / 'p'}"), 0, 2, "began from drawn weights")


def test_diff_inspect_and_report_go_by_the_parents_digest_and_not_its_path(family, tmp_path):
    parents = [metadata(family / name)["parent"] for name in "abc"]
    assert parents[0] == parents[1] != parents[2]
    seen = json.loads(output("inspect", family / "a", "--json"))
    assert (seen["parent"], seen["parent_step"], seen["step"]) == (parents[0], 7, 14)
    settings = json.loads(run("diff", family / "a", family / "c", "--json").out)["settings"]
    assert settings == [{"key": "parent", "a": parents[0], "b": parents[2]}]
    output("report", *(family / name for name in "abc"), "--csv", tmp_path / "groups.csv")
    with (tmp_path / "groups.csv").open(newline="") as file:
        groups = [(row["parent"], row["runs"]) for row in csv.DictReader(file)]
    assert groups == [(parents[0], "2"), (parents[2], "1")]
