"""Times idembed beside its peers, and prints the tables of docs/reference/performance.md.

On the CPU it exits with 1 if a target is missed.
"""

import argparse
import ctypes
import datetime
import importlib.metadata
import os
import re
import sys
from pathlib import Path

import keyed
import one_import
import probes
import rounded
import train_step
from figures import Findings, table
from workers import BENCH, PEER_ENVIRONMENT

PARTS = [
    "kaggle",
    "multihot",
    *train_step.MODELS,
    "lookup",
    "products",
    "rounded",
    "keyed",
    "import",
]
PAGE = BENCH.parent / "docs" / "reference" / "performance.md"


def describe_machine(library: ctypes.CDLL, thread_counts: list[int]) -> str:
    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    versions = {"PyTorch": "torch", "TorchRec": "torchrec", "FBGEMM": "fbgemm-gpu-cpu"}
    peers = ", ".join(f"{name} {importlib.metadata.version(of)}" for name, of in versions.items())
    rows = [
        [
            threads,
            f"{library.limit_flops(threads) / 1e9:.0f}",
            f"{library.limit_copy(threads) / 1e9:.1f}",
            *(f"{library.limit_rows(threads, size) / 1e9:.1f}" for size in (64, 256)),
        ]
        for threads in thread_counts
    ]
    header = ["threads", "fma peak, GFLOP/s", "copy, GB/s", "random 64 B, GB/s", "random 256 B"]
    processor = model[1] if model else os.uname().machine
    return f"{processor}, {datetime.date.today()}; {peers}.\n\n{table(header, rows)}"


def ratios(findings: Findings, thread_counts: list[int]) -> str:
    rows = []
    for target in findings.targets.values():
        values = [target.measured.get(threads) for threads in thread_counts]
        rows.append([target.work, *(f"{value:.2f}" if value else "" for value in values)])
    columns = [f"{threads} thread{'s' * (threads > 1)}" for threads in thread_counts]
    return table(["speed as a ratio", *columns], rows)


def write_page(tables: dict[str, str]) -> None:
    """Each table replaces what stands between its two comments."""
    text = PAGE.read_text()
    for name, content in tables.items():
        before, opening, rest = text.partition(f"<!-- {name} -->\n")
        _, closing, after = rest.partition("<!-- end -->")
        if not closing:
            raise SystemExit(f"{PAGE} has no place for '{name}'")
        text = f"{before}{opening}{content}\n\n{closing}{after}"
    PAGE.write_text(text)


def read_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--build", type=Path, default=BENCH.parent / "build")
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--only", nargs="+", choices=PARTS, default=PARTS)
    parser.add_argument("--threads", nargs="+", type=int, help="default: 1 and 2; on a GPU, all")
    parser.add_argument("--rounds", type=int, default=9)
    parser.add_argument("--write", action="store_true", help=f"put the tables into {PAGE.name}")
    arguments = parser.parse_args()
    on_cpu = arguments.device == "cpu"
    arguments.threads = arguments.threads or ([1, 2] if on_cpu else [len(os.sched_getaffinity(0))])
    if arguments.rounds < 1 or min(arguments.threads) < 1:
        parser.error("needs at least one round and one thread")
    if arguments.write and (not on_cpu or arguments.only not in (PARTS, ["import"])):
        parser.error("--write is for the CPU, with all parts or with 'import' alone")
    return arguments


def main() -> int:
    arguments = read_arguments()
    if not PEER_ENVIRONMENT.items() <= os.environ.items():  # glibc reads them at the start
        os.execve(sys.executable, sys.orig_argv, os.environ | PEER_ENVIRONMENT)
    findings, threads, rounds = Findings(), arguments.threads, arguments.rounds
    cells = [(name, count) for name in PARTS[:2] if name in arguments.only for count in threads]
    if cells:
        train_step.measure(findings, arguments.build, arguments.device, rounds, cells)
    cells = [(name, n) for name in train_step.MODELS if name in arguments.only for n in threads]
    if cells:
        train_step.measure_models(findings, arguments.build, arguments.device, rounds, cells)
    if "import" in arguments.only:
        one_import.measure(findings, arguments.build, arguments.device, rounds, threads)
    if "keyed" in arguments.only:
        keyed.measure(findings, arguments.build, arguments.device, rounds, threads)
    if arguments.device == "cpu":
        # These need FBGEMM, which a run on a GPU can do without.
        import lookup
        import products

        library = probes.load(arguments.build.resolve())
        if "lookup" in arguments.only:
            lookup.measure(findings, library, rounds, threads)
        if "products" in arguments.only:
            products.measure(findings, library, rounds, threads)
        if "rounded" in arguments.only:
            rounded.measure(findings, arguments.build, rounds, threads)
        findings.tables["machine"] = describe_machine(library, threads)
    findings.tables["ratios"] = ratios(findings, threads)
    print(*findings.tables.values(), sep="\n\n")
    if arguments.write:
        if arguments.only != PARTS:  # these describe the other parts too
            del findings.tables["machine"], findings.tables["ratios"]
        write_page(findings.tables)
    missed = [target for target in findings.targets.values() if not target.met]
    for target in missed:
        print(f"\nmissed: {target.work} should be at least {target.least}")
    return 1 if missed and arguments.device == "cpu" else 0


if __name__ == "__main__":
    sys.exit(main())
