"""idembed.Model gives the bits that `idembed predict` gives for the same rows in a file."""

import concurrent.futures
import datetime
import decimal
import json
import os
import pickle
import random
import shutil
import struct
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from conftest import BUILD, ROOT

import idembed

pd = pytest.importorskip("pandas")
pa = pytest.importorskip("pyarrow")

FIXTURES = ROOT / "tests" / "fixtures"
DEVICE = os.environ.get("IDM_TEST_DEVICE", "cpu")
CHECKPOINT = "checkpoint.safetensors"


def program(*arguments):
    command = [BUILD / "idembed", *arguments, "--threads=1"]
    done = subprocess.run(command, capture_output=True, text=True, timeout=120, check=False)
    assert done.returncode == 0, done.stderr
    return done.stdout


def as_bytes(text):
    return np.array(text.split(), np.float64).astype(np.float32).tobytes()


def predict(*arguments):
    return as_bytes(program("predict", *arguments, "--device=cpu"))


def train(folder, data, features, tables=None, model=None, **more):
    tables = tables or {"t": {"rows": 9973, "dim": 4}}
    dim = next(iter(tables.values()))["dim"]
    config = {
        "data": data,
        "tables": tables,
        "features": [{"table": "t"} | feature for feature in features],
        "model": {"bottom": [dim], "top": [1], "init": "torch"} | (model or {}),
        "optimizer": {part: {"type": "adagrad", "lr": 0.02} for part in ("tables", "dense")},
        "train": {"batch": 128, "steps": 2},
    } | more
    (folder / "config.yaml").write_text(json.dumps(config))
    program("train", folder / "config.yaml", "--out", folder / "run", "--device=cpu")
    return folder / "run"


def text_columns(path, **options):
    return pd.read_csv(path, dtype=str, keep_default_na=False, **options)


def random_ids(rng, mapping, table_rows):
    """Returns a function that draws one id, of a type that Arrow has."""
    if mapping == "index":
        return rng.choice(
            [lambda: rng.randrange(table_rows), lambda: str(rng.randrange(table_rows))]
        )
    if mapping == "mod":
        return lambda: rng.randrange(-(2**52), 2**52)
    words = ["a", "New York", " é ", "e\u0301", "NA", "TRUE", "1e+05", "007", "12.0", "it's"]
    return rng.choice(
        [
            lambda: rng.choice(words),
            lambda: rng.randrange(-5, 50),
            lambda: rng.choice([0.1, 7.0, 1.5e-7, -2.25]),
            lambda: rng.random() < 0.5,
        ]
    )


def random_feature(rng, name, table_rows, rows, exact):
    """Returns the feature's keys, and its columns."""
    feature = {"column": name, "ids": rng.choice(["hash", "hash", "index", "mod"])}
    feature["pooling"] = rng.choice(["sum", "mean", "sqrtn", "max"])
    draw, form = random_ids(rng, feature["ids"], table_rows), rng.choice(["one", "list", "text"])
    sizes = [rng.choice([0, 1] if form == "one" else [0, 1, 2, 9]) for _ in range(rows)]
    sizes[0] = 1 if form == "one" else 300
    bags = {name: [[draw() for _ in range(size)] for size in sizes]}
    if rng.random() < 0.5:
        feature["weights"] = f"{name} weight"
        bags[f"{name} weight"] = [[rng.uniform(0.1, 2) for _ in range(size)] for size in sizes]
    if form == "one":
        return feature, {k: [bag[0] if bag else None for bag in v] for k, v in bags.items()}
    if form == "list" and not exact:
        return feature, bags
    separator = feature["separator"] = rng.choice(["|", ";", "::"])
    return feature, {k: [separator.join(map(str, bag)) for bag in v] for k, v in bags.items()}


