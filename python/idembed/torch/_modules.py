"""The modules that take the place of nn.Embedding and nn.EmbeddingBag, and their base."""

import functools
from collections.abc import Callable
from typing import Any, NoReturn, TypeVar

import torch
from torch import nn

from idembed._errors import InvalidError
from idembed.torch._keyed import marked_keys
from idembed.torch._lookups import Lookups
from idembed.torch._optimizers import spec_of
from idembed.torch._specs import (
    Bags,
    CollectionSpec,
    Feature,
    OptimizerSpec,
    Pooling,
    TableSpec,
)
from idembed.torch._state_dicts import put_tables, take_tables
from idembed.torch._tables import Tables

Plain = TypeVar("Plain", nn.Embedding, nn.EmbeddingBag)


def shard(
    module: Plain, optimizer: type | str = torch.optim.SGD, *, lr: float, **settings: Any
) -> Plain:
    """Marks `module` for DistributedModelParallel to shard, and returns it.

    `optimizer` trains its rows: torch.optim's SGD, Adagrad, Adam or AdamW with their `settings`, or
    "rowwise_adagrad". A step changes only the rows that it has looked up. Build a table that is too
    large for one process with `device="meta"`.
    """
    if not isinstance(module, nn.Embedding | nn.EmbeddingBag):
        raise InvalidError(f"shard takes an nn.Embedding or nn.EmbeddingBag, not {type(module)}")
    module.__dict__["_idembed_optimizer"] = spec_of(optimizer, {"lr": lr, **settings})
    return module


def marked_optimizer(module: nn.Module) -> OptimizerSpec | None:
    """Returns the optimizer that `shard` has given to `module`."""
    return module.__dict__.get("_idembed_optimizer")


class _NotTraining(torch.autograd.Function):
    """Refuses a gradient for keyed tables in eval mode, which would otherwise be lost unseen."""

    @staticmethod
    def forward(ctx: Any, vectors: torch.Tensor, path: str) -> torch.Tensor:
        ctx.path = path
        return vectors.clone()

    @staticmethod
    def backward(ctx: Any, *gradients: torch.Tensor) -> NoReturn:
        raise InvalidError(
            f"'{ctx.path}' has a keyed table, which does not train in eval mode; call its train(), "
            "or freeze it with requires_grad_(False)"
        )


class ShardedModule(nn.Module):
    """Stands in the model for a module whose tables are sharded. It has no parameters."""

    tables: Tables
    lookups: Lookups
    collection: int

    def __init__(self, original: nn.Module, spec: CollectionSpec, base: type) -> None:
        super().__init__()
        if type(original).forward is not base.forward:  # type: ignore[attr-defined]
            raise InvalidError(
                f"'{spec.path}' is a {type(original).__name__}, whose own forward would be lost"
            )
        self.spec = spec
        self.training = original.training
        self._forward_hooks = original._forward_hooks
        self._forward_hooks_with_kwargs = original._forward_hooks_with_kwargs
        self._forward_pre_hooks = original._forward_pre_hooks
        self._forward_pre_hooks_with_kwargs = original._forward_pre_hooks_with_kwargs

    def attach(self, tables: Tables, lookups: Lookups) -> None:
        self.tables, self.lookups, self.collection = tables, lookups, len(lookups.collections)
        lookups.collections.append(tables)

    def requires_grad_(self, requires_grad: bool = True) -> "ShardedModule":
        for table in self.spec.tables:
            table.frozen = not requires_grad
        self.tables.is_trainable = requires_grad
        return self

    def _save_to_state_dict(self, destination: Any, prefix: str, keep_vars: bool) -> None:
        put_tables(self.lookups, self.tables, destination, prefix)

    def _load_from_state_dict(
        self,
        state_dict: dict[str, Any],
        prefix: str,
        local_metadata: Any,
        strict: bool,
        missing_keys: list[str],
        unexpected_keys: list[str],
        error_msgs: list[str],
    ) -> None:
        missing, complaints = take_tables(self.lookups, self.tables, state_dict, prefix)
        own = {key for table in self.spec.tables for key in table.state_keys(prefix)}
        missing_keys += missing
        unexpected_keys += [key for key in state_dict if key.startswith(prefix) and key not in own]
        error_msgs += complaints

    def extra_repr(self) -> str:
        return "\n".join(
            f"{t.key}: {t.rows or 'keyed'} x {t.dim}, {t.dtype}" for t in self.spec.tables
        )

    def _look_up(self, read: Callable[..., Bags], *inputs: Any) -> torch.Tensor:
        if self.training or not self.tables.has_keys or not torch.is_grad_enabled():
            return self.lookups.look_up(self.collection, read, *inputs)
        with torch.no_grad():
            vectors = self.lookups.look_up(self.collection, read, *inputs)
        if self.tables.is_trainable:
            vectors = _NotTraining.apply(vectors.requires_grad_(), self.spec.path)
        return vectors

    def _no_weights(self) -> NoReturn:
        raise InvalidError(
            f"'{self.spec.path}' is sharded, so no process has its weights; look up the rows that "
            "you need, or copy all with model.state_dict()"
        )

    weight = embeddings = embedding_bags = property(_no_weights)


