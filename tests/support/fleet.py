"""A scenario whose nodes act on the allocation when they are told to, through real claims."""

from peerfold.client.dry_run.rehearsal import Rehearsal
from peerfold.replica.language.entry import encode
from peerfold.replica.slot import Slot
from peerfold.scheduler.model.schedule import Move

from .scenario import Scenario, task


class _Nodes(Rehearsal):
    def __init__(self, scenario):
        self._scenario = scenario

    @property
    def replica(self):
        return self._scenario.replica

    def append(self, command):
        return self._scenario.append(encode(command))


def catch_up(scenario, but=()):
    """The steps by which the nodes do all that they should, but for some slots."""
    replica = scenario.replica
    slots = [*replica.claims, *(slot for job in replica.jobs.values() for slot in job.slots(replica.schedule))]
    return _Nodes(scenario).follow_through(slot for slot in slots if slot not in but)


def shard(number):
    return Slot("crawl", "t", number)


class Fleet(Scenario):
    """Nodes n1 and on, and the job `crawl`, whose shards are all ready."""

    def __init__(self, nodes=10, peers=8, shards=64, **fields):
        super().__init__()
        self.fields, self.most_down, self.moves, self.entries = fields, 0, [], []
        for number in range(1, nodes + 1):
            self.join(f"n{number}", peers)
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
