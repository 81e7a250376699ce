"""The tree of queues as its author wrote it, the rules that it must keep, and who may submit where."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Collection
from functools import cached_property
from math import prod
from typing import NamedTuple

from ...scheduler.base.lean import lean
from ...scheduler.model.demand import DEFAULT_QUEUE
from ...scheduler.model.machine import WHOLE, Resources
from ...scheduler.model.quantities import format_quantity
from ...scheduler.model.queues import MAX_FACTOR, RECOVERY_QUEUE, ROOT, Queue, lineage, with_implied
from .. import limits
from .schema import FLAG, Invalid, Kind, Plain, of, record, sequence, shown, text, then
from .units import QUOTA, duration, parse_quantity

ANONYMOUS_USER, ANONYMOUS_GROUP = "nobody", "nogroup"
_PART = re.compile(r"[0-9A-Za-z_#@/:-]{1,64}")
_PATH = text("(?s).*", "", 65 * limits.QUEUE_DEPTH)
PERSON = text(r"(?!\*\Z)[^\x00-\x20,\x7f-\xa0\ud800-\udfff]+", "is no user or group: give one without spaces or commas")


def _check_parts(name: str) -> str:
    if not all(map(_PART.fullmatch, name.split("."))):
        raise Invalid(f"{shown(name)} is no queue name: each part has 1 to 64 letters, digits or any of _-#@/:")
    return name.lower()


def _full_name(name: str) -> str:
    name = _check_parts(name)
    if name.partition(".")[0] != ROOT:
        raise Invalid(f"a queue's name begins at the root; did you mean '{ROOT}.{name}'?")
    if name.count(".") > limits.QUEUE_DEPTH:
        raise Invalid(f"{name} is over {limits.QUEUE_DEPTH} levels deep")
    return name


def _submitted_name(name: str) -> str:
    """A name that does not begin at the root is one child of it."""
    name = _check_parts(name)
    return name if name.partition(".")[0] == ROOT else _check_parts(f"{ROOT}.{name.replace('.', '_dot_')}")


QUEUE_NAME = then(_PATH, _submitted_name)


class Acl(NamedTuple):
    """Written as the users, a space, and the groups; each a list with commas, or `*` for everybody."""

    users: tuple[str, ...]
    groups: tuple[str, ...]

    def admits(self, user: str, groups: Collection[str]) -> bool:
        return ("*",) in self or user in self.users or any(group in self.groups for group in groups)


def _read_acl(value: object) -> Acl:
    users, _, groups = text("(?s).*", "", limits.TEXT_LENGTH).read(value).partition(" ")
    if " " in groups:
        raise Invalid(f"{shown(value)} has a second space: write users, one space, and groups, as in 'ada,bo ml,ops'")
    lists = (names.split(",") if names else [] for names in (users, groups))
    return Acl(*(tuple(names if names == ["*"] else map(PERSON.read, names)) for names in lists))


def _read_factor(value: object) -> int:
    if not WHOLE <= (factor := parse_quantity("", value, round_up=False)) <= MAX_FACTOR:
        raise Invalid(f"must be from 1 to {MAX_FACTOR // WHOLE}")
    return factor


ACL = Kind(Plain.TEXT, _read_acl, lambda acl: " ".join(map(",".join, acl)).rstrip(" "))


@lean(kw_only=True)
class QueueSpec:
    name: str = of(then(_PATH, _full_name))
    guaranteed: Resources = of(then(QUOTA, lambda amounts: amounts if any(dict(amounts).values()) else ()), ())
    max: Resources = of(QUOTA, ())
    priority_factor: int = of(Kind(Plain.QUANTITY, _read_factor, lambda factor: format_quantity("", factor)), WHOLE)
    submit_acl: Acl | None = of(ACL, None)
    preempt_within: bool = of(FLAG, False, since=2)
    max_per_user: Resources = of(QUOTA, (), since=2)
    max_time_limit: int | None = of(duration(least=1), None, since=2)


@lean()
class QueueTree:
    specs: tuple[QueueSpec, ...] = ()

    @cached_property
    def _by_name(self) -> dict[str, QueueSpec]:
        given = {spec.name: spec for spec in self.specs}
        return {name: given.get(name) or QueueSpec(name=name) for name in with_implied(given)}

    @cached_property
    def leaves(self) -> list[str]:
        """The queues that a job may name."""
        closed = {ROOT, RECOVERY_QUEUE, *(parent for name in self._by_name for parent in lineage(name)[1:])}
        return [name for name in self._by_name if name not in closed]

    @cached_property
    def queues(self) -> tuple[Queue, ...]:
        return tuple(
            Queue(
                name=spec.name,
                guaranteed=spec.guaranteed,
                max=spec.max,
                factor=spec.priority_factor,
                preempt_within=spec.preempt_within,
                max_per_user=spec.max_per_user,
            )
            for spec in self.specs
        )

    def __contains__(self, name: str) -> bool:
        return name in self._by_name

    def admits(self, queue: str, user: str, groups: Collection[str]) -> bool:
        """Any list on the queue's path may let someone in. A path without one is open."""
        acls = [acl for name in (*lineage(queue), ROOT) if (acl := self._by_name[name].submit_acl) is not None]
        return not acls or any(acl.admits(user, groups) for acl in acls)

    def max_time_limit(self, queue: str) -> tuple[int, str] | None:
        """The shortest on the queue's path, and whose it is. The recovery queue has no limits, not even the root's."""
        if queue == RECOVERY_QUEUE:
            return None
        specs = (self._by_name[name] for name in (*lineage(queue), ROOT) if name in self)
        return min(((spec.max_time_limit, spec.name) for spec in specs if spec.max_time_limit), default=None)

    def __attrs_post_init__(self) -> None:
        names = Counter(spec.name for spec in self.specs)
        for spec in self.specs:
            if names[spec.name] > 1:
                raise Invalid(f"{spec.name} is given twice; letter case makes no difference")
            self._check(spec)
        # From the leaves up. A queue that is guaranteed none of a resource passes on what its children are.
        promised = {name: Counter[str]() for name in self._by_name}
        for name in reversed(list(self._by_name)[1:]):
            self._check_children(name, promised[name])
            promised[name.rpartition(".")[0]].update({**promised[name], **dict(self._by_name[name].guaranteed)})

    def _check(self, spec: QueueSpec) -> None:
        name, path = spec.name, lineage(spec.name)
        if name == ROOT and (spec.guaranteed or spec.max or spec.priority_factor != WHOLE):
            raise Invalid(f"{ROOT} is the whole cluster, and takes no guarantee, max or priority factor")
        if RECOVERY_QUEUE in path:
            raise Invalid(f"{name} cannot be configured: {RECOVERY_QUEUE} is kept for forced and orphaned jobs")
        if DEFAULT_QUEUE in path[1:]:
            raise Invalid(f"{name} cannot be: {DEFAULT_QUEUE} takes the jobs that name no queue, so it has no children")
        if prod(self._by_name[each].priority_factor for each in path) * WHOLE > MAX_FACTOR * WHOLE ** len(path):
            raise Invalid(f"the priority factors of {name} and its ancestors multiply to over {MAX_FACTOR // WHOLE}")
        for each in path:
            whose = "its max" if each == name else f"the max of {each}"
            _at_most(spec.guaranteed, self._by_name[each].max, f"the guarantee of {name}", whose)
            _at_most(spec.max, self._by_name[each].max, f"the max of {name}", whose)

    def _check_children(self, name: str, promised: Counter[str]) -> None:
        amounts, what = tuple(sorted(promised.items())), f"the sum of the guarantees under {name}"
        _at_most(amounts, self._by_name[name].guaranteed, what, "its own")
        for each in lineage(name) if amounts else ():
            _at_most(amounts, self._by_name[each].max, what, f"the max of {each}")


def _at_most(amounts: Resources, bounds: Resources, what: str, whose: str) -> None:
    given = dict(amounts)
    for resource, bound in bounds:
        if given.get(resource, 0) > bound:
            amount, most = format_quantity(resource, given[resource]), format_quantity(resource, bound)
            raise Invalid(f"{what} is {amount} {resource}, which is over {whose}, {most}")


def _read_queue(value: object) -> QueueSpec:
    """A mistake names its queue, which a place in a long list does not."""
    try:
        return record(QueueSpec).read(value)
    except Invalid as invalid:
        match value:
            case {"name": str(name)} if invalid.path != ("name",):
                raise Invalid(f"{invalid.problem} (in queue {shown(name)})", *invalid.path) from None
            case _:
                raise


_SPECS = sequence(Kind(record(QueueSpec).shape, _read_queue, record(QueueSpec).write), limits.QUEUES)
QUEUE_TREE = Kind(_SPECS.shape, lambda value: QueueTree(_SPECS.read(value)), lambda tree: _SPECS.write(tree.specs))
