"""Reads what a TorchRec script says about its tables: configs, optimizers, sharders and plan."""

import dataclasses
import functools
import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import nn
from torchrec import DataType, EmbeddingBagCollection, EmbeddingCollection
from torchrec.distributed.model_parallel import DefaultDataParallelWrapper
from torchrec.distributed.utils import optimizer_type_to_emb_opt_type
from torchrec.modules.fp_embedding_modules import FeatureProcessedEmbeddingBagCollection
from torchrec.optim.keyed import KeyedOptimizer

from idembed._errors import InvalidError
from idembed.torch._keyed import marked_keys
from idembed.torch._modules import ShardedModule, sharded_plain
from idembed.torch._optimizers import FusedOptimizer, defaults_of, refuse_others
from idembed.torch._specs import (
    CollectionSpec,
    Feature,
    Method,
    OptimizerSpec,
    Placement,
    Pooling,
    Sharding,
    TableSpec,
)
from idembed.torch._torchrec_modules import (
    Output,
    ShardedEmbeddingBagCollection,
    ShardedEmbeddingCollection,
)

_DTYPES = {"FP32": torch.float32, "FP16": torch.float16, "BF16": torch.bfloat16}
_METHODS = {
    "EXACT_SGD": Method.SGD,
    "SGD": Method.SGD,
    "EXACT_ADAGRAD": Method.ADAGRAD,
    "EXACT_ROWWISE_ADAGRAD": Method.ROWWISE_ADAGRAD,
    "ROWWISE_ADAGRAD": Method.ROWWISE_ADAGRAD,
    "ADAM": Method.ADAM,
}
_SHARDINGS = {
    "table_wise": Sharding.TABLE,
    "column_wise": Sharding.COLUMN,
    "table_column_wise": Sharding.COLUMN,
    "row_wise": Sharding.ROW,
    "table_row_wise": Sharding.ROW,
    "data_parallel": Sharding.REPLICATED,
}
# FBGEMM reads these only for tables behind a cache, or with gradient_clipping, or on a bad id,
# which is always an error here.
_WITHOUT_EFFECT = [
    "cache_algorithm",
    "cache_load_factor",
    "cache_sets",
    "cache_reserved_memory",
    "cache_precision",
    "prefetch_pipeline",
    "multipass_prefetch_config",
    "record_cache_metrics",
    "gather_uvm_cache_stats",
    "enforce_hbm",
    "max_gradient",
    "bounds_check_mode",
]
# These modules keep state of their own about ids, or store their rows in a way of their own.
_UNSUPPORTED = (
    "ManagedCollisionCollection",
    "FusedEmbeddingBagCollection",
    "FusedEmbeddingCollection",
    "PECEmbeddingCollection",
    "GenericITEPModule",
    "KeyedJaggedTensorPool",
    "TensorPool",
    "ShardedModule",
    "DistributedModelParallel",
)
_CONFIG_DEFAULTS = {
    "num_embeddings_post_pruning": None,
    "input_dim": None,
    "total_num_buckets": None,
    "use_virtual_table": False,
    "enable_embedding_update": False,
    "stash_weights": False,
}


class KeyedFusedOptimizer(FusedOptimizer, KeyedOptimizer):  # type: ignore[misc]
    """The tables' optimizer, in the form that CombinedOptimizer and WarmupOptimizer take."""


def check_wrapper(wrapper: object) -> None:
    """Accepts DDP's settings that only concern its speed."""
    if type(wrapper) is not DefaultDataParallelWrapper:
        raise InvalidError(f"cannot honour the data_parallel_wrapper {type(wrapper).__name__}")
    for name in "allreduce_comm_precision", "additional_params_to_ignore", "ddp_kwargs":
        if getattr(wrapper, f"_{name}", None):
            raise InvalidError(f"cannot honour the data_parallel_wrapper's {name}")


def _dtype_of(owner: str, kind: Any) -> torch.dtype:
    if kind.name not in _DTYPES:
        raise InvalidError(f"{owner} is {kind.name}, must be FP32, FP16 or BF16")
    return _DTYPES[kind.name]


