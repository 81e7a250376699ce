"""Why a job waits, in words and numbers.

A reason is worked out when it is asked for, by trying the job on a draft that is thrown away. So it is
never stale, costs the reducer nothing, and its wording is no part of the rules.
"""

from collections.abc import Hashable, Iterator
from typing import Any

import numpy as np

from ..admitting.limits import eligible, percents_taken, queues_of
from ..base.arrays import Mask, ints, marked
from ..draft import waiting_table
from ..draft.draft import Draft
from ..draft.index import index_of
from ..model.demand import Demand, JobScheduler
from ..model.lanes import Need
from ..model.machine import GPU, WHOLE, Tags, program_in
from ..model.quantities import counted, format_amounts, format_quantity
from ..model.schedule import Column, Hold, Promise, Schedule, ScheduledJob
from ..model.task import Sizing
from ..nodes.room import Room
from ..placing.place import Lack, place, try_when_empty
from .queues import why_capped, why_not_preempt
from .trials import Trials

_NODES_NAMED = 8


class Reasons:
    """The reasons of one schedule's waiting jobs."""

    def __init__(self, trials: Trials[Any], schedule: Schedule) -> None:
        self._trials, self._schedule = trials, schedule
        self._found: dict[Hashable, str] = {}
        self._eligible: Mask | None = None

    def why_stopped(self, name: str) -> str:
        """Of a job that the last cycle has stopped whole."""
        if (scheduled := self._schedule.jobs.get(name)) is None:
            return "it has a task whose flux is kill"
        return self.why_waiting(name) if scheduled.rank is None else "it would have to start again"

    def why_waiting(self, name: str) -> str:
        scheduled, queue_state = self._schedule.jobs[name], self._schedule.queue_state
        demand = scheduled.demand
        if demand.terms.is_blocked:
            return "waits for other jobs, or for its schedule"
        if self._schedule.job_scheduler is JobScheduler.PERCENTAGE and (reason := self._percentages(scheduled)):
            return reason
        alike: Hashable = demand.shape
        if queue_state:
            due = scheduled.age.waits_since + queue_state.tree.sharing.preemption_delay <= self._schedule.clock
            has_set_aside = queue_state.set_aside and queue_state.set_aside.job == name
            user = demand.terms.user if queue_state.tree.limits_users else ""
            alike = alike, demand.terms._replace(user=user, time_limit=None), demand.priority, due, has_set_aside
        if alike not in self._found:
            self._found[alike] = "; ".join(self._reasons(demand))
        return self._found[alike]

    def why_not_larger(self, name: str) -> dict[str, str]:
        """By task, of a running job."""
        scheduled, reasons = self._schedule.jobs[name], dict[str, str]()
        for index, (task, count) in enumerate(zip(scheduled.demand.tasks, scheduled.counts, strict=True)):
            lane = scheduled.demand.lane_of[index]
            if count >= task.high:
                why = (
                    "its maximum"
                    if count >= task.asked_bounds[1] or task.items_left is None
                    else "one for each item left"
                )
            elif scheduled.demand.lanes[lane].can_grow:
                why = self._no_more(name, lane)
            else:
                why = self._why_unplaced(name, lane)
            reasons[task.name] = f"has {counted(count, 'worker')}, {why}"
        return reasons

    def _why_unplaced(self, name: str, index: int) -> str:
        draft = self._trials.draft(self._schedule)
        lane = draft.job(name).lanes[index]
        missing = lane.unplaced(draft.room)
        if lane.sizing is Sizing.SHARDED:
            return f"and {counted(missing, 'shard')} unplaced, {self._no_more(name, index)}"
        if not missing:
            return "one on every open node that suits it"
        return f"and none on {counted(missing, 'more node')}, {self._no_more(name, index)}"

    def _no_more(self, name: str, lane: int) -> str:
        draft = self._trials.draft(self._schedule)
        job, quotas = draft.job(name), draft.quotas
        lack = place(draft, [(job.lanes[lane], 1)])
        if lack is None:
            if self._schedule.round is not None:
                return "and the scheduler has yet to give out the idle room"
            set_aside = quotas and quotas.set_aside
            return f"and the idle room is held for job {set_aside.job}" if set_aside else "all that its job may have"
        if quotas and lack.cap:
            return f"and for one more, {why_capped(quotas, job.lanes[lane].need.amounts, lack.cap)}"
        if lack.shortage is None:
            room = _ruled_out(draft.room, lack.need, " free")
        else:
            room = _short_of_peers(draft.room, job.demand, lack, lack.shortage.needs, lack.shortage.nodes)
        has_a_share = job.lanes[lane].can_grow
        share = f"its share under the {self._schedule.job_scheduler} job scheduler, " if has_a_share else ""
        return f"{share}and no room is idle for more: {room}"

    def _percentages(self, scheduled: ScheduledJob) -> str | None:
        draft, table, demand = self._trials.draft(self._schedule), index_of(self._schedule).waiting, scheduled.demand
        if self._eligible is None:
            self._eligible = eligible(draft)
        row = waiting_table.row_of(table, demand, scheduled.number)
        queues = queues_of(draft, table[waiting_table.TRAITS :])
        ahead = (self._eligible & (queues == queues[row]))[:row]
        taken = percents_taken(draft)[queues[row]] + table[waiting_table.PERCENT, :row][ahead].sum()
        if taken + demand.percentage <= 100 or _never_fits(draft, demand):
            return None
        return f"asks for {demand.percentage}%, and the jobs before it have {taken}% of 100%"

    def _reasons(self, demand: Demand) -> Iterator[str]:
        draft = self._trials.draft(self._schedule)
        job, quotas = draft.job(demand.job), draft.quotas
        set_aside = quotas and quotas.set_aside
        lack = self._trials.minimum_despite_hold(draft, job)
        if lack is None and set_aside and set_aside.job != demand.job:
            is_higher = self._schedule.jobs[set_aside.job].demand.priority > demand.priority
            held_for = (
                f"held for job {set_aside.job}, which has {'a higher priority' if is_higher else 'waited longer'}"
            )
            if isinstance(set_aside, Promise):
                yield f"the room that it needs is {held_for}, and it could run past that job's promised start"
            else:
                yield f"the room that it needs is {held_for}: {_nodes(set_aside)}"
        elif lack is None and self._schedule.round is not None:
            yield "would fit now, and has its turn once the scheduler has caught up"
            return
        elif lack is None:
            yield "would fit now, and starts at the next change to the cluster's jobs or nodes"
        else:
            cap = lack.cap
            yield why_capped(quotas, demand.request, cap) if quotas and cap else self._lack(draft, demand, lack)
            if set_aside and set_aside.job == demand.job:
                yield "it is promised a start" if isinstance(set_aside, Promise) else f"it holds {_nodes(set_aside)}"
        if quotas and (
            refusal := why_not_preempt(self._trials, self._schedule, demand.job, _never_fits(draft, demand))
        ):
            yield refusal

    def _lack(self, draft: Draft, demand: Demand, lack: Lack) -> str:
        if lack.shortage is not None:
            return _short_of_peers(draft.room, demand, lack, lack.shortage.needs, lack.shortage.nodes)
        if not draft.room.could_hold(lack.need).any():
            return f"fits no node: {_wanted(demand, lack)}; {_ruled_out(Room(draft.room.emptied()), lack.need, '')}"
        verdict = "too large for the cluster" if _never_fits(draft, demand) else "no room now"
        ruled_out = _ruled_out(draft.room, lack.need, " free")
        return f"{verdict}: {_wanted(demand, lack)}, room for {lack.have}; {ruled_out}"


