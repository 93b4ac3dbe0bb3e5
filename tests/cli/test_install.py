"""Installs the build, moves the prefix, and uses it from outside. scripts/install-check does the
same for the packages and for a fresh clone."""

import os
import re
import shlex
import subprocess
from pathlib import Path

import pytest
from program import BUILD, ROOT, SECONDS, TINY, run, train

CACHE = dict(re.findall(r"^(\w+):\w+=(.*)$", (BUILD / "CMakeCache.txt").read_text(), re.MULTILINE))
LIB = CACHE.get("CMAKE_INSTALL_LIBDIR", "lib")
CONSUMER = ROOT / "tests" / "install"

pytestmark = pytest.mark.skipif(
    CACHE["IDM_SANITIZE"] == "ON", reason="a sanitized library needs a sanitized caller"
)


def output(*command: str | Path, **environment: str) -> str:
    done = subprocess.run(
        command, env=os.environ | environment, capture_output=True, text=True, timeout=SECONDS
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def prefix(tmp_path_factory: pytest.TempPathFactory) -> Path:
    first = tmp_path_factory.mktemp("install") / "first"
    # Naming the component spares the install_manifest.txt of a real installation.
    output("cmake", "--install", BUILD, "--prefix", first, "--component", "idembed")
    return first.rename(first.with_name("moved"))


@pytest.fixture(scope="module")
def checkpoint(prefix: Path) -> bytes:
    train(TINY, prefix.parent / "run", program=prefix / "bin" / "idembed")
    return (prefix.parent / "run" / "checkpoint.safetensors").read_bytes()


def trained_by(program: Path, ranks: int = 0, **environment: str) -> bytes:
    file = program.with_suffix(".safetensors")
    result = run(TINY, file, program=program, ranks=ranks, env=environment)
    assert result.statuses == [0] * max(ranks, 1), result.err
    return file.read_bytes()


def defined_symbols(library: Path, *options: str) -> set[str]:
    rows = map(str.split, output("nm", "--defined-only", *options, library).splitlines())
    return {row[2] for row in rows if len(row) == 3}


def test_the_shared_library_exports_the_api_and_nothing_else(prefix: Path) -> None:
    headers = "".join(file.read_text() for file in (prefix / "include" / "idembed").iterdir())
    code = re.sub(r"/\*.*?\*/|^#.*?$", "", headers, flags=re.DOTALL | re.MULTILINE)
    marked = set(re.findall(r"\bIDM_API\b[^;(]*\b(\w+)\(", code))
    assert "idm_comm_create_mpi" in marked
    assert defined_symbols(prefix / LIB / "libidembed.so", "--dynamic") == marked
    # Nor is a function declared without the mark.
    assert set(re.findall(r"\b(idm_\w+)\((?!\*)", re.sub(r"typedef[^;]*;", "", code))) == marked


def test_the_library_is_versioned_and_free_of_the_build(prefix: Path) -> None:
    version = run("--version").out.split()[1].rstrip(",")
    library = (prefix / LIB / "libidembed.so").resolve()
    assert library.name == f"libidembed.so.{version}"
    dynamic = output("readelf", "--dynamic", library, prefix / "bin" / "idembed")
    assert f"[libidembed.so.{version.split('.')[0]}]" in dynamic
    texts = [*prefix.glob(f"{LIB}/cmake/*/*"), *prefix.glob(f"{LIB}/pkgconfig/*")]
    for text in (dynamic, *(file.read_text() for file in texts)):
        assert f"{ROOT}/" not in text and f"{BUILD}/" not in text
    assert not re.search("standin(?!g)", output("ar", "t", prefix / LIB / "libidembed.a"))
    assert [file.name for file in (prefix / "bin").iterdir()] == ["idembed"]


@pytest.mark.parametrize("compiler", ["cc -x c -std=c11", "c++ -x c++ -std=c++11"])
def test_each_header_compiles_alone(prefix: Path, compiler: str) -> None:
    headers = sorted((prefix / "include" / "idembed").iterdir())
    assert [file.name for file in headers] == sorted(os.listdir(ROOT / "include" / "idembed"))
    command = [*compiler.split(), "-fsyntax-only", "-Wall", "-Wextra", "-Wpedantic", "-Werror"]
    command.append(f"-I{prefix}/include")
    output(*command, *(file for file in headers if file.name != "mpi.h"))
    mpi = [f"-isystem{CACHE['MPI_C_HEADER_DIR']}", "-DOMPI_SKIP_MPICXX", "-DMPICH_SKIP_MPICXX"]
    output(*command, *mpi, prefix / "include" / "idembed" / "mpi.h")


def test_a_cmake_project_links_the_libraries(
    prefix: Path, checkpoint: bytes, tmp_path: Path
) -> None:
    output("cmake", "-S", CONSUMER, "-B", tmp_path, f"-DCMAKE_PREFIX_PATH={prefix}")
    output("cmake", "--build", tmp_path, "--parallel")
    assert (tmp_path / "program.txt").read_text() == str(prefix / "bin" / "idembed")
    assert trained_by(tmp_path / "train_shared") == checkpoint
    assert trained_by(tmp_path / "train_static") == checkpoint
    assert trained_by(tmp_path / "train_mpi", ranks=2) == checkpoint
    assert output(tmp_path / "on_core") == output(tmp_path / "on_static_core") == "2 threads\n"


def test_the_core_needs_neither_mpi_nor_yaml(prefix: Path, tmp_path: Path) -> None:
    only_here = str(prefix / LIB / "pkgconfig")
    flags = output("pkg-config", "--cflags", "--libs", "idembed-core", PKG_CONFIG_LIBDIR=only_here)
    program = tmp_path / "on_core"
    output("cc", CONSUMER / "core.c", *shlex.split(flags), "-o", program)
    assert output(program, LD_LIBRARY_PATH=str(prefix / LIB)) == "2 threads\n"
    static = ["pkg-config", "--cflags", "--libs", "--static", "idembed-core"]
    flags = output(*static, PKG_CONFIG_LIBDIR=only_here).replace(
        "-lidembed_core", "-l:libidembed_core.a"
    )
    output("cc", CONSUMER / "core.c", *shlex.split(flags), "-o", program)
    assert output(program) == "2 threads\n"
    needed = re.findall(
        r"NEEDED.*\[lib(\w+)", output("readelf", "-d", prefix / LIB / "libidembed_core.so")
    )
    assert "jansson" in needed
    assert not [name for name in needed if re.match("mpi|yaml|zstd|z$", name)]

    hidden = [f"-DCMAKE_DISABLE_FIND_PACKAGE_{name}=ON" for name in ("MPI", "ZLIB")]
    output("cmake", "-S", ROOT, "-B", tmp_path, "-DIDM_CORE_ONLY=ON", "-DIDM_CUDA=OFF", *hidden)
    assert "YAML_FOUND" not in (tmp_path / "CMakeCache.txt").read_text()


def test_missing_packages_are_all_named(tmp_path: Path) -> None:
    command = ["cmake", "-S", ROOT, "-B", tmp_path, "-DCMAKE_DISABLE_FIND_PACKAGE_MPI=ON"]
    environment = os.environ | {"PKG_CONFIG_LIBDIR": str(tmp_path)}
    done = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert done.returncode != 0
    assert "install libjansson-dev libxxhash-dev libyaml-dev libzstd-dev libopenmpi" in done.stderr
    assert "-DIDM_MPI=OFF" in done.stderr


def test_pkg_config_links_the_libraries(prefix: Path, checkpoint: bytes, tmp_path: Path) -> None:
    def flags(*options: str) -> list[str]:
        only_here = str(prefix / LIB / "pkgconfig")
        return shlex.split(output("pkg-config", *options, "idembed", PKG_CONFIG_LIBDIR=only_here))

    source = CONSUMER / "train.c"
    output("cc", source, *flags("--cflags", "--libs"), "-o", tmp_path / "shared")
    assert trained_by(tmp_path / "shared", LD_LIBRARY_PATH=str(prefix / LIB)) == checkpoint
    static = ["-l:libidembed.a", "-Wl,--as-needed", *flags("--cflags", "--libs", "--static")]
    output("cc", source, *static, "-o", tmp_path / "static")
    assert trained_by(tmp_path / "static") == checkpoint


def test_the_example_trains_from_its_installed_place(prefix: Path, tmp_path: Path) -> None:
    config = prefix / "share" / "doc" / "idembed" / "examples" / "synthetic.yaml"
    small = ["--set", "data.train=2000", "--set", "data.test=500"]
    train(config, tmp_path, *small, "--threads", "1", program=prefix / "bin" / "idembed")
    assert (tmp_path / "checkpoint.safetensors").is_file()


@pytest.mark.skipif(
    not (BUILD / "libidembed_parquet.so").exists(), reason="this build has no Parquet"
)
def test_an_installed_copy_reads_parquet_with_its_own_arrow(prefix: Path) -> None:
    file = ROOT / "tests" / "fuzz" / "seeds" / "parquet" / "polars"
    assert "format: parquet" in output(prefix / "bin" / "idembed", "init", file, "--label", "y")
    libraries = output("ldd", prefix / LIB / "idembed" / "libidembed_parquet.so")
    assert len(re.findall(rf"lib(arrow|parquet)\S+ => {re.escape(str(prefix))}/", libraries)) == 2


def test_the_manual_page_has_all_of_each_commands_help(prefix: Path) -> None:
    page = prefix / "share" / "man" / "man1" / "idembed.1"
    groff = ["groff", "-t", "-man", "-ww", "-Tascii", "-P-cbou", "-rLL=200n", str(page)]
    shown = subprocess.run(groff, capture_output=True, text=True, check=True)
    assert shown.stderr == ""

    def letters(text: str) -> str:
        return re.sub(r"[\s,]", "", text)

    commands = re.findall(r"^  ([a-z]+)", run("--help").out, re.MULTILINE)
    assert "train" in commands
    for command in commands:
        usage = run(command, "--help").out
        assert usage.startswith("usage: "), command
        assert letters(command + usage.removeprefix("usage: ")) in letters(shown.stdout)
