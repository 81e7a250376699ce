"""A task as its author wrote it, and the rules that it must keep by itself."""

from enum import StrEnum
from functools import cached_property

from ...scheduler.base.lean import lean
from ...scheduler.model.demand import MAX_TASKS
from ...scheduler.model.machine import GPU, MAX_NODE_GPUS, WHOLE, Resources, Tags, with_program
from ...scheduler.model.task import UNBOUNDED, Sizing, TaskDemand
from .. import limits
from .check_spec import CheckSpec
from .distributed import MASTER_PORT, RANK_VARIABLES
from .item_ranges import ITEM_RANGES, Ranges, count_items
from .placeholders import placeholders_in
from .ports import PORT_NAMES, variable_of
from .schema import (
    ARGUMENT,
    COMMAND,
    FLAG,
    NAME,
    NAMES,
    Invalid,
    Kind,
    Plain,
    Values,
    choice,
    integer,
    of,
    record,
    sequence,
    suggestion,
    table_of,
    text,
    then,
)
from .units import MEMORY_SIZE, PARAMS, resources


class Flux(StrEnum):
    """What a task does when it loses a peer."""

    CONTINUE = "continue"
    RECOVER = "recover"
    KILL = "kill"


class OnExit(StrEnum):
    """What it means when a worker exits with status 0."""

    FINISH = "finish"
    RESTART = "restart"
    COMPLETE_JOB = "complete-job"


PEER_COUNT = integer(1, limits.TASK_PEERS)
PERCENTAGE = integer(1, 100)
_PATH = text(r"[^\x00\ud800-\udfff]+", "is no path", 4096)
_VARIABLE = text(r"(?!PEERFOLD_)[A-Za-z_][A-Za-z0-9_]*", "is no name for a variable, or begins with PEERFOLD_")
_ANY_VARIABLE = text(
    r"(?!PEERFOLD_)[!-<>-~]+",
    "is no name for a variable: use ASCII without spaces or =, and don't begin with PEERFOLD_",
)
_NOT_FOR_A_SHELL = r"(?![A-Za-z_][A-Za-z0-9_]*\Z)[!-<>-~]+"
"""Names such as `discovery.type`, which a program can be given though a shell can't set them."""
_WORD = r"[0-9A-Za-z_\xa1-\ud7ff\ue000-\U0010ffff]+"
_DOTTED = rf"{_WORD}(\.{_WORD})*"
_FUNCTION = text(f"{_DOTTED}:{_DOTTED}", "is not of the form module:name", 512)
_OF_A_PROCESS = (
    *("command", "function", "python", "cwd", "env", "secrets"),
    *("on_exit", "ports", "check", "memory_limit", "items", "distributed"),
)


def _read_environment(value: object) -> tuple[tuple[str, str], ...]:
    variables: list[tuple[str, str]] = []
    for name, setting in table_of(value).items():
        name = _ANY_VARIABLE.read(name)
        try:
            variables.append((name, ARGUMENT.read(setting)))
        except Invalid as invalid:
            raise invalid.inside(name) from None
    return tuple(sorted(variables))


_ENVIRONMENT = Kind(Values(Plain.TEXT, newer_keys=((_NOT_FOR_A_SHELL, 2),)), _read_environment, dict)


