"""Every command that an entry can hold. In the log one is a table, with its class's name under `command`."""

from typing import ClassVar

from attrs import fields_dict

from ...scheduler.base.lean import lean
from ...scheduler.model.demand import JobScheduler
from ...scheduler.model.machine import GPU, MAX_NODE_GPUS, MAX_NODE_PEERS, WHOLE, Machine, Resources, Tags, with_program
from ...scheduler.model.queues import PriorityScope
from ...scheduler.model.task import Placement
from .. import limits
from ..slot import Slot
from .job_spec import CODE, JOB, JobSpec, OutputMode
from .ports import PORT_NUMBER, PORTS, Ports
from .queue_spec import ACL, ANONYMOUS_GROUP, ANONYMOUS_USER, PERSON, QUEUE_TREE, Acl, QueueTree
from .reservation_spec import RESERVATION, ReservationSpec
from .schema import COUNT, FLAG, NAME, NAMES, Invalid, choice, integer, of, record, row, sequence, text
from .units import DURATION_OR_OFF, duration, resources

LEASE = duration(least=500)
_SOME_TEXT = r"[^\x00\ud800-\udfff]+", "is empty, or has a character that no text may have"
_LINE, _CAUSE = text(*_SOME_TEXT, 4096), text(*_SOME_TEXT, limits.CAUSE_LENGTH)
_VERSION = integer(1, 2**31)
_GPU_NUMBER = integer(0, MAX_NODE_GPUS - 1)


class Command:
    __slots__ = ()
    name: ClassVar[str]
    since: ClassVar[int] = 1
    """The rules version that brought it."""

    def __init_subclass__(cls) -> None:
        cls.name = cls.__name__.lower()


# What people send: first about the cluster, and then about jobs, nodes and reservations.


@lean(kw_only=True)
class Operated(Command):
    """A command from a person, or from a program of theirs. Nothing verifies the user and groups that it gives."""

    user: str = of(PERSON, ANONYMOUS_USER)
    groups: tuple[str, ...] = of(sequence(PERSON, limits.GROUPS), (ANONYMOUS_GROUP,))
    reason: str | None = of(_LINE, None)


SIGNATURE = tuple(fields_dict(Operated))
"""The fields that say who has sent a command and why, and not what it is to do."""


@lean(kw_only=True)
class Configure(Operated):
    """Change the settings that it names."""

    rules: int | None = of(_VERSION, None)
    job_scheduler: JobScheduler | None = of(choice(JobScheduler), None)
    lease: int | None = of(LEASE, None)
    max_time_step: int | None = of(duration(least=1), None)
    plan_step: int | None = of(duration(least=1), None)
    absence_grace: int | None = of(duration(), None)
    queues: QueueTree | None = of(QUEUE_TREE, None)
    half_life: int | None = of(duration(least=1), None)
    preemption_delay: int | None = of(duration(least=1), None)
    hold_after: int | None = of(DURATION_OR_OFF, None)
    priority_scope: PriorityScope | None = of(choice(PriorityScope), None, since=2)
    placement: Placement | None = of(choice(Placement), None, since=2)
    admins: Acl | None = of(ACL, None, since=2)
    output: OutputMode | None = of(choice(OutputMode), None, since=2)


CONFIGURE = record(Configure)


@lean(kw_only=True)
class Upgrade(Operated):
    """Move the log to a later rules version."""

    rules: int = of(_VERSION)


@lean(kw_only=True)
class Submit(Operated):
    """Add a job, or update the one of that name if it has not ended."""

    job: JobSpec = of(JOB)
    if_version: int | None = of(COUNT, None)
    """Refuse it if the job has been changed after this offset. With 0, if there is such a job at all."""


@lean(kw_only=True)
class Scale(Operated):
    job: str = of(NAME)
    task: str = of(NAME)
    peers: int = of(integer(1, limits.TASK_PEERS))
    if_version: int | None = of(COUNT, None)


@lean(kw_only=True)
class Rollback(Operated):
    job: str = of(NAME)
    if_version: int | None = of(COUNT, None)
    to: int | None = of(COUNT, None, since=2)
    """A revision. By default the one before the last update."""


@lean(kw_only=True)
class Promote(Operated):
    """Let a rollout go on past its canaries."""

    since = 2
    job: str = of(NAME)
    if_version: int | None = of(COUNT, None)


