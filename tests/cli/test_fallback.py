"""`auto` takes what works and says why; a device or transport that was asked for is an error."""

import pytest
from program import ON_STANDIN, TINY, expect_error, run, run_bytes, train, try_train

pytestmark = pytest.mark.skipif(not ON_STANDIN.exists(), reason="this build has no stand-in")


def on_rank(rank, setting):
    return {
        "ranks": 2,
        "program": ON_STANDIN,
        "before": f'[ "${{OMPI_COMM_WORLD_RANK:-$PMI_RANK}}" != {rank} ] || export {setting}',
    }


@pytest.fixture(scope="module")
def reference(tmp_path_factory):
    out = tmp_path_factory.mktemp("reference")
    train(TINY, out, "--device", "cpu")
    return run_bytes(out)


@pytest.mark.parametrize(
    ("setting", "option", "status", "action", "cause"),
    [
        (
            "IDM_STANDIN_FAULT=ncclCommInitRankConfig:1:call",
            "--comm=nccl",
            3,
            "the GPUs exchange over MPI",
            "NCCL failed: unhandled system error",
        ),
        ("IDM_STANDIN_NCCL=0", "--comm=nccl", 2, "the GPUs exchange over MPI", "cannot load NCCL"),
        (
            "IDM_STANDIN_CAPABILITY=70",
            "--device=cuda",
            2,
            "using the CPU",
            "sm_70); the GPU is too",
        ),
    ],
)
def test_what_cannot_start_on_one_rank(tmp_path, reference, setting, option, status, action, cause):
    how = on_rank(1, setting)
    err = train(TINY, tmp_path / "auto", **how).err
    (warning,) = [line for line in err.splitlines() if line.startswith("idembed: warning: ")]
    assert action in warning and "rank 1 on " in warning and cause in warning
    assert "over mpi" in err
    assert run_bytes(tmp_path / "auto") == reference
    expect_error(try_train(TINY, tmp_path / "asked", option, **how), 2, status, "rank 1 on ", cause)


def test_a_faulty_gpu_is_no_reason_to_fall_back(tmp_path):
    how = on_rank(0, "IDM_STANDIN_FAULT=ncclGroupEnd:1:gpu")
    expect_error(try_train(TINY, tmp_path, **how), 2, 3, "rank 0 on ", "illegal memory access")


@pytest.mark.parametrize(
    ("nccl_takes", "comm", "fits"),
    [(0, "mpi", True), (0, "nccl", False), (30 << 20, "auto", False)],
)
def test_the_planner_leaves_room_for_nccl(tmp_path, nccl_takes, comm, fits):
    """Each GPU has 64 MiB. Its tables take 60, or 40 where NCCL takes more than is kept for it."""
    rows = (40 if nccl_takes else 60) * 2**20 * 2 // 32
    large = ["--set", f"tables.item.rows={rows}", "--sharding", "row"]
    env = {"IDM_STANDIN_MEMORY": str(64 << 20), "IDM_STANDIN_NCCL_MEMORY": str(nccl_takes)}
    options = ["--comm", comm, "--set", "train.steps=1", "--no-trace"]
    how = {"ranks": 2, "program": ON_STANDIN, "env": env}
    result = try_train(TINY, tmp_path / "table", *large, *options, **how)
    assert result.statuses == [0, 0], result.err
    assert ("table 'item' is behind a cache" not in result.err) == fits
    if fits:
        return
    # No cache helps layers that are too large, and their error says what room there is.
    wide = ["--set", "model.top=[4000, 4000, 1]"]
    available = f"{34 if nccl_takes else 56}.0 MiB is available beside NCCL's buffers"
    expect_error(try_train(TINY, tmp_path / "layers", *wide, *options, **how), 2, 3, available)
    if not nccl_takes:
        planned = run("plan", TINY, *wide, "--ranks", 2, "--memory", "64MiB", "--device", "cuda")
        expect_error(planned, 0, 2, available)
