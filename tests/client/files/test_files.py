"""A file as people save it gives what the clean one does, or a message that names the cause."""

import json
import tomllib
from pathlib import Path

import pytest
import yaml
from hypothesis import given

import peerfold
from peerfold.client.files import spelling
from peerfold.client.files.specs import read_job, read_reservation, read_settings
from peerfold.replica.language.job_spec import JOB
from peerfold.strategies import jobs

EXAMPLES = Path(__file__).parents[3] / "examples"
TOML = 'id = "café"\n[[tasks]]\nname = "t"\ncommand = ["true"]\npeers = 2\n'
YAML = "id: café\ntasks:\n  - name: t\n    command: [true]\n    peers: 2\n"
JSON = '{"id": "café", "tasks": [{"name": "t", "command": ["true"], "peers": 2}]}'
STAGE = '[[stages]]\ncount = 2\nduration = "1h"\n'


@pytest.fixture
def saved(tmp_path):
    def save(name, content):
        (folder := tmp_path / "My Jobs (é)").mkdir(exist_ok=True)
        (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return folder / name

    return save


def with_line(suffix, line):
    return f"job.{suffix}", TOML + line if suffix == "toml" else f"{YAML}    {line}"


def refusal(read, path):
    with pytest.raises(peerfold.InvalidFile) as caught:
        read(path)
    assert str(caught.value).startswith(f"{path}: ")
    return str(caught.value).removeprefix(f"{path}: ")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r", " \n\n"])
@pytest.mark.parametrize(("name", "text"), [("job.toml", TOML), ("a job.YAML", YAML), ("job.json", JSON)])
def test_each_format_gives_the_same_job_however_it_is_saved(saved, name, text, newline, encoding):
    job = read_job(saved(name, f"\n{text}\n".replace("\n", newline).encode(encoding)))
    assert JOB.write(job) == json.loads(JSON)


@pytest.mark.parametrize("path", sorted(EXAMPLES.glob("*/*.toml")), ids=lambda path: f"{path.parent.name}/{path.stem}")
def test_each_example_means_the_same_in_yaml_and_json(saved, path, monkeypatch):
    monkeypatch.setattr("time.time_ns", lambda: 1_900_000_000 * 10**9)
    table = tomllib.loads(path.read_text())
    read = read_job if "tasks" in table else read_reservation if "stages" in table else read_settings
    assert read(saved("f.yaml", yaml.safe_dump(table))) == read(saved("f.json", json.dumps(table))) == read(path)


@pytest.mark.parametrize(
    ("field", "meant", "spellings"),
    [
        ("placement", "tightly-pack", ["tightly_pack", "Tightly-Pack", "TIGHTLY PACK", " tightlyPack "]),
        ("update", "stop-all", ["STOP_ALL"]),
        ("grace", "90s", ["90S", "1m30s", "1m 30s", "90 s", "1.5min", "90 seconds", "1M30S"]),
        ("time_limit", "90m", ["1h30m", "1H30M", "1 hour 30 minutes", "1.5h", "01:30:00"]),
        ("time_limit", "36h", ["1-12:00:00"]),
        ("grace", "0s", [0, "0"]),
        ("ready_after", "off", ["OFF", False]),
        ("preemptible", False, ["false", "No", "OFF"]),
        ("priority", -1000, ["-1000", " -1_000", "-1000.0"]),
        ("queue", "root.ml", ["ML", "Root.ML"]),
    ],
)
def test_a_value_may_be_spelt_in_other_ways(field, meant, spellings):
    for written in spellings:
        assert JOB.write(read_job(json.loads(JSON) | {field: written}))[field] == meant, written


@pytest.mark.parametrize(
    ("suffix", "line", "field", "meant"),
    [
        ("toml", 'resources = { memory = "512MiB", CPU = "500M" }', "resources", {"cpu": "0.5", "memory": "512Mi"}),
        ("toml", 'resources = { Memory = "2 gib", gpus = 0.50 }', "resources", {"gpu": "0.5", "memory": "2Gi"}),
        ("toml", 'resources = { mem = "2G", disk = "3kB" }', "resources", {"disk": "3000", "memory": "1908Mi"}),
        ("yaml", "resources: {memory: 2gb, cpu: 1.50}", "resources", {"cpu": "1.5", "memory": "1908Mi"}),
        ("toml", 'Group-By = "Word"', "group_by", "Word"),
        ("yaml", "groupBy: no", "group_by", "no"),
        ("toml", "env = { V = 1.10, PORT = 80, DEBUG = true }", "env", {"DEBUG": "true", "PORT": "80", "V": "1.10"}),
        ("yaml", "env: {V: 1.10, NO: no, ZIP: 01234, AT: 1:30, DAY: 2031-03-09}", "env",
         {"AT": "1:30", "DAY": "2031-03-09", "NO": "no", "V": "1.10", "ZIP": "01234"}),
        ("yaml", "tags: [no, on, 1.10, 1e3]", "tags", ["1.10", "1e3", "no", "on"]),
        ("yaml", "tags: ssd", "tags", ["ssd"]),
        ("yaml", "percentage: 010", "percentage", 10),
        ("toml", "percentage = 10.0", "percentage", 10),
        ("toml", "params = { Max-Rate = 1.10 }", "params", {"Max-Rate": 1.1}),
        ("yaml", "params: {lr: 1e-3, on: True, n: [0, -2.0, '1.10'], v: 1.2.3, day: 2031-03-09, x: ~}", "params",
         {"lr": 0.001, "on": True, "n": [0, -2.0, "1.10"], "v": "1.2.3", "day": "2031-03-09", "x": None}),
        ("yaml", "<<: {cwd: /srv/my app}", "cwd", "/srv/my app"),
        ("yaml", "params: {a: &a {x: 1, y: 1}, b: {c: &c {<<: *a, x: 2}}, d: {<<: [{y: 3}, *c], z: 4}}", "params",
         {"a": {"x": 1, "y": 1}, "b": {"c": {"x": 2, "y": 1}}, "d": {"x": 2, "y": 3, "z": 4}}),
        ("yaml", "params: {a: !!str 123, b: !!str no, c: !!int '4', '<<': 5}", "params",
         {"a": "123", "b": "no", "c": 4, "<<": 5}),
        ("yaml", "params: {urls: [http://h/a?b=1, h:80]}", "params", {"urls": ["http://h/a?b=1", "h:80"]}),
        ("yaml", "env: {EMPTY: , HOME: ~, discovery.type: single-node}", "env",
         {"EMPTY": "", "HOME": "~", "discovery.type": "single-node"}),
        ("yaml", "resources: {nvidia.com/gpu: 2}", "resources", {"gpu": "2"}),
        ("toml", "env = { MODE = 0o755, MASK = 0xFF, N = 1_000, UP = +1 }", "env",
         {"MASK": "0xFF", "MODE": "0o755", "N": "1_000", "UP": "+1"}),
        ("toml", "params = { mode = 0o755, big = 1_000, on = true }", "params", {"mode": 493, "big": 1000, "on": True}),
        ("toml", "percentage = 0x10", "percentage", 16),
        ("toml", "params = { day = 2031-03-09, at = [07:30:00, 2031-03-09T07:30:00Z] }", "params",
         {"day": "2031-03-09", "at": ["07:30:00", "2031-03-09T07:30:00Z"]}),
        ("toml", "resources = {\n  cpu = 1,\n  gpu = 1,\n}", "resources", {"cpu": "1", "gpu": "1"}),
        ("toml", "params.a.x = 1\ncwd = '/'\nparams.a.y = [false]", "params", {"a": {"x": 1, "y": [False]}}),
    ],
)  # fmt: skip
def test_the_field_decides_what_a_word_means(saved, suffix, line, field, meant):
    assert JOB.write(read_job(saved(*with_line(suffix, line))))["tasks"][0][field] == meant


@pytest.mark.parametrize(
    ("suffix", "line", "problem"),
    [
        ("toml", "pears = 2", "tasks[0]: unknown key 'pears'; did you mean 'peers'?"),
        ("yaml", "resorces:", "tasks[0]: unknown key 'resorces'; did you mean 'resources'?"),
        ("toml", "max_unavailable = 2", "tasks[0]: max_unavailable belongs one level up (in TOML, above the"),
        ("toml", "Peers = 3", "tasks[0]: the key 'peers' is given twice, once as 'Peers'"),
        ("toml", "resources = { gpu = 1, GPU = 2 }", "tasks[0].resources: the key 'gpu' is given twice"),
        ("toml", 'resources = { memory = "512m" }', "tasks[0].resources.memory: 512m is under 1Mi"),
        ("toml", 'resources = { cpu = "1,5" }', "tasks[0].resources.cpu: '1,5' is no quantity"),
        ("toml", 'resources = { cpu = "2G" }', "tasks[0].resources.cpu: 2G is too large for cpu"),
        ("toml", "percentage = 1.5", "tasks[0].percentage: expected a whole number, not 1.5"),
        ("toml", 'tags = "ssd, eu"', "tasks[0].tags: expected a list, not 'ssd, eu'"),
        ("toml", 'after = ["t"]', "tasks[0].after: the tasks form a cycle: t after t"),
        ("toml", "cwd\xa0= '/'", "line 6 has a no-break space"),
        ("toml", "cwd = \u201c/\u201d", "line 6 has a curly quote"),
        ("yaml", "cwd: \u201c/\u201d", "line 6 has a curly quote"),
        ("yaml", "cwd: /\xa0", "line 6 has a no-break space"),
        ("yaml", "cwd:\xa0/", "line 6 has a no-break space"),
        ("yaml", "peers: 3", "not valid YAML: the key 'peers' is given twice"),
        ("yaml", "cwd: !!python/object/apply:os.getpid []", "the tag !!python/object/apply:os.getpid at line 6"),
        ("yaml", "cwd: {{ home }}", "a key near line 6 is a table or a list; put text with braces in quotes"),
        ("yaml", "params: {<<: {a: 1}, b: 1, b: 2}", "not valid YAML: the key 'b' is given twice"),
        ("yaml", "params: {<<: 3}", "<< takes a table or a list of tables, near line 6"),
        ("yaml", "tags: [a, --port=${{port.http}}]", "put text that has a placeholder in quotes"),
        ("yaml", "env: {A=B: c}", "tasks[0].env: 'A=B' is no name for a variable"),
        ("yaml", "resources: {gpus: 1, nvidia.com/gpu: 1}", "the key 'gpu' is given twice"),
        ("yaml", "x-note: 1", "tasks[0]: unknown key 'x-note'"),
        ("yaml", "replicas: 3", "tasks[0]: unknown key 'replicas'; here it is called 'peers'"),
        ("yaml", "readinessProbe: {}", "here it is called 'check'"),
        ("yaml", "time: 1h", "here it is called 'time_limit', and belongs one level up"),
        ("yaml", "image: redis", "a task runs a `command` or a `function`, and no container"),
        ("yaml", "parts: 3", "did you mean 'ports'?"),
        ("yaml", "pools: 3", "tasks[0]: unknown key 'pools'; expected one of after, check, command,"),
        ("toml", "peers = 3", 'not valid TOML: Key "peers" already exists'),
        ("yaml", "params: {country: NO}", "tasks[0].params.country: NO could be text or not: put it in quotes"),
        ("yaml", "params: {versions: [1.10]}", "tasks[0].params.versions[0]: 1.10 could be text or a number"),
        ("yaml", "params: {mode: 0755}", "tasks[0].params.mode: 0755 could be text or a number"),
        ("yaml", "params: &p {again: *p}", "a table or a list contains itself"),
    ],
)
def test_a_line_that_is_wrong_or_unclear_is_refused_with_its_cause(saved, suffix, line, problem):
    assert problem in refusal(read_job, saved(*with_line(suffix, line)))


@pytest.mark.parametrize(
    ("read", "name", "content", "problem"),
    [
        (read_job, "job.toml", "id = ", "not valid TOML: Unexpected character: '\\n' at line 1"),
        (read_job, "job.toml", "peers = 2\n" + TOML, "peers belongs in one of the tasks"),
        (read_job, "job.toml", 'time_limit = "1M"\n' + TOML, "time_limit: 1M could be minutes or months"),
        (read_job, "job.toml", 'time_limit = "10:00"\n' + TOML, "time_limit: '10:00' is no duration"),
        (read_job, "job.toml", "grace = 90\n" + TOML, "grace: 90 is no duration: give a number and a unit"),
        (read_job, "job.yaml", YAML + "\xa0\xa0\xa0\xa0percentage: 5", "line 6 has a no-break space"),
        (read_job, "job.yaml", f"{YAML}---\n{YAML}", "it has 2 documents, with --- between them; put each in a file"),
        (read_job, "job.yaml", f"%YAML 1.9\n---\n{YAML}", "not valid YAML"),
        (read_job, "job.yaml", "[" * 5000, "its tables and lists nest too deep"),
        (read_job, "job.yaml", f"name: a\n{YAML}", "unknown key 'name'; here it is called 'id'"),
        (read_job, "job.yaml", f"replicas: 2\n{YAML}", "here it is called 'peers', and belongs in one of the tasks"),
        (read_job, "job.yaml", f"scheduler: a\n{YAML}", "did you mean 'schedule'?"),
        (read_job, "job.json", '{"id": 1, "id": 2}', "not valid JSON: the key 'id' is given twice"),
        (read_job, "job.json", JSON.encode("latin-1"), "not UTF-8 text"),
        (read_job, "job.json", JSON.encode("utf-16-le"), "not UTF-8 text"),
        (read_job, "job.yaml", YAML.replace("id: ", "id:\xa0"), "line 1 has a no-break space"),
        (read_job, "job.toml", f"```toml\n{TOML}```", "line 1 has the fence of a block of Markdown"),
        (read_job, "job.json", f"// mine\n{JSON}", "JSON has no comments: line 1"),
        (read_job, "job.json", JSON.replace("2}", "2,\n}"), "comma"),
        (read_job, "job.txt", TOML, "the file's name must end in .toml"),
        (read_settings, "queues.toml", "# to do\n", "the file has nothing in it"),
        (read_settings, "queues.json", "", "the file has nothing in it"),
        (read_settings, "queues.yaml", "queues:\n", "no setting has a value"),
        (read_settings, "queues.toml", 'user = "ada"', "unknown key 'user'"),
        (read_settings, "queues.toml", '[[queue]]\nname = "root.a"', "unknown key 'queue'; did you mean 'queues'?"),
        (
            read_reservation,
            "r.toml",
            f'id = "r"\ndeadline = "03/09/2031"\n{STAGE}',
            "deadline: '03/09/2031' is no time",
        ),
        (read_reservation, "r.toml", f'id = "r"\ndeadline = 2031-03-09T08:00:00\n{STAGE}', "names no time zone"),
    ],
)
def test_a_bad_file_is_named_with_its_fault(saved, read, name, content, problem):
    assert problem in refusal(read, saved(name, content))


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("job.yaml", f"---\n{YAML}---\n"),
        ("job.yaml", f"---\n# nothing yet\n---\n{YAML}...\n"),
        ("job.yaml", "x-base: &base {command: [true], peers: 2}\nid: café\ntasks: [{<<: *base, name: t}]"),
        ("job.toml", f'x-owner = "ops"\n{TOML}'),
    ],
)
def test_empty_documents_and_keys_of_the_authors_own_are_passed_over(saved, name, text):
    assert JOB.write(read_job(saved(name, text))) == json.loads(JSON)


