"""What one entry costs a cluster that teams share."""

import random
import time
from collections.abc import Iterator

from harness import Fold, Row, median_ms, p99_ms, settle, task
from reducer import Cluster

from peerfold.replica.language.entry import Entry, pack
from peerfold.replica.reducer import apply

NODES, JOBS, TEAMS, RESERVATIONS = 1000, 1000, 100, 1000
ROUNDS = 150
HOUR = 3_600_000
REQUESTS = [
    {"cpu": 2, "memory": "8Gi"},
    {"cpu": 4, "memory": "16Gi"},
    {"cpu": 8, "memory": "16Gi"},
    {"cpu": 4, "memory": "32Gi", "gpu": 1},
    {"cpu": 2, "memory": "16Gi", "gpu": 0.5},
    {"cpu": 8, "memory": "64Gi", "gpu": 2},
]


def queues() -> Iterator[dict[str, object]]:
    """Ten organisations of ten teams. The guarantees cover 70% of the GPUs, and a max is 150% of an even share."""
    for team in range(TEAMS):
        if team % 10 == 0:
            yield {"name": f"root.o{team // 10}", "max": {"gpu": 600, "cpu": 7200}}
        guaranteed = {"gpu": 28, "cpu": 300}
        yield {"name": f"root.o{team // 10}.t{team}", "guaranteed": guaranteed, "priority_factor": 1 + team % 3 / 2}


class Pool(Fold):
    """Nodes of 10 peers, 48 cores and 4 GPUs. The jobs ask for more than there is."""

    def __init__(self, elastic: float, rules: int | None = None) -> None:
        super().__init__(rules=rules)
        self.elastic, self.draw, self.count = elastic, random.Random(1), 0
        self.nodes: list[str] = []
        self.jobs: list[str] = []
        self.reservations: list[str] = []
        self.do("configure", queues=list(queues()), hold_after="15m")
        for _ in range(NODES):
            self.join()
        for _ in range(RESERVATIONS):
            self.reserve()
        for _ in range(JOBS):
            self.submit()

    def _name(self, names: list[str], prefix: str) -> str:
        self.count += 1
        self.time += 1000
        names.append(f"{prefix}{self.count}")
        return names[-1]

    def _pick(self, names: list[str]) -> str:
        self.time += 1000
        return names.pop(self.draw.randrange(len(names)))

    def join(self) -> float:
        offer = {"cpu": 48, "memory": "384Gi", "gpu": 4}
        return self.do("join", node=self._name(self.nodes, "n"), peers=10, resources=offer, process="p")

    def reserve(self) -> float:
        """For an hour or two of the next two days, so that about 30 are active at a time."""
        arrival = self.time + self.draw.randrange(48 * HOUR)
        stage = {"resources": REQUESTS[3], "count": 8, "gang": 8, "duration": self.draw.choice(["1h", "2h"])}
        request = {"arrival": arrival, "deadline": arrival + 4 * HOUR, "stages": [stage]}
        return self.do("reserve", reservation={"id": self._name(self.reservations, "r"), **request})

    def submit(self) -> float:
        team, size = self.draw.randrange(TEAMS), self.draw.randint(2, 20)
        bounds = {"min_peers": 2, "max_peers": 2 * size} if self.draw.random() < self.elastic else {"peers": size}
        job = {"queue": f"root.o{team // 10}.t{team}", "tasks": [task(resources=self.draw.choice(REQUESTS), **bounds)]}
        if self.draw.random() < 0.1:
            job["reservation"] = self.draw.choice(self.reservations)
            job = job if job["reservation"] in self.replica.calendar.reservations else job | {"reservation": None}
        return self.do("submit", job={"id": self._name(self.jobs, "j"), **job})

    def churn(self) -> list[float]:
        seconds = [self.join(), self.do("leave", node=self._pick(self.nodes), process="p")]
        seconds += [self.submit(), self.do("kill", job=self._pick(self.jobs)), self.reserve()]
        if (name := self._pick(self.reservations)) in self.replica.calendar.reservations:
            self.do("unreserve", reservation=name)
        return seconds

    def heartbeat(self) -> float:
        """The cost of one, with nothing due."""
        first, beat = self.replica.offset + 1, {"command": "heartbeat", "process": "p", "offset": 0, "digest": "0"}
        beats = (pack({**beat, "node": self.nodes[at % NODES], "beat": at}) for at in range(first, first + 20_000))
        entries = [Entry(offset, self.time, data) for offset, data in enumerate(beats, first)]
        started = time.perf_counter()
        for entry in entries:
            self.replica = apply(self.replica, entry).replica
        return (time.perf_counter() - started) / len(entries)


def shared_pool() -> Iterator[Row]:
    for label, elastic in ("all elastic", 1), ("a fifth elastic", 0.2), ("all of a fixed size", 0):
        pool = Pool(elastic)
        settle()
        rounds = [pool.churn() for _ in range(ROUNDS)]
        seconds = [each for kinds in rounds for each in kinds[:4]]
        waiting = sum(job.rank is None for job in pool.replica.schedule.jobs.values())
        median = median_ms(seconds)
        result = f"{median:.1f} ms, p99 {p99_ms(seconds):.0f} ms; {waiting} jobs wait"
        yield Row(f"Entry in the shared pool, jobs {label}", result, "10 ms", median <= 10)
    median = median_ms([kinds[4] for kinds in rounds])
    yield Row("  a reservation beside 1,000", f"{median:.1f} ms", "10 ms", median <= 10)
    plain = Cluster(10 * NODES)
    pairs = [(pool.heartbeat(), plain.fold(plain.heartbeats(20_000)) / 20_000) for _ in range(5)]
    ratio = min(shared for shared, _ in pairs) / min(alone for _, alone in pairs)
    yield Row("  a heartbeat, against a cluster with no queues", f"{ratio:.2f}x", "1x, within 5%", ratio <= 1.05)
