"""What the log accepts from the workers of a stream."""

import pytest

from support.scenario import Scenario

KEY = "k" * 40


class Stream(Scenario):
    """`read/0`, the coordinator, and `count/0`, both claimed by n1 and listening."""

    def __init__(self, **size):
        super().__init__()
        self.join("n1", 2)
        tasks = [{"name": "read", **(size or {"peers": 1})}, {"name": "count", "after": ["read"], "max_peers": 2}]
        self.submit("job", *({"function": "a:b", **each} for each in tasks))
        slots = [{"job": "job", "task": task, "slot": 0} for task in ("read", "count")]
        self.token = self.do("claim", node="n1", slots=slots).replica.offset
        for task in "read", "count":
            self.do("listen", **self.sender(task), host="127.0.0.1", port=1, key=KEY)

    def sender(self, task="read"):
        return {"node": "n1", "job": "job", "task": task, "slot": 0, "token": self.token}

    def checkpoint(self, **fields):
        job = self.replica.jobs["job"]
        return self.sender() | {"version": job.version, "epoch": job.epoch, "barrier": 1, **fields}

    def positions(self):
        return [each["json"] for each in self.job("job")["stream"]["positions"]]


def test_checkpoints_follow_each_other_and_the_last_completes_the_job():
    stream = Stream()
    stream.do("checkpoint", **stream.checkpoint(barrier=2, positions=[["read", 0, "7"]]))
    assert "checkpointed already" in stream.refusal("checkpoint", **stream.checkpoint(positions=[["read", 0, "3"]]))
    stream.do("checkpoint", **stream.checkpoint(barrier=3, final=True))
    assert (stream.positions(), stream.job("job")["state"]) == (["7"], "completed")


@pytest.mark.parametrize(
    ("meanwhile", "problem"),
    [
        (lambda stream: stream.join("n2", 1), "job job is at version 5, not 1"),
        (lambda stream: stream.do("rewind", **stream.sender("count"), epoch=4, why="lost"), "in epoch 5, not 4"),
        (
            lambda stream: stream.do(
                "release", node="n1", slots=[{"job": "job", "task": "count", "slot": 0, "token": stream.token}]
            ),
            "in epoch 5, not 4",
        ),
        (lambda stream: stream.do("kill", job="job"), "is over"),
    ],
    ids=["a reallocation", "a broken connection", "a worker's restart", "the job's end"],
)
def test_a_checkpoint_that_has_been_overtaken_is_refused(meanwhile, problem):
    stream = Stream()
    late = stream.checkpoint(positions=[["read", 0, "7"]])
    meanwhile(stream)
    assert problem in stream.refusal("checkpoint", **late)
    assert stream.positions() == []


@pytest.mark.parametrize(
    ("size", "fields", "problem"),
    [
        ({}, {"task": "count"}, "job/count/0 is not the coordinator"),
        ({}, {"token": 0}, "does not hold job/read/0 with token 0"),
        ({}, {"positions": [["count", 0, "1"]]}, "job/count/0 is no slot of an input with a fixed size"),
        ({}, {"positions": [["read", 1, "1"]]}, "job/read/1 is no slot"),
        ({"max_peers": 2}, {"positions": [["read", 0, "1"]]}, "job/read/0 is no slot of an input with a fixed size"),
    ],
)
def test_only_the_coordinator_checkpoints_and_only_fixed_inputs_have_positions(size, fields, problem):
    stream = Stream(**size)
    assert problem in stream.refusal("checkpoint", **stream.checkpoint(**fields))
