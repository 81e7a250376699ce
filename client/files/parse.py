"""From the bytes of a file that someone wrote to plain data, in which a word still has its spelling."""

import codecs
import io
import re
from collections.abc import Callable, Generator
from contextlib import contextmanager
from pathlib import Path
from pkgutil import resolve_name
from typing import TextIO, cast

from ...replica.language.schema import Invalid
from ..errors import InvalidFile
from .words import stray_in

_PARSERS = {
    ".toml": "toml_syntax:parse_toml",
    ".yaml": "yaml_syntax:parse_yaml",
    ".yml": "yaml_syntax:parse_yaml",
    ".json": "json_syntax:parse_json",
}
"""They are given by name, so that a command imports only the one that it needs."""


@contextmanager
def open_text(path: Path) -> Generator[TextIO]:
    """UTF-8, or UTF-16 with a byte-order mark, as Windows saves it."""
    try:
        with path.open("rb") as raw:
            start = raw.peek(2)[:2]
            if b"\0" in start:
                raise UnicodeError
            wide = start in (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)
            with io.TextIOWrapper(raw, "utf-16" if wide else "utf-8-sig") as text:
                yield text
    except UnicodeError:
        raise InvalidFile(f"{path}: not UTF-8 text; save it as UTF-8") from None
    except (FileNotFoundError, PermissionError, IsADirectoryError, NotADirectoryError) as error:
        raise InvalidFile(f"{path}: {error.strerror}") from None


def parse_file(path: Path) -> object:
    """Raises `InvalidFile`."""
    suffix = path.suffix.lower()
    # Before it is opened: if it is the SQLite log, closing it would drop this process's locks on that.
    if path.exists() and not path.is_dir() and suffix not in _PARSERS:
        raise InvalidFile(f"{path}: the file's name must end in {', '.join(_PARSERS)}")
    with open_text(path) as file:
        text = file.read()
    parse: Callable[[str], object] = resolve_name(f"{__package__}.{_PARSERS[suffix]}")
    try:
        found = _without_extensions(parse(text)) if text.strip() else None
    except Invalid as invalid:
        raise InvalidFile(f"{path}: {invalid}") from None
    except RecursionError:
        raise InvalidFile(f"{path}: its tables and lists nest too deep") from None
    except ValueError as error:
        raise InvalidFile(f"{path}: not valid {suffix[1:].upper()}: {error}{_hint(text, str(error))}") from None
    if found in (None, {}):
        raise InvalidFile(f"{path}: the file has nothing in it")
    return found


def _without_extensions(found: object) -> object:
    """As in a Compose file, a key at the top that begins with `x-` is its author's own, such as one for anchors."""
    if not isinstance(found, dict):
        return found
    return {key: value for key, value in cast("dict[object, object]", found).items() if not str(key).startswith("x-")}


def _hint(text: str, complaint: str) -> str:
    """What is wrong with the line that a parser names, or with the one before, since it may notice only later."""
    lines = dict(enumerate(text.split("\n"), 1))
    for number in (int(named) - back for named in re.findall(r"line (\d+)", complaint) for back in (0, 1)):
        if what := stray_in(lines.get(number, "")):
            return f"; line {number} has {what}"
        if re.match(r"\s*schedule: +[*@]", lines.get(number, "")):
            return "; put the schedule in quotes, since * and @ mean something else in YAML"
        if re.search(r"[\[,] *[^\s\"',]*\$\{\{", lines.get(number, "")):
            return "; put text that has a placeholder in quotes"
    return ""
