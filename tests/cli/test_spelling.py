"""Ids are normalised as Python does it, and exact spelling reads what format 1 was read as."""

import csv
import random
import re
import subprocess
import sys
import unicodedata

import pytest
from program import ROOT, run

CONFIG = """
data: {train: data.csv, label: y, numeric: [x]}
tables: {t: {rows: 1000000007, dim: 2}}
features: [{column: a, table: t}]
model: {bottom: [2], top: [1]}
optimizer: {tables: {type: sgd, lr: 1}, dense: {type: sgd, lr: 1}}
train: {batch: 8}
"""
EXACT = "--set=data.spelling=exact"
needs_unicode_14 = pytest.mark.skipif(
    unicodedata.unidata_version != "14.0.0", reason="this Python has another version of Unicode"
)


def digest(folder, *sets):
    (folder / "config.yaml").write_text(CONFIG)
    result = run("prepare", folder / "config.yaml", "--out", folder / "out", "--overwrite", *sets)
    assert result.statuses == [0], result.err
    return re.search(r"digest (\w+)", result.out)[1]


def digest_of_ids(folder, ids, *sets):
    with (folder / "data.csv").open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows([("y", "x", "a"), *((1, 0, id) for id in ids)])
    return digest(folder, *sets)


def test_ids_are_normalised_as_unicodedata_does(tmp_path):
    """Unicode never changes how a character normalises, so any Python knows those of 3.2."""
    data = unicodedata if unicodedata.unidata_version == "14.0.0" else unicodedata.ucd_3_2_0
    known = [c for c in map(chr, range(0xC0, 0x30000)) if data.category(c) not in ("Cn", "Cs")]
    marks = [c for c in known if unicodedata.combining(c)]
    wholes = [c for c in known if unicodedata.normalize("NFD", c) != c]
    ids = wholes + [unicodedata.normalize("NFD", c) for c in wholes]
    parts = sorted({part for id in ids[len(wholes) :] for part in id})
    draw = random.Random(1)
    for _ in range(30000):
        start = list(unicodedata.normalize(draw.choice(["NFC", "NFD"]), draw.choice(wholes)))
        rest = start[1:] + draw.choices(draw.choice([marks, parts]), k=draw.randrange(4))
        ids.append(start[0] + "".join(draw.sample(rest, len(rest))))
    latin = [c for c in wholes if c < "\u2000"]
    ids += [draw.choice(latin) + "".join(draw.choices(marks[:60], k=3)) for _ in range(10000)]
    ids += [f"a{mark}\u0301\u0323" for mark in marks]
    ids = [f"/{id}/" for id in ids]
    composed = [unicodedata.normalize("NFC", id) for id in ids]
    want = digest_of_ids(tmp_path, composed, EXACT)
    assert digest_of_ids(tmp_path, ids) == want
    assert digest_of_ids(tmp_path, ids, EXACT) != want


@needs_unicode_14
def test_the_unicode_tables_are_what_their_script_prints():
    printed = subprocess.check_output([sys.executable, ROOT / "scripts" / "nfc-tables"])
    assert printed == (ROOT / "src" / "data" / "nfc_tables.inc").read_bytes()


def test_exact_spelling_gives_the_digest_of_format_1(tmp_path):
    """The digest is the one that the last release to write format 1 printed for this file."""
    (tmp_path / "data.csv").write_text(
        "y\tx\ta\n1\t2,5\tTrue\n0\t1.234\tNA|-|1e+05\n1\t7\t[1, 2]\n\t\t\n0\t3\t1^2\n1\t4\n"
        '0\t5\t"open\n1\t6\t12"\n1\t8\t1.23457E+17\n0\t9\tMalmo\u0308 it’s\n',
        encoding="utf-8",
    )
    assert digest(tmp_path, EXACT) == "2a5736628b4c9a91"
