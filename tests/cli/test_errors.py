"""Bad input: one message that names the place, one exit status on all ranks, and no hang."""

import gzip

import numpy as np
import pytest
from program import ON_STANDIN, WORKLOAD, expect_error, metrics, result_bytes, run, train, try_train
from safetensors.numpy import load_file, save_file

CONFIG = """\
data: {train: train.csv, label: y, numeric: [x]}
tables:
  small: {rows: 10, dim: 4}
features: [{column: id, table: small, ids: index}]
model: {bottom: [4], top: [8, 1]}
optimizer: {tables: {type: sgd, lr: 0.1}, dense: {type: sgd, lr: 0.1}}
train: {batch: 200}
"""
LINES = ["y,x,id", *(f"{i % 2},{i / 1000},{i % 10}" for i in range(1000))]

on_any_ranks = pytest.mark.parametrize("ranks", [0, 3])


def write_lines(path, changes):
    path.write_text(
        "".join(f"{changes.get(number, line)}\n" for number, line in enumerate(LINES, 1))
    )


@pytest.fixture
def config(tmp_path):
    write_lines(tmp_path / "train.csv", {})
    (tmp_path / "config.yaml").write_text(CONFIG)
    return tmp_path / "config.yaml"


@pytest.mark.parametrize(
    ("options", "part"),
    [
        (["--thread=2"], "'--thread=2'"),
        (["--threads=0"], "--threads is '0'"),
        (["--threads=9999"], "threads is 9999"),
        (["--threads"], "--threads needs a value"),
        (["--stop-after=-1"], "--stop-after is '-1'"),
        (["--checkpoint-every=often"], "--checkpoint-every is 'often'"),
        (["--plan=gone.json"], "gone.json"),
        (["--device=tpu"], "'tpu'"),
        (["--isa=sse"], "'sse'"),
        (["--sharding=diagonal"], "'diagonal'"),
        (["--comm=nccl", "--device=cpu"], "'nccl' needs device 'cuda'"),
        (["--device=cuda"], "no GPU"),
        (["--set=train.bach=1"], "batch"),
        (["other.yaml"], "one CONFIG"),
        (["--out=/dev/null/out"], "/dev/null/out"),
    ],
)
def test_bad_usage(config, options, part):
    result = try_train(config, config.parent, *options, env={"CUDA_VISIBLE_DEVICES": ""})
    expect_error(result, 0, 2, part)


@pytest.mark.parametrize("arguments", [[], ["trian"], ["train"], ["train", "config.yaml"]])
def test_an_incomplete_command_points_to_the_help(arguments):
    expect_error(run(*arguments, ranks=2), 2, 2, "--help")


@on_any_ranks
def test_an_unknown_key(config, ranks):
    config.write_text(CONFIG.replace("rows", "rwos"))
    expect_error(
        try_train(config, config.parent, ranks=ranks), ranks, 2, "config.yaml:3", "rwos", "rows"
    )


@on_any_ranks
@pytest.mark.parametrize("name", ["config.yaml", "train.csv"])
def test_a_missing_file(config, name, ranks):
    (config.parent / name).unlink()
    expect_error(try_train(config, config.parent, ranks=ranks), ranks, 2, name, "No such file")


@on_any_ranks
@pytest.mark.parametrize(
    ("line", "parts"),
    [
        ("1,abc,3", ["column 2 (x)", "'abc'"]),
        ("1,0.5,10", ["column 3 (id)", "'10' is out of range"]),
        ("1,2,3,4,5", []),
    ],
)
def test_the_first_bad_line(config, line, parts, ranks):
    write_lines(config.parent / "train.csv", {700: line, 900: "maybe,1,1"})
    expect_error(try_train(config, config.parent, ranks=ranks), ranks, 2, "train.csv:700", *parts)


def test_a_truncated_archive(config):
    data = config.parent / "train.csv"
    data.write_bytes(gzip.compress(data.read_bytes())[:-20])
    expect_error(try_train(config, config.parent, ranks=3), 3, 2, "train.csv", "truncated")


@on_any_ranks
@pytest.mark.parametrize("sharding", ["table", "row"])
def test_a_table_too_large_for_memory(config, sharding, ranks):
    config.write_text(CONFIG.replace("rows: 10", "rows: 1000000000000"))
    result = try_train(config, config.parent, f"--sharding={sharding}", ranks=ranks)
    expect_error(result, ranks, 2, "config.yaml:3", "'small'", "does not fit in memory")


@on_any_ranks
def test_layers_too_large_for_memory(config, ranks):
    result = try_train(config, config.parent, "--set=model.top=[1000000, 1000000, 1]", ranks=ranks)
    expect_error(result, ranks, 3, "out of memory", "model.top")


