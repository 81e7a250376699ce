"""A scenario whose nodes act on the allocation when they are told to, through real claims."""

from peerfold.client.dry_run.rehearsal import Rehearsal
from peerfold.replica.language.commands import Ready
from peerfold.replica.language.entry import encode
from peerfold.replica.rules import newest_rules
from peerfold.replica.slot import Slot
from peerfold.scheduler.model.schedule import Move

from .scenario import Scenario, task


class _Nodes(Rehearsal):
    def __init__(self, scenario, hung):
        self._scenario, self._hung = scenario, hung

    def _next_request(self, slot):
        request = super()._next_request(slot)
        return None if request and request[0] is Ready and slot in self._hung else request

    @property
    def replica(self):
        return self._scenario.replica

    def append(self, command):
        return self._scenario.append(encode(command))


def catch_up(scenario, hung=()):
    """The steps by which the nodes do all that they should. The workers of the `hung` slots are never ready."""
    replica = scenario.replica
    slots = [*replica.claims, *(slot for job in replica.jobs.values() for slot in job.slots(replica.schedule))]
    return _Nodes(scenario, hung).follow_through(slots)


def report(slot, token=None, **more):
    return {"job": slot.job, "task": slot.task, "slot": slot.number, "token": token, **more}


def exit_with(scenario, status, *slots):
    """The workers that hold these slots end by themselves, one after another."""
    for slot in slots:
        holder = scenario.replica.claims[slot]
        step = scenario.do("release", node=holder.node, slots=[report(slot, holder.token, exit=status)])
    return step


def run_failing(scenario, fails, rounds=40):
    """The nodes do all that they should, but a worker fails to start if `fails` says so of its slot and seat."""
    for _ in range(rounds):
        slots = [slot for job in scenario.replica.jobs.values() for slot in job.slots(scenario.replica.schedule)]
        list(catch_up(scenario, hung=slots))
        starting = [(slot, holder) for slot, holder in scenario.replica.claims.items() if not holder.ready]
        if not starting:
            return
        for slot, holder in starting:
            replica = scenario.replica
            peer = replica.jobs[slot.job].peer_of(replica.schedule, slot)
            if peer and peer.node == holder.node:
                if fails(slot, peer.node, replica.schedule.fleet.host(peer.node).workers[peer.number].devices):
                    exit_with(scenario, 1, slot)
                else:
                    scenario.do("ready", node=holder.node, slots=[report(slot, holder.token)])


def shard(number):
    return Slot("crawl", "t", number)


class Fleet(Scenario):
    """Nodes n1 and on, and the job `crawl`, whose shards are all ready."""

    def __init__(self, nodes=10, peers=8, shards=64, *, rules=None, **fields):
        super().__init__(rules=rules)
        self.fields, self.most_down, self.moves, self.entries = fields, 0, [], []
        for number in range(1, nodes + 1):
            self.join(f"n{number}", peers, rules=newest_rules())
        self.deploy("v1", shards)
        self.settle()
        self.moves.clear()
        self.most_down = 0

    def append(self, data):
        step = super().append(data)
        self.entries.append(step.entry)
        self.moves += [change for change in step.changes if isinstance(change, Move) and change.started]
        self.most_down = max(self.most_down, len(self.down())) if "crawl" in self.replica.jobs else 0
        return step

    def spec(self, version, shards=None, **more):
        shards = shards or self.replica.jobs["crawl"].spec.tasks[0].low
        return {"id": "crawl", "tasks": [task(peers=shards, env={"VERSION": version}, **more)], **self.fields}

    def deploy(self, version, shards=None, **more):
        return self.do("submit", job=self.spec(version, shards, **more))

    def settle(self):
        for _ in catch_up(self):
            pass

    def wait(self, milliseconds):
        self.time += milliseconds
        return self.do("tick")

    def hang(self, number):
        """All is done, and the shard's worker is started where it belongs, but is never ready."""
        for _ in catch_up(self, hung=[shard(number)]):
            pass

    def down(self):
        slots = self.replica.jobs["crawl"].slots(self.replica.schedule)
        return [slot.number for slot in slots if not (slot in self.replica.claims and self.replica.claims[slot].ready)]

    def tokens(self):
        return {slot.number: holder.token for slot, holder in self.replica.claims.items() if slot.job == "crawl"}

    def versions(self):
        job = self.replica.jobs["crawl"]
        return [dict(job.spec_of(slot).tasks[0].env)["VERSION"] for slot in job.slots(self.replica.schedule)]

    def node_of(self, number):
        return self.replica.schedule.peer_of("crawl", 0, number).node

    def node(self, name):
        return self.replica.to_dict()["nodes"][name]

    def crash(self, number, status=1):
        """The shard's worker ends, is started again where it belongs, and that one ends before it is ready."""
        named = {"job": "crawl", "task": "t", "slot": number}
        if (holder := self.replica.claims.get(shard(number))) is not None:
            self.do("release", node=holder.node, slots=[{**named, "token": holder.token}])
        token = self.do("claim", node=(node := self.node_of(number)), slots=[named]).replica.offset
        self.do("release", node=node, slots=[{**named, "token": token, "exit": status}])
