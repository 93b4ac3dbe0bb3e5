"""idembed report, on trained runs and on copies with logs made here; and the variance study."""

import csv
import json
import random
import shutil
import statistics
import subprocess
import sys
from xml.etree import ElementTree

import numpy as np
import pytest
from program import PROGRAM, ROOT, TINY, expect_error, metrics, output, run, train
from safetensors.numpy import load_file


@pytest.fixture(scope="module")
def base(tmp_path_factory):
    folder = tmp_path_factory.mktemp("base")
    train(TINY, folder, "--device=cpu")
    return folder


def report(*arguments):
    """The page is also well-formed XML, which is the stricter test."""
    result = run("report", *arguments)
    assert result.statuses == [0], result.err
    return ElementTree.fromstring(result.out)


def table(page, name):
    rows = page.find(f".//table[@id='{name}']").iter("tr")
    head, *body = [["".join(cell.itertext()) for cell in row] for row in rows]
    return [dict(zip(head, row, strict=True)) for row in body]


def column(page, name, title):
    return [row[title] for row in table(page, name)]


def groups(folder, *arguments, option="--csv"):
    page = report(*arguments, option, folder / "groups.csv")
    with (folder / "groups.csv").open(newline="") as file:
        return page, list(csv.DictReader(file))


def points(shape):
    return [tuple(map(float, pair.split(","))) for pair in shape.get("points").split()]


def made(base, folder, auc=0.5, config=None, **summary):
    """A finished run, with the given result and changes to sections of its config."""
    folder.mkdir()
    old = json.loads((base / "run.json").read_text())
    for section, changes in (config or {}).items():
        old["config"][section] |= changes
    (folder / "run.json").write_text(json.dumps(old | summary))
    result = {"step": 7, "test_auc": auc, "test_logloss": 1 - (auc or 0) / 2}
    (folder / "metrics.jsonl").write_text(json.dumps(result) + "\n")
    shutil.copy(base / "checkpoint.safetensors", folder)
    return folder


def expect_spread(row, aucs):
    assert int(row["runs"]) == int(row["test_auc_count"]) == len(aucs)
    for key, values in (("test_auc", aucs), ("test_logloss", [1 - auc / 2 for auc in aucs])):
        assert float(row[f"{key}_mean"]) == pytest.approx(statistics.mean(values), rel=1e-12)
        assert float(row[f"{key}_sd"]) == pytest.approx(statistics.stdev(values), rel=1e-9, abs=0)


def test_one_run_shows_its_figures_on_a_page_that_stands_alone(base, tmp_path):
    text = run("report", base).out
    assert run("report", base, f"{base}/.", "--out", tmp_path / "page.html").out == ""
    assert (tmp_path / "page.html").read_text() == text
    assert not any(word in text for word in ("<script", "href", "src=", "url(", "@import", "nan"))

    page, lines = ElementTree.fromstring(text), metrics(base)
    (row,) = table(page, "runs")
    assert (row["state"], row["steps"]) == ("finished", "7")
    assert row["test AUC"] == f"{lines[-1]['test_auc']:.6f}"
    (phases,) = table(page, "phases")
    for phase, seconds in json.loads((base / "run.json").read_text())["timings"][
        "per_step"
    ].items():
        assert phases[phase.replace("_", " ")] == f"{seconds * 1000:.3f}"

    for key in ("loss", "test_auc", "test_logloss", "validation_auc", "validation_logloss"):
        figure = page.find(f".//figure[@id='curve-{key}']")
        drawn = points(figure.find(".//polyline"))
        logged = [(line["step"], line[key]) for line in lines if key in line]
        for index, axis in enumerate("xy"):
            ticks = figure.findall(f".//text[@class='{axis}']")
            slope, offset = statistics.linear_regression(
                [float(tick.text) for tick in ticks], [float(tick.get(axis)) for tick in ticks]
            )
            places = [slope * point[index] + offset for point in logged]
            assert [point[index] for point in drawn] == pytest.approx(places, abs=0.3)


