"""No bytes may crash the decoders of entries and snapshots."""

from contextlib import suppress
from functools import cache

import msgpack
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import peerfold
from peerfold.client.files.jsonl import from_tables
from peerfold.client.snapshots import Snapshot, seal, unseal
from peerfold.replica.language.entry import pack
from peerfold.replica.language.schema import Invalid
from peerfold.replica.rules import UnsupportedRules
from peerfold.replica.snapshot.decoding import decode_snapshot
from peerfold.replica.snapshot.encoding import encode_snapshot
from peerfold.strategies import command_sequences, commands, garbage

from support.scenario import Scenario, task

MANY = settings(max_examples=5 * settings.default.max_examples)
EDITS = st.lists(st.tuples(st.integers(0, 1 << 16), st.binary(max_size=2), st.integers(0, 2)), min_size=1, max_size=3)


def edited(data, edits):
    for position, inserted, removed in edits:
        position %= len(data) + 1
        data = data[:position] + inserted + data[position + removed :]
    return data


@cache
def busy_replica():
    cluster = Scenario()
    cluster.join("n0", 4, "ssd", zone="a", resources={"cpu": 4, "gpu": 2}, id="joined")
    cluster.join("n1", 3)
    cluster.submit("j0", task("t0", resources={"gpu": 0.5}, peers=2), task("t1", tags=["ssd"], flux="kill"))
    cluster.submit("j1", task(), task("u"), task_scheduler="colocated")
    cluster.submit("j2", task(peers=50))
    cluster.do("claim", node="n0", slots=[{"job": "j0", "task": "t0", "slot": 0}])
    return cluster.replica


@MANY
@given(commands() | garbage(), EDITS)
def test_a_damaged_entry_is_applied_or_rejected(command, edits):
    [(entry, _)] = from_tables([command])
    for data in entry.data, edited(entry.data, edits):
        step = Scenario(replica=busy_replica()).append(data)
        assert step.rejected is None or step.replica.digest == busy_replica().digest


def test_entries_built_to_hurt_are_rejected():
    nested = b"\x91" * 5000 + b"\x00"
    huge_array = b"\xdd\xff\xff\xff\xff"
    odd = [msgpack.ExtType(5, b"x"), msgpack.Timestamp(2**40), b"bytes", float("inf"), 2**64 - 1, [[]] * 1000]
    entries = [b"", nested, huge_array, b"\x81\x01\x02", b"\x81\x90\x02", b"\x81\xa1\xff\x00", b"\xd6\xff\x00"]
    entries += [pack({"command": "join", "node": "n9", "peers": 1, "resources": {"cpu": value}}) for value in odd]
    entries += [pack({"command": value}) for value in odd] + [pack({"command": "tick", b"key": 1})]
    assert all(Scenario().append(entry).rejected for entry in entries)


@MANY
@given(EDITS)
def test_a_damaged_snapshot_is_refused_or_is_still_a_snapshot(edits):
    with suppress(Invalid, UnsupportedRules):
        replica = decode_snapshot(edited(encode_snapshot(busy_replica()), edits))
        assert encode_snapshot(decode_snapshot(encode_snapshot(replica))) == encode_snapshot(replica)
        replica.to_dict()


@pytest.mark.parametrize(
    ("name", "other", "problem"),
    [
        (b"\xa2n0", b"\xa2n1", "it has the node n1 twice"),
        (b"\xa2j2", b"\xa2j1", "it has the job j1 twice"),
        (b"root.default", b"root.unknown", "it has no queues, but job j0 is in root.unknown"),
    ],
)
def test_a_snapshot_whose_names_contradict_each_other_is_refused(name, other, problem):
    with pytest.raises(Invalid, match=problem):
        decode_snapshot(encode_snapshot(busy_replica()).replace(name, other))


@given(EDITS)
def test_the_seal_shows_any_damage(edits):
    sealed = seal(Snapshot(busy_replica(), "log", b"anchor"))
    with suppress(Invalid):
        unseal(damaged := edited(sealed, edits))
        assert damaged == sealed


@given(command_sequences(max_size=20))
def test_the_public_strategies_feed_replay(sequence):
    assert [step.replica.offset for step in peerfold.replay(sequence, check=True)] == list(range(len(sequence)))
