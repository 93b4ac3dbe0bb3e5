"""Includes point one way, and the trainer stands on the core's public headers."""

import re
from collections import defaultdict
from pathlib import Path

from program import ROOT

# A folder may include itself and those before it.
PUBLIC_AND_BASE = ["idembed", "base"]
CORE = [
    "kernels",
    "comm",
    "runtime",
    "segment",
    "checkpoint",
    "store",
    "embedding",
    "plan",
    "dense",
    "tables",
]
CALLERS = ["config", "data", "model", "train", "survey", "run", "serving", "tools", "cli"]
LAYERS = PUBLIC_AND_BASE + CORE + CALLERS

# The only files that may include each library's headers.
OUTSIDE = {
    r"mpi\.h|idembed/mpi\.h": r"comm/(launch|mpi_\w+)\.c|include/idembed/mpi\.h",
    r"yaml\.h": r"src/config/.*",
    r"cuda_\w+\.h|cub/.*": r"kernels/(cuda|common)/.*",
}


def sources() -> list[Path]:
    files = [
        path for top in ("include", "kernels", "comm", "src") for path in (ROOT / top).rglob("*")
    ]
    return [path.relative_to(ROOT) for path in files if path.suffix in (".c", ".h", ".cu", ".cuh")]


def layer_of(path: Path) -> str:
    return path.parts[1] if path.parts[0] in ("src", "include") else path.parts[0]


INCLUDES = [
    (path, header)
    for path in sources()
    for header in re.findall(
        r'^\s*#\s*include ["<](.+)[">]', (ROOT / path).read_text(), re.MULTILINE
    )
]


def test_every_folder_has_a_layer() -> None:
    assert {layer_of(path) for path, _ in INCLUDES} == set(LAYERS)
    assert not [(path, header) for path, header in INCLUDES if re.match(r"\.\./|src/", header)]


def test_includes_point_up_the_list() -> None:
    downward = [
        f"{path} includes {header}"
        for path, header in INCLUDES
        if header.split("/")[0] in LAYERS[LAYERS.index(layer_of(path)) + 1 :]
    ]
    assert not downward


def reached_from(layer: str) -> set[str]:
    """The project's headers that a folder includes, directly or through other headers."""
    by_header = defaultdict(list)
    for path, header in INCLUDES:
        by_header[str(path).removeprefix("src/").removeprefix("include/")].append(header)
    reached: set[str] = set()
    waiting = [header for path, header in INCLUDES if layer_of(path) == layer]
    while waiting:
        header = waiting.pop()
        if header not in reached and header.split("/")[0] in LAYERS:
            reached.add(header)
            waiting += by_header[header]
    return reached


def test_the_trainer_reaches_no_private_header_of_the_core() -> None:
    reached = reached_from("train")
    assert {"idembed/plan.h", "idembed/allocator.h"} <= reached  # the second only through others
    # kernels/common is the contract's scalar arithmetic, which has no state.
    private = {
        header
        for header in reached
        if header.split("/")[0] in CORE and not header.startswith("kernels/common/")
    }
    assert not private


def test_mpi_yaml_and_cuda_stay_in_their_folders() -> None:
    for headers, allowed in OUTSIDE.items():
        users = [str(path) for path, header in INCLUDES if re.fullmatch(headers, header)]
        assert users
        assert not [path for path in users if not re.fullmatch(allowed, path)]
