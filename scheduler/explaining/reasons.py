"""Why a job waits, in words and numbers."""

from collections.abc import Hashable, Iterator
from typing import Any

from ..admitting.limits import eligible, percents_taken, queues_of
from ..base.arrays import Mask
from ..draft import waiting_table
from ..draft.draft import Draft
from ..draft.index import index_of
from ..model.demand import Demand, JobScheduler
from ..model.quantities import counted
from ..model.schedule import Hold, Promise, Schedule, ScheduledJob
from ..placing.place import Lack, never_fits
from .nodes import node_by_node, room_found, short_of_peers, units_wanted
from .queues import why_minimum_is_capped, why_not_preempt
from .size import why_not_larger
from .trials import Trials

_NODES_NAMED = 8


class Reasons:
    """The reasons of one schedule's jobs. `engine.Reasons` says what each method answers."""

    def __init__(self, trials: Trials[Any], schedule: Schedule) -> None:
        self._trials, self._schedule = trials, schedule
        self._found: dict[Hashable, str] = {}
        self._eligible: Mask | None = None

    def why_stopped(self, name: str) -> str:
        if (scheduled := self._schedule.jobs.get(name)) is None:
            return "it has a task whose flux is kill"
        return self.why_waiting(name) if scheduled.rank is None else "it would have to start again"

    def why_waiting(self, name: str) -> str:
        scheduled = self._schedule.jobs[name]
        demand = scheduled.demand
        if demand.terms.is_blocked:
            return "waits for other jobs, or for its schedule"
        if self._schedule.job_scheduler is JobScheduler.PERCENTAGE and (reason := self._percentages(scheduled)):
            return reason
        if (key := self._key(scheduled)) not in self._found:
            self._found[key] = "; ".join(self._reasons(demand))
        return self._found[key]

    def why_not_larger(self, name: str) -> dict[str, str]:
        return why_not_larger(self._trials, self._schedule, name)

    def _key(self, scheduled: ScheduledJob) -> Hashable:
        """Equal for jobs that wait for the same reason, which is then worked out only once."""
        demand, queue_state, hold = scheduled.demand, self._schedule.queue_state, self._schedule.set_aside
        asks = demand.shape, tuple(task.name for task in demand.tasks) if len(demand.tasks) > 1 else ()
        if queue_state is None:
            return asks
        tree = queue_state.tree
        may_ask = scheduled.age.waits_since + tree.sharing.preemption_delay <= self._schedule.clock
        terms = demand.terms._replace(user=demand.terms.user if tree.limits_users else "", time_limit=None)
        return asks, terms, demand.priority, may_ask, hold is not None and hold.job == demand.job

    def _percentages(self, scheduled: ScheduledJob) -> str | None:
        draft, table, demand = self._trials.draft(self._schedule), index_of(self._schedule).waiting, scheduled.demand
        if self._eligible is None:
            self._eligible = eligible(draft)
        row = waiting_table.row_of(table, demand, scheduled.number)
        queues = queues_of(draft, table[waiting_table.TRAITS :])
        ahead = (self._eligible & (queues == queues[row]))[:row]
        taken = percents_taken(draft)[queues[row]] + table[waiting_table.PERCENT, :row][ahead].sum()
        if taken + demand.percentage <= 100 or never_fits(draft, demand):
            return None
        return f"asks for {demand.percentage}%, and the jobs before it have {taken}% of 100%"

    def _reasons(self, demand: Demand) -> Iterator[str]:
        """What keeps the job from its room, and then why it does not preempt."""
        draft, hold = self._trials.draft(self._schedule), self._schedule.set_aside
        lack = self._trials.minimum_despite_hold(draft, draft.job(demand.job))
        if lack is not None:
            yield _why_no_room(draft, demand, lack)
            if hold and hold.job == demand.job:
                yield "it is promised a start" if isinstance(hold, Promise) else f"it holds {_nodes(hold)}"
        elif hold and hold.job != demand.job:
            yield self._why_held_off(demand, hold)
        elif self._schedule.round is not None:
            yield "would fit now, and has its turn once the scheduler has caught up"
            return
        else:
            yield "would fit now, and starts at the next change to the cluster's jobs or nodes"
        if draft.quotas and (refusal := why_not_preempt(self._trials, self._schedule, demand.job)):
            yield refusal

    def _why_held_off(self, demand: Demand, hold: Hold) -> str:
        is_higher = self._schedule.jobs[hold.job].demand.priority > demand.priority
        because = "a higher priority" if is_higher else "waited longer"
        held = f"the room that it needs is held for job {hold.job}, which has {because}"
        if isinstance(hold, Promise):
            return f"{held}, and it could run past that job's promised start"
        return f"{held}: {_nodes(hold)}"


def _why_no_room(draft: Draft, demand: Demand, lack: Lack) -> str:
    room = draft.room
    if draft.quotas and lack.cap:
        return why_minimum_is_capped(draft.quotas, demand, lack.cap)
    if lack.shortage:
        return short_of_peers(room, demand, lack, lack.shortage)
    wanted = units_wanted(demand, lack)
    if not room.could_hold(lack.need).any():
        return f"fits no node: {wanted}; {node_by_node(room, lack.need, when_empty=True)}"
    verdict = "too large for the cluster" if never_fits(draft, demand) else "no room now"
    return f"{verdict}: {wanted}, {room_found(room, demand, lack)}; {node_by_node(room, lack.need)}"


def _nodes(hold: Hold) -> str:
    more = ", ..." if len(hold.nodes) > _NODES_NAMED else ""
    return f"{counted(len(hold.nodes), 'node')} ({', '.join(hold.nodes[:_NODES_NAMED])}{more})"
