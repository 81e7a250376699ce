"""One entry's scheduling: one loop, which repairs jobs, places desired workers, starts waiting jobs and serves wants.

It goes in *rounds*. In a round each waiting job is tried once, and wants are served in order until all have failed. The
schedule is *at rest* after a round that changed nothing. That depends on the schedule alone, so scheduling it again
moves nobody.

Why it ends:

- A failure changes nothing, and uses up a turn of the round or shortens a stride. Another round needs a change.
- A repair brings a job back to its minimum or stops it. Only a job's first repair may leave others to repair.
- A start takes a job out of waiting, and only two kinds of start put others back. A job preempts at most once, since
  being stopped begins its delay anew. A job that comes back after a loss of nodes stops only lower priorities.
- So from some point on the same jobs run, and nothing takes a desired unit. Each that is placed leaves one fewer.
- Only a want inside a guarantee takes an item's unit, and only one outside every guarantee, whose place is later.
- From then on, a want that is served takes only from later places in the order (`order.py`). It leaves every earlier
  place as it was and fills one more, so the sorted list of the filled places falls, and there are finitely many such
  lists.

Any further mask on nodes or donors, and any other order of serving, keeps all six true. Ending is not ending soon, so
there is also a budget. Repairs are outside it, since a schedule must always be valid.
"""

from collections.abc import Sequence

from ..admitting.limits import past_a_max, past_hundred_percent
from ..admitting.wake import next_right
from ..draft import waiting_table
from ..draft.job import DraftJob, DraftLane
from ..draft.running_table import NEED, NO_WANT, UNPLACED
from ..editing.apply import edited
from ..editing.jobs import freeze_immovable_tasks
from ..editing.progress import offer_idle_slots
from ..editing.queues import compute_quotas
from ..model.demand import MAX_TASKS, JobScheduler
from ..model.edits import Edit, Outcome, Wake
from ..model.lanes import floating
from ..model.schedule import Cause, Promise, Round, Schedule, net_moves
from ..placing.acquire import rivals
from ..placing.place import Lack
from ..placing.seat import seat_everyone
from .desired import Desires, shed_for_max
from .draft import OrderedDraft
from .extras import Extras
from .minimums import come_back, preempt, repair, try_minimum
from .turns import Turns
from .waiting import Waiting
from .wants import Wants


def reschedule(schedule: Schedule, clock: int, edits: Sequence[Edit]) -> Outcome:
    draft = edited(OrderedDraft(schedule), clock, edits)
    compute_quotas(draft)
    offer_idle_slots(draft)
    _enforce_limits(draft)
    resumed = schedule.round
    if resumed is not None and not _only_time_has_passed(schedule, clock, edits):
        # A job or lane that has had its turn might fare better now, so the round begins again.
        resumed = None
        draft.reconsider()
    cycle = _Cycle(draft, resumed)
    left = cycle.run()
    if _freeze_immovable_tasks(draft):
        left = Round(changed=True)
    if draft.quotas:
        draft.quotas.record_usage(draft.clock, rescaled=draft.changed.capacity)
    if draft.jobs_stopped or cycle.seatings > 1:
        draft.decided.moves = net_moves(draft.decided.moves)
    return draft.commit(left=left, spent=draft.budget.spent)


def edit_only(schedule: Schedule, clock: int, edits: Sequence[Edit]) -> Outcome:
    draft = edited(OrderedDraft(schedule), clock, edits)
    compute_quotas(draft)
    return draft.commit(settled=False)


def _only_time_has_passed(schedule: Schedule, clock: int, edits: Sequence[Edit]) -> bool:
    """Whether nothing has changed since this schedule, and no waiting job has gained a right by waiting."""
    return all(isinstance(edit, Wake) for edit in edits) and clock < next_right(schedule)


def _enforce_limits(draft: OrderedDraft) -> None:
    """Stop what a change of the settings, or a reservation's end, has left no place for."""
    for job in past_hundred_percent(draft):
        draft.stop_whole(job, Cause.STARVED)
    for job in past_a_max(draft):
        draft.stop_whole(job, Cause.QUEUE_MAX)
    while draft.quotas and (cap := draft.quotas.excess()):
        lack = Lack(floating(()), want=0, have=0, cap=cap)
        if isinstance(Extras(draft, None).relieve(draft, lack), Lack) and not shed_for_max(draft, lack):
            # Only a max per user is left to this, since `past_a_max` has seen to the queues' minimums.
            rows = rivals(draft, lack)
            newest = draft.lane_at(rows[draft.running.held.take(rows) > 0].item(0)).job
            draft.stop_whole(newest, Cause.QUEUE_MAX)


def _freeze_immovable_tasks(draft: OrderedDraft) -> bool:
    """Fix the sizes of those that have just started. Returns whether that may matter to anyone who wants room."""
    if not any(draft.job(name).demand.has_immovable_task for name in draft.decided.started):
        return False
    freeze_immovable_tasks(draft)
    running = draft.running
    return not draft.waiting.is_empty or bool((running.wants != NO_WANT).any() or running.table[UNPLACED].any())


