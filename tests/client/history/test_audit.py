"""Questions about the past, on written histories."""

import json
from contextlib import closing

import pytest
from hypothesis import given, settings

import peerfold
from peerfold.client import snapshots
from peerfold.client.dry_run.remedies import remedies
from peerfold.client.files.jsonl import to_line
from peerfold.client.history import audit
from peerfold.client.history.moment import Moment, Past
from peerfold.client.history.trim import trim
from peerfold.log.address import open_log
from peerfold.replica.language.entry import pack
from peerfold.replica.rules import reasons_of
from peerfold.replica.slot import Slot
from peerfold.replica.views.events import Filter, tell_step
from peerfold.strategies import command_sequences

from support.cluster import cli
from support.fleet import Fleet, shard
from support.pool import MINUTE, gpu_pool, queue
from support.scenario import Scenario, task

SHARD = Slot("crawl", "t", 0)
NAMED = {"job": "crawl", "task": "t", "slot": 0}


def at(seconds, command, **fields):
    return {"command": command, "time": 1_900_000_000_000 + seconds * 1000, **fields}


def beat(seconds, node, number):
    return at(seconds, "heartbeat", node=node, process=node, beat=number, offset=0, digest="d")


FAILOVER = [
    at(0, "join", node="n1", peers=1, process="n1", lease="5s"),
    at(0, "submit", job={"id": "crawl", "tasks": [task(peers=1)]}, user="ops", reason="launch \x1b[31m"),
    at(0, "claim", node="n1", process="n1", slots=[NAMED]),
    at(1, "join", node="n2", peers=1, process="n2", lease="5s"),
    beat(2, "n1", 1),
    beat(4, "n2", 1),
    at(8, "evict", node="n1", heartbeat=4, by="n2"),
    at(9, "claim", node="n2", process="n2", slots=[NAMED]),
    at(10, "kill", job="nothing", user="intern"),
]


def written(folder, commands):
    (path := folder / "history.jsonl").write_text("".join(json.dumps(each) + "\n" for each in commands))
    return path


@pytest.fixture
def history(tmp_path):
    return written(tmp_path, FAILOVER)


@pytest.mark.parametrize(
    ("offset", "allocated", "claim", "certainty"),
    [
        (1, "n1/0", None, "confirmed"),
        (3, "n1/0", ("n1", 2), "confirmed"),
        (5, "n1/0", ("n1", 2), "unknown"),
        (6, "n2/0", None, "confirmed"),
        (8, "n2/0", ("n2", 7), "unconfirmed"),
    ],
)
def test_who_tells_allocated_from_claimed_and_what_cannot_be_known(history, offset, allocated, claim, certainty):
    found = audit.who(Past(history), SHARD, Moment(offset))
    held = found["claim"] and (found["claim"]["node"], found["claim"]["token"])
    assert (found["allocated"], held, found["certainty"]) == (allocated, claim, certainty)


def test_a_heartbeat_that_comes_after_the_lease_confirms_nothing(tmp_path):
    past = Past(written(tmp_path, [*FAILOVER[:5], beat(9, "n1", 2)]))
    assert "its lease may have run out" in audit.who(past, SHARD, Moment(4))["doubt"]


