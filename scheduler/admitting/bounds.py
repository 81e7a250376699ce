"""Upper bounds on what a waiting job could get, which spare the cycle from trying those that have no chance."""

import numpy as np

from ..base.arrays import Ints, Mask, everything, nothing, where, zeros
from ..draft import waiting_table
from ..draft.draft import Draft
from ..draft.running_table import NO_GIVE
from ..model.demand import Demand
from ..model.lanes import floating
from ..model.machine import GPU, WHOLE
from ..model.schedule import Column
from ..placing.place import Lack


def might_use(draft: Draft, freed: Ints) -> Mask:
    """The waiting jobs of which some worker might fit where room was freed. No other's chances have changed."""
    room, table = draft.room, draft.waiting.table
    if not len(freed) or not table.size:
        return nothing(table.shape[1])
    if room.has_floating:
        # Floating workers can step aside into that room, and so pass it on to any node that is short of peers.
        idle = room.columns[Column.IDLE]
        crowded = (room.columns[Column.OPEN] > idle) & (idle < table[waiting_table.MINIMUM].max())
        freed = np.concatenate([freed, where(crowded)])
    most = _most_on_one_node(draft, freed)
    fits = everything(table.shape[1])
    for name, column in waiting_table.LEAST.items():
        fits[table[column] > most[name]] = False
    return fits


def _most_on_one_node(draft: Draft, rows: Ints) -> dict[str, int]:
    """The most of each resource that any of these nodes could offer one worker, if its extras gave way."""
    room, names = draft.room, waiting_table.LEAST
    free = {name: room.free[name].take(rows) if name in room.free else zeros(len(rows)) for name in names}
    of_extras = dict.fromkeys(names, zeros(room.size))
    if draft.elastic_units.table.size:
        nodes, has_extras = np.bincount(rows, minlength=room.size) > 0, draft.running.gives != NO_GIVE
        of_extras = draft.elastic_units.extras(draft.running, has_extras, nodes, draft.job_order).amounts(room)
    if room.columns[Column.DEVICES].size:
        # A worker takes part of one GPU or whole ones, so the scraps of several are no use to it.
        devices = room.columns[Column.DEVICES][rows]
        usable = np.maximum(devices.max(axis=1), (devices == WHOLE).sum(axis=1) * WHOLE)
        free[GPU] = np.where(of_extras[GPU].take(rows) > 0, free[GPU], usable)
    return {name: int((free[name] + of_extras[name].take(rows)).max()) for name in names}


def no_smaller(draft: Draft, table: Ints, demand: Demand, lack: Lack) -> Mask:
    """The waiting jobs that ask for at least what was lacking."""
    shortage = lack.shortage
    failing: Mask = table[waiting_table.SHAPE] == demand.shape
    if shortage is None and lack.cap is None and len(demand.lanes) == 1:
        failing |= (table[waiting_table.NEED] == lack.need.key) & (table[waiting_table.UNITS] > lack.have)
    if shortage is None or not all(lane.need.floats for lane in demand.lanes):
        return failing
    if shortage.nodes == draft.room.live:
        failing |= table[waiting_table.MINIMUM] > lack.have
    for tags in shortage.needs:
        failing |= (table[waiting_table.NEED] == floating(tags).key) & (table[waiting_table.UNITS] > lack.have)
    return failing
