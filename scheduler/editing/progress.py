"""Items and slots that finish, and slots that run again or are moved by a rollout. None costs the size of the job."""

from collections.abc import Iterable, Sequence

from ..base.bits import ALL, members, set_of
from ..draft.draft import Draft
from ..draft.job import DraftJob, Spot
from ..draft.slots import put_back
from ..model.demand import Demand
from ..model.edits import EndItems, NamedSlots
from ..model.machine import Devices
from ..model.parts import Numbering, Progress, numbering_of, progress_of, seated, with_progress
from ..model.schedule import GAP, PEER_BITS, Cause, Move
from .jobs import reshape, revise
from .nodes import lift_if_off_closed_nodes, take_off


def finish(draft: Draft, name: str, slots: NamedSlots, *, stops_growth: bool) -> None:
    if name not in draft.jobs:
        return
    job, done = draft.job(name), _by_task(slots)
    before, progress = job.commit(), progress_of(job.demand)
    numberings = dict(progress.numberings)
    for index, task in enumerate(job.demand.own_tasks):
        if (newly := done.get(task.name, 0)) or (stops_growth and task.low < task.high):
            left, finished = numbering_of(before, index)
            numberings[task.name] = Numbering(left=left & ~newly, finished=finished | newly)
    left = {task: numbering.left for task, numbering in numberings.items()}
    former = [part._replace(slots=part.slots & left.get(part.task, ALL)) for part in progress.former]
    _vacate(draft, job, done, range(len(job.seats)), Cause.FINISHED)
    _set_progress(draft, job, Progress(numberings, former))
    lift_if_off_closed_nodes(draft, [name])


def end_items(draft: Draft, edit: EndItems) -> None:
    """The idle slots keep their seats until `offer_idle_slots`, so that later edits find the job as it is seated."""
    if edit.job not in draft.jobs:
        return
    job = draft.job(edit.job)
    demand = job.demand.with_items_left(edit.task, edit.left, running=job.rank is not None)
    if demand is not job.demand:
        _set_demand(draft, job, demand)
    draft.changed.ended_items.append(edit)


def offer_idle_slots(draft: Draft) -> None:
    """Unbook the slots whose items have ended, without stopping them. One that its job wins back has never moved."""
    for ended in (each for each in draft.changed.ended_items if each.job in draft.jobs):
        job = draft.job(ended.job)
        lane = next(lane for lane in job.lanes if job.demand.tasks[lane.tasks[0]].name == ended.task)
        seats = job.seats[lane.tasks[0]]
        spots = [lane.spot(draft.room, slot) for slot in ended.idle if slot < len(seats) and seats[slot] != GAP]
        for spot in spots:
            draft.take_spot(lane, spot)
        draft.note_freed(spot.row for spot in spots)


def rerun(draft: Draft, name: str, slots: NamedSlots | None) -> None:
    if name not in draft.jobs:
        return
    job = draft.job(name)
    progress, numberings = progress_of(job.demand), dict[str, Numbering]()
    if slots is not None:
        again = _by_task(slots)
        for task, (left, finished) in progress.numberings.items():
            wanted = finished & again.get(task, 0)
            if finished != wanted:
                numberings[task] = Numbering(left=left | wanted, finished=finished & ~wanted)
    if progress.numberings:
        _set_progress(draft, job, progress._replace(numberings=numberings))


def hand_over(draft: Draft, name: str, slots: NamedSlots | None) -> None:
    if name not in draft.jobs or not (job := draft.job(name)).demand.former_parts:
        return
    progress, parts = progress_of(job.demand), range(len(job.demand.own_tasks), len(job.seats))
    if slots is None:
        revise(draft, with_progress(job.demand, progress._replace(former=()), running=job.rank is not None))
        return
    was, first_move = job.demand, len(draft.decided.moves)
    _vacate(draft, job, _by_task(slots), parts, Cause.UPDATED)
    # A slot that the task has given up meanwhile goes too, so that the former part does not grow back.
    after = job.commit()
    former = [each._replace(slots=seated(after, part)) for part, each in zip(parts, progress.former, strict=True)]
    _set_progress(draft, job, progress._replace(former=former))
    stops = draft.decided.moves[first_move:]
    kept = _keep_in_place(draft, draft.job(name), _with_the_same_gpus(was, stops))
    draft.decided.moves[first_move:] = [move for move in stops if move not in kept]
    lift_if_off_closed_nodes(draft, [name])


def _by_task(slots: NamedSlots) -> dict[str, int]:
    numbers: dict[str, list[int]] = {}
    for task, number in slots:
        numbers.setdefault(task, []).append(number)
    return {task: set_of(each) for task, each in numbers.items()}


def _vacate(draft: Draft, job: DraftJob, slots: dict[str, int], parts: Iterable[int], cause: Cause) -> None:
    before, leaving = job.commit(), dict[int, list[int]]()
    for part in parts:
        if (name := job.demand.tasks[part].name) in slots and (here := slots[name] & seated(before, part)):
            leaving[part] = members(here).tolist()
            draft.note_freed((job.seats[part][leaving[part]] >> PEER_BITS).tolist())
    take_off(draft, job, leaving, cause)


def _set_progress(draft: Draft, job: DraftJob, progress: Progress) -> None:
    _set_demand(draft, job, with_progress(job.demand, progress, running=job.rank is not None))


def _set_demand(draft: Draft, job: DraftJob, demand: Demand) -> None:
    if job.rank is None:
        revise(draft, demand)
    else:
        reshape(draft, [demand])


def _with_the_same_gpus(demand: Demand, stops: Sequence[Move]) -> list[Move]:
    """The stops of the workers whose share of the GPUs stays the same. Any other needs other devices."""
    changed = {task.name: 0 for task in demand.own_tasks}
    gpus = {task.name: task.gpu for task in demand.own_tasks}
    for part in demand.former_parts:
        if part.gpu != gpus[part.name]:
            changed[part.name] |= part.slots
    return [move for move in stops if not changed[move.task] >> move.slot & 1]


def _keep_in_place(draft: Draft, job: DraftJob, stops: Sequence[Move]) -> set[Move]:
    """Undo those of the stops whose nodes suit what the job now asks for, and have room for it."""
    room, index = draft.room, {task.name: number for number, task in enumerate(job.demand.own_tasks)}
    units: dict[tuple[int, int], list[Move]] = {}
    for move in stops:
        units.setdefault((0 if job.demand.colocated else index[move.task], move.slot), []).append(move)
    kept: dict[int, list[Move]] = {}
    for (task, _), unit in units.items():
        lane, row = job.lane_of(task), room.rows[unit[0].node]
        devices: Devices = tuple(sorted({device for move in unit for device in move.devices}))
        if len(unit) < lane.need.peers or not room.suitable(lane.need.tags, lane.need.node) >> row & 1:
            continue
        if lane.need.floats:
            draft.give(lane, 1)
        elif room.has_room(row, lane.need, devices):
            draft.give_spot(lane, Spot(row, devices))
            lane.added.clear()
        else:
            continue
        for move in unit:
            kept.setdefault(index[move.task], []).append(move)
    for task, moves in kept.items():
        put_back(room, job, task, moves)
    job.favour(tuple(job.counts))
    draft.repost(job)
    return {move for moves in kept.values() for move in moves}
