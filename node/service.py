"""Reporting a crash under systemd, which kills a node's warden and workers the moment that the node dies.

The node leaves its report in its data folder, and the unit's ExecStopPost sends it.
"""

import json
import logging
import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import psutil

from ..client.data_dir import DataDir, file_name
from ..errors import Error
from .crash_report import CrashReport

logger = logging.getLogger("peerfold")

_INVOCATION_VARIABLE = "INVOCATION_ID"
"""systemd gives it to all the commands of one run of a unit."""


def leave_report(folder: DataDir, node: str, report: CrashReport) -> None:
    if invocation := os.environ.get(_INVOCATION_VARIABLE):
        note = {"node": node, "invocation": invocation, "group": _control_group(os.getpid()), "report": report}
        try:
            (folder.crash_reports / file_name(node)).write_text(json.dumps(note))
        except OSError as error:
            logger.warning("cannot write to %s: %s; a crash will wait for the lease", folder.path, error.strerror)


def withdraw_report(folder: DataDir, node: str) -> None:
    if _INVOCATION_VARIABLE in os.environ:
        with suppress(OSError):  # one that stays is rejected by the log
            (folder.crash_reports / file_name(node)).unlink()


def report_crashes(data_dir: Path) -> Iterator[str]:
    """Send the reports that this run of the unit has left, and yield their nodes."""
    if not (invocation := os.environ.get(_INVOCATION_VARIABLE)):
        raise Error("this is for the ExecStopPost of a node's systemd unit; elsewhere the node's warden reports")
    for path in sorted(DataDir(data_dir).crash_reports.glob("*")):
        try:
            note = json.loads(path.read_bytes())
        except ValueError:
            continue  # the node died while writing it, which is before it joined
        if note["invocation"] != invocation:
            continue
        if survivors := _others_in(note["group"]):
            raise Error(f"process {survivors[0]} of the unit still lives, so the log is not told; use KillMode=mixed")
        CrashReport(*note["report"]).send()
        path.unlink()
        yield note["node"]


def _control_group(pid: int) -> str:
    return Path(f"/proc/{pid}/cgroup").read_text()


def _is_within(inner: str, outer: str) -> bool:
    """Whether a group is the other or beneath it, in every hierarchy. A worker's own group is beneath its node's."""
    pairs = zip(inner.splitlines(), outer.splitlines(), strict=False)
    return all(f"{group}/".startswith(f"{above.rstrip('/')}/") for group, above in pairs)


def _others_in(group: str) -> list[int]:
    found: list[int] = []
    for process in psutil.process_iter():
        with suppress(FileNotFoundError, ProcessLookupError, psutil.NoSuchProcess):
            is_other = process.pid != os.getpid() and _is_within(_control_group(process.pid), group)
            if is_other and (process.status() != psutil.STATUS_ZOMBIE or process.num_threads() > 1):
                found.append(process.pid)
    return found
