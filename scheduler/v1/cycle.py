"""The scheduling cycle: apply the edits, compute quotas, repair and admit minimums, balance extras, seat, commit."""

from collections.abc import Sequence

from ..admitting.limits import past_a_max, past_hundred_percent
from ..base.arrays import HIGHEST
from ..draft.job import DraftJob
from ..draft.running_table import ANY_KEY
from ..editing.apply import edited
from ..editing.jobs import freeze_immovable_tasks
from ..editing.queues import compute_quotas
from ..model.edits import Edit, Outcome
from ..model.schedule import Cause, Schedule, net_moves
from ..placing.acquire import Donors, acquire
from ..placing.seat import seat_everyone
from .candidates import candidates
from .extras import Extras
from .grow import grow
from .growth_order import growth_order
from .preemption import NewerJobs, preempt, try_minimum
from .rerun import Pass, is_provisional, may_be_unsettled, next_pass

_MOST_PASSES = 8
"""Two nearly always do. The limit is there so that no entry can keep a node for ever."""
_MOST_ATTEMPTS = 4
"""Likewise."""


def reschedule(schedule: Schedule, clock: int, edits: Sequence[Edit]) -> Outcome:
    outcome, provisional = _come_to_rest(schedule, clock, edits)
    for _ in range(_MOST_ATTEMPTS):
        if not provisional:
            break
        # Do now what the next entry would, until that is nothing.
        again, provisional = _come_to_rest(outcome.schedule, clock, ())
        if not again.moves:
            break
        outcome = _together([outcome, again])
    return outcome


def _come_to_rest(schedule: Schedule, clock: int, edits: Sequence[Edit]) -> tuple[Outcome, bool]:
    """The outcome, and whether it is provisional.

    The rules for exchanges within and between queues may have no common resting point. Then the jobs that go round
    in circles make do without other queues' workers.
    """
    outcomes, last = _passes(schedule, clock, edits, frozenset())
    for _ in range(_MOST_ATTEMPTS):
        if (oscillating := _oscillating(outcomes)) <= last.own_queue_only:
            break
        outcomes, last = _passes(schedule, clock, edits, last.own_queue_only | oscillating)
    return _together(outcomes), is_provisional(last)


def _oscillating(outcomes: list[Outcome]) -> set[str]:
    """The jobs that were still moving in the later half of the passes, if those ran out."""
    if len(outcomes) < _MOST_PASSES or not outcomes[-1].moves or not outcomes[-1].schedule.queue_state:
        return set()
    return {move.job for outcome in outcomes[_MOST_PASSES // 2 :] for move in outcome.moves}


def _together(outcomes: list[Outcome]) -> Outcome:
    if len(outcomes) == 1:
        return outcomes[0]
    return Outcome(
        schedule=outcomes[-1].schedule,
        moves=net_moves(move for outcome in outcomes for move in outcome.moves),
        preemptions=[preemption for outcome in outcomes for preemption in outcome.preemptions],
        starved=[job for outcome in outcomes for job in outcome.starved],
        killed_by_loss=[job for outcome in outcomes for job in outcome.killed_by_loss],
    )


def _passes(
    schedule: Schedule, clock: int, edits: Sequence[Edit], own_queue_only: frozenset[str]
) -> tuple[list[Outcome], Pass]:
    """Run passes until one leaves nothing to do. Returns the outcome of each, and the last one's draft."""
    draft = edited(Pass(schedule), clock, edits)
    outcomes: list[Outcome] = []
    while True:
        draft.own_queue_only = own_queue_only
        outcomes.append(_run(draft))
        if len(outcomes) == _MOST_PASSES or not may_be_unsettled(draft):
            return outcomes, draft
        draft = next_pass(draft, outcomes[-1].schedule)


def edit_only(schedule: Schedule, clock: int, edits: Sequence[Edit]) -> Outcome:
    draft = edited(Pass(schedule), clock, edits)
    compute_quotas(draft)
    return draft.commit(settled=False)


def _run(draft: Pass) -> Outcome:
    """One pass. Running jobs get their minimums, then waiting jobs get theirs, and extras come last."""
    compute_quotas(draft)
    _enforce_limits(draft)
    _serve(draft, below=draft.job_order.minimum_key(draft.starts))
    _admit(draft)
    _grow_extras(draft)
    seat_everyone(draft)
    freeze_immovable_tasks(draft)
    if draft.quotas:
        draft.quotas.record_usage(draft.clock, rescaled=draft.changed.capacity)
    return draft.commit()


def _admit(draft: Pass) -> None:
    waiting = candidates(draft)
    for job in waiting:
        lack = try_minimum(draft, job)
        if lack and not (waiting.may_preempt and draft.quotas and preempt(draft, draft.quotas, job)):
            waiting.rule_out(job.demand, lack)
        else:
            draft.start(job)
            _serve(draft, below=draft.job_order.minimum_key(draft.starts))


def _grow_extras(draft: Pass) -> None:
    _serve(draft, below=HIGHEST)
    rounds = 1
    while draft.favour_the_granted() and (rounds := rounds + 1) <= _MOST_PASSES:
        _serve(draft, below=HIGHEST)


def _enforce_limits(draft: Pass) -> None:
    """Stop what a change of the settings, or a reservation's end, has left no place for."""
    for job in past_hundred_percent(draft):
        draft.starve(job)
    for job in past_a_max(draft):
        draft.starve(job, Cause.QUEUE_MAX)
    if draft.quotas and (cap := Extras(ANY_KEY).shed(draft)):
        raise AssertionError(f"{draft.quotas.tree.queues[cap.queue].name} is over its max, and has no extras")


def _serve(draft: Pass, below: int) -> None:
    """Serve the running jobs' wants with keys under `below`, lowest first, until none can be served."""
    order = growth_order(draft)
    while True:
        short = draft.next_short()
        row = order.next_want(draft.job_order.minimum_key(short.rank or 0) if short else below)
        if row is not None:
            if lack := grow(draft, order, draft.lane_at(row), draft.running.wants.item(row)):
                order.mark_full(row, lack)
        elif short is not None:
            _repair(draft, short)
        else:
            return


def _repair(draft: Pass, job: DraftJob) -> None:
    """Bring a running job back to its minimum, or else stop it whole."""
    asks, checkpoint = job.missing(), draft.checkpoint()
    tiers: list[Donors] = [Extras.for_minimum(draft, asks, job.rank or 0)]
    # Only a loss of peers stops a running job for an older one.
    if draft.changed.peers_lost:
        tiers.append(NewerJobs(job))
    if acquire(draft, asks, tiers) or job.has_lost_immovable_worker:
        draft.roll_back(checkpoint)
        draft.starve(job)
