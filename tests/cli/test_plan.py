"""`idembed plan`, and `train --plan`."""

import json
import random

import pytest
from program import ROOT, expect_error, result_bytes, run, train, try_train

WORKLOADS = ROOT / "bench" / "workloads"
MLPERF = WORKLOADS / "mlperf.yaml"

CONFIG = """\
data: {train: train.csv, label: y}
tables:
  user: {rows: 3000, dim: 16}
  'tag "é"': {rows: 40, dim: 16}
  item: {rows: 2000, dim: 16}
  shop: {rows: 100, dim: 16}
features:
  - {column: user, table: user}
  - {column: tags, table: 'tag "é"'}
  - {column: items, table: item}
  - {column: shop, table: shop}
model: {top: [8, 1]}
optimizer: {tables: {type: adagrad, lr: 0.1}, dense: {type: sgd, lr: 0.1}}
train: {batch: 640, steps: 6}
"""


@pytest.fixture
def config(tmp_path):
    rng = random.Random(1)

    def bag(most, rows):
        return "|".join(str(int(rows ** rng.random())) for _ in range(rng.randint(0, most)))

    lines = [
        f"{i % 2},{rng.randrange(3000)},{bag(3, 40)},{bag(12, 2000)},{i % 100}" for i in range(5000)
    ]
    (tmp_path / "train.csv").write_text("\n".join(["y,user,tags,items,shop", *lines, ""]))
    (tmp_path / "config.yaml").write_text(CONFIG, encoding="utf-8")
    return tmp_path / "config.yaml"


def text_of(config, ranks, *options):
    done = run("plan", config, f"--ranks={ranks}", *options)
    assert done.statuses == [0], done.err
    return done.out


def plan(config, ranks, *options):
    return json.loads(text_of(config, ranks, "--json", *options))


def test_an_edited_plan_trains_as_predicted_with_the_same_bytes(config, tmp_path):
    file = tmp_path / "plan.json"
    printed = plan(config, 3, f"--out={file}")
    written = json.loads(file.read_text(encoding="utf-8"))
    assert written["tables"] == printed["plan"]
    written["tables"] = {
        "shop": {"sharding": "table", "rank": 1},
        "user": {"sharding": "column", "rank": 2, "slice_dim": 4},
        'tag "é"': {"sharding": "replicated"},
        "item": {"sharding": "row"},
    }
    file.write_text(json.dumps(written))
    predicted = plan(config, 3, f"--plan={file}")
    assert predicted["ids"] == "sampled"
    assert "4 slices of 4, on ranks 2 and 0-1" in text_of(config, 3, f"--plan={file}")

    train(config, tmp_path / "planned", f"--plan={file}", ranks=3)
    train(config, tmp_path / "alone")
    assert result_bytes(tmp_path / "planned") == result_bytes(tmp_path / "alone")
    summary = json.loads((tmp_path / "planned" / "run.json").read_text(encoding="utf-8"))
    assert summary["plan"] == written["tables"]
    assert (summary["first_step"], summary["steps_planned"]) == (0, 6)
    assert predicted["sent_bytes_per_step"] == pytest.approx(summary["sent_bytes_per_step"], 0.05)

    refused = try_train(config, tmp_path / "no", f"--plan={file}", ranks=2)
    expect_error(refused, 2, 2, "plan.json", "for 3 ranks, but this run has 2")
    refused = try_train(config, tmp_path / "no", f"--plan={file}", "--sharding=row")
    expect_error(refused, 0, 2, "not both")


@pytest.mark.parametrize("ranks", [8, 64, 1024])
def test_mlperf_is_balanced_on_ranks_of_80_gb(ranks):
    # With rounded products, only 64 ranks would have samples.
    options = ("--memory=80GB", "--device=cuda", "--set=numerics.products=fp32")
    made = plan(MLPERF, ranks, *options)
    shares = made["shares"]
    assert len(shares) == ranks
    tables = sum(share["table_bytes"] for share in shares)
    assert tables == pytest.approx(204_184_588 * 128 * 8, 0.001)
    assert sum(share["lookups"] for share in shares) == pytest.approx(214 * 65536, 0.001)
    assert max(share["table_bytes"] for share in shares) < 1.2 * tables / ranks
    assert max(share["work"] for share in shares) < 1.2 / ranks
    width = 27 * 128
    layers = [(13, 512), (512, 256), (256, 128), (width, 1024), (1024, 1024), (1024, 512)]
    layers += [(512, 256), (256, 1)]
    weights = sum((i + 1) * o for i, o in layers) + 3 * (2 * 512 + 1) * width
    assert made["dense_weights"] == pytest.approx(weights, 0.001)
    parts = text_of(MLPERF, ranks, *options).split("\n\n")
    assert sum(len(part.splitlines()) + 1 for part in parts if "a prediction" not in part) <= 60


def test_a_plan_that_cannot_fit_is_refused_before_training(tmp_path):
    result = try_train(MLPERF, tmp_path, "--set=train.batch=64", f"--set=tables.C1.rows={2**40}")
    expect_error(result, 0, 2, "table 'C1'", "does not fit in memory")


@pytest.mark.parametrize("workload", ["kaggle", "multihot"])
def test_a_few_cpu_ranks_keep_the_benchmarks_whole(workload):
    for ranks in (2, 3, 4):
        placements = plan(WORKLOADS / f"{workload}.yaml", ranks)["plan"].values()
        assert {placement["sharding"] for placement in placements} == {"table"}


def test_absent_data_is_assumed_and_faulty_data_refused(config):
    data = config.parent / "train.csv"
    data.write_text("y,user\n1,2\n")
    expect_error(run("plan", config, "--ranks=2"), 0, 2, "train.csv", "tags")
    data.unlink()
    done = run("plan", config, "--ranks=2")
    assert done.statuses == [0]
    assert "train.csv" in done.err
    assert "assumed to be one in each bag" in done.out


def test_only_the_start_of_long_data_is_read(config):
    with (config.parent / "train.csv").open("a") as data:
        data.write("a faulty line\n")
    features = ", ".join(["{column: user, table: user}"] * 1000)
    options = (f"--set=features=[{features}]", "--set=tables={user: {rows: 9, dim: 4}}")
    assert plan(config, 2, *options)["ids"] == "sampled"


@pytest.mark.parametrize(
    ("options", "parts"),
    [
        ([], ["needs --ranks N"]),
        (["--ranks=0"], ["--ranks is '0'"]),
        (["--ranks=99999999999"], ["at most 65536"]),
        (["--ranks=8", "--memory=80 gigs"], ["--memory is '80 gigs'"]),
        (["--ranks=8", "--sharding=diagonal"], ["'diagonal'"]),
        (
            ["--ranks=2", "--memory=6G"],
            ["even behind a cache", "6.0 GiB is available", "more ranks"],
        ),
        (["--ranks=8", "--memory=3.5GB", "--sharding=table"], ["table 'C", "3.2 GiB"]),
        (["--ranks=8", "--memory=0.5 GiB"], ["model.top", "512.0 MiB is available"]),
    ],
)
def test_a_refusal_names_its_cause_and_writes_nothing(options, parts, tmp_path):
    expect_error(run("plan", MLPERF, f"--out={tmp_path}/plan.json", *options), 0, 2, *parts)
    assert not list(tmp_path.iterdir())


def test_the_config_is_not_overwritten(config):
    expect_error(run("plan", config, "--ranks=2", f"--out={config}"), 0, 2, "input, the config")
    assert config.read_text(encoding="utf-8") == CONFIG
