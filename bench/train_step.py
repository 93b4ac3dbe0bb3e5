"""Times idembed's training step beside PyTorch's, in interleaved runs, and prints a table.

Exits with 1 unless idembed is the faster in every row.
"""

import argparse
import importlib.metadata
import json
import os
import statistics
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

BENCH = Path(__file__).resolve().parent
WARMUP_STEPS = 5  # what idembed leaves out of its steady state

# PyTorch frees and reallocates its activations every step. These stop glibc from returning them to
# the kernel each time, and give its tables the huge pages that idembed asks for.
PEER_ENVIRONMENT = {
    "MALLOC_MMAP_MAX_": "0",
    "MALLOC_TRIM_THRESHOLD_": str(1 << 40),
    "THP_MEM_ALLOC_ENABLE": "1",
}


@dataclass(frozen=True)
class Cell:
    workload: str
    threads: int
    device: str
    steps: int

    @property
    def config(self) -> Path:
        return BENCH / "workloads" / f"{self.workload}.yaml"


def output_of(command: list[str], environment: dict[str, str]) -> str:
    done = subprocess.run(
        command, env=os.environ | environment, capture_output=True, text=True, check=False
    )
    if done.returncode != 0:
        raise SystemExit(f"{command[0]} failed:\n{done.stderr}")
    return done.stdout


def time_idembed(program: str, cell: Cell) -> float:
    with tempfile.TemporaryDirectory() as out:
        options = [
            f"--out={out}",
            f"--device={cell.device}",
            f"--threads={cell.threads}",
            f"--set=train.steps={cell.steps}",
        ]
        output_of([program, "train", str(cell.config), *options], {})
        run = json.loads((Path(out) / "run.json").read_text())
    phases: dict[str, float] = run["timings"]["per_step"]
    # PyTorch's batches are made beforehand. A GPU works while ours are made, so there it stays in.
    generating = phases["data"] if cell.device == "cpu" else 0.0
    return float(run["config"]["train"]["batch"]) / (sum(phases.values()) - generating)


def time_pytorch(cell: Cell) -> float:
    options = [
        f"--steps={cell.steps}",
        f"--warmup={WARMUP_STEPS}",
        f"--threads={cell.threads}",
        f"--device={cell.device}",
    ]
    command = [sys.executable, str(BENCH / "torch_dlrm.py"), str(cell.config), *options]
    return float(output_of(command, PEER_ENVIRONMENT))


def with_spread(rates: list[float]) -> str:
    return f"{statistics.median(rates):,.0f} ({min(rates):,.0f}–{max(rates):,.0f})"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--program", default=str(BENCH.parent / "build" / "idembed"))
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument(
        "--workloads", nargs="+", choices=["kaggle", "multihot"], default=["kaggle", "multihot"]
    )
    parser.add_argument("--threads", nargs="+", type=int, help="default: 1 and 2; on a GPU, all")
    parser.add_argument("--runs", type=int, default=5)
    parser.add_argument(
        "--steps", type=int, default=25, help=f"per run, with {WARMUP_STEPS} of warm-up"
    )
    arguments = parser.parse_args()
    if arguments.steps < 2 * WARMUP_STEPS or arguments.runs < 1:
        parser.error(f"needs at least one run of {2 * WARMUP_STEPS} steps")

    print(
        f"Samples per second on {arguments.device}: median (least–most) of {arguments.runs} runs\n"
    )
    print(
        f"| workload | threads | idembed | PyTorch {importlib.metadata.version('torch')} | ratio |"
    )
    print("|---|---|---|---|---|", flush=True)
    ratios = []
    on_cpu = arguments.device == "cpu"
    for workload in arguments.workloads:
        for threads in arguments.threads or ([1, 2] if on_cpu else [len(os.sched_getaffinity(0))]):
            cell = Cell(workload, threads, arguments.device, arguments.steps)
            ours, theirs = [], []
            for _ in range(arguments.runs):
                ours.append(time_idembed(arguments.program, cell))
                theirs.append(time_pytorch(cell))
            ratios.append(statistics.median(ours) / statistics.median(theirs))
            figures = f"{with_spread(ours)} | {with_spread(theirs)} | {ratios[-1]:.2f}"
            print(f"| `{workload}` | {threads} | {figures} |", flush=True)
    return 0 if min(ratios) > 1 else 1


if __name__ == "__main__":
    sys.exit(main())