def test_ranks_that_share_a_gpu_use_mpi_and_refuse_nccl(config):
    one_gpu = {"ranks": 2, "program": ON_STANDIN, "env": {"IDM_STANDIN_DEVICES": "1"}}
    expect_error(
        try_train(config, config.parent, "--comm=nccl", **one_gpu), 2, 2, "ranks 0 and 1 share"
    )
    assert "over mpi" in train(config, config.parent / "a", **one_gpu).err
    assert "over nccl" in train(config, config.parent / "b", ranks=2, program=ON_STANDIN).err
    assert result_bytes(config.parent / "a") == result_bytes(config.parent / "b")


@on_any_ranks
def test_a_loss_that_is_not_finite_keeps_the_steps_so_far_or_the_old_run(config, ranks):
    out, wild = config.parent / "out", "--set=optimizer.dense.lr=1e30"
    result = try_train(config, out, wild, ranks=ranks)
    expect_error(result, ranks, 3, f"step {len(metrics(out)) + 1} ", "not finite")
    train(config, out, "--no-trace")
    old = {path: path.read_bytes() for path in out.iterdir()}
    expect_error(try_train(config, out, "--overwrite", wild, ranks=ranks), ranks, 3, "not finite")
    assert {path: path.read_bytes() for path in out.iterdir()} == old


def test_weights_that_diverge_in_the_last_step_are_not_saved(config):
    write_lines(
        config.parent / "train.csv", {2: "0,1e30,1", 3: "1,-1e30,1", 4: "1,1e30,1", 5: "0,-1e30,1"}
    )
    options = ["data.shuffle=false", "train.steps=1", "optimizer.dense.lr=1e30"]
    result = try_train(
        config, config.parent / "out", *(f"--set={option}" for option in options), ranks=3
    )
    expect_error(result, 3, 3, "diverged", "bottom.0.weight")
    left = sorted(path.name for path in (config.parent / "out").iterdir())
    assert left == ["metrics.jsonl", "trace.jsonl"]


@on_any_ranks
def test_a_checkpoint_is_replaced_only_when_asked(config, ranks):
    out = config.parent
    train(config, out)
    before = result_bytes(out)
    expect_error(try_train(config, out, "--set=seed=2", ranks=ranks), ranks, 2, "--overwrite")
    expect_error(
        try_train(config, out, "--overwrite", "--set=data.train=gone.csv", ranks=ranks),
        ranks,
        2,
        "gone.csv",
    )
    assert result_bytes(out) == before
    train(config, out, "--set=seed=2", "--overwrite", ranks=ranks)
    assert result_bytes(out)[0] != before[0]


@on_any_ranks
def test_a_save_that_fails_part_way_keeps_the_old_checkpoint(tmp_path, ranks):
    train(WORKLOAD, tmp_path)
    checkpoint = result_bytes(tmp_path)[0]
    limit = "ulimit -f 40000"  # 20 MB, which leaves MPI its shared memory
    result = try_train(
        WORKLOAD,
        tmp_path,
        "--overwrite",
        "--set=tables.item.rows=400000",
        ranks=ranks,
        before=limit,
    )
    expect_error(result, ranks, 3, "checkpoint.safetensors: cannot write")
    assert result_bytes(tmp_path)[0] == checkpoint
    assert not list(tmp_path.glob("*.partial"))


def with_bias(value):
    def change(path):
        tensors = load_file(path) | {"top.1.bias": value}
        save_file({name: tensor for name, tensor in tensors.items() if tensor is not None}, path)

    return change


def flip_last_bit(path):
    data = path.read_bytes()
    path.write_bytes(data[:-4] + bytes([data[-4] ^ 1]) + data[-3:])


@pytest.mark.parametrize(
    ("damage", "part"),
    [
        (lambda path: path.unlink(), "No such file"),
        (lambda path: path.write_text("not a checkpoint at all"), "not a safetensors file"),
        (lambda path: path.write_bytes(path.read_bytes()[:100]), "truncated"),
        (
            lambda path: path.write_bytes(path.read_bytes()[:-1]),
            "truncated before the end of tensor 'top.1.bias'",
        ),
        (flip_last_bit, "'top.1.bias' does not match its checksum"),
        (with_bias(None), "no tensor 'top.1.bias'"),
        (with_bias(np.zeros(2, np.float32)), "shape [2], but the config needs [1]"),
        (with_bias(np.zeros(1, np.float64)), "is F64"),
        (with_bias(np.full(1, np.nan, np.float32)), "'top.1.bias' is not finite"),
    ],
)
def test_bad_starting_weights(config, damage, part):
    train(config, config.parent)
    weights = config.parent / "checkpoint.safetensors"
    damage(weights)
    result = try_train(config, config.parent / "out", f"--set=train.init_from={weights}", ranks=2)
    expect_error(result, 2, 2, str(weights), part)
