"""Commands that show the cluster as it is, or as it was."""

import time
from typing import TYPE_CHECKING, Annotated

import typer

from ..options import ArchiveOption, AtOption, JsonOption, SourceOption, moment
from ..reading import open_past, view_at
from ..show.terminal import print_json, say

if TYPE_CHECKING:
    from ...client.history.moment import Past
    from ...replica.state import Replica

_MISSING_NODES_SHOWN = 5


def status(
    log: SourceOption,
    job: Annotated[str | None, typer.Argument(metavar="JOB", help="Show only this job, slot by slot.")] = None,
    at: AtOption = None,
    archive: ArchiveOption = None,
    as_json: JsonOption = False,
) -> None:
    """Show the nodes and jobs, and why a job waits."""
    with open_past(log, archive, reads_events=False) as past:
        now = time.time_ns() // 1_000_000 if past.is_live and at is None else None
        replica = past.at(moment("--at", at))
        if job is not None:
            _show_job(past, replica, job, now, as_json)
        elif as_json:
            print_json(replica.to_dict())
        else:
            _show_cluster(past, replica, now)
        if not as_json and any(_misses_a_node(replica, name) for name in ([job] if job else replica.schedule.jobs)):
            _show_missing_nodes(past, replica)


def _misses_a_node(replica: "Replica", name: str) -> bool:
    """Whether a lost node may be why the job lacks workers. Only then is the history worth reading."""
    job = replica.jobs[name]
    return (job.waits_for_room and bool(job.last_runs)) or any(job.unplaced(replica.schedule))


def _show_missing_nodes(past: "Past", replica: "Replica") -> None:
    from ...client.history.losses import missing_nodes
    from ...scheduler.model.quantities import to_the_second

    for node, how, event in missing_nodes(past, replica)[:_MISSING_NODES_SHOWN]:
        say(f"node {node} {how} at {to_the_second(event.time)}, and has not come back")


def _show_cluster(past: "Past", replica: "Replica", now: int | None) -> None:
    from ...client.crashes import crashing_slots
    from ...client.outlook import next_runs
    from ..show.tables import print_status

    crashing = {name: crashing_slots(replica, job, past.time_at) for name, job in replica.jobs.items()}
    print_status(replica.to_dict(), now, next_runs(replica), crashing)


def _show_job(past: "Past", replica: "Replica", job: str, now: int | None, as_json: bool) -> None:
    from ...client.lookup import about_slots
    from ...client.notes import details
    from ..show.job_tables import print_slots
    from ..show.tables import job_summary, print_silences

    found = about_slots(replica, job, past.time_at)
    if as_json:
        print_json(found)
        return
    say(job_summary(found))
    for line in details(found):
        say(f"  {line}")
    print_slots(found["slots"])
    members = (name for name in dict.fromkeys(each["node"] for each in found["slots"]) if name in replica.members)
    nodes = {name: {"lease": replica.members[name].lease, "heard": replica.beats[name].time} for name in members}
    print_silences(nodes, max(replica.time, now or 0))


def nodes(log: SourceOption, at: AtOption = None, archive: ArchiveOption = None, as_json: JsonOption = False) -> None:
    """Show how much of each node's resources its workers have requested."""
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
