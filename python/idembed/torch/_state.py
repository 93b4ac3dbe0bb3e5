"""Saves all of a model's state in one unsharded file, and loads it at any world size.

Tensors have their names in the module's state_dict, or names that begin with "optimizer." or
"extra.". The rest is JSON in the metadata. docs/reference/checkpoints.md describes the file.
"""

import contextlib
import copy
import json
import os
import warnings
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import torch

from idembed._errors import DataError, Error, InvalidError, NumericError
from idembed.torch import _checkpoint
from idembed.torch._checkpoint import Header, NamedTables
from idembed.torch._context import Context
from idembed.torch._lookups import Lookups
from idembed.torch._optimizer_state import Optimizers
from idembed.torch._state_dicts import Outline, TableInPlace, outline_of
from idembed.torch._steps import Steps
from idembed.torch._tables import Tables
from idembed.torch._trees import decode, encode

_KEY = "idembed_torch"  # of the JSON, in the metadata
_FORMAT = 1


def settings_of(steps: Steps, device: torch.device) -> dict[str, Any]:
    """Returns what decides a run's bits, beside the script and its data."""
    if device.type == "cuda":
        kind = torch.cuda.get_device_name(device)
    else:
        kind = f"CPU with {torch.backends.cpu.get_cpu_capability()}"
    facts = {"version": str(torch.__version__), "device": kind, "threads": torch.get_num_threads()}
    # Not every reader of JSON takes a number of 64 bits.
    return {"virtual_ranks": steps.parts, "seed": str(steps.seed), "pytorch": facts}


@dataclass
class _Replicated:
    """The state that every process has all of. A file of weights has only the first."""

    module: Outline
    groups: dict[str, dict[str, Any]] | None = None  # of the tables, by key
    optimizers: list[Any] | None = None


def _places(outline: Outline) -> dict[Tables, list[list[str]]]:
    """Returns each collection's keys, once for each path at which the module has it."""
    keys: dict[TableInPlace, list[str]] = {}
    for key, value in outline.items():
        if isinstance(value, TableInPlace):
            keys.setdefault(value, []).append(key)
    by_table = {
        tables: [keys[TableInPlace(tables, index)] for index in range(len(tables.keys))]
        for tables, _ in keys
    }
    return {tables: list(map(list, zip(*rows, strict=True))) for tables, rows in by_table.items()}


def _with_state(tables: Tables, keys: list[str]) -> NamedTables:
    return NamedTables(
        tables.handle, keys, f"optimizer.{tables.spec.path}".rstrip(".") + ".updates"
    )


def _encode_optimizer(kind: str, state: Any, name: str, tensors: dict[str, torch.Tensor]) -> Any:
    """A parameter's state gets the name "optimizer.PARAMETER.KEY", as a table's has."""
    if not (isinstance(state, dict) and {"state", "param_groups"} <= state.keys()):
        return {"class": kind, "state_dict": encode(state, name, tensors)}
    tree = encode({**state, "state": None}, name, tensors)
    tree["state"] = encode(state["state"], "optimizer", tensors)
    return {"class": kind, "state_dict": tree}


