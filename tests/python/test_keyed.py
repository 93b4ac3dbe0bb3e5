"""Keyed tables under PyTorch: rows by id, eval mode, and the same file at any world size."""

import pytest
import torch
from launcher import device, run_on
from recommender import digests_of, error_of
from safetensors.torch import load_file
from torch import nn

from idembed.torch import DistributedModelParallel, keyed, shard

torchrec = pytest.importorskip("torchrec")

EDGES = [0, -1, 2**63 - 1, -(2**63)]


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.items = shard(keyed(nn.Embedding(1, 8), evict_after=2), torch.optim.Adam, lr=0.1)
        configs = [
            torchrec.EmbeddingBagConfig(name=name, num_embeddings=9, embedding_dim=8)
            for name in ("user", "hour")
        ]
        keyed(configs[0], admit_after=2, max_rows=20)
        self.bags = torchrec.EmbeddingBagCollection(configs, device=torch.device("meta"))
        self.head = nn.Linear(24, 1)

    def forward(self, items, users):
        ids = torch.cat([users, users % 9])
        features = torchrec.KeyedJaggedTensor(["user", "hour"], ids, lengths=torch.ones_like(ids))
        return self.head(torch.cat([self.items(items), self.bags(features).values()], 1))


def wrapped(seed=1, **options):
    torch.manual_seed(seed)
    return DistributedModelParallel(Model(), device=device(), virtual_ranks=3, seed=seed, **options)


def train(model, steps):
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    while model.steps < steps:
        optimizer.zero_grad()
        for rank in model.virtual_ranks():
            size = 30 + 25 * rank
            items = torch.randint(90, (size,)) + 50 * model.steps << 40
            items[:4] = torch.tensor(EDGES)
            users = torch.randint(200, (size,)) * -(10**15)
            (model(items.to(device()), users.to(device())) - 1).square().mean().backward()
        optimizer.step()


def train_and_save(path, steps, options, start=None):
    model = wrapped(2 if start else 1, **options)
    if start:
        model.load(start)
    train(model, steps)
    model.save(path)
    copy = wrapped(3)
    train(copy, 1)
    copy.load_state_dict(model.state_dict())
    assert digests_of(copy) == digests_of(model)
    copy = wrapped(3)
    copy.load(path, weights_only=True)
    assert digests_of(copy) == digests_of(model)
    return digests_of(model), model.key_counts()


def test_the_bytes_depend_on_neither_world_size_nor_where_the_run_stopped(tmp_path):
    wanted = run_on(0, train_and_save, tmp_path / "one", 4, {})[0]
    run_on(3, train_and_save, tmp_path / "early", 2, {"sharding": "row", "table_memory": 900})
    late = (
        tmp_path / "late",
        4,
        {"sharding": "table", "table_memory": 4000, "table_dir": tmp_path},
        tmp_path / "early",
    )
    assert run_on(2, train_and_save, *late) == [wanted] * 2
    assert (tmp_path / "late").read_bytes() == (tmp_path / "one").read_bytes()
    tensors, counts = load_file(tmp_path / "one"), wanted[1]
    assert set(EDGES) <= set(tensors["items.keys"].tolist())
    assert counts["items.weight"]["rows"] == len(tensors["items.weight"])
    assert counts["items.weight"]["evicted"] > 0
    assert counts["bags.embedding_bags.user.weight"]["rows"] == 20


def use_a_plain_table():
    table = keyed(nn.Embedding(1, 4, padding_idx=0), init_range=(1, 2))
    model = DistributedModelParallel(shard(table, lr=0.5), device=device())
    ids = torch.tensor([7, 0, -(2**62)], device=device())
    start = model(ids)
    assert not start[1].any()
    assert start[[0, 2]].min() >= 1
    start.sum().backward()
    model.eval()
    vectors = model(torch.tensor([7, 8], device=device()))
    assert vectors.tolist() == [(start[0] - 0.5).tolist(), [0] * 4]
    assert "does not train in eval mode" in error_of(vectors.sum().backward)
    counts = model.key_counts()["weight"]
    assert (counts["rows"], counts["inference_unknown_ids"]) == (3, 1)

    before = digests_of(model)
    twice = {"keys": torch.tensor([5, 5]), "weight": torch.ones(2, 4)}
    assert "has an id twice" in error_of(model.load_state_dict, twice)
    assert "Missing" in error_of(model.load_state_dict, {"weight": twice["weight"]})
    assert digests_of(model) == before
    model.load_state_dict({"keys": torch.tensor([8, 5]), "weight": torch.eye(2, 4)})
    assert model(torch.tensor([5, 7, 8], device=device())).sum(0).tolist() == [1, 1, 0, 0]

    assert "must be sharded" in error_of(DistributedModelParallel, keyed(nn.EmbeddingBag(1, 4)))
    plain = shard(keyed(nn.Embedding(1, 4)), lr=1)
    assert "Not a directory" in error_of(
        DistributedModelParallel, plain, table_memory=1, table_dir=f"{__file__}/rows"
    )
    assert "max_rows is 0" in error_of(keyed, nn.Embedding(1, 4), max_rows=0)


def test_only_training_adds_rows_and_a_state_dict_replaces_them():
    run_on(0, use_a_plain_table)
