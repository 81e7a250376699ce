"""Carrying on with drains, rollouts, rebalancing and failed starts, as far as one entry can afford.

Each change puts the *chores* that it may have made possible on the agenda, and those are taken up in turn, a step at
a time. What is left when the entry's effort is spent stays in the replica, and rings its alarm.

It comes to rest, because a step either changes nothing, and then its chore goes on to its next possible move or
leaves the agenda, or else brings an operation nearer to its end. Only a change puts a chore back.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence

from attrs import evolve

from ..scheduler.base.maps import Map
from ..scheduler.model.schedule import Cause, Move
from . import effort
from .advance import job_of
from .changes import (
    BecameUnready,
    Change,
    Claimed,
    Configured,
    DrainBegun,
    JobUpdated,
    NodeLeft,
    NodeMarked,
    Promoted,
    Released,
    Retired,
    RolloutBegun,
    RolloutEnded,
    Woke,
)
from .handlers.drains import drain_step, vacate_step
from .handlers.rebalancing import rebalance_step
from .handlers.retries import retry_step
from .handlers.reverting import revert_step
from .handlers.rollout_moves import replace_step, roll_step
from .handlers.rollouts import note_other_progress
from .operations import Chore, ChoreKind
from .stages import run_stages
from .update import Update

Step = Callable[[Update, str, int], int | None]
"""It takes one step of a chore. It is given the job or node, and how many possible moves were tried in vain before.

