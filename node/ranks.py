"""What a rank of a task with `distributed` needs of this machine."""

import os
import socket

import psutil

from ..reactions.messages import LOOPBACK, Rank, StartWorker
from ..scheduler.model.machine import WHOLE


def check_reach(rank: Rank) -> None:
    """Refuse a rank that can't reach rank 0. It would wait at its own machine's loopback for up to half an hour."""
    if rank.confined_to not in (None, socket.gethostname()):
        raise OSError(
            f"rank 0 is on another machine, {rank.confined_to}, and listens only on loopback; "
            "start every node with an --address that the others can reach"
        )


def defaults(order: StartWorker, rank: Rank) -> dict[str, str]:
    """Variables that give way to the node's own, and to the task's."""
    found: dict[str, str] = {}
    if rank.variables.local_world_size > 1:
        # Each rank would otherwise start a thread for every core of the machine.
        found["OMP_NUM_THREADS"] = str(max(1, dict(order.task.resources).get("cpu", 0) // WHOLE))
    if interface := _interface(order.location.address, rank.variables.master_addr):
        # gloo would otherwise listen at whatever the host's name stands for, which is often 127.0.1.1.
        found["GLOO_SOCKET_IFNAME"] = interface
    return {name: value for name, value in found.items() if name not in os.environ}


def _interface(own: str, master: str) -> str | None:
    """The network interface at which the other ranks reach this one, if that is known."""
    if own == LOOPBACK and master != LOOPBACK:
        return None
    address = LOOPBACK if master == LOOPBACK else own
    interfaces = psutil.net_if_addrs().items()
    return next((name for name, found in interfaces if any(each.address == address for each in found)), None)
