import pytest

from peerfold.replica.language.job_spec import JOB
from peerfold.replica.language.schema import Invalid
from peerfold.replica.language.units import format_duration, parse_duration, parse_quantity

from support.scenario import task


def deep(levels):
    return {"x": deep(levels - 1)} if levels else 1


@pytest.mark.parametrize(
    ("tasks", "fields", "message"),
    [
        ([task("a", after=["c"]), task("b", after=["a"]), task("c", after=["b"])], {},
         "tasks[0].after: the tasks form a cycle: a after c after b after a"),
        ([task("a", after=["b"]), task("b", after=["b"])], {}, "tasks[1].after: the tasks form a cycle: b after b"),
        ([task("read"), task("b", after=["raed"])], {},
         "tasks[1].after: no task is named 'raed'; did you mean 'read'?"),
        ([task("a"), task("a")], {}, "tasks[1].name: two tasks are named 'a'"),
        ([task(max_pears=2)], {}, "tasks[0]: unknown key 'max_pears'; did you mean 'max_peers'?"),
        ([task(min_peers=3, max_peers=2)], {}, "tasks[0].min_peers: 3 is above max_peers, 2"),
        ([task(peers=2, max_peers=2)], {}, "tasks[0].peers: sets both bounds"),
        ([task(peers="2")], {}, "tasks[0].peers: expected a whole number, not '2'"),
        ([task(peers=True)], {}, "tasks[0].peers: expected a whole number, not True"),
        ([task(min_available=1)], {}, "tasks[0].min_available: needs a fixed number of shards; set peers"),
        ([task(peers=2, min_available=3)], {}, "tasks[0].min_available: 3 is above peers, 2"),
        ([task(peers=100_001, min_available=3)], {}, "tasks[0].peers: must be at most 100,000"),
        ([task(peers=2, min_available=1)], {"restart": "job"}, "tasks: 't' has min_available, but a job with restart"),
        ([task(per_node=True, peers=2)], {}, "tasks[0].per_node: lets the nodes decide the size"),
        ([task(per_node=True)], {"task_scheduler": "colocated"}, "tasks: 't' has per_node, which a colocated"),
        ([task(ports=["web-ui", "Web_UI"])], {}, "tasks[0].ports[1]: two ports would both be PEERFOLD_PORT_WEB_UI"),
        ([task(ports=["8080"])], {}, "tasks[0].ports[0]: '8080' is no name for a port"),
        ([task(check={"http": "/"})], {}, "tasks[0].check: needs a port to ask"),
        ([task(ports=["a"], check={"http": "/", "tcp": True})], {}, "tasks[0].check: needs exactly one of"),
        ([task(ports=["a"], check={"http": "http://host/"})], {}, "tasks[0].check.http: 'http://host/' is no path"),
        ([task(ports=["a"], check={"http": "/\r\nHost: b"})], {}, "tasks[0].check.http: "),
        ([task(ports=["http"], check={"tcp": True, "port": "htp"})], {},
         "tasks[0].check.port: the task has no port 'htp'; did you mean 'http'?"),
        ([task(ports=["http"], env={"A": "${{port.htp}}"})], {},
         "tasks: 't' has ${{port.htp}}, but 't' has no such port; did you mean 'http'?"),
        ([task("a", ports=["p"], env={"B": "${{b.port.p}}"}), task("b", ports=["p"], env={"A": "${{a.port.p}}"})], {},
         "tasks: a names a port of b names a port of a; a restart changes"),
        ([task(memory_limit=512)], {}, "tasks[0].memory_limit: 512 is under 1Mi"),
        ([task(memory_limit=0)], {}, "tasks[0].memory_limit: must be at least 1Mi"),
        ([task()], {"stop_signal": "SIGKILL"}, "stop_signal: 'SIGKILL' is no option"),
        ([task()], {"canary": 1, "update": "stop-all"}, "canary: needs a rolling update"),
        ([task(flux="kill")], {"auto_revert": True}, "auto_revert: would come too late"),
        ([task(peers=0)], {}, "tasks[0].peers: must be at least 1"),
        ([task(command="python x.py")], {}, "tasks[0].command: expected a list, not 'python x.py'"),
        ([task(command=["sleep", 5])], {}, "tasks[0].command[1]: expected text, not 5; put it in quotes"),
        ([task(command=["a\0b"])], {}, "tasks[0].command[0]: 'a\\x00b' has a character"),
        ([task(function="app:f")], {}, "tasks[0]: needs either a command or a function, not both"),
        ([{"name": "t", "function": "app.f"}], {}, "tasks[0].function: 'app.f' is not of the form module:name"),
        ([task(flux="recover")], {}, "tasks[0].flux: recover needs a fixed number of peers"),
        ([task("a/b")], {}, "tasks[0].name: 'a/b' is no name"),
        ([task("..")], {}, "tasks[0].name: '..' is no name"),
        ([task("n" * 129)], {}, "tasks[0].name: is over 128 characters long"),
        ([task(params=deep(40))], {}, "tasks[0].params: nests over 32 deep"),
        ([task(params={"x": float("nan")})], {}, "tasks[0].params: nan is not text, a finite number"),
        ([task(resources={"gpu": 1.5})], {}, "tasks[0].resources.gpu: must be a fraction of one GPU"),
        ([task(resources={"memory": 512})], {}, "tasks[0].resources.memory: 512 is under 1Mi"),
        ([task(resources={"disk": "1Ei"})], {}, "tasks[0].resources.disk: 1Ei is too large"),
        ([], {}, "tasks: must not be empty"),
        ([task(f"t{i}") for i in range(257)], {}, "tasks: has over 256 items"),
        ([task(f"t{i}", tags=[f"t{i}"]) for i in range(33)], {}, "tasks: at most 32 may be tasks that can grow"),
        ([task()], {"grace": 5}, "grace: 5 is no duration"),
        ([task()], {"task_scheduler": "collocated"},
         "task_scheduler: 'collocated' is no option; did you mean 'colocated'?"),
        ([task()], {"task_scheduler": "percentage"}, "tasks: the percentage task scheduler needs a percentage for 't'"),
        ([task("a", percentage=60), task("b", percentage=41)], {"task_scheduler": "percentage"},
         "tasks: the percentages total 101"),
        ([task("a", min_peers=3), task("b", max_peers=2)], {"task_scheduler": "colocated"},
         "tasks: colocated tasks have equal counts, but 'a' needs 3 and 'b' allows 2"),
    ],
)  # fmt: skip
def test_a_bad_job_is_refused_with_its_field(tasks, fields, message):
    with pytest.raises(Invalid) as refusal:
        JOB.read({"id": "job", "tasks": tasks, **fields})
    assert str(refusal.value).startswith(message)