@pytest.mark.parametrize("form", ["[{}]", "{{<<: [{}]}}"], ids=["lists", "merges"])
def test_aliases_that_stand_for_billions_of_values_are_refused(saved, form):
    levels = [f"x-{level}: &a{level} " + form.format(", ".join([f"*a{level - 1}"] * 10)) for level in range(1, 12)]
    text = "\n".join(["x-0: &a0 {a: 1}", *levels, YAML])
    assert refusal(read_job, saved("job.yaml", text)) == "it has over 524,288 values, with its aliases filled in"


def test_a_variable_that_no_shell_could_set_needs_the_second_rules():
    job = json.loads(JSON)
    job["tasks"][0]["env"] = {"discovery.type": "single-node"}
    submit = {"command": "submit", "job": job}
    commands = [submit, {"command": "upgrade", "rules": 2}, submit]
    before, _, after = (step.rejected for step in peerfold.replay(commands))
    assert "discovery.type: such a name needs rules version 2" in before
    assert after is None


def test_a_missing_file_is_named(tmp_path):
    assert refusal(read_job, tmp_path / "job.toml") == "No such file or directory"


def test_queues_and_reservations_are_read_by_the_same_rules(saved):
    settings = "Hold-After: OFF\nhalf-life: 1H\nqueues:\n  name: root.no\n  Guaranteed: {GPU: 2, memory: 1TiB}\n"
    clean = {"name": "root.no", "guaranteed": {"gpu": 2, "memory": "1Ti"}}
    assert read_settings(saved("q.yml", settings)) == read_settings(
        {"hold_after": "off", "half_life": "60m", "queues": [clean]}
    )
    written = "id: 1.10\narrival: 2031-03-09 08:00 UTC\ndeadline: 2031-03-09t12:00:00+01:00\norder: Order_No_Gap\n"
    found = read_reservation(saved("r.yaml", written + "stages: [{count: '2', duration: 1h30m}]"))
    assert (found.id, found.arrival, found.deadline - found.arrival) == ("1.10", 1_930_809_600_000, 3 * 3_600_000)
    assert (found.order, found.stages[0].count, found.stages[0].duration) == ("order-no-gap", 2, 5_400_000)


