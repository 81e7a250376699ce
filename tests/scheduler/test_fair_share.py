"""The admissions that a queue's past usage decides."""

from peerfold.scheduler.model.fair_share import ONE

from support.pool import MINUTE, Pool, gpu_pool, queue


def after_heavy_use(*queues):
    pool = gpu_pool(*queues or (queue("heavy"), queue("light")), nodes=1)
    pool.gang("past", 8, 1, "heavy")
    pool.wait(20 * MINUTE)
    return pool


def test_a_team_that_used_the_pool_heavily_waits_behind_one_that_did_not():
    pool = after_heavy_use()
    pool.gang("asked-first", 1, 8, "heavy", priority=9)
    pool.gang("asked-later", 1, 8, "light")
    assert (pool.queues()["root.heavy"]["priority"], pool.queues()["root.light"]["priority"]) == (8, 0.5)
    pool.do("kill", job="past")
    assert pool.waiting() == ["asked-first"]


def test_the_past_fades():
    pool = after_heavy_use()
    pool.do("kill", job="past")
    pool.gang("neutral", 1, 8)
    pool.wait(20 * MINUTE)
    assert pool.queues()["root.heavy"]["priority"] == 4
    pool.wait(80 * MINUTE)
    pool.gang("asked-first", 1, 8, "heavy")
    pool.gang("asked-later", 1, 8, "light")
    pool.do("kill", job="neutral")
    assert pool.waiting() == ["asked-later"]


def test_a_guarantee_comes_before_history():
    pool = after_heavy_use(queue("heavy", {"gpu": 8}), queue("light"))
    pool.gang("light", 1, 8, "light")
    pool.gang("heavy", 1, 8, "heavy")
    pool.do("kill", job="past")
    assert pool.waiting() == ["light"]


def test_room_that_opens_is_sliced_and_not_all_given_to_the_first():
    pool = Pool(queue("a"), queue("b"), queue("c"), nodes=1, peers=4)
    pool.submit("a", "[2,2]", queue="a")
    pool.submit("b", "[2,2]", queue="b")
    for team in "abc":
        for number in range(8):
            pool.submit(f"{team}{number}", "[1,1]", queue=team)
    pool.join("more", 8)
    assert [pool.queues()[f"root.{team}"]["usage"]["peers"] for team in "abc"] == [4, 4, 4]


def test_only_live_nodes_count_towards_scarcity():
    pool = Pool(queue("a"), nodes=1, resources={"cpu": 8, "gpu": 2}, half_life="1s")
    pool.join("spare", 8, resources={"gpu": 6})
    pool.gang("job", 1, 1, "a", node="g1")
    pool.wait(10 * MINUTE)
    assert pool.queues()["root.a"]["priority"] == 8 / 8 + 8 / 16
    pool.leave("spare")
    pool.wait(10 * MINUTE)
    assert pool.queues()["root.a"]["priority"] == 8 / 2 + 8 / 8


def test_time_alone_moves_nobody_and_idle_entries_change_no_bit():
    def day(ticks):
        pool = Pool(queue("a"), queue("b"), queue("c"), nodes=1, peers=10)
        for team in "abc":
            pool.submit(team, "[1,-]", queue=team)
        for _ in range(ticks):
            assert not pool.wait(24 * 60 * MINUTE // ticks).changes
        assert sorted(pool.sizes()) == [3, 3, 4]
        pool.join("more", 1)
        return pool.replica.schedule.queue_state.history

    assert day(1) == day(144)
    assert max(history.value for history in day(1).values()) == 3 * ONE
