"""Times that were taken in turns, their ratios, and the tables that show them."""

import statistics
import time
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field


def let_threads_sleep() -> None:
    """Either side's idle threads poll for a while, which would slow the other side."""
    time.sleep(0.015)


def ratio(theirs: Sequence[float], ours: Sequence[float]) -> float:
    """Round by round, since a machine's speed drifts. Above 1, ours is the faster."""
    return statistics.median(a / b for a, b in zip(theirs, ours, strict=True))


def with_spread(values: Sequence[float]) -> str:
    form = ",.1f" if min(values) >= 10 else ".2f"
    return f"{statistics.median(values):{form}} ({min(values):{form}}–{max(values):{form}})"


def table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    lines = [f"| {' | '.join(map(str, row))} |" for row in [header, *rows]]
    return "\n".join([lines[0], "|" + "---|" * len(header), *lines[1:]])


@dataclass
class Target:
    work: str
    least: float | None  # None for a figure that only explains another
    measured: dict[int, float] = field(default_factory=dict)  # by threads

    @property
    def met(self) -> bool:
        return self.least is None or min(self.measured.values()) >= self.least


@dataclass
class Findings:
    targets: dict[str, Target] = field(default_factory=dict)
    tables: dict[str, str] = field(default_factory=dict)  # by their names on the performance page

    def record(self, work: str, least: float | None, threads: int, value: float) -> None:
        self.targets.setdefault(work, Target(work, least)).measured[threads] = value
