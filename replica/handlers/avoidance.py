"""Keeping a job off a node on which it fails to start, without blaming a node for a slot that fails anywhere."""

from itertools import islice

from attrs import evolve

from ...scheduler.base.maps import Map
from ...scheduler.model.edits import Avoid, Displace
from ...scheduler.model.schedule import Cause
from .. import limits
from ..budget import is_available, lost_shards
from ..changes import Avoiding
from ..job_state import Job, JobState, Strikes
from ..slot import Slot
from ..stages import adopt, attempt
from ..update import Update

_SAMPLED = 64
"""Among so many of a task's slots, one that works on another node is looked for."""


def _record(update: Update, job: Job, strikes: Map[str, Strikes]) -> None:
    name, avoiding = job.spec.id, update.operations.avoiding
    update.put(evolve(job, deployment=evolve(job.deployment, strikes=strikes)))
    if (nodes := _avoided(strikes)) != _avoided(job.deployment.strikes):
        update.operations = evolve(
            update.operations, avoiding=avoiding.set(name, True) if nodes else avoiding.discard(name)
        )
        update.changes.append(Avoiding(name, nodes))
        update.edit(Avoid(name, nodes))


def _avoided(strikes: Map[str, Strikes]) -> tuple[str, ...]:
    return tuple(node for node, each in strikes.items() if each.avoided)


def note_ready(update: Update, job: Job, slot: Slot, node: str) -> None:
    if (exits := job.exits.get(slot)) and exits.fails_anywhere:
        job = update.put(evolve(job, exits=job.exits.set(slot, exits._replace(fails_anywhere=False))))
    if (strikes := job.deployment.strikes.get(node)) and not strikes.avoided:
        _record(update, job, job.deployment.strikes.discard(node))


def forgive(update: Update, node: str) -> None:
    """Stop avoiding a node, because it has started afresh or an operator has uncordoned it."""
    for job in map(update.jobs.__getitem__, update.operations.avoiding):
        if node in _avoided(job.deployment.strikes):
            _record(update, job, job.deployment.strikes.discard(node))


def note_failed_start(update: Update, job: Job, slot: Slot, node: str) -> None:
    if (exits := job.exits[slot]).fails_anywhere:
        return
    strikes = Map((name, each) for name, each in job.deployment.strikes.items() if name in update.members)
    accused = [(name, each) for name, each in strikes.items() if each.avoided and name != node and slot in each.slots]
    if accused:
        # It was moved for failing, and fails here too. So it is the slot, and says nothing against any node.
        for name, each in accused:
            others = tuple(other for other in each.slots if other != slot)
            strikes = strikes.set(name, each._replace(slots=others)) if others else strikes.discard(name)
        job = evolve(job, exits=job.exits.set(slot, exits._replace(fails_anywhere=True)))
    else:
        count, slots, avoided = strikes.get(node, Strikes())
        strikes = strikes.set(node, Strikes(count + 1, slots if slot in slots else (*slots, slot), avoided))
    _record(update, job, strikes)


def consider_avoiding(update: Update, slot: Slot, node: str) -> None:
    """Avoid a node if all the task's workers there fail, any that it has elsewhere work, and there is room to move."""
    job = update.jobs[slot.job]
    strikes, task = job.deployment.strikes.get(node), job.spec.task_index(slot.task)
    if job.state is not JobState.RUNNING or task is None or job.spec.tasks[task].per_node:
        return
    if strikes is None or strikes.failures < limits.STARTS_TO_AVOID:
        return
    here = [each.slot for each in update.schedule.fleet.host(node).workers if each and each[:2] == (slot.job, task)]
    if not here or not all(_is_failing(update, job, slot._replace(number=number)) for number in here):
        return
    others = [each for each in islice(update.schedule.jobs[slot.job].slots(task), _SAMPLED) if each not in here]
    if others and not any(is_available(update, job, slot._replace(number=number)) for number in others):
        return
    after = job.deployment.strikes.set(node, strikes._replace(avoided=True))
    displace = Displace(slot.job, tuple((task, number) for number in here), Cause.AVOIDED)
    outcome = attempt(update, Avoid(slot.job, _avoided(after)), displace)
    if not (outcome.stopped_for_room or lost_shards(update.schedule, outcome.moves)):
        adopt(update, outcome)
        if not (job := update.jobs[slot.job]).state.has_ended:  # as when all its other slots have finished
            _record(update, job, after)


def avoid_if_proven(update: Update, name: str) -> None:
    """Avoid a node if several slots have failed to start there and nowhere else, and are now ready elsewhere."""
    job = update.jobs[name]
    suspects = [(node, each) for node, each in job.deployment.strikes.items() if not each.avoided]
    if len(suspects) != 1:
        return
    [(node, strikes)] = suspects
    if len(strikes.slots) < 2 or not all(_has_failed_only_on(update, job, slot, node) for slot in strikes.slots):
        return
    if not any(worker.job == name for worker in update.before.schedule.fleet.workers_on(node)):
        _record(update, job, job.deployment.strikes.set(node, strikes._replace(avoided=True)))


def _has_failed_only_on(update: Update, job: Job, slot: Slot, node: str) -> bool:
    exits = job.exits.get(slot)
    return exits is not None and {place.node for place in exits.failed_in} == {node} and is_available(update, job, slot)


def _is_failing(update: Update, job: Job, slot: Slot) -> bool:
    return not is_available(update, job, slot) and (exits := job.exits.get(slot)) is not None and exits.streak > 0
