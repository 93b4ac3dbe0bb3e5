"""idembed prepare, and runs from its file."""

import json
import random

import pytest
from program import ROOT, expect_error, run, run_bytes, train, try_train
from safetensors.numpy import load_file

CONFIG = ROOT / "tests" / "fixtures" / "prepared-1" / "config.yaml"
RELEASED = ROOT / "tests" / "fixtures" / "prepared-1-ids"
WITH_READING = ROOT / "tests" / "fixtures" / "prepared-2" / "config.yaml"


@pytest.fixture(name="text")
def text_options(tmp_path):
    """Several pieces long, so that each rank parses some."""
    draw = random.Random(1)
    lines = ["clicked,price,age,user,items,counts,unused"]
    for _ in range(1500):
        cells = [draw.randrange(2), draw.lognormvariate(0, 4), draw.randrange(99), draw.random()]
        lines.append(",".join(map(str, [*cells, f"{draw.randrange(50)}|7", "1|0.3", "x" * 400])))
    (tmp_path / "d.csv").write_text("\n".join(lines) + "\n")
    return ["--set", f"data.train={tmp_path}/d.csv", "--set", "train.batch=128"]


def prepare(out, *options, ranks=0):
    result = run("prepare", CONFIG, "--out", out, *options, ranks=ranks)
    assert result.statuses == [0] * max(ranks, 1), result.err
    return result


def from_file(path):
    return ["--set", "data.format=prepared", "--set", f"data.train={path}"]


def test_the_file_and_its_runs_have_the_same_bytes_everywhere(tmp_path, text):
    one, other = tmp_path / "new" / "one.bin", tmp_path / "other.bin"
    said = prepare(one, *text, "--threads", 1).out
    assert prepare(other, *text, "--threads", 2, ranks=3).out.count("\n") == 1
    assert one.read_bytes() == other.read_bytes()
    assert list(one.parent.iterdir()) == [one]

    train(CONFIG, tmp_path / "text", *text)
    assert said.split()[-1] in json.dumps(json.loads((tmp_path / "text" / "run.json").read_text()))
    train(CONFIG, tmp_path / "resumed", *text, "--stop-after", 3)
    (tmp_path / "d.csv").unlink()
    train(CONFIG, tmp_path / "resumed", *text, *from_file(one), "--resume")
    train(CONFIG, tmp_path / "binary", *text, *from_file(one))
    assert run_bytes(tmp_path / "binary") == run_bytes(tmp_path / "text")
    assert run_bytes(tmp_path / "resumed") == run_bytes(tmp_path / "text")

    plan = run("plan", CONFIG, "--ranks", 2, *text, *from_file(one))
    assert (plan.statuses, plan.err) == ([0], "")


def test_damage_and_differing_copies_stop_all_ranks(tmp_path, text):
    prepare(tmp_path / "0.bin", *text)
    prepare(tmp_path / "1.bin")
    own_copy = f'set -- "$@" --set "data.train={tmp_path}/$OMPI_COMM_WORLD_RANK.bin"'
    options = [*text, *from_file(tmp_path / "0.bin")]
    result = try_train(CONFIG, tmp_path / "out", *options, ranks=2, before=own_copy)
    expect_error(result, 2, 2, "rank 1 on host", "1.bin) has other contents than on rank 0")

    damaged = bytearray((tmp_path / "0.bin").read_bytes())
    damaged[len(damaged) // 2] ^= 1
    (tmp_path / "0.bin").write_bytes(damaged)
    expect_error(try_train(CONFIG, tmp_path / "out", *options, ranks=2), 2, 2, "0.bin", "damaged")


def test_nothing_is_replaced_by_accident(tmp_path, text):
    def refused(out, message, *options):
        expect_error(run("prepare", CONFIG, "--out", out, *text, *options), 0, 2, message)

    out = tmp_path / "p.bin"
    out.write_text("old")
    refused(out, "replace it with --overwrite")
    refused(tmp_path / "d.csv", "would replace an input", "--overwrite")
    refused(tmp_path, "must name a regular file", "--overwrite")
    refused(out, "d.csv:2", "--overwrite", "--set", "tables.item.rows=7")
    assert sorted(path.name for path in tmp_path.iterdir()) == ["d.csv", "p.bin"]
    assert out.read_text() == "old"

    twice = ["--set", f"data.validation={tmp_path}/d.csv"]
    assert "rows overlap" in prepare(out, *text, *twice, "--overwrite").err
    assert out.stat().st_size > 3000


def tensors(path):
    return {name: tensor.tobytes() for name, tensor in load_file(path).items()}


def test_a_file_and_a_plan_of_the_first_release_train_what_they_trained(tmp_path):
    config, want = RELEASED / "config.yaml", tensors(RELEASED / "trained.safetensors")
    file = from_file(RELEASED / "data.bin")
    train(config, tmp_path / "file", *file, "--plan", RELEASED / "plan.json", ranks=2)
    assert tensors(tmp_path / "file" / "checkpoint.safetensors") == want

    train(config, tmp_path / "exact", "--set=data.spelling=exact")
    assert run_bytes(tmp_path / "file") == run_bytes(tmp_path / "exact")
    train(config, tmp_path / "canonical")
    assert tensors(tmp_path / "canonical" / "checkpoint.safetensors") != want

    on_file = run("predict", config, tmp_path / "file", *file, "--split=test")
    assert on_file.out
    assert run("predict", config, tmp_path / "file", "--split=test").out == on_file.out


def test_a_run_records_the_reading_that_its_file_was_prepared_with(tmp_path):
    assert run("prepare", WITH_READING, "--out", tmp_path / "p.bin").statuses == [0]
    open_config = tmp_path / "open.yaml"
    open_config.write_text(
        WITH_READING.read_text().replace(', separator: "^"', "").replace(", spelling: exact", "")
    )
    train(WITH_READING, tmp_path / "text")
    train(open_config, tmp_path / "file", *from_file(tmp_path / "p.bin"), ranks=2)
    assert run_bytes(tmp_path / "file") == run_bytes(tmp_path / "text")


@pytest.mark.parametrize("key", ["train.init_from", "train.continue_from"])
def test_data_is_prepared_as_the_model_that_it_builds_on_reads_it(key, tmp_path):
    config, start = RELEASED / "config.yaml", f"--set={key}={RELEASED}/trained.safetensors"
    assert run("prepare", config, start, "--out", tmp_path / "p.bin").statuses == [0]
    train(config, tmp_path / "text", start)
    train(config, tmp_path / "file", start, *from_file(tmp_path / "p.bin"))
    assert run_bytes(tmp_path / "file") == run_bytes(tmp_path / "text")
