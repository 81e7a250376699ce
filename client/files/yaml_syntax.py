"""YAML 1.2, as plain data. The type of a word without quotes is not guessed: it is left to the word's field."""

import re
import warnings
from typing import Any, cast

from ruamel.yaml import YAML, ScalarNode, YAMLError
from ruamel.yaml.error import MarkedYAMLError
from ruamel.yaml.resolver import VersionedResolver
from ruamel.yaml.tag import Tag

from ...replica import limits
from ...replica.language.schema import Invalid
from .json_syntax import once_each
from .words import Bare, is_null, stray_in

Node = Any
"""The parser's nodes have no type annotations."""

_STANDARD = "tag:yaml.org,2002:"
_UNQUOTED = "unquoted"
_MOST_VALUES = limits.ENTRY_BYTES
"""Each value takes at least one byte of an entry, so a file with more could never be sent."""


class _NoGuessing(VersionedResolver):
    def resolve(self, kind: Any, value: Any, implicit: Any) -> Any:
        is_unquoted = kind is ScalarNode and implicit[0]
        return Tag(suffix=_UNQUOTED) if is_unquoted else cast("Any", super()).resolve(kind, value, implicit)


def parse_yaml(text: str) -> object:
    """Raises `ValueError`, which is an `Invalid` if the file is valid YAML."""
    documents = [each for each in map(_Expansion().plain, _compose(text)) if not is_null(each)]
    if len(documents) > 1:
        raise Invalid(f"it has {len(documents)} documents, with --- between them; put each in a file of its own")
    return documents[0] if documents else None


def _compose(text: str) -> list[Node]:
    parser: Any = YAML(typ="safe", pure=True)
    parser.Resolver = _NoGuessing
    try:
        with warnings.catch_warnings(action="ignore"):  # of an anchor that is defined again, which YAML allows
            return list(parser.compose_all(text))
    except MarkedYAMLError as error:
        problem, mark = cast("Any", error).problem, cast("Any", error).problem_mark
        raise ValueError(f"{problem} at line {mark.line + 1}, column {mark.column + 1}") from None
    except (YAMLError, AssertionError) as error:  # it asserts that a %YAML directive has a version that it knows
        raise ValueError(" ".join(str(error).split())) from None


class _Expansion:
    """Follows aliases and merges, and counts the values: a few lines of aliases can stand for billions."""

    def __init__(self) -> None:
        self._values = 0
        self._begun: set[Node] = set()
        self._done: dict[Node, tuple[object, int]] = {}
        """What each node has become, and how many values that holds."""

    def plain(self, node: Node) -> object:
        if node in self._done:
            self._values += self._done[node][1]
        elif node in self._begun:
            raise Invalid("a table or a list contains itself")
        else:
            self._begun.add(node)
            before = self._values
            found = _scalar(node) if node.id == "scalar" else self._collection(node)
            self._values += 1
            self._done[node] = found, self._values - before
        if self._values > _MOST_VALUES:
            raise Invalid(f"it has over {_MOST_VALUES:,} values, with its aliases filled in")
        return self._done[node][0]

    def _collection(self, node: Node) -> object:
        if node.id == "sequence" and _tag(node) == "seq":
            return [self.plain(item) for item in node.value]
        if node.id == "mapping" and _tag(node) == "map":
            return self._table(node)
        raise _unknown_tag(node)

    def _table(self, node: Node) -> dict[object, object]:
        if not all(key.id == "scalar" for key, _ in node.value):
            raise Invalid(f"a key near line {_line(node)} is a table or a list; put text with braces in quotes")
        table = once_each((self.plain(key), self.plain(value)) for key, value in node.value)
        if not any(isinstance(key, Bare) and key == "<<" for key in table):
            return table
        merged = table.pop("<<")
        for source in cast("list[object]", merged) if isinstance(merged, list) else [merged]:
            if not isinstance(source, dict):
                raise ValueError(f"<< takes a table or a list of tables, near line {_line(node)}")
            table = cast("dict[object, object]", source) | table
        return table


def _scalar(node: Node) -> object:
    tag, word = _tag(node), cast("str", node.value)
    # YAML takes these characters for letters, so they would end up in the value, or move its key to another level.
    if node.style is None and (stray_in(word[:1]) or re.search(":\xa0|\xa0$", word)):
        raise ValueError(f"{word!r} is unclear at line {_line(node)}")
    if tag == "str":
        return word
    if tag in (_UNQUOTED, "null", "bool", "int", "float", "timestamp"):
        return Bare(word)
    raise _unknown_tag(node)


def _tag(node: Node) -> str:
    return str(node.tag).removeprefix(_STANDARD)


def _line(node: Node) -> int:
    return node.start_mark.line + 1


def _unknown_tag(node: Node) -> Invalid:
    tag = str(node.tag).replace(_STANDARD, "!!")
    return Invalid(f"the tag {tag} at line {_line(node)} is unknown; if it is text, put it in quotes")