def test_a_long_curve_stays_small_and_keeps_its_spikes(tmp_path):
    steps, spikes = 50_000, {12_345: 3.0, 40_001: 0.1}
    lines = (f'{{"step": {s}, "loss": {spikes.get(s, 0.5)}}}\n' for s in range(1, steps + 1))
    (tmp_path / "metrics.jsonl").write_text("".join(lines))
    page = report(tmp_path)
    assert len(ElementTree.tostring(page)) < 30_000
    band = points(page.find(".//polygon"))
    (left, level), right = band[0], points(page.find(".//polyline"))[-1][0]
    up, down = sorted((point for point in band if point[1] != level), key=lambda point: point[1])
    for (x, _), step in zip((up, down), spikes, strict=True):
        assert (x - left) / (right - left) == pytest.approx(step / steps, abs=0.003)
    assert (level - up[1]) / (down[1] - level) == pytest.approx(2.5 / 0.4, rel=0.01)


def test_runs_part_where_diff_says_and_only_equal_bytes_are_the_same(base, tmp_path):
    other, stopped = tmp_path / "other", tmp_path / "stopped"
    train(TINY, other, "--device=cpu", "--set=optimizer.dense.lr=0.02")
    train(TINY, stopped, "--device=cpu", "--stop-after=3")
    copy, cut = (shutil.copytree(other, tmp_path / name) for name in ("copy", "cut"))
    (copy / "trace.jsonl").unlink()
    flipped = shutil.copytree(base, tmp_path / "flipped")
    saved = (base / "checkpoint.safetensors").read_bytes()
    (flipped / "checkpoint.safetensors").write_bytes(saved[:-1] + bytes([saved[-1] ^ 1]))
    (cut / "checkpoint.safetensors").write_bytes(saved[:100])

    page = report(base, other, copy, stopped, flipped, cut)
    assert column(page, "first-differences", "against") == ["#1", "#2", "#1", "#1", "#2"]
    assert column(page, "first-differences", "what it changes")[:2] == [
        "optimizer.dense.lr=0.02",
        "nothing",
    ]
    assert column(page, "first-differences", "where they part") == [
        "step 1, dense_weights",
        "nowhere: the same bytes",
        "#1 ends at step 7, #4 at step 3",
        json.loads(run("diff", "--json", base, flipped).out)["summary"],
        "unknown: a file cannot be read",
    ]
    assert column(page, "runs", "group") == ["G1", "G2", "G2", "–", "G1", "G2"]
    assert column(page, "runs", "steps")[3] == "3 of 7"


def test_a_hundred_runs_group_by_setting_and_by_the_seed_that_varies(base, tmp_path):
    draw = random.Random(1)
    runs, aucs = [], {}
    for batch in (64, 128, 256, 512):
        for init, shuffle in ((i, s) for i in range(5) for s in range(5)):
            auc = aucs[batch, init, shuffle] = draw.gauss(0.8, 0.001)
            config = {"train": {"batch": batch}, "seeds": {"init": init, "shuffle": shuffle}}
            runs.append(made(base, tmp_path / str(len(runs)), auc, config))
    draw.shuffle(runs)

    for options, count in (((), 4 * 11), (("--group-by=seeds.init",), 5)):
        page, rows = groups(tmp_path, *runs, *options)
        assert len(rows) == count
        for row in rows:
            held = [row[key] for key in ("train.batch", "seeds.init", "seeds.shuffle")]
            assert len(row["varies"].split()) == held.count("")
            members = [
                k for k in aucs if all(h in ("", str(v)) for h, v in zip(held, k, strict=True))
            ]
            expect_spread(row, [aucs[member] for member in members])
        means = [f"{float(row['test_auc_mean']):.6f}" for row in rows]
        assert column(page, "groups", "test AUC") == means


