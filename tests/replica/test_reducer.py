import pytest
from attrs import evolve

from peerfold.replica import limits
from peerfold.replica.changes import Claimed, Released
from peerfold.replica.language.entry import Entry, pack
from peerfold.replica.reducer import apply
from peerfold.replica.rules import RULES, UnsupportedRules
from peerfold.replica.short_ids import Channel
from peerfold.replica.slot import Slot
from peerfold.replica.snapshot.decoding import decode_snapshot
from peerfold.replica.snapshot.encoding import encode_snapshot
from peerfold.replica.state import Replica

from support.scenario import Scenario, task

SLOT = {"job": "job", "task": "t", "slot": 0}


def two_nodes(rules):
    cluster = Scenario(rules=rules)
    for node in "n1", "n2":
        cluster.join(node, 2, process=node, lease="5s", rules=rules)
    return cluster


@pytest.fixture(params=RULES)
def cluster(request):
    return two_nodes(request.param)


def claim(cluster, node="n1", **slot):
    return cluster.do("claim", node=node, process=node, slots=[SLOT | slot]).replica.offset


def release(cluster, token, **report):
    return cluster.attempt("release", node="n1", process="n1", slots=[SLOT | {"token": token} | report])


def beat(number, node="n1", process="n1"):
    return {"node": node, "process": process, "beat": number, "offset": 0, "digest": "any"}


def test_a_claim_is_accepted_whenever_nobody_holds_the_slot_whatever_the_allocation(cluster):
    token = claim(cluster)
    assert cluster.refusal("claim", node="n2", process="n2", slots=[SLOT]) == "job/t/0 is held by n1"
    step = cluster.do("claim", node="n2", process="n2", slots=[SLOT, SLOT | {"slot": 1}])
    assert step.changes == [Claimed(Slot("job", "t", 1), "n2", token + 2)]


def test_a_late_release_does_not_end_a_newer_claim(cluster):
    first = claim(cluster)
    release(cluster, first)
    second = claim(cluster)
    assert release(cluster, first).rejected == f"n1 does not hold job/t/0 with token {first}"
    assert cluster.replica.claims[Slot("job", "t", 0)].token == second


def test_claims_outlive_their_job_and_an_old_workers_exit_does_not_count_for_a_new_job(cluster):
    cluster.submit("job", task(peers=1))
    token = claim(cluster)
    cluster.do("kill", job="job")
    cluster.submit("job", task(peers=1))
    assert "held by n1" in cluster.refusal("claim", node="n2", process="n2", slots=[SLOT])
    release(cluster, token, exit=0)
    assert cluster.job("job")["state"] == "running"


def test_only_the_process_that_joined_speaks_for_a_node(cluster):
    for command, fields in ("heartbeat", beat(1)), ("leave", {}), ("claim", {"slots": [SLOT]}):
        assert "another process" in cluster.refusal(command, **fields | {"node": "n1", "process": "impostor"})
    assert "another process" in cluster.refusal("leave", node="n1")


def test_an_eviction_must_name_the_last_heartbeat_and_ends_the_claims(cluster):
    token = claim(cluster)
    last = cluster.do("heartbeat", **beat(2)).replica.offset
    assert "a later heartbeat" in cluster.refusal("heartbeat", **beat(1))
    assert "is at offset 3, not 0" in cluster.refusal("evict", node="n1", heartbeat=0)
    assert Released(Slot("job", "t", 0), "n1", token) in cluster.do("evict", node="n1", heartbeat=last).changes
    assert cluster.refusal("heartbeat", **beat(3)) == "node n1 is not a member"


def test_a_node_without_a_lease_never_times_out():
    cluster = Scenario()
    cluster.join("n1", 1)
    assert "never times out" in cluster.refusal("evict", node="n1", heartbeat=0)


