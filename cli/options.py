"""Options that several commands share."""

import time
from collections.abc import Generator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, TypeVar

import typer

if TYPE_CHECKING:
    from ..client.history.moment import Moment
    from ..replica.language.schema import Kind

T = TypeVar("T")

_ADDRESS = "kafka://host:port[,host:port]/topic, or the path of an SQLite file"
SOURCE = f"{_ADDRESS}, a .jsonl file or an archive."
MOMENT = "An offset, a time with its zone, or how long ago, as in -2h."
LogOption = Annotated[str, typer.Option("--log", envvar="PEERFOLD_LOG", metavar="LOG", help=f"{_ADDRESS}.")]
SourceOption = Annotated[str, typer.Option("--log", envvar="PEERFOLD_LOG", metavar="LOG", help=SOURCE)]
AtOption = Annotated[str | None, typer.Option(metavar="MOMENT", help=f"{MOMENT} By default the log's end.")]
ArchiveOption = Annotated[
    Path | None, typer.Option(envvar="PEERFOLD_ARCHIVE", metavar="DIR", help="Where `trim` has put the log's head.")
]
JsonOption = Annotated[bool, typer.Option("--json", help="Print JSON.")]
JobArgument = Annotated[str, typer.Argument(metavar="JOB", help="The job's id.")]
ReasonOption = Annotated[str | None, typer.Option(metavar="TEXT", help="Why, for the log.")]
DryRunOption = Annotated[
    bool, typer.Option("--dry-run", help="Show what would start, stop and wait, and change nothing.")
]
TimeoutOption = Annotated[
    str | None, typer.Option(metavar="DURATION", help="Wait no longer than this, and then exit with 3.")
]


@contextmanager
def blaming(option: str) -> Generator[None]:
    """What is invalid in here is a mistake of usage."""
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
    """Of `--timeout`, which may need another flag to have anything to wait for."""
    if timeout is not None and not waits:
        raise typer.BadParameter(f"it needs {flag}", param_hint="--timeout")
    return None if (limit := milliseconds("--timeout", timeout)) is None else limit / 1000


def moment(option: str, value: str | None) -> "Moment":
    """Digits are an offset, and anything else is a time."""
    from ..client.files.times import parse_time
    from ..client.history.moment import Moment

    if value is not None and value.isdecimal():
        return Moment(offset=count(option, value))
    if value is not None and value.startswith("+"):
        raise typer.BadParameter(f"the log has only the past; did you mean -{value[1:]}?", param_hint=option)
    with blaming(option):
        return Moment(time=None if value is None else parse_time(value, time.time_ns() // 1_000_000))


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
    match text.split("/"):
        case [job, task, slot] if job and task and slot.isdecimal():
            return job, task, count("SLOT", slot)
        case _:
            raise typer.BadParameter(f"{text!r} is not of the form JOB/TASK/SLOT, as in crawl/fetch/17")
