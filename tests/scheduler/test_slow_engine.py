"""The engine of rules 2 against a slow one that is obviously right, so that no speed-up changes a decision."""

import pytest
from hypothesis import event
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, precondition, rule

from peerfold.strategies import Feature, queue_trees

from support.machine import JOB_SCHEDULERS, with_half_the_examples
from support.scenario import Scenario, task
from support.slow_engine import SlowEngine, StopsWholeJobs

NODES = st.sampled_from([f"n{number}" for number in range(6)])
JOBS = st.sampled_from([f"j{number}" for number in range(8)])
LEAVES = st.sampled_from(["root.a.x", "root.a.y", "root.b", "root.default"])
TAGS = st.sampled_from([[], [], [], ["ssd"], ["eu"]])
REQUESTS = st.sampled_from(
    [
        {"cpu": 1},
        {"cpu": 3},
        {"cpu": "500m", "memory": "2Gi"},
        {"cpu": 1, "gpu": 1},
        {"gpu": "500m"},
        {"gpu": "300m", "memory": "1Gi"},
        {"cpu": 2, "gpu": 2},
        {"cpu": 1, "licence": 1},
    ]
)
OFFERS = {"cpu": st.integers(2, 12), "memory": st.just("8Gi"), "gpu": st.integers(0, 4), "licence": st.integers(0, 2)}


class Compared(Scenario):
    """Returns from each command whether the slow engine defines its counts. If not, it still judges the rest."""

    def __init__(self):
        super().__init__(rules=2)

    def compare(self, command, **fields):
        before = self.replica
        if self.attempt(command, **fields).rejected:
            return None
        schedule = self.replica.schedule
        running = sorted((name for name, job in schedule.jobs.items() if job.rank is not None), key=self.rank)
        # Which waiting jobs have a place among the percentages is for the model in `model.py` to judge.
        waiting = [name for name in schedule.jobs if name not in running and schedule.job_scheduler != "percentage"]
        assert SlowEngine(self.replica, self.replica).could_still_grow(waiting) == []
        if any(job.age.after_loss and job.demand.priority for job in before.schedule.jobs.values()):
            return False
        expected = []
        for tried, late in self.in_turn(before, running, waiting):
            slow = SlowEngine(before, self.replica)
            try:
                slow.come_to_rest(tried, after_loss=command == "leave", late=late)
            except StopsWholeJobs:
                return False
            expected.append(slow.counts())
        assert {name: list(schedule.jobs[name].counts) for name in running} in expected
        return True

    def in_turn(self, before, running, waiting):
        """The order of one queue's waiting jobs is known. Of several, only who started is, and not in which round."""
        ran = [name for name, job in before.schedule.jobs.items() if job.rank is not None]
        tried = [name for name in (*running, *waiting) if name not in ran]
        jobs = self.replica.jobs
        started = [name for name in running if name not in ran]
        if len({jobs[name].spec.queue for name in tried}) > 1:
            return [(started, started[first:]) for first in range(len(started) + 1)]
        if self.replica.schedule.job_scheduler == "percentage":
            return [(started, ())]
        return [(sorted(tried, key=lambda name: (-jobs[name].spec.priority, jobs[name].number)), ())]

    def rank(self, name):
        return self.replica.schedule.jobs[name].rank


def test_a_repair_wins_a_job_the_ties_of_the_next_round():
    cluster, gpu = Compared(), {"gpu": 1}
    cluster.join("lost", 2, resources={"gpu": 2})
    cluster.join("cpus", 2, resources={"cpu": 2})
    tasks = [task("g", max_peers=2, percentage=90, resources=gpu), task("c", percentage=10, resources={"cpu": 1})]
    cluster.do("submit", job={"id": "a", "task_scheduler": "percentage", "tasks": tasks})
    cluster.join("gpus", 4, resources={"gpu": 4})
    cluster.do("submit", job={"id": "b", "tasks": [task(resources=gpu)]})
    assert cluster.compare("leave", node="lost")
    assert [cluster.replica.schedule.jobs[name].counts for name in "ab"] == [(2, 2), (2,)]


class WithResources(RuleBasedStateMachine):
    features, most_tasks = frozenset({Feature.RESOURCES}), 3

    def __init__(self):
        super().__init__()
        self.cluster = Compared()

    def send(self, command, **fields):
        event(f"counts compared: {self.cluster.compare(command, **fields)}")

    @initialize(job_scheduler=JOB_SCHEDULERS, has_queues=st.sampled_from([True, True, False]), data=st.data())
    def begin(self, job_scheduler, has_queues, data):
        self.leaves = LEAVES if has_queues else st.just("root.default")
        queues = data.draw(queue_trees(self.features).filter(lambda tree: len(tree) == 5)) if has_queues else None
        self.cluster.do("configure", job_scheduler=job_scheduler, queues=queues)
        for _ in range(3):
            self.join(data)

    def amounts(self, data, strategy):
        return data.draw(strategy) if Feature.RESOURCES in self.features else None

    @rule(data=st.data())
    def join(self, data):
        offer = self.amounts(data, st.fixed_dictionaries(OFFERS))
        self.send(
            "join", node=data.draw(NODES), peers=data.draw(st.integers(2, 10)), tags=data.draw(TAGS), resources=offer
        )

    @rule(node=NODES)
    def leave(self, node):
        self.send("leave", node=node)

    @precondition(lambda self: Feature.RESOURCES in self.features)
    @rule(node=NODES, command=st.sampled_from(["cordon", "cordon", "uncordon"]))
    def service(self, node, command):
        self.send(command, node=node)

    @rule(data=st.data())
    def submit(self, data):
        tasks = [self.task(data, f"t{index}") for index in range(data.draw(st.integers(1, self.most_tasks)))]
        job = {"id": data.draw(JOBS), "queue": data.draw(self.leaves), "tasks": tasks}
        job["task_scheduler"] = data.draw(st.sampled_from(["balanced", "percentage"]))
        job |= {
            "percentage": data.draw(st.sampled_from([10, 20, 30])),
            "priority": data.draw(st.sampled_from([0, 0, 0, 1])),
        }
        user = data.draw(st.sampled_from(["ada", "bo"])) if Feature.BATCH in self.features else None
        self.send("submit", job=job, user=user, if_version=0)

    @rule(data=st.data())
    def submit_another(self, data):
        self.submit(data)

    def task(self, data, name):
        low = data.draw(st.sampled_from([1, 1, 1, 2, 3]))
        bounds = {"min_peers": low, "max_peers": data.draw(st.none() | st.integers(low, low + 5))}
        weight, request = data.draw(st.sampled_from([10, 25, 30])), self.amounts(data, REQUESTS)
        return task(name, percentage=weight, tags=data.draw(TAGS), resources=request, **bounds)

    @rule(job=JOBS)
    def kill(self, job):
        self.send("kill", job=job)


class WithArraysAndUsers(WithResources):
    features = frozenset({Feature.RESOURCES, Feature.BATCH})

    def task(self, data, name):
        return super().task(data, name) | data.draw(st.sampled_from([{}, {"min_peers": None, "items": 50}]))


class WithTagsAlone(WithResources):
    """`model.py` has the tasks that share a lane."""

    features, most_tasks = frozenset(), 1


TestWithResources = pytest.mark.slow(WithResources.TestCase)
TestWithTagsAlone = pytest.mark.slow(WithTagsAlone.TestCase)
TestWithArraysAndUsers = pytest.mark.slow(with_half_the_examples(WithArraysAndUsers))
