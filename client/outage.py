"""Telling of a failure that lasts."""

import logging

from ..errors import Error

logger = logging.getLogger("peerfold")


class Outage:
    """Reports a lasting failure when it begins, changes and ends, not each time."""

    def __init__(self, doing: str) -> None:
        self._doing, self._last = doing, ""

    def note(self, error: Error | None) -> None:
        if error is not None and str(error) != self._last:
            logger.warning("cannot %s: %s", self._doing, error)
        elif error is None and self._last:
            logger.info("can %s again", self._doing)
        self._last = str(error or "")
