"""The `peerfold` command of an imaginary next release, with a rules version 2: a new command and tie-break."""

from unittest.mock import patch

from attrs import frozen

from peerfold.cli.main import main
from peerfold.replica.handlers import jobs
from peerfold.replica.language.commands import Command, Kill
from peerfold.replica.rules import RULES, Rules
from peerfold.scheduler.model.demand import Placement
from peerfold.scheduler.nodes import strategies
from peerfold.scheduler.v1.cycle import reschedule


@frozen
class Purge(Command):
    """Kill every job."""


def purge(update, command):
    for job in update.schedule.jobs:
        jobs.kill(update, Kill(job=job))


def latest_nodes_first(batch, caps, units):
    rows = batch.room.order[::-1]
    return rows.repeat(caps[rows])[:units].tolist()


def reschedule_2(schedule, edit):
    with patch.dict(strategies.STRATEGIES, {Placement.SPREAD: strategies.Strategy(latest_nodes_first)}):
        return reschedule(schedule, edit)


if __name__ == "__main__":
    RULES[2] = Rules({**RULES[1].handlers, Purge: purge}, reschedule_2)
    main()
