"""The peer: a workload's training step in plain PyTorch. Prints its samples per second."""

import argparse
import itertools
import math
import time
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
import yaml

Config = dict[str, Any]
Batch = tuple[torch.Tensor, list[torch.Tensor], torch.Tensor]


def mlp(widths: Sequence[int], last_relu: bool) -> torch.nn.Sequential:
    layers: list[torch.nn.Module] = []
    for inputs, outputs in itertools.pairwise(widths):
        layers += [torch.nn.Linear(inputs, outputs), torch.nn.ReLU(inplace=True)]
    return torch.nn.Sequential(*(layers if last_relu else layers[:-1]))


class Dlrm(torch.nn.Module):
    def __init__(self, config: Config) -> None:
        super().__init__()
        tables = [config["tables"][feature["table"]] for feature in config["features"]]
        self.bags = torch.nn.ModuleList()
        for table in tables:
            bound = 1 / math.sqrt(table["rows"])
            weight = torch.empty(table["rows"], table["dim"]).uniform_(-bound, bound)
            self.bags.append(
                torch.nn.EmbeddingBag(*weight.shape, mode="sum", sparse=True, _weight=weight)
            )
        vectors = len(tables) + 1
        first, second = torch.triu_indices(vectors, vectors, offset=1)
        self.pairs = torch.nn.Buffer(first * vectors + second)
        model = config["model"]
        self.bottom = mlp([len(config["data"]["numeric"]), *model["bottom"]], last_relu=True)
        self.top = mlp([tables[0]["dim"] + len(self.pairs), *model["top"]], last_relu=False)

    def forward(self, numeric: torch.Tensor, ids: list[torch.Tensor]) -> torch.Tensor:
        bottom = self.bottom(numeric)
        vectors = torch.stack(
            [bottom, *(bag(rows) for bag, rows in zip(self.bags, ids, strict=True))], dim=1
        )
        dots = torch.bmm(vectors, vectors.transpose(1, 2)).flatten(1).index_select(1, self.pairs)
        logits: torch.Tensor = self.top(torch.cat([bottom, dots], dim=1))
        return logits.squeeze(1)


def make_batches(config: Config, steps: int, device: str) -> list[Batch]:
    """New Zipf ids for every step, the hot rows scattered, and labels that depend on the inputs."""
    rng = np.random.default_rng(config["seed"])
    size = (steps, config["train"]["batch"])
    numeric = rng.uniform(0, 2, (*size, len(config["data"]["numeric"]))).astype(np.float32)
    logits = numeric[..., 0] - numeric[..., 1]
    ids = []
    for feature in config["features"]:
        rows = config["tables"][feature["table"]]["rows"]
        cumulative = np.cumsum(np.arange(1, rows + 1) ** -config["data"]["exponent"])
        ranks = np.searchsorted(
            cumulative, rng.uniform(0, cumulative[-1], (*size, feature.get("bag", 1)))
        )
        logits += (ranks % 2 - 0.5).mean(axis=2)
        ids.append(torch.from_numpy(rng.permutation(rows)[ranks]).to(device))
    labels = (rng.logistic(size=size) < logits).astype(np.float32)
    return [
        (
            torch.from_numpy(numeric[step]).to(device),
            [rows[step] for rows in ids],
            torch.from_numpy(labels[step]).to(device),
        )
        for step in range(steps)
    ]


def samples_per_second(config: Config, steps: int, warmup: int, device: str) -> float:
    model = Dlrm(config).to(device)
    dense = [*model.bottom.parameters(), *model.top.parameters()]
    rates = config["optimizer"]
    optimizers = [
        torch.optim.Adagrad(model.bags.parameters(), lr=rates["tables"]["lr"], eps=1e-8),
        torch.optim.Adagrad(dense, lr=rates["dense"]["lr"], eps=1e-8, fused=device == "cpu"),
    ]
    start = 0.0
    for step, (numeric, ids, labels) in enumerate(make_batches(config, steps, device)):
        if step == warmup:
            start = time.perf_counter()
        loss = torch.nn.functional.binary_cross_entropy_with_logits(model(numeric, ids), labels)
        torch.autograd.backward(loss)
        for optimizer in optimizers:
            optimizer.step()
            optimizer.zero_grad()
        if not math.isfinite(loss.item()):  # idembed, too, reads every step's loss
            raise SystemExit(f"the loss of step {step + 1} is not finite")
    return float((steps - warmup) * config["train"]["batch"] / (time.perf_counter() - start))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("config", type=argparse.FileType())
    parser.add_argument("--steps", type=int, required=True)
    parser.add_argument("--warmup", type=int, required=True)
    parser.add_argument("--threads", type=int, required=True)
    parser.add_argument("--device", required=True)
    arguments = parser.parse_args()
    torch.set_num_threads(arguments.threads)
    torch.set_float32_matmul_precision("highest")
    config = yaml.safe_load(arguments.config)
    print(samples_per_second(config, arguments.steps, arguments.warmup, arguments.device))


if __name__ == "__main__":
    main()
