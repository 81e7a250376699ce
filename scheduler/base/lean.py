"""Frozen attrs classes that are quick to define.

attrs compiles each method of each class whenever its module is imported, and that is much of a short command's time.
A class that is seldom compared or printed can share slower methods instead.
"""

from collections.abc import Callable
from typing import Any, TypeVar, dataclass_transform

import attrs

T = TypeVar("T")


def _values(self: Any) -> tuple[Any, ...]:
    return attrs.astuple(self, recurse=False)


def _equals(self: object, other: object) -> bool:
    return type(other) is type(self) and _values(other) == _values(self)


def _hash(self: object) -> int:
    return hash(_values(self))


def _shown(self: Any) -> str:
    fields = (f"{name}={value!r}" for name, value in attrs.asdict(self, recurse=False).items())
    return f"{type(self).__name__}({', '.join(fields)})"


@dataclass_transform(frozen_default=True)
def lean(*, kw_only: bool = False, eq: bool = True) -> Callable[[type[T]], type[T]]:
    """Use it in place of `attrs.frozen`."""
    shared: dict[str, object] = {"__repr__": _shown, **({"__eq__": _equals, "__hash__": _hash} if eq else {})}

    def define(cls: type[T]) -> type[T]:
        made = attrs.frozen(kw_only=kw_only, eq=False, repr=False)(cls)
        for name, method in shared.items():
            setattr(made, name, method)
        return made

    return define
