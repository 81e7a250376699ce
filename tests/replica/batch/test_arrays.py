"""Arrays: each item runs until it succeeds, in slots that are shared fairly as items end."""

import pytest

from peerfold.replica.language.entry import Entry, pack
from peerfold.replica.reducer import apply
from peerfold.replica.slot import Slot
from peerfold.replica.snapshot.encoding import encode_snapshot

from support.batch import Pool
from support.fleet import exit_with, report
from support.lines import lines_run_by
from support.scenario import Scenario, task


def test_every_item_runs_once_and_at_most_max_peers_at_a_time():
    pool = Pool(8)
    pool.run("sweep", items=7, max_peers=3)
    assert list(pool.items("sweep")) == [0, 1, 2]
    assert pool.run_to_the_end("sweep") == list(range(7))
    assert pool.states("sweep") == ["completed"] and pool.progress("sweep")["succeeded"] == 7


def test_an_array_keeps_no_more_slots_than_it_has_items_left():
    pool = Pool(8)
    pool.run("sweep", items=3)
    assert pool.counts("sweep") == [3]
    pool.end_items("sweep", 0, 1)
    assert pool.peers("sweep") == {2: "n1/2"}


def test_a_slot_that_goes_on_to_its_next_item_moves_nobody():
    pool = Pool(2, 2)
    pool.run("sweep", items=10)
    step = exit_with(pool, 0, pool.items("sweep")[1])
    assert [type(change).__name__ for change in step.changes] == ["Released"]


def test_an_item_past_max_restarts_stops_no_other_and_is_named_at_the_end():
    pool = Pool(1)
    pool.run("sweep", items=6, max_restarts=1)
    assert pool.run_to_the_end("sweep", failing={1, 2, 4}) == [0, 1, 2, 3, 4, 5, 1, 2, 4]
    assert pool.job("sweep")["reason"] == "3 of the 6 items of t failed: 1-2,4"
    progress = pool.progress("sweep")
    assert (progress["succeeded"], progress["failed_items"], progress["unfinished_items"]) == (3, "1-2,4", "1-2,4")
    failure = {"item": 1, "status": 1, "ending": "exited with status 1", "node": "n1", "crashes": 2}
    assert progress["failures"][0] == failure


def test_an_item_that_succeeds_on_a_retry_leaves_no_record():
    pool = Pool(1)
    pool.run("sweep", items=2)
    pool.end_items("sweep", 0, status=1)
    assert pool.progress("sweep")["retrying"] == 1
    assert pool.run_to_the_end("sweep") == [1, 0]
    assert pool.states("sweep") == ["completed"] and not pool.replica.jobs["sweep"].arrays["t"].crashed


def test_only_the_chosen_items_run():
    pool = Pool(2)
    pool.submit("sweep", task(items=100, only_items="40-41, 7,41"))
    pool.settle()
    assert pool.run_to_the_end("sweep") == [7, 40, 41]


def test_too_many_crashed_items_end_the_job(monkeypatch):
    monkeypatch.setattr("peerfold.replica.limits.FAILING_ITEMS", 2)
    pool = Pool(1)
    pool.run("sweep", items=9)
    assert pool.run_to_the_end("sweep", failing=range(9)) == [0, 1, 2]
    assert pool.job("sweep")["reason"] == "over 2 items of t have crashed"
    assert pool.progress("sweep")["unfinished_items"] == "0-8"


def test_an_item_that_is_lost_with_its_node_is_next_with_a_higher_token_and_no_crash():
    pool = Pool(1, 1)
    pool.run("sweep", items=9, max_restarts=0)
    lost = pool.replica.claims[pool.items("sweep")[0]]
    pool.leave(lost.node)
    pool.end_items("sweep", 1)
    assert list(pool.items("sweep")) == [0] and pool.replica.claims[pool.items("sweep")[0]].token > lost.token
    assert pool.progress("sweep")["retrying"] == 0


def test_a_new_job_of_the_same_name_gets_no_item_while_one_of_the_old_may_run():
    pool = Pool(2)
    pool.run("sweep", items=9, max_peers=2)
    pool.end_items("sweep", 0)
    pool.do("kill", job="sweep")
    pool.submit("sweep", task(items=9))
    first, second = Slot("sweep", "t", 0), Slot("sweep", "t", 1)
    exit_with(pool, 0, first)
    assert "has no item" in pool.refusal("claim", node="n1", slots=[report(first)])
    exit_with(pool, 0, second)
    assert pool.progress("sweep")["succeeded"] == 0
    pool.settle()
    assert list(pool.items("sweep")) == [0, 1]


def test_a_node_gets_no_item_for_a_slot_that_is_anothers():
    pool = Pool(1, 1)
    pool.submit("sweep", task(items=9, max_peers=1))
    assert "has no item for n2" in pool.refusal("claim", node="n2", slots=[report(Slot("sweep", "t", 0))])


def test_fairness_comes_as_items_end_and_stops_none():
    pool = Pool(6)
    pool.run("first", items=99)
    pool.run("second", items=99)
    assert pool.sizes() == [6, 0]
    pool.end_items("first", *range(5))
    assert pool.sizes() == [3, 3]
    pool.end_items("second", 0, 1)
    assert pool.sizes() == [3, 3]


def test_an_array_takes_its_share_from_extras_and_no_more():
    pool = Pool(40)
    pool.run("elastic")
    pool.run("sweep", items=999)
    assert pool.sizes() == [20, 20]


