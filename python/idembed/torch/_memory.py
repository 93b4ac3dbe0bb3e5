"""Divides a model's `table_memory` among its collections, each of which has a cache of its own."""

import math
from collections.abc import Sequence

from idembed.torch._specs import CollectionSpec, Method, TableSpec


def _most_bytes(table: TableSpec) -> float:
    """Returns the bytes of all rows and their state, which one process may have to hold."""
    states = {
        Method.SGD: 0,
        Method.ROWWISE_ADAGRAD: 1,
        Method.ADAGRAD: table.dim,
        Method.ADAM: 2 * table.dim,
    }
    rows = (table.keyed.max_rows or math.inf) if table.keyed else table.rows
    return rows * (table.dim * table.dtype.itemsize + 4 * states[table.optimizer.method])


def divide(table_memory: int | None, collections: Sequence[CollectionSpec]) -> list[int]:
    """Returns each collection's cap, or 0 for none. The smallest stay whole, and the rest share."""
    caps = [0] * len(collections)
    needs = [sum(map(_most_bytes, spec.tables)) for spec in collections]
    left = table_memory or 0
    for done, index in enumerate(sorted(range(len(needs)), key=needs.__getitem__)):
        share = left // (len(needs) - done)
        if table_memory and needs[index] > share:
            caps[index] = max(share, 1)
        left -= int(min(needs[index], share))
    return caps
