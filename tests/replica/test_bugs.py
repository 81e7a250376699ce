"""A bug at any layer of the reducer costs one entry, and not the cluster."""

from importlib import import_module

import pytest
from attrs import evolve

import peerfold
from peerfold.replica import bugs
from peerfold.replica.language.entry import Entry, pack
from peerfold.replica.language.schema import Invalid
from peerfold.replica.reducer import apply
from peerfold.replica.rules import RULES, reasons_of
from peerfold.replica.snapshot.decoding import decode_snapshot
from peerfold.replica.snapshot.encoding import encode_snapshot
from peerfold.replica.update import Rejected

from support.fleet import Fleet
from support.scenario import task

NEXT = max(RULES) + 1
SUBMIT = {"command": "submit", "job": {"id": "new", "tasks": [task(peers=1)]}}
DRAIN = {"command": "drain", "node": "n1"}
LAYERS = {
    "decoding": ("replica.reducer", "pop_command", SUBMIT),
    "a handler, after its first change": ("replica.handlers.submissions", "JobSubmitted", SUBMIT),
    "an edit": ("scheduler.draft.draft", "with_requests_of", SUBMIT),
    "a stage": ("replica.stages", "add_short_ids", SUBMIT),
    "a drain": ("replica.handlers.drains", "DrainBegun", DRAIN),
    "a rollout": ("replica.update", "Retired", {"command": "restart", "job": "crawl"}),
    "rebalancing": ("replica.handlers.rebalancing", "most_crowded", {"command": "rebalance"}),
    "an alarm": ("replica.alarms", "review", {"command": "hold", "node": "n1", "duration": "1m"}),
    "setting the alarm": ("replica.reducer", "next_alarm", SUBMIT),
    "the digest": ("replica.update", "digest_after", SUBMIT),
}


class Unchecked(Fleet):
    def fold(self, command, time=0):
        """Beside a twin that starts from a snapshot, and without the invariants, which no bug passes."""
        entry = Entry(self.replica.offset + 1, time, pack(command))
        step, twin = apply(self.replica, entry), apply(decode_snapshot(encode_snapshot(self.replica)), entry)
        assert (encode_snapshot(twin.replica), twin.rejected) == (encode_snapshot(step.replica), step.rejected)
        restored = decode_snapshot(encode_snapshot(step.replica))
        assert (restored.alarm, restored.calendar.now) == (step.replica.alarm, step.replica.calendar.now)
        self.replica = step.replica
        return step


@pytest.fixture(params=RULES, ids="rules {}".format)
def rules(request):
    return request.param


@pytest.fixture
def cluster(rules):
    return Unchecked(nodes=3, peers=4, shards=6, rules=rules)


def plant(patch, module, function, error=KeyError):
    def fail(*arguments, **keywords):
        raise error("planted")

    patch.setattr(import_module(f"peerfold.{module}"), function, fail)


@pytest.mark.parametrize("layer", LAYERS)
def test_an_entry_that_meets_a_bug_is_rejected_whole_and_the_next_is_not(cluster, monkeypatch, layer):
    module, function, command = LAYERS[layer]
    before = cluster.replica
    with monkeypatch.context() as patch:
        plant(patch, module, function)
        step = apply(before, Entry(before.offset + 1, 0, pack(command | {"id": "once"})))
    after = cluster.replica = step.replica
    assert step.rejected.startswith("it met a bug in peerfold, and had no effect: KeyError: 'planted' (in ")
    assert encode_snapshot(evolve(after, offset=before.offset, ids=before.ids, last_bug=None)) == encode_snapshot(
        before
    )
    view = decode_snapshot(encode_snapshot(after)).to_dict()
    assert view["last_bug"] == {"offset": after.offset, "error": "KeyError", "rejected": True}
    assert f"offset {after.offset} met a bug (KeyError), and was rejected" in view["trouble"]
    assert "a repeat" in cluster.fold(command | {"id": "once"}).rejected
    assert cluster.fold(command).changes


@pytest.mark.parametrize("error", [Invalid, Rejected, RecursionError, AssertionError])
def test_any_error_after_the_handler_is_a_bug(cluster, monkeypatch, error):
    plant(monkeypatch, "replica.stages", "add_short_ids", error)
    step = cluster.fold(SUBMIT)
    assert (step.replica.last_bug.error, list(step.replica.jobs)) == (error.__name__, ["crawl"])


