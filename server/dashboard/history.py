"""What has happened up to a moment, from the index of history."""

from itertools import islice

from ...client.history import indexed
from ...client.history.index.rows import may_pass, touches_a_job
from ...client.history.index.standing import standing_of
from ...client.history.losses import Loss, is_lost_slot, losses_in
from ...client.history.moment import Moment, Past
from ...client.notes import natural
from ...replica.slot import Slot
from ...replica.state import Replica
from ...replica.views.events import Filter, tell
from ...scheduler.model.quantities import TIME_UNITS
from ...scheduler.model.schedule import Move
from .charts import Charts
from .scene import Scene, Table

_CHANGES_SHOWN, _LOSSES_SHOWN, _MOVES_SHOWN = 12, 10, 20
_MOST_CHANGES = 2000
"""How many changes are shown of the event that is asked for by its offset."""
_LOSS_SHOWN_FOR = TIME_UNITS["d"]


def events(past: Past, replica: Replica, wanted: Filter, *, until: int | None, count: int) -> Table:
    """The latest first. Those of a job go back to its submission, unless earlier ones are asked for."""
    earliest, last = past.earliest(), replica.offset if until is None else min(until, replica.offset)
    job = replica.jobs.get(wanted.job or "")
    first = job.number if job and earliest < job.number <= last else earliest
    backwards = indexed.read_back(past, range(first, last + 1), may_pass(wanted))
    found = list(islice(filter(None, (tell(event, wanted) for event, _ in backwards)), count + 1))
    return {
        "events": [
            _abridged(each, _MOST_CHANGES if each["offset"] == until else _CHANGES_SHOWN) for each in found[:count]
        ],
        "earlier": found[count]["offset"] if found[count:] else None,
        "before_submission": first - 1 if first > earliest else None,
        "trimmed_at": earliest or None,
    }


def _abridged(event: Table, most: int) -> Table:
    changes = event["changes"]
    return event | {"changes": changes[:most], "more_changes": max(0, len(changes) - most)}


def neighbour(past: Past, wanted: Filter, offset: int, end: int, *, is_later: bool) -> int | None:
    """The offset of the nearest event before or after this one."""
    if is_later:
        found = indexed.read(past, range(max(offset + 1, past.earliest()), end + 1), may_pass(wanted))
    else:
        found = indexed.read_back(past, range(past.earliest(), offset), may_pass(wanted))
    return next((event.offset for event, _ in found if tell(event, wanted)), None)


def _offsets_of_last(past: Past, scene: Scene, period: int) -> range:
    """The start is rounded down to a hundredth of the period, so that requests in a row search for the same time."""
    start = scene.now - period
    first = max(_first_offset_from(past, start - start % (period // 100)), past.earliest())
    return range(min(first, scene.replica.offset + 1), scene.replica.offset + 1)


def _first_offset_from(past: Past, time: int) -> int:
    if (earliest := past.earliest()) and past.time_at(earliest - 1) >= time:
        return earliest
    before = past.offset_before(Moment(time=time))
    return 0 if before is None else before + 1


def _trimmed_within(past: Past, offsets: range) -> int | None:
    """If a trim has cut these offsets short, the time before which the log has nothing."""
    earliest = past.earliest()
    return past.time_at(earliest - 1) if earliest and offsets.start <= earliest else None


def losses(past: Past, scene: Scene) -> Table:
    """The nodes that have gone in the last day, the latest first."""
    offsets = _offsets_of_last(past, scene, _LOSS_SHOWN_FOR)
    found = [_described(scene, loss) for loss in islice(losses_in(past, offsets), _LOSSES_SHOWN + 1)]
    return {
        "losses": found[:_LOSSES_SHOWN],
        "has_more": len(found) > _LOSSES_SHOWN,
        "trimmed_until": _trimmed_within(past, offsets),
    }


def _described(scene: Scene, loss: Loss) -> Table:
    node, how, event = loss
    went_to = {_slot_of(each): each.node for each in event.changes if isinstance(each, Move) and each.started}
    lost = [_slot_of(move) for move in filter(is_lost_slot, event.changes) if move.node == node]
    return {
        "node": node,
        "offset": event.offset,
        "time": event.time,
        "how": how,
        "is_back": node in scene.replica.members,
        "moved": [{"slot": slot, "to": went_to.get(slot)} for slot in sorted(lost, key=natural)[:_MOVES_SHOWN]],
        "more_moved": max(0, len(lost) - _MOVES_SHOWN),
    }


def _slot_of(move: Move) -> str:
    return str(Slot(move.job, move.task, move.slot))


def usage(past: Past, scene: Scene, period: int) -> Table:
    """By the queue that each job was submitted to, as `peerfold usage` counts."""
    offsets = _offsets_of_last(past, scene, period)
    before = past.up_to(offsets.start - 1)
    began = past.time_at(max(before.offset, 0)) if scene.replica.offset >= 0 else scene.now
    charts = Charts(max(scene.now - period, began), scene.now)
    held = {name: standing_of(before, name) for name in before.schedule.jobs}
    for standing in held.values():
        charts.add(standing.queue or "", began, standing.holds)
    for event, standings in indexed.read(past, offsets, touches_a_job):
        for name, standing in standings.items():
            if earlier := held.pop(name, None):
                charts.add(earlier.queue or "", event.time, earlier.holds, sign=-1)
            if standing.holds:
                charts.add(standing.queue or "", event.time, standing.holds)
                held[name] = standing
    return {"charts": charts.described(scene.replica), "trimmed_until": _trimmed_within(past, offsets)}
