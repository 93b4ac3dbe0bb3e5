"""The peers: a workload's training step in PyTorch, with its own tables or with TorchRec's.

It reads the batches that step_worker.c wrote, and answers `steps N` as that does.
"""

import argparse
import itertools
import json
import math
import sys
import time
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import torch
import yaml
from torch_models import Config, History, Ranker, mlp

EPS = 1e-8


class CrossLayer(torch.nn.Module):
    """One layer of DCNv2's cross network, with the names of idembed's tensors."""

    def __init__(self, width: int, rank: int) -> None:
        super().__init__()
        self.v = torch.nn.init.xavier_uniform_(torch.nn.Parameter(torch.empty(rank, width)))
        self.w = torch.nn.init.xavier_uniform_(torch.nn.Parameter(torch.empty(width, rank)))
        self.bias = torch.nn.Parameter(torch.zeros(width))

    def forward(self, base: torch.Tensor, x: torch.Tensor) -> torch.Tensor:
        linear = torch.nn.functional.linear
        return torch.addcmul(x, base, linear(linear(x, self.v), self.w, self.bias))


class Dense(torch.nn.Module):
    """From the numbers and the pooled vectors, [samples, features, dim], to the loss."""

    def __init__(self, config: Config) -> None:
        super().__init__()
        vectors, model = len(config["tables"]) + 1, config["model"]
        first, second = torch.triu_indices(vectors, vectors, offset=1)
        self.pairs = torch.nn.Buffer(first * vectors + second)
        self.bottom = mlp([len(config["data"]["numeric"]), *model["bottom"]], last_relu=True)
        dim = model["bottom"][-1]
        self.cross = torch.nn.ModuleList(
            CrossLayer(vectors * dim, model["cross_rank"])
            for _ in range(model.get("cross_layers", 0))
        )
        width = vectors * dim if self.cross else dim + len(self.pairs)
        self.top = mlp([width, *model["top"]], last_relu=False)

    def forward(
        self, numeric: torch.Tensor, pooled: Sequence[torch.Tensor], labels: torch.Tensor
    ) -> torch.Tensor:
        bottom = self.bottom(numeric)
        x = base = torch.cat([bottom, *pooled], dim=1)
        for layer in self.cross:
            x = layer(base, x)
        if not self.cross:
            vectors = base.view(len(bottom), -1, bottom.shape[1])
            dots = torch.bmm(vectors, vectors.transpose(1, 2)).flatten(1)
            x = torch.cat([bottom, dots.index_select(1, self.pairs)], dim=1)
        logits = self.top(x).squeeze(1)
        return torch.nn.functional.binary_cross_entropy_with_logits(logits, labels)


class PlainTables:
    """An EmbeddingBag for each table, with sparse gradients."""

    def __init__(self, config: Config, device: str) -> None:
        self.weights = {
            name: torch.nn.Parameter(torch.empty(table["rows"], table["dim"], device=device))
            for name, table in config["tables"].items()
        }
        lr = config["optimizer"]["tables"]["lr"]
        self.optimizers = [torch.optim.Adagrad(self.weights.values(), lr=lr, eps=EPS)]
        self.features = config["features"]

    def prepare(self, ids: torch.Tensor) -> Any:
        return [
            History(rows[rows >= 0], (rows >= 0).nonzero()[:, 0].contiguous())
            if "query" in feature
            else rows
            for rows, feature in zip(ids, self.features, strict=True)
        ]

    def __call__(self, ids: Any) -> list[Any]:
        functional, weights = torch.nn.functional, [self.weights[f["table"]] for f in self.features]
        return [
            History(functional.embedding(rows.keys, weight, sparse=True), rows.samples)
            if isinstance(rows, History)
            else functional.embedding_bag(rows, weight, mode="sum", sparse=True)
            for rows, weight in zip(ids, weights, strict=True)
        ]