def random_config(rng, rows):
    """Returns the arguments of train(), and the columns."""
    dim, exact = rng.choice([1, 3, 16, 33]), rng.random() < 0.3
    tables = {
        f"t{i}": {"rows": rng.choice([1, 64, 999]), "dim": dim}
        | {"dtype": rng.choice(["fp32", "fp16", "bf16"]), "max_norm": rng.choice([None, 0.3])}
        for i in range(rng.randint(1, 3))
    }
    numeric = [f"x{i}" for i in range(rng.choice([0, 1, 5]))]
    columns = {"y": [rng.randrange(2) for _ in range(rows)]}
    for name in numeric:
        draw = rng.choice([lambda: rng.gauss(0, 3), lambda: rng.randrange(-3, 9)])
        columns[name] = [None if rng.random() < 0.1 else draw() for _ in range(rows)]
    features = []
    for i, table in enumerate([*tables, *rng.choices(list(tables), k=rng.randint(1, 4))]):
        feature, own = random_feature(rng, f"c{i}", tables[table]["rows"], rows, exact)
        features.append(feature | {"table": table})
        columns |= own
    model = {"bottom": [rng.choice([5, 64]), dim], "top": [rng.choice([64, 131]), 1]}
    if rng.random() < 0.5:
        model |= {"type": "dcnv2", "cross_layers": rng.randint(1, 3), "cross_rank": 35}
    data = {
        "train": "rows.csv",
        "label": "y",
        "numeric": numeric,
        "numeric_transform": rng.choice(["none", "log1p", "standardize"]),
        "spelling": "exact" if exact else "canonical",
    }
    return {"data": data, "features": features, "tables": tables, "model": model}, columns


@pytest.mark.parametrize("seed", range(12))
def test_a_random_model_scores_every_form_of_its_rows_as_predict_does(seed, tmp_path):
    rng, rows = random.Random(seed), 600
    config, columns = random_config(rng, rows)
    frame = pd.DataFrame(columns)
    frame.to_csv(tmp_path / "rows.csv", index=False)
    run = train(tmp_path, **config, numerics={"products": "rounded" if seed % 2 else "fp32"})
    wanted = predict(run)
    assert len(set(np.frombuffer(wanted, np.float32))) > 1

    alone = shutil.move(run / CHECKPOINT, tmp_path / "alone")
    model = idembed.Model(alone, device=DEVICE, threads=rng.randint(1, 3))
    Path(alone).write_bytes(b"gone")
    table = pa.table(columns)
    forms = {
        "lists": columns,
        "pandas": frame[rng.sample(list(frame), len(columns))],
        "nullable": frame.convert_dtypes(),
        "numpy": {name: frame[name].to_numpy() for name in frame},
        "text": text_columns(tmp_path / "rows.csv"),
        "arrow": pa.concat_tables([table[:0], table[:13], table[13:]]),
        "from arrow": table.to_pandas(),
        "arrow columns": dict(zip(table.column_names, table.columns, strict=True)),
    }
    for name, form in forms.items():
        assert model.predict(form).tobytes() == wanted, name
    for row in rng.sample(range(rows), 20):
        one = model.predict({name: values[row : row + 1] for name, values in columns.items()})
        assert one.tobytes() == wanted[4 * row : 4 * row + 4]


def test_a_released_run_predicts_what_it_did():
    old = FIXTURES / "run-1"
    model = idembed.Model(old / "stopped")
    assert (model.columns, model.step) == (("price", "country", "member", "tags"), 3)
    got = model.predict(text_columns(old / "samples.csv"))
    assert got.dtype == np.float32
    assert got.tobytes() == as_bytes((old / "predictions.txt").read_text())


@pytest.mark.parametrize("name", ["checkpoint-1", "checkpoint-1-short", "checkpoint-2"])
def test_released_checkpoints_of_synthetic_data_read_text(name, tmp_path):
    yaml = pytest.importorskip("yaml")
    rows = pd.DataFrame(
        {"x": [0.5, -3, None], "item": ["NA|b", "", "7.0"], "tag": ["a", "b|c", ""]}
        | {"w": ["2", "0.3|-1", ""]}
    )
    rows.to_csv(tmp_path / "rows.csv", index=False)
    config = yaml.safe_load((FIXTURES / name / "config.yaml").read_text())
    kept = {key: value for key, value in config["data"].items() if key.startswith("numeric")}
    config["data"] = kept | {"train": "rows.csv", "label": "y"}
    for feature in config["features"]:
        del feature["bag"]
        feature["column"] = feature["table"]
    (tmp_path / "config.yaml").write_text(json.dumps(config))
    wanted = predict(tmp_path / "config.yaml", FIXTURES / name / CHECKPOINT)
    assert idembed.Model(FIXTURES / name).predict(rows).tobytes() == wanted


