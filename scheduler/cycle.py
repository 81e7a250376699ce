"""The scheduling cycle: apply an edit, compute quotas, repair and admit minimums, balance extras, seat, commit."""

from collections.abc import Callable

import numpy as np

from .admission import past_a_max, past_hundred_percent, try_minimum
from .arrays import HIGHEST
from .candidates import candidates
from .donors import Donors, acquire
from .draft import Draft, Outcome
from .extras import Extras
from .ledger import compute_quotas
from .line import ANY_TURN
from .model import floating
from .placement import Lack
from .preemption import preempt
from .revision import take_root
from .seating import seat_everyone
from .settling import may_be_unsettled, net_moves, next_pass
from .share import Asks, LaneShare, Share
from .standing import Abroad, AtHome
from .state import Cause, Column, Schedule
from .turns import Turns, turns
from .victims import NewerJobs

Edit = Callable[[Draft], object]

_MOST_PASSES = 8
"""Two nearly always do. The limit is there so that no entry can keep a node for ever."""
_MOST_ZIGZAGS = 64
"""Likewise. Exchanges between queues run out, and so do those within one, but each kind can undo the other."""
_STEADY_STRIDES = 5


def reschedule(schedule: Schedule, edit: Edit) -> Outcome:
    """The schedule after an edit. Running it again with no edit changes nothing."""
    outcomes = _passes(schedule, edit, frozenset())
    if len(outcomes) == _MOST_PASSES and outcomes[-1].schedule.ledger:
        # The rules for exchanges within and between queues have no common resting point here. Rather than go round
        # again at every entry, these jobs make do without other queues' workers.
        restless = frozenset(move.job for outcome in outcomes[_MOST_PASSES // 2 :] for move in outcome.moves)
        outcomes = _passes(schedule, edit, restless)
    if len(outcomes) == 1:
        return outcomes[0]
    return Outcome(
        outcomes[-1].schedule,
        net_moves(move for outcome in outcomes for move in outcome.moves),
        [job for outcome in outcomes for job in outcome.uprooted],
        [preemption for outcome in outcomes for preemption in outcome.preemptions],
        [job for outcome in outcomes for job in outcome.starved],
    )


def _passes(schedule: Schedule, edit: Edit, homebound: frozenset[str]) -> list[Outcome]:
    draft = Draft(schedule)
    edit(draft)
    outcomes: list[Outcome] = []
    while True:
        draft.homebound = homebound
        outcomes.append(_run(draft))
        if len(outcomes) == _MOST_PASSES or not may_be_unsettled(draft):
            return outcomes
        draft = next_pass(draft, outcomes[-1].schedule)


def edit_only(schedule: Schedule, edit: Edit) -> Outcome:
    """The edit's own effect, for when the cycle has failed. The next cycle takes up what it leaves."""
    draft = Draft(schedule)
    edit(draft)
    compute_quotas(draft)
    return draft.commit(settled=False)


def _run(draft: Draft) -> Outcome:
    compute_quotas(draft)
    _enforce_limits(draft)
    _serve(draft, below=draft.policy.minimum_key(draft.starts))
    waiting = candidates(draft)
    for share in waiting:
        lack = try_minimum(draft, share)
        if lack and not (waiting.may_preempt and draft.quotas and preempt(draft, draft.quotas, share)):
            waiting.rule_out(share.demand, lack)
        else:
            draft.start(share)
            _serve(draft, below=draft.policy.minimum_key(draft.starts))
    _serve(draft, below=HIGHEST)
    rounds = 1
    while draft.favour_the_granted() and (rounds := rounds + 1) <= _MOST_PASSES:
        _serve(draft, below=HIGHEST)
    seat_everyone(draft)
    take_root(draft)
    if draft.quotas:
        draft.quotas.record_usage(draft.clock, rescaled=draft.resized)
    return draft.commit()


def _enforce_limits(draft: Draft) -> None:
    """Stop what a change of the settings, or a reservation's end, has left no place for."""
    for share in past_hundred_percent(draft):
        draft.starve(share)
    for share in past_a_max(draft):
        draft.starve(share, Cause.QUEUE_MAX)
    while (quotas := draft.quotas) and (cap := quotas.excess()):
        if isinstance(Extras(ANY_TURN).relieve(draft, Lack(floating(()), 0, 0, cap=cap)), Lack):
            raise AssertionError(f"{quotas.tree.queues[cap.queue].name} is over its max, and has no extras")


def _serve(draft: Draft, below: int) -> None:
    """Serve the running jobs' wants with keys under `below`, each in its turn, until none can be served."""
    order = turns(draft)
    while True:
        short = draft.oldest_short()
        row = order.next_want(draft.policy.minimum_key(short.rank or 0) if short else below)
        if row is not None:
            if lack := _grow(draft, order, draft.lane_at(row), draft.line.wants.item(row)):
                order.mark_full(row, lack)
        elif short is not None:
            _repair(draft, short)
        else:
            return


def _repair(draft: Draft, share: Share) -> None:
    asks, checkpoint = share.missing(), draft.checkpoint()
    tiers: list[Donors] = [Extras.for_minimum(draft, asks, share.rank or 0)]
    # Only a loss of peers stops a running job for an older one.
    if draft.peers_lost:
        tiers.append(NewerJobs(share))
    if acquire(draft, asks, tiers) or share.is_uprooted:
        draft.roll_back(checkpoint)
        draft.starve(share)


def _grow(draft: Draft, order: Turns, lane: LaneShare, want: int) -> Lack | None:
    """Get a lane at least one more unit. A stride that goes too far is taken back by whoever it passed."""
    lane.zigzags += lane.units < lane.reached
    eager = 1 << max(0, lane.streak - _STEADY_STRIDES)
    units = min(lane.high - lane.units, order.stride(_free_units(draft, lane), eager))
    while True:
        key = want if units == 1 else lane.share.key(lane, lane.units + units - 1)
        asks: Asks = [(lane, units)]
        lack = acquire(draft, asks, _donors_of_extras(draft, asks, key))
        lane.streak = lane.streak + 1 if lack is None else max(0, lane.streak - 2)
        if lack is None or units == 1:
            lane.reached = lane.units
            return lack
        units //= 2


def _donors_of_extras(draft: Draft, asks: Asks, key: int) -> list[Donors]:
    lane, quotas = asks[0][0], draft.quotas
    rank = lane.share.rank or 0
    tiers: list[Donors] = [Extras((key, rank), quotas and AtHome(quotas, asks))]
    if quotas and lane.zigzags < _MOST_ZIGZAGS and lane.share.demand.job not in draft.homebound:
        tiers.insert(0, Extras((key, rank), Abroad(quotas, asks)))
    # Beside other queues, the newer job would take its minimum back by way of theirs, and so for ever.
    if (
        draft.peers_lost
        and key < draft.policy.minimum_key(rank + 1)
        and (not quotas or quotas.is_alone(quotas.leaf(lane)))
    ):
        tiers.append(NewerJobs(lane.share))
    return tiers


def _free_units(draft: Draft, lane: LaneShare) -> int:
    room, need = draft.room, lane.need
    if need.floats:
        return room.matching.spare_for(need.tags)
    return int(room.caps(need, np.maximum(room.columns[Column.IDLE], 0)).sum())
