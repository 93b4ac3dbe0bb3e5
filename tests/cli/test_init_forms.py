"""idembed init: a saved form trains as the clean file does, or is refused with a cure."""

import json
import random
import unicodedata

import pytest
from drafting import as_csv, init, losses, one_step, role, rows_of, small_log, write_columns
from program import expect_error, run

COUNT = 200


def clean_columns():
    rng = random.Random(1)
    return {
        "click": [rng.randrange(2) for _ in range(COUNT)],
        "user_id": [100000 * rng.randrange(1, 20) for _ in range(COUNT)],
        "town": [rng.choice(["Köln", "Besançon", "Bern", ""]) for _ in range(COUNT)],
        "paid": [rng.choice(["true", "false"]) for _ in range(COUNT)],
        "f1": [rng.choice([f"{rng.uniform(1, 4000):.2f}"] * 5 + [""]) for _ in range(COUNT)],
        "seen": ["|".join(map(str, rng.sample(range(30), rng.randrange(5)))) for _ in range(COUNT)],
    }


def changed(column, change):
    """The change gets a cell and its row's number."""
    columns = clean_columns()
    columns[column] = [change(cell, i) for i, cell in enumerate(columns[column])]
    return as_csv(rows_of(columns)).encode()


def joined(separator, first_row=0):
    rows = rows_of(clean_columns())[first_row:]
    return "".join(separator.join(map(str, row)) + "\n" for row in rows).encode()


COLUMNS = ["--columns", ",".join(clean_columns())]
FORMS = {
    "carets": (changed("seen", lambda cell, _: cell.replace("|", "^")), []),
    "commas": (changed("seen", lambda cell, _: cell.replace("|", ",")), []),
    "spaced commas": (changed("seen", lambda cell, _: cell.replace("|", ", ")), []),
    "semicolons": (changed("seen", lambda cell, _: cell.replace("|", ";")), []),
    "spaces": (changed("seen", lambda cell, _: cell.replace("|", " ")), []),
    "brackets": (changed("seen", lambda cell, _: f"[{cell.replace('|', ', ')}]"), []),
    "braces": (changed("seen", lambda cell, _: "{" + cell.replace("|", ",") + "}"), []),
    "dollars": (changed("f1", lambda cell, _: f"${float(cell):,.2f}" if cell else "-"), []),
    "short decimals": (changed("f1", lambda cell, _: float(cell) if cell else "NaN"), []),
    "exponents": (changed("user_id", lambda cell, i: f"{cell:.1e}" if i % 2 else cell), []),
    "booleans": (changed("paid", lambda cell, i: cell.upper() if i % 2 else cell), []),
    "NA": (changed("town", lambda cell, _: cell or "NA"), []),
    "accents": (changed("town", lambda c, i: unicodedata.normalize("NFD", c) if i % 2 else c), []),
    "latin1": (joined(",").decode().encode("latin1"), ["--encoding", "latin1"]),
    "no header": (joined(",", 1), COLUMNS),
    "colons": (joined("::", 1), COLUMNS),
    "tildes": (joined("~"), ["--separator", "~"]),
    "ratings": (changed("click", lambda y, i: 3 * y + 1 + i % 2), ["--positive", ">=4"]),
    "values": (changed("click", lambda y, i: 3 * y + 1 + i % 2), ["--positive", "4,5"]),
    "words": (changed("click", lambda y, _: ["no: #1", "*buy: #1"][y]), ["--positive", "*buy: #1"]),
}


@pytest.fixture(scope="module")
def clean_losses(tmp_path_factory):
    folder = tmp_path_factory.mktemp("clean")
    return losses(init(write_columns(folder / "log", clean_columns()), "--label", "click"), folder)


@pytest.mark.parametrize("form", FORMS)
def test_a_saved_form_trains_as_the_clean_file_does(tmp_path, clean_losses, form):
    content, flags = FORMS[form]
    (tmp_path / "log").write_bytes(content)
    assert losses(init(tmp_path / "log", "--label", "click", *flags), tmp_path) == clean_losses


