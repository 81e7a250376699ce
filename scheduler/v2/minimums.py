"""Getting a job its minimum: one that waits, or a running one that has lost workers."""

from ..admitting.grounds import Ground, grounds
from ..draft.job import DraftJob
from ..model.schedule import Cause
from ..model.task import Sizing
from ..placing.acquire import Donors, acquire
from ..placing.place import Lack
from .desired import OwnShards
from .draft import OrderedDraft
from .extras import Extras
from .holds import acquire_minding_hold
from .order import Asker
from .victims import AfterLoss, LowerPriorities, VictimSearch, WouldStopFirst


def _extras_for(draft: OrderedDraft, job: DraftJob) -> Extras:
    return Extras(draft, Asker(job, job.missing(), is_minimum=True))


def try_despite_hold(draft: OrderedDraft, job: DraftJob) -> Lack | None:
    return acquire(draft, job.missing(), [_extras_for(draft, job)])


def try_minimum(draft: OrderedDraft, job: DraftJob, victims: list[Donors] | None = None) -> Lack | None:
    """Book a waiting job's minimum, at the cost of extras and of these victims only."""
    return acquire_minding_hold(draft, job.missing(), [_extras_for(draft, job), *(victims or ())])


def come_back(draft: OrderedDraft, job: DraftJob) -> bool:
    """Book the minimum of a job that a loss has stopped, at the cost of lower priorities, which are left to repair."""
    checkpoint, victims = draft.checkpoint(), AfterLoss(LowerPriorities(draft.quotas, job), _extras_for(draft, job))
    if try_minimum(draft, job, [victims]) is not None:
        return False
    draft.note_yielded(victims.taken, job)
    draft.note_shed(checkpoint, Cause.YIELDED, by=job)
    return True


def preempt(draft: OrderedDraft, job: DraftJob) -> bool:
    """Book a job's minimum at the cost of others', who then wait again; or change nothing."""
    checkpoint = draft.checkpoint()
    for ground in grounds(draft, draft.quotas, job) if draft.quotas else ():
        if (stopped := find_victims(draft, ground)) is not None:
            draft.note_shed(checkpoint, Cause.PREEMPTED, by=job)
            for victim in stopped:
                draft.stop_whole(victim, Cause.PREEMPTED, by=job.demand.job)
            return True
    return False


def find_victims(draft: OrderedDraft, ground: Ground) -> list[DraftJob] | None:
    """Book the asker, and return the jobs that were stripped for it. None if it can't be done."""
    if (quotas := draft.quotas) is None or not ground.candidates(draft).any() or not ground.might_suffice(draft):
        return None

    def book(victims: list[Donors]) -> Lack | None:
        with ground.limits():
            return try_minimum(draft, ground.asker, victims)

    return VictimSearch(draft, quotas, ground, _extras_for(draft, ground.asker), book).find()


def repair(draft: OrderedDraft, job: DraftJob, *, may_stop_jobs: bool) -> None:
    """Bring a running job back to its minimum, or else stop it whole."""
    name, checkpoint, extras = job.demand.job, draft.checkpoint(), _extras_for(draft, job)
    is_per_node = all(lane.sizing is Sizing.PER_NODE for lane, _ in job.missing())
    victims = [AfterLoss(WouldStopFirst(draft.quotas, job), extras)] if may_stop_jobs and not is_per_node else []
    if all(lane.sizing is Sizing.ITEMS for lane, _ in job.missing()):
        acquire_minding_hold(draft, job.missing(), [extras])  # or an array's last worker might never leave held room
    lack = acquire(draft, job.missing(), [extras, *victims, OwnShards(job)]) if job.is_short else None
    if lack is None and not job.has_lost_immovable_worker:
        draft.note_yielded(victims[0].taken if victims else (), job)
        draft.note_shed(checkpoint, Cause.YIELDED, by=job)
        draft.yielded_to.pop(name, None)
        return
    draft.roll_back(checkpoint)
    by = draft.yielded_to.pop(name, None)
    job.age = job.age._replace(after_loss=(by is not None or draft.changed.peers_lost) and not is_per_node)
    draft.stop_whole(job, Cause.YIELDED if by else Cause.STARVED, by=by)
