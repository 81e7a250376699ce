"""Prints the seconds that HyperQueue takes for an array, with its output files and without. `items.py` runs this.

Its server listens on every interface and gives out the host's name, and the package has no setting for either. So this
runs in namespaces of its own, where there is only loopback and the host is `localhost`.
"""

import sys
import time

from hyperqueue import Job
from hyperqueue.cluster import LocalCluster, WorkerConfig
from loopback import keep_to_loopback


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
