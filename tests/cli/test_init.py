"""idembed init: what it makes of each column, and that its configs train with no edit."""

import csv
import gzip
import io
import json
import math
import random
import shlex

import pytest
from drafting import as_csv, init, left_out, one_step, small_log, train_text, write_columns
from program import SHARED, expect_error, metrics, needs_shared, run, train

DATA = SHARED / "data"


def test_each_kind_of_column_gets_its_role(tmp_path):
    rng = random.Random(2)
    effects = [rng.gauss(0, 1.5) for _ in range(60)]
    rows = []
    for i in range(3000):
        code, level = rng.randrange(60), rng.randrange(80)
        click = int(rng.random() < 1 / (1 + math.exp(1 - effects[code] - level / 40)))
        seen = [rng.randrange(100) for _ in range(rng.randrange(4))]
        rows.append(
            {
                "": i,
                "id": 2**63 + rng.getrandbits(60),
                "line": 7 * i,
                "click": click,
                "f1": code,
                "f2": level,
                "f3": round(rng.gauss(0, 1), 3),
                "f4": f"{rng.randrange(500):05}",
                "userAge": rng.choice([18, 25, 35, "NA"]),
                "item_id": rng.choice([f"{rng.randrange(100)}.0"] * 9 + [""]),
                "seen": "|".join(map(str, seen)),
                "seen_weights": "|".join(str(rng.randrange(1, 6)) for _ in seen),
                "tags": rng.choice(["a|b", "c", ""]),
                "tags_weights": "1",
                "vector": f"{rng.random():.2f}|{rng.random():.2f}",
                "income": "?" if i == 70 else round(rng.uniform(0, 1e4), 2),
                "review": " ".join(rng.choices(["a", "good", "bad", "film,", "plot"], k=9)),
                "source": "web",
                "notes": rng.choice(["", "null"]),
                "rating": rng.choice([4, 5] if click else [1, 2, 3]),
                "clicked_at": f"12:{i % 60}" if click else "",
                "outcome": rng.choice(["cart", "buy"]) if click else "none of them",
            }
        )
    data = write_columns(tmp_path / "log.csv", {key: [row[key] for row in rows] for key in rows[0]})
    result = run("init", data, "--label", "CLICK")
    assert "warning: column 20 (rating) is left out: gives the label away" in result.err
    text = result.out
    config = one_step(text, tmp_path)

    assert config["data"]["numeric"] == ["f2", "f3", "userAge"]
    assert config["data"]["numeric_transform"] == "standardize"
    features = {feature["column"]: feature for feature in config["features"]}
    assert list(features) == ["f1", "f4", "item_id", "seen", "tags"]
    assert (features["seen"]["table"], features["seen"]["weights"]) == ("item_id", "seen_weights")
    assert features["tags"]["pooling"] == "mean" and not features["tags"].get("weights")
    assert config["tables"]["f1"] == {"dim": 8}
    reasons = {
        "column 1": "no name",
        "id": "row id",
        "line": "row index",
        "tags_weights": "not one number for each id",
        "vector": "lists of numbers",
        "income": "log.csv:72: '?' is not a number",
        "review": "free text",
        "source": "constant",
        "notes": "empty",
        "rating": "gives the label away",
        "clicked_at": "gives the label away",
        "outcome": "gives the label away",
    }
    found = left_out(text)
    assert found.keys() == reasons.keys()
    assert all(reasons[name] in found[name] for name in reasons), found


def test_counts_with_long_tails_get_the_logarithm(tmp_path):
    rng = random.Random(3)
    columns = small_log() | {"price": [int(rng.lognormvariate(2, 2)) for _ in range(300)]}
    text = init(write_columns(tmp_path / "log.csv", columns), "--label", "click")
    assert "numeric_transform: log1p" in text


