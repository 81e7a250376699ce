"""Handlers for the plan of reserved capacity, and keeping it within what the cluster has."""

from collections import Counter
from collections.abc import Iterator

from attrs import evolve

from ...scheduler.base.arrays import HIGHEST
from ...scheduler.model.machine import Machine
from ...scheduler.planning.planner import NoPlan, plan
from .. import limits
from ..calendar import Absence, Moment, Reservation
from ..changes import ReservationDropped, Reserved, Unreserved
from ..language.commands import Reserve, Unreserve
from ..language.reservation_spec import RESERVATION
from ..language.schema import suggestion
from ..state import RINGING
from ..update import Rejected, Update
from .settings import update_sharing

_HORIZON = 3_600_000


def find(update: Update, name: str) -> Reservation:
    known = update.calendar.reservations
    if (found := known.get(name)) is None:
        raise Rejected(f"there is no reservation {name}" + (f"; {suggestion(name, known)}" if known else ""))
    return found


def reserve(update: Update, command: Reserve) -> None:
    spec, calendar = command.reservation, update.calendar
    # This is where reservations that are over are forgotten, so that no heartbeat need look for them.
    over = calendar.over(update.time, update.clock)
    if command.update:
        find(update, spec.id)
        over = [name for name in over if name != spec.id]
        calendar = calendar.without(spec.id)
    elif (earlier := calendar.reservations.get(spec.id)) is not None:
        if earlier.spec == spec:
            return
        if spec.id not in over:
            raise Rejected(f"there is another reservation named {spec.id}; update it, or choose another id")
    calendar = calendar.without(*over)
    if len(calendar.reservations) >= limits.RESERVATIONS:
        raise Rejected(f"a cluster has at most {limits.RESERVATIONS:,} reservations")
    others = calendar.plans_touching(max(spec.arrival, update.time), HIGHEST if spec.period else spec.deadline)
    try:
        found = plan(spec.request(), others, update.schedule.fleet.capacity(), update.settings.plan_step, update.time)
    except NoPlan as refusal:
        raise Rejected(f"no plan was found for {spec.id}: {refusal}") from None
    over_at = min(update.clock + spec.deadline - update.time, HIGHEST)
    update.calendar, update.alarm = calendar.adding(Reservation(spec, found, update.offset, over_at)), RINGING
    update.changes += [*map(Unreserved, over), Reserved(spec.id, RESERVATION.write(spec), found.spans)]
    if update.schedule.queue_state is None:
        update_sharing(update)


def unreserve(update: Update, command: Unreserve) -> None:
    find(update, command.reservation)
    update.calendar, update.alarm = update.calendar.without(command.reservation), RINGING
    update.changes.append(Unreserved(command.reservation))


def note_departure(update: Update, machine: Machine) -> None:
    if (calendar := update.calendar).reservations:
        absence = Absence(machine.name, update.clock + update.settings.absence_grace, machine.capacity)
        update.calendar, update.alarm = evolve(calendar, absences=(*calendar.absences, absence)), RINGING


def note_arrival(update: Update, machine: Machine) -> None:
    others = tuple(absence for absence in update.calendar.absences if absence.node != machine.name)
    if len(others) < len(update.calendar.absences):
        update.calendar, update.alarm = evolve(update.calendar, absences=others), RINGING


def review(update: Update) -> None:
    """Turn the calendar to the present. If more is reserved now than there is, drop plans for the next hour."""
    calendar, capacity = update.calendar, update.capacity()
    absences = tuple(absence for absence in calendar.absences if absence.until > update.clock)
    for absence in absences:
        capacity.update(dict(absence.capacity))
    now = calendar.at(update.time)
    if now.load() - capacity:
        moment = now
        for _ in range(limits.REPLANNED_MOMENTS):
            update.changes += (dropped := list(_overbooking(moment, capacity)))
            calendar = calendar.without(*(each.reservation for each in dropped))
            if moment.until >= now.time + _HORIZON:
                break
            moment = calendar.at(moment.until)
        now = calendar.at(update.time)
    earlier, update.calendar = calendar.now, evolve(calendar, absences=absences, now=now)
    if now.active != earlier.active:
        update_sharing(update)


def _overbooking(moment: Moment, capacity: Counter[str]) -> Iterator[ReservationDropped]:
    """The newest of those that hold some of an overfull resource, until none is."""
    load = moment.load()
    for name, held in reversed(moment.active):
        if over := [resource for resource, _ in held if load[resource] > capacity[resource]]:
            yield ReservationDropped(name, moment.time, over[0], load[over[0]], capacity[over[0]])
            load.subtract(dict(held))
