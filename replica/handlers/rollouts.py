"""Restarting a job's slots in place, a few at a time."""

from collections.abc import Collection, Iterable, Iterator
from itertools import chain

from attrs import evolve

from ...scheduler.base.bits import has, members
from ...scheduler.base.maps import Map
from ...scheduler.model.edits import HandOver
from ...scheduler.model.parts import held
from ...scheduler.model.schedule import Schedule
from .. import effort
from ..budget import Budget, is_down, unavailable
from ..changes import CanariesReady, RolloutBegun, RolloutEnded
from ..job_state import Job, JobState, Rollout
from ..language.commands import Restart
from ..language.job_spec import JobSpec
from ..language.task_graph import with_named_ports
from ..lifecycle import restarted, unfinished
from ..slot import Slot
from ..stages import schedule_for_step
from ..update import Rejected, Update
from .canaries import choose_canaries, needs_canaries, shards_to_hold_back, unready_canary
from .finishing import is_freed, make_room_to_rerun
from .jobs import live


def restart(update: Update, command: Restart) -> None:
    job = live(update, command.job)
    if job.state is not JobState.RUNNING:
        raise Rejected(f"job {command.job} is {job.state}, and has no worker to restart")
    if command.task is None or command.slot is None:
        _restart_all(update, job)
    else:
        _restart_one(update, job, Slot(command.job, command.task, command.slot))


def _restart_all(update: Update, job: Job) -> None:
    """Slots that have finished or that run items restart at once, and the others in a rollout."""
    name = job.spec.id
    make_room_to_rerun(update, job, None)
    for task, array in job.arrays.items():
        for number in array.running.values():
            update.retire(Slot(name, task, number), None)
    has_canaries = needs_canaries(job.spec, job)
    begin_rollout(update, update.schedule, job, at_once=job.spec.stops_all, has_canaries=has_canaries, forced=True)


def _restart_one(update: Update, job: Job, slot: Slot) -> None:
    if update.peer_of(job, slot) is None and not is_freed(update.schedule, job, slot):
        if slot in job.unplaced(update.schedule):
            raise Rejected(f"{slot} is unplaced, and has no worker to restart")
        raise Rejected(f"there is no slot {slot}")
    make_room_to_rerun(update, job, None if job.spec.restarts_whole else slot)
    job = update.jobs[slot.job]
    if job.spec.restarts_whole:
        update.put(restarted(update, update.schedule, job))
    else:
        _restart_slot(update, job, slot, alone=True)


def _restart_slot(update: Update, job: Job, slot: Slot, *, alone: bool = False) -> Job:
    """Retire the slot's claim, and forget its back-off, or that it had finished."""
    update.retire(slot, None if alone else job.deployment.revision)
    if (exits := job.exits.get(slot)) is None:
        return job
    if exits.last == 0:
        return update.put(unfinished(job, [slot]))
    return update.put(evolve(job, exits=job.exits.set(slot, exits.forgiven())))


