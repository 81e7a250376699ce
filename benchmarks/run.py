"""Run the benchmarks and print a table. docs/benchmarks.md has the methods and the latest figures."""

import argparse
import os
import platform
import sys
from functools import partial
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))  # for its real brokers and clusters

import assignors
import beside_nomad
import costly
import gpu_trace
import history
import items
import laptop
import messaging
import on_kafka
import reducer
import sharing
import versions
import what_if

BENCHMARKS = {
    "entries": reducer.entries,
    "mass-move": reducer.mass_move,
    "memory": reducer.memory,
    "sharing": sharing.shared_pool,
    "entries-against-1": versions.plain_entries,
    "sharing-against-1": versions.shared_pool,
    "costly-logs": costly.costly_logs,
    "what-if": what_if.generated_week,
    "what-if-arrays": what_if.with_arrays,
    "what-if-start-over": what_if.without_checkpoints,
    "messaging": messaging.one_hop,
    "items": items.trivial_items,
    "rivals": assignors.rivals,
    "nomad": beside_nomad.sharded_service,
    "failover": partial(on_kafka.on_a_broker, on_kafka.failover),
    "run-code": partial(on_kafka.on_a_broker, laptop.first_output),
    "heartbeats": partial(on_kafka.on_a_broker, on_kafka.thousand_nodes),
    "long-log": partial(on_kafka.on_a_broker, on_kafka.long_log),
    "history": partial(on_kafka.on_a_broker, history.whole_history),
    "stepping-back": history.stepping_back,
    "status": history.status,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"any of {', '.join(BENCHMARKS)}; all by default")
    parser.add_argument("--gpu-trace", type=Path, metavar="DIR", help="pack the Alibaba GPU trace in this folder")
    arguments = parser.parse_args()
    if unknown := [name for name in arguments.names if name not in BENCHMARKS]:
        parser.error(f"there is no benchmark {unknown[0]}")
    chosen = [BENCHMARKS[name] for name in arguments.names]
    if arguments.gpu_trace:
        chosen.append(partial(gpu_trace.packing, arguments.gpu_trace))
    print(f"Python {platform.python_version()} on {platform.machine()}, {os.cpu_count()} cores\n")
    print("| Measure | Result | Target | Met |\n|---|---|---|---|")
    for benchmark in chosen or BENCHMARKS.values():
        for measure, result, target, met in benchmark():
            print(
                f"| {measure} | {result} | {target} | {'' if met is None else 'yes' if met else '**no**'} |", flush=True
            )


if __name__ == "__main__":
    main()
