"""A wheel that is built without MPI works outside the checkout. scripts/install-check builds one
with the default options."""

import os
import re
import subprocess
import sys
import zipfile

import pytest
from launcher import ROOT

import idembed

pytest.importorskip("scikit_build_core")


def output(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    folder = tmp_path_factory.mktemp("wheel")
    quick = "-DIDM_CUDA=OFF -DIDM_AVX512=OFF -DIDM_WERROR=ON -DCMAKE_C_FLAGS_RELEASE=-O0"
    environment = os.environ | {"CMAKE_ARGS": f"{quick} -DCMAKE_DISABLE_FIND_PACKAGE_MPI=ON"}
    pip = [sys.executable, "-m", "pip", "wheel", "--no-deps", "--no-build-isolation", "--no-index"]
    output(*pip, "--wheel-dir", folder, ROOT, env=environment)
    return next(folder.glob("*.whl"))


@pytest.fixture(scope="module")
def installed(wheel):
    """The folder that holds the package, and the options with which a process uses it."""
    folder = wheel.parent / "site"
    output(sys.executable, "-m", "pip", "install", "--no-deps", "--target", folder, wheel)
    environment = {name: value for name, value in os.environ.items() if name != "IDEMBED_LIBRARY"}
    return folder, {"env": environment | {"PYTHONPATH": str(folder)}, "cwd": wheel.parent}


def test_one_wheel_serves_every_python_and_pytorch(wheel, installed):
    assert wheel.name.startswith(f"idembed-{idembed.__version__}-py3-none-linux_")
    files = [name for name in zipfile.ZipFile(wheel).namelist() if ".dist-info/" not in name]
    built = {re.sub(r"\.\d+$", "", name) for name in files if not name.endswith((".py", "/"))}
    assert built == {
        "idembed/bin/arrow-licenses/LICENSE.txt",
        "idembed/bin/arrow-licenses/NOTICE.txt",
        "idembed/bin/idembed",
        "idembed/bin/libarrow.so",
        "idembed/bin/libidembed_parquet.so",
        "idembed/bin/libparquet.so",
        "idembed/libidembed.so",
        "idembed/py.typed",
    }
    dynamic = output("readelf", "--dynamic", installed[0] / "idembed" / "libidembed.so")
    needed = re.findall(r"NEEDED.*\[lib(\w+)", dynamic)
    assert "jansson" in needed
    assert not [name for name in needed if re.match("mpi|python|torch|c10", name)]


def test_the_program_trains_as_one_process(installed):
    folder, options = installed
    program, config = folder / "bin" / "idembed", ROOT / "tests" / "resume" / "tiny.yaml"
    output(program, "train", config, "--out", "a", **options)
    output(sys.executable, "-m", "idembed", "train", config, "--out", "b", **options)
    output(program, "diff", "a", "b", **options)
    parquet = ROOT / "tests" / "fuzz" / "seeds" / "parquet" / "polars"
    assert "format: parquet" in output(program, "init", parquet, "--label", "y", **options)
    done = subprocess.run([program, "verify", config], capture_output=True, text=True, **options)
    assert done.returncode == 0 and "built without MPI" in done.stderr

    in_a_job = options | {"env": options["env"] | {"OMPI_COMM_WORLD_SIZE": "2"}}
    done = subprocess.run([program, "diff", "a", "b"], capture_output=True, text=True, **in_a_job)
    assert done.returncode != 0 and "built without MPI" in done.stderr
