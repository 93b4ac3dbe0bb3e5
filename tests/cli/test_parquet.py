"""Parquet, as pandas, Polars and DuckDB write it, gives what the CSV of the same samples gives."""

import csv
import datetime
import decimal
import gzip
import io
import os
import re
import shutil
import uuid

import numpy as np
import pytest
from program import BUILD, PROGRAM, expect_error, output, result_bytes, run, train, try_train

if not (BUILD / "libidembed_parquet.so").exists():
    pytest.skip("this build has no Parquet; see IDM_PYARROW", allow_module_level=True)

import duckdb
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq

ROWS = 9000  # more than one batch of the reader

CONFIG = """
data:
  train: samples.csv
  label: click
  numeric: [wide, narrow, count, price, grouped]
  numeric_transform: standardize
  test_fraction: 0.2
  split_by: [user, day, history, narrow]
tables:
  user: {rows: 1009, dim: 4}
  item: {rows: 300, dim: 4}
  word: {rows: 101, dim: 4}
features:
  - {column: user, table: user}
  - {column: huge, table: user}
  - {column: huge, table: item, ids: mod}
  - {column: signed, table: item, ids: mod}
  - {column: signed, table: word}
  - {column: item, table: item, ids: index}
  - {column: history, table: item, ids: index, weights: ratings}
  - {column: history, table: user, max_length: 2}
  - {column: tags, table: word}
  - {column: text, table: word}
  - {column: code, table: user}
  - {column: kind, table: word, spelling: exact}
  - {column: flag, table: word}
  - {column: day, table: word, separator: "-"}
  - {column: price, table: word}
  - {column: wide, table: word}
model: {bottom: [4], top: [1]}
optimizer:
  tables: {type: sgd, lr: 0.1}
  dense: {type: sgd, lr: 0.1}
train: {batch: 2048, epochs: 1}
"""
PARQUET = ["--set", "data.format=parquet"]


def draw_samples():
    draw = np.random.default_rng(1)

    def pick(values, arrow_type=None):
        return pa.array([values[i] for i in draw.integers(len(values), size=ROWS)], arrow_type)

    def gaps(values):
        return pa.array(values, mask=draw.random(ROWS) < 0.1)

    history = [draw.integers(300, size=n).tolist() for n in draw.integers(4, size=ROWS)]
    history[7] = list(range(300))
    words = ["Drama", "NA", " padded ", "a|b", "12.0", "1e+05", "TRUE", "Köln", "O'Hare", "007", ""]
    cents = [None, *(decimal.Decimal(int(n)).scaleb(-2) for n in draw.integers(-999, 9999, 50))]
    return pa.table(
        {
            "click": draw.random(ROWS) < 0.3,
            "wide": gaps(draw.normal(size=ROWS) * 10.0 ** draw.integers(-7, 5, ROWS)),
            "narrow": gaps(draw.normal(size=ROWS).astype(np.float32)),
            "count": gaps(draw.integers(-100, 100, ROWS, np.int8)),
            "price": pick(cents, pa.decimal128(9, 2)),
            "grouped": pa.array(["1,234.5", *pick(["1,234", "2.5", None]).to_pylist()[1:]]),
            "user": gaps((10 ** draw.uniform(0, 12, ROWS)).astype(np.int64)),
            "huge": draw.integers(2**64, size=ROWS, dtype=np.uint64),
            "signed": draw.integers(-50, 50, ROWS, np.int32),
            "item": gaps(draw.integers(300, size=ROWS, dtype=np.uint16)),
            "history": history,
            "ratings": [draw.uniform(0, 2, len(ids)).tolist() for ids in history],
            "tags": pick([None, [], ["a b", "c|d"], ["NA", None, "O'Hare", "7.0"], ["Comedy"]]),
            "text": pick([None, *words]),
            "code": gaps([f"{n:08x}" for n in draw.integers(2**32, size=ROWS)]),
            "kind": pick(["NA", "None", "True", "other"]).dictionary_encode(),
            "flag": gaps(draw.random(ROWS) < 0.5),
            "day": pick([datetime.date(2024, 2, day) for day in range(1, 30)]),
        }
    )


SAMPLES = draw_samples()


