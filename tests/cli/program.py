"""Runs the program as a user would, from IDM_BUILD_DIR or else build/."""

import json
import os
import subprocess
import tempfile
from dataclasses import dataclass
from pathlib import Path

import pytest
from safetensors import safe_open

ROOT = Path(__file__).resolve().parents[2]
SHARED = ROOT.parent / "shared"
BUILD = Path(os.environ.get("IDM_BUILD_DIR", ROOT / "build")).resolve()
PROGRAM = BUILD / "idembed"
ON_STANDIN = BUILD / "tests" / "idembed_on_standin"
WORKLOAD = ROOT / "tests" / "invariance" / "workload.yaml"
TINY = ROOT / "tests" / "resume" / "tiny.yaml"
SECONDS = 120  # a hang fails the test

MPI_ENVIRONMENT = {
    "OMPI_ALLOW_RUN_AS_ROOT": "1",
    "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
    "OMPI_MCA_rmaps_base_oversubscribe": "1",
    "OMPI_MCA_mpi_yield_when_idle": "1",
    "OMPI_MCA_pml": "ob1",  # looking for others takes a fifth of a second
    "LD_PRELOAD": str(BUILD / "tests" / "libdrowsy_yield.so"),
    "PRTE_MCA_rmaps_default_mapping_policy": ":oversubscribe",
    "ASAN_OPTIONS": "detect_leaks=0",  # MPI leaves memory behind; runs without it look for leaks
}

needs_shared = pytest.mark.skipif(
    not SHARED.is_dir(), reason="../shared, with the real data, is absent"
)


@dataclass
class Result:
    statuses: list[int]  # of each rank
    out: str
    err: str


def run(*arguments, ranks=0, program=PROGRAM, before="", env=None):
    """Without ranks there is no mpirun. `before` is shell code for each rank."""
    with tempfile.TemporaryDirectory() as folder:
        script = f'{before}\n"$@"; echo $? > "$0/$$"'
        command = ["sh", "-c", script, folder, str(program), *map(str, arguments)]
        done = subprocess.run(
            ["mpirun", "-n", str(ranks), *command] if ranks else command,
            env=os.environ | (MPI_ENVIRONMENT if ranks else {}) | (env or {}),
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=SECONDS,
            check=True,
        )
        return Result(
            [int(file.read_text()) for file in Path(folder).iterdir()], done.stdout, done.stderr
        )


def output(*arguments, ranks=0, **how):
    result = run(*arguments, ranks=ranks, **how)
    assert result.statuses == [0] * max(ranks, 1), result.err
    return result.out


def try_train(config, out, *options, ranks=0, **how):
    return run("train", config, "--out", out, *options, ranks=ranks, **how)


def train(config, out, *options, ranks=0, **how):
    result = try_train(config, out, *options, ranks=ranks, **how)
    assert result.statuses == [0] * max(ranks, 1), result.err
    return result


def expect_error(result, ranks, status, *parts):
    """One message that has all the parts, and one status on all ranks."""
    assert result.statuses == [status] * max(ranks, 1), result.err
    messages = [line for line in result.err.splitlines() if line.startswith("idembed: error: ")]
    assert len(messages) == 1, result.err
    for part in parts:
        assert part in messages[0]


def metrics(out):
    return [json.loads(line) for line in (out / "metrics.jsonl").read_text().splitlines()]


def result_bytes(out):
    return [(out / name).read_bytes() for name in ("checkpoint.safetensors", "metrics.jsonl")]


def run_bytes(out):
    """All three files that are the same everywhere."""
    return [*result_bytes(out), (out / "trace.jsonl").read_bytes()]


def tensor_bytes(out):
    """The checkpoint without its metadata: where each tensor lies, and all their bytes."""
    content = (out / "checkpoint.safetensors").read_bytes()
    start = 8 + int.from_bytes(content[:8], "little")
    return json.loads(content[8:start]) | {"__metadata__": None}, content[start:]


def metadata(out):
    with safe_open(out / "checkpoint.safetensors", "numpy") as checkpoint:
        return checkpoint.metadata()


def saved_step(out):
    return int(metadata(out)["step"])
