"""The arithmetic of fair share, which is Armada's."""

import json
from collections import Counter
from fractions import Fraction
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from peerfold.scheduler.model import fair_share
from peerfold.scheduler.model.fair_share import ONE, History

from support.pool import MINUTE

REFERENCE = Path(__file__).parents[4] / "shared/conformance/cases/fair-share.jsonl"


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

    by_queue = {name: (scaled(each["priority"]), worth(each["resources"])) for name, each in queues.items()}
    parts = fair_share.slices(worth(free), by_queue)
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
