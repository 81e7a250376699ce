"""Commands that show the cluster as it is, or as it was."""

import time

from ..options import ArchiveOption, AtOption, JsonOption, SourceOption, moment
from ..reading import open_past, view_at
from ..show.terminal import print_json


def status(log: SourceOption, at: AtOption = None, archive: ArchiveOption = None, as_json: JsonOption = False) -> None:
    """Show the nodes and jobs, and why a job waits."""
    from ..show.tables import print_status

    with open_past(log, archive) as past:
        now = time.time_ns() // 1_000_000 if past.is_live and at is None else None
        view = past.at(moment("--at", at)).to_dict()
    print_json(view) if as_json else print_status(view, now)


def nodes(log: SourceOption, at: AtOption = None, archive: ArchiveOption = None, as_json: JsonOption = False) -> None:
    """Show how much of each node is requested."""
    from ..show.tables import print_efficiency

    view = view_at(log, at, archive)
    (print_json if as_json else print_efficiency)({key: view[key] for key in ("nodes", "efficiency")})


def queues(log: SourceOption, at: AtOption = None, archive: ArchiveOption = None, as_json: JsonOption = False) -> None:
    """Show each queue's limits, usage and waiting jobs."""
    from ..show.sharing_tables import print_queues

    view = view_at(log, at, archive)
    print_json({"queues": view["queues"]}) if as_json else print_queues(view)


def reservations(
    log: SourceOption, at: AtOption = None, archive: ArchiveOption = None, as_json: JsonOption = False
) -> None:
    """Show the reservations and their plans."""
    from ..show.sharing_tables import print_reservations

    found = view_at(log, at, archive)["reservations"]
    print_json({"reservations": found}) if as_json else print_reservations(found)