def test_copies_count_as_repeats_but_not_as_seeds(base, tmp_path):
    moved = {"data": {"train": ["/elsewhere.csv"]}}
    runs = [made(base, tmp_path / f"same{i}", 0.7, moved if i else None) for i in range(3)]
    runs.append(made(base, tmp_path / "seed", 0.8, {"seeds": {"init": 9}}))
    runs += [made(base, tmp_path / str(auc), auc, nondeterministic="all") for auc in (0.6, 0.65)]
    _, rows = groups(tmp_path, *runs)
    assert [(r["group"], r["nondeterministic"], r["varies"], r["distinct"]) for r in rows] == [
        ("G1", "off", "seeds.init", "2"),
        ("G1.1", "off", "", "1"),
        ("G2", "all", "", "2"),
    ]
    for row, aucs in zip(rows, ([0.7, 0.8], [0.7] * 3, [0.6, 0.65]), strict=True):
        expect_spread(row, aucs)


def test_differences_pair_runs_by_their_seeds(base, tmp_path):
    # The 97.5% points of Student's distribution, by the number of pairs.
    critical = {2: 12.706205, 3: 4.302653, 4: 3.182446, 5: 2.776445, 10: 2.262157}
    draw = random.Random(2)
    luck = [draw.gauss(0.7, 0.05) for _ in range(12)]
    gains = {count: [draw.gauss(0.002, 0.0005) for _ in range(count)] for count in (1, *critical)}

    def run_of(batch, seed, auc, name="", **summary):
        config = {"train": {"batch": batch}, "seeds": {"init": seed}}
        return made(base, tmp_path / f"{batch}-{seed}{name}", auc, config, **summary)

    others = [run_of(n, s, luck[s] + gain) for n in gains for s, gain in enumerate(gains[n])]
    others += [run_of(5, 11, 0.1), run_of(77, 11, 0.1)]  # the baseline lacks this seed
    draw.shuffle(others)
    runs = [run_of(100, seed, luck[seed]) for seed in range(10)] + others
    page, rows = groups(tmp_path, *runs, option="--differences-csv")
    by_batch = {int(row["train.batch"]): row for row in rows if row["metric"] == "test_auc"}
    assert [by_batch[77][key] for key in ("pairs", "mean")] == ["0", ""]
    assert [by_batch[1][key] for key in ("pairs", "low", "high")] == ["1", "", ""]
    for count, t in critical.items():
        mean, margin = statistics.mean(gains[count]), t * statistics.stdev(gains[count])
        expected = [count, mean, mean - margin / count**0.5, mean + margin / count**0.5]
        found = [float(by_batch[count][key]) for key in ("pairs", "mean", "low", "high")]
        assert found == pytest.approx(expected, abs=1e-9)
    assert column(page, "differences", "95% interval") == [
        f"{float(row['low']):+.6f} to {float(row['high']):+.6f}" if row["low"] else "–"
        for row in rows
    ]

    racing = [
        run_of(100, seed, luck[seed] + gain, f"-{gain}", nondeterministic="all")
        for seed, gain in ((0, 0.01), (1, 0.04), (0, 0.03))
    ]
    _, (row, _) = groups(tmp_path, *runs[:10], *racing, option="--differences-csv")
    assert (row["pairs"], float(row["mean"])) == ("2", pytest.approx(0.03))