@pytest.mark.parametrize(
    "model",
    [
        {"type": "mlp", "experts": 2, "dropout": 0.2, "layer_norm": True, "top": [6, 1]},
        {"type": "deepfm", "top": [6, 1]},
    ],
)
def test_keyed_tables_histories_and_several_tasks(model, tmp_path):
    """Most ids of the new rows are unknown, one table is empty, and histories pass max_length."""
    rng = random.Random(1)

    def rows(count, ids):
        draw = lambda: rng.choice([rng.randrange(ids) - 3, f"i{rng.randrange(ids)}"])  # noqa: E731
        return pd.DataFrame(
            {
                "y": rng.randrange(2),
                "seconds": rng.uniform(0, 90),
                "x": rng.random(),
                "item": str(draw()),
                "seen": "|".join(str(draw()) for _ in range(rng.randrange(7))),
            }
            for _ in range(count)
        )

    rows(250, 40).to_csv(tmp_path / "train.csv", index=False)
    new = rows(700, 100).drop(columns=["y", "seconds"])
    new.to_csv(tmp_path / "new.csv", index=False)
    tables = {
        "t": {"dim": 4, "dtype": "bf16", "max_norm": 0.02},
        "fixed": {"rows": 7, "dim": 2},
        "empty": {"dim": 3, "admit_after": 10**6},
    }
    features = [
        {"column": "item"},
        {"column": "seen", "pooling": "attention", "query": "item", "max_length": 4},
        {"column": "seen", "pooling": "mean"},
        {"column": "seen", "pooling": "max"},
        {"column": "seen", "table": "fixed"},
        {"column": "seen", "table": "empty"},
    ]
    tasks = [{"label": "y"}, {"label": "seconds", "loss": "mse", "weight": 0.1}]
    data = {"train": "train.csv", "numeric": ["x"]}
    run = train(tmp_path, data, features, tables, model, tasks=tasks)
    _, *lines = program("predict", run, "--data", tmp_path / "new.csv", "--device=cpu").split()
    wanted = as_bytes(" ".join(lines).replace(",", " "))
    scorer = idembed.Model(run / CHECKPOINT, device=DEVICE, threads=2)
    assert scorer.tasks == ("y", "seconds")
    assert scorer.predict(new).shape == (700, 2)
    assert scorer.predict(new).tobytes() == scorer.predict(pa.table(new)).tobytes() == wanted


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    """A model on which nearly any two ids, and any two numbers, give different results."""
    folder = tmp_path_factory.mktemp("model")
    (folder / "rows.csv").write_text("y,x,id,raw,ids,w\n0,1,a,a,a,1\n1,2,b,b,b,1\n")
    features = [
        {"column": "id"},
        {"column": "raw", "spelling": "exact"},
        {"column": "ids", "weights": "w"},
    ]
    data = {"train": "rows.csv", "label": "y", "numeric": ["x"]}
    tables = {"t": {"rows": 9973, "dim": 16}}
    return train(
        folder, data, features, tables, {"type": "dcnv2", "cross_layers": 1, "cross_rank": 2}
    )


@pytest.fixture(scope="module")
def model(run):
    return idembed.Model(run)


def filled(**given):
    rows = len(next(iter(given.values())))
    usual = {"x": 0.5, "id": "a", "raw": "b", "ids": "c", "w": 2}
    return {name: [value] * rows for name, value in usual.items()} | given


@pytest.mark.parametrize(
    ("column", "groups"),
    [
        (
            "id",
            [
                [7, 7.0, "7", " 7.0 ", [7], ("7", None), np.int8(7), np.float32(7), b"7"],
                [None, float("nan"), pd.NA, pd.NaT, "", "NA", [], [None], np.float32("nan")],
                [True, "true", np.True_, [True]],
                [["a", "b"], "a|b", "['a', 'b']", np.array(["a", "b"])],
                [["a|b"], "['a|b']"],
                ["a\nb", "a\r\nb", "a\rb\r"],
                [2**64 + 1, "18446744073709551617"],
                [datetime.date(2024, 5, 31), "2024-05-31"],
                [0.1, np.float32(0.1), "1e-01", decimal.Decimal("0.1")],
            ],
        ),
        ("raw", [[None, float("nan"), "", []], ["NA"], [True, "True"], ["true"], [[1, 2], "1|2"]]),
        ("x", [[1234, 1234.0, "1234", "$1,234.00"], [None, "n/a", 0, -0.0], [0.12, "12%"]]),
    ],
)
def test_one_value_has_one_score_however_it_is_given(model, column, groups):
    alone = [[model.predict(filled(**{column: [value]}))[0] for value in group] for group in groups]
    assert [len(set(scores)) for scores in alone] == [1] * len(groups)
    assert len({scores[0] for scores in alone}) == len(groups)
    mixed = model.predict(filled(**{column: [value for group in groups for value in group]}))
    assert mixed.tolist() == [score for scores in alone for score in scores]


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_a_real_id_is_the_text_that_python_writes(model, dtype):
    rng = np.random.default_rng(1)
    unsigned = np.dtype(f"u{np.dtype(dtype).itemsize}")
    limits = np.finfo(dtype)
    values = np.concatenate(
        [
            rng.integers(0, np.iinfo(unsigned).max, 1000, unsigned).view(dtype),
            (rng.integers(-999, 999, 1000) * 10.0 ** rng.integers(-9, 19, 1000)).astype(dtype),
            np.ldexp(dtype(1), np.arange(limits.minexp - limits.nmant, limits.maxexp)),
            np.array([0.0, -0.0, np.inf, -np.inf], dtype),
        ]
    )
    values = values[~np.isnan(values)]
    texts = [repr(float(str(value))) for value in values]
    assert model.predict(filled(raw=values)).tolist() == model.predict(filled(raw=texts)).tolist()


