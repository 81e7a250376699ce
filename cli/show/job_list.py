"""Jobs and their times as a table for people."""

from typing import Any

from ...client.notes import reason_note
from ...scheduler.model.quantities import to_the_second
from .grid import print_table
from .terminal import complain, say

Table = dict[str, Any]


def print_jobs(jobs: list[Table]) -> None:
    if not jobs:
        say("no jobs")
        return
    rows = [
        [
            job["id"],
            job["state"],
            job["user"] if job["user"] == job["owner"] else f"{job['owner']}, then {job['user']}",
            job["queue"],
            _time(job["submitted"]),
            _start(job),
            _time(job["ended"]),
            reason_note(job["reason"]),
        ]
        for job in jobs
    ]
    print_table(["JOB", "STATE", "USER", "QUEUE", "SUBMITTED", "STARTED", "ENDED", "REASON"], rows)
    if any(job["submitted"] is None for job in jobs):
        complain("the times of jobs submitted under rules 1 are only in the log; `--since 0` reads all of that")


def _start(job: Table) -> str:
    is_expected = job["started"] is None and job["estimated_start"] is not None
    return f"~{_time(job['estimated_start'])}" if is_expected else _time(job["started"])


def _time(milliseconds: int | None) -> str:
    return "-" if milliseconds is None else to_the_second(milliseconds)
