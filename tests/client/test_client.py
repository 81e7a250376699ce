from itertools import islice

import pytest

import peerfold
from peerfold.client.creation import init
from peerfold.log.memory import MemoryLog
from peerfold.log.protocol import OutcomeUnknown, Unavailable
from peerfold.replica.language.entry import pack

from support.scenario import task

JOB = {"id": "job", "tasks": [task(peers=2)]}


class FlakyLog(MemoryLog):
    """Its next appends fail as scripted: each with an error, after landing or not."""

    def __init__(self):
        super().__init__()
        self.script = []

    def append(self, entries):
        if not self.script:
            return super().append(entries)
        lands, error = self.script.pop(0)
        for _ in range(lands):
            super().append(entries)
        raise error


@pytest.fixture
def log():
    init(log := FlakyLog())
    return log


def test_submit_watch_kill_and_wait(log):
    client = peerfold.connect(log)
    watcher = client.watch()
    assert client.submit(JOB)["reason"] == "needs 2 peers; 0 available of 0"
    log.append([pack({"command": "join", "node": "n1", "peers": 2})])
    assert client.status()["jobs"]["job"]["state"] == "running"
    with pytest.raises(peerfold.CommandRejected, match="at revision"):
        client.submit(JOB, if_version=0)
    client.kill("job")
    assert client.wait("job")["state"] == "killed"
    assert [step.command.name for step in islice(watcher, 4)] == ["submit", "join", "submit", "kill"]


def test_waiting_for_an_unknown_job_names_the_nearest(log):
    client = peerfold.connect(log)
    client.submit(JOB)
    with pytest.raises(peerfold.UnknownJob, match="did you mean 'job'"):
        client.wait("jb")


@pytest.mark.parametrize("landings", [0, 1, 2])
def test_a_command_whose_append_timed_out_takes_effect_exactly_once(log, landings):
    log.script = [(landings, OutcomeUnknown("timed out"))]
    assert peerfold.connect(log).submit(JOB)["state"] == "waiting"
    assert log.bounds().stop == 1 + max(landings, 1)


def test_an_unknown_outcome_is_told_from_a_failure(log):
    log.script = [(0, OutcomeUnknown("timed out"))] + [(0, Unavailable("down"))] * 9
    with pytest.raises(OutcomeUnknown, match="may or may not"):
        peerfold.connect(log, timeout=0.7).submit(JOB)
    with pytest.raises(Unavailable) as failure:
        peerfold.connect(log).submit(JOB)
    assert not isinstance(failure.value, OutcomeUnknown)


def test_every_public_name_resolves():
    assert [getattr(peerfold, name).__name__ for name in dir(peerfold)] == dir(peerfold)


def test_a_wrong_name_or_half_an_address_is_refused_and_never_taken_for_more(log):
    client = peerfold.connect(log)
    client.submit(JOB)
    with pytest.raises(peerfold.UnknownJob, match="did you mean 'job'"):
        client.kill("jb")
    with pytest.raises(peerfold.CommandRejected, match="there is no node n1"):
        client.wait_drained("n1")
    with pytest.raises(peerfold.Invalid, match="both a task and a slot"):
        client.restart("job", slot=1)


def test_a_dry_run_appends_nothing(log):
    log.append([pack({"command": "join", "node": "n1", "peers": 2})])
    client = peerfold.connect(log)
    client.submit({"id": "job", "tasks": [task()]})
    end = log.bounds().stop
    plan = client.configure({"queues": [{"name": "root.default", "max": {"peers": 1}}]}, dry_run=True)
    assert [(each["job"], each["slot"]) for each in plan["stop"]] == [("job", 1)]
    wanted = {"id": "r", "deadline": "+1h", "stages": [{"count": 2, "duration": "10m"}]}
    assert client.reserve(wanted, dry_run=True)["peers"] == [2]
    assert log.bounds().stop == end


def test_the_settings_that_come_back_can_be_set_again(log):
    client = peerfold.connect(log)
    settings = client.configure({"half-life": "1H", "queues": [{"name": "root.a", "max": {"memory": "1GiB"}}]})
    assert (settings["half_life"], settings["lease"]) == ("1h", "5s")
    assert client.configure(settings) == settings == client.status()["settings"]


@pytest.mark.parametrize("rules", [0, 99, "newest", True, 1.5])
def test_init_refuses_rules_that_this_release_lacks_and_writes_nothing(rules):
    with pytest.raises(peerfold.Invalid, match="knows rules versions 1 to"):
        init(log := MemoryLog(), rules=rules)
    assert not log.bounds()


def test_the_dry_run_of_an_upgrade_does_not_take_a_finished_slot_for_a_worker_that_stops():
    init(log := MemoryLog(), rules=1)
    log.append([pack({"command": "join", "node": "n1", "peers": 2, "rules": 2})])
    client, named = peerfold.connect(log), {"job": "job", "task": "t", "slot": 0}
    client.submit(JOB)
    client.submit({"id": "next", "tasks": [task(peers=1)]})
    token = log.append([pack({"command": "claim", "node": "n1", "slots": [named]})])
    log.append([pack({"command": "release", "node": "n1", "slots": [named | {"token": token, "exit": 0}]})])
    plan = client.upgrade(2, dry_run=True)
    assert (plan["stop"], [each["job"] for each in plan["start"]], client.status()["rules"]) == ([], ["next"], 1)
