"""The records that a snapshot holds.

Released ones must go on loading. So a key keeps its name even if the replica's field has another, a new field needs a
default, and a row never grows: what is added to one goes under a key of its own.
"""

from typing import Any

from ...scheduler.base.lean import lean
from ...scheduler.model.demand import MAX_TASKS
from ...scheduler.model.lanes import UNRESTRICTED
from ...scheduler.model.machine import MAX_NODE_GPUS, MAX_NODES, Devices
from ...scheduler.model.schedule import GAP, PEER_BITS
from .. import limits
from ..job_state import JobState
from ..language.commands import CONFIGURE, Configure, Join
from ..language.job_spec import JOB, JobSpec
from ..language.queue_spec import PERSON, QUEUE_NAME
from ..language.reservation_spec import RESERVATION, ReservationSpec
from ..language.schema import COUNT, FLAG, NAME, Kind, choice, integer, of, record, row, sequence, text
from ..operations import ChoreKind
from ..revisions import Origin
from ..update import LATEST_CLOCK

FORMAT = 1
_MANY = 1 << 32
_SIGNED = integer(-(2**63))
_SEAT = integer(GAP, (MAX_NODES << PEER_BITS) - 1)
_CLOCK = integer(0, LATEST_CLOCK)
_TEXT = text("(?s).*", "", limits.TEXT_LENGTH)
_HEXADECIMAL = text("[0-9a-f]+", "is not hexadecimal")
_SLOT_SET = text("[0-9a-f]+", "is not hexadecimal", _MANY)
_DEVICES = sequence(COUNT, MAX_NODE_GPUS)
_CHORE = choice(ChoreKind), NAME
_AMOUNTS = sequence(row(NAME, COUNT), _MANY)
_HEARD = row(COUNT, _SIGNED)
_PAIRS = sequence(row(COUNT, COUNT), _MANY)
_IDS = sequence(row(NAME, COUNT), limits.ID_WINDOW)


@lean(kw_only=True)
class StoredNode:
    join: Join = of(record(Join))
    """With the number of the last beat."""
    row: int = of(integer(0, MAX_NODES - 1))
    closed: bool = of(FLAG, False)
    joined: int | None = of(COUNT, None)
    """None for a node that is absent, and whose slots are held for it."""
    heard: tuple[int, int] = of(_HEARD, (0, 0))
    """The offset and time of the last beat."""


@lean(kw_only=True)
class StoredFlow:
    changed: int = of(COUNT)
    endpoints: tuple[Any, ...] = of(sequence(row(NAME, COUNT, NAME, COUNT, _TEXT, FLAG), _MANY))
    positions: tuple[Any, ...] = of(sequence(row(NAME, COUNT, _TEXT), _MANY))
    barrier: tuple[int, int] = of(row(COUNT, COUNT))
    checkpointed: int | None = of(COUNT, None)
    checkpointed_at: int | None = of(_CLOCK, None)


@lean(kw_only=True)
class StoredRollout:
    behind: tuple[Any, ...] = of(sequence(row(NAME, COUNT, COUNT), _MANY))
    revisions: tuple[int, ...] = of(sequence(COUNT, _MANY))
    specs: tuple[JobSpec, ...] = of(sequence(JOB, _MANY))
    forced: bool = of(FLAG)
    is_update: bool = of(FLAG)
    halted: str | None = of(_TEXT, None)
    canaries: tuple[tuple[str, int], ...] = of(sequence(row(NAME, COUNT), _MANY), ())
    awaits_promotion: bool = of(FLAG, False)
    unprepared: tuple[str, ...] = of(sequence(NAME, MAX_NODES), ())


@lean(kw_only=True)
class StoredRevision:
    number: int = of(COUNT)
    spec: JobSpec | None = of(JOB, None)
    """None for the job's present one."""
    user: str = of(PERSON)
    time: int | None = of(_SIGNED, None)
    origin: Origin | None = of(choice(Origin), None)
    reason: str | None = of(_TEXT, None)


@lean(kw_only=True)
class StoredFormerPart:
    task: str = of(NAME)
    tags: tuple[str, ...] = of(sequence(_TEXT, _MANY), ())
    node: str | None = of(NAME, None)
    resources: tuple[tuple[str, int], ...] = of(_AMOUNTS, ())
    slots: str = of(_SLOT_SET)


@lean(kw_only=True)
class StoredCrash:
    item: int = of(COUNT)
    crashes: int = of(COUNT)
    status: int = of(_SIGNED)
    node: str = of(NAME)
    why: str | None = of(_TEXT, None)
    retry_at: int | None = of(COUNT, None)


@lean(kw_only=True)
class StoredArray:
    task: str = of(NAME)
    total: int = of(COUNT)
    waiting: tuple[tuple[int, int], ...] = of(_PAIRS)
    running: tuple[tuple[int, int], ...] = of(_PAIRS)
    succeeded: int = of(COUNT)
    crashed: tuple[StoredCrash, ...] = of(sequence(record(StoredCrash), _MANY))


