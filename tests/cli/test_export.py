"""idembed export: ids with their vectors, and text as text."""

import csv
import io
import shutil

import numpy as np
import pytest
from days import CHECKPOINT, ODD_ITEMS, on_day, samples_of, tensors_of, write_days
from program import expect_error, output, run, train


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    """A folder with the runs of two days, of which the second continues the first."""
    folder = tmp_path_factory.mktemp("export")
    config = write_days(folder)
    train(config, folder / "a")
    train(config, folder / "b", *on_day(config, 1, folder / "a"))
    return folder


def parsed(text):
    """Each id's vector, as bytes."""
    header, *lines = csv.reader(io.StringIO(text))
    assert header == ["id", *(f"v{i}" for i in range(6))]
    vectors = {id: np.array(vector, "f4").tobytes() for id, *vector in lines}
    assert len(vectors) == len(lines)
    return vectors


def exported(*arguments):
    result = run("export", *arguments)
    assert (result.statuses, result.err) == ([0], "")
    return parsed(result.out)


def stored(folder, table):
    tensors = tensors_of(folder)
    rows = tensors[f"tables.{table}.weight"].astype("f4")
    keys = tensors.get(f"tables.{table}.keys", range(len(rows)))
    return dict(zip(map(str, keys), map(bytes, rows), strict=True))


def users_of(*days):
    return {sample["user"] for day in days for sample in samples_of(day)}


def test_integer_ids_and_row_numbers_come_with_their_bits(runs):
    assert exported(runs / "b", "--table=item") == stored(runs / "b", "item")
    assert set(map(str, ODD_ITEMS)) <= stored(runs / "b", "item").keys()
    assert exported(runs / "b", "--table=hour") == stored(runs / "b", "hour")
    assert exported(runs / "b", "--table=user", "--keys") == stored(runs / "b", "user")


def test_text_comes_from_the_runs_data_and_its_parents(runs, tmp_path):
    vectors = exported(runs / "b", "--table=user")
    assert vectors.keys() == users_of(0, 1)
    assert sorted(vectors.values()) == sorted(stored(runs / "b", "user").values())
    # Only the rows of the users that the second day has may have changed.
    before = exported(runs / "a", "--table=user")
    changed = {user for user in before if before[user] != vectors[user]}
    assert changed <= users_of(1)
    assert len(changed) > 50
    output("export", runs / "b", "--table=user", "--out", tmp_path / "users.csv")
    text = (tmp_path / "users.csv").read_text()
    assert parsed(text) == vectors
    assert '\n"007",' in text
    assert len(exported(runs / "b", "--table=tag")) == 25


def test_a_checkpoint_alone_needs_to_be_given_its_data(runs, tmp_path):
    alone = shutil.copy(runs / "b" / CHECKPOINT, tmp_path)
    result = run("export", alone, "--table=user")
    assert parsed(result.out) == stored(runs / "b", "user")
    assert "no run.json" in result.err
    assert "--data" in result.err
    result = run("export", alone, "--table=user", "--config", runs / "config.yaml")
    assert f"{len(users_of(1) - users_of(0))} of {len(users_of(0, 1))} keys" in result.err
    assert exported(alone, "--table=user", "--data", runs / "day[01].csv") == exported(
        runs / "b", "--table=user"
    )


def test_a_fixed_table_gives_each_id_of_the_data_its_row(runs):
    vectors = exported(runs / "a", "--table=hour", "--data", runs / "day0.csv")
    assert vectors.keys() == {f"h{hour}" for hour in range(24)}
    assert set(vectors.values()) <= set(stored(runs / "a", "hour").values())


@pytest.mark.parametrize(("table", "kind"), [("user", "string"), ("item", "int64")])
def test_parquet_has_what_csv_has(table, kind, runs, tmp_path):
    parquet = pytest.importorskip("pyarrow.parquet")
    output("export", runs / "b", f"--table={table}", "--out", tmp_path / "out.parquet")
    read = parquet.read_table(tmp_path / "out.parquet")
    assert str(read.schema.field("id").type) == kind
    vectors = {str(row["id"]): np.array(row["vector"], "f4").tobytes() for row in read.to_pylist()}
    assert vectors == exported(runs / "b", f"--table={table}")


def test_a_mistake_or_damage_writes_nothing(runs, tmp_path):
    expect_error(run("export", runs / "a", "--table=users"), 0, 2, "'users'", "user, tag, hour")
    expect_error(run("export", runs / "a", "--table=user", "--data=gone.csv"), 0, 2, "gone.csv")
    for precious in runs / "day0.csv", runs / "day5.csv", runs / "a" / CHECKPOINT:
        expect_error(run("export", runs / "a", "--table=user", "--out", precious), 0, 2, "--out")
    content = bytearray((runs / "a" / CHECKPOINT).read_bytes())
    content[-1] ^= 1  # the fp16 table comes last
    (tmp_path / "bad").write_bytes(content)
    result = run("export", tmp_path / "bad", "--table=item", "--out", tmp_path / "out.csv")
    expect_error(result, 0, 2, "checksum")
    assert not (tmp_path / "out.csv").exists()