def _never_fits(draft: Draft, demand: Demand) -> bool:
    return isinstance(try_when_empty(draft, demand), Lack)


def _short_of_peers(room: Room, demand: Demand, lack: Lack, rivals: tuple[Tags, ...], nodes: int) -> str:
    needs = [lane.need for lane in demand.lanes if lane.need.floats and lane.need.tags in rivals] or [lack.need]
    tags = " or ".join("+".join(need.tags) for need in needs)
    wanted = counted(lack.want, "peer") + (f" tagged {tags}" if all(need.tags for need in needs) else "")
    total = room.columns[Column.PEERS][room.mask(nodes)].sum()
    closed = f", with {counted(room.closed.bit_count(), 'node')} out of service" if room.closed else ""
    return f"needs {wanted}; {max(lack.have, 0)} available of {total}{closed}"


def _wanted(demand: Demand, lack: Lack) -> str:
    need = lack.need
    unit = f"set{'s' * (lack.want != 1)} of {need.peers} peers" if need.peers > 1 else "worker" + "s" * (lack.want != 1)
    amounts = format_amounts(need.resources)
    zone = " in one zone" if demand.placement.needs_one_zone else ""
    return f"needs {lack.want} {unit}{f' with {amounts}' if amounts else ''}{zone}"


def _ruled_out(room: Room, need: Need, free: str) -> str:
    """Each node counted once, under the first thing that it lacks."""
    left = room.mask(room.present).copy()
    nodes = counted(int(left.sum()), "node")
    counts: list[str] = []
    for passes, one, many in _tests(room, need, free):
        if failing := int((left & ~passes).sum()):
            counts.append(f"{failing} {one if failing == 1 else many}")
        left &= passes
    if able := int(left.sum()):
        counts.append(f"{able} {'has' if able == 1 else 'have'} room")
    return f"{nodes}: {', '.join(counts)}" if counts else "no node has joined"


def _tests(room: Room, need: Need, free: str) -> Iterator[tuple[Mask, str, str]]:
    if need.node is not None:
        pinned = room.bits([need.node] if need.node in room.rows else [])
        yield room.mask(pinned), f"is not {need.node}", f"are not {need.node}"
    yield room.mask(room.live), "is out of service", "are out of service"
    if program_in(need.tags) is None:
        yield ~room.mask(room.embedded), "is embedded in a program", "are embedded in programs"
    avoided = room.bits(name for name in need.avoided if name in room.rows)
    yield ~room.mask(avoided), "is avoided after failures", "are avoided after failures"
    if need.one_per_node:
        having_one = room.one_per_node.get(need.one_per_node, 0)
        yield ~room.mask(having_one), "has one already", "have one already"
    for tag in need.tags:
        yield room.mask(room.tagged.get(tag, 0)), f"lacks tag {tag}", f"lack tag {tag}"
    for name, amount in need.resources:
        short = f"under {format_quantity(name, amount)} {name}{free}"
        if name == GPU and free:
            short += " on one device" if amount < WHOLE else " in whole devices"
        has_enough = room.caps_by(name, amount) > 0
        if name == GPU:
            none_cordoned = ~marked(ints(list(room.closed_gpus)), room.size)
            yield has_enough | none_cordoned, f"has a GPU cordoned and {short}", f"have a GPU cordoned and {short}"
        yield has_enough, f"has {short}", f"have {short}"
    short = f"under {counted(need.peers, 'peer')}{free}"
    yield np.greater_equal(room.columns[Column.OPEN], need.peers), f"has {short}", f"have {short}"


def _nodes(set_aside: Hold) -> str:
    more = ", ..." if len(set_aside.nodes) > _NODES_NAMED else ""
    return f"{counted(len(set_aside.nodes), 'node')} ({', '.join(set_aside.nodes[:_NODES_NAMED])}{more})"
