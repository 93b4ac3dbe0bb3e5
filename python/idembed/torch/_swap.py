"""Prepares a model: swaps its embedding modules, and gives all processes the same start."""

import zlib
from collections.abc import Callable

import torch
from torch import nn

from idembed._errors import InvalidError
from idembed.torch._context import Context
from idembed.torch._keyed import has_keyed_table
from idembed.torch._modules import ShardedModule, marked_optimizer, sharded_plain
from idembed.torch._random import Generators, stream_seed
from idembed.torch._tables import Tables

# It takes a module's path, the module and its parent, and returns what takes its place, if any.
Sharder = Callable[[str, nn.Module, nn.Module], ShardedModule | None]


class Swap:
    """Finds the modules to shard, and checks the rest. Only `apply` changes the model."""

    def __init__(self, model: nn.Module, sharder: Sharder | None, parts: int) -> None:
        self.replacements: dict[nn.Module, ShardedModule] = {}
        self._model = model
        self._sharder = sharder
        self._parts = parts
        self._places: list[tuple[nn.Module, str, nn.Module]] = []
        self._users: dict[int, tuple[str, bool]] = {}  # by weight: a name, and whether sharded
        self._dense: list[tuple[str, torch.Size, torch.dtype]] = []
        self._visit("", model, nn.Module())

    def _visit(self, path: str, module: nn.Module, parent: nn.Module) -> None:
        if module in self.replacements:
            return
        if isinstance(module, ShardedModule):
            raise InvalidError(f"'{path}' is sharded already")
        if optimizer := marked_optimizer(module):
            replacement: ShardedModule | None = sharded_plain(path, module, optimizer)
        else:
            replacement = self._sharder(path, module, parent) if self._sharder else None
        is_sharded = replacement is not None
        for name, weight in module.named_parameters(path, is_sharded, remove_duplicate=False):
            other, other_is_sharded = self._users.setdefault(id(weight), (name, is_sharded))
            if other != name and (is_sharded or other_is_sharded):
                raise InvalidError(
                    f"'{other}' and '{name}' are one tensor, but a sharded table cannot be tied; "
                    "use one module in both places, or give one table several features"
                )
        if replacement is not None:
            self.replacements[module] = replacement
            return
        self._check_dense(path, module)
        for name, child in module._modules.items():
            if child is not None:
                self._visit(f"{path}.{name}".lstrip("."), child, module)
                self._places.append((module, name, child))

    def _check_dense(self, path: str, module: nn.Module) -> None:
        kind = type(module).__name__
        if isinstance(module, nn.parallel.DistributedDataParallel | nn.SyncBatchNorm) or (
            "FSDP" in kind or "FullySharded" in kind
        ):
            raise InvalidError(f"'{path}' is a {kind}, whose own collectives cannot be honoured")
        if has_keyed_table(module):
            raise InvalidError(
                f"'{path}' has a keyed table, so it must be sharded: by idembed.torch.shard, or by "
                "the sharders and the plan"
            )
        for name, parameter in module.named_parameters(path, recurse=False):
            if isinstance(parameter, nn.UninitializedParameter):
                raise InvalidError(f"'{name}' is lazy; run the model once before wrapping it")
            if hasattr(parameter, "_in_backward_optimizers"):
                raise InvalidError(
                    f"'{name}' is not sharded, so its optimizer cannot run in the backward pass; "
                    "give it to the dense optimizer"
                )
            if self._parts > 1 and (parameter.dtype == torch.float64 or parameter.is_complex()):
                raise InvalidError(
                    f"'{name}' is {parameter.dtype}, but gradients are joined in fp32"
                )
            self._dense.append((name, parameter.shape, parameter.dtype))
        self._dense += [(n, b.shape, b.dtype) for n, b in module.named_buffers(path, recurse=False)]
        if self._parts > 1 and isinstance(module, nn.Embedding | nn.EmbeddingBag):
            if module.sparse:
                raise InvalidError(
                    f"'{path}' has sparse gradients; mark it with idembed.torch.shard"
                )
            if module.max_norm is not None:
                raise InvalidError(f"'{path}' has max_norm, which changes rows on one process only")

    def fingerprint(self) -> int:
        """Returns a number that is equal on processes with the same model."""
        sharded = [module.spec.path for module in self.replacements.values()]
        return zlib.crc32(repr((self._dense, sharded)).encode())

    def apply(self) -> nn.Module:
        for parent, name, child in self._places:
            parent._modules[name] = self.replacements.get(child, child)
        return self.replacements.get(self._model, self._model)


def start_tables(context: Context, tables: Tables, seed: int) -> None:
    """Collective: writes the starting weights that the library does not draw itself."""
    generators = Generators(context.device)
    for index, table in enumerate(tables.spec.tables):
        whole, failure = table.weights, None
        if table.init is not None:
            try:
                if context.rank == 0:
                    whole = torch.empty(table.rows, table.dim, dtype=torch.float32, device="cpu")
                    with generators.borrowed(), torch.no_grad():
                        generators.seed_all(stream_seed(seed, tables.keys[index]))
                        table.init(whole)
            except Exception as error:
                failure = error
            context.agree(failure)
        if table.weights is not None or table.init is not None:
            tables.write(index, whole)
        table.weights = table.init = None


def materialise(model: nn.Module, device: torch.device, seed: int) -> None:
    """Gives memory and starting values to the dense modules that are on the meta device."""
    generators = Generators(device)
    made: dict[torch.Tensor, nn.Parameter] = {}  # so that tied weights stay tied
    with generators.borrowed(), torch.no_grad():
        generators.seed_all(stream_seed(seed, "dense weights"))

        def visit(module: nn.Module) -> None:
            tensors = [*module._parameters.items(), *module._buffers.items()]
            empty = [(name, t) for name, t in tensors if t is not None and t.is_meta]
            if not empty:
                return
            reset = getattr(module, "reset_parameters", getattr(module, "_reset_parameters", None))
            if reset is None:
                raise InvalidError(
                    f"'{empty[0][0]}' of a {type(module).__name__} is on the meta device, and the "
                    "module has no reset_parameters to give it values"
                )
            for name, tensor in empty:
                zeros = torch.zeros_like(tensor, device=device)
                if isinstance(tensor, nn.Parameter):
                    zeros = made.setdefault(tensor, nn.Parameter(zeros, tensor.requires_grad))
                setattr(module, name, zeros)
            reset()

        model.apply(visit)
