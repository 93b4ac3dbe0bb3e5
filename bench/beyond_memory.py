"""Trains `kaggle` with its tables grown to 8 GiB: whole, and in files behind caches of two sizes.

The first cache is the one that a limit of 1.5 GiB allows. A short run barely fills it, so the
second is small enough that every step evicts rows and reads others back. Memory is the peak of the
resident set plus the page cache of every file that the run has open or has written, from start to
exit. It needs Linux 6.5, and exits with 1 if a target is missed.
"""

import argparse
import contextlib
import ctypes
import hashlib
import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

from figures import table

BENCH = Path(__file__).resolve().parent
WORKLOAD = BENCH / "workloads" / "kaggle.yaml"
GIB, MIB, ROW_BYTES, CAPPED_ROWS = 2**30, 2**20, 128, 1_000_000
CACHESTAT = 451
LIBC = ctypes.CDLL(None, use_errno=True)


@dataclass
class Outcome:
    samples_per_second: float
    memory: int
    read: int
    written: int
    seconds: float
    digest: str


def cached_bytes(paths: list[Path]) -> int:
    """What the page cache holds of these files. Some may be gone, and some may be one file."""
    pages = {}
    for path in paths:
        with contextlib.suppress(FileNotFoundError, PermissionError, ProcessLookupError):
            if not path.is_file():
                continue
            with path.open("rb") as file:
                whole, counts = (ctypes.c_uint64 * 2)(), (ctypes.c_uint64 * 5)()
                if LIBC.syscall(CACHESTAT, file.fileno(), whole, counts, 0) == 0:
                    pages[os.fstat(file.fileno()).st_ino] = counts[0]
                elif ctypes.get_errno() == 38:
                    raise SystemExit("this kernel has no cachestat")
    return sum(pages.values()) * os.sysconf("SC_PAGE_SIZE")


def number_in(path: Path, key: str) -> int:
    found = re.search(rf"^{key}:\s+(\d+)", path.read_text(), re.MULTILINE)
    return int(found[1]) if found else 0


def train(command: list[str], out: Path) -> Outcome:
    start, memory, read, written = time.monotonic(), 0, 0, 0
    with subprocess.Popen([*command, "--out", out], stdout=subprocess.DEVNULL) as run:
        process = Path(f"/proc/{run.pid}")
        while run.poll() is None:
            with contextlib.suppress(OSError):
                files = [*process.glob("fd/*"), *out.glob("*")]
                resident = 1024 * number_in(process / "status", "VmHWM")
                memory = max(memory, resident + cached_bytes(files))
                if not list(out.glob("checkpoint*")):
                    read = number_in(process / "io", "read_bytes")
                    written = number_in(process / "io", "write_bytes")
            time.sleep(0.1)
    if run.returncode != 0:
        raise SystemExit(f"{' '.join(command)} failed")
    seconds, digest = time.monotonic() - start, hashlib.sha1()
    for name in ("checkpoint.safetensors", "metrics.jsonl", "trace.jsonl"):
        with (out / name).open("rb") as file:
            while block := file.read(8 * MIB):
                digest.update(block)
    speed = json.loads((out / "run.json").read_text())["samples_per_second"]
    shutil.rmtree(out)
    return Outcome(speed, memory, read, written, seconds, digest.hexdigest())


def grown_tables(table_bytes: float) -> list[str]:
    """The overrides that grow the capped tables until all take so much with their state."""
    sizes = {n: int(rows) for n, rows in re.findall(r"(C\d+): {rows: (\d+)", WORKLOAD.read_text())}
    capped = [name for name, rows in sizes.items() if rows == CAPPED_ROWS]
    others = sum(sizes.values()) - len(capped) * CAPPED_ROWS
    rows = int(table_bytes / ROW_BYTES - others) // len(capped) + 1
    return [f"--set=tables.{name}.rows={rows}" for name in capped]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--build", type=Path, default=BENCH.parent / "build")
    parser.add_argument("--scale", type=float, default=1.0, help="of the tables and the caches")
    parser.add_argument("--steps", type=int, default=800)
    parser.add_argument("--directory", default="/var/tmp", help="on a disk with 20 GB free")
    arguments = parser.parse_args()
    scale = arguments.scale
    command = [str(arguments.build / "idembed"), "train", str(WORKLOAD), "--device=cpu"]
    command += [f"--set=train.steps={arguments.steps}", *grown_tables(8 * GIB * scale)]
    with tempfile.TemporaryDirectory(dir=arguments.directory) as folder:
        out = Path(folder) / "run"
        runs = {"whole": train(command, out)}
        for size in (round(896 * scale), round(96 * scale)):
            options = [f"--table-memory={size}MiB", f"--table-dir={folder}"]
            runs[f"{size} MiB"] = train(command + options, out)
    whole = runs["whole"]
    rows = [
        [
            name,
            f"{run.samples_per_second:,.0f}",
            f"{run.samples_per_second / whole.samples_per_second:.2f}",
            f"{run.memory / GIB:.2f}",
            f"{run.read / MIB / arguments.steps:.1f}, {run.written / MIB / arguments.steps:.1f}",
            f"{run.seconds:.0f}",
            "same" if run.digest == whole.digest else "OTHER",
        ]
        for name, run in runs.items()
    ]
    header = ["cache", "samples/s", "ratio", "memory, GiB", "MiB read, written a step"]
    print(table([*header, "seconds in all", "bytes"], rows))
    limited = list(runs.values())[1]
    is_fast = limited.samples_per_second >= whole.samples_per_second / 2
    are_same = all(run.digest == whole.digest for run in runs.values())
    return 0 if is_fast and are_same and limited.memory <= 1.5 * GIB else 1


if __name__ == "__main__":
    sys.exit(main())