def begin_rollout(
    update: Update,
    schedule: Schedule,
    earlier: Job,
    *,
    at_once: bool,
    has_canaries: bool,
    forced: bool = False,
    restarted_anyway: Collection[Slot] = (),
) -> None:
    """Find the slots whose workers are not what the job now asks for, and begin to restart them.

    `earlier` is the job as it was before this entry. With `at_once` it restarts whole. With `forced`, even slots that
    have not changed restart. Those in `restarted_anyway` have been moved by the update itself.
    """
    job, under_way = update.jobs[earlier.spec.id], earlier.deployment.rollout
    is_update = not forced or (under_way is not None and under_way.is_update)
    forced = forced or (under_way is not None and under_way.forced)
    revisions = under_way.behind if under_way else Map[Slot, int]()
    specs = (under_way.specs if under_way else Map[int, JobSpec]()).set(earlier.deployment.revision, earlier.spec)
    changed = {revision: job.spec.changed_since(spec, sizes=at_once) for revision, spec in specs.items()}
    moved, to_move = dict.fromkeys(restarted_anyway), in_former_parts(schedule, job.spec.id)
    restarts_whole = at_once and (forced or changed[earlier.deployment.revision])
    behind = {slot: revisions.get(slot, earlier.deployment.revision) for slot in to_move}
    if not restarts_whole and (forced or any(changed.values())):
        held_back = shards_to_hold_back(update, schedule, earlier) if has_canaries else ()
        for slot in chain(_staying(update, schedule, job.spec.id), held_back):
            revision = revisions.get(slot, earlier.deployment.revision)
            if slot not in moved and (forced or slot.task in changed[revision]):
                behind[slot] = revision
    update.effort += len(behind)
    if restarts_whole or (at_once and behind):
        job, behind = update.put(restarted(update, schedule, job)), {}
        if update.gates.rolls_back_failed_jobs:
            # As in a rolling update, the crashes of the old revision don't keep the new one waiting, or halt it.
            afresh = Map((slot, each.forgiven()) for slot, each in job.exits.items())
            job = update.put(evolve(job, exits=afresh))
    elif not (behind or moved or under_way):
        return
    for slot in moved:
        update.retire(slot, job.deployment.revision)
    canaries = choose_canaries(schedule, job, {slot.task for slot in behind}) if has_canaries else ()
    # Slots that are down cost nothing of the budget, and so are restarted at once.
    may_be_down = job.finished or unavailable(update, schedule, job)
    due = [slot for slot in canaries or behind if slot in behind and slot not in to_move] if may_be_down else []
    for slot in [slot for slot in due if is_down(update, job, slot)]:
        del behind[slot]
        is_suspect = under_way is not None and under_way.halted is not None and slot not in revisions
        if forced or is_suspect or not job.has_finished(slot):
            job = _restart_slot(update, job, slot)
    kept = Map((revision, specs[revision]) for revision in behind.values())
    rollout = Rollout(
        behind=Map(behind.items()),
        specs=kept,
        forced=forced,
        is_update=is_update,
        canaries=canaries,
        unprepared=_lacking_the_code(update, job, behind, kept),
    )
    set_rollout(update, job, rollout, progress=True)
    update.changes.append(RolloutBegun(job.spec.id, len(behind)))


def _lacking_the_code(update: Update, job: Job, behind: dict[Slot, int], specs: Map[int, JobSpec]) -> Map[str, bool]:
    """The nodes that run other code in slots that are behind."""
    if job.spec.code is None:
        return Map()
    outdated = (slot for slot, revision in behind.items() if specs[revision].code != job.spec.code)
    return Map((update.claims[slot].node, True) for slot in outdated if slot in update.claims)


def _staying(update: Update, schedule: Schedule, name: str) -> Iterator[Slot]:
    """The slots that a job had before this entry, and still has. An array's next items run the new revision."""
    old, new = update.before.schedule.jobs[name], schedule.jobs[name]
    present = {task.name: held(new, index) for index, task in enumerate(new.demand.own_tasks)}
    for index, task in enumerate(old.demand.own_tasks):
        numbers: list[int] = members(held(old, index) & present.get(task.name, 0)).tolist()
        yield from (Slot(name, task.name, number) for number in numbers if task.items_left is None)


def in_former_parts(schedule: Schedule, name: str) -> dict[Slot, None]:
    """The slots that can't just be restarted where they are. `rollout_moves.py` sees to them."""
    parts = schedule.jobs[name].demand.former_parts
    return {Slot(name, part.name, number): None for part in parts for number in members(part.slots).tolist()}


def _is_in_former_part(schedule: Schedule, slot: Slot) -> bool:
    parts = schedule.jobs[slot.job].demand.former_parts
    return any(part.name == slot.task and has(part.slots, slot.number) for part in parts)


def set_rollout(update: Update, job: Job, rollout: Rollout | None, *, progress: bool = False) -> None:
    name, rolling = job.spec.id, update.operations.rolling
    update.put(evolve(job, deployment=evolve(job.deployment, rollout=rollout)))
    if rollout is None or rollout.halted or rollout.awaits_promotion:
        rolling = rolling.discard(name)
    elif progress:
        rolling = rolling.set(name, update.clock + job.spec.ready_timeout)
    update.operations = evolve(update.operations, rolling=rolling)


def drop_rollout(update: Update, name: str) -> None:
    """Forget the rollout of a job that has no workers. When it starts, all its slots run its latest revision."""
    if (job := update.jobs[name]).deployment.rollout:
        set_rollout(update, job, None)
        if update.gates.rollouts_move_workers:
            update.edit(HandOver(name))


