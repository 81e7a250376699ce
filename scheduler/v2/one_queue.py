"""The order while one leaf has all the running jobs. Its keys are those in the running table."""

import numpy as np

from ..base.arrays import Ints, Mask, everything, where, zeros
from ..draft.draft import Draft
from ..draft.job import DraftLane
from ..draft.keys import key_at, key_of, keys_of_extras
from ..draft.running_table import ANY_KEY, HELD, NO_GIVE, PERCENT, RANK, UNIT, Key
from ..placing.place import Lack
from .order import Asker, Places, first_task


class OneQueue:
    def __init__(self, draft: Draft) -> None:
        self._draft = draft

    def first_want(self, among: Ints) -> DraftLane:
        return first_task(self._draft.lane_at(int(among.argmin())), among)

    def givers(self, asker: Asker | None) -> "_Givers":
        return _Givers(self._draft, asker)

    def no_better_off(self, lane: DraftLane, lack: Lack) -> Mask:
        return everything(len(self._draft.running.held))


def bar_of(draft: Draft, asker: Asker) -> Key:
    """The earliest key in its own leaf that an asker may take. That of a want is the last unit that it asks for."""
    job, (lane, units) = asker.job, asker.asks[0]
    rank = draft.starts if job.rank is None else job.rank
    if asker.is_desired:
        return ANY_KEY
    if asker.is_minimum:
        return draft.job_order.minimum_key(rank), rank
    return draft.running.wants.item(lane.row) if units == 1 else key_of(lane, lane.units + units - 1), rank


class _Givers:
    def __init__(self, draft: Draft, asker: Asker | None) -> None:
        self._draft, self._asker, self._bar = draft, asker, bar_of(draft, asker) if asker else ANY_KEY

    def offered(self, rows: Ints) -> Ints:
        running = self._draft.running
        return rows[running.reach(running.gives.take(rows), rows, self._bar)]

    def first_to_give(self, rows: Ints) -> int | None:
        if not len(rows):
            return None
        running = self._draft.running
        row: int = rows.item(running.gives.take(rows).argmax())
        give: int = running.gives.item(row)
        return row if give != NO_GIVE and (give, running.ranks[row]) >= self._bar else None

    def places(self, rows: Ints, behind: Ints) -> Places:
        running, keys = self._draft.running, self._keys(rows, behind)
        allowed, ties = running.reach(keys, rows, self._bar), zeros(len(rows))
        if self._asker and not self._asker.is_minimum and len((job := self._asker.job).lanes) > 1:
            # Another job that gave way would only take its place back from the asker's own last worker.
            own = running.table[RANK].take(rows) == job.rank
            keys[own], ties[own] = key_at(job, sum(lane.units for lane in job.lanes)), 1
        return Places(allowed, levels=keys, keys=ties)

    def _keys(self, rows: Ints, behind: Ints) -> Ints:
        draft, running = self._draft, self._draft.running
        keys, deep = running.gives.take(rows), where(behind)
        if not len(deep):
            return keys
        rank, percentage, unit, held = running.table.take(rows.take(deep), axis=1)[[RANK, PERCENT, UNIT, HELD]]

        def key_if_alone(units: Ints | int) -> Ints:
            return draft.job_order.extra_key(np.maximum(percentage, 1), rank, held - units * unit, unit, held)

        # That formula is wrong for a job with several lanes or new workers, as its last key shows.
        exceptions = deep[key_if_alone(1) != keys.take(deep)]
        keys[deep] = key_if_alone(behind.take(deep) + 1)
        ranks = running.table[RANK].take(rows.take(exceptions))
        for each in np.unique(ranks).tolist():
            of_job = exceptions[ranks == each]
            job = draft.lane_at(rows.item(of_job[0])).job
            keys[of_job] = keys_of_extras(job, rows.take(of_job) - (job.row or 0), behind.take(of_job))
        return keys
