"""What a node offers, and the units in which that is counted."""

from attrs import frozen

Tags = tuple[str, ...]
"""Sorted, without repeats."""
Resources = tuple[tuple[str, int], ...]
"""Sorted by name, without zeros. Memory is in MiB, everything else in thousandths."""
Devices = tuple[int, ...]
"""Some of one node's GPUs, by number, in order."""

PEERS = "peers"
"""Queues and reservations treat peers as one more resource, counted whole."""
GPU = "gpu"
WHOLE = 1000
"""One GPU, in thousandths."""

# Placement packs these counts into the bits of one int64, so they cannot simply be raised.
MAX_NODES = 1 << 16
MAX_NODE_PEERS = 1 << 14
MAX_CLUSTER_PEERS = 1 << 24

MAX_NODE_GPUS = 1024

EMBEDDED = "embedded/"
"""With a program's name after it, this tags the nodes that are embedded in that program, and the tasks for them.

Such a node suits no task without the tag. No tag that a user gives has a slash.
"""


def with_program(tags: Tags, program: str | None) -> Tags:
    return tags if program is None else tuple(sorted((*tags, EMBEDDED + program)))


def program_in(tags: Tags) -> str | None:
    return next((tag.removeprefix(EMBEDDED) for tag in tags if tag.startswith(EMBEDDED)), None)


@frozen
class Machine:
    name: str
    peers: int
    tags: Tags = ()
    zone: str = ""
    resources: Resources = ()

    @property
    def capacity(self) -> Resources:
        return (PEERS, self.peers), *self.resources

    @property
    def gpus(self) -> int:
        """How many devices it has."""
        return dict(self.resources).get(GPU, 0) // WHOLE

    @property
    def program(self) -> str | None:
        """The program that it is embedded in, if any."""
        return program_in(self.tags)

    @property
    def plain_tags(self) -> Tags:
        """The tags that its operator gave it."""
        return tuple(tag for tag in self.tags if not tag.startswith(EMBEDDED))

    def suits(self, tags: Tags, node: str | None) -> bool:
        return {*tags} <= {*self.tags} and node in (None, self.name) and program_in(tags) == self.program
