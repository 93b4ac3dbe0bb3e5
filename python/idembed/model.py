"""Scores rows with a model that `idembed train` has trained."""

import contextlib
import ctypes
import itertools
import os
import string
import weakref
from typing import Any

import numpy as np
from numpy.typing import NDArray

from idembed import _arrow
from idembed._columns import Column, Table
from idembed._errors import InvalidError
from idembed._library import Sized, checked, declare


class _Options(Sized):
    c_name = "idm_scorer_options"
    _fields_ = [
        ("size", ctypes.c_size_t),
        ("device", ctypes.c_char_p),
        ("isa", ctypes.c_char_p),
        ("threads", ctypes.c_int64),
        ("format", ctypes.c_char_p),
    ]


_Pointer, _Count = ctypes.c_void_p, ctypes.c_int64
_create = checked("idm_scorer_create", ctypes.c_char_p, ctypes.POINTER(_Options), _Pointer)
_destroy = declare("idm_scorer_destroy", None, _Pointer)
_column = declare("idm_scorer_column", ctypes.c_char_p, _Pointer, _Count)
_task = declare("idm_scorer_task", ctypes.c_char_p, _Pointer, _Count)
_step = declare("idm_scorer_step", _Count, _Pointer)
_predict = checked("idm_scorer_predict", _Pointer, ctypes.POINTER(Column), _Count, _Count, _Pointer)
_predict_arrow = checked("idm_scorer_predict_arrow", _Pointer, _Pointer, _Pointer, _Count, _Pointer)


class Model:
    """A trained model in memory. Any number of threads may use it at once.

    Args:
        path: A checkpoint, or a run's directory. The files are not used after loading.
        device: "cpu", "cuda" or "cuda:N".
        threads: How many share the rows of a large call; by default, one for each core.
        format: The `data.format` of the training data. An error asks for it in the one case that
            needs it: a model of Criteo's columns whose run does not tell.

    Attributes:
        columns: The names of the columns that the model reads, the numeric ones first.
        tasks: The names of the config's `tasks`; empty if it has one `data.label`.
        step: The training steps that the checkpoint had taken.
    """

    __module__ = "idembed"

    def __init__(
        self,
        path: str | os.PathLike[str],
        *,
        device: str = "cpu",
        threads: int | None = None,
        format: str | None = None,
    ) -> None:
        options = _Options(
            device=str(device).encode(),
            threads=threads or 0,
            format=None if format is None else format.encode(),
        )
        self._scorer = ctypes.c_void_p()
        _create(os.fsencode(path), options, ctypes.byref(self._scorer))
        # Another thread may still be scoring at exit.
        weakref.finalize(self, _destroy, self._scorer).atexit = False
        self.columns = self._names(_column)
        self.tasks = self._names(_task)
        self.step: int = _step(self._scorer)
        self._keys = {_key_of(name) for name in self.columns}

    def _names(self, name_at: Any) -> tuple[str, ...]:
        names = (name_at(self._scorer, index) for index in itertools.count())
        return tuple(name.decode() for name in itertools.takewhile(bool, names))

    def _room_for(self, rows: int) -> NDArray[np.float32]:
        return np.empty((rows, len(self.tasks)) if len(self.tasks) > 1 else rows, np.float32)

    def __repr__(self) -> str:
        return f"<idembed.Model of step {self.step}, with the columns {', '.join(self.columns)}>"

    def __reduce__(self) -> str:
        raise TypeError("an idembed.Model cannot be pickled or copied; pass its path instead")

    def predict(self, rows: Any) -> NDArray[np.float32]:
        """Returns each row's prediction, with the bits that `idembed predict` gives.

        That is a probability, or for a regression the value. With several `tasks`, the result has a
        column for each.

        `rows` is a pandas DataFrame, a table of Arrow, Polars or the like, or a dict that has a
        list or an array for each column. Other columns than the model's are ignored.

        Raises:
            DataError: A column is missing, or a value is bad.
        """
        # pandas would convert every column to Arrow, and needs pyarrow for that.
        if hasattr(rows, "items"):
            return self._predict_columns(rows)
        if hasattr(rows, "__arrow_c_stream__"):
            return self._predict_batches(rows)
        raise InvalidError(
            f"cannot score a {type(rows).__name__}; give a dict of columns, a DataFrame or an "
            "Arrow table"
        )

    def _predict_columns(self, rows: Any) -> NDArray[np.float32]:
        table = Table()
        for name, column in rows.items():
            if name in self._keys or _key_of(str(name)) in self._keys:
                table.add(str(name), column)
            else:
                table.add_unused(str(name))
        columns = (Column * len(table.columns))(*table.columns)
        predictions = self._room_for(table.rows)
        _predict(self._scorer, columns, len(columns), table.rows, predictions.ctypes.data)
        return predictions

    def _predict_batches(self, rows: Any) -> NDArray[np.float32]:
        parts, done = [self._room_for(0)], 0
        with contextlib.closing(_arrow.batches(rows)) as batches:
            for schema, batch in batches:
                parts.append(self._room_for(batch.length))
                addresses = ctypes.addressof(schema), ctypes.addressof(batch)
                _predict_arrow(self._scorer, *addresses, done, parts[-1].ctypes.data)
                done += batch.length
        return np.concatenate(parts)


def _key_of(name: str) -> str:
    """Names that C would match have one key."""
    return name.strip(string.whitespace + "\xa0").lower()
