"""The engine of rules version 1. Nothing else in this package is imported from outside it."""

from functools import partial

from .. import headroom
from ..admitting import wake
from ..draft.draft import Draft
from ..editing import restore
from ..explaining.reasons import Reasons
from ..explaining.trials import Trials
from . import cycle, preemption

_TRIALS = Trials(
    draft=Draft,
    minimum_despite_hold=partial(preemption.try_minimum, despite_set_aside=True),
    find_victims=preemption.find_victims,
)


class EngineV1:
    """An `Engine`, which says what each of these does."""

    reschedule = staticmethod(cycle.reschedule)
    edit_only = staticmethod(cycle.edit_only)
    restore = staticmethod(restore.restore)
    wake_at = staticmethod(wake.wake_at)
    surely_stops_a_job = staticmethod(headroom.surely_stops_a_job)
    reasons = staticmethod(partial(Reasons, _TRIALS))
