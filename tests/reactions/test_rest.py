"""Which node sends the ticks that bring a cluster to rest, and when."""

import pytest

from peerfold.reactions import step as stepping
from peerfold.reactions.messages import Append, Read
from peerfold.replica import alarms
from peerfold.replica.language.commands import Heartbeat, Tick
from peerfold.replica.language.entry import encode, pack

from support import scenario, unrest
from support.scenario import task
from support.stepping import LEASE, Bench

TICK = Append(Tick())


@pytest.fixture
def bench():
    bench = Bench("n1", "n2")
    for join in unrest.JOINS:
        bench.tell(bench.log.append(pack(join)))
    return bench


def test_the_first_real_node_ticks_until_the_cluster_is_at_rest_and_no_further(bench):
    bench.tell(submitted := bench.log.append(pack(unrest.SUBMIT)))
    assert unrest.workers(submitted.replica) < unrest.workers(bench.log.replica) == unrest.WORKERS
    assert {(time, name) for time, name, _ in bench.seen(Tick)} == {(0, "n1")}
    assert bench.log.replica.at_rest and bench.log.step.changes, "the last tick still had work to do"


def test_heartbeats_do_the_work_while_that_node_is_dead(bench):
    bench.silent = {"n1"}
    bench.tell(bench.log.append(pack(unrest.SUBMIT)))
    bench.run(LEASE)
    assert (unrest.workers(bench.log.replica), bench.seen(Tick)) == (unrest.WORKERS, [])


def test_a_node_ticks_once_it_has_caught_up_and_has_one_tick_in_flight(bench):
    state = bench.states["n1"]

    def effects_of_reading(data, **read):
        nonlocal state
        state, effects = stepping.step(state, 1, Read([bench.log.append(data)], 1, **read))
        return effects

    assert effects_of_reading(pack(unrest.SUBMIT), has_more=True) == []
    assert effects_of_reading(b"garbage") == [TICK]
    assert effects_of_reading(b"more garbage") == []
    assert effects_of_reading(encode(Tick())) == [TICK]


def test_a_tick_that_a_heartbeat_has_overtaken_is_sent_again(bench):
    state, lost = stepping.step(bench.states["n1"], 1, Read([bench.log.append(pack(unrest.SUBMIT))], 1))
    state, [beat] = stepping.step(state, 2000)
    _, [_, again] = stepping.step(state, 2001, Read([bench.log.append(encode(beat.command))], 2001))
    assert lost == [again] == [TICK]


def test_an_alarm_that_meets_a_bug_is_left_to_the_heartbeats(monkeypatch):
    bench = Bench("n1", "n2")
    bench.tell(bench.log.submit("timed", task(peers=9), wait_limit="1s"))
    monkeypatch.setattr(alarms, "end", lambda *_: 1 // 0)
    monkeypatch.setattr(scenario, "check_step", lambda *_: None)  # no bug passes the invariants
    bench.log.time = 1000
    bench.run(LEASE)
    assert (bench.log.replica.at_rest, len(bench.seen(Heartbeat)), bench.seen(Tick)) == (False, 10, [])

    bench.tell(bench.log.append(b"garbage, which meets no bug"))
    assert len(bench.seen(Tick)) == 1, "one tick finds that the bug is still there"
