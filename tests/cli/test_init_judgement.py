"""idembed init: ids, quantities, row indices, leaks, large files and the split."""

import gzip
import json
import math
import random
import re

import pytest
from drafting import as_csv, init, listed, one_step, role, rows_of, small_log, write_columns
from program import run

COUNT = 1200


def judge(folder, name, values, clicks=None):
    """What init makes of one more column beside a few ordinary ones."""
    rng = random.Random(0)
    columns = small_log(len(values)) | {name: values}
    columns["click"] = clicks or [int(rng.random() < 0.4) for _ in values]
    text = init(write_columns(folder / "log.csv", columns), "--label", "click")
    return role(text, name or "column 5")


def drawn(draw, seed=1):
    rng = random.Random(seed)
    return [draw(rng) for _ in range(COUNT)]


def clicks_from(logits):
    rng = random.Random(2)
    return [int(rng.random() < 1 / (1 + math.exp(-logit))) for logit in logits]


def popular_id(rng):
    return int(2000 ** rng.random()) * 7919 % 5003


@pytest.mark.parametrize(
    ("name", "draw", "expected"),
    [
        ("lastWatchedVideo2", lambda rng: int(rng.expovariate(1 / 900)), "categorical"),
        ("f7", lambda rng: rng.randrange(3000), "categorical"),
        ("f7", popular_id, "categorical"),
        ("f7", lambda rng: int(rng.lognormvariate(6, 1)), "numeric"),
        ("f7", lambda rng: int(rng.gauss(5000, 800)), "numeric"),
        ("f7", lambda rng: rng.randrange(-900, 900), "numeric"),
        ("f7", lambda rng: round(int(3000 ** rng.random()), rng.choice([0, -1, -2])), "numeric"),
        ("views_per_user", lambda rng: rng.randrange(3000), "numeric"),
        ("n_item", lambda rng: rng.randrange(3000), "numeric"),
        ("affinity_to_movie", lambda rng: round(rng.random(), 3), "numeric"),
        ("timestamp", lambda rng: 1700000000 + rng.randrange(2000), "is a point in time"),
    ],
)
def test_integers_that_seldom_recur_are_told_apart(tmp_path, name, draw, expected):
    assert judge(tmp_path, name, drawn(draw)).startswith(expected)


def test_evenly_spread_integers_are_a_quantity_if_the_label_follows_them(tmp_path):
    values = drawn(lambda rng: rng.randrange(3000))
    clicks = clicks_from((value - 1500) / 1500 for value in values)
    assert judge(tmp_path, "f7", values, clicks) == "numeric"


def filtered(size, seed):
    return sorted(random.Random(seed).sample(range(3 * size), size))


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("Unnamed: 0", drawn(lambda rng: rng.randrange(200))),
        ("X", [i % 300 + 1 for i in range(COUNT)]),
        ("X", [i % 40 for i in range(COUNT)]),
        ("index", [i for part in range(6) for i in filtered(200, part)]),
        ("X", [i for part in range(3) for i in filtered(400, part)]),
        ("X", random.Random(1).sample(range(COUNT), COUNT)),
        ("X", list(range(COUNT, 0, -1))),
        ("n", list(range(COUNT))),
    ],
)
def test_a_row_index_is_left_out(tmp_path, name, values):
    assert judge(tmp_path, name, values) == "is a row index"


def test_an_index_is_left_out_though_it_shows_which_label_a_row_was_filed_under(tmp_path):
    values, clicks = [*range(300), *range(900)], [1] * 300 + [0] * 900
    assert judge(tmp_path, "X", values, clicks) == "is a row index"


def test_honest_columns_that_count_up_are_kept(tmp_path):
    rng = random.Random(3)
    effects = [rng.gauss(0, 2) for _ in range(40)]
    cycle = [i % 40 for i in range(COUNT)]
    assert judge(tmp_path, "item_id", cycle) == "categorical"
    assert judge(tmp_path, "f7", [i % 10 for i in range(COUNT)]) == "categorical"
    assert judge(tmp_path, "f7", cycle, clicks_from(effects[i] for i in cycle)) == "categorical"
    assert judge(tmp_path, "f7", cycle, clicks_from(1 - i / 15 for i in cycle)) == "numeric"


def sometimes(rng, chance, value, otherwise=""):
    return value if rng.random() < chance else otherwise


