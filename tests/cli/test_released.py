"""What a release stored still opens, and means what it did."""

import json
import shutil

import pytest
from program import ROOT, expect_error, output, run, run_bytes, tensor_bytes, train, try_train

CHECKPOINT = "checkpoint.safetensors"


@pytest.fixture
def old(tmp_path):
    """Its data has ids such as NA and True, which a new run reads otherwise."""
    return shutil.copytree(ROOT / "tests" / "fixtures" / "run-1", tmp_path / "old")


def results(out):
    return [tensor_bytes(out), *run_bytes(out)[1:]]


def as_prepared(old):
    return "--set=data.format=prepared", f"--set=data.train={old / 'data.bin'}"


def test_it_predicts_what_it_did(old):
    wanted = (old / "predictions.txt").read_text()
    data = ("--data", old / "samples.csv")
    assert output("predict", old / "config.yaml", old / "stopped", *data) == wanted
    assert output("predict", old / "stopped", *data, ranks=2) == wanted
    refused = run("predict", old / "stopped", *data, "--set=features.1.spelling=canonical")
    expect_error(refused, 0, 2, "features.1.spelling is canonical, but exact")


def test_its_test_split_is_verified_by_the_one_digest_that_it_has(old):
    logged = json.loads((old / "stopped" / "metrics.jsonl").read_text().splitlines()[-1])
    figures = json.loads(output("eval", old / "stopped"))
    assert (figures["auc"], figures["held_out"]) == (logged["test_auc"], True)
    header, first, *rest = (old / "samples.csv").read_text().splitlines(keepends=True)
    (old / "samples.csv").write_text("".join([header, *rest, first]))
    expect_error(run("eval", old / "stopped"), 0, 2, "draws other samples")


def test_it_resumes_on_its_plan_and_then_again_from_the_new_format(old):
    config, out = old / "config.yaml", old / "stopped"
    train(config, out, "--resume", "--stop-after=4", "--plan", old / "plan.json", ranks=2)
    assert not (out / ".checkpoint-record").exists()
    assert "warning" not in train(config, out, "--resume").err
    assert results(out) == results(old / "finished")
    assert run("diff", out, old / "finished").statuses == [0]


def test_it_resumes_on_its_prepared_file(old):
    train(old / "config.yaml", old / "stopped", "--resume", *as_prepared(old))
    assert results(old / "stopped") == results(old / "finished")


def test_a_new_model_of_its_prepared_file_reads_text_as_that_file_did(old, tmp_path):
    train(old / "config.yaml", tmp_path / "new", "--stop-after=3", *as_prepared(old))
    scores = output("predict", old / "config.yaml", tmp_path / "new", "--data", old / "samples.csv")
    assert scores == (old / "predictions.txt").read_text()


@pytest.mark.parametrize("key", ["init_from", "continue_from"])
def test_its_children_inherit_its_reading(key, old, tmp_path):
    start = (f"--set=train.{key}={old / 'stopped'}", "--set=train.steps=0")
    train(old / "config.yaml", tmp_path / "child", *start)
    data = ("--data", old / "samples.csv")
    scores = output("predict", old / "config.yaml", tmp_path / "child" / CHECKPOINT, *data)
    assert scores == (old / "predictions.txt").read_text()


def test_spelling_exact_trains_it_again_and_the_default_does_not(old, tmp_path):
    train(old / "config.yaml", tmp_path / "exact", "--set=data.spelling=exact")
    assert results(tmp_path / "exact") == results(old / "finished")
    train(old / "config.yaml", tmp_path / "new", "--set=features.2.spelling=exact")
    assert tensor_bytes(tmp_path / "new") != tensor_bytes(old / "finished")


def test_a_checkpoint_that_it_had_begun_to_overwrite_is_not_resumed(old):
    (old / "stopped" / ".checkpoint-record").write_text('{"overwriting": "0123456789abcdef"}')
    refused = try_train(old / "config.yaml", old / "stopped", "--resume")
    expect_error(refused, 0, 2, "began to replace")
