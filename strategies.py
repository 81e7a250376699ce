"""Hypothesis strategies for peerfold's commands. Needs the `testing` extra.

    @given(command_sequences())
    def test_my_dashboard(commands):
        for step in peerfold.replay(commands): ...

Names come from small pools, so that commands meet: a kill finds its job, a join finds its name taken.
"""

from base64 import b64encode
from collections.abc import Collection, Iterator
from enum import StrEnum
from functools import reduce
from operator import getitem
from typing import Any, cast

from hypothesis import strategies as st

from .replica.language.job_spec import CODE_PREFIX, OnOverlap, OutputMode, TaskScheduler
from .replica.language.task_spec import Flux, OnExit
from .scheduler.model.demand import JobScheduler
from .scheduler.model.task import Placement
from .scheduler.planning.planner import Order

Table = dict[str, Any]


class Feature(StrEnum):
    """What the commands may use, beyond peers, bounds, priorities and the job schedulers."""

    TAGS = "tags"
    COLOCATION = "colocation"
    FLUX = "flux"
    RESOURCES = "resources"
    """With pins, zones and every placement."""
    SHARING = "sharing"
    """Queues, preemption, holds, reservations and limits, in a time that moves on."""
    OPERATIONS = "operations"
    """Scaling, restarts, rollbacks, cordons, drains, holds and rebalancing."""
    CLAIMS = "claims"
    """With releases and evictions. Most of these are stale, as they are in a real log under faults."""
    GARBAGE = "garbage"
    """With repeated ids, expired commands and leaping clocks."""
    SERVICES = "services"
    """Shards that run in part, per-node and embedded tasks, `on_exit`, ports, code, canaries and `auto_revert`.

    They need rules 2.
    """
    BATCH = "batch"
    """Arrays, distributed tasks, dependencies, schedules, `output`, admins and users' limits. They need rules 2."""


EVERYTHING = frozenset(Feature)
_NODES = st.sampled_from([f"n{i}" for i in range(7)])
_JOBS = st.sampled_from([f"j{i}" for i in range(7)])
_LEAVES = ["root.a.x", "root.a.y", "root.b", "root.default"]
_RESERVATIONS = st.sampled_from(["r0", "r1"])
_TIMES = st.integers(0, 30).map(lambda steps: steps * 10_000)
_GPUS = st.integers(0, 3)
_USERS = st.sampled_from([None, "ada", "bo"])
_OFFSETS = st.integers(0, 60)
_CODES = st.sampled_from([CODE_PREFIX + digit * 64 for digit in "ab"])
_PROGRAM = "app"
_PLAIN: st.SearchStrategy[Any] = st.recursive(
    st.none() | st.booleans() | st.integers(-(2**63), 2**64 - 1) | st.floats(allow_nan=False) | st.text(max_size=8),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=8), inner, max_size=3),
    max_leaves=6,
)


def _rarely(values: st.SearchStrategy[Any], otherwise: Any = None) -> st.SearchStrategy[Any]:
    return st.integers(0, 3).flatmap(lambda roll: values if roll == 3 else st.just(otherwise))


def _options(options: type[StrEnum]) -> st.SearchStrategy[str]:
    return st.sampled_from([each.value for each in options])


def _command(name: str, **fields: st.SearchStrategy[Any]) -> st.SearchStrategy[Table]:
    return st.fixed_dictionaries({"command": st.just(name), **fields})


def _tags(most: int) -> st.SearchStrategy[list[str]]:
    return st.lists(st.sampled_from(["eu", "gpu", "ssd"]), max_size=most, unique=True)


def joins(features: Collection[Feature] = EVERYTHING) -> st.SearchStrategy[Table]:
    fields: dict[str, st.SearchStrategy[Any]] = {"node": _NODES, "peers": st.integers(1, 8) | st.integers(1, 40)}
    if Feature.TAGS in features:
        fields["tags"] = _tags(3)
    if Feature.RESOURCES in features:
        amounts = {"cpu": st.integers(0, 8), "memory": st.sampled_from(["1Gi", "4Gi"]), "gpu": st.integers(0, 4)}
        fields |= {"zone": st.sampled_from(["a", "b", "c"]), "resources": st.fixed_dictionaries(amounts)}
    if Feature.CLAIMS in features:
        fields["lease"] = st.sampled_from([None, "5s"])
    if Feature.SERVICES in features:
        fields["embedded"] = _rarely(_rarely(st.just(_PROGRAM)))
    return _command("join", **fields)


