"""Canaries, `auto_revert`, and going back to any of the last revisions."""

import pytest

from peerfold.client.lookup import about_revisions
from peerfold.reactions.duties import duties
from peerfold.reactions.messages import Identity
from peerfold.replica.invariants.checks import BrokenInvariant
from peerfold.replica.slot import Slot
from peerfold.replica.snapshot.decoding import decode_snapshot
from peerfold.replica.snapshot.encoding import encode_snapshot
from peerfold.scheduler.model.schedule import Move

from support.fleet import Fleet, catch_up, exit_with, report, run_failing
from support.scenario import Scenario, task

pytestmark = pytest.mark.rules(2)


def run_with_broken(fleet, rounds=12):
    """Every worker of the version `broken` crashes before it is ready."""

    def is_broken(slot, *_):
        return ("VERSION", "broken") in fleet.replica.jobs[slot.job].spec_of(slot).tasks[0].env

    run_failing(fleet, is_broken, rounds)


def history(fleet):
    return about_revisions(fleet.replica, "crawl")["revisions"]


def test_canaries_wait_for_as_long_as_it_takes_and_the_others_follow_on_promote():
    fleet = Fleet(nodes=3, peers=4, shards=6, canary=2)
    assert "no canary" in fleet.refusal("promote", job="crawl")
    fleet.deploy("v2")
    assert "crawl/t/1 is not ready" in fleet.refusal("promote", job="crawl")
    fleet.settle()
    fleet.wait(86_400_000)
    assert fleet.job("crawl")["awaits_promotion"] and fleet.versions() == ["v2"] * 2 + ["v1"] * 4
    assert "is at revision" in fleet.refusal("promote", job="crawl", if_version=1)
    fleet.do("promote", job="crawl")
    fleet.settle()
    assert (fleet.versions(), fleet.job("crawl")["rollout"], fleet.most_down) == (["v2"] * 6, None, 1)


@pytest.mark.parametrize(
    "meanwhile",
    [
        lambda fleet: fleet.crash(4),
        lambda fleet: fleet.leave(fleet.node_of(4)),
        lambda fleet: fleet.do("drain", node=fleet.node_of(4)),
        lambda fleet: fleet.do("restart", job="crawl"),
        lambda fleet: fleet.do("restart", job="crawl", task="t", slot=4),
        lambda fleet: fleet.do("scale", job="crawl", task="t", peers=5),
        lambda fleet: [fleet.leave("n1"), fleet.leave("n2"), fleet.join("n1", 4)],
    ],
    ids=["a crash", "a loss", "a drain", "a restart", "one slot's restart", "a scale", "the job stops"],
)
def test_nothing_but_promote_takes_another_slot_to_the_new_revision(meanwhile):
    fleet = Fleet(nodes=3, peers=4, shards=6, canary=1)
    fleet.deploy("v2")
    fleet.settle()
    meanwhile(fleet)
    fleet.settle()
    assert fleet.job("crawl")["awaits_promotion"] and fleet.versions()[:5] == ["v2"] + ["v1"] * 4


def test_a_fix_goes_to_the_same_canary_and_a_rollback_needs_no_promotion():
    fleet = Fleet(nodes=3, peers=4, shards=4, canary=1)
    for version in "v2", "v3":
        fleet.deploy(version)
        fleet.settle()
    assert fleet.versions() == ["v3", "v1", "v1", "v1"]
    fleet.do("promote", job="crawl")
    fleet.settle()
    fleet.do("rollback", job="crawl")
    fleet.settle()
    assert (fleet.versions(), fleet.job("crawl")["rollout"]) == (["v1"] * 4, None)


def test_a_scale_after_the_promotion_does_not_ask_for_another():
    fleet = Fleet(nodes=3, peers=4, shards=4, canary=1)
    fleet.deploy("v2")
    fleet.settle()
    fleet.do("promote", job="crawl")
    fleet.do("scale", job="crawl", task="t", peers=5)
    fleet.settle()
    assert (fleet.versions(), fleet.job("crawl")["rollout"]) == (["v2"] * 5, None)


def test_only_the_canary_moves_for_a_new_tag_however_large_the_budget_is():
    fleet = Fleet(nodes=1, peers=4, shards=4, canary=1, max_unavailable=4)
    fleet.join("new", 4, "ssd")
    fleet.deploy("v1", tags=["ssd"])
    fleet.settle()
    assert fleet.nodes("crawl") == {"new": 1, "n1": 3} and fleet.job("crawl")["awaits_promotion"]
    fleet.do("promote", job="crawl")
    fleet.settle()
    assert fleet.nodes("crawl") == {"new": 4}


