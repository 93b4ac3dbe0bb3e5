"""An idm_tables and its lookup handles, on tensors."""

from collections.abc import Iterator
from ctypes import (
    POINTER,
    byref,
    c_bool,
    c_char_p,
    c_double,
    c_int,
    c_int64,
    c_size_t,
    c_uint64,
    c_void_p,
    pointer,
)
from typing import Any, NoReturn

import torch

from idembed._errors import InvalidError
from idembed._library import Sized, Struct, checked, declare
from idembed.torch._context import Context
from idembed.torch._specs import Bags, CollectionSpec, Method, Placement, Sharding, TableSpec

_ON_DEVICE = 1
_DTYPES = {torch.float32: 0, torch.float16: 1, torch.bfloat16: 2}
_INTEGERS = (torch.int64, torch.int32)
_CHUNK_FLOATS = 1 << 22  # rows pass through the host this many floats at a time
_PLANNED_SAMPLES = 2048  # the planner assumes that each process brings as many to a lookup


class _Optimizer(Sized):
    c_name = "idm_table_optimizer"
    _fields_ = [
        ("size", c_size_t),
        ("type", c_int),
        ("eps", c_double),
        ("weight_decay", c_double),
        ("has_betas", c_bool),
        ("beta1", c_double),
        ("beta2", c_double),
        ("decoupled_decay", c_bool),
    ]


class _Table(Sized):
    c_name = "idm_table"
    _fields_ = [
        ("size", c_size_t),
        ("name", c_char_p),
        ("rows", c_int64),
        ("dim", c_int64),
        ("dtype", c_int),
        ("max_norm", c_double),
        ("optimizer", POINTER(_Optimizer)),
        ("origin", c_char_p),
        ("has_init_range", c_bool),
        ("init_low", c_double),
        ("init_high", c_double),
        ("keyed", c_bool),
        ("admit_after", c_int64),
        ("evict_after", c_int64),
        ("max_rows", c_int64),
    ]


_COUNTS = ("rows", "waiting", "admitted", "evicted", "ids", "unknown_ids")
_COUNTS_OF_INFERENCE = ("inference_ids", "inference_unknown_ids")


class _KeyCounts(Struct):
    c_name = "idm_key_counts"
    _fields_ = [(name, c_int64) for name in _COUNTS + _COUNTS_OF_INFERENCE]


class _Feature(Sized):
    c_name = "idm_feature"
    _fields_ = [("size", c_size_t), ("table", c_int64), ("pooling", c_int), ("weighted", c_bool)]


class _Config(Sized):
    c_name = "idm_tables_config"
    _fields_ = [
        ("size", c_size_t),
        ("tables", POINTER(_Table)),
        ("table_count", c_int64),
        ("features", POINTER(_Feature)),
        ("feature_count", c_int64),
        ("optimizer", c_int),
        ("eps", c_double),
        ("seed", c_uint64),
        ("max_batch", c_int64),
        ("weight_decay", c_double),
        ("rounding_seed", POINTER(c_uint64)),
        ("start_at_zero", c_bool),
        ("row_per_id", c_bool),
        ("own_batches", c_bool),
    ]


class _Placement(Struct):
    c_name = "idm_placement"
    _fields_ = [
        ("sharding", c_int),
        ("owner", c_int),
        ("slice_dim", c_int64),
        ("cache_bytes", c_int64),
    ]


class _Options(Sized):
    c_name = "idm_tables_options"
    _fields_ = [
        ("size", c_size_t),
        ("device", c_char_p),
        ("isa", c_char_p),
        ("threads", c_int64),
        ("comm", c_char_p),
        ("sharding", c_char_p),
        ("nondeterministic", c_char_p),
        ("plan", c_char_p),
        ("placements", POINTER(_Placement)),
        ("unchecked", c_bool),
        ("table_memory", c_int64),
        ("table_dir", c_char_p),
    ]


class _Input(Sized):
    c_name = "idm_tables_input"
    _fields_ = [
        ("size", c_size_t),
        ("batch", c_int64),
        ("offsets", c_void_p),
        ("id_count", c_int64),
        ("ids", c_void_p),
        ("weights", c_void_p),
        ("lengths", c_void_p),
        ("lengths64", c_void_p),
        ("ids32", c_void_p),
        ("share", c_void_p),
        ("place", c_int),
        ("pinned", c_bool),
        ("inference_only", c_bool),
        ("part", c_int64),
        ("number", c_int64),
        ("gradient_stays", c_bool),
    ]


