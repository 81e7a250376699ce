"""What items print: written as a node does, and read as `logs` does."""

import os

import pytest

from peerfold.client.data_dir import DataDir
from peerfold.client.errors import NoOutput
from peerfold.client.output import files
from peerfold.client.output.items import read_item, with_items
from peerfold.client.output.shared import Run
from peerfold.log.memory import MemoryLog
from peerfold.node.output import Output
from peerfold.node.shipper import Shipper
from peerfold.replica.slot import Slot

from support.scenario import Scenario, task

FILE_SIZE = 4096


class Array:
    def __init__(self, path):
        self.folder, self.cluster, self.token = DataDir(path), Scenario(rules=2), 100
        self.output = Output(self.folder, FILE_SIZE, Shipper(MemoryLog()), echo=False)
        self.cluster.submit("job", task(items=1000))

    def run(self, item, printed, last_words="", slot=0, token=None, secrets=()):
        self.token += 1
        pipe = self.output.open(Run(Slot("job", "t", slot), token or self.token, "n1", item), secrets)
        os.write(pipe, printed)
        self.output.close(pipe, last_words)

    def read(self, item, job="job", task=None):
        replica = self.cluster.replica
        return read_item(replica, "log", replica.jobs[job], task, item, self.folder.path)


@pytest.fixture
def array(tmp_path):
    return Array(tmp_path)


def test_an_item_is_found_in_any_slot_with_its_runs_in_order(array):
    array.run(17, b"first\n\n[item 1, token 5] as if", "peerfold: exited with status 1\n", slot=3)
    array.run(1, b"other\n")
    array.run(17, b"second, with hunter2", secrets=[b"hunter2"])
    assert (
        array.read(17) == b"first\n\n[item 1, token 5] as if\npeerfold: exited with status 1\nsecond, with [secret]\n"
    )
    assert array.read(1) == b"other\n"
    shown = with_items(files.read(array.folder.output(Slot("job", "t", 0))), array.cluster.replica.jobs["job"])
    assert b"".join(shown) == b"[item 1] other\n[item 17] second, with [secret]\n"


def test_successes_fill_no_disk_and_push_out_no_failure(array):
    array.run(0, b"out of range\n", "peerfold: exited with status 1\n")
    for item in range(1, 1000):
        array.run(item, b"fine\n")
    sizes = [path.stat().st_size for path in array.folder.path.glob("workers/job/t/*")]
    assert len(sizes) == 3 and max(sizes) <= FILE_SIZE
    assert (array.read(0), array.read(999)) == (b"out of range\npeerfold: exited with status 1\n", b"fine\n")


def test_an_item_that_prints_nothing_writes_nothing(array):
    array.run(0, b"")
    assert not list(array.folder.path.iterdir())


def test_a_job_that_runs_some_items_again_shows_only_their_new_runs_and_still_finds_the_others(array):
    for item in 1, 2:
        array.run(item, b"old\n", token=1)
    array.cluster.do("kill", job="job")
    array.cluster.submit("job", task(items=1000, only_items="2"))
    array.run(2, b"new\n")
    assert (array.read(1), array.read(2)) == (b"old\n", b"new\n")


@pytest.mark.parametrize(
    ("item", "job", "name", "problem"),
    [
        (5, "job", None, "no output of item 5 of job: it has yet to run"),
        (1000, "job", None, "job/t has no item 1000: its items are 0 to 999"),
        (0, "job", "u", "job job has no array u, only t"),
        (0, "plain", None, "job plain has no items"),
        (0, "two", None, "job two has several arrays; name one, as in two/a"),
    ],
)
def test_an_item_without_output_is_explained(array, item, job, name, problem):
    array.cluster.submit("plain", task(peers=1))
    array.cluster.submit("two", task("a", items=2), task("b", items=2))
    with pytest.raises(NoOutput, match=problem):
        array.read(item, job, name)
