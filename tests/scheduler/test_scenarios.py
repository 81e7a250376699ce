"""The files in scenarios/ say who moves after each command, and why. `pytest --rewrite` brings them up to date."""

from pathlib import Path

import pytest

from support.scenario_files import BadScenario, transcript

FILES = sorted(Path(__file__).with_name("scenarios").glob("*.txt"))


def check(path, *, rewrite):
    written = path.read_text()
    happened = transcript(written, path.name)
    if rewrite:
        path.write_text(happened)
    else:
        assert happened == written, f"{path.name} differs; if that is meant, run pytest --rewrite and read the diff"


@pytest.mark.parametrize("path", FILES, ids=lambda path: path.stem)
def test_scenario(path, pytestconfig):
    check(path, rewrite=pytestconfig.getoption("--rewrite"))


def test_a_wrong_outcome_fails_until_it_is_rewritten(tmp_path):
    path = tmp_path / "small.txt"
    path.write_text("# Kept.\n> join n1 peers=2\n> submit a [1,-]\n  workers: a 3\n> kill b\n")
    with pytest.raises(AssertionError, match=r"small\.txt differs"):
        check(path, rewrite=False)
    check(path, rewrite=True)
    assert path.read_text().splitlines() == [
        "# Kept.",
        "> join n1 peers=2",
        "> submit a [1,-]",
        "  start a/t0 0-1 on n1: its job's minimum fits",
        "  workers: a 2",
        "> kill b",
        "  rejected: there is no job b; expected one of a",
    ]
    check(path, rewrite=False)


@pytest.mark.parametrize(
    ("line", "problem"),
    [
        ("join n2 peers=1", "a command begins with >"),
        ("> join n2 4", "'4' is neither a task"),
        ("> wait soon", "is no duration"),
        (">", "a command is missing"),
    ],
)
def test_a_mistake_is_named_with_its_line_and_nothing_is_rewritten(tmp_path, line, problem):
    path, text = tmp_path / "bad.txt", f"> join n1 peers=2\n{line}\n"
    path.write_text(text)
    with pytest.raises(BadScenario, match=rf"bad\.txt:2: .*{problem}"):
        check(path, rewrite=True)
    assert path.read_text() == text
