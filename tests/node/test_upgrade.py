"""A cluster of two releases."""

import json

import pytest

from support import next_release
from support.cluster import cli, wait_until
from support.scenario import task


@pytest.mark.slow
def test_new_rules_begin_at_a_logged_switch_and_history_keeps_its_answers(cluster, tmp_path):
    next_program = next_release.program(next_release.build(tmp_path / "next"))

    def by_next(*arguments, status=0):
        return cli(*arguments, program=next_program, status=status, env={"PEERFOLD_LOG": cluster.address})

    def append(command, **fields):
        cluster.append({"command": command, **fields})

    cluster.join("new1", program=next_program)
    cluster.join("old")
    cluster.join("new2", program=next_program)
    cluster.submit("crawl", 2, placement="distribute-evenly")
    nodes = {owner.node for owner in cluster.wait_for_owners("crawl", 2).values()}
    assert nodes == {"new1", "old"}, "the old decision, on the new nodes too"
    append("purge")
    cluster.wait_for_beats(2)
    assert len(cluster.owners("crawl")) == 2, "nobody knows the new command yet"
    assert "not supported by old" in by_next("upgrade", status=1).stderr
    cli("verify", cluster.address)
    cli("export", cluster.address, "-o", history := cluster.folder / "history.jsonl")

    cluster.stop("old")
    assert by_next("upgrade").stdout == f"the log is now at rules version {next_release.VERSION}\n"
    append("purge")
    wait_until(lambda: not cluster.owners("crawl"), "the new command has stopped the job")
    sleeper = task(peers=2, command=["sleep", "600"])
    append("submit", job={"id": "later", "tasks": [sleeper], "placement": "distribute-evenly"})
    later = json.loads(by_next("status", "--json").stdout)["jobs"]["later"]
    assert [worker["peer"] for worker in later["tasks"]["t"]] == ["new1/0", "new1/1"]

    by_next("verify")
    assert by_next("replay", history, "--json").stdout == cli("replay", history, "--json").stdout
    assert "install a newer one" in cli("node", "--log", cluster.address, status=1).stderr
    assert "mismatch" not in cluster.said("new1") + cluster.said("new2") + cluster.said("old")
