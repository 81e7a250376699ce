"""How much one entry may do for drains, rollouts and the like. It is counted and not timed, so all nodes agree.

The unit is one worker that is started, stopped or restarted. A handler begins another step only while some of the
allowance is left, and no step is much larger than one call of the engine. These numbers are part of the rules.
"""

from ..scheduler.model.edits import Outcome

ALLOWANCE = 20_000
BATCH = 4000
"""The most workers that one step moves, unless their job restarts whole."""
STEP = 20
"""The cost of taking up a chore, of ending a job, or of closing a node to one job."""
_CYCLE = 600
"""The cost of calling the engine at all."""
_DECISION = 10
"""The cost of one unit of the engine's own budget. All of that is about two allowances, so it ends an entry."""
_GLANCES = 4
"""So many slots or nodes can be looked at for the cost of one unit."""


def of_cycle(outcome: Outcome) -> int:
    return _CYCLE + len(outcome.moves) + outcome.spent * _DECISION


def of_looking_at(count: int) -> int:
    """The cost of going through so many slots or nodes without changing them."""
    return count // _GLANCES
