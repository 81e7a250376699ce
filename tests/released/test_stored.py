"""What a released version has stored must open, whole, and replay to the same digests, for ever.

The files beside this one are never changed or made again. If a test here fails, the code has rewritten history:
put the change behind a new rules version, as docs/formats.md describes.
"""

import json
import shutil
from contextlib import closing
from functools import cache
from itertools import islice
from pathlib import Path
from typing import get_args
from unittest.mock import patch

import pytest

import peerfold
from peerfold.client import snapshots
from peerfold.client.code import storing
from peerfold.client.code.bundle import Bundle
from peerfold.client.history.replay import fold, lines
from peerfold.client.snapshots import check_anchor, unseal
from peerfold.log.address import open_log
from peerfold.log.kafka_clients import Producer
from peerfold.log.kafka_settings import parse_address
from peerfold.node.messaging.frames import Frame, Header, Kind
from peerfold.node.messaging.keys import slot_of
from peerfold.replica.changes import Change, SchedulingFailed
from peerfold.replica.invariants.stability import check_still
from peerfold.replica.language.commands import Upgrade
from peerfold.replica.language.entry import unpack
from peerfold.replica.language.schema import Fields, Items, Options, record
from peerfold.replica.rules import COMMANDS
from peerfold.replica.snapshot.encoding import encode_snapshot
from peerfold.scheduler.model.schedule import Cause, Move

from support.frozen import LOGS, outcome
from support.in_process import typed
from support.indexing import check_round_trip

COSTLY = "circles-endless", "departed-cordons", "planning-effort", "budget", "scheduling", "services"
"""Folding these a second time, from SQLite or their snapshots, is left to `make test-slow`."""


def each_log(*, slow=()):
    cases = [
        pytest.param(path, id=f"{path.parent.name}/{path.stem}", marks=[pytest.mark.slow] * (path.stem in slow))
        for path in LOGS
    ]
    return pytest.mark.parametrize("path", cases)


@pytest.fixture(scope="module")
def replayed():
    """Gives a log's steps, and folds each log at most once."""
    return cache(lambda path: list(peerfold.replay(path)))


def stored(path, folder):
    """A copy, since opening an SQLite file writes beside it. With its archive, if it was trimmed."""
    archive = path.with_suffix(".archive")
    return Path(shutil.copy(path.with_suffix(".db"), folder)), archive if archive.exists() else None


@each_log()
def test_each_event_comes_back_from_the_index(path, replayed):
    """The first step with each set of kinds of change stands for the others."""
    by_kinds = {frozenset(map(type, step.changes)): step for step in reversed(replayed(path))}
    check_round_trip(list(by_kinds.values()))


@each_log()
def test_the_readable_log_replays_to_its_digests(path, replayed):
    assert list(map(outcome, replayed(path))) == path.with_suffix(".digests").read_text().splitlines()


@each_log(slow=COSTLY)
def test_the_sqlite_log_has_the_same_entries_and_a_client_reaches_its_end(path, replayed, tmp_path):
    database, archive = stored(path, tmp_path)
    assert [entry for entry, _ in lines(database, archive)] == [step.entry for step in replayed(path)]
    with peerfold.connect(database) as client:
        assert client.replica().digest == path.with_suffix(".digests").read_text().split()[-1]


@each_log(slow=COSTLY)
def test_each_snapshot_is_the_whole_replica_and_leads_on_to_the_same_digests(path, replayed, tmp_path):
    steps, until = replayed(path), None
    with closing(open_log(stored(path, tmp_path)[0])) as log:
        found = [unseal(data) for _, data in snapshots.stored(log)]
        for snapshot in found:
            check_anchor(log, snapshot)
    assert len(found) >= 5
    for replica in (snapshot.replica for snapshot in found):
        assert encode_snapshot(replica) == encode_snapshot(steps[replica.offset].replica)
        later = steps[replica.offset + 1 : until]
        assert list(map(outcome, fold(replica, ((step.entry, None) for step in later)))) == list(map(outcome, later))
        until = replica.offset + 1


@pytest.mark.parametrize("name", ["circles", "circles-widening"])
def test_exchanges_between_queues_that_go_round_in_circles_come_to_rest(name):
    *_, last = peerfold.replay(Path(__file__).parent / f"rules-1/{name}.jsonl")
    assert list(check_still(last.replica)) == []


def test_exchanges_that_never_come_to_rest_are_cut_off(replayed):
    """The search for the jobs that go round in circles has a limit, and this log's last entry runs into it."""
    last = replayed(Path(__file__).parent / "rules-1/circles-endless.jsonl")[-1]
    assert list(check_still(last.replica)) == ["scheduling again would move j11/t/1"]


@pytest.mark.parametrize("name", ["rules-1/operations.archive", "rules-2/story.archive"])
def test_an_archive_opens_by_itself(name, replayed):
    archive = Path(__file__).parent / name
    steps = list(peerfold.replay(archive, check=True))
    assert steps
    assert list(map(outcome, steps)) == list(map(outcome, islice(replayed(archive.with_suffix(".jsonl")), len(steps))))