class _Cycle:
    def __init__(self, draft: OrderedDraft, resumed: Round | None) -> None:
        self._draft, self._turns = draft, Turns(draft, resumed.tried if resumed else ())
        self._desires, self._wants = Desires(draft, self._turns), Wants(draft, self._turns)
        self._tried_earlier = resumed and [each // MAX_TASKS for each in resumed.tried]
        self._waiting: Waiting | None = None
        """The waiting jobs' turns in this round. None until the repairs are done."""
        self._has_changed = resumed is not None and resumed.changed
        """Whether anything has changed since a waiting job was passed over in this round, or a want failed."""
        self._after_loss = draft.changed.peers_lost
        """Until the first round is over, running jobs may stop others whole."""
        self._repaired: set[str] = set()
        self.seatings = 0
        if draft.decided.moves or draft.changed.capacity:
            self._note_change(of_extras=False)
        if draft.quotas and draft.decided.moves and draft.changed.capacity:
            draft.reconsider()  # lost workers open no node, but they leave room under their queue's max

    def run(self) -> Round | None:
        """Go on until the schedule is at rest or the budget is spent. Returns what is left for the next entry."""
        draft = self._draft
        while True:
            short = draft.next_short()
            if draft.budget.left and not short and (lane := self._desires.first()):
                self._place_desired(lane)
            elif draft.budget.left and (lane := self._wants.first(below=self._next_minimum(short))):
                self._serve(lane)
            elif short:
                self._repair(short)
            elif not draft.budget.left:
                return self._pause()
            elif waiting := self._untried():
                self._try(waiting)
            elif not self._needs_another_round():
                return None

    def _line_up_waiting_jobs(self) -> None:
        """This happens once in a round. It also decides which of them gets the hold."""
        draft = self._draft
        if self._waiting is None and (not draft.waiting.is_empty or (draft.quotas and draft.quotas.set_aside)):
            self._waiting = Waiting(draft, self._tried_earlier)

    def _untried(self) -> Waiting | None:
        self._line_up_waiting_jobs()
        return None if self._waiting is None or self._waiting.is_done else self._waiting

    def _next_minimum(self, short: DraftJob | None) -> int:
        """The key of the minimum whose turn is next. Only under the greedy job scheduler do wants come before it."""
        if short:
            return self._draft.job_order.minimum_key(short.rank or 0)
        return self._draft.job_order.minimum_key(self._draft.starts) if self._untried() else NO_WANT

    # The four kinds of step.

    def _repair(self, job: DraftJob) -> None:
        draft, name = self._draft, job.demand.job
        was_stripped = name in draft.yielded_to
        repair(draft, job, may_stop_jobs=self._after_loss and name not in self._repaired)
        self._repaired.add(name)
        self._note_change(of_extras=True, has_stopped_a_job=was_stripped or job.rank is None)

    def _place_desired(self, lane: DraftLane) -> None:
        self._line_up_waiting_jobs()  # shards keep off held nodes, and the last entry's hold may no longer stand
        if self._desires.serve(lane):
            self._note_change(of_extras=True)

    def _try(self, waiting: Waiting) -> None:
        draft, turn = self._draft, waiting.next()
        job = turn.job
        draft.budget.decide(draft, on_nodes=not all(lane.need.floats for lane in job.lanes))
        checkpoint, stopped = draft.checkpoint(), draft.jobs_stopped
        lack = try_minimum(draft, job)
        if lack and not ((turn.comes_back and come_back(draft, job)) or (turn.preempts and preempt(draft, job))):
            waiting.rule_out(turn, lack)
            return
        draft.start(job)
        for lane in job.lanes:
            draft.budget.start(lane, lane.units)
        has_taken = any(change < 0 for _, change, _ in draft.journal[checkpoint:])
        self._note_change(of_extras=has_taken, has_stopped_a_job=draft.jobs_stopped > stopped)
        waiting.note_start(job)

    def _serve(self, lane: DraftLane) -> None:
        is_greedy = self._draft.job_scheduler is JobScheduler.GREEDY
        if self._wants.serve(lane, after_loss=self._after_loss and is_greedy):
            self._note_change(of_extras=True)

    # Rounds.

    def _note_change(self, *, of_extras: bool, has_stopped_a_job: bool = False) -> None:
        """Decide who deserves another turn after a step. `of_extras` says that extras may have come or gone."""
        draft = self._draft
        if has_stopped_a_job:
            self._turns.reopen()
        elif draft.is_by_tags_alone:
            return
        self._has_changed |= self._turns.some_sit_out or (self._waiting is not None and not draft.waiting.is_empty)
        # Between queues, any change may leave other extras outside their guarantee, or a promise with other room.
        quotas = draft.quotas
        has_wider_effects = quotas and (draft.running.has_extras.any() or isinstance(quotas.set_aside, Promise))
        if has_stopped_a_job or of_extras or has_wider_effects:
            draft.reconsider()

    def _needs_another_round(self) -> bool:
        """End this round. If it has changed nothing that matters, the workers are seated."""
        draft = self._draft
        if not (draft.favour_the_granted() or self._has_changed):
            if not self._seat():
                return False
            draft.reconsider()
        self._turns.reopen()
        self._waiting = self._tried_earlier = None
        self._has_changed = self._after_loss = False
        return True

    def _seat(self) -> bool:
        """Seat everyone. Returns whether that may change what fits, as fixed units keep off floating workers' seats."""
        draft, moves = self._draft, len(self._draft.decided.moves)
        seat_everyone(draft)
        if len(draft.decided.moves) == moves:
            return False
        self.seatings += 1
        if not draft.room.has_floating:
            return False
        running = draft.running.table
        asking = draft.waiting.table[waiting_table.NEED], running[NEED, running[UNPLACED] > 0]
        return bool(draft.elastic_units.table.size or any(needs.min(initial=0) < 0 for needs in asking))

    def _pause(self) -> Round:
        """Seat what has been decided, and note who has had a turn, so that the next entry can go on from here."""
        draft = self._draft
        reordered, reseated = draft.favour_the_granted(), self._seat()
        waiting = self._waiting.tried() if self._waiting else self._tried_earlier or ()
        still_waiting = sorted(set(waiting).intersection(draft.waiting.table[waiting_table.JOB].tolist()))
        tried = [*(number * MAX_TASKS for number in still_waiting), *self._turns.sitting_out()]
        return Round(tried=tuple(sorted(tried)), changed=reordered or reseated or self._has_changed)
