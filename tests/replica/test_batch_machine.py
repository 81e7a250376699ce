"""State machines of batch work: arrays, dependencies, schedules, users' limits and backfill."""

from collections import Counter

import pytest
from hypothesis import strategies as st
from hypothesis.stateful import initialize, precondition, rule

from peerfold.replica.changes import CameDue, ItemTaken, JobStateChanged, Released
from peerfold.replica.job_state import JobState
from peerfold.replica.language.commands import Complete
from peerfold.replica.language.job_spec import JOB
from peerfold.scheduler.model.schedule import Promise
from peerfold.strategies import Feature

from support.machine import JOB_SCHEDULERS, Machine, with_half_the_examples
from support.operated import RESOURCES, Serving
from support.scenario import task

pytestmark = pytest.mark.slow

JOBS = st.sampled_from("abcde")
USERS = st.sampled_from(["ada", "bo"])
MINUTE = 60_000


class Batch(Serving):
    """It keeps its own record of every item and run, from the changes alone."""

    features = frozenset({Feature.OPERATIONS, Feature.BATCH})

    def __init__(self):
        super().__init__()
        self.live_items, self.successes, self.due_times, self.completed = {}, Counter(), set(), set()

    def send(self, command):
        step = super().send(command)
        for change in step.changes:
            self.note(change, step.command)
        return step

    def note(self, change, command):
        jobs = self.replica.jobs
        match change:
            case ItemTaken(slot, item):
                assert (slot.job, slot.task, item) not in [each[1:] for each in self.live_items.values()]
                self.live_items[slot] = taken = jobs[slot.job].number, slot.job, slot.task, item
                assert not self.successes[taken]
            case Released(slot) if slot in self.live_items:
                self.successes[self.live_items.pop(slot)] += change.exit == 0
            case CameDue(job, at):
                assert (jobs[job].number, at) not in self.due_times
                self.due_times.add((jobs[job].number, at))
            case JobStateChanged(job, JobState.RUNNING):
                assert set(jobs[job].spec.depends_on) <= self.completed
            case JobStateChanged(job, JobState.COMPLETED) if isinstance(command, Complete) and command.job == job:
                self.completed.add(job)
            case JobStateChanged(job, JobState.COMPLETED):
                self.completed.add(job)
                for name, array in jobs[job].spec.arrays.items():
                    assert all(self.successes[jobs[job].number, job, name, item] for item in range(array.items))

    @rule(data=st.data())
    def submit(self, data):
        arrays = [{"items": 3}, {"items": 7, "max_peers": 3}, {"items": 40}, {"items": 40, "peers": 2}]
        ranks = {"peers": 2, "distributed": True}
        sizes = st.sampled_from([*arrays, ranks, {"peers": 7}, {}, {"peers": 6, "min_available": 2}])
        count = data.draw(st.sampled_from([1, 1, 2]))
        job = {
            "id": data.draw(JOBS),
            "percentage": 20,
            "priority": data.draw(st.sampled_from([0, 0, 1])),
            "tasks": [task(f"t{index}", **data.draw(sizes), resources=data.draw(RESOURCES)) for index in range(count)],
            "max_restarts": data.draw(st.sampled_from([None, 0, 1])),
            "time_limit": data.draw(st.sampled_from([None, "5m", "20m", "1h"])),
            "update": data.draw(st.sampled_from([None, None, None, "stop-all"])),
        }
        later = [{"depends_on": [data.draw(JOBS)]}, {"schedule": "* * * * *", "on_overlap": "replace"}]
        job |= data.draw(st.sampled_from([{}, {}, {}, *later]))
        self.send({"command": "submit", "job": job, "user": data.draw(USERS)})

    @rule(data=st.data())
    def submit_another(self, data):
        self.submit(data)

    @rule(job=JOBS, command=st.sampled_from(["kill", "complete"]))
    def end(self, job, command):
        self.send({"command": command, "job": job})

    @precondition(Serving.live)
    @rule(data=st.data(), names=st.lists(JOBS, max_size=2))
    def depend_on_others(self, data, names):
        job = JOB.write(data.draw(st.sampled_from(self.live())).spec)
        self.send({"command": "submit", "job": job | {"depends_on": names}})

    @rule(data=st.data(), times=st.integers(1, 4))
    def items_end(self, data, times):
        for _ in range(times):
            self.act(10)
            running = [slot for slot in self.live_items if data.draw(st.booleans())]
            self.exit(running, data.draw(st.sampled_from([0, 0, 0, 1])))

    @precondition(lambda self: self.replica.operations.schedules)
    @rule(data=st.data(), minutes=st.integers(0, 2))
    def a_run_is_due(self, data, minutes):
        job, now = (
            self.replica.jobs[data.draw(st.sampled_from(list(self.replica.operations.schedules)))],
            self.scenario.time,
        )
        due = {"job": job.spec.id, "revision": job.deployment.revision, "at": now + minutes * MINUTE}
        for _ in range(2):
            self.send({"command": "due", **due, "time": due["at"]})

    @rule(hold_after=st.sampled_from(["0s", "5m", "off"]), most=st.sampled_from([None, {"peers": 5}, {"gpu": 3}]))
    def share(self, hold_after, most):
        self.send({"command": "configure", "hold_after": hold_after, "queues": self.queues(most)})

    def queues(self, most):
        return [{"name": "root.default", "max_per_user": most}]

    def teardown(self):
        """A service with shards that are unplaced may have no budget left, so only the others must finish."""
        for job in self.live():
            if any(each.min_available for each in job.spec.tasks):
                self.send({"command": "kill", "job": job.spec.id})
        super().teardown()