def _optimizer_of(owner: str, weight: torch.Tensor, fused_params: dict[str, Any]) -> OptimizerSpec:
    """Reads the settings as FBGEMM does, with its defaults. Those on `weight` come first."""
    settings = dict(fused_params)
    inert: dict[str, Any] = {"gradient_clipping": False, "max_norm": 0.0}
    if classes := getattr(weight, "_optimizer_classes", None):
        if len(classes) > 1:
            raise InvalidError(f"{owner} has {len(classes)} optimizers, but can have only one")
        settings.update(weight._optimizer_kwargs[0])  # type: ignore[attr-defined]
        if "optimizer" not in weight._optimizer_kwargs[0]:  # type: ignore[attr-defined]
            try:
                settings["optimizer"] = optimizer_type_to_emb_opt_type(classes[0])
            except ValueError:
                raise InvalidError(f"{owner} cannot train with {classes[0].__name__}") from None
        inert.update(defaults_of(classes[0]))
    name = getattr(settings.pop("optimizer", None), "name", "EXACT_SGD")
    if name not in _METHODS:
        raise InvalidError(
            f"{owner} cannot train with {name}, only with SGD, Adagrad, row-wise Adagrad or Adam"
        )
    method = _METHODS[name]
    betas = (settings.pop("beta1", 0.9), settings.pop("beta2", 0.999))
    decay = settings.pop("weight_decay", 0.0)
    mode = getattr(settings.pop("weight_decay_mode", None), "name", "NONE")
    if mode not in ("NONE", "L2", "DECOUPLE") or (mode == "L2" and method == Method.ADAM):
        raise InvalidError(f"{owner}: the tables' optimizer cannot honour weight_decay_mode {mode}")
    if decay and mode == "NONE" and method != Method.ADAM:
        raise InvalidError(
            f"{owner} has weight_decay={decay}, which TorchRec ignores without a "
            "weight_decay_mode; remove it, or give WeightDecayMode.L2 or DECOUPLE"
        )
    spec = OptimizerSpec(
        method,
        lr=float(settings.pop("lr", settings.pop("learning_rate", 0.01))),
        eps=settings.pop("eps", 1e-8),
        betas=tuple(settings.pop("betas", betas)),
        weight_decay=decay,
        decoupled_decay=mode == "DECOUPLE" or method == Method.ADAM,
    )
    # Rows of 16 bits are always rounded at random, and others never need it.
    if weight.dtype == torch.float32 or settings.get("stochastic_rounding", True):
        settings.pop("stochastic_rounding", None)
    for key in *_WITHOUT_EFFECT, "output_dtype":
        settings.pop(key, None)
    refuse_others(owner, settings, inert)
    return spec


def _uniform_range(init: Any) -> tuple[float, float] | None:
    is_uniform = isinstance(init, functools.partial) and init.func is nn.init.uniform_
    if is_uniform and set(init.keywords) == {"a", "b"}:
        return init.keywords["a"], init.keywords["b"]
    return None


def _table_of(
    path: str, key: str, config: Any, weight: torch.Tensor, fused_params: dict[str, Any]
) -> TableSpec:
    owner = f"table '{config.name}' of '{path}'"
    for name, default in _CONFIG_DEFAULTS.items():
        if getattr(config, name, default) != default:
            raise InvalidError(f"{owner} has {name}, which a sharded table cannot honour")
    dtype = _dtype_of(owner, config.data_type or DataType.FP32)
    optimizer = _optimizer_of(owner, weight, fused_params)
    rows, dim = config.num_embeddings, config.embedding_dim
    table = TableSpec(key, rows, dim, dtype, optimizer, not weight.requires_grad)
    uniform = _uniform_range(config.init_fn)
    if keys := marked_keys(config):
        if uniform is None and keys.init_range is None:
            raise InvalidError(f"{owner} is keyed, so give it an init_range in place of init_fn")
        # TorchRec's default range follows from num_embeddings, which means nothing here.
        bound = math.sqrt(1 / rows)
        chosen = None if uniform == (-bound, bound) else uniform
        table.rows, table.keyed, table.init_range = 0, keys, keys.init_range or chosen
    elif not weight.is_meta:
        table.weights = weight
    elif uniform:
        table.init_range = uniform
    else:
        table.init = config.init_fn
    return table