@lean(kw_only=True)
class Restart(Operated):
    """Restart one slot at once, or without a task, all of the job's slots within its budget."""

    job: str = of(NAME)
    task: str | None = of(NAME, None)
    slot: int | None = of(COUNT, None)

    def __attrs_post_init__(self) -> None:
        if (self.task is None) != (self.slot is None):
            raise Invalid("give both a task and a slot, or neither to restart the whole job")


@lean(kw_only=True)
class Rebalance(Operated):
    """Spread the workers of this job anew, or without one, those of every job."""

    job: str | None = of(NAME, None)


@lean(kw_only=True)
class Kill(Operated):
    job: str = of(NAME)


@lean(kw_only=True)
class Complete(Operated):
    job: str = of(NAME)


@lean(kw_only=True)
class AboutNode(Operated):
    node: str = of(NAME)


@lean(kw_only=True)
class Cordon(AboutNode):
    """Give the node no new worker. With `gpu`, keep new workers off only that GPU."""

    gpu: int | None = of(_GPU_NUMBER, None, since=2)


@lean(kw_only=True)
class Uncordon(AboutNode):
    """Put the node back in service, or with `gpu`, only that GPU."""

    gpu: int | None = of(_GPU_NUMBER, None, since=2)


@lean(kw_only=True)
class Drain(AboutNode):
    """Move the node's workers off it, within their jobs' budgets."""


@lean(kw_only=True)
class Hold(AboutNode):
    """If the node goes within this time, its slots wait for it until the time is up."""

    duration: int = of(duration())


@lean(kw_only=True)
class Reserve(Operated):
    reservation: ReservationSpec = of(RESERVATION)
    update: bool = of(FLAG, False)
    """Plan it in place of the one with its id, which stays if no plan is found."""


@lean(kw_only=True)
class Unreserve(Operated):
    reservation: str = of(NAME)


# What nodes send about themselves, each other and time.


@lean(kw_only=True)
class Join(Command):
    """It also counts as the node's first heartbeat. A node without a lease, as in a scenario, never times out."""

    node: str = of(NAME)
    peers: int = of(integer(1, MAX_NODE_PEERS))
    tags: Tags = of(NAMES, ())
    zone: str = of(NAME, "")
    resources: Resources = of(resources(round_up=False), ())
    address: str | None = of(NAME, None)
    """The host name or IP address at which other nodes' workers can reach this one's."""
    data_dir: str | None = of(_LINE, None)
    """Where its workers' output is."""
    process: str | None = of(NAME, None)
    lease: int | None = of(LEASE, None)
    beat: int = of(COUNT, 0)
    rules: int = of(_VERSION, 1)
    """The newest rules version that the process supports."""
    embedded: str | None = of(NAME, None, since=2)
    """The program that the node is part of. It then gets only the tasks that name this program."""

    def __attrs_post_init__(self) -> None:
        gpus, fraction = divmod(dict(self.resources).get(GPU, 0), WHOLE)
        if fraction or gpus > MAX_NODE_GPUS:
            raise Invalid(f"a node has a whole number of GPUs, up to {MAX_NODE_GPUS}", "resources", GPU)

    @staticmethod
    def offering(
        machine: Machine,
        *,
        address: str | None = None,
        data_dir: str | None = None,
        process: str | None = None,
        lease: int | None = None,
        beat: int = 0,
        rules: int = 1,
    ) -> "Join":
        return Join(
            node=machine.name,
            peers=machine.peers,
            tags=machine.plain_tags,
            embedded=machine.program,
            zone=machine.zone,
            resources=machine.resources,
            address=address,
            data_dir=data_dir,
            process=process,
            lease=lease,
            beat=beat,
            rules=rules,
        )

    @property
    def is_from_a_process(self) -> bool:
        """A node that a file or a test merely describes folds no log, and so has no rules to support."""
        return self.process is not None and self.lease is not None

    def machine(self) -> Machine:
        return Machine(self.node, self.peers, with_program(self.tags, self.embedded), self.zone, self.resources)


@lean(kw_only=True)
class Heartbeat(Command):
    node: str = of(NAME)
    process: str = of(NAME)
    beat: int = of(COUNT)
    """Rises with every join and heartbeat that the process sends."""
    offset: int = of(COUNT)
    digest: str = of(NAME)
    """The sender's digest at `offset`, for others to compare with their own."""


@lean(kw_only=True)
class Leave(Command):
    """Sent only once the node's workers are dead."""

    node: str = of(NAME)
    process: str | None = of(NAME, None)


@lean(kw_only=True)
class Evict(Command):
    """Remove a node whose lease has run out. It is rejected if the node has sent a later heartbeat."""

    node: str = of(NAME)
    heartbeat: int = of(COUNT)
    """The offset of the node's last heartbeat, as far as the sender knows."""
    by: str | None = of(NAME, None)
    """The sender, for audits."""


