"""The cluster in a few figures."""

from collections import Counter

from ...replica.job_state import JobState
from ...scheduler.model.machine import PEERS
from ...scheduler.nodes.room import Room
from .nodes import share
from .scene import Scene, Table


def totals(scene: Scene) -> Table:
    replica, room = scene.replica, Room(scene.replica.schedule.fleet)
    states, used = Counter(job.state for job in replica.jobs.values()), room.in_use()
    running = [job for job in replica.jobs.values() if job.state is JobState.RUNNING]
    offered = sorted(room.capacity().items(), key=lambda amount: (amount[0] != PEERS, amount[0]))
    return {
        "at_rest": replica.at_rest,
        "nodes": len(replica.schedule.fleet.rows),
        "silent": len(scene.silent),
        "running": states[JobState.RUNNING],
        "waiting": states[JobState.WAITING],
        "workers": sum(map(scene.wanted, running)),
        "ready": sum(scene.ready(job.spec.id) for job in running),
        "items": sum(tally.items for tally in replica.tallies.values()),
        "resources": [share(resource, used.get(resource, 0), total) for resource, total in offered if total],
    }