def advance_rollout(update: Update, name: str, *, thorough: bool = False) -> bool:
    """Restart slots where they are. Returns whether it has gone as far as the budget allows.

    Those that are down cost nothing. It looks for them among those that have exited, or if `thorough` among all.
    """
    schedule = schedule_for_step(update)
    job = update.jobs[name]
    if (rollout := job.deployment.rollout) is None:
        return True
    if job.state is not JobState.RUNNING:
        if not rollout.canaries:  # or it would come back with every slot at a revision that nobody has promoted
            drop_rollout(update, name)
        return True
    budget = Budget(update, schedule, job)
    # The slots that must move go first, since they are the likeliest to find that the update can't be done.
    may_restart = budget.allows() and not (rollout.unprepared or _has_slots_to_move(schedule, rollout, name))
    behind, due = rollout.behind, rollout.due
    waiting = _in_turn(job, due) if may_restart else iter(())
    suspects = due if thorough or not due else job.exits
    for slot in [slot for slot in suspects if slot in due and is_down(update, job, slot)]:
        if not _is_in_former_part(schedule, slot):
            job, behind = _roll(update, schedule, job, slot), behind.discard(slot)
    while (has_effort_left := update.has_effort_left) and budget.allows() and (slot := next(waiting, None)):
        if slot in behind:
            job, behind = _roll(update, schedule, job, slot), behind.discard(slot)
    update.effort += effort.of_looking_at(len(suspects) + len(behind) * may_restart)
    advanced = evolve(rollout, behind=behind)
    has_reached_its_canaries = rollout.canaries and not (advanced.due or rollout.unprepared)
    if not behind and not budget.unready():
        _finish(update, job)
    elif behind and has_reached_its_canaries and unready_canary(update, schedule, job) is None:
        set_rollout(update, job, evolve(advanced, awaits_promotion=True))
        update.changes.append(CanariesReady(name))
    elif behind is not rollout.behind:
        set_rollout(update, job, advanced, progress=True)
    return has_effort_left


def _has_slots_to_move(schedule: Schedule, rollout: Rollout, name: str) -> bool:
    if rollout.canaries:
        return any(_is_in_former_part(schedule, slot) for slot in rollout.canaries)
    return bool(schedule.jobs[name].demand.former_parts)


def _in_turn(job: Job, due: Map[Slot, int]) -> Iterator[Slot]:
    """A worker whose port others name goes before them, since they restart with it, and may need a port that is new."""
    named = with_named_ports(job.spec.references) if job.spec.has_ports else ()
    return chain(filter(due.__contains__, (Slot(job.spec.id, task, 0) for task in named)), due)


def note_reached(update: Update, name: str, slots: Iterable[Slot]) -> None:
    """These have left their former parts, and are to run the latest revision wherever they now are."""
    job, schedule = update.jobs[name], update.schedule
    if (rollout := job.deployment.rollout) is not None:
        behind = rollout.behind
        for slot in slots:
            job, behind = _roll(update, schedule, job, slot), behind.discard(slot)
        set_rollout(update, job, evolve(rollout, behind=behind), progress=True)


def note_other_progress(update: Update, name: str) -> None:
    """A drain or rebalancing has taken a turn at the job's budget, so its rollout is waiting and not stuck."""
    job = update.jobs[name]
    set_rollout(update, job, job.deployment.rollout, progress=True)


def end_if_recovered(update: Update, name: str) -> None:
    """A rollout that has halted after reaching every slot is over once they are all ready."""
    rollout = (job := update.jobs[name]).deployment.rollout
    if rollout and rollout.halted and not rollout.behind and not Budget(update, update.schedule, job).unready():
        _finish(update, job)


def _finish(update: Update, job: Job) -> None:
    set_rollout(update, job, None)
    update.changes.append(RolloutEnded(job.spec.id, None))


def _roll(update: Update, schedule: Schedule, job: Job, slot: Slot) -> Job:
    update.effort += 1
    has_no_worker = job.has_finished(slot) or job.peer_of(schedule, slot) is None
    return job if has_no_worker else _restart_slot(update, job, slot)
