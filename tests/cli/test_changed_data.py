"""Binary data that changes under a run stops it before the next save."""

import os
import signal
import subprocess
import time

import pytest
from program import MPI_ENVIRONMENT, PROGRAM, SECONDS, run, saved_step, train
from test_torchrec import make_day, write_config, write_day


def write_data(folder, kind, seed):
    """Returns the config, its options, and the file that the test will change."""
    folder.mkdir()
    write_day(folder / "day", make_day(4000, seed, False))
    config = write_config(folder, train="day")
    if kind == "torchrec":
        return config, [], folder / "day_sparse.npy"
    assert run("prepare", config, "--out", folder / "p.bin").statuses == [0]
    options = ["--set=data.format=prepared", f"--set=data.train={folder}/p.bin"]
    return config, options, folder / "p.bin"


def cut(file, _):
    os.truncate(file, 200)


def rewrite(file, other):
    with file.open("r+b") as stream:
        stream.write(other.read_bytes())


@pytest.mark.parametrize("kind", ["prepared", "torchrec"])
@pytest.mark.parametrize(("change", "ranks"), [(cut, 2), (rewrite, 0)])
def test_the_last_checkpoint_stands(kind, change, ranks, tmp_path):
    config, options, file = write_data(tmp_path / "data", kind, 1)
    other = write_data(tmp_path / "other", kind, 2)[2]
    out, options = tmp_path / "out", [*options, "--set=train.epochs=1000000", "--threads=2"]
    train(config, out, *options, "--stop-after=2")
    saved = (out / "checkpoint.safetensors").read_bytes()

    command = [PROGRAM, "train", config, "--out", out, "--resume", *options]
    with subprocess.Popen(
        ["mpirun", "-n", str(ranks), *command] if ranks else command,
        env=os.environ | (MPI_ENVIRONMENT if ranks else {}),
        stdin=subprocess.DEVNULL,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.PIPE,
        text=True,
    ) as job:
        try:
            deadline = time.monotonic() + SECONDS
            while (out / "metrics.jsonl").stat().st_size < 1000:
                assert job.poll() is None, job.stderr.read()
                assert time.monotonic() < deadline
                time.sleep(0.002)
            change(file, other)
            if change is rewrite:
                job.send_signal(signal.SIGUSR1)  # asks for a save
            err = job.communicate(timeout=SECONDS)[1]
        finally:
            job.terminate()
    assert job.returncode == 2, err
    assert err.count("idembed: error") == 1
    assert f"{file}: the file changed while it was read" in err
    assert (out / "checkpoint.safetensors").read_bytes() == saved
    assert saved_step(out) == 2
