"""The what-if of a generated week, against really running that week in the other way."""

import time
from collections.abc import Iterator
from itertools import takewhile

from harness import Row

from peerfold.client.history import what_if

from support import week

NODES, SEED = 8, 1
LAG = 500
"""The most milliseconds that a node takes to answer. Each run draws its own, so no two real runs are quite alike."""
TARGET = 0.02


def generated_week() -> Iterator[Row]:
    yield from _rows(week.generate(SEED, NODES), week.variations(NODES), also_cut_short=True)


def with_arrays() -> Iterator[Row]:
    variations = week.variations(NODES)
    del variations["other rules"]  # rules 1 have neither arrays nor dependencies
    yield from _rows(week.with_arrays_and_dependencies(week.generate(SEED, NODES), SEED), variations)


def without_checkpoints() -> Iterator[Row]:
    yield from _rows(week.generate(SEED, NODES), week.variations(NODES), checkpoints=False)


def _rows(
    plans: list[week.Planned], variations: dict, *, checkpoints: bool = True, also_cut_short: bool = False
) -> Iterator[Row]:
    def really(setup: week.Setup, seed: int) -> week.Run:
        return week.Run(plans, setup, lag=LAG, seed=seed, checkpoints=checkpoints)

    def foreseen(steps: list, arguments: dict) -> int:
        return what_if.compare(steps, start_over=not checkpoints, **arguments)["what_if"]["mean_wait"]

    usual = really(week.usual(NODES), seed=0)
    history = list(usual.steps())
    until_the_last_arrival = list(takewhile(lambda step: step.entry.time <= plans[-1].arrives, history))
    yield Row(f"Mean wait of {len(plans):,} jobs, in {len(history):,} entries", _minutes(usual.mean_wait()))
    for name, (setup, arguments) in variations.items():
        truth, again = (really(setup, seed).mean_wait() for seed in (1, 2))
        began = time.process_time()
        error, seconds = foreseen(history, arguments) / truth - 1, time.process_time() - began
        result = f"{_minutes(truth)}; what-if {error:+.2%}, in {seconds:.0f} s; a second run {again / truth - 1:+.2%}"
        if also_cut_short:
            result += f"; from a log cut short {foreseen(until_the_last_arrival, arguments) / truth - 1:+.2%}"
        yield Row(f"  with {name}", result, f"{TARGET:.0%}", abs(error) <= TARGET)


def _minutes(milliseconds: float) -> str:
    return f"{milliseconds / week.MINUTE:,.1f} min"