def test_a_guarantee_stops_as_many_items_as_it_needs_and_they_run_again():
    pool = Pool(4, queues=[{"name": "root.team", "guaranteed": {"peers": 2}}])
    pool.run("sweep", items=6, max_restarts=0)
    pool.run("entitled", peers=2, queue="team")
    pool.wait(1)
    assert pool.sizes() == [2, 2] and pool.job("sweep")["preempted_by"] == "entitled"
    assert sorted(pool.run_to_the_end("sweep")) == list(range(6))


@pytest.mark.parametrize("resources", [None, {"gpu": 1}])
@pytest.mark.parametrize("size", [{}, {"items": 99}])
def test_a_job_grows_to_its_guarantee_at_the_cost_of_borrowed_items_and_no_further(size, resources):
    queues = [{"name": "root.team", "guaranteed": {"peers": 3}}, {"name": "root.other", "guaranteed": {"peers": 4}}]
    pool = Pool(5, 5, resources={"gpu": 5}, queues=queues)
    pool.run("sweep", items=99, queue="other", resources=resources)
    pool.run("entitled", queue="team", resources=resources, **size)
    pool.wait(1)
    assert pool.sizes() == [7, 3]
    pool.do("configure", queues=[queues[0] | {"guaranteed": {"peers": 9}}, queues[1]])
    assert pool.sizes() == [4, 6]


def test_items_keep_off_held_nodes_so_a_gang_gets_in():
    pool = Pool(2, 2, hold_after="0s")
    pool.run("sweep", items=99, time_limit="9h")
    pool.run("gang", peers=2)
    pool.end_items("sweep", *pool.items("sweep"))
    assert pool.sizes() == [2, 2]


@pytest.mark.parametrize("time_limit", [None, "1h"])
def test_an_array_is_repaired_in_the_entry_that_takes_a_held_node_away(time_limit):
    pool = Pool(1, 1, 1, hold_after="0s")
    pool.run("sweep", items=9, max_peers=1, time_limit=time_limit)
    pool.run("gang", peers=3)
    pool.leave("n1")
    assert pool.nodes("sweep") == {"n2": 1}


def test_a_job_that_has_lost_a_worker_gives_up_an_item_for_it():
    pool = Pool(1, 3)
    pool.submit("sweep", task("server", peers=2), task(items=9))
    pool.settle()
    pool.leave("n1")
    assert pool.counts("sweep") == [2, 1]


def test_a_drain_waits_for_the_items_that_run_and_starts_no_more_there():
    pool = Pool(2, 2)
    pool.run("sweep", items=99)
    there = [item for item, slot in pool.items("sweep").items() if pool.replica.claims[slot].node == "n1"]
    pool.do("drain", node="n1")
    pool.settle()
    assert pool.replica.to_dict()["nodes"]["n1"]["reason"] == "waiting for 2 items to end"
    pool.end_items("sweep", *there)
    assert pool.replica.to_dict()["nodes"]["n1"]["state"] == "drained" and pool.nodes("sweep") == {"n2": 2}


def test_an_update_reaches_the_next_items_and_disturbs_none_that_run():
    pool = Pool(4)
    pool.run("sweep", items=9, max_peers=2)
    claims = pool.replica.claims
    pool.run("sweep", items=9, max_peers=3, env={"V": "2"})
    assert all(pool.replica.claims[slot] == holder for slot, holder in claims.items())
    assert list(pool.items("sweep")) == [0, 1, 2] and pool.job("sweep")["rollout"] is None
    assert "can't change" in pool.refusal("submit", job={"id": "sweep", "tasks": [task(items=10)]})


def test_a_job_with_other_tasks_ends_with_its_last_item_or_slot():
    pool = Pool(4)
    pool.submit("sweep", task(items=2), task("other", peers=1))
    pool.settle()
    pool.end_items("sweep", 0, 1)
    assert pool.counts("sweep") == [0, 1]
    exit_with(pool, 0, Slot("sweep", "other", 0))
    assert pool.states("sweep") == ["completed"]


def test_a_million_items_cost_no_more_than_a_hundred():
    def cost(items):
        pool = Pool(8)
        pool.run("sweep", items=items)
        pool.end_items("sweep", *range(20))
        ended = [report(slot, holder.token, exit=0) for slot, holder in pool.replica.claims.items()]
        entry = Entry(pool.replica.offset + 1, 0, pack({"command": "release", "node": "n1", "slots": ended}))
        return lines_run_by(lambda: apply(pool.replica, entry)), len(encode_snapshot(pool.replica))

    (lines, size), (more_lines, larger_size) = cost(100), cost(1_000_000)
    assert more_lines <= lines and larger_size <= size + 16  # the numbers have more digits


@pytest.mark.parametrize(
    ("fields", "of_job", "problem"),
    [
        ({"items": 0}, {}, "items: must be at least 1"),
        ({"only_items": "3"}, {}, "set items"),
        ({"items": 3, "only_items": "1-3"}, {}, "there is no item 3"),
        ({"items": 9, "only_items": "4-2"}, {}, "runs backwards"),
        ({"items": 9, "only_items": "1;2"}, {}, "as in 3,17-20"),
        ({"items": 9, "min_peers": 2}, {}, "min_peers: can't be set in a task with items"),
        ({"items": 9, "on_exit": "restart"}, {}, "on_exit: can't be set"),
        ({"items": 9}, {"restart": "job"}, "run one by one"),
        ({"items": 9, "env": {"A": "${{t.address}}"}}, {}, "may have no slot 0"),
    ],
)
def test_an_array_that_makes_no_sense_is_refused(fields, of_job, problem):
    assert problem in Pool().refusal("submit", job={"id": "sweep", "tasks": [task(**fields)], **of_job})


def test_rules_1_refuse_items_with_the_advice_to_upgrade():
    assert "peerfold upgrade" in Scenario(rules=1).refusal("submit", job={"id": "sweep", "tasks": [task(items=9)]})
