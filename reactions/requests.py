"""What a node asks of the log in one step. It asks at once, and again every beat until it has read that back."""

from collections.abc import Iterable

from ..replica import limits
from ..replica.language.commands import Claim, Ready, Release, SlotReport, Unready
from ..replica.slot import Slot
from ..scheduler.base.maps import Map
from .lease import NEVER
from .messages import Append, Identity
from .work import RequestKey

AboutSlots = type[Claim | Ready | Unready | Release]


class Requests:
    def __init__(self, me: Identity, earlier: Map[RequestKey, int], now: int) -> None:
        self._me, self._earlier, self._now = me, earlier, now
        self.asked_at: dict[RequestKey, int] = {}
        """When each request that is still needed was last sent."""
        self._reports: dict[AboutSlots, list[SlotReport]] = {Release: [], Unready: [], Ready: [], Claim: []}

    def ask(self, command: AboutSlots, slot: Slot, report: SlotReport) -> None:
        if self.is_due(command.name, slot, report.token or 0):
            self._reports[command].append(report)

    def is_due(self, command: str, about: Slot | str, token: int = 0) -> bool:
        """Whether to send this request in this step. If so, it counts as sent."""
        asked_at = self._earlier.get(key := (command, about, token), NEVER)
        due = self._now >= asked_at + self._me.beat
        self.asked_at[key] = self._now if due else asked_at
        return due

    def slots_in(self, command: AboutSlots) -> Iterable[Slot]:
        """The slots for which this command is outstanding, whether or not it is sent in this step."""
        return (about for name, about, _ in self.asked_at if name == command.name and isinstance(about, Slot))

    def wakes(self) -> Iterable[int]:
        return (asked_at + self._me.beat for asked_at in self.asked_at.values())

    def appends(self) -> list[Append]:
        return [
            Append(command(node=self._me.name, process=self._me.process, slots=slots))
            for command, reports in self._reports.items()
            for slots in _in_entries(reports)
        ]


def _in_entries(reports: list[SlotReport]) -> Iterable[tuple[SlotReport, ...]]:
    are_long = any(report.address or report.why for report in reports)
    size = limits.CLAIMS_AN_ENTRY // 2 if are_long else limits.CLAIMS_AN_ENTRY
    return (tuple(reports[start : start + size]) for start in range(0, len(reports), size))
