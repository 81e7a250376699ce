"""Looking after the slots that a node holds: reporting workers ready, stopping them, and releasing their claims."""

from collections.abc import Collection

from attrs import evolve

from ..replica.language.commands import Ready, Release, Unready
from ..replica.language.placeholders import as_written
from ..replica.language.units import OFF
from ..replica.slot import Slot
from .draft import WorkDraft
from .duties import Duty
from .locations import named_values
from .messages import Level, Say, StopWorker
from .work import Phase, Run, as_cause, report_of

_GATHERING_MS = 20
"""The longest that an item's release waits for others."""


def tend(draft: WorkDraft, wanted: dict[Slot, Duty], held: dict[Slot, int]) -> None:
    """`wanted` has the slots that are allocated to this node, and `held` the tokens of its claims."""
    current = {slot for slot in held if slot in wanted and draft.replica.claims[slot].is_current(wanted[slot].job)}
    for slot, run in list(draft.runs.items()):
        if held.get(slot) != run.token:
            _give_up(draft, slot, run)
            continue
        if run.phase is Phase.RUNNING:
            if slot in current and wanted[slot].uses() == run.uses:
                _tend_wanted(draft, slot, run, wanted[slot])
            elif not _awaits_new_code(draft, run, wanted.get(slot)):
                _stop(draft, slot, run)
        if (why := draft.runs[slot].why) and draft.replica.claims[slot].ready:
            draft.requests.ask(Unready, slot, evolve(report_of(slot, run.token), why=why))
    for slot, token in held.items():
        if slot not in draft.runs and slot not in current:
            draft.runs[slot] = Run.never_started(slot, token)
    gathering = _gathering(draft, wanted)
    for slot in held:
        if (run := draft.runs.get(slot)) and run.report and slot not in gathering:
            draft.requests.ask(Release, slot, run.report)


def _give_up(draft: WorkDraft, slot: Slot, run: Run) -> None:
    """The run's claim has ended. A worker that still lives gets no grace, since another node may hold the slot."""
    if run.phase is Phase.OVER:
        del draft.runs[slot]
    elif run.phase is Phase.RUNNING or run.grace:
        _stop(draft, slot, evolve(run, grace=0))


def _awaits_new_code(draft: WorkDraft, run: Run, duty: Duty | None) -> bool:
    """No rollout holds back an update that stops all workers, so the old worker runs on until the new code is here.

    That is only if the new one needs the same room.
    """
    return (
        duty is not None
        and duty.spec.code != run.code
        and duty.uses() == run.uses
        and draft.codes.awaits(duty.spec.code)
    )


def _gathering(draft: WorkDraft, wanted: dict[Slot, Duty]) -> Collection[Slot]:
    """The slots whose items have just ended, and whose releases wait a moment to share an entry with others.

    They go once half of the node's items have ended, so that one half runs while the other waits for the log.
    """
    ended_at = {
        slot: run.ended_at
        for slot, run in draft.runs.items()
        if run.ended_at is not None and (Release.name, slot, run.token) not in draft.before.asked_at
    }
    if not ended_at or 2 * len(ended_at) >= sum(duty.task.items is not None for duty in wanted.values()):
        return ()
    return ended_at if draft.must_wait(min(ended_at.values()) + _GATHERING_MS) else ()


def _tend_wanted(draft: WorkDraft, slot: Slot, run: Run, duty: Duty) -> None:
    """A worker that the log wants here is replaced if it is unhealthy or was told a location that has changed."""
    if why := run.why or _what_has_moved(draft, slot, run, duty):
        draft.effects.append(Say(Level.WARNING if run.is_unhealthy else Level.INFO, f"{slot} is replaced: it {why}"))
        _stop(draft, slot, evolve(run, why=why))
    elif not draft.replica.claims[slot].ready and _is_ready(draft, run, duty):
        draft.requests.ask(Ready, slot, report_of(slot, run.token))


def _what_has_moved(draft: WorkDraft, slot: Slot, run: Run, duty: Duty) -> str | None:
    """Why to replace a worker, if one that its placeholders name has a successor with another address or port."""
    present = named_values(draft.replica, slot, duty) if run.named else {}
    moved = (name for name, value in run.named if present.get(name) not in (None, value))
    return next((as_cause(f"names {as_written(name)}, which has changed") for name in moved), None)


def _is_ready(draft: WorkDraft, run: Run, duty: Duty) -> bool:
    if run.ready or duty.task.check or duty.task.embedded or duty.spec.ready_after == OFF:
        return run.ready
    return not draft.must_wait(run.started + duty.spec.ready_after)


def _stop(draft: WorkDraft, slot: Slot, run: Run) -> None:
    draft.runs[slot] = evolve(run, phase=Phase.STOPPING)
    draft.effects.append(StopWorker(slot, run.token, run.grace))
