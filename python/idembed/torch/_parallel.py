"""DistributedModelParallel, which puts the other parts together."""

import os
import sys
import warnings
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import torch
import torch.distributed as dist
from torch import nn

from idembed._errors import InvalidError
from idembed.torch._buffers import Buffers
from idembed.torch._context import Context
from idembed.torch._dense import Mean
from idembed.torch._lookups import Lookups
from idembed.torch._memory import divide
from idembed.torch._optimizers import FusedOptimizer
from idembed.torch._state import State
from idembed.torch._steps import Steps
from idembed.torch._swap import Swap, materialise, start_tables
from idembed.torch._tables import Tables
from idembed.torch._trace import Trace

_MOST_VIRTUAL_RANKS = 1 << 15


def _group_of(env: Any, process_group: "dist.ProcessGroup | None") -> "dist.ProcessGroup | None":
    if env is not None:
        if type(env).__name__ != "ShardingEnv" or process_group is not None:
            raise InvalidError("env must be a plain ShardingEnv, and excludes process_group")
        if env.process_group is None and env.world_size > 1:
            raise InvalidError("env must have a process group, if it has several ranks")
        return env.process_group  # type: ignore[no-any-return]
    if process_group is None and dist.is_available() and dist.is_initialized():
        return dist.group.WORLD
    if process_group is None and int(os.environ.get("WORLD_SIZE", "1")) > 1:
        raise InvalidError(
            "this is one of several processes, so call torch.distributed.init_process_group first"
        )
    return process_group


def _pin_arithmetic(device: torch.device, threads: int | None) -> int:
    """Fixes the settings of PyTorch that would give other bits at another world size."""
    if threads is None and "OMP_NUM_THREADS" in os.environ and torch.get_num_threads() > 1:
        warnings.warn(
            "idembed: PyTorch's bits depend on its threads, so it gets one at any world size, "
            "whatever OMP_NUM_THREADS says; pass threads= for more",
            RuntimeWarning,
            stacklevel=4,
        )
    threads = threads or 1
    torch.set_num_threads(threads)
    if (device.type == "cuda" or threads > 1) and not torch.are_deterministic_algorithms_enabled():
        torch.use_deterministic_algorithms(True)
        torch.utils.deterministic.fill_uninitialized_memory = False  # type: ignore[attr-defined]
    torch.backends.cudnn.benchmark = False
    return threads


def _call(module: nn.Module, args: Any, kwargs: Any) -> Any:
    return module(*args, **kwargs)


