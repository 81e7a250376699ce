"""Python's work must follow the change and not the cluster. It is counted in lines run, not timed."""

import pytest

from peerfold.replica.language.entry import Entry, pack
from peerfold.replica.reducer import apply
from peerfold.replica.rules import RULES
from peerfold.replica.state import Replica, Settings
from peerfold.scheduler.model.parts import count_unplaced
from peerfold.scheduler.model.schedule import Promise

from support.lines import lines_run_by
from support.scenario import task

pytestmark = pytest.mark.slow


@pytest.fixture(autouse=True, params=RULES)
def under_each_version(request, monkeypatch):
    monkeypatch.setattr(Counted, "rules", request.param)


newest_rules_only = pytest.mark.parametrize("under_each_version", [max(RULES)], indirect=True)


class Counted:
    rules = max(RULES)

    def __init__(self):
        self.replica, self.time = Replica(settings=Settings(rules=self.rules)), 0

    def do(self, command, **fields):
        step = apply(self.replica, Entry(self.replica.offset + 1, self.time, pack({"command": command, **fields})))
        assert (step.rejected, step.fault) == (None, None)
        self.replica = step.replica
        if not self.replica.at_rest:
            self.do("tick")

    def lines(self, *commands):
        return lines_run_by(lambda: [self.do(command, **fields) for command, fields in commands])


def job(name, **fields):
    return {"id": name, "tasks": [task(f"t{i}", **(fields if i < 2 else {})) for i in range(5)]}


def churn_cost(size, *, tagged=False, waiting=False):
    def tags(number):
        return [tag for bit, tag in enumerate("ab") if tagged and number >> bit & 1]

    cluster = Counted()
    for number in range(size):
        cluster.do("join", node=f"n{number}", peers=10, tags=tags(number))
        cluster.do("submit", job=job(f"j{number}", tags=tags(number)))
    for number in range(size * waiting):
        cluster.do("submit", job=job(f"waits{number}", min_peers=10 * size + number))
    commands = []
    for i in range(8):
        commands += [("join", {"node": f"new{i}", "peers": 10, "tags": tags(i)}), ("leave", {"node": f"n{i}"})]
        commands += [("submit", {"job": job(f"new{i}", tags=tags(i))}), ("kill", {"job": f"j{i}"})]
    return cluster.lines(*commands)


@pytest.mark.parametrize("options", [{}, {"tagged": True}, {"waiting": True}], ids=str)
def test_ten_times_the_cluster_costs_an_entry_no_more(options):
    assert churn_cost(600, **options) < 1.3 * churn_cost(60, **options)


@pytest.mark.parametrize("policy", ["balanced", "greedy", "percentage"])
def test_counts_are_not_found_peer_by_peer(policy):
    """Stopping and seating a worker takes some 40 lines. A step of the cycle takes hundreds."""
    cluster = Counted()
    cluster.do("configure", job_scheduler=policy)
    cluster.do("join", node="large", peers=16_000)
    for name in "ab":
        cluster.do("submit", job=job(name) | {"percentage": 30})
    assert cluster.lines(("submit", {"job": job("c") | {"percentage": 30}}), ("kill", {"job": "a"})) < 50 * 16_000


def test_donors_of_resources_are_found_without_visiting_every_job():
    def cost(size):
        cluster = Counted()
        for number in range(size):
            cluster.do("join", node=f"n{number}", peers=8, resources={"cpu": 4})
            cluster.do("submit", job={"id": f"j{number}", "tasks": [task(resources={"cpu": 1})]})
        return cluster.lines(("submit", {"job": {"id": "new", "tasks": [task(resources={"cpu": 2})]}}))

    assert cost(200) < 1.3 * cost(20)


def test_a_job_of_millions_of_peers_waits_at_no_cost():
    def cost(peers):
        cluster = Counted()
        for number in range(50):
            cluster.do("join", node=f"n{number}", peers=10, resources={"cpu": 10})
            cluster.do("submit", job=job(f"j{number}"))
        plain, sized = job("plain", peers=peers), job("sized", peers=peers, resources={"cpu": 1})
        return cluster.lines(
            ("submit", {"job": plain}), ("submit", {"job": sized}), ("join", {"node": "x", "peers": 1})
        )

    assert cost(10_000_000) <= 1.1 * cost(1000)


