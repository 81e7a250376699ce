"""The job schedulers. Each is only an order: a key for every worker that a job has or could have.

Peers go to the lowest keys; of equal keys, to the job that started first.
"""

from typing import Protocol, TypeVar

from ..base.arrays import Ints
from ..model.demand import JobScheduler
from ..model.machine import MAX_CLUSTER_PEERS
from .task_order import SCALE

N = TypeVar("N", int, Ints)
"""A value for one worker, or an array of values for many."""
_KEYS_A_JOB = 4 * MAX_CLUSTER_PEERS


class JobOrder(Protocol):
    def minimum_key(self, rank: int) -> int:
        """The key of a job's whole minimum."""
        ...

    def extra_key(self, percentage: N, rank: N, position: N, peers: N, kept: N) -> N:
        """The key of `peers` more for a job that has `position` before them, and `kept` survivors."""
        ...

    def least_steps(self, peers: Ints, percentages: Ints) -> Ints:
        """How far, at least, the keys of two units of one job lie apart."""
        ...


class _Proportional:
    """Every minimum comes before any extra. Extras go by Sainte-Laguë, and a tie keeps a survivor."""

    def __init__(self, *, weighted: bool) -> None:
        self._weighted = weighted

    def minimum_key(self, rank: int) -> int:
        return rank - (1 << 62)

    def extra_key(self, percentage: N, rank: N, position: N, peers: N, kept: N) -> N:
        weight = percentage if self._weighted else 1
        return 2 * ((2 * position + peers) * SCALE // weight) + (position >= kept)

    def least_steps(self, peers: Ints, percentages: Ints) -> Ints:
        return 2 * (2 * peers * SCALE // (percentages if self._weighted else 1))


class _Greedy:
    """All of one job comes before any of the next."""

    def minimum_key(self, rank: int) -> int:
        return rank * _KEYS_A_JOB

    def extra_key(self, percentage: N, rank: N, position: N, peers: N, kept: N) -> N:
        return rank * _KEYS_A_JOB + position + 1

    def least_steps(self, peers: Ints, percentages: Ints) -> Ints:
        return peers


JOB_ORDERS: dict[JobScheduler, JobOrder] = {
    JobScheduler.BALANCED: _Proportional(weighted=False),
    JobScheduler.PERCENTAGE: _Proportional(weighted=True),
    JobScheduler.GREEDY: _Greedy(),
}
