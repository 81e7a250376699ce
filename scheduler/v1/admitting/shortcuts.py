"""Upper bounds on what a waiting job could get, which spare the cycle from trying those that have no chance."""

import numpy as np

from ...base.arrays import Ints, Mask, everything, ints, where, zeros
from ...model.demand import GPU, PEERS, WHOLE, Need
from ...model.queues import AMOUNTS
from ...model.schedule import Column
from ..draft import waiting_table
from ..draft.draft import Draft
from ..draft.quotas import Quotas, covers
from ..draft.running_table import HELD, LOW, NO_GIVE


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
    offers = {
        name: room.free[name].take(opened) if name in room.free else zeros(len(opened)) for name in waiting_table.LEAST
    }
    yielding = dict.fromkeys(offers, zeros(room.size))
    if draft.elastic_units.table.size:
        nodes = np.bincount(opened, minlength=room.size) > 0
        yielding = draft.elastic_units.extras(
            draft.running, draft.running.gives != NO_GIVE, nodes, draft.policy
        ).amounts(room)
    if room.columns[Column.DEVICES].size:
        devices = room.columns[Column.DEVICES][opened]
        usable = np.maximum(devices.max(axis=1), (devices == WHOLE).sum(axis=1) * WHOLE)
        offers[GPU] = np.where(yielding[GPU].take(opened) > 0, offers[GPU], usable)
    fits = everything(table.shape[1])
    for name, column in waiting_table.LEAST.items():
        fits[table[column] > (offers[name] + yielding[name].take(opened)).max()] = False
    return fits


def private_room(draft: Draft, quotas: Quotas, need: Need) -> Ints:
    """For each queue, at most how many more units of a fixed need it could make room for than a stranger could.

    The extras that a guarantee covers are there for their own queue, or if it is an ancestor's, for that one's clan.
    """
    room, running, tree = draft.room, draft.running, quotas.tree
    offer = draft.elastic_units.extras(running, running.gives != NO_GIVE, room.could_hold(need), draft.policy)
    if not len((offer := offer.sufficient(room, need)).lanes):
        return zeros(len(tree.queues))
    extras: Ints = (running.table[HELD] - running.table[LOW]) // np.maximum(running.traits[AMOUNTS], 1)
    useful = np.minimum(np.bincount(offer.lanes, minlength=len(extras)), extras) * tree.is_guarded.take(running.leaves)
    exposed = ~covers(quotas.slack().take(running.leaves, axis=1), running.traits[AMOUNTS:]).take(offer.lanes)
    # Gains are summed by leaf in the first half of an array, and by clan in the second.
    owners = np.where(tree.has_guarantee, np.arange(len(tree.queues)), tree.limit_roots + len(tree.queues)).take(
        running.leaves
    )
    bounds: list[Ints] = []
    for name, amount in need.amounts:
        each: Ints = running.traits[AMOUNTS + tree.resources.index(name)]
        beside = (room.columns[Column.OPEN] if name == PEERS else room.free[name]).copy()
        np.add.at(beside, offer.nodes, each.take(offer.lanes) * exposed)
        gains = zeros(2 * len(tree.queues))
        np.add.at(gains, owners, useful * each)
        np.add.at(gains, owners.take(offer.lanes), beside.take(offer.nodes) * (useful.take(offer.lanes) > 0))
        bounds.append((gains[: len(tree.queues)] + gains.take(tree.limit_roots + len(tree.queues))) // amount)
    return ints(bounds).min(axis=0)
