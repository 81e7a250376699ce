"""Valid entries that take the real reducer seconds to fold."""

import re
from itertools import count

from .scenario import task


def keep_busy(cluster, leases):
    """Append ever costlier entries, until one has kept every node folding for so many leases.

    Their jobs run on pretend nodes, and touch no other's work. It takes rules 1, which give an entry no budget.
    """
    assert cluster.client.replica().settings.rules == 1
    tasks = [task(f"t{number}", tags=["pretend"]) for number in range(256)]
    for size in count(12, 4):
        nodes = [f"pretend{number}" for number in range(size)]
        costly = cluster.append(
            *({"command": "join", "node": node, "peers": 64, "tags": ["pretend"]} for node in nodes),
            {"command": "submit", "job": {"id": "wide", "tasks": tasks}},
            {"command": "cordon", "node": nodes[0]},
            {"command": "submit", "job": {"id": "second", "tasks": tasks[:1]}},
        )
        cluster.append(
            *({"command": "kill", "job": job} for job in ("wide", "second")),
            {"command": "uncordon", "node": nodes[0]},
            *({"command": "leave", "node": node} for node in nodes),
        )
        if min(_seconds_to_fold(cluster, name, costly) for name in cluster.nodes) > leases * cluster.lease:
            return


def _seconds_to_fold(cluster, name, offset):
    cluster.wait_to_say(name, f"offset {offset} took", timeout=180)
    return float(re.search(rf"offset {offset} took ([\d.]+) s", cluster.said(name))[1])
