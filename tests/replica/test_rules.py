"""Rules versions, shown on an imaginary next release that is loaded beside this one."""

import json
from importlib import import_module
from unittest.mock import Mock

import pytest

import peerfold
from peerfold.replica.language.schema import NAME, of
from peerfold.replica.rules import newest_rules

from support import next_release
from support.frozen import LOGS, outcome
from support.scenario import task

TODAY, NEXT = newest_rules(), next_release.VERSION
START = [
    {"command": "configure", "rules": TODAY},
    *({"command": "join", "node": node, "peers": 4, "rules": NEXT} for node in ("n1", "n2")),
]
UPGRADE = {"command": "upgrade", "rules": NEXT}
ADVICE = f"needs rules version {NEXT}, and the log is at version {TODAY}; run `peerfold upgrade` first"


@pytest.fixture(scope="module")
def newer(tmp_path_factory):
    return next_release.load(next_release.build(tmp_path_factory.mktemp("next")))


def module_of(release, name):
    return import_module(f"{release.__name__}.{name}")


def submit(job, *tasks, **fields):
    return {"command": "submit", "job": {"id": job, "tasks": list(tasks) or [task(peers=1)], **fields}}


def last_step(release, commands):
    return list(release.replay(commands, check=True))[-1]


def frozen_log(name):
    [path] = [path for path in LOGS if path.parent.name == "rules-1" and path.stem == name]
    return path


@pytest.mark.parametrize(
    ("novelty", "what"),
    [
        ({"command": "purge"}, "command: 'purge'"),
        (submit("a", task("first"), task("second", colour="red")), "job.tasks[1].colour: this field"),
        (submit("a", task(colour="grey")), "job.tasks[0].colour: this field"),
        (submit("a", on_disconnect="pause"), "job.on_disconnect: 'pause'"),
    ],
    ids=["command", "field", "field-at-its-default", "option"],
)
def test_both_releases_refuse_what_is_new_until_the_upgrade(newer, novelty, what):
    by_old, by_new = last_step(peerfold, [*START, novelty]), last_step(newer, [*START, novelty])
    assert by_new.rejected == f"{what} {ADVICE}"
    assert outcome(by_new) == outcome(by_old)
    assert last_step(newer, [*START, UPGRADE, novelty]).rejected is None


def test_both_releases_take_a_new_field_that_is_null_for_absent(newer):
    commands = [*START, submit("a", task(colour=None))]
    assert last_step(newer, commands).rejected is None
    assert outcome(last_step(newer, commands)) == outcome(last_step(peerfold, commands))


def test_a_new_field_needs_a_default():
    with pytest.raises(TypeError, match="needs a default"):
        of(NAME, since=NEXT)


def test_each_version_handles_exactly_the_commands_that_it_can_read(newer):
    for rules in module_of(peerfold, "replica.rules"), module_of(newer, "replica.rules"):
        for version in rules.RULES.values():
            readable = {command for command in rules.COMMANDS.values() if command.since <= version.version}
            assert set(version.handlers) == readable


@pytest.mark.parametrize("name", ["story", "packing", "refusals"])
def test_the_next_release_replays_a_released_log_to_its_digests(newer, name):
    path = frozen_log(name)
    assert list(map(outcome, newer.replay(path))) == path.with_suffix(".digests").read_text().splitlines()


def engine_of(release, version):
    return module_of(release, "replica.rules").RULES[version].engine


@pytest.fixture
def restore(newer, monkeypatch):
    """Counts the schedules that the next engine builds for itself."""
    engine = engine_of(newer, NEXT)
    monkeypatch.setattr(type(engine), "restore", spy := Mock(wraps=engine.restore))
    return spy


def test_an_upgrade_hands_the_workers_to_the_new_engine_and_moves_none(newer, restore):
    pair, even = task(peers=2), {"placement": "distribute-evenly"}
    commands = [*START, submit("before", pair, **even), UPGRADE, submit("after", pair, **even)]
    *_, before, upgraded, after = newer.replay(commands)

    assert restore.call_count == 1
    assert upgraded.replica.to_dict()["jobs"] == before.replica.to_dict()["jobs"]
    jobs = after.replica.to_dict()["jobs"]
    peers = {name: [worker["peer"] for worker in job["tasks"]["t"]] for name, job in jobs.items()}
    assert peers == {"before": ["n1/0", "n2/0"], "after": ["n1/1", "n1/2"]}


def test_an_upgrade_runs_one_cycle_of_the_new_engine(newer, monkeypatch):
    """So a job that a bug of the old engine has left waiting starts with the upgrade that mends it."""
    monkeypatch.setitem(vars(engine_of(newer, TODAY)), "reschedule", lambda *_: 1 // 0)
    *_, stuck, upgraded = newer.replay([*START, submit("a"), UPGRADE])
    assert stuck.fault and stuck.replica.jobs["a"].state == "waiting"
    assert not upgraded.fault and upgraded.replica.jobs["a"].state == "running"


def test_a_snapshot_opens_with_the_engine_of_its_own_version_or_not_at_all(newer, restore):
    replica = last_step(newer, [*START, UPGRADE, submit("a", task(colour="red"))]).replica
    data = module_of(newer, "replica.snapshot.encoding").encode_snapshot(replica)

    restore.reset_mock()
    restored = module_of(newer, "replica.snapshot.decoding").decode_snapshot(data)
    assert restore.call_count == 1
    assert restored.jobs["a"].spec.tasks[0].colour == "red"
    with pytest.raises(peerfold.UnsupportedRules, match="install a newer one"):
        module_of(peerfold, "replica.snapshot.decoding").decode_snapshot(data)


@pytest.mark.parametrize("name", ["operations", "upkeep", "mixed"])
def test_drains_rollouts_and_alarms_keep_every_invariant_across_an_upgrade_to_the_newest_rules(name):
    """A read of a stale schedule would show as a fault, and `verify` takes no fault."""
    path = frozen_log(name)
    commands = [json.loads(line) for line in path.read_text().splitlines()]
    commands = [command | {"rules": TODAY} if command.get("command") == "join" else command for command in commands]
    # In place of an entry that has no effect, so that offsets, which are the claims' tokens, stay.
    spare = next(step.entry for step in peerfold.replay(path) if step.rejected and step.replica.jobs)
    commands[spare.offset] = {"command": "upgrade", "rules": TODAY, "time": spare.time}
    assert peerfold.verify(commands).settings.rules == TODAY