def test_waiting_jobs_cost_nothing_in_entries_that_cannot_help_them():
    def cost(shapes):
        cluster = Counted()
        cluster.do("join", node="g1", peers=8, resources={"cpu": 8, "gpu": 1})
        for number in range(shapes + 1):
            request = {"cpu": f"{100 + number}m", "gpu": 1}
            cluster.do("submit", job={"id": f"j{number}", "tasks": [task(peers=1, resources=request)]})
        small = {"id": "small", "tasks": [task(peers=1, resources={"cpu": 1})]}
        return cluster.lines(
            ("join", {"node": "c1", "peers": 8, "resources": {"cpu": 8}}),
            ("submit", {"job": small}),
            ("kill", {"job": "small"}),
            ("leave", {"node": "c1"}),
        )

    assert cost(200) <= 1.1 * cost(1)


@pytest.mark.parametrize("obstacle", ["a priority", "a guarantee"])
def test_a_preemption_that_cannot_succeed_strips_nobody_to_find_that_out(obstacle):
    def cost(nodes):
        cluster, kept = Counted(), 2 * (obstacle == "a guarantee")
        queues = [{"name": f"root.{name}", "guaranteed": {"gpu": gpus}} for name, gpus in (("a", 999), ("b", kept))]
        cluster.do("configure", queues=queues)
        for number in range(nodes):
            cluster.do("join", node=f"n{number}", peers=8, resources={"gpu": 2, "cpu": 1})
        for number in range(2 * nodes):
            fields = {"queue": "b", "priority": int(number == 0 and not kept)}
            cluster.do("submit", job={"id": f"j{number}", "tasks": [task(peers=1, resources={"gpu": 1})], **fields})
        cluster.do("submit", job={"id": "ask", "queue": "a", "tasks": [task(peers=nodes, resources={"gpu": 2})]})
        cluster.time = 60_000
        return cluster.lines(("submit", {"job": {"id": "other", "tasks": [task(peers=1)]}}))

    assert cost(100) < 1.3 * cost(10)


def test_dropping_reservations_costs_the_same_for_each():
    def cost(count):
        cluster, stages = Counted(), [{"count": 1, "duration": "1h"}]
        cluster.do("configure", absence_grace="0s")
        cluster.do("join", node="n1", peers=count)
        for number in range(count):
            cluster.do("reserve", reservation={"id": f"r{number}", "deadline": 3_600_000, "stages": stages})
        return cluster.lines(("leave", {"node": "n1"})) / count

    assert cost(150) <= cost(15)


def serving(nodes, shards, **fields):
    """Nodes of 4 peers, and a job whose shards are all ready. Returns the cluster and each shard's claim."""
    cluster, claims = Counted(), []
    for number in range(nodes):
        cluster.do("join", node=f"n{number}", peers=4, tags=fields.get("tags"))
    cluster.do("submit", job={"id": "web", "tasks": [task(peers=shards, **fields)]})
    for slot, peer in cluster.replica.schedule.peers_of("web", 0).items():
        named = {"job": "web", "task": "t", "slot": slot}
        cluster.do("claim", node=peer.node, slots=[named])
        claims.append({"node": peer.node, "slots": [named | {"token": cluster.replica.offset}]})
        cluster.do("ready", **claims[-1])
    return cluster, claims


def test_drains_that_plainly_lack_room_run_no_cycle():
    def cost(drains):
        cluster, _ = serving(nodes=40, shards=158)
        for number in range(drains):
            cluster.do("drain", node=f"n{number}")
        return cluster.lines(("submit", {"job": {"id": "small", "tasks": [task(peers=1)]}}))

    assert cost(31) - cost(1) < 30 * 300


def test_drains_that_lack_room_with_a_tag_run_no_cycle_while_the_allocation_stays():
    def cost(drains):
        cluster, claims = serving(nodes=40, shards=158, tags=["ssd"])
        cluster.do("join", node="untagged", peers=999)
        for number in range(drains):
            cluster.do("drain", node=f"n{number}")
        return cluster.lines(("release", claims[0]))

    assert cost(31) - cost(1) < 30 * 300


