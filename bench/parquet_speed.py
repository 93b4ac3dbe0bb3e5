"""How fast Parquet is read beside CSV, and the memory for ten times the file.

    build/venv/bin/python bench/parquet_speed.py [--rows 500000] [--folder /dev/shm]

The same samples are written by pandas, Polars and DuckDB with their defaults, and as plain CSV. The
whole of `prepare`, and of `train` with one tiny step, runs on one thread with the files in the page
cache. Each figure is the least of several interleaved runs. Exits with 1 if Parquet takes more
processor time than CSV, or if `prepare` takes more memory for ten times the file.
"""

import argparse
import json
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import duckdb
import numpy as np
import polars as pl
from figures import table
from prepare_speed import DISTINCT, ID_GAPS, NUMBER_GAPS, NUMBER_SCALES, SLACK, run


def with_gaps(draw: np.random.Generator, values: Any, share: float) -> pl.Series:
    return pl.Series(values).set(pl.Series(draw.random(len(values)) < share), None)


def skewed(draw: np.random.Generator, distinct: int, count: int) -> Any:
    return (distinct ** draw.random(count)).astype(np.int64)


def criteo(draw: np.random.Generator, rows: int) -> dict[str, Any]:
    """13 counts and 26 ids of eight characters, with gaps: what the CSV reader is fastest on."""
    columns = {}
    for i, (gaps, scale) in enumerate(zip(NUMBER_GAPS, NUMBER_SCALES, strict=True)):
        counts = (scale * draw.lognormal(0, 1.5, rows)).astype(np.int64)
        columns[f"number{i}"] = with_gaps(draw, counts, gaps)
    for i, distinct in enumerate(DISTINCT):
        words = (skewed(draw, distinct, rows) + i * 7919) * 0x9E3779B1 % 2**32
        digits = np.frombuffer(words.astype(">u4").tobytes().hex().encode(), "S8")
        columns[f"id{i}"] = with_gaps(draw, digits, ID_GAPS.get(i, 0)).cast(pl.String)
    return columns


def ranking(draw: np.random.Generator, rows: int) -> dict[str, Any]:
    """8 floats, 6 integer ids, 4 columns of words, and a history of up to 40 integer ids."""
    columns = {f"number{i}": pl.Series(draw.normal(size=rows), dtype=pl.Float32) for i in range(8)}
    for i, distinct in enumerate([10**7, 10**6, 10**4, 1000, 100, 24]):
        columns[f"id{i}"] = with_gaps(draw, skewed(draw, distinct, rows), 0.02)
    for i, distinct in enumerate([3, 20, 200, 5000], 6):
        columns[f"id{i}"] = "kind_" + pl.Series(skewed(draw, distinct, rows)).cast(pl.String)
    history = pl.Series(skewed(draw, 10**6, 40 * rows).reshape(rows, 40)).arr.to_list()
    lengths = pl.lit(pl.Series(draw.integers(0, 41, rows)))
    columns["id10"] = pl.select(pl.lit(history).list.head(lengths)).to_series()
    return columns


def write_csv(samples: pl.DataFrame, path: Path) -> None:
    lists = pl.col(pl.List(pl.Int64)).cast(pl.List(pl.String)).list.join("|")
    samples.with_columns(lists).write_csv(path, quote_style="never")


WRITERS: dict[str, Callable[[pl.DataFrame, Path], object]] = {
    "CSV": write_csv,
    "pandas": lambda samples, path: samples.to_pandas().to_parquet(path),
    "Polars": lambda samples, path: samples.write_parquet(path),
    "DuckDB": lambda samples, path: duckdb.from_arrow(samples.to_arrow()).write_parquet(str(path)),
}


def write_config(data: Path, columns: list[str]) -> Path:
    ids = [name for name in columns if name.startswith("id")]
    config = {
        "data": {
            "format": "csv" if data.suffix == ".CSV" else "parquet",
            "train": data.name,
            "label": "label",
            "numeric": [name for name in columns if name.startswith("number")],
        },
        "tables": {name: {"rows": 1009, "dim": 16} for name in ids},
        "features": [{"column": name, "table": name} for name in ids],
        "model": {"bottom": [64, 16], "top": [64, 1]},
        "optimizer": {part: {"type": "sgd", "lr": 0.01} for part in ("tables", "dense")},
        "train": {"batch": 64, "steps": 1},
    }
    path = data.with_name(f"{data.name}.yaml")
    path.write_text(json.dumps(config))
    return path


def write_files(folder: Path, workload: Any, rows: int) -> dict[str, Path]:
    """Returns the configs by writer. That of ten times the file has Polars' row groups."""
    draw = np.random.default_rng(1)
    samples = pl.DataFrame({"label": draw.integers(0, 2, rows)} | workload(draw, rows))
    files = {name: folder / f"{workload.__name__}.{name}" for name in [*WRITERS, "tenfold"]}
    for name, write in WRITERS.items():
        write(samples, files[name])
    pl.concat([samples.lazy()] * 10).sink_parquet(files["tenfold"])
    return {name: write_config(path, samples.columns) for name, path in files.items()}


def measure(program: str, command: str, config: Path) -> tuple[float, float]:
    """Processor seconds and peak megabytes."""
    options = ["--threads", "1", "--overwrite", "--out", str(config.with_name(command))]
    device = ["--device", "cpu"] if command == "train" else []
    return run([program, command, str(config), *options, *device])[1:]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--program", default="build/idembed")
    parser.add_argument("--rows", type=int, default=500_000)
    parser.add_argument("--folder", help="for 4 KB a row; by default the temporary one")
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()

    speeds, memory, missed = [], [], False
    for workload in (criteo, ranking):
        with tempfile.TemporaryDirectory(dir=options.folder) as folder:
            configs = write_files(Path(folder), workload, options.rows)
            for command in ("train", "prepare"):
                runs = [
                    {name: measure(options.program, command, configs[name]) for name in WRITERS}
                    for _ in range(options.repeats)
                ]
                seconds = [min(figures[name][0] for figures in runs) for name in WRITERS]
                rates = [f"{options.rows / taken / 1e6:.2f}" for taken in seconds]
                speeds.append([f"{workload.__name__}, {command}", *rates])
                missed |= max(seconds) > seconds[0]
            peak = max(figures["Polars"][1] for figures in runs)
            tenfold = measure(options.program, "prepare", configs["tenfold"])[1]
        memory.append([workload.__name__, f"{peak:.0f}", f"{tenfold:.0f}"])
        missed |= tenfold > SLACK * peak
    print(table(["million samples per second", *WRITERS], speeds), end="\n\n")
    print(table(["peak MB of prepare", "one file", "ten times the file"], memory))
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
