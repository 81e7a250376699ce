"""The engine of rules version 1. Nothing else in this package is imported from outside it."""

from .. import headroom
from ..editing import restore
from . import cycle, explain, wake


class EngineV1:
    """An `Engine`, which says what each of these does."""

    reschedule = staticmethod(cycle.reschedule)
    edit_only = staticmethod(cycle.edit_only)
    restore = staticmethod(restore.restore)
    wake_at = staticmethod(wake.wake_at)
    surely_stops_a_job = staticmethod(headroom.surely_stops_a_job)
    reasons = staticmethod(explain.Reasons)
