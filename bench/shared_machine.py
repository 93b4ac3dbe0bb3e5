"""Default threads against `--threads 1`: alone, beside a busy process, and beside a second job.

    python3 bench/shared_machine.py [--baseline OLD_PROGRAM] [--config CONFIG] [--rounds 11]

The settings take turns, and each ratio is the median of the rounds' ratios. Exits with 1 if default
threads fall below 0.8 of one thread under a load, or below 0.97 of the baseline program on an idle
machine. Nothing else should be running.
"""

import argparse
import contextlib
import json
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

from figures import ratio, table

ROOT = Path(__file__).resolve().parents[1]
IDLE, BUSY, TWO_JOBS = "idle", "beside a busy process", "beside a second job"
LEAST_OF_ONE_THREAD = 0.8
LEAST_OF_BASELINE = 0.97  # a tie, less what the medians of equal programs differ by


@contextlib.contextmanager
def busy_process() -> Iterator[None]:
    with subprocess.Popen([sys.executable, "-c", "while True: pass"]) as process:
        try:
            yield
        finally:
            process.kill()


def samples_per_second(command: list[str], load: str) -> float:
    """With two jobs, both run `command`, and the slower one counts."""
    with contextlib.ExitStack() as stack:
        folder = stack.enter_context(tempfile.TemporaryDirectory())
        if load == BUSY:
            stack.enter_context(busy_process())
        outs = [Path(folder, str(job)) for job in range(2 if load == TWO_JOBS else 1)]
        jobs = [
            subprocess.Popen(
                [*command, "--out", out],
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                text=True,
            )
            for out in outs
        ]
        printed = [job.communicate()[0] for job in jobs]
        if any(job.returncode for job in jobs):
            sys.exit("".join(printed))
        runs = [json.loads((out / "run.json").read_text()) for out in outs]
        return min(float(run["samples_per_second"]) for run in runs)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--program", default=ROOT / "build" / "idembed")
    parser.add_argument("--baseline", help="another build, which is timed on the idle machine")
    parser.add_argument("--config", default=ROOT.parent / "shared/data/movielens/config.yaml")
    parser.add_argument("--set", action="append", default=[], help="as for train")
    parser.add_argument("--rounds", type=int, default=11)
    options = parser.parse_args()

    train = ["train", str(options.config), "--device", "cpu"]
    train += [word for one in options.set for word in ("--set", one)]
    commands = {
        "default": [str(options.program), *train],
        "one": [str(options.program), *train, "--threads", "1"],
        "baseline": [str(options.baseline), *train],
    }
    settings = [(load, who) for load in (IDLE, BUSY, TWO_JOBS) for who in ("one", "default")]
    if options.baseline:
        settings.insert(2, (IDLE, "baseline"))
    rates: dict[tuple[str, str], list[float]] = {setting: [] for setting in settings}
    for turn in range(options.rounds):
        for load, who in reversed(settings) if turn % 2 else settings:
            rates[load, who].append(samples_per_second(commands[who], load))

    def spread(values: list[float]) -> str:
        least, median, most = (f(values) / 1e3 for f in (min, statistics.median, max))
        return f"{median:,.0f} ({least:,.0f}–{most:,.0f})"

    rows, met = [], True
    for load in (IDLE, BUSY, TWO_JOBS):
        gain = ratio(rates[load, "default"], rates[load, "one"])
        met &= load == IDLE or gain >= LEAST_OF_ONE_THREAD
        rows.append(
            [load, spread(rates[load, "default"]), spread(rates[load, "one"]), f"{gain:.2f}"]
        )
    print(table(["1,000 samples/s", "default threads", "`--threads 1`", "ratio"], rows))
    if options.baseline:
        gain = ratio(rates[IDLE, "default"], rates[IDLE, "baseline"])
        met &= gain >= LEAST_OF_BASELINE
        print(
            f"\nIdle, the baseline gets {spread(rates[IDLE, 'baseline'])}; the ratio is {gain:.2f}."
        )
    return int(not met)


if __name__ == "__main__":
    sys.exit(main())
