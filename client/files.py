"""Reading the files that people write."""

import codecs
import io
import json
import tomllib
from collections.abc import Callable, Generator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TextIO, TypeVar

from ..replica.language.schema import Invalid, Kind
from .errors import InvalidFile

T = TypeVar("T")


@contextmanager
def open_text(path: Path) -> Generator[TextIO]:
    """UTF-8, or UTF-16 with a byte-order mark, as Windows saves it."""
    try:
        with path.open("rb") as raw:
            wide = raw.peek(2)[:2] in (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)
            with io.TextIOWrapper(raw, "utf-16" if wide else "utf-8-sig") as text:
                yield text
    except UnicodeDecodeError:
        raise InvalidFile(f"{path}: not UTF-8 text; save it as UTF-8") from None
    except (FileNotFoundError, PermissionError, IsADirectoryError, NotADirectoryError) as error:
        raise InvalidFile(f"{path}: {error.strerror}") from None


def _once_each(pairs: list[tuple[Any, Any]]) -> dict[Any, Any]:
    table: dict[Any, Any] = {}
    for key, value in pairs:
        if key in table:
            raise ValueError(f"the key {key!r} is given twice")
        table[key] = value
    return table


def parse_json(text: str) -> object:
    return json.loads(text, object_pairs_hook=_once_each)


def _parse_yaml(text: str) -> object:
    import yaml  # only those who use it pay for the import

    class Loader(yaml.SafeLoader):
        def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
            _once_each([(key.value, None) for key, _ in node.value if isinstance(key, yaml.ScalarNode)])
            return super().construct_mapping(node, deep)

    try:
        return yaml.load(text, Loader)
    except yaml.YAMLError as error:
        raise ValueError(" ".join(str(error).replace('in "<unicode string>", ', "at ").split())) from None


_PARSERS: dict[str, Callable[[str], object]] = {
    ".toml": tomllib.loads,
    ".yaml": _parse_yaml,
    ".yml": _parse_yaml,
    ".json": parse_json,
}


def load(path: Path, kind: Kind[T]) -> T:
    parse = _PARSERS.get(path.suffix.lower())
    if parse is None:
        raise InvalidFile(f"{path}: the file's name must end in {', '.join(_PARSERS)}")
    with open_text(path) as file:
        text = file.read()
    try:
        return kind.read(parse(text))
    except Invalid as invalid:
        raise InvalidFile(f"{path}: {invalid}") from None
    except (ValueError, RecursionError) as error:
        raise InvalidFile(f"{path}: not valid {path.suffix[1:].upper()}: {error}") from None
