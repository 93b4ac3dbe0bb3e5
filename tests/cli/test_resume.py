"""Stopping and resuming: the same bytes as an unbroken run, or a refusal that says why."""

import json
import os
import shutil

import pytest
from program import (
    ON_STANDIN,
    ROOT,
    TINY,
    WORKLOAD,
    expect_error,
    metadata,
    metrics,
    run,
    run_bytes,
    saved_step,
    train,
    try_train,
)
from safetensors.numpy import load_file, save_file

CHECKPOINT = "checkpoint.safetensors"
ON_RANK_1 = '[ "${OMPI_COMM_WORLD_RANK:-$PMI_RANK}" = 1 ] && '
TEXT = "y,x,id\n" + "".join(f"{i % 2},{i / 7},{i}\n" for i in range(300))


def on_text(path):
    path.write_text(TEXT)
    return (
        f"--set=data={{train: {path}, label: y, numeric: [x]}}",
        "--set=features=[{column: id, table: item}, {column: id, table: tag}]",
    )


def snapshot(out):
    return {path.name: (path.read_bytes(), path.stat().st_mtime_ns) for path in out.iterdir()}


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("runs")
    train(TINY, folder / "finished")
    train(TINY, folder / "stopped", "--stop-after=4")
    return folder


@pytest.fixture
def stopped(runs, tmp_path):
    """After step 4 of 7, and that step's evaluation."""
    return shutil.copytree(runs / "stopped", tmp_path / "out")


@pytest.fixture
def finished(runs, tmp_path):
    return shutil.copytree(runs / "finished", tmp_path / "out")


@pytest.fixture
def unbroken(runs):
    return run_bytes(runs / "finished")


def test_four_ranks_then_three_then_one_on_the_other_backend(tmp_path):
    options = ("--set=train.steps=5", "--set=tables.tag.dtype=bf16", "--threads=1", "--resume")
    out = tmp_path / "broken"
    train(WORKLOAD, tmp_path / "unbroken", *options, "--device=cpu")
    train(WORKLOAD, out, *options, "--device=cpu", "--sharding=row", "--stop-after=2", ranks=4)
    assert saved_step(out) == 2
    train(WORKLOAD, out, *options, "--device=cpu", "--sharding=column", "--stop-after=3", ranks=3)
    assert saved_step(out) == 3
    result = train(WORKLOAD, out, *options, "--device=cuda", program=ON_STANDIN)
    assert "on cuda" in result.err
    assert "resuming after step 3 of 5" in result.err
    summary = json.loads((out / "run.json").read_text())
    assert [summary[key] for key in ("first_step", "steps", "steps_planned")] == [3, 5, 5]
    assert run_bytes(out) == run_bytes(tmp_path / "unbroken")


def test_every_replica_gets_the_loaded_weights(stopped, unbroken):
    train(TINY, stopped, "--resume", "--sharding=replicated", ranks=3)
    assert run_bytes(stopped) == unbroken


def test_a_finished_run_and_a_step_already_passed_are_left_alone(finished):
    before = snapshot(finished)
    for options in ([], ["--stop-after=3"], ["--stop-after=99"], ["--no-trace"]):
        result = train(TINY, finished, "--resume", *options)
        assert "nothing to do" in result.err
        assert result.out == ""
    assert snapshot(finished) == before


@pytest.mark.parametrize("steps", [0, 3, 4])
def test_a_finished_run_can_be_trained_longer(steps, tmp_path, unbroken):
    """Its last evaluation stays only if the longer run has one there too."""
    train(TINY, tmp_path, f"--set=train.steps={steps}")
    train(TINY, tmp_path, "--resume")
    assert run_bytes(tmp_path) == unbroken


def test_a_stopped_run_can_end_where_it_is(tmp_path):
    train(TINY, tmp_path / "a", "--stop-after=3")
    for name in "ab":
        train(TINY, tmp_path / name, "--resume", "--set=train.steps=3")
    assert run_bytes(tmp_path / "a") == run_bytes(tmp_path / "b")


