"""Keyed tables in checkpoints: their tensors, other ranks and limits, damage, inspect and diff."""

import json

import numpy as np
import pytest
from days import CHECKPOINT, edited, on_day, order_of, samples_of, tensors_of, write_days
from program import ON_STANDIN, expect_error, output, run, run_bytes, train, try_train
from safetensors.numpy import save_file

KEYS, WAITING = "tables.item.keys", "optimizer.tables.item.waiting_keys"


@pytest.fixture(scope="module")
def first(tmp_path_factory):
    """The config, and its run on the first day."""
    folder = tmp_path_factory.mktemp("days")
    config = write_days(folder)
    train(config, folder / "run")
    return config, folder / "run"


def test_five_days_on_other_ranks_each_give_the_bytes_of_five_on_one(first, tmp_path):
    config, alone = first
    moved = tmp_path / "moved0"
    train(config, moved, "--sharding=row", ranks=2)
    assert run_bytes(moved) == run_bytes(alone)
    for day, (ranks, sharding) in enumerate(
        [(3, "row"), (0, "auto"), (4, "table"), (5, "auto")], 1
    ):
        parents, alone, moved = (alone, moved), tmp_path / f"alone{day}", tmp_path / f"moved{day}"
        train(config, alone, *on_day(config, day, parents[0]))
        how = {"program": ON_STANDIN} if day == 1 and ON_STANDIN.exists() else {}
        options = *on_day(config, day, parents[1]), f"--sharding={sharding}"
        train(config, moved, *options, ranks=ranks, **how)
        assert run_bytes(moved) == run_bytes(alone)
    tensors = tensors_of(alone)
    users = {sample["user"] for day in range(5) for sample in samples_of(day)}
    assert len(tensors["tables.user.keys"]) == len(users)
    assert len(tensors["tables.tag.keys"]) == 25
    assert tensors["optimizer.tables.item.totals"][0] > 0  # evicted


