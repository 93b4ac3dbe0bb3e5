"""trace.jsonl as docs/reference/studies.md defines it, and flipped bits that `diff` must find."""

import json
import random
from dataclasses import dataclass

import numpy as np
import pytest
from program import run, train
from safetensors.numpy import load_file, save_file

BATCH, SAMPLES, STEPS = 70, 300, 5
STAGES = ["batch", "pooled", "logits", "dense_gradients", "dense_weights", "updated_rows"]
USERS, TAGS, DIM = 400, 20, 6
SILENT_TAG, SILENT_SAMPLE = TAGS - 1, 150  # that sample alone has the tag, with a weight of 0

CONFIG = f"""
seed: 5
data:
  format: csv
  train: train.csv
  test: test.csv
  label: y
  numeric: [x, zero]
  shuffle: false
tables:
  user: {{rows: {USERS}, dim: {DIM}}}
  tag: {{rows: {TAGS}, dim: {DIM}}}
features:
  - {{column: user, table: user, ids: index}}
  - {{column: tags, table: tag, ids: index, weights: strengths}}
model: {{bottom: [9, {DIM}], top: [5, 1]}}
optimizer:
  tables: {{type: adagrad, lr: 0.05}}
  dense: {{type: sgd, lr: 0.05}}
train: {{batch: {BATCH}, epochs: 1, init_from: init.safetensors}}
"""


def draw(key, i):
    z = (key + (i + 1) * 0x9E3779B97F4A7C15) % 2**64
    z = (z ^ z >> 30) * 0xBF58476D1CE4E5B9 % 2**64
    z = (z ^ z >> 27) * 0x94D049BB133111EB % 2**64
    return z ^ z >> 31


def terms(name, rows):
    """The sum over `rows`, which are pairs of a row's number and its values' bits."""
    stream, total = draw(draw(0, 0), 6), 0
    for byte in name.encode():
        stream = draw(stream, byte)
    for row, values in rows:
        key = draw(stream, row) | 1
        for column, value in enumerate(values):
            x = (int(value) ^ ((key >> 32) + column * 0x9E3779B9)) % 2**32
            x = (x ^ x >> 16) * 0x7FEB352D % 2**32
            x = (x ^ x >> 15) * 0x846CA68B % 2**32
            total += key * (x ^ x >> 16)
    return total


def as_digest(total):
    return f"{total % 2**64:016x}"


def bits(values):
    return np.asarray(values, np.float32).view(np.uint32)


def flipped(value, bit):
    return float((bits([value]) ^ np.uint32(1 << bit)).view(np.float32)[0])


@dataclass
class Sample:
    label: int
    x: float
    user: int
    tags: list[int]
    strengths: list[float]

    def line(self):
        tags, strengths = ("|".join(map(str, values)) for values in (self.tags, self.strengths))
        return f"{self.label},{self.x},0,{self.user},{tags},{strengths}\n"


