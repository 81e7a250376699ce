import peerfold
from peerfold.reactions.locations import location_of
from peerfold.replica.slot import Slot
from peerfold.replica.views.slots import describe_slot

from support.scenario import task


def claim(job, **fields):
    return {"command": "claim", "node": "n1", "slots": [{"job": job, "task": "t", "slot": 0}], **fields}


def test_a_claim_is_outdated_if_its_own_entry_restarts_the_job():
    """The last claim's timestamp ends the first job, so the gang grows, and with that restarts."""
    *_, last = peerfold.replay(
        [
            {"command": "configure", "rules": 2},
            {"command": "join", "node": "n1", "peers": 2},
            {"command": "submit", "job": {"id": "brief", "time_limit": "1m", "tasks": [task("t", peers=1)]}},
            {"command": "submit", "job": {"id": "gang", "restart": "job", "tasks": [task("t", max_peers=2)]}},
            claim("brief"),
            claim("gang", time=120_000),
        ]
    )
    replica, job, slot = last.replica, last.replica.jobs["gang"], Slot("gang", "t", 0)
    assert replica.claims[slot].token == job.since
    assert describe_slot(replica, job, slot)["state"] == "stopping"
    assert location_of(replica, job, slot) is None
