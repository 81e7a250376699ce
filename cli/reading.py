"""Reading a log for a command that writes nothing: with progress, and with a word about what could not be read."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

from .options import moment
from .show.progress import with_progress
from .show.terminal import complain

if TYPE_CHECKING:
    from ..client.history.moment import Past
    from ..replica.reducer import Step
    from ..replica.state import Replica

_REJECTIONS_SHOWN = 10


class ProblemReporter:
    """Passes steps on, and reports bugs and unreadable entries. If `thorough`, also people's rejected commands."""

    def __init__(self, *, thorough: bool = False) -> None:
        self._thorough, self._told = thorough, set[int]()

    def __call__(self, steps: Iterable[Step]) -> Iterator[Step]:
        for step in with_progress(steps):
            if step.fault:
                complain(f"offset {step.entry.offset} met a bug: {step.fault}")
            elif step.rejected and len(self._told) <= _REJECTIONS_SHOWN and self._is_news(step):
                self._tell(step)
            yield step

    def _is_news(self, step: Step) -> bool:
        """A node's rejected request is not, since nodes routinely repeat theirs."""
        if step.command is None:
            return True
        return self._thorough and not getattr(step.command, "process", None) and step.command.name != "evict"

    def _tell(self, step: Step) -> None:
        if step.entry.offset not in self._told:
            self._told.add(step.entry.offset)
            if len(self._told) > _REJECTIONS_SHOWN:
                complain("more entries were rejected; `peerfold events --rejected` lists them")
            else:
                complain(f"offset {step.entry.offset} was rejected: {step.rejected}")


def open_past(log: str, archive: Path | None, *, reads_events: bool = True) -> Past:
    """Unreadable entries are reported only for a file, where they are likely typos that can be mended."""
    from ..client.history.moment import Past
    from ..log.address import is_export

    return Past(log, archive, ProblemReporter() if is_export(log) else with_progress, reads_events=reads_events)


def note_trimming(past: Past) -> int:
    if earliest := past.earliest():
        complain(f"the log has been trimmed; for what came before offset {earliest}, add --archive")
    return earliest


def replica_at(log: str, at: str | None, archive: Path | None) -> Replica:
    with open_past(log, archive, reads_events=False) as past:
        return past.at(moment("--at", at))


def view_at(log: str, at: str | None, archive: Path | None) -> dict[str, Any]:
    return replica_at(log, at, archive).to_dict()
