"""`peerfold sim`."""

from typing import Annotated

import typer

from ..show.terminal import complain, say


def sim(
    seed: Annotated[int, typer.Option(metavar="N", help="The same seed gives the same run.")] = 0,
    runs: Annotated[
        int,
        typer.Option(
            metavar="N",
            min=1,
            help="Try this many seeds, from --seed on. With several, print only failures and totals.",
        ),
    ] = 1,
) -> None:
    """Simulate a cluster under faults.

    It checks that every slot has one owner throughout, and runs again in the end.
    """
    from ...sim.run import simulate

    failures = faults = entries = starts = evictions = 0
    for result in map(simulate, range(seed, seed + runs)):
        for line in result.story if runs == 1 else ():
            say(line)
        if result.broken:
            complain(f"{result.broken}; see it with `peerfold sim --seed {result.seed}`")
            failures += 1
        faults += result.faults.total()
        entries += result.entries
        starts += result.starts
        evictions += result.evictions
    totals = f"{faults:,} faults, {entries:,} entries, {starts:,} workers started, {evictions:,} evictions"
    say(f"{runs - failures:,} of {runs:,} runs kept every promise: {totals}")
    raise typer.Exit(bool(failures))