@given(jobs())
def test_leniency_changes_the_meaning_of_no_valid_job(job):
    def outcome(read):
        try:
            return read(job)
        except peerfold.Invalid as invalid:
            return str(invalid)

    assert outcome(lambda job: spelling.read(JOB, job)) == outcome(JOB.read)


BATCH = {
    "toml": """id = "7"\nschedule = "*/5 1 * * *"\ntime_zone = "Europe/Oslo"\non_overlap = "replace"
[[tasks]]\nname = "t"\ncommand = ["true"]\nitems = 1_000\nonly_items = "17-20, 3"\ndistributed = false""",
    "yaml": """id: 7\nschedule: "*/5 1 * * *"\ntime-zone: Europe/Oslo\non-overlap: Replace
tasks:\n- {name: t, command: [true], items: 1_000, only-items: "3,17-20", distributed: no}""",
    "json": """{"id": "7", "schedule": "*/5 1 * * *", "timeZone": "Europe/Oslo", "onOverlap": "replace",
"tasks": [{"name": "t", "command": ["true"], "items": 1000.0, "onlyItems": "3,17-19,20"}]}""",
}
LIMITS = {
    "toml": 'admins = "ann,bob ops"\n[[queues]]\nname = "root.a"\nmax_per_user = { gpu = 0.5 }\nmax_time_limit = "1d"',
    "yaml": "admins: ann,bob ops\nqueues:\n- {name: root.a, max-per-user: {GPUs: 0.5}, max-time-limit: 24 hours}",
    "json": """{"admins": "ann,bob ops",
"queues": {"name": "root.a", "maxPerUser": {"gpu": "500m"}, "maxTimeLimit": "1d"}}""",
}


