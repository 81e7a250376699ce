"""Namespaces in which a third party's program can reach no network, and leaves no process behind."""

import fcntl
import os
import socket
import struct
import sys

_SET_INTERFACE_FLAGS, _UP = 0x8914, 1
_AS_ONESELF = [] if os.geteuid() == 0 else ["--map-current-user", "--keep-caps"]
UNSHARE = ["unshare", *_AS_ONESELF, "--net", "--uts", "--pid", "--fork", "--kill-child", "--mount-proc"]
"""The command that follows this must begin by calling `keep_to_loopback`."""


def keep_to_loopback() -> None:
    if [name for _, name in socket.if_nameindex()] != ["lo"]:
        sys.exit("run this in a network namespace that has only loopback")
    with socket.socket() as handle:
        fcntl.ioctl(handle, _SET_INTERFACE_FLAGS, struct.pack("16sH22x", b"lo", _UP))
    socket.sethostname("localhost")
