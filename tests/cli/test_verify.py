"""idembed verify"""

import itertools
import json
import os
import signal
import subprocess
import time
from collections import namedtuple

import pytest
from faults import UNFUSED_FMA, needs_fmaf_calls
from program import ON_STANDIN, PROGRAM, SECONDS, TINY, WORKLOAD, expect_error, run, train

Row = namedtuple("Row", "cell ranks threads sharding engine checkpoint metrics trace result")

SHORT = ["--steps=2", "--set=features.2.bag=[0, 9]", "--set=model={bottom: [20], top: [7, 1]}"]
ONE_WAY = ["--threads=1", "--sharding=table", "--isa=auto"]
NO_LEAK_CHECK = {"ASAN_OPTIONS": "detect_leaks=0"}  # for the ranks that verify starts


def verify(*options, env=None, **how):
    return run("verify", WORKLOAD, *SHORT, *options, env=NO_LEAK_CHECK | (env or {}), **how)


def rows_of(result):
    heading, *lines = result.out.split("\n\n")[0].splitlines()
    assert heading.split() == list(Row._fields)
    return [Row(*line.split(maxsplit=len(Row._fields) - 1)) for line in lines]


def expect_same(result, ranks=1):
    assert result.statuses == [0] * ranks, result.out + result.err
    rows = rows_of(result)
    assert [row.result for row in rows] == ["reference"] + ["same"] * (len(rows) - 1)
    assert len({(row.checkpoint, row.metrics, row.trace) for row in rows}) == 1
    assert result.out.endswith(f"All {len(rows)} cells wrote the same bytes.\n")
    return rows


def test_alone_it_starts_its_ranks_tries_every_choice_and_leaves_nothing(tmp_path):
    scratch = tmp_path / "a b; $(false) '"
    scratch.mkdir()
    unset = "unset $(env | grep -oE '^(OMPI|PRTE)_\\w+')"
    rows = expect_same(verify("--scratch", scratch, before=unset))
    shardings = ["auto", "table", "column", "row", "replicated"]
    assert {(row.ranks, row.sharding) for row in rows} >= set(itertools.product("234", shardings))
    assert {row.threads for row in rows} >= set("123")
    assert {row.ranks for row in rows if row.engine == "portable"} >= set("14")
    assert list(scratch.iterdir()) == []


def test_under_mpirun_it_uses_those_ranks_and_a_plan_and_keeps_what_train_writes(tmp_path):
    plan, scratch = tmp_path / "plan.json", tmp_path / "scratch"
    assert run("plan", WORKLOAD, "--ranks=2", "--out", plan).statuses == [0]
    scratch.mkdir()
    rows = expect_same(verify(*ONE_WAY, "--plan", plan, "--scratch", scratch, "--keep", ranks=3), 3)
    cells = [("1", "table"), ("2", str(plan)), ("2", "table"), ("3", "table")]
    assert [(row.ranks, row.sharding) for row in rows] == cells

    (kept,) = scratch.iterdir()
    for row in rows:
        summary = json.loads((kept / row.cell / "run.json").read_text())
        assert len(summary["hosts"]) == int(row.ranks)
    train(WORKLOAD, tmp_path / "run", "--set=train.steps=2", *SHORT[1:])
    assert run("diff", tmp_path / "run", kept / "4").statuses == [0]


def test_all_runs_every_combination_as_its_row_says(tmp_path):
    lists = ["--threads=3,1", "--sharding=row,column", "--isa=portable,auto"]
    rows = expect_same(verify("--all", "--ranks=1", *lists, "--keep", "--scratch", tmp_path))
    cells = itertools.product("31", ["row", "column"], ["portable", "auto"])
    assert sorted((row.threads, row.sharding, row.engine) for row in rows) == sorted(cells)
    (kept,) = tmp_path.iterdir()
    for row in rows:
        summary = json.loads((kept / row.cell / "run.json").read_text())
        assert summary["hosts"][0]["threads"] == int(row.threads)
        assert row.engine in ("auto", summary["hosts"][0]["isa"])
        assert summary["plan"]["item"]["sharding"] == row.sharding


