"""Whether the cycle has to go round again, and what it takes along when it does."""

from collections.abc import Iterable

import numpy as np

from ..base.arrays import HIGHEST, Mask
from ..model.schedule import Cause, Move, Schedule
from .admitting.preemption import askers
from .draft import waiting_table
from .draft.draft import Draft
from .draft.quotas import Quotas
from .draft.running_table import JOB, NEED, NO_GIVE


def may_be_unsettled(draft: Draft) -> bool:
    """One pass is exact for floating lanes in one queue.

    A fixed lane may find room once all are seated, and one that has grown may now have to give to a lane that
    was found full before. Between queues, any change of usage changes who may take from whom.
    """
    if draft.quotas and (draft.starved or (draft.moves and (draft.running.wants != HIGHEST).any())):
        return True
    if draft.quotas and draft.moves and (draft.quotas.set_aside_passed or (draft.running.gives != NO_GIVE).any()):
        return True
    if draft.quotas and draft.moves and _has_askers_of_several_lanes(draft, draft.quotas):
        return True
    if not draft.moves or draft.elastic_units.table.size:
        return bool(draft.moves)
    if not (draft.room.has_floating or draft.cleared or any(map(_makes_way, draft.moves))):
        return False
    waiting_needs = draft.waiting.table[waiting_table.NEED]
    return bool(len(waiting_needs) and waiting_needs.min() < 0)


def is_provisional(draft: Draft) -> bool:
    """Whether the last pass was held back by something that the next entry will not know."""
    return bool(draft.own_queue_only or (draft.quotas and draft.quotas.is_newly_alone))


def _has_askers_of_several_lanes(draft: Draft, quotas: Quotas) -> bool:
    """Every cycle tries those that may preempt. Lanes are placed one by one, so such a job may fit in less room."""
    table = draft.waiting.table
    several: Mask = (table[waiting_table.MINIMUM] != table[waiting_table.UNITS]) & (table[waiting_table.NEED] < 0)
    return bool(several.any() and (several & askers(draft, quotas)).any())


def next_pass(last: Draft, schedule: Schedule) -> Draft:
    """A draft that knows what the last pass may have made possible for waiting jobs."""
    draft, rows = Draft(schedule), last.room.rows
    draft.open(
        [rows[move.node] for move in last.moves if _makes_way(move) and move.node in rows] + sorted(last.cleared)
    )
    if draft.elastic_units.table.size and draft.waiting.table.size:
        # A job that has grown can now spare any of its workers, and not only the new ones.
        grown = {draft.jobs[move.job].number for move in last.moves if move.started and move.job in draft.jobs}
        lanes = np.isin(draft.running.table[JOB], sorted(grown)) & (draft.running.gives != NO_GIVE)
        draft.open(draft.elastic_units.nodes_of(draft.running, lanes).tolist())
    if last.quotas and draft.quotas:
        draft.quotas.peak, draft.quotas.changed_leaves = last.quotas.peak, set(last.quotas.changed_leaves)
        draft.newcomers = [job for job in last.starved if job in draft.jobs and draft.jobs[job].rank is None]
        _open_exposed(draft, draft.quotas, last.quotas)
    return draft


def _open_exposed(draft: Draft, quotas: Quotas, last: Quotas) -> None:
    """Extras that a guarantee no longer covers are room for minimums, as is a hold that has passed on."""
    tree, running = quotas.tree, draft.running
    outgrown = ((last.usage > last.before) & (last.usage > tree.guaranteed)).any(axis=0).take(tree.paths).any(axis=0)
    exposed = outgrown.take(running.leaves) & (running.gives != NO_GIVE)
    if last.set_aside_passed or (exposed & (running.table[NEED] > 0)).any():
        draft.opened = None
    else:
        draft.open(draft.elastic_units.nodes_of(running, exposed).tolist())


def _makes_way(move: Move) -> bool:
    return not move.started and move.cause not in (Cause.NODE_LOST, Cause.JOB_ENDED)


def net_moves(moves: Iterable[Move]) -> list[Move]:
    """The moves of several passes, less those that undo each other."""
    uncancelled: dict[tuple[object, ...], Move] = {}
    for move in moves:
        seat = move[1:-1]
        if uncancelled.pop(seat, None) is None:
            uncancelled[seat] = move
    return list(uncancelled.values())
