"""What the commands say about crashes, doubts and surprises. The nodes are only described, so nothing runs."""

import json
from contextlib import closing

import pytest

import peerfold
from peerfold.client.history.trim import trim
from peerfold.log.address import open_log
from peerfold.replica.language.entry import pack

from support.histories import at, hour, submit, written
from support.in_process import typed
from support.scenario import task

SECOND = 1 / 3600
SLOT = {"job": "web", "task": "t", "slot": 0}


def crashes(count, **job):
    """Slot 0 of two crashes so many times on n1. Slot 1 never starts."""
    log = [at(0, "configure", rules=2), at(0, "join", node="n1", peers=2), submit(0, "ann", "web", peers=2, job=job)]
    for _ in range(count):
        log.append(at(0, "claim", node="n1", slots=[SLOT]))
        log.append(at(0, "release", node="n1", slots=[SLOT | {"token": len(log) - 1, "exit": 1}]))
    return log


def ready_again(log):
    claim = at(0, "claim", node="n1", slots=[SLOT])
    return [*log, claim, at(0, "ready", node="n1", slots=[SLOT | {"token": len(log)}])]


def status(folder, log, *job):
    return typed("status", *job, "--log", written(folder, log)).stdout


@pytest.mark.parametrize("job", [[], ["web"]], ids=str)
def test_a_crash_is_pointed_out_until_the_slot_has_recovered(tmp_path, job):
    advice = "1 slot crashed: see `peerfold logs web/t/0`, with --previous once it has restarted"
    assert advice in status(tmp_path, crashes(1), *job)
    assert "crashed" not in status(tmp_path, ready_again(crashes(1)), *job)
    looping = ready_again(crashes(2))
    assert f"{advice}; t/0 has crashed 2 times in a row" in status(tmp_path, looping, *job)
    assert "crashed" not in status(tmp_path, [*looping, at(61 * SECOND, "tick")], *job)


def test_the_node_of_a_crash_is_named_only_while_it_is_known(tmp_path):
    assert status(tmp_path, crashes(1)).endswith("exited with status 1, on n1\n")
    assert status(tmp_path, ready_again(crashes(1))).endswith("exited with status 1\n")


@pytest.mark.parametrize("command", ["status", "status web", "explain web", "jobs"])
@pytest.mark.parametrize(("limit", "words"), [(0, ""), (1, ", and had used up its 1 restart")])
def test_a_job_that_has_no_restarts_left_says_so_plainly(tmp_path, command, limit, words):
    path = written(tmp_path, crashes(limit + 1, max_restarts=limit))
    assert f"web/t/0 exited with status 1{words}\n" in typed(*command.split(), "--log", path).stdout


@pytest.mark.parametrize("command", ["status", "nodes"])
def test_numbers_in_names_are_sorted_by_value(tmp_path, command):
    path = written(tmp_path, [at(0, "join", node=name, peers=1) for name in ("n10", "n2", "n1")])
    names = [word for word in typed(command, "--log", path).stdout.split() if word in ("n1", "n2", "n10")]
    assert names == ["n1", "n2", "n10"]


@pytest.mark.parametrize(
    ("seconds", "words"), [(1, "its lease is still running"), (9, "has been silent for longer than its lease of 5s")]
)
def test_who_tells_a_healthy_node_from_a_silent_one(tmp_path, seconds, words):
    log = [
        at(0, "join", node="n1", peers=1, process="p", lease="5s"),
        submit(0, "ann", "web", peers=1, job={"on_disconnect": "keep"}),
        at(0, "claim", node="n1", process="p", slots=[SLOT]),
        at(seconds * SECOND, "tick"),
    ]
    assert typed("who", "web/t/0", "--log", written(tmp_path, log)).stdout.endswith(f", and {words}\n")


def test_explain_names_the_job_that_would_take_part_of_the_new_nodes(tmp_path):
    jobs = [submit(0, "ann", name, peers=2) for name in ("runs", "first", "second")]
    path = written(tmp_path, [at(0, "join", node="n1", peers=2), *jobs])
    said = typed("explain", "second", "--log", path).stdout
    assert "2 more nodes like n1 joined, of which first would take a part\n" in said


@pytest.fixture
def log(tmp_path, monkeypatch):
    """Two nodes of two peers."""
    peerfold.init(path := tmp_path / "log.db")
    monkeypatch.setenv("PEERFOLD_LOG", str(path))
    with closing(open_log(path)) as opened:
        opened.append([pack({"command": "join", "node": name, "peers": 2}) for name in ("n1", "n2")])
        yield opened


@pytest.mark.parametrize(
    ("arguments", "asked"),
    [("who web/t/0 --at 1", "offset 1"), ("events --since 1", "offset 1"), (f"status --at {hour(0)}", "2023-11-15T")],
)
def test_a_trimmed_log_names_the_moment_that_was_asked_for(log, tmp_path, arguments, asked):
    trim(log, tmp_path / "archive")
    assert f"has been trimmed up to offset 2; for {asked}" in typed(*arguments.split(), status=1).stderr