def _start_of(weight: torch.Tensor, padding_idx: int | None) -> None:
    """Fills a table as nn.Embedding's constructor does."""
    nn.init.normal_(weight)
    if padding_idx is not None:
        weight[padding_idx] = 0


def _spec_of_plain(
    path: str, module: nn.Embedding | nn.EmbeddingBag, optimizer: OptimizerSpec, feature: Feature
) -> CollectionSpec:
    if module.max_norm is not None or module.scale_grad_by_freq:
        option = "scale_grad_by_freq" if module.scale_grad_by_freq else "max_norm"
        raise InvalidError(f"'{path}' has {option}, which a sharded table cannot honour")
    weight = module.weight
    if not isinstance(weight, nn.Parameter):
        raise InvalidError(f"'{path}' computes its weight, which a sharded table cannot")
    rows, dim = weight.shape
    table = TableSpec("weight", rows, dim, weight.dtype, optimizer, not weight.requires_grad)
    if keys := marked_keys(module):
        table.rows, table.keyed, table.init_range = 0, keys, keys.init_range
    elif weight.is_meta:
        table.init = functools.partial(_start_of, padding_idx=module.padding_idx)
    else:
        table.weights = weight
    return CollectionSpec(path, [table], [feature], isinstance(module, nn.Embedding))


class ShardedEmbedding(ShardedModule):
    def __init__(self, path: str, original: nn.Embedding, optimizer: OptimizerSpec) -> None:
        spec = _spec_of_plain(path, original, optimizer, Feature(0))
        super().__init__(original, spec, nn.Embedding)
        self.num_embeddings, self.embedding_dim = original.weight.shape
        self.padding_idx = original.padding_idx

    def _bags(self, ids: torch.Tensor) -> Bags:
        samples = len(ids) if ids.dim() > 0 else 1
        lengths = torch.full((samples,), ids.numel() // max(samples, 1), device=ids.device)
        return Bags(samples, lengths, ids, shape=(*ids.shape, self.embedding_dim))

    def forward(self, input: torch.Tensor) -> torch.Tensor:
        vectors = self._look_up(self._bags, input)
        if self.padding_idx is not None and self.tables.has_keys:
            vectors = vectors.masked_fill((input == self.padding_idx).unsqueeze(-1), 0)
        elif self.padding_idx is not None and vectors.requires_grad:
            is_padding = (input == self.padding_idx).unsqueeze(-1)
            vectors = torch.where(is_padding, vectors.detach(), vectors)
        return vectors.to(self.spec.tables[0].dtype)


class ShardedEmbeddingBag(ShardedModule):
    def __init__(self, path: str, original: nn.EmbeddingBag, optimizer: OptimizerSpec) -> None:
        # Any call may bring weights, but only to a sum.
        feature = Feature(0, Pooling[original.mode.upper()], weighted=original.mode == "sum")
        super().__init__(
            original, _spec_of_plain(path, original, optimizer, feature), nn.EmbeddingBag
        )
        self.num_embeddings, self.embedding_dim = original.weight.shape
        self.padding_idx = original.padding_idx
        self.mode = original.mode
        self.include_last_offset = original.include_last_offset

    def _bounds(self, ids: torch.Tensor, offsets: torch.Tensor | None) -> torch.Tensor:
        """Returns where each bag starts, and last where the last one ends."""
        if ids.dim() == 2 and offsets is None:
            return torch.arange(len(ids) + 1, device=ids.device) * ids.shape[1]
        if ids.dim() != 1 or offsets is None or offsets.dim() != 1:
            raise InvalidError(
                f"'{self.spec.path}' takes a matrix of ids, or a vector of ids with one of offsets"
            )
        if self.include_last_offset:
            return offsets
        return torch.cat([offsets, offsets.new_full((1,), len(ids))])

    def _bags(
        self, ids: torch.Tensor, offsets: torch.Tensor | None, weights: torch.Tensor | None
    ) -> Bags:
        if weights is not None and (self.mode != "sum" or weights.shape != ids.shape):
            raise InvalidError(
                f"'{self.spec.path}': per_sample_weights need mode='sum', and the ids' shape"
            )
        bounds, ids = self._bounds(ids, offsets), ids.reshape(-1)
        if self.mode == "sum":
            weights = torch.ones_like(ids, dtype=torch.float32) if weights is None else weights
            weights = weights.reshape(-1)
        if self.padding_idx is not None:
            is_kept = ids != self.padding_idx
            bounds = nn.functional.pad(is_kept.cumsum(0), (1, 0))[bounds]
            ids, weights = ids[is_kept], None if weights is None else weights[is_kept]
        return Bags(len(bounds) - 1, bounds.diff(), ids, weights)

    def forward(
        self,
        input: torch.Tensor,
        offsets: torch.Tensor | None = None,
        per_sample_weights: torch.Tensor | None = None,
    ) -> torch.Tensor:
        vectors = self._look_up(self._bags, input, offsets, per_sample_weights)
        return vectors.to(self.spec.tables[0].dtype)


def sharded_plain(path: str, module: nn.Module, optimizer: OptimizerSpec) -> ShardedModule:
    if isinstance(module, nn.Embedding):
        return ShardedEmbedding(path, module, optimizer)
    assert isinstance(module, nn.EmbeddingBag)
    return ShardedEmbeddingBag(path, module, optimizer)