@st.composite
def jobs(draw: st.DrawFn, features: Collection[Feature] = EVERYTHING) -> Table:
    """Nearly always valid."""
    kinds = [kind for kind in TaskScheduler if kind is not TaskScheduler.COLOCATED or Feature.COLOCATION in features]
    job: Table = {
        "id": draw(_JOBS),
        "priority": draw(_rarely(st.integers(-1, 2))),
        "percentage": draw(st.sampled_from([10, 20, 25, 30, 50, 70])),
        "task_scheduler": draw(st.sampled_from(kinds)).value,
        "tasks": [_task(draw, index, features) for index in range(draw(st.integers(1, 4)))],
    }
    if Feature.RESOURCES in features:
        job["placement"] = draw(st.just(Placement.SPREAD) | st.sampled_from(Placement)).value
    if Feature.SHARING in features:
        job |= {"queue": draw(st.sampled_from(_LEAVES)), "force": draw(st.booleans())}
        job |= {key: draw(_rarely(st.just(False))) for key in ("preemptible", "may_preempt")}
        job |= {key: draw(_rarely(_rarely(st.just("1m")))) for key in ("time_limit", "wait_limit")}
        job["reservation"] = draw(_rarely(_RESERVATIONS))
    if Feature.OPERATIONS in features:
        job |= {"max_unavailable": draw(st.integers(1, 3)), "update": draw(_rarely(st.just("stop-all")))}
    if Feature.CLAIMS in features:
        job["restart"] = draw(_rarely(st.just("job")))
        job["max_restarts"] = draw(_rarely(st.integers(0, 1)))
    if Feature.SERVICES in features and draw(st.booleans()):
        _make_a_service(draw, job)
    elif Feature.BATCH in features and draw(st.booleans()):
        _make_batch_work(draw, job)
    return job


def _make_batch_work(draw: st.DrawFn, job: Table) -> None:
    job["time_limit"] = draw(st.sampled_from([None, "30s", "1m", "3m"]))
    timetable = {"schedule": st.just("* * * * *"), "on_overlap": _options(OnOverlap)}
    dependencies = {"depends_on": st.lists(_JOBS, max_size=2)}
    job |= draw(_rarely(st.fixed_dictionaries(dependencies) | st.fixed_dictionaries(timetable), {}))
    job["output"] = draw(_rarely(_options(OutputMode)))
    kind, first = draw(st.sampled_from(["as it is", "arrays", "arrays", "distributed"])), job["tasks"][0]
    if kind == "distributed":
        job["restart"] = None
        first |= {"distributed": True, "max_peers": first["min_peers"]}
    elif kind == "arrays" and job["task_scheduler"] != TaskScheduler.COLOCATED:
        job["restart"] = None
        for task in job["tasks"]:
            task |= {"flux": None, **draw(st.sampled_from([{}, {"min_peers": None, "items": draw(st.integers(1, 9))}]))}


def _make_a_service(draw: st.DrawFn, job: Table) -> None:
    job |= {"restart": None, "canary": None if job.get("update") else draw(_rarely(st.integers(1, 2)))}
    job["auto_revert"] = draw(st.booleans())
    sizings = ["as it is", "shards", "shards", *["per node"] * (job["task_scheduler"] != TaskScheduler.COLOCATED)]
    for task in job["tasks"]:
        task |= {"flux": None, "on_exit": draw(_rarely(_options(OnExit)))}
        task |= draw(_rarely(st.just({"ports": ["http"], "check": {"http": "/"}}), {}))
        if (sizing := draw(st.sampled_from(sizings))) != "as it is":
            least = task.pop("min_peers")
            shards = {"peers": task.pop("max_peers") or least + 8, "min_available": least}
            task |= shards if sizing == "shards" else {"per_node": True}
    if program := draw(_rarely(_rarely(st.just(_PROGRAM)))):
        for task in job["tasks"]:
            task |= {"embedded": program, "command": None, "on_exit": None, "ports": None, "check": None}
    else:
        job["code"] = draw(st.none() | _CODES)


