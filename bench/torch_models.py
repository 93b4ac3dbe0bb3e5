"""The dense parts of DeepFM, the attention model and MMoE, as fast as plain PyTorch runs them.

Attention works on the ids that there are, with no padding, and multiplies each query only once.
"""

import itertools
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

Config = dict[str, Any]


class History(NamedTuple):
    """It has an entry for each id: its row or its vector, and its sample."""

    keys: Tensor
    samples: Tensor


def mlp(widths: Sequence[int], last_relu: bool) -> nn.Sequential:
    layers: list[nn.Module] = []
    for inputs, outputs in itertools.pairwise(widths):
        layers += [nn.Linear(inputs, outputs), nn.ReLU(inplace=True)]
    return nn.Sequential(*(layers if last_relu else layers[:-1]))


class Attention(nn.Module):
    def __init__(self, dim: int, units: int) -> None:
        super().__init__()
        self.query = nn.init.xavier_uniform_(nn.Parameter(torch.empty(units, dim)))
        self.bias = nn.Parameter(torch.zeros(units))
        self.weight = nn.init.xavier_uniform_(nn.Parameter(torch.empty(units, 2 * dim)))
        self.score = nn.Parameter(torch.empty(units).uniform_(-0.4, 0.4))

    def forward(self, history: History, queries: Tensor) -> Tensor:
        keys, samples = history
        of_keys, of_products = self.weight.T.chunk(2)
        starts = nn.functional.linear(queries, self.query, self.bias).index_select(0, samples)
        products = queries.index_select(0, samples) * keys
        scores = starts.addmm_(keys, of_keys).addmm_(products, of_products).relu_() @ self.score
        zeros = scores.new_zeros(len(queries))
        most = zeros.scatter_reduce(0, samples, scores.detach(), "amax", include_self=False)
        powers = (scores - most.index_select(0, samples)).exp()
        shares = powers / zeros.index_add(0, samples, powers).index_select(0, samples)
        return torch.zeros_like(queries).index_add_(0, samples, keys * shares[:, None])


class Ranker(nn.Module):
    """From the numbers and the features' vectors to the loss, for model.type mlp or deepfm."""

    def __init__(self, config: Config) -> None:
        super().__init__()
        model, features = config["model"], config["features"]
        self.tasks = config.get("tasks", [{}])
        self.dim = config["tables"][features[0]["table"]]["dim"]
        columns = [feature.get("column", feature["table"]) for feature in features]
        self.queries = {
            i: columns.index(f["query"]) for i, f in enumerate(features) if "query" in f
        }
        self.attention = nn.ModuleDict(
            {str(i): Attention(self.dim, model["attention_units"]) for i in self.queries}
        )
        width = len(features) * self.dim + len(config["data"].get("numeric", []))
        self.wide = nn.Sequential(nn.Linear(width, 1, False)) if model["type"] == "deepfm" else None
        self.label = {"mean": [0.0] * len(self.tasks), "deviation": [1.0] * len(self.tasks)}
        hidden, experts = model["top"][:-1], model.get("experts", 0)
        self.expert = nn.ModuleList(mlp([width, *hidden], True) for _ in range(experts))
        if experts:
            self.gate = nn.Sequential(nn.Linear(width, len(self.tasks) * experts))
            self.tower = nn.ModuleList(
                mlp([hidden[-1], *model["tower"], 1], False) for _ in self.tasks
            )
        else:
            self.top = mlp([width, *hidden, 1], False)

    def take_label_scale(self, saved: Mapping[str, Tensor]) -> None:
        if "label.mean" in saved:
            self.label = {name: saved[f"label.{name}"].tolist() for name in self.label}

    def logits(self, numeric: Tensor, pooled: Sequence[Any]) -> list[Tensor]:
        vectors = list(pooled)
        for i, query in self.queries.items():
            vectors[i] = self.attention[str(i)](pooled[i], pooled[query])
        if self.wide:
            vectors = [torch.cat(vectors, dim=1)] if len(vectors) > 1 else vectors
        x = torch.cat([*vectors, numeric], dim=1)
        if self.expert:
            shares = self.gate(x).view(len(x), len(self.tasks), -1).softmax(dim=2)
            mixed = torch.bmm(shares, torch.stack([expert(x) for expert in self.expert], dim=1))
            return [tower(own) for tower, own in zip(self.tower, mixed.unbind(1), strict=True)]
        if not self.wide:
            return [self.top(x)]
        sums = vectors[0].view(len(x), -1, self.dim).sum(dim=1)
        pairs = sums.square().sum(1, keepdim=True) - vectors[0].square().sum(1, keepdim=True)
        return [self.top(x) + self.wide(x) + 0.5 * pairs]

    def forward(self, numeric: Tensor, pooled: Sequence[Any], labels: Tensor) -> Tensor:
        losses = []
        for t, logits in enumerate(self.logits(numeric, pooled)):
            wanted = labels.view(len(logits), -1)[:, t : t + 1]
            if self.tasks[t].get("loss") == "mse":
                wanted = (wanted - self.label["mean"][t]) / self.label["deviation"][t]
                losses.append(nn.functional.mse_loss(logits, wanted))
            else:
                losses.append(nn.functional.binary_cross_entropy_with_logits(logits, wanted))
        return torch.stack(losses).sum()