def _placements_of(
    path: str, plan: Any, names: list[str], tables: list[TableSpec], ranks: int
) -> Any:
    placements: list[Placement] = []
    for name, table in zip(names, tables, strict=True):
        if name not in plan:
            raise InvalidError(f"the plan has no entry for table '{name}' of '{path}'")
        entry = plan[name]
        if entry.sharding_type not in _SHARDINGS or entry.compute_kernel not in ("fused", "dense"):
            raise InvalidError(
                f"the plan gives table '{name}' of '{path}' {entry.sharding_type} with the kernel "
                f"{entry.compute_kernel}, which cannot be honoured"
            )
        sharding, owners = _SHARDINGS[entry.sharding_type], entry.ranks or [0]
        if table.keyed and sharding != Sharding.TABLE:
            placements.append(Placement(Sharding.ROW, 0))
        elif sharding == Sharding.TABLE or (sharding == Sharding.COLUMN and table.dim <= 4):
            placements.append(Placement(Sharding.TABLE, owners[0]))
        elif sharding == Sharding.COLUMN:
            columns = max(-(-table.dim // len(owners)), 4)
            placements.append(Placement(sharding, owners[0], 1 << (columns - 1).bit_length()))
        else:
            earlier = sum(placement.sharding == sharding for placement in placements)
            placements.append(Placement(sharding, earlier % ranks))
    return placements


def _sharding_of(sharder: Any, device_type: str) -> str | None:
    """Returns the sharding that a script's own kind of sharder asks for, if it does."""
    allowed = sharder.sharding_types(device_type)
    usable = [
        kind
        for kind in allowed
        if kind in _SHARDINGS and {"fused", "dense"} & {*sharder.compute_kernels(kind, device_type)}
    ]
    if not usable:
        raise InvalidError(
            f"cannot honour the sharding_types and compute_kernels of {type(sharder).__name__}"
        )
    if type(sharder).sharding_types.__module__.startswith("torchrec."):
        return None
    return min(_SHARDINGS[kind] for kind in usable).name.lower()


@dataclasses.dataclass
class Sharders:
    """Decides which modules are sharded, as TorchRec would with these arguments."""

    sharders: Sequence[Any] | None
    plan: Any
    ranks: int
    device_type: str

    def _sharder_of(self, module: nn.Module) -> Any:
        return next((s for s in self.sharders or () if isinstance(module, s.module_type)), None)

    def sharded(self, path: str, module: nn.Module, parent: nn.Module) -> ShardedModule | None:
        """Returns the module that takes the place of `module`, or None if that stays."""
        kinds = [kind for kind in type(module).__mro__ if kind.__module__.startswith("torchrec.")]
        if any(k.__name__ in _UNSUPPORTED or ".quant." in k.__module__ for k in kinds):
            raise InvalidError(f"'{path}' is a {type(module).__name__}, which cannot be sharded")
        is_collection = isinstance(module, EmbeddingBagCollection | EmbeddingCollection)
        if not is_collection and not isinstance(module, nn.EmbeddingBag):
            return None
        sharder, planned_path = self._sharder_of(module), path
        # The feature processors stay dense, and learn from the gradient of the ids' weights.
        if isinstance(parent, FeatureProcessedEmbeddingBagCollection):
            sharder = getattr(self._sharder_of(parent), "_ebc_sharder", sharder)
            planned_path = path.rpartition(".")[0]
        plan = self.plan and (
            self.plan.get_plan_for_module(planned_path) or self.plan.get_plan_for_module(path)
        )
        if self.plan is not None and not plan:
            return None
        if sharder is None and (self.sharders is not None or not is_collection):
            return None
        fused_params = getattr(sharder, "fused_params", None) or {}
        if isinstance(module, nn.EmbeddingBag):
            result = sharded_plain(path, module, _optimizer_of(path, module.weight, fused_params))
            names = ["weight"]
        else:
            result = _sharded_collection(path, module, sharder, fused_params)
            names = [table.key.split(".")[1] for table in result.spec.tables]
        if plan:
            tables = result.spec.tables
            result.spec.placements = _placements_of(path, plan, names, tables, self.ranks)
        elif sharder is not None:
            result.spec.sharding = _sharding_of(sharder, self.device_type)
        return result


def _sharded_collection(path: str, module: Any, sharder: Any, fused_params: dict[str, Any]) -> Any:
    is_pooled = isinstance(module, EmbeddingBagCollection)
    member = "embedding_bags" if is_pooled else "embeddings"
    is_weighted = is_pooled and module.is_weighted()
    configs = module.embedding_bag_configs() if is_pooled else module.embedding_configs()
    if not configs:
        raise InvalidError(f"'{path}' has no tables")
    tables, features = [], []
    for index, config in enumerate(configs):
        weight = getattr(module, member)[config.name].weight
        key = f"{member}.{config.name}.weight"
        tables.append(_table_of(path, key, config, weight, fused_params))
        pooling = Pooling[config.pooling.name] if is_pooled else Pooling.SUM
        if is_weighted and pooling != Pooling.SUM:
            raise InvalidError(f"'{path}' is weighted, so table '{config.name}' must pool by SUM")
        features += [Feature(index, pooling, is_weighted)] * len(config.feature_names)

    dtype = _dtype_of(
        f"the output_dtype of '{path}'", fused_params.get("output_dtype") or DataType.FP32
    )
    exchange = "POOLED_EMBEDDINGS_ALL_TO_ALL" if is_pooled else "SEQUENCE_EMBEDDINGS_ALL_TO_ALL"
    codecs = (getattr(sharder, "qcomm_codecs_registry", None) or {}).get(exchange)
    for codec in (codecs.forward, codecs.backward) if codecs else ():
        if precision := getattr(codec, "_comm_precision", None):
            _dtype_of(f"a precision in the qcomm_codecs_registry of '{path}'", precision)
    kind = ShardedEmbeddingBagCollection if is_pooled else ShardedEmbeddingCollection
    return kind(
        module, CollectionSpec(path, tables, features, not is_pooled), Output(dtype, codecs)
    )