@dataclass
class Study:
    samples: list[Sample]
    tests: list[Sample]
    weights: dict[str, np.ndarray]

    def run(self, folder, *options, ranks=0):
        folder.mkdir(exist_ok=True)
        for name, samples in ("train.csv", self.samples), ("test.csv", self.tests):
            lines = ["y,x,zero,user,tags,strengths\n", *(sample.line() for sample in samples)]
            (folder / name).write_text("".join(lines))
        save_file(self.weights, folder / "init.safetensors")
        (folder / "config.yaml").write_text(CONFIG)
        train(folder / "config.yaml", folder, "--device=cpu", *options, ranks=ranks)
        return folder

    def flip(self, tensor, index, bit):
        self.weights[tensor][index] = flipped(self.weights[tensor][index], bit)

    def first_use(self, user):
        return next((i // BATCH + 1 for i, s in enumerate(self.samples) if s.user == user), None)


def draw_study():
    r = random.Random(1)

    def sample():
        tags = [r.randrange(TAGS - 2) for _ in range(r.randrange(4))]
        strengths = [r.randrange(1, 64) / 32 for _ in tags]
        return Sample(
            r.randrange(2), r.randrange(1, 999) / 512, r.randrange(USERS), tags, strengths
        )

    samples = [sample() for _ in range(SAMPLES)]
    samples[SILENT_SAMPLE].tags = [3, SILENT_TAG]
    samples[SILENT_SAMPLE].strengths = [1.5, 0.0]
    shapes = {"tables.user.weight": (USERS, DIM), "tables.tag.weight": (TAGS, DIM)}
    layers = {"bottom.0": (9, 2), "bottom.1": (DIM, 9), "top.0": (5, DIM + 3), "top.1": (1, 5)}
    for name, shape in layers.items():
        shapes |= {f"{name}.weight": shape, f"{name}.bias": shape[:1]}
    values = np.random.default_rng(1)
    weights = {
        n: values.uniform(-0.5, 0.5, shape).astype(np.float32) for n, shape in shapes.items()
    }
    return Study(samples, [sample() for _ in range(40)], weights)


@pytest.fixture
def study():
    return draw_study()


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    return draw_study().run(tmp_path_factory.mktemp("original"))


def trace(folder):
    return [json.loads(line) for line in (folder / "trace.jsonl").read_text().splitlines()]


def batch_digest(batch):
    tensors = {
        "labels": [bits([s.label]) for s in batch],
        "numeric": [bits([s.x, 0]) for s in batch],
        "lengths": [[1, len(s.tags)] for s in batch],
        "ids": [[s.user, *s.tags] for s in batch],
        "weights": [bits([1, *s.strengths]) for s in batch],
    }
    return as_digest(sum(terms(f"batch.{name}", enumerate(rows)) for name, rows in tensors.items()))


def test_the_batches_and_pooled_vectors_have_the_documented_digests(study, original):
    lines = trace(original)
    assert [list(line) for line in lines] == [["step", *STAGES]] * STEPS
    assert [line["step"] for line in lines] == list(range(1, STEPS + 1))
    batches = [study.samples[first : first + BATCH] for first in range(0, SAMPLES, BATCH)]
    assert [line["batch"] for line in lines] == [batch_digest(batch) for batch in batches]

    def pooled(sample):
        tags = np.zeros(DIM, np.float32)
        for tag, strength in zip(sample.tags, sample.strengths, strict=True):
            row = study.weights["tables.tag.weight"][tag].astype(np.float64)
            tags = (strength * row + tags).astype(np.float32)  # exact in fp64, so an fma
        return bits([*study.weights["tables.user.weight"][sample.user], *tags])

    assert lines[0]["pooled"] == as_digest(terms("pooled", enumerate(map(pooled, batches[0]))))


@pytest.mark.parametrize(
    ("ranks", "options"),
    [
        (0, ["--set=tables.tag.dtype=fp16"]),
        (0, ["--nondeterministic", "--threads=2"]),
        (3, ["--nondeterministic", "--sharding=row", "--threads=1"]),
    ],
)
def test_the_last_digests_of_weights_are_of_the_checkpoint(study, tmp_path, ranks, options):
    last = trace(study.run(tmp_path, "--set=train.steps=4", *options, ranks=ranks))[-1]
    saved = {
        name: np.atleast_2d(tensor).view(f"u{tensor.itemsize}")
        for name, tensor in load_file(tmp_path / "checkpoint.safetensors").items()
    }
    dense = [name for name in saved if name.startswith(("bottom.", "top."))]
    assert last["dense_weights"] == as_digest(sum(terms(n, enumerate(saved[n])) for n in dense))
    batch = study.samples[3 * BATCH : 4 * BATCH]
    named = {
        "tables.user.weight": {sample.user for sample in batch},
        "tables.tag.weight": {tag for sample in batch for tag in sample.tags},
    }
    assert last["updated_rows"] == as_digest(
        sum(terms(name, ((row, saved[name][row]) for row in rows)) for name, rows in named.items())
    )


def differences(original, changed):
    result = run("diff", original, changed, "--json")
    assert result.statuses == [1], result.err
    return json.loads(result.out)


def first_difference(original, changed):
    first = differences(original, changed)["first_difference"]
    return first["step"], first["stage"]


@pytest.mark.parametrize("step", range(1, STEPS + 1))
def test_a_flip_in_a_row_shows_when_the_row_is_first_pooled(study, original, tmp_path, step):
    r = random.Random(step)
    row = r.choice([user for user in range(USERS) if study.first_use(user) == step])
    study.flip("tables.user.weight", (row, r.randrange(DIM)), [0, 1, 22, 23, 31][step - 1])
    assert first_difference(original, study.run(tmp_path)) == (step, "pooled")


def test_a_flip_in_a_row_that_pools_to_nothing_shows_in_its_update(study, original, tmp_path):
    study.flip("tables.tag.weight", (SILENT_TAG, 2), 0)
    assert first_difference(original, study.run(tmp_path)) == (
        SILENT_SAMPLE // BATCH + 1,
        "updated_rows",
    )


def test_a_flip_in_a_dense_weight_shows_in_the_first_logits(study, original, tmp_path):
    study.flip("top.1.bias", 0, 20)
    assert first_difference(original, study.run(tmp_path)) == (1, "logits")


def test_a_flip_in_a_weight_that_multiplies_zeros_shows_in_the_weights(study, original, tmp_path):
    study.flip("bottom.0.weight", (4, 1), 0)
    report = differences(original, study.run(tmp_path))
    first = report["first_difference"]
    assert (first["step"], first["stages"]) == (1, ["dense_weights"])
    assert report["metrics"]["differing_steps"] == 0


def test_a_flip_in_a_row_never_used_shows_in_the_checkpoints(study, original, tmp_path):
    used = {sample.user for sample in study.samples + study.tests}
    row = max(set(range(USERS)) - used)
    study.flip("tables.user.weight", (row, 5), 0)
    report = differences(original, study.run(tmp_path))
    assert report["first_difference"] is None
    assert report["summary"] == "the checkpoints, first in tables.user.weight"
    [tensor] = report["checkpoint"]["tensors"]
    assert (tensor["differing"], tensor["max_ulps"], tensor["first"]["index"]) == (1, 1, [row, 5])


@pytest.mark.parametrize(
    ("step", "part"), list(enumerate(["label", "number", "id", "weight", "id in a bag"], 1))
)
def test_a_flip_in_an_input_shows_in_its_batch(study, original, tmp_path, step, part):
    sample = next(s for s in study.samples[(step - 1) * BATCH + 7 :] if s.tags)
    if part == "label":
        sample.label ^= 1
    elif part == "number":
        sample.x = flipped(sample.x, 0)
    elif part == "id":
        sample.user ^= 1
    elif part == "weight":
        sample.strengths[-1] = flipped(sample.strengths[-1], 0)
    else:
        sample.tags[-1] ^= 1
    report = differences(original, study.run(tmp_path))
    assert report["summary"] == f"step {step}, batch"
    assert "data_digest" in [setting["key"] for setting in report["settings"]]


def test_a_flip_in_a_test_label_shows_in_the_evaluation(study, original, tmp_path):
    study.tests[0].label ^= 1
    report = differences(original, study.run(tmp_path))
    assert report["first_difference"]["step"] == STEPS
    assert "test_logloss" in report["first_difference"]["stages"]
    assert (report["trace"]["differing_steps"], report["checkpoint"]["tensors"]) == (0, [])


def test_the_same_data_in_another_folder_is_equal(study, original, tmp_path):
    result = run("diff", original, study.run(tmp_path))
    assert result.statuses == [0]
    assert result.out.startswith("equal\n")
    assert f"train.init_from: A {original}/init.safetensors, B {tmp_path}/" in result.out
