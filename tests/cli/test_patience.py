"""train.patience and best.safetensors."""

import json
import shutil

import pytest
from program import TINY, expect_error, metrics, output, saved_step, train, try_train

NOISY = [
    "--set=train={batch: 64, steps: 60, eval_every: 2}",
    "--set=data.validation=100",
    "--set=optimizer.dense={type: adam, lr: 0.1}",
    "--threads=1",
]
BEST, PREDICTIONS = "best.safetensors", "predictions.safetensors"


def patient(patience, *more):
    return [*NOISY, f"--set=train.patience={patience}", *more]


def files(out):
    """All that is the same everywhere, hidden files too."""
    return {file.name: file.read_bytes() for file in out.iterdir() if file.name != "run.json"}


def summary(out):
    return json.loads((out / "run.json").read_text())


def decide(lines, patience):
    """The steps that gain, and the last step."""
    gains, best, waited = [], -1.0, 0
    for line in lines:
        if "validation_auc" not in line:
            continue
        waited += 1
        if line["validation_auc"] > best:
            gains, best, waited = [*gains, line["step"]], line["validation_auc"], 0
        if waited == patience:
            return gains, line["step"]
    return gains, lines[-1]["step"]


@pytest.fixture(scope="module")
def lines(tmp_path_factory):
    out = tmp_path_factory.mktemp("plain")
    train(TINY, out, *NOISY)
    assert not (out / BEST).exists()
    assert "best" not in summary(out)
    return metrics(out)


@pytest.fixture(scope="module")
def unbroken(tmp_path_factory):
    out = tmp_path_factory.mktemp("unbroken")
    train(TINY, out, *patient(4))
    return out


def test_a_run_keeps_the_best_on_validation_data_and_reports_it(lines, unbroken, tmp_path):
    gains, end = decide(lines, 4)
    assert len(gains) > 2
    assert end < 60
    result = train(TINY, tmp_path / "ranks", *patient(4), ranks=2)
    assert files(tmp_path / "ranks") == files(unbroken)
    assert metrics(unbroken) == [line for line in lines if line["step"] <= end]
    train(TINY, tmp_path / "short", *NOISY, f"--stop-after={gains[-1]}")
    assert files(unbroken)[BEST] == files(tmp_path / "short")["checkpoint.safetensors"]

    _, validation, test = (line for line in lines if line["step"] == gains[-1])
    assert summary(unbroken)["best"] == validation | test
    assert summary(unbroken)["patience_reached"] is True
    assert f"train.patience 4 ran out after step {end} " in result.err
    assert f"is of step {gains[-1]}, " in result.out.splitlines()[-1]
    assert f"test_auc {test['test_auc']:.4g}" in result.out.splitlines()[-1]


def test_a_directory_stands_for_its_best_model(unbroken, tmp_path):
    best = summary(unbroken)["best"]
    figures = json.loads(output("eval", unbroken))
    assert (figures["step"], figures["auc"]) == (best["step"], best["test_auc"])
    last = json.loads(output("eval", unbroken / "checkpoint.safetensors"))
    assert last["step"] == saved_step(unbroken) > best["step"]
    go_on = [f"--set=train.continue_from={unbroken}", "--set=train.steps=1"]
    train(TINY, tmp_path, *NOISY, *go_on)
    assert saved_step(tmp_path) == best["step"] + 1


def test_a_higher_patience_trains_on_and_a_lower_one_is_refused(lines, unbroken, tmp_path):
    train(TINY, tmp_path, *patient(1))
    assert saved_step(tmp_path) == decide(lines, 1)[1]
    assert "nothing to do" in train(TINY, tmp_path, *patient(1), "--resume").err
    train(TINY, tmp_path, *patient(4), "--resume")
    assert files(tmp_path) == files(unbroken)
    refused = try_train(TINY, tmp_path, *patient(1), "--resume")
    expect_error(refused, 0, 2, "train.patience is 1", f"at step {decide(lines, 1)[1]},")
    expect_error(try_train(TINY, tmp_path, *NOISY, "--resume"), 0, 2, "would go out of date")
    assert files(tmp_path) == files(unbroken)
    (tmp_path / BEST).unlink()
    expect_error(try_train(TINY, tmp_path, *patient(9), "--resume"), 0, 2, "does not hold it")


