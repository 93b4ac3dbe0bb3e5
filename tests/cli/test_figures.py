"""What the logs, eval and predict say of several tasks, of groups and of keyed tables."""

import csv
import io
import json
import random

import numpy as np
import pytest
from program import metrics, output, run, run_bytes, train

COLUMNS = ["click", 'seconds "watched"', "like", "importance", "user", "item"]
CONFIG = """
data: {train: train.csv, test: test.csv, weight: importance, group: user}
tasks:
  - {label: click}
  - {label: 'seconds "watched"', loss: mse, weight: 0.1}
  - {label: like}
tables:
  user: {dim: 4}
  item: {dim: 4, admit_after: 2, max_rows: 50}
features: [{column: user, table: user}, {column: item, table: item}]
model: {type: mlp, top: [8, 1], experts: 2, dropout: 0.1}
optimizer:
  tables: {type: adagrad, lr: 0.1}
  dense: {type: adam, lr: 0.02}
train: {batch: 130, epochs: 2, eval_every: 3}
"""


def draw(count, users, seed):
    r = random.Random(seed)
    for _ in range(count):
        user, item = r.randrange(users), r.randrange(80)
        like = int(r.random() < 0.3) if r.random() < 0.7 else ""
        click = int(r.random() < 0.2 + 0.5 * (item % 2))
        yield [click, 100 + user + r.randrange(9), like, r.choice([0, 1, 5]), f"u{user}", item]


TRAIN, TEST = list(draw(600, 30, seed=1)), list(draw(300, 40, seed=2))


def write(path, rows):
    with path.open("w", newline="") as file:
        csv.writer(file).writerows([COLUMNS, *rows])
    return path


@pytest.fixture(scope="module")
def out(tmp_path_factory):
    folder = tmp_path_factory.mktemp("figures")
    write(folder / "train.csv", TRAIN)
    write(folder / "test.csv", TEST)
    (folder / "config.yaml").write_text(CONFIG)
    train(folder / "config.yaml", folder / "out")
    return folder / "out"


def auc_of(scores, labels):
    order = np.sign(scores[labels == 1][:, None] - scores[labels == 0])
    return (order.mean() + 1) / 2


def test_each_figure_is_that_of_the_predictions_with_every_sample_counted_once(out):
    header, *rows = csv.reader(io.StringIO(output("predict", out)))
    assert header == [f"{label}_prediction" for label in COLUMNS[:3]]
    predicted = np.array(rows, dtype=np.float32).astype(float)
    labels = np.array([[cell if cell != "" else np.nan for cell in row[:3]] for row in TEST])
    users = np.array([row[4] for row in TEST])
    want = {f"{COLUMNS[1]}_rmse": np.sqrt(np.mean((predicted[:, 1] - labels[:, 1]) ** 2))}
    for task in (0, 2):
        has = ~np.isnan(labels[:, task])
        p, y, groups = predicted[has, task], labels[has, task], users[has]
        mixed = [groups == user for user in set(groups) if len(set(y[groups == user])) == 2]
        want |= {
            f"{COLUMNS[task]}_auc": auc_of(p, y),
            f"{COLUMNS[task]}_logloss": -np.mean(np.log(np.where(y == 1, p, 1 - p))),
            f"{COLUMNS[task]}_gauc": np.average(
                [auc_of(p[group], y[group]) for group in mixed], weights=np.sum(mixed, axis=1)
            ),
        }
    logged, figures = metrics(out)[-1], json.loads(output("eval", out, ranks=3))
    assert set(logged) == {"step", "test_unknown", *(f"test_{key}" for key in want)}
    for key, value in want.items():
        assert figures[key] == logged[f"test_{key}"] == pytest.approx(value, rel=1e-6), key
    assert figures["samples"] == len(TEST) > figures["like_samples"] == has.sum()
    assert figures["unknown"] == logged["test_unknown"]


def test_the_log_counts_rows_and_unknown_ids(out):
    *_, of_tables, of_test = metrics(out)
    seen = {row[4] for row in TRAIN}
    assert of_test["test_unknown"]["user"] == np.mean([row[4] not in seen for row in TEST])
    user, item = of_tables["tables"]["user"], of_tables["tables"]["item"]
    assert (user["rows"], user["admitted"], user["evicted"]) == (len(seen), len(seen), 0)
    assert user["ids"] == item["ids"] == 2 * len(TRAIN)
    assert item["rows"] == item["admitted"] - item["evicted"] == 50 < item["admitted"]
    assert item["unknown"] == item["unknown_ids"] / item["ids"] > user["unknown"] > 0


def test_the_log_is_the_same_on_other_ranks_and_across_a_resume(out, tmp_path):
    train(out, tmp_path, "--stop-after=4", "--sharding=row", ranks=3)
    train(out, tmp_path, "--resume")
    assert run_bytes(tmp_path) == run_bytes(out)


def test_a_run_with_no_held_out_split_still_logs_its_tables(out, tmp_path):
    result = train(out, tmp_path, "--set=data.test=null")
    assert metrics(tmp_path) == [line for line in metrics(out) if "test_unknown" not in line]
    assert "table 'item': 50 rows" in result.err


@pytest.mark.parametrize("command", ["eval", "predict"])
def test_a_column_that_is_now_written_differently_gets_a_warning(out, tmp_path, command):
    assert "no row for" not in run(command, out).err
    changed = write(tmp_path / "new.csv", [[*row[:4], row[4].upper(), row[5]] for row in TEST])
    result = run(command, out, "--data", changed)
    assert result.statuses == [0]
    assert "warning: table 'user' has no row for any of the ids" in result.err
    if command == "eval":
        assert json.loads(result.out)["unknown"]["user"] == 1
    else:
        assert "table 'user': 300 of 300 ids are unknown" in result.err


def test_a_drawn_validation_split_is_the_one_that_the_run_held_out(out, tmp_path):
    train(out, tmp_path, "--set=data.validation_fraction=0.2", "--set=train.patience=1")
    best = json.loads((tmp_path / "run.json").read_text())["best"]
    figures = json.loads(output("eval", tmp_path, "--split=validation"))
    assert (figures["held_out"], figures["click_auc"]) == (True, best["validation_click_auc"])
    refused = run("eval", tmp_path, "--split=validation", "--set=data.validation_fraction=0.3")
    assert refused.statuses == [2]
    assert "data.validation_fraction draws other samples" in refused.err
