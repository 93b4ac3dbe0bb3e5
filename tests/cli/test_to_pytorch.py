"""examples/to_pytorch.py gives idembed's predictions, and in float64 also its training steps."""

import io
import json
import os
import runpy

import numpy as np
import pytest
from clicks import COLUMNS, TEST, draw_samples, write_clicks, write_samples
from program import ROOT, SHARED, metrics, needs_shared, run, train
from safetensors.numpy import load_file

# scripts/test installs both and sets the variable, so that a missing one is a failure there.
if not os.environ.get("IDM_REQUIRE_TORCH"):
    pytest.importorskip("torch", reason="the example needs PyTorch")
    pytest.importorskip("xxhash", reason="the example needs xxhash")
example = runpy.run_path(str(ROOT / "examples" / "to_pytorch.py"))
torch = example["torch"]

DLRM = "--set=model={bottom: [8], top: [10, 1]}"


def compare(config, data, out, *sets, criteo=False):
    train(config, out, *sets)
    model = example["load"](out)
    text = io.StringIO(run("predict", config, out, *sets).out)
    ours = np.loadtxt(text, np.float32, delimiter=",", skiprows=int("tasks" in model.config))
    samples = list(example["read_samples"](data, model.config, criteo))
    theirs = example["predict"](model, samples, criteo).numpy().reshape(ours.shape)
    assert ours.std() > 0.01
    print(f"largest difference: {np.abs(ours - theirs).max():.2g}")
    units = model.label_deviation.numpy()  # which are 1 but for a regression
    np.testing.assert_allclose(theirs / units, ours / units, rtol=0, atol=1e-5)


@pytest.mark.parametrize(
    "sets",
    [
        [],
        [DLRM, "--set=data.numeric_transform=log1p"],
        ["--set=data.numeric=[age]", "--set=data.numeric_transform=none"],
        ["--set=data.numeric=[]", "--set=model={top: [10, 1]}"],
    ],
)
def test_every_kind_of_feature_and_model(tmp_path, sets):
    compare(write_clicks(tmp_path), tmp_path / "test.csv", tmp_path / "run", *sets)


HISTORY = {"column": "seen", "table": "item", "ids": "mod", "pooling": "attention", "query": "item"}
TASKS = [{"label": "click"}, {"label": "weeks", "loss": "mse", "weight": 0.3}, {"label": "buy"}]
NORMED = {"dropout": 0.25, "layer_norm": True}
MODELS = {
    "mlp": {"model": {"type": "mlp", "top": [12, 6, 1]}},
    "deepfm": {"model": {"type": "deepfm", "top": [12, 1]} | NORMED},
    "attention": {"model": {"type": "mlp", "top": [12, 1]}, "history": True},
    "dlrm": {"model": {"bottom": [8], "top": [9, 1], "attention_units": 5}, "history": True},
    "regression": {"model": {"type": "mlp", "top": [12, 1]}, "tasks": TASKS[1:2]},
    "trunk": {"model": {"type": "deepfm", "bottom": [8], "top": [12, 1]}, "tasks": TASKS},
    "towers": {
        "model": {"type": "dcnv2", "cross_layers": 1, "cross_rank": 4, "top": [9, 1], "tower": [5]},
        "tasks": TASKS,
    },
    "mmoe": {
        "model": {"type": "mlp", "top": [12, 6, 1], "experts": 3, "tower": [5]} | NORMED,
        "tasks": TASKS,
        "history": True,
    },
}
BATCH, STEPS, LR = 150, 5, 0.2


def write_job(folder, model, tasks=None, history=False):
    """Tables of different dims, weighted samples, and with several tasks some missing labels."""
    samples = list(draw_samples(BATCH * STEPS, 3))
    for i, sample in enumerate(samples):
        sample["weeks"] = int(float(sample["item"])) + i % 13
        sample["buy"] = "" if i % 5 == 0 else int(sample["click"] and i % 3 > 0)
        sample["importance"] = i % 4 * 0.75
    write_samples(folder / "train.csv", samples, [*COLUMNS, "weeks", "buy", "importance"])
    data = {"train": "train.csv", "shuffle": False, "weight": "importance"}
    data |= {"numeric": ["age", "price"], "numeric_transform": "standardize"}
    config = {
        "data": data if tasks else data | {"label": "click"},
        "tables": {"user": {"rows": 61, "dim": 8}, "item": {"rows": 40, "dim": 6}},
        "features": [
            {"column": "user", "table": "user"},
            *([HISTORY | {"max_length": 3}, HISTORY | {"column": "tags", "ids": "hash"}] * history),
            {"column": "item", "table": "item", "ids": "index"},
            {"column": "tags", "table": "user", "pooling": "mean"},
        ],
        "model": model,
        "optimizer": {part: {"type": "sgd", "lr": LR} for part in ("tables", "dense")},
        "train": {"batch": BATCH, "steps": STEPS},
    }
    (folder / "config.yaml").write_text(json.dumps(config | ({"tasks": tasks} if tasks else {})))
    return folder / "config.yaml", samples