class State:
    """Saves and loads one DistributedModelParallel. Both are collective."""

    def __init__(
        self, context: Context, lookups: Lookups, steps: Steps, module: torch.nn.Module
    ) -> None:
        self._context = context
        self._lookups = lookups
        self._steps = steps
        self._module = module

    @contextlib.contextmanager
    def together(self) -> Iterator[None]:
        """Collective: makes an exception of the local work inside one of all processes."""
        failure = None
        try:
            yield
        except Exception as error:
            failure = error
        self._context.agree(failure)

    def _table_groups(self) -> dict[str, dict[str, Any]]:
        return {
            key: group
            for tables in self._lookups.collections
            for key, group in zip(tables.keys, tables.groups, strict=True)
        }

    def _methods(self) -> dict[str, str]:
        return {
            key: table.optimizer.method.name.lower()
            for tables in self._lookups.collections
            for key, table in zip(tables.keys, tables.spec.tables, strict=True)
        }

    def _current(self, optimizers: Optimizers) -> _Replicated:
        groups = {
            key: {name: value for name, value in group.items() if name != "params"}
            for key, group in self._table_groups().items()
        }
        return _Replicated(outline_of(self._module), groups, optimizers.states())

    def save(self, path: str, optimizer: Any, extra: Any) -> None:
        self._lookups.meet("save")
        with self.together():
            optimizers = Optimizers(optimizer, self._module)
            state = self._current(optimizers)
            sets = [
                _with_state(tables, keys) if place == 0 else NamedTables(tables.handle, keys, None)
                for tables, places in _places(state.module).items()
                for place, keys in enumerate(places)
            ]
            text, tensors = self._encode(state, optimizers.kinds, extra)
            for name, parameter in self._module.named_parameters():
                if parameter.requires_grad and parameter.isnan().any():
                    raise NumericError(
                        f"{path}: not written, because training diverged: '{name}' has a NaN"
                    )
        # The safetensors loaders of some libraries demand a format.
        metadata = {_KEY: text, "format": "pt"}
        _checkpoint.write(self._context, path, sets, tensors, metadata, self._steps.done)

    def _encode(
        self, state: _Replicated, kinds: list[str], extra: Any
    ) -> tuple[str, dict[str, torch.Tensor]]:
        device = self._context.device
        tensors = {k: v for k, v in state.module.items() if isinstance(v, torch.Tensor)}
        tree = {"format": _FORMAT, **settings_of(self._steps, device)}
        tree["module"] = {
            key: encode(value, f"extra.{key}", tensors)
            for key, value in state.module.items()
            if not isinstance(value, torch.Tensor | TableInPlace)
        }
        methods = self._methods()
        tree["tables"] = {
            key: {"optimizer": methods[key], "group": encode(group, f"optimizer.{key}", tensors)}
            for key, group in (state.groups or {}).items()
        }
        tree["optimizers"] = [
            _encode_optimizer(kind, own, f"optimizer.{index}", tensors)
            for index, (kind, own) in enumerate(zip(kinds, state.optimizers or [], strict=True))
        ]
        tree["extra"] = encode(extra, "extra.given", tensors)
        stored = {name: _checkpoint.storable(name, t, device) for name, t in tensors.items()}
        return json.dumps(tree, separators=(",", ":"), allow_nan=False), stored

    def load(self, path: str, optimizer: Any, weights_only: bool) -> Any:
        """PyTorch's own checks come with its changes, so a failure puts the old state back."""
        self._lookups.meet(f"load with {weights_only=}", changes_rows=True)
        with self.together():
            optimizers = Optimizers(optimizer, self._module)
            before = self._current(optimizers)
            version = _version_of(path)
            with Header(path) as header, _blaming(path):
                saved = _Saved(header, before.module, weights_only)
                if saved.is_whole:
                    saved.check(self._steps.parts, self._methods())
                saved.choose_optimizers(optimizers.kinds if optimizer is not None else None)
            before.module = _copied(before.module)
            before.optimizers = copy.deepcopy(before.optimizers)
        _checkpoint.read(self._context, path, [], saved.tensors)
        for tables in self._lookups.collections:
            tables.discard_dropped()
        try:
            with self.together(), _blaming(path):
                self._restore(saved.state, optimizers)
            _checkpoint.read(self._context, path, saved.sets, {})
            with self.together():
                if _version_of(path) != version:
                    raise DataError(
                        f"{path}: was replaced while it was being loaded, so the tables may have "
                        "the new file's rows; load it again"
                    )
        except BaseException:
            self._restore(before, optimizers)
            raise
        if saved.is_whole:
            self._steps.resume(saved.step, saved.seed)
            for tables in self._lookups.collections:
                tables.reseed(saved.seed)
            self._warn_of_differences(path, saved.facts)
        return saved.extra

    def _restore(self, state: _Replicated, optimizers: Optimizers) -> None:
        self._module.load_state_dict(state.module)
        if state.optimizers is not None:
            optimizers.restore(state.optimizers)
        if state.groups is not None:
            for key, group in self._table_groups().items():
                placeholders = group["params"]
                group.clear()
                group.update(state.groups[key], params=placeholders)

    def _warn_of_differences(self, path: str, facts: dict[str, Any]) -> None:
        ours = settings_of(self._steps, self._context.device)["pytorch"]
        changes = [f"{k} {facts.get(k)}, not {v}" for k, v in ours.items() if facts.get(k) != v]
        if changes:
            warnings.warn(
                f"idembed: {path} was saved with PyTorch's {'; '.join(changes)}, so the run may "
                "not go on with the bits that it would have had",
                RuntimeWarning,
                stacklevel=4,
            )


def _version_of(path: str) -> tuple[int, int] | None:
    """Returns what changes when a save replaces the file. Opening it reports why it is absent."""
    try:
        status = os.stat(path)
    except OSError:
        return None
    return status.st_ino, status.st_mtime_ns


