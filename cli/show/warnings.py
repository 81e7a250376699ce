"""Warnings of what is allowed, and is likely a typo."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING

from .terminal import complain

if TYPE_CHECKING:
    from ...replica.language.job_spec import JobSpec
    from ...replica.state import Replica
    from ...scheduler.model.machine import Resources


def warn_of_unoffered(replica: Replica, requests: Iterable[Resources]) -> None:
    """Any name is a resource, so only the cluster can tell that one is misspelt."""
    from ...replica.language.schema import suggestion

    offered = replica.schedule.fleet.capacity()
    for name in sorted({name for each in requests for name, _ in each} - offered.keys()) if replica.members else ():
        hint = "" if name == "gpu" else f"; {suggestion(name, offered)}"
        complain(f"warning: no node offers {name!r}{hint}")


def warn_of_unfilled(replica: Replica, spec: JobSpec) -> None:
    from ...replica.language.placeholders import ITEM, SIZE, SLOT, as_written, placeholders_in
    from ...replica.rules import gates_of

    fills = gates_of(replica).fills_placeholders
    why = "which means nothing here" if fills else "which is filled in only after `peerfold upgrade`"
    for task in spec.tasks:
        numbers = (name for name, number in ((SIZE, task.size), (ITEM, task.items)) if number)
        filled = {SLOT, *numbers, *spec.references[task.name]} if fills else ()
        for placeholder in (each for each in task.placeholders if each not in filled):
            hint = _hint(placeholder, spec) if fills else ""
            complain(f"warning: task {task.name} has {as_written(placeholder)}, {why}{hint}; it is left as it is")
        for placeholder in placeholders_in([task.params, task.cwd or ""]):
            complain(f"warning: task {task.name} has {as_written(placeholder)} in params or cwd, which take none")


def _hint(placeholder: str, spec: JobSpec) -> str:
    if placeholder == "item":
        return ", since the task has no items"
    if " " in placeholder:
        return ", since a placeholder has no spaces"
    return ", since no task has ports" if "port." in placeholder and not spec.has_ports else ""
