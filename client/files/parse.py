"""From the bytes of a file that someone wrote to plain data, in which a word still has its spelling."""

import codecs
import io
import json
import re
import tomllib
from collections.abc import Callable, Generator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TextIO

from ..errors import InvalidFile
from .spelling import Bare, Numeral

_STRAYS = {
    "[\xa0\u202f]": "a no-break space; type an ordinary one",
    "[\u200b\ufeff]": "an invisible character; type the line again",
    "[\u2018\u2019\u201c\u201d\u201e]": "a curly quote; type a straight one",
    "^```": "the fence of a block of Markdown; delete it",
}
"""What comes along with text that is copied from a web page or a word processor. No parser's message names these."""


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


def stray_in(text: str) -> str | None:
    return next((what for pattern, what in _STRAYS.items() if re.search(pattern, text)), None)


def _once_each(pairs: list[tuple[Any, Any]]) -> dict[Any, Any]:
    table: dict[Any, Any] = {}
    for key, value in pairs:
        if key in table:
            raise ValueError(f"the key {key!r} is given twice")
        table[key] = value
    return table


def parse_json(text: str, fraction: Callable[[str], object] = Numeral) -> object:
    try:
        return json.loads(text, object_pairs_hook=_once_each, parse_float=fraction)
    except json.JSONDecodeError as error:
        before, rest = text[: error.pos].rstrip(), text[error.pos :]
        if rest.startswith(("//", "/*", "#")):
            raise json.JSONDecodeError("JSON has no comments", text, error.pos) from None
        if re.match(r",\s*[\]}]", before[-1:] + rest):
            raise json.JSONDecodeError("JSON takes no comma after the last item", text, len(before) - 1) from None
        raise


def _parse_yaml(text: str) -> object:
    import yaml  # only those who use it pay for the import

    class Loader(yaml.SafeLoader):
        """Guesses no word's type, but for null."""

        def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
            _once_each([(key.value, None) for key, _ in node.value if isinstance(key, yaml.ScalarNode)])
            return super().construct_mapping(node, deep)

    def word(_: object, node: Any) -> str:
        # YAML takes these for letters, so they would end up in the value, or move its key to another level.
        if node.style is None and (stray_in(node.value[:1]) or re.search(":\xa0|\xa0$", node.value)):
            raise ValueError(f"{node.value!r} is unclear at line {node.start_mark.line + 1}")
        return Bare(node.value) if node.style is None else node.value

    for tag in "str", "bool", "int", "float", "timestamp", "value":
        Loader.add_constructor(f"tag:yaml.org,2002:{tag}", word)
    try:
        return yaml.load(text, Loader)
    except yaml.YAMLError as error:
        raise ValueError(" ".join(str(error).replace('in "<unicode string>", ', "at ").split())) from None


_PARSERS: dict[str, Callable[[str], object]] = {
    ".toml": lambda text: tomllib.loads(text, parse_float=Numeral),
    ".yaml": _parse_yaml,
    ".yml": _parse_yaml,
    ".json": parse_json,
}


def parse_file(path: Path) -> object:
    """Raises `InvalidFile`."""
    # Before it is opened: if it is the SQLite log, closing it would drop this process's locks on that.
    if path.exists() and not path.is_dir() and path.suffix.lower() not in _PARSERS:
        raise InvalidFile(f"{path}: the file's name must end in {', '.join(_PARSERS)}")
    with open_text(path) as file:
        text = file.read()
    try:
        found = _PARSERS[path.suffix.lower()](text) if text.strip() else None
    except (ValueError, RecursionError) as error:
        raise InvalidFile(f"{path}: not valid {path.suffix[1:].upper()}: {error}{_hint(text, str(error))}") from None
    if found in (None, {}):
        raise InvalidFile(f"{path}: the file has nothing in it")
    return found


def _hint(text: str, complaint: str) -> str:
    """A parser may notice only on the next line."""
    lines = dict(enumerate(text.split("\n"), 1))
    for number in (int(named) - back for named in re.findall(r"line (\d+)", complaint) for back in (0, 1)):
        if what := stray_in(lines.get(number, "")):
            return f"; line {number} has {what}"
        if re.match(r"\s*schedule: +[*@]", lines.get(number, "")):
            return "; put the schedule in quotes, since * and @ mean something else in YAML"
    return ""