def test_a_number_halfway_between_two_floats_rounds_as_its_text_does(model):
    low = np.geomspace(10, 2000, 5000).astype(np.float32)
    halfway = (low.astype(np.float64) + np.nextafter(low, np.float32(np.inf))) / 2
    texts = [repr(value) for value in halfway.tolist()]
    for column in "x", "w":
        got = model.predict(filled(**{column: halfway})).tolist()
        assert got == model.predict(filled(**{column: texts})).tolist()
        assert got != model.predict(filled(**{column: halfway.astype(np.float32)})).tolist()


def test_text_with_two_readings_follows_its_column_as_in_a_file(run, model, tmp_path):
    rows = filled(x=["2,5", "1.234"], id=["rock,pop", "a|b"])
    pd.DataFrame(rows).to_csv(tmp_path / "rows.csv", index=False)
    assert model.predict(rows).tobytes() == predict(run, "--data", tmp_path / "rows.csv")
    assert model.predict(rows)[1] == model.predict(filled(x=[1234], id=["a|b"]))[0]
    assert model.predict(filled(x=["1.234"])) == model.predict(filled(x=[1.234]))


LONG = "more than twelve bytes"
DAYS = [datetime.date(2024, 5, 31), None, datetime.date(1969, 12, 31)]
AMOUNTS = [decimal.Decimal("-0.05"), None, decimal.Decimal("1234567.80")]


@pytest.mark.parametrize(
    ("values", "types"),
    [
        (["a", None, LONG, ""], [pa.string(), pa.large_string(), pa.string_view(), pa.binary()]),
        (["a", None, "b", "a"], [pa.dictionary(pa.uint8(), pa.string())]),
        ([-100, None, 5], [pa.int8(), pa.int16(), pa.int32(), pa.float32(), pa.float16()]),
        ([200, None, 5], [pa.uint8(), pa.uint16(), pa.uint32()]),
        ([2**64 - 1, None], [pa.uint64()]),
        ([-(2**63), None], [pa.int64()]),
        ([True, None, False], [pa.bool_()]),
        ([None, None], [pa.null()]),
        (DAYS, [pa.date32()]),
        (AMOUNTS, [pa.decimal32(9, 2), pa.decimal64(12, 2), pa.decimal128(30, 2)]),
        ([decimal.Decimal(-(10**37)), None], [pa.decimal128(38, 0)]),
        (
            [[1, None, 2], None, [], [3]],
            [
                make(pa.int32())
                for make in (pa.list_, pa.large_list, pa.list_view, pa.large_list_view)
            ],
        ),
        ([[1, 2], None, [3, 4]], [pa.list_(pa.int64(), 2)]),
        ([["a", LONG], ["a"]], [pa.list_(pa.dictionary(pa.int32(), pa.string()))]),
    ],
)
def test_every_arrow_layout_has_the_values_that_python_sees(model, values, types):
    values = values * 5
    texts = [value if isinstance(value, list | None) else str(value) for value in values]
    wanted = model.predict(filled(id=texts))
    for kind in types:
        table = pa.table(filled(id=pa.array(values, kind)) | {"other": [{"a": 1}] * len(values)})
        assert model.predict(table).tobytes() == wanted.tobytes(), kind
        assert model.predict(table[3:].to_batches()[0]).tobytes() == wanted[3:].tobytes(), kind


