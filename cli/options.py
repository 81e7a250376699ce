"""Options that several commands share."""

import time
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, TypeVar

import typer

if TYPE_CHECKING:
    from ..client.past import Moment

T = TypeVar("T")

_ADDRESS = "kafka://host:port[,host:port]/topic, or the path of an SQLite file"
LogOption = Annotated[str, typer.Option("--log", envvar="PEERFOLD_LOG", metavar="LOG", help=f"{_ADDRESS}.")]
SourceArgument = Annotated[
    str, typer.Argument(envvar="PEERFOLD_LOG", metavar="LOG", help=f"{_ADDRESS}, a .jsonl file or an archive.")
]
SourceOption = Annotated[
    str, typer.Option("--log", envvar="PEERFOLD_LOG", metavar="LOG", help=f"{_ADDRESS}, a .jsonl file or an archive.")
]
ArchiveOption = Annotated[
    Path | None, typer.Option(envvar="PEERFOLD_ARCHIVE", metavar="DIR", help="Where `trim` has put the log's head.")
]
JsonOption = Annotated[bool, typer.Option("--json", help="Print JSON.")]
JobArgument = Annotated[str, typer.Argument(help="The job's id.")]
ReasonOption = Annotated[str | None, typer.Option(metavar="TEXT", help="Why, for the log.")]
DryRunOption = Annotated[
    bool, typer.Option("--dry-run", help="Show what would start, stop and wait, and change nothing.")
]
TimeoutOption = Annotated[str | None, typer.Option(metavar="TIME", help="Wait, but no longer than this.")]


def parsed(option: str, read: Callable[[object], T], value: object) -> T | None:
    """An option's value, read by the rule that the log applies to it."""
    from ..replica.language.schema import Invalid

    try:
        return None if value is None else read(value)
    except Invalid as invalid:
        raise typer.BadParameter(str(invalid), param_hint=option) from None


def seconds(value: str | None, option: str = "--timeout") -> float | None:
    from ..replica.language.units import parse_duration

    milliseconds = parsed(option, parse_duration, value)
    return None if milliseconds is None else milliseconds / 1000


def moment(option: str, value: str | None) -> "Moment":
    """Digits are an offset, and anything else is a time."""
    from ..client.past import Moment
    from ..client.times import parse_time

    if value is not None and value.isdecimal():
        return Moment(offset=int(value))
    return Moment(time=parsed(option, lambda text: parse_time(text, time.time_ns() // 1_000_000), value))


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
            return job, task, int(slot)
        case _:
            raise typer.BadParameter(f"{text!r} is not of the form JOB/TASK/SLOT, as in crawl/fetch/17")
