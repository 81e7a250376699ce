"""Whether the cycle has to go round again, and what it takes along when it does."""

import numpy as np

from ..admitting.grounds import askers
from ..base.arrays import HIGHEST
from ..draft import waiting_table
from ..draft.draft import Draft
from ..draft.quotas import Quotas
from ..draft.running_table import JOB, NEED, NO_GIVE
from ..model.schedule import Cause, Move, Schedule


class Pass(Draft):
    """The draft of one pass of the cycle."""

    own_queue_only: frozenset[str] = frozenset()
    """The jobs whose extras may take none from other queues."""


def may_be_unsettled(draft: Draft) -> bool:
    """One pass is exact for floating lanes in one queue.

    A fixed lane may find room once all are seated, and one that has grown may now have to give to a lane that
    was found full before. Between queues, any change of usage changes who may take from whom.
    """
    moved = bool(draft.decided.moves)
    if draft.quotas and (draft.decided.starved or (moved and _queues_may_exchange(draft, draft.quotas))):
        return True
    if not moved or draft.elastic_units.table.size:
        return moved
    if not (draft.room.has_floating or draft.changed.cleared or any(map(_makes_way, draft.decided.moves))):
        return False
    waiting_needs = draft.waiting.table[waiting_table.NEED]
    return bool(len(waiting_needs) and waiting_needs.min() < 0)


def _queues_may_exchange(draft: Draft, quotas: Quotas) -> bool:
    someone_wants, someone_gives = (draft.running.wants != HIGHEST).any(), (draft.running.gives != NO_GIVE).any()
    return bool(
        someone_wants or someone_gives or quotas.set_aside_passed or _has_askers_of_several_lanes(draft, quotas)
    )


def is_provisional(draft: Pass) -> bool:
    """Whether the last pass was held back by something that the next entry will not know."""
    return bool(draft.own_queue_only or (draft.quotas and draft.quotas.is_newly_alone))


def _has_askers_of_several_lanes(draft: Draft, quotas: Quotas) -> bool:
    """Every cycle tries those that may preempt, and such a job may fit in less room."""
    several = waiting_table.several_lanes(draft.waiting.table)
    return bool(several.any() and (several & askers(draft, quotas)).any())


def next_pass(last: Draft, schedule: Schedule) -> Pass:
    """A draft that knows what the last pass may have made possible for waiting jobs."""
    draft, rows = Pass(schedule), last.room.rows
    vacated = [rows[move.node] for move in last.decided.moves if _makes_way(move) and move.node in rows]
    draft.note_freed(vacated + sorted(last.changed.cleared))
    if draft.elastic_units.table.size and draft.waiting.table.size:
        # A job that has grown can now spare any of its workers, and not only the new ones.
        grown = {draft.jobs[move.job].number for move in last.decided.moves if move.started and move.job in draft.jobs}
        lanes = np.isin(draft.running.table[JOB], sorted(grown)) & (draft.running.gives != NO_GIVE)
        draft.note_freed(draft.elastic_units.nodes_of(draft.running, lanes).tolist())
    if last.quotas and draft.quotas:
        draft.quotas.peak, draft.quotas.changed_leaves = last.quotas.peak, set(last.quotas.changed_leaves)
        draft.changed.newcomers = [
            job for job in last.decided.starved if job in draft.jobs and draft.jobs[job].rank is None
        ]
        _open_exposed(draft, draft.quotas, last.quotas)
    return draft


def _open_exposed(draft: Draft, quotas: Quotas, last: Quotas) -> None:
    """Extras that a guarantee no longer covers are room for minimums, as are nodes that are no longer set aside."""
    tree, running = quotas.tree, draft.running
    grew_past_guarantee = ((last.usage > last.before) & (last.usage > tree.guaranteed)).any(axis=0)
    outgrown = grew_past_guarantee.take(tree.paths).any(axis=0)
    exposed = outgrown.take(running.leaves) & (running.gives != NO_GIVE)
    if last.set_aside_passed or (exposed & (running.table[NEED] > 0)).any():
        draft.changed.freed = None
    else:
        draft.note_freed(draft.elastic_units.nodes_of(running, exposed).tolist())


def _makes_way(move: Move) -> bool:
    """Whether the cycle, and not the entry itself, has stopped this worker."""
    return not move.started and move.cause not in (Cause.NODE_LOST, Cause.JOB_ENDED)