def test_gpus_join_over_both_transports_where_each_rank_has_one():
    options = ["--threads=1", "--sharding=row", "--isa=auto", "--device=cpu,cuda", "--steps=1"]
    result = verify(*options, ranks=2, program=ON_STANDIN, env={"IDM_STANDIN_DEVICES": "1"})
    on_gpus = [(row.engine, row.ranks) for row in expect_same(result, 2)[2:]]
    assert on_gpus == [("cuda+mpi", "1"), ("cuda+mpi", "2"), ("cuda+nccl", "1")]
    assert "NCCL needs a GPU for each rank" in result.err


def test_replicas_that_do_not_fit_give_way_to_rows():
    gpu = {"IDM_STANDIN_DEVICES": "1", "IDM_STANDIN_MEMORY": "6000000"}
    sizes = ["--set=tables.item.rows=25000", "--set=train={batch: 64, steps: 1}", "--steps=1"]
    splits = ["--set=data.validation=null", "--set=data.test=null"]
    options = [*sizes, *splits, "--ranks=2", "--threads=1", "--device=cuda", "--comm=mpi"]
    result = verify(*options, program=ON_STANDIN, env=gpu)
    assert result.statuses == [0], result.err
    last = rows_of(result)[-1]
    assert last.sharding == "replicated" and last.result == "same"
    assert result.out.endswith("All 5 cells wrote the same bytes.\n")


def test_a_sharding_that_does_not_fit_is_skipped_unless_it_is_asked_for():
    """A table's owner needs buffers for the ids of the whole batch, which no cache shrinks."""
    gpus = {"IDM_STANDIN_DEVICES": "2", "IDM_STANDIN_MEMORY": "24000000"}
    sizes = ["--set=features.0.bag=500", "--set=train={batch: 256, steps: 1}", "--steps=1"]
    splits = ["--set=data.validation=null", "--set=data.test=null"]
    options = [TINY, *sizes, *splits, "--ranks=2", "--threads=1", "--device=cuda", "--comm=mpi"]
    how = {"program": ON_STANDIN, "env": NO_LEAK_CHECK | gpus}
    result = run("verify", *options, **how)
    assert result.statuses == [0], result.err
    skipped = [row.sharding for row in rows_of(result) if row.result.startswith("skipped: ")]
    assert skipped == ["table", "column"]
    assert result.out.endswith("All 3 cells wrote the same bytes; 2 more could not run.\n")
    asked = run("verify", *options, "--sharding=row,table", **how)
    expect_error(asked, 0, 2, "cell 2 (2 ranks, table, cuda+mpi)", "does not fit")


def test_the_nondeterministic_mode_fails_at_the_dense_gradients():
    result = verify(*ONE_WAY, "--ranks=1,2", "--nondeterministic=allreduce")
    assert result.statuses == [1], result.err
    first, second = rows_of(result)
    assert second.result == "DIFFERS: step 1, dense_gradients"
    assert first.trace != second.trace and first.checkpoint != second.checkpoint
    assert result.out.endswith(
        "1 of 2 cells differs from the first (nondeterministic: allreduce).\n"
    )
    assert result.err == ""


def test_the_nondeterministic_mode_obeys_the_demand_for_determinism():
    options = [*ONE_WAY, "--ranks=1", "--nondeterministic"]
    expect_error(verify(*options, env={"IDEMBED_REQUIRE_DETERMINISM": "1"}), 0, 2, "verify")
    warned = verify(*options, env={"IDEMBED_REQUIRE_DETERMINISM": "warn"})
    assert warned.statuses == [0] and warned.err.count("idembed: warning: ") == 1


@needs_fmaf_calls
def test_a_faulty_instruction_set_is_found_at_its_first_stage():
    options = ["--ranks=1", "--threads=1", "--sharding=table", "--isa=auto,portable"]
    result = verify(*options, env={"LD_PRELOAD": UNFUSED_FMA})
    assert result.statuses == [1], result.err
    assert rows_of(result)[1].result == "DIFFERS: step 1, pooled"


