"""Tasks with `distributed`: what is refused, when the ranks start, and what each is told."""

import random
from itertools import count

import pytest

from peerfold.client.files.specs import read_job
from peerfold.node import environment
from peerfold.reactions.messages import (
    Append,
    Identity,
    PortsReserved,
    ReservePorts,
    StartWorker,
    StopWorker,
    WorkerGone,
)
from peerfold.reactions.reconcile import reconcile
from peerfold.reactions.work import Work, on_gone, on_ports
from peerfold.replica.language.entry import encode
from peerfold.replica.language.job_spec import JOB
from peerfold.replica.language.schema import Invalid
from peerfold.replica.slot import Slot
from peerfold.replica.snapshot.decoding import decode_snapshot
from peerfold.replica.snapshot.encoding import encode_snapshot

from support.scenario import Scenario, task

PORTS = count(20_000)


def ranks(peers, **fields):
    return task(peers=peers, distributed=True, **fields)


class Node:
    """Its workers exit only when it is told so, and no back-off outlasts one `act`."""

    def __init__(self, cluster, name, peers, address=None, gpus=0):
        self.cluster, self.work, self.now, self.has_ports = cluster, Work(), 0, True
        self.live, self.stopping, self.gpus = {}, set(), [f"gpu{number}" for number in range(gpus)]
        cluster.join(name, peers, process=name, address=address or "host", resources={"gpu": gpus, "cpu": 16})
        machine = cluster.replica.schedule.fleet.host(name).machine
        self.me = Identity(machine, name, 10_000, 2, address=address or "host", advertises=bool(address))

    def act(self):
        for _ in range(6):
            self.step()

    def step(self):
        self.now += 100_000
        self.work, effects = reconcile(self.work, self.me, self.cluster.replica, self.now, leased=True, leaving=False)
        for effect in effects:
            match effect:
                case Append(command):
                    self.cluster.append(encode(command))
                case ReservePorts(slot, names):
                    ports = tuple((name, next(PORTS)) for name in sorted(names) if self.has_ports)
                    self.work, _ = on_ports(self.work, PortsReserved(slot, names, ports))
                case StartWorker():
                    self.live[effect.slot] = effect
                case StopWorker():
                    self.stopping.add(effect.slot)

    def exit(self, slot, status=0):
        self.stopping.discard(slot)
        self.work, _ = on_gone(self.work, WorkerGone(slot, self.live.pop(slot).token, status), self.now)
        self.step()

    def told(self, *names, job="job"):
        """By rank, the values of those variables."""
        orders = [order for slot, order in sorted(self.live.items()) if slot.job == job]
        found = [environment.variables(order, self.me.name, self.gpus) for order in orders]
        return {int(each["RANK"]): " ".join(each.get(name, "-") for name in names) for each in found}


def act(*nodes):
    for node in nodes * 2:
        node.act()


@pytest.fixture
def log(monkeypatch):
    for name in "OMP_NUM_THREADS", "GLOO_SOCKET_IFNAME":
        monkeypatch.delenv(name, raising=False)
    return Scenario(rules=2)


@pytest.mark.parametrize(
    ("fields", "job", "problem"),
    [
        ({"peers": None}, {}, "distributed: needs a fixed number of ranks; set peers"),
        ({"peers": None, "max_peers": 4}, {}, "distributed: needs a fixed number of ranks; set peers"),
        ({"items": 9}, {}, "items: can't be set in a distributed task"),
        ({"peers": None, "per_node": True}, {}, "per_node: can't be set in a distributed task"),
        ({"min_available": 1}, {}, "min_available: can't be set in a distributed task"),
        ({"env": {"MASTER_PORT": "29500"}}, {}, "env: MASTER_PORT is set by the node"),
        ({"secrets": ["RANK"]}, {}, "secrets: RANK is set by the node"),
        ({"check": {"tcp": True}}, {}, "check: needs a port other than 'master'"),
        ({"ports": ["web"], "check": {"tcp": True, "port": "master"}}, {}, "check: needs a port other than 'master'"),
        ({"ports": ["Master"]}, {}, "ports: a distributed task has the port 'master'"),
        ({"ports": [f"p{number}" for number in range(16)]}, {}, "up to 15 of other names"),
        ({}, {"restart": "slot"}, "restart: a job with a distributed task restarts whole"),
        ({}, {"canary": 1}, "canary: needs a rolling update"),
    ],
)
def test_what_cannot_work_is_refused(log, fields, job, problem):
    written = {"id": "job", "tasks": [ranks(2) | fields], **job}
    assert problem in log.refusal("submit", job=written)
    with pytest.raises(Invalid, match=problem):
        read_job(written)