def test_every_form_of_a_file_gives_the_same_config_and_ranks_print_it_once(tmp_path):
    data = write_columns(tmp_path / "log", small_log())
    expected = init(data, "--label", "click", ranks=2)
    rows = list(csv.reader(io.StringIO(data.read_text())))
    for form in [
        data.read_bytes(),
        as_csv(rows, ";", "\r\n").replace(".", ",").encode("utf-16"),
        gzip.compress(as_csv(rows, "\t", quoting=csv.QUOTE_ALL).encode("utf-8-sig")),
        as_csv([["2024 export"], ["label", "click"], [], *rows, [], rows[0]]).encode(),
    ]:
        data.write_bytes(form)
        assert init(data, "--label", "click") == expected


@pytest.mark.parametrize("inputs", [["user"], ["tags"], ["user", "tags"], ["price"]])
def test_a_model_learns_from_few_columns(tmp_path, inputs):
    rng = random.Random(4)
    columns = small_log(1500)
    deciding = columns[inputs[0]]
    chances = [0.9 if int(str(value).lstrip("ut")[0]) > 2 else 0.1 for value in deciding]
    labels = {"click": [int(rng.random() < chance) for chance in chances]}
    data = write_columns(tmp_path / "log.csv", labels | {name: columns[name] for name in inputs})
    train_text(init(data, "--label", "click"), tmp_path)
    assert metrics(tmp_path / "run")[-1]["test_auc"] > 0.7


def test_a_run_stops_at_its_best_on_validation_data_of_its_own(tmp_path):
    data = write_columns(tmp_path / "log.csv", small_log(1200))
    held = write_columns(tmp_path / "held.csv", small_log(seed=2))
    config = train_text(init(data, "--label", "click", "--test", held), tmp_path)
    assert config["data"]["validation_fraction"] == 0.1 and "test_fraction" not in config["data"]
    assert (tmp_path / "run" / "best.safetensors").exists()
    # The labels are noise, so there is soon nothing to gain.
    assert metrics(tmp_path / "run")[-1]["step"] < 1200 / 16 * config["train"]["epochs"] / 2


def test_each_label_becomes_a_task(tmp_path):
    columns = small_log()
    columns["stars"] = [1 + int(price) % 5 for price in columns["price"]]
    columns["bought"] = [["no", "", "yes", ""][i % 4] for i in range(300)]
    data = write_columns(tmp_path / "log.csv", columns)
    labels = ["--label=click", "--label=stars", "--positive=4,5", "--label=stars", "--label=Bought"]
    result = run("init", data, *labels)
    assert "the label 'stars' is predicted as a number" in result.err
    assert "75 positive; 150 missing" in result.out
    config = one_step(result.out, tmp_path)
    assert [(task["label"], task["loss"], task.get("positive")) for task in config["tasks"]] == [
        ("click", "bce", None),
        ("stars", "bce", ["4", "5"]),
        ("stars", "mse", None),
        ("bought", "bce", None),
    ]
    assert [feature["column"] for feature in config["features"]] == ["user", "tags"]
    assert "test_stars_mse_rmse" in metrics(tmp_path / "run")[-1]
    expect_error(run("init", data, "--label=click", "--label=star"), 0, 2, "nearest is 'stars'")


def test_a_label_of_numbers_is_regressed_unless_they_look_like_damage(tmp_path):
    columns = small_log()
    columns["cents"] = [round(100 * price) for price in columns["price"]]
    text = init(write_columns(tmp_path / "log.csv", columns), "--label", "price")
    assert "{label: price, loss: mse}" in text and "gives the label away" in left_out(text)["cents"]
    columns["click"][70] = 2
    result = run("init", write_columns(tmp_path / "log.csv", columns), "--label", "click")
    expect_error(result, 0, 2, "log.csv:72", "'2' is not a label")


@pytest.mark.parametrize("count", [2, 3, 7])
def test_a_tiny_file_has_samples_in_both_splits(tmp_path, count):
    data = write_columns(tmp_path / "log.csv", small_log(count))
    train_text(init(data, "--label", "click"), tmp_path)
    assert "test_logloss" in metrics(tmp_path / "run")[-1]


