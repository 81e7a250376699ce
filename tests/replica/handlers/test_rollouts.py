"""Updating, scaling, restarting and rolling back a job that runs."""

import pytest

from peerfold.client.dry_run.rehearsal import rehearse
from peerfold.replica.language.commands import Submit
from peerfold.replica.language.job_spec import JOB

from support.fleet import Fleet, catch_up, shard
from support.scenario import Scenario, task


def small(**fields):
    return Fleet(nodes=3, peers=4, shards=6, **fields)


def test_an_unchanged_job_is_no_change_and_a_changed_one_rolls_out_in_place_within_its_budget():
    fleet = small(max_unavailable=2)
    before, version = fleet.tokens(), fleet.job("crawl")["version"]
    assert not fleet.deploy("v1").changes
    fleet.deploy("v2")
    assert (fleet.down(), fleet.versions()) == ([0, 1], ["v2"] * 2 + ["v1"] * 4)
    assert fleet.job("crawl")["rollout"] == {"behind": 4, "halted": None}
    fleet.settle()
    assert (fleet.most_down, fleet.moves, fleet.job("crawl")["version"]) == (2, [], version)
    assert all(token > before[slot] for slot, token in fleet.tokens().items())
    assert (fleet.versions(), fleet.job("crawl")["rollout"]) == (["v2"] * 6, None)


@pytest.mark.parametrize(
    "change", [{"priority": 5}, {"grace": "1m"}, {"max_unavailable": 3}, {"time_limit": "1h"}], ids=str
)
def test_a_change_that_workers_cannot_see_restarts_none(change):
    fleet = small()
    before = fleet.tokens()
    fleet.do("submit", job=fleet.spec("v1") | change)
    fleet.settle()
    assert fleet.tokens() == before


def test_a_worker_that_is_still_starting_is_waited_for_and_not_taken_to_be_down():
    fleet = Fleet(nodes=1, peers=4, shards=3)
    fleet.do("restart", job="crawl", task="t", slot=1)
    steps = catch_up(fleet)
    next(steps), next(steps)
    fleet.deploy("v2")
    assert fleet.versions() == ["v1"] * 3


@pytest.mark.parametrize("fields", [{}, {"max_restarts": 0}], ids=str)
def test_a_failing_rollout_halts_spares_the_rest_and_is_undone_by_a_rollback(fields):
    fleet = small(**fields)
    before = fleet.tokens()
    fleet.deploy("broken")
    for _ in range(3):
        fleet.crash(0, status=7)
    assert fleet.job("crawl")["state"] == "running"
    assert fleet.job("crawl")["rollout"]["halted"].endswith("exited with status 7")
    fleet.settle()
    fleet.leave(fleet.node_of(5))
    fleet.settle()
    assert fleet.versions() == ["broken"] + ["v1"] * 5, "a slot that moves stays at its revision"
    kept = fleet.tokens()
    fleet.do("rollback", job="crawl")
    fleet.settle()
    assert (fleet.versions(), fleet.job("crawl")["rollout"]) == (["v1"] * 6, None)
    assert [slot for slot in range(6) if fleet.tokens()[slot] != kept[slot]] == [0]
    assert kept[1] == before[1]


def test_a_rollout_whose_worker_never_becomes_ready_halts():
    fleet = small(ready_timeout="1m")
    fleet.deploy("v2")
    fleet.time += 60_000
    fleet.do("tick")
    assert fleet.job("crawl")["rollout"] == {"behind": 5, "halted": "crawl/t/0 was not ready after 1m"}
    fleet.do("restart", job="crawl")
    fleet.settle()
    assert fleet.versions() == ["v2"] * 6


def test_an_update_in_mid_rollout_keeps_the_revision_to_go_back_to():
    fleet = small()
    fleet.deploy("v2")
    steps = catch_up(fleet)
    while fleet.versions().count("v2") < 3:
        next(steps)
    fleet.deploy("v3")
    assert set(fleet.versions()) == {"v1", "v2", "v3"}
    fleet.do("rollback", job="crawl")
    fleet.settle()
    assert (fleet.versions(), fleet.most_down) == (["v1"] * 6, 1)
    has_a_history = len(fleet.replica.jobs["crawl"].revisions) > 1
    assert ("give --to" if has_a_history else "no earlier revision") in fleet.refusal("rollback", job="crawl")


def test_if_version_guards_against_a_change_since():
    fleet = small()
    seen = fleet.job("crawl")["revision"]
    fleet.do("submit", job=fleet.spec("mine"), if_version=seen)
    now = fleet.job("crawl")["revision"]
    assert "there is a job crawl already" in fleet.refusal("submit", job=fleet.spec("theirs"), if_version=0)
    for stale in seen, 10**6:
        assert fleet.refusal("submit", job=fleet.spec("theirs"), if_version=stale).endswith(
            f"revision {now}, not {stale}"
        )
    assert "neither runs nor waits" in fleet.refusal("submit", job=fleet.spec("v1") | {"id": "new"}, if_version=now)


