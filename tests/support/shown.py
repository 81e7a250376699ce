"""Logs for the dashboard to show."""

import json

from peerfold.client.files.jsonl import to_line
from peerfold.replica.slot import Slot

from .fleet import catch_up, exit_with, report
from .scenario import Scenario, task
from .serving import serving

MINUTE, HOUR, MIDNIGHT = 60_000, 3_600_000, 1_773_792_000_000
"""That is 2026-03-18."""
SMALL, GPU = {"cpu": 1, "memory": "2Gi"}, {"cpu": 2, "memory": "8Gi", "gpu": 1}


class Recorder(Scenario):
    def __init__(self):
        super().__init__(rules=1)
        self.time, self.lines, self.hung = MIDNIGHT, [], []
        self.do("configure", rules=2)

    def append(self, data):
        step = super().append(data)
        self.lines.append(to_line(step.entry) + "\n")
        return step

    def at(self, hours):
        self.time = MIDNIGHT + round(hours * HOUR)
        return self

    def run(self, name, *tasks, user="ci", **fields):
        """Submit a job, and have the nodes do their part."""
        self.do("submit", user=user, job={"id": name, "tasks": tasks, **fields})
        self.settle()

    def settle(self):
        list(catch_up(self, self.hung))

    def crash(self, slot, times, status):
        """It is not started again after the last."""
        self.hung.append(slot)
        for _ in range(times):
            self.settle()
            exit_with(self, status, slot)

    def served(self, folder):
        (folder / "pool.jsonl").write_text("".join(self.lines))
        return serving("serve", "--log", folder / "pool.jsonl", "--listen", "0")


def showing(folder, commands):
    (folder / "pool.jsonl").write_text("".join(json.dumps(each) + "\n" for each in commands))
    return serving("serve", "--log", folder / "pool.jsonl", "--listen", "0")


def twelve_hours():
    """Three teams share a pool. At 03:12 a node has been dead for a moment, and by noon much has gone wrong."""
    pool = Recorder()
    queues = [
        {"name": "root.search", "guaranteed": {"cpu": 48}},
        {"name": "root.speech", "guaranteed": {"cpu": 24}},
        {"name": "root.vision", "guaranteed": {"gpu": 16}, "max": {"gpu": 24}},
    ]
    pool.do("configure", queues=queues)
    for number in range(1, 13):
        resources = {"cpu": 16, "memory": "64Gi", "gpu": 4 * (number > 4)}
        lease = {"lease": "20s"} if number == 3 else {}
        pool.join(f"n{number}", 12, resources=resources, address=f"10.0.0.{number}", rules=2, **lease)
    pool.run("kv", task("shard", peers=12, resources=SMALL, env={"VERSION": "1"}), queue="root.search", user="search")
    pool.at(1).run("crawl", task("fetch", peers=24, resources=SMALL), queue="root.search", user="search")
    pool.at(2).run("dictate", task("tune", peers=8, resources=GPU), queue="root.speech", user="speech")
    pool.at(3.25).do("evict", node="n3", heartbeat=pool.replica.beats["n3"].offset, by="n1")
    pool.settle()
    vision = {"queue": "root.vision", "user": "vision", "placement": "tightly-pack"}
    pool.at(5).run("segment", task("train", peers=20, resources=GPU), time_limit="9h", **vision)
    pool.at(8).run("sweep", task("trial", items=5000, max_peers=4, resources=SMALL), queue="root.speech", user="speech")
    pool.at(9).run("depth", task("train", peers=8, resources=GPU), time_limit="2h", **vision)
    pool.run("nightly", task(peers=1), schedule="@daily", queue="root.search", user="search")
    stages = [{"resources": {"gpu": 1}, "count": count, "duration": "2h"} for count in (1, 4)]
    evening = {"arrival": MIDNIGHT + 16 * HOUR, "deadline": MIDNIGHT + 20 * HOUR}
    pool.do("reserve", reservation={"id": "release", **evening, "stages": stages, "order": "order"})
    night = {"arrival": MIDNIGHT + 22 * HOUR, "deadline": MIDNIGHT + 24 * HOUR, "period": "24h"}
    pool.do("reserve", reservation={"id": "daily", **night, "stages": [stages[1] | {"count": 2}]})
    pool.at(11).crash(Slot("crawl", "fetch", 7), times=4, status=3)
    pool.hung.append(Slot("kv", "shard", 0))
    pool.at(11.5).run(
        "kv", task("shard", peers=12, resources=SMALL, env={"VERSION": "2"}), queue="root.search", user="search"
    )
    pool.at(12).do("tick")
    return pool


def fall_ill(pool, slot):
    holder = pool.replica.claims[slot]
    pool.do("unready", node=holder.node, slots=[report(slot, holder.token, why="failed its check")])