@pytest.mark.parametrize("layer", LAYERS)
def test_running_out_of_memory_stops_only_the_node_that_does(cluster, monkeypatch, layer):
    module, function, command = LAYERS[layer]
    plant(monkeypatch, module, function, MemoryError)
    with pytest.raises(MemoryError):
        apply(cluster.replica, Entry(cluster.replica.offset + 1, 0, pack(command)))


def test_a_bug_in_an_alarm_stops_no_heartbeat_and_a_kill_ends_it(cluster, monkeypatch):
    cluster.join("real", 1, process="p", rules=NEXT)
    cluster.submit("timed", task(peers=99), wait_limit="1s")
    plant(monkeypatch, "replica.alarms", "end")
    beat = {"command": "heartbeat", "node": "real", "process": "p", "offset": 0, "digest": "d"}
    step = cluster.fold(beat | {"beat": 1}, time=2000)
    assert (step.rejected, step.replica.beats["real"].number, step.replica.last_bug.rejected) == (None, 1, False)
    assert cluster.fold(SUBMIT, time=2000).rejected
    assert cluster.fold({"command": "leave", "node": "n1"}, time=2000).fault
    assert "n1" not in cluster.nodes("crawl") and cluster.counts("crawl") == [6], "its slots have moved all the same"
    assert cluster.fold({"command": "kill", "job": "timed"}, time=2000).rejected is None
    assert (cluster.fold(SUBMIT, time=2000).rejected, cluster.fold(beat | {"beat": 2}, time=3000).fault) == (None, None)
    assert cluster.replica.trouble
    cluster.fold({"command": "tick"}, time=2000 + bugs.RECENT_MS)
    assert (cluster.replica.trouble, cluster.replica.to_dict()["last_bug"]["error"]) == (None, "KeyError")


@pytest.mark.parametrize(
    "way_out",
    [
        {"command": "kill", "job": "crawl"},
        {"command": "leave", "node": "n2"},
        {"command": "uncordon", "node": "n1"},
        {"command": "upgrade", "rules": NEXT},
    ],
    ids=lambda command: command["command"],
)
def test_the_ways_out_work_while_a_drain_meets_a_bug_in_every_entry(monkeypatch, rules, way_out):
    monkeypatch.setitem(RULES, NEXT, evolve(RULES[rules], version=NEXT))
    cluster = Unchecked(nodes=0, shards=4, rules=rules)
    for name in "n1", "n2", "n3":
        cluster.join(name, 4, rules=NEXT)
    cluster.do("reserve", reservation={"id": "r", "deadline": 60_000, "stages": [{"count": 1, "duration": "1m"}]})
    cluster.do("drain", node="n3")
    cluster.settle()
    cluster.do("drain", node="n1")
    cluster.do("drain", node="n2")
    plant(monkeypatch, "replica.handlers.drains", "_has_room_without")
    plant(monkeypatch, "replica.handlers.drains", "_answers_for")
    plant(monkeypatch, "replica.views.operations", "EmptyNodes")
    assert cluster.fold(SUBMIT).rejected and cluster.fold({"command": "unreserve", "reservation": "r"}).rejected
    assert "the explanation met a bug" in cluster.node("n2")["reason"]
    step = cluster.fold(way_out)
    assert (step.rejected, bool(step.changes), bool(step.fault)) == (None, True, True)


def test_a_kill_works_though_the_job_that_it_makes_room_for_cannot_be_started(cluster, monkeypatch):
    cluster.submit("poison", task(peers=12))
    with monkeypatch.context() as patch:
        plant(patch, "replica.stages", "ShortIds")
        assert cluster.fold({"command": "kill", "job": "crawl"}).rejected is None
        assert [cluster.job(name)["state"] for name in ("crawl", "poison")] == ["killed", "waiting"]
        assert cluster.fold({"command": "kill", "job": "poison"}).fault is None
    assert cluster.replica.to_dict()["scheduling_failed"] is False


def test_status_survives_a_bug_in_saying_why_a_job_waits(cluster, monkeypatch):
    cluster.submit("large", task(peers=99))
    monkeypatch.setattr(type(reasons_of(cluster.replica)), "why_waiting", lambda *_: {}["planted"])
    assert cluster.job("large")["reason"].startswith("the explanation met a bug: KeyError")


def test_verify_names_the_entry(monkeypatch):
    plant(monkeypatch, "replica.handlers.submissions", "JobSubmitted")
    with pytest.raises(peerfold.BrokenInvariant, match="offset 1: the entry met a bug: KeyError"):
        peerfold.verify([{"command": "tick"}, SUBMIT])
