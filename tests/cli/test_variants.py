"""Files as people save them give the clean file's checkpoint, or a message with place and cause."""

import ctypes
import gzip
import random
from collections.abc import Callable
from dataclasses import dataclass, replace

import pytest
from program import expect_error, train, try_train

MODEL = """
tables: {words: {rows: 1009, dim: 2}, items: {rows: 50, dim: 2}}
model: {bottom: [2], top: [4, 1]}
optimizer: {tables: {type: sgd, lr: 0.1}, dense: {type: sgd, lr: 0.1}}
train: {batch: 8}
"""
CSV_CONFIG = """
data: {train: data, label: click, numeric: [price], numeric_transform: standardize}
features:
  - {column: user, table: words}
  - {column: place, table: words}
  - {column: item, table: items, ids: index}
  - {column: tags, table: words}
"""
CRITEO_CONFIG = """
data: {format: criteo, train: data, numeric: [I1, I13], numeric_transform: log1p}
features: [{column: C1, table: words}, {column: C26, table: items, ids: mod}]
"""
HEADER = ["click", "price", "user", "place", "item", "tags"]
CLEAN_HEADER = ",".join(HEADER) + "\n"


def make_rows():
    r = random.Random(1)
    places = ["Oslo", "São Paulo", "Paris, Texas", 'the "Rock"', "a;b\tc", "two\nlines", "東京😀"]
    return [
        [
            str(r.randrange(2)),
            "" if i % 5 == 3 else f"{r.uniform(-9, 99):.2f}",
            str(r.randrange(10**6)),
            places[i % len(places)],
            "" if i % 4 == 1 else str(r.randrange(50)),
            "|".join(r.sample("pqrs", i % 3)),
        ]
        for i in range(30)
    ]


ROWS = make_rows()


def zstd(data):
    out = ctypes.create_string_buffer(len(data) + 512)
    sizes = ctypes.c_size_t(len(out)), ctypes.c_size_t(len(data))
    length = ctypes.CDLL("libzstd.so.1").ZSTD_compress(out, sizes[0], data, sizes[1], 3)
    return out.raw[:length]


def in_two(compress):
    return lambda data: compress(data[:101]) + compress(data[101:])


@dataclass(frozen=True)
class Form:
    separator: str = ","
    quote_all: bool = False
    encoding: str = "utf-8"
    mark: str = ""
    line_end: str = "\n"
    blank_rows: bool = False
    title: str = ""
    padding: str = ""
    spell_name: Callable[[str], str] = str
    missing: str = ""
    labels: tuple[str, str] = ("0", "1")
    id_decimals: str = ""
    trimmed: bool = False
    compress: Callable[[bytes], bytes] = bytes

    def line(self, cells):
        def written(cell):
            if self.quote_all or set(cell) & {self.separator, '"', "\n"}:
                cell = '"' + cell.replace('"', '""') + '"'
            return self.padding + cell + self.padding

        text = self.separator.join(map(written, cells))
        return (text.rstrip(self.separator + " ") if self.trimmed else text) + "\n"

    def saved(self, rows):
        text = self.mark + self.title + self.line(map(self.spell_name, HEADER))
        for number, (click, price, user, place, item, tags) in enumerate(rows):
            user, item = user + self.id_decimals, item and item + self.id_decimals
            cells = [self.labels[int(click)], price or self.missing, user, place, item, tags]
            text += self.line(cells)
            if self.blank_rows:
                text += ["", "\n", self.line([""] * len(HEADER))][number % 3]
        return self.compress(text.replace("\n", self.line_end).encode(self.encoding))


