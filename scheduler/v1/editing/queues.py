"""Bringing the queues' ledger up to date at the start of a cycle, and finding when time alone calls for the next."""

import numpy as np

from ...base.arrays import HIGHEST, Ints, ints, zeros
from ...base.maps import Map
from ...model.demand import PEERS, Age, Demand
from ...model.fair_share import History
from ...model.queues import AMOUNTS, ASKS_FROM, PINNED, SUBMITTED, UNSET, Tree, leaves_in
from ...model.schedule import NO_HOLDINGS, Ledger, Schedule
from ..draft import running_table as line
from ..draft import waiting_table as waiting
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
        draft.line.set_traits(tree.with_leaves(draft.line.traits))
        draft.waiting.set_traits(tree.with_leaves(draft.waiting.table[waiting.TRAITS :]))
    usage = tree.summed(draft.line.traits, draft.line.held)
    if old:
        ledger = Ledger(tree, usage, old.footholds.table, _carried_over(old, tree, usage, draft.clock), old.hold)
    else:
        ledger = Ledger(tree, usage, NO_HOLDINGS)
    draft.quotas, draft.opened, draft.resized = Quotas(ledger, draft.room), None, True
    for number in () if old else dict.fromkeys(draft.line.table[line.JOB].tolist()):
        if number in draft.numbered:
            draft.repost(draft.share(draft.numbered[number]))


def _write_traits(draft: Draft, tree: Tree) -> None:
    """This visits every job, but only when sharing begins, or when the set of resources on offer changes."""

    def job(number: int) -> tuple[Demand, Age]:
        tenant = draft.shares.get(name := draft.numbered[number]) or draft.tenants[name]
        return tenant.demand, tenant.age

    def table(columns: list[list[int]]) -> Ints:
        return ints(columns).T if columns else zeros(AMOUNTS + len(tree.resources), 0)

    lanes: list[list[int]] = []
    for number, lane_id in draft.line.table[[line.JOB, line.LANE]].T.tolist():
        if number in draft.numbered:
            demand, age = job(number)
            lanes.append(tree.traits(demand, age, demand.lanes[line.lane_index(lane_id)].need.amounts))
        else:
            lanes.append([0] * (AMOUNTS + len(tree.resources)))
    draft.line.set_traits(table(lanes))
    waiters = map(job, draft.waiting.table[waiting.JOB].tolist())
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
    if schedule.ledger is None or not schedule.waiting.size:
        return HIGHEST
    tree, traits = schedule.ledger.tree, schedule.waiting[waiting.TRAITS :]
    has_ground = tree.is_guarded.take(leaves_in(traits)) | (traits[PINNED] > 0)
    times = [traits[ASKS_FROM, has_ground & (traits[ASKS_FROM] != UNSET)] + tree.sharing.preemption_delay]
    if tree.sharing.hold_after is not None:
        times.append(traits[SUBMITTED] + tree.sharing.hold_after)
    due = np.concatenate(times)
    return int(due[due > schedule.clock].min(initial=HIGHEST))
