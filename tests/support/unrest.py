"""A job that takes the budgets of several entries, on nodes that are only described."""

from .scenario import task

NODES, PEERS = 4, 4000
WORKERS = NODES * PEERS
JOINS = [
    {"command": "join", "node": f"described{number}", "peers": PEERS, "resources": {"cpu": PEERS}, "tags": ["wide"]}
    for number in range(NODES)
]
JOB = {"id": "wide", "tasks": [task(resources={"cpu": 1}, tags=["wide"])]}
SUBMIT = {"command": "submit", "job": JOB}
FIRST = {"command": "configure", "rules": 2}
"""For a log that `init` has not made."""


def workers(replica):
    return sum(replica.schedule.jobs["wide"].counts)
