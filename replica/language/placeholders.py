"""`${{...}}` in a task's commands and variables, which its node fills in as it starts a worker."""

import re
from collections.abc import Collection, Iterable, Mapping
from typing import NamedTuple

_PLACEHOLDER = re.compile(r"\$\{\{([^{}]{1,200})\}\}")
SLOT, SIZE, ITEM, ADDRESS = "slot", "size", "item", "address"
_PORT = "port"


class Reference(NamedTuple):
    """A placeholder for the address, or for a port, of one worker."""

    task: str | None
    """It is about this task's slot 0. With None, about the worker that is being started."""
    port: str | None


def placeholders_in(texts: Iterable[str]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(name for text in texts for name in _PLACEHOLDER.findall(text)))


def as_reference(placeholder: str, tasks: Collection[str]) -> Reference | None:
    """None if it stands for no address or port. It is read from the right, since only a task's name may have dots."""
    head, _, last = placeholder.rpartition(".")
    owner, _, word = head.rpartition(".")
    if placeholder == ADDRESS:
        return Reference(task=None, port=None)
    if head == _PORT:
        return Reference(task=None, port=last)
    if last == ADDRESS and head in tasks:
        return Reference(task=head, port=None)
    return Reference(task=owner, port=last) if word == _PORT and owner in tasks else None


def fill(text: str, values: Mapping[str, str]) -> str:
    """Any placeholder that has no value is left as it is."""
    return _PLACEHOLDER.sub(lambda found: values.get(found[1], found[0]), text)


def as_written(placeholder: str) -> str:
    return "${{" + placeholder + "}}"
