"""From an entry's edits to a draft that has them."""

from collections.abc import Sequence

from ..draft.draft import AnyDraft, Draft
from ..model import edits
from ..model.edits import Edit
from . import jobs, nodes, progress, queues


def edited(draft: AnyDraft, clock: int, pending: Sequence[Edit]) -> AnyDraft:
    draft.clock = clock
    for edit in pending:
        _apply(draft, edit)
    if any(isinstance(edit, edits.AddNode | edits.DropNode | edits.SetClosed | edits.EmptyNodes) for edit in pending):
        draft.repost_per_node()
    return draft


def _apply(draft: Draft, edit: Edit) -> None:
    match edit:
        case edits.AddNode(machine):
            nodes.add_node(draft, machine)
        case edits.DropNode(node):
            nodes.drop_node(draft, node)
        case edits.SetClosed(node, closed):
            nodes.set_closed(draft, node, closed=closed)
        case edits.SetClosedGpus(node, devices):
            nodes.set_closed_gpus(draft, node, devices)
        case edits.EmptyNodes(names):
            nodes.empty_nodes(draft, names)
        case edits.AddJob(demand, number):
            draft.add_job(demand, number)
        case edits.DropJob(job):
            jobs.drop_job(draft, job)
        case edits.Revise(demand):
            jobs.revise(draft, demand)
        case edits.Avoid(job, avoided):
            jobs.avoid(draft, job, avoided)
        case edits.Displace(job, slots, cause):
            nodes.displace(draft, job, slots, cause)
        case edits.Finish(job, slots, stops_growth):
            progress.finish(draft, job, slots, stops_growth=stops_growth)
        case edits.Rerun(job, slots):
            progress.rerun(draft, job, slots)
        case edits.HandOver(job, slots):
            progress.hand_over(draft, job, slots)
        case edits.EndItems():
            progress.end_items(draft, edit)
        case edits.SetRunTime():
            jobs.set_run_time(draft, edit)
        case edits.SetJobScheduler(job_scheduler):
            queues.set_job_scheduler(draft, job_scheduler)
        case edits.SetSharing(sharing):
            draft.sharing = sharing
        case edits.RetryWaiting():
            draft.reconsider()
        case edits.Wake():
            pass
