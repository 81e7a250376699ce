"""Plain data as it is stored: a checksum, and then compressed msgpack."""

import zlib
from hashlib import blake2b
from typing import Any

import msgpack

from ..replica.language.schema import Invalid

_CHECKSUM_BYTES = 16
_LARGEST = 1 << 30


def checksum(data: bytes) -> bytes:
    return blake2b(data, digest_size=_CHECKSUM_BYTES).digest()


def with_checksum(value: object, name: str = "") -> bytes:
    """The checksum also covers the name under which it is stored."""
    body = zlib.compress(msgpack.packb(value), 1)
    return checksum(name.encode() + body) + body


def checked(data: bytes, name: str = "") -> Any:
    """The value that `with_checksum` has stored under this name. Raises `Invalid`."""
    body = data[_CHECKSUM_BYTES:]
    if checksum(name.encode() + body) != data[:_CHECKSUM_BYTES]:
        raise Invalid("its checksum is wrong")
    try:
        return msgpack.unpackb(zlib.decompressobj().decompress(body, _LARGEST))
    except (zlib.error, ValueError, TypeError):
        raise Invalid("it is not compressed msgpack") from None
