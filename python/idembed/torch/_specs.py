"""Describes tables, their optimizers and their input, whichever module they come from."""

import enum
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import torch


class Method(enum.IntEnum):
    """The values of idm_optimizer."""

    SGD = 0
    ADAGRAD = 1
    ROWWISE_ADAGRAD = 2
    ADAM = 3


class Pooling(enum.IntEnum):
    """The values of idm_reduction that PyTorch's modules have."""

    SUM = 0
    MEAN = 1
    MAX = 3


class Sharding(enum.IntEnum):
    """The values of idm_sharding."""

    TABLE = 1
    COLUMN = 2
    ROW = 3
    REPLICATED = 4


@dataclass(frozen=True)
class OptimizerSpec:
    method: Method
    lr: float
    eps: float = 1e-8
    betas: tuple[float, float] = (0.9, 0.999)
    weight_decay: float = 0.0
    decoupled_decay: bool = False


@dataclass(frozen=True)
class KeySpec:
    """The settings of a keyed table. A limit of 0 is none."""

    admit_after: int
    evict_after: int
    max_rows: int
    init_range: tuple[float, float] | None


@dataclass
class TableSpec:
    """One table. It starts from `weights`, else from `init`, else uniform in `init_range`."""

    key: str  # of its weights, in the state_dict of the module that it comes from
    rows: int
    dim: int
    dtype: torch.dtype
    optimizer: OptimizerSpec
    frozen: bool
    weights: torch.Tensor | None = None
    init: Callable[[torch.Tensor], object] | None = None
    init_range: tuple[float, float] | None = None
    keyed: KeySpec | None = None  # it then has 0 `rows`, and starts empty

    def state_keys(self, prefix: str = "") -> list[str]:
        """Returns its keys in a state_dict: that of the weights, and if keyed, of the ids."""
        weights = prefix + self.key
        return [weights, weights.removesuffix("weight") + "keys"] if self.keyed else [weights]


class Feature(NamedTuple):
    table: int
    pooling: Pooling = Pooling.SUM
    weighted: bool = False


class Placement(NamedTuple):
    sharding: Sharding
    owner: int
    slice_dim: int = 0


@dataclass
class CollectionSpec:
    """The tables that one module looks up together."""

    path: str  # of the module in the model
    tables: list[TableSpec]
    features: list[Feature]
    row_per_id: bool
    placements: list[Placement] | None = None
    sharding: str | None = None  # for all of its tables, if there are no placements


class Bags(NamedTuple):
    """A virtual rank's input. Bag `feature * samples + sample` has `lengths[bag]` of the ids."""

    samples: int
    lengths: torch.Tensor
    ids: torch.Tensor
    weights: torch.Tensor | None = None
    shape: tuple[int, ...] | None = None  # of the output, if that is not a matrix