It returns how many to pass over next time, or None if the chore is to leave the agenda.
"""

_STEPS: Mapping[ChoreKind, Step] = {
    ChoreKind.RETRY: retry_step,
    ChoreKind.REVERT: revert_step,
    ChoreKind.DRAIN: drain_step,
    ChoreKind.VACATE: vacate_step,
    ChoreKind.REPLACE: replace_step,
    ChoreKind.ROLL: roll_step,
    ChoreKind.REBALANCE: rebalance_step,
}
_PLANNED = Cause.DRAINED, Cause.REBALANCED, Cause.AVOIDED


def carry_on(update: Update) -> None:
    agenda = _Agenda(update)
    agenda.follow_changes()
    if update.alarm.clock <= update.clock:
        agenda.follow_the_clock()
    # While the engine has work left, what an attempt led to would be mixed up with that.
    while agenda.chores and update.has_effort_left and update.schedule.round is None:
        agenda.take_a_step()
        agenda.follow_changes()
    if (left := tuple(agenda.chores.items())) != update.operations.agenda:
        update.operations = evolve(update.operations, agenda=left)


class _Agenda:
    def __init__(self, update: Update) -> None:
        self.update, self.chores = update, dict(update.operations.agenda)
        self._changes_seen, self._schedule_seen = 0, update.before.schedule

    def take_a_step(self) -> None:
        update, (chore, tried) = self.update, next(iter(self.chores.items()))
        update.effort += effort.STEP
        is_there = chore.kind is ChoreKind.DRAIN or chore.name in update.schedule.jobs
        tried = _STEPS[chore.kind](update, chore.name, tried) if is_there else None
        run_stages(update)
        # A chore that has used up the entry goes to the back, so that a long one holds up no other.
        if tried is None or not update.has_effort_left:
            del self.chores[chore]
        if tried is not None:
            self.chores[chore] = tried

    def _add(self, kind: ChoreKind, names: Iterable[str]) -> None:
        """A chore that is on the agenda already keeps its place, and tries all its moves anew."""
        self.chores.update({Chore(kind, name): 0 for name in names})

    def follow_changes(self) -> None:
        update = self.update
        news = [change for change in update.changes[self._changes_seen :] if not isinstance(change, Woke)]
        rescheduled = update.schedule is not self._schedule_seen
        self._changes_seen, self._schedule_seen = len(update.changes), update.schedule
        if not (news or rescheduled):
            return
        jobs = self._jobs_concerned(news)
        operations = update.operations
        self._add(ChoreKind.RETRY, (job for job in jobs if job in operations.retrying))
        self._add(ChoreKind.REVERT, (job for job in jobs if job in operations.reverting))
        if operations.drains:
            self._add(ChoreKind.DRAIN, self._drains_concerned(news, rescheduled=rescheduled))
        self._add_planned_work(jobs)
        if operations.lacking_room and (rescheduled or not all(isinstance(change, Claimed) for change in news)):
            self.chores.update(dict.fromkeys(operations.lacking_room, 0))
            update.operations = evolve(update.operations, lacking_room=Map())
        self._set_timeouts(dict.fromkeys([*jobs, *(each.slot.job for each in news if isinstance(each, Claimed))]))

    def _jobs_concerned(self, news: Sequence[Change]) -> list[str]:
        """The jobs whose budget or work may have changed. It also notes what these changes mean for their rollouts."""
        update, jobs = self.update, dict.fromkeys(filter(None, map(job_of, news)))
        for job in dict.fromkeys(each.job for each in news if isinstance(each, Move) and each.cause in _PLANNED):
            if job in update.operations.rolling:
                note_other_progress(update, job)
        for change in (change for change in news if not isinstance(change, Move)):
            match change:
                case DrainBegun(node):
                    jobs |= self._jobs_on([node])
                case Retired(slot, None) | BecameUnready(slot):  # a slot that is down moves at no cost to the budget
                    jobs[slot.job] = None
                case RolloutEnded(job):
                    jobs[job] = None
                case RolloutBegun(job) if self._has_former_parts(job):
                    self._add(ChoreKind.REPLACE, [job])
                case Promoted(job):
                    jobs[job] = None
                    self._add(ChoreKind.REPLACE, [job])
                case JobUpdated(job):  # it may have another `ready_timeout`
                    update.operations = evolve(update.operations, timeouts=update.operations.timeouts.discard(job))
                case Configured(settings) if "rules" in settings:  # the earlier rules may have kept no agenda
                    operations = update.operations
                    jobs |= dict.fromkeys([*operations.rolling, *operations.rebalancing])
                    jobs |= self._jobs_on(node for node, begun in operations.drains if begun)
                case _:
                    pass
        return [job for job in jobs if job in update.schedule.jobs]

    def _has_former_parts(self, name: str) -> bool:
        return (job := self.update.schedule.jobs.get(name)) is not None and bool(job.demand.former_parts)

    def _jobs_on(self, nodes: Iterable[str]) -> dict[str, None]:
        return {worker.job: None for node in nodes for worker in self.update.schedule.fleet.workers_on(node)}

    def _drains_concerned(self, news: Sequence[Change], *, rescheduled: bool) -> list[str]:
        """A drain that has begun may be over if its node has lost something. Any other may now have room to begin."""
        emptier = {change.node for change in news if isinstance(change, Move | Released | NodeLeft)}
        roomier = rescheduled or any(isinstance(change, NodeMarked) for change in news)
        drains = self.update.operations.drains
        # An update can make a node's last worker a per-node one, which the drain stops and does not move.
        if any(self._has_per_node_task(change.job) for change in news if isinstance(change, JobUpdated)):
            emptier |= {node for node, _ in drains}
        return [node for node, begun in drains if (node in emptier if begun else roomier)]

    def _has_per_node_task(self, name: str) -> bool:
        return name in self.update.schedule.jobs and any(task.per_node for task in self.update.jobs[name].spec.tasks)

    def _add_planned_work(self, jobs: Sequence[str]) -> None:
        """Drains go first, since machines are waiting on them."""
        operations = self.update.operations
        self._add(ChoreKind.VACATE, filter(self._may_be_drained, jobs))
        self._add(ChoreKind.ROLL, (job for job in jobs if job in operations.rolling))
        self._add(ChoreKind.REBALANCE, (job for job in jobs if job in operations.rebalancing))

    def _may_be_drained(self, job: str) -> bool:
        update = self.update
        return bool(update.operations.drains) and update.schedule.jobs[job].demand.restrictions.on_closed_node

    def _set_timeouts(self, jobs: Iterable[str]) -> None:
        """A later claim times out later, so a job's workers are looked through only when it has no timeout set."""
        update = self.update
        timeouts = update.operations.timeouts
        for job in jobs:
            if job not in update.starting or not self._is_operated_on(job):
                timeouts = timeouts.discard(job)
            elif job not in timeouts:
                limit, claims = update.jobs[job].spec.ready_timeout, update.starting[job].values()
                update.effort += effort.of_looking_at(len(claims))
                if coming := [claimed + limit for claimed in claims if claimed + limit > update.clock]:
                    timeouts = timeouts.set(job, min(coming))
        if timeouts is not update.operations.timeouts:
            update.operations = evolve(update.operations, timeouts=timeouts)

    def _is_operated_on(self, job: str) -> bool:
        operations = self.update.operations
        is_planned = job in operations.rolling or job in operations.rebalancing
        return is_planned or (job in self.update.schedule.jobs and self._may_be_drained(job))

    def follow_the_clock(self) -> None:
        update = self.update
        timed_out = [job for job, due in update.operations.timeouts.items() if due <= update.clock]
        if timed_out:
            later = Map((job, due) for job, due in update.operations.timeouts.items() if due > update.clock)
            update.operations = evolve(update.operations, timeouts=later)
            self._add(ChoreKind.REPLACE, (job for job in timed_out if job in update.operations.rolling))
            self._add_planned_work(timed_out)
            self._set_timeouts(timed_out)
        for job, due in update.operations.rolling.items():
            if due <= update.clock:
                self.chores.setdefault(Chore(ChoreKind.ROLL, job), 0)
