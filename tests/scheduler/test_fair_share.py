"""Armada's arithmetic, and the admissions that it decides."""

import json
from collections import Counter
from fractions import Fraction
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from peerfold.scheduler.model import fair_share
from peerfold.scheduler.model.fair_share import ONE, History

from support.pool import MINUTE, Pool, gpu_pool, queue

REFERENCE = Path(__file__).parents[3] / "shared/conformance/cases/fair-share.jsonl"


def scaled(number, by=ONE):
    return int(Fraction(str(number)) * by)


def summed(tables):
    total = Counter()
    for table in tables:
        total.update({name: scaled(amount, 1000) for name, amount in table.items()})
    return total


def scarcity(clusters):
    scores = fair_share.scarcity(summed(each["capacity"] for each in clusters.values()))
    return {name: top / bottom for name, (top, bottom) in scores.items()}


def usage(scarcity, resources):
    return fair_share.usage(scarcity, summed([resources])) / ONE


def decay(half_life_ms, clusters, cluster, report, previous):
    scores = fair_share.scarcity(summed(each["capacity"] for each in {**clusters, cluster: report}.values()))
    elapsed = report["time_ms"] - clusters[cluster]["time_ms"] if cluster in clusters else MINUTE
    used = {name: fair_share.usage(scores, summed([amounts])) for name, amounts in report["queues"].items()}
    histories = {name: History(scaled(previous.get(name, 0)), 0, used.get(name, 0)) for name in {*previous, *used}}
    return {name: history.at(elapsed, half_life_ms) / ONE for name, history in histories.items()}


def priority(expiry_ms, clusters, factors):
    live = [each for each in clusters.values() if each["age_ms"] < expiry_ms]

    def of(name):
        decayed = sum(scaled(each["priorities"].get(name, 0)) for each in live)
        held = summed(each["queues"].get(name, {}) for each in live)
        number = fair_share.priority(decayed, scaled(factors[name], 1000))
        return {"priority": number / ONE, "resources": {key: amount / 1000 for key, amount in held.items()}}

    return {name: of(name) for name in factors}


def slice_(scarcity, queues, free):
    def worth(amounts):
        return fair_share.usage(scarcity, summed([amounts]))

    standings = {name: (scaled(each["priority"]), worth(each["resources"])) for name, each in queues.items()}
    parts = fair_share.slices(worth(free), standings)
    return {name: {key: amount * part / ONE for key, amount in free.items()} for name, part in parts.items()}


def flat(value, *path):
    if not isinstance(value, dict):
        return {path: value}
    return {(*path, "keys"): len(value)} | {k: v for key in value for k, v in flat(value[key], *path, key).items()}


@pytest.mark.optional
@pytest.mark.skipif(not REFERENCE.exists(), reason="the results of Armada's own functions are not beside this checkout")
def test_the_functions_give_what_armadas_do():
    functions = {"scarcity": scarcity, "usage": usage, "decay": decay, "priority": priority, "slice": slice_}
    cases = [json.loads(line) for line in REFERENCE.read_text().splitlines()]
    assert {case["function"] for case in cases} == functions.keys()
    for case in cases:
        found = flat(functions[case["function"]](**case["input"]))
        assert found == pytest.approx(flat(case["expected"]), rel=1e-9, abs=1e-15), case["id"]


def test_all_of_each_resource_is_worth_all_of_the_cpu():
    scores = fair_share.scarcity({"cpu": 8000, "memory": 4096, "gpu": 2000})
    assert fair_share.usage(scores, {"cpu": 1000, "memory": 1024, "gpu": 500}) == (1 + 2 + 2) * ONE


@given(st.integers(0, 10**10), st.integers(1, 10**9))
def test_decay_in_integers_is_decay(elapsed, half_life):
    assert fair_share.keep(elapsed, half_life) / ONE == pytest.approx(
        0.5 ** (elapsed / half_life), rel=1e-12, abs=1e-17
    )


def test_decay_is_the_same_on_every_platform():
    assert fair_share.keep(MINUTE, 20 * MINUTE) == 17818380251175154769


def test_free_resources_go_to_those_who_have_less_than_their_due():
    parts = fair_share.slices(6 * ONE, {"a": (ONE, 9 * ONE), "b": (ONE, ONE), "c": (2 * ONE, 0)})
    assert [round(part / ONE, 4) for part in parts.values()] == [0, 0.6279, 0.3721]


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


def test_history_breaks_a_tie_for_a_free_peer():
    pool = Pool(queue("heavy"), queue("light"), nodes=1, peers=4)
    pool.submit("heavy", "[1,-]", queue="heavy")
    pool.wait(60 * MINUTE)
    pool.submit("light", "[1,-]", queue="light")
    pool.join("more", 1)
    assert pool.sizes() == [2, 3]
