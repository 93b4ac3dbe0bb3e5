"""Folders of parts, long zstd windows, and files that are not text."""

import bz2
import gzip
import io
import json
import lzma
import os
import pickle
import random
import tarfile
import zipfile

import numpy as np
import pytest
from clicks import TEST, TRAIN, write_clicks, write_samples
from program import expect_error, run, train, try_train
from safetensors.numpy import save


@pytest.fixture(name="config", autouse=True)
def clicks_config(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return write_clicks(tmp_path)


def digest(*sets):
    options = [f"--set={text}" for text in sets]
    result = run("prepare", "config.yaml", "--out=.p", "--overwrite", "--threads=1", *options)
    assert (result.statuses, result.err) == ([0], "")
    return result.out.split()[-1]


def refused(data, *parts):
    expect_error(try_train("config.yaml", "out", f"--set=data.train={data}"), 0, 2, *parts)


def write_parts(folder, samples, draw):
    """Cuts the samples into nested parts whose natural order is not their order as text."""
    folder.mkdir()
    for marker in ("_SUCCESS", ".part-0.csv.crc", "_metadata", "part-0.csv~", "~$part-0.csv"):
        (folder / marker).write_bytes(draw.randbytes(draw.randrange(2) * 9))
    (folder / "n=0.csv").touch()
    (folder / "_temporary").mkdir()
    write_samples(folder / "_temporary" / "part-0.csv", TEST)
    cuts = [0, *sorted(draw.sample(range(len(samples)), 3)), len(samples)]
    for start, end, number in zip(cuts[:-1], cuts[1:], (2, 9, 10, 100), strict=True):
        part = folder / f"n={number}"
        if end - start > 60 and draw.random() < 0.6:
            write_parts(part, samples[start:end], draw)
        elif write_samples(part, samples[start:end]) and draw.random() < 0.3:
            part.with_suffix(".gz").write_bytes(gzip.compress(part.read_bytes()))
            part.unlink()


@pytest.mark.parametrize("seed", range(4))
def test_a_folder_gives_what_one_file_gives(seed, tmp_path):
    write_parts(tmp_path / "parts", TRAIN, random.Random(seed))
    assert digest("data.train=parts") == digest("data.train=par*/") == digest()
    rows = "data.train={path: %s, rows: [100, 650]}"
    assert digest(rows % "parts/") == digest(rows % "train.csv")


def test_a_folder_serves_every_command(config, tmp_path):
    write_parts(tmp_path / "parts", TEST, random.Random(5))
    train(config, "run")
    scores = run("predict", config, "run", "--data=parts")
    assert scores.out.count("\n") == len(TEST)
    assert scores.out == run("predict", config, "run", "--data=test.csv").out
    both = train(config, "both", "--set=data.train=parts", "--set=data.test=parts/n=2*", ranks=2)
    assert "rows overlap" in both.err


def test_rows_of_a_folder_are_compared_under_any_name(config, tmp_path):
    write_parts(tmp_path / "parts", TRAIN, random.Random(7))

    def warns(trained):
        sets = [f"--set=data.train={trained}", "--set=data.test={path: parts/, rows: [600, 700]}"]
        return "rows overlap" in run("prepare", config, "--out=p", "--overwrite", *sets).err

    assert warns("parts")
    assert warns("{path: 'par*', rows: [0, 601]}")
    assert not warns("{path: parts, rows: [0, 600]}")


def test_a_folder_of_prepared_files(config, tmp_path):
    for day, samples in ((9, TRAIN[:300]), (10, TRAIN[300:])):
        write_samples(tmp_path / "day.csv", samples)
        run("prepare", config, f"--out=days/{day}.bin", "--set=data.train=day.csv")
    assert digest("data.format=prepared", "data.train=days") == digest()


def test_a_prepared_file_notices_that_a_held_out_folder_has_grown(config, tmp_path):
    write_parts(tmp_path / "parts", TEST, random.Random(6))
    want = digest("data.test=parts/")
    os.rename(".p", "p.bin")
    sets = ["data.format=prepared", "data.train=p.bin", "data.test=parts"]
    assert digest(*sets) == want
    write_samples(tmp_path / "parts" / "more.csv", TEST)
    result = try_train(config, "out", *(f"--set={text}" for text in sets))
    expect_error(result, 0, 2, "parts is neither a prepared file nor")


def test_a_folder_with_no_samples_or_with_some_twice_is_refused(tmp_path):
    parts = tmp_path / "parts"
    (parts / "a").mkdir(parents=True)
    (parts / "_SUCCESS").touch()
    refused("parts", "data.train: parts holds no data")
    part = write_samples(parts / "a" / "1.csv", TRAIN)
    for name, make, words in [
        ("latest", lambda path: path.symlink_to("a"), "parts/a/1.csv and parts/latest/1.csv are"),
        ("a/up", lambda path: path.symlink_to(".."), "parts/a/up is a link back to parts"),
        ("gone", lambda path: path.symlink_to("nowhere"), "cannot open parts/gone"),
        ("a/1.csv.gz", lambda path: path.write_bytes(gzip.compress(part.read_bytes())), "twice"),
        ("pipe", os.mkfifo, "parts/pipe is not a regular file"),
    ]:
        make(parts / name)
        refused("parts", words)
        (parts / name).unlink()
    assert digest("data.train=parts") == digest()


def test_the_longest_zstd_window_is_read(tmp_path):
    """This is the frame that `zstd --long=31` writes to a pipe, with one block left raw."""
    text = (tmp_path / "train.csv").read_bytes()
    window, last_raw_block = (31 - 10) << 3, len(text) << 3 | 1
    header = b"\x28\xb5\x2f\xfd\0" + bytes([window]) + last_raw_block.to_bytes(3, "little")
    (tmp_path / "long.zst").write_bytes(header + text)
    assert digest("data.train=long.zst") == digest()


def written_by(write):
    file = io.BytesIO()
    write(file)
    return file.getvalue()


def write_zip(file):
    with zipfile.ZipFile(file, "w") as archive:
        archive.write("train.csv")


def write_tar(file):
    with tarfile.open(fileobj=file, mode="w:gz") as archive:
        archive.add("train.csv")


def test_other_formats_are_named_with_their_cure(tmp_path):
    text = json.dumps(TEST).encode()
    digest()
    for content, words in [
        (bz2.compress(text), "is compressed with bzip2; decompress it"),
        (lzma.compress(text), "is compressed with xz; decompress it"),
        (written_by(write_zip), "is a zip archive or a spreadsheet; unzip it"),
        (written_by(write_tar), "is a tar archive; unpack it"),
        (written_by(lambda file: np.save(file, np.ones(3))), "is a NumPy array"),
        (b"PAR1\x15\x04\x15", "is a Parquet file; set data.format to parquet"),
        (gzip.compress(b"PAR1\x15\x04\x15"), "is a Parquet file"),
        (pickle.dumps(TEST, 4), "is a Python pickle"),
        (save({"weight": np.ones(3)}), "is a safetensors file"),
        ((tmp_path / ".p").read_bytes(), "is a prepared file; set data.format to prepared"),
    ]:
        (tmp_path / "data.csv").write_bytes(content)
        refused("data.csv", "data.csv", words)
