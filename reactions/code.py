"""Having a job's code ready before any worker is stopped for it, or any slot is claimed."""

from collections.abc import Iterator, Mapping

from attrs import evolve

from ..replica.handlers.preparing import awaiting
from ..replica.language.commands import Prepared
from ..replica.slot import Slot
from ..replica.state import Replica
from ..scheduler.base.maps import Map
from .duties import Duty
from .messages import Effect, FreeCode, Identity, PrepareCode, Setback
from .work import Work


def follow_code(work: Work, me: Identity, replica: Replica, wanted: Mapping[Slot, Duty]) -> tuple[Work, list[Effect]]:
    """A node needs the code that it runs, that it is to run, and that a rollout waits for it to have."""
    named = [
        *(run.code for run in work.runs.values()),
        *(duty.spec.code for duty in wanted.values()),
        *(job.spec.code for job, _ in awaiting(replica, me.name) if me.is_member(replica)),
    ]
    needed = dict.fromkeys(filter(None, named))
    effects: list[Effect] = [FreeCode(code) for code in work.code if code not in needed]
    effects += [PrepareCode(code) for code in needed if code not in work.code]
    return evolve(work, code=Map((code, work.code.get(code)) for code in needed)) if effects else work, effects


def awaits_code(work: Work, duty: Duty) -> bool:
    return duty.spec.code is not None and work.code[duty.spec.code] is None


def reports_to_rollouts(work: Work, me: Identity, replica: Replica) -> Iterator[tuple[Prepared, int]]:
    """Each with the revision that is being rolled out."""
    for job, _ in awaiting(replica, me.name) if me.is_member(replica) else ():
        if (code := job.spec.code) and (outcome := work.code[code]):
            why = outcome.why if isinstance(outcome, Setback) else None
            report = Prepared(node=me.name, process=me.process, job=job.spec.id, code=code, why=why)
            yield report, job.deployment.revision
