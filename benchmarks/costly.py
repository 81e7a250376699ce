"""Small logs in which one command changes a great deal, under the newest rules and under rules 1."""

from collections.abc import Callable, Iterator
from statistics import median

from harness import Fold, Row, settle, task
from reducer import Cluster

from peerfold.replica.rules import newest_rules

MOST = 1000
"""Ordinary entries that one entry may cost."""


class History(Fold):
    """Keeps the cost of every entry. A second passes with each command."""

    def __init__(self, rules: int) -> None:
        super().__init__(rules=rules)
        self.seconds: list[float] = []

    def do(self, command: str, **fields: object) -> float:
        self.time += 1000
        seconds = super().do(command, **fields)
        self.seconds += self.entries
        return seconds

    def nodes(self, count: int, peers: int, **resources: object) -> None:
        for number in range(count):
            self.do("join", node=f"n{number}", peers=peers, resources=resources)

    def job(self, name: str, its_task: dict[str, object], **fields: object) -> None:
        self.do("submit", job={"id": name, "tasks": [its_task], **fields})

    def two_queues(self, **of_the_first: object) -> None:
        self.do("configure", queues=[{"name": "root.a", **of_the_first}, {"name": "root.b"}], preemption_delay="1s")


def half_of_a_large_job(history: History) -> None:
    """A second queue takes half of 32,000 workers"""
    history.two_queues()
    history.nodes(500, 64, cpu=64)
    history.job("first", task(resources={"cpu": 1}), queue="a")
    history.job("second", task(resources={"cpu": 3}), queue="b")


def lowered_max(history: History) -> None:
    """A lower `max` stops half of 32,000 workers"""
    history.two_queues()
    history.nodes(500, 64, cpu=64)
    history.job("first", task(resources={"cpu": 1}), queue="a")
    history.two_queues(max={"cpu": 16_000})


def distinct_needs(history: History) -> None:
    """400 elastic jobs, no two with the same request"""
    history.nodes(100, 16, memory="16Gi")
    for number in range(400):
        history.job(f"j{number}", task(resources={"memory": f"{1500 + number}Mi"}))
    history.do("leave", node="n3")


def distinct_pins(history: History) -> None:
    """3,000 waiting jobs, each pinned to another node"""
    for number in range(3000):
        history.job(f"j{number}", task(peers=1, node=f"absent{number}"))
    history.nodes(3, 4)


def gang_over_extras(history: History) -> None:
    """A minimum of 1,000 large workers displaces 8,000 extras"""
    history.nodes(1000, 16, cpu=16)
    history.job("filler", task(resources={"cpu": 1}))
    history.job("gang", task(peers=1000, resources={"cpu": 8}))


def gang_preempts(history: History) -> None:
    """A minimum of 1,600 GPUs preempts 800 jobs"""
    history.two_queues(guaranteed={"gpu": 4000})
    history.nodes(500, 8, gpu=8)
    for number in range(2000):
        history.job(f"j{number}", task(peers=1, resources={"gpu": 2}), queue="b")
    history.job("gang", task(peers=200, resources={"gpu": 8}), queue="a")
    history.do("tick")


def floating_preempts(history: History) -> None:
    """A minimum of 1,000 plain peers preempts 1,000 jobs"""
    history.two_queues(guaranteed={"peers": 4000})
    history.nodes(250, 8)
    for number in range(2000):
        history.job(f"j{number}", task(peers=1), queue="b")
    history.job("gang", task(peers=1000), queue="a")
    history.do("tick")


def crowded_node_lost(history: History) -> None:
    """A node with 1,500 jobs is lost from a full cluster"""
    history.nodes(2, 1500, cpu=1500)
    for number in range(3000):
        history.job(f"j{number}", task(peers=1, resources={"cpu": 1}))
    history.do("leave", node="n0")


def gang_loses_a_node(history: History) -> None:
    """A gang on 500 nodes loses one, with 1,996 small jobs waiting"""
    history.nodes(500, 4, gpu=4)
    history.job("gang", task(peers=500, resources={"gpu": 4}), priority=9)
    for number in range(1996):
        history.job(f"j{number}", task(peers=1, resources={"gpu": 1}))
    history.do("leave", node="n0")
    history.do("join", node="n0", peers=4, resources={"gpu": 4})


def least_stranding(history: History) -> None:
    """`least-stranding` places 16,000 halves of GPUs"""
    history.nodes(1000, 16, cpu=64, gpu=8)
    history.job("halves", task(resources={"cpu": 1, "gpu": 0.5}), placement="least-stranding")


LOGS = [
    half_of_a_large_job,
    lowered_max,
    distinct_needs,
    distinct_pins,
    gang_over_extras,
    gang_preempts,
    floating_preempts,
    crowded_node_lost,
    gang_loses_a_node,
    least_stranding,
]


def _seconds(log: Callable[[History], None], rules: int) -> list[float]:
    settle()
    history = History(rules)
    log(history)
    return history.seconds


def costly_logs() -> Iterator[Row]:
    yardstick = Cluster(1000, rules=1)
    for log in LOGS:
        ordinary = median(seconds for _ in range(50) for seconds in yardstick.churn())
        old, new = _seconds(log, 1), _seconds(log, newest_rules())
        worst = f"{max(new) / ordinary:,.0f} ordinary entries, against {max(old) / ordinary:,.0f}"
        yield Row(f"{log.__doc__}: the worst entry", worst, f"{MOST:,}", max(new) <= MOST * ordinary)
        yield Row("  the whole log", f"{sum(new):.1f} s against {sum(old):.1f} s", "no slower", sum(new) <= sum(old))
