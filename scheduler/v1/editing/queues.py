"""Bringing the queues' ledger up to date at the start of a cycle, and finding when time alone calls for the next."""

import numpy as np

from ...base.arrays import HIGHEST, Ints, ints, zeros
from ...base.maps import Map
from ...model.demand import PEERS, Age, Demand
from ...model.fair_share import History
from ...model.queues import AMOUNTS, ASKS_FROM, PINNED, SUBMITTED, UNSET, Tree, leaves_in
from ...model.schedule import NO_UNITS, QueueState, Schedule
from ..draft import running_table, waiting_table
from ..draft.draft import Draft
from ..draft.quotas import Quotas


def compute_quotas(draft: Draft) -> None:
    """Follow the edits: to the queues, to the active reservations, and to which resources the nodes offer."""
    old, sharing = draft.quotas, draft.sharing
    resources = (PEERS, *sorted(draft.room.total)) if sharing else ()
    if sharing is None or (old and (old.tree.sharing, old.tree.resources) == (sharing, resources)):
        return
    tree = Tree(sharing, resources)
    if old is None or old.tree.resources != resources:
        _write_traits(draft, tree)
    else:
        draft.running.set_traits(tree.with_leaves(draft.running.traits))
        draft.waiting.set_traits(tree.with_leaves(draft.waiting.table[waiting_table.TRAITS :]))
    usage = tree.summed(draft.running.traits, draft.running.held)
    if old:
        queue_state = QueueState(
            tree, usage, old.all_units.table, _carried_over(old, tree, usage, draft.clock), old.set_aside
        )
    else:
        queue_state = QueueState(tree, usage, NO_UNITS)
    draft.quotas, draft.opened, draft.resized = Quotas(queue_state, draft.room), None, True
    for number in () if old else dict.fromkeys(draft.running.table[running_table.JOB].tolist()):
        if number in draft.numbered:
            draft.repost(draft.job(draft.numbered[number]))


def _write_traits(draft: Draft, tree: Tree) -> None:
    """This visits every job, but only when sharing begins, or when the set of resources on offer changes."""

    def job(number: int) -> tuple[Demand, Age]:
        scheduled = draft.touched.get(name := draft.numbered[number]) or draft.jobs[name]
        return scheduled.demand, scheduled.age

    def table(columns: list[list[int]]) -> Ints:
        return ints(columns).T if columns else zeros(AMOUNTS + len(tree.resources), 0)

    lanes: list[list[int]] = []
    for number, lane_id in draft.running.table[[running_table.JOB, running_table.LANE]].T.tolist():
        if number in draft.numbered:
            demand, age = job(number)
            lanes.append(tree.traits(demand, age, demand.lanes[running_table.lane_index(lane_id)].need.amounts))
        else:
            lanes.append([0] * (AMOUNTS + len(tree.resources)))
    draft.running.set_traits(table(lanes))
    waiters = map(job, draft.waiting.table[waiting_table.JOB].tolist())
    draft.waiting.set_traits(table([tree.traits(demand, age, demand.request) for demand, age in waiters]))


def _carried_over(old: Quotas, tree: Tree, usage: Ints, clock: int) -> Map[str, History]:
    """The history of the queues that remain, stepped if one is emptied or the half-life changes."""
    half_life, kept = old.tree.sharing.half_life, list[tuple[str, History]]()
    for name, history in old.history.items():
        if name in tree.leaves:
            using = history.usage if usage[0, tree.leaves[name]] else 0
            same = (using, half_life) == (history.usage, tree.sharing.half_life)
            kept.append((name, history if same else history.using(using, clock, half_life)))
    return Map(kept)


def wake_at(schedule: Schedule) -> int:
    """The clock at which a waiting job next gains the right to preempt or to hold nodes."""
    if schedule.queue_state is None or not schedule.waiting.size:
        return HIGHEST
    tree, traits = schedule.queue_state.tree, schedule.waiting[waiting_table.TRAITS :]
    has_ground = tree.is_guarded.take(leaves_in(traits)) | (traits[PINNED] > 0)
    times = [traits[ASKS_FROM, has_ground & (traits[ASKS_FROM] != UNSET)] + tree.sharing.preemption_delay]
    if tree.sharing.hold_after is not None:
        times.append(traits[SUBMITTED] + tree.sharing.hold_after)
    due = np.concatenate(times)
    return int(due[due > schedule.clock].min(initial=HIGHEST))
