"""The constants that decide outcomes under the released rules. Another value needs a new rules version.

Not among them are those that only lay out a table, save time or word a message. `mutants.py` tries them all.
"""

from functools import cache
from pathlib import Path
from pkgutil import resolve_name

import pytest
from attrs import asdict

from peerfold.replica import limits
from peerfold.replica.rules import RULES

from support.frozen import differs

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
    "replica.effort": {"ALLOWANCE": 20_000, "BATCH": 4000, "STEP": 20, "_CYCLE": 600, "_DECISION": 10, "_GLANCES": 4},
    "replica.handlers.moving": {"_SMALLER": 16},
    "replica.handlers.retries": {"PLACES_TO_TRY": 4, "_FAILING_ALL_OVER": 16},
    "replica.job_state": {"_LONGEST_BACK_OFF": 60_000},
    "replica.lifecycle": {"_RANGES_NAMED": 20},
    "scheduler.draft.backlog": {"_GROUPS": 32},
    "scheduler.v2.bounds": {"_NEEDS_BOUNDED": 16},
    "scheduler.v2.budget": {
        "BUDGET": 4096,
        "_SEARCH": 8,
        "_EXTRAS_TO_A_DECISION": 1024,
        "_SHARED_EXTRAS_TO_A_DECISION": 256,
        "_FLOATING_TO_A_DECISION": 8,
    },
    "scheduler.v2.clearing": {"_LAST_FEW": 96},
    "scheduler.v2.order": {"ONE_BY_ONE": 8},
    "scheduler.v2.turns": {"_STRIDE_FACTOR": 4},
    "scheduler.v2.victims": {
        "_OTHER_SETS": 8,
        "_SIZES_TRIED": 4,
        "_FEW_VICTIMS": 32,
        "_SIZE_BITS": 41,
        "_PRIORITY_BITS": 19,
    },
    "scheduler.v2.wants": {"_STRIDE_PART": 8},
}

# Ordinary histories never come near these, so each has a log that stands right at it.
# Among the other values are the nearest on either side that the log tells apart.
CAUGHT_BY = {
    "scheduler.v1.cycle._MOST_ATTEMPTS": ("rules-1/circles-endless", [3, 5]),
    "scheduler.v1.grow._MOST_REGROWTHS": ("rules-1/zigzags", [48, 63, 65]),
    "scheduler.v1.preemption._ATTEMPTS": ("rules-1/preemption", [3, 5]),
    "scheduler.placing.place._DRIVER_TRIES": ("rules-1/packing-tries", [8, 31, 33]),
    "scheduler.placing.place._ORDERS_TRIED": ("rules-1/packing-tries", [3, 5]),
    "scheduler.nodes.least_stranding._REMEMBERED": ("rules-1/gpu-requests", [128, 255, 257]),
    "scheduler.nodes.least_stranding._HALVE_AT": ("rules-1/gpu-requests", [32_768, 65_535, 65_537]),
    "scheduler.planning.planner.EFFORT": ("rules-1/planning-effort", [100_000, 199_998, 200_001]),
    "replica.handlers.avoidance._SAMPLED": ("rules-1/crashes", [16, 63, 65]),
    "replica.limits.ENDED_JOBS": ("rules-1/ended-jobs", [500, 999, 1001]),
    "replica.limits.HEALTHY_RUN_MS": ("rules-1/crashes", [600_000, 59_999, 60_001]),
    "replica.limits.CORDONS_OF_DEPARTED": ("rules-1/departed-cordons", [10, 999, 1001]),
    "replica.effort.ALLOWANCE": ("rules-2/effort", [19_998, 20_001]),
    "replica.effort.BATCH": ("rules-2/effort", [3999, 4001]),
    "replica.effort.STEP": ("rules-2/effort", [19, 21]),
    "replica.effort._CYCLE": ("rules-2/effort", [599, 601]),
    "replica.effort._DECISION": ("rules-2/effort", [9, 11]),
    "replica.effort._GLANCES": ("rules-2/effort", [3, 5]),
    "replica.handlers.moving._SMALLER": ("rules-2/effort", [15, 17]),
    "replica.handlers.retries.PLACES_TO_TRY": ("rules-2/failures", [3, 5]),
    "replica.handlers.retries._FAILING_ALL_OVER": ("rules-2/failures", [15, 17]),
    "replica.job_state._LONGEST_BACK_OFF": ("rules-2/failures", [59_999, 60_001]),
    "replica.lifecycle._RANGES_NAMED": ("rules-2/failures", [19, 21]),
    "scheduler.draft.backlog._GROUPS": ("rules-2/failures", [31, 33]),
    "replica.limits.REPLANNED_MOMENTS": ("rules-2/searches", [1023, 1025]),
    "replica.handlers.reservations._HORIZON": ("rules-2/ties", [3_599_999, 3_600_001]),
    "scheduler.admitting.set_aside._FULL": ("rules-2/ties", [255, 257]),
    "scheduler.model.fair_share.FLOOR": ("rules-2/ties", [2**62, 2**64]),
    "scheduler.nodes.least_stranding._CONSULTED": ("rules-2/ties", [47, 49]),
    "scheduler.nodes.least_stranding._ONE_BY_ONE": ("rules-2/ties", [31, 33]),
    "scheduler.planning.allocators._SMOOTHNESS": ("rules-2/ties", [9, 11]),
    "scheduler.v2.victims._OTHER_SETS": ("rules-2/victims", [7, 9]),
    "scheduler.v2.victims._SIZES_TRIED": ("rules-2/victims", [3, 5]),
    "scheduler.v2.victims._FEW_VICTIMS": ("rules-2/victims", [31, 33]),
    "scheduler.v2.bounds._NEEDS_BOUNDED": ("rules-2/budget", [15, 17]),
    "scheduler.v2.budget.BUDGET": ("rules-2/budget", [4095, 4097]),
    "scheduler.v2.budget._SEARCH": ("rules-2/budget", [7, 9]),
    "scheduler.v2.budget._EXTRAS_TO_A_DECISION": ("rules-2/budget", [1023, 1025]),
    "scheduler.v2.budget._SHARED_EXTRAS_TO_A_DECISION": ("rules-2/budget", [255, 257]),
    "scheduler.v2.budget._FLOATING_TO_A_DECISION": ("rules-2/budget", [7, 9]),
    "scheduler.v2.turns._STRIDE_FACTOR": ("rules-2/budget", [3, 5]),
    "scheduler.v2.wants._STRIDE_PART": ("rules-2/budget", [7, 9]),
}


@pytest.mark.parametrize("module", VALUES)
def test_the_constants_are_as_released(module):
    found = vars(resolve_name(f"peerfold.{module}"))
    assert {name: found[name] for name in VALUES[module]} == VALUES[module]


def test_each_gate_is_as_released():
    first, second = (asdict(RULES[version].gates) for version in (1, 2))
    assert [gate for gate, is_open in first.items() if is_open] == ["steps_ahead_of_edits"]
    assert second == {gate: not is_open for gate, is_open in first.items()}


def test_no_limit_is_left_out():
    assert set(filter(str.isupper, vars(limits))) == set(VALUES["replica.limits"])


@cache
def is_as_frozen(path):
    return not differs(path)


@pytest.mark.slow
@pytest.mark.parametrize("constant", CAUGHT_BY)
def test_another_value_changes_the_outcomes_of_a_frozen_log(constant, monkeypatch):
    log, values = CAUGHT_BY[constant]
    path = Path(__file__).parent / f"{log}.jsonl"
    assert is_as_frozen(path)
    for value in values:
        monkeypatch.setattr(f"peerfold.{constant}", value)
        assert differs(path), value
