"""Setting nodes aside for a job that has waited long, so that smaller ones can't pass it for ever."""

from bisect import bisect_left
from collections.abc import Callable, Sequence

import numpy as np

from ..base.arrays import Ints, Mask, ints, where, zeros
from ..draft import waiting_table
from ..draft.draft import Draft
from ..draft.job import Asks
from ..draft.quotas import Quotas
from ..draft.running_table import LOW, NEED
from ..model.demand import Demand
from ..model.lanes import floating
from ..model.queues import AMOUNTS, SUBMITTED
from ..model.schedule import Column, Hold, Promise, SetAside
from ..nodes.room import Room
from ..nodes.tag_matching import Matching
from ..placing.acquire import Donors, acquire
from ..placing.place import Lack, try_when_empty

_FULL = 256


def oldest(table: Ints) -> int:
    """The number of the first to be submitted, of these columns of the waiting table."""
    return int(table[waiting_table.JOB].min())


def renew_set_aside(
    draft: Draft,
    quotas: Quotas,
    eligible: Mask,
    first: Callable[[Ints], int] = oldest,
    promise_for: Callable[[Demand], Promise | None] = lambda _: None,
) -> None:
    """Set nodes aside for the `first` eligible waiting job that has waited long enough and fits the empty cluster.

    If it can be promised a start, it gets that instead.
    """
    after, table, set_aside = quotas.tree.sharing.hold_after, draft.waiting.table, None
    if after is not None:
        traits, totals = table[waiting_table.TRAITS :], ints([[quotas.totals[name]] for name in quotas.tree.resources])
        starving = eligible & (traits[SUBMITTED] <= draft.clock - after) & (traits[AMOUNTS:] <= totals).all(axis=0)
        while set_aside is None and starving.any():
            demand = draft.jobs[draft.numbered[first(table[:, starving])]].demand
            old = quotas.set_aside
            still_stands = (
                isinstance(old, SetAside) and old.job == demand.job and all(map(draft.room.is_open, old.nodes))
            )
            set_aside = promise_for(demand) or (old if still_stands else _choose(draft, demand))
            starving &= table[waiting_table.SHAPE] != demand.shape
    if set_aside != quotas.set_aside:
        quotas.set_aside, quotas.set_aside_passed, draft.changed.freed = set_aside, True, None


def _choose(draft: Draft, demand: Demand) -> SetAside | None:
    """As few nodes as will do, of those that are nearest to empty."""
    room = draft.room
    useful = np.logical_or.reduce([room.could_hold(lane.need) for lane in demand.lanes])
    order = room.order[useful.take(room.order)]
    order = order[_fullness(room, demand).take(order).argsort(kind="stable")]

    def booked(count: int) -> Draft | Lack:
        return try_when_empty(draft, demand, order[:count])

    if not len(order) or isinstance(booked(len(order)), Lack):
        return None
    enough = bisect_left(range(len(order)), True, lo=1, key=lambda count: not isinstance(booked(count), Lack))
    if isinstance(empty := booked(enough), Lack):
        return None
    rows, order = {spot.row for _, _, spot in empty.journal if spot}, order[:enough]
    for lane in demand.lanes:
        if lane.need.floats:
            able = order[room.could_hold(lane.need).take(order)]
            enough_peers = room.columns[Column.PEERS].take(able).cumsum().searchsorted(demand.minimum) + 1
            rows.update(able[:enough_peers].tolist())
    return SetAside(demand.job, tuple(sorted(room.hosts[row].machine.name for row in sorted(rows))))


def _fullness(room: Room, demand: Demand) -> Ints:
    """How full each node is, in whichever of the job's resources it is fullest."""
    pairs = [(room.total[name], room.free[name]) for name, _ in demand.request if name in room.total]
    pairs.append((room.columns[Column.PEERS], room.columns[Column.IDLE]))
    return np.maximum.reduce([(total - free) * _FULL // np.maximum(total, 1) for total, free in pairs])


def acquire_beside(set_aside: Hold, draft: Draft, asks: Asks, tiers: Sequence[Donors]) -> Lack | None:
    """`acquire` a new minimum, or desired units, leaving alone the nodes that are set aside.

    Floating workers are on no node in particular, so for them the rule is one of counting: no more of their minimums
    than before may depend on those nodes' peers.
    """
    room, checkpoint = draft.room, draft.checkpoint()
    aside = room.mask(room.bits(set_aside.nodes))
    before = _overflow(draft, aside, ())
    with room.excluding(aside):
        lack = acquire(draft, asks, tiers)
    if lack is None and _overflow(draft, aside, asks) > before:
        draft.roll_back(checkpoint)
        lane, units = asks[0]
        return Lack(lane.need, want=units, have=units - 1)
    return lack


def _overflow(draft: Draft, aside: Mask, asks: Asks) -> int:
    """How many floating workers of running minimums and of the asks would find no peer on the other nodes."""
    room, table = draft.room, draft.running.table
    minimums = {tags: int(table[LOW, where(table[NEED] == floating(tags).key)].sum()) for tags in room.floating_booked}
    for lane, units in asks:
        if lane.need.floats and lane.job.rank is None:  # the table has those of a running job
            minimums[lane.need.tags] += units
    peers = np.where(aside, zeros(room.size), room.columns[Column.OPEN])
    shortage = Matching(room.matching.pools, peers, minimums).shortage() if minimums else None
    return shortage.peers if shortage else 0
