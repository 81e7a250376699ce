"""The scheduling cycle: apply an edit, repair and admit minimums, balance extras, seat, commit."""

from collections.abc import Callable, Iterable

import numpy as np

from .admission import Candidates, past_hundred_percent, try_minimum
from .arrays import HIGHEST
from .donors import Donors, Extras, NewerJobs, acquire
from .draft import Draft, Outcome
from .model import floating
from .placement import Lack
from .restore import take_root
from .seating import seat_everyone
from .share import LaneShare, Share
from .state import Cause, Column, Move, Schedule
from .waiting import NEED as WAITING_NEED

Edit = Callable[[Draft], None]

_MOST_PASSES = 8
"""Two nearly always do. The limit is there so that no entry can keep a node for ever."""
_STEADY_STRIDES = 5


def reschedule(schedule: Schedule, edit: Edit) -> Outcome:
    """The schedule after an edit. Running it again with no edit changes nothing."""
    draft = Draft(schedule)
    edit(draft)
    outcomes = [_run(draft)]
    while draft.moves and _may_be_unsettled(draft) and len(outcomes) < _MOST_PASSES:
        vacated = [draft.room.rows[move.node] for move in draft.moves if _makes_way(move)] + sorted(draft.cleared)
        draft = Draft(outcomes[-1].schedule)
        draft.open(vacated)
        outcomes.append(_run(draft))
    if len(outcomes) == 1:
        return outcomes[0]
    return Outcome(
        outcomes[-1].schedule,
        _net(move for outcome in outcomes for move in outcome.moves),
        [job for outcome in outcomes for job in outcome.uprooted],
    )


def edit_only(schedule: Schedule, edit: Edit) -> Outcome:
    """The edit's own effect, for when the cycle has failed. The next cycle takes up what it leaves."""
    draft = Draft(schedule)
    edit(draft)
    return draft.commit(settled=False)


def _run(draft: Draft) -> Outcome:
    for share in past_hundred_percent(draft):
        draft.starve(share)
    _serve(draft, below=draft.policy.minimum_key(draft.starts))
    candidates = Candidates(draft)
    for share in candidates:
        if lack := try_minimum(draft, share):
            candidates.rule_out(share.demand, lack)
        else:
            draft.start(share)
            _serve(draft, below=draft.policy.minimum_key(draft.starts))
    _serve(draft, below=HIGHEST)
    rounds = 1
    while draft.favour_the_granted() and (rounds := rounds + 1) <= _MOST_PASSES:
        _serve(draft, below=HIGHEST)
    seat_everyone(draft)
    return take_root(draft.commit(), draft.started)


def _serve(draft: Draft, below: int) -> None:
    """Serve the running jobs' wants with keys under `below`, lowest first, until none can be served."""
    while True:
        short = draft.oldest_short()
        row = draft.line.next_want(draft.policy.minimum_key(short.rank or 0) if short else below)
        if row is not None:
            lane = draft.lane_at(row)
            if lack := _grow(draft, lane, draft.line.wants.item(row)):
                # Later wants have fewer donors, so all that compete for the same peers would fail as well.
                rivals = lack.shortage.needs if lack.shortage and lane.need.floats else ()
                draft.line.mark_full([lane.need.key, *(floating(tags).key for tags in rivals)])
        elif short is not None:
            _repair(draft, short)
        else:
            draft.line.forget_full()
            return


def _donors(draft: Draft, key: int, rank: int) -> list[Donors]:
    # Only a loss of peers stops a running job.
    if draft.peers_lost and key < draft.policy.minimum_key(rank + 1):
        return [Extras(key, rank), NewerJobs(rank)]
    return [Extras(key, rank)]


def _repair(draft: Draft, share: Share) -> None:
    rank, checkpoint = share.rank or 0, draft.checkpoint()
    lack = acquire(draft, share.missing(), _donors(draft, draft.policy.minimum_key(rank), rank))
    if lack or share.is_uprooted:
        draft.roll_back(checkpoint)
        draft.starve(share)


def _grow(draft: Draft, lane: LaneShare, want: int) -> Lack | None:
    """Get a lane at least one more unit. A stride that goes too far is taken back by whoever it passed."""
    share = lane.share
    units = min(lane.high - lane.units, _stride(draft, lane))
    while True:
        key = want if units == 1 else share.key(lane, lane.units + units - 1)
        lack = acquire(draft, [(lane, units)], _donors(draft, key, share.rank or 0))
        lane.streak = lane.streak + 1 if lack is None else max(0, lane.streak - 2)
        if lack is None or units == 1:
            return lack
        units //= 2


def _stride(draft: Draft, lane: LaneShare) -> int:
    """An even part of the free room. Failing that one unit, and doubling for a lane that keeps growing."""
    room, need = draft.room, lane.need
    if need.floats:
        free = room.matching.spare_for(need.tags)
    else:
        free = int(room.caps(need, np.maximum(room.columns[Column.IDLE], 0)).sum())
    even_part = free // (draft.line.wanting() or 1) if free > 1 else 0
    return max(even_part, 1 << max(0, lane.streak - _STEADY_STRIDES))


def _may_be_unsettled(draft: Draft) -> bool:
    """One pass is exact for floating lanes.

    A fixed lane may find room once all are seated, and one that has grown may now have to give to a lane that
    was found full before.
    """
    if draft.holdings.table.size:
        return True
    if not (draft.room.has_floating or draft.cleared or any(map(_makes_way, draft.moves))):
        return False
    waiting_needs = draft.waiting.table[WAITING_NEED]
    return bool(len(waiting_needs) and waiting_needs.min() < 0)


def _makes_way(move: Move) -> bool:
    return not move.started and move.cause in (Cause.SHARE, Cause.STEPPED_ASIDE, Cause.STARVED)


def _net(moves: Iterable[Move]) -> list[Move]:
    """The moves of several passes, less those that undo each other."""
    standing: dict[tuple[object, ...], Move] = {}
    for move in moves:
        seat = move[1:-1]
        if standing.pop(seat, None) is None:
            standing[seat] = move
    return list(standing.values())
