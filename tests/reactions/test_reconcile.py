"""What a node claims and starts, given the replica and the workers that it still has."""

from peerfold.reactions.messages import Append, Identity, StartWorker, WorkerGone
from peerfold.reactions.reconcile import reconcile
from peerfold.reactions.work import Work, on_gone
from peerfold.replica.language.commands import Claim
from peerfold.replica.language.entry import encode
from peerfold.replica.slot import Slot
from peerfold.scheduler.model.machine import Machine

from support.scenario import Scenario, task


class Node:
    """Its workers exit only when it is told so."""

    def __init__(self, cluster, name, peers, **fields):
        self.cluster, self.work, self.claimed, self.started = cluster, Work(), [], {}
        self.me = Identity(Machine(name, peers), name, 10_000, 2)
        cluster.join(name, peers, process=name, **fields)

    def act(self):
        effects = [None]
        while effects:
            self.work, effects = reconcile(self.work, self.me, self.cluster.replica, 0, leased=True, leaving=False)
            self.started |= {effect.slot: effect for effect in effects if isinstance(effect, StartWorker)}
            for command in (effect.command for effect in effects if isinstance(effect, Append)):
                self.cluster.append(encode(command))
                self.claimed += [report.job for report in command.slots if isinstance(command, Claim)]

    def exit(self, slot, status=0):
        self.work, _ = on_gone(self.work, WorkerGone(slot, self.started[slot].token, status), 0)
        self.act()


def test_the_claim_that_starts_a_time_limit_waits_for_the_worker_that_is_in_its_way():
    node = Node(cluster := Scenario(rules=2), "n1", 2)
    cluster.submit("old", task(peers=2))
    node.act()
    cluster.submit("timed", task(peers=1), time_limit="5m")
    cluster.submit("untimed", task(peers=1))
    cluster.do("kill", job="old")
    node.act()
    assert node.claimed[2:] == ["untimed"]
    node.exit(Slot("old", "t", 0))
    assert node.claimed[2:] == ["untimed", "timed"] and Slot("timed", "t", 0) in node.started


def test_a_gang_that_is_submitted_again_starts_its_time_limit_once_its_last_run_is_over():
    node = Node(cluster := Scenario(rules=2), "n1", 4)
    cluster.submit("gang", task("a", peers=2), restart="job")
    node.act()
    cluster.do("kill", job="gang")
    cluster.submit("gang", task("b", peers=1), restart="job", time_limit="5m")
    node.act()
    node.exit(Slot("gang", "a", 0))
    assert len(node.claimed) == 2
    node.exit(Slot("gang", "a", 1))
    assert Slot("gang", "b", 0) in node.started


def test_the_leader_is_still_known_once_slot_0_has_finished():
    node = Node(cluster := Scenario(rules=2), "n1", 2, address="10.0.0.1")
    cluster.submit("job", task(peers=2))
    node.act()
    node.exit(Slot("job", "t", 0))
    token = node.started[second := Slot("job", "t", 1)].token
    cluster.do("restart", job="job", task="t", slot=1)
    node.act()
    node.exit(second)
    assert node.started[second].token > token and node.started[second].leader == "10.0.0.1"


def test_a_worker_that_a_rollout_has_yet_to_move_starts_again_as_it_was():
    node = Node(cluster := Scenario(rules=2), "n1", 2)
    cluster.submit("job", task(peers=2, env={"V": "1"}))
    node.act()
    cluster.join("fast", 2, "ssd")
    cluster.submit("job", task(peers=2, env={"V": "2"}, tags=["ssd"]))
    assert reconcile(node.work, node.me, cluster.replica, 0, leased=True, leaving=False)[1] == []
    _, effects = reconcile(Work(), node.me, cluster.replica, 0, leased=True, leaving=False)
    assert [effect.task.env for effect in effects if isinstance(effect, StartWorker)] == [(("V", "1"),)] * 2


class ArrayNode(Node):
    """It runs items in eight slots. What it sends lands only when it is told so."""

    def __init__(self):
        super().__init__(Scenario(rules=2), "n1", 8)
        self.cluster.submit("job", task(items=100))
        self.act()

    def sends(self, now, ended=()):
        for slot in (Slot("job", "t", number) for number in ended):
            self.work, _ = on_gone(self.work, WorkerGone(slot, self.started[slot].token, 0), now)
        self.work, effects = reconcile(self.work, self.me, self.cluster.replica, now, leased=True, leaving=False)
        return [effect.command for effect in effects if isinstance(effect, Append)]


def test_items_that_end_together_share_one_release_and_one_claim():
    node = ArrayNode()
    assert node.sends(0, ended=[0, 1]) == node.sends(1, ended=[2]) == []
    release, claim = node.sends(2, ended=[3])
    assert [report.slot for report in release.slots] == [report.slot for report in claim.slots] == [0, 1, 2, 3]
    assert node.sends(3) == []
    node.cluster.append(encode(release))
    assert node.sends(4) == []


def test_an_item_that_ends_alone_waits_only_a_moment():
    node = ArrayNode()
    assert node.sends(1000, ended=[5]) == []
    assert node.work.wake_at == 1020
    assert [command.name for command in node.sends(1020)] == ["release", "claim"]
