"""Prints the seconds that HyperQueue takes for an array, with its output files and without. `items.py` runs this.

Its server listens on every interface and gives out the host's name, and the package has no setting for either. So this
runs in namespaces of its own, where there is only loopback and the host is `localhost`.
"""

import fcntl
import socket
import struct
import sys
import time

from hyperqueue import Job
from hyperqueue.cluster import LocalCluster, WorkerConfig

_SET_INTERFACE_FLAGS, _UP = 0x8914, 1


def keep_to_loopback() -> None:
    if [name for _, name in socket.if_nameindex()] != ["lo"]:
        sys.exit("run this in a network namespace that has only loopback")
    with socket.socket() as handle:
        fcntl.ioctl(handle, _SET_INTERFACE_FLAGS, struct.pack("16sH22x", b"lo", _UP))
    socket.sethostname("localhost")


def main(items: int, at_a_time: int, command: list[str]) -> None:
    keep_to_loopback()
    with LocalCluster(worker_config=WorkerConfig(cores=at_a_time)) as cluster:
        client = cluster.client()

        def seconds_for(count: int, **output: None) -> float:
            job = Job()
            for _ in range(count):
                job.program(command, **output)
            started = time.monotonic()
            client.wait_for_jobs([client.submit(job)])
            return time.monotonic() - started

        seconds_for(at_a_time)  # until its worker has connected
        print(seconds_for(items), seconds_for(items, stdout=None, stderr=None))


if __name__ == "__main__":
    main(int(sys.argv[1]), int(sys.argv[2]), sys.argv[3:])
