"""The bases of the state machines in which nodes run workers, and operators deploy, drain and rebalance."""

import re
from base64 import b64encode
from collections import deque
from itertools import islice

from attrs import evolve
from hypothesis import strategies as st
from hypothesis.stateful import initialize, precondition, rule

from peerfold.replica.language.entry import Entry, pack
from peerfold.replica.language.job_spec import JOB
from peerfold.replica.operations import Chore, ChoreKind
from peerfold.replica.reducer import apply
from peerfold.replica.rules import reasons_of
from peerfold.replica.state import RINGING
from peerfold.strategies import Feature

from .fleet import catch_up, report
from .machine import JOB_SCHEDULERS, Machine
from .scenario import task

SMALL_JOBS = st.sampled_from("abc")
TAGS = st.sampled_from([[], [], ["ssd"], ["eu"]])
RESOURCES = st.sampled_from([None, None, {"cpu": 1}, {"cpu": 2}, {"gpu": 1}, {"gpu": "500m"}])


class Operated(Machine):
    """The invariants include each job's budget, and that a node or a GPU out of service gets no worker."""

    features = frozenset({Feature.OPERATIONS, Feature.TAGS, Feature.RESOURCES, Feature.COLOCATION, Feature.FLUX})

    def send(self, command):
        return super().send(command | {"rules": 2} if command.get("command") == "join" else command)

    def append(self, data):
        return self.send({"raw": b64encode(data).decode()})

    @property
    def replica(self):
        return self.scenario.replica

    def live(self):
        return [self.replica.jobs[name] for name in self.replica.schedule.jobs]

    def slots(self):
        return [slot for job in self.live() for slot in job.slots(self.replica.schedule)]

    def members(self):
        return list(self.replica.members)

    def act(self, steps, hung=()):
        deque(islice(catch_up(self, hung), steps), maxlen=0)

    def exit(self, slots, status):
        """Each node reports all of its own in one entry."""
        by_node = {}
        for slot in slots:
            if holder := self.replica.claims.get(slot):
                by_node.setdefault(holder.node, []).append(report(slot, holder.token, exit=status))
        for node, reports in by_node.items():
            self.send({"command": "release", "node": node, "slots": reports})

    def update(self, data, **fields):
        """Of some of a job's tasks."""
        job = JOB.write(data.draw(st.sampled_from(self.live())).spec)
        first = data.draw(st.integers(0, len(job["tasks"]) - 1))
        tasks = [each | fields if index >= first else each for index, each in enumerate(job["tasks"])]
        self.send({"command": "submit", "job": job | {"tasks": tasks}})

    @rule(steps=st.sampled_from([1, 3, 30, 30]))
    def nodes_act(self, steps):
        self.act(steps)

    @precondition(slots)
    @rule(data=st.data())
    def some_workers_hang(self, data):
        self.act(30, hung=data.draw(st.sets(st.sampled_from(self.slots()), min_size=1, max_size=3)))

    @precondition(members)
    @rule(data=st.data(), times=st.integers(1, 3))
    def starts_fail_on_a_node(self, data, times):
        node = data.draw(st.sampled_from(self.members()))
        for _ in range(times):
            self.act(30, hung=self.slots())
            self.exit([slot for slot, each in self.replica.claims.items() if each.node == node and not each.ready], 1)

    @rule(minutes=st.sampled_from([1, 6, 10]))
    def time_passes(self, minutes):
        self.send({"command": "tick", "time": self.scenario.time + minutes * 60_000})

    @precondition(live)
    @rule(data=st.data(), version=st.sampled_from("123"))
    def deploy(self, data, version):
        self.update(data, env={"V": version})

    @precondition(live)
    @rule(data=st.data(), needs=st.fixed_dictionaries({}, optional={"tags": TAGS, "resources": RESOURCES}))
    def ask_for_other_nodes(self, data, needs):
        self.update(data, **needs or {"node": data.draw(st.sampled_from([None, *self.members()]))})

    @precondition(live)
    @rule(data=st.data(), limit=st.sampled_from([None, "8m", "30m"]), restart=st.sampled_from(["slot", "slot", "job"]))
    def change_the_terms(self, data, limit, restart):
        job = JOB.write(data.draw(st.sampled_from(self.live())).spec)
        self.send({"command": "submit", "job": job | {"time_limit": limit, "restart": restart}})

    @precondition(lambda self: self.replica.jobs)
    @rule(data=st.data())
    def roll_back(self, data):
        self.send({"command": "rollback", "job": data.draw(st.sampled_from(list(self.replica.jobs)))})

    @precondition(members)
    @rule(data=st.data(), command=st.sampled_from(["drain", "drain", "uncordon"]))
    def service(self, data, command):
        self.send({"command": command, "node": data.draw(st.sampled_from(self.members()))})

    @precondition(members)
    @rule(data=st.data(), command=st.sampled_from(["cordon", "cordon", "uncordon"]), gpu=st.integers(0, 1))
    def service_a_gpu(self, data, command, gpu):
        self.send({"command": command, "node": data.draw(st.sampled_from(self.members())), "gpu": gpu})

    @precondition(lambda self: self.replica.claims)
    @rule(data=st.data(), status=st.sampled_from([0, 1]))
    def workers_exit(self, data, status):
        self.exit(data.draw(st.lists(st.sampled_from(list(self.replica.claims)), max_size=3, unique=True)), status)

    @rule()
    def every_job_can_say_why_it_has_no_more(self):
        reasons = reasons_of(self.replica)
        for name, job in self.replica.schedule.jobs.items():
            if job.rank is None:
                assert job.demand.terms.is_blocked or any(map(str.isdigit, reasons.why_waiting(name)))
            else:
                assert reasons.why_not_larger(name).keys() <= {each.name for each in job.demand.own_tasks}

    @rule()
    def the_agenda_has_overlooked_nothing(self):
        """At rest, taking up every chore that there could be changes nothing."""
        replica, operations = self.replica, self.replica.operations
        if replica.at_rest and replica.settings.rules > 1:
            chores = [Chore(ChoreKind.DRAIN, node) for node, _ in operations.drains]
            chores += [Chore(kind, job) for kind in (ChoreKind.VACATE, ChoreKind.ROLL) for job in replica.schedule.jobs]
            busy = evolve(operations, agenda=tuple((chore, 0) for chore in chores))
            tick = Entry(replica.offset + 1, replica.time, pack({"command": "tick"}))
            assert apply(evolve(replica, operations=busy, alarm=RINGING), tick).changes[1:] == []

    def teardown(self):
        """Given nodes that do their part, every rollout and rebalancing ends, and every drain that can."""
        for node in self.replica.operations.held:
            self.send({"command": "hold", "node": node, "duration": "0s"})
        self.act(10_000)
        self.the_agenda_has_overlooked_nothing()
        schedule = self.replica.schedule
        for name in self.replica.operations.rolling:
            job = self.replica.jobs[name]
            has_lost_a_canary = not all(job.peer_of(schedule, slot) for slot in job.deployment.rollout.canaries)
            assert schedule.jobs[name].demand.former_parts or has_lost_a_canary, "only the want of room may hold one up"
        assert self.replica.at_rest and not self.replica.operations.rebalancing
        for node in self.replica.to_dict()["nodes"].values():
            assert node["state"] != "draining" or re.search("nowhere to move|no room|items? to end", node["reason"])


