"""A batch log in the Standard Workload Format, run by EASY backfilling and by peerfold's reducer.

The Parallel Workloads Archive, www.cs.huji.ac.il/labs/parallel/workload, defines the format and has such logs.
"""

import argparse
import gzip
import json
import re
import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from heapq import heappop, heappush
from math import inf
from pathlib import Path
from statistics import fmean
from typing import NamedTuple

from peerfold.replica.job_state import JobState
from peerfold.replica.language.entry import Entry, pack
from peerfold.replica.reducer import apply
from peerfold.replica.rules import newest_rules
from peerfold.replica.state import Replica
from peerfold.scheduler.model.schedule import Move

BACKFILL = {"hold_after": "0s"}
SHORTEST_RUN = 10
"""Seconds. The slowdown takes a shorter job to be this long, or a few such jobs would decide the mean."""
_FIELDS = 18
_SUBMITTED, _RUN_TIME, _PROCESSORS_USED, _PROCESSORS_ASKED, _TIME_ASKED = 1, 3, 4, 7, 8


class Unusable(Exception):
    """A log or settings that can't be run. The message says why."""


class Job(NamedTuple):
    """Times are in seconds."""

    submitted: int
    run_time: int
    limit: int
    width: int


class Workload(NamedTuple):
    processors: int
    jobs: list[Job]
    """In the order of their submission."""
    left_out: int


class Measures(NamedTuple):
    """Waits are in minutes."""

    mean_wait: float
    slowdown: float
    wide_wait: float | None
    """Of the jobs that need more than half of the machine, if there are any."""
    longest_wait: float


Starts = dict[int, float]
"""When each job started, by its place in the workload."""


def read_workload(path: Path, processors: int | None = None, most: int | None = None) -> Workload:
    """Jobs that never ran, or are wider than the machine, are left out."""
    with (gzip.open if path.suffix == ".gz" else open)(path, "rt", errors="replace") as file:
        lines = [line.strip() for line in file]
    header = dict(found.groups() for line in lines if (found := re.match(r";\s*(MaxProcs|MaxNodes):\s*(\d+)", line)))
    processors = processors or int(header.get("MaxProcs") or header.get("MaxNodes") or 0)
    if not processors:
        raise Unusable(f"{path} has neither MaxProcs nor MaxNodes in its header; give --processors")
    listed = [_job(line, f"{path}, line {number}") for number, line in enumerate(lines, 1) if line and line[0] != ";"]
    usable = [job for job in listed if job.submitted >= 0 and job.run_time > 0 and 0 < job.width <= processors]
    if not usable:
        raise Unusable(f"{path} has no job that ran and needs from 1 to {processors} processors")
    usable.sort(key=lambda job: job.submitted)
    return Workload(processors=processors, jobs=usable[:most], left_out=len(listed) - len(usable))


def _job(line: str, where: str) -> Job:
    """The format has -1 for what is not known. A job is cut off at its limit, and without one it gets its run time."""
    try:
        fields = [round(float(field)) for field in line.split()]
    except (ValueError, OverflowError):
        fields = []
    if len(fields) < _FIELDS:
        raise Unusable(f"{where}: a job in the Standard Workload Format is {_FIELDS} numbers")
    limit = fields[_TIME_ASKED] if fields[_TIME_ASKED] > 0 else fields[_RUN_TIME]
    width = fields[_PROCESSORS_ASKED] if fields[_PROCESSORS_ASKED] > 0 else fields[_PROCESSORS_USED]
    return Job(submitted=fields[_SUBMITTED], run_time=min(fields[_RUN_TIME], limit), limit=limit, width=width)