def sent(command, folder, table):
    (path := folder / "file.json").write_text(json.dumps(table))
    return typed(command, path).stderr


@pytest.mark.parametrize(
    ("tasks", "words"),
    [
        ([task()], "task t will run a copy on every free peer of the cluster; set peers or max_peers"),
        ([task("a", peers=1), task(peers=1, after=["a"])], "task t will not wait for a"),
        ([task(peers=1, env={"CUDA_VISIBLE_DEVICES": "0"})], "which a node with GPUs overrides"),
        ([task(peers=3)], "would stop all of web; to keep the other slots running, set min_available in task t"),
        ([task(peers=1, env={"SHARD": "{{slot}}"})], "task t has {{slot}}, which is left as it is; write a placeh"),
        ([task(peers=1, command=["serve", "${PORT_http}"])], "task t has ${PORT_http}, which is left as it is"),
    ],
)
def test_a_surprise_is_pointed_out_until_the_job_is_deployed(log, tmp_path, tasks, words):
    job = {"id": "web", "tasks": tasks}
    for command in "plan", "submit":
        [warning] = sent(command, tmp_path, job).splitlines()
        assert warning.startswith("peerfold: warning: ") and words in warning
    assert sent("submit", tmp_path, job) == ""


@pytest.mark.parametrize(
    ("fields", "job"),
    [
        ({"peers": 2}, {}),
        ({"max_peers": 4}, {}),
        ({"per_node": True}, {}),
        ({"items": 9}, {}),
        ({"peers": 3, "min_available": 3}, {}),
        ({"peers": 3, "distributed": True}, {}),
        ({"peers": 3}, {"time_limit": "1h"}),
        ({"peers": 3}, {"restart": "job"}),
    ],
    ids=str,
)
def test_a_job_that_has_spare_room_or_says_what_it_wants_gets_no_warning(log, tmp_path, fields, job):
    assert sent("submit", tmp_path, {"id": "web", "tasks": [task(**fields)], **job}) == ""


@pytest.mark.parametrize(("guaranteed", "warns"), [(2, False), (3, True)])
def test_a_reservation_warns_if_guarantees_leave_it_no_room(log, tmp_path, guaranteed, warns):
    queues = [{"name": name, "guaranteed": {"peers": guaranteed}} for name in ("root.a", "root.a.b")]
    sent("configure", tmp_path, {"queues": queues})
    stage = {"count": 2, "gang": 2, "duration": "10m"}
    said = sent("reserve", tmp_path, {"id": "launch", "arrival": "+1h", "deadline": "+70m", "stages": [stage]})
    assert ("launch holds 2 peers, but the queues' guarantees leave 1 peer" in said) == warns


def test_under_rules_1_min_available_is_advised_with_the_upgrade(tmp_path, monkeypatch):
    monkeypatch.setenv("PEERFOLD_LOG", str(path := tmp_path / "log.db"))
    peerfold.init(path, rules=1)
    with closing(open_log(path)) as opened:
        opened.append([pack({"command": "join", "node": name, "peers": 2, "process": name}) for name in ("n1", "n2")])
    said = sent("plan", tmp_path, {"id": "web", "tasks": [task(peers=3)]})
    assert "run `peerfold upgrade` and set min_available" in said


def test_scaling_needs_no_task_if_there_is_only_one_and_warns_that_keys_remap(log, tmp_path):
    sent("submit", tmp_path, {"id": "web", "tasks": [task(peers=1)]})
    assert "warning: web/t goes from 1 to 2 slots, so keys" in typed("scale", "web", 2).stderr
    sent("submit", tmp_path, {"id": "two", "tasks": [task("a", peers=1), task("b", peers=1)]})
    assert "job two has 2 tasks; name one, as in two/a" in typed("scale", "two", 2, status=1).stderr


def test_a_node_given_as_a_job_leads_to_its_events(log):
    assert "`peerfold events --node n1` has its history" in typed("status", "n1", status=1).stderr


@pytest.mark.parametrize("job", [[], ["web"]], ids=str)
def test_a_lost_node_is_named_while_a_job_lacks_its_room(tmp_path, job):
    n1, n2 = (at(0, "join", node=name, peers=1) for name in ("n1", "n2"))
    log = [at(0, "configure", rules=2), n1, n2, submit(0, "ann", "web", peers=2, min_available=1)]
    log.append(at(0, "leave", node="n2", id="crash-1"))
    assert status(tmp_path, log, *job).endswith("node n2 crashed at 2023-11-15T00:00:00Z, and has not come back\n")
    assert "n2 crashed" not in status(tmp_path, [*log, n2], *job)


def test_the_last_exit_of_old_code_is_left_out_once_the_new_is_ready(tmp_path):
    update = submit(0, "ann", "web", peers=2, env={"VERSION": "2"})
    assert "exited with status 1" in status(tmp_path, ready_again(crashes(1)), "web")
    assert "exited with status 1" not in status(tmp_path, ready_again([*crashes(1), update]), "web")
