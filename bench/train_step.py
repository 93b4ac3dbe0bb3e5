"""The training step beside PyTorch's and TorchRec's, and beside other ways to run our own."""

import statistics
import tempfile
from dataclasses import dataclass, field
from pathlib import Path

import workers
import yaml
from figures import Findings, let_threads_sleep, ratio, table, with_spread
from workers import BENCH, Together, Worker

PEER_TARGETS = {"kaggle": 2.0, "multihot": 4.0}
MODELS = ["deepfm", "attention", "mmoe"]
MODEL_TARGET = 2.0
TRACE_ALLOWANCES = {"kaggle": 0.03, "multihot": 0.10}
WARMUP_STEPS = 5
SETTLING_STEPS = 5  # until a core that was idle has its full speed
CHECKED_STEPS = 4
CHECKED_ROWS = 5000
LOSS_TOLERANCE = 2e-4

Team = dict[str, Worker | Together]


@dataclass(frozen=True)
class Setting:
    build: Path
    device: str
    rounds: int
    folder: Path

    @property
    def turns(self) -> int:
        """On the CPU they are short and many, because a host's speed drifts within seconds."""
        return self.rounds * (4 if self.device == "cpu" else 1)

    @property
    def steps_per_turn(self) -> int:
        return 1 if self.device == "cpu" else 20

    def peers(self) -> dict[str, list[str]]:
        """Their options."""
        others = {"TorchRec": ["--torchrec"]} if self.device == "cpu" else {}
        return {"PyTorch": [f"--device={self.device}"], **others}


@dataclass
class Times:
    """Milliseconds per step, for each turn."""

    steps: list[float] = field(default_factory=list)
    phases: list[dict[str, float]] = field(default_factory=list)


def config_of(workload: str) -> Path:
    return BENCH / "workloads" / f"{workload}.yaml"


def check_agreement(
    setting: Setting, workload: str, peers: list[str] | None = None, steps: int = CHECKED_STEPS
) -> None:
    """From the same weights and batches, on smaller tables, the peers must have our losses."""
    config = yaml.safe_load(config_of(workload).read_text())
    for spec in config["tables"].values():
        spec["rows"] = min(spec["rows"], CHECKED_ROWS)
    path, batches, start = (setting.folder / name for name in ("small.yaml", "small", "start"))
    path.write_text(yaml.safe_dump(config, sort_keys=False))
    ours = workers.idembed(setting.build, path, f"device={setting.device}")
    ours.ask("save", 0, start)
    ours.ask("batches", steps, batches)
    expected = [ours.ask("steps", 1)["loss"] for _ in range(steps)]
    ours.close()
    team = {
        name: workers.peer(path, batches, *options, "--threads=1", f"--checkpoint={start}")
        for name, options in setting.peers().items()
        if peers is None or name in peers
    }
    for name, peer in team.items():
        losses = [peer.ask("steps", 1)["loss"] for _ in range(steps)]
        peer.close()
        if not all(abs(a / b - 1) < LOSS_TOLERANCE for a, b in zip(losses, expected, strict=True)):
            raise SystemExit(f"{name} has the losses {losses} on {workload}, idembed {expected}")


def start_workers(setting: Setting, workload: str, threads: int) -> Team:
    config, batches = config_of(workload), setting.folder / workload
    own = [f"device={setting.device}", f"threads={threads}"]
    ours = workers.idembed(setting.build, config, *own)
    steps = WARMUP_STEPS + setting.turns * (setting.steps_per_turn + 1)
    ours.ask("batches", steps, batches)
    team: Team = {"idembed": ours}
    team["with the trace"] = workers.idembed(setting.build, config, *own, "trace=1")
    team["nondeterministic mode"] = workers.idembed(
        setting.build, config, *own, "nondeterministic=all"
    )
    for name, options in setting.peers().items():
        team[name] = workers.peer(config, batches, *options, f"--threads={threads}")
    return team


def start_scaling_workers(setting: Setting, workload: str) -> Team:
    config = config_of(workload)
    half = f"set=train.batch={yaml.safe_load(config.read_text())['train']['batch'] // 2}"

    def start(*options: str, ranks: int = 1) -> Worker:
        return workers.idembed(
            setting.build, config, "device=cpu", "threads=1", *options, ranks=ranks
        )

    return {
        "1 rank": start(),
        "2 ranks": start(ranks=2),
        "2 unconnected halves": Together(start(half), start(half)),
    }


def start_avx2_workers(setting: Setting, workload: str, threads: int) -> Team:
    config, batches = config_of(workload), setting.folder / workload
    return {
        "idembed, AVX2": workers.idembed(setting.build, config, "isa=avx2", f"threads={threads}"),
        "PyTorch, AVX2": workers.peer(config, batches, f"--threads={threads}", avx2=True),
    }