@pytest.mark.parametrize("lost_lines", [0, 1, 2])
def test_a_job_that_was_killed_before_it_kept_a_gain_loses_nothing(
    lines, unbroken, tmp_path, lost_lines
):
    *_, earlier, gain = decide(lines, 4)[0]
    out = tmp_path / "out"
    train(TINY, out, *patient(4), f"--stop-after={earlier}")
    for name in (BEST, PREDICTIONS):
        shutil.copy(out / name, tmp_path)
    train(TINY, out, *patient(4), f"--stop-after={gain}", "--resume")
    whole = files(out)
    for name in (BEST, PREDICTIONS):
        (tmp_path / name).replace(out / name)
    (out / f"{BEST}.partial").write_text("torn")
    logged = whole["metrics.jsonl"].splitlines(keepends=True)
    (out / "metrics.jsonl").write_bytes(b"".join(logged[: len(logged) - lost_lines]))
    train(TINY, out, *patient(4), f"--stop-after={gain}", "--resume")
    assert files(out) == whole
    train(TINY, out, *patient(4), "--resume")
    assert files(out) == files(unbroken)
    assert summary(out)["best"] == summary(unbroken)["best"]


def test_a_gain_that_was_never_saved_leaves_the_earlier_best_whole(lines, tmp_path):
    *_, earlier, gain = decide(lines, 4)[0]
    train(TINY, tmp_path, *patient(4, "--no-trace"), f"--stop-after={earlier}")
    before = files(tmp_path)
    # Only the checkpoint is too large for this limit.
    limit = f"prlimit --pid $$ --fsize={len(before[BEST]) - 1}; trap '' XFSZ"
    result = try_train(TINY, tmp_path, *patient(4, "--no-trace"), "--resume", before=limit)
    expect_error(result, 0, 3, "checkpoint.safetensors")
    assert metrics(tmp_path)[-1]["step"] == gain
    for name in (BEST, PREDICTIONS):
        assert (tmp_path / name).read_bytes() == before[name], name


def test_a_last_evaluation_off_the_schedule_counts_until_the_run_is_extended(tmp_path):
    out, every = tmp_path / "out", "--set=train.eval_every=1"
    train(TINY, tmp_path / "each", *NOISY, every)
    gains = decide(metrics(tmp_path / "each"), 99)[0]
    step = next(gain for gain in gains if gain > 2 and gain % 2)
    train(TINY, out, *patient(99, f"--set=train.steps={step}"))
    assert summary(out)["best"]["step"] == json.loads(output("eval", out))["step"] == step
    train(TINY, out, *patient(99, f"--stop-after={step}"), "--resume")
    train(TINY, tmp_path / "unbroken", *patient(99, f"--stop-after={step}"))
    assert files(out) == files(tmp_path / "unbroken")
    assert summary(out)["best"]["step"] < step


def test_without_a_schedule_each_epoch_is_evaluated(tmp_path):
    train(TINY, tmp_path, *NOISY, "--set=train={batch: 64, epochs: 3, patience: 5}")
    epoch = saved_step(tmp_path) // 3
    evaluated = [line["step"] for line in metrics(tmp_path) if "validation_auc" in line]
    assert evaluated == [epoch, 2 * epoch, 3 * epoch]
    assert summary(tmp_path)["patience_reached"] is False


def test_an_old_best_is_neither_lost_nor_left_behind(unbroken, tmp_path):
    shutil.copy(unbroken / BEST, tmp_path)
    expect_error(try_train(TINY, tmp_path, *NOISY), 0, 2, BEST, "--overwrite")
    train(TINY, tmp_path, "--overwrite")
    assert not (tmp_path / BEST).exists()
