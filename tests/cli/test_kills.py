"""Jobs that are signalled, killed, or in each other's way."""

import contextlib
import json
import os
import shutil
import signal
import subprocess
import sys
import time

import pytest
from program import (
    MPI_ENVIRONMENT,
    PROGRAM,
    ROOT,
    SECONDS,
    TINY,
    expect_error,
    metrics,
    output,
    run_bytes,
    saved_step,
    train,
    try_train,
)

ENDLESS = "--set=train.steps=1000000000"
END_AT_ONCE = {"OMPI_MCA_odls_base_sigkill_timeout": "0"}  # after a rank's exit status of 4


def wait_until(condition, job):
    deadline = time.monotonic() + SECONDS
    while not condition():
        assert job.poll() is None, job.stderr.read()
        assert time.monotonic() < deadline
        time.sleep(0.002)


def wait_for_steps(out, job):
    log = out / "metrics.jsonl"
    wait_until(lambda: log.exists() and log.stat().st_size > 300, job)


@contextlib.contextmanager
def started(out, *options, ranks=0):
    """Each rank writes its pid to a file beside `out`."""
    command = [PROGRAM, "train", TINY, "--out", out, "--threads=1", *options]
    if ranks:
        tell_pid = 'echo $$ > "$0.${OMPI_COMM_WORLD_RANK:-$PMI_RANK}"; exec "$@"'
        command = ["mpirun", "-n", str(ranks), "sh", "-c", tell_pid, out, *command]
    with subprocess.Popen(
        command,
        env=os.environ | (MPI_ENVIRONMENT | END_AT_ONCE if ranks else {}),
        stdin=subprocess.DEVNULL,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.PIPE,
        text=True,
    ) as job:
        try:
            yield job
        finally:
            job.kill()


def expect_resumable(out, *options):
    longer = (*options, "--threads=1", f"--set=train.steps={saved_step(out) + 3}")
    assert "warning" not in train(TINY, out, "--resume", *longer).err
    train(TINY, out.parent / "unbroken", *longer)
    assert run_bytes(out) == run_bytes(out.parent / "unbroken")


@pytest.mark.parametrize(("number", "rank"), [(signal.SIGTERM, 2), (signal.SIGUSR1, "mpirun")])
def test_a_signal_saves_and_stops_all_ranks(number, rank, tmp_path):
    """The job spends nearly all of its time in evaluations and saves."""
    out, often = tmp_path / "out", "--set=train.eval_every=1"
    with started(out, ENDLESS, often, "--checkpoint-every=2", ranks=3) as job:
        wait_for_steps(out, job)
        pid = job.pid if rank == "mpirun" else int((tmp_path / f"out.{rank}").read_text())
        os.kill(pid, number)
        err = job.communicate(timeout=SECONDS)[1]
    assert job.returncode == 4, err
    assert err.count(f"--resume continues after step {saved_step(out)} ") == 1
    assert "idembed: error" not in err
    assert metrics(out)[-1]["step"] == saved_step(out)
    expect_resumable(out, often)


def test_a_signal_in_the_middle_of_reading_the_data_is_kept_for_later(tmp_path):
    out, data = tmp_path / "out", tmp_path / "data.csv"
    text = "y,x,id\n" + "".join(f"{i % 2},{i / 7},{i}\n" for i in range(200))
    options = (
        f"--set=data={{train: {data}, label: y, numeric: [x]}}",
        "--set=features=[{column: id, table: item}, {column: id, table: tag}]",
    )
    os.mkfifo(data)
    with started(out, *options) as job:
        wait_until((out / ".lock").exists, job)
        with data.open("w", buffering=1) as pipe:
            for line in text.splitlines(keepends=True):
                job.send_signal(signal.SIGUSR1)
                pipe.write(line)
        assert job.wait(SECONDS) == 4
    assert saved_step(out) == 0
    data.unlink()
    data.write_text(text)
    expect_resumable(out, *options)


def test_a_live_job_keeps_its_directory_and_a_dead_one_does_not(tmp_path):
    out = tmp_path / "out"
    with started(out, ENDLESS, "--checkpoint-every=2") as job:
        wait_for_steps(out, job)
        job.send_signal(signal.SIGSTOP)
        result = try_train(TINY, out, "--overwrite")
        expect_error(result, 0, 2, "locked", f"process {job.pid} on host {os.uname().nodename}")
    assert (out / ".lock").exists()
    expect_resumable(out)
    assert not (out / ".lock").exists()


def test_an_overwrite_that_is_killed_early_keeps_the_old_run_whole_and_apart(tmp_path):
    out = tmp_path / "out"
    train(TINY, out, "--set=seed=9")
    old = run_bytes(out)
    for again in ("--overwrite", "--resume"):
        with started(out, ENDLESS, again) as job:
            wait_until((out / ".replaced" / "trace.jsonl").exists, job)
            wait_for_steps(out, job)
        assert not (out / "checkpoint.safetensors").exists()
        assert run_bytes(out / ".replaced") == old
    train(TINY, out, "--resume")
    train(TINY, tmp_path / "unbroken")
    assert run_bytes(out) == run_bytes(tmp_path / "unbroken")
    assert not (out / ".replaced").exists()


def test_a_run_saves_by_the_clock_and_leaves_enough_to_evaluate_and_resume(tmp_path):
    out = tmp_path / "out"
    with started(out, ENDLESS, "--checkpoint-seconds=1") as job:
        wait_until((out / "checkpoint.safetensors").exists, job)
    assert json.loads(output("eval", out))["step"] == saved_step(out) > 0
    expect_resumable(out)


@pytest.mark.parametrize(
    ("name", "harm", "part"),
    [
        ("metrics.jsonl", lambda log: log.unlink(), "was removed"),
        ("trace.jsonl", lambda log: os.truncate(log, 0), "was cut short"),
        ("metrics.jsonl", lambda log: os.replace(shutil.copy(log, f"{log}~"), log), "was replaced"),
    ],
)
def test_a_log_that_is_harmed_in_mid_run_is_an_error_before_the_next_save(
    name, harm, part, tmp_path
):
    out = tmp_path / "out"
    with started(out, ENDLESS) as job:
        wait_for_steps(out, job)
        harm(out / name)
        job.send_signal(signal.SIGUSR1)
        err = job.communicate(timeout=SECONDS)[1]
    assert job.returncode == 3
    assert f"{name}: {part}" in err
    assert not (out / "checkpoint.safetensors").exists()


def test_runs_killed_at_random_moments_resume_to_the_same_bytes(tmp_path):
    script = [sys.executable, ROOT / "scripts" / "kill-test", "3"]
    done = subprocess.run(
        [*script, "--program", PROGRAM, "--directory", tmp_path],
        capture_output=True,
        text=True,
        check=False,
    )
    assert done.returncode == 0, done.stdout + done.stderr
    assert done.stdout.startswith("3 of 3 ")
