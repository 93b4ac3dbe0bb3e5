"""--table-memory and --table-dir, and the caches that the planner chooses by itself."""

import json

import pytest
from program import (
    ON_STANDIN,
    ROOT,
    TINY,
    expect_error,
    output,
    run_bytes,
    saved_step,
    train,
    try_train,
)

MLPERF = ROOT / "bench" / "workloads" / "mlperf.yaml"
LARGE = ["--set=tables.item.rows=300000", "--set=data.distribution=uniform"]
ON_CPU = [*LARGE, "--device=cpu", "--threads=1"]


def caches_of(out):
    return json.loads((out / "run.json").read_text())["caches"]


@pytest.fixture(scope="module")
def whole(tmp_path_factory):
    out = tmp_path_factory.mktemp("whole")
    train(TINY, out, *ON_CPU)
    assert caches_of(out) == {}
    return out


def test_a_cache_changes_no_byte_and_leaves_no_file(whole, tmp_path):
    rows, out = tmp_path / "new" / "rows", tmp_path / "run"
    cached = [*ON_CPU, "--table-memory=20KiB", f"--table-dir={rows}"]
    train(TINY, out, *cached, "--stop-after=4")
    assert "cache" not in train(TINY, out, *cached, "--resume", ranks=2).err
    assert run_bytes(out) == run_bytes(whole)
    assert list(caches_of(out)) == ["item"] and caches_of(out)["item"] <= 20 * 1024
    assert list(rows.iterdir()) == []
    for command in ("eval", "predict"):
        assert output(command, out, "--table-memory=1", "--device=cpu") == output(command, whole)


def test_tables_that_do_not_fit_the_gpu_get_a_cache(whole, tmp_path):
    gpu = {"IDM_STANDIN_DEVICES": "1", "IDM_STANDIN_MEMORY": "6000000"}
    result = train(TINY, tmp_path, *LARGE, "--device=cuda", program=ON_STANDIN, env=gpu)
    assert "'item'" in result.err and "behind a cache" in result.err
    assert 1e6 < caches_of(tmp_path)["item"] < 6e6
    assert run_bytes(tmp_path) == run_bytes(whole)


def test_a_resume_plans_for_the_keys_that_the_checkpoint_has(tmp_path):
    keyed = [
        "--set=tables={item: {dim: 16}, tag: {rows: 7, dim: 16}}",
        "--set=model.bottom=[16]",
        "--set=data.distribution=uniform",
        "--set=data.keys=1000000000",
        "--set=data.train=1300",
        "--set=features.0.bag=[200, 200]",
        "--set=train={batch: 130, steps: 10}",
    ]
    gpu = {"IDM_STANDIN_DEVICES": "1", "IDM_STANDIN_MEMORY": "48000000"}
    on_gpu = {"program": ON_STANDIN, "env": gpu}
    train(TINY, tmp_path / "whole", *keyed, "--device=cpu")
    train(TINY, tmp_path, *keyed, "--device=cuda", "--stop-after=1", **on_gpu)
    assert caches_of(tmp_path) == {}
    train(TINY, tmp_path, *keyed, "--device=cpu", "--resume", "--stop-after=9")
    train(TINY, tmp_path, *keyed, "--device=cuda", "--resume", **on_gpu)
    assert list(caches_of(tmp_path)) == ["item"]
    assert run_bytes(tmp_path) == run_bytes(tmp_path / "whole")


def test_a_max_rows_far_beyond_memory_is_not_refused():
    options = ["plan", TINY, "--ranks=1", "--memory=1GB", "--json"]
    made = json.loads(output(*options, "--set=tables.item={dim: 4, max_rows: 1000000000000}"))
    assert 2e7 < made["caches"]["item"] < 1e9


def test_a_full_disk_is_one_error_and_the_checkpoint_stands(whole, tmp_path):
    cached = [*ON_CPU, "--table-memory=1", f"--table-dir={tmp_path / 'rows'}", "--resume"]
    out = tmp_path / "run"
    train(TINY, out, *cached, "--stop-after=1")
    one_is_full = '[ "$OMPI_COMM_WORLD_RANK" = 0 ] || ulimit -f 100'
    by_sockets = {"OMPI_MCA_btl": "self,tcp"}  # shared memory is a file too
    result = try_train(
        TINY, out, *cached, "--sharding=row", ranks=2, before=one_is_full, env=by_sockets
    )
    expect_error(result, 2, 3, "rows: cannot write the file for the tables' rows", "--table-dir")
    assert saved_step(out) == 1
    train(TINY, out, *cached)
    assert run_bytes(out) == run_bytes(whole)


def test_bad_options_are_named(tmp_path):
    (tmp_path / "file").touch()
    result = try_train(TINY, tmp_path, "--table-memory=100", f"--table-dir={tmp_path / 'file'}")
    expect_error(result, 0, 3, "file: cannot create the file for the tables' rows")
    expect_error(try_train(TINY, tmp_path, "--table-memory=lots"), 0, 2, "must be a size")


@pytest.mark.parametrize("limit", ["--memory=80GB", "--table-memory=30GB"])
def test_plan_says_which_tables_are_cached(limit):
    options = ["plan", MLPERF, "--ranks=2", "--device=cuda", "--set=train.batch=8192", limit]
    made = json.loads(output(*options, "--json"))
    assert len(made["caches"]) == 5  # those of 40 million rows
    most = 30e9 if "table" in limit else 80e9
    assert all(most / 2 < share["table_bytes"] <= most for share in made["shares"])
    assert output(*options).count("behind a cache of") == 5


def test_plan_takes_keyed_tables_and_each_tables_optimizer():
    tables = [
        "--set=tables.item={dim: 8, max_rows: 1000, optimizer: {type: adam, lr: 0.1}}",
        "--set=tables.tag={dim: 8}",
        "--set=model.bottom=[8]",
    ]
    options = ["plan", TINY, "--ranks=2", "--sharding=column", *tables]
    assert json.loads(output(*options, "--json"))["plan"] == {
        "item": {"sharding": "row"},
        "tag": {"sharding": "row"},
    }
    item = next(line for line in output(*options).splitlines() if line.startswith("item "))
    assert "<= 1000" in item and "93.7 KiB" in item  # three arrays
    assert list(json.loads(output(*options, "--json", "--table-memory=1GB"))["caches"]) == ["tag"]