def test_it_needs_rules_2_and_no_other_task_that_runs_in_part(log):
    assert "upgrade" in Scenario(rules=1).refusal("submit", job={"id": "job", "tasks": [ranks(2)]})
    job = {"id": "job", "tasks": [ranks(2), task("agent", per_node=True)]}
    assert "a job with a distributed task can't go on without a worker" in log.refusal("submit", job=job)


def test_it_is_short_for_a_port_and_whole_restarts_and_reads_back_the_same():
    spec = read_job({"id": "job", "tasks": [ranks(2, ports=["web"], check={"tcp": True})]})
    written = JOB.write(spec)
    assert (written["restart"], written["tasks"][0]["ports"]) == ("job", ["web", "master"])
    assert JOB.read(written) == spec


def test_ranks_are_numbered_in_the_job_and_on_their_node_and_each_job_has_its_own_port(log):
    first, second = Node(log, "n1", 3, "10.0.0.1"), Node(log, "n2", 4, "10.0.0.2")
    log.submit("job", ranks(5), placement="tightly-pack")
    log.submit("other", ranks(2))
    second.act()
    assert second.told() == {}, "rank 0 has no port yet"
    act(first, second)
    names = "WORLD_SIZE", "LOCAL_RANK", "LOCAL_WORLD_SIZE", "GROUP_RANK", "MASTER_ADDR"
    assert first.told(*names) == {rank: f"5 {rank} 3 0 10.0.0.1" for rank in range(3)}
    assert second.told(*names) == {3: "5 0 2 1 10.0.0.1", 4: "5 1 2 1 10.0.0.1"}
    [port] = {*first.told("MASTER_PORT").values(), *second.told("MASTER_PORT").values()}
    [other] = set(second.told("MASTER_PORT", job="other").values())
    assert first.told("PEERFOLD_PORT_MASTER")[0] == port != other


@pytest.mark.parametrize(
    ("gpu", "expected"),
    [
        (0, ["0 2 0 ", "1 2 0 "]),
        (1, ["0 2 0 gpu1,gpu2", "1 2 0 gpu1,gpu2"]),
        (2, ["0 1 0 gpu1,gpu2", "0 1 1 gpu3,gpu4"]),
        (0.5, ["0 1 0 gpu1", "0 1 1 gpu1"]),
    ],
)
def test_local_rank_is_the_index_of_a_gpu_of_its_own(log, gpu, expected):
    node = Node(log, "n1", 4, gpus=5)
    log.submit("other", task(peers=1, resources={"gpu": 1}))
    log.submit("job", ranks(2, resources={"gpu": gpu}))
    node.act()
    assert list(node.told("LOCAL_RANK", "LOCAL_WORLD_SIZE", "GROUP_RANK", "CUDA_VISIBLE_DEVICES").values()) == expected


def test_no_rank_is_shown_a_gpu_whose_last_holder_is_still_alive(log):
    node = Node(log, "n1", 4, gpus=2)
    log.submit("old", task(peers=1, resources={"gpu": 1}))
    node.act()
    log.do("kill", job="old")
    log.submit("job", ranks(2, resources={"gpu": 1}))
    node.act()
    assert node.told() == {}
    node.exit(Slot("old", "t", 0))
    assert node.told("LOCAL_RANK") == {0: "0", 1: "1"}