class BatchOfTeams(Batch):
    """Guarantees stop items, and a max per user spans several queues."""

    def queues(self, most):
        guarantee = {"peers": 5, "gpu": 3}
        leaves = [{"name": f"root.{name}", "guaranteed": guarantee, "preempt_within": True} for name in "xy"]
        return [{"name": "root", "max_per_user": most}, *leaves]

    def send(self, command):
        if command.get("command") == "configure" and "job_scheduler" in command:
            command = command | {"queues": self.queues(None), "hold_after": "0s"}
        elif command.get("command") == "submit":
            queue = "root.x" if command["job"]["id"] in "abc" else "root.y"
            command = command | {"job": command["job"] | {"queue": queue}}
        return super().send(command)


class Backfill(Machine):
    """Gangs with time limits on nodes that stay. Whatever is let in meanwhile, a promised start is kept."""

    features = frozenset()

    def __init__(self):
        super().__init__()
        self.promised = {}

    def send(self, command):
        step = super().send(command)
        replica = step.replica
        if isinstance(hold := replica.schedule.set_aside, Promise):
            assert hold.start <= self.promised.get(hold.job, hold.start)
            assert hold.start > replica.clock
            self.promised[hold.job] = hold.start
        else:
            assert hold is None, "every job has a limit"
        for name in self.promised:
            assert replica.jobs[name].state is not JobState.WAITING or (hold and hold.job == name)
        for name, job in replica.jobs.items():
            if job.tenure.awaits_claim and job.state is JobState.RUNNING:
                slot = next(job.slots(replica.schedule))
                node = job.peer_of(replica.schedule, slot).node
                self.send({"command": "claim", "node": node, "slots": [{"job": name, "task": slot.task, "slot": 0}]})
                break
        return step

    @initialize(job_scheduler=JOB_SCHEDULERS.filter(lambda name: name != "percentage"), data=st.data())
    def begin(self, job_scheduler, data):
        self.send({"command": "configure", "job_scheduler": job_scheduler, "hold_after": "0s"})
        for number in range(3):
            resources = {"cpu": data.draw(st.sampled_from([4, 8])), "gpu": data.draw(st.sampled_from([0, 2, 4]))}
            tags = data.draw(st.sampled_from([[], ["ssd"]]))
            self.send({"command": "join", "node": f"n{number}", "peers": 4, "tags": tags, "resources": resources})

    @rule(data=st.data(), count=st.integers(1, 3))
    def submit(self, data, count):
        for _ in range(count):
            needs = {"resources": data.draw(RESOURCES), "tags": data.draw(st.sampled_from([None, None, ["ssd"]]))}
            gang = task(peers=data.draw(st.sampled_from([1, 1, 2, 3, 5, 8])), **needs)
            limit = f"{data.draw(st.integers(1, 12))}m"
            self.send({"command": "submit", "job": {"id": f"j{len(self.sent)}", "time_limit": limit, "tasks": [gang]}})

    @rule()
    def anything(self):
        self.send({"command": "tick", "time": self.scenario.time + MINUTE})

    @precondition(lambda self: self.scenario.replica.schedule.jobs)
    @rule(data=st.data())
    def replace_a_node(self, data):
        """No node goes here. A job ends early instead."""
        self.send({"command": "kill", "job": data.draw(st.sampled_from(list(self.scenario.replica.schedule.jobs)))})

    @rule()
    def repeat(self):
        self.send({"command": "tick"})


TestBatch = with_half_the_examples(Batch)
TestBatchOfTeams = with_half_the_examples(BatchOfTeams)
TestBackfill = with_half_the_examples(Backfill)
