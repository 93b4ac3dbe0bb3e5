"""Tables of every type in the trainer, and the example of a model of one's own."""

import json
import struct

import numpy as np
import pytest
from program import BUILD, ROOT, WORKLOAD, expect_error, run, tensor_bytes, train, try_train
from safetensors.numpy import load_file, save_file

MACHINE = BUILD / "tests" / "tables" / "factorisation_machine"
FIXTURE = ROOT / "tests" / "fixtures" / "checkpoint-1-short"
STORAGE = {"F64": np.float64, "F32": np.float32, "F16": np.float16, "BF16": np.uint16}

# The odd sizes would leave later tensors unaligned, and the large table spans several chunks.
SIZES = [
    "--set=tables={item: {rows: 30001, dim: 5}, flag: {rows: 3, dim: 5}, tag: {rows: 7, dim: 5}}",
    "--set=model={bottom: [5], top: [1]}",
]
SHORT = ["--set=tables.item.dtype=bf16", "--set=tables.flag.dtype=fp16"]
TABLES = ["tables.item.weight", "tables.flag.weight", "tables.tag.weight"]


def read(path):
    """The header and the tensors. NumPy has no bf16, so those come as their bits."""
    data = path.read_bytes()
    start = 8 + struct.unpack_from("<Q", data)[0]
    header = json.loads(data[8:start])
    tensors = {}
    for name, entry in header.items():
        if name != "__metadata__":
            begin, end = entry["data_offsets"]
            tensors[name] = np.frombuffer(
                data[start + begin : start + end], STORAGE[entry["dtype"]]
            )
    return header, tensors


def widened(tensor):
    if tensor.dtype == np.uint16:
        return (tensor.astype(np.uint32) << 16).view(np.float32)
    return tensor.astype(np.float32)


def nearest_bf16(tensor):
    bits = tensor.view(np.uint32)
    return ((bits + 0x7FFF + (bits >> 16 & 1)) >> 16).astype(np.uint16)


def start_from(path, out, *options, ranks=0):
    start = [f"--set=train.init_from={path}", "--set=train.steps=0"]
    train(WORKLOAD, out, *SIZES, *start, *options, ranks=ranks)
    return read(out / "checkpoint.safetensors")[1]


@pytest.fixture(scope="module")
def full(tmp_path_factory):
    out = tmp_path_factory.mktemp("full")
    train(WORKLOAD, out, *SIZES)
    return out / "checkpoint.safetensors"


@pytest.fixture(scope="module")
def short(tmp_path_factory):
    out = tmp_path_factory.mktemp("short")
    train(WORKLOAD, out, *SIZES, *SHORT)
    return out / "checkpoint.safetensors"


def test_the_example_learns_and_writes_the_same_bytes_on_1_3_and_4_ranks(tmp_path):
    results = []
    for ranks, trainers in [(1, 1), (4, 3), (4, 4)]:
        out = tmp_path / str(trainers)
        out.mkdir()
        result = run(out, trainers, ranks=ranks, program=MACHINE)
        assert result.statuses == [0] * ranks, result.err
        files = [(out / name).read_bytes() for name in ("tables.safetensors", "dense.txt")]
        results.append((result.out, files))
    assert results[0] == results[1] == results[2]
    # Without its factors the model could not get below 0.2.
    assert float(results[0][0].split()[-1]) < 0.02
    report = json.loads(run("inspect", out / "tables.safetensors", "--json").out)
    assert (report["config"], report["damage"]) == (None, [])
    assert report["step"] > 0
    assert {tensor["checksum"] for tensor in report["tensors"]} == {"ok"}


def test_short_tables_are_stored_aligned_with_fp32_state_and_checksums(short):
    header, tensors = read(short)
    assert [header[name]["dtype"] for name in TABLES] == ["BF16", "F16", "F32"]
    assert header["optimizer.tables.item.weight.sum"]["dtype"] == "F32"
    assert all(header[name]["data_offsets"][0] % t.itemsize == 0 for name, t in tensors.items())
    for name in TABLES[:2]:
        words = tensors[name].view(np.uint16).astype(np.uint64)
        z = words + np.arange(1, len(words) + 1, dtype=np.uint64) * np.uint64(0x9E3779B97F4A7C15)
        z = (z ^ z >> np.uint64(30)) * np.uint64(0xBF58476D1CE4E5B9)
        z = (z ^ z >> np.uint64(27)) * np.uint64(0x94D049BB133111EB)
        checksum = (z ^ z >> np.uint64(31)).sum()
        assert header["__metadata__"][f"checksum.{name}"] == f"{checksum:016x}"