def write_csv(samples, path):
    """pandas holds the integers of a column with gaps as floats, and writes 12.0 for 12."""
    frame = samples.to_pandas()
    for name in samples.column_names:
        if pa.types.is_list(samples[name].type):
            frame[name] = samples[name].to_pylist()
    frame.to_csv(path, index=False)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """Has the config, the samples as CSV and as Parquet, and a run on the CSV file."""
    folder = tmp_path_factory.mktemp("parquet")
    (folder / "config.yaml").write_text(CONFIG)
    write_csv(SAMPLES, folder / "samples.csv")
    pq.write_table(SAMPLES, folder / "samples.parquet", row_group_size=1500)
    train(folder / "config.yaml", folder / "run")
    return folder


def on(path):
    return [*PARQUET, "--set", f"data.train={path}"]


def digest(config, out, *options, **how):
    """That of the samples which `prepare` writes."""
    result = run("prepare", config, "--out", out / "prepared", "--overwrite", *options, **how)
    assert set(result.statuses) == {0}, result.err
    return re.search(r"data digest (\w+)", result.out + result.err)[1]


@pytest.fixture(scope="module")
def csv_digest(folder):
    return digest(folder / "config.yaml", folder)


WRITERS = {
    "pandas": lambda path: SAMPLES.to_pandas().to_parquet(path),
    "polars": lambda path: pl.from_arrow(SAMPLES).write_parquet(path, row_group_size=700),
    "duckdb": lambda path: duckdb.from_arrow(SAMPLES).write_parquet(str(path), row_group_size=2048),
}


@pytest.mark.parametrize("writer", WRITERS)
def test_each_writers_file_trains_to_the_bytes_of_csv(folder, tmp_path, writer):
    path = tmp_path / "samples.parquet"
    WRITERS[writer](path)
    for ranks, threads in ((0, 3), (3, 1)):
        out = tmp_path / f"run-{ranks}"
        train(folder / "config.yaml", out, *on(path), "--threads", threads, ranks=ranks)
        assert result_bytes(out) == result_bytes(folder / "run")


def cast(**types):
    fields = [field.with_type(types.get(field.name, field.type)) for field in SAMPLES.schema]
    return SAMPLES.cast(pa.schema(fields))


ENCODINGS = {
    "user": "DELTA_BINARY_PACKED",
    "wide": "BYTE_STREAM_SPLIT",
    "code": "DELTA_BYTE_ARRAY",
    "text": "DELTA_LENGTH_BYTE_ARRAY",
}
FORMS = {
    "gzip": (SAMPLES, {"compression": "gzip", "version": "1.0", "write_page_checksum": True}),
    "brotli": (SAMPLES, {"compression": "brotli", "compression_level": 1, "row_group_size": 99}),
    "lz4": (SAMPLES, {"compression": "lz4", "store_decimal_as_integer": True}),
    "dictionaries that fill up": (
        SAMPLES,
        {"compression": "none", "dictionary_pagesize_limit": 3000, "data_page_size": 2000},
    ),
    "pages of version 2": (
        SAMPLES,
        {"data_page_version": "2.0", "use_dictionary": False, "column_encoding": ENCODINGS},
    ),
    "other types": (
        cast(
            click=pa.float32(),
            text=pa.string_view(),
            code=pa.binary(8),
            grouped=pa.large_binary(),
            tags=pa.large_list(pa.large_string()),
            history=pa.list_(pa.int16()),
            price=pa.decimal128(30, 2),
            item=pa.float32(),
        ),
        {"compression": "zstd", "use_compliant_nested_type": False},
    ),
}


@pytest.mark.parametrize("form", FORMS)
def test_types_encodings_and_compressions_do_not_matter(folder, csv_digest, tmp_path, form):
    samples, options = FORMS[form]
    pq.write_table(samples, tmp_path / "form", **options)
    assert digest(folder / "config.yaml", tmp_path, *on(tmp_path / "form")) == csv_digest