def take_turns(setting: Setting, team: Team, uncounted: int = 1) -> dict[str, Times]:
    """A turn starts with `uncounted` steps, which refill the caches."""
    times = {name: Times() for name in team}
    for worker in team.values():
        worker.ask("steps", WARMUP_STEPS)
    for _ in range(setting.turns):
        for name, worker in team.items():
            let_threads_sleep()
            worker.ask("steps", uncounted)
            phases = worker.ask("steps", setting.steps_per_turn)["phases"]
            if setting.device == "cpu":  # a GPU works while its batches are made
                phases.pop("data", None)
            per_step = {key: 1e3 * value / setting.steps_per_turn for key, value in phases.items()}
            times[name].phases.append(per_step)
            times[name].steps.append(sum(per_step.values()))
    for worker in team.values():
        worker.close()
    return times


def judge(findings: Findings, workload: str, threads: int, times: dict[str, Times]) -> None:
    def against(theirs: str, ours: str = "idembed") -> float:
        return ratio(times[theirs].steps, times[ours].steps)

    def record(work: str, least: float | None, value: float) -> None:
        findings.record(f"`{workload}` step{work}", least, threads, value)

    on_cpu = "TorchRec" in times
    record(" against PyTorch", PEER_TARGETS[workload] if on_cpu else 1.0, against("PyTorch"))
    record(" against the nondeterministic mode", 0.98, against("nondeterministic mode"))
    if not on_cpu:
        return
    record(" against TorchRec", 1.5, against("TorchRec"))
    held = "PyTorch, AVX2" in times
    avx2 = against("PyTorch, AVX2", "idembed, AVX2") if held else against("PyTorch")
    record(" against PyTorch, both on AVX2", 1.0, avx2)
    if "2 ranks" in times:
        record(" on 2 ranks against 1", 1.7, against("1 rank", "2 ranks"))
        record(" in 2 unconnected halves", None, against("1 rank", "2 unconnected halves"))
    least = 1 / (1 + TRACE_ALLOWANCES[workload])
    record(" with the trace against without", least, against("idembed", "with the trace"))


def measure(
    findings: Findings, build: Path, device: str, rounds: int, cells: list[tuple[str, int]]
) -> None:
    has_avx512 = device == "cpu" and "avx512f" in Path("/proc/cpuinfo").read_text()
    results: dict[str, dict[str, Times]] = {}
    with tempfile.TemporaryDirectory() as folder:
        setting = Setting(build, device, rounds, Path(folder))
        for workload in dict(cells):
            check_agreement(setting, workload)
        for workload, threads in cells:
            times = take_turns(setting, start_workers(setting, workload, threads))
            if has_avx512:
                times |= take_turns(setting, start_avx2_workers(setting, workload, threads))
            if device == "cpu" and threads == 1:
                team = start_scaling_workers(setting, workload)
                times |= take_turns(setting, team, SETTLING_STEPS)
            judge(findings, workload, threads, times)
            results[f"`{workload}`, {threads}"] = times

    names = dict.fromkeys(name for times in results.values() for name in times)
    findings.tables["steps"] = table(
        ["workload, threads", *results],
        (
            [name, *(with_spread(t[name].steps) if name in t else "" for t in results.values())]
            for name in names
        ),
    )
    own = {column: times["idembed"].phases for column, times in results.items()}
    findings.tables["phases"] = table(
        ["phase", *own],
        (
            [phase, *(f"{statistics.median(r[phase] for r in rs):.2f}" for rs in own.values())]
            for phase in next(iter(own.values()))[0]
            if phase != "trace"
        ),
    )


def measure_models(
    findings: Findings, build: Path, device: str, rounds: int, cells: list[tuple[str, int]]
) -> None:
    """TorchRec's fused tables cannot serve a pooled feature and a history at once."""
    rows = []
    with tempfile.TemporaryDirectory() as folder:
        setting = Setting(build, device, rounds, Path(folder))
        for workload in dict(cells):
            peers = {
                name: options
                for name, options in setting.peers().items()
                if name == "PyTorch" or workload != "attention"
            }
            check_agreement(setting, workload, list(peers))
            config, batches = config_of(workload), setting.folder / workload
            for threads in (count for name, count in cells if name == workload):
                ours = workers.idembed(build, config, f"device={device}", f"threads={threads}")
                ours.ask(
                    "batches", WARMUP_STEPS + setting.turns * (setting.steps_per_turn + 1), batches
                )
                team: Team = {"idembed": ours}
                for name, options in peers.items():
                    team[name] = workers.peer(config, batches, *options, f"--threads={threads}")
                times = take_turns(setting, team)
                for name in peers:
                    least = MODEL_TARGET if name == "PyTorch" and device == "cpu" else None
                    speed = ratio(times[name].steps, times["idembed"].steps)
                    findings.record(f"`{workload}` step against {name}", least, threads, speed)
                spreads = {name: with_spread(own.steps) for name, own in times.items()}
                rows.append(
                    [
                        f"`{workload}`, {threads}",
                        *(spreads.get(name, "") for name in ["idembed", *setting.peers()]),
                    ]
                )
    findings.tables["models"] = table(["workload, threads", "idembed", *setting.peers()], rows)
