"""The stages rebuild a job's record field by field."""

from attrs import evolve, fields_dict

from peerfold.replica.job_state import Job
from peerfold.replica.stages import _MovedJob

from support.scenario import Scenario


def test_a_job_that_passes_the_stages_unchanged_keeps_every_field():
    cluster = Scenario()
    cluster.submit("a", "[1,-]")
    marks = {name: object() for name in fields_dict(Job) if name != "spec"}
    job = evolve(cluster.replica.jobs["a"], **marks)
    rebuilt = _MovedJob(job, cluster.replica.schedule, lost_a_worker=False).record()
    assert {name: getattr(rebuilt, name) for name in marks} == marks
