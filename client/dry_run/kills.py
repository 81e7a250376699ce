"""What killing several jobs would do, all together."""

from collections.abc import Iterable
from typing import Any

from ...errors import Error
from ...replica.language.commands import Kill
from ...replica.language.schema import record
from ...replica.state import Replica
from ..files import spelling
from ..identity import signed
from .rehearsal import Rehearsal, rehearse


def rehearse_kills(replica: Replica, jobs: Iterable[str]) -> tuple[dict[str, Any], dict[str, Error]]:
    """The plan, and why each job that would not be killed is refused."""
    trial, accepted, errors = Rehearsal(replica), list[Kill](), dict[str, Error]()
    trial.come_to_rest()
    for job in jobs:
        try:
            trial.send(command := signed(spelling.read(record(Kill), {"job": job})))
            accepted.append(command)
        except Error as error:
            errors[job] = error
    return rehearse(replica, *accepted), errors
