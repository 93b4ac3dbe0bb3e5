"""What a run writes, to its directory and to the screen."""

import json
import os
import pty
import re
import subprocess

import numpy as np
import pytest
from program import (
    BUILD,
    MPI_ENVIRONMENT,
    PROGRAM,
    ROOT,
    WORKLOAD,
    metrics,
    run,
    tensor_bytes,
    train,
)
from safetensors import safe_open
from safetensors.numpy import load_file

FIXTURE = ROOT / "tests" / "fixtures" / "checkpoint-1"


def documented_checksum(tensor):
    words = tensor.reshape(-1).view(np.uint32).astype(np.uint64)
    z = words + np.arange(1, len(words) + 1, dtype=np.uint64) * np.uint64(0x9E3779B97F4A7C15)
    z = (z ^ z >> np.uint64(30)) * np.uint64(0xBF58476D1CE4E5B9)
    z = (z ^ z >> np.uint64(27)) * np.uint64(0x94D049BB133111EB)
    return f"{(z ^ z >> np.uint64(31)).sum():016x}"


def weights_of(path):
    tensors = load_file(path)
    return {
        name: tensors[name].tobytes()
        for name in tensors
        if name.startswith(("tables.", "bottom.", "top."))
    }


def test_the_files_hold_what_the_manual_says(tmp_path):
    result = train(WORKLOAD, tmp_path, "--sharding=row", "--threads=1", ranks=3)
    assert sorted(path.name for path in tmp_path.iterdir()) == [
        "checkpoint.safetensors",
        "metrics.jsonl",
        "predictions.safetensors",
        "run.json",
        "trace.jsonl",
    ]
    assert result.out.count("test AUC") == 2
    assert "step 4/4" in result.err
    assert "\r" not in result.err

    tensors = load_file(tmp_path / "checkpoint.safetensors")
    assert (
        tensors["tables.flag.weight"].shape
        == tensors["optimizer.tables.flag.weight.sum"].shape
        == (3, 20)
    )
    assert (
        tensors["top.0.weight"].shape
        == tensors["optimizer.top.0.weight.second_moment"].shape
        == (90, 30)
    )
    assert tensors["bottom.1.bias"].shape == (20,)
    assert tensors["numeric.mean"] == pytest.approx([1, 1, 1], abs=0.1)
    with safe_open(tmp_path / "checkpoint.safetensors", "numpy") as file:
        metadata = file.metadata()
    assert [metadata[key] for key in ("idembed_checkpoint", "numerics_version", "step")] == [
        "2",
        "1",
        "4",
    ]
    assert json.loads(metadata["config"])["train"] == {"batch": 350}
    for name, tensor in tensors.items():
        assert metadata[f"checksum.{name}"] == documented_checksum(tensor)

    lines = [(line["step"], list(line)[1]) for line in metrics(tmp_path)]
    evaluations = {step: [(step, "validation_auc"), (step, "test_auc")] for step in (3, 4)}
    assert lines == [
        (1, "loss"),
        (2, "loss"),
        (3, "loss"),
        *evaluations[3],
        (4, "loss"),
        *evaluations[4],
    ]

    stages = ["batch", "pooled", "logits", "dense_gradients", "dense_weights", "updated_rows"]
    trace = [json.loads(line) for line in (tmp_path / "trace.jsonl").read_text().splitlines()]
    assert [line.pop("step") for line in trace] == [1, 2, 3, 4]
    assert all(list(line) == stages for line in trace)
    digests = {digest for line in trace for digest in line.values()}
    assert len(digests) == 24
    assert all(re.fullmatch("[0-9a-f]{16}", digest) for digest in digests)

    summary = json.loads((tmp_path / "run.json").read_text())
    assert summary["data_digest"] == metadata["data_digest"]
    assert summary["plan"]["item"] == {"sharding": "row"}
    assert [host["threads"] for host in summary["hosts"]] == [1, 1, 1]
    assert summary["samples_per_second"] > 0
    assert summary["peak_memory_bytes"] > 0


def test_the_config_in_run_json_repeats_the_run(tmp_path):
    train(WORKLOAD, tmp_path / "a", "--set=seed=3")
    (tmp_path / "again.yaml").write_text(
        json.dumps(json.loads((tmp_path / "a" / "run.json").read_text())["config"])
    )
    train(tmp_path / "again.yaml", tmp_path / "b")
    assert metrics(tmp_path / "a") == metrics(tmp_path / "b")


