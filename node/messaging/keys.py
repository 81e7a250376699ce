"""Which slot of a grouped task a key belongs to. Python's own `hash` differs from process to process."""

from typing import Any
from zlib import crc32

import msgpack

_MIXER = 0x9E3779B97F4A7C15
"""A checksum's low bits follow its input too closely, so the slot is taken from the high bits of a product."""


def slot_of(key: object, slots: int) -> int:
    """Keys that are equal in Python get the same one."""
    data = key.encode() if type(key) is str else _bytes_of(key)
    return (crc32(data) * _MIXER & 0xFFFF_FFFF_FFFF_FFFF) * slots >> 64


def _bytes_of(key: object) -> bytes:
    return str.encode(key) if isinstance(key, str) else msgpack.packb(_canonical(key))


def _canonical(key: Any) -> object:
    match key:
        case None | str() | bytes():
            return key
        case int():
            return int(key)
        case float():
            return int(key) if key.is_integer() and -(2**63) <= key < 2**64 else key
        case [*parts]:
            return [_canonical(part) for part in parts]
        case _:
            raise TypeError(f"a key is text, bytes, a number, None or a list of those, and not {type(key).__name__}")
