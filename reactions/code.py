"""Having a job's code ready before any worker is stopped for it, or any slot is claimed."""

from collections.abc import Iterable

from ..scheduler.base.maps import Map
from .messages import Effect, FreeCode, PrepareCode, Setback, Workplace
from .work import CodeState, Pending


class Codes:
    """What a node knows of the code that it needs, during one step. Code is prepared when it is first asked for."""

    def __init__(self, known: Map[str, CodeState], needed: Iterable[str | None]) -> None:
        self._states = {code: known.get(code, Pending.UNASKED) for code in needed if code}
        self.effects: list[Effect] = [FreeCode(code) for code in known if code not in self._states]

    def outcome(self, code: str) -> Workplace | Setback | None:
        """None until it has been prepared."""
        if self._states[code] is Pending.UNASKED:
            self._states[code] = Pending.PREPARING
            self.effects.append(PrepareCode(code))
        return None if isinstance(state := self._states[code], Pending) else state

    def awaits(self, code: str | None) -> bool:
        return code is not None and self.outcome(code) is None

    def states(self) -> Map[str, CodeState]:
        return Map(self._states.items())
