"""Loads an idembed checkpoint into plain PyTorch modules, and predicts a CSV file with them.

    pip install torch numpy safetensors xxhash
    python examples/to_pytorch.py runs/a test.csv

It needs neither idembed nor the config file: the checkpoint's header describes the model. It reads
ids and the common forms of a list as docs/reference/data.md defines them, but only numbers with
no grouping or currency, and it does not look for the faults that idembed refuses.
"""

import argparse
import ast
import csv
import gzip
import itertools
import json
import math
import re
import sys
import unicodedata
from collections.abc import Iterator, Mapping, Sequence
from decimal import Decimal
from pathlib import Path
from typing import Any, NamedTuple

import torch
import xxhash
from safetensors import safe_open
from torch import Tensor, nn

Config = dict[str, Any]
Sample = Mapping[str, str]  # the text of each column

BLANKS = " \t\r\n\xa0"
MISSING = {"", "na", "n/a", "#n/a", "<na>", "nan", "null", "none", "\\n", "-", "--", "–", "—"}
TYPOGRAPHY = str.maketrans("\xa0\u202f‘’“”", "  ''\"\"") | {
    code + 0xFEE0: code for code in range(128) if chr(code).isalnum()
}
SCIENTIFIC = r"-?([1-9]([.,][0-9]*)?[eE][+-][0-9]{1,3}|0([.,][0-9]*)?[eE][+-]0{1,3})"
NUMBER = r"-?[0-9]+(\.[0-9]*)?([eE][+-]?[0-9]+)?"
QUOTED = "|".join(rf"{quote}(?:\\.|[^{quote}\\])*{quote}" for quote in "\"'")
CRITEO_IDS = [f"C{i}" for i in range(1, 27)]
CRITEO_INPUTS = [f"I{i}" for i in range(1, 14)] + CRITEO_IDS
BATCH = 4096


class Bags(NamedTuple):
    """One feature of a batch, with an entry for each id."""

    rows: Tensor
    weights: Tensor
    samples: Tensor


def pool(vectors: Tensor, bags: Bags, pooling: str, count: int) -> Tensor:
    """`vectors` has a row for each id."""
    weights = bags.weights.to(vectors.dtype)
    terms = vectors * weights[:, None]
    zeros = terms.new_zeros(count, terms.shape[1])
    if pooling == "max":
        index = bags.samples[:, None].expand_as(terms)
        return zeros.scatter_reduce(0, index, terms, "amax", include_self=False)
    sums = zeros.index_add(0, bags.samples, terms)
    if pooling == "sum":
        return sums
    shares = weights if pooling == "mean" else weights.square()
    totals = terms.new_zeros(count).index_add(0, bags.samples, shares)[:, None]
    divisors = totals if pooling == "mean" else totals.sqrt()
    return sums / divisors.masked_fill(divisors == 0, math.inf)


def rounded_rows(rows: Tensor) -> Tensor:
    """The values that rounded products multiply. Gradients pass as if nothing were rounded."""
    pieces = []
    for piece in rows.detach().split(4096, dim=1):
        squares = piece * piece
        while squares.shape[1] > 1:  # in idembed's order, since the last bit can tip a rounding
            squares = nn.functional.pad(squares, (0, squares.shape[1] % 2))
            squares = squares[:, 0::2] + squares[:, 1::2]
        norms = squares.clamp(min=2.0**-100).sqrt()
        integers = (piece * (torch.full_like(norms, 4000) / norms)).round().bfloat16().float()
        pieces.append(integers * (norms / 4000))
    return torch.cat(pieces, dim=1) + (rows - rows.detach())


class RoundedLinear(nn.Linear):
    """A layer under `numerics.products: rounded`."""

    def forward(self, rows: Tensor) -> Tensor:
        return nn.functional.linear(rounded_rows(rows), rounded_rows(self.weight), self.bias)