class Easy:
    """First come, first served. The first job that does not fit is promised a start, which no later one may delay."""

    def __init__(self, workload: Workload) -> None:
        self._jobs, self._idle = workload.jobs, workload.processors
        self._waiting: list[int] = []
        self._ends: list[tuple[int, int]] = []
        """A heap of the running jobs, each after the time at which it will really end."""
        self._starts: Starts = {}

    def run(self) -> Starts:
        coming = deque(range(len(self._jobs)))
        while coming or self._waiting:
            next_arrival = self._jobs[coming[0]].submitted if coming else inf
            now = min(next_arrival, self._ends[0][0]) if self._ends else next_arrival
            while self._ends and self._ends[0][0] == now:
                self._idle += self._jobs[heappop(self._ends)[1]].width
            while coming and self._jobs[coming[0]].submitted == now:
                self._waiting.append(coming.popleft())
            while self._waiting and self._jobs[self._waiting[0]].width <= self._idle:
                self._start(self._waiting[0], now)
            if self._waiting:
                self._backfill(now)
        return self._starts

    def _backfill(self, now: int) -> None:
        first, *later = self._waiting
        promised, unneeded = self._promise(self._jobs[first].width)
        for number in later:
            job = self._jobs[number]
            ends_in_time = now + job.limit <= promised
            if job.width <= self._idle and (ends_in_time or job.width <= unneeded):
                self._start(number, now)
                unneeded -= 0 if ends_in_time else job.width

    def _promise(self, width: int) -> tuple[float, int]:
        """When so many processors will be idle at the latest, and how many more there will be then."""
        freed_at: dict[float, int] = {}
        for _, number in self._ends:
            deadline = self._starts[number] + self._jobs[number].limit
            freed_at[deadline] = freed_at.get(deadline, 0) + self._jobs[number].width
        idle = self._idle
        for deadline in sorted(freed_at):
            idle += freed_at[deadline]
            if idle >= width:
                return deadline, idle - width
        raise AssertionError("no job is wider than the machine")

    def _start(self, number: int, now: int) -> None:
        self._waiting.remove(number)
        self._idle -= self._jobs[number].width
        self._starts[number] = now
        heappush(self._ends, (now + self._jobs[number].run_time, number))


class Peerfold:
    """Each processor is a node with one peer, and each job is a gang. Times in here are in milliseconds."""

    def __init__(self, workload: Workload, settings: dict[str, object]) -> None:
        self._workload, self._settings = workload, {"rules": newest_rules(), **settings}
        self._replica, self._now = Replica(), 0
        self._ends: list[tuple[int, int]] = []
        self._starts: Starts = {}
        self._claims: dict[int, tuple[str, int]] = {}
        """The node and token of each running job's first slot. That one claim starts its time limit."""

    def run(self) -> Starts:
        self._send("configure", rules=self._settings["rules"])  # first, or the settings that they bring are refused
        self._send("configure", **self._settings)
        if self._replica.settings.max_time_step is not None:
            raise Unusable("leave out max_time_step: it is for a log with heartbeats")
        for number in range(self._workload.processors):
            self._send("join", node=f"n{number}", peers=1)
        coming = deque(enumerate(self._workload.jobs))
        while coming or self._ends:
            next_arrival = coming[0][1].submitted * 1000 if coming else inf
            next_end = self._ends[0][0] if self._ends else inf
            self._now = min(next_arrival, next_end, self._replica.alarm.clock)
            if self._now == next_end:
                self._end(heappop(self._ends)[1])
            elif self._now == next_arrival:
                self._submit(*coming.popleft())
            else:
                self._send("tick")  # in a real cluster, a heartbeat does what time alone has to do
        if never := len(self._workload.jobs) - len(self._starts):
            raise Unusable(f"under these settings, {never:,} of the jobs never start")
        return self._starts

    def _submit(self, number: int, job: Job) -> None:
        gang = {"name": "gang", "command": ["true"], "peers": job.width}
        # The extra second keeps a job that uses all of its time from being stopped just as it ends.
        self._send("submit", job={"id": str(number), "time_limit": f"{job.limit + 1}s", "tasks": [gang]})

    def _end(self, number: int) -> None:
        node, token = self._claims.pop(number)
        self._send("complete", job=str(number))
        self._send("release", node=node, slots=[{"job": str(number), "task": "gang", "slot": 0, "token": token}])

    def _send(self, command: str, /, **fields: object) -> None:
        moves = self._apply(command, **fields)
        while not self._replica.at_rest:
            moves += self._apply("tick")
        for move in moves:
            if move.slot == 0 and move.started:
                self._start(int(move.job), move.node)
            elif move.slot == 0 and self._replica.jobs[move.job].state is not JobState.COMPLETED:
                raise Unusable(f"under these settings a running job is stopped ({move.cause}), which EASY never does")

    def _start(self, number: int, node: str) -> None:
        self._starts[number] = self._now / 1000
        heappush(self._ends, (self._now + self._workload.jobs[number].run_time * 1000, number))
        self._claims[number] = node, self._replica.offset + 1
        self._send("claim", node=node, slots=[{"job": str(number), "task": "gang", "slot": 0}])

    def _apply(self, command: str, /, **fields: object) -> list[Move]:
        step = apply(self._replica, Entry(self._replica.offset + 1, self._now, pack({"command": command, **fields})))
        if step.rejected or step.fault:
            raise Unusable(f"a {command} has failed: {step.rejected or step.fault}")
        self._replica = step.replica
        return [change for change in step.changes if isinstance(change, Move)]


