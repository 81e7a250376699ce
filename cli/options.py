"""Options that several commands share."""

from collections.abc import Callable
from pathlib import Path
from typing import Annotated, TypeVar

import typer

T = TypeVar("T")

_ADDRESS = "kafka://host:port[,host:port]/topic, or the path of an SQLite file"
LogOption = Annotated[str, typer.Option("--log", envvar="PEERFOLD_LOG", metavar="LOG", help=f"{_ADDRESS}.")]
SourceArgument = Annotated[
    str, typer.Argument(envvar="PEERFOLD_LOG", metavar="LOG", help=f"{_ADDRESS}, a .jsonl file or an archive.")
]
ArchiveOption = Annotated[
    Path | None, typer.Option(envvar="PEERFOLD_ARCHIVE", metavar="DIR", help="Where `trim` has put the log's head.")
]
JsonOption = Annotated[bool, typer.Option("--json", help="Print JSON.")]


def parsed(option: str, read: Callable[[object], T], value: object) -> T | None:
    """An option's value, read by the rule that the log applies to it."""
    from ..replica.schema import Invalid

    try:
        return None if value is None else read(value)
    except Invalid as invalid:
        raise typer.BadParameter(str(invalid), param_hint=option) from None
