"""What keeps a short command short, and the tables that it prints."""

import subprocess
import sys

import pytest
import typer

import peerfold
from peerfold.cli import other_schedulers
from peerfold.cli.main import build_app
from peerfold.cli.show.grid import print_table
from peerfold.replica.language.commands import Kill, Restart

from support.cluster import cli

LISTING_IMPORTS = """
import atexit, sys
from peerfold.cli.main import main
atexit.register(lambda: print(*sys.modules))
main()
"""


def test_status_imports_nothing_heavy_that_it_does_not_use(tmp_path):
    peerfold.init(log := tmp_path / "log.db")
    printed = subprocess.check_output([sys.executable, "-P", "-c", LISTING_IMPORTS, "status", "--log", log], text=True)
    imported = set(printed.splitlines()[-1].split())
    heavy = {"pydantic", "rich.console", "filelock", "msgspec", "tomllib", "kafka", "peerfold.reactions.messages"}
    assert "numpy" in imported and not imported & heavy and "peerfold.cli.commands.jobs" not in imported


def test_a_lean_class_compares_hashes_and_prints_by_its_fields():
    assert len({Kill(job="a"), Kill(job="a"), Kill(job="b"), Restart(job="a")}) == 3
    assert Kill(job="a") != Kill(job="b") and "job='a'" in repr(Kill(job="a"))


@pytest.mark.parametrize(
    ("columns", "lines"),
    [
        (None, ["JOB    STATE    REASON", "計算   running  it needs 8 gpu, and 4 are free", "b\\x1b  -"]),
        (40, ["JOB    STATE    REASON", "計算   running  it needs 8 gpu, and 4", " " * 16 + "are free", "b\\x1b  -"]),
        (28, ["JOB    STATE", "計算   running", "  reason: it needs 8 gpu,", "  and 4 are free", "b\\x1b  -"]),
    ],
)
def test_a_table_is_wrapped_only_on_a_terminal_and_between_words(capsys, monkeypatch, columns, lines):
    monkeypatch.setattr(sys.stdout, "isatty", lambda: columns is not None)
    monkeypatch.setenv("COLUMNS", str(columns or 10))
    monkeypatch.setenv("NO_COLOR", "1")
    print_table(["JOB", "STATE", "REASON"], [["計算", "running", "it needs 8 gpu, and 4 are free"], ["b\x1b", "-", ""]])
    assert capsys.readouterr().out.splitlines() == lines


def test_a_long_word_in_the_last_column_does_not_push_it_off_the_terminal(capsys, monkeypatch):
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    monkeypatch.setenv("COLUMNS", "30")
    monkeypatch.setenv("NO_COLOR", "1")
    print_table(["JOB", "STATE", "REASON"], [["a", "scheduled", "due at 2026-03-19T00:00:00Z"]])
    assert capsys.readouterr().out.splitlines()[2:] == ["  reason: due at", "  2026-03-19T00:00:00Z"]


def test_the_help_begins_with_the_five_commands_that_a_newcomer_needs():
    first_section = cli("--help").stdout.partition("Start with these:\n")[2].partition("\n\n")[0]
    assert [line.split()[0] for line in first_section.splitlines()] == ["init", "node", "submit", "status", "logs"]


def test_each_word_of_another_scheduler_leads_to_a_command_or_an_option_that_exists():
    commands = typer.main.get_command(build_app()).commands
    options = {name: {flag for each in command.params for flag in each.opts} for name, command in commands.items()}
    for ours, theirs in other_schedulers._COMMANDS.items():
        name, *rest = ours.split()
        assert set(rest[:1]) <= options[name] and not commands.keys() & set(theirs)
    for ours, theirs in other_schedulers._OPTIONS_OF_RUN.items():
        assert ours.split()[0] in options["run"] and not options["run"] & set(theirs)
    assert cli("scancel", "7", status=2).stderr == "peerfold: there is no command scancel; use `peerfold kill`\n"
    assert "use --resource gpu=N" in cli("run", "--gres=gpu:1", "--", "true", status=2).stderr
    assert other_schedulers.advice_on(["run", "--", "train", "--gpus", "2"]) is None
