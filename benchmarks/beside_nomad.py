"""The same sharded service on peerfold and on Nomad, round by round."""

import json
import statistics
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

import nomad_cluster
import same_service
from harness import Row
from loopback import UNSHARE
from same_service import AT_A_TIME, SHARDS, Figures

from support.broker import POM, jars

ROUNDS = 3
SYSTEMS = {"kafka": "peerfold on Kafka", "sqlite": "peerfold on SQLite", "nomad": f"Nomad {nomad_cluster.VERSION}"}
MEASURES = {
    "start": (f"Start {SHARDS} shards on three nodes", "{:.2f} s"),
    "roll": (f"Roll them, {AT_A_TIME} at a time", "{:.1f} s"),
    "lose_a_node": ("Run them again after a machine's death", "{:.1f} s"),
    "nodes_mb": ("Memory of the three nodes", "{:,.0f} MB"),
    "servers_mb": ("Memory of the broker or server", "{:,.0f} MB"),
    "nodes_cpu": ("Idle CPU of the three nodes", "{:.1%}"),
    "servers_cpu": ("Idle CPU of the broker or server", "{:.1%}"),
    "status": ("The job's status, from the command line", "{:.2f} s"),
}


def one_round(system: str) -> Figures:
    with TemporaryDirectory() as folder:
        Path(folder).chmod(0o1777)  # for Nomad's user
        command = [*UNSHARE, sys.executable, same_service.__file__, system, folder]
        done = subprocess.run(command, stdout=subprocess.PIPE, check=True, start_new_session=True)
    return Figures(*json.loads(done.stdout))


def sharded_service() -> Iterator[Row]:
    nomad_cluster.install()
    jars(POM, "kafka")  # neither could be fetched from inside the namespaces
    rounds = [{system: one_round(system) for system in SYSTEMS} for _ in range(ROUNDS)]
    for field, (measure, form) in MEASURES.items():
        for system, name in SYSTEMS.items():
            values = [getattr(each[system], field) for each in rounds]
            median, least, most = map(form.format, (statistics.median(values), min(values), max(values)))
            yield Row(f"{measure}: {name}", f"{median}, from {least} to {most}")