LEAKS = {
    "filled after most clicks": lambda rng, y: sometimes(rng, 0.7 * y, "shop"),
    "filled after some clicks": lambda rng, y: sometimes(rng, 0.4 * y, rng.randrange(10**6)),
    "filled with noise": lambda rng, y: sometimes(rng, 0.99 if y else 0.01, "shop"),
    "filled without a click": lambda rng, y: sometimes(rng, 0.01 if y else 0.99, "closed"),
    "zero without a click": lambda rng, y: sometimes(rng, 0.8 * y, round(rng.random(), 3), 0),
    "a noisy copy": lambda rng, y: sometimes(rng, 0.985, y, 1 - y),
    "a threshold": lambda rng, y: round(rng.gauss(5 * y, 1), 3),
    "a default": lambda rng, y: sometimes(rng, 0.99 if y else 0.01, f"/p{rng.randrange(99)}", "/"),
    "a few values": lambda rng, y: rng.choice(["abc", "xyz"][sometimes(rng, 0.99, y, 1 - y)]),
}
STRONG = {
    "a score": lambda rng, y: round(rng.gauss(3 * y, 1), 3),
    "a class": lambda rng, y: rng.choice(["abc", "xyz"][sometimes(rng, 0.94, y, 1 - y)]),
    "a coupon": lambda rng, y: sometimes(rng, 0.3 if y else 0.015, "coupon"),
    "a ban": lambda rng, y: sometimes(rng, 0 if y else 0.4, "child"),
    "a rare mark": lambda rng, y: sometimes(rng, 0.03 * y, "vip"),
}


@pytest.mark.parametrize("kind", LEAKS | STRONG)
def test_a_near_leak_is_left_out_and_a_strong_feature_is_kept(tmp_path, kind):
    rng = random.Random(4)
    clicks = [int(rng.random() < 0.4) for _ in range(2000)]
    found = judge(tmp_path, "f7", [(LEAKS | STRONG)[kind](rng, y) for y in clicks], clicks)
    if kind in LEAKS:
        assert found.startswith("gives the label away")
    else:
        assert found in ("numeric", "categorical")


def test_a_condition_for_a_rare_label_is_no_leak(tmp_path):
    rng = random.Random(5)
    shown = [int(rng.random() < 0.04) for _ in range(20000)]
    clicks = [int(seen and rng.random() < 0.1) for seen in shown]
    assert judge(tmp_path, "f7", shown, clicks) == "categorical"
    assert judge(tmp_path, "f7", clicks, clicks).startswith("gives the label away")


@pytest.mark.parametrize("compressed", [False, True])
def test_a_large_sorted_file_is_judged_as_a_whole(tmp_path, compressed):
    """Its first 40 MB have one shop, one day, numbers for sizes and no list."""
    early = [f"{i % 2},s0,mon,u{i},{i % 7}.5,t{i % 9},{'x' * 4000}\n" for i in range(10000)]
    late = [
        f'{i % 2},s{i % 20336 + 1},tue,u{i // 2},XL,"t{i % 9},t{i % 7}",\n' for i in range(180000)
    ]
    content = "".join(["click,shop,day,user,size,tags,padding\n", *early, *late]).encode()
    data = tmp_path / "log.csv"
    data.write_bytes(gzip.compress(content, 1) if compressed else content)
    text = init(data, "--label", "click")
    assert "has 190000 samples" in text
    assert "shop: {dim: 32}  # 20337 values" in text
    assert int(re.search(r"user: .* about (\d+)", text)[1]) == pytest.approx(90000, rel=0.03)
    assert role(text, "day") == role(text, "size") == "categorical"
    assert 'pooling: mean, separator: ","' in text
    assert (
        init(
            data,
            "--label",
            "click",
            before='taskset -pc "$(taskset -pc $$ | sed "s/.*: //; s/[,-].*//")" $$ >&2',
        )
        == text
    )


def held_out(text, folder, columns, order):
    """The number of test samples among the rows in `order`."""
    header, *rows = rows_of(columns)
    (folder / "log.csv").write_text(as_csv([header, *(rows[i] for i in order)]))
    one_step(text, folder)
    result = run("eval", folder / "config.yaml", folder / "run", "--threads", 1)
    return json.loads(result.out)["samples"]


def test_a_sample_keeps_its_side_when_the_file_is_sorted_cut_or_extended(tmp_path):
    columns = {"Unnamed: 0": range(600)} | small_log(600)
    text = init(write_columns(tmp_path / "log.csv", columns), "--label", "click")
    assert listed(text, "split_by") == ["user", "price", "tags"]
    whole = held_out(text, tmp_path, columns, range(600))
    assert whole == pytest.approx(120, abs=42)
    for first, second in [(range(0, 600, 2), range(1, 600, 2)), (range(599, 99, -1), range(100))]:
        assert sum(held_out(text, tmp_path, columns, part) for part in (first, second)) == whole


def test_inputs_that_repeat_are_split_by_a_row_id_or_else_by_position(tmp_path):
    rng = random.Random(6)
    users = [rng.randrange(400) for _ in range(COUNT * 2)]
    clicks = {"click": [rng.randrange(2) for _ in users], "Unnamed: 0": range(len(users))}
    few = {"device": [rng.choice("abc") for _ in users], "day": [rng.choice("mt") for _ in users]}
    of_users = {"user": users, "age": [18 + user % 50 for user in users]}
    for inputs in (few, of_users):
        data = write_columns(tmp_path / "log.csv", clicks | inputs)
        text = init(data, "--label", "click")
        assert listed(text, "split_by") == [] and "their position does" in text
        write_columns(data, clicks | inputs | {"event": [f"e{i}" for i in range(len(users))]})
        text = init(data, "--label", "click")
        assert listed(text, "split_by") == [*inputs, "event"]
        one_step(text, tmp_path)
