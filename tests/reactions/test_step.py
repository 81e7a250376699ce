"""The step function by hand, for what the simulator doesn't judge: exact times, turns and alarms."""

import pytest
from attrs import evolve

from peerfold.reactions import snapshots
from peerfold.reactions import step as stepping
from peerfold.reactions.messages import (
    MAX_LAG,
    Append,
    AskedToLeave,
    Exit,
    ExtendLease,
    Fetched,
    Level,
    Read,
    SaveSnapshot,
    Say,
    StartWorker,
    StopWorker,
    WorkerGone,
    WorkerReady,
)
from peerfold.reactions.preview import mentions_of
from peerfold.replica.language.commands import Evict, Heartbeat, Tick
from peerfold.replica.language.entry import encode, pack

from support.scenario import task
from support.stepping import LEASE, Bench


def test_a_node_beats_five_times_a_lease_and_the_lease_runs_from_the_sending():
    bench = Bench("n1")
    bench.run(LEASE)
    assert [time for time, *_ in bench.seen(Heartbeat)] == [2000, 4000, 6000, 8000, 10_000]
    state, [beat] = stepping.step(bench.states["n1"], 12_000)
    _, effects = stepping.step(state, 13_500, Read([bench.log.append(encode(beat.command))], 13_500))
    assert effects == [ExtendLease(12_000 + LEASE)]


def test_the_next_live_node_on_the_ring_evicts_after_eleven_tenths_of_a_lease_and_no_other_need_try():
    bench = Bench("n1", "n2", "n3", "n4", "n5")
    bench.run(2000)
    bench.silent = {"n2", "n3", "n5"}
    bench.run(3 * LEASE)
    evictions = [(time, by, evict.node) for time, by, evict in bench.seen(Evict)]
    assert sorted(evictions) == [(13_000, "n1", "n5"), (13_000, "n4", "n2"), (13_000, "n4", "n3")]


def test_a_node_that_reads_of_its_own_eviction_kills_its_workers_at_once_and_joins_again():
    bench = Bench("n1")
    bench.tell(bench.log.submit("job", task(peers=1)))
    [(_, _, start)] = bench.seen(StartWorker)
    bench.tell(bench.log.do("evict", node="n1", heartbeat=0))
    assert [stop for *_, stop in bench.seen(StopWorker)] == [StopWorker(start.slot, start.token, grace=0)]
    assert "n1" in bench.log.replica.members
    assert len(bench.seen(StartWorker)) == 1, "not before the old worker is gone"


