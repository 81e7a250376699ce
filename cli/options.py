"""Options that several commands share."""

from collections.abc import Generator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, TypeVar

import typer

if TYPE_CHECKING:
    from ..client.history.moment import Moment
    from ..client.selection import Selection
    from ..replica.language.schema import Kind

T = TypeVar("T")

_ADDRESS = "kafka://host:port[,host:port]/topic, or the path of an SQLite file"
SOURCE = f"The log to read: {_ADDRESS}, a .jsonl file or an archive."
MOMENT = "Give an offset, a time with its zone, or how long ago, as in 2h or 30d."
LogOption = Annotated[
    str, typer.Option("--log", envvar="PEERFOLD_LOG", metavar="LOG", help=f"The cluster's log: {_ADDRESS}.")
]
SourceOption = Annotated[str, typer.Option("--log", envvar="PEERFOLD_LOG", metavar="LOG", help=SOURCE)]
AtOption = Annotated[str | None, typer.Option(metavar="MOMENT", help=f"Show how it was then, and not now. {MOMENT}")]
SinceOption = Annotated[
    str | None, typer.Option(metavar="MOMENT", help=f"Begin then, and not at the log's start. {MOMENT}")
]
UntilOption = Annotated[
    str | None, typer.Option(metavar="MOMENT", help=f"Stop then, and not at the log's end. {MOMENT}")
]
ArchiveOption = Annotated[
    Path | None,
    typer.Option(
        envvar="PEERFOLD_ARCHIVE", metavar="DIR", help="The folder to which `trim` has moved the oldest entries."
    ),
]
JsonOption = Annotated[bool, typer.Option("--json", help="Print JSON.")]
JobArgument = Annotated[str, typer.Argument(metavar="JOB", help="The job's id.")]
ReasonOption = Annotated[str | None, typer.Option(metavar="TEXT", help="Why you do this. It is recorded in the log.")]
DryRunOption = Annotated[
    bool, typer.Option("--dry-run", help="Show what would start, stop and wait, and change nothing.")
]
TimeoutOption = Annotated[
    str | None, typer.Option(metavar="DURATION", help="Stop waiting after this long, and exit with status 3.")
]
UsersOption = Annotated[
    list[str] | None, typer.Option("--user", metavar="USER", help="Only this user's jobs. Repeatable.")
]
QueuesOption = Annotated[
    list[str] | None, typer.Option("--queue", metavar="QUEUE", help="Only jobs in this queue or below it. Repeatable.")
]
StatesOption = Annotated[
    list[str] | None,
    typer.Option("--state", metavar="STATE", help="Only jobs in this state, such as waiting. Repeatable."),
]


@contextmanager
def blaming(option: str) -> Generator[None]:
    """Report an `Invalid` that is raised inside as a mistake in this option."""
    from ..replica.language.schema import Invalid

    try:
        yield
    except Invalid as invalid:
        raise typer.BadParameter(str(invalid), param_hint=option) from None


def parsed(option: str, kind: "Kind[T]", value: object) -> T | None:
    """An option's value, read as it would be in a file."""
    from ..client.files import spelling

    with blaming(option):
        return None if value is None else spelling.read(kind, value)


def count(option: str, digits: str) -> int:
    from ..replica.language.units import parse_count

    with blaming(option):
        return parse_count(digits)


def milliseconds(option: str, value: str | None) -> int | None:
    from ..replica.language.units import duration

    return parsed(option, duration(), value)


def seconds(timeout: str | None, flag: str = "", waits: bool = True) -> float | None:
    """The value of `--timeout`. It is refused unless the command `waits`, which `flag` would make it do."""
    if timeout is not None and not waits:
        raise typer.BadParameter(f"it needs {flag}", param_hint="--timeout")
    return None if (limit := milliseconds("--timeout", timeout)) is None else limit / 1000


def moment(option: str, value: str | None) -> "Moment":
    from ..client.history.moment import END

    if value is None:
        return END
    from ..client.history.named_moment import read_moment

    with blaming(option):
        return read_moment(value)


def listed(given: list[str] | None) -> list[str]:
    """The values of an option that may be repeated, and may have commas between several."""
    return [each for value in given or () for each in value.split(",")]


def selection(
    *, users: list[str] | None = None, queues: list[str] | None, states: list[str] | None = None, mine: bool = False
) -> "Selection":
    from ..client.identity import own_name
    from ..client.selection import Selection

    with blaming("--queue"):
        by_queue = Selection.of(queues=listed(queues))
    with blaming("--state"):
        by_the_rest = Selection.of(users=listed(users), states=listed(states))
    return by_the_rest._replace(queues=by_queue.queues, owner=own_name() if mine else None)


def pairs(option: str, given: list[str] | None) -> dict[str, str]:
    if wrong := [each for each in given or () if "=" not in each]:
        raise typer.BadParameter(f"{wrong[0]!r} is not of the form NAME=VALUE", param_hint=option)
    return {name: value for name, _, value in (each.partition("=") for each in given or ())}


def parse_task(text: str) -> tuple[str, str]:
    match text.split("/"):
        case [job, task] if job and task:
            return job, task
        case _:
            raise typer.BadParameter(f"{text!r} is not of the form JOB/TASK")


def parse_slot(text: str) -> tuple[str, str, int]:
    from ..replica.language import units

    with blaming("SLOT"):
        return units.parse_slot(text)


def parse_slots(text: str) -> tuple[str, str | None, int | None]:
    """Those of a job or of a task, or one."""
    match text.split("/"):
        case [job] if job:
            return job, None, None
        case [job, task] if job and task:
            return job, task, None
        case _:
            return parse_slot(text)
