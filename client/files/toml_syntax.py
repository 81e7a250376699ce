"""TOML 1.1, as plain data in which numbers and dates keep their spelling."""

from collections.abc import Mapping
from typing import Any, cast

import tomlkit
from tomlkit import items
from tomlkit.exceptions import TOMLKitError

from .words import Numeral


def parse_toml(text: str) -> object:
    """Raises `ValueError`."""
    try:
        return _plain(tomlkit.parse(text + "\n"))  # or it calls the end of an unfinished line a null character
    except TOMLKitError as error:
        raise ValueError(str(error)) from None


def _plain(item: object) -> object:
    match item:
        case Mapping():
            return {key: _plain(value) for key, value in cast("Mapping[str, Any]", item).items()}
        case list():
            return [_plain(value) for value in cast("list[Any]", item)]
        case items.Integer() | items.Float():
            return Numeral(item.as_string(), item.unwrap())
        case items.Date() | items.Time() | items.DateTime():
            return item.as_string()
        case items.Item():
            return item.unwrap()
        case _:
            return item