@lean(kw_only=True)
class TaskSpec:
    name: str = of(NAME)
    command: tuple[str, ...] | None = of(COMMAND, None)
    function: str | None = of(_FUNCTION, None)
    params: str = of(PARAMS, "{}")
    python: str | None = of(_PATH, None)
    cwd: str | None = of(_PATH, None)
    env: tuple[tuple[str, str], ...] = of(_ENVIRONMENT, ())
    secrets: tuple[str, ...] = of(then(sequence(_VARIABLE, limits.TAGS), lambda names: tuple(sorted(set(names)))), ())
    peers: int | None = of(PEER_COUNT, None)
    min_peers: int | None = of(PEER_COUNT, None)
    max_peers: int | None = of(PEER_COUNT, None)
    percentage: int | None = of(PERCENTAGE, None)
    after: tuple[str, ...] = of(then(sequence(NAME, MAX_TASKS), lambda names: tuple(dict.fromkeys(names))), ())
    group_by: str | None = of(ARGUMENT, None)
    flux: Flux = of(choice(Flux), Flux.CONTINUE)
    tags: Tags = of(NAMES, ())
    node: str | None = of(NAME, None)
    resources: Resources = of(resources(round_up=True), ())
    min_available: int | None = of(PEER_COUNT, None, since=2)
    per_node: bool = of(FLAG, False, since=2)
    on_exit: OnExit | None = of(choice(OnExit), None, since=2)
    ports: tuple[str, ...] = of(PORT_NAMES, (), since=2)
    check: CheckSpec | None = of(record(CheckSpec), None, since=2)
    memory_limit: int | None = of(MEMORY_SIZE, None, since=2)
    items: int | None = of(integer(1, limits.ITEMS), None, since=2)
    only_items: Ranges | None = of(ITEM_RANGES, None, since=2)
    distributed: bool = of(FLAG, False, since=2)
    embedded: str | None = of(NAME, None, since=2)
    """The program whose embedded nodes own its slots, with no worker process."""

    @property
    def low(self) -> int:
        return 1 if self.items else self.peers or self.min_peers or 1

    @property
    def high(self) -> int:
        return min(self.peers or self.max_peers or UNBOUNDED, self.items or UNBOUNDED)

    @property
    def size(self) -> int | None:
        """What its workers are told: how many items there are, or how many slots if that is fixed."""
        return self.items or (self.low if self.low == self.high else None)

    @property
    def item_ranges(self) -> Ranges:
        """The items that it is to run."""
        return self.only_items or (((0, self.items),) if self.items else ())

    @property
    def fewest(self) -> int:
        """The workers that its job can't run without."""
        return self.min_available or self.low

    @property
    def sizing(self) -> Sizing:
        if self.per_node:
            return Sizing.PER_NODE
        if self.items:
            return Sizing.ITEMS
        return Sizing.SHARDED if self.fewest < self.low else Sizing.ELASTIC

    @property
    def restarts_on_exit(self) -> bool:
        """Unless it says otherwise, a per-node task does, since it is to be on every node for as long as it runs."""
        return self.on_exit is OnExit.RESTART or (self.per_node and self.on_exit is None)

    @property
    def gpu(self) -> int:
        return dict(self.resources).get(GPU, 0)

    @property
    def process(self) -> tuple[object, ...]:
        """All that a worker can't take on without being started again."""
        program = self.command, self.function, self.params, self.python, self.cwd, self.env, self.secrets
        return *program, self.resources, self.ports, self.check, self.memory_limit, self.distributed

    @cached_property
    def placeholders(self) -> tuple[str, ...]:
        """What stands between `${{` and `}}` in its commands and variables, whether or not it means anything."""
        checking = self.check and self.check.command
        return placeholders_in([*(self.command or ()), *dict(self.env).values(), *(checking or ())])

    def demand(self, *, weighted: bool) -> TaskDemand:
        demand = TaskDemand(
            name=self.name,
            low=self.fewest,
            high=self.high,
            sizing=self.sizing,
            weight=self.percentage if weighted and self.percentage else 1,
            tags=with_program(self.tags, self.embedded),
            node=self.node,
            resources=self.resources,
            immovable=self.flux is Flux.KILL,
        )
        return demand.with_items_left(count_items(self.item_ranges)) if self.items else demand

    def __attrs_post_init__(self) -> None:
        if self.embedded:
            self._check_embedded()
        elif (self.command is None) == (self.function is None):
            raise Invalid("needs either a command or a function" + (", not both" if self.command else ""))
        if self.python and not self.function:
            raise Invalid("is the interpreter of a function, and this task has a command", "python")
        if both := sorted(dict(self.env).keys() & self.secrets):
            raise Invalid(f"{both[0]} is set in env as well", "secrets")
        if self.distributed:
            self._check_ranks()
            self._add_master_port()
        if self.items or self.only_items:
            self._check_items()
        if self.peers and (self.min_peers or self.max_peers):
            raise Invalid("sets both bounds, so leave out min_peers and max_peers", "peers")
        if self.low > self.high:
            raise Invalid(f"{self.low} is above max_peers, {self.high}", "min_peers")
        if self.flux is Flux.RECOVER and self.low != self.high:
            raise Invalid("recover needs a fixed number of peers; set peers", "flux")
        if (self.gpu > WHOLE and self.gpu % WHOLE) or self.gpu > MAX_NODE_GPUS * WHOLE:
            raise Invalid(f"must be a fraction of one GPU, or up to {MAX_NODE_GPUS} whole ones", "resources", GPU)
        if self.per_node and (self.peers or self.min_peers or self.max_peers):
            raise Invalid("lets the nodes decide the size, so leave out peers, min_peers and max_peers", "per_node")
        if self.min_available:
            self._check_shards(self.min_available)
        if self.check and self.check.uses_a_port:
            self._check_checked_port(self.check.port)

    def _check_embedded(self) -> None:
        if field := next((name for name in _OF_A_PROCESS if getattr(self, name)), None):
            raise Invalid("can't be set in an embedded task, for which no process is started", field)

    def _check_ranks(self) -> None:
        given = {"items": self.items, "per_node": self.per_node, "min_available": self.min_available}
        if field := next(filter(given.get, given), None):
            raise Invalid("can't be set in a distributed task, whose ranks are fixed and all run together", field)
        if self.low != self.high:
            raise Invalid("needs a fixed number of ranks; set peers", "distributed")
        for field, names in ("env", dict(self.env)), ("secrets", self.secrets):
            if taken := next((name for name in RANK_VARIABLES if name in names), None):
                raise Invalid(f"{taken} is set by the node in a distributed task, so leave it out", field)
        if self.check and self.check.uses_a_port and (self.check.port or (*self.ports, MASTER_PORT)[0]) == MASTER_PORT:
            raise Invalid(f"needs a port other than {MASTER_PORT!r}, at which only rank 0 listens", "check")

    def _add_master_port(self) -> None:
        """As if its author had listed it, so that it is picked, logged and shown as any other."""
        if MASTER_PORT in self.ports:
            return
        if variable_of(MASTER_PORT) in map(variable_of, self.ports) or len(self.ports) == limits.PORTS:
            problem = f"a distributed task has the port {MASTER_PORT!r}, and up to {limits.PORTS - 1} of other names"
            raise Invalid(problem, "ports")
        object.__setattr__(self, "ports", (*self.ports, MASTER_PORT))

    def _check_items(self) -> None:
        if self.items is None:
            raise Invalid("chooses among the items of an array; set items", "only_items")
        if (last := self.item_ranges[-1][1] - 1) >= self.items:
            raise Invalid(f"there is no item {last}: {self.items} items are 0 to {self.items - 1}", "only_items")
        given = {
            "min_peers": self.min_peers not in (None, 1),
            "min_available": self.min_available,
            "per_node": self.per_node,
            "on_exit": self.on_exit not in (None, OnExit.FINISH),
            "flux": self.flux is not Flux.CONTINUE,
        }
        if field := next(filter(given.get, given), None):
            raise Invalid("can't be set in a task with items, each of which runs by itself until it succeeds", field)

    def _check_shards(self, min_available: int) -> None:
        if self.peers is None:
            raise Invalid("needs a fixed number of shards; set peers", "min_available")
        if min_available > self.peers:
            raise Invalid(f"{min_available} is above peers, {self.peers}", "min_available")
        if self.peers > limits.SHARDS:
            raise Invalid(f"must be at most {limits.SHARDS:,} in a task with min_available", "peers")

    def _check_checked_port(self, port: str | None) -> None:
        if not self.ports:
            raise Invalid('needs a port to ask; give the task one, as in ports = ["http"]', "check")
        if port is not None and port not in self.ports:
            raise Invalid(f"the task has no port {port!r}; {suggestion(port, self.ports)}", "check", "port")