def test_keyed_ids_tasks_weights_and_groups_are_those_of_csv(folder, tmp_path):
    config = re.sub(r"rows: 10\d+, ", "", CONFIG).replace("  label: click\n", "  group: code\n")
    config = config.replace("wide, narrow, count", "wide").replace(
        "data:", "data:\n  weight: item\n  validation_fraction: 0.1"
    )
    config += "tasks: [{label: click}, {label: narrow, loss: mse}, {label: count, positive: '>3'}]"
    (tmp_path / "config.yaml").write_text(config)
    samples = SAMPLES.filter(SAMPLES["item"].is_valid())
    write_csv(samples, tmp_path / "samples.csv")
    pq.write_table(samples, tmp_path / "samples.parquet", row_group_size=3000)
    train(tmp_path / "config.yaml", tmp_path / "csv")
    train(tmp_path / "config.yaml", tmp_path / "run", *on(tmp_path / "samples.parquet"), ranks=2)
    assert result_bytes(tmp_path / "run") == result_bytes(tmp_path / "csv")


def test_a_folder_as_spark_writes_it(folder, tmp_path):
    """Parts differ in the order of their columns, and a partition's folder stands for a column."""
    parts, root = [], tmp_path / "export"
    values = {"K%C3%B6ln%2F1": "Köln/1", "__HIVE_DEFAULT_PARTITION__": None, "b": "b"}
    for i, (name, value) in enumerate(values.items()):
        (root / f"{i}" / f"text={name}").mkdir(parents=True)
        for number in (2, 10):
            part = SAMPLES.slice(500 * len(parts), 500).drop_columns("text")
            path = root / f"{i}" / f"text={name}" / f"part-{number}.snappy.parquet"
            stored = part.select(part.column_names[:: 1 if number == 2 else -1])
            pq.write_table(stored, path, row_group_size=200, flavor="spark")
            path.with_name(f".{path.name}.crc").write_bytes(b"crc")
            parts.append(part.append_column("text", pa.array([value] * 500, pa.string())))
    (root / "_SUCCESS").touch()
    pq.write_table(pa.table({"other": pa.array([], pa.int8())}), root / "no-rows.parquet")
    write_csv(pa.concat_tables(parts), tmp_path / "all.csv")

    def of(path, rows, *options, **how):
        entry = f"data.train={{path: '{path}', rows: {rows}}}" if rows else f"data.train={path}"
        return digest(folder / "config.yaml", tmp_path, "--set", entry, *options, **how)

    assert of(root, None, *PARQUET) == of(tmp_path / "all.csv", None)
    picked = of(root / "*" / "*" / "*.parquet", [650, 2301], *PARQUET, ranks=3)
    assert picked == of(tmp_path / "all.csv", [650, 2301])
    (root / "_delta_log").mkdir()
    result = try_train(folder / "config.yaml", tmp_path / "run", *on(root))
    expect_error(result, 0, 2, "export: is a Delta Lake table")


def test_each_rank_reads_only_its_own_groups_of_the_needed_columns(folder, tmp_path):
    def bytes_read(path):
        options = ["--out", tmp_path / "run", "--overwrite", *on(path)]
        count = "trap 'grep rchar /proc/$$/io' EXIT"
        text = output("train", folder / "config.yaml", *options, ranks=3, before=count)
        return sorted(map(int, re.findall(r"rchar: (\d+)", text)))

    many = pa.concat_tables([SAMPLES] * 6)
    plain = {"compression": "none", "use_dictionary": False, "row_group_size": ROWS}
    pq.write_table(many, tmp_path / "needed", **plain)
    pq.write_table(
        many.append_column("unused", [["x" * 200] * len(many)]), tmp_path / "wide", **plain
    )
    pq.write_table(SAMPLES.slice(0, 99), tmp_path / "tiny")
    size = (tmp_path / "needed").stat().st_size
    for read, idle in zip(
        bytes_read(tmp_path / "wide"), bytes_read(tmp_path / "tiny"), strict=True
    ):
        assert size / 4 < read - idle < size * 0.6  # two groups of six, and the file's first rows


def test_rank_0_reads_what_only_it_can_see(folder, csv_digest, tmp_path):
    (tmp_path / "elsewhere").mkdir()
    shutil.copy(folder / "samples.parquet", tmp_path)
    place = f'cd {tmp_path}; [ "${{OMPI_COMM_WORLD_RANK:-$PMI_RANK}}" = 0 ] || cd elsewhere'
    options = on("samples.parquet")
    assert digest(folder / "config.yaml", tmp_path, *options, ranks=2, before=place) == csv_digest


