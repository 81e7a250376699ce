"""A generated week of work on a pool of GPUs, really run through the reducer, by which to judge a what-if.

It shares no code with the what-if. Its workers know how long their work takes, where a what-if has to tell from a log.
"""

import random
from collections import Counter
from dataclasses import dataclass, field, replace
from heapq import heappop, heappush
from itertools import count
from statistics import fmean

from peerfold.replica.changes import JobStateChanged, Unblocked
from peerfold.replica.language.commands import CONFIGURE
from peerfold.replica.language.entry import Entry, pack
from peerfold.replica.reducer import apply
from peerfold.replica.slot import Slot
from peerfold.replica.state import Replica
from peerfold.scheduler.model.schedule import Move

MINUTE, HOUR, DAY = 60_000, 3_600_000, 86_400_000
MONDAY = 1_900_022_400_000
GPUS_A_NODE = 8
SHAPES = {(1, 1): 10, (1, 2): 4, (1, 4): 3, (4, 1): 2, (1, 8): 1.5, (2, 8): 0.5}
"""Workers and the GPUs of each, with how common that is."""


@dataclass(frozen=True)
class Setup:
    nodes: tuple[str, ...]
    settings: dict


@dataclass
class Planned:
    arrives: int
    spec: dict
    work: list[int]
    """How long each slot's worker needs, or in an array each item."""
    ends_by: str
    """`exit` or `crash` of its workers, `complete` or `kill` once it has run for as long as they need, or `nothing`."""


