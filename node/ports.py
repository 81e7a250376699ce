"""Picking free ports for workers."""

import random
import socket
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from itertools import chain

from ..replica.language.ports import Ports
from . import linux

_MOST_TRIES = 2000
_PART_OF_FILES = 4
"""Ports may take one in so many of the node's descriptors."""


class PortPool:
    """A port is free if it can be bound, and no node on this machine has promised it to a worker.

    The promise is an abstract socket with the port in its name, which the kernel takes back if the node dies.
    """

    def __init__(self, numbers: range) -> None:
        self._numbers, self._promised = numbers, dict[int, socket.socket]()
        self._family = socket.AF_INET6 if socket.has_dualstack_ipv6() else socket.AF_INET

    def reserve(self, names: Sequence[str]) -> Ports:
        """Returns a port for each name, or none at all if there are too few."""
        if (len(self._promised) + len(names)) * _PART_OF_FILES > linux.allow_all_files():
            return ()
        # At random, so that a client with an old address is unlikely to reach another service.
        candidates = random.sample(self._numbers, min(len(self._numbers), _MOST_TRIES))
        unused = filter(partial(self._promise, reuses=False), candidates)
        # A port on which closed connections still linger comes last, since not every program can listen there.
        lingering = filter(partial(self._promise, reuses=True), candidates)
        # The filters are lazy, so only as many ports are promised as there are names.
        ports = tuple(zip(sorted(names), chain(unused, lingering), strict=False))
        if len(ports) == len(names):
            return ports
        self.free(ports)
        return ()

    def free(self, ports: Ports) -> None:
        for _, number in ports:
            self._promised.pop(number).close()

    def _promise(self, number: int, *, reuses: bool) -> bool:
        with suppress(OSError):
            for kind in socket.SOCK_STREAM, socket.SOCK_DGRAM:
                with socket.socket(self._family, kind) as trial:
                    if self._family == socket.AF_INET6:
                        trial.setsockopt(socket.IPPROTO_IPV6, socket.IPV6_V6ONLY, 0)
                    trial.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, reuses and kind == socket.SOCK_STREAM)
                    trial.bind(("", number))
            with socket.socket(socket.AF_UNIX) as promise:
                promise.bind(f"\0peerfold-port-{number}")
                self._promised[number] = promise.dup()
                return True
        return False
