"""At most how many units there could be room for, which spares waiting jobs a try that has no chance."""

import numpy as np

from ..admitting.bounds import no_smaller
from ..base.arrays import Ints, Mask, nothing, sums_by, where, zeros
from ..draft import waiting_table
from ..draft.draft import Draft
from ..draft.job import DraftJob
from ..draft.offer import AMOUNTS, COUNT, PEERS
from ..draft.quotas import Quotas
from ..model.demand import JobScheduler
from ..model.lanes import Need
from ..model.queues import leaves_in
from ..model.schedule import Column, SetAside
from ..placing.place import Lack
from .clearing import Shortfall, holdings_of
from .draft import OrderedDraft

_NEEDS_BOUNDED = 16
"""Bounding a need costs a pass over the nodes, so only the commonest are."""


def too_large(draft: Draft, table: Ints, hopeful: Mask, kept_off_hold: Mask) -> Mask:
    """The hopeful waiting jobs with a fixed lane that would not fit even if every extra gave way."""
    room, needs = draft.room, table[waiting_table.NEED]
    rows, failing = where(hopeful & (needs < 0)), nothing(len(needs))
    if len(rows) < 2:
        return failing
    extras = holdings_of(draft, draft.running.with_fixed_extras(), room.mask(room.live))
    freed = {
        row: sums_by(extras.nodes, extras.table[row] * extras.table[COUNT], room.size)
        for row in (PEERS, *AMOUNTS.values())
    }
    set_aside = draft.quotas and draft.quotas.set_aside
    held = room.mask(room.bits(set_aside.nodes if isinstance(set_aside, SetAside) else ()))
    keys, examples, jobs = np.unique(needs.take(rows), return_index=True, return_counts=True)
    for at in (-jobs).argsort(kind="stable")[:_NEEDS_BOUNDED].tolist():
        lanes = draft.jobs[draft.numbered[table.item(waiting_table.JOB, rows[examples[at]])]].demand.lanes
        caps = _caps(draft, next(lane.need for lane in lanes if lane.need.key == keys[at]), freed)
        most = caps.sum() - kept_off_hold * caps[held].sum()
        failing |= (needs == keys[at]) & (table[waiting_table.UNITS] > most)
    return failing


def _caps(draft: Draft, need: Need, freed: dict[int, Ints]) -> Ints:
    room = draft.room
    caps = (room.columns[Column.OPEN] + freed[PEERS]) // need.peers * room.could_hold(need)
    for name, amount in need.resources:
        if name in AMOUNTS and name in room.free:
            more = freed[AMOUNTS[name]]
            caps = np.minimum(caps, np.where(more > 0, (room.free[name] + more) // amount, room.caps_by(name, amount)))
    return caps


def fail_in_other_leaves(draft: OrderedDraft, quotas: Quotas, table: Ints, failed: DraftJob, lack: Lack) -> Mask:
    """The waiting jobs that would fail as this one has, even if they are in another leaf.

    They have the same free room and donors as it had, and beside those only the extras inside their own guarantee.
    """
    running, tree = draft.running, quotas.tree
    giving = running.leaves[running.has_extras]
    was_denied_own_extras = draft.job_scheduler is JobScheduler.GREEDY and tree.leaf(failed.demand.terms) in giving
    if was_denied_own_extras or lack.cap or quotas.cap(failed.missing()):
        return nothing(table.shape[1])
    if not tree.is_guarded.take(giving).any():
        return no_smaller(draft, table, failed.demand, lack)
    draft.deal.catch_up(draft, quotas)

    def by_own_guarantor(of_lanes: Ints) -> Ints:
        guarantors, leaves = tree.nearest_guarantors, leaves_in(table[waiting_table.TRAITS :])
        sums = sums_by(guarantors.take(running.leaves), of_lanes, len(guarantors))
        return sums[guarantors[leaves]]

    guaranteed = draft.deal.guaranteed_extras
    if len(failed.lanes) > 1 or lack.need.floats or draft.room.has_floating:
        return no_smaller(draft, table, failed.demand, lack) & (by_own_guarantor(guaranteed) == 0)
    most = lack.have + by_own_guarantor(guaranteed * _most_gained(draft, lack.need))
    return (table[waiting_table.NEED] == lack.need.key) & (table[waiting_table.UNITS] > most)


def _most_gained(draft: Draft, need: Need) -> Ints:
    """For each running lane, at most how many more of a need would fit for each of its extras that stopped."""
    gains, nodes = zeros(len(draft.running.held)), draft.room.could_hold(need)
    if nodes.any():
        shortfall = Shortfall(draft, need, holdings_of(draft, draft.running.with_fixed_extras(), nodes))
        gains[shortfall.hopeful.lanes] = shortfall.most_gained()
    return gains
