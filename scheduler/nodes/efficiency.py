"""Packing efficiency: the part of a node's resources that is in use, exactly."""

from collections.abc import Mapping, Sequence
from fractions import Fraction

from ..base.arrays import Ints
from ..model.machine import GPU, Machine
from ..model.quantities import CPU, MEMORY

FULLEST = "max"


def efficiency(machine: Machine, row: int, free: Mapping[str, Ints]) -> dict[str, Fraction]:
    """For cpu, memory, gpu and whatever else the node has, and under `max` the largest of them."""
    used = {name: Fraction(total - free[name].item(row), total) for name, total in machine.resources}
    return {
        CPU: Fraction(),
        MEMORY: Fraction(),
        GPU: Fraction(),
        **used,
        FULLEST: max(used.values(), default=Fraction()),
    }


def average(nodes: Sequence[tuple[Machine, Mapping[str, Fraction]]]) -> dict[str, Fraction]:
    """cpu, memory and max are means over all nodes. gpu is over those that have any, and 1 if none has."""
    if not nodes:
        return dict.fromkeys((CPU, MEMORY, GPU, FULLEST), Fraction())
    gpus = [used[GPU] for machine, used in nodes if GPU in dict(machine.resources)]
    cpu, memory, fullest = (_mean([used[name] for _, used in nodes]) for name in (CPU, MEMORY, FULLEST))
    return {CPU: cpu, MEMORY: memory, GPU: _mean(gpus) if gpus else Fraction(1), FULLEST: fullest}


def _mean(parts: Sequence[Fraction]) -> Fraction:
    return sum(parts, Fraction()) / len(parts)