def test_without_mpirun_it_says_so_and_uses_one_rank(tmp_path):
    hidden = f"PATH='{tmp_path}'"
    result = verify("--device=cpu", before=hidden)
    assert {row.ranks for row in expect_same(result)} == {"1"}
    assert "there is no mpirun on PATH" in result.err
    expect_error(
        verify("--ranks=1,2", before=hidden), 0, 2, "--ranks asks for 2, but this job has 1"
    )


@pytest.mark.parametrize(
    ("script", "status", "part"),
    [("exit 1", 3, "ended with status 1 before"), ('shift 4; "$@"', 2, "did not find each other")],
)
def test_a_broken_mpirun_is_no_difference(tmp_path, script, status, part):
    (tmp_path / "mpirun").write_text(f"#!/bin/sh\n{script}\n")
    (tmp_path / "mpirun").chmod(0o755)
    expect_error(verify(before=f"PATH='{tmp_path}'"), 0, status, part)


def test_an_error_of_its_own_ranks_comes_once_and_leaves_nothing(tmp_path):
    plan, scratch = tmp_path / "plan.json", tmp_path / "scratch"
    plan.write_text('{"plan_format": 1, "ranks": 2, "tables": {}}')
    scratch.mkdir()
    result = verify(*ONE_WAY, "--ranks=1", "--plan", plan, "--scratch", scratch)
    expect_error(result, 0, 2, "cell 2 (2 ranks", "'item' is missing")
    assert len(result.err.splitlines()) == 1
    assert list(scratch.iterdir()) == []


@pytest.mark.parametrize("ranks", ["1", "2"])
def test_a_signal_ends_it_and_leaves_nothing(tmp_path, ranks):
    command = [PROGRAM, "verify", WORKLOAD, *ONE_WAY, "--steps=1000000000", "--ranks", ranks]
    hasty = os.environ | {"OMPI_MCA_odls_base_sigkill_timeout": "0"}
    with subprocess.Popen([*command, "--scratch", tmp_path], env=hasty) as job:
        try:
            deadline = time.monotonic() + SECONDS
            while not list(tmp_path.rglob("trace.jsonl")):
                assert job.poll() is None and time.monotonic() < deadline
                time.sleep(0.02)
            job.terminate()
            assert job.wait(SECONDS) == -signal.SIGTERM
        finally:
            job.kill()
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize(
    ("options", "part"),
    [
        (["--ranks=1,,2"], "an item that is empty"),
        (["--ranks=0"], "--ranks is '0'"),
        (["--ranks=100000"], "too many for this host"),
        (["--threads=100000"], "--threads is 100000"),
        (["--threads=" + ",".join(map(str, range(1, 18)))], "at most 16 values"),
        (["--sharding=row,rows"], "--sharding is 'rows'"),
        (["--steps=x"], "--steps is 'x'"),
        (["--nondeterministic=yes"], "'yes'"),
        (["--plan", WORKLOAD], "not a plan"),
        (["--plan=/dev/null/plan"], "cannot read the plan"),
        (["--set=train.bach=1"], "bach"),
        (["--scratch=/dev/null/x"], "cannot hold the scratch files"),
        (["--ranks=1", "--isa=mmx"], "'mmx'"),
        (["--ranks=1", "--device=cuda"], "CUDA cannot run on rank 0"),
        (["--ranks=1", "--device=cpu", "--comm=nccl"], "--comm nccl needs cuda"),
        (["second.yaml"], "one CONFIG"),
    ],
)
def test_bad_usage_is_refused_before_any_cell(options, part):
    result = verify(*options, env={"CUDA_VISIBLE_DEVICES": ""})
    expect_error(result, 0, 2, part)
    assert result.out == ""


def test_it_has_help():
    assert run("verify", "--help").out.startswith("usage: [mpirun -np N] idembed verify")