def test_a_stored_index_tells_the_events_without_a_fold(replayed):
    archive = Path(__file__).parent / "rules-2/story.archive"
    with patch("peerfold.client.history.replay.apply", side_effect=AssertionError("it folds")):
        told = list(map(json.loads, typed("events", "--json", "--log", archive).stdout.splitlines()))
    steps = replayed(archive.with_suffix(".jsonl"))
    assert len(told) > 150 and told == [steps[event["offset"]].to_dict() for event in told]


def test_stored_code_and_output_can_be_read(tmp_path):
    for path in Path(__file__).parent.glob("rules-2/story.db*"):
        shutil.copy(path, tmp_path)
    with closing(open_log(log := tmp_path / "story.db")) as opened, peerfold.connect(log) as client:
        bundle = storing.fetch(opened, client.inspect("kv")["code"])
    assert bundle.files == [
        ("latest", 2, b"serve.py"),
        ("run", 1, b"#!/bin/sh\n"),
        ("serve.py", 0, b'print("version 1")\n'),
    ]
    assert Bundle.of(bundle.files).hash == bundle.hash
    assert typed("logs", "kv/shard/0", "--log", log).stdout == "version 1\nready\n"


def test_chunks_of_a_snapshot_in_kafka_are_put_together(broker):
    header = "11" * 16 + "0000000000001000" + "0000000{}" + "00000002"
    with closing(open_log(address := broker.new_address())) as log, closing(Producer(parse_address(address))) as raw:
        log.create()
        chunks = [bytes.fromhex(header.format(index)) + data for index, data in enumerate([b"first ", b"second"])]
        raw.send(f"{parse_address(address).topic}.snapshots", chunks)
        assert list(snapshots.stored(log)) == [(4096, b"first second")]


def test_workers_of_two_releases_agree_on_frames_and_on_where_a_key_goes():
    frame = "6a6f6200" + "0000000000000007" + "0000000000000009" + "0000000000000003" + "01" + "0000000000000040" + "2a"
    assert Header("job", 7, 9).write(Frame(3, Kind.BARRIER, 64, b"*")).hex() == frame
    assert [slot_of(key, 1000) for key in ("word", "é", b"x", 17, -1.5, None, ["a", 1])] == [
        749,
        919,
        963,
        310,
        366,
        846,
        241,
    ]


RELEASED_RULES = 2
UNRELEASED = set()
"""The causes and kinds of change that only later rules have. They need frozen logs once those rules are released."""


def words(shape, path):
    """Each field and option that an entry can have under the released rules."""
    match shape:
        case Fields(shapes, since):
            for name, each in shapes.items():
                if since.get(name, 1) <= RELEASED_RULES:
                    yield from (f"{path}.{name}", *words(each, f"{path}.{name}"))
        case Items(each):
            yield from words(each, path)
        case Options(values):
            yield from (f"{path}={value}" for value in values)


def words_used(value, path):
    if isinstance(value, dict):
        for name, each in value.items():
            yield from () if each is None else (f"{path}.{name}", *words_used(each, f"{path}.{name}"))
    elif isinstance(value, list):
        yield from (word for each in value for word in words_used(each, path))
    else:
        yield f"{path}={value}"


SHARED_RECORD = {
    "claim": {"address", "ports"},
    "ready": {"token"},
    "unready": {"token", "why"},
    "release": {"token", "exit", "ran", "lapsed", "forced", "why"},
}
"""A node's four requests about slots have one record, of which each reads these fields beside the slot."""


def is_read(word):
    command, *path = word.split(".")
    return command not in SHARED_RECORD or not path[1:] or path[1] in {"job", "task", "slot", *SHARED_RECORD[command]}


def test_between_them_the_logs_use_all_that_the_rules_have(replayed):
    """So whatever is added to released rules fails here, until it has a frozen log of its own."""
    steps = [step for each in map(replayed, LOGS) for step in each if not step.rejected]
    used = {word for step in steps for word in words_used(unpack(step.entry.data), step.command.name)}
    released = {name: command for name, command in COMMANDS.items() if command.since <= RELEASED_RULES}
    wanted = {word for name, command in released.items() for word in words(record(command).shape, name)}
    assert set(filter(is_read, wanted - used)) == set()
    newest = [step for step in steps if step.replica.settings.rules == RELEASED_RULES]
    assert {step.command.name for step in newest} == set(released)
    made = [change for step in newest for change in step.changes]
    assert set(map(type, made)) == set(get_args(Change)) - {SchedulingFailed} - UNRELEASED
    assert {change.cause for change in made if isinstance(change, Move)} == set(Cause) - UNRELEASED


def test_logs_cross_each_upgrade_with_workers_running(replayed):
    upgrades = [step for path in LOGS for step in replayed(path) if isinstance(step.command, Upgrade)]
    reached = {step.command.rules for step in upgrades if step.replica.claims and not step.rejected}
    assert reached == set(range(2, RELEASED_RULES + 1))