@pytest.mark.parametrize("more", [-100, -20, 15, 10000])
def test_logs_are_cut_back_to_the_checkpoint(more, stopped, runs, unbroken):
    """The metrics end within step 4's evaluation, or both logs end in a later line."""
    for name in ("metrics.jsonl", "trace.jsonl") if more > 0 else ("metrics.jsonl",):
        size = (stopped / name).stat().st_size + more
        (stopped / name).write_bytes((runs / "finished" / name).read_bytes()[:size] + b"\0" * 9)
    assert "warning" not in train(TINY, stopped, "--resume").err
    assert run_bytes(stopped) == unbroken


@pytest.mark.parametrize("summary", ["", '{"steps": 4}'])
def test_a_job_killed_after_its_last_save_still_gets_its_summary(summary, finished, unbroken):
    (finished / "run.json").write_text(summary)
    train(TINY, finished, "--resume")
    assert json.loads((finished / "run.json").read_text())["steps"] == 7
    assert run_bytes(finished) == unbroken


def test_a_final_evaluation_that_failed_is_not_taken_for_done(tmp_path):
    (tmp_path / "test.csv").write_text("y,x,id\n" + "1,3e38,1\n0,-3e38,1\n")
    options = (
        *on_text(tmp_path / "train.csv"),
        f"--set=data.test={tmp_path / 'test.csv'}",
        "--set=train.eval_every=0",
        "--set=optimizer.dense.lr=1",
        "--set=train.steps=1",
        "--set=model.top=[64, 1]",
        "--resume",
    )
    for _ in range(2):
        expect_error(try_train(TINY, tmp_path / "out", *options), 0, 3, "test sample", "not finite")
        assert saved_step(tmp_path / "out") == len(metrics(tmp_path / "out")) == 1


def test_missing_logs_are_a_warning(stopped, unbroken):
    (stopped / "trace.jsonl").unlink()
    os.truncate(stopped / "metrics.jsonl", 40)
    err = train(TINY, stopped, "--resume", "--stop-after=5").err
    assert "metrics.jsonl has only 1 of the first 4 steps" in err
    assert "trace.jsonl has only 0 of the first 4 steps" in err
    train(TINY, stopped, "--resume")
    checkpoint, losses, trace = run_bytes(stopped)
    assert checkpoint == unbroken[0]
    assert [line["step"] for line in metrics(stopped) if "loss" in line] == [1, 5, 6, 7]
    assert set(losses.splitlines()) < set(unbroken[1].splitlines())
    assert trace.splitlines() == unbroken[2].splitlines()[4:]


@pytest.mark.parametrize(
    "name", ["checkpoint-1", "checkpoint-1-short", "checkpoint-2", "checkpoint-2-keyed"]
)
def test_a_checkpoint_of_each_format_resumes(name, tmp_path):
    fixture = ROOT / "tests" / "fixtures" / name
    longer = f"--set=train.steps={saved_step(fixture) + 2}"
    train(fixture / "config.yaml", tmp_path / "unbroken", longer)
    shutil.copy(fixture / CHECKPOINT, tmp_path)
    assert "resuming" in train(fixture / "config.yaml", tmp_path, longer, "--resume").err
    assert run_bytes(tmp_path)[0] == run_bytes(tmp_path / "unbroken")[0]


def test_an_earlier_checkpoint_can_be_copied_back(finished, runs, unbroken):
    shutil.copy(runs / "stopped" / CHECKPOINT, finished)
    err = train(TINY, finished, "--resume").err
    assert "resuming after step 4" in err
    assert run_bytes(finished) == unbroken


def test_a_checkpoint_of_another_run_does_not_carry_on_these_logs(finished, tmp_path):
    train(TINY, tmp_path / "other", "--set=seed=6", "--stop-after=4")
    shutil.copy(tmp_path / "other" / CHECKPOINT, finished)
    before = snapshot(finished)
    expect_error(try_train(TINY, finished, "--resume", "--set=seed=6"), 0, 2, "another config")
    assert snapshot(finished) == before