def test_a_finished_slot_makes_an_update_no_dearer():
    def cost(status):
        cluster, claims = serving(nodes=100, shards=400)
        cluster.do("release", node=claims[0]["node"], slots=[claims[0]["slots"][0] | {"exit": status}])
        update = {"id": "web", "max_unavailable": 100, "tasks": [task(peers=400, env={"VERSION": "2"})]}
        return cluster.lines(("submit", {"job": update}))

    assert cost(0) < 1.1 * cost(None)


@newest_rules_only
def test_ten_times_the_services_with_unplaced_shards_cost_an_entry_no_more():
    def cost(size):
        cluster = Counted()
        for number in range(size):
            cluster.do("join", node=f"n{number}", peers=4)
        cluster.do("submit", job={"id": "agent", "tasks": [task(per_node=True)]})
        for number in range(size):
            cluster.do("submit", job={"id": f"j{number}", "tasks": [task(peers=3, min_available=1)]})
        for number in range(size // 2):
            cluster.do("leave", node=f"n{number}")
        assert sum(map(bool, map(count_unplaced, cluster.replica.schedule.jobs.values()))) > size // 2
        joins = [("join", {"node": f"new{number}", "peers": 4}) for number in range(4)]
        return cluster.lines(*joins, *(("kill", {"job": f"j{size - 1 - number}"}) for number in range(4)))

    assert cost(300) < 1.5 * cost(30)


@pytest.mark.parametrize("owner", ["db", "kv"])
@newest_rules_only
def test_making_room_among_ten_times_the_shards_costs_no_more(owner):
    def cost(size):
        cluster, one_cpu = Counted(), {"resources": {"cpu": 1}}
        first = task("first", peers=1, **one_cpu)
        shards = task("shard", peers=20 * size, min_available=1, **one_cpu)
        cluster.do("join", node="small", peers=1, **one_cpu)
        cluster.do("submit", job={"id": owner, "priority": 5, "tasks": [first]})
        for number in range(20):
            cluster.do("join", node=f"n{number}", peers=size, resources={"cpu": size})
        cluster.do("submit", job={"id": "kv", "tasks": [first, shards] if owner == "kv" else [shards]})
        lines = cluster.lines(("leave", {"node": "small"}))
        assert count_unplaced(cluster.replica.schedule.jobs["kv"]) == 1
        return lines

    assert cost(100) < 2 * cost(10)


def batch_cost(size):
    """A wide job has a promised start, an array runs beside timed jobs, and each user has a max."""
    cluster, cpu = Counted(), {"cpu": 1}
    cluster.do("configure", hold_after="0s", queues=[{"name": "root", "max_per_user": {"cpu": 4 * size}}])
    for number in range(size):
        cluster.do("join", node=f"n{number}", peers=4, resources={"cpu": 4})
    for number in range(size):
        timed = {"id": f"j{number}", "time_limit": f"{number + 60}m", "tasks": [task(peers=3, resources=cpu)]}
        cluster.do("submit", job=timed, user=f"u{number}")
    cluster.do("submit", job={"id": "sweep", "tasks": [task(items=10**6, max_peers=size // 2, resources=cpu)]})
    cluster.do("submit", job={"id": "wide", "tasks": [task(peers=2, resources={"cpu": 4})]})
    assert isinstance(cluster.replica.schedule.set_aside, Promise)
    node, slot = cluster.replica.schedule.peer_of("sweep", 0, 0).node, {"job": "sweep", "task": "t", "slot": 0}
    return cluster.lines(
        ("claim", {"node": node, "slots": [slot]}),
        ("release", {"node": node, "slots": [slot | {"token": cluster.replica.offset + 1, "exit": 0}]}),
        ("submit", {"job": {"id": "short", "time_limit": "1m", "tasks": [task(peers=1, resources=cpu)]}}),
        ("submit", {"job": {"id": "long", "tasks": [task(peers=1, resources=cpu)]}}),
        ("kill", {"job": "short"}),
    )


@newest_rules_only
def test_backfill_items_and_users_limits_cost_the_same_in_a_larger_cluster():
    assert batch_cost(160) < 1.5 * batch_cost(16)