class Layers:
    """Makes modules from a checkpoint's tensors, and keeps their parameters by those names."""

    def __init__(self, config: Config, tensors: Mapping[str, Tensor]) -> None:
        self.config, self.tensors = config, tensors
        self.parameters: dict[str, nn.Parameter] = {}

    def parameter(self, name: str) -> nn.Parameter:
        return self.parameters.setdefault(name, nn.Parameter(self.tensors[name].float()))

    def linear(self, name: str, weight: str = "weight", bias: bool = True) -> nn.Linear:
        values = self.parameter(f"{name}.{weight}")
        products = self.config.get("numerics", {}).get("products")
        kind = RoundedLinear if products == "rounded" and min(values.shape) >= 32 else nn.Linear
        layer = kind(values.shape[1], values.shape[0], bias=bias)
        layer.weight = values
        if bias:
            layer.bias = self.parameter(f"{name}.bias")
        return layer

    def hidden(self, part: str, widths: Sequence[int]) -> nn.Sequential:
        layers = nn.Sequential()
        for i, width in enumerate(widths):
            layers.append(self.linear(f"{part}.{i}"))
            if self.config["model"].get("layer_norm"):
                norm = nn.LayerNorm(width)
                norm.weight = self.parameter(f"{part}.{i}.norm.weight")
                norm.bias = self.parameter(f"{part}.{i}.norm.bias")
                layers.append(norm)
            layers.extend([nn.ReLU(), nn.Dropout(float(self.config["model"].get("dropout", 0)))])
        return layers

    def mlp(self, part: str, hidden: Sequence[int]) -> nn.Sequential:
        return self.hidden(part, hidden).append(self.linear(f"{part}.{len(hidden)}"))


class Table(nn.Module):
    """idembed scales a long row whenever it is read, so the stored rows may be longer."""

    def __init__(self, layers: Layers, name: str) -> None:
        super().__init__()
        self.weight = layers.parameter(f"tables.{name}.weight")
        self.max_norm = float(layers.config["tables"][name].get("max_norm", 0))
        keys = layers.tensors.get(f"tables.{name}.keys")
        self.rows = None if keys is None else {key: row for row, key in enumerate(keys.tolist())}

    def forward(self, rows: Tensor) -> Tensor:
        """A key that has no row is row -1, and gives zeros."""
        vectors = self.weight.new_zeros(len(rows), self.weight.shape[1])
        vectors[rows >= 0] = self.weight[rows[rows >= 0]]
        if not self.max_norm:
            return vectors
        scales: Tensor = self.max_norm / vectors.norm(dim=1, keepdim=True).clamp(min=self.max_norm)
        return vectors * scales


class Attention(nn.Module):
    """Sums a history's vectors by the softmax of their scores against a query."""

    def __init__(self, layers: Layers, name: str) -> None:
        super().__init__()
        self.start = layers.linear(name, "query")
        self.weight = layers.parameter(f"{name}.weight")
        self.score = layers.parameter(f"{name}.score")

    def forward(self, keys: Tensor, samples: Tensor, queries: Tensor) -> Tensor:
        inputs = torch.cat([keys, queries[samples] * keys], dim=1)
        scores = (self.start(queries)[samples] + inputs @ self.weight.T).relu() @ self.score
        zeros = scores.new_zeros(len(queries))
        most = zeros.scatter_reduce(0, samples, scores.detach(), "amax", include_self=False)
        powers = (scores - most[samples]).exp()
        shares = powers / zeros.index_add(0, samples, powers)[samples]
        return torch.zeros_like(queries).index_add(0, samples, keys * shares[:, None])


class Top(nn.Module):
    """One trunk or MMoE's experts, and then an output for each task."""

    def __init__(self, layers: Layers) -> None:
        super().__init__()
        model = layers.config["model"]
        hidden, tower, experts = model["top"][:-1], model.get("tower", []), model.get("experts", 0)
        towers = len(layers.config["tasks"]) if experts or tower else 0
        self.experts = nn.ModuleList(layers.hidden(f"expert.{e}", hidden) for e in range(experts))
        self.towers = nn.ModuleList(layers.mlp(f"tower.{t}", tower) for t in range(towers))
        if experts:
            self.gate = layers.linear("gate.0")
        else:
            self.trunk = (layers.hidden if towers else layers.mlp)("top", hidden)

    def forward(self, x: Tensor) -> Tensor:
        if self.experts:
            shares = self.gate(x).view(len(x), len(self.towers), -1).softmax(dim=2)
            inputs = (shares @ torch.stack([expert(x) for expert in self.experts], dim=1)).unbind(1)
        else:
            shared: Tensor = self.trunk(x)
            if not self.towers:
                return shared
            inputs = (shared,) * len(self.towers)
        return torch.cat([tower(own) for tower, own in zip(self.towers, inputs, strict=True)], 1)