def test_the_file_has_each_key_in_order_with_its_last_step_and_count(first, tmp_path):
    train(first[0], tmp_path, "--set=data.shuffle=false")
    tensors, steps = tensors_of(tmp_path), {}
    for index, sample in enumerate(samples_of(0)):
        steps.setdefault(sample["item"], []).append(index // 140 + 1)

    def by_key(keys, name):
        assert np.all(order_of(tensors[keys])[:-1] < order_of(tensors[keys])[1:])
        values = tensors[f"optimizer.tables.item.{name}"].tolist()
        return dict(zip(tensors[keys].tolist(), values, strict=True))

    once = {key: seen[0] for key, seen in steps.items() if len(seen) == 1}
    assert by_key(KEYS, "last_step") == {k: seen[-1] for k, seen in steps.items() if k not in once}
    assert by_key(WAITING, "waiting_last_step") == once
    assert by_key(WAITING, "waiting_count") == dict.fromkeys(once, 1)
    assert tensors["tables.item.weight"].shape == (len(steps) - len(once), 6)


def test_a_continued_run_may_change_the_limits_but_a_resumed_one_may_not(first, tmp_path):
    config, parent = first
    limits = "--set=tables.user.max_rows=30", "--set=tables.item.admit_after=1"
    train(config, tmp_path / "a", *on_day(config, 1, parent), *limits)
    train(config, tmp_path / "b", *on_day(config, 1, parent), *limits, ranks=2)
    assert run_bytes(tmp_path / "a") == run_bytes(tmp_path / "b")
    tensors = tensors_of(tmp_path / "a")
    assert (len(tensors["tables.user.keys"]), len(tensors[WAITING])) == (30, 0)
    assert {sample["item"] for sample in samples_of(1)} <= set(tensors[KEYS].tolist())
    assert output("predict", config, parent, *limits) == output("predict", config, parent)
    refused = try_train(config, tmp_path / "a", *on_day(config, 1, parent), limits[1], "--resume")
    expect_error(refused, 0, 2, "tables.user.max_rows")
    fixed = try_train(
        config, tmp_path / "c", *on_day(config, 1, parent), "--set=tables.user.rows=9"
    )
    expect_error(fixed, 0, 2, "tables.user.rows")


def test_init_from_takes_the_keys_and_weights_of_any_file(first, tmp_path):
    config, parent = first
    weights = {k: v for k, v in tensors_of(parent).items() if not k.startswith("optimizer.")}
    save_file(
        weights | {"tables.item.weight": weights["tables.item.weight"].astype("f4")}, tmp_path / "f"
    )
    start = f"--set=train.init_from={tmp_path / 'f'}", "--set=train.steps=0"
    train(config, tmp_path / "run", *start, "--sharding=row", ranks=2)
    tensors = tensors_of(tmp_path / "run")
    assert all(tensors[name].tobytes() == values.tobytes() for name, values in weights.items())
    assert len(tensors[WAITING]) == 0
    assert not tensors["optimizer.tables.user.weight.first_moment"].any()
    assert output("predict", tmp_path / "run") == output("predict", parent)
    fixed = try_train(
        config,
        tmp_path / "fixed",
        *start,
        f"--set=tables.user.rows={len(weights['tables.user.keys'])}",
    )
    expect_error(fixed, 0, 2, "tables.user.weight", "keyed")


def test_an_empty_table_is_saved_resumed_and_used(first, tmp_path):
    never = "--set=tables.user.admit_after=1000"
    train(first[0], tmp_path / "whole", never)
    train(first[0], tmp_path / "parts", never, "--stop-after=1")
    train(first[0], tmp_path / "parts", never, "--resume", ranks=2)
    assert run_bytes(tmp_path / "parts") == run_bytes(tmp_path / "whole")
    assert tensors_of(tmp_path / "whole")["tables.user.weight"].shape == (0, 6)
    assert len(output("predict", tmp_path / "whole").split()) == 400
    assert output("export", tmp_path / "whole", "--table=user") == "id,v0,v1,v2,v3,v4,v5\n"
    assert "tables.user.weight is keyed: 0 with a row" in output("inspect", tmp_path / "whole")


DAMAGE = [
    (KEYS, lambda keys: np.r_[keys[:9], keys[8:-1]], "at row 9, and in the row before"),
    (KEYS, lambda keys: np.roll(keys, len(keys) // 2), "out of the canonical order"),
    (WAITING, lambda keys: keys[::-1], "out of the canonical order"),
    (KEYS, lambda keys: keys.astype("i4"), "I64"),
    (KEYS, lambda keys: None, "keys"),
    ("tables.item.weight", lambda rows: rows[1:], "shape"),
    ("optimizer.tables.item.last_step", lambda steps: steps[1:], "shape"),
    ("optimizer.tables.item.last_step", lambda steps: steps + 1, "must be from 1 to 3"),
    ("optimizer.tables.item.waiting_count", lambda counts: counts - 1, "must be from 1"),
    ("optimizer.tables.item.totals", lambda totals: -totals, "must be from 0"),
]


@pytest.mark.parametrize("case", range(len(DAMAGE)))
def test_a_damaged_table_is_refused(case, first, tmp_path):
    name, change, words = DAMAGE[case]
    file, ranks = edited(first[1], tmp_path / "file", {name: change}), 2 if case == 1 else 0
    options = *on_day(first[0], 1, file), "--sharding=row"
    result = try_train(first[0], tmp_path / "run", *options, ranks=ranks)
    expect_error(result, ranks, 2, str(file), "tables.item.", words)
    if "must be from" not in words:
        expect_error(run("export", file, "--table=item"), 0, 2, str(file), words)
        assert words in json.loads(run("inspect", file, "--json").out)["damage"][-1]


def test_inspect_counts_the_keys_and_diff_pairs_the_rows_by_key(first, tmp_path):
    config, parent = first
    train(config, tmp_path, *on_day(config, 1, parent), "--set=train.steps=1")
    sides = [tensors_of(parent), tensors_of(tmp_path)]
    report = json.loads(output("inspect", parent, "--json"))
    counts = {
        "name": "tables.item.weight",
        "rows": len(sides[0][KEYS]),
        "waiting": len(sides[0][WAITING]),
    }
    assert counts in report["keyed_tables"]
    a, b = (
        dict(zip(t["tables.tag.keys"], map(bytes, t["tables.tag.weight"]), strict=True))
        for t in sides
    )
    shared = a.keys() & b.keys()
    files = parent / CHECKPOINT, tmp_path / CHECKPOINT
    assert {
        "name": "tables.tag.weight",
        "only_in": {"a": len(a) - len(shared), "b": len(b) - len(shared)},
        "shared": len(shared),
        "differing": sum(a[key] != b[key] for key in shared),
    } in json.loads(run("diff", *files, "--json").out)["checkpoint"]["keyed_tables"]
    assert f"by key, tables.tag.weight: {len(a) - len(shared)} only in A" in run("diff", *files).out
