"""Folding commands in a test, with every invariant checked, in the notation of docs/scheduling.md."""

import re
from collections import Counter

from peerfold.replica.invariants.checks import check_step
from peerfold.replica.language.entry import Entry, pack
from peerfold.replica.reducer import apply
from peerfold.replica.rules import newest_rules
from peerfold.replica.state import Replica, Settings
from peerfold.scheduler.model.schedule import Move


def task(name="t", **fields):
    return {"name": name, "command": ["true"], **fields}


def tasks(notation):
    """`20%[1,-]gpu,[4,4]` is two tasks, t0 and t1, with their percentage, size and tags."""
    found = re.findall(r"(?:(\d+)%)?\[(.*?)\]([a-z+]*)", notation)
    return [
        task(
            f"t{index}",
            percentage=int(percent) if percent else None,
            **_size(size),
            tags=tags.split("+") if tags else None,
        )
        for index, (percent, size, tags) in enumerate(found)
    ]


def _size(written):
    """`2,5` are bounds, `2of5` are five shards of which two must be placed, and `each` is one on each node."""
    if written == "each":
        return {"per_node": True}
    low, separator, high = re.fullmatch(r"(\d+)(,|of)(\d+|-)", written).groups()
    if separator == "of":
        return {"peers": int(high), "min_available": int(low)}
    return {"min_peers": int(low), "max_peers": None if high == "-" else int(high)}


class Scenario:
    default_rules = newest_rules()

    def __init__(self, job_scheduler=None, replica=None, rules=None):
        self.replica, self.time = replica or Replica(settings=Settings(rules=rules or self.default_rules)), 0
        if job_scheduler:
            self.do("configure", job_scheduler=job_scheduler)

    def append(self, data):
        self.step = apply(self.replica, Entry(self.replica.offset + 1, self.time, data))
        self.check(self.step)
        self.replica = self.step.replica
        return self.step

    def check(self, step):
        check_step(self.replica, step)

    def attempt(self, command, **fields):
        return self.append(pack({"command": command, **fields}))

    def do(self, command, **fields):
        step = self.attempt(command, **fields)
        assert step.rejected is None, step.rejected
        return step

    def refusal(self, command, **fields):
        step = self.attempt(command, **fields)
        assert step.rejected and not step.changes
        return step.rejected

    def join(self, node, peers, *tags, **fields):
        return self.do("join", node=node, peers=peers, tags=list(tags), **{"rules": newest_rules(), **fields})

    def leave(self, node, **fields):
        return self.do("leave", node=node, **fields)

    def submit(self, job, *given, **fields):
        listed = [each for part in given for each in (tasks(part) if isinstance(part, str) else [part])]
        return self.do("submit", job={"id": job, "tasks": listed, **fields})

    def job(self, name):
        return self.replica.to_dict()["jobs"][name]

    def counts(self, name):
        return [len(workers) for workers in self.job(name)["tasks"].values()]

    def sizes(self):
        """The peers of each job that runs or waits, in order of submission."""
        return [
            sum(scheduled.counts) for scheduled in sorted(self.replica.schedule.jobs.values(), key=lambda t: t.number)
        ]

    def peers(self, job, name=None):
        by_task = self.job(job)["tasks"]
        return {worker["slot"]: worker["peer"] for worker in by_task[name or next(iter(by_task))]}

    def nodes(self, job, name=None):
        return dict(Counter(peer.partition("/")[0] for peer in self.peers(job, name).values()))

    def stops(self):
        """What the last entry stopped on nodes that are still there."""
        moves = [change for change in self.step.changes if isinstance(change, Move)]
        return [
            (move.job, move.task, move.slot, move.cause)
            for move in moves
            if not move.started and move.cause != "node-lost"
        ]
