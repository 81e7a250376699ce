"""State machines in which nodes run workers, and operators deploy, drain and rebalance."""

from base64 import b64encode
from collections import Counter, deque
from itertools import islice

import pytest
from attrs import evolve
from hypothesis import strategies as st
from hypothesis.stateful import initialize, precondition, rule

from peerfold.replica.changes import Retired
from peerfold.replica.job_state import JobState
from peerfold.replica.language.entry import Entry, pack
from peerfold.replica.language.job_spec import JOB
from peerfold.replica.operations import Chore, ChoreKind
from peerfold.replica.reducer import apply
from peerfold.replica.rules import reasons_of
from peerfold.replica.state import RINGING
from peerfold.replica.views.slots import describe_slots
from peerfold.replica.views.tasks import count_slots
from peerfold.scheduler.model.schedule import Cause, Move
from peerfold.strategies import Feature

from support.fleet import catch_up, report
from support.machine import JOB_SCHEDULERS, Machine, with_half_the_examples
from support.scenario import task

pytestmark = pytest.mark.slow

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
                assert any(map(str.isdigit, reasons.why_waiting(name)))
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
            assert node["state"] != "draining" or "nowhere to move" in node["reason"] or "no room" in node["reason"]


class OperatedUnderRules1(Operated):
    rules_version = 1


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


class ServingTeams(Serving):
    """Each job has a queue with a guarantee, so room that is freed or moved into is fought over."""

    def send(self, command):
        if command.get("command") == "configure":
            queues = [{"name": f"root.{name}", "guaranteed": {"peers": 5, "gpu": 3}} for name in "abc"]
            command = command | {"queues": queues, "hold_after": "5m"}
        elif command.get("command") == "submit":
            command = command | {"job": command["job"] | {"queue": f"root.{command['job']['id']}"}}
        return super().send(command)


class Hurried(Serving):
    """An entry can afford only one step, so other commands come between any two."""

    def __init__(self):
        super().__init__()
        self.patch = pytest.MonkeyPatch()
        self.patch.setattr("peerfold.replica.effort.ALLOWANCE", 30)

    def teardown(self):
        try:
            super().teardown()
        finally:
            self.patch.undo()


class Upgraded(Serving):
    rules_version = 1

    @precondition(lambda self: self.replica.settings.rules == 1 and self.replica.offset > 40)
    @rule()
    def upgrade(self):
        assert not self.send({"command": "upgrade", "rules": 2}).rejected


class Finishing(Operated):
    """Small jobs on small nodes, most of whose workers have exited 0. So any move may complete a job."""

    features = frozenset({Feature.OPERATIONS})

    @initialize(job_scheduler=JOB_SCHEDULERS, data=st.data())
    def begin(self, job_scheduler, data):
        for number in range(3):
            self.send({"command": "join", "node": f"n{number}", "peers": data.draw(st.integers(2, 3))})
            self.submit(data)

    @rule(data=st.data())
    def anything(self, data):
        self.send({"command": data.draw(st.sampled_from(["rebalance", "restart"])), "job": data.draw(SMALL_JOBS)})

    @rule(data=st.data())
    def submit(self, data):
        size = data.draw(st.sampled_from([{"peers": 1}, {"peers": 3}, {}, {}, {"flux": "kill"}]))
        tasks = [task(f"t{index}", **size) for index in range(data.draw(st.integers(1, 2)))]
        self.send({"command": "submit", "job": {"id": data.draw(SMALL_JOBS), "tasks": tasks}})

    @rule(data=st.data())
    def replace_a_node(self, data):
        node = f"n{data.draw(st.integers(0, 3))}"
        self.send({"command": "leave", "node": node})
        self.send({"command": "join", "node": node, "peers": 2})

    @precondition(Operated.live)
    @rule(data=st.data())
    def all_of_a_jobs_workers_but_one_finish(self, data):
        job = data.draw(st.sampled_from(self.live()))
        self.act(30)
        self.exit(list(job.slots(self.replica.schedule))[:-1], 0)


class FinishingAndUpgraded(Finishing):
    """With no queues or resources, an upgrade stops no worker."""

    rules_version = 1

    @precondition(lambda self: self.replica.settings.rules == 1 and any(job.finished for job in self.live()))
    @rule()
    def upgrade(self):
        jobs = self.replica.jobs
        if self.replica.operations.drains or any(each.resources for job in self.live() for each in job.spec.tasks):
            return
        step = self.send({"command": "upgrade", "rules": 2})
        stops = [each for each in step.changes if isinstance(each, Move) and not each.started]
        assert not step.rejected and all(stop.cause is Cause.FINISHED for stop in stops)
        assert not any(isinstance(each, Retired) for each in step.changes)
        assert all(job.since == jobs[name].since for name, job in self.replica.jobs.items())


