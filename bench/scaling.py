"""Measures strong and weak scaling of a config, and writes scaling.csv and scaling.svg.

Strong scaling keeps the config's batch. Weak scaling starts from it on the fewest ranks, and grows
it with them. Options after -- go to `idembed train`, as in -- --device cuda.

Exit status: 0 done, 1 runs with one batch wrote different bytes, 2 bad usage, 3 a run failed.
"""

import argparse
import csv
import hashlib
import itertools
import json
import os
import shlex
import socket
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
RESULT_FILES = ["checkpoint.safetensors", "metrics.jsonl", "trace.jsonl"]

# Lets any user start any number of ranks under Open MPI 4 and 5.
MPI_DEFAULTS = {
    "OMPI_ALLOW_RUN_AS_ROOT": "1",
    "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
    "OMPI_MCA_rmaps_base_oversubscribe": "1",
    "PRTE_MCA_rmaps_default_mapping_policy": ":oversubscribe",
}

Row = dict[str, str | int | float]


class RunFailed(Exception):
    pass


@dataclass(frozen=True)
class Point:
    mode: str
    sharding: str
    ranks: int


@dataclass(frozen=True)
class Run:
    batch: int
    samples: int
    hosts: list[str]  # of each rank
    threads: int
    rate: float
    seconds: dict[str, float]  # of a step, by phase
    sent: dict[str, int]
    digest: str


def digest_of(folder: Path) -> str:
    digest = hashlib.sha256()
    for path in filter(Path.exists, (folder / name for name in RESULT_FILES)):
        with path.open("rb") as file:
            while piece := file.read(1 << 20):
                digest.update(piece)
    return digest.hexdigest()[:16]


def read_run(folder: Path) -> Run:
    summary = json.loads((folder / "run.json").read_text(encoding="utf-8"))
    return Run(
        batch=summary["config"]["train"]["batch"],
        samples=summary["samples"]["train"],
        hosts=[rank["host"] for rank in summary["hosts"]],
        threads=summary["hosts"][0]["threads"],
        rate=summary["samples_per_second"],
        seconds=summary["timings"]["per_step"],
        sent=summary["sent_bytes_per_step"],
        digest=digest_of(folder),
    )


def train(arguments: argparse.Namespace, point: Point, batch: int | None) -> Run:
    launcher = [word.replace("{ranks}", str(point.ranks)) for word in arguments.launcher]
    overrides = [*arguments.set, f"train.steps={arguments.steps}"]
    if batch:
        overrides.append(f"train.batch={batch}")
    with tempfile.TemporaryDirectory(prefix="run-", dir=arguments.out) as folder:
        command = [
            *launcher,
            arguments.program,
            "train",
            f"--out={folder}",
            f"--sharding={point.sharding}",
            f"--threads={arguments.threads}",
            *(f"--set={override}" for override in overrides),
            *arguments.train_options,
            "--",
            arguments.config,
        ]
        try:
            done = subprocess.run(
                command,
                env=MPI_DEFAULTS | dict(os.environ),
                stdin=subprocess.DEVNULL,
                capture_output=True,
                text=True,
                errors="replace",
                check=False,
            )
            if done.returncode != 0:
                raise RunFailed(f"{shlex.join(command)}\n{done.stderr.rstrip()}")
            run = read_run(Path(folder))
        except OSError as error:
            raise RunFailed(f"{shlex.join(command)}\n{error}") from error
    if len(run.hosts) != point.ranks:
        raise RunFailed(f"{shlex.join(command)}\nthe launcher gave it {len(run.hosts)} rank(s)")
    return run


def warnings_about(run: Run) -> list[str]:
    found = []
    if run.batch > run.samples:
        found.append(f"the batch of {run.batch} is more than the {run.samples} samples")
    cores = os.cpu_count() or 1
    if run.hosts.count(socket.gethostname()) * run.threads > cores:
        found.append(f"this host has more threads than its {cores} cores")
    return found


