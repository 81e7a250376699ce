"""State machines over generated commands. Every entry is checked against all invariants."""

import re
from collections import Counter
from itertools import combinations, islice, product
from math import inf
from unittest.mock import patch

import pytest
from hypothesis import strategies as st
from hypothesis.stateful import initialize, precondition, rule

from peerfold.replica.invariants.allocations import allocation
from peerfold.replica.rules import engine_of
from peerfold.replica.state import Alarm
from peerfold.scheduler.model.edits import RetryWaiting
from peerfold.scheduler.model.queues import lineage
from peerfold.strategies import Feature, queue_trees, reservations

from support.machine import Machine, with_half_the_examples
from support.model import Model, can_seat
from support.priorities import check_hold, check_victims
from support.scenario import task


def says_what_it_lacks(reason):
    """In a number that counts something. The digits in a name, or in why it does not preempt, won't do."""
    return (
        re.search(
            r"needs \d|asks for \d+%|has (waited longer|a higher priority)(: \d+ node|, and it could run past)",
            reason.partition("; preemption")[0],
        )
        is not None
    )


@pytest.mark.parametrize(
    "reason", ["is pinned to n1", "would fit now; preemption does not help: it needs 8 gpu", "last preempted by j2"]
)
def test_a_stray_digit_is_no_explanation(reason):
    assert not says_what_it_lacks(reason)


class Lawful(Machine):
    """Whole jobs stop, and holds are given and passed, only as the priorities allow."""

    def send(self, command):
        before, step = self.scenario.replica, super().send(command)
        check_victims(step)
        check_hold(before, step)
        if (replica := step.replica).at_rest:
            assert not engine_of(replica).reschedule(replica.schedule, replica.schedule.clock, [RetryWaiting()]).moves
        return step


class Explained(Lawful):
    @rule()
    def waiting_jobs_say_why(self):
        view = self.scenario.replica.to_dict()
        for reason in (
            job["reason"] for job in view["jobs"].values() if job["state"] == "waiting" and not job["waits_for"]
        ):
            awaits_its_turn = not view["at_rest"] and reason.endswith("once the scheduler has caught up")
            assert awaits_its_turn or says_what_it_lacks(reason), reason


class EveryFeature(Explained):
    def running(self):
        replica = self.scenario.replica
        return [(name, *seat) for name, job in replica.jobs.items() for seat in allocation(replica, job).items()]

    @precondition(running)
    @rule(data=st.data(), status=st.sampled_from([0, 0, 1, None]))
    def a_worker_ends(self, data, status):
        job, (task, slot), peer = data.draw(st.sampled_from(self.running()))
        named = {"job": job, "task": task, "slot": slot}
        token = self.send({"command": "claim", "node": peer.node, "slots": [named]}).replica.offset
        self.send({"command": "release", "node": peer.node, "slots": [{**named, "token": token, "exit": status}]})


class Resources(Lawful):
    features = frozenset({Feature.RESOURCES})


class Sharing(Explained):
    """The invariants include that no max is exceeded and that no plan overbooks."""

    features = frozenset({Feature.SHARING, Feature.RESOURCES})

    @initialize(data=st.data(), hold_after=st.sampled_from([None, "20s"]))
    def share(self, data, hold_after):
        queues = [each | {"preempt_within": data.draw(st.booleans())} for each in data.draw(queue_trees(self.features))]
        self.send({"command": "configure", "queues": queues, "hold_after": hold_after, "absence_grace": "20s"})

    @rule(scope=st.sampled_from(["cluster", "queue"]), placement=st.sampled_from(["spread", "tightly-pack"]))
    def set_defaults(self, scope, placement):
        self.send({"command": "configure", "priority_scope": scope, "placement": placement})

    @rule(data=st.data())
    def reserve(self, data):
        request, now = data.draw(reservations(self.features)), self.scenario.time
        self.send({"command": "reserve", "reservation": request | {"arrival": now, "deadline": now + 120_000}})

    @rule(seconds=st.sampled_from([1, 20, 31]))
    def time_passes(self, seconds):
        self.send({"command": "tick", "time": self.scenario.time + seconds * 1000})

    def teardown(self):
        """With no new commands, the cluster settles and stays still."""
        for name in self.scenario.replica.calendar.reservations:
            self.send({"command": "unreserve", "reservation": name})
        for _ in range(40):
            self.time_passes(31)
        assert self.scenario.replica.alarm == Alarm()
        self.time_passes(86_400)
        assert not self.scenario.step.changes


class SharingPeers(Sharing):
    features = frozenset({Feature.SHARING})

    def send(self, command):
        step = super().send(command)
        self.check_the_move_rule(step.replica)
        return step

    def check_the_move_rule(self, replica):
        """Of queues without limits, none that could grow is a whole worker behind one that could give."""
        view, takers, givers = replica.to_dict(), [], []
        for name, scheduled in replica.schedule.jobs.items():
            queue = view["queues"][path := view["jobs"][name]["queue"]]
            above = [view["queues"].get(each, queue) for each in (path, *lineage(path))]
            if scheduled.rank is not None and not any(each["guaranteed"] or each["max"] for each in above):
                size, [lane] = sum(scheduled.counts), scheduled.demand.lanes
                takers += [(queue["usage"]["peers"] + 1) * queue["priority_factor"]] * (size < lane.high)
                givers += [(queue["usage"]["peers"] - 1) * queue["priority_factor"]] * (size > lane.low)
        assert min(takers, default=inf) > max(givers, default=0)