@lean(kw_only=True)
class Tick(Command):
    """It does nothing itself, but its timestamp moves the clock, and its entry goes on with any work that is left."""


@lean(kw_only=True)
class Due(Command):
    """A node has worked out that a run of a scheduled job is due."""

    since = 2
    job: str = of(NAME)
    revision: int = of(COUNT)
    """The revision of the job whose schedule the node has gone by."""
    at: int = of(integer(0, limits.LATEST_DUE_TIME))
    """A timestamp."""


# What nodes send about their slots.


@lean(kw_only=True)
class SlotReport:
    """A slot that a node names, and for a slot that it holds, what became of the worker."""

    job: str = of(NAME)
    task: str = of(NAME)
    slot: int = of(COUNT)
    token: int | None = of(COUNT, None)
    exit: int | None = of(integer(-255, 255), None)
    """The status of a worker that ended by itself; a signal's number is negative."""
    ran: int = of(COUNT, 0)
    """For how many milliseconds the worker ran."""
    lapsed: bool = of(FLAG, False)
    """The worker was lost with its node's lease or warden, through no fault of its own."""
    forced: bool = of(FLAG, False)
    """It was asked to stop, and had to be killed."""
    address: str | None = of(NAME, None, since=2)
    ports: Ports = of(PORTS, (), since=2)
    """In a claim, these two say where the worker is to be found."""
    why: str | None = of(_CAUSE, None, since=2)
    """What the worker did for its node to stop it, as in "passed its memory_limit of 1Gi"."""


@lean(kw_only=True)
class _AboutSlots(Command):
    node: str = of(NAME)
    process: str | None = of(NAME, None)
    slots: tuple[SlotReport, ...] = of(sequence(record(SlotReport), limits.CLAIMS_AN_ENTRY, least=1))


@lean(kw_only=True)
class Claim(_AboutSlots):
    """Take those of the slots that nobody holds. The entry's offset is their fencing token."""


@lean(kw_only=True)
class Ready(_AboutSlots):
    """The workers with these tokens have passed their check, or without one have said so or been up for long enough."""


@lean(kw_only=True)
class Unready(_AboutSlots):
    """Their node is stopping the workers with these tokens of its own accord, which may take their grace time."""

    since = 2


@lean(kw_only=True)
class Release(_AboutSlots):
    """The workers with these tokens are dead, or were never started."""


@lean(kw_only=True)
class Prepared(Command):
    """A node for which a rollout waits has the job's new code and its environment, or says `why` it can't have them."""

    since = 2
    node: str = of(NAME)
    process: str | None = of(NAME, None)
    job: str = of(NAME)
    code: str = of(CODE)
    why: str | None = of(_LINE, None)


# What nodes send for the workers of streams.


@lean(kw_only=True)
class FromWorker(Command):
    """Appended by a node for one worker of a stream."""

    node: str = of(NAME)
    process: str | None = of(NAME, None)
    job: str = of(NAME)
    task: str = of(NAME)
    slot: int = of(COUNT)
    token: int = of(COUNT)

    @property
    def sender(self) -> Slot:
        return Slot(self.job, self.task, self.slot)


@lean(kw_only=True)
class Listen(FromWorker):
    """The worker can be reached at this address, with this public key."""

    host: str = of(NAME)
    port: int = of(PORT_NUMBER)
    key: str = of(text(r"[0-9a-zA-Z.:+=^!/*?&<>()\[\]{}@%$#-]{40}", "is no public key in Z85"))
    curve: bool = of(FLAG, False)


@lean(kw_only=True)
class Checkpoint(FromWorker):
    """From the coordinator: a barrier has passed every task. If it is `final`, so has the end of the inputs."""

    version: int = of(COUNT)
    epoch: int = of(COUNT)
    barrier: int = of(COUNT)
    positions: tuple[tuple[str, int, str], ...] = of(sequence(row(NAME, COUNT, _LINE), limits.TASK_PEERS), ())
    """Each input's task and slot, and its position as JSON."""
    final: bool = of(FLAG, False)


@lean(kw_only=True)
class Rewind(FromWorker):
    """Values have been lost, so the epoch is to end."""

    epoch: int = of(COUNT)
    why: str = of(_LINE)


@lean(kw_only=True)
class Fail(FromWorker):
    """The job is wrong in a way that no restart would mend."""

    why: str = of(_LINE)