def test_churn_is_that_of_the_printed_predictions(tmp_path):
    runs = {(lr, seed): tmp_path / f"{lr}-{seed}" for lr in (0.01, 0.05) for seed in (1, 2, 3)}
    scores = {}
    for (lr, seed), out in runs.items():
        train(TINY, out, f"--set=optimizer.dense.lr={lr}", f"--set=seeds.init={seed}")
        scores[lr, seed] = np.array(output("predict", out).split(), np.float32).astype(float)
    expected = {
        ("G1", "G1"): [((0.01, a), (0.01, b)) for a, b in ((1, 2), (1, 3), (2, 3))],
        ("G2", "G2"): [((0.05, a), (0.05, b)) for a, b in ((1, 2), (1, 3), (2, 3))],
        ("G2", "G1"): [((0.05, seed), (0.01, seed)) for seed in (1, 2, 3)],
    }
    page, rows = groups(tmp_path, *runs.values(), option="--churn-csv")
    assert [(row["group"], row["against"]) for row in rows] == list(expected)
    for row, pairs in zip(rows, expected.values(), strict=True):
        p, q = (np.array([scores[pair[side]] for pair in pairs]) for side in (0, 1))
        figures = [(p > 0.5) != (q > 0.5), abs(p - q), 2 * abs(p - q) / (p + q)]
        found = [float(row[key]) for key in ("flipped", "mean_distance", "relative_distance")]
        assert min(found) > 0
        assert found == pytest.approx([figure.mean() for figure in figures], rel=1e-9)
    assert column(page, "churn", "flipped") == [f"{float(row['flipped']):.2%}" for row in rows]

    damaged = runs[0.01, 3] / "predictions.safetensors"
    damaged.write_bytes(damaged.read_bytes()[:-300] + bytes(300))
    result = run("report", *runs.values())
    assert f"run #3 has no churn: {damaged}" in result.err
    assert column(ElementTree.fromstring(result.out), "churn", "pairs") == ["1", "3", "2"]


def test_a_large_split_keeps_evenly_spaced_predictions_on_any_ranks(tmp_path):
    for ranks in (0, 3):
        train(
            TINY,
            tmp_path / str(ranks),
            "--set=data.test=66001",
            "--set=train={batch: 4099, steps: 1}",
            ranks=ranks,
        )
    one, three = (tmp_path / name / "predictions.safetensors" for name in "03")
    assert one.read_bytes() == three.read_bytes()
    printed = np.array(output("predict", one.parent).split(), np.float32)
    assert load_file(one)["probabilities.label"].tobytes() == printed[::2].tobytes()


def test_each_run_has_a_row_with_its_best_model_and_every_task(base, tmp_path):
    key, lines = 'test_=<a b="1">_rmse', []
    best = {"step": 3, "test_auc": 0.9, key: 1.5}
    patient = made(base, tmp_path / "a", best=best, patience_reached=True, steps_planned=99)
    for line in (best, {"step": 7, "test_auc": 0.6, key: 2.5}):
        lines.append(json.dumps(line) + "\n")
    (patient / "metrics.jsonl").write_text("".join(lines))
    other = made(base, tmp_path / "b", 0.7, {"seeds": {"init": 6}})
    copy = shutil.copytree(other, tmp_path / "c")
    stopped = made(base, tmp_path / "d", 0.8, steps_planned=99)
    page, rows = groups(tmp_path, patient, other, copy, stopped, option="--runs-csv")
    keys = ("run", "group", "state", "same_bytes_as", "result_step", "test_auc", key)
    assert [[row[key] for key in keys] for row in rows] == [
        [str(patient), "G1", "finished", "", "3", "0.9", "1.5"],
        [str(other), "G1", "finished", "", "7", "0.7", ""],
        [str(copy), "G1", "finished", str(other), "7", "0.7", ""],
        [str(stopped), "", "stopped", "", "7", "0.8", ""],
    ]
    assert rows[1]["seeds.init"] == "6"
    assert column(page, "runs", 'test =<a b="1"> RMSE')[0] == "1.500000"


