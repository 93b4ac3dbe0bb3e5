"""idembed inspect, against what Python's safetensors and NumPy make of the same files."""

import json
import os
import subprocess

import numpy as np
import pytest
from program import PROGRAM, ROOT, expect_error, run
from safetensors import safe_open
from safetensors.numpy import load_file, save_file

FIXTURES = ROOT / "tests" / "fixtures"
FIXTURE = FIXTURES / "checkpoint-1" / "checkpoint.safetensors"
FIGURES = ("min", "max", "mean", "rms")


def inspect(*arguments):
    result = run("inspect", *arguments)
    assert (result.statuses, result.err) == ([0], "")
    return result.out


def report_of(path):
    return json.loads(inspect(path, "--json"))


def metadata_of(path):
    with safe_open(path, "numpy") as file:
        return file.metadata()


def assert_figures(entry, values):
    values = values.astype(np.float64)
    rms = np.sqrt(np.mean(values**2))
    assert (entry["min"], entry["max"]) == (values.min(), values.max())
    assert entry["mean"] == pytest.approx(values.mean(), rel=0, abs=1e-13 * rms)
    assert entry["rms"] == pytest.approx(rms, rel=1e-13, abs=0)


def test_a_runs_directory():
    report, metadata, tensors = report_of(FIXTURE.parent), metadata_of(FIXTURE), load_file(FIXTURE)
    entries = report.pop("tensors")
    assert report == {
        "path": str(FIXTURE),
        "bytes": FIXTURE.stat().st_size,
        "format_version": 1,
        "numerics_version": 1,
        "step": int(metadata["step"]),
        "nondeterministic": None,
        "data_digest": metadata["data_digest"],
        "splits": None,
        "parent": None,
        "parent_step": None,
        "config": json.loads(metadata["config"]),
        "metadata": {},
        "keyed_tables": [],
        "damage": [],
    }
    assert [entry["name"] for entry in entries[1:3]] == ["numeric.deviation", "tables.item.weight"]
    assert len(entries) == len(tensors)
    for entry in entries:
        tensor = tensors[entry["name"]]
        assert (tuple(entry["shape"]), entry["bytes"]) == (tensor.shape, tensor.nbytes)
        assert entry["checksum"] == "ok"
        assert_figures(entry, tensor)


def test_the_text_is_printed_once_and_says_the_same():
    result = run("inspect", FIXTURE, ranks=2)
    assert result.statuses == [0, 0]
    lines = result.out.splitlines()
    for line in [
        f"step: {metadata_of(FIXTURE)['step']}",
        "nondeterministic mode: off",
        "    tables: {type: rowwise_adagrad, lr: 0.1, eps: 1e-08}",
        "22 tensors; 22 of 22 checksums hold",
    ]:
        assert lines.count(line) == 1
    (row,) = (line.split() for line in lines if line.startswith("tables.item.weight"))
    entry = report_of(FIXTURE)["tensors"][2]
    assert row[1:] == ["F32", "[5,", "2]", "40", *(f"{entry[key]:.4g}" for key in FIGURES), "ok"]


def test_short_tables():
    path = FIXTURES / "checkpoint-1-short" / "checkpoint.safetensors"
    data = path.read_bytes()
    start = 8 + int.from_bytes(data[:8], "little")
    header = json.loads(data[8:start])
    short = [entry for entry in report_of(path)["tensors"] if entry["dtype"].endswith("16")]
    assert {entry["dtype"] for entry in short} == {"F16", "BF16"}
    for entry in short:
        begin, end = header[entry["name"]]["data_offsets"]
        words = np.frombuffer(data[start + begin : start + end], np.uint16)
        widened = (words.astype(np.uint32) << 16).view(np.float32)
        assert_figures(entry, widened if entry["dtype"] == "BF16" else words.view(np.float16))
        assert entry["checksum"] == "ok"


