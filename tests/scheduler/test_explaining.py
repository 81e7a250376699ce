"""A reason names what is really short, and says whose amounts it gives."""

import pytest

from peerfold.replica.rules import reasons_of

from support.scenario import Scenario, task


def with_a_max_of(gpus):
    cluster = Scenario()
    cluster.do("configure", queues=[{"name": "root.a", "max": {"gpu": gpus}}])
    cluster.join("n1", 32, resources={"gpu": 16})
    return cluster


def why_not_larger(cluster, job):
    return reasons_of(cluster.replica).why_not_larger(job)


@pytest.mark.parametrize(
    ("tasks", "task_scheduler", "reason"),
    [
        ("a", "balanced", "has 4 workers, but one more worker needs 1 gpu"),
        ("abcd", "colocated", "has 1 worker, but one more colocated set of 4 workers needs 4 gpu"),
    ],
)
def test_a_max_is_set_against_what_the_job_would_grow_by(tasks, task_scheduler, reason):
    cluster = with_a_max_of(4)
    elastic = [task(name, min_peers=1, resources={"gpu": 1}) for name in tasks]
    cluster.submit("job", *elastic, queue="root.a", task_scheduler=task_scheduler)
    assert why_not_larger(cluster, "job")["a"] == f"{reason}, and root.a uses 4 of its max of 4"


def test_a_sum_over_a_minimum_says_so():
    cluster = with_a_max_of(3)
    cluster.submit("job", task(peers=4, resources={"gpu": 1}), queue="root.a")
    assert cluster.job("job")["reason"] == (
        "too large for its queue: needs 4 gpu for its 4 workers, and root.a uses 0 of its max of 3"
    )


def test_a_colocated_task_is_kept_small_by_the_others():
    cluster = with_a_max_of(4)
    cluster.submit("job", "[2,2],[1,5]", task_scheduler="colocated")
    assert why_not_larger(cluster, "job") == {
        "t0": "has 2 workers, its maximum",
        "t1": "has 2 workers, the most that the tasks colocated with it allow",
    }


def test_the_slots_that_a_rollout_has_yet_to_move_count_with_their_task():
    cluster = Scenario()
    cluster.join("n1", 4, "old")
    cluster.join("n2", 4, "new")
    cluster.submit("job", task(peers=4, tags=["old"]), max_unavailable=1)
    slots = [{"job": "job", "task": "t", "slot": slot} for slot in range(4)]
    token = cluster.do("claim", node="n1", slots=slots).replica.offset
    cluster.do("ready", node="n1", slots=[slot | {"token": token} for slot in slots])
    cluster.submit("job", task(peers=4, tags=["new"]), max_unavailable=1)
    assert cluster.replica.schedule.jobs["job"].counts == (1, 3)
    assert why_not_larger(cluster, "job") == {"t": "has 4 workers, its maximum"}


@pytest.mark.parametrize(
    ("memories", "room", "nodes"),
    [
        (["8Gi", "8Gi", "8Gi"], 12, "3 have room for 12 (limited by peers)"),
        (["8Gi", "8Gi", "128Mi"], 10, "1 has room for 2 (limited by memory), 2 have room for 8 (limited by peers)"),
    ],
)
def test_nodes_with_some_room_say_what_limits_it(memories, room, nodes):
    cluster = Scenario()
    for number, memory in enumerate(memories):
        cluster.join(f"n{number}", 4, resources={"memory": memory})
    cluster.submit("job", task(peers=14, resources={"memory": "64Mi"}))
    assert cluster.job("job")["reason"] == (
        f"too large for the cluster: needs 14 workers with 64Mi memory each, room for {room}; 3 nodes: {nodes}"
    )


def test_room_that_the_jobs_other_tasks_take_is_told_apart():
    cluster = Scenario()
    cluster.join("n1", 8, resources={"cpu": 4})
    for job, name in ("first", "b"), ("second", "c"):
        cluster.submit(job, task("a", peers=1, resources={"cpu": 3}), task(name, peers=1, resources={"cpu": 2}))
    for job, name in ("first", "b"), ("second", "c"):
        assert cluster.job(job)["reason"] == (
            f"too large for the cluster: needs 1 worker of task {name} with 2 cpu, room for 0 beside its other tasks; "
            "1 node: 1 has room for 2 (limited by cpu)"
        )


def test_extras_that_would_give_way_count_as_room():
    cluster = Scenario()
    cluster.join("n1", 8, resources={"cpu": 4})
    cluster.submit("elastic", task(min_peers=1, resources={"cpu": 1}))
    cluster.submit("job", task(peers=4, resources={"cpu": 1}))
    assert cluster.job("job")["reason"] == (
        "no room now: needs 4 workers with 1 cpu each, room for 3 even if extra workers give way; "
        "1 node: 1 has under 1 cpu free"
    )
