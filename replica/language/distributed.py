"""The names by which the ranks of a task with `distributed` find each other. They are those that torchrun sets."""

from typing import NamedTuple

MASTER_PORT = "master"
"""The name of the port that every such task has, and at which its slot 0 listens."""


class RankVariables(NamedTuple):
    """Each field, in capitals, is a variable of the worker."""

    rank: int
    world_size: int
    local_rank: int
    local_world_size: int
    group_rank: int
    master_addr: str
    master_port: int


RANK_VARIABLES = tuple(name.upper() for name in RankVariables._fields)