def test_numpy_and_pandas_columns_of_other_kinds(run, model, tmp_path):
    days = pd.to_datetime(pd.Series(DAYS))
    rows = pd.DataFrame(filled(id=days, raw=pd.Categorical(["b", None, "a"])))
    rows["x"] = np.array([1, 2, 3], np.int16)
    rows.columns = [name.upper() for name in rows]
    rows.to_csv(tmp_path / "rows.csv", index=False)
    assert model.predict(rows).tobytes() == predict(run, "--data", tmp_path / "rows.csv")
    matrix = np.arange(1, 13, dtype=">i4").reshape(3, 4)[:, ::2]
    wanted = model.predict(filled(ids=matrix.tolist(), w=(matrix / 7).tolist(), x=[1, None, 3]))
    masked = np.ma.array([1, 2, 3], mask=[False, True, False])
    assert model.predict(filled(ids=matrix, w=matrix / 7, x=masked)).tobytes() == wanted.tobytes()
    assert model.predict(filled(x=[])).shape == (0,)


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        (filled(x=[1, "many"]), "row 1, column 'x': 'many' is not a number"),
        (filled(x=[1, 1e39]), "row 1, column 'x': '1e+39' is too large for fp32"),
        (filled(x=[float("inf")]), "row 0, column 'x': 'inf' is not finite"),
        (filled(x=[[1]]), "row 0, column 'x': '[...]' is a list"),
        (filled(id=["a", "rock,pop"]), "row 1, column 'id': 'rock,pop' looks like a list"),
        (filled(id=[1.2345678901234568e17]), "is an id of 18 digits rounded"),
        (filled(id=["a", b"\xe9"]), "row 1, column 'id': the text is not UTF-8"),
        (filled(id=["a\0b"]), "column 'id': 'a\\x00b' has a NUL"),
        (filled(id=[[[1]]]), "column 'id' has a list where"),
        (filled(ids=[[1, 2]], w=[[1.0]]), "row 0, column 'w': '[...]' does not have one weight"),
        (filled(ids=[[1, 2]], w=[[1.0, None]]), "column 'w': 'None' is not a finite weight"),
        (filled(x=[1]) | {"id": "a"}, "column 'id' is of type str; give a list"),
        (filled(x=[1]) | {"id": 7}, "column 'id' is of type int; give a list"),
        (filled(x=[1]) | {"id": [1, 2]}, "column 'id' has 2 rows, but 'x' has 1"),
        ({"xx": [1]}, "there is no column 'x'; the nearest unused one is 'xx'"),
        (pa.table(filled(id=[[[1]]])), "row 0, column 'id': '[...]' is a list"),
        (pa.table(filled(id=[datetime.time(1)])), "column 'id' has the Arrow type 'ttu', a time"),
        (
            pa.concat_tables([pa.table(filled(x=["1", "2"])), pa.table(filled(x=["3", "?"]))]),
            "row 3, column 'x'",
        ),
    ],
)
def test_a_bad_value_is_named(model, rows, message):
    with pytest.raises(idembed.DataError) as refusal:
        model.predict(rows)
    assert message in str(refusal.value)


def test_other_failures(model):
    with pytest.raises(idembed.NumericError, match="row 1: the prediction is not finite"):
        model.predict(filled(x=[1, 3e38], w=[1, 3e38]))
    with pytest.raises(idembed.InvalidError, match="cannot score a list"):
        model.predict([{"x": 1}])
    with pytest.raises(TypeError, match="pass its path"):
        pickle.dumps(model)

    def failing():
        yield pa.record_batch(filled(x=[1]))
        raise OSError("the disk is gone")

    stream = pa.RecordBatchReader.from_batches(pa.record_batch(filled(x=[1])).schema, failing())
    with pytest.raises(idembed.DataError, match="the disk is gone"):
        model.predict(stream)


def test_arrow_gets_its_memory_back(model):
    before = pa.total_allocated_bytes()
    model.predict(pa.table(filled(x=[1.0] * 100)))
    with pytest.raises(idembed.DataError):
        model.predict(pa.table(filled(x=["?"] * 100)))
    assert pa.total_allocated_bytes() == before


def test_threads_share_a_model(model):
    rows = [filled(x=np.arange(size) / 99, id=range(size)) for size in (1, 3, 700, 40) * 6]
    wanted = [model.predict(each).tobytes() for each in rows]
    with concurrent.futures.ThreadPoolExecutor(8) as pool:
        assert [got.tobytes() for got in pool.map(model.predict, rows)] == wanted