@pytest.mark.slow
def test_the_commands_answer_in_words_with_times_that_name_their_zone(history):
    def ask(*arguments, **options):
        return cli(*arguments, "--log", history, **options)

    (folder := history.parent / "silent").mkdir()
    silent = written(folder, [*FAILOVER[:5], beat(8, "n2", 1)])
    who = ask("who", "crawl/t/0", "--at", "2030-03-17T18:46:45+01:00").stdout
    assert "at 2030-03-17T17:46:45Z, offset 5" in who and "was evicted at 2030-03-17T17:46:48Z" in who
    why = ask("why", "crawl/t/0").stdout
    assert "submit crawl by ops (launch \\x1b[31m)" in why
    loss = "loses n1/0: its node was silent for over a lease, and n2 has evicted it"
    assert why.index("6  evict n1") < why.index(loss) < why.index("by n2 with token 7")
    assert json.loads(ask("diff", "2", "7", "--json").stdout)["slots"] == {
        "crawl/t/0": {"from": {"peer": "n1/0", "token": 2}, "to": {"peer": "n2/0", "token": 7}}
    }
    assert list(json.loads(ask("status", "--at", "3", "--json").stdout)["nodes"]) == ["n1", "n2"]
    assert "names no time zone" in ask("status", "--at", "2030-03-17T18:46", status=2).stderr
    assert "the log ends at offset 8" in ask("diff", "99", status=1).stderr
    assert "no entry as early as" in ask("diff", "-36500d", status=1).stderr
    assert "nothing about crawl/t/9" in ask("why", "crawl/t/9", status=1).stderr
    assert "the last slot of crawl/t is 0" in ask("who", "crawl/t/9", status=1).stderr
    assert "did you mean -2h?" in ask("who", "crawl/t/0", "--at", "+2h", status=2).stderr
    assert "no entry matches" in ask("events", "--job", "crwal").stderr
    assert "n1: no heartbeat for 6.0s, of a lease of 5s" in cli("status", "--log", silent).stdout
    assert "ends before it begins" in ask("events", "--since", "7", "--until", "2", status=1).stderr
    assert "did you mean crawl" in ask("why", "crwal", status=1).stderr.replace("'", "")


@pytest.mark.parametrize(
    ("wanted", "offsets"),
    [
        (Filter(), [0, 1, 2, 3, 6, 7, 8]),
        (Filter(heartbeats=True, node="n2"), [3, 5, 6, 7]),
        (Filter(job="crawl"), [1, 2, 6, 7]),
        (Filter(command="join"), [0, 3]),
        (Filter(user="ops"), [1]),
        (Filter(rejected=True), [8]),
    ],
)
def test_events_are_filtered(wanted, offsets):
    assert [step.entry.offset for step in peerfold.replay(FAILOVER) if tell_step(step, wanted)] == offsets


@settings(max_examples=10)
@given(command_sequences())
def test_every_entry_can_be_told_as_json(commands):
    for step in peerfold.replay(commands):
        assert bool(json.loads(json.dumps(tell_step(step, Filter(heartbeats=True))))["changes"]) == bool(step.changes)


def test_a_moment_is_folded_from_the_nearest_snapshot_in_the_log_or_its_archive(address, tmp_path):
    def join(log, numbers):
        log.append([pack({"command": "join", "node": f"n{number}", "peers": 1}) for number in numbers])

    with closing(open_log(address)) as log:
        log.create()
        join(log, range(30))
        (archive := tmp_path / "archive").mkdir()
        trim(log, archive)
        join(log, range(30, 60))
        steps = list(peerfold.replay(address, archive=archive))
        for step in steps[40], steps[50]:
            snapshots.save(log, step.replica, step.entry)
    folded = []
    for offset, expected in (42, [41, 42]), (50, []), (31, [30, 31]), (1, [0, 1]):
        folded.clear()
        past = Past(address, archive, lambda each: (folded.append(step.entry.offset) or step for step in each))
        assert (past.at(Moment(offset)).digest, folded) == (steps[offset].replica.digest, expected)
    assert Past(archive).at(Moment(7)).digest == steps[7].replica.digest
    assert past.at(Moment(time=steps[-1].entry.time)).offset == 59
    with pytest.raises(peerfold.LogError, match="--archive"):
        Past(address).at(Moment(1))


def test_explain_says_what_would_let_a_job_start_and_why_another_is_no_larger():
    cluster = Scenario()
    for name in "n1", "n2":
        cluster.join(name, 4)
    cluster.do("cordon", node="n2")
    cluster.submit("big", "[3,-],[1,1]")
    cluster.submit("late", "[4,4]")
    cluster.submit("odd", "[1,1]gpu")
    assert list(remedies(cluster.replica, "late")) == [
        "node n2 were uncordoned",
        "1 more node like n1 joined",
        "job big ended",
    ]
    assert list(remedies(cluster.replica, "odd")) == []
    reasons = reasons_of(cluster.replica).why_not_larger("big")
    assert reasons["t1"] == "has 1 worker, its maximum"
    assert reasons["t0"].startswith("has 3 workers, its share under the balanced") and "0 available" in reasons["t0"]