def test_no_trace_leaves_no_line_that_is_not_of_this_run(finished, runs, unbroken):
    shutil.copy(runs / "stopped" / CHECKPOINT, finished)
    train(TINY, finished, "--resume", "--no-trace")
    assert run_bytes(finished) == [*unbroken[:2], run_bytes(runs / "stopped")[2]]
    train(TINY, finished, "--overwrite", "--no-trace", "--set=seed=6")
    assert not (finished / "trace.jsonl").exists()


def test_the_data_may_move_and_the_starting_weights_may_go(tmp_path):
    train(TINY, tmp_path / "parent", *on_text(tmp_path / "a.csv"))
    weights = shutil.copy(tmp_path / "parent" / CHECKPOINT, tmp_path / "weights")
    start = f"--set=train.init_from={weights}"
    train(TINY, tmp_path / "unbroken", start, *on_text(tmp_path / "a.csv"))
    train(TINY, tmp_path / "out", start, *on_text(tmp_path / "a.csv"), "--stop-after=2")
    os.unlink(weights)
    os.unlink(tmp_path / "a.csv")
    moved = on_text(tmp_path / "b.csv")
    (tmp_path / "b.csv").write_text(TEXT.replace(",299\n", ",298\n"))
    result = try_train(TINY, tmp_path / "out", start, *moved, "--resume")
    expect_error(result, 0, 2, "data has changed", "data.train")
    (tmp_path / "b.csv").write_text(TEXT.replace("\n", "\r\n"))
    train(TINY, tmp_path / "out", start, *moved, "--resume")
    assert run_bytes(tmp_path / "out") == run_bytes(tmp_path / "unbroken")


@pytest.mark.parametrize(
    ("option", "part"),
    [
        ("--set=seed=6", "seeds.init is 6, but 5 in the checkpoint"),
        ("--set=optimizer.tables.lr=0.3", "optimizer.tables.lr is 0.3, but 0.1 in"),
        ("--set=train.batch=64", "train.batch is 64, but 130"),
        ("--set=model.top=[5, 1]", "model.top is [5, 1], but [6, 1]"),
        ("--set=tables.tag.dtype=fp16", "tables.tag.dtype is fp16, but not set"),
        ("--set=features.1.pooling=max", "features.1.pooling is max, but sum"),
        (
            "--set=tables={tag: {rows: 7, dim: 4}, item: {rows: 101, dim: 4}}",
            "entry 1 of tables is tag, but item",
        ),
        ("--set=data.seed=1", "data.seed is 1, but 0"),
        ("--set=data.test=71", "data.test is 71 samples, but 70 samples"),
        ("--set=train.eval_every=3", "train.eval_every is 3, but 2"),
        ("--set=train.steps=3", "train.steps is 3, but it is of step 4"),
        ("--set=train.epochs=1", "train.epochs is 1, which ends at step 3"),
        ("--nondeterministic", "nondeterministic is all, but not set"),
        ("--overwrite", "--resume or --overwrite"),
    ],
)
def test_what_would_change_the_bits_is_refused(option, part, stopped):
    before = snapshot(stopped)
    expect_error(try_train(TINY, stopped, "--resume", option), 0, 2, part)
    assert snapshot(stopped) == before


def copy_with_metadata(source, target, **changes):
    save_file(load_file(source / CHECKPOINT), target / CHECKPOINT, metadata(source) | changes)


def test_another_numerics_version_is_refused(runs, tmp_path):
    copy_with_metadata(runs / "stopped", tmp_path, numerics_version="2", header_checksum="none")
    expect_error(try_train(TINY, tmp_path, "--resume"), 0, 2, "numerics_version is 1, but 2")


def test_the_headers_checksum_travels_with_the_file_and_survives_a_copy(runs, tmp_path, unbroken):
    copy_with_metadata(runs / "stopped", tmp_path, step="5")
    expect_error(try_train(TINY, tmp_path, "--resume"), 0, 2, "header is damaged")
    expect_error(run("eval", TINY, tmp_path), 0, 2, "header is damaged")
    expect_error(run("diff", tmp_path, tmp_path), 0, 2, "header is damaged")
    start = f"--set=train.init_from={tmp_path}"
    expect_error(try_train(TINY, tmp_path / "child", start), 0, 2, "header is damaged")
    inspected = run("inspect", tmp_path)
    expect_error(inspected, 0, 2, "header does not match its checksum")
    assert "step: 5" in inspected.out

    copy_with_metadata(runs / "stopped", tmp_path)
    train(TINY, tmp_path, "--resume")
    assert run_bytes(tmp_path)[0] == unbroken[0]


