import json

import pytest
from hypothesis import given, settings

import peerfold
from peerfold.client.files.jsonl import from_file, from_tables, to_line
from peerfold.strategies import command_sequences

from support.cluster import cli

CLEAN = """\
{"command": "configure", "job_scheduler": "greedy", "half_life": "90m", "time": 5}
{"command": "join", "node": "nœud", "peers": 4, "resources": {"memory": "512Mi", "gpu": 1}}
{"command": "submit", "job": {"id": "1.10", "placement": "tightly-pack", "tasks": [{"name": "t", "command": ["x"]}]}}
"""
TYPED = """\

{"Command": "Configure", "job-scheduler": "GREEDY", "half-life": "1h 30m", "Time": "5"}
{"command": "JOIN", "node": "nœud", "peers": "4", "resources": {"Memory": "512MiB", "GPUs": 1.0}}

{"command": "submit", "job": {"id": 1.10, "placement": "Tightly_Pack", "tasks": {"name": "t", "command": "x"}}}
"""


def outcomes(path):
    return [(step.rejected, step.replica.time, step.replica.digest) for step in peerfold.replay(path)]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_log_as_someone_has_typed_it_replays_as_the_clean_one(tmp_path, encoding):
    (path := tmp_path / "a bug report.JSONL").write_bytes(TYPED.replace("\n", "\r\n").encode(encoding))
    assert outcomes(path) == outcomes(map(json.loads, CLEAN.splitlines()))
    assert [rejected for rejected, _, _ in outcomes(path)] == [None] * 3


def test_a_bad_line_is_a_rejected_step_that_names_it_and_time_repeats(tmp_path):
    lines = ['{"command": "tick", "time": 5}', "", "{oops", "[1]", '{"command": "tick", "time": "soon"}']
    lines += ['{"command":\xa0"tick"}', '{"command": "tick"}', '{"command": "kill", "jbo": "a", "time": 9}']
    (path := tmp_path / "log.jsonl").write_text("\n".join(lines))
    assert [(rejected, time) for rejected, time, _ in outcomes(path)] == [
        (None, 5),
        ("line 3 is not valid JSON: Expecting property name enclosed in double quotes", 5),
        ("line 4: expected a table of keys and values, not a list", 5),
        ("line 5: time: expected a whole number, not 'soon'", 5),
        ("line 6 is not valid JSON: Expecting value; it has a no-break space; type an ordinary one", 5),
        (None, 5),
        ("line 8: unknown key 'jbo'; did you mean 'job'?", 9),
    ]
    assert "offset 6 was rejected: line 8" in cli("status", "--log", path).stderr


def test_a_dict_is_taken_as_strictly_as_the_log_would_take_it():
    unwritable, loose = {"command": "join", "node": {"a set"}}, {"command": "join", "node": "n1", "peers": "4"}
    first, second = peerfold.replay([unwritable, loose])
    assert first.rejected.startswith("cannot be written as an entry")
    assert second.rejected == "peers: expected a whole number, not '4'"


def test_an_entry_that_was_rejected_for_its_spelling_is_rejected_in_its_export_too(tmp_path):
    [(entry, _)] = from_tables([{"command": "join", "node": "n1", "peers": "4"}])
    (path := tmp_path / "log.jsonl").write_text(to_line(entry))
    assert [step.rejected for step in peerfold.replay(path)] == ["peers: expected a whole number, not '4'"]


@settings(max_examples=20)
@given(command_sequences(max_size=20))
def test_an_export_gives_every_entry_back_byte_for_byte(tmp_path_factory, commands):
    entries = [entry for entry, _ in from_tables(commands)]
    (path := tmp_path_factory.mktemp("export") / "log.jsonl").write_text("\n".join(map(to_line, entries)))
    assert [again for again, _ in from_file(path)] == entries