def _task(draw: st.DrawFn, index: int, features: Collection[Feature]) -> Table:
    low = draw(st.sampled_from([1, 1, 1, 2, 3]))
    task: Table = {
        "name": f"t{index}",
        "command": ["true"],
        "min_peers": low,
        "max_peers": draw(st.none() | st.integers(low, low + 5)),
        "percentage": draw(st.sampled_from([5, 10, 15, 25])),
        "after": [f"t{earlier}" for earlier in range(index) if draw(st.booleans())],
        "group_by": draw(_rarely(st.just("key"))),
    }
    if Feature.TAGS in features:
        task["tags"] = draw(st.none() | _tags(2))
    if Feature.FLUX in features:
        fluxes = [Flux.KILL, Flux.RECOVER if task["max_peers"] == low else Flux.CONTINUE]
        task["flux"] = draw(_rarely(st.sampled_from([flux.value for flux in fluxes])))
    if Feature.RESOURCES in features:
        amounts = {
            "cpu": st.sampled_from([0, "500m", 1, 3]),
            "memory": st.sampled_from([0, 0, "512Mi", "2Gi"]),
            "gpu": st.sampled_from([0, 0, 0, "300m", "500m", 1, 2]),
        }
        task["resources"] = draw(st.none() | st.fixed_dictionaries(amounts))
        task["node"] = draw(_rarely(_rarely(_NODES)))
    return task


@st.composite
def queue_trees(draw: st.DrawFn, features: Collection[Feature] = EVERYTHING) -> list[Table]:
    """Valid ones, as `configure` takes them under `queues`."""
    most = {"peers": 8, "cpu": 4, "gpu": 2} if Feature.RESOURCES in features else {"peers": 8}

    def amounts(least: int, times: int) -> st.SearchStrategy[Table]:
        optional = {name: st.integers(least * amount, times * amount) for name, amount in most.items()}
        return st.fixed_dictionaries({}, optional=optional)

    queues: list[Table] = [{"name": "root.a", "guaranteed": draw(amounts(2, 3)), "max": draw(_rarely(amounts(3, 4)))}]
    for name in _LEAVES:
        limits = {"guaranteed": draw(amounts(0, 1)), "max": draw(_rarely(amounts(1, 2)))}
        if Feature.BATCH in features:
            limits |= {"max_per_user": draw(_rarely(amounts(1, 1))), "max_time_limit": draw(_rarely(st.just("3m")))}
        queues.append({"name": name, **limits, "priority_factor": draw(st.sampled_from([1, 1, 1.5, 4]))})
    return queues[: draw(_rarely(st.integers(0, len(queues))))]


@st.composite
def reservations(draw: st.DrawFn, features: Collection[Feature] = EVERYTHING) -> Table:
    requests = [{"cpu": 1}, {"gpu": 1}] if Feature.RESOURCES in features else []
    stage = {
        "count": st.integers(1, 6),
        "duration": st.sampled_from(["20s", "1m"]),
        "resources": st.sampled_from([{}, *requests]),
    }
    return {
        "id": draw(_RESERVATIONS),
        "arrival": (arrival := draw(_TIMES)),
        "deadline": arrival + 120_000,
        "stages": draw(st.lists(st.fixed_dictionaries(stage), min_size=1, max_size=2)),
        "order": draw(st.sampled_from(Order)).value,
        "period": draw(_rarely(st.just("4m"))),
    }


def _sharing(features: Collection[Feature]) -> list[st.SearchStrategy[Table]]:
    holds, graces = st.sampled_from([None, "off", "20s"]), st.sampled_from([None, "20s"])
    return [
        _command("configure", queues=queue_trees(features), hold_after=holds, absence_grace=graces),
        _command("reserve", reservation=reservations(features), update=_rarely(st.just(True))),
        _command("unreserve", reservation=_RESERVATIONS),
        _command("tick", time=_TIMES),
    ]


