"""A node has a job's code before it claims a slot for it, or stops a worker for it."""

import pytest

from peerfold.reactions.messages import (
    CodeDone,
    FreeCode,
    PrepareCode,
    Setback,
    StartWorker,
    StopWorker,
    WorkerGone,
    Workplace,
)
from peerfold.replica.language.commands import Claim, Prepared
from peerfold.replica.slot import Slot

from support.projects import code_hash
from support.scenario import task
from support.stepping import LEASE, Bench

OLD, NEW = code_hash(1), code_hash(2)
SLOT = Slot("job", "t", 0)


def submit(bench, code, **fields):
    bench.tell(bench.log.submit("job", task(peers=1), code=code, ready_after="0s", **fields))


def effects(bench, kind):
    return [effect for _, _, effect in bench.seen(kind)]


def running(**fields):
    submit(bench := Bench("n1"), OLD, **fields)
    bench.run(LEASE)
    assert effects(bench, PrepareCode | Claim) == [PrepareCode(OLD)]
    bench.send("n1", CodeDone(OLD, Workplace("/old", None)))
    return bench


@pytest.mark.parametrize("update", ["rolling", "stop-all"])
def test_the_old_worker_runs_until_the_new_code_is_there(update):
    bench = running(update=update)
    submit(bench, NEW, update=update)
    bench.run(3 * LEASE)
    assert effects(bench, PrepareCode)[1:] == [PrepareCode(NEW)] and not effects(bench, StopWorker | FreeCode)
    bench.send("n1", CodeDone(NEW, Workplace("/new", "/environment")))
    [stop] = effects(bench, StopWorker)
    assert not effects(bench, FreeCode)
    bench.send("n1", WorkerGone(SLOT, stop.token, 0))
    assert [start.code.folder for start in effects(bench, StartWorker)] == ["/old", "/new"]
    assert effects(bench, FreeCode) == [FreeCode(OLD)]


def test_a_kill_does_not_wait_for_a_build():
    submit(bench := running(update="stop-all"), NEW, update="stop-all")
    bench.tell(bench.log.do("kill", job="job"))
    assert len(effects(bench, StopWorker)) == 1 and effects(bench, FreeCode) == [FreeCode(NEW)]


def test_a_setback_is_told_to_the_rollout_and_then_forgotten():
    submit(bench := running(), NEW)
    bench.send("n1", CodeDone(NEW, Setback("could not build the environment")))
    bench.run(3 * LEASE)
    assert [report.why for report in effects(bench, Prepared)] == ["could not build the environment"]
    assert effects(bench, StopWorker | FreeCode) == [FreeCode(NEW)]


def test_with_no_old_worker_a_setback_is_a_crash_and_the_code_is_prepared_anew():
    submit(bench := Bench("n1"), OLD)
    bench.send("n1", CodeDone(OLD, setback := Setback("could not fetch the code")))
    [start] = effects(bench, StartWorker)
    bench.send("n1", WorkerGone(SLOT, start.token, 127, setback.why))
    assert start.code == setback and bench.log.job("job")["exits"][0]["ending"] == setback.why
    assert effects(bench, PrepareCode) == [PrepareCode(OLD)], "not before its back-off is over"
    bench.run(LEASE)
    assert effects(bench, PrepareCode) == [PrepareCode(OLD)] * 2 and len(effects(bench, StartWorker)) == 1
