"""What a client can be refused."""

from ..log.protocol import LogError


class InvalidFile(ValueError):
    """A file that cannot be used. The message names the file and, where there is one, the field."""


class CommandRejected(Exception):
    """The cluster has refused a command. Every node gives this same reason."""


class NeedsArchive(LogError):
    """The entries have been trimmed from the log."""


class UnknownJob(LookupError):
    def __init__(self, job: str, hint: str) -> None:
        super().__init__(f"there is no job {job}{hint}")


class NoOutput(LookupError):
    """A worker's output is not on this machine. The message says where it is, if anywhere."""
