"""What other settings, nodes or rules would have done: on written histories, and against really running them."""

import json
from contextlib import closing

import pytest
from hypothesis import given
from hypothesis import strategies as st

import peerfold
from peerfold.client.history import what_if
from peerfold.client.history.replay import last_replica
from peerfold.client.history.trim import trim
from peerfold.log.address import open_log
from peerfold.replica.language.commands import CONFIGURE
from peerfold.replica.rules import newest_rules
from peerfold.scheduler.model.task import Placement
from peerfold.strategies import command_sequences

from support import week
from support.cluster import cli
from support.scenario import task


def at(seconds, command, **fields):
    return {"command": command, "time": 1_900_000_000_000 + seconds * 1000, **fields}


def pool(peers, **settings):
    return [at(0, "configure", rules=2), at(0, "configure", **settings), at(0, "join", node="n1", peers=peers)]


def submit(seconds, name, peers=1, **fields):
    return at(seconds, "submit", job={"id": name, "tasks": [task(peers=peers)], **fields})


def claim(seconds, job, slot=0):
    return at(seconds, "claim", node="n1", slots=[{"job": job, "task": "t", "slot": slot}])


def release(seconds, job, slot=0, status=0):
    return at(seconds, "release", node="n1", slots=[{"job": job, "task": "t", "slot": slot, "exit": status}])


def with_tokens(history):
    """Each release gets the offset of its slot's last claim."""
    tokens = {}
    for offset, entry in enumerate(history):
        for report in entry.get("slots", ()):
            if entry["command"] == "claim":
                tokens[report["job"], report["slot"]] = offset
            else:
                report["token"] = tokens[report["job"], report["slot"]]
    return history


def compare(history, settings=None, **others):
    steps = list(peerfold.replay(with_tokens(history)))
    assert [step.rejected for step in steps if step.rejected] == []
    return what_if.compare(steps, CONFIGURE.read(settings or {}), **others)


def capped(peers, **more):
    return {"queues": [{"name": "root.default", "max": {"peers": peers}, **more}]}


def longest_wait(history, settings=None, **others):
    """In the what-if, in seconds. Nothing is to be refused."""
    found = compare(history, settings, **others)
    assert found["refused"] == []
    return found["what_if"]["longest_wait"] / 1000


def written(folder, commands):
    (path := folder / "history.jsonl").write_text("".join(json.dumps(each) + "\n" for each in commands))
    return path


# Against really running it.

NODES = 4