def test_lists_globs_and_test_files_are_named_so_that_training_finds_them(tmp_path):
    folder = tmp_path / 'a [1] "b": #é'
    folder.mkdir()
    for day in (1, 2):
        columns = small_log(seed=day) | {"extra": ["a", "b", "c"] * 100}
        write_columns(folder / f"day_{day}.csv", dict(sorted(columns.items(), reverse=day == 2)))
    write_columns(folder / "held*.csv", small_log() | {"price": ["free"] + [1.5] * 299})
    here = f"cd {shlex.quote(str(folder))}"
    arguments = ["day_*.csv", "./day_1.csv", "--label", "click", "--test", "held*.csv"]

    text = init(*arguments, before=here)
    assert "has 900 samples" in text and "test_fraction" not in text
    assert left_out(text)["extra"] == "is not in held*.csv"
    assert "held*.csv:2: 'free'" in left_out(text)["price"]
    one_step(text, tmp_path)

    assert init(*arguments, "--out", "config.yaml", before=here) == ""
    expect_error(run("init", *arguments, "--out", "config.yaml", before=here), 0, 2, "--overwrite")
    moved = folder.rename(tmp_path / "moved")
    train(moved / "config.yaml", moved / "run", "--threads", 1, "--set", "train.steps=1")


def test_criteo_needs_no_label_with_or_without_a_header(tmp_path):
    rng = random.Random(6)
    header = ["label", *(f"I{i + 1}" for i in range(13)), *(f"C{i + 1}" for i in range(26))]
    rows = [
        [i % 2, *rng.choices(["", -1, 5], k=13), *(f"{rng.randrange(99):08x}" for _ in range(26))]
        for i in range(40)
    ]
    data = tmp_path / "day"
    data.write_text(as_csv([header, *rows]).replace(",5,", ",5.0,"))
    text = init(data)
    data.write_text(as_csv(rows, "\t"))
    assert init(data) == text
    expect_error(run("init", data, "--label", "click"), 0, 2, "leave out --label")
    config = one_step(text, tmp_path)
    assert config["data"]["numeric"] == header[1:14] and len(config["features"]) == 26


@pytest.mark.parametrize(
    ("content", "label", "parts"),
    [
        ("Title\nuser;clicked;x\na;1;2\n", "click", ["no column 'click'", "nearest is 'clicked'"]),
        ("user,y\na,1\n", None, ["--label", "'user', 'y'"]),
        ("user,y\na,1\nb,4\n", "y", ["log.csv:3", "'4' is not a label"]),
        ("user,y\na,0\nb,-1\n", "y", ["line 2", "line 3"]),
        ("user,y\na,1\nb,1\n", "y", ["positive in every sample"]),
        ("y,user,y\n1,a,1\n", "y", ["more than one column 'y'"]),
        ("user,y\na,1\nb,0,c\n", "y", ["log.csv:3", "3 cells"]),
        ("user,y\na,1\na,0\n", "y", ["no column besides the label", "'user': is constant"]),
        ("user,y\n", "y", ["no sample"]),
        ("", None, ["empty"]),
    ],
)
def test_what_cannot_train_is_refused_with_the_cause(tmp_path, content, label, parts):
    (tmp_path / "log.csv").write_text(content)
    result = run("init", tmp_path / "log.csv", *(["--label", label] if label else []))
    expect_error(result, 0, 2, "log.csv", *parts)
    assert result.out == ""