def test_defaults_give_way_to_the_task_and_the_node(log, monkeypatch):
    node, names = Node(log, "n1", 8), ("OMP_NUM_THREADS", "GLOO_SOCKET_IFNAME")
    log.submit("job", ranks(2))
    log.submit("wide", ranks(2, resources={"cpu": 4}))
    log.submit("alone", ranks(1))
    log.submit("own", ranks(2, env={"OMP_NUM_THREADS": "7", "GLOO_SOCKET_IFNAME": "ib0"}))
    node.act()
    assert [node.told(*names, job=job)[0] for job in ("job", "wide", "alone", "own")] == [
        "1 lo",
        "4 lo",
        "- lo",
        "7 ib0",
    ]
    monkeypatch.setenv("OMP_NUM_THREADS", "3")
    assert node.told(*names)[0] == "- lo"


def test_a_rank_that_starts_after_rank_0_has_finished_is_told_the_same_even_from_a_snapshot(log):
    first, second, third = (Node(log, f"n{number}", 1, f"10.0.0.{number}") for number in (1, 2, 3))
    log.submit("job", ranks(3), placement="tightly-pack")
    act(first, second)
    [master] = first.told("MASTER_ADDR", "MASTER_PORT").values()
    first.exit(Slot("job", "t", 0))
    log.leave("n1", process="n1")
    log.replica = decode_snapshot(encode_snapshot(log.replica))
    act(second, third)
    assert second.told("MASTER_ADDR", "MASTER_PORT") == {1: master} and not second.stopping
    assert third.told("MASTER_ADDR", "MASTER_PORT", "GROUP_RANK") == {2: f"{master} 2"}
    second.exit(Slot("job", "t", 1))
    third.exit(Slot("job", "t", 2))
    assert log.job("job")["state"] == "completed"


def test_rank_0_without_a_free_port_is_started_so_that_it_fails_and_says_why(log):
    node = Node(log, "n1", 1)
    node.has_ports = False
    log.submit("job", ranks(1))
    node.act()
    assert [order.location.ports for order in node.live.values()] == [()]


def test_scaling_restarts_every_rank_with_the_new_size(log):
    node = Node(log, "n1", 4)
    log.submit("job", ranks(2))
    node.act()
    log.do("scale", job="job", task="t", peers=3)
    node.act()
    assert node.stopping == set(node.live) and len(node.live) == 2
    for slot in list(node.stopping):
        node.exit(slot)
    node.act()
    assert node.told("WORLD_SIZE") == dict.fromkeys(range(3), "3")


@pytest.mark.parametrize("seed", range(12))
def test_whatever_happens_the_live_ranks_are_of_one_group_and_the_job_can_complete(log, seed):
    draw, names = random.Random(seed), (f"n{number}" for number in count(1))

    def new_node():
        return Node(log, name := next(names), 3, f"10.0.0.{name[1:]}", gpus=3)

    def check():
        told = [node.told("MASTER_ADDR", "MASTER_PORT", "WORLD_SIZE") for node in nodes]
        assert len({group for each in told for group in each.values()}) <= 1
        for node in nodes:
            for rank, seen in node.told("LOCAL_RANK", "CUDA_VISIBLE_DEVICES").items():
                index, visible = seen.split()
                assert (int(visible.split(",")[int(index)][3:]),) == node.live[Slot("job", "t", rank)].devices

    nodes = [new_node() for _ in range(3)]
    log.submit("job", ranks(5, resources={"gpu": 1}))
    for _ in range(150):
        node, roll = draw.choice(nodes), draw.random()
        if roll < 0.02:
            log.leave(node.me.name, process=node.me.name)
            nodes[nodes.index(node)] = new_node()
        elif roll < 0.04:
            log.attempt("restart", job="job", task="t", slot=draw.randrange(5))
        elif roll < 0.15 and node.live:
            node.exit(draw.choice(sorted(node.live)), draw.choice([0, 0, 1]))
        elif roll < 0.5 and node.stopping:
            node.exit(min(node.stopping))
        else:
            node.step()
        check()
    for node in nodes * 6:
        node.act()
        check()
        for slot in list(node.live):
            node.exit(slot)
    assert log.job("job")["state"] == "completed"
