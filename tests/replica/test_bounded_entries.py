"""No entry does more than so much for drains, rollouts and the like. Work is counted in lines run, and not timed."""

from itertools import pairwise

import pytest

from peerfold.client.dry_run.rehearsal import Rehearsal
from peerfold.replica.language.entry import Entry, pack
from peerfold.replica.reducer import apply
from peerfold.replica.snapshot.decoding import decode_snapshot
from peerfold.replica.snapshot.encoding import encode_snapshot
from peerfold.replica.state import Replica, Settings

from support.fleet import report
from support.lines import lines_run_by
from support.scenario import task


@pytest.fixture(autouse=True)
def _a_small_allowance(monkeypatch):
    """So that clusters of a few hundred workers are large."""
    monkeypatch.setattr("peerfold.replica.effort.ALLOWANCE", 1500)
    monkeypatch.setattr("peerfold.replica.effort.BATCH", 100)


class Cluster(Rehearsal):
    def __init__(self):
        super().__init__(Replica(settings=Settings(rules=2)))

    def do(self, command, time=None, **fields):
        entry = Entry(self.replica.offset + 1, time or self.replica.time, pack({"command": command, **fields}))
        step = apply(self.replica, entry)
        assert (step.rejected, step.fault) == (None, None)
        self.replica = step.replica

    def join(self, names, peers, **fields):
        for name in names:
            self.do("join", node=name, peers=peers, **fields)

    def submit(self, name, own, **fields):
        self.do("submit", job={"id": name, "tasks": [task(**own)], **fields})

    def slots(self):
        return [slot for job in self.replica.jobs.values() for slot in job.slots(self.replica.schedule)]

    def settle(self):
        self.come_to_rest()
        list(self.follow_through(self.slots()))

    def lines(self, command, **fields):
        return lines_run_by(lambda: self.do(command, **fields))

    def lines_to_rest(self, command, **fields):
        """Of the entry, and of each tick that it takes."""
        costs = [self.lines(command, **fields)]
        while not self.replica.at_rest:
            costs.append(self.lines("tick"))
        return costs

    def workers_on(self, node):
        return len(list(self.replica.schedule.fleet.workers_on(node)))


def small_jobs(count, **fields):
    cluster = Cluster()
    cluster.join(["old"], count)
    for number in range(count):
        cluster.submit(f"j{number}", {"peers": 1}, **fields)
    cluster.join(["new"], count)
    return cluster


