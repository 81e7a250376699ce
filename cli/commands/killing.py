"""The command that ends jobs: one, several, or all of one's own."""

from __future__ import annotations

from typing import TYPE_CHECKING, Annotated

import typer

from ...errors import Error
from ...log.protocol import LogError, OutcomeUnknown
from ..options import DryRunOption, JsonOption, LogOption, QueuesOption, ReasonOption, StatesOption, selection
from ..sending import Table, answer, connect, print_plan
from ..show.terminal import complain, print_json, say

if TYPE_CHECKING:
    from ...client.client import Client
    from ...client.selection import Selection
    from ...replica.state import Replica


def kill(
    log: LogOption,
    jobs: Annotated[list[str] | None, typer.Argument(metavar="JOB...", help="The jobs' ids.")] = None,
    mine: Annotated[
        bool, typer.Option("--mine", help="Kill all the jobs that you have submitted, in place of naming them.")
    ] = False,
    queue: QueuesOption = None,
    state: StatesOption = None,
    reason: ReasonOption = None,
    dry_run: DryRunOption = False,
    as_json: JsonOption = False,
) -> None:
    """End jobs and stop their workers.

    If one of several can't be killed, the rest are, and the exit status is 1.
    """
    if mine == bool(jobs):
        raise typer.BadParameter("give either the ids of jobs or --mine")
    if (queue or state) and not mine:
        raise typer.BadParameter("it needs --mine", param_hint="--queue" if queue else "--state")
    own = selection(queues=queue, states=state, mine=True)
    with connect(log, reason) as client:
        if jobs and len(jobs) == 1:
            answer(client.kill(jobs[0], dry_run=dry_run), lambda _: say(f"{jobs[0]} killed"), as_json, dry_run)
            return
        names = _in_killing_order(replica := client.replica(), jobs or _live(replica, own))
        if not names:
            complain(f"{own.owner} has no {'such ' * bool(queue or state)}job to kill")
        errors = (
            _rehearse(client, names, as_json) if dry_run else _kill_each(client, names, as_json, ignores_ended=mine)
        )
    if errors:
        raise typer.Exit(3 if any(isinstance(error, OutcomeUnknown) for error in errors.values()) else 1)


def _live(replica: Replica, wanted: Selection) -> list[str]:
    return [name for name, job in replica.jobs.items() if not job.state.has_ended and wanted.has_job(replica, job)]


def _in_killing_order(replica: Replica, names: list[str]) -> list[str]:
    """Running jobs go last, so that none of the others starts in their room, only to be killed.

    Otherwise the newest is first, since a job fails when one that it depends on is killed.
    """
    from ...replica.job_state import JobState

    def place(name: str) -> tuple[bool, int]:
        job = replica.jobs.get(name)
        return (False, 0) if job is None else (job.state is JobState.RUNNING, -job.number)

    return sorted(dict.fromkeys(names), key=place)


def _kill_each(client: Client, names: list[str], as_json: bool, *, ignores_ended: bool) -> dict[str, Error]:
    killed, errors = list[Table](), dict[str, Error]()
    for at, name in enumerate(names):
        try:
            killed.append(client.kill(name))
        except LogError as error:  # each of the rest would only wait as long for it
            errors |= {name: error} | dict.fromkeys(names[at + 1 :], Error("not tried, since the log has failed"))
            break
        except Error as error:
            if not (ignores_ended and _has_ended(client.replica(), name)):
                errors[name] = error
        else:
            if not as_json:
                say(f"{name} killed")
    if as_json:
        print_json({"jobs": killed, "errors": _in_words(errors)})
    _complain_of(errors)
    return errors


def _has_ended(replica: Replica, name: str) -> bool:
    return name not in replica.jobs or replica.jobs[name].state.has_ended


def _rehearse(client: Client, names: list[str], as_json: bool) -> dict[str, Error]:
    from ...client.dry_run.kills import rehearse_kills

    plan, errors = rehearse_kills(client.replica(), names)
    killed = [name for name in names if name not in errors]
    if as_json:
        print_json(plan | {"killed": killed, "errors": _in_words(errors)})
    else:
        for name in killed:
            say(f"{name} would be killed")
        print_plan(plan)
    _complain_of(errors)
    return errors


def _in_words(errors: dict[str, Error]) -> dict[str, str]:
    return {name: str(error) for name, error in errors.items()}


def _complain_of(errors: dict[str, Error]) -> None:
    for name, error in errors.items():
        complain(f"{name}: {error}")
