"""Handlers for the plan of reserved capacity."""

from ..scheduler.maps import Map
from ..scheduler.planner import PEERS, NoPlan, plan
from . import limits
from .changes import Reserved, Unreserved
from .commands import Reserve, Unreserve
from .reservation_spec import RESERVATION
from .state import Reservation
from .update import Rejected, Update


def reserve(update: Update, command: Reserve) -> None:
    spec = command.reservation
    earlier = update.reservations.get(spec.id)
    if earlier is None and command.update:
        raise Rejected(f"there is no reservation {spec.id}")
    if earlier is not None and not command.update:
        if earlier.spec == spec:
            return
        raise Rejected(f"there is another reservation named {spec.id}")
    others = {name: other for name, other in update.reservations.items() if name != spec.id}
    # This is where reservations that are over are forgotten, so that no heartbeat need look for them.
    over = [name for name, other in others.items() if not other.spec.period and other.spec.deadline <= update.time]
    for name in over:
        del others[name]
    if len(others) >= limits.RESERVATIONS:
        raise Rejected(f"a cluster has at most {limits.RESERVATIONS:,} reservations")
    fleet = update.schedule.fleet
    capacity = {PEERS: fleet.peers, **{name: sum(total.tolist()) for name, total in fleet.total.items()}}
    try:
        found = plan(
            spec.request(), [each.plan for each in others.values()], capacity, update.settings.plan_step, update.time
        )
    except NoPlan as refusal:
        raise Rejected(f"no plan was found for {spec.id}: {refusal}") from None
    if any(amount > limits.QUANTITY for span in found.spans for _, amount in span.resources):
        raise Rejected(f"the plan for {spec.id} holds too large a quantity")
    update.reservations = Map({**others, spec.id: Reservation(spec, found, update.offset)}.items())
    update.changes += [*map(Unreserved, over), Reserved(spec.id, RESERVATION.write(spec), found.spans)]


def unreserve(update: Update, command: Unreserve) -> None:
    if command.reservation not in update.reservations:
        raise Rejected(f"there is no reservation {command.reservation}")
    update.reservations = update.reservations.discard(command.reservation)
    update.changes.append(Unreserved(command.reservation))
