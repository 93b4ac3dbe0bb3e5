"""A rank that stops, sticks or fails is named, and the job ends."""

import contextlib
import os
import re
import signal
import socket
import subprocess
import time
from pathlib import Path

import pytest
from program import (
    MPI_ENVIRONMENT,
    ON_STANDIN,
    PROGRAM,
    SECONDS,
    TINY,
    expect_error,
    run,
    saved_step,
    train,
)

HOST = socket.gethostname()
ENDLESS = ["--set", "train.steps=100000000", "--set", "train.eval_every=0", "--threads", "1"]


def wait_until(condition):
    deadline = time.monotonic() + SECONDS
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


class Job:
    def __init__(self, folder, ranks, *arguments, program=PROGRAM, fault_of_rank_1=""):
        self.folder, self.ranks = folder, ranks
        script = 'rank=${OMPI_COMM_WORLD_RANK:-$PMI_RANK}; echo $$ > "$0/pid$rank"\n'
        if fault_of_rank_1:
            script += f"[ $rank != 1 ] || export IDM_STANDIN_FAULT={fault_of_rank_1}\n"
        command = ["mpirun", "-n", ranks, "sh", "-c", script + 'exec "$@"', folder, program]
        with (folder / "err").open("w") as err:
            self.launcher = subprocess.Popen(
                list(map(str, [*command, *arguments])),
                env=os.environ | MPI_ENVIRONMENT,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                stderr=err,
            )

    def pid(self, rank):
        return int((self.folder / f"pid{rank}").read_text())

    def send(self, number, *ranks):
        for rank in ranks:
            os.kill(self.pid(rank), number)

    def lines(self, kind):
        return re.findall(f"^idembed: {kind}: (.*)$", (self.folder / "err").read_text(), re.M)

    def is_alive(self, rank):
        with contextlib.suppress(OSError):
            return Path(f"/proc/{self.pid(rank)}/stat").read_text().rsplit(") ", 1)[1][0] != "Z"
        return False

    def finish(self):
        status = self.launcher.wait(SECONDS)
        wait_until(lambda: not any(map(self.is_alive, range(self.ranks))))
        return status


@pytest.fixture
def start(tmp_path):
    jobs = []

    def start_job(ranks, *arguments, **how):
        jobs.append(Job(tmp_path, ranks, *arguments, **how))
        return jobs[-1]

    yield start_job
    for job in jobs:
        job.launcher.terminate()
        job.launcher.wait(SECONDS)


def start_training(start, out, ranks, timeout):
    options = ["--checkpoint-every", 500, "--timeout", timeout, *ENDLESS]
    job = start(ranks, "train", TINY, "--out", out, *options)
    wait_until((out / "checkpoint.safetensors").exists)
    return job


@pytest.mark.parametrize("stopped", [0, 2])
def test_a_stopped_rank_is_named_and_the_job_ends(tmp_path, start, stopped):
    out = tmp_path / "run"
    job = start_training(start, out, 3, 2)
    job.send(signal.SIGSTOP, stopped)
    assert job.finish() == 3
    cause = rf"rank {stopped} on {HOST} is not answering; the others have waited \d+ s .*step \d+"
    assert re.match(cause, job.lines("warning")[0])
    (error,) = job.lines("error")
    assert re.match("timed out: " + cause, error)
    assert saved_step(out) % 500 == 0


@pytest.mark.skipif(not ON_STANDIN.exists(), reason="this build has no stand-in")
def test_a_rank_that_is_stuck_in_cuda_says_where(tmp_path, start):
    options = ["--out", tmp_path / "run", "--comm", "nccl", "--timeout", 2]
    job = start(
        2, "train", TINY, *options, program=ON_STANDIN, fault_of_rank_1="cudaGraphLaunch:1:hang"
    )
    assert job.finish() == 3
    (error,) = job.lines("error")
    assert error.startswith(f"timed out: rank 1 on {HOST} is still in step 2 (dense_forward)")


def test_ranks_that_are_suspended_together_go_on(tmp_path, start):
    """Rank 0 is already waiting when it is suspended, and wakes up first."""
    job = start_training(start, tmp_path / "run", 2, 3)
    job.send(signal.SIGSTOP, 1)
    time.sleep(0.3)
    job.send(signal.SIGSTOP, 0)
    time.sleep(3.5)
    job.send(signal.SIGCONT, 0)
    time.sleep(0.3)
    job.send(signal.SIGCONT, 1)
    job.send(signal.SIGUSR1, 0)
    assert job.finish() == 4
    assert job.lines("error") == []


def piped_job(tmp_path, start):
    """A job whose rank 0 reads its data from a named pipe, and the pipe's other end."""
    pipe, config = tmp_path / "pipe.csv", tmp_path / "config.yaml"
    os.mkfifo(pipe)
    config.write_text(
        f"data: {{format: csv, train: {pipe}, label: y}}\n"
        "tables: {t: {rows: 9, dim: 4}}\n"
        "features: [{column: a, table: t}, {column: b, table: t}]\n"
        "model: {top: [1]}\n"
        "optimizer: {tables: {type: sgd, lr: 0.1}, dense: {type: sgd, lr: 0.1}}\n"
        "train: {batch: 2, epochs: 1}\n"
    )
    job = start(2, "train", config, "--out", tmp_path / "run", "--timeout", 2)
    while job.launcher.poll() is None:
        with contextlib.suppress(OSError):  # until rank 0 has opened it
            return os.fdopen(os.open(pipe, os.O_WRONLY | os.O_NONBLOCK), "w"), job
        time.sleep(0.02)
    pytest.fail(str(job.lines("error")))


def test_a_rank_that_reads_a_slow_pipe_outlasts_the_timeout(tmp_path, start):
    writer, job = piped_job(tmp_path, start)
    with writer:
        print("y,a,b\n1,x,x", file=writer, flush=True)
        wait_until(lambda: len(job.lines("warning")) >= 3)  # after one, two and four seconds
        print("0,z,z", file=writer)
    assert job.finish() == 0
    assert job.lines("warning")[0].startswith(f"rank 0 on {HOST} is still reading the data")


def test_a_rank_that_is_stopped_while_it_reads_does_not(tmp_path, start):
    writer, job = piped_job(tmp_path, start)
    with writer:
        job.send(signal.SIGSTOP, 0)
        assert job.finish() == 3
    (error,) = job.lines("error")
    assert error.startswith(f"timed out: rank 0 on {HOST} is not answering")


@pytest.mark.parametrize("value", ["-1", "0.5", "soon", "nan", "5m", ""])
def test_a_bad_timeout_is_refused(value):
    expect_error(run("eval", f"--timeout={value}"), 0, 2, f"--timeout is '{value}'")


def test_every_command_takes_the_timeout(tmp_path):
    train(TINY, tmp_path, "--timeout", 0)
    checkpoint = tmp_path / "checkpoint.safetensors"
    for arguments in (["inspect", checkpoint], ["plan", TINY, "--ranks", 2], ["eval", tmp_path]):
        assert run(arguments[0], "--timeout", 60, *arguments[1:]).statuses == [0]
    expect_error(run("inspect", checkpoint, "--timeout"), 0, 2, "--timeout needs a value")