def test_a_job_completes_once_every_slot_has_exited_0(cluster):
    cluster.submit("job", task(peers=2))
    release(cluster, claim(cluster), exit=0)
    release(cluster, claim(cluster, slot=1), slot=1)
    assert cluster.job("job")["state"] == "running", "a worker that its node stopped has not finished"
    release(cluster, claim(cluster, slot=1), slot=1, exit=0)
    assert cluster.job("job")["state"] == "completed"


def test_under_rules_1_a_job_that_shrinks_to_its_finished_slots_completes():
    cluster = two_nodes(rules=1)
    cluster.submit("job", task())
    release(cluster, claim(cluster), exit=0)
    cluster.submit("rival", task(min_peers=3))
    assert (cluster.job("job")["state"], cluster.sizes()) == ("completed", [4])


def test_a_healthy_run_resets_the_back_off_but_not_the_count_of_crashes(cluster):
    cluster.submit("job", task(peers=1))
    for ran in 5, 5, limits.HEALTHY_RUN_MS, 5:
        release(cluster, claim(cluster), exit=1, ran=ran)
    release(cluster, claim(cluster), lapsed=True)
    exits = cluster.replica.jobs["job"].exits[Slot("job", "t", 0)]
    assert (exits.crashes, exits.streak) == (4, 2)


@pytest.mark.parametrize("ending", [{"exit": -9}, {"lapsed": True}])
def test_losing_a_worker_alone_kills_a_job_whose_flux_is_kill(cluster, ending):
    cluster.submit("job", task(peers=2, flux="kill"))
    release(cluster, claim(cluster), **ending)
    assert cluster.job("job")["state"] == "killed"


def test_a_command_counts_once_even_if_it_was_rejected(cluster):
    assert cluster.refusal("kill", job="job", id="once") == "there is no job job"
    cluster.submit("job", task())
    assert cluster.refusal("kill", job="job", id="once") == "a repeat of the command at offset 2"


def test_a_command_expires_before_its_id_is_forgotten(monkeypatch):
    monkeypatch.setattr(limits, "ID_WINDOW", 8)
    cluster = Scenario()
    for _ in range(7):
        cluster.do("tick")
    cluster.do("tick", id="slow", seen=7)
    reasons = {cluster.refusal("tick", id="slow", seen=7).split(" at ")[0] for _ in range(40)}
    assert reasons == {"a repeat of the command", "the command has expired: it was sent"}


def test_the_replica_stays_bounded(monkeypatch):
    monkeypatch.setattr(limits, "ID_WINDOW", 16)
    monkeypatch.setattr(limits, "ENDED_JOBS", 4)
    cluster, sizes = Scenario(), []
    for i in range(100, 260):
        cluster.join(f"n{i}", 2, f"tag{i}", zone=f"z{i}", resources={f"r{i}": 1}, process="p", id=f"join{i}")
        cluster.submit(f"j{i}", task(tags=[f"tag{i}"]))
        cluster.do("claim", node=f"n{i}", process="p", slots=[SLOT | {"job": f"j{i}"}])
        cluster.do("kill", job=f"j{i}", id=f"kill{i}")
        cluster.leave(f"n{i}", process="p")
        sizes.append(len(encode_snapshot(cluster.replica)))
    fleet = cluster.replica.schedule.fleet
    assert max(sizes[-40:]) <= max(sizes[80:120]) + 8, "offsets take a few more bytes as they grow"
    assert list(cluster.replica.jobs) == ["j256", "j257", "j258", "j259"]
    assert not any([fleet.tagged, fleet.zones, fleet.total, fleet.floating_seated, cluster.replica.claims_by_node])


def test_leaps_of_the_logs_clock_count_for_no_more_than_the_logged_maximum():
    cluster = Scenario()
    cluster.do("configure", max_time_step="10s")
    clocks = []
    for cluster.time in 1000, 10**12, 2000, 2500:
        clocks.append(cluster.do("tick").replica.clock)
    assert (clocks, cluster.replica.time) == ([1000, 11_000, 11_000, 11_500], 2500)


