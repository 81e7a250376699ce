"""The constants that decide outcomes under the first rules. Another value needs a new rules version.

Not among them are those that only lay out a table, save time or word a message.
"""

from pathlib import Path
from pkgutil import resolve_name

import pytest

import peerfold
from peerfold.replica import limits
from peerfold.replica.snapshot.encoding import encode_snapshot

from support.frozen import outcome, stored_snapshots

VALUES = {
    "scheduler.v1.cycle": {"_MOST_PASSES": 8, "_MOST_ATTEMPTS": 4},
    "scheduler.model.fair_share": {"_BITS": 64, "ONE": 2**64, "FLOOR": 2**63},
    "scheduler.draft.task_order": {"SCALE": 10_000},
    "scheduler.v1.grow": {"_MOST_REGROWTHS": 64, "_STEADY_STRIDES": 5},
    "scheduler.admitting.set_aside": {"_FULL": 256},
    "scheduler.model.demand": {"DEFAULT_QUEUE": "root.default", "MAX_TASKS": 256},
    "scheduler.model.task": {"UNBOUNDED": 2**40},
    "scheduler.model.machine": {
        "PEERS": "peers",
        "GPU": "gpu",
        "WHOLE": 1000,
        "MAX_NODES": 65_536,
        "MAX_NODE_PEERS": 16_384,
        "MAX_CLUSTER_PEERS": 2**24,
        "MAX_NODE_GPUS": 1024,
    },
    "scheduler.placing.place": {"_ORDERS_TRIED": 4, "_DRIVER_TRIES": 32},
    "scheduler.planning.allocators": {"_SMOOTHNESS": 10},
    "scheduler.planning.planner": {"DAY": 86_400_000, "EFFORT": 200_000},
    "scheduler.v1.preemption": {"_ATTEMPTS": 4},
    "scheduler.model.quantities": {
        "CPU": "cpu",
        "MEMORY": "memory",
        "TIME_UNITS": {"d": 86_400_000, "h": 3_600_000, "m": 60_000, "s": 1000, "ms": 1},
    },
    "scheduler.model.queues": {
        "ROOT": "root",
        "RECOVERY_QUEUE": "root.@recovery@",
        "UNSET": 2**62,
        "MAX_FACTOR": 1_000_000,
    },
    "scheduler.draft.quotas": {"_LOAD_BITS": 40, "_AMOUNT_BITS": 24},
    "scheduler.model.schedule": {"PEER_BITS": 16, "GAP": -1},
    "scheduler.nodes.least_stranding": {
        "_REMEMBERED": 256,
        "_CONSULTED": 48,
        "_HALVE_AT": 65_536,
        "_ONE_BY_ONE": 32,
        "_PLENTY": 1_024_000,
    },
    "replica.handlers.avoidance": {"_SAMPLED": 64},
    "replica.exit_status": {"FAILED_WITH_ZERO": 256},
    "replica.handlers.reservations": {"_HORIZON": 3_600_000},
    "replica.settings": {"PREEMPTION_DELAY": 30_000},
    "replica.limits": {
        "ENTRY_BYTES": 524_288,
        "NAME_LENGTH": 128,
        "TEXT_LENGTH": 65_536,
        "NESTING": 32,
        "TAGS": 64,
        "RESOURCES": 32,
        "GROWING_LANES": 32,
        "TASK_PEERS": 10_000_000,
        "QUANTITY": 2**54,
        "DURATION_MS": 3_153_600_000_000,
        "CLAIMS_AN_ENTRY": 400,
        "RESERVATIONS": 10_000,
        "STAGES": 64,
        "REPLANNED_MOMENTS": 1024,
        "QUEUES": 2000,
        "QUEUE_DEPTH": 16,
        "GROUPS": 1024,
        "CLUSTER_QUANTITY": 2**62 - 1,
        "ID_WINDOW": 65_536,
        "ENDED_JOBS": 1000,
        "CORDONS_OF_DEPARTED": 1000,
        "CRASHES_TO_HALT": 3,
        "STARTS_TO_AVOID": 3,
        "HEALTHY_RUN_MS": 60_000,
        "CANARIES": 1000,
        "CAUSE_LENGTH": 200,
        "EARLIER_REVISIONS": 10,
        "PORTS": 16,
        "SHARDS": 100_000,
        "ITEMS": 1_000_000_000,
        "FAILING_ITEMS": 100_000,
        "DEPENDENCIES": 1000,
        "SCHEDULED_NAME_LENGTH": 100,
        "LATEST_DUE_TIME": 253_402_300_799_999,
    },
    "replica.update": {"LATEST_CLOCK": 2**61},
}

# Ordinary histories never come near these, so each has a log that stands right at it.
# Among the other values are the nearest on either side that the log tells apart.
CAUGHT_BY = {
    "scheduler.v1.cycle._MOST_ATTEMPTS": ("circles-endless", [3, 5]),
    "scheduler.v1.grow._MOST_REGROWTHS": ("zigzags", [48, 63, 65]),
    "scheduler.v1.preemption._ATTEMPTS": ("preemption", [3, 5]),
    "scheduler.placing.place._DRIVER_TRIES": ("packing-tries", [8, 31, 33]),
    "scheduler.placing.place._ORDERS_TRIED": ("packing-tries", [3, 5]),
    "scheduler.nodes.least_stranding._REMEMBERED": ("gpu-requests", [128, 255, 257]),
    "scheduler.nodes.least_stranding._HALVE_AT": ("gpu-requests", [32_768, 65_535, 65_537]),
    "scheduler.planning.planner.EFFORT": ("planning-effort", [100_000, 199_998, 200_001]),
    "replica.handlers.avoidance._SAMPLED": ("crashes", [16, 63, 65]),
    "replica.limits.ENDED_JOBS": ("ended-jobs", [500, 999, 1001]),
    "replica.limits.HEALTHY_RUN_MS": ("crashes", [600_000, 59_999, 60_001]),
    "replica.limits.CORDONS_OF_DEPARTED": ("departed-cordons", [10, 999, 1001]),
}


@pytest.mark.parametrize("module", VALUES)
def test_the_constants_are_as_released(module):
    found = vars(resolve_name(f"peerfold.{module}"))
    assert {name: found[name] for name in VALUES[module]} == VALUES[module]


def test_no_limit_is_left_out():
    assert set(filter(str.isupper, vars(limits))) == set(VALUES["replica.limits"])


def outcomes(path):
    """With the last replica, since no digest shows which ended jobs are forgotten."""
    steps = list(peerfold.replay(path))
    assert not any(step.fault for step in steps)
    return list(map(outcome, steps)), encode_snapshot(steps[-1].replica)


@pytest.mark.slow
@pytest.mark.parametrize("constant", CAUGHT_BY)
def test_another_value_changes_the_outcomes_of_a_frozen_log(constant, monkeypatch, tmp_path):
    log, values = CAUGHT_BY[constant]
    path = Path(__file__).parent / f"rules-1/{log}.jsonl"
    last = stored_snapshots(path, tmp_path)[0].replica
    frozen = path.with_suffix(".digests").read_text().splitlines(), encode_snapshot(last)
    assert outcomes(path) == frozen
    for value in values:
        monkeypatch.setattr(f"peerfold.{constant}", value)
        assert outcomes(path) != frozen, value
