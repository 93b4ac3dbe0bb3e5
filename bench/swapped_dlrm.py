"""One process of a TorchRec script, under TorchRec's DistributedModelParallel or under idembed's.

Only that import differs. It reads the batches that step_worker.c wrote, trains on its rank's share
of each, and answers `steps N` as that does.
"""

import argparse
import importlib
import itertools
import json
import math
import os
import sys
import time
from typing import Any

import torch
import torch.distributed as dist
import torchrec
import yaml
from torch.distributed.optim.apply_optimizer_in_backward import _apply_optimizer_in_backward
from torch_dlrm import EPS, Dense, read_batches
from torch_models import Config
from torchrec.distributed.sharding_plan import construct_module_sharding_plan, table_wise
from torchrec.distributed.types import ShardingPlan
from torchrec.optim.optimizers import in_backward_optimizer_filter


def same_in_any_shard(weight: torch.Tensor) -> None:
    """Starts a table so that both sides must have the same losses."""
    weight.detach().fill_(0.01)


def collection_of(config: Config, **options: Any) -> Any:
    tables = [
        torchrec.EmbeddingBagConfig(t["rows"], t["dim"], name, feature_names=[name], **options)
        for name, t in config["tables"].items()
    ]
    collection = torchrec.EmbeddingBagCollection(tables, device=torch.device("meta"))
    settings = {"lr": config["optimizer"]["tables"]["lr"], "eps": EPS}
    _apply_optimizer_in_backward(torch.optim.Adagrad, collection.parameters(), settings)
    return collection


def jagged(config: Config, ids: torch.Tensor) -> Any:
    features, samples, length = ids.shape
    lengths = torch.full([features * samples], length, dtype=torch.int32, device=ids.device)
    return torchrec.KeyedJaggedTensor(list(config["tables"]), ids.flatten(), lengths=lengths).sync()


class Model(torch.nn.Module):
    def __init__(self, config: Config) -> None:
        super().__init__()
        self.dense = Dense(config)
        self.tables = collection_of(config, init_fn=same_in_any_shard)

    def forward(self, numeric: torch.Tensor, features: Any, labels: torch.Tensor) -> Any:
        return self.dense(numeric, [self.tables(features).values()], labels)


def plan_for(module: Model, config: Config, device: torch.device) -> Any:
    """Gives each rank a run of whole tables.

    With the plans of its own planner, TorchRec 1.9 on the CPU does not have PyTorch's losses.
    """
    names, size = list(config["tables"]), dist.get_world_size()
    places = {name: table_wise(index * size // len(names)) for index, name in enumerate(names)}
    plan = construct_module_sharding_plan(module.tables, places, device_type=device.type)
    return ShardingPlan({"tables": plan})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("config", type=argparse.FileType())
    parser.add_argument("batches")
    parser.add_argument("--source", required=True, help="the module to import the class from")
    parser.add_argument("--store", required=True, help="a new file, at which the ranks meet")
    parser.add_argument("--device", default="cpu")
    arguments = parser.parse_args()
    DistributedModelParallel = importlib.import_module(arguments.source).DistributedModelParallel

    rank, size = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
    on_cpu = arguments.device == "cpu"
    device = torch.device("cpu" if on_cpu else f"cuda:{rank}")
    if not on_cpu:
        torch.cuda.set_device(device)
    store = f"file://{arguments.store}"
    dist.init_process_group("gloo" if on_cpu else "nccl", store, rank=rank, world_size=size)
    torch.manual_seed(1)
    config = yaml.safe_load(arguments.config)
    module = Model(config)
    model = DistributedModelParallel(module, device=device, plan=plan_for(module, config, device))
    lr = config["optimizer"]["dense"]["lr"]
    dense = dict(in_backward_optimizer_filter(model.named_parameters()))
    optimizer = torch.optim.Adagrad(dense.values(), lr=lr, eps=EPS, fused=on_cpu)
    batches = read_batches(config, arguments.batches, str(device))

    for request in sys.stdin:
        steps = [
            (
                numeric.chunk(size)[rank],
                jagged(config, ids.chunk(size, dim=1)[rank]),
                labels.chunk(size)[rank],
            )
            for numeric, ids, labels in itertools.islice(batches, int(request.split()[1]))
        ]
        dist.barrier()
        start, value = time.perf_counter(), math.nan
        for batch in steps:
            optimizer.zero_grad()
            loss = model(*batch)
            loss.backward()
            optimizer.step()
            value = loss.item()
        seconds = time.perf_counter() - start
        print(json.dumps({"loss": value, "phases": {"step": seconds}}), flush=True)
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
