"""State machines in which nodes run workers, and operators deploy, drain and rebalance."""

from base64 import b64encode
from collections import deque
from itertools import islice

import pytest
from hypothesis import strategies as st
from hypothesis.stateful import initialize, precondition, rule

from peerfold.replica.language.job_spec import JOB
from peerfold.strategies import Feature

from support.fleet import catch_up
from support.machine import JOB_SCHEDULERS, Machine
from support.scenario import task

SMALL_JOBS = st.sampled_from("abc")


class Operated(Machine):
    """The invariants include each job's budget, and that a node out of service gets no worker."""

    features = frozenset({Feature.OPERATIONS, Feature.TAGS, Feature.RESOURCES, Feature.COLOCATION, Feature.FLUX})

    def append(self, data):
        return self.send({"raw": b64encode(data).decode()})

    @property
    def replica(self):
        return self.scenario.replica

    def live(self):
        return [self.replica.jobs[name] for name in self.replica.schedule.jobs]

    @rule(steps=st.sampled_from([1, 3, 30]))
    def nodes_act(self, steps):
        deque(islice(catch_up(self), steps), maxlen=0)

    @precondition(live)
    @rule(data=st.data(), version=st.sampled_from("123"))
    def deploy(self, data, version):
        job = JOB.write(data.draw(st.sampled_from(self.live())).spec)
        self.send(
            {"command": "submit", "job": job | {"tasks": [each | {"env": {"V": version}} for each in job["tasks"]]}}
        )

    @precondition(lambda self: self.replica.members)
    @rule(data=st.data(), command=st.sampled_from(["drain", "drain", "uncordon"]))
    def service(self, data, command):
        self.send({"command": command, "node": data.draw(st.sampled_from(list(self.replica.members)))})

    @precondition(lambda self: self.replica.claims)
    @rule(data=st.data(), status=st.sampled_from([0, 1]))
    def a_worker_exits(self, data, status):
        self.exit(*data.draw(st.sampled_from(self.replica.claims.items())), status)

    def exit(self, slot, holder, status):
        report = {"job": slot.job, "task": slot.task, "slot": slot.number, "token": holder.token, "exit": status}
        self.send({"command": "release", "node": holder.node, "slots": [report]})

    def teardown(self):
        """Given nodes that do their part, every rollout and rebalancing ends, and every drain that can."""
        for node in self.replica.operations.held:
            self.send({"command": "hold", "node": node, "duration": "0s"})
        self.nodes_act(10_000)
        assert not self.replica.operations.rolling and not self.replica.operations.rebalancing
        for node in self.replica.to_dict()["nodes"].values():
            assert node["state"] != "draining" or "nowhere to move" in node["reason"] or "no room" in node["reason"]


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
        tasks = [task(max_peers=data.draw(st.sampled_from([1, None])))]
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
        self.nodes_act(30)
        for slot in list(job.slots(self.replica.schedule))[:-1]:
            if holder := self.replica.claims.get(slot):
                self.exit(slot, holder, 0)


TestOperated = pytest.mark.slow(Operated.TestCase)
TestFinishing = pytest.mark.slow(Finishing.TestCase)
