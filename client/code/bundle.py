"""A folder as one string of bytes, which depends only on its files' paths, kinds and contents."""

import os
import posixpath
import zlib
from collections.abc import Iterable, Sequence
from enum import IntEnum
from hashlib import sha256
from pathlib import Path
from typing import Any, NamedTuple

import msgpack

from ...errors import Error
from ...replica.language.job_spec import CODE_PREFIX

MOST_BYTES = 50 << 20
MOST_FILES = 20_000
_LONGEST_PATH = 4096


class BadBundle(Error):
    """The message says what is wrong with it."""


class FileKind(IntEnum):
    PLAIN = 0
    EXECUTABLE = 1
    LINK = 2


class File(NamedTuple):
    path: str
    """Relative, with slashes."""
    kind: FileKind
    data: bytes
    """The file's contents, or a link's target."""


class Bundle(NamedTuple):
    files: Sequence[File]
    packed: bytes

    @staticmethod
    def of(files: Iterable[File]) -> "Bundle":
        in_order = sorted(files)
        return Bundle(in_order, msgpack.packb(in_order))

    @property
    def hash(self) -> str:
        """The hash is of the uncompressed bytes, since compression may differ between machines."""
        return _hash_of(self.packed)

    @property
    def size(self) -> int:
        return sum(len(file.data) for file in self.files)

    def compressed(self) -> bytes:
        return zlib.compress(self.packed)


def _hash_of(packed: bytes) -> str:
    return CODE_PREFIX + sha256(packed).hexdigest()


def decompress(data: bytes, expected: str) -> Bundle:
    """Raises `BadBundle` unless the bundle has the `expected` hash."""
    try:
        packed = zlib.decompressobj().decompress(data, MOST_BYTES + MOST_FILES * _LONGEST_PATH)
        if _hash_of(packed) != expected:
            raise BadBundle("it does not match its hash")
        files = list(map(_as_file, msgpack.unpackb(packed)))
    except (zlib.error, ValueError, TypeError):
        raise BadBundle("it is damaged") from None
    if len(files) > MOST_FILES:
        raise BadBundle(f"it has over {MOST_FILES:,} files")
    return Bundle(files, packed)


def _as_file(fields: Any) -> File:
    path, kind, data = fields
    if type(path) is not str or type(data) is not bytes:
        raise TypeError
    return File(path=path, kind=FileKind(kind), data=data)


def target_of(link: File) -> str:
    """A link's target from the top of the folder, going by its text. Other links on the way may lead elsewhere."""
    return posixpath.normpath(posixpath.join(posixpath.dirname(link.path), link.data.decode(errors="replace")))


def leads_out(link: File, root: Path) -> bool:
    """Whether a link in the folder `root` points outside it. `root` must be a resolved path."""
    real = Path(os.path.realpath(root / link.path))
    return target_of(link).partition("/")[0] in ("", "..") or not real.is_relative_to(root)


def unpack(bundle: Bundle, root: Path) -> None:
    """Write the files into an empty folder. Raises `BadBundle` or `OSError`.

    Links are made last, when every folder and file is there, so nothing is ever written through one.
    """
    try:
        for file in bundle.files:
            if {"", ".", ".."}.intersection(file.path.split("/")):
                raise BadBundle(f"the path {file.path!r} leads out of its folder")
            (root / file.path).parent.mkdir(parents=True, exist_ok=True)
        for file in bundle.files:
            if file.kind is not FileKind.LINK:
                (root / file.path).touch(mode=0o777 if file.kind is FileKind.EXECUTABLE else 0o666, exist_ok=False)
                (root / file.path).write_bytes(file.data)
        links = [file for file in bundle.files if file.kind is FileKind.LINK]
        for link in links:
            (root / link.path).symlink_to(link.data.decode())
        for link in links:
            if leads_out(link, root.resolve()):
                raise BadBundle(f"the link {link.path!r} leads out of its folder")
    except ValueError:
        raise BadBundle("it has a path that no file may have") from None
