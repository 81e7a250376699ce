"""Upper bounds on what a waiting job could get, which spare the cycle from trying those that have no chance."""

import numpy as np

from ...base.arrays import Ints, Mask, everything, ints, where, zeros
from ...draft import waiting_table
from ...draft.draft import Draft
from ...draft.quotas import Quotas, covers
from ...draft.running_table import HELD, LOW, NO_GIVE
from ...model.demand import GPU, PEERS, WHOLE, Need
from ...model.queues import AMOUNTS
from ...model.schedule import Column


def might_use(draft: Draft, opened: Ints) -> Mask:
    """The waiting jobs of which some worker might fit where room has opened. No other's chances have changed."""
    room, table = draft.room, draft.waiting.table
    if not len(opened) or not table.size:
        return ~everything(table.shape[1])
    if room.has_floating:
        # Floating workers can step aside into that room, and so pass it on to any node that is short of peers.
        idle = room.columns[Column.IDLE]
        crowded = (room.columns[Column.OPEN] > idle) & (idle < table[waiting_table.MINIMUM].max())
        opened = np.concatenate([opened, where(crowded)])
    most = _most_on_one_node(draft, opened)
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


def private_room(draft: Draft, quotas: Quotas, need: Need) -> Ints:
    """For each queue, at most how many more units of a fixed need it could make room for than any other queue could.

    The extras that a guarantee covers are there for their own queue. If the guarantee is an ancestor's, they are there
    for all the queues under their limit root.
    """
    room, running, tree = draft.room, draft.running, quotas.tree
    queues = len(tree.queues)
    offer = draft.elastic_units.extras(running, running.gives != NO_GIVE, room.could_hold(need), draft.job_order)
    offer = offer.sufficient(room, need)
    if not len(offer.lanes):
        return zeros(queues)
    # These three have a value for each running lane.
    extras: Ints = (running.table[HELD] - running.table[LOW]) // np.maximum(running.traits[AMOUNTS], 1)
    private = np.minimum(np.bincount(offer.lanes, minlength=len(extras)), extras) * tree.is_guarded.take(running.leaves)
    has_own_guarantee = tree.has_guarantee.take(running.leaves)
    # And these for each unit on offer.
    is_public = ~covers(quotas.slack().take(running.leaves, axis=1), running.traits[AMOUNTS:]).take(offer.lanes)
    is_private = private.take(offer.lanes) > 0

    bounds: list[Ints] = []
    for name, amount in need.amounts:
        per_unit: Ints = running.traits[AMOUNTS + tree.resources.index(name)]
        public_by_node = (room.columns[Column.OPEN] if name == PEERS else room.free[name]).copy()
        np.add.at(public_by_node, offer.nodes, per_unit.take(offer.lanes) * is_public)
        # A private unit that goes also makes useful what anyone could have had on its node.
        gains = private * per_unit
        np.add.at(gains, offer.lanes, public_by_node.take(offer.nodes) * is_private)
        by_leaf, by_limit_root = zeros(queues), zeros(queues)
        np.add.at(by_leaf, running.leaves, gains * has_own_guarantee)
        np.add.at(by_limit_root, tree.limit_roots.take(running.leaves), gains * ~has_own_guarantee)
        bounds.append((by_leaf + by_limit_root.take(tree.limit_roots)) // amount)
    return ints(bounds).min(axis=0)