def test_eval_and_predict_take_parquet(folder, tmp_path):
    moment = datetime.datetime(1969, 12, 31, 23, 59, 58)
    kept = {
        "seconds": pa.array([moment], pa.timestamp("ms")),
        "micros": pa.array([moment.replace(microsecond=250000)], pa.timestamp("us", "UTC")),
        "nanos": pa.array([1717149600_000000001], pa.timestamp("ns")),
        "clock": pa.array([moment.time()], pa.time32("ms")),
        "uuid": pa.array([uuid.UUID(int=2**127 + 10).bytes], pa.uuid()),
        "half": pa.array(np.array([0.25], np.float16)),
        "note": pa.array(['say "a,b"\r\n']),
        "nothing": pa.nulls(1),
    }
    samples = SAMPLES.drop_columns("click")
    for name, value in kept.items():
        samples = samples.append_column(name, pa.concat_arrays([value] * ROWS))
    pq.write_table(samples, tmp_path / "new.parquet", row_group_size=4000)
    names = ["huge", "wide", "narrow", "price", "day", "history", "tags"]
    keep = [word for name in names for word in ("--keep", name)]
    more = [word for name in kept for word in ("--keep", name)]

    def predict(*options, **how):
        return list(csv.reader(io.StringIO(output("predict", folder / "run", *options, **how))))

    expected = predict("--data", folder / "samples.csv", *keep)
    rows = predict("--data", tmp_path / "new.parquet", *keep, *more, ranks=3)
    assert [row[: len(names)] + row[-1:] for row in rows] == expected
    assert rows[-1][len(names) : -1] == [
        "1969-12-31 23:59:58",
        "1969-12-31 23:59:58.250000+00:00",
        "2024-05-31 10:00:00.000000001",
        "23:59:58",
        "80000000-0000-0000-0000-00000000000a",
        "0.25",
        'say "a,b"\n',
        "",
    ]
    figures = output("eval", folder / "run", *on(folder / "samples.parquet"))
    assert figures.replace("samples.parquet", "samples.csv") == output("eval", folder / "run")


def test_given_files_may_be_of_the_other_format(folder, tmp_path):
    text, binary = folder / "samples.csv", folder / "samples.parquet"
    (tmp_path / "parts").mkdir()
    (tmp_path / "parts" / "part-0").write_bytes(binary.read_bytes())
    expected = output("predict", folder / "run", "--data", text)
    for options in [], PARQUET:
        for data in text, binary, tmp_path / "parts":
            assert output("predict", folder / "run", *options, "--data", data) == expected
    # The name leads to the file on rank 0 alone.
    moves = f'cd {folder}; [ "${{OMPI_COMM_WORLD_RANK:-$PMI_RANK}}" = 0 ] || cd {tmp_path}'
    how = {"ranks": 2, "before": moves}
    assert output("predict", folder / "run", "--data", binary.name, **how) == expected
    (tmp_path / "cut.parquet").write_bytes(b"PA")
    result = run("predict", folder / "run", *PARQUET, "--data", tmp_path / "cut.parquet")
    expect_error(result, 0, 2, "cut.parquet", "Parquet")


def test_init_drafts_what_it_does_for_csv(folder, tmp_path):
    config = output("init", folder / "samples.parquet", "--label", "click")
    expected = output("init", folder / "samples.csv", "--label", "click")

    def settings(text):
        return re.sub(r" *#.*", "", text).replace("parquet", "csv").split()

    assert settings(config) == settings(expected)

    frame = SAMPLES.slice(0, 2000).select(["click", "item", "narrow"]).to_pandas()
    frame = frame.assign(image=b"\x89PNG", place=[{"x": 1}] * len(frame)).sample(frac=1)
    frame.assign(part=frame.index % 2).to_parquet(
        tmp_path / "odd", partition_cols=["part"], index=True
    )
    output("init", tmp_path / "odd", "--label", "click", "--out", tmp_path / "odd.yaml")
    text = (tmp_path / "odd.yaml").read_text()
    for reason in (
        "image: holds bytes",
        "place: holds records",
        "is pandas' index",
        "column: part",
    ):
        assert reason in text
    train(tmp_path / "odd.yaml", tmp_path / "run", "--set", "train.epochs=1")
    expect_error(run("init", tmp_path / "odd", "--label", "clik"), 0, 2, "the nearest is 'click'")
    result = run("init", tmp_path / "odd", "--label", "click", "--separator", ";")
    expect_error(result, 0, 2, "--separator", "Parquet")