def test_the_rounding_seed_matters_to_short_tables_only(full, short, tmp_path):
    train(WORKLOAD, tmp_path / "full", *SIZES, "--set=seeds.rounding=8")
    assert (tmp_path / "full" / full.name).read_bytes() == full.read_bytes()
    train(WORKLOAD, tmp_path / "short", *SIZES, *SHORT, "--set=seeds.rounding=8")
    header, tensors = read(tmp_path / "short" / short.name)
    assert json.loads(header["__metadata__"]["config"])["seeds"]["rounding"] == 8
    assert (tensors[TABLES[0]] != read(short)[1][TABLES[0]]).any()


def test_init_from_rounds_fp32_to_nearest(full, tmp_path):
    got, want = start_from(full, tmp_path, *SHORT, "--sharding=row", ranks=3), read(full)[1]
    assert got[TABLES[0]].tobytes() == nearest_bf16(want[TABLES[0]]).tobytes()
    assert got[TABLES[1]].tobytes() == want[TABLES[1]].astype(np.float16).tobytes()
    assert got["top.0.weight"].tobytes() == want["top.0.weight"].tobytes()


def test_init_from_widens_short_tables_and_turns_one_type_into_the_other(short, tmp_path):
    want = read(short)[1]
    got = start_from(short, tmp_path / "wide", "--sharding=row", ranks=2)
    for name in TABLES:
        assert got[name].tobytes() == widened(want[name]).tobytes()
    got = start_from(short, tmp_path / "other", "--set=tables.item.dtype=fp16")
    assert got[TABLES[0]].tobytes() == widened(want[TABLES[0]]).astype(np.float16).tobytes()


@pytest.mark.parametrize(
    ("dtype", "value", "part"),
    [
        (np.float32, 65520, "is too large for F16 at row 2, column 3"),
        (np.float16, np.inf, "is not finite at row 2, column 3"),
        (np.float64, 0, "is F64, must be F32, F16 or BF16"),
    ],
)
def test_starting_weights_that_a_short_table_cannot_hold(full, dtype, value, part, tmp_path):
    tensors, path = load_file(full), tmp_path / "start.safetensors"
    tensors[TABLES[1]] = tensors[TABLES[1]].astype(dtype)
    tensors[TABLES[1]][2, 3] = value
    save_file(tensors, path)
    result = try_train(WORKLOAD, tmp_path, *SIZES, *SHORT, f"--set=train.init_from={path}")
    expect_error(result, 0, 2, TABLES[1], part)


def test_an_fp16_table_that_overflows_is_not_saved(tmp_path):
    options = ["optimizer.tables.lr=1e6", "train.steps=1", "data.validation=null", "data.test=null"]
    result = try_train(WORKLOAD, tmp_path, *SIZES, *SHORT, *(f"--set={o}" for o in options))
    expect_error(result, 0, 3, "training diverged", "'tables.flag.weight' is not finite")
    assert not (tmp_path / "checkpoint.safetensors").exists()


def test_a_short_table_needs_half_the_memory(tmp_path):
    huge = ["--set=tables.item.rows=1099511627776", "--set=optimizer.tables.type=sgd"]
    expect_error(try_train(WORKLOAD, tmp_path, *huge), 0, 2, "80.0 TiB")
    expect_error(try_train(WORKLOAD, tmp_path, *huge, *SHORT), 0, 2, "40.0 TiB")


def test_a_stored_checkpoint_with_short_tables_opens_and_is_written_again_the_same(tmp_path):
    stored = FIXTURE / "checkpoint.safetensors"
    train(FIXTURE / "config.yaml", tmp_path / "again")
    assert tensor_bytes(tmp_path / "again") == tensor_bytes(FIXTURE)
    start = [f"--set=train.init_from={stored}", "--set=train.steps=0"]
    train(FIXTURE / "config.yaml", tmp_path / "loaded", *start)
    got, want = read(tmp_path / "loaded" / stored.name)[1], read(stored)[1]
    for name in ("tables.item.weight", "tables.tag.weight"):
        assert got[name].tobytes() == want[name].tobytes()
