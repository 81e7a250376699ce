"""The base of the state machines. Every entry is checked against all invariants."""

from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, rule

from peerfold.client.files.jsonl import from_tables
from peerfold.replica.reducer import apply
from peerfold.replica.snapshot.decoding import decode_snapshot
from peerfold.replica.snapshot.encoding import encode_snapshot
from peerfold.strategies import EVERYTHING, commands, jobs, joins

from .scenario import Scenario

JOB_SCHEDULERS = st.sampled_from(["balanced", "greedy", "percentage"])

_CHECKED_HISTORIES = set()


class _Example(Scenario):
    """Hypothesis varies its earlier examples, so many begin with entries that have passed the checks already."""

    def __init__(self, machine):
        self.history = type(machine)  # the checks run the scheduler, whose budget a machine may patch
        super().__init__(rules=machine.rules_version)

    def check(self, step):
        self.history = hash((self.history, step.entry, step.replica.digest))
        if self.history not in _CHECKED_HISTORIES:
            super().check(step)
            _CHECKED_HISTORIES.add(self.history)


class Machine(RuleBasedStateMachine):
    """Beside the replica runs a twin that is now and then restarted from a snapshot, and must not differ."""

    features = EVERYTHING
    rules_version = 2
    """Hypothesis has taken the name `rules`."""

    def __init__(self):
        super().__init__()
        self.scenario, self.sent = _Example(self), []
        self.twin = self.scenario.replica

    def send(self, command):
        self.sent.append(command)
        [(entry, _)] = from_tables([{"time": self.scenario.time, **command}])
        self.scenario.time = entry.time
        step = self.scenario.append(entry.data)
        self.twin = apply(self.twin, step.entry).replica
        assert self.twin.digest == step.replica.digest
        return step

    @initialize(job_scheduler=JOB_SCHEDULERS, data=st.data())
    def begin(self, job_scheduler, data):
        self.send({"command": "configure", "job_scheduler": job_scheduler})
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


def with_half_the_examples(machine):
    """The test of a machine that varies another, and so shares most of what it could find."""
    return settings(max_examples=settings().max_examples // 2)(machine).TestCase