def replaced(name, values):
    return SAMPLES.set_column(SAMPLES.column_names.index(name), name, pa.array(values))


@pytest.mark.parametrize(
    ("samples", "ranks", "message"),
    [
        (SAMPLES.drop_columns("day").append_column("days", SAMPLES["day"]), 0, "nearest is 'days'"),
        (replaced("user", [{"id": 1}] * ROWS), 0, "column 'user' holds records"),
        (replaced("tags", [[[1]]] * ROWS), 0, "column 'tags' holds lists of lists"),
        (replaced("wide", [[1.0]] * ROWS), 0, "row 1: column 2 (wide): '[...]' is a list"),
        (replaced("wide", [1e300] * ROWS), 0, "row 1: column 2 (wide): '1e+300' is too large"),
        (replaced("click", [1, None] * (ROWS // 2)), 0, "row 2: column 1 (click): '' is a missing"),
        (replaced("ratings", [[]] * ROWS), 0, "does not have one weight for each id"),
        (replaced("item", np.arange(ROWS) // 15), 3, "row 4501: column 10 (item): '300' is out of"),
        (replaced("click", [0] + [1] * (ROWS - 2) + [-1]), 3, "0 in row 1 and -1 in row 9000"),
    ],
)
def test_a_fault_is_named_with_its_place(folder, tmp_path, samples, ranks, message):
    pq.write_table(samples, tmp_path / "bad.parquet", row_group_size=1000)
    options = on(tmp_path / "bad.parquet")
    result = try_train(folder / "config.yaml", tmp_path / "run", *options, ranks=ranks)
    expect_error(result, ranks, 2, "bad.parquet: ", message)


def test_damage_that_one_rank_meets_stops_all(folder, tmp_path):
    path = tmp_path / "damaged.parquet"
    pq.write_table(SAMPLES, path, row_group_size=3000, write_page_checksum=True, compression="none")
    content = bytearray(path.read_bytes())
    content[pq.read_metadata(path).row_group(2).column(1).data_page_offset - 100] ^= 1
    path.write_bytes(content)
    result = try_train(folder / "config.yaml", tmp_path / "run", *on(path), ranks=3)
    expect_error(result, 3, 2, "damaged.parquet: ", "damaged: column 'wide'", "CRC")
    path.write_bytes(content[: len(content) // 2])
    result = try_train(folder / "config.yaml", tmp_path / "run", *on(path), ranks=3)
    expect_error(result, 3, 2, "damaged.parquet: the Parquet file is truncated")


def test_a_file_of_the_other_format_says_so(folder, tmp_path):
    def refused(*options):
        return try_train(folder / "config.yaml", tmp_path / "run", *options)

    result = refused("--set", f"data.train={folder / 'samples.parquet'}")
    expect_error(result, 0, 2, "samples.parquet", "is a Parquet file; set data.format to parquet")
    expect_error(refused(*PARQUET), 0, 2, "samples.csv", "looks like text; set data.format to csv")
    (tmp_path / "zipped").write_bytes(gzip.compress(b"click\n1\n"))
    expect_error(refused(*on(tmp_path / "zipped")), 0, 2, "zipped: is compressed as a whole")
    os.mkfifo(tmp_path / "pipe")
    expect_error(refused(*on(tmp_path / "pipe")), 0, 2, "pipe: is not a regular file")


def test_without_the_module_only_parquet_fails(folder, tmp_path):
    (tmp_path / "libidembed_parquet.so").touch()
    hidden = {"env": {"LD_LIBRARY_PATH": str(tmp_path)}}
    options = on(folder / "samples.parquet")
    result = try_train(folder / "config.yaml", tmp_path / "run", *options, **hidden)
    expect_error(result, 0, 2, "samples.parquet: Parquet needs", "pip install pyarrow")
    assert b"libarrow" not in PROGRAM.read_bytes()