class Serving(Operated):
    """A few jobs that fit, on nodes that differ. So updates are accepted, and have somewhere to move workers to."""

    features = frozenset({Feature.OPERATIONS})

    def join(self, data, node):
        offer = {"peers": data.draw(st.integers(3, 6)), "tags": data.draw(TAGS), "resources": {"cpu": 6, "gpu": 3}}
        self.send({"command": "join", "node": node, **offer})

    @initialize(job_scheduler=JOB_SCHEDULERS, data=st.data())
    def begin(self, job_scheduler, data):
        most = data.draw(st.sampled_from([None, None, {"cpu": 12}]))
        queues = most and [{"name": "root.default", "max": most}]
        self.send({"command": "configure", "job_scheduler": job_scheduler, "queues": queues})
        for number in range(5):
            self.join(data, f"n{number}")
        self.submit(data)
        self.submit(data)
        self.act(100)

    @rule(data=st.data(), name=SMALL_JOBS)
    def anything(self, data, name):
        commands = [
            {"command": "rebalance"},
            {"command": "restart"},
            {"command": "restart", "task": "t0", "slot": data.draw(st.integers(0, 2))},
            {"command": "scale", "task": "t0", "peers": data.draw(st.integers(1, 5))},
        ]
        self.send(data.draw(st.sampled_from(commands)) | {"job": name})

    @rule(data=st.data())
    def submit(self, data):
        sizes = st.sampled_from([{"peers": 2}, {"peers": 3}, {"peers": 4}, {"max_peers": 4}, {"min_peers": 2}])
        size, count = data.draw(sizes), data.draw(st.integers(1, 2))
        job = {
            "id": data.draw(SMALL_JOBS),
            "percentage": 30,
            "tasks": [task(f"t{index}", **size, resources=data.draw(RESOURCES)) for index in range(count)],
            "task_scheduler": data.draw(st.sampled_from(["balanced", "balanced", "colocated"])),
            "max_unavailable": data.draw(st.sampled_from([1, 1, 2])),
            "max_restarts": data.draw(st.sampled_from([None, None, 1])),
            "update": data.draw(st.sampled_from([None, None, None, "stop-all"])),
        }
        self.send({"command": "submit", "job": job})

    @rule(data=st.data(), number=st.integers(0, 5), held=st.booleans())
    def replace_a_node(self, data, number, held):
        if held:
            self.send({"command": "hold", "node": f"n{number}", "duration": "5m"})
        self.send({"command": "leave", "node": f"n{number}"})
        if data.draw(st.booleans()):
            self.join(data, f"n{number}")
