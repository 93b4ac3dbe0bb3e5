#!/usr/bin/env python3
"""How much of the variance of the test AUC comes from the starting weights, from the order of the
data, and from nondeterministic arithmetic.

Each arm trains the config several times, and changes one of the three. The arm `repeats` changes
nothing and must show no variance; `everything` changes all three at once. The study ends in
OUT/report.html and OUT/report.csv. Run it again to go on after an interruption.
"""

import argparse
import csv
import subprocess
import sys
from pathlib import Path

EXAMPLES = Path(__file__).resolve().parent
SOURCES = ("init", "order", "arithmetic")
ARMS = ("repeats", *SOURCES, "everything")


def read_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("config", nargs="?", type=Path, default=EXAMPLES / "synthetic.yaml", help="with test data")
    add("--out", type=Path, required=True, help="the directory for the runs and the report")
    add("--runs", type=int, default=10, help="in each arm (default: 10)")
    add("--threads", type=int, default=4, help="of each run; atomics need several (default: 4)")
    add("--set", action="append", default=[], metavar="KEY=VALUE", help="as for idembed train")
    add("--program", default=EXAMPLES.parent / "build" / "idembed", help="(default: build/idembed)")
    arguments = parser.parse_args()
    if arguments.runs < 2:
        parser.error("a variance needs --runs of 2 or more")
    return arguments


def options_of(arm: str, number: int) -> list[str]:
    """What an arm does not change stays as in the first run."""
    init = number if arm in ("init", "everything") else 1
    shuffle = number if arm in ("order", "everything") else 1
    nondeterministic_mode = ["--nondeterministic"] if arm in ("arithmetic", "everything") else []
    return [f"--set=seeds.init={init}", f"--set=seeds.shuffle={shuffle}", *nondeterministic_mode]


def call(*command: object) -> None:
    """Shows the program's messages only if it fails."""
    try:
        done = subprocess.run(list(map(str, command)), capture_output=True, check=False)
    except OSError as error:
        sys.exit(f"cannot run {command[0]}: {error.strerror}; build it, or pass --program")
    if done.returncode:
        sys.stderr.buffer.write(done.stderr)
        sys.exit(done.returncode)


def train_arm(arguments: argparse.Namespace, arm: str) -> list[Path]:
    print(f"training {arguments.runs} runs of the arm '{arm}'", file=sys.stderr)
    shared = [f"--threads={arguments.threads}", *(f"--set={value}" for value in arguments.set)]
    runs = [arguments.out / arm / str(number) for number in range(1, arguments.runs + 1)]
    for number, run in enumerate(runs, start=1):
        options = [f"--out={run}", "--resume", *shared, *options_of(arm, number)]
        call(arguments.program, "train", arguments.config, *options)
    return runs


def print_table(arms: dict[str, dict[str, str]]) -> None:
    total = sum(float(arms[source]["test_auc_sd"]) ** 2 for source in SOURCES)
    print(f"{'arm':<12}{'distinct':>9}{'mean AUC':>10}{'sd':>10}{'variance':>10}{'share':>9}")
    for arm, row in arms.items():
        mean, deviation = float(row["test_auc_mean"]), float(row["test_auc_sd"])
        share = f"{deviation**2 / total:9.2%}" if total and arm in SOURCES else ""
        figures = f"{mean:10.6f}{deviation:10.2e}{deviation**2:10.2e}"
        print(f"{arm:<12}{row['distinct']:>9}{figures}{share}")


def main() -> None:
    arguments = read_arguments()
    runs = [run for arm in ARMS for run in train_arm(arguments, arm)]
    page, table = arguments.out / "report.html", arguments.out / "report.csv"
    options = ["--group-by=folder", f"--out={page}", f"--csv={table}"]
    call(arguments.program, "report", *options, "--", *runs)
    with table.open(encoding="utf-8", newline="") as file:
        arms = {Path(row["folder"]).name: row for row in csv.DictReader(file)}
    if not all(row["test_auc_sd"] for row in arms.values()):
        sys.exit(f"{page} has no test AUC for some arm: the config needs test data of both labels")
    print_table(arms)
    print(f"The report is {page}")
    if arms["arithmetic"]["distinct"] == "1":
        print("The threads never raced: try more cores or a larger batch.", file=sys.stderr)
    if arms["repeats"]["distinct"] != "1":
        sys.exit("The deterministic repeats differ, which must not happen.")


if __name__ == "__main__":
    main()