def test_a_slot_that_a_drain_reaches_late_has_that_drain_in_its_history(tmp_path):
    fleet = Fleet(nodes=2, peers=4, shards=4)
    late = max(number for number in range(4) if fleet.node_of(number) == "n1")
    fleet.do("drain", node="n1", user="ops", reason="new disk")
    fleet.settle()
    found = audit.why(Past(written(tmp_path, map(json.loads, map(to_line, fleet.entries)))), "crawl", shard(late))
    [drain] = [each for each in found if each["command"] == "drain"]
    assert (drain["user"], drain["reason"], len(drain["changes"])) == ("ops", "new disk", 1)


@pytest.mark.parametrize("offset", [5, 6, 7])
def test_a_worker_that_is_kept_through_a_disconnection_is_not_said_to_have_stopped(tmp_path, offset):
    keeping = FAILOVER[1] | {"job": FAILOVER[1]["job"] | {"on_disconnect": "keep"}}
    found = audit.who(Past(written(tmp_path, [FAILOVER[0], keeping, *FAILOVER[2:]])), SHARD, Moment(offset))
    assert found["certainty"] == "unknown" and "may have run on" in found["doubt"]


def test_a_nodes_events_have_its_workers_readiness_and_settings_are_told_without_their_sender():
    ready = at(1, "ready", node="n1", process="n1", slots=[NAMED | {"token": 2}])
    *_, third, fourth = peerfold.replay([*FAILOVER[:3], ready, at(1, "configure", half_life="1h", user="ops")])
    assert tell_step(third, Filter(node="n1"))["changes"][0]["kind"] == "ready"
    assert tell_step(fourth, Filter())["changes"][0]["text"] == "sets half_life = 1h"


def texts(step):
    return [change["text"] for change in step.to_dict()["changes"]]


def test_a_change_is_told_with_its_own_cause():
    fleet = Fleet(nodes=2, peers=2, shards=2)
    step = fleet.deploy("v2")
    assert f"crawl/t/0 is to be restarted, in the rollout of revision {step.entry.offset}" in texts(step)
    assert texts(fleet.do("restart", job="crawl", task="t", slot=1)) == ["crawl/t/1 is to be restarted, on request"]
    assert "crawl/t/1 loses n2/0: its node has left" in texts(fleet.leave("n2"))

    pool = gpu_pool(queue("a", {"gpu": 8}), nodes=1)
    pool.submit("grower", "[1,-]")
    assert "grower/t0/7 loses g1/7: its task's share has fallen, in favour of borrower" in texts(
        pool.gang("borrower", 1, 8)
    )
    pool.gang("owner", 1, 8, "a")
    assert {"job borrower is preempted by owner", "job owner preempts borrower"} <= set(texts(pool.wait(MINUTE)))


def test_a_job_that_waits_for_its_reservation_says_when_that_begins():
    pool = gpu_pool(nodes=1)
    pool.gang("borrower", 1, 8)
    stage = {"count": 1, "resources": {"gpu": 8}, "duration": "1m"}
    pool.do("reserve", reservation={"id": "r", "arrival": MINUTE, "deadline": 2 * MINUTE, "stages": [stage]})
    pool.gang("launch", 1, 8, reservation="r")
    assert pool.reason("launch").startswith("its reservation r begins at 1970-01-01T00:01:00Z; no room now")


def test_after_a_trim_history_begins_where_the_log_does_and_says_so(tmp_path):
    peerfold.init(log := tmp_path / "log.db")
    with peerfold.connect(log) as client, closing(open_log(log)) as opened:
        client.submit({"id": "crawl", "tasks": [task()]})
        trim(opened, tmp_path / "archive")
        client.kill("crawl")
    for command in ["why", "crawl"], ["events"]:
        done = cli(*command, "--log", log)
        assert ("kill crawl" in done.stdout, "submit crawl" in done.stdout) == (True, False)
        assert "for what came before offset 2, add --archive" in done.stderr
        assert "submit crawl" in cli(*command, "--log", log, "--archive", tmp_path / "archive").stdout