def test_scaling_leaves_the_other_slots_alone_and_is_refused_if_it_would_stop_the_job():
    fleet = small()
    before = fleet.tokens()
    fleet.do("scale", job="crawl", task="t", peers=9)
    fleet.settle()
    assert list(fleet.tokens()) == list(range(9))
    fleet.do("scale", job="crawl", task="t", peers=4)
    fleet.settle()
    assert fleet.tokens() == {slot: before[slot] for slot in range(4)}
    refusal = fleet.refusal("scale", job="crawl", task="t", peers=13)
    assert refusal == "the update would stop job crawl: needs 13 peers; 12 available of 12"
    assert "did you mean 't'?" in fleet.refusal("scale", job="crawl", task="tt", peers=2)


def test_new_code_and_more_shards_in_one_update_end_with_exactly_those_and_the_plan_warns():
    fleet = Fleet(max_unavailable=8)
    plan = rehearse(fleet.replica, Submit(job=JOB.read(fleet.spec("v2", 70))))
    assert [[each["slot"] for each in plan[verb]] for verb in ("stop", "start", "restart")] == [
        [],
        [*range(64, 70)],
        [*range(64)],
    ]
    assert plan["warnings"][0].startswith("crawl/t goes from 64 to 70 slots, so keys that depend on the size remap")
    fleet.deploy("v2", 70)
    sizes = [fleet.replica.jobs["crawl"].spec_of(shard(slot)).tasks[0].low for slot in range(70)]
    assert set(zip(fleet.versions(), sizes, strict=True)) == {("v1", 64), ("v2", 70)}
    fleet.settle()
    assert (list(fleet.tokens()), set(fleet.versions()), fleet.most_down) == (list(range(70)), {"v2"}, 8)


def test_stop_all_restarts_every_worker_at_once_even_for_a_new_size():
    fleet = small(update="stop-all")
    fleet.do("scale", job="crawl", task="t", peers=7)
    assert fleet.down() == list(range(7))


def test_restart_takes_one_slot_at_once_or_the_job_within_its_budget():
    fleet = small()
    before = fleet.tokens()
    fleet.do("restart", job="crawl", task="t", slot=4)
    fleet.settle()
    assert [slot for slot, token in fleet.tokens().items() if token != before[slot]] == [4]
    before = fleet.tokens()
    fleet.do("restart", job="crawl")
    fleet.settle()
    assert (fleet.most_down, before.items() & fleet.tokens().items()) == (1, set())
    assert "there is no slot crawl/t/6" in fleet.refusal("restart", job="crawl", task="t", slot=6)


@pytest.mark.rules(1)
def test_new_resources_roll_in_place_if_they_fit_and_otherwise_need_consent_to_move():
    fleet = Fleet(nodes=0, shards=2)
    fleet.join("small", 2, resources={"cpu": 4})
    fleet.settle()
    fleet.join("large", 2, resources={"cpu": 16})
    fleet.deploy("v1", resources={"cpu": 2})
    assert (fleet.down(), fleet.nodes("crawl")) == ([0], {"small": 2})
    fleet.settle()
    hungry = fleet.spec("v1", resources={"cpu": 8})
    assert "2 workers of crawl would have to move at once" in fleet.refusal("submit", job=hungry)
    fleet.do("submit", job=hungry | {"max_unavailable": 2})
    assert fleet.nodes("crawl") == {"large": 2}


def test_tasks_come_and_go_without_disturbing_those_that_stay():
    cluster = Scenario()
    cluster.join("n1", 6)
    cluster.submit("job", task("old", peers=2), task("kept", peers=2))
    kept = cluster.peers("job", "kept")
    cluster.submit("job", task("kept", peers=2), task("new", peers=3))
    assert (cluster.peers("job", "kept"), cluster.counts("job")) == (kept, [2, 3])


def test_a_new_priority_leaves_the_devices_where_they_are():
    cluster = Scenario()
    cluster.join("g1", 8, resources={"gpu": 8})
    cluster.submit("filler", task(peers=1, resources={"gpu": 2}))
    cluster.submit("x", gang := task(peers=1, resources={"gpu": 4}))
    cluster.do("kill", job="filler")
    cluster.submit("x", gang, priority=5)
    cluster.submit("y", gang)
    assert [cluster.job(name)["tasks"]["t"][0]["gpus"] for name in "xy"] == [[2, 3, 4, 5], [0, 1, 6, 7]]


def test_what_cannot_change_under_a_running_job_is_refused():
    cluster = Scenario()
    cluster.join("n1", 8)
    cluster.submit("immovable", task(peers=2, flux="kill"))
    assert "flux is kill, so its tasks' sizes" in cluster.refusal("scale", job="immovable", task="t", peers=3)
    cluster.submit("immovable", task(peers=2, flux="kill", env={"A": "b"}))
    assert cluster.job("immovable")["state"] == "running"


