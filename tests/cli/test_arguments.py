"""The rules for a command line that all commands share."""

import re
import shutil

import pytest
from program import TINY, expect_error, output, run

COMMANDS = re.findall(r"^  ([a-z]+)", output("--help"), re.MULTILINE)


@pytest.mark.parametrize("command", COMMANDS)
def test_each_option_in_the_help_is_known_and_has_no_abbreviation(command):
    usage = output(command, "-h")
    options = set(re.findall(r"^  (--[a-z-]+)", usage, re.MULTILINE))
    assert options
    for option in options:
        assert "unknown option" not in run(command, "--help", option).err
    for word in (max(options, key=len)[:-1], "--help=1", "-x"):
        expect_error(run(command, word), 0, 2, f"unknown option '{word}'", f"{command} --help")


def test_options_and_operands_come_in_any_order_and_form(tmp_path):
    shutil.copy(TINY, tmp_path / "--json")
    plan = output("plan", TINY, "--ranks=2", "--set=train.batch=64")
    assert plan != output("plan", TINY, "--ranks=2")
    assert plan == output("plan", "--ranks", "3", "--set", "train.batch=64", TINY, "--ranks", "2")
    last = ["--ranks=2", "--timeout", "5", "--set=train.batch=64", "--", "--json"]
    assert plan == output("plan", *last, before=f"cd {tmp_path}")


def test_a_command_refuses_the_options_of_others():
    expect_error(run("diff", "a", "b", "--set=seed=1"), 0, 2, "unknown option '--set=seed=1'")
    expect_error(run("plan", TINY, "--ranks=2", "--isa=avx2"), 0, 2, "unknown option '--isa=avx2'")
    expect_error(run("eval", "run", "--keep=id"), 0, 2, "unknown option '--keep=id'")