def test_eval_every_may_change_while_the_log_still_fits(tmp_path, unbroken):
    train(TINY, tmp_path, "--set=train.eval_every=0", "--stop-after=2")
    train(TINY, tmp_path, "--resume")
    assert run_bytes(tmp_path) == unbroken


@pytest.mark.parametrize(
    ("damage", "part", "ranks"),
    [
        (lambda data: b"", "truncated", 0),
        (lambda data: data[:100], "truncated", 0),
        (lambda data: data[:-1], "truncated", 0),
        (lambda data: data.replace(b'"step":"4"', b'"step":"5"'), "header is damaged", 0),
        (lambda data: data[:-4] + bytes([data[-4] ^ 1]) + data[-3:], "its checksum", 2),
    ],
)
def test_a_damaged_checkpoint_is_an_error_that_changes_nothing(damage, part, ranks, stopped):
    (stopped / CHECKPOINT).write_bytes(damage((stopped / CHECKPOINT).read_bytes()))
    before = snapshot(stopped)
    expect_error(try_train(TINY, stopped, "--resume", ranks=ranks), ranks, 2, CHECKPOINT, part)
    assert snapshot(stopped) == before


@pytest.mark.parametrize(
    ("blocks", "name"),
    [(0, ".lock"), (2, "trace.jsonl"), (9, "predictions.safetensors"), (12, CHECKPOINT)],
)
def test_the_last_checkpoint_survives_a_write_that_finds_no_room(blocks, name, stopped, unbroken):
    """The limit applies to the program alone, in blocks of 512 bytes."""
    limited = f"""set -- sh -c 'ulimit -f {blocks}; exec "$@"' sh "$@" """
    expect_error(try_train(TINY, stopped, "--resume", before=limited), 0, 3, name, "cannot write")
    assert saved_step(stopped) == 4
    assert not list(stopped.glob("*.partial"))
    train(TINY, stopped, "--resume")
    assert run_bytes(stopped) == unbroken


def test_a_full_disk_is_named(stopped):
    (stopped / "trace.jsonl").unlink()
    (stopped / "trace.jsonl").symlink_to("/dev/full")
    expect_error(try_train(TINY, stopped, "--resume"), 0, 3, "trace.jsonl", "No space left")
    assert saved_step(stopped) == 4


def test_an_unwritable_directory_is_refused_before_any_step(stopped):
    before = snapshot(stopped)
    like_a_user = 'set -- setpriv --bounding-set=-dac_override "$@"' if os.geteuid() == 0 else ""
    stopped.chmod(0o555)
    result = try_train(TINY, stopped, "--resume", before=like_a_user)
    stopped.chmod(0o755)
    if "setpriv" in result.err:
        pytest.skip("root cannot give up its right to write anywhere")
    expect_error(result, 0, 2, str(stopped), "Permission denied")
    assert snapshot(stopped) == before


def test_what_still_writes_to_an_old_partial_file_cannot_reach_the_checkpoint(stopped, unbroken):
    with (stopped / f"{CHECKPOINT}.partial").open("wb") as orphan:
        train(TINY, stopped, "--resume")
        orphan.write(b"late")
    assert run_bytes(stopped) == unbroken


def test_ranks_with_other_copies_of_the_data_are_refused(tmp_path):
    options = on_text(tmp_path / "a.csv")
    (tmp_path / "b.csv").write_text(TEXT.replace(",150\n", ",151\n"))
    before = f'{ON_RANK_1}set -- "$@" --set=data.train={tmp_path / "b.csv"}'
    result = try_train(TINY, tmp_path / "out", *options, ranks=2, before=before)
    expect_error(result, 2, 2, f"rank 1 on host {os.uname().nodename}", "data.train", "b.csv")
