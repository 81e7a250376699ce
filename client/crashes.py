"""Telling the slots that are crashing now from those that crashed once and have recovered."""

from bisect import bisect_left
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from ..log.protocol import LogError
from ..replica.job_state import Job, JobState
from ..replica.limits import HEALTHY_RUN_MS
from ..replica.state import Replica

TimeAt = Callable[[int], int]
"""Gives the timestamp of the log's entry at an offset."""


def crashing_slots(
    replica: Replica, job: Job, time_at: TimeAt | None = None, now: int | None = None
) -> list[dict[str, Any]]:
    """The slots that have crashed and are not ready again, each with its number of crashes `in_a_row`.

    A worker in a crash loop may be ready between its crashes, so it counts until it has run for a while. Only the log
    knows when it started, so such a slot is found only if `time_at` is given. `now` is by default the replica's time.
    """
    if job.state is not JobState.RUNNING:
        return []
    streaks = {
        slot: exits.streak
        for slot, exits in job.exits.items()
        if exits.streak and exits.last != 0 and job.peer_of(replica.schedule, slot)
    }
    ready = {slot: holder.token for slot in streaks if (holder := replica.claims.get(slot)) and holder.ready}
    suspects = sorted((slot for slot in ready if streaks[slot] > 1), key=ready.__getitem__)
    first_young = bisect_left(suspects, True, key=lambda slot: _is_young(ready[slot], time_at, now or replica.time))
    recovered = ready.keys() - suspects[first_young:]
    return [
        {"task": slot.task, "slot": slot.number, "in_a_row": streak}
        for slot, streak in streaks.items()
        if slot not in recovered
    ]


def _is_young(token: int, time_at: TimeAt | None, now: int) -> bool:
    """A token is the offset of its claim. A claim that can no longer be read counts as old."""
    with suppress(LogError):
        return time_at is not None and now - time_at(token) < HEALTHY_RUN_MS
    return False