def test_a_folder_of_parts_trains_as_one_file_does(tmp_path, clean_losses):
    header, *rows = rows_of(clean_columns())
    folder = tmp_path / "parts"
    folder.mkdir()
    parts = {"_SUCCESS": [], "part-0": [[]], "part-1": [header, *rows[:70]], "part-2": [header]}
    for name, part in (parts | {"part-3": [header, *rows[70:]]}).items():
        (folder / name).write_text(as_csv(part))
    assert losses(init(folder, "--label", "click"), tmp_path) == clean_losses


GENRES = ["Action", "Comedy", "Drama", "Horror", "Music", "War", "Western", "Crime"]
TEXTS = {
    "genres with commas": (
        lambda rng: ",".join(sorted(rng.sample(GENRES, rng.randint(1, 3)))),
        ",",
    ),
    "genres with spaces": (lambda rng: " ".join(rng.sample(GENRES, rng.randint(1, 3))), " "),
    "rare ids": (
        lambda rng: " ".join(f"N{rng.randrange(900)}" for _ in range(rng.randrange(6))),
        " ",
    ),
    "places": (lambda rng: rng.choice(["Salem, OR", "Salem, MA", "Reno,NV", "New York, NY"]), None),
    "names": (lambda rng: f"{rng.choice(['Ann', 'Bo', 'Cy'])} {rng.choice(['Lee', 'Wu'])}", None),
    "postcodes": (lambda rng: f"N{rng.randrange(5)} {rng.randrange(4)}AB", None),
    "remarks": (
        lambda rng: rng.choice(["[deleted]", "(a, b)", "['it", "{x}", "ok;go", "^_^"]),
        None,
    ),
}


@pytest.mark.parametrize("kind", TEXTS)
def test_lists_are_told_from_text_that_only_looks_like_them(tmp_path, kind):
    draw, separator = TEXTS[kind]
    rng = random.Random(2)
    columns = small_log() | {"f7": [draw(rng) for _ in range(300)]}
    text = init(write_columns(tmp_path / "log.csv", columns), "--label", "click")
    feature = one_step(text, tmp_path)["features"][-1]
    assert feature["column"] == "f7"
    assert feature["pooling"] == ("mean" if separator else "sum")
    assert feature.get("separator") in ([separator] if separator else [None, "|"])


def test_weights_follow_the_separator_of_their_ids(tmp_path):
    columns = clean_columns()
    columns["seen_weights"] = [
        "|".join(f"{len(id)}.5" for id in cell.split("|") if id) for cell in columns["seen"]
    ]
    data = write_columns(tmp_path / "log.csv", columns)
    text = init(data, "--label", "click")
    assert "weights: seen_weights" in text
    expected = losses(text, tmp_path)
    write_columns(data, {k: [str(c).replace("|", ";") for c in v] for k, v in columns.items()})
    assert losses(init(data, "--label", "click"), tmp_path) == expected


def test_lists_of_three_digit_ids_are_not_taken_for_numbers_with_thousands_marks(tmp_path):
    rng = random.Random(3)
    lists = [",".join(map(str, rng.sample(range(100, 140), rng.randint(1, 3)))) for _ in range(300)]
    amounts = [f"{int(rng.lognormvariate(9, 3)):,}" for _ in range(300)]
    data = write_columns(tmp_path / "log.csv", small_log() | {"f7": lists, "f8": amounts})
    text = init(data, "--label", "click")
    assert '{column: f7, table: f7, pooling: mean, separator: ","}' in text
    assert role(text, "f8") == "numeric"
    one_step(text, tmp_path)


def test_text_that_no_list_rule_can_read_is_spelled_exactly_and_records_are_left_out(tmp_path):
    titles = ["[[1], [2]]", *(f"title {i % 9}" for i in range(299))]
    records = [json.dumps([{"id": i % 7}]) for i in range(300)]
    data = write_columns(tmp_path / "log.csv", small_log() | {"f7": titles, "f8": records})
    text = init(data, "--label", "click")
    assert role(text, "f8").startswith("cannot be read as lists")
    assert one_step(text, tmp_path)["features"][-1]["spelling"] == "exact"