def measure(workload: Workload, starts: Starts) -> Measures:
    waits = [(job, starts[number] - job.submitted) for number, job in enumerate(workload.jobs)]
    slowdowns = [(wait + job.run_time) / max(job.run_time, SHORTEST_RUN) for job, wait in waits]
    of_wide_jobs = [wait for job, wait in waits if 2 * job.width > workload.processors]
    return Measures(
        mean_wait=fmean(wait for _, wait in waits) / 60,
        slowdown=fmean(max(slowdown, 1) for slowdown in slowdowns),
        wide_wait=fmean(of_wide_jobs) / 60 if of_wide_jobs else None,
        longest_wait=max(wait for _, wait in waits) / 60,
    )


def table(workload: Workload, each_settings: Sequence[dict[str, object]]) -> Iterator[str]:
    yield f"{len(workload.jobs):,} jobs on {workload.processors:,} processors; {workload.left_out:,} left out\n"
    yield "| Scheduler | Mean wait, min | Bounded slowdown | Wide jobs' wait, min | Longest wait, min | CPU, s |"
    yield "|---|---|---|---|---|---|"
    yield _row("EASY backfilling", workload, Easy(workload).run)
    for settings in each_settings:
        yield _row(f"peerfold, `{json.dumps(settings)}`", workload, Peerfold(workload, settings).run)


def _row(name: str, workload: Workload, run: Callable[[], Starts]) -> str:
    began = time.process_time()
    figures = *measure(workload, run()), time.process_time() - began
    return "| " + " | ".join([name, *("-" if each is None else f"{each:,.1f}" for each in figures)]) + " |"


def _settings(text: str) -> dict[str, object]:
    try:
        settings = json.loads(text)
    except ValueError:
        settings = None
    if not isinstance(settings, dict):
        raise argparse.ArgumentTypeError(f"{text!r} is no JSON table, such as '{json.dumps(BACKFILL)}'")
    return settings


def _count(text: str) -> int:
    if not text.isdecimal() or not int(text):
        raise argparse.ArgumentTypeError(f"{text!r} is no number from 1 up")
    return int(text)


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("log", type=Path, help="a .swf or .swf.gz file")
    about_settings = f"each a JSON table for `configure`; by default '{json.dumps(BACKFILL)}'"
    parser.add_argument("settings", nargs="*", type=_settings, default=[BACKFILL], help=about_settings)
    parser.add_argument("--jobs", type=_count, metavar="N", help="run only the first so many")
    parser.add_argument("--processors", type=_count, metavar="N", help="by default as the log's header says")
    given = parser.parse_args(arguments)
    try:
        for line in table(read_workload(given.log, given.processors, given.jobs), given.settings):
            print(line, flush=True)
    except (Unusable, OSError, EOFError) as error:
        parser.exit(1, f"{parser.prog}: {error}\n")


if __name__ == "__main__":
    main()