@pytest.mark.rules(1)
def test_workers_that_an_update_makes_step_aside_count_against_the_budget():
    cluster = Scenario()
    cluster.join("fast", 1, "ssd")
    cluster.join("plain", 1, "hdd")
    cluster.submit("pair", "[1,1]hdd,[1,1]")
    list(catch_up(cluster))
    swapped = {"id": "pair", "tasks": [task("t0", peers=1, tags=["ssd"]), task("t1", peers=1)]}
    assert "2 workers of pair would have to move at once" in cluster.refusal("submit", job=swapped)


def test_finished_slots_that_were_scaled_away_neither_widen_the_budget_nor_come_back_finished():
    fleet = small()
    for number in 3, 4, 5:
        fleet.crash(number, status=0)
    fleet.do("scale", job="crawl", task="t", peers=3)
    fleet.deploy("v2")
    assert fleet.down() == [0]
    fleet.do("scale", job="crawl", task="t", peers=6)
    fleet.settle()
    assert sorted(fleet.tokens()) == list(range(6))


def test_a_version_that_exits_0_at_once_halts_its_rollout_and_a_rollback_runs_that_slot_again():
    fleet = small()
    fleet.deploy("v2")
    fleet.crash(0, status=0)
    fleet.settle()
    assert fleet.job("crawl")["rollout"] == {
        "behind": 5,
        "halted": "crawl/t/0 exited with status 0 before it was ready",
    }
    fleet.do("rollback", job="crawl")
    fleet.settle()
    assert (fleet.versions(), len(fleet.tokens())) == (["v1"] * 6, 6)


def test_an_update_to_a_resource_that_no_node_has_is_refused():
    fleet = small()
    assert "fits no node" in fleet.refusal("submit", job=fleet.spec("v2", resources={"fpga": 1}))


def halted(**fields):
    fleet = Fleet(nodes=3, peers=2, shards=6, **fields)
    fleet.deploy("v2")
    for _ in range(3):
        fleet.crash(0)
    assert fleet.job("crawl")["rollout"]["halted"]
    return fleet


def test_a_fix_that_comes_while_the_job_waits_reaches_every_slot():
    fleet = halted()
    fleet.leave("n3")
    fleet.deploy("v3")
    fleet.join("n3", 2)
    assert (fleet.versions(), fleet.job("crawl")["rollout"]) == (["v3"] * 6, None)


def test_the_crashes_of_a_version_that_was_rolled_back_do_not_count_against_the_old_one():
    fleet = halted(max_restarts=2)
    fleet.do("rollback", job="crawl")
    fleet.settle()
    fleet.crash(0)
    assert (fleet.job("crawl")["state"], fleet.job("crawl")["exits"][0]["crashes"]) == ("running", 1)


def test_a_rollback_goes_to_the_last_revision_that_was_fully_rolled_out():
    fleet = Fleet(nodes=2, peers=2, shards=4)
    fleet.deploy("v2")
    fleet.settle()
    fleet.do("restart", job="crawl")
    fleet.deploy("v3")
    fleet.settle()
    fleet.do("rollback", job="crawl")
    fleet.settle()
    assert fleet.versions() == ["v2"] * 4


def test_a_halted_rollout_that_had_reached_every_slot_ends_once_they_are_ready():
    fleet = Fleet(nodes=2, peers=2, shards=4, update="stop-all")
    fleet.deploy("v2")
    fleet.time += 601_000
    fleet.do("tick")
    assert "not ready after 10m" in fleet.job("crawl")["rollout"]["halted"]
    fleet.settle()
    assert fleet.job("crawl")["rollout"] is None


def test_a_slow_drain_does_not_halt_the_rollout_that_waits_behind_it():
    fleet = Fleet(nodes=3, peers=8, shards=16)
    fleet.do("drain", node="n1")
    fleet.deploy("v2")
    for step in catch_up(fleet):
        fleet.time += 120_000 * (step.command.name == "claim")
    assert (fleet.versions(), fleet.job("crawl")["rollout"]) == (["v2"] * 16, None)


def test_nothing_is_kept_of_tasks_that_are_gone():
    fleet = Fleet(nodes=1, peers=4, shards=2, update="stop-all")
    for number in range(5):
        fleet.submit("crawl", task(f"t{number}", peers=2), update="stop-all")
        fleet.settle()
    assert {slot.task for slot in fleet.replica.jobs["crawl"].last_runs} == {"t3"}


def test_a_rollout_passes_over_slots_that_have_been_given_up_meanwhile():
    fleet = Scenario()
    fleet.join("n1", 4)
    fleet.submit("job", task(env={"V": "1"}))
    list(catch_up(fleet))
    fleet.submit("job", task(env={"V": "2"}))
    fleet.submit("other", task(peers=2))
    told = [change for step in catch_up(fleet) for change in step.to_dict()["changes"]]
    assert [change["slot"] for change in told if change["kind"] == "retired"] == ["job/t/1"]
