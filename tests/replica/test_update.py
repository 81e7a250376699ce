"""A handler can't decide from a schedule that has yet to follow its edits."""

import pytest
from attrs import evolve

from peerfold.replica.language.entry import Entry
from peerfold.replica.rules import RULES, engine_of
from peerfold.replica.stages import attempt, run_stages, schedule_for_step
from peerfold.replica.update import StaleSchedule, Update
from peerfold.scheduler.model.edits import DropNode

from support.scenario import Scenario


def losing_n2(*, steps_ahead_of_edits=False):
    """An entry that has dropped one of two nodes, and has not been scheduled yet."""
    cluster = Scenario()
    cluster.join("n1", 2)
    cluster.join("n2", 2)
    cluster.submit("a", "[1,-]")
    replica, gates = cluster.replica, evolve(RULES[1].gates, steps_ahead_of_edits=steps_ahead_of_edits)
    update = Update(replica, Entry(replica.offset + 1, 0, b""), engine_of(replica), gates)
    update.edit(DropNode("n2"))
    return update


def test_the_schedule_can_be_read_only_once_the_edits_are_scheduled():
    update = losing_n2()
    with pytest.raises(StaleSchedule, match="DropNode has yet to be scheduled"):
        _ = update.schedule
    run_stages(update)
    assert update.schedule.jobs["a"].counts == (2,)


def test_a_replica_cannot_be_made_with_an_edit_pending():
    with pytest.raises(StaleSchedule):
        losing_n2().commit()


def test_an_attempt_follows_the_pending_edits_and_has_no_effect_of_its_own():
    update = losing_n2()
    assert attempt(update, DropNode("n1")).starved == ["a"]
    assert update.schedule.jobs["a"].counts == (2,)


@pytest.mark.parametrize(("steps_ahead_of_edits", "workers"), [(False, 2), (True, 4)])
def test_only_the_gate_lets_a_step_go_ahead_of_the_edits(steps_ahead_of_edits, workers):
    update = losing_n2(steps_ahead_of_edits=steps_ahead_of_edits)
    assert schedule_for_step(update).jobs["a"].counts == (workers,)