def test_runs_in_any_state_are_shown_and_only_finished_ones_are_counted(base, tmp_path):
    running, starting = shutil.copytree(base, tmp_path / "running"), tmp_path / "starting"
    (running / "run.json").write_text((base / "run.json").read_text()[:200])
    (running / "metrics.jsonl").write_text((base / "metrics.jsonl").read_text()[:-20])
    starting.mkdir()
    (starting / ".lock").touch()
    older = made(base, tmp_path / "older", 0.6)
    summary = json.loads((older / "run.json").read_text())
    del summary["steps_planned"], summary["first_step"], summary["timings"]["per_step"]["trace"]
    (older / "run.json").write_text(json.dumps(summary))
    at_target = made(base, tmp_path / "target", 0.8, steps_planned=99, target_reached=True)
    runs = [starting, running, older, at_target, made(base, tmp_path / "null", None)]

    page, (row,) = groups(tmp_path, *runs, ROOT / "tests" / "fixtures" / "checkpoint-1", TINY)
    assert column(page, "runs", "group") == ["–", "–", "G1", "G1", "G1", "–"]
    assert "torn" in column(page, "runs", "state")[1]
    assert column(page, "runs", "test AUC")[1].endswith("at step 6")
    assert (row["runs"], row["test_auc_count"], row["test_logloss_count"]) == ("3", "2", "3")
    assert float(row["test_auc_mean"]) == pytest.approx(0.7)
    assert column(page, "phases", "trace")[0] == "–"
    assert column(report(starting), "runs", "steps") == ["0"]


def test_users_text_stays_text(base, tmp_path):
    name, labels = '<b a="1">&amp;\'é', ['=SUM(1,"2")', " @x", "-1;+2", "</td>\n"]
    runs = []
    for i, label in enumerate(labels):
        config = {"data": {"label": label}, "tables": {name: {"rows": i}}}
        runs.append(made(base, tmp_path / f"{name}\x1b\udcff{i}", 0.5, config))
    page, rows = groups(tmp_path, *runs)
    assert column(page, "runs", "run")[0] == f"#1 {tmp_path}/{name[:-1]}????0"
    assert f"tables.{name}.rows=0" in column(page, "groups", "settings")[0]
    assert [row["data.label"] for row in rows] == [*(f"'{text}" for text in labels[:3]), "</td>?"]
    assert [row[f"tables.{name}.rows"] for row in rows] == list("0123")


def test_bad_input_names_its_cause(base, tmp_path):
    page = tmp_path / "page.html"
    for arguments, words in (
        ((), "needs the directory"),
        ((tmp_path,), "not a run"),
        ((TINY,), "not a directory"),
        ((base, tmp_path / "absent"), "absent: cannot open"),
        ((base, "--group-by=seeds.int"), "'seeds.int', but no run has that key"),
        ((base, "--csv", page), "are both"),
        ((base, "--csv", tmp_path / "a", "--runs-csv", tmp_path / "a"), "are both"),
        ((base, "--csv", tmp_path / "no" / "a.csv"), "a.csv: cannot write"),
    ):
        expect_error(run("report", *arguments, "--out", page), 0, 2, words)
    (tmp_path / "metrics.jsonl").write_text('{"step": 1, "loss": 1}\nnoise\n')
    expect_error(run("report", tmp_path, "--out", page), 0, 2, "metrics.jsonl:2: ")
    assert not page.exists()
    expect_error(run("report", base, "--out=/dev/full"), 0, 3, "No space left")


def test_the_variance_study_ends_in_its_report(tmp_path):
    study = [sys.executable, ROOT / "examples" / "variance_study.py", TINY, f"--out={tmp_path}"]
    options = [f"--program={PROGRAM}", "--runs=2", "--threads=2"]
    done = subprocess.run([*study, *options], capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr
    printed = {line.split()[0]: line.split()[1:] for line in done.stdout.splitlines()}
    variances = {
        arm: statistics.variance(metrics(tmp_path / arm / run)[-1]["test_auc"] for run in "12")
        for arm in ("repeats", "init", "order", "arithmetic")
    }
    assert variances.pop("repeats") == 0 and printed["repeats"][0] == "1"
    for arm, variance in variances.items():
        assert printed[arm][-1] == f"{variance / sum(variances.values()):.2%}"
    page = ElementTree.parse(tmp_path / "report.html").getroot()
    assert column(page, "groups", "what varies")[:4] == [
        "nothing: repeats",
        "seeds.init",
        "seeds.shuffle",
        "nothing: repeats",
    ]