@lean(kw_only=True)
class StoredSchedule:
    job: str = of(NAME)
    last_due: int = of(_SIGNED)
    last_run: str | None = of(NAME, None)


@lean(kw_only=True)
class StoredJob:
    spec: JobSpec = of(JOB)
    number: int = of(COUNT)
    since: int = of(COUNT)
    state: JobState = of(choice(JobState))
    version: int = of(COUNT)
    ending: str | None = of(_TEXT, None)
    user: str = of(PERSON)
    queue: str = of(QUEUE_NAME)
    entered: int = of(_CLOCK)
    ran: int = of(_CLOCK, 0)
    preempted_by: str | None = of(NAME, None)
    victims: tuple[str, ...] = of(sequence(NAME, _MANY), ())
    awaits_claim: bool = of(FLAG, False)
    age: tuple[int, int] = of(row(_CLOCK, _CLOCK), (0, 0))
    """When it was submitted, and since when it waits, as the engine has them."""
    after_loss: bool = of(FLAG, False)
    coordinator: tuple[str, int] | None = of(row(NAME, COUNT), None)
    exits: tuple[Any, ...] = of(sequence(row(NAME, COUNT, _SIGNED, COUNT, COUNT, COUNT, FLAG), _MANY), ())
    """Each slot, with the first five fields of `Exits`. The others are `failed_in` and `exit_causes`."""
    failed_in: tuple[Any, ...] = of(sequence(row(NAME, COUNT, sequence(row(NAME, _DEVICES), _MANY)), _MANY), ())
    last_runs: tuple[Any, ...] = of(sequence(row(NAME, COUNT, NAME, FLAG), _MANY), ())
    revision: int = of(COUNT)
    previous: JobSpec | None = of(JOB, None)
    rollout: StoredRollout | None = of(record(StoredRollout), None)
    strikes: tuple[Any, ...] = of(sequence(row(NAME, COUNT, sequence(row(NAME, COUNT), _MANY), FLAG), _MANY), ())
    binding: tuple[bool, tuple[str, ...]] = of(row(FLAG, sequence(NAME, MAX_NODES)), UNRESTRICTED)
    """The `Restrictions` of its demand."""
    flow: StoredFlow | None = of(record(StoredFlow), None)
    rank: int | None = of(integer(0, 1 << 36), None)
    rooted: tuple[int, ...] = of(sequence(integer(1), MAX_TASKS), ())
    """The size at which each task is frozen, if one of them has a flux of kill."""
    seats: tuple[tuple[int, ...], ...] = of(sequence(sequence(_SEAT, _MANY), MAX_TASKS), ())
    """By task and slot, the seat of its peer."""
    devices: tuple[tuple[int, Devices], ...] = of(sequence(row(_SEAT, _DEVICES), _MANY), ())
    numberings: tuple[tuple[str, str, str], ...] = of(sequence(row(NAME, _SLOT_SET, _SLOT_SET), MAX_TASKS), ())
    """For each task with a finished slot, the slots that it has left and those that have finished."""
    former_parts: tuple[StoredFormerPart, ...] = of(sequence(record(StoredFormerPart), MAX_TASKS), ())
    backlog: tuple[tuple[str, str], ...] = of(sequence(row(NAME, _SLOT_SET), _MANY), ())
    last_locations: tuple[Any, ...] = of(sequence(row(NAME, COUNT, NAME, _AMOUNTS), MAX_TASKS), ())
    exit_causes: tuple[tuple[str, int, str], ...] = of(sequence(row(NAME, COUNT, _TEXT), _MANY), ())
    revisions: tuple[StoredRevision, ...] = of(sequence(record(StoredRevision), _MANY), ())
    arrays: tuple[StoredArray, ...] = of(sequence(record(StoredArray), MAX_TASKS), ())
    waits_for: tuple[str, ...] = of(sequence(NAME, limits.DEPENDENCIES), ())
    submitter: str | None = of(PERSON, None)
    submitted_at: int | None = of(_SIGNED, None)
    started_at: int | None = of(_SIGNED, None)
    ended_at: int | None = of(_SIGNED, None)
    run_time: tuple[int, int] = of(row(_CLOCK, _CLOCK), (0, 0))
    """As the engine has it: when the job started, and how long it had run before."""


@lean(kw_only=True)
class StoredReservation:
    spec: ReservationSpec = of(RESERVATION)
    accepted: int = of(COUNT)
    over_at: int = of(_SIGNED)
    spans: tuple[Any, ...] = of(sequence(row(_CLOCK, _CLOCK, _AMOUNTS), _MANY))