@pytest.mark.parametrize(("read", "texts"), [(read_job, BATCH), (read_settings, LIMITS)], ids=["job", "settings"])
def test_the_fields_of_batch_work_read_alike_in_each_format(saved, read, texts):
    toml, *others = (read(saved(f"batch.{suffix}", text)) for suffix, text in texts.items())
    assert others == [toml, toml]


@pytest.mark.parametrize(
    ("suffix", "line", "ranges"),
    [
        ("yaml", "only_items: 3,17-20", ((3, 4), (17, 21))),
        ("yaml", "only_items: 010", ((10, 11),)),
        ("yaml", "only_items: [3, 17-20]", ((3, 4), (17, 21))),
        ("toml", 'only_items = [3, "17-20"]', ((3, 4), (17, 21))),
        ("toml", "only_items = 3", ((3, 4),)),
    ],
)
def test_items_may_be_chosen_by_text_a_number_or_a_list(saved, suffix, line, ranges):
    items = "items = 50\n" if suffix == "toml" else "items: 50\n    "
    assert read_job(saved(*with_line(suffix, items + line))).tasks[0].only_items == ranges


@pytest.mark.parametrize("schedule", ["*/5 * * * *", "@daily"])
def test_a_schedule_that_yaml_trips_over_gets_the_advice_to_quote_it(saved, schedule):
    assert "put the schedule in quotes" in refusal(read_job, saved("job.yaml", f"schedule: {schedule}\n{YAML}"))
