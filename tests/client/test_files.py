import json

import pytest
from hypothesis import given

import peerfold
from peerfold.client.files import load
from peerfold.client.jsonl import from_tables, to_line
from peerfold.replica.language.job_spec import JOB
from peerfold.strategies import command_sequences

TOML = 'id = "café"\n[[tasks]]\nname = "t"\ncommand = ["true"]\npeers = 2\n'
YAML = 'id: café\ntasks:\n  - name: t\n    command: ["true"]\n    peers: 2\n'
JSON = '{"id": "café", "tasks": [{"name": "t", "command": ["true"], "peers": 2}]}'


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize(("name", "text"), [("job.toml", TOML), ("job.YAML", YAML), ("job.json", JSON)])
def test_each_format_gives_the_same_job(tmp_path, name, text, encoding):
    (tmp_path / name).write_bytes(text.replace("\n", "\r\n").encode(encoding))
    job = load(tmp_path / name, JOB)
    assert (job.id, job.tasks[0].command, job.tasks[0].low, job.tasks[0].high) == ("café", ("true",), 2, 2)


@pytest.mark.parametrize(
    ("name", "content", "problem"),
    [
        ("job.toml", TOML.replace("peers", "pears"), "tasks[0]: unknown key 'pears'; did you mean 'peers'?"),
        ("job.toml", TOML + TOML.partition("\n")[2], "tasks[1].name: two tasks are named 't'"),
        ("job.toml", TOML + 'after = ["t"]', "tasks[0].after: the tasks form a cycle: t after t"),
        ("job.toml", "id = ", "not valid TOML: Invalid value"),
        ("job.yaml", YAML + "    peers: 3", "not valid YAML: the key 'peers' is given twice"),
        ("job.yaml", "id: !!python/object/apply:os.getpid []", "not valid YAML: could not determine a constructor"),
        ("job.yaml", "", "expected a table of keys and values"),
        ("job.json", '{"id": 1, "id": 2}', "not valid JSON: the key 'id' is given twice"),
        ("job.json", JSON.encode("latin-1"), "not UTF-8 text"),
        ("job.txt", TOML, "the file's name must end in .toml"),
        ("missing.toml", None, "No such file"),
    ],
)
def test_a_bad_file_is_named_with_its_fault(tmp_path, name, content, problem):
    if content is not None:
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    with pytest.raises(peerfold.InvalidFile) as refusal:
        load(tmp_path / name, JOB)
    assert str(refusal.value).startswith(f"{tmp_path / name}: {problem}")


def test_in_a_readable_log_a_bad_line_is_a_rejected_step_and_time_repeats(tmp_path):
    lines = [
        '{"command": "tick", "time": 5}',
        "",
        "{oops",
        "[1]",
        '{"command": "tick", "time": "soon"}',
        '{"command": "tick"}',
    ]
    (tmp_path / "log.jsonl").write_text("\n".join(lines))
    steps = list(peerfold.replay(tmp_path / "log.jsonl"))
    assert [(step.replica.offset, step.replica.time) for step in steps] == [(offset, 5) for offset in range(5)]
    assert [step.rejected and step.rejected[:24] for step in steps] == [
        None, "line 3 is not valid JSON", "expected a table of keys", "time: expected a whole n", None,
    ]  # fmt: skip


def test_a_dict_that_cannot_be_an_entry_is_a_rejected_step():
    [step] = peerfold.replay([{"command": "join", "node": {"a set"}, "peers": 2**70}])
    assert step.rejected.startswith("cannot be written as an entry")


@given(command_sequences(max_size=20))
def test_an_export_gives_every_entry_back_byte_for_byte(commands):
    entries = [entry for entry, _ in from_tables(commands)]
    assert [again for again, _ in from_tables(json.loads(to_line(entry)) for entry in entries)] == entries
