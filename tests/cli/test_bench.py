"""`idembed bench`, on few values. Its times are not judged here."""

import csv

import pytest
from program import ON_STANDIN, PROGRAM, run


def bench(*options, program=PROGRAM):
    return run("bench", "--values=4096", "--runs=2", *options, program=program)


@pytest.mark.parametrize(("program", "device"), [(PROGRAM, "cpu"), (ON_STANDIN, "cuda")])
def test_every_op_is_timed_beside_its_nondeterministic_mode_and_a_copy(program, device):
    done = bench("--csv", "--inner=16", "--length=4", f"--device={device}", program=program)
    assert done.statuses == [0], done.err
    rows = {row["op"]: row for row in csv.DictReader(done.out.splitlines())}
    assert len(rows) == 14
    for row in rows.values():
        assert 0 < float(row["least"]) <= float(row["seconds"]) <= float(row["most"])
        assert float(row["copy_bytes_per_second"]) > 0
    assert float(rows["unsorted_sum"]["control_seconds"]) > 0
    assert rows["sorted_prod"]["control_seconds"] == ""
    # The data, an id for each of 256 entries, and 64 rows of output.
    assert int(rows["sorted_sum"]["bytes"]) == 4 * (4096 + 256 + 64 * 16)


@pytest.mark.parametrize("option", ["--op=median", "--inner=0", "--inner=5000", "--dtype=int8"])
def test_a_bad_option_is_named_with_its_value(option):
    done = bench(option)
    assert done.statuses == [2]
    assert all(word in done.err for word in option.split("="))