def _operations() -> list[st.SearchStrategy[Table]]:
    return [
        _command("scale", job=_JOBS, task=st.just("t0"), peers=st.integers(1, 6)),
        _command("restart", job=_JOBS) | _command("restart", job=_JOBS, task=st.just("t0"), slot=st.integers(0, 2)),
        _command("rollback", job=_JOBS),
        _command("rebalance", job=_rarely(_JOBS)),
        _command("hold", node=_NODES, duration=st.sampled_from(["0s", "1m"])),
        *(_command(name, node=_NODES) for name in ("cordon", "uncordon", "drain")),
        _command("cordon", node=_NODES, gpu=_GPUS) | _command("uncordon", node=_NODES, gpu=_GPUS),
    ]


def _services() -> list[st.SearchStrategy[Table]]:
    prepared = _command("prepared", node=_NODES, job=_JOBS, code=_CODES, why=_rarely(st.just("could not build it")))
    return [_command("promote", job=_JOBS) | _command("rollback", job=_JOBS, to=_OFFSETS) | prepared]


def _batch(features: Collection[Feature]) -> list[st.SearchStrategy[Table]]:
    return [
        _command("submit", job=jobs(features), user=_USERS),
        _command("configure", admins=st.sampled_from(["nobody", "ada", "*"]), user=_USERS)
        | _command("configure", output=_options(OutputMode)),
        _command("due", job=_JOBS, revision=_OFFSETS, at=_TIMES),
    ]


def _protocol() -> st.SearchStrategy[Table]:
    slot = {"job": _JOBS, "task": st.sampled_from(["t0", "t1"]), "slot": st.integers(0, 2)}
    ending = {"token": _OFFSETS, "exit": st.sampled_from([None, 0, 1])}
    return st.one_of(
        _command("claim", node=_NODES, slots=st.lists(st.fixed_dictionaries(slot), min_size=1, max_size=3)),
        _command("release", node=_NODES, slots=st.lists(st.fixed_dictionaries({**slot, **ending}), min_size=1)),
        _command("evict", node=_NODES, heartbeat=_OFFSETS),
    )


@st.composite
def garbage(draw: st.DrawFn) -> Table:
    """Raw bytes, or a command with one value, at any depth, replaced by anything."""
    if draw(st.integers(0, 3)) == 0:
        return {"raw": b64encode(draw(st.binary(max_size=40))).decode()}
    command = draw(st.one_of(joins(), _command("submit", job=jobs()), _protocol(), *_sharing(EVERYTHING)))
    *path, last = draw(st.sampled_from(list(_paths(command))))
    reduce(getitem, path, command)[last] = draw(_PLAIN)
    return command


def _paths(value: object) -> Iterator[tuple[Any, ...]]:
    if isinstance(value, dict | list):
        holder = cast("Any", value)
        for key in sorted(holder) if isinstance(value, dict) else range(len(holder)):
            yield (key,)
            yield from ((key, *below) for below in _paths(holder[key]))


def commands(features: Collection[Feature] = EVERYTHING) -> st.SearchStrategy[Table]:
    """One command, as `peerfold.replay` takes it."""
    choices = [
        *[joins(features)] * 4,
        *[_command("submit", job=jobs(features))] * 4,
        *[_command("leave", node=_NODES)] * 3,
        _command("kill", job=_JOBS),
        _command("complete", job=_JOBS),
        _command("configure", job_scheduler=_options(JobScheduler)),
        _command("tick"),
    ]
    choices += [_protocol()] * (Feature.CLAIMS in features) + [garbage()] * (Feature.GARBAGE in features)
    choices += _sharing(features) if Feature.SHARING in features else []
    choices += _operations() if Feature.OPERATIONS in features else []
    choices += _services() if Feature.SERVICES in features else []
    choices += _batch(features) if Feature.BATCH in features else []
    plain = st.sampled_from(choices).flatmap(lambda choice: choice)
    if Feature.GARBAGE not in features:
        return plain
    extras = {"id": st.sampled_from(["a", "b", "c"]), "seen": _OFFSETS, "time": st.integers(0, 2**45)}
    envelopes: st.SearchStrategy[Table] = _rarely(st.fixed_dictionaries({}, optional=extras), {})
    return st.tuples(plain, envelopes).map(lambda parts: {**parts[0], **parts[1]})


def command_sequences(features: Collection[Feature] = EVERYTHING, max_size: int = 50) -> st.SearchStrategy[list[Table]]:
    return st.lists(commands(features), min_size=min(10, max_size), max_size=max_size)