# The forms in one group exclude each other.
GROUPS = [
    {"tabs": {"separator": "\t"}, "semicolons": {"separator": ";"}},
    {"quotes": {"quote_all": True}},
    {
        "bom": {"mark": "\ufeff"},
        "utf-16-le": {"mark": "\ufeff", "encoding": "utf-16-le"},
        "utf-16-be": {"mark": "\ufeff", "encoding": "utf-16-be"},
    },
    {"crlf": {"line_end": "\r\n"}, "cr": {"line_end": "\r"}},
    {"blank-rows": {"blank_rows": True}},
    {"title": {"title": 'Clicks; by "user", May\n\n2024-05-31\n'}},
    {"padded": {"padding": "  "}},
    {"upper-case": {"spell_name": str.upper}, "title-case": {"spell_name": str.title}},
    {word: {"missing": word} for word in ("NA", "NaN", "null")},
    {
        "/".join(labels): {"labels": labels}
        for labels in [("0.0", "1.0"), ("false", "true"), ("FALSE", "True"), ("-1", "1")]
    },
    {"pandas-ids": {"id_decimals": ".0"}},
    {"trimmed": {"trimmed": True}},
    {
        "gzip": {"compress": gzip.compress},
        "gzip-members": {"compress": in_two(gzip.compress)},
        "zstd": {"compress": zstd},
        "zstd-frames": {"compress": in_two(zstd)},
    },
]
VARIANTS = {name: change for group in GROUPS for name, change in group.items()}
CLEAN = Form().saved(ROWS)


def arguments(folder, data, config):
    (folder / "data").write_bytes(data.encode() if isinstance(data, str) else data)
    (folder / "config.yaml").write_text(config + MODEL, encoding="utf-8")
    return folder / "config.yaml", folder / "out", "--device=cpu", "--threads=1", "--overwrite"


def checkpoint(folder, data, *options, config=CSV_CONFIG):
    train(*arguments(folder, data, config), *options)
    return (folder / "out" / "checkpoint.safetensors").read_bytes()


def expect_refusal(folder, data, *parts, config=CSV_CONFIG):
    expect_error(try_train(*arguments(folder, data, config)), 0, 2, *parts)
    assert not (folder / "out" / "checkpoint.safetensors").exists()


@pytest.fixture(scope="module")
def clean(tmp_path_factory):
    return checkpoint(tmp_path_factory.mktemp("clean"), CLEAN)


def test_one_other_cell_gives_another_checkpoint(clean, tmp_path):
    assert checkpoint(tmp_path, CLEAN.replace(b"Oslo", b"oslo", 1)) != clean


@pytest.mark.parametrize("name", VARIANTS)
def test_a_variant_gives_the_clean_checkpoint(name, clean, tmp_path):
    data = Form(**VARIANTS[name]).saved(ROWS)
    assert data != CLEAN
    assert checkpoint(tmp_path, data) == clean


@pytest.mark.parametrize("files", ["day_*", "[day_1, 'day_[2-9]', 'day_??']"])
def test_lists_and_globs_of_files_each_in_a_mix_of_forms(files, clean, tmp_path, monkeypatch):
    r = random.Random(files)
    for day in range(1, 11):
        form = Form()
        for group in GROUPS:
            form = replace(form, **r.choice([{}, *group.values()]))
        (tmp_path / f"day_{day}").write_bytes(form.saved(ROWS[3 * day - 3 : 3 * day]))
    monkeypatch.chdir(tmp_path)
    assert checkpoint(tmp_path, "", f"--set=data.train={files}") == clean


def test_criteo_may_have_a_title_with_or_without_a_header(tmp_path):
    names = ["label", *(f"I{i}" for i in range(1, 14)), *(f"C{i}" for i in range(1, 27))]
    header = "\t".join(names) + "\n"
    samples = "".join("\t".join([str(i % 2), *[str(i)] * 39]) + "\n" for i in range(9))
    title = "Clicks of May" + "\t" * 39 + "\n\n2024-05-31\tby day\n"
    no_titles = {"0\t5\n": "expected a sample", "x" + header: "no column 'label'"}
    for line, cause in no_titles.items():
        expect_refusal(tmp_path, title + line + samples, cause, config=CRITEO_CONFIG)
    want = checkpoint(tmp_path, samples, config=CRITEO_CONFIG)
    for above in (title, title + header):
        assert checkpoint(tmp_path, above + samples, config=CRITEO_CONFIG) == want