NAMES = [
    *[
        "",
        "a",
        "A",
        "a b",
        "a_b",
        "a.b",
        "null",
        "~",
        "no",
        "<<",
        "1e3",
        "*x",
        "- x",
        "# x",
        "k: v",
    ],
    *['q"\\', "[,]", "größe", "用户", "😀", "x\u2028y", "x\ny", "x\x1b", "n" * 300, "id", "age"],
    *["a_weights", "a b weights"],
]
CELLS = [
    lambda rng: rng.randrange(5),
    lambda rng: rng.getrandbits(70),
    lambda rng: rng.choice([rng.gauss(0, 1e9), "", "NA"]),
    lambda rng: rng.choice([rng.random()] * 9 + ["inf", "1e99", "1,234"]),
    lambda rng: rng.choice(["a,b", "c;d", 'e"f', "g\nh", " i ", "\u2028#", "", "NA", "|"]),
    lambda rng: "|".join(rng.choices(["1", "-2", "0", "", "NA"], k=rng.randrange(4))),
    lambda rng: f"{rng.randrange(30)}|{rng.randrange(-1, 2)}",
    lambda rng: rng.choice(["café", "1,2", "[a, b]", "['x", "3 4", "1^2", "a;b", "$5", "-"]),
    lambda rng: "",
]


@pytest.mark.parametrize("seed", range(16))
def test_random_awkward_files_train(tmp_path, seed):
    rng = random.Random(seed)
    label = rng.choice(["y", "true", "the label?", "é"])
    labels = rng.choice([(0, 1), (-1, 1), ("False", "True"), ("0.0", "1.0")])
    names, kinds = rng.choices(NAMES, k=rng.randrange(14)), rng.choices(CELLS, k=14)
    rows = [[label, "useful", *names]] + [
        [labels[i % 2], f"v{i % 3}", *(kind(rng) for kind in kinds[: len(names)])]
        for i in range(rng.choice([2, 5, 60]))
    ]
    order = rng.sample(range(len(rows[0])), len(rows[0]))
    text = as_csv([[row[i] for i in order] for row in rows], rng.choice(",;\t"), "\r\n")
    content = (rng.choice(["", "An export\n\n"]) + text).encode()
    data = tmp_path / rng.choice(["log.csv", "a b: #c", "[x]*", "é\\'\""])
    data.write_bytes(gzip.compress(content) if rng.random() < 0.3 else content)
    one_step(init(data, "--label", label), tmp_path)
    assert math.isfinite(metrics(tmp_path / "run")[0]["loss"])


@needs_shared
@pytest.mark.parametrize(
    ("file", "options", "least_auc"),
    [
        ("movielens/train.csv.gz", ["--label", "label"], 0.79),
        ("movielens/train.csv.gz", ["--label", "label", "--test", "movielens/test.csv.gz"], 0.79),
        ("movielens/test.csv.gz", ["--label", "label"], 0.6),
        ("criteo/train.tsv.gz", ["--test", "criteo/test.tsv"], 0),
        ("criteo/test.tsv", [], 0),
        ("criteo/train-pandas.csv.gz", ["--label", "label"], 0),
        ("avazu.csv", ["--label", "click"], 0),
    ],
)
def test_real_data_goes_from_init_to_predictions_with_no_edit(tmp_path, file, options, least_auc):
    text = init(file, *options, before=f"cd {shlex.quote(str(DATA))}")
    config = train_text(text, tmp_path)
    model = [tmp_path / "config.yaml", tmp_path / "run", "--threads", 1]
    evaluated, predicted = run("eval", *model), run("predict", *model)
    assert evaluated.statuses == predicted.statuses == [0], evaluated.err + predicted.err
    scores = json.loads(evaluated.out)
    tested = {
        line["step"]: line["test_auc"] for line in metrics(tmp_path / "run") if "test_auc" in line
    }
    assert scores["auc"] == tested[scores["step"]] >= least_auc
    probabilities = [float(line) for line in predicted.out.splitlines()]
    assert len(probabilities) == scores["samples"] and all(0 < p < 1 for p in probabilities)
    if file == "avazu.csv":
        assert "id" in left_out(text) and config["data"]["numeric"] == []
