"""Ending the workers that pass their `memory_limit`."""

import logging
import threading
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import cached_property

import psutil
from attrs import define

from ..scheduler.model.quantities import MEMORY, format_quantity
from . import trees
from .control_groups import ControlGroups, Group
from .launch import label
from .warden_link import WardenLink

logger = logging.getLogger("peerfold")

_PAUSE_SECONDS = 0.25
_BUSY_PART = 20
"""On a machine with very many processes it looks less often, and so takes no more than this part of a core."""


@define
class _Limit:
    mebibytes: int
    group: Group | None
    """Without one, the worker is measured."""
    leader: int | None = None
    """The id of its first process."""
    is_passed: bool = False

    def is_exceeded_by(self, family: Sequence[psutil.Process]) -> bool:
        """The kernel may have killed only one of a group's processes."""
        return self.group.has_killed() if self.group else _is_over(family, self.mebibytes << 20)


class MemoryLimits:
    """Workers are known by the names that the warden has for them. No method but `run` waits."""

    def __init__(self, warden: WardenLink, *, may_make_groups: bool) -> None:
        self._warden, self._may_make_groups = warden, may_make_groups
        self._limits: dict[int, _Limit] = {}
        self._has_any = threading.Condition()

    @cached_property
    def _groups(self) -> ControlGroups | None:
        """They are set up only when a worker first needs one, since that may move the node to another group."""
        try:
            groups = ControlGroups() if self._may_make_groups else None
        except OSError as error:
            logger.info("memory limits are enforced by measuring: %s", error)
            return None
        logger.info("memory limits are enforced by %s", "control groups" if groups else "measuring")
        return groups

    def impose(self, name: int, mebibytes: int) -> str | None:
        """Returns the file by which the worker is to join its control group, if it has one."""
        try:
            group = self._groups and self._groups.make(name, mebibytes << 20)
        except OSError as error:
            logger.warning("a worker's memory is measured, since no control group could be made: %s", error)
            group = None
        with self._has_any:
            self._limits[name] = _Limit(mebibytes, group)
            self._has_any.notify()
        return group and group.procs_file

    def note_start(self, name: int, pid: int) -> None:
        if limit := self._limits.get(name):
            limit.leader = pid

    def lift(self, name: int) -> str | None:
        """Remove a dead worker's limit. If it was killed for passing that, returns words that say so."""
        with self._has_any:
            limit = self._limits.pop(name, None)
        if limit is None:
            return None
        if limit.group:
            limit.is_passed |= limit.group.has_killed()
            limit.group.remove()
        return f"passed its memory_limit of {format_quantity(MEMORY, limit.mebibytes)}" if limit.is_passed else None

    def run(self) -> None:
        while True:
            with self._has_any:
                self._has_any.wait_for(lambda: self._limits)
                limits = dict(self._limits)
            began = time.thread_time()
            families = self._families({name: limit for name, limit in limits.items() if limit.group is None})
            for name, limit in limits.items():
                if limit.is_exceeded_by(families.get(name, ())):
                    limit.is_passed = True
                    self._warden.stop(name, grace=0)
            time.sleep(max(_PAUSE_SECONDS, (time.thread_time() - began) * _BUSY_PART))

    def _families(self, measured: Mapping[int, _Limit]) -> dict[int, list[psutil.Process]]:
        """The processes of each of these workers."""
        found: dict[int, list[psutil.Process]] = {}
        if not measured or (warden := self._warden.pid) is None:
            return found
        by_session = {limit.leader: name for name, limit in measured.items() if limit.leader}
        by_label = {label(warden, name): name for name in measured}
        with suppress(psutil.Error):  # the warden has just died
            for child, family in trees.families(warden).items():
                if (name := trees.owner_of(child, by_session, by_label)) is not None:
                    found.setdefault(name, []).extend(family)
        return found


def _is_over(family: Sequence[psutil.Process], limit: int) -> bool:
    """Pages that its processes share count once. That is slow to find out, so it is done only if it could matter."""
    return sum(map(_resident, family)) > limit and sum(map(_proportional, family)) > limit


def _resident(process: psutil.Process) -> int:
    try:
        return process.memory_info().rss
    except psutil.Error:
        return 0


def _proportional(process: psutil.Process) -> int:
    try:
        return process.memory_full_info().pss
    except psutil.Error:  # for example, the process has become another user's
        return _resident(process)
