"""How much one entry may do for drains, rollouts and the like. It is counted and not timed, so all nodes agree.

The unit is one worker that is started, stopped or restarted. A handler begins another step only while some of the
allowance is left, and no step is much larger than one call of the engine. These numbers are part of the rules.
"""

from ..scheduler.model.edits import Outcome

ALLOWANCE = 20_000
BATCH = 4000
"""The most workers that one step moves, unless their job restarts whole."""
STEP = 20
"""Of taking up a chore, of ending a job, or of closing a node to one."""
_CYCLE = 600
_DECISION = 10
"""Of the engine's budget. All of that is about two allowances, so an entry that has used it does no more."""
_GLANCES = 4


def of_cycle(outcome: Outcome) -> int:
    return _CYCLE + len(outcome.moves) + outcome.spent * _DECISION


def of_looking_at(count: int) -> int:
    """Of going through so many slots or nodes without changing them."""
    return count // _GLANCES
