"""Any name is a resource, so only the cluster can tell that one is misspelt."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING

from .terminal import complain

if TYPE_CHECKING:
    from ...replica.state import Replica
    from ...scheduler.model.machine import Resources


def warn_of_unoffered(replica: Replica, requests: Iterable[Resources]) -> None:
    from ...replica.language.schema import suggestion

    offered = replica.schedule.fleet.capacity()
    for name in sorted({name for each in requests for name, _ in each} - offered.keys()) if replica.members else ():
        hint = "" if name == "gpu" else f"; {suggestion(name, offered)}"
        complain(f"warning: no node offers {name!r}{hint}")