def test_the_digest_follows_changes_and_nothing_else(cluster):
    digest = cluster.replica.digest
    cluster.do("heartbeat", **beat(1))
    cluster.refusal("kill", job="nobody")
    assert cluster.replica.digest == digest
    twins = [Scenario(replica=cluster.replica) for _ in range(3)]
    for twin, argument in zip(twins, "aab", strict=True):
        twin.submit("job", task(command=["echo", argument]))
    assert digest != twins[0].replica.digest == twins[1].replica.digest != twins[2].replica.digest


def test_an_oversized_entry_is_rejected_unread(cluster):
    assert "over the limit of 524,288" in cluster.append(bytes(limits.ENTRY_BYTES + 1)).rejected


def test_a_bug_in_scheduling_keeps_the_commands_effect_and_is_made_up_for_later(cluster, monkeypatch):
    cluster.join("spare", 2)
    cluster.submit("job", task(peers=3))
    with monkeypatch.context() as patch:
        patch.setattr(f"peerfold.scheduler.v{cluster.replica.settings.rules}.cycle.seat_everyone", lambda draft: 1 // 0)
        step = apply(cluster.replica, Entry(4, 0, pack({"command": "leave", "node": "n1", "process": "n1"})))
    view = step.replica.to_dict()
    assert step.fault.startswith("ZeroDivisionError")
    assert (list(view["nodes"]), len(view["jobs"]["job"]["tasks"]["t"]), view["scheduling_failed"]) == (
        ["n2", "spare"],
        2,
        True,
    )
    cluster.replica = decode_snapshot(encode_snapshot(step.replica))
    cluster.submit("other", task(peers=9))
    assert (cluster.counts("job"), cluster.replica.to_dict()["scheduling_failed"]) == ([3], False)


def test_rules_change_only_by_an_upgrade_that_every_node_supports(cluster):
    following, unknown = cluster.replica.settings.rules + 1, max(RULES) + 1
    assert "only `upgrade`" in cluster.refusal("configure", rules=following)
    assert "not supported by n1, n2" in cluster.refusal("upgrade", rules=following)
    with pytest.raises(UnsupportedRules, match=f"rules version {unknown} at offset 0"):
        apply(Replica(), Entry(0, 0, pack({"command": "configure", "rules": unknown})))
    with pytest.raises(UnsupportedRules):
        decode_snapshot(
            encode_snapshot(evolve(cluster.replica, settings=evolve(cluster.replica.settings, rules=unknown)))
        )


def test_short_ids_are_dense_and_lead_both_ways_across_gaps():
    cluster = Scenario()
    for number in range(8):
        cluster.join(f"n{number}", 1)
    cluster.submit(
        "job",
        task("read", peers=2),
        task("count", after=["read"], group_by="word"),
        task("write", after=["count"], peers=1),
    )
    cluster.leave(cluster.peers("job", "count")[1].partition("/")[0])
    live = sorted(cluster.peers("job", "count"))
    channels = [
        Channel(None, "read", None),
        *(Channel(("read", sender), "count", slot) for sender in (0, 1) for slot in live),
        *(Channel(("count", sender), "write", None) for sender in live),
    ]
    ids = cluster.replica.jobs["job"].short_ids
    assert live == [0, 2, 3, 4]
    assert [ids.channel_of(i) for i in range(len(ids))] == channels
    assert [ids.id_of(channel) for channel in channels] == list(range(len(channels)))
    for missing in Channel(("read", 0), "count", 1), Channel(("read", 0), "write", None), Channel(None, "read", 0):
        with pytest.raises(KeyError):
            ids.id_of(missing)
    cluster.join("late", 1, "own")
    ids = cluster.replica.jobs["job"].short_ids
    cluster.submit("other", task(peers=99))
    assert cluster.replica.jobs["job"].short_ids is ids
