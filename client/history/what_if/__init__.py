"""The same history under other settings, nodes or rules, beside what really happened.

It takes two passes. `recording.py` reads the real log, and keeps what came from outside and how long each job ran.
`rerun.py` then plays that into an imagined log, in which pretend nodes run each job for that long, whenever it starts.
"""

from collections.abc import Collection, Iterable, Mapping
from typing import Any

from ....replica.language.commands import Configure
from ....replica.reducer import Step
from ....replica.state import Replica
from ....scheduler.model.task import Placement
from .imagined import ImaginedLog
from .recording import Recording
from .rerun import rerun
from .score import Score
from .variation import Variation

CAVEAT = (
    "A what-if can't know how people or programs would have reacted. Jobs arrive when they did, and run for as long "
    "as they did, on any nodes and with any number of workers. What was really rejected stays so."
)


def compare(
    history: Iterable[Step],
    settings: Configure | None = None,
    *,
    start: Replica | None = None,
    placement: Placement | None = None,
    add_nodes: Mapping[str, int] | None = None,
    remove_nodes: Collection[str] = (),
    start_over: bool = False,
) -> dict[str, Any]:
    """`start` is the replica before the history, if that is not a whole log. `Variation` explains the others.

    With `start_over`, a job that scheduling stops loses its work so far. Raises `Invalid`.
    """
    start = start or Replica()
    variation = Variation(
        settings=settings or Configure(), placement=placement, added=add_nodes or {}, removed=frozenset(remove_nodes)
    )
    variation.check_rules(start)
    recording, actual = Recording(start, start_over=start_over), Score(start)
    for step in history:
        recording.note(step)
        actual.note(step)
    variation.check_nodes(recording.nodes)
    ImaginedLog(recording.last, actual).come_to_rest()
    actual.end_log(recording.last.clock)
    imagined, refused = rerun(recording, variation)
    return {
        "actual": actual.result(),
        "what_if": imagined.result(),
        "unknown_run_times": recording.unknown_run_times(),
        "refused": [each._asdict() for each in refused],
        "caveat": CAVEAT,
    }