class DistributedModelParallel(nn.Module):
    """Shards the embedding tables of `module` over the processes, and replicates the rest.

    It swaps TorchRec's collections and the modules that `shard` has marked, in place. Their rows
    are trained by their own optimizers; `parameters()` are the dense ones. Making it is collective.

    The arguments up to `data_parallel_wrapper` are TorchRec's. The others:

    virtual_ranks: the batches in a step, by default one for each process. A script that gives it
        gets the same bytes on any number of processes up to it.
    seed: of the virtual ranks' random numbers, and of tables on the meta device. By default it is
        rank 0's `torch.initial_seed()`.
    threads: PyTorch's, in each process. With `virtual_ranks` the default is 1.
    sharding: "table", "column", "row" or "replicated" for all tables. It changes no bit.
    table_memory: the most bytes of rows and their state that a process keeps on its device. The
        rest is in host memory, or in a file under `table_dir`. It changes no bit.
    process_group: by default the world, or without one, this process alone.
    trace: a directory for digests of each step, which `idembed diff` compares.
    """

    def __init__(
        self,
        module: nn.Module,
        env: Any = None,
        device: torch.device | str | None = None,
        plan: Any = None,
        sharders: Sequence[Any] | None = None,
        init_data_parallel: bool = True,
        init_parameters: bool = True,
        data_parallel_wrapper: Any = None,
        *,
        virtual_ranks: int | None = None,
        seed: int | None = None,
        threads: int | None = None,
        sharding: str | None = None,
        table_memory: int | None = None,
        table_dir: str | os.PathLike[str] | None = None,
        process_group: "dist.ProcessGroup | None" = None,
        trace: str | os.PathLike[str] | None = None,
    ) -> None:
        super().__init__()
        context = self._context = Context(
            torch.device(device or "cpu"), _group_of(env, process_group)
        )
        self.device, self.rank, self.world_size = context.device, context.rank, context.size
        parts = context.size if virtual_ranks is None else virtual_ranks
        optimizer_class, failure = FusedOptimizer, None
        try:
            if not (isinstance(parts, int) and context.size <= parts <= _MOST_VIRTUAL_RANKS):
                raise InvalidError(
                    f"virtual_ranks is {parts!r}, must be from the number of processes, "
                    f"{context.size}, to {_MOST_VIRTUAL_RANKS}"
                )
            if threads is not None and not (isinstance(threads, int) and threads > 0):
                raise InvalidError(f"threads is {threads!r}, must be at least 1")
            if table_memory is not None and not (
                isinstance(table_memory, int) and 0 < table_memory < 1 << 63
            ):
                raise InvalidError(f"table_memory is {table_memory!r}, must be an int of bytes")
            folder = None if table_dir is None else os.fsencode(table_dir)
            if not (init_data_parallel and init_parameters):
                name = "init_parameters" if init_data_parallel else "init_data_parallel"
                raise InvalidError(f"cannot honour {name}=False")
            if plan is not None and sharding is not None:
                raise InvalidError("give a plan or a sharding, not both")
            sharder = None
            # A script that has not imported TorchRec has none of its modules.
            if sys.modules.get("torchrec"):
                from idembed.torch import _torchrec

                optimizer_class = _torchrec.KeyedFusedOptimizer
                sharder = _torchrec.Sharders(sharders, plan, context.size, self.device.type).sharded
                if data_parallel_wrapper is not None:
                    _torchrec.check_wrapper(data_parallel_wrapper)
            elif (plan, sharders, data_parallel_wrapper) != (None, None, None):
                raise InvalidError("plan, sharders and data_parallel_wrapper must be TorchRec's")
            swap = Swap(module, sharder, parts)
            own_seed = (torch.initial_seed() if seed is None else int(seed)) % (1 << 64)
        except Exception as error:
            failure = error
        context.agree(failure)
        common_seed = self._compare(
            swap, parts, threads, own_seed, seed is not None, trace is not None
        )
        pinned_threads = None
        if virtual_ranks is not None or threads is not None:
            pinned_threads = _pin_arithmetic(self.device, threads)

        self._lookups = Lookups(context, parts)
        caps = divide(table_memory, [sharded.spec for sharded in swap.replacements.values()])
        for sharded, cap in zip(swap.replacements.values(), caps, strict=True):
            tables = Tables(context, sharded.spec, common_seed, sharding, cap, folder)
            start_tables(context, tables, common_seed)
            sharded.attach(tables, self._lookups)
        self.module = swap.apply()
        materialise(self.module, self.device, common_seed)
        self.module.to(self.device)
        self._broadcast_dense()

        self.training = self.module.training
        self._steps = Steps(context, self._lookups, self.module, parts, common_seed)
        self._steps.pinned_threads = pinned_threads
        self._means: dict[int, Mean] = {}
        self.fused_optimizer: FusedOptimizer = optimizer_class(self._lookups.collections)
        seams = context, self._lookups, self._steps, self.module
        self._state = State(*seams)
        self._trace = None if trace is None else Trace(trace, *seams)

    def _broadcast_dense(self) -> None:
        for parameter in self.module.parameters():
            self._context.broadcast(parameter)
        Buffers(self._context, self.module).broadcast()

    def _compare(
        self,
        swap: Swap,
        parts: int,
        threads: int | None,
        seed: int,
        has_seed: bool,
        has_trace: bool,
    ) -> int:
        """Checks that all processes have the same arguments, and returns the seed of rank 0."""
        mine = {
            "seed": seed - (1 << 63),
            "virtual_ranks": parts,
            "threads": threads or 0,
            "whether there is a trace": has_trace,
            "the module's parameters and buffers": swap.fingerprint(),
        }
        by_rank = self._context.all_gather([*mine.values(), has_seed])
        for index, name in enumerate(mine):
            is_given = name != "seed" or any(values[-1] for values in by_rank)
            if is_given and len({values[index] for values in by_rank}) > 1:
                raise InvalidError(f"{name} must be the same on all processes")
        return by_rank[0][0] + (1 << 63)

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        # TorchRec's pipelines trace the model with torch.fx, for which it is one call.
        if isinstance(args, torch.fx.Proxy):
            return args.tracer.create_proxy("call_function", _call, (self.module, args, kwargs), {})
        return self._steps.forward(args, kwargs)

    def virtual_ranks(self) -> Iterator[int]:
        """Collective: yields this process's virtual ranks, for one step.

        Run one's forward and backward pass in the body. When the loop ends, the dense gradients are
        averaged over all virtual ranks, and the rows are updated. Without a backward pass there is
        no step, which suits an evaluation. Leaving the loop early drops the step.
        """
        if self._trace:
            self._trace.forget_lookups()
        return self._steps.loop()

    def mean(self, values: Sequence[torch.Tensor | float] | torch.Tensor | float) -> torch.Tensor:
        """Collective: returns the mean over all virtual ranks, in fp32, as for logging a loss.

        `values` is a list with a number or tensor for each of this process's virtual ranks, in
        order. A process that has only one may pass the value itself.
        """
        try:
            items = values if isinstance(values, Sequence) else [values]
            tensors = [torch.as_tensor(item, device=self.device).detach() for item in items]
            if len(tensors) != len(self._steps.share) or len({t.shape for t in tensors}) > 1:
                raise InvalidError(
                    f"mean takes a value of one shape for each of this process's "
                    f"{len(self._steps.share)} virtual ranks, but got {[t.shape for t in tensors]}"
                )
        except Exception as error:
            self._lookups.fail(error)
        width = tensors[0].numel()
        self._lookups.meet(f"mean of {width} values")
        if width not in self._means:
            self._means[width] = Mean(self._context, self._steps.parts, width)
        for tensor in tensors:
            self._means[width].add([tensor])
        return self._means[width].finish().view(tensors[0].shape)

    def save(
        self, path: str | os.PathLike[str], optimizer: Any = None, *, extra: Any = None
    ) -> None:
        """Collective: replaces `path` by one safetensors file, from which the run can go on.

        It has the module's state_dict, the state of the tables' optimizer, the step and the seed.
        `optimizer` adds that of the dense optimizer, or of a list of optimizers and schedulers.
        `extra` is any small state of the script's, such as a dict with the epoch.
        """
        self._state.save(os.fspath(path), optimizer, extra)

    def load(
        self, path: str | os.PathLike[str], optimizer: Any = None, *, weights_only: bool = False
    ) -> Any:
        """Collective: restores what `save` wrote at any world size, and returns its `extra`.

        With `weights_only`, or from another program's safetensors file, it takes only the module's
        state_dict. A file that is refused changes nothing; one that is replaced meanwhile must be
        loaded again.
        """
        extra = self._state.load(os.fspath(path), optimizer, weights_only)
        if self._trace:
            self._trace.forget_lookups()
        return extra

    def state_dict(self, *args: Any, **kwargs: Any) -> Any:
        """Collective: returns the unwrapped module's state_dict, with whole tables on the CPU."""
        return self.module.state_dict(*args, **kwargs)

    def load_state_dict(
        self, state_dict: Mapping[str, Any], strict: bool = True, assign: bool = False
    ) -> Any:
        """Collective: takes rank 0's tensors, or the sharded ones of a live TorchRec model."""
        if assign:
            raise InvalidError("cannot honour assign=True, which would replace the parameters")
        with self._state.together():
            result = self.module.load_state_dict(state_dict, strict)
        self._broadcast_dense()
        return result

    def _load_from_state_dict(self, state_dict: dict[str, Any], prefix: str, *_: Any) -> None:
        """A parent's load_state_dict looks for the keys of `module` under that name."""
        own = {key: state_dict.pop(key) for key in list(state_dict) if key.startswith(prefix)}
        state_dict.update({f"{prefix}module.{k.removeprefix(prefix)}": v for k, v in own.items()})

    @property
    def steps(self) -> int:
        """The steps so far, those before a loaded file was saved included."""
        return self._steps.done

    @property
    def plan(self) -> dict[str, str]:
        """How each table is sharded, by the name of its weights."""
        return {
            key: placement.sharding.name.lower()
            for tables in self._lookups.collections
            for key, placement in zip(tables.keys, tables.placements, strict=True)
        }

    def key_counts(self) -> dict[str, dict[str, int]]:
        """Collective: returns each keyed table's counts, by the name of its weights.

        They are its `rows` and `waiting` ids; the totals of training, `admitted`, `evicted`, `ids`
        and `unknown_ids`; and those of other lookups, `inference_ids` and `inference_unknown_ids`.
        """
        self._lookups.meet("key_counts")
        keyed = [tables for tables in self._lookups.collections if tables.has_keys]
        return {key: counts for tables in keyed for key, counts in tables.key_counts().items()}

    def named_parameters(self, *args: Any, **kwargs: Any) -> Iterator[tuple[str, nn.Parameter]]:
        """Yields the dense parameters, under the names that they have in `module`."""
        return self.module.named_parameters(*args, **kwargs)

    def named_buffers(self, *args: Any, **kwargs: Any) -> Iterator[tuple[str, torch.Tensor]]:
        return self.module.named_buffers(*args, **kwargs)

    def close(self) -> None:
        """Collective: frees the tables now, rather than when the model is collected."""
        self._context.close()