@pytest.mark.parametrize(
    "fields",
    [{}, {"canary": 1}, {"update": "stop-all"}, {"update": "stop-all", "max_restarts": 0}, {"restart": "job"}],
    ids=str,
)
def test_a_rollout_that_halts_is_taken_back(fields):
    fleet = Fleet(nodes=3, peers=4, shards=4, auto_revert=True, **fields)
    fleet.do("submit", job=fleet.spec("broken"), user="ana")
    run_with_broken(fleet)
    job, last = fleet.job("crawl"), history(fleet)[-1]
    assert (job["state"], job["rollout"], job["unavailable"], fleet.versions()) == ("running", None, 0, ["v1"] * 4)
    assert (last["origin"], last["user"], last["reason"]) == ("auto-revert", "ana", job["reverted"])
    assert "exited with status 1" in job["reverted"]


@pytest.mark.parametrize("hangs", [True, False], ids=["it hangs", "it begins to crash while it waits"])
def test_a_canary_that_goes_wrong_is_taken_back(hangs):
    fleet = Fleet(nodes=1, peers=4, shards=4, auto_revert=True, canary=1)
    before = fleet.tokens()
    fleet.deploy("v2")
    if hangs:
        fleet.hang(0)
        fleet.wait(600_000)
    else:
        fleet.settle()
        for _ in range(3):
            fleet.crash(0)
    fleet.settle()
    assert fleet.versions() == ["v1"] * 4 and fleet.job("crawl")["reverted"]
    assert [slot for slot, token in fleet.tokens().items() if token != before[slot]] == [0]


def test_when_the_old_revision_fails_too_it_halts_and_does_not_go_to_and_fro():
    fleet = Fleet(nodes=1, peers=4, shards=4, auto_revert=True)
    fleet.deploy("v2")
    run_failing(fleet, lambda *_: True, rounds=20)
    assert [each["origin"] for each in history(fleet)] == ["submit", "submit", "auto-revert"]
    assert fleet.job("crawl")["rollout"]["halted"]


def test_a_revert_that_is_refused_leaves_the_rollout_halted_and_says_so():
    fleet = Fleet(nodes=1, peers=4, shards=4, auto_revert=True)
    fleet.deploy("broken", 2)
    fleet.submit("other", task(peers=2))
    run_with_broken(fleet, rounds=5)
    assert fleet.job("crawl")["rollout"]["halted"].endswith("auto_revert was refused (`peerfold rollback` says why)")
    assert "would stop job crawl" in fleet.refusal("rollback", job="crawl")


def test_any_of_the_last_ten_revisions_can_be_gone_back_to():
    fleet = Fleet(nodes=3, peers=8, shards=2)
    first, good = fleet.job("crawl")["revision"], fleet.deploy("v2").replica.offset
    fleet.settle()
    for peers in range(3, 13):
        fleet.do("scale", job="crawl", task="t", peers=peers, reason=f"to {peers}")
    kept = history(fleet)
    assert (len(kept), kept[0]["revision"], kept[-1]["reason"]) == (11, good, "to 12")
    assert kept[-1]["fields"] == [{"field": "tasks.t.peers", "from": 11, "to": 12}]
    assert f"has no revision {first}; it keeps {good}, " in fleet.refusal("rollback", job="crawl", to=first)
    assert "already" in fleet.refusal("rollback", job="crawl", to=kept[-1]["revision"])
    fleet.do("rollback", job="crawl", to=good)
    assert (fleet.versions(), history(fleet)[-1]["origin"]) == (["v2"] * 2, "rollback")


def test_a_failed_job_goes_back_to_any_revision_and_a_killed_one_keeps_only_its_last():
    fleet = Fleet(nodes=1, peers=4, shards=2, update="stop-all", max_restarts=0)
    first = fleet.job("crawl")["revision"]
    for version in "v2", "broken":
        fleet.deploy(version)
        run_with_broken(fleet)
    assert fleet.job("crawl")["state"] == "failed"
    fleet.do("rollback", job="crawl", to=first)
    assert (fleet.versions(), len(history(fleet))) == (["v1"] * 2, 4)
    fleet.do("kill", job="crawl")
    assert len(history(fleet)) == 1 and "has ended" in fleet.refusal("rollback", job="crawl", to=first)


def test_the_revision_from_before_an_upgrade_can_be_gone_back_to():
    fleet = Fleet(nodes=1, peers=4, shards=2, rules=1)
    first = fleet.job("crawl")["revision"]
    assert "run `peerfold upgrade` first" in fleet.refusal("rollback", job="crawl", to=first)
    fleet.do("upgrade", rules=2)
    fleet.deploy("v2")
    fleet.do("rollback", job="crawl", to=first)
    assert [each["origin"] for each in history(fleet)] == [None, "submit", "rollback"]


