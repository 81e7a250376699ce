"""A node's data folder: where each thing is kept in it."""

import os
from contextlib import suppress
from hashlib import blake2b
from pathlib import Path
from typing import NamedTuple

from ..replica.slot import Slot

_LONGEST_FILE_NAME = 255
"""In bytes, on Linux."""


def file_name(name: str) -> str:
    """A name of 128 letters may have 512 bytes. No name has a space, so a shortened one can't clash with another."""
    if len(encoded := name.encode()) <= _LONGEST_FILE_NAME:
        return name
    return f"{name[:50]} {blake2b(encoded, digest_size=16).hexdigest()}"


def default_folders(log: str | None = None) -> list[Path]:
    """This user's default data folders, of one log or of all. A user in a container may have no home."""
    with suppress(RuntimeError, OSError):
        return sorted(_state_home().glob(f"{'*' if log is None else _folder_name(log)}/*"))
    return []


def _folder_name(log: str) -> str:
    return blake2b(os.fsencode(log), digest_size=4).hexdigest()


def _state_home() -> Path:
    return Path(os.environ.get("XDG_STATE_HOME") or Path.home() / ".local/state") / "peerfold"


class DataDir(NamedTuple):
    """The paths inside a data folder. Several nodes may share one folder."""

    path: Path

    @staticmethod
    def default(log: str, node: str) -> "DataDir":
        return DataDir(_state_home() / _folder_name(log) / file_name(node))

    def create(self, node: str) -> None:
        self.path.mkdir(mode=0o700, parents=True, exist_ok=True)
        for folder in self.path / "workers", self.path / "nodes", self.bookmarks, self.crash_reports:
            folder.mkdir(mode=0o700, exist_ok=True)
        (self.path / "nodes" / file_name(node)).touch(mode=0o600)

    def is_of(self, node: str) -> bool:
        """Whether this node has used the folder. The path does not tell, since other machines may have it too."""
        return (self.path / "nodes" / file_name(node)).exists()

    @property
    def bookmarks(self) -> Path:
        return self.path / "bookmarks"

    @property
    def crash_reports(self) -> Path:
        return self.path / "crash-reports"

    def code_of(self, node: str) -> Path:
        """The folder of the code that a node has fetched, and of the environments that it has built."""
        return self.path / "code" / file_name(node)

    def jobs(self) -> list[Path]:
        """The folder of each job's output."""
        return list((self.path / "workers").iterdir())

    def output(self, slot: Slot) -> Path:
        return self.path / "workers" / file_name(slot.job) / file_name(slot.task) / f"{slot.number}.log"