def test_tasks_are_put_in_topological_order_with_ties_as_listed():
    tasks = [task("write", after=["count"]), task("other"), task("count", after=["read"]), task("read")]
    assert [each.name for each in JOB.read({"id": "j", "tasks": tasks}).tasks] == ["other", "read", "count", "write"]


@pytest.mark.parametrize(
    ("resource", "written", "request_", "capacity"),
    [
        ("cpu", "500m", 500, 500),
        ("cpu", 2, 2000, 2000),
        ("gpu", 0.3, 300, 300),
        ("cpu", "1e3", 1_000_000, 1_000_000),
        ("memory", "1.5Gi", 1536, 1536),
        ("memory", "2G", 1908, 1907),
        ("memory", 2**30, 1024, 1024),
    ],
)
def test_quantities_are_exact_and_round_against_overcommitting(resource, written, request_, capacity):
    assert [parse_quantity(resource, written, round_up=up) for up in (True, False)] == [request_, capacity]


@pytest.mark.parametrize(
    ("written", "milliseconds"), [("1500ms", 1500), ("1.5s", 1500), ("1h30m", 5_400_000), ("0s", 0)]
)
def test_durations(written, milliseconds):
    assert parse_duration(written) == parse_duration(format_duration(milliseconds)) == milliseconds


def test_text_that_only_looks_like_a_placeholder_is_accepted_as_it_was_before_there_were_any():
    texts = [
        "${{port.http}}",
        "${{ matrix.os }}",
        "${{nobody.address}}",
        "${{a.b.port.x}}",
        "${{}}",
        "${{a.b.address}}",
    ]
    job = JOB.read({"id": "old", "tasks": [task("a.b", command=texts)]})
    assert job.references == {"a.b": {"a.b.address": ("a.b", None)}}
