"""A seeded log that uses every scheduling feature, on clusters large enough for numpy's vector paths."""

import random

from peerfold.scheduler.model.task import Placement

QUEUES = [
    {"name": "root.org.a", "guaranteed": {"gpu": 8, "peers": 30}},
    {"name": "root.org.b", "guaranteed": {"cpu": 20}, "max": {"peers": 60}},
    {"name": "root.c", "priority_factor": 1.5},
]
RESERVATION = {"id": "r", "deadline": 240_000, "period": "4m", "stages": [{"count": 20, "gang": 20, "duration": "2m"}]}


def varied_log(seed, length):
    """Its last fifth has queues and a reservation."""
    draw, shared_from = random.Random(seed), length * 4 // 5
    for index, command in enumerate(_unshared(seed, length - 2)):
        if index == shared_from:
            yield {"command": "configure", "queues": QUEUES, "hold_after": "2m"}
            yield {"command": "reserve", "reservation": RESERVATION}
        if index >= shared_from and command["command"] == "submit":
            command["job"] |= {"queue": draw.choice(QUEUES)["name"], "reservation": draw.choice([None, None, "r"])}
        yield command


def _unshared(seed, length):
    draw = random.Random(seed)
    nodes, jobs = [], []

    def tags(chance):
        return [tag for tag in ("eu", "gpu", "ssd") if draw.random() < chance]

    def task(index):
        low = draw.choice([1, 1, 2, 5])
        amounts = {"cpu": draw.choice(["250m", 1, 2]), "gpu": draw.choice([0, 0, 0.25, 1])}
        return {
            "name": f"t{index}",
            "command": ["true"],
            "min_peers": low,
            "max_peers": draw.choice([None, low, low + 9]),
            "percentage": draw.choice([10, 25]),
            "tags": tags(0.15),
            "flux": draw.choice(["continue"] * 15 + ["kill"]),
            "resources": draw.choice([None, None, amounts]),
        }

    for i in range(length):
        roll = 0 if i < 40 else draw.random()
        if roll < 0.3:
            nodes.append(f"n{draw.randrange(10**6)}")
            offer = {"cpu": draw.choice([4, 8]), "gpu": draw.choice([0, 2, 4])}
            join = {"peers": draw.choice([4, 8]), "tags": tags(0.5), "zone": draw.choice("abc"), "resources": offer}
            yield {"command": "join", "node": nodes[-1], **join}
        elif roll < 0.5:
            yield {"command": "leave", "node": nodes.pop(draw.randrange(len(nodes)))}
        elif roll < 0.8 or not jobs:
            jobs.append(f"j{draw.randrange(10**6)}")
            job = {
                "id": jobs[-1],
                "tasks": [task(index) for index in range(draw.randint(1, 3))],
                "percentage": draw.choice([5, 10]),
                "task_scheduler": draw.choice(["balanced", "balanced", "percentage", "colocated"]),
                "placement": draw.choice([*Placement, *[Placement.SPREAD] * 8]).value,
            }
            yield {"command": "submit", "job": job}
        elif roll < 0.98:
            yield {"command": "kill", "job": jobs.pop(draw.randrange(len(jobs)))}
        else:
            yield {"command": "configure", "job_scheduler": draw.choice(["balanced", "greedy", "percentage"])}
