"""The example that trains with no MPI and no YAML, over a transport of its own."""

import subprocess
from pathlib import Path

from program import BUILD, output

EXAMPLE = BUILD / "tests" / "tables" / "two_lookups"


def test_any_shares_train_to_the_same_bytes(tmp_path: Path) -> None:
    results = []
    for shares in ([400], [100, 1, 299], [0, 400]):
        path = tmp_path / f"{len(shares)}.safetensors"
        results.append((output(path, *shares, program=EXAMPLE), path.read_bytes()))
    assert results[0] == results[1] == results[2]
    losses = [float(line.split()[-1]) for line in results[0][0].splitlines()]
    # A random item is a liked one a quarter of the time, so no model gets far below 0.25.
    assert losses[0] > 0.9
    assert losses[-1] < 0.3


def test_it_loads_neither_mpi_nor_yaml() -> None:
    loaded = subprocess.run(["ldd", EXAMPLE], capture_output=True, text=True, check=True).stdout
    assert "libidembed_core" in loaded
    assert "libmpi" not in loaded
    assert "libyaml" not in loaded