def test_back_off_doubles_up_to_a_minute():
    bench = Bench("n1")
    bench.tell(bench.log.submit("job", task(peers=1)))
    delays = []
    for _ in range(8):
        started, _, start = bench.seen(StartWorker)[-1]
        bench.now = started
        bench.send("n1", WorkerGone(start.slot, start.token, 1))
        while bench.seen(StartWorker)[-1][2] is start:
            bench.run(bench.states["n1"].wake_at)
        delays.append((bench.seen(StartWorker)[-1][0] - started) // 1000)
    assert delays == [1, 2, 4, 8, 16, 32, 60, 60]


def test_a_crash_that_has_been_waited_out_delays_no_later_move():
    bench = Bench("n1", "n2")
    bench.tell(bench.log.submit("job", task(peers=1), restart_delay="5s", ready_after="0s"))
    [(_, _, start)] = bench.seen(StartWorker)
    bench.send("n1", WorkerReady(start.slot, start.token))  # or it would have failed to start, and go elsewhere
    bench.send("n1", WorkerGone(start.slot, start.token, 1))
    bench.run(6000)
    bench.send("n1", AskedToLeave())
    bench.send("n1", WorkerGone(start.slot, bench.seen(StartWorker)[-1][2].token, 0))
    assert [(time, name) for time, name, _ in bench.seen(StartWorker)] == [(0, "n1"), (5000, "n1"), (6000, "n2")]


def test_a_job_that_restarts_whole_waits_even_for_the_slots_that_it_has_lost():
    bench = Bench("n1")
    bench.tell(bench.log.submit("job", task(), restart="job"))
    kept, lost = (start for *_, start in bench.seen(StartWorker))
    bench.tell(bench.log.submit("rival", task(peers=1)))
    bench.send("n1", WorkerGone(kept.slot, kept.token, 0))
    assert len(bench.seen(StartWorker)) == 2
    bench.send("n1", WorkerGone(lost.slot, lost.token, 0))
    assert sorted(str(start.slot) for *_, start in bench.seen(StartWorker)[2:]) == ["job/t/0", "rival/t/0"]


def test_a_node_leaves_only_once_its_workers_are_dead():
    bench = Bench("n1")
    bench.tell(bench.log.submit("job", task(peers=1)))
    bench.send("n1", AskedToLeave())
    bench.run(2 * LEASE)
    [(_, _, stop)] = bench.seen(StopWorker)
    assert "n1" in bench.log.replica.members
    bench.send("n1", WorkerGone(stop.slot, stop.token, 0))
    assert (list(bench.log.replica.members), bench.seen(Exit)[0][2]) == ([], Exit(left=True))
    assert bench.log.job("job")["state"] == "waiting", "a worker that was stopped has not finished"


def test_members_take_turns_at_snapshots_until_a_digest_differs(monkeypatch):
    monkeypatch.setattr(snapshots, "SNAPSHOT_INTERVAL", 8)
    bench = Bench("n1", "n2")
    bench.run(3 * LEASE)
    saved = [(name, save.step.entry.offset) for _, name, save in bench.seen(SaveSnapshot) if save.step.entry.offset]
    assert saved == [("n2", 8), ("n1", 16), ("n2", 24)]

    bench.tell(bench.log.join("odd", 1, process="p"))
    beat = Heartbeat(node="odd", process="p", beat=1, offset=bench.log.replica.offset, digest="another")
    bench.effects.clear()
    bench.tell(bench.log.append(encode(beat)))
    bench.run(6 * LEASE)
    alarms = [(name, say.text) for _, name, say in bench.seen(Say) if say.level is Level.ERROR]
    assert alarms == [(name, "digest mismatch with odd: replicas differ, so snapshots stop") for name in ("n1", "n2")]
    assert bench.seen(SaveSnapshot) == []

    bench.tell(bench.log.append(encode(evolve(beat, beat=2, digest=bench.log.replica.digest))))
    bench.run(9 * LEASE)
    assert bench.seen(SaveSnapshot)


def busy_node():
    """A member that has sent one more heartbeat, at 2 s, and folds nothing from here on."""
    bench = Bench("n1")
    state, [beat] = stepping.step(bench.states["n1"], 2000)
    return bench.log, state, beat.command


def leases_earned(state, *steps):
    _, effects = stepping.step(state, 2500, Fetched(mentions_of(state.me, [step.entry for step in steps])))
    return [effect.until for effect in effects if isinstance(effect, ExtendLease)]


@pytest.mark.parametrize(
    ("between", "is_accepted"),
    [
        ({"command": "evict", "node": "n1", "heartbeat": 0}, False),
        ({"command": "evict", "node": "n1", "heartbeat": 0, "id": "once", "by": "n2"}, False),
        ({"command": "leave", "node": "n1", "process": "n1"}, False),
        ({"command": "evict", "node": "n1", "heartbeat": 7}, True),
        ({"command": "evict", "node": "n1", "heartbeat": "0"}, True),
        ({"command": "evict", "node": "n11", "heartbeat": 0}, True),
        ({"command": "leave", "node": "n1", "process": "predecessor"}, True),
        ({"command": "drain", "node": "n1"}, True),
    ],
    ids=str,
)
def test_a_heartbeat_that_is_not_folded_yet_earns_a_lease_just_if_the_reducer_will_accept_it(between, is_accepted):
    log, state, beat = busy_node()
    steps = log.append(pack(between)), log.append(encode(beat))
    assert (steps[1].rejected is None) == is_accepted
    assert leases_earned(state, *steps) == [2000 + LEASE] * is_accepted


def test_a_node_that_is_too_far_behind_sends_no_heartbeat_until_it_has_caught_up():
    log, state, _ = busy_node()
    state, [warning, probe] = stepping.step(state, MAX_LAG + 1)
    assert (warning.text.startswith("over 5m behind the log"), probe) == (True, Append(Tick()))
    _, [_, beat] = stepping.step(state, MAX_LAG + 2, Read([log.append(encode(probe.command))], MAX_LAG + 1))
    assert isinstance(beat.command, Heartbeat)


@pytest.mark.parametrize("snapshot_bytes", [1000, 300_000, 4_600_000])
def test_snapshots_of_any_size_take_between_a_quarter_and_half_of_the_room_of_the_log(snapshot_bytes):
    interval_bytes, offsets = 110 * snapshots.SNAPSHOT_INTERVAL, range(4096, 2**22 + 1, 4096)
    saved = sum(snapshot_bytes <= snapshots.most_bytes(offset, interval_bytes) for offset in offsets)
    part = saved * snapshot_bytes / (len(offsets) * interval_bytes)
    assert part <= 0.5 and (part > 0.25 or saved == len(offsets))
