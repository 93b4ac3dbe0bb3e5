"""Rounded products are a property of a run and of its checkpoint."""

import json

import pytest
from clicks import write_clicks
from program import (
    ON_STANDIN,
    expect_error,
    metadata,
    metrics,
    output,
    result_bytes,
    run,
    tensor_bytes,
    train,
    try_train,
)

WIDE = "--set=model={type: dcnv2, cross_layers: 1, cross_rank: 32, bottom: [8], top: [32, 1]}"
ROUNDED = [WIDE, "--set=numerics={products: rounded, group: 128}"]


@pytest.fixture(scope="module")
def config(tmp_path_factory):
    path = write_clicks(tmp_path_factory.mktemp("rounded"))
    train(path, path.parent / "rounded", *ROUNDED)
    train(path, path.parent / "fp32", WIDE)
    return path


def test_the_checkpoint_records_them_and_the_tools_say_so(config):
    rounded, fp32 = config.parent / "rounded", config.parent / "fp32"
    recorded = json.loads(metadata(rounded)["config"])["numerics"]
    assert recorded == {"products": "rounded", "group": 128}
    assert "numerics" not in json.loads(metadata(fp32)["config"])
    assert tensor_bytes(rounded) != tensor_bytes(fp32)
    assert metrics(rounded)[-1]["test_auc"] == pytest.approx(
        metrics(fp32)[-1]["test_auc"], abs=0.01
    )
    assert "rounded" in output("inspect", rounded).split("numerics:")[1]
    assert "numerics" in run("diff", rounded, fp32).out


def test_fp32_by_name_is_the_default(config, tmp_path):
    train(config, tmp_path, *ROUNDED, "--set=numerics.products=fp32")
    assert result_bytes(tmp_path) == result_bytes(config.parent / "fp32")


def test_resuming_needs_the_same_numerics(config, tmp_path):
    train(config, tmp_path, *ROUNDED, "--stop-after=3")
    refused = try_train(config, tmp_path, WIDE, "--resume")
    expect_error(refused, 0, 2, "numerics.products is fp32, but rounded in the checkpoint")
    refused = try_train(config, tmp_path, *ROUNDED, "--set=numerics.group=64", "--resume")
    expect_error(refused, 0, 2, "numerics.group is 64, but 128")
    train(config, tmp_path, *ROUNDED, "--resume", ranks=3)
    assert result_bytes(tmp_path) == result_bytes(config.parent / "rounded")


def test_a_score_depends_on_the_products_and_on_no_other_sample(config):
    rounded = config.parent / "rounded"
    scores = output("predict", config, rounded, *ROUNDED)
    others = ["--set=numerics.group=64", "--set=train.batch=7"]
    assert output("predict", config, rounded, *ROUNDED, *others) == scores
    for command in ("predict", "eval"):
        expect_error(run(command, config, rounded, WIDE), 0, 2, "products is fp32, but rounded")
    refused = run("predict", config, config.parent / "fp32", *ROUNDED)
    expect_error(refused, 0, 2, "products is rounded, but fp32")


def test_a_new_run_may_change_them(config, tmp_path):
    parent = config.parent / "fp32"
    train(config, tmp_path, *ROUNDED, f"--set=train.continue_from={parent}", "--set=train.steps=0")
    assert tensor_bytes(tmp_path) == tensor_bytes(parent)
    assert output("predict", tmp_path) != output("predict", parent)


def test_a_gpu_without_cublas_lt_warns_and_has_the_same_bytes(config, tmp_path):
    fault = {"IDM_STANDIN_FAULT": "cublasLtCreate:1:call"}
    short = [*ROUNDED, "--set=train.steps=1", "--set=data.test=null"]
    train(config, tmp_path / "cpu", *short)
    result = train(config, tmp_path / "gpu", *short, "--device=cuda", program=ON_STANDIN, env=fault)
    assert "without tensor cores: cannot start cuBLASLt" in result.err
    assert result_bytes(tmp_path / "gpu") == result_bytes(tmp_path / "cpu")


def test_the_warning_also_comes_from_another_rank_than_the_first(config, tmp_path):
    fault = '[ "${OMPI_COMM_WORLD_RANK:-$PMI_RANK}" = 0 ] || export IDM_STANDIN_FAULT='
    short = [*ROUNDED, "--set=train.steps=1", "--set=data.test=null", "--device=cuda"]
    how = {"ranks": 2, "program": ON_STANDIN, "before": fault + "cublasLtCreate:1:call"}
    warnings = [
        line
        for line in train(config, tmp_path, *short, **how).err.splitlines()
        if "cuBLASLt" in line
    ]
    assert len(warnings) == 1
    assert "warning: rank 1: " in warnings[0]
