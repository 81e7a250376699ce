"""Valid entries that take the real reducer seconds to fold."""

import re

from .scenario import task

PEERS = 256
OFFER = {"peers": PEERS, "tags": ["pretend"], "resources": {"cpu": PEERS, "memory": f"{4 * PEERS}Gi"}}
TASKS = [
    task(
        f"t{number}",
        tags=["pretend"],
        resources={"cpu": f"{600 + 350 * number}m", "memory": f"{900 + 1100 * number}Mi"},
    )
    for number in range(4)
]


def keep_busy(cluster, leases):
    """Append ever costlier entries, until one has kept every node folding for so many leases.

    In each, a second job takes half of a first's workers. They are on pretend nodes, and touch no other's work.
    It takes rules 1, which give an entry no budget.
    """
    assert cluster.client.replica().settings.rules == 1
    size = 40 + 40 * leases
    while True:
        nodes = [f"pretend{number}" for number in range(size)]
        costly = cluster.append(
            *({"command": "join", "node": node, **OFFER} for node in nodes),
            *({"command": "submit", "job": {"id": job, "tasks": TASKS}} for job in ("first", "second")),
        )
        cluster.append(
            *({"command": "kill", "job": job} for job in ("second", "first")),
            *({"command": "leave", "node": node} for node in nodes),
        )
        if min(_seconds_to_fold(cluster, name, costly) for name in cluster.nodes) > leases * cluster.lease:
            return
        size += size // 2


def _seconds_to_fold(cluster, name, offset):
    cluster.wait_to_say(name, f"offset {offset} took", timeout=180)
    return float(re.search(rf"offset {offset} took ([\d.]+) s", cluster.said(name))[1])