def test_exact_spelling_admits_a_file_with_a_few_trimmed_lines(tmp_path):
    data = tmp_path / "log.csv"
    data.write_text(as_csv(rows_of(small_log())) + "1,u1,2.5\n")
    expect_error(run("init", data, "--label", "click"), 0, 2, "log.csv:302", "spelling")
    text = init(data, "--label", "click", "--spelling", "exact")
    assert one_step(text, tmp_path)["data"]["spelling"] == "exact"


def test_large_quantities_in_exponent_form_are_not_taken_for_rounded_ids(tmp_path):
    columns = small_log() | {"bytes": [f"{1.01 + i % 90 / 100:.2f}e+17" for i in range(300)]}
    text = init(write_columns(tmp_path / "log.csv", columns), "--label", "click")
    assert role(text, "bytes") == "numeric"
    alone = {name: columns[name] for name in ("click", "bytes")}
    one_step(init(write_columns(tmp_path / "log.csv", alone), "--label", "click"), tmp_path)


def without_a_cell(line):
    rows = rows_of(clean_columns())
    rows[line - 1] = rows[line - 1][:2] + rows[line - 1][3:]
    return as_csv(rows).encode()


REFUSED = {
    "rounded": (
        changed("user_id", lambda c, _: f"{c + 1.2e6:.5E}"[:-2] + "18"),
        ["user_id", "digits"],
    ),
    "latin1": (FORMS["latin1"][0], ["town", "--encoding"]),
    "latin1 header": ("click,größe\n1,a\n0,b\n".encode("latin1"), ["--encoding"]),
    "two separators": (
        changed("seen", lambda c, i: c if i % 3 else c.replace("|", ",")),
        ["seen", "bars"],
    ),
    "elided list": (
        changed("seen", lambda c, i: "[1, 2, ...]" if i == 9 else f"[{c.replace('|', ', ')}]"),
        ["log:11", "seen", "tolist()"],
    ),
    "short line": (without_a_cell(77), ["log:77"]),
    "no header": (FORMS["no header"][0], ["no header", "--columns"]),
    "two ratings": (changed("click", lambda y, _: y + 1), ["not a label", "--positive"]),
    "json": (2 * (json.dumps({"click": 1, "user": "a", "n": 2}) + "\n").encode(), ["JSON Lines"]),
    "libsvm": (b"1 3:1 7:0.5\n0 2:1 9:1\n", ["libsvm"]),
}


@pytest.mark.parametrize("form", REFUSED)
def test_an_ambiguous_or_damaged_file_is_refused_with_the_cure(tmp_path, form):
    content, words = REFUSED[form]
    (tmp_path / "log").write_bytes(content)
    result = run("init", tmp_path / "log", "--label", "click")
    expect_error(result, 0, 2, *words)
    assert result.out == ""


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (["--encoding", "klingon"], ["--encoding: unknown encoding 'klingon'"]),
        (["--positive", "!=1"], ["--positive", "list the values"]),
        (["--positive", ">=9"], ["negative in every sample", "--positive"]),
        (["--positive", "1", "--positive", "2"], ["--positive is given twice"]),
        (["--columns", "click,a,a"], ["--columns", "twice"]),
        (["--columns", 'click,"a'], ["--columns", "quotes"]),
        (["--columns", "clack,a,b,c,d,e"], ["--columns", "'click'"]),
        (["--separator", '"'], ["--separator"]),
    ],
)
def test_a_bad_flag_is_named(tmp_path, flags, words):
    data = tmp_path / "log.csv"
    data.write_bytes(joined(",", "--columns" in flags))
    expect_error(run("init", data, "--label", "click", *flags), 0, 2, *words)


def test_out_replaces_neither_the_data_nor_a_runs_file_nor_anything_when_it_fails(tmp_path):
    data = write_columns(tmp_path / "log.csv", small_log())
    one_step(init(data, "--label", "click"), tmp_path)
    (tmp_path / "link.yaml").symlink_to(data)
    for label, name in [
        ("click", "log.csv"),
        ("click", "link.yaml"),
        ("click", "run/checkpoint.safetensors"),
        ("click", "run/run.json"),
        ("absent", "config.yaml"),
    ]:
        before = (tmp_path / name).read_bytes()
        result = run("init", data, "--label", label, "--out", tmp_path / name, "--overwrite")
        expect_error(result, 0, 2)
        assert (tmp_path / name).read_bytes() == before
