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
