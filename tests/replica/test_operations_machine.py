"""State machines in which nodes run workers, and operators deploy, drain and rebalance."""

from collections import Counter

import pytest
from attrs import evolve
from hypothesis import strategies as st
from hypothesis.stateful import initialize, precondition, rule

from peerfold.client.allocated import preparations
from peerfold.replica.changes import Retired
from peerfold.replica.job_state import JobState
from peerfold.replica.language.entry import encode
from peerfold.replica.language.job_spec import JOB
from peerfold.replica.views.slots import describe_slots
from peerfold.replica.views.tasks import count_slots
from peerfold.scheduler.model.schedule import Cause, Move
from peerfold.strategies import Feature

from support.fleet import report
from support.machine import JOB_SCHEDULERS, with_half_the_examples
from support.operated import RESOURCES, SMALL_JOBS, Operated, Serving
from support.projects import code_hash
from support.scenario import task

pytestmark = pytest.mark.slow


PROGRAMS = st.sampled_from([None, None, None, "a", "b"])


class OperatedUnderRules1(Operated):
    rules_version = 1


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


class WithCodeAndEmbeddedNodes(Services):
    """Jobs gain code, which nodes prepare slowly or fail to. Some nodes and tasks are embedded."""

    def join(self, data, node):
        offer = {"peers": data.draw(st.integers(3, 6)), "resources": {"cpu": 6, "gpu": 3}}
        self.send({"command": "join", "node": node, "embedded": data.draw(PROGRAMS), **offer})

    @rule(data=st.data(), program=PROGRAMS.filter(bool))
    def submit_an_embedded_task(self, data, program):
        size = data.draw(st.sampled_from([{}, {"peers": 2}, {"peers": 5, "min_available": 1}, {"per_node": True}]))
        tasks = [{"name": "t0", "embedded": program, "resources": data.draw(RESOURCES), **size}, task("t1", peers=1)]
        job = {"id": "embedded", "percentage": 10, "priority": data.draw(st.integers(0, 2))}
        self.send({"command": "submit", "job": job | {"tasks": tasks[: data.draw(st.integers(1, 2))]}})

    @precondition(Operated.live)
    @rule(data=st.data(), digit=st.integers(1, 3))
    def deploy_code(self, data, digit):
        job = JOB.write(data.draw(st.sampled_from(self.live())).spec)
        self.send({"command": "submit", "job": job | {"code": code_hash(digit)}})

    @precondition(lambda self: any(preparations(self.replica)))
    @rule(data=st.data(), why=st.sampled_from([None, None, "could not"]))
    def one_node_is_done(self, data, why):
        prepared = data.draw(st.sampled_from(list(preparations(self.replica))))
        assert not self.append(encode(evolve(prepared, why=why))).rejected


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
TestWithCodeAndEmbeddedNodes = with_half_the_examples(WithCodeAndEmbeddedNodes)