def query_of(config: Config, history: Config) -> int:
    """Of several features with the query's column, one on the history's table is preferred."""
    features = config["features"]
    named = [
        i for i, f in enumerate(features) if f["column"] == history["query"] and "query" not in f
    ]
    return min(named, key=lambda i: features[i]["table"] != history["table"])


class Model(nn.Module):
    """From raw numbers (NaN where missing) and each feature's bags to the logits.

    With `tasks` it gives a column for each, and for a regression that is the prediction.
    """

    mean: Tensor
    deviation: Tensor
    label_mean: Tensor
    label_deviation: Tensor

    def __init__(self, config: Config, tensors: Mapping[str, Tensor]) -> None:
        super().__init__()
        layers, model = Layers(config, tensors), config["model"]
        self.config, self.by_tensor = config, layers.parameters
        for prefix, part in (("", "numeric"), ("label_", "label")):
            self.register_buffer(f"{prefix}mean", tensors.get(f"{part}.mean", torch.zeros(1)))
            deviation = tensors.get(f"{part}.deviation", torch.ones(1))
            self.register_buffer(f"{prefix}deviation", deviation)
        self.table_of = {name: Table(layers, name) for name in config["tables"]}
        self.tables = nn.ModuleList(self.table_of.values())
        self.attention, self.project = nn.ModuleDict(), nn.ModuleDict()
        for i, feature in enumerate(config["features"]):
            if feature["pooling"] == "attention":
                self.attention[str(i)] = Attention(layers, f"attention.{i}")
            if f"project.{i}.weight" in tensors:
                self.project[str(i)] = layers.linear(f"project.{i}", bias=False)
        self.bottom = nn.Sequential()
        for i in range(len(model["bottom"])):
            self.bottom.extend([layers.linear(f"bottom.{i}"), nn.ReLU()])
        self.cross = nn.ModuleList(
            nn.Sequential(layers.linear(f"cross.{i}", "v", False), layers.linear(f"cross.{i}", "w"))
            for i in range(model.get("cross_layers", 0))
        )
        if model["type"] == "deepfm":
            self.wide = layers.linear("wide.0", bias=False)
        self.top = Top(layers)

    def transform(self, numbers: Tensor) -> Tensor:
        wide = numbers.double()
        if self.config["data"]["numeric_transform"] == "log1p":
            wide = wide.clamp(min=0).log1p()
        return ((wide - self.mean) / self.deviation).to(numbers.dtype).nan_to_num(nan=0.0)

    def embed(self, features: Sequence[Bags], count: int) -> list[Tensor]:
        specs, vectors = self.config["features"], []
        for spec, bags in zip(specs, features, strict=True):
            rows = self.table_of[spec["table"]](bags.rows)
            vectors.append(rows if "query" in spec else pool(rows, bags, spec["pooling"], count))
        for name, attention in self.attention.items():
            i = int(name)
            queries = vectors[query_of(self.config, specs[i])]
            vectors[i] = attention(vectors[i], features[i].samples, queries)
        for name, layer in self.project.items():
            vectors[int(name)] = layer(vectors[int(name)])
        return vectors

    def forward(self, numbers: Tensor, features: Sequence[Bags]) -> Tensor:
        kind, numbers = self.config["model"]["type"], self.transform(numbers)
        dense = [self.bottom(numbers)] if self.bottom else []
        vectors = dense + self.embed(features, len(numbers))
        x = x0 = torch.cat(vectors if dense else [*vectors, numbers], dim=1)
        for layer in self.cross:
            x = x0 * layer(x) + x
        if kind in ("dlrm", "deepfm"):
            stacked = torch.stack(vectors, dim=1)
            i, j = torch.triu_indices(len(vectors), len(vectors), offset=1)
            pairs = (stacked @ stacked.mT)[:, i, j]
        logits: Tensor = self.top(torch.cat([*dense, pairs], dim=1) if kind == "dlrm" else x)
        if kind == "deepfm":
            logits = logits + self.wide(x) + pairs.sum(dim=1, keepdim=True)
        outputs = logits * self.label_deviation + self.label_mean
        return outputs if "tasks" in self.config else outputs.squeeze(1)


