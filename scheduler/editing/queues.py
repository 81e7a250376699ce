"""Following a change in how the cluster is shared: its job scheduler, its queues or its active reservations."""

from attrs import evolve

from ..base.arrays import Ints, ints, zeros
from ..base.maps import Map
from ..draft import running_table, waiting_table
from ..draft.draft import Draft
from ..draft.job_order import JOB_ORDERS
from ..draft.quotas import Quotas
from ..draft.user_limits import usage_by_user
from ..model.demand import Age, Demand, JobScheduler
from ..model.fair_share import History
from ..model.machine import PEERS
from ..model.queues import AMOUNTS, Tree
from ..model.schedule import QueueState


def set_job_scheduler(draft: Draft, job_scheduler: JobScheduler) -> None:
    """It must be the first edit of its draft, since it forgets the touched jobs to give them all new keys."""
    draft.job_scheduler, draft.job_order = job_scheduler, JOB_ORDERS[job_scheduler]
    draft.touched.clear()
    for number in dict.fromkeys(draft.running.table[running_table.JOB].tolist()):
        draft.repost(draft.job(draft.numbered[number]))
    draft.reconsider()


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
    queue_state = QueueState(tree=tree, usage=usage)
    if old:
        history = _carried_over(old, tree, usage, draft.clock)
        queue_state = evolve(queue_state, history=history, set_aside=old.set_aside)
    if tree.limits_users:
        units = draft.running.held // draft.running.table[running_table.UNIT]
        queue_state = evolve(queue_state, user_usage=usage_by_user(tree, draft.running.traits, units))
    draft.quotas = Quotas(queue_state, draft.room)
    draft.quotas.users.distrust_all()
    draft.changed.freed, draft.changed.capacity = None, True
    for number in () if old else dict.fromkeys(draft.running.table[running_table.JOB].tolist()):
        if number in draft.numbered:
            draft.repost(draft.job(draft.numbered[number]))


def _write_traits(draft: Draft, tree: Tree) -> None:
    """Work out every job's traits. This is needed only when sharing begins, or the set of resources changes."""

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
    waiting = map(job, draft.waiting.table[waiting_table.JOB].tolist())
    draft.waiting.set_traits(table([tree.traits(demand, age, demand.request) for demand, age in waiting]))


def _carried_over(old: Quotas, tree: Tree, usage: Ints, clock: int) -> Map[str, History]:
    """The history of the queues that remain, stepped if one is emptied or the half-life changes."""
    half_life, kept = old.tree.sharing.half_life, list[tuple[str, History]]()
    for name, history in old.history.items():
        if name in tree.leaves:
            using = history.usage if usage[0, tree.leaves[name]] else 0
            same = (using, half_life) == (history.usage, tree.sharing.half_life)
            kept.append((name, history if same else history.using(using, clock, half_life)))
    return Map(kept)