def median_of(runs: list[Run]) -> Run:
    return sorted(runs, key=lambda run: run.rate)[(len(runs) - 1) // 2]


def rows_of(results: dict[Point, list[Run]]) -> list[Row]:
    """Speed-up is over a series' fewest ranks, and bytes are compared with a batch's first run."""
    baselines: dict[tuple[str, str], Run] = {}
    digests: dict[int, str] = {}
    rows: list[Row] = []
    for point, runs in results.items():
        if not runs:
            continue
        run = median_of(runs)
        base = baselines.setdefault((point.mode, point.sharding), run)
        digest = digests.setdefault(run.batch, runs[0].digest)
        rows.append(
            {
                "mode": point.mode,
                "sharding": point.sharding,
                "ranks": point.ranks,
                "hosts": len(set(run.hosts)),
                "threads": run.threads,
                "batch": run.batch,
                "runs": len(runs),
                "samples_per_second": round(run.rate, 1),
                "slowest": round(min(each.rate for each in runs), 1),
                "fastest": round(max(each.rate for each in runs), 1),
                "speedup": round(run.rate / base.rate, 4),
                "efficiency": round(run.rate / base.rate * len(base.hosts) / point.ranks, 4),
                "same_bytes": "yes" if all(each.digest == digest for each in runs) else "no",
                "digest": run.digest,
                "seconds_per_step": round(sum(run.seconds.values()), 9),
                "bytes_per_step": sum(run.sent.values()),
                **{f"seconds.{phase}": round(value, 9) for phase, value in run.seconds.items()},
                **{f"bytes.{phase}": value for phase, value in run.sent.items()},
            }
        )
    return rows


def write_files(arguments: argparse.Namespace, rows: list[Row]) -> None:
    table = arguments.out / "scaling.csv"
    with table.open("w", newline="", encoding="utf-8") as file:
        writer = csv.DictWriter(file, list(rows[0]), lineterminator="\n")
        writer.writeheader()
        writer.writerows(rows)
    drawing = [
        arguments.program,
        "report",
        f"--scaling={table}",
        f"--title={Path(arguments.config).name}",
        f"--out={table.with_suffix('.svg')}",
    ]
    # The program says why it fails, and the measurements go on: the table can be drawn later.
    try:
        subprocess.run(drawing, stdin=subprocess.DEVNULL, check=True)
    except (OSError, subprocess.CalledProcessError) as error:
        print(f"warning: scaling.svg was not drawn: {error}", file=sys.stderr)


def measure(arguments: argparse.Namespace, results: dict[Point, list[Run]]) -> bool:
    """Whether all runs finished. The repeats take turns, so that a slow spell hits all points."""
    fewest, first_batch, failed = arguments.ranks[0], 0, set()
    for repeat, point in itertools.product(range(arguments.repeats), results):
        if point in failed:
            continue
        name = f"{point.mode}, {point.sharding}, {point.ranks} rank(s)"
        try:
            grown = first_batch * point.ranks // fewest if point.mode == "weak" else None
            run = train(arguments, point, grown)
        except RunFailed as failure:
            print(f"{name} failed: {failure}", file=sys.stderr)
            if not first_batch:
                return False
            failed.add(point)
            continue
        first_batch = first_batch or run.batch
        results[point].append(run)
        notes = "".join(f"; warning: {text}" for text in warnings_about(run) if repeat == 0)
        print(f"{name}: {run.rate:,.0f} samples/s{notes}", file=sys.stderr)
        # After every run, so that a time limit leaves what was measured.
        write_files(arguments, rows_of(results))
    return not failed


def positive(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError(f"{text} is not a whole number from 1")
    return int(text)


def read_arguments(words: list[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    add("config")
    add("--out", type=Path, required=True, metavar="DIR", help="shared by all ranks")
    add("--ranks", nargs="+", type=positive, default=[1, 2, 4], metavar="N", help="default: 1 2 4")
    add("--modes", nargs="+", choices=["strong", "weak"], default=["strong", "weak"])
    shardings = ["auto", "table", "column", "row", "replicated"]
    add("--shardings", nargs="+", choices=shardings, default=["auto"], help="default: auto")
    add("--threads", type=positive, default=1, metavar="N", help="of each rank; default: 1")
    add("--steps", type=positive, default=50, metavar="N", help="with warm-up; default: 50")
    add("--repeats", type=positive, default=3, metavar="N", help="default: 3")
    add("--set", action="append", default=[], metavar="KEY=VALUE", help="as for idembed train")
    add(
        "--launcher",
        type=shlex.split,
        default="mpirun -np {ranks} --bind-to none",
        metavar="COMMAND",
        help="such as 'srun --mpi=pmix -n {ranks}'; default: '%(default)s'",
    )
    add("--program", default=str(ROOT / "build" / "idembed"), help="default: build/idembed")
    add("--overwrite", action="store_true", help="replace a scaling.csv in DIR")
    cut = words.index("--") if "--" in words else len(words)
    arguments = parser.parse_args(words[:cut])
    arguments.train_options = words[cut + 1 :]
    arguments.ranks = sorted(set(arguments.ranks))
    if not any("{ranks}" in word for word in arguments.launcher):
        parser.error("--launcher must have {ranks} in it")
    if (arguments.out / "scaling.csv").exists() and not arguments.overwrite:
        parser.error(f"{arguments.out / 'scaling.csv'} exists; pass --overwrite to replace it")
    try:
        arguments.out.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        parser.error(f"--out: {error}")
    return arguments


def main() -> int:
    arguments = read_arguments(sys.argv[1:])
    axes = itertools.product(arguments.modes, arguments.shardings, arguments.ranks)
    results: dict[Point, list[Run]] = {Point(*values): [] for values in axes}
    finished = measure(arguments, results)
    rows = rows_of(results)
    if rows:
        print("mode    sharding    ranks     batch    samples/s  speed-up  efficiency  same bytes")
        for row in rows:
            print(
                "{mode:6}  {sharding:10}  {ranks:5}  {batch:8}  {samples_per_second:11,.0f}"
                "  {speedup:8.2f}  {efficiency:10.0%}  {same_bytes}".format_map(row)
            )
        print(f"wrote {arguments.out / 'scaling.csv'} and {arguments.out / 'scaling.svg'}")
    if not finished:
        return 3
    return 0 if all(row["same_bytes"] == "yes" for row in rows) else 1


if __name__ == "__main__":
    sys.exit(main())