def test_a_rollout_begins_with_the_worker_whose_port_the_others_name():
    fleet = Fleet(nodes=1, peers=4, shards=1)
    fleet.submit("shop", task("app", peers=2), task("db", peers=1))
    fleet.settle()
    app = task("app", peers=2, env={"DB": "${{db.port.sql}}"})
    fleet.submit("shop", app, task("db", peers=1, ports=["sql"]))
    assert [slot for slot, holder in fleet.replica.claims.items() if holder.retired] == [Slot("shop", "db", 0)]


def test_replacing_a_worker_that_has_crashed_and_now_fails_its_check_costs_no_budget():
    fleet, failing = Fleet(nodes=1, peers=3, shards=3), Slot("crawl", "t", 2)
    fleet.crash(2)
    fleet.settle()
    fleet.deploy("v2")
    fleet.hang(0)
    fleet.time += 600_000  # so that the rollout takes a step in the same entry
    fleet.do("unready", node="n1", slots=[report(failing, fleet.tokens()[2], why="failed its check")])
    assert fleet.versions() == ["v2", "v1", "v2"]


def test_updating_a_worker_that_steps_aside_for_another_job_costs_no_budget():
    fleet = Fleet(nodes=1, peers=2, shards=2)
    fleet.crash(1)  # so that the rollout looks at it before its turn
    fleet.settle()
    fleet.deploy("v2")
    fleet.hang(0)
    fleet.do("join", node="spare", peers=1, rules=2)
    fleet.do("submit", job={"id": "pinned", "tasks": [task(peers=1, node="n1")]})
    assert fleet.replica.jobs["crawl"].peer_of(fleet.replica.schedule, Slot("crawl", "t", 1)).node == "spare"
    assert fleet.versions() == ["v2", "v2"]


def test_a_slot_that_an_update_takes_from_an_elastic_job_and_gives_back_costs_no_budget():
    cluster = Scenario()
    cluster.join("n1", 8, rules=2, resources={"cpu": 8})
    cluster.do("submit", job={"id": "other", "tasks": [task(max_peers=2, resources={"cpu": 4})]})
    cluster.do("submit", job={"id": "web", "tasks": [task(min_peers=3, max_peers=4)]})
    list(catch_up(cluster))
    # It has no claim to room for a fourth worker, so it shrinks. The room that its third then takes is enough for both.
    step = cluster.do("submit", job={"id": "web", "tasks": [task(min_peers=3, max_peers=4, resources={"cpu": 1})]})
    moves = [(each.slot, each.started) for each in step.changes if isinstance(each, Move) and each.job == "web"]
    assert moves == [(0, False), (1, False), (0, True), (1, True)]


@pytest.mark.parametrize("order", [("shrink", "deploy"), ("deploy", "shrink"), ("shrink",)], ids="-".join)
def test_a_slot_that_is_back_before_its_node_has_acted_keeps_no_worker_of_an_old_revision(order):
    def web(version):
        return {"id": "web", "tasks": [task(max_peers=2, env={"V": version})]}

    cluster, second = Scenario(), Slot("web", "t", 1)
    cluster.join("n1", 2, rules=2)
    cluster.do("submit", job=web("1"))
    list(catch_up(cluster))
    token = cluster.replica.claims[second].token
    for step in order:
        cluster.do("submit", job=web("2") if step == "deploy" else {"id": "brief", "tasks": [task(peers=1)]})
    cluster.do("kill", job="brief")
    list(catch_up(cluster))
    assert (cluster.replica.claims[second].token > token) == ("deploy" in order)


def test_the_invariants_catch_a_rollout_that_ignores_its_budget(monkeypatch):
    fleet = Fleet(nodes=1, peers=2, shards=2)
    monkeypatch.setattr("peerfold.replica.budget.Budget.allows", lambda *_: True)
    with pytest.raises(BrokenInvariant, match="crawl has 2 slots down, and allows 1"):
        fleet.deploy("v2")


def with_unplaced_shards():
    """Shards 0 to 3 run, and 4 and 5 have no peer."""
    fleet = Fleet(nodes=1, peers=4, shards=4, canary=1, max_unavailable=9)
    fleet.deploy("v1", 6, min_available=1)
    fleet.settle()
    return fleet


def programs_once_there_is_room(fleet):
    """What the new node is to run: the task, the version and the number of shards, by task and slot."""
    fleet.settle()
    fleet.join("new", 9, "ssd", resources={"cpu": 9})
    fleet.settle()
    assert fleet.job("crawl")["awaits_promotion"]
    machine = fleet.replica.schedule.fleet.host("new").machine
    found = duties(Identity(machine=machine, process="p", lease=1000, rules=2), fleet.replica)
    return {slot[1:]: (each.task.name, dict(each.task.env)["VERSION"], each.task.high) for slot, each in found.items()}