_create = checked(
    "idm_tables_create_in", c_void_p, POINTER(_Config), POINTER(_Options), POINTER(c_void_p)
)
_destroy = declare("idm_tables_destroy", None, c_void_p)
_width = declare("idm_tables_width", c_int64, c_void_p)
_placements = declare("idm_tables_placements", POINTER(_Placement), c_void_p)
_update = checked("idm_tables_update", c_void_p, c_void_p, c_int64)
_read_rows = checked("idm_tables_read_rows", c_void_p, c_int64, c_void_p, c_int64, c_void_p)
_write_rows = checked("idm_tables_write_rows", c_void_p, c_int64, c_void_p, c_int64, c_void_p)
_read_keys = checked("idm_tables_read_keys", c_void_p, c_int64, c_void_p, c_int64)
_clear = checked("idm_tables_clear", c_void_p, c_int64)
_reseed = checked("idm_tables_reseed", c_void_p, c_uint64)
_key_counts = checked("idm_tables_key_counts", c_void_p, POINTER(_KeyCounts))
_create_lookup = checked("idm_lookup_create", c_void_p, c_int64, POINTER(c_void_p))
_forward = checked("idm_lookup_distribute_and_forward", c_void_p, POINTER(_Input), c_void_p, c_int)
_want_weight_gradient = checked("idm_lookup_want_weight_gradient", c_void_p, c_void_p, c_int)
_backward = checked("idm_lookup_backward", c_void_p, c_void_p, c_int)
_backward_and_update = checked(
    "idm_lookup_backward_and_update", c_void_p, c_void_p, c_int, c_void_p, c_int64
)
_discard = checked("idm_lookup_discard", c_void_p)


def _array(kind: Any, items: list[Any]) -> Any:
    return (kind * len(items))(*items)


def _address(tensor: torch.Tensor | None) -> int | None:
    return None if tensor is None else tensor.data_ptr()


def _described(name: str, table: TableSpec) -> _Table:
    if table.dtype not in _DTYPES:
        raise InvalidError(f"table '{name}' is {table.dtype}, must be float32, float16 or bfloat16")
    spec = table.optimizer
    optimizer = _Optimizer(
        type=spec.method,
        eps=spec.eps,
        weight_decay=spec.weight_decay,
        has_betas=spec.method == Method.ADAM,
        beta1=spec.betas[0],
        beta2=spec.betas[1],
        decoupled_decay=spec.decoupled_decay,
    )
    if not spec.eps > 0:
        raise InvalidError(f"table '{name}' has eps={spec.eps}, must be above 0")
    low, high = table.init_range or (0.0, 0.0)
    described = _Table(
        name=name.encode(),
        rows=table.rows,
        dim=table.dim,
        dtype=_DTYPES[table.dtype],
        optimizer=pointer(optimizer),
        has_init_range=table.init_range is not None,
        init_low=low,
        init_high=high,
    )
    if keys := table.keyed:
        described.keyed, described.max_rows = True, keys.max_rows
        described.admit_after, described.evict_after = keys.admit_after, keys.evict_after
    return described


