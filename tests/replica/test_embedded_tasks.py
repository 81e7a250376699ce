"""An embedded node gets only the tasks that name its program, and those go to no other node."""

import pytest

from peerfold.client.dry_run.remedies import remedies
from peerfold.replica.snapshot.decoding import decode_snapshot
from peerfold.replica.snapshot.encoding import encode_snapshot

from support.scenario import Scenario, task


def embedded(program="indexer", name="t", **fields):
    return {"name": name, "embedded": program, **fields}


@pytest.fixture
def cluster():
    cluster = Scenario()
    cluster.join("plain", 2, "ssd", resources={"cpu": 8})
    cluster.join("indexer", 3, "ssd", embedded="indexer", resources={"cpu": 8})
    cluster.join("mailer", 4, embedded="mailer")
    cluster.replica = decode_snapshot(encode_snapshot(cluster.replica))
    return cluster


@pytest.mark.parametrize("needs", [{}, {"tags": ["ssd"]}, {"resources": {"cpu": 1}}, {"per_node": True}])
def test_each_kind_of_task_takes_only_its_own_nodes(cluster, needs):
    cluster.submit("process", task(**needs))
    cluster.submit("both", embedded(**needs), embedded("mailer", "u"))
    count = 1 if "per_node" in needs else None
    assert cluster.nodes("process") == {"plain": count or 2}
    assert (cluster.nodes("both", "t"), cluster.nodes("both", "u")) == ({"indexer": count or 3}, {"mailer": 4})


def test_a_job_that_waits_says_which_nodes_it_cannot_have(cluster):
    cluster.submit("pinned", task(node="mailer"))
    cluster.submit("wide", task(peers=3))
    cluster.submit("shards", embedded(peers=4))
    assert cluster.job("pinned")["reason"].endswith("on node mailer; mailer is embedded in a program")
    assert cluster.job("wide")["reason"] == "needs 3 peers; 2 available of 2"
    assert cluster.job("shards")["reason"] == "needs 4 peers tagged embedded/indexer; 3 available of 3"
    assert list(remedies(cluster.replica, "shards")) == ["1 more node like indexer joined"]


@pytest.mark.parametrize(
    ("tasks", "fields", "complaint"),
    [
        ([embedded(command=["true"])], {}, "command: can't be set in an embedded task"),
        ([embedded(items=3)], {}, "items: can't be set in an embedded task"),
        ([embedded()], {"on_disconnect": "keep"}, "on_disconnect: can't be keep"),
        ([embedded()], {"code": "sha256:" + "1" * 64}, "code: can't be set in a job with an embedded task"),
        ([embedded(), task("u")], {"task_scheduler": "colocated"}, "all or none must be embedded in one program"),
        ([task(tags=["embedded/indexer"])], {}, "is no name"),
    ],
)
def test_what_needs_a_process_is_refused(cluster, tasks, fields, complaint):
    assert complaint in cluster.refusal("submit", job={"id": "job", "tasks": tasks, **fields})


def test_a_task_stays_of_its_kind(cluster):
    cluster.submit("job", embedded(peers=1))
    assert "job/t is embedded in can't change" in cluster.refusal("submit", job={"id": "job", "tasks": [task(peers=1)]})


def test_a_new_default_for_output_takes_no_slot_from_a_program(cluster):
    cluster.submit("job", embedded(peers=1))
    cluster.do("configure", output="shared")
    cluster.submit("job", embedded(peers=1))
    assert cluster.job("job")["rollout"] is None
