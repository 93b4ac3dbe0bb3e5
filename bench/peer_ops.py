"""The `ops` grid's calls in TensorFlow on the CPU and in PyTorch on a GPU."""

import functools
import os
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import numpy.typing as npt

OPS = ["sorted_sum", "unsorted_sum", "unsorted_max", "sparse_sum", "sparse_sum_gradient"]
SETS = 3  # calls take turns over several inputs, as in `idembed bench`

Call = Callable[[], object]


@dataclass(frozen=True)
class Inputs:
    data: npt.NDArray[np.float32]
    unsorted: npt.NDArray[np.int32]
    sorted: npt.NDArray[np.int32]
    indices: npt.NDArray[np.int32]
    segments: int


@functools.cache
def draw_values(values: int, seed: int) -> npt.NDArray[np.float32]:
    return np.random.default_rng(seed).random(values, np.float32) + np.float32(0.5)


def draw_inputs(values: int, inner: int, length: str, seed: int) -> Inputs:
    """From the distributions that `idembed bench` uses."""
    rng = np.random.default_rng([seed, inner])
    entries = values // inner
    segments = -(-entries // (8 if length == "skewed" else int(length)))
    ids = rng.integers(segments, size=entries, dtype=np.int32)
    if length == "skewed":
        ids[rng.random(entries, np.float32) < 0.5] = segments // 2
    data = draw_values(values, seed)[: entries * inner].reshape(entries, inner)
    indices = rng.integers(entries, size=entries, dtype=np.int32)
    return Inputs(data, ids, np.sort(ids), indices, segments)


class TensorFlow:
    name = "TensorFlow"
    calls_per_run = 1

    def __init__(self, threads: int) -> None:
        os.environ["TF_CPP_MIN_LOG_LEVEL"] = "2"
        import tensorflow

        self.tf = tensorflow
        self.version: str = tensorflow.__version__
        tensorflow.config.threading.set_intra_op_parallelism_threads(threads)

    def wait(self) -> None:
        """Eager ops on the CPU finish before they return."""

    def forms(self, inputs: Inputs) -> dict[str, list[Call]]:
        ops, count, rows = self.tf.raw_ops, inputs.segments, len(inputs.data)
        data, unsorted, ids, indices = (
            self.tf.constant(array)
            for array in (inputs.data, inputs.unsorted, inputs.sorted, inputs.indices)
        )
        gradient = data[:count]
        scattered = {"data": data, "segment_ids": unsorted, "num_segments": count}
        return {
            "sorted_sum": [lambda: ops.SegmentSum(data=data, segment_ids=ids)],
            "unsorted_sum": [lambda: ops.UnsortedSegmentSum(**scattered)],
            "unsorted_max": [lambda: ops.UnsortedSegmentMax(**scattered)],
            "sparse_sum": [
                lambda: ops.SparseSegmentSum(data=data, indices=indices, segment_ids=ids)
            ],
            "sparse_sum_gradient": [
                lambda: ops.SparseSegmentSumGrad(
                    grad=gradient, indices=indices, segment_ids=ids, output_dim0=rows
                )
            ],
        }


class PyTorch:
    """It has several ways to say most ops, and gets offsets and int64 ids for free."""

    name = "PyTorch"
    calls_per_run = 3 * SETS

    def __init__(self) -> None:
        import torch

        self.torch: Any = torch
        self.version: str = torch.__version__

    def wait(self) -> None:
        self.torch.cuda.synchronize()

    def forms(self, inputs: Inputs) -> dict[str, list[Call]]:
        torch, count = self.torch, inputs.segments
        data, unsorted, ids, indices = (
            torch.from_numpy(array).cuda()
            for array in (inputs.data, inputs.unsorted, inputs.sorted, inputs.indices)
        )
        offsets = torch.searchsorted(ids, torch.arange(count + 1).to(ids), out_int32=True)
        spread = unsorted.long()[:, None].expand_as(data)
        flat = data.squeeze(1)

        def zeros(rows: int = count) -> Any:
            return data.new_zeros(rows, data.shape[1])

        def lowest() -> Any:
            return data.new_full((count, data.shape[1]), torch.finfo(data.dtype).min)

        return {
            "sorted_sum": [
                lambda: zeros().index_add_(0, ids, data),
                lambda: torch.segment_reduce(flat, "sum", offsets=offsets, unsafe=True),
            ],
            "unsorted_sum": [
                lambda: zeros().index_add_(0, unsorted, data),
                lambda: zeros().scatter_add_(0, spread, data),
            ],
            "unsorted_max": [lambda: lowest().scatter_reduce_(0, spread, data, "amax")],
            "sparse_sum": [
                lambda: zeros().index_add_(0, ids, data.index_select(0, indices)),
                lambda: torch.nn.functional.embedding_bag(indices, data, offsets[:-1], mode="sum"),
            ],
            "sparse_sum_gradient": [
                lambda: zeros(len(data)).index_add_(0, indices, data[:count].index_select(0, ids))
            ],
        }


Peer = TensorFlow | PyTorch


def seconds_per_call(peer: Peer, calls: list[Call], count: int) -> float:
    peer.wait()
    start = time.perf_counter()
    for turn in range(count):
        calls[turn % len(calls)]()
    peer.wait()
    return (time.perf_counter() - start) / count


def fastest_form(peer: Peer, forms_by_set: list[list[Call]]) -> list[Call]:
    """One call per set of inputs. Trying the forms also warms them up."""
    forms = [list(calls) for calls in zip(*forms_by_set, strict=True)]
    tries = 2 if len(forms) > 1 else 1
    return min(forms, key=lambda calls: min(seconds_per_call(peer, [c], 1) for c in calls[:tries]))