def rebalancing_many_jobs(size):
    cluster = small_jobs(size)
    cluster.settle()
    costs = cluster.lines_to_rest("rebalance")
    assert (cluster.workers_on("new"), len(cluster.replica.operations.rebalancing)) == (size // 2, 0)
    return costs


def draining_many_jobs(size):
    cluster = small_jobs(size)
    cluster.settle()
    cluster.do("drain", node="old")
    # Closing the node, and finding that all its work has somewhere to go, each cost as much as it has jobs.
    while cluster.replica.operations.drains == (("old", False),):
        cluster.do("tick")
    costs = cluster.lines_to_rest("tick")
    assert cluster.workers_on("old") == 0
    return costs


def drains_that_lack_room(size):
    cluster = Cluster()
    cluster.join([f"n{number}" for number in range(size)], 1, tags=["ssd"])
    for number in range(size):
        cluster.submit(f"j{number}", {"peers": 1, "tags": ["ssd"]})
    cluster.join(["plain"], 999)
    for number in range(size):
        cluster.do("drain", node=f"n{number}")
    cluster.come_to_rest()
    return cluster.lines_to_rest("join", node="other", peers=1)


def failed_starts_of_many_jobs(size):
    cluster = small_jobs(size)
    slots = cluster.slots()
    cluster.do("claim", node="old", slots=list(map(report, slots)))
    reports = [report(slot, cluster.replica.offset, exit=1) for slot in slots]
    costs = cluster.lines_to_rest("release", node="old", slots=reports)[1:]
    assert cluster.workers_on("old") == 0
    return costs


def time_limits_that_end_together(size):
    cluster = small_jobs(size * 4, time_limit="1m")
    cluster.settle()
    costs = cluster.lines_to_rest("tick", time=60_000)
    assert not cluster.replica.schedule.jobs
    return costs


@pytest.mark.slow
@pytest.mark.parametrize(
    "case",
    [
        rebalancing_many_jobs,
        draining_many_jobs,
        drains_that_lack_room,
        failed_starts_of_many_jobs,
        time_limits_that_end_together,
    ],
)
def test_four_times_the_work_takes_more_entries_and_not_costlier_ones(case):
    small, large = case(40), case(160)
    assert max(large) < 2 * max(small) and len(large) > 2 * len(small)


def test_a_rollout_that_may_restart_thousands_at_once_does_so_over_several_entries():
    cluster = Cluster()
    cluster.join(["n1"], 2000)
    cluster.submit("job", {"peers": 2000}, max_unavailable=2000)
    cluster.settle()
    cluster.do("restart", job="job")
    assert cluster.replica.tallies["job"].ready > 500
    assert cluster.come_to_rest().tallies["job"].ready == 0


def test_a_drain_that_may_move_thousands_at_once_moves_them_in_batches():
    cluster = Cluster()
    cluster.join(["old"], 2000)
    cluster.submit("job", {"peers": 2000}, max_unavailable=2000)
    cluster.join(["new"], 2000)
    cluster.settle()
    cluster.do("drain", node="old")
    moved = [0, *(cluster.workers_on("new") for _ in cluster.ticks_to_rest())]
    assert moved[-1] == 2000 and {after - before for before, after in pairwise(moved)} <= {0, 100, 200}


def test_what_is_left_survives_a_snapshot_and_any_entry_goes_on_with_it():
    cluster, restored = small_jobs(20), Cluster()
    cluster.do("rebalance")
    restored.replica = decode_snapshot(encode_snapshot(cluster.replica))
    assert not restored.replica.at_rest
    while not cluster.replica.at_rest:
        for each in cluster, restored:
            each.do("uncordon", node="new")
    assert (restored.replica.digest, restored.workers_on("new")) == (cluster.replica.digest, 10)


def test_a_long_chore_holds_up_no_other():
    cluster = Cluster()
    cluster.join(["old"], 201)
    cluster.submit("large", {"peers": 200})
    cluster.submit("small", {"peers": 1})
    cluster.join(["new"], 201)
    cluster.do("rebalance")
    cluster.do("tick")
    assert list(cluster.replica.operations.rebalancing) == ["large"]


def test_chores_wait_while_the_engine_has_work_left(monkeypatch):
    cluster = small_jobs(2)
    monkeypatch.setattr("peerfold.scheduler.v2.budget.BUDGET", 1)
    for name in "abc":
        cluster.submit(name, {"peers": 1, "tags": ["ssd"]})
    cluster.come_to_rest()
    cluster.join(["fast"], 3, tags=["ssd"])
    cluster.do("drain", node="old")
    assert cluster.replica.schedule.round is not None and cluster.workers_on("old") == 2
    cluster.come_to_rest()
    assert cluster.workers_on("old") == 0


def serving(size, **own):
    cluster = Cluster()
    cluster.join([f"n{number}" for number in range(size // 50)], 50, resources={"cpu": 50})
    cluster.submit("job", {"peers": size, **own})
    cluster.settle()
    return cluster


@pytest.mark.parametrize("own", [{}, {"resources": {"cpu": 1}}], ids=str)
def test_a_slot_that_finishes_costs_the_same_however_large_its_job_and_however_many_have_finished(own):
    def cost(size):
        cluster = serving(size, **own)
        claims = cluster.replica.claims.items()
        ends = [{"node": holder.node, "slots": [report(slot, holder.token, exit=0)]} for slot, holder in claims]
        for end in ends[: size // 2]:
            cluster.do("release", **end)
        return cluster.lines("release", **ends[size // 2])

    assert cost(500) < 1.1 * cost(50)


def test_closing_a_node_costs_the_same_however_large_the_job_on_it():
    assert serving(1000).lines("cordon", node="n0") < 1.1 * serving(100).lines("cordon", node="n0")


def test_closing_a_node_costs_the_same_for_each_job_on_it():
    assert small_jobs(200).lines("cordon", node="old") < 11 * small_jobs(20).lines("cordon", node="old")


def test_rebalancing_a_job_with_a_large_budget_runs_no_cycle_for_each_worker():
    """Stopping and seating a worker takes some 100 lines, and a cycle over a thousand."""
    cluster = Cluster()
    cluster.join(["old"], 400)
    cluster.submit("job", {"peers": 400}, max_unavailable=400)
    cluster.join(["new"], 400)
    cluster.settle()
    assert sum(cluster.lines_to_rest("rebalance")) < 400 * cluster.workers_on("new") == 400 * 200