@lean(kw_only=True)
class StoredQueueState:
    history: tuple[Any, ...] = of(sequence(row(_TEXT, _HEXADECIMAL, _CLOCK, _HEXADECIMAL), _MANY))
    """Its numbers are too large for msgpack's."""
    hold: tuple[str, tuple[str, ...]] | None = of(row(NAME, sequence(NAME, MAX_NODES)), None)
    promised_start: int | None = of(COUNT, None)


@lean(kw_only=True)
class StoredReplica:
    format: int = of(integer(FORMAT, FORMAT))
    offset: int = of(integer(-1))
    time: int = of(_SIGNED)
    clock: int = of(_CLOCK)
    digest: str = of(NAME)
    rules: int = of(COUNT)
    settings: Configure = of(CONFIGURE)
    scheduled_at: int = of(_CLOCK)
    """The schedule's clock."""
    ledger: StoredQueueState | None = of(record(StoredQueueState), None)
    """The schedule's `queue_state`."""
    starts: int = of(integer(0, 1 << 36))
    unsettled: tuple[str, ...] | None = of(sequence(NAME, _MANY), None)
    round: tuple[tuple[int, ...], bool] | None = of(row(sequence(COUNT, _MANY), FLAG), None)
    shapes: tuple[tuple[int, int, int, int], ...] = of(sequence(row(COUNT, COUNT, COUNT, COUNT), _MANY))
    """The schedule's `gpu_requests`: the CPU, memory and GPU of each, and its count."""
    nodes: tuple[StoredNode, ...] = of(sequence(record(StoredNode), MAX_NODES))
    jobs: tuple[StoredJob, ...] = of(sequence(record(StoredJob), _MANY))
    ended: tuple[str, ...] = of(sequence(NAME, limits.ENDED_JOBS))
    claims: tuple[Any, ...] = of(sequence(row(NAME, NAME, COUNT, NAME, COUNT, FLAG, FLAG), _MANY))
    """The slot, and the first four fields of its `Holder`. The others are in `locations` and `claimed_items`."""
    reservations: tuple[StoredReservation, ...] = of(sequence(record(StoredReservation), limits.RESERVATIONS))
    absences: tuple[Any, ...] = of(sequence(row(NAME, COUNT, _AMOUNTS), _MANY))
    reviewed_at: int = of(_SIGNED)
    cordoned: tuple[tuple[str, int, bool], ...] = of(sequence(row(NAME, COUNT, FLAG), _MANY))
    drains: tuple[tuple[str, bool], ...] = of(sequence(row(NAME, FLAG), _MANY))
    held: tuple[tuple[str, int], ...] = of(sequence(row(NAME, COUNT), _MANY))
    rolling: tuple[tuple[str, int], ...] = of(sequence(row(NAME, COUNT), _MANY))
    rebalancing: tuple[str, ...] = of(sequence(NAME, _MANY))
    avoiding: tuple[str, ...] = of(sequence(NAME, _MANY))
    young_ids: tuple[tuple[str, int], ...] = of(_IDS)
    old_ids: tuple[tuple[str, int], ...] = of(_IDS)
    last_bug: tuple[int, int, str, bool] | None = of(row(COUNT, _CLOCK, _TEXT, FLAG), None)
    """Release 1.0.0 lacks this field, but stops at any entry that would fill it."""
    starting: tuple[Any, ...] = of(sequence(row(NAME, NAME, COUNT, _CLOCK), _MANY), ())
    """Each slot whose worker has yet to be ready, and the clock of its claim."""
    cordoned_gpus: tuple[Any, ...] = of(sequence(row(NAME, COUNT, _DEVICES), _MANY), ())
    retrying: tuple[Any, ...] = of(sequence(row(NAME, NAME, COUNT, NAME), _MANY), ())
    agenda: tuple[Any, ...] = of(sequence(row(*_CHORE, COUNT), _MANY), ())
    lacking_room: tuple[tuple[ChoreKind, str], ...] = of(sequence(row(*_CHORE), _MANY), ())
    timeouts: tuple[tuple[str, int], ...] = of(sequence(row(NAME, COUNT), _MANY), ())
    reverting: tuple[str, ...] = of(sequence(NAME, _MANY), ())
    locations: tuple[Any, ...] = of(sequence(row(NAME, NAME, COUNT, NAME, _AMOUNTS), _MANY), ())
    """For each claim with a location, the slot, the address and the ports."""
    claimed_items: tuple[Any, ...] = of(sequence(row(NAME, NAME, COUNT, COUNT), _MANY), ())
    """For each claim with an item, the slot and the item."""
    dependents: tuple[tuple[str, tuple[str, ...]], ...] = of(sequence(row(NAME, sequence(NAME, _MANY)), _MANY), ())
    ended_dependencies: tuple[Any, ...] = of(sequence(row(NAME, NAME, NAME, COUNT), _MANY), ())
    schedules: tuple[StoredSchedule, ...] = of(sequence(record(StoredSchedule), _MANY), ())


STORED_REPLICA: Kind[StoredReplica] = record(StoredReplica)
