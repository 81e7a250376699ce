"""Closing the gap between what a node should run, what it holds, and what it runs."""

from collections.abc import Iterable

from attrs import evolve

from ..replica.handlers.preparing import awaiting
from ..replica.job_state import Job
from ..replica.language.commands import Prepared
from ..replica.slot import Slot
from ..replica.state import Replica
from ..scheduler.base.maps import Map
from .code import Codes
from .draft import WorkDraft
from .duties import Duty, duties
from .messages import Append, Effect, FreePorts, Identity, Setback, Wire
from .starting import Starter
from .streams import Graph, is_settled
from .tending import tend
from .work import Phase, Work


def reconcile(
    work: Work, me: Identity, replica: Replica, now: int, *, leased: bool, leaving: bool
) -> tuple[Work, list[Effect]]:
    """Whatever is still to be done is found again at every step, so a request that is lost does no harm."""
    member = me.is_member(replica)
    wanted = duties(me, replica) if member and not leaving else {}
    held = dict(replica.claims_by_node.get(me.name, Map[Slot, int]()).items()) if member else {}
    rolling_out = [job for job, _ in awaiting(replica, me.name)] if member else []
    specs = [*(duty.spec for duty in wanted.values()), *(job.spec for job in rolling_out)]
    codes = Codes(work.code, needed=[*(spec.code for spec in specs), *(run.code for run in work.runs.values())])
    draft = WorkDraft(work, me, replica, now, codes)
    _report_code(draft, rolling_out)
    tend(draft, wanted, held)
    _free_unwanted_ports(draft, wanted)
    _serve_streams(draft, wanted)
    if leased:
        Starter(draft).start_or_claim(wanted, held)
    return draft.finish()


def _report_code(draft: WorkDraft, rolling_out: Iterable[Job]) -> None:
    for name, code in ((job.spec.id, job.spec.code) for job in rolling_out if job.spec.code):
        if (outcome := draft.codes.outcome(code)) and draft.requests.is_due(Prepared.name, name):
            why = outcome.why if isinstance(outcome, Setback) else None
            report = Prepared(node=draft.me.name, process=draft.me.process, job=name, code=code, why=why)
            draft.effects.append(Append(report))


def _free_unwanted_ports(draft: WorkDraft, wanted: dict[Slot, Duty]) -> None:
    for slot, (names, ports) in list(draft.reserved.items()):
        if slot not in wanted or wanted[slot].task.ports != names:
            del draft.reserved[slot]
            if ports:
                draft.effects.append(FreePorts(ports))


def _serve_streams(draft: WorkDraft, wanted: dict[Slot, Duty]) -> None:
    graphs: dict[str, Graph] = {}
    for slot, (job, _, task, _, _) in wanted.items():
        if job.flow is None or (run := draft.runs.get(slot)) is None or run.phase is not Phase.RUNNING:
            continue
        requests = tuple(request for request in run.requests if not is_settled(request, job))
        draft.effects += [
            Append(request) for request in requests if draft.requests.is_due(request.name, slot, run.token)
        ]
        if run.epoch != job.epoch and slot in job.flow.endpoints:
            graph = graphs.setdefault(slot.job, Graph(draft.replica, job, job.flow))
            draft.effects.append(Wire(slot, run.token, graph.wiring(slot, task)))
        if (requests, job.epoch) != (run.requests, run.epoch):
            draft.runs[slot] = evolve(run, requests=requests, epoch=job.epoch)