class AgainstTheModel(Machine):
    features = frozenset({Feature.TAGS})

    def __init__(self):
        super().__init__()
        self.model = Model()

    def seats(self):
        """Each task's peers by slot, on the nodes that the model still has."""
        replica = self.scenario.replica
        return {
            name: [
                {
                    slot: peer
                    for slot, peer in replica.schedule.peers_of(name, task).items()
                    if peer.node in self.model.nodes
                }
                for task in range(len(scheduled.counts))
            ]
            for name, scheduled in replica.schedule.jobs.items()
            if scheduled.rank is not None
        }

    def send(self, command):
        if command["command"] == "submit" and command["job"]["id"] in self.model.jobs:
            command = command | {"if_version": 0}  # the model knows no updates
        if command["command"] == "submit" and self.model.policy == "greedy":
            command = command | {"job": command["job"] | {"priority": 0}}  # nor priorities after a loss under greedy
        if command.get("job_scheduler") == "greedy" and any(job.priority for job in self.model.jobs.values()):
            command = command | {"job_scheduler": "balanced"}
        earlier = self.seats()
        step = super().send(command)
        if step.rejected is None:
            self.model.note(command)
            before = {
                name: [{slot: peer for slot, peer in task.items() if peer.node in self.model.nodes} for task in tasks]
                for name, tasks in earlier.items()
                if name in self.model.jobs
            }
            self.check_counts(counts_of(before), counts_of(self.seats()), command["command"] == "leave")
            self.check_still(before, self.seats())
        return step

    def check_counts(self, survivors, counts, after_loss):
        expected = self.model.allocate(survivors, after_loss=after_loss)
        self.model.running = list(expected)
        # With tags, breaking a tie between tasks can change their job's claim against another, so rules repeat.
        while (again := self.model.allocate(expected)) != expected:
            expected, self.model.running = again, list(again)
        assert counts == expected
        jobs = self.scenario.replica.schedule.jobs
        assert sorted(counts, key=lambda name: jobs[name].rank) == self.model.running

    def check_still(self, before, after):
        """No worker may stop that the counts don't stop, if there is any way to seat the rest without it."""
        needless = [
            (name, task)
            for name in before.keys() & after.keys()
            for task, (old, new) in enumerate(zip(before[name], after[name], strict=True))
            if len(old.items() & new.items()) < min(len(old), len(new))
        ]
        if needless:
            assert not self.could_all_stay(before, after), f"{needless} moved a worker that could have stayed"

    def could_all_stay(self, before, after):
        idle = Counter(peer for peers in self.model.nodes.values() for peer in peers)
        needs, choices = [], []
        for name, tasks in after.items():
            for index, new in enumerate(tasks):
                old = (
                    [self.model.nodes[peer.node][0] for peer in before[name][index].values()] if name in before else []
                )
                idle.subtract(old)
                needs += [self.model.jobs[name].tags[index]] * (len(new) - len(old))
                stops = islice(combinations(sorted(old, key=sorted), max(0, len(old) - len(new))), 2000)
                choices.append(dict.fromkeys(stops))
        ways = islice(product(*choices), 300)
        return any(can_seat(needs, [*idle.elements(), *(peer for stops in way for peer in stops)]) for way in ways)


def counts_of(seats):
    return {name: [len(task) for task in tasks] for name, tasks in seats.items()}


class AgainstTheModelWithoutTags(AgainstTheModel):
    features = frozenset()


def test_under_percentages_a_job_that_a_loss_left_too_large_for_the_cluster_comes_back():
    machine = AgainstTheModelWithoutTags()
    machine.send({"command": "configure", "job_scheduler": "percentage"})
    machine.send({"command": "join", "node": "n0", "peers": 5})
    machine.send({"command": "join", "node": "n1", "peers": 9})
    for name, priority, fewest in ("large", 0, 7), ("small", -1, 3):
        job = {"id": name, "priority": priority, "percentage": 10, "tasks": [task(min_peers=fewest)]}
        machine.send({"command": "submit", "job": job})
    machine.send({"command": "leave", "node": "n1"})
    machine.send({"command": "join", "node": "n1", "peers": 2})
    assert machine.model.running == ["large"]


class OneQueueAgainstTheModel(AgainstTheModel):
    """However a queue is set up, within it the rules are those of a cluster without queues."""

    @initialize(guarantee=st.integers(0, 12))
    def share(self, guarantee):
        queues = [{"name": "root.default", "guaranteed": {"peers": guarantee}, "priority_factor": 2}]
        self.send({"command": "configure", "queues": queues})


class OnASmallBudget(Sharing):
    """Nearly every entry leaves work for the next, which must come to rest, with or without a snapshot between."""

    def __init__(self):
        super().__init__()
        self.patch = patch("peerfold.scheduler.v2.budget.BUDGET", 10)
        self.patch.start()

    @rule()
    def come_to_rest(self):
        assert any(self.send({"command": "tick"}).replica.at_rest for _ in range(2000))

    def teardown(self):
        try:
            self.come_to_rest()
        finally:
            self.patch.stop()


TestAgainstTheModel = AgainstTheModel.TestCase
TestEveryFeature = pytest.mark.slow(EveryFeature.TestCase)

# Each of these goes deeper into a part of what the first two cover.
TestResources = pytest.mark.slow(with_half_the_examples(Resources))
TestSharing = pytest.mark.slow(Sharing.TestCase)
TestOnASmallBudget = pytest.mark.slow(with_half_the_examples(OnASmallBudget))
TestSharingPeers = pytest.mark.slow(with_half_the_examples(SharingPeers))
TestOneQueueAgainstTheModel = pytest.mark.slow(with_half_the_examples(OneQueueAgainstTheModel))
TestAgainstTheModelWithoutTags = pytest.mark.slow(with_half_the_examples(AgainstTheModelWithoutTags))
