"""The nodes and their workers, as the dashboard lists them."""

from collections.abc import Iterator

from ...client.notes import natural
from ...replica.job_state import slot_of
from ...replica.language.schema import Invalid
from ...replica.slot import Slot
from ...replica.views.cluster import describe_node
from ...replica.views.slots import describe_slot
from ...scheduler.model.quantities import format_quantity
from .listing import Listing
from .scene import Scene, Table

_SQUARES = 64
"""So many of a node's peers are drawn in a list of nodes."""


def list_nodes(scene: Scene, listing: Listing) -> Table:
    """Those that are out of the ordinary come first."""
    replica, fleet = scene.replica, scene.replica.schedule.fleet
    names = fleet.rows if not listing.search else [name for name in fleet.rows if _matches(scene, listing, name)]

    def is_ordinary(name: str) -> bool:
        return name in replica.members and name not in scene.silent and not fleet.is_closed(name)

    ordered = sorted(names, key=lambda name: (name != listing.search, is_ordinary(name), natural(name)))
    return listing.page(ordered, lambda name: _summary(scene, name) | {"workers": list(_squares(scene, name))})


def _matches(scene: Scene, listing: Listing, name: str) -> bool:
    machine, member = scene.replica.schedule.fleet.host(name).machine, scene.replica.members.get(name)
    return listing.matches(name, machine.zone, member and member.address, scene.service(name)["state"], *machine.tags)


def _summary(scene: Scene, name: str) -> Table:
    node = describe_node(scene.replica, name)
    used = [share(each, total - node["free"][each], total) for each, total in node["resources"].items()]
    return {"name": name, **node, **scene.service(name), "resources": used}


def share(resource: str, used: int, total: int) -> Table:
    text = f"{format_quantity(resource, used)} of {format_quantity(resource, total)}"
    return {"resource": resource, "part": used / (total or 1), "text": text}


def _squares(scene: Scene, name: str) -> Iterator[Table | None]:
    schedule = scene.replica.schedule
    for worker in schedule.fleet.host(name).workers[:_SQUARES]:
        if worker is None:
            yield None
        else:
            row = slot_row(scene, slot_of(schedule, worker))
            yield {"name": row["name"], "job": worker.job, "state": row["state"]}


def slot_row(scene: Scene, slot: Slot) -> Table:
    row = describe_slot(scene.replica, scene.replica.jobs[slot.job], slot)
    if row["token"] is not None and row["node"] in scene.silent:
        row["state"] = "unknown"
    elif row["item"] is not None and row["state"] in ("starting", "ready"):
        row["state"] = "running"  # nothing waits for an item to be ready
    return row | {"name": str(slot), "job": slot.job}


def about_node(scene: Scene, name: str) -> Table:
    if name not in scene.replica.schedule.fleet.rows:
        raise Invalid(f"the cluster has no node {name} at this moment")
    return _summary(scene, name)


def workers_on(scene: Scene, name: str, listing: Listing) -> Table:
    """They include the workers that have lost their peer, and have yet to stop."""
    replica, schedule = scene.replica, scene.replica.schedule
    placed = schedule.fleet.workers_on(name) if name in schedule.fleet.rows else ()
    slots = {*(slot_of(schedule, worker) for worker in placed), *replica.claims_by_node.get(name, ())}
    listed = (slot for slot in slots if slot.job in replica.jobs and listing.matches(str(slot)))
    ordered = sorted(listed, key=lambda slot: natural(str(slot)))
    return listing.page(ordered, lambda slot: slot_row(scene, slot))
