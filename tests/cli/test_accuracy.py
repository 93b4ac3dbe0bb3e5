"""The mathematics, against other software and on real data."""

import json
import statistics

import numpy as np
import pytest
from program import ON_STANDIN, ROOT, SHARED, metrics, needs_shared, result_bytes, train
from safetensors.numpy import load_file

EXAMPLES = ROOT / "examples"


@needs_shared
@pytest.mark.parametrize("case", ["sgd", "adagrad", "rowwise_adagrad", "adam", "dcnv2"])
def test_training_matches_pytorch_in_float64(case, tmp_path):
    folder = SHARED / "vectors" / "dlrm" / case
    train(folder / "config.yaml", tmp_path / "cpu")
    got = load_file(tmp_path / "cpu" / "checkpoint.safetensors")
    for name, want in load_file(folder / "final.safetensors").items():
        assert got[name].shape == want.shape
        assert np.abs(got[name] - want).max() <= 2e-5, name
    losses = [line["loss"] for line in metrics(tmp_path / "cpu")]
    assert losses == pytest.approx(json.loads((folder / "losses.json").read_text()), abs=2e-5)

    on_cuda = ["--device=cuda", "--sharding=row"]
    train(folder / "config.yaml", tmp_path / "cuda", *on_cuda, ranks=3, program=ON_STANDIN)
    assert result_bytes(tmp_path / "cuda") == result_bytes(tmp_path / "cpu")


@needs_shared
def test_movielens_reaches_its_auc_on_three_ranks_and_over_five_seeds(tmp_path):
    train(EXAMPLES / "movielens.yaml", tmp_path / "ranks", ranks=3)
    for seed in range(1, 6):
        train(EXAMPLES / "movielens.yaml", tmp_path / str(seed), f"--set=seed={seed}")
    aucs = [metrics(tmp_path / str(seed))[-1]["test_auc"] for seed in range(1, 6)]
    assert result_bytes(tmp_path / "ranks") == result_bytes(tmp_path / "1")
    assert len(set(aucs)) == 5
    assert aucs[0] >= 0.785
    assert statistics.mean(aucs) >= 0.785


@needs_shared
def test_short_tables_reach_the_auc_of_fp32_on_movielens(tmp_path):
    train(EXAMPLES / "movielens.yaml", tmp_path / "fp32")
    want = metrics(tmp_path / "fp32")[-1]["test_auc"]
    tables = json.loads((tmp_path / "fp32" / "run.json").read_text())["config"]["tables"]
    for dtype in ("fp16", "bf16"):
        short = [f"--set=tables.{name}.dtype={dtype}" for name in tables]
        train(EXAMPLES / "movielens.yaml", tmp_path / dtype, *short)
        assert 0 < abs(metrics(tmp_path / dtype)[-1]["test_auc"] - want) <= 0.003, dtype


@needs_shared
def test_criteo_trains_alike_on_three_ranks_and_from_its_csv_form(tmp_path):
    train(EXAMPLES / "criteo.yaml", tmp_path / "tsv", ranks=3)
    lines = metrics(tmp_path / "tsv")
    assert lines[-2]["loss"] < lines[0]["loss"]
    assert lines[-1]["test_logloss"] < 0.6

    csv = SHARED / "data" / "criteo" / "train-pandas.csv.gz"
    as_csv = ["data.format=csv", "data.label=label", f"data.train={json.dumps(str(csv))}"]
    train(EXAMPLES / "criteo.yaml", tmp_path / "a", "--set=data.test=null")
    train(
        EXAMPLES / "criteo.yaml",
        tmp_path / "b",
        "--set=data.test=null",
        *(f"--set={s}" for s in as_csv),
        ranks=2,
    )
    assert result_bytes(tmp_path / "a") == result_bytes(tmp_path / "b")


def best_of(example, out):
    train(EXAMPLES / example, out, "--no-trace")
    return json.loads((out / "run.json").read_text())["best"]


@needs_shared
def test_deepfm_that_stops_at_its_best_passes_0_8_on_movielens(tmp_path):
    assert best_of("movielens_deepfm.yaml", tmp_path)["test_auc"] >= 0.800


@needs_shared
def test_one_model_reaches_all_three_targets_on_the_census(tmp_path):
    best = best_of("census.yaml", tmp_path)
    assert best["test_high_income_auc"] >= 0.945
    assert best["test_never_married_auc"] >= 0.993
    assert best["test_weeks_worked_rmse"] <= 7.7


def test_the_synthetic_example_is_learnable(tmp_path):
    train(EXAMPLES / "synthetic.yaml", tmp_path)
    # The numeric columns alone give about 0.8, so the tables must have learnt too.
    assert metrics(tmp_path)[-1]["test_auc"] > 0.9


def test_test_metrics_are_those_of_the_saved_model(tmp_path):
    rng = np.random.default_rng(1)
    samples = np.column_stack([rng.integers(0, n, 333) for n in (2, 7, 5)])
    np.savetxt(tmp_path / "data.csv", samples, fmt="%d", delimiter=",", header="y,a,b", comments="")
    config = {
        "data": {"train": "data.csv", "test": "data.csv", "label": "y"},
        "tables": {"t": {"rows": 7, "dim": 4}},
        "features": [{"column": column, "table": "t", "ids": "index"} for column in "ab"],
        "model": {"top": [1]},
        "optimizer": {part: {"type": "adam", "lr": 0.1} for part in ("tables", "dense")},
        "train": {"batch": 100, "epochs": 3},
    }
    (tmp_path / "config.yaml").write_text(json.dumps(config))
    train(tmp_path / "config.yaml", tmp_path, ranks=2)

    saved = {
        name: tensor.astype(float)
        for name, tensor in load_file(tmp_path / "checkpoint.safetensors").items()
    }
    labels, a, b = samples.T
    dots = (saved["tables.t.weight"][a] * saved["tables.t.weight"][b]).sum(axis=1)
    logits = dots * saved["top.0.weight"].item() + saved["top.0.bias"].item()
    order = np.sign(logits[labels == 1][:, None] - logits[labels == 0])
    assert (order == 0).any()
    last = metrics(tmp_path)[-1]
    assert last["test_auc"] == pytest.approx((order.mean() + 1) / 2, abs=1e-12)
    assert last["test_logloss"] == pytest.approx(
        (np.logaddexp(0, logits) - logits * labels).mean(), abs=1e-6
    )
