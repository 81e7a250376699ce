"""Checking that the index keeps all of an event."""

from peerfold.client.history.index.block import Indexer
from peerfold.client.history.index.rows import mentions, unpack
from peerfold.replica.event import event_of, is_routine
from peerfold.replica.state import Replica
from peerfold.replica.views.events import Filter, tell


def check_round_trip(steps):
    indexer = Indexer(Replica())
    rows = [row for block in [*map(indexer.note, steps), indexer.cut()] if block for row in block.rows]
    for step, row in zip([step for step in steps if not is_routine(step)], rows, strict=True):
        event = unpack(row).event
        assert event[:-1] == event_of(step)[:-1]
        assert list(map(type, event.changes)) == list(map(type, step.changes))
        told = tell(event, Filter())
        assert told == step.to_dict()
        named = {each[key] for each in (told, *told["changes"]) for key in ("job", "node")} | {told["user"]}
        assert all(mentions(name)(row) for name in named if name)
