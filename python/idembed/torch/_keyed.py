"""Marks a table as keyed: it has a row for each distinct id, and no size."""

from typing import Any, TypeVar

from torch import nn

from idembed._errors import InvalidError
from idembed.torch._specs import KeySpec

Table = TypeVar("Table")


def keyed(
    table: Table,
    *,
    admit_after: int = 1,
    evict_after: int | None = None,
    max_rows: int | None = None,
    init_range: tuple[float, float] | None = None,
) -> Table:
    """Gives `table` a row for each distinct id, which may be any int64, and returns it.

    `table` is an nn.Embedding or nn.EmbeddingBag that is sharded too, or a TorchRec config. Its
    `num_embeddings` and its values are not used, so make it small. Only training adds rows; in
    eval mode and under no_grad, an unknown id reads as zeros.

    admit_after: an id gets its row with this occurrence, and reads as zeros until then.
    evict_after: a row goes after so many steps without its id.
    max_rows: over all processes. The rows that have been idle longest go first.
    init_range: a new row is uniform in it. By default that is a config's `weight_init_min` and
        `weight_init_max`, and else -0.01 to 0.01.
    """
    is_config = not isinstance(table, nn.Module) and hasattr(table, "weight_init_min")
    if not (is_config or isinstance(table, nn.Embedding | nn.EmbeddingBag)):
        raise InvalidError(
            "keyed takes an nn.Embedding, an nn.EmbeddingBag or the config of a TorchRec table, "
            f"not {type(table)}"
        )
    limits = {"admit_after": admit_after, "evict_after": evict_after, "max_rows": max_rows}
    for name, value in limits.items():
        is_whole = isinstance(value, int | float) and 1 <= value < 1 << 63 and value == int(value)
        if value is not None and not is_whole:
            raise InvalidError(f"{name} is {value!r}, must be a whole number from 1")
    table.__dict__["_idembed_keys"] = KeySpec(
        int(admit_after or 1), int(evict_after or 0), int(max_rows or 0), init_range
    )
    return table


def marked_keys(table: object) -> KeySpec | None:
    """Returns what `keyed` has given to a module or a config."""
    return table.__dict__.get("_idembed_keys")


def has_keyed_table(module: Any) -> bool:
    """Whether a module itself, or one of its configs if it is a TorchRec collection, is marked."""
    configs = getattr(module, "_embedding_bag_configs", getattr(module, "_embedding_configs", ()))
    return any(map(marked_keys, [module, *(configs if isinstance(configs, list) else ())]))
