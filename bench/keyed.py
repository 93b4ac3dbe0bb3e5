"""Keyed tables beside fixed ones: the `keyed` workload, keys that share bits, and growth.

It needs keyed_worker, and on the CPU also FBGEMM. It exits with 1 if a target is missed.
"""

import argparse
import statistics
import sys
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Protocol

from figures import Findings, let_threads_sleep, ratio, table, with_spread
from workers import BENCH, Worker

TABLES, DIM, EXPONENT = 10, 128, 1.05
IDS = {"cpu": 1 << 16, "cuda": 1 << 20}  # in a step
ROWS = {"cpu": 1 << 18, "cuda": 1 << 21}  # of each table
STEPS = {"cpu": 6, "cuda": 32}  # in a turn
SMALL_DIM, MOST_BYTES_BESIDE = 4, 32
DYNAMICEMB_MS = {"keyed": 1.58, "keyed, 0.8 on the GPU": 20.5, "keyed, in host memory": 35.3}


class Side(Protocol):
    def ask(self, verb: str, count: int) -> dict[str, Any]: ...
    def close(self) -> None: ...


class Fbgemm:
    """Bags of one id, with 32-bit ids and no check of their range, which is its fastest."""

    def __init__(self, rows: int, threads: int) -> None:
        import torch
        from fbgemm_gpu import split_table_batched_embeddings_ops_training as fbgemm

        torch.set_num_threads(threads)
        self.torch, self.rows, self.samples = torch, rows, IDS["cpu"] // TABLES
        self.module = fbgemm.SplitTableBatchedEmbeddingBagsCodegen(
            [(rows, DIM, fbgemm.EmbeddingLocation.HOST, fbgemm.ComputeDevice.CPU)] * TABLES,
            optimizer=fbgemm.OptimType.EXACT_SGD,
            learning_rate=1e-4,
            bounds_check_mode=fbgemm.BoundsCheckMode.NONE,
            embedding_table_index_type=torch.int32,
            embedding_table_offset_type=torch.int32,
        )
        self.offsets = torch.arange(self.samples * TABLES + 1, dtype=torch.int32)
        self.gradient = torch.rand(self.samples, TABLES * DIM) - 0.5

    def ask(self, verb: str, count: int) -> dict[str, Any]:
        """Draws the ids as keyed_worker does."""
        assert verb == "zipf"
        points = self.torch.rand(count, self.samples * TABLES, dtype=self.torch.float64)
        ranks = (((self.rows + 1) ** (1 - EXPONENT) - 1) * points + 1) ** (1 / (1 - EXPONENT))
        batches = (ranks.long() * 2654435761 % self.rows).int()
        start = time.perf_counter()
        for ids in batches:
            self.module(ids, self.offsets).backward(self.gradient)
        return {"step": (time.perf_counter() - start) / count}

    def close(self) -> None:
        del self.module


def peak_bytes(worker: Worker) -> int:
    status = Path(f"/proc/{worker.process.pid}/status").read_text()
    return int(status.split("VmHWM:")[1].split()[0]) * 1024


