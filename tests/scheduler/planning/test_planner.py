"""Planning reservations, on a cluster of 6 cores with containers of one core."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from peerfold.replica.snapshot.decoding import decode_snapshot
from peerfold.replica.snapshot.encoding import encode_snapshot

from support.scenario import Scenario

CORES, YEAR = 6, 365 * 86_400


def stage(count, seconds, gang=1):
    return {"resources": {"cpu": 1, "memory": "1Gi"}, "count": count, "gang": gang, "duration": f"{seconds}s"}


def request(name, start, end, *stages, **fields):
    return {"id": name, "arrival": start * 1000, "deadline": end * 1000, "stages": list(stages), **fields}


def pool(*busy):
    """With each of the intervals fully reserved."""
    cluster = Scenario()
    cluster.join("n1", 64, resources={"cpu": CORES, "memory": f"{CORES}Gi"})
    for start, end in busy:
        cluster.do("reserve", reservation=request(f"busy-{start}", start, end, stage(CORES, end - start, CORES)))
    return cluster


def plan_of(cluster, name="r"):
    plan = cluster.replica.to_dict()["reservations"][name]["plan"]
    return [(start // 1000, end // 1000, amounts["cpu"] // 1000) for start, end, amounts in plan]


@pytest.mark.parametrize(
    ("busy", "stages", "fields", "plan"),
    [
        ([], [stage(8, 3, 2)], {"planner": "greedy"}, [(0, 3, 6), (3, 6, 2)]),
        ([], [stage(8, 3, 2)], {"planner": "greedy", "favor": "late"}, [(6, 9, 2), (9, 12, 6)]),
        ([], [stage(6, 3)], {}, [(0, 6, 2), (6, 12, 1)]),
        ([(0, 1), (6, 7)], [stage(1, 5)], {}, [(1, 6, 1)]),
        ([], [stage(1, 2), stage(3, 1)], {"planner": "greedy"}, [(0, 1, 4), (1, 2, 1)]),
        ([(2, 3)], [stage(1, 2), stage(3, 1)], {"planner": "greedy", "order": "order"}, [(0, 2, 1), (3, 4, 3)]),
        ([], [stage(1, 99), stage(2, 1, 2), stage(1, 1)], {"order": "any"}, [(0, 1, 2)]),
        ([(600, 603)], [stage(1, 2)], {"planner": "greedy", "period": "10m"}, [(3, 5, 1)]),
    ],
)
def test_plans_in_a_window_of_twelve_seconds(busy, stages, fields, plan):
    cluster = pool(*busy)
    cluster.do("reserve", reservation=request("r", 0, 12, *stages, **fields))
    assert plan_of(cluster) == plan


@pytest.mark.parametrize(
    ("stages", "fields", "reason"),
    [
        ([stage(7, 1, 7)], {}, "one gang of stage 1 takes 7 cpu, and the cluster has 6"),
        ([stage(12, 6)], {}, "only 6 of the 12 gangs of stage 1 fit"),
        (
            [stage(1, 2), stage(3, 1)],
            {"planner": "greedy", "order": "order-no-gap"},
            "stage 2 fits, but not without a gap",
        ),
        ([stage(3, 1, 2)], {}, "stages[0].count: 3 is no multiple of the gang, 2"),
        ([stage(1, 7), stage(1, 7)], {"order": "order"}, "deadline: must be at least 14s after the arrival"),
        ([stage(1, 1)], {"period": "7m"}, "period: must divide a day"),
    ],
)
def test_a_refusal_says_why(stages, fields, reason):
    assert reason in pool((2, 3)).refusal("reserve", reservation=request("r", 0, 12, *stages, **fields))


def test_repeating_updating_and_deleting():
    cluster, whole = pool(), request("r", 0, 4, stage(CORES, 4))
    cluster.do("reserve", reservation=whole)
    assert not cluster.do("reserve", reservation=whole).changes
    assert "another reservation" in cluster.refusal("reserve", reservation=request("r", 0, 5, stage(1, 1)))
    assert "no plan" in cluster.refusal("reserve", reservation=request("r", 0, 4, stage(7, 4)), update=True)
    assert plan_of(cluster) == [(0, 4, CORES)]
    cluster.do("reserve", reservation=request("r", 0, 4, stage(5, 4)), update=True)
    assert plan_of(cluster) == [(0, 4, 5)]
    cluster.do("unreserve", reservation="r")
    cluster.do("reserve", reservation=whole | {"id": "next"})


def test_nothing_is_planned_in_the_past_and_what_is_over_is_forgotten():
    cluster = pool((0, 2))
    cluster.time = 2500
    cluster.do("reserve", reservation=request("r", 0, 9, stage(1, 1)))
    assert (plan_of(cluster), list(cluster.replica.calendar.reservations)) == ([(3, 4, 1)], ["r"])
    assert "has passed" in cluster.refusal("reserve", reservation=request("late", 0, 3, stage(1, 1)))


@pytest.mark.parametrize("planner", ["greedy", "aligned"])
def test_cost_follows_the_runs_and_a_request_that_is_too_costly_is_refused(planner):
    cluster = pool((0, 9 * YEAR))
    cluster.do("reserve", reservation=request("r", 0, 10 * YEAR, stage(1, 1), planner=planner))
    assert plan_of(cluster) == [(9 * YEAR, 9 * YEAR + 1, 1)]
    assert "steps to plan" in cluster.refusal(
        "reserve", reservation=request("s", 0, 10 * YEAR, stage(10**7, 1), planner=planner)
    )


@st.composite
def requests(draw):
    gangs = st.tuples(st.integers(1, 3), st.integers(1, 4), st.integers(1, 4))
    stages = [
        stage(gang * number, seconds, gang) for gang, number, seconds in draw(st.lists(gangs, min_size=1, max_size=3))
    ]
    options = {
        "order": st.sampled_from(["any", "all", "order", "order-no-gap"]),
        "planner": st.sampled_from(["greedy", "aligned"]),
        "favor": st.sampled_from(["early", "late"]),
        "period": st.sampled_from([None, None, "10m", "15m"]),
    }
    start = draw(st.integers(0, 10)) + draw(st.sampled_from([0, 595, 900]))
    return request("", start, start + draw(st.integers(4, 20)), *stages, **draw(st.fixed_dictionaries(options)))


@given(st.lists(requests(), max_size=8))
def test_no_plan_overbooks_or_leaves_its_window(asked):
    cluster, load = pool(), [0] * 3600
    for number, each in enumerate(asked):
        if not cluster.attempt("reserve", reservation=each | {"id": f"r{number}"}).rejected:
            period = int((each["period"] or "60m")[:-1]) * 60
            for start, end, cores in plan_of(cluster, f"r{number}"):
                assert each["arrival"] <= start * 1000 < end * 1000 <= each["deadline"]
                for second in (time for first in range(start, end) for time in range(first, len(load), period)):
                    load[second] += cores
    assert max(load) <= CORES
    assert (
        decode_snapshot(encode_snapshot(cluster.replica)).calendar.reservations == cluster.replica.calendar.reservations
    )