class Services(Serving):
    """Shards that run in part and per-node tasks, beside jobs with extras, on nodes that are often too few."""

    features = frozenset({Feature.OPERATIONS, Feature.SERVICES})

    @rule(data=st.data())
    def submit(self, data):
        shards = [{"peers": 6, "min_available": 1}, {"peers": 9, "min_available": 3}]
        sizes = st.sampled_from([*shards, *shards, {"per_node": True}, {"per_node": True}, {"peers": 3}, {}])
        exits = st.sampled_from([None, None, "restart", "complete-job"])
        tasks = [
            task(f"t{index}", **data.draw(sizes), resources=data.draw(RESOURCES), on_exit=data.draw(exits))
            for index in range(data.draw(st.integers(1, 2)))
        ]
        job = {
            "id": data.draw(SMALL_JOBS),
            "percentage": 30,
            "priority": data.draw(st.integers(0, 1)),
            "tasks": tasks,
            "task_scheduler": data.draw(st.sampled_from(["balanced", "balanced", "balanced", "colocated"])),
            "max_unavailable": data.draw(st.sampled_from([1, 2, 9])),
            "max_restarts": data.draw(st.sampled_from([None, None, 1])),
            "canary": data.draw(st.sampled_from([None, 1, 2])),
            "auto_revert": data.draw(st.booleans()),
        }
        self.send({"command": "submit", "job": job})

    @precondition(lambda self: any(job.deployment.rollout for job in self.live()))
    @rule(data=st.data())
    def promote(self, data):
        rolling = [job.spec.id for job in self.live() if job.deployment.rollout]
        self.send({"command": "promote", "job": data.draw(st.sampled_from(rolling))})

    @precondition(Operated.live)
    @rule(data=st.data())
    def go_far_back(self, data):
        job = data.draw(st.sampled_from(self.live()))
        revision = data.draw(st.sampled_from(job.revisions))
        if not self.send({"command": "rollback", "job": job.spec.id, "to": revision.number}).rejected:
            assert self.replica.jobs[job.spec.id].spec == revision.spec

    @precondition(Operated.live)
    @rule(data=st.data(), version=st.sampled_from("45"))
    def deploy_code_that_crashes(self, data, version):
        self.update(data, env={"V": version})
        for _ in range(7):
            self.act(30, hung=self.slots())
            starting = (slot for slot, holder in self.replica.claims.items() if not (holder.ready or holder.retired))
            self.exit([slot for slot in starting if self.runs(slot, version)], 1)

    def runs(self, slot, version):
        return any(("V", version) in each.env for each in self.replica.jobs[slot.job].spec_of(slot).tasks)

    @precondition(lambda self: self.replica.claims)
    @rule(data=st.data(), has_ended=st.booleans())
    def a_check_fails(self, data, has_ended):
        slot, holder = data.draw(st.sampled_from(self.replica.claims.items()))
        failed = report(slot, holder.token, why="failed its check")
        self.send({"command": "unready", "node": holder.node, "slots": [failed]})
        self.send({"command": "release", "node": holder.node, "slots": [failed | {"exit": 0 if has_ended else -9}]})
        assert not self.replica.jobs[slot.job].has_finished(slot) or holder.retired or not holder.ready

    @rule()
    def the_views_agree_on_the_slots(self):
        for job in (job for job in self.live() if job.state is JobState.RUNNING):
            states = Counter(each["state"] for each in describe_slots(self.replica, job))
            counts = list(count_slots(self.replica, job))
            assert states["ready"] == sum(each.ready for each in counts)
            assert all(each.ready <= each.placed <= each.wanted for each in counts)
            assert states["unplaced"] <= len(list(job.unplaced(self.replica.schedule)))

    def teardown(self):
        """A service with shards that are unplaced may have no budget left, so only the others must finish."""
        for job in self.live():
            if any(each.min_available for each in job.spec.tasks):
                self.act(300)
                self.the_agenda_has_overlooked_nothing()
                self.send({"command": "kill", "job": job.spec.id})
        super().teardown()


class ServicesOfTeams(Services, ServingTeams):
    pass


class HurriedServices(Services, Hurried):
    pass


TestOperated = Operated.TestCase
TestServing = Serving.TestCase
TestFinishing = Finishing.TestCase
TestServices = Services.TestCase

TestOperatedUnderRules1 = with_half_the_examples(OperatedUnderRules1)
TestServingTeams = with_half_the_examples(ServingTeams)
TestHurried = with_half_the_examples(Hurried)
TestUpgraded = with_half_the_examples(Upgraded)
TestFinishingAndUpgraded = with_half_the_examples(FinishingAndUpgraded)
TestServicesOfTeams = with_half_the_examples(ServicesOfTeams)
TestHurriedServices = with_half_the_examples(HurriedServices)
