"""No command's output replaces an input or a run's file, and a failed write keeps the old file."""

import os
import shutil
import stat
import subprocess

import pytest
from clicks import TEST, write_clicks, write_samples
from program import PROGRAM, SECONDS, expect_error, run, train

# Each ends in the option that names its output. They run in a copy of the project's folder.
COMMANDS = {
    "report": ["report", "run", "--out"],
    "report-csv": ["report", "run", "--out=/dev/null", "--csv"],
    "plan": ["plan", "config.yaml", "--ranks=1", "--out"],
    "prepare": ["prepare", "config.yaml", "--overwrite", "--out"],
    "eval": ["eval", "config.yaml", "run", "--out"],
    "predict": ["predict", "config.yaml", "run", "--out"],
    "init": ["init", "train.csv", "--test=test.csv", "--label=click", "--overwrite", "--out"],
}
WITH_CONFIG = ["plan", "prepare", "eval", "predict"]
STREAMING = [name for name in COMMANDS if name != "prepare"]
OWN_FILES = ["metrics.jsonl", "trace.jsonl", "run.json", ".lock", "checkpoint.safetensors.partial"]


@pytest.fixture(name="original", scope="module")
def trained_project(tmp_path_factory):
    folder = tmp_path_factory.mktemp("project")
    train(write_clicks(folder), folder / "run", "--threads=1")
    return folder


@pytest.fixture(name="project", autouse=True)
def copied_project(original, tmp_path, monkeypatch):
    shutil.copytree(original, tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)
    return tmp_path


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def refused(project, arguments, *parts, status=2, **how):
    before = contents(project)
    expect_error(run(*arguments, **how), how.get("ranks", 0), status, *parts)
    assert contents(project) == before


def succeed(*arguments, **how):
    result = run(*arguments, **how)
    assert result.statuses == [0], result.err
    return result.out


@pytest.mark.parametrize("name", COMMANDS)
def test_no_run_loses_a_file(name, project):
    shutil.copytree("run", "other")
    shutil.copy("run/checkpoint.safetensors", "model.bin")
    os.symlink("other/run.json", "link")
    for out in ("run/checkpoint.safetensors", "model.bin"):
        refused(project, [*COMMANDS[name], out], out, "checkpoint")
    for out in (*(f"other/{file}" for file in OWN_FILES), "link"):
        refused(project, [*COMMANDS[name], out], out, "a run's own files")
    succeed(*COMMANDS[name], "run/result")
    for _ in range(2):
        succeed(*COMMANDS[name], "run.json")


@pytest.mark.parametrize("name", [*WITH_CONFIG, "init"])
def test_no_data_is_replaced_under_any_name(name, project):
    os.link("train.csv", "hard")
    os.symlink("test.csv", "soft")
    for out in ("train.csv", "run/../test.csv", "hard", "soft"):
        refused(project, [*COMMANDS[name], out], out, "would replace an input, the data")


@pytest.mark.parametrize("name", WITH_CONFIG)
def test_nothing_else_that_a_command_names_is_replaced(name, project):
    refused(project, [*COMMANDS[name], "config.yaml"], "an input, the config")
    (project / "start").write_text("weights")
    for key in ("train.init_from", "train.continue_from"):
        refused(project, [*COMMANDS[name], "start", f"--set={key}=start"], f"an input, {key}")
    if name != "prepare":
        succeed(*COMMANDS["plan"], "plan.json")
        refused(project, [*COMMANDS[name], "plan.json", "--plan=plan.json"], "an input, the plan")


@pytest.mark.parametrize(
    ("name", "option"),
    [("predict", "--data="), ("plan", "--set=data.train="), ("init", "--test=")],
)
def test_globs_and_folders_neither_lose_nor_gain_a_file(name, option, project):
    (project / "days" / "day=1").mkdir(parents=True)
    write_samples(project / "days" / "day=1" / "new.csv", TEST)
    for data in ("days", "days/*/n*.csv", "da*/day=*"):
        command = [*COMMANDS[name][:-1], option + data, "--out"]
        refused(project, [*command, "days/day=1/new.csv"], "would replace an input")
        refused(project, [*command, "days/day=1/next.csv"], "would become part of an input", data)
        succeed(*command, "days/day=1/_result")


def test_a_day_of_arrays_and_a_missing_file_are_inputs_too(project):
    (project / "day_0_labels.npy").write_text("labels")
    (project / "torchrec.yaml").write_text(
        "data: {format: torchrec, train: day_0, numeric: [I1]}\n"
        "tables: {a: {rows: 5, dim: 4}}\n"
        "features: [{column: C1, table: a}]\n"
        "model: {bottom: [4], top: [1]}\n"
        "optimizer: {tables: {type: sgd, lr: 1}, dense: {type: sgd, lr: 1}}\n"
        "train: {batch: 8}\n"
    )
    for out in ("day_0_labels.npy", "day_0_sparse_multi_hot.npz"):
        refused(project, ["plan", "torchrec.yaml", "--ranks=1", "--out", out], "an input", out)
    refused(project, [*COMMANDS["plan"], "later.csv", "--set=data.test=later.csv"], "an input")


def test_a_refusal_reaches_all_ranks(project):
    refused(project, [*COMMANDS["prepare"], "train.csv"], "an input", ranks=2)


def test_a_report_has_two_different_outputs(project):
    refused(project, ["report", "run", "--out=page", "--csv=run/../page"], "are both")


@pytest.mark.parametrize("name", COMMANDS)
def test_a_failed_write_keeps_the_old_file(name, project):
    (project / "result").write_text("old")
    # The limit must not reach the shell that records the status.
    limited = 'set -- sh -c \'ulimit -f 0; exec "$@"\' sh "$@"'
    refused(project, [*COMMANDS[name], "result"], "result: cannot write", status=3, before=limited)


@pytest.mark.parametrize("name", COMMANDS)
def test_a_replaced_file_keeps_its_links_and_permissions(name, project):
    result = project / "result"
    result.write_text("old")
    result.chmod(0o600)
    os.symlink("result", "link")
    succeed(*COMMANDS[name], "link")
    assert (project / "link").is_symlink()
    assert result.read_bytes() != b"old"
    assert stat.S_IMODE(result.stat().st_mode) == 0o600


@pytest.mark.parametrize("name", STREAMING)
def test_descriptors_are_written_as_they_are(name, project):
    printed = succeed(*COMMANDS[name], "-")
    assert printed
    assert not (project / "-").exists()
    assert succeed(*COMMANDS[name], "/dev/stdout") == printed
    (project / "log").write_text("earlier\n")
    succeed(*COMMANDS[name], "/dev/fd/3", before="exec 3>>log")
    first, rest = (project / "log").read_text().split("\n", 1)
    assert first == "earlier"
    assert rest


def test_a_named_pipe_stays_one(project):
    os.mkfifo("pipe")
    with subprocess.Popen([PROGRAM, *COMMANDS["predict"], "pipe"]) as job:
        scores = subprocess.check_output(["cat", "pipe"], timeout=SECONDS)
    assert job.returncode == 0
    assert scores.count(b"\n") == len(TEST)
    assert (project / "pipe").is_fifo()


def test_a_run_does_not_write_its_logs_among_its_data(project):
    (project / "days").mkdir()
    shutil.copy("train.csv", "days")
    command = ["train", "config.yaml", "--set=data.train=days", "--out=days/run"]
    refused(project, command, "would become part of an input")