def test_any_safetensors_file(tmp_path):
    random = np.random.default_rng(1)
    integers = [np.int8, np.int16, np.int32, np.int64, np.uint8, np.uint16, np.uint32, np.uint64]
    plain = {
        t.__name__: random.integers(np.iinfo(t).min, np.iinfo(t).max, (2, 3, 4), t)
        for t in integers
    } | {
        "flags": np.array([True, False, True]),
        "scalar": np.array(-2.5, np.float16),
        "growing": (random.normal(size=150001) * np.geomspace(1e-9, 1e3, 150001)).astype("f4"),
    }
    odd = {
        "empty": np.zeros((3, 0), np.float32),
        "holes": np.array([np.nan, 3, -np.inf, -3], np.float32),
        "huge": np.array([2.0**1023, 2.0**1023]),
        "tiny": np.array([0.0] * 2000 + [-(2.0**-1000)] * 6000),
    }
    save_file(plain | odd, tmp_path / "file", {"step": "last"})
    report = report_of(tmp_path / "file")
    assert (report["format_version"], report["step"]) == (None, None)
    assert report["metadata"] == {"step": "last"}
    entries = {entry["name"]: entry for entry in report["tensors"]}
    assert {entry["checksum"] for entry in entries.values()} == {"none"}
    for name, tensor in plain.items():
        assert_figures(entries[name], tensor)
    assert {name: [entries[name][key] for key in (*FIGURES, "not_finite")] for name in odd} == {
        "empty": [None, None, None, None, 0],
        "holes": [-3, 3, 0, 3, 2],
        "huge": [2.0**1023] * 4 + [0],
        "tiny": [-(2.0**-1000), 0, -0.75 * 2.0**-1000, 0.75**0.5 * 2.0**-1000, 0],
    }
    assert "2 not finite" in inspect(tmp_path / "file")


def test_names_stay_text(tmp_path):
    name, path = 'a\n\x1b[2J\x9b"%s é', tmp_path / os.fsdecode(b"\xff\x1b")
    save_file({name: np.ones(1, np.float32)}, tmp_path / "file", {name: name})
    (tmp_path / "file").rename(path)
    report = report_of(path)
    assert (report["tensors"][0]["name"], report["metadata"]) == (name, {name: name})
    text = inspect(path)
    assert text.count('a??[2J?"%s é') == 3
    assert "\x1b" not in text


def test_every_damaged_tensor_is_listed(tmp_path):
    data = bytearray(FIXTURE.read_bytes())
    data[8 + int.from_bytes(data[:8], "little")] ^= 1
    data[-1] ^= 1
    (tmp_path / "file").write_bytes(data)
    result = run("inspect", tmp_path / "file", "--json")
    expect_error(result, 0, 2, "damaged in 2 places", "'numeric.mean' does not match its checksum")
    verdicts = [entry["checksum"] for entry in json.loads(result.out)["tensors"]]
    assert verdicts == ["bad"] + ["ok"] * 20 + ["bad"]
    assert run("inspect", tmp_path / "file").out.count("\ndamaged: tensor '") == 2


@pytest.mark.parametrize(
    ("damage", "part"),
    [
        (lambda data: data[:-1], "truncated before the end of tensor 'optimizer.top.1.bias"),
        (lambda data: data + b"\0", "trailing bytes"),
        (lambda data: b"", "not a safetensors file"),
        (lambda data: data.replace(b"sum.top.0.bias", b"sum.top.0.biar"), "has no checksum"),
        (lambda data: data.replace(b'"step"', b'"stdp"'), "'step' is missing"),
        (lambda data: data.replace(b'"config":"{', b'"config":"z'), "'config' is not a JSON"),
        (lambda data: data.replace(b'checkpoint":"1', b'checkpoint":"3'), "format '3'"),
    ],
)
def test_other_damage(tmp_path, damage, part):
    (tmp_path / "file").write_bytes(damage(FIXTURE.read_bytes()))
    expect_error(run("inspect", tmp_path / "file"), 0, 2, str(tmp_path / "file"), part)


def test_bad_usage(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    expect_error(run("inspect", tmp_path / "pipe"), 0, 2, "not a regular file")
    expect_error(run("inspect", tmp_path), 0, 2, "checkpoint.safetensors", "No such file")
    expect_error(run("inspect"), 0, 2, "needs a CHECKPOINT")
    expect_error(run("inspect", "a", "b"), 0, 2, "takes one CHECKPOINT")
    assert "--json" in inspect("--help")


def test_output_that_cannot_be_written():
    with open("/dev/full", "w") as full:
        done = subprocess.run(
            [PROGRAM, "inspect", FIXTURE], stdout=full, stderr=subprocess.PIPE, check=False
        )
    assert done.returncode == 3
    assert b"standard output: cannot write" in done.stderr