class Bench:
    def __init__(self, findings: Findings, build: Path, device: str, rounds: int) -> None:
        self.findings, self.build, self.device, self.rounds = findings, build, device, rounds
        self.rows: list[list[object]] = []

    def worker(self, threads: int, keys: str, shape: tuple[int, int, int], *more: int) -> Worker:
        """`shape` is the tables, their dim and their rows."""
        program = self.build / "bench" / "keyed_worker"
        return Worker([program, self.device, threads, keys, *shape, IDS[self.device], *more], {})

    def take_turns(
        self, sides: Mapping[str, Side], verb: str, threads: int
    ) -> dict[str, list[float]]:
        """Each side's milliseconds for a step, round by round."""
        times: dict[str, list[float]] = {name: [] for name in sides}
        for _ in range(self.rounds + 1):
            for name, side in sides.items():
                let_threads_sleep()
                times[name].append(side.ask(verb, STEPS[self.device])["step"] * 1e3)
        for name, values in times.items():
            del values[0]
            self.rows.append([name, verb, threads, with_spread(values)])
        return times

    def workload(self, threads: int, scale: float) -> None:
        rows = int(ROWS[self.device] * scale)
        shape = (TABLES, DIM, rows)
        sides: dict[str, Side] = {
            "fixed": self.worker(threads, "fixed", shape),
            "keyed": self.worker(threads, "random", shape),
            "keyed, max_rows an eighth": self.worker(threads, "random", shape, rows // 8),
        }
        if self.device == "cuda":
            caches = [TABLES * rows * 8 // 10, 2 * IDS["cuda"]]
            for name, cached in zip(list(DYNAMICEMB_MS)[1:], caches, strict=True):
                sides[name] = self.worker(threads, "random", shape, 0, cached * DIM * 4)
        for side in sides.values():
            side.ask("fill", rows)
        sides["keyed, from empty"] = self.worker(threads, "random", shape)
        if self.device == "cpu":
            sides["FBGEMM, fixed"] = Fbgemm(rows, threads)
        times = self.take_turns(sides, "zipf", threads)
        record = self.findings.record
        record("keyed against our fixed", 0.75, threads, ratio(times["fixed"], times["keyed"]))
        if self.device == "cpu":
            speed = ratio(times["FBGEMM, fixed"], times["keyed"])
            record("keyed against FBGEMM's fixed", 1.5, threads, speed)
        else:
            for name, published in DYNAMICEMB_MS.items():
                speed = published / statistics.median(times[name])
                record(f"{name} against DynamicEmb's published time", 1.0, threads, speed)
        for side in sides.values():
            side.close()

    def shared_bits(self, threads: int) -> None:
        rows, names = 1_000_000, {kind: f"{kind} keys" for kind in ("random", "low", "high")}
        sides: dict[str, Side] = {
            name: self.worker(threads, kind, (1, SMALL_DIM, rows)) for kind, name in names.items()
        }
        for side in sides.values():
            side.ask("fill", rows)
        random, *shared = self.take_turns(sides, "uniform", threads).values()
        speed = min(ratio(random, times) for times in shared)
        self.findings.record("keys that share bits against random ones", 0.5, threads, speed)
        for side in sides.values():
            side.close()

    def growth(self, threads: int, scale: float) -> None:
        sizes = {f"{rows:,} keys": rows for rows in (int(1e7 * scale), int(1e8 * scale))}
        sides = {
            name: self.worker(threads, "random", (1, SMALL_DIM, n)) for name, n in sizes.items()
        }
        fills = [sides[name].ask("fill", rows) for name, rows in sizes.items()]
        for name, fill in zip(sizes, fills, strict=True):
            self.rows.append([name, "all new", threads, f"{fill['step'] * 1e3:.2f}"])
        for verb in ("zipf", "uniform"):
            speed = ratio(*self.take_turns(sides, verb, threads).values())
            self.findings.record(f"ten times the keys, {verb}", 1 / 1.5, threads, speed)
        if self.device == "cpu":
            small, large = (peak_bytes(side) for side in sides.values())
            beside = (large - small) / (fills[1]["rows"] - fills[0]["rows"]) - 4 * SMALL_DIM
            self.findings.tables["keyed bytes"] = f"A keyed row costs {beside:.1f} bytes more."
            self.findings.record("32 bytes over those", 1.0, threads, MOST_BYTES_BESIDE / beside)
        for side in sides.values():
            side.close()


def measure(
    findings: Findings,
    build: Path,
    device: str,
    rounds: int,
    thread_counts: list[int],
    scale: float = 1.0,
) -> None:
    bench = Bench(findings, build, device, rounds)
    for threads in thread_counts:
        bench.workload(threads, max(scale, 0.25))
    bench.shared_bits(thread_counts[-1])
    bench.growth(thread_counts[-1], scale)
    findings.tables["keyed"] = table(["tables", "ids", "threads", "ms a step"], bench.rows)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--build", type=Path, default=BENCH.parent / "build")
    parser.add_argument("--device", choices=list(IDS), default="cpu")
    parser.add_argument("--threads", nargs="+", type=int, default=[2])
    parser.add_argument("--rounds", type=int, default=9)
    parser.add_argument("--scale", type=float, default=1.0, help="of the rows, to save memory")
    given, findings = parser.parse_args(), Findings()
    measure(findings, given.build, given.device, given.rounds, given.threads, given.scale)
    print(*findings.tables.values(), "", sep="\n\n", end="")
    for target in findings.targets.values():
        values = ", ".join(f"{value:.2f}" for value in target.measured.values())
        print(f"{target.work}: {values}{'' if target.met else ', missed'}")
    return 0 if all(target.met for target in findings.targets.values()) else 1


if __name__ == "__main__":
    sys.exit(main())