def load(checkpoint: Path) -> Model:
    """`checkpoint` is a file, or a run's directory for its best model or else its last."""
    path = checkpoint
    if checkpoint.is_dir():
        best = checkpoint / "best.safetensors"
        path = best if best.exists() else checkpoint / "checkpoint.safetensors"
    with safe_open(path, "pt") as file:
        names = file.keys()
        tensors = {n: file.get_tensor(n) for n in names if not n.startswith("optimizer.")}
        config = json.loads(file.metadata()["config"])
        if file.metadata()["idembed_checkpoint"] == "1":
            config["data"]["spelling"] = "exact"
    for feature in config["features"]:
        feature.setdefault("spelling", config["data"].get("spelling", "canonical"))
    return Model(config, tensors).eval()


def number_of(text: str) -> float:
    text = text.strip(BLANKS)
    if re.fullmatch(r"[+-]?[1-9][0-9]{0,2},[0-9]{3}", text):
        raise ValueError(f"the comma of {text} may mark decimals or thousands")
    return math.nan if text.lower() in MISSING else float(text.replace(",", "."))


def canonical(value: str) -> str:
    """The one spelling of an id; empty if it is missing."""
    if value.lower() in MISSING:
        return ""
    if value.lower() in ("true", "false"):
        return value.lower()
    if re.fullmatch(SCIENTIFIC, value):
        return f"{Decimal(value.replace(',', '.')).normalize():f}"
    return unicodedata.normalize("NFC", value.translate(TYPOGRAPHY))


def bracketed(cell: str, separator: str | None) -> list[str] | None:
    """The items of a cell such as [1, 2], ['a' 'b'], {1,2} or c(1, 2); None for any other."""
    found = re.fullmatch(r"\[(.*)\]|\{(.*)\}|c\((.*)\)|\((.*,.*|)\)", cell, re.DOTALL)
    if not found:
        return [] if cell in ("set()", "character(0)", "integer(0)", "numeric(0)") else None
    inside = re.sub(rf"np\.\w+\(({QUOTED}|[^)]*)\)", r"\1", found[found.lastindex or 0])
    word = r"[^,\s][^,]*" if separator == "," else r"[^,\s]+"
    items = []
    for item in re.findall(f"{QUOTED}|{word}", inside):
        if re.fullmatch(QUOTED, item):
            # JSON escapes some characters as two halves, which UTF-16 joins.
            text = ast.literal_eval(item).encode("utf-16", "surrogatepass").decode("utf-16")
            items.append(text)
        elif re.fullmatch(NUMBER + "L?", item):
            items.append(item.rstrip(".L"))
        elif separator in (",", " ") or item.lower() in MISSING | {"true", "false"}:
            items.append(item)
        else:
            return None
    return items


def values_of(cell: str, feature: Config) -> list[str]:
    cell, separator = cell.strip(BLANKS), feature.get("separator")
    if feature["spelling"] != "exact":
        if (items := bracketed(cell, separator)) is not None:
            return items
        if not separator and re.fullmatch(rf"{NUMBER}( *\^ *{NUMBER})+", cell):
            separator = "^"
    return cell.split(separator or "|")


def row_of(
    value: str, ids: str, rows: int | Mapping[int, int], base: int = 10, spelling: str = "exact"
) -> int | None:
    """The row of one raw id, as docs/reference/data.md defines it; None if it is dropped.

    `ids` and `spelling` are the feature's. `rows` is a fixed table's size, or a keyed table's row
    of each key, in which case an unknown id gives -1.
    """
    value = re.sub(r"^(-?[0-9]+)\.0+$", r"\1", value.strip(BLANKS))
    if spelling != "exact":
        value = canonical(value)
    if not value or (ids != "hash" and value.lower() in MISSING):
        return None
    is_integer = re.fullmatch(r"0|-?[1-9][0-9]{0,19}", value) and -(2**63) <= int(value) < 2**64
    if ids != "hash":
        number = int(value, base)
    elif is_integer and isinstance(rows, Mapping):
        number = int(value)
    else:
        number = xxhash.xxh3_64_intdigest(value.encode())
    if isinstance(rows, Mapping):
        return rows.get((number + 2**63) % 2**64 - 2**63, -1)
    if ids == "index" and not 0 <= number < rows:
        raise ValueError(f"the index {value} is not from 0 to {rows - 1}")
    return number % rows