class FusedTables:
    """TorchRec's collection on FBGEMM's batched tables, which apply Adagrad in their backward."""

    def __init__(self, config: Config, device: str) -> None:
        import torchrec
        from fbgemm_gpu.split_table_batched_embeddings_ops_common import BoundsCheckMode
        from torchrec.modules.fused_embedding_modules import FusedEmbeddingBagCollection

        tables = [
            torchrec.EmbeddingBagConfig(
                name=name, num_embeddings=t["rows"], embedding_dim=t["dim"], feature_names=[name]
            )
            for name, t in config["tables"].items()
        ]
        settings = {
            "lr": config["optimizer"]["tables"]["lr"],
            "eps": EPS,
            "bounds_check_mode": BoundsCheckMode.NONE,
        }
        self.jagged = torchrec.KeyedJaggedTensor
        self.collection = FusedEmbeddingBagCollection(
            tables, torch.optim.Adagrad, settings, device=torch.device(device)
        )
        self.weights = {name: bag.weight for name, bag in self.collection.embedding_bags.items()}
        self.optimizers: list[torch.optim.Adagrad] = []

    def prepare(self, ids: torch.Tensor) -> Any:
        features, samples, length = ids.shape
        lengths = torch.full([features * samples], length, dtype=torch.int32, device=ids.device)
        jagged = self.jagged(list(self.weights), ids.flatten().int(), lengths=lengths)
        jagged.to_dict()  # which it caches
        return jagged

    def __call__(self, ids: Any) -> list[torch.Tensor]:
        return [self.collection(ids).values()]


def read_batches(config: Config, path: str, device: str) -> Iterator[list[Any]]:
    """The numbers, the ids as [features, samples, bag], and the labels of each.

    If the bags differ in length, the ids are a list with a tensor for each feature. A bag
    that is shorter than its feature's longest ends in -1.
    """
    size, features = config["train"]["batch"], config["features"]
    bags = [int(np.max(feature.get("bag", 1))) for feature in features]
    layout = [
        ("labels", np.float32, (size, len(config["tasks"])) if "tasks" in config else (size,)),
        ("numeric", np.float32, (size, len(config["data"].get("numeric", [])))),
        ("ids", np.int64, (size, sum(bags))),
    ]
    for batch in np.memmap(path, np.dtype(layout), "r"):
        numeric, flat, labels = (
            torch.from_numpy(batch[name].copy()).to(device) for name in ("numeric", "ids", "labels")
        )
        ids = [part.contiguous() for part in flat.split(bags, dim=1)]
        yield [numeric, torch.stack(ids) if len(set(bags)) == 1 else ids, labels]


def set_weights(dense: Dense | Ranker, tables: dict[str, Any], checkpoint: str | None) -> None:
    if checkpoint is None:
        for weight in tables.values():
            weight.uniform_(-(len(weight) ** -0.5), len(weight) ** -0.5)
        return
    from safetensors.torch import load_file

    saved = load_file(checkpoint)
    for name, weight in tables.items():
        weight.copy_(saved[f"tables.{name}.weight"])
    for name, parameter in dense.named_parameters():
        part, index, kind = name.rsplit(".", 2)
        is_mlp = part not in ("cross", "attention")
        parameter.copy_(saved[f"{part}.{int(index) // 2}.{kind}" if is_mlp else name])
    if isinstance(dense, Ranker):
        dense.take_label_scale(saved)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("config", type=argparse.FileType())
    parser.add_argument("batches")
    parser.add_argument("--threads", type=int, required=True)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--torchrec", action="store_true")
    parser.add_argument("--autocast", action="store_true", help="run the layers in bf16")
    parser.add_argument("--checkpoint", help="of idembed, to start from")
    arguments = parser.parse_args()
    torch.set_num_threads(arguments.threads)
    torch.set_float32_matmul_precision("highest")
    torch.sparse.check_sparse_tensor_invariants.disable()
    config, device = yaml.safe_load(arguments.config), arguments.device

    tables = FusedTables(config, device) if arguments.torchrec else PlainTables(config, device)
    dense: Dense | Ranker = (Ranker if config["model"]["type"] in ("mlp", "deepfm") else Dense)(
        config
    ).to(device)
    with torch.no_grad():
        set_weights(dense, tables.weights, arguments.checkpoint)
    lr = config["optimizer"]["dense"]["lr"]
    fused = torch.optim.Adagrad(dense.parameters(), lr=lr, eps=EPS, fused=device == "cpu")
    batches = read_batches(config, arguments.batches, device)

    for request in sys.stdin:
        steps = [
            (numeric, tables.prepare(ids), labels)
            for numeric, ids, labels in itertools.islice(batches, int(request.split()[1]))
        ]
        start, value = time.perf_counter(), math.nan
        for numeric, ids, labels in steps:
            pooled = tables(ids)
            with torch.autocast(device, torch.bfloat16, enabled=arguments.autocast):
                loss = dense(numeric, pooled, labels)
            loss.backward()
            for optimizer in [*tables.optimizers, fused]:
                optimizer.step()
                optimizer.zero_grad()
            value = loss.item()  # idembed, too, reads every step's loss
        seconds = time.perf_counter() - start
        print(json.dumps({"loss": value, "phases": {"step": seconds}}), flush=True)


if __name__ == "__main__":
    main()
