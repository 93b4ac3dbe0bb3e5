"""Sharded embedding tables under any PyTorch model, with the same bytes at any world size."""

from idembed.torch._keyed import keyed
from idembed.torch._modules import shard
from idembed.torch._parallel import DistributedModelParallel

__all__ = ["DistributedModelParallel", "keyed", "shard"]
