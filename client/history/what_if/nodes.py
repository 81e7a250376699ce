"""Pretend nodes. They claim, report and release as real ones do, but take no time, and their workers never crash."""

from collections.abc import Callable, Iterable, Iterator

from ....replica import limits
from ....replica.changes import JobRestarted, NodeJoined, Released, Retired
from ....replica.job_state import slot_of
from ....replica.language.commands import Claim, Ready, Release, SlotReport
from ....replica.reducer import Step
from ....replica.slot import Slot
from ....replica.state import Replica
from ....scheduler.model.schedule import Move
from ...allocated import must_release, node_of, preparations
from .imagined import ImaginedLog

_Request = type[Claim | Ready | Release]


class PretendNodes:
    def __init__(self, log: ImaginedLog) -> None:
        self._log = log
        self._unsettled = dict.fromkeys(log.replica.claims)
        """The slots whose claim may not agree with the allocation."""
        self._idle: dict[str, list[Slot]] = {}
        """By job, the slots of arrays that have found no item to take."""
        for name in log.replica.schedule.jobs:
            self.look_at_job(name)

    def look_at(self, slots: Iterable[Slot]) -> None:
        self._unsettled.update(dict.fromkeys(slots))

    def look_at_job(self, name: str) -> None:
        replica = self._log.replica
        self.look_at(replica.jobs[name].slots(replica.schedule) if name in replica.schedule.jobs else ())

    def note(self, step: Step) -> None:
        schedule = step.replica.schedule
        for change in step.changes:
            match change:
                case Move():
                    self.look_at([Slot(change.job, change.task, change.slot)])
                case Retired(slot):
                    self.look_at([slot])
                case Released(slot):  # in an array, the slot takes the next item, or another takes this one
                    self.look_at([slot, *self._idle.pop(slot.job, ())])
                case JobRestarted(name):
                    self.look_at_job(name)
                case NodeJoined(node):  # one that was held takes its slots back
                    self.look_at(slot_of(schedule, worker) for worker in schedule.fleet.workers_on(node))
                case _:
                    pass

    def work(self, may_start: Callable[[str], bool]) -> bool:
        """Bring the claims into line with the allocation. Returns whether there was anything to look at."""
        for prepared in preparations(self._log.replica):
            self._log.send(prepared)
        slots, self._unsettled = list(self._unsettled), {}
        self._send(Release, self._to_release(slots))
        slots_to_start = [slot for slot in slots if may_start(slot.job)]
        self._send(Claim, self._to_claim(slots_to_start))
        for _, slot in self._to_claim(slots_to_start):
            self._idle.setdefault(slot.job, []).append(slot)
        self._send(Ready, self._not_ready(slots))
        return bool(slots)

    def _to_release(self, slots: Iterable[Slot]) -> Iterator[tuple[str, Slot]]:
        replica = self._log.replica
        for slot in slots:
            if (holder := replica.claims.get(slot)) and must_release(replica, slot, holder):
                yield holder.node, slot

    def _to_claim(self, slots: Iterable[Slot]) -> Iterator[tuple[str, Slot]]:
        replica = self._log.replica
        return ((node, slot) for slot in slots if slot not in replica.claims and (node := node_of(replica, slot)))

    def _not_ready(self, slots: Iterable[Slot]) -> Iterator[tuple[str, Slot]]:
        """Being ready matters only for a job's budget, which is not for items."""
        claims = self._log.replica.claims
        holders = ((slot, holder) for slot in slots if (holder := claims.get(slot)))
        return ((holder.node, slot) for slot, holder in holders if not holder.ready and holder.item is None)

    def _send(self, request: _Request, slots: Iterable[tuple[str, Slot]]) -> None:
        by_node: dict[str, list[Slot]] = {}
        for node, slot in slots:
            by_node.setdefault(node, []).append(slot)
        for node, own in sorted(by_node.items()):
            for first in range(0, len(own), limits.CLAIMS_AN_ENTRY):
                some = own[first : first + limits.CLAIMS_AN_ENTRY]
                self._log.send(report(self._log.replica, request, node, some))


def report(
    replica: Replica, request: _Request, node: str, slots: Iterable[Slot], status: int | None = None
) -> Claim | Ready | Release:
    def about(slot: Slot) -> SlotReport:
        holder = replica.claims.get(slot)
        return SlotReport(job=slot.job, task=slot.task, slot=slot.number, token=holder and holder.token, exit=status)

    return request(node=node, slots=tuple(map(about, slots)))
