"""State machines over generated commands. Every entry is checked against all invariants."""

from collections import Counter
from itertools import combinations, islice, product

from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, precondition, rule

from peerfold.client.jsonl import from_tables
from peerfold.replica.invariants import allocation
from peerfold.replica.reducer import apply
from peerfold.replica.snapshot import decode_snapshot, encode_snapshot
from peerfold.replica.state import Replica
from peerfold.strategies import EVERYTHING, Feature, commands, jobs, joins

from support.model import Model, can_seat
from support.scenario import Scenario

POLICIES = st.sampled_from(["balanced", "greedy", "percentage"])


class Machine(RuleBasedStateMachine):
    """Beside the replica runs a twin that is now and then restarted from a snapshot, and must not differ."""

    features = EVERYTHING

    def __init__(self):
        super().__init__()
        self.scenario, self.twin, self.sent = Scenario(), Replica(), []

    def send(self, command):
        self.sent.append(command)
        [(entry, _)] = from_tables([{"time": self.scenario.time, **command}])
        self.scenario.time = entry.time
        step = self.scenario.append(entry.data)
        self.twin = apply(self.twin, step.entry).replica
        assert self.twin.digest == step.replica.digest
        return step

    @initialize(policy=POLICIES, data=st.data())
    def begin(self, policy, data):
        self.send({"command": "configure", "job_scheduler": policy})
        for join in data.draw(st.lists(joins(self.features), min_size=1, max_size=4)):
            self.send(join)

    @rule(data=st.data())
    def anything(self, data):
        self.send(data.draw(commands(self.features)))

    @rule(data=st.data())
    def submit(self, data):
        self.send({"command": "submit", "job": data.draw(jobs(self.features))})

    @rule(data=st.data())
    def replace_a_node(self, data):
        join = data.draw(joins(self.features))
        self.send({"command": "leave", "node": join["node"]})
        self.send(join)

    @rule(data=st.data())
    def repeat(self, data):
        self.send(data.draw(st.sampled_from(self.sent)))

    @rule()
    def restart_the_twin(self):
        assert encode_snapshot(self.twin) == encode_snapshot(self.scenario.replica)
        self.twin = decode_snapshot(encode_snapshot(self.twin))


class EveryFeature(Machine):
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

    @rule()
    def waiting_jobs_say_why(self):
        for job in self.scenario.replica.to_dict()["jobs"].values():
            assert job["state"] != "waiting" or any(map(str.isdigit, job["reason"])), job["reason"]


class Resources(Machine):
    features = frozenset({Feature.RESOURCES})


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
                for task in range(len(tenant.counts))
            ]
            for name, tenant in replica.schedule.tenants.items()
            if tenant.rank is not None
        }

    def send(self, command):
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
        tenants = self.scenario.replica.schedule.tenants
        assert sorted(counts, key=lambda name: tenants[name].rank) == self.model.running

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
            for task, new in enumerate(tasks):
                old = [self.model.nodes[peer.node][0] for peer in before[name][task].values()] if name in before else []
                idle.subtract(old)
                needs += [self.model.jobs[name].tags[task]] * (len(new) - len(old))
                stops = islice(combinations(sorted(old, key=sorted), max(0, len(old) - len(new))), 2000)
                choices.append(dict.fromkeys(stops))
        ways = islice(product(*choices), 300)
        return any(can_seat(needs, [*idle.elements(), *(peer for stops in way for peer in stops)]) for way in ways)


def counts_of(seats):
    return {name: [len(task) for task in tasks] for name, tasks in seats.items()}


class AgainstTheModelWithoutTags(AgainstTheModel):
    features = frozenset()


TestEveryFeature = EveryFeature.TestCase
TestResources = Resources.TestCase
TestAgainstTheModel = AgainstTheModel.TestCase
TestAgainstTheModelWithoutTags = AgainstTheModelWithoutTags.TestCase
