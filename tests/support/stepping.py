"""Nodes that are only their step function, driven by hand."""

from peerfold.reactions import step as stepping
from peerfold.reactions.messages import Append, Fetched, Identity, Read
from peerfold.reactions.preview import mentions_of
from peerfold.replica.language.entry import encode
from peerfold.replica.rules import newest_rules
from peerfold.scheduler.model.machine import Machine

from .scenario import Scenario

LEASE = 10_000


class Bench:
    """Nodes on one clock and a log with no delay. A node in `silent` takes no steps."""

    def __init__(self, *names):
        rules = newest_rules()
        self.log, self.now, self.silent, self.effects = Scenario(rules=rules), 0, set(), []
        self.states = {
            name: stepping.initial(Identity(Machine(name, 2), name, LEASE, rules), self.log.replica, 0)
            for name in names
        }
        self.run(0)

    def send(self, name, *events):
        self._settle([(name, *events)])

    def tell(self, step):
        """Of an entry that someone else has appended."""
        self._settle(self._readings(step))

    def _readings(self, step):
        readers = (name for name in self.states if name not in self.silent)
        return [
            (name, Fetched(mentions_of(self.states[name].me, [step.entry])), Read([step], self.now)) for name in readers
        ]

    def _settle(self, pending):
        for name, *events in pending:
            self.states[name], effects = stepping.step(self.states[name], self.now, *events)
            self.effects += [(self.now, name, effect) for effect in effects]
            for effect in effects:
                if isinstance(effect, Append):
                    pending += self._readings(self.log.append(encode(effect.command)))

    def run(self, until):
        while True:
            wake_at, name = min((state.wake_at, name) for name, state in self.states.items() if name not in self.silent)
            if wake_at > until:
                return
            self.now = max(self.now, wake_at)
            self.send(name)

    def seen(self, kind):
        found = (
            (time, name, effect.command if isinstance(effect, Append) else effect)
            for time, name, effect in self.effects
        )
        return [each for each in found if isinstance(each[2], kind)]