def test_an_unplaced_shard_keeps_its_revision_and_one_with_a_new_number_starts_at_the_new():
    fleet = with_unplaced_shards()
    fleet.deploy("v2", 7, min_available=1)
    expected = {("t", 4): ("t", "v1", 6), ("t", 5): ("t", "v1", 6), ("t", 6): ("t", "v2", 7)}
    assert programs_once_there_is_room(fleet) == expected


def test_an_unplaced_shard_of_a_new_task_runs_that_task():
    fleet = Fleet(nodes=1, peers=5, shards=4, canary=1, max_unavailable=9)
    job = fleet.spec("v2")
    job["tasks"].append(task("added", peers=2, min_available=1, env={"VERSION": "v2"}))
    fleet.do("submit", job=job)
    assert programs_once_there_is_room(fleet)["added", 1] == ("added", "v2", 2)


def test_a_shard_that_the_update_itself_makes_room_for_is_no_canary():
    fleet = Fleet(nodes=1, peers=4, shards=2, canary=1, max_unavailable=9)
    job = fleet.spec("v1", 4, min_available=1)
    fleet.do("submit", job=job | {"tasks": [*job["tasks"], task("dropped", peers=2)]})
    fleet.deploy("v2", 4, min_available=1)
    fleet.settle()
    assert fleet.versions() == ["v2", "v1", "v1", "v1"]


@pytest.mark.parametrize("needs", [{"resources": {"cpu": 1}}, {"tags": ["ssd"]}], ids=str)
def test_a_shard_that_is_placed_with_new_needs_runs_the_revision_that_has_them(needs):
    fleet = with_unplaced_shards()
    fleet.join("n2", 1, "ssd", resources={"cpu": 1})
    fleet.deploy("v2", min_available=1, **needs)
    programs = programs_once_there_is_room(fleet)
    assert programs["t", 5] == ("t", "v2", 6) and fleet.versions().count("v1") == 4


def waiting_with_a_canary():
    fleet = Fleet(nodes=2, peers=2, shards=4, canary=1)
    fleet.deploy("v2")
    fleet.settle()
    fleet.leave("n2")
    assert fleet.job("crawl")["state"] == "waiting"
    return fleet


def test_a_waiting_job_that_is_scaled_to_fit_comes_back_with_one_canary():
    fleet = waiting_with_a_canary()
    fleet.do("scale", job="crawl", task="t", peers=2)
    fleet.settle()
    assert fleet.versions() == ["v2", "v1"] and fleet.job("crawl")["awaits_promotion"]


def test_a_waiting_job_takes_no_new_code_until_its_canaries_are_rolled_back():
    fleet = waiting_with_a_canary()
    assert "use rollback first" in fleet.refusal("submit", job=fleet.spec("v3"))
    fleet.do("rollback", job="crawl")
    fleet.deploy("v3", 2)
    assert fleet.versions() == ["v3"] * 2


def test_a_canary_that_loses_its_peer_before_it_is_ready_has_proved_nothing():
    fleet = Fleet(nodes=4, peers=1, shards=4, canary=1, max_unavailable=2)
    fleet.deploy("v2", min_available=1)
    fleet.leave("n1")
    fleet.settle()
    assert "crawl/t/0 is not ready" in fleet.refusal("promote", job="crawl")
    fleet.wait(600_000)
    assert fleet.job("crawl")["rollout"]["halted"] == "the canary crawl/t/0 had no peer after 10m"


def test_a_rollout_whose_last_canary_has_left_with_its_node_awaits_promotion():
    cluster = Scenario()
    for node in "n1", "n2", "n3":
        cluster.join(node, 1)
    cluster.submit("agent", task(per_node=True), canary=2)
    list(catch_up(cluster))
    cluster.submit("agent", task(per_node=True, env={"VERSION": "v2"}), canary=2)
    cluster.leave("n2")
    list(catch_up(cluster))
    assert cluster.job("agent")["awaits_promotion"]


def test_a_canary_that_exits_before_it_is_ready_does_not_complete_its_job():
    fleet = Fleet(nodes=1, peers=3, shards=3, canary=1, auto_revert=True)
    fleet.deploy("v2", on_exit="complete-job")
    fleet.hang(0)
    exit_with(fleet, 0, Slot("crawl", "t", 0))
    fleet.settle()
    assert fleet.versions() == ["v1"] * 3 and "before it was ready" in fleet.job("crawl")["reverted"]


def test_a_crash_during_a_restart_means_the_same_after_a_snapshot():
    fleet = Fleet(nodes=1, peers=3, shards=3, auto_revert=True, max_restarts=0)
    fleet.deploy("v2")
    fleet.hang(2)
    fleet.do("restart", job="crawl")
    restored = Scenario(replica=decode_snapshot(encode_snapshot(fleet.replica)))
    for each in fleet, restored:
        exit_with(each, 1, Slot("crawl", "t", 1))
    assert restored.replica.digest == fleet.replica.digest and fleet.job("crawl")["state"] == "running"