@pytest.mark.parametrize(("ranks", "sharding"), [(0, "table"), (3, "row"), (4, "table")])
def test_init_from_takes_the_weights_whole(ranks, sharding, tmp_path):
    large = "--set=tables.item.rows=70001"  # several chunks, which cut through rows
    train(WORKLOAD, tmp_path / "a", large)
    first = tmp_path / "a" / "checkpoint.safetensors"
    start = [f"--set=train.init_from={first}", "--set=train.steps=0", f"--sharding={sharding}"]
    train(WORKLOAD, tmp_path / "b", large, *start, ranks=ranks)
    second = tmp_path / "b" / "checkpoint.safetensors"
    assert weights_of(second) == weights_of(first)
    assert not load_file(second)["optimizer.tables.item.weight.sum"].any()


def test_a_checkpoint_of_format_1_opens_and_is_written_again_the_same(tmp_path):
    stored = FIXTURE / "checkpoint.safetensors"
    train(
        FIXTURE / "config.yaml",
        tmp_path / "a",
        f"--set=train.init_from={stored}",
        "--set=train.steps=0",
    )
    assert weights_of(tmp_path / "a" / stored.name) == weights_of(stored)
    train(FIXTURE / "config.yaml", tmp_path / "b")
    assert tensor_bytes(tmp_path / "b") == tensor_bytes(FIXTURE)
    latest = FIXTURE.with_name("checkpoint-2") / stored.name
    assert (tmp_path / "b" / stored.name).read_bytes() == latest.read_bytes()


def test_a_tables_name_stays_text(tmp_path):
    name = 'a "quoted" \\ näme %s'
    table = json.dumps(name, ensure_ascii=False)
    options = [f"tables={{{table}: {{rows: 5, dim: 20}}}}", f"features=[{{table: {table}}}]"]
    train(WORKLOAD, tmp_path / "a b", *(f"--set={option}" for option in options))
    assert f"tables.{name}.weight" in load_file(tmp_path / "a b" / "checkpoint.safetensors")
    assert name in json.loads((tmp_path / "a b" / "run.json").read_text())["plan"]


def test_a_test_split_with_one_label_has_no_auc(tmp_path):
    train(WORKLOAD, tmp_path, "--set=data.test=1")
    assert metrics(tmp_path)[-1]["test_auc"] is None


def test_a_program_over_the_library_writes_the_same_checkpoint(tmp_path):
    train(WORKLOAD, tmp_path)
    result = run(WORKLOAD, tmp_path / "own", ranks=2, program=BUILD / "tests" / "train_loop")
    assert result.statuses == [0, 0]
    assert (tmp_path / "own").read_bytes() == (tmp_path / "checkpoint.safetensors").read_bytes()


@pytest.mark.parametrize("launcher", [[], ["mpirun", "-n", "2"]])
def test_a_terminal_gets_a_bar(launcher, tmp_path):
    screen, terminal = pty.openpty()
    subprocess.run(
        [*launcher, PROGRAM, "train", WORKLOAD, "--out", tmp_path],
        env=os.environ | MPI_ENVIRONMENT | {"TERM": "xterm"},
        stdin=subprocess.DEVNULL,
        stdout=subprocess.DEVNULL,
        stderr=terminal,
        timeout=120,
        check=True,
    )
    os.close(terminal)
    with open(screen, "rb") as stream:
        shown = stream.read1().decode()
    assert "\r[####" in shown
    assert all(word in shown for word in ("step 4/4", "loss", "samples/s", "left"))


def test_more_threads_than_cores_are_warned_of_once(tmp_path):
    one_core = f"taskset -pc {min(os.sched_getaffinity(0))} $$ >/dev/null"
    result = train(WORKLOAD, tmp_path, "--threads=2", ranks=2, before=one_core)
    assert result.err.count("warning: rank 0 has 2 threads but may use only 1 core") == 1


@pytest.mark.parametrize("arguments", [["--help"], ["train", "--help"], ["--version"]])
def test_help_is_printed_once(arguments):
    assert run(*arguments, ranks=2).out == run(*arguments).out != ""
