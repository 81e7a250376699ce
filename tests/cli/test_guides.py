"""The guides are followed step by step, and must print what they show. `--rewrite` fills in what they print now."""

import re
from pathlib import Path

import pytest

from support.shell import in_a_shell

GUIDES = sorted(Path(__file__).parents[2].glob("docs/guide-*.md"))
FILE = re.compile(r"Save this as `(\S+)`[^`]*```\w+\n(.*?)^```", re.DOTALL | re.MULTILINE)
STEP = re.compile(r"^\$ (.*)\n((?:(?!\$ |```).*\n)*)|^<!-- until: (.*) -->", re.MULTILINE)
"""A command with its output, or a condition that a person would not notice waiting for."""
END_OF_STEP = "\x1e"


def script_of(page):
    lines = ["exec 9>&2", "BASH_XTRACEFD=9"]  # the trace stays out of the output
    for command, _, condition in STEP.findall(page):
        lines += [f"{{ {command}\n}} 2>&1 || true" if command else f"until {condition}; do :; done"]
        lines += [f"printf '{END_OF_STEP}'"]
    return "\n".join(lines)


def without_particulars(output):
    """Its lines, less what differs from run to run: numbers, hashes, column widths, and how far a job had got."""
    output = re.sub(r"^(\w+ running): .*\n(?=\1|\w+ completed)", "", output, flags=re.MULTILINE)
    return {" ".join(re.sub(r"[0-9a-f]{12,}|[0-9]+(\.[0-9]+)?", "0", line).split()) for line in output.splitlines()}


@pytest.mark.slow
@pytest.mark.parametrize("guide", GUIDES, ids=lambda path: path.stem)
def test_a_guide_prints_what_it_shows(guide, tmp_path, pytestconfig):
    page = guide.read_text()
    for name, content in FILE.findall(page):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(content)
    printed = in_a_shell(script_of(page), tmp_path, PEERFOLD_USER="me").replace(str(tmp_path), "~")
    outputs = printed.split(END_OF_STEP)[:-1]
    if pytestconfig.getoption("--rewrite"):
        unused = iter(outputs)
        page = STEP.sub(lambda step: (f"$ {step[1]}\n" if step[1] else step[0]) + next(unused), page)
        guide.write_text(page)
    for (command, shown, _), output in zip(STEP.findall(page), outputs, strict=True):
        assert without_particulars(shown) <= without_particulars(output), command
