"""The modules that take the place of TorchRec's EmbeddingBagCollection and EmbeddingCollection."""

import functools
import itertools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torchrec import (
    EmbeddingBagCollection,
    EmbeddingCollection,
    JaggedTensor,
    KeyedJaggedTensor,
    KeyedTensor,
)
from torchrec.modules.embedding_modules import get_embedding_names_by_table

from idembed._errors import InvalidError
from idembed.torch._modules import ShardedModule
from idembed.torch._specs import Bags, CollectionSpec


class _Pooled(KeyedTensor):  # type: ignore[misc]
    def wait(self) -> "_Pooled":
        """TorchRec's sharded modules return a result to wait for. This one is ready."""
        return self


class _Sequences(dict[str, JaggedTensor]):
    def wait(self) -> "_Sequences":
        """TorchRec's sharded modules return a result to wait for. This one is ready."""
        return self


@dataclass(frozen=True)
class Output:
    """What happens to the vectors after the lookup."""

    dtype: torch.dtype = torch.float32
    codecs: Any = None  # TorchRec's QuantizedCommCodecs

    def __call__(self, vectors: torch.Tensor) -> torch.Tensor:
        if self.codecs is not None:
            vectors = _Quantized.apply(vectors, self.codecs)
        return vectors if self.dtype == torch.float32 else vectors.to(self.dtype)


def _through(codec: Any, values: torch.Tensor) -> torch.Tensor:
    if values.numel() == 0:
        return values.clone()
    rounded: torch.Tensor = codec.decode(codec.encode(values.reshape(-1)))
    return rounded.view(values.shape).to(torch.float32, copy=True)


class _Quantized(torch.autograd.Function):
    """Rounds vectors and their gradients as TorchRec's quantized all-to-all does."""

    @staticmethod
    def forward(ctx: Any, vectors: torch.Tensor, codecs: Any) -> torch.Tensor:
        ctx.codecs = codecs
        return _through(codecs.forward, vectors)

    @staticmethod
    def backward(ctx: Any, *gradients: torch.Tensor) -> tuple[torch.Tensor, None]:
        return _through(ctx.codecs.backward, gradients[0]), None


@functools.lru_cache(maxsize=256)
def _runs_of(wanted: tuple[str, ...], keys: tuple[str, ...]) -> list[tuple[int, int]]:
    """Returns the fewest ranges of `keys` that, end to end, are `wanted`."""
    runs: list[tuple[int, int]] = []
    for index in map(keys.index, wanted):
        if runs and runs[-1][1] == index:
            runs[-1] = (runs[-1][0], index + 1)
        else:
            runs.append((index, index + 1))
    return runs


def _joined(
    values: torch.Tensor, runs: list[tuple[int, int]], start: Callable[[int], int]
) -> torch.Tensor:
    pieces = [values[start(first) : start(end)] for first, end in runs]
    return pieces[0] if len(pieces) == 1 else torch.cat(pieces)


class _ShardedCollection(ShardedModule):
    def __init__(
        self, original: Any, spec: CollectionSpec, base: type, configs: list[Any], output: Output
    ) -> None:
        super().__init__(original, spec, base)
        self._configs = configs
        self._output = output
        self._inputs = [name for config in configs for name in config.feature_names]
        self._outputs = list(itertools.chain(*get_embedding_names_by_table(configs)))
        self._is_weighted = spec.features[0].weighted

    @property
    def device(self) -> torch.device:
        return self.tables.device

    def _bags(self, features: KeyedJaggedTensor) -> Bags:
        path = self.spec.path
        if not isinstance(features, KeyedJaggedTensor):
            raise InvalidError(f"'{path}' takes a KeyedJaggedTensor, not {type(features)}")
        if features.variable_stride_per_key():
            raise InvalidError(f"'{path}' cannot take a batch size for each feature")
        samples, lengths, ids = features.stride(), features.lengths(), features.values()
        weights = features.weights_or_none() if self._is_weighted else None
        if self._is_weighted and weights is None:
            raise InvalidError(f"'{path}' is weighted, but its input has no weights")
        keys = features.keys()
        if keys == self._inputs:
            return Bags(samples, lengths, ids, weights)
        if missing := set(self._inputs).difference(keys):
            raise InvalidError(f"'{path}' needs the features {sorted(missing)}, but got {keys}")
        runs = _runs_of(tuple(self._inputs), tuple(keys))
        first_id = features.offset_per_key().__getitem__
        return Bags(
            samples,
            _joined(lengths, runs, lambda index: index * samples),
            _joined(ids, runs, first_id),
            None if weights is None else _joined(weights, runs, first_id),
        )

    def _vectors(self, features: KeyedJaggedTensor) -> torch.Tensor:
        return self._output(self._look_up(self._bags, features))


class ShardedEmbeddingBagCollection(_ShardedCollection):
    def __init__(self, original: Any, spec: CollectionSpec, output: Output) -> None:
        configs = original.embedding_bag_configs()
        super().__init__(original, spec, EmbeddingBagCollection, configs, output)
        self._dims = [spec.tables[feature.table].dim for feature in spec.features]
        self._offsets = [0, *itertools.accumulate(self._dims)]
        self._indices = {name: index for index, name in enumerate(self._outputs)}

    def forward(self, features: KeyedJaggedTensor) -> KeyedTensor:
        vectors = self._vectors(features)
        return _Pooled(self._outputs, self._dims, vectors, 1, self._offsets, self._indices)

    def embedding_bag_configs(self) -> list[Any]:
        return self._configs

    def is_weighted(self) -> bool:
        return self._is_weighted


class ShardedEmbeddingCollection(_ShardedCollection):
    def __init__(self, original: Any, spec: CollectionSpec, output: Output) -> None:
        super().__init__(original, spec, EmbeddingCollection, original.embedding_configs(), output)
        self._need_indices: bool = original.need_indices()

    def forward(self, features: KeyedJaggedTensor) -> dict[str, JaggedTensor]:
        vectors, by_name = self._vectors(features), features.to_dict()
        inputs = [by_name[name] for name in self._inputs]
        counts = [len(jagged.values()) for jagged in inputs]
        pieces = torch.split(vectors, counts) if len(counts) > 1 else (vectors,)
        result = _Sequences()
        for name, jagged, piece in zip(self._outputs, inputs, pieces, strict=True):
            ids = jagged.values() if self._need_indices else None
            result[name] = JaggedTensor(values=piece, lengths=jagged.lengths(), weights=ids)
        return result

    def embedding_configs(self) -> list[Any]:
        return self._configs

    def embedding_dim(self) -> int:
        return self.spec.tables[0].dim

    def embedding_names_by_table(self) -> list[list[str]]:
        return list(get_embedding_names_by_table(self._configs))

    def need_indices(self) -> bool:
        return self._need_indices
