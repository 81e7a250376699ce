"""The checks must be able to fail: each case plants a bug, and `verify` names the entry that shows it."""

import json

import pytest
from attrs import evolve

import peerfold
from peerfold.replica import stages
from peerfold.replica.rules import RULES
from peerfold.scheduler.draft.draft import Draft
from peerfold.scheduler.draft.waiting_table import WaitingTable
from peerfold.scheduler.nodes.room import Room
from peerfold.scheduler.v1 import cycle

from support.cluster import cli
from support.scenario import task

LOG = [
    {"command": "join", "node": "n1", "peers": 2, "resources": {"cpu": 1}},
    {"command": "submit", "job": {"id": "a", "tasks": [task()]}},
    {"command": "join", "node": "n2", "peers": 2, "tags": ["ssd"]},
    {"command": "submit", "job": {"id": "b", "tasks": [task(tags=["ssd"], peers=2)]}},
    {"command": "submit", "job": {"id": "c", "tasks": [task(resources={"cpu": 2}, peers=1)]}},
]


@pytest.mark.parametrize(
    ("owner", "name", "bug", "complaint"),
    [
        (cycle, "_serve", lambda *_, below: None, "offset 1: a/t has 1 workers while there is idle room"),
        (stages, "assign_coordinators", lambda *_: None, "offset 1: the coordinator of a is None"),
        (stages, "add_allocation_versions", lambda *_: None, "offset 2: the version of a is 1"),
        (stages, "add_short_ids", lambda *_: None, "offset 1: a does not have 1 short ids"),
        (Room, "caps_by", lambda room, *_: room.total["cpu"], "offset 4: n1 uses 2000 of 1000 cpu"),
        (cycle, "seat_everyone", lambda *_: 1 // 0, "offset 0: the entry met a bug: ZeroDivisionError"),
    ],
)
def test_a_planted_bug_is_found_at_its_offset(monkeypatch, owner, name, bug, complaint):
    assert peerfold.verify(LOG).offset == len(LOG) - 1
    monkeypatch.setattr(owner, name, bug)
    with pytest.raises(peerfold.BrokenInvariant, match=complaint):
        peerfold.verify(LOG)


def test_moves_that_go_unrecorded_are_found(monkeypatch):
    def forgetful(*arguments):
        outcome = cycle.reschedule(*arguments)
        return evolve(outcome, moves=outcome.moves[:1])

    monkeypatch.setattr(RULES[1].engine, "reschedule", forgetful)
    with pytest.raises(peerfold.BrokenInvariant, match="offset 1: the recorded moves of a"):
        peerfold.verify(LOG)


def submit(name, *tasks):
    return {"command": "submit", "job": {"id": name, "tasks": list(tasks)}}


def one_core(name):
    return task(name, peers=1, resources={"cpu": 1})


@pytest.mark.parametrize("job_scheduler", ["balanced", "greedy"])
@pytest.mark.parametrize(
    "beside", [[], [submit("a-pair", one_core("x"), one_core("y"))]], ids=["alone", "beside a job that is excused"]
)
def test_a_waiting_job_that_a_cycle_overlooks_is_found(monkeypatch, job_scheduler, beside):
    log = [
        {"command": "configure", "job_scheduler": job_scheduler},
        *beside,
        submit("small", task("x", peers=1), task("y", peers=1)),
        {"command": "join", "node": "n1", "peers": 4, "resources": {"cpu": 3}},
    ]
    assert peerfold.verify(log).to_dict()["jobs"]["small"]["state"] == "running"
    monkeypatch.setattr(Draft, "note_freed", lambda *_: None)
    with pytest.raises(peerfold.BrokenInvariant, match="small waits, and would start if it were tried"):
        peerfold.verify(log)


def test_an_index_that_has_gone_stale_is_found(monkeypatch):
    monkeypatch.setattr(WaitingTable, "remove", lambda table, demand, number: table._arrivals.pop(number, None))
    with pytest.raises(peerfold.BrokenInvariant, match="offset 1: the engine's index differs"):
        peerfold.verify([submit("small", task()), {"command": "kill", "job": "small"}])


def test_verify_names_the_heartbeat_that_shows_another_digest(tmp_path):
    beat = {"command": "heartbeat", "node": "n1", "process": "p", "offset": 0}
    commands = [{"command": "join", "node": "n1", "peers": 1, "process": "p"}]
    commands.append(beat | {"beat": 1, "digest": next(peerfold.replay(commands)).replica.digest})
    commands.append(beat | {"beat": 2, "digest": "another"})
    (log := tmp_path / "log.jsonl").write_text("\n".join(map(json.dumps, commands)))
    assert cli("verify", log, status=1).stderr == "peerfold: offset 2: node n1 had reached another digest\n"