AMBIGUOUS = {
    "comma": ("click;price;user;place;item;tags\n1;1,234;u;p;1;\n", "2: column 2 (price)", "1,234"),
    "labels": (CLEAN_HEADER + "0,1,u,p,1,\n-1,1,u,p,1,\n", "3: column 1 (click)", "0 on line 2"),
    "latin-1": (CLEAN_HEADER.encode() + b"1,1,u,S\xe3o,1,\n", "2: column 4 (place)", "not UTF-8"),
    "unquoted": (CLEAN_HEADER + "1,1,u,Paris, Texas,1,t\n", "2: 7 cells", "column 7"),
    "lost-cell": (CLEAN_HEADER + "1,1,u,p,1,\n1,1,p,1,t\n", "3: 5 cells", "not just trimmed"),
    "two-cases": ("click,Price,PRICE,user,place,item,tags\n", "1: ", "more than one column"),
}


@pytest.mark.parametrize("name", AMBIGUOUS)
def test_what_is_ambiguous_is_refused_with_its_place(name, tmp_path):
    data, place, cause = AMBIGUOUS[name]
    expect_refusal(tmp_path, data, f"{tmp_path}/data:{place}", cause)


@pytest.mark.parametrize("compress", [gzip.compress, zstd], ids=["gzip", "zstd"])
def test_a_truncated_archive_is_never_a_shorter_data_set(compress, tmp_path):
    """Here the text before the cut is whole lines. tests/data cuts at every byte."""
    first = compress(CLEAN)
    both = first + compress(CLEAN)
    expect_refusal(tmp_path, both[:1], f"{tmp_path}/data:1: ")
    for size in (len(first) - 1, len(first) + 1, len(both) - 1):
        expect_refusal(tmp_path, both[:size], f"{tmp_path}/data:", "data is truncated")


LIMITS = {
    "quote": ('1,1,u,"', "p\n", 8 << 20, "a quote on it is not closed"),
    "cells": ("1", ",", 1 << 20, "more than 1048576 cells"),
    "number": ("1,0." + "1" * 511, ",", 4, "longer than the 512 bytes"),
}


@pytest.mark.parametrize("name", LIMITS)
def test_a_line_past_a_limit_is_refused(name, tmp_path):
    """tests/data has the limits on a line's bytes and on a bag, and tests/config a config's."""
    start, part, count, cause = LIMITS[name]
    expect_refusal(tmp_path, CLEAN_HEADER + start + part * count + "\n", "data:2: ", cause)


def test_a_sample_with_too_many_ids_is_refused(tmp_path):
    features = "  - {column: item, table: items, ids: index}\n" * 16
    data = CLEAN_HEADER + "1,1,u,p," + "1|" * (1 << 20) + ",\n"
    expect_refusal(
        tmp_path, data, "data:2: ", "more than 16777216 ids", config=CSV_CONFIG + features
    )


def test_merge_keys_that_multiply_are_refused(tmp_path):
    lines = (f"m{i + 1}: &m{i + 1} {{a: {{<<: *m{i}}}, b: *m{i}}}\n" for i in range(25))
    config = "m0: &m0 {k: v}\n" + "".join(lines)
    expect_refusal(tmp_path, CLEAN, "config.yaml:", "with aliases expanded", config=config)


@pytest.mark.parametrize("pasted", ["seed:\xa01", "seeds:\n  init: 1\n \xa0shuffle: [\n"])
def test_a_no_break_space_in_a_config_is_named(pasted, tmp_path):
    line = pasted[: pasted.index("\xa0")].count("\n") + 1
    config = pasted + CSV_CONFIG
    expect_refusal(tmp_path, CLEAN, f"config.yaml:{line}: ", "no-break space", config=config)
