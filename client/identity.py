"""Who a client says it is. Nothing checks this."""

import getpass
import os
import sys
from contextlib import suppress
from typing import TypeVar

from attrs import evolve

from ..replica import limits
from ..replica.language.commands import Operated
from ..replica.language.queue_spec import ANONYMOUS_GROUP, ANONYMOUS_USER, PERSON
from ..replica.language.schema import Invalid, record

C = TypeVar("C", bound=Operated)


def own_name() -> str:
    """The user's name, from `PEERFOLD_USER` or else from the operating system."""
    user = os.environ.get("PEERFOLD_USER")
    names = _checked("PEERFOLD_USER", [user]) if user else _valid(_own_user())
    return names[0] if names else ANONYMOUS_USER


def signed(command: C, reason: str | None = None) -> C:
    """Add the reason, and the sender from `PEERFOLD_USER` and `PEERFOLD_GROUPS` or else from the operating system."""
    user, groups = os.environ.get("PEERFOLD_USER"), os.environ.get("PEERFOLD_GROUPS")
    if groups:
        memberships = _checked("PEERFOLD_GROUPS", [group.strip() for group in groups.split(",")])
    else:
        memberships = () if user else _valid(_own_groups())
    return evolve(
        command,
        user=own_name(),
        groups=memberships[: limits.GROUPS] or (ANONYMOUS_GROUP,),
        reason=record(Operated).read({"reason": reason or None}).reason,
    )


def _checked(variable: str, names: list[str]) -> tuple[str, ...]:
    try:
        return tuple(map(PERSON.read, names))
    except Invalid as invalid:
        raise invalid.inside(variable) from None


def _valid(names: list[str]) -> tuple[str, ...]:
    """Leave out the names that no access list could hold."""
    valid: list[str] = []
    for name in names:
        with suppress(Invalid):
            valid.append(PERSON.read(name))
    return tuple(valid)


def _own_user() -> list[str]:
    with suppress(KeyError, OSError):
        return [getpass.getuser()]
    return []


def _own_groups() -> list[str]:
    names: list[str] = []
    if sys.platform != "win32":
        import grp

        for number in sorted({os.getegid(), *os.getgroups()}):
            with suppress(KeyError):
                names.append(grp.getgrgid(number).gr_name)
    return names