def draw(key, counter):
    """SplitMix64, as docs/reference/data.md has it."""
    z = key + (np.array(counter, np.uint64, ndmin=1) + np.uint64(1)) * np.uint64(0x9E3779B97F4A7C15)
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        z = (z ^ z >> np.uint64(shift)) * np.uint64(factor)
    return z ^ z >> np.uint64(31)


class OurDropout(torch.nn.Module):
    """The masks of docs/reference/numerics.md. Each call is the next step."""

    def __init__(self, seed, name, rate):
        super().__init__()
        self.key, self.step, self.rate = draw(draw(np.uint64(0), seed), 7), 0, rate
        for letter in name.encode():
            self.key = draw(self.key, letter)

    def forward(self, x):
        self.step += 1
        rows = draw(draw(self.key, self.step), np.arange(len(x)))
        noise = draw(rows[:, None], np.arange((x.shape[1] + 3) // 4)).view(np.uint16)
        return x * torch.tensor(noise[:, : x.shape[1]] >= self.rate * 65536) / (1 - self.rate)


def twin_of(run_folder):
    twin = example["load"](run_folder).double()
    names = {id(parameter): name for name, parameter in twin.by_tensor.items()}
    for layers in [module for module in twin.modules() if isinstance(module, torch.nn.Sequential)]:
        for i, layer in enumerate(layers):
            if isinstance(layer, torch.nn.Linear):
                name = names[id(layer.weight)].removesuffix(".weight")
            elif isinstance(layer, torch.nn.Dropout) and layer.p:
                layers[i] = OurDropout(twin.config["seeds"]["dropout"], name, layer.p)
    return twin


def loss_of(twin, samples):
    texts = [{column: str(cell) for column, cell in sample.items()} for sample in samples]
    numbers, features = example["inputs_of"](twin, texts)
    outputs = twin(numbers.double(), features).view(len(samples), -1)
    total = 0
    for t, task in enumerate(twin.config.get("tasks", TASKS[:1])):
        kept = [i for i, sample in enumerate(samples) if sample[task["label"]] != ""]
        labels, weights = (
            torch.tensor([samples[i][column] for i in kept], dtype=torch.float64)
            for column in (task["label"], "importance")
        )
        if task.get("loss") == "mse":
            losses = ((outputs[kept, t] - labels) / twin.label_deviation[t]).square()
        else:
            bce = torch.nn.functional.binary_cross_entropy_with_logits
            losses = bce(outputs[kept, t], labels, reduction="none")
        total += float(task.get("weight", 1)) * (weights * losses).sum() / len(samples)
    return total


@pytest.mark.parametrize("name", MODELS)
def test_five_steps_match_a_float64_twin(tmp_path, name):
    config, samples = write_job(tmp_path, **MODELS[name])
    train(config, tmp_path / "start", "--set=train.steps=0")
    compare(config, tmp_path / "train.csv", tmp_path / "run")
    twin = twin_of(tmp_path / "start")
    optimizer, losses = torch.optim.SGD(twin.parameters(), lr=LR), []
    for step in range(STEPS):
        optimizer.zero_grad()
        loss = loss_of(twin, samples[step * BATCH : (step + 1) * BATCH])
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
    ours = [line["loss"] for line in metrics(tmp_path / "run") if "loss" in line]
    np.testing.assert_allclose(ours, losses, rtol=0, atol=1e-5)

    start, end = (load_file(tmp_path / run / "checkpoint.safetensors") for run in ("start", "run"))
    assert twin.by_tensor.keys() == {n for n in end if not n.startswith(("numeric.", "label."))}
    errors = {n: np.abs(p.detach().numpy() - end[n]).max() for n, p in twin.by_tensor.items()}
    print(f"off by {np.abs(np.subtract(ours, losses)).max():.1e} and {max(errors.values()):.1e}")
    for tensor, error in errors.items():
        assert error < min(1e-5, np.abs(end[tensor] - start[tensor]).max() / 20), tensor
    if "label.mean" in end:
        weeks, t = [sample["weeks"] for sample in samples], len(end["label.mean"]) // 2
        scale = [end["label.mean"][t], end["label.deviation"][t]]
        np.testing.assert_allclose(scale, [np.mean(weeks), np.std(weeks)], rtol=1e-6)


def test_keyed_tables(tmp_path):
    """Some ids are never admitted, and the test samples have new ones."""
    config = write_clicks(tmp_path)
    odd = ["-7", str(2**64 - 1), str(2**64), "007", "+7", "-0", "text"]
    for name, extra in (("train", []), ("test", ["new", "99"])):
        samples = list(draw_samples(400, 5))
        for i, sample in enumerate(samples):
            sample["user"] = (odd + extra + [sample["user"]] * 5)[i % 12]
        write_samples(tmp_path / f"{name}.csv", samples)
    features = [
        {"column": "user", "table": "user"},
        {"column": "item", "table": "item", "ids": "index"},
    ]
    features += [HISTORY | {"ids": "hash"}, {"column": "tags", "table": "user", "pooling": "mean"}]
    sets = [
        "tables={user: {dim: 8, admit_after: 3}, item: {dim: 4}}",
        f"features={json.dumps(features)}",
    ]
    compare(config, tmp_path / "test.csv", tmp_path / "run", *(f"--set={text}" for text in sets))


def test_rounded_products(tmp_path):
    """A last bit that differs can tip a rounding, so a few scores are further off."""
    config, out = write_clicks(tmp_path), tmp_path / "run"
    wide = ["model.cross_rank=32", "model.top=[32, 1]", "numerics.products=rounded"]
    train(config, out, *(f"--set={text}" for text in wide))
    ours = np.array(run("predict", out).out.split(), dtype=np.float32)
    model = example["load"](out)
    samples = list(example["read_samples"](tmp_path / "test.csv", model.config, False))
    errors = np.abs(example["predict"](model, samples, False).numpy() - ours)
    assert np.quantile(errors, 0.9) < 1e-6 and errors.max() < 1e-3


SPELLINGS = [
    "True",
    "FALSE",
    "1e+05",
    "1.5E-03",
    "7e091613",
    "NA",
    "-",
    "Malmo\u0308",
    "it’s\xa0Ａ",
]
LISTS = [
    "[1, 2.0]",
    "[1. 2.]",
    "['a', \"b's\"]",
    '["\\ud83d\\ude00"]',
    "{1,2}",
    "c(1L, NA)",
    "(3,)",
]
LISTS += ["[np.int64(4)]", "[]", "set()", "1^2", "[REC]", "(1995)", "a|True"]


@pytest.mark.parametrize(
    "keys, cells",
    [
        ("spelling: canonical", SPELLINGS + LISTS),
        ("spelling: exact", SPELLINGS + LISTS),
        ("separator: ','", ["a,b", "[New York, b]", "{a}", "1, True", "[1, 2]"]),
    ],
)
def test_spellings_and_lists(tmp_path, keys, cells):
    config = write_clicks(tmp_path)
    samples = [sample | {"user": cells[i % len(cells)]} for i, sample in enumerate(TEST)]
    write_samples(tmp_path / "test.csv", samples)
    feature = f"--set=features.0={{column: user, table: user.id, {keys}}}"
    compare(config, tmp_path / "test.csv", tmp_path / "run", feature)


def test_a_checkpoint_of_format_1_is_read_exactly():
    model = example["load"](ROOT / "tests" / "fixtures" / "checkpoint-1")
    assert {feature["spelling"] for feature in model.config["features"]} == {"exact"}


@needs_shared
def test_movielens(tmp_path):
    folder = SHARED / "data" / "movielens"
    compare(folder / "config.yaml", folder / "test.csv.gz", tmp_path)


@needs_shared
@pytest.mark.parametrize("name", ["test.tsv", "train-pandas.csv.gz"])
def test_criteo(tmp_path, name):
    data = SHARED / "data" / "criteo" / name
    sets = [
        f"--set=data={{format: criteo, train: '{data}', numeric: [I1, I2, I13]}}",
        "--set=data.numeric_transform=log1p",
        "--set=features=[{column: C1, table: user.id}, {column: C2, table: item, ids: mod},"
        " {column: C26, table: tag, ids: mod}]",
    ]
    compare(write_clicks(tmp_path), data, tmp_path / "run", *sets, criteo=True)


def test_the_row_of_a_raw_id_is_found_as_the_manual_shows():
    row_of, xxhash = example["row_of"], example["xxhash"]
    assert row_of("Drama", "hash", rows=512) == xxhash.xxh3_64_intdigest(b"Drama") % 512
    assert row_of("True", "hash", rows=512, spelling="canonical") == row_of("true", "hash", 512)
    assert row_of("515.0", "mod", rows=512) == 3
    assert [row_of(value, "hash", {-7: 0, 9: 1}) for value in ("9", "-7", "x")] == [1, 0, -1]
