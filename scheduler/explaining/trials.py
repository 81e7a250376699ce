"""What an explanation needs from an engine."""

from collections.abc import Callable
from typing import Generic

from ..admitting.grounds import Ground
from ..base.lean import lean
from ..draft.draft import AnyDraft
from ..draft.job import DraftJob
from ..model.schedule import Schedule
from ..placing.place import Lack


@lean(kw_only=True)
class Trials(Generic[AnyDraft]):
    """The engine's own ways to try a waiting job, so that a reason can't differ from its decision."""

    draft: Callable[[Schedule], AnyDraft]
    minimum_despite_hold: Callable[[AnyDraft, DraftJob], Lack | None]
    find_victims: Callable[[AnyDraft, Ground], list[DraftJob] | None]
