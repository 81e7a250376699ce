"""The working copy of a node's `Work` that one step of reconciling changes."""

from ..replica.slot import Slot
from ..replica.state import Replica
from ..scheduler.base.maps import Map
from .code import Codes
from .messages import Effect, Identity
from .requests import Requests
from .work import Work


class WorkDraft:
    """Runs and reserved ports carry over from the last step. Back-offs, requests and wakes last only if found again."""

    def __init__(self, before: Work, me: Identity, replica: Replica, now: int, codes: Codes) -> None:
        self.before, self.me, self.replica, self.now, self.codes = before, me, replica, now, codes
        self.runs = dict(before.runs.items())
        self.reserved = dict(before.reserved.items())
        self.back_offs: dict[tuple[Slot, int], int] = {}
        self.requests = Requests(me, before.asked_at, now)
        self.effects: list[Effect] = []
        self.wakes: list[int] = []

    def must_wait(self, until: int) -> bool:
        """Whether that time is yet to come. If so, the node is woken then."""
        if self.now < until:
            self.wakes.append(until)
        return self.now < until

    def finish(self) -> tuple[Work, list[Effect]]:
        work = Work(
            runs=Map(self.runs.items()),
            asked_at=Map(self.requests.asked_at.items()),
            back_offs=Map(self.back_offs.items()),
            reserved=Map(self.reserved.items()),
            code=self.codes.states(),
            wake_at=min([*self.wakes, *self.requests.wakes()], default=None),
        )
        return work, [*self.codes.effects, *self.effects, *self.requests.appends()]
