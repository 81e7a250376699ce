"""The engine of rules version 2. Nothing else in this package is imported from outside it."""

from functools import partial

from .. import headroom
from ..admitting import wake
from ..editing import restore
from ..explaining.reasons import Reasons
from ..explaining.trials import Trials
from . import cycle, minimums
from .draft import OrderedDraft

_TRIALS = Trials(draft=OrderedDraft, minimum_despite_hold=minimums.try_despite_hold, find_victims=minimums.find_victims)


class EngineV2:
    """An `Engine`, which says what each of these does."""

    reschedule = staticmethod(cycle.reschedule)
    edit_only = staticmethod(cycle.edit_only)
    restore = staticmethod(partial(restore.restore, kind=OrderedDraft))
    wake_at = staticmethod(wake.wake_at)
    surely_stops_a_job = staticmethod(headroom.surely_stops_a_job)
    reasons = staticmethod(partial(Reasons, _TRIALS))