@pytest.fixture(scope="module")
def plans():
    return week.generate(seed=5, nodes=NODES, length=week.DAY // 4, load=1.1)


@pytest.fixture(scope="module")
def history(plans):
    return list(week.Run(plans, week.usual(NODES), lag=500).steps())


@pytest.mark.parametrize("name", week.variations(NODES))
def test_the_mean_wait_is_that_of_really_running_the_jobs_so(plans, history, name):
    setup, arguments = week.variations(NODES)[name]
    truth, found = week.Run(plans, setup, lag=500, seed=1).mean_wait(), what_if.compare(history, **arguments)
    assert found["what_if"]["mean_wait"] == pytest.approx(truth, rel=0.02)
    assert found["actual"]["mean_wait"] != pytest.approx(truth, rel=0.04), "this variation would show nothing"


@pytest.mark.slow
def test_so_it_is_with_arrays_and_dependencies(plans):
    """These nodes have no lag, so that chance does not decide which of them gets which item."""
    plans, (setup, arguments) = week.with_arrays_and_dependencies(plans, seed=1), week.variations(NODES)["a queue cap"]
    found = what_if.compare(week.Run(plans, week.usual(NODES)).steps(), **arguments)
    truth = week.Run(plans, setup)
    assert found["what_if"]["mean_wait"] == pytest.approx(truth.mean_wait(), abs=1)
    assert found["actual"]["mean_wait"] != pytest.approx(truth.mean_wait(), rel=0.04)


def test_with_no_change_it_is_the_history_itself(history):
    found = what_if.compare(history)
    assert (found["what_if"], found["refused"]) == (found["actual"], [])
    assert found["actual"]["mean_wait"] > week.MINUTE


def test_that_holds_from_any_snapshot_on_too(history):
    middle = len(history) // 3
    found = what_if.compare(history[middle:], start=history[middle - 1].replica)
    assert (found["what_if"], found["refused"]) == (found["actual"], [])
    assert history[middle - 1].replica.claims


@pytest.mark.slow
@given(command_sequences(max_size=40), st.integers(0, 20), st.booleans())
def test_any_history_can_be_run_again_from_anywhere_under_any_rules(commands, skipped, start_over):
    # Times may leap by centuries. Without the limit that `init` sets, each repeat of a reservation would be run.
    steps = list(peerfold.replay([{"command": "configure", "max_time_step": "10m"}, *commands]))
    start = last_replica(steps[:skipped])
    for rules in range(start.settings.rules, newest_rules() + 1):
        found = what_if.compare(steps[skipped:], CONFIGURE.read({"rules": rules}), start=start, start_over=start_over)
        assert [each for each in found["refused"] if "met a bug" in each["why"]] == []
        assert 0 <= found["what_if"]["mean_wait"] <= found["what_if"]["longest_wait"]


# How long jobs run.


@pytest.mark.parametrize(
    ("fields", "end"),
    [
        ({}, [at(30, "complete", job="b")]),
        ({}, [at(30, "kill", job="b")]),
        ({}, [release(30, "b")]),
        ({"max_restarts": 0}, [release(30, "b", status=1)]),
        ({"time_limit": "30s"}, [at(30, "tick")]),
        ({}, [release(15, "b", status=1), claim(16, "b"), release(30, "b")]),
    ],
    ids=["completed", "killed", "exited", "failed", "timed-out", "crashed-once"],
)
def test_a_job_keeps_its_run_time_however_it_ended_even_past_the_end_of_the_log(fields, end):
    jobs = [submit(0, "a"), submit(0, "b", **fields), submit(0, "c"), claim(0, "b")]
    history = [*pool(3), *jobs, at(10, "complete", job="a"), at(12, "complete", job="c"), *end]
    found = compare(history, capped(1))
    assert [found["what_if"][key] for key in ("longest_wait", "overrun", "still_waiting")] == [40_000, 22_000, 0]
    assert found["unknown_run_times"] == 0


def test_each_worker_gives_up_its_room_after_its_own_run_time():
    jobs = [submit(0, "a", 2), submit(0, "b", 2), claim(0, "b", 0), claim(0, "b", 1), at(10, "complete", job="a")]
    history = [*pool(5), *jobs, submit(11, "c"), release(15, "b", 1), release(50, "b", 0)]
    assert longest_wait(history, capped(2)) == 14


def test_a_slow_start_does_not_count_against_a_time_limit():
    jobs = [submit(0, "a", time_limit="10s"), submit(0, "b"), claim(5, "a"), release(14, "a")]
    assert longest_wait([*pool(2), *jobs], capped(1)) == 14


def test_a_job_that_was_killed_while_it_waited_ends_at_that_moment():
    history = [*pool(1), submit(0, "a"), submit(0, "b"), at(20, "kill", job="b"), at(40, "complete", job="a")]
    found = compare(history, add_nodes={"n1": 1})
    assert (found["what_if"]["utilisation"], found["unknown_run_times"]) == ({"peers": 0.75}, 1)


def test_a_service_keeps_its_room_and_a_job_behind_it_is_said_to_be_left_waiting():
    history = [*pool(2), submit(0, "service"), submit(5, "b"), at(10, "complete", job="b"), at(60, "tick")]
    found = compare(history, capped(1))
    assert [found["what_if"][key] for key in ("longest_wait", "still_waiting", "overrun")] == [55_000, 1, 0]


def test_a_wait_that_the_end_of_the_log_cuts_short_counts_until_then_on_both_sides():
    jobs = [submit(0, "a"), submit(0, "b"), submit(0, "too-wide", 9), at(10, "complete", job="a")]
    found = compare([*pool(2), *jobs, at(10, "complete", job="b")], capped(1))
    assert [found[side]["longest_wait"] for side in ("actual", "what_if")] == [10_000, 10_000]
    assert (found["what_if"]["still_waiting"], found["what_if"]["overrun"]) == (1, 10_000)


GUARANTEE = {"queues": [{"name": "root.owner", "guaranteed": {"peers": 1}}], "preemption_delay": "5s"}


@pytest.mark.parametrize(("start_over", "overrun"), [(False, 10_000), (True, 35_000)])
def test_a_job_that_would_have_been_preempted_goes_on_or_starts_over(start_over, overrun):
    nodes = [*pool(1, **GUARANTEE), at(0, "join", node="n2", peers=1)]
    jobs = [submit(0, "a"), submit(20, "b", queue="root.owner"), at(30, "complete", job="b")]
    found = compare([*nodes, *jobs, at(60, "complete", job="a")], remove_nodes=["n2"], start_over=start_over)
    assert (found["what_if"]["preemptions"], found["what_if"]["overrun"]) == (1, overrun)


@pytest.mark.parametrize(
    ("start_over", "fields", "end", "used"),
    [(False, {}, "complete", 60), (True, {}, "complete", 35), (True, {"time_limit": "60s"}, "tick", 60)],
)
def test_a_job_that_was_preempted_needs_all_its_runs_or_only_the_last(start_over, fields, end, used):
    jobs = [submit(0, "a", **fields), claim(0, "a"), submit(20, "b", queue="root.owner"), at(25, "tick")]
    resumed = [release(25, "a", status=None), at(35, "complete", job="b"), claim(35, "a")]
    last = at(70, "complete", job="a") if end == "complete" else at(70, "tick")
    found = compare([*pool(1, **GUARANTEE), *jobs, *resumed, last], add_nodes={"n1": 1}, start_over=start_over)
    assert found["what_if"]["utilisation"]["peers"] == pytest.approx((used + 10) / 140, abs=1e-4)


def test_a_job_starts_over_if_its_worker_is_moved_too():
    owner = at(20, "submit", job={"id": "b", "queue": "root.owner", "tasks": [task(peers=1, node="n1")]})
    jobs = [submit(0, "a"), at(1, "join", node="n2", peers=1), owner, at(60, "complete", job="a")]
    history = [*pool(1, **GUARANTEE), *jobs, at(100, "tick")]
    same, undisturbed = compare(history, start_over=True), compare(history, remove_nodes=["n1"], start_over=True)
    assert same["what_if"] == same["actual"] and same["actual"]["workers_moved"] == 1
    assert undisturbed["what_if"]["utilisation"]["peers"] == pytest.approx(40 / 99, abs=1e-4)


# Arrays, dependencies, schedules and admins.


def array(items, peers, **fields):
    return at(0, "submit", job={"id": "sweep", "tasks": [task(items=items, max_peers=peers)], **fields})


def one_after_another(*seconds, last_status=0):
    """The items of an array with one slot end at these times. Its node takes a second over each claim."""
    for began, ended in zip((0, *seconds), seconds, strict=False):
        yield claim(began + 1, "sweep")
        yield release(ended, "sweep", status=last_status if ended == seconds[-1] else 0)


@pytest.mark.parametrize(("status", "jobs_that_ran"), [(0, 2), (1, 1)], ids=["completed", "failed"])
def test_items_keep_their_run_times_and_an_array_ends_with_its_last_and_as_it_really_did(status, jobs_that_ran):
    jobs = [array(3, peers=3, max_restarts=0), submit(0, "report", depends_on=["sweep"])]
    history = [*pool(1), *jobs, *one_after_another(10, 30, 60, last_status=status), at(100, "tick")]
    found = compare(history, add_nodes={"n1": 1})
    # The third item follows the first, so the array is over after 40 seconds.
    used = 60 + (60 if jobs_that_ran == 2 else 0)
    assert (found["what_if"]["utilisation"], found["refused"]) == ({"peers": used / 200}, [])


def test_an_array_that_was_killed_keeps_the_run_time_of_the_whole():
    history = [*pool(1), array(9, peers=2), *one_after_another(10, 20), at(25, "kill", job="sweep"), at(50, "tick")]
    assert compare(history, add_nodes={"n1": 1})["what_if"]["utilisation"] == {"peers": 0.5}


def test_a_dependent_job_follows_its_own_dependency_and_waits_only_from_then():
    first = [submit(0, "other"), submit(0, "prepare"), at(10, "complete", job="prepare")]
    second = [submit(11, "prepare"), submit(11, "train", depends_on=["prepare"]), at(16, "complete", job="prepare")]
    ends = [at(20, "complete", job="other"), at(23, "complete", job="train")]
    found = compare([*pool(2), *first, *second, *ends], capped(1))
    assert [found["what_if"][key] for key in ("mean_wait", "overrun")] == [(20_000 + 19_000) // 4, 19_000]
    assert found["actual"]["mean_wait"] == 0


def test_a_scheduled_run_that_was_skipped_would_have_run_like_the_one_in_its_way():
    def due(seconds):
        return at(seconds, "due", job="nightly", revision=3, at=at(seconds, "tick")["time"])

    run = "nightly@2030-03-17T17:46:50Z"
    jobs = [submit(0, "nightly", schedule="@hourly"), submit(0, "other"), due(10), at(40, "complete", job="other")]
    history = [*pool(1), *jobs, due(45), at(50, "complete", job=run), at(100, "tick")]
    found = compare(history, add_nodes={"n1": 1})
    assert [found[side]["jobs"] for side in ("actual", "what_if")] == [2, 3]
    assert (found["what_if"]["utilisation"], found["unknown_run_times"]) == ({"peers": 0.3}, 0)


def test_admins_refuse_what_others_did_but_hinder_neither_the_settings_nor_the_ends_of_jobs():
    jobs = [submit(0, name) | {"user": "bo"} for name in "ab"]
    later = [at(1, "configure", half_life="1h", user="ada"), at(10, "complete", job="a", user="bo"), at(20, "tick")]
    first = pool(2, admins="ada", user="ada")
    steps = list(peerfold.replay([*first, *jobs, *later]))
    found = what_if.compare(steps[3:], CONFIGURE.read({"admins": " ops", **capped(1)}), start=steps[2].replica)
    assert ([each["offset"] for each in found["refused"]], found["what_if"]["longest_wait"]) == ([5], 10_000)


def test_a_max_time_limit_cuts_a_job_off_and_a_max_per_user_holds_one_back():
    queue = {"name": "root.default", "max_time_limit": "25s", "max_per_user": {"peers": 1}}
    jobs = [submit(0, "a"), submit(0, "b"), claim(0, "a")]
    assert longest_wait([*pool(2), *jobs, at(60, "tick")], {"queues": [queue]}) == 25


# Commands about jobs that are ahead or behind.


def test_a_name_that_is_used_again_while_its_last_job_is_behind_is_another_job():
    first = [submit(0, "a"), submit(0, "train"), at(10, "complete", job="a"), at(10, "complete", job="train")]
    second = [submit(11, "train"), at(12, "scale", job="train", task="t", peers=2), at(20, "complete", job="train")]
    found = compare([*pool(2), *first, *second], capped(1))
    assert [found["what_if"][key] for key in ("jobs", "still_waiting", "overrun")] == [3, 1, 0]


def test_an_update_of_a_job_that_would_have_ended_by_then_starts_no_other():
    jobs = [submit(0, "a"), submit(0, "b"), at(30, "complete", job="a"), submit(35, "b", priority=1)]
    found = compare([*pool(1), *jobs, at(36, "restart", job="b"), at(40, "complete", job="b")], add_nodes={"n1": 1})
    assert (found["what_if"]["jobs"], found["refused"]) == (2, [])


def test_a_rollback_names_the_same_revision_and_brings_back_a_job_that_had_failed():
    first, second = (submit(0, "a", peers, max_restarts=0) for peers in (1, 2))
    back = [at(0, "rollback", job="a", to=3), second, claim(0, "a"), release(10, "a", status=1)]
    found = compare([*pool(2), first, second, *back, at(10, "rollback", job="a"), at(20, "tick")], add_nodes={"n1": 1})
    assert (found["what_if"]["jobs"], found["what_if"]["utilisation"], found["refused"]) == (2, {"peers": 0.375}, [])


def test_a_drain_goes_through_its_budget_since_the_pretend_workers_become_ready():
    later = [claim(0, "service"), at(1, "join", node="n2", peers=3), at(2, "drain", node="n1"), at(9, "tick")]
    assert compare([*pool(3), submit(0, "service", 3), *later])["what_if"]["workers_moved"] == 3


def test_in_a_history_without_workers_none_is_made_up_to_stand_in_the_way_of_an_update():
    first = [at(0, "join", node="n1", peers=3), submit(0, "service", 3)]
    moved = at(2, "submit", job={"id": "service", "tasks": [task(peers=3, tags=["new"])]})
    assert compare([*first, at(1, "join", node="n2", peers=3, tags=["new"]), moved])["refused"] == []


def test_a_gap_between_entries_is_not_taken_for_a_leap_and_a_leap_is_not_waited():
    ticks = [at(seconds, "tick") for seconds in (5, 10, 15, 5000)]
    history = [*pool(2, max_time_step="5s"), submit(0, "a"), submit(0, "b"), *ticks, at(5001, "complete", job="a")]
    assert longest_wait(history, capped(1)) == 21


# What can differ.


def a_small_job_and_a_large_one(*first, **of_the_small):
    """If the nodes are packed, the second job finds a whole one. Otherwise it waits for ten seconds."""
    return [
        *first,
        *(at(0, "join", node=node, peers=2, resources={"cpu": 2}, rules=2) for node in ("n1", "n2")),
        at(0, "submit", job={"id": "small", "tasks": [task(peers=2, resources={"cpu": 1})], **of_the_small}),
        at(0, "submit", job={"id": "large", "tasks": [task(peers=1, resources={"cpu": 2})]}),
        at(10, "tick"),
    ]


@pytest.mark.parametrize(
    "first",
    [
        [at(0, "configure", rules=2)],
        [at(0, "upgrade", rules=2)],
        [at(0, "configure", rules=1), at(0, "upgrade", rules=2)],
    ],
    ids=["from-the-start", "upgraded-at-once", "upgraded-later"],
)
def test_it_has_the_rules_of_the_history_and_so_the_settings_that_they_bring(first):
    found = compare(a_small_job_and_a_large_one(*first), {"placement": "tightly-pack"})
    assert (found["actual"]["longest_wait"], found["what_if"]["longest_wait"], found["refused"]) == (10_000, 0, [])


def test_other_rules_bring_their_settings_and_a_placement_can_override_each_jobs_own():
    assert longest_wait(a_small_job_and_a_large_one(), {"rules": 2, "placement": "tightly-pack"}) == 0
    stubborn = a_small_job_and_a_large_one(placement="spread")
    assert longest_wait(stubborn, {"rules": 2, "placement": "tightly-pack"}) == 10
    assert longest_wait(stubborn, placement=Placement.TIGHTLY_PACK) == 0


def test_under_earlier_rules_what_needs_later_ones_is_refused():
    history = [*pool(1, placement="tightly-pack", **capped(1)), submit(0, "a", auto_revert=True), submit(0, "b")]
    found = compare(history, {"rules": 1})
    assert [(each["offset"], each["command"]) for each in found["refused"]] == [(1, "configure"), (3, "submit")]


def test_it_says_which_settings_the_history_never_had_the_rules_for_and_applies_the_others():
    history = [at(0, "join", node="n1", peers=2), at(0, "submit", job={"id": "job", "tasks": [task()]}), at(9, "tick")]
    found = compare(history, {"placement": "tightly-pack", **capped(1, preempt_within=True)})
    assert {each["why"].partition(": this field needs rules version 2")[0] for each in found["refused"]} == {
        "placement",
        "queues[0].preempt_within",
    }
    assert (found["actual"]["utilisation"], found["what_if"]["utilisation"]) == ({"peers": 1}, {"peers": 0.5})


def test_it_compares_use_waiting_and_moves():
    first = at(0, "submit", job={"id": "first", "tasks": [task(max_peers=4)]})
    history = [*pool(4, job_scheduler="balanced"), first, submit(10, "second", 2), at(30, "complete", job="first")]
    found = compare([*history, at(40, "tick")], {"job_scheduler": "greedy"})
    keys = "utilisation", "mean_wait", "longest_wait", "workers_moved"
    assert [found["actual"][key] for key in keys] == [{"peers": 0.875}, 0, 0, 2]
    assert [found["what_if"][key] for key in keys] == [{"peers": 0.875}, 10_000, 20_000, 0]


@pytest.mark.parametrize(("most", "used"), [(4, 0.75), (2, 0.375)])
def test_finished_slots_give_up_their_room_but_end_no_job_early(most, used):
    elastic = at(0, "submit", job={"id": "crawl", "tasks": [task()]})
    exits = [entry for slot in (0, 1) for entry in (claim(10, "crawl", slot), release(10, "crawl", slot))]
    found = compare([*pool(4), elastic, *exits, at(20, "tick")], capped(most))
    assert [found[side]["utilisation"]["peers"] for side in ("actual", "what_if")] == [0.75, used]
    assert (found["what_if"]["workers_moved"], found["refused"]) == (0, [])


# The command.

TWO_JOBS = [*pool(2), submit(0, "a"), submit(0, "b"), at(60, "complete", job="a"), at(60, "complete", job="b")]


def test_the_command_prints_both_sides_and_replay_still_takes_settings(tmp_path):
    log, other = written(tmp_path, TWO_JOBS), tmp_path / "other.json"
    other.write_text(json.dumps(capped(1)))
    shown = " ".join(cli("what-if", "--log", log, "--with", other, "--add-node", "n1=2", "--rules", 1).stdout.split())
    assert "peers in use 100.0% 16.7%" in shown and "longest wait 0ms 1m0s" in shown
    assert "would have gone on for 1m0s after the end of the log" in shown
    other.write_text('{"job_scheduler": "percentage"}')
    shown = cli("replay", log, "--with", other).stdout
    assert "submit at offset 3 would have been refused" in shown and "can't know" in shown


@pytest.mark.slow
def test_a_trimmed_log_is_taken_from_its_snapshot_on(cluster):
    worker = {"node": "n1", "process": "p"}
    cluster.append({"command": "join", "peers": 1, **worker}, {"command": "submit", "job": TWO_JOBS[3]["job"]})
    cluster.append({"command": "claim", "slots": claim(0, "a")["slots"], **worker})
    with closing(open_log(cluster.address)) as log:
        trim(log, cluster.folder / "archive")
    cluster.append({"command": "submit", "job": TWO_JOBS[4]["job"]})
    done = cluster.peerfold("what-if", "--add-node", "n1", "--json")
    assert [json.loads(done.stdout)[side]["still_waiting"] for side in ("actual", "what_if")] == [1, 0]
    assert "has been trimmed" in done.stderr


@pytest.mark.slow
def test_the_command_wants_to_be_told_what_is_to_differ(tmp_path):
    assert "say what is to differ" in cli("what-if", "--log", written(tmp_path, TWO_JOBS), status=2).stderr


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        ({"settings": {"rules": 9}}, "there is no rules version 9"),
        ({"settings": {"rules": 1}, "start": peerfold.verify(pool(1))}, "has to begin earlier"),
        ({"remove_nodes": ["n11"]}, "the history has no node n11; did you mean 'n1'"),
        ({"add_nodes": {"n1": 10**9}}, "a cluster has at most"),
    ],
)
def test_a_mistake_is_named(arguments, said):
    with pytest.raises(peerfold.Invalid, match=said):
        compare(TWO_JOBS, **arguments)