def test_it_needs_no_pyarrow_or_torch_and_survives_a_fork(run, model):
    rows = filled(id=[[str(i), "a"] for i in range(1000)])
    script = """
import json, os, sys
sys.modules["pyarrow"] = sys.modules["torch"] = None
import idembed, pandas
model, rows = idembed.Model(sys.argv[1], threads=3), pandas.DataFrame(json.load(sys.stdin))
model.predict(rows)
if os.fork() == 0:
    scores = model.predict(rows)
    del model
    sys.stdout.write(scores.tobytes().hex())
else:
    sys.exit(os.waitstatus_to_exitcode(os.wait()[1]))
"""
    command = [sys.executable, "-c", script, run]
    printed = subprocess.check_output(command, input=json.dumps(rows), text=True, timeout=120)
    assert printed == model.predict(rows).tobytes().hex()


def criteo_rows(rng):
    rows = {"label": rng.integers(0, 2, 50)}
    rows |= {f"I{i}": rng.integers(0, 99, 50) for i in range(1, 14)}
    return pd.DataFrame(rows | {f"C{i}": rng.integers(0, 2**31, 50) for i in range(1, 27)})


@pytest.mark.parametrize("ids", ["hash", "mod"])
def test_criteo_text_has_hexadecimal_ids(ids, tmp_path):
    rows = criteo_rows(np.random.default_rng(3))
    numbers = rows.copy()
    for name in rows.columns[14:]:
        rows[name] = rows[name].map("{:08x}".format)
    rows.to_csv(tmp_path / "rows.tsv", sep="\t", header=False, index=False)
    data = {"format": "criteo", "train": "rows.tsv", "numeric": ["I1", "I2"]}
    run = train(tmp_path, data, [{"column": name, "ids": ids} for name in ("C1", "C26")])
    wanted = predict(run)
    assert idembed.Model(run).predict(rows).tobytes() == wanted

    (run / "run.json").unlink()
    assert idembed.Model(run, format="criteo").predict(rows).tobytes() == wanted
    if ids == "hash":
        assert idembed.Model(run).predict(rows).tobytes() == wanted
    with pytest.raises(idembed.InvalidError, match="set the option format"):
        idembed.Model(run).predict(numbers)


def test_torchrec_files_have_ids_that_are_not_hashed_again(tmp_path):
    rows = criteo_rows(np.random.default_rng(4))
    for part, columns in {
        "labels": slice(1),
        "dense": slice(1, 14),
        "sparse": slice(14, 40),
    }.items():
        values = rows.iloc[:, columns].to_numpy(np.float32 if part == "dense" else np.int32)
        np.save(tmp_path / f"day_0_{part}.npy", np.ascontiguousarray(values))
    data = {"format": "torchrec", "train": "day_0_dense.npy", "numeric": ["I1", "I13"]}
    run = train(tmp_path, data, [{"column": "C1"}, {"column": "C26"}])
    assert idembed.Model(run).predict(rows).tobytes() == predict(run)


def with_metadata(content, change):
    length = struct.unpack("<Q", content[:8])[0]
    header = json.loads(content[8 : 8 + length])
    header["__metadata__"]["header_checksum"] = "none"
    change(header["__metadata__"])
    text = json.dumps(header).encode()
    return struct.pack("<Q", len(text)) + text + content[8 + length :]


def with_config(content, old, new):
    return with_metadata(content, lambda m: m.update(config=m["config"].replace(old, new)))


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda content: content[:-5], "truncated"),
        (lambda content: b"", CHECKPOINT),
        (lambda content: content[:9000] + b"\1\2" + content[9002:], "checksum"),
        (lambda content: content.replace(b"9973,", b"9972,", 1), "checksum"),
        (lambda content: with_metadata(content, lambda m: m.pop("config")), "lacks the config"),
        (lambda content: with_metadata(content, lambda m: m.update(numerics_version="9")), "'9'"),
        (lambda content: with_config(content, "9973", "99730000000"), "too short"),
        (lambda content: with_config(content, "9973", "9972"), "tables.t.weight"),
        (lambda content: with_config(content, "dcnv2", "dcnv9"), "of a later idembed"),
    ],
)
def test_a_damaged_checkpoint_is_refused(run, damage, message, tmp_path):
    (tmp_path / CHECKPOINT).write_bytes(damage((run / CHECKPOINT).read_bytes()))
    with pytest.raises(idembed.DataError, match=message):
        idembed.Model(tmp_path)


def test_a_missing_checkpoint_is_refused(tmp_path):
    with pytest.raises(idembed.DataError, match="No such file"):
        idembed.Model(tmp_path)
