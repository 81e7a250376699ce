"""The errors that a client raises."""

from ..errors import Error
from ..log.protocol import LogError
from ..replica.language.schema import Invalid


class InvalidFile(Invalid):
    """A file that cannot be used. The message names the file and, where there is one, the field."""


class CommandRejected(Error):
    """The cluster has refused a command. Every node gives this same reason."""


class NeedsArchive(LogError):
    """The entries have been trimmed from the log."""


class UnknownJob(CommandRejected, LookupError):
    """The replica has no such job: there never was one, or it ended long ago."""


class NoOutput(Error, LookupError):
    """A worker's output is not on this machine. The message says where it is, if anywhere."""
