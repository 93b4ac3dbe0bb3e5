"""Puts a sharded module's tables into a state_dict, and takes them from one."""

import collections
from typing import Any, NamedTuple

import torch

from idembed._errors import InvalidError
from idembed.torch._context import Context
from idembed.torch._lookups import Lookups
from idembed.torch._specs import TableSpec
from idembed.torch._tables import Tables

Shard = tuple[tuple[int, ...], torch.Tensor]  # its first row and column, and its values


class TableInPlace(NamedTuple):
    """Stands in a state_dict for a table whose rows go straight to a file, or come from one."""

    tables: Tables
    table: int


class Outline(collections.OrderedDict[str, Any]):
    """A state_dict that gets a TableInPlace for each table, so that making it is local."""

    _metadata: dict[str, Any]  # the modules' versions


def outline_of(module: torch.nn.Module) -> Outline:
    outline = Outline()
    outline._metadata = collections.OrderedDict()
    return module.state_dict(destination=outline, keep_vars=True)


def put_tables(lookups: Lookups, tables: Tables, destination: dict[str, Any], prefix: str) -> None:
    """Collective, but for an Outline: adds a copy of each whole table, on the CPU."""
    in_place = isinstance(destination, Outline)
    if not in_place:
        lookups.meet(f"state_dict of '{tables.spec.path}'")
    for index, table in enumerate(tables.spec.tables):
        if in_place:
            destination[prefix + table.key] = TableInPlace(tables, index)
        else:
            destination.update(zip(table.state_keys(prefix), tables.read(index), strict=True))


def _own_shards(value: Any) -> list[Shard] | None:
    """Returns this process's part of one of TorchRec's sharded values, and None for any other."""
    if hasattr(value, "local_shards"):  # a ShardedTensor
        return [(tuple(s.metadata.shard_offsets), s.tensor) for s in value.local_shards()]
    local = value.to_local() if hasattr(value, "to_local") else None  # a DTensor
    if local is None or not hasattr(local, "local_offsets"):
        return None
    # A process with no shard still has one corner.
    return list(zip(map(tuple, local.local_offsets()), local.local_shards(), strict=False))


def _assembled(context: Context, key: str, value: Any) -> torch.Tensor | None:
    """Collective: returns the whole of `value`, at least on rank 0."""
    shards = _own_shards(value)
    if shards is None:
        whole: torch.Tensor = value.full_tensor() if hasattr(value, "full_tensor") else value
        return whole
    shards = [(corner, values) for corner, values in shards if values.numel() > 0]
    whole = torch.empty(value.shape if context.rank == 0 else 0, dtype=value.dtype, device="cpu")
    sizes = {}  # by corner, since replicas repeat a shard
    for root, (count,) in enumerate(context.all_gather([len(shards)])):
        for index in range(count):
            corner, values = shards[index] if root == context.rank else ((0, 0), torch.empty(0, 0))
            row, column, rows, columns = context.all_gather([*corner, *values.shape])[root]
            if root != context.rank:
                values = torch.empty(rows, columns, dtype=value.dtype, device="cpu")
            context.broadcast(values, root)
            sizes[row, column] = rows * columns
            if context.rank == 0:
                whole[row : row + rows, column : column + columns] = values.detach()
    if sum(sizes.values()) != value.shape.numel():
        raise InvalidError(f"the model's processes do not have all the shards of '{key}'")
    return whole


def _complaint(table: TableSpec, keys: list[str], values: list[Any]) -> str | None:
    """Says why a table cannot take these values of its `state_keys`."""
    weights, rows = values[0], table.rows
    if table.keyed:
        ids = values[1]
        if not (isinstance(ids, torch.Tensor) and ids.dim() == 1 and ids.dtype == torch.int64):
            return f"{keys[1]} must be a vector of int64"
        rows = len(ids)
        if len(ids.unique()) < rows:
            return f"{keys[1]} has an id twice"
    if not (isinstance(weights, torch.Tensor) and weights.shape == (rows, table.dim)):
        found = list(weights.shape) if isinstance(weights, torch.Tensor) else type(weights).__name__
        return f"{keys[0]} must be a tensor of {[rows, table.dim]}, not {found}"
    # A keyed table is emptied first, so a bad value must not wait for the library to find it.
    if table.keyed and not weights.to(table.dtype).isfinite().all():
        return f"{keys[0]} has a value that is not finite in {table.dtype}"
    return None


def take_tables(
    lookups: Lookups, tables: Tables, state_dict: dict[str, Any], prefix: str
) -> tuple[list[str], list[str]]:
    """Collective, but for an Outline: returns the keys that are missing, and other complaints."""
    keys = [prefix + table.key for table in tables.spec.tables]
    if all(isinstance(state_dict.get(key), TableInPlace) for key in keys):
        return [], []
    missing, complaints, usable = [], [], {}
    for index, table in enumerate(tables.spec.tables):
        own = table.state_keys(prefix)
        if lacking := [key for key in own if key not in state_dict]:
            missing += lacking
        elif complaint := _complaint(table, own, [state_dict[key] for key in own]):
            complaints.append(complaint)
        else:
            usable[index] = [state_dict[key] for key in own]
    # Processes whose dicts have different tables are out of step.
    lookups.meet(f"load_state_dict of {[keys[index] for index in usable]}", changes_rows=True)
    for index, (weights, *ids) in usable.items():
        tables.write(index, _assembled(tables.context, keys[index], weights), *ids)
    return missing, complaints