def bags_of(batch: Sequence[Sample], feature: Config, table: Table, base: int) -> Bags:
    entries: list[tuple[int, float, int]] = []
    known = len(table.weight) if table.rows is None else table.rows
    for i, sample in enumerate(batch):
        texts = values_of(sample[feature["weights"]], feature) if "weights" in feature else None
        bag = [
            (row, number_of(texts[place]) if texts else 1.0, i)
            for place, value in enumerate(values_of(sample[feature["column"]], feature))
            if (row := row_of(value, feature["ids"], known, base, feature["spelling"])) is not None
        ]
        entries += bag[-feature.get("max_length", 0) :]
    rows, weights, samples = (torch.tensor([entry[k] for entry in entries]) for k in range(3))
    return Bags(rows.long(), weights, samples.long())


def inputs_of(
    model: Model, batch: Sequence[Sample], criteo: bool = False
) -> tuple[Tensor, list[Bags]]:
    config = model.config
    numbers = [[number_of(sample[name]) for name in config["data"]["numeric"]] for sample in batch]
    features = []
    for feature in config["features"]:
        base = 16 if criteo and feature["column"] in CRITEO_IDS else 10
        features.append(bags_of(batch, feature, model.table_of[feature["table"]], base))
    return torch.tensor(numbers), features


def predict(model: Model, batch: Sequence[Sample], criteo: bool = False) -> Tensor:
    """Probabilities, or for a regression its values."""
    regression = [task["loss"] == "mse" for task in model.config.get("tasks", [{"loss": "bce"}])]
    with torch.no_grad():
        outputs = model(*inputs_of(model, batch, criteo))
    return torch.where(torch.tensor(regression), outputs, outputs.sigmoid())


def read_samples(path: Path, config: Config, criteo: bool) -> Iterator[Sample]:
    """Of a UTF-8 file, plain or gzip, that begins with its header. Criteo's need have none."""
    wanted = list(config["data"]["numeric"])
    wanted += [f[key] for f in config["features"] for key in ("column", "weights") if key in f]
    csv.field_size_limit(1 << 24)
    opener = gzip.open if path.suffix == ".gz" else open
    with opener(path, "rt", encoding="utf-8-sig", newline="") as file:
        first = file.readline()
        separator = max("\t,;", key=first.count)
        lines = csv.reader(itertools.chain([first], file), delimiter=separator)
        if criteo and "c1" + separator not in first.lower():
            header = ["label"] * (first.count(separator) >= len(CRITEO_INPUTS)) + CRITEO_INPUTS
        else:
            header = [name.strip(BLANKS) for name in next(lines)]
        places = {name.lower(): i for i, name in enumerate(header)}
        places |= {name: i for i, name in enumerate(header)}
        if absent := [name for name in wanted if name not in places and name.lower() not in places]:
            raise ValueError(f"{path} has no column '{absent[0]}'")
        columns = {name: places[name if name in places else name.lower()] for name in wanted}
        for cells in lines:
            if any(cell.strip(BLANKS) for cell in cells):
                yield {name: cells[i] if i < len(cells) else "" for name, i in columns.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("checkpoint", type=Path, help="a file, or a run's directory")
    parser.add_argument("data", type=Path, help="a CSV or TSV file, plain or .gz")
    parser.add_argument("--criteo", action="store_true", help="the data has `format: criteo`")
    arguments = parser.parse_args()
    model = load(arguments.checkpoint)
    samples = read_samples(arguments.data, model.config, arguments.criteo)
    labels = [task["label"] for task in model.config.get("tasks", [])]
    out = csv.writer(sys.stdout, lineterminator="\n")
    if labels:
        out.writerow(
            f"{label}_{task['loss']}_prediction" if label in labels[:i] else f"{label}_prediction"
            for i, (label, task) in enumerate(zip(labels, model.config["tasks"], strict=True))
        )
    while batch := list(itertools.islice(samples, BATCH)):
        rows = predict(model, batch, arguments.criteo).view(len(batch), -1).tolist()
        out.writerows([f"{value:.9g}" for value in row] for row in rows)


if __name__ == "__main__":
    main()
