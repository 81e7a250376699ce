"""What the reducer refuses and forgets. These decide outcomes, so they are part of the rules."""

ENTRY_BYTES = 512 * 1024
NAME_LENGTH = 128
TEXT_LENGTH = 64 * 1024
"""The length of one argument, or of a task's parameters as JSON. Linux allows twice that in one string."""
NESTING = 32
TAGS = 64
RESOURCES = 32
GROWING_LANES = 32
"""Different needs among those of a job's tasks that can grow. Ranking them costs the square of this."""
TASK_PEERS = 10_000_000
SHARDS = 100_000
"""The most slots of a task with `min_available`. Those that have no peer are listed one by one."""
ITEMS = 1_000_000_000
FAILING_ITEMS = 100_000
"""Each takes a record in the replica, so an array fails once more than so many have crashed and not succeeded."""
DEPENDENCIES = 1000
SCHEDULED_NAME_LENGTH = 100
"""It is shorter than other names, because a run is named by its job and its due time."""
LATEST_DUE_TIME = 253_402_300_799_999
"""The end of the year 9999."""
PORTS = 16
CANARIES = 1000
QUANTITY = 1 << 54
DURATION_MS = 100 * 365 * 86_400_000
CLAIMS_AN_ENTRY = 400
"""So many fit an entry even with the longest names, and half as many if they have an address, ports or a cause."""
CAUSE_LENGTH = 200
RESERVATIONS = 10_000
STAGES = 64
REPLANNED_MOMENTS = 1024
"""How many changes of the plan one replanning looks ahead. Any beyond them are looked at when they come."""
QUEUES = 2000
QUEUE_DEPTH = 16
GROUPS = 1024
CLUSTER_QUANTITY = (1 << 62) - 1

ID_WINDOW = 1 << 16
"""For how many entries a command's id is remembered. A command that lands later than that has expired."""
ENDED_JOBS = 1000
"""How many ended jobs stay in the replica."""
EARLIER_REVISIONS = 10
"""How many a job keeps, beside its present one."""
CORDONS_OF_DEPARTED = 1000
"""The newest so many are always kept, and never over twice as many beyond the number of nodes."""

CRASHES_TO_HALT = 3
STARTS_TO_AVOID = 3
HEALTHY_RUN_MS = 60_000
"""A worker that ran this long before it crashed starts its back-off afresh."""