def queues(nodes, **of_research):
    share = {"gpu": nodes * GPUS_A_NODE // 4}
    return [
        {"name": "root.research", "guaranteed": share, **of_research},
        {"name": "root.product", "guaranteed": share},
    ]


def usual(nodes):
    """`max_time_step` is left out, since these nodes send no heartbeats."""
    return Setup(tuple(f"n{number}" for number in range(nodes)), {"rules": 2, "queues": queues(nodes)})


def variations(nodes):
    """Each by its name: the setup that is really run, and the what-if's arguments that should come to the same."""
    base = usual(nodes)

    def configured(**settings):
        return replace(base, settings=base.settings | settings), {"settings": CONFIGURE.read(settings)}

    return {
        "a queue cap": configured(queues=queues(nodes, max={"gpu": nodes * GPUS_A_NODE // 2})),
        "another placement": configured(placement="distribute-evenly"),
        "an added node": (replace(base, nodes=(*base.nodes, "spare")), {"add_nodes": {"n0": 1}}),
        "a removed node": (replace(base, nodes=base.nodes[1:]), {"remove_nodes": ["n0"]}),
        "other rules": configured(rules=1),
        "holds, with time limits": configured(hold_after="10m"),
    }


def generate(seed, nodes, length=7 * DAY, load=0.75):
    """Jobs that ask for this part of the pool. They come three times as often by day, and most have a time limit."""
    draw = random.Random(seed)
    service = {"id": "api", "queue": "root.product", "placement": "tightly-pack", "tasks": [_task(workers=2, gpus=1)]}
    plans = [Planned(arrives=MONDAY, spec=service, work=[], ends_by="nothing")]
    asked = 0
    while asked < load * nodes * GPUS_A_NODE * length:
        arrives = draw.randrange(length)
        if not 8 * HOUR < arrives % DAY < 20 * HOUR and draw.random() < 2 / 3:
            continue
        [(workers, gpus)] = draw.choices(list(SHAPES), SHAPES.values())
        needs = int(min(draw.lognormvariate(0, 1) * 70 * MINUTE, 12 * HOUR)) + MINUTE
        [ends_by] = draw.choices(["exit", "complete", "crash", "kill"], [12, 4, 1, 1])
        [queue] = draw.choices(["root.research", "root.product"], [2, 1])
        spec = {"id": f"job-{len(plans)}", "queue": queue, "max_restarts": 0, "tasks": [_task(workers, gpus)]}
        if draw.random() < 0.9:
            spec["time_limit"] = f"{int(needs * draw.uniform(0.9, 3)) // 1000}s"
        work = [needs, *(int(needs * draw.uniform(0.7, 1)) for _ in range(workers - 1))]
        plans.append(Planned(arrives=MONDAY + arrives, spec=spec, work=work, ends_by=ends_by))
        asked += needs * workers * gpus
    return sorted(plans, key=lambda plan: plan.arrives)


def with_arrays_and_dependencies(plans, seed):
    """Every tenth job becomes an array with as much work, and every seventh depends on one of the few before it."""
    draw, changed = random.Random(seed), []
    for number, plan in enumerate(plans):
        if number % 10 == 5:
            items, [task] = draw.randint(5, 30), plan.spec["tasks"]
            mean = sum(plan.work) * task["resources"]["gpu"] // items
            spec = plan.spec | {"tasks": [_task(workers=6, gpus=1) | {"items": items}], "time_limit": None}
            work = [int(mean * draw.uniform(0.5, 1.5)) for _ in range(items)]
            plan = replace(plan, spec=spec, work=work, ends_by="crash" if plan.ends_by == "crash" else "exit")
        if number % 7 == 6:
            plan = replace(plan, spec=plan.spec | {"depends_on": [draw.choice(changed[-5:]).spec["id"]]})
        changed.append(plan)
    return changed


def _task(workers, gpus):
    return {"name": "t", "command": ["true"], "peers": workers, "resources": {"gpu": gpus, "cpu": 4 * gpus}}


@dataclass
class _Progress:
    plan: Planned
    state: str = "waiting"
    since: int = 0
    waited: int = 0
    ran: int = 0
    done: Counter = field(default_factory=Counter)
    """By slot or item, the work that earlier workers have left in a checkpoint."""


class Run:
    """A node takes up to `lag` milliseconds to answer a change. Without `checkpoints`, stopped work is lost."""

    def __init__(self, plans, setup, *, lag=0, seed=0, checkpoints=True):
        self.entries, self.replica, self.now = [], Replica(), MONDAY
        self._lag, self._draw, self._checkpoints = lag, random.Random(seed), checkpoints
        self._jobs, self._workers, self._agenda, self._numbers = {}, {}, [], count()
        self._send("configure", rules=setup.settings["rules"])
        self._send("configure", **setup.settings)
        for node in setup.nodes:
            self._send("join", node=node, peers=16, resources={"gpu": GPUS_A_NODE, "cpu": 64})
        for plan in plans:
            self._at(plan.arrives, self._submit, plan)
        self._unended = sum(plan.ends_by != "nothing" for plan in plans)
        while self._unended:
            if self._agenda and self._agenda[0][0] <= self.replica.alarm.clock:
                self.now, _, action, arguments = heappop(self._agenda)
                action(*arguments)
            else:
                assert self.replica.alarm.clock < self.now + 30 * DAY, "some job can never start"
                self.now = max(self.now, self.replica.alarm.clock)
                self._send("tick")

    def mean_wait(self):
        return fmean(job.waited for job in self._jobs.values())

    def steps(self):
        replica = Replica()
        for entry in self.entries:
            yield (step := apply(replica, entry))
            replica = step.replica

    def _at(self, time, action, *arguments):
        heappush(self._agenda, (time, next(self._numbers), action, arguments))

    def _send(self, command, **fields):
        self.entries.append(Entry(len(self.entries), self.now, pack({"command": command, **fields})))
        step = apply(self.replica, self.entries[-1])
        assert not step.fault and (not step.rejected or "has no item" in step.rejected), step.rejected or step.fault
        self.replica = step.replica
        for change in step.changes:
            if isinstance(change, JobStateChanged):
                self._note_state(change.job, change.state)
            elif isinstance(change, Move) and change.started and self._jobs[change.job].state == "running":
                self._note_state(change.job, self.replica.jobs[change.job].state)  # a worker has moved
            elif isinstance(change, Unblocked):
                self._jobs[change.job].state, self._jobs[change.job].since = "waiting", self.now
        for node in sorted({change.node for change in step.changes if isinstance(change, Move)}):
            self._wake(node)

    # What people do.

    def _submit(self, plan):
        state = "blocked" if "depends_on" in plan.spec else "waiting"
        self._jobs[plan.spec["id"]] = _Progress(plan, state=state, since=self.now)
        self._send("submit", job=plan.spec)

    def _note_state(self, name, state):
        job = self._jobs[name]
        if job.state == "waiting":
            job.waited += self.now - job.since
        elif job.state == "running":
            job.ran += (self.now - job.since) * self._checkpoints
        job.state, job.since = state, self.now
        self._unended -= state.has_ended
        if state == "running" and job.plan.ends_by in ("complete", "kill"):
            self._at(self.now + job.plan.work[0] - job.ran, self._end, name, self.now)

    def _end(self, name, started):
        if (job := self._jobs[name]).state == "running" and job.since == started:
            self._send(job.plan.ends_by, job=name)

    # What nodes do.

    def _wake(self, node):
        self._at(self.now + self._draw.randint(self._lag // 10, self._lag), self._reconcile, node)

    def _reconcile(self, node):
        given = (Slot(each.job, "t", each.slot) for each in self.replica.schedule.fleet.workers_on(node))
        wanted = [slot for slot in given if not self.replica.jobs[slot.job].has_finished(slot)]
        if unwanted := [slot for slot in self.replica.claims_by_node.get(node, ()) if slot not in wanted]:
            self._release(node, unwanted)
        if free := [slot for slot in wanted if slot not in self.replica.claims]:
            token = len(self.entries)
            self._send("claim", node=node, slots=[_named(slot) for slot in free])
            if granted := [slot for slot in free if slot in self.replica.claims]:
                self._send("ready", node=node, slots=[_named(slot, token=token) for slot in granted])
            for slot in granted:
                self._start_worker(slot, node, token)

    def _start_worker(self, slot, node, token):
        item = self.replica.claims[slot].item
        part = slot.number if item is None else item
        self._workers[slot] = token, self.now, part
        if (job := self._jobs[slot.job]).plan.ends_by in ("exit", "crash"):
            left = max(job.plan.work[part] - job.done[part], 0)
            self._at(self.now + left, self._exit, slot, node, token)

    def _exit(self, slot, node, token):
        if slot in self._workers and self._workers[slot][0] == token:
            crashes = self._jobs[slot.job].plan.ends_by == "crash" and self._workers[slot][2] == 0
            self._release(node, [slot], exit=int(crashes))

    def _release(self, node, slots, **outcome):
        reports = []
        for slot in slots:
            token, started, part = self._workers.pop(slot)
            self._jobs[slot.job].done[part] += (self.now - started) * self._checkpoints
            reports.append(_named(slot, token=token, **outcome))
        self._send("release", node=node, slots=reports)
        for name in dict.fromkeys(slot.job for slot in slots):  # a slot or an item may have been waiting for this
            job, schedule = self.replica.jobs[name], self.replica.schedule
            idle = (slot for slot in job.slots(schedule) if slot not in self.replica.claims)
            for waiting in dict.fromkeys(job.peer_of(schedule, slot).node for slot in idle):
                self._wake(waiting)


def _named(slot, **more):
    return {"job": slot.job, "task": slot.task, "slot": slot.number, **more}