def _copied(outline: Outline) -> Outline:
    copied = Outline()
    copied._metadata = outline._metadata
    for key, value in outline.items():
        if isinstance(value, torch.Tensor):
            copied[key] = value.detach().to("cpu", copy=True)
        else:
            copied[key] = value if isinstance(value, TableInPlace) else copy.deepcopy(value)
    return copied


@contextlib.contextmanager
def _blaming(path: str) -> Iterator[None]:
    """Makes whatever a file's contents raise an error that names the file."""
    try:
        yield
    except Error as error:
        if str(error).startswith(path):
            raise
        raise type(error)(f"{path}: {error}") from None
    except (ValueError, TypeError, LookupError, AttributeError, RuntimeError) as error:
        raise DataError(f"{path}: cannot be loaded: {type(error).__name__}: {error}") from error


class _Saved:
    """What a load takes from a file. Its `tensors` are still to be filled."""

    def __init__(self, header: Header, outline: Outline, weights_only: bool) -> None:
        self._header = header
        self.tensors: dict[str, torch.Tensor] = {}
        text = header.text(_KEY)
        tree = self._tree = {} if text is None else json.loads(text)
        if text is not None and tree["format"] != _FORMAT:
            raise DataError(f"its PyTorch state has format {tree['format']}, of a later idembed")
        self.is_whole = text is not None and not weights_only
        self.state = _Replicated(self._module_state(outline))
        self.sets = [self._set(tables, places) for tables, places in _places(outline).items()]
        others = header.names - outline.keys()
        for key, value in outline.items():
            if isinstance(value, TableInPlace):
                table = value.tables.spec.tables[value.table]
                others -= {*table.state_keys(key.removesuffix(table.key))}
        if text is not None:
            others = {name for name in others if not name.startswith(("optimizer.", "extra."))}
        if others:
            raise DataError(f"it has the tensor '{min(others)}', which the model lacks")
        self.extra = None
        if self.is_whole:
            self.step, self.seed, self.facts = header.step, int(tree["seed"]), {**tree["pytorch"]}
            self.state.groups = {
                k: {**self._decoded(v["group"])} for k, v in tree["tables"].items()
            }
            self.extra = self._decoded(tree["extra"])

    def _tensor(self, name: str) -> torch.Tensor:
        if name not in self.tensors:
            self.tensors[name] = self._header.room_for(name)
        return self.tensors[name]

    def _decoded(self, tree: Any) -> Any:
        return decode(tree, self._tensor)

    def _module_state(self, outline: Outline) -> Outline:
        names = self._header.names
        # A file may have tied weights under only one of their names.
        present = {id(value): key for key, value in outline.items() if key in names}
        state = Outline()
        state._metadata = outline._metadata
        for key, value in outline.items():
            if isinstance(value, TableInPlace):
                state[key] = value
            elif key in self._tree.get("module", {}):
                state[key] = self._decoded(self._tree["module"][key])
            else:
                state[key] = self._tensor(key if key in names else present.get(id(value), key))
        return state

    def _set(self, tables: Tables, places: list[list[str]]) -> NamedTables:
        if self.is_whole:
            return _with_state(tables, places[0])
        keys = next((keys for keys in places if keys[0] in self._header.names), places[0])
        return NamedTables(tables.handle, keys, None)

    def check(self, parts: int, methods: dict[str, str]) -> None:
        """Refuses to continue a run that this model would not repeat."""
        advice = "pass weights_only=True to start another run from its weights"
        if self._tree["virtual_ranks"] != parts:
            raise InvalidError(
                f"it was saved with virtual_ranks={self._tree['virtual_ranks']}, but the model has "
                f"{parts}; give the model the same, or {advice}"
            )
        if self.step < 0:
            raise DataError("its metadata gives no step to continue from")
        for key, method in methods.items():
            if key not in self._tree["tables"]:
                raise DataError(f"it has no sharded table '{key}'; {advice}")
            if (theirs := self._tree["tables"][key]["optimizer"]) != method:
                raise InvalidError(f"'{key}' was trained by {theirs}, not {method}; {advice}")

    def choose_optimizers(self, kinds: list[str] | None) -> None:
        """Takes the state of optimizers of these classes too, unless that is None."""
        if kinds is None:
            return
        if not self.is_whole:
            raise InvalidError("only weights are loaded from it, so leave out the optimizer")
        saved = self._tree["optimizers"]
        theirs = [entry["class"] for entry in saved]
        if theirs != kinds:
            raise InvalidError(f"it has the state of {theirs}, but optimizer gives {kinds}")
        self.state.optimizers = [self._decoded(entry["state_dict"]) for entry in saved]