class Tables:
    """The sharded tables of one module. Making them, and all methods but `checked`, are collective.

    `keys` names each table's weights in the model's state_dict, and `groups` holds its learning
    rate as an optimizer's param_groups do.
    """

    def __init__(
        self,
        context: Context,
        spec: CollectionSpec,
        seed: int,
        sharding: str | None,
        table_memory: int = 0,
        table_dir: bytes | None = None,
    ) -> None:
        self.spec = spec
        self.keys = [f"{spec.path}.{table.key}".lstrip(".") for table in spec.tables]
        self.groups: list[dict[str, Any]] = [{"lr": table.optimizer.lr} for table in spec.tables]
        self.is_trainable = not all(table.frozen for table in spec.tables)
        self.has_keys = any(table.keyed for table in spec.tables)
        for key, table in zip(self.keys, spec.tables, strict=True):
            if table.keyed and table.frozen and self.is_trainable:
                raise InvalidError(
                    f"'{key}' is keyed and frozen, but the updates of its collection would add "
                    "rows to it; give it a collection of its own"
                )
        self.handle = c_void_p()
        self.device = context.device
        self._context = context
        self._input = _Input(place=_ON_DEVICE, gradient_stays=True)
        self._free: list[c_void_p] = []
        # A handle that has sent its gradient waits here, and keeps that tensor alive.
        self._waiting: list[tuple[c_void_p, torch.Tensor | None]] = []
        self._dropped: list[c_void_p] = []

        names = [key.removesuffix(".weight") for key in self.keys]
        tables = [_described(name, table) for name, table in zip(names, spec.tables, strict=True)]
        features = [_Feature(**feature._asdict()) for feature in spec.features]
        config = _Config(
            tables=_array(_Table, tables),
            table_count=len(tables),
            features=_array(_Feature, features),
            feature_count=len(features),
            seed=seed,
            rounding_seed=pointer(c_uint64(0)),  # so that a load may bring another seed
            max_batch=min(_PLANNED_SAMPLES * context.size, 1 << 24),
            start_at_zero=all(t.weights is not None or t.init for t in spec.tables),
            row_per_id=spec.row_per_id,
            own_batches=True,
        )
        sharding = sharding or spec.sharding
        options = _Options(
            sharding=sharding and sharding.encode(), table_memory=table_memory, table_dir=table_dir
        )
        if spec.placements:
            options.placements = _array(_Placement, [_Placement(*p) for p in spec.placements])
        with context.ordered():
            _create(context.handle, config, options, byref(self.handle))
        context.finalizer(self, _destroy, self.handle)
        self._width: int = _width(self.handle)
        self.placements = [
            Placement(Sharding(placement.sharding), placement.owner, placement.slice_dim)
            for placement in _placements(self.handle)[: len(tables)]
        ]

    @property
    def context(self) -> Context:
        return self._context

    def __reduce__(self) -> NoReturn:
        raise TypeError("sharded tables cannot be copied or pickled; use save or state_dict")

    def checked(self, bags: Bags) -> Bags:
        """Returns `bags` in the types that the library reads. It checks their values itself."""
        samples, lengths, ids, weights, shape = bags
        device, path = self.device, self.spec.path
        if ids.device != device or lengths.device != device:
            raise InvalidError(
                f"'{path}' is on {device}, but its ids on {ids.device} "
                f"and their lengths on {lengths.device}"
            )
        if ids.dtype not in _INTEGERS or lengths.dtype not in _INTEGERS:
            if any(t.is_floating_point() and t.numel() > 0 for t in (ids, lengths)):
                raise InvalidError(
                    f"'{path}' needs integers, but got ids of {ids.dtype} "
                    f"and lengths of {lengths.dtype}"
                )
            ids, lengths = ids.long(), lengths.long()
        if lengths.numel() != samples * len(self.spec.features):
            raise InvalidError(
                f"'{path}' got {lengths.numel()} lengths for {samples} samples "
                f"of {len(self.spec.features)} features"
            )
        if weights is not None:
            if weights.device != device:
                raise InvalidError(f"'{path}' is on {device}, but its weights on {weights.device}")
            if weights.numel() != ids.numel():
                raise InvalidError(f"'{path}' got {weights.numel()} weights for {ids.numel()} ids")
            weights = weights.float().contiguous()
        return Bags(samples, lengths.contiguous(), ids.contiguous(), weights, shape)

    def take_handle(self) -> c_void_p:
        self.discard_dropped()
        if self._free:
            return self._free.pop()
        handle = c_void_p()
        with self._context.ordered():
            _create_lookup(self.handle, 0, byref(handle))
        return handle

    def return_handle(self, handle: c_void_p) -> None:
        self._free.append(handle)

    def forward(
        self, handle: c_void_p, bags: Bags | None, part: int, number: int, inference_only: bool
    ) -> torch.Tensor:
        """Returns the vectors of `bags`. A process with no bags only serves the others."""
        batch, shape = self._input, bags and bags.shape
        batch.inference_only, batch.part, batch.number = inference_only, part, number
        if bags is None:
            batch.batch = batch.id_count = 0
        else:
            samples, lengths, ids, weights, _ = bags
            batch.batch, batch.id_count = samples, ids.numel()
            at = lengths.data_ptr()
            batch.lengths, batch.lengths64 = (at, None) if lengths.itemsize == 4 else (None, at)
            at = ids.data_ptr()
            batch.ids32, batch.ids = (at, None) if ids.itemsize == 4 else (None, at)
            batch.weights = None if weights is None else weights.data_ptr()
        shape = shape or (batch.id_count if self.spec.row_per_id else batch.batch, self._width)
        vectors = torch.empty(shape, dtype=torch.float32, device=self._context.device)
        with self._context.ordered():
            _forward(handle, batch, vectors.data_ptr(), _ON_DEVICE)
        return vectors

    def want_weight_gradient(self, handle: c_void_p, out: torch.Tensor | None) -> None:
        with self._context.ordered():
            _want_weight_gradient(handle, _address(out), _ON_DEVICE)

    def backward(self, handle: c_void_p, gradient: torch.Tensor | None) -> None:
        """Sends `gradient` to the rows' owners. The handle is free again after the update."""
        self._waiting.append((handle, gradient))
        with self._context.ordered():
            _backward(handle, _address(gradient), _ON_DEVICE)

    def update(self, last: tuple[c_void_p, torch.Tensor | None] | None = None) -> None:
        """Applies the gradients that wait. A `last` handle and gradient save an exchange."""
        if last is not None:
            self._waiting.append(last)
        if self.has_keys and not self.is_trainable:  # an update would add rows
            self.drop_gradients()
        self.discard_dropped()
        if not self._waiting:
            return
        rates = [
            0.0 if table.frozen else group["lr"]
            for table, group in zip(self.spec.tables, self.groups, strict=True)
        ]
        lrs = _array(c_double, rates)
        with self._context.ordered():
            if last is None:
                _update(self.handle, lrs, len(rates))
            else:
                _backward_and_update(last[0], _address(last[1]), _ON_DEVICE, lrs, len(rates))
        self._free += [handle for handle, _ in self._waiting]
        self._waiting.clear()

    def drop_gradients(self) -> None:
        """Local: forgets the gradients that wait. The next collective call tells the library."""
        self._dropped += [handle for handle, _ in self._waiting]
        self._waiting.clear()

    def discard_dropped(self) -> None:
        while self._dropped:
            with self._context.ordered():
                _discard(self._dropped[-1])
            self._free.append(self._dropped.pop())

    def reseed(self, seed: int) -> None:
        """Makes the new rows of keyed tables start from `seed`."""
        if self.has_keys:
            with self._context.ordered():
                _reseed(self.handle, seed)

    def key_counts(self) -> dict[str, dict[str, int]]:
        """Returns each keyed table's counts, by its key."""
        counts = (_KeyCounts * len(self.keys))()
        with self._context.ordered():
            _key_counts(self.handle, counts)
        return {
            key: {name: getattr(own, name) for name in _COUNTS + _COUNTS_OF_INFERENCE}
            for key, table, own in zip(self.keys, self.spec.tables, counts, strict=True)
            if table.keyed
        }

    def _chunks(self, index: int, count: int) -> Iterator[tuple[slice, torch.Tensor, torch.Tensor]]:
        """Cuts `count` rows into ranges, each with its row numbers and room for its values."""
        dim = self.spec.tables[index].dim
        step = max(_CHUNK_FLOATS // dim, 1)
        for first in range(0, count, step):
            end = min(first + step, count)
            values = torch.empty(end - first, dim, dtype=torch.float32, device="cpu")
            yield slice(first, end), torch.arange(first, end, device="cpu"), values

    def read(self, index: int) -> list[torch.Tensor]:
        """Returns a copy of a whole table on the CPU: its weights, and if it is keyed, its ids."""
        table, ids = self.spec.tables[index], None
        if table.keyed:
            count = self.key_counts()[self.keys[index]]["rows"]
            ids = torch.empty(count, dtype=torch.int64, device="cpu")
            with self._context.ordered():
                _read_keys(self.handle, index, ids.data_ptr(), count)
        count = table.rows if ids is None else len(ids)
        whole = torch.empty(count, table.dim, dtype=table.dtype, device="cpu")
        for span, numbers, values in self._chunks(index, count):
            rows = numbers if ids is None else ids[span]
            with self._context.ordered():
                _read_rows(self.handle, index, rows.data_ptr(), len(rows), values.data_ptr())
            whole[span] = values
        return [whole] if ids is None else [whole, ids]

    def write(
        self, index: int, whole: torch.Tensor | None, ids: torch.Tensor | None = None
    ) -> None:
        """Replaces a table's rows by rank 0's `whole`, which a keyed table needs `ids` for.

        The other ranks may pass None as `whole`.
        """
        self.discard_dropped()
        count = self.spec.tables[index].rows
        if ids is not None:
            count = self._context.all_gather([len(ids)])[0][0]
            with self._context.ordered():
                _clear(self.handle, index)
        for span, rows, values in self._chunks(index, count):
            if whole is not None and self._context.rank == 0:
                values.copy_(whole.detach()[span])
                if ids is not None:
                    rows.copy_(ids[span])
            self._context.broadcast(values)
            if ids is not None:
                self._context.broadcast(rows)
            with self._context.ordered():
                _write_rows(self.handle, index, rows.data_ptr(), len(rows), values.data_ptr())
