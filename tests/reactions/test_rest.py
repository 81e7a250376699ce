"""Which node sends the ticks that bring a cluster to rest, and when."""

from peerfold.replica import alarms
from peerfold.replica.language.commands import Heartbeat, Tick

from support import scenario
from support.scenario import task
from support.stepping import LEASE, Bench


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
