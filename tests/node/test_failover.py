"""A node's crash is reported, and its slots move at once. A dead machine's wait for the lease."""

import os
import signal
import sys
from pathlib import Path

import pytest

import peerfold
from peerfold.node import service

from support.broker import PASSWORD, USER
from support.cluster import Cluster, cli, is_alive, wait_until
from support.systemd import Systemd, control_groups

UNIT = Path(__file__).parents[2] / "examples/shards/peerfold-node.service"
LONG_LEASE = 120
"""Longer than any test waits, so a slot that moves has not waited for it."""


def crash_reports(cluster):
    return [step.command.node for step in peerfold.replay(cluster.address) if step.reports_crash and not step.rejected]


def test_a_crashed_nodes_slots_move_once_its_workers_are_dead(address, tmp_path):
    with Cluster(tmp_path, address, lease=LONG_LEASE) as cluster:
        cluster.join("n1", "n2")
        cluster.submit("crawl", 4, "slow-to-stop", "daemon")
        first = cluster.wait_for_owners("crawl", 4)
        before = cluster.client.replica().offset
        cluster.nodes["n1"].kill()
        second = cluster.wait_for_owners("crawl", 4, not_on=["n1"])
        [lost, _] = [slot for slot, owner in first.items() if owner != second[slot]]
        assert (crash_reports(cluster), cluster.evictions()) == (["n1"], [])
        story = cluster.peerfold("why", f"crawl/t/{lost}").stdout
        assert "its node's process died" in story and "evicted" not in story
        cluster.client.wait_ready("crawl", 60)
        assert "was reported dead" in cluster.peerfold("who", f"crawl/t/{lost}", "--at", before).stdout


@pytest.mark.slow
def test_a_dead_machines_slots_wait_for_its_lease_and_a_clean_leave_reports_nothing(cluster):
    cluster.join("n1", "n2", "n3")
    cluster.submit("crawl", 3)
    [lost] = [slot for slot, owner in cluster.wait_for_owners("crawl", 3).items() if owner.node == "n1"]
    cluster.pull_the_plug("n1")
    cluster.stop("n2")
    cluster.wait_for_owners("crawl", 3, not_on=["n1", "n2"])
    assert [step for step in peerfold.replay(cluster.address) if step.reports_crash] == []
    story = cluster.peerfold("why", f"crawl/t/{lost}").stdout
    assert "was silent for over a lease" in story and "died" not in story


@pytest.mark.slow
def test_a_warden_that_has_replaced_another_reports_too(tmp_path):
    with Cluster(tmp_path, tmp_path / "log.db", lease=LONG_LEASE) as cluster:
        cluster.join("n1")
        cluster.submit("crawl", 1)
        cluster.wait_for_owners("crawl", 1)
        cluster.helper("n1", "warden").kill()
        wait_until(lambda: len(cluster.starts()) == 2, "the shard runs under a new warden")
        cluster.nodes["n1"].kill()
        wait_until(lambda: crash_reports(cluster) == ["n1"], "the crash is reported")


@pytest.mark.slow
def test_the_warden_reaches_a_broker_that_needs_a_password(broker, tmp_path):
    settings = {"SECURITY_PROTOCOL": "SASL_SSL", "SASL_MECHANISM": "SCRAM-SHA-512", "SSL_CAFILE": broker.certificate}
    settings |= {"SASL_USERNAME": USER, "SASL_PASSWORD": PASSWORD}
    with Cluster(tmp_path, broker.new_address(), lease=LONG_LEASE) as cluster:
        cluster.env |= {f"PEERFOLD_KAFKA_{key}": str(value) for key, value in settings.items()}
        cluster.join("n1", address=f"kafka://{broker.servers('secure')}/{cluster.address.rpartition('/')[2]}")
        cluster.submit("crawl", 1)
        [owner] = cluster.wait_for_owners("crawl", 1).values()
        assert PASSWORD.encode() not in Path(f"/proc/{owner.pid}/environ").read_bytes()
        cluster.nodes["n1"].kill()
        wait_until(lambda: crash_reports(cluster) == ["n1"], "the crash is reported")


@pytest.mark.slow
def test_no_crash_is_reported_from_outside_the_unit_or_while_a_process_of_it_lives(cluster):
    cluster.env["INVOCATION_ID"] = "this-run"
    cluster.start("n1", "--data-dir", "data")
    cluster.wait_for_members("n1")

    def report(invocation, status):
        return cli(
            "report-crash", "--data-dir", cluster.folder / "data", env={"INVOCATION_ID": invocation}, status=status
        )

    assert "ExecStopPost" in report("", status=1).stderr
    assert report("another-run", status=0).stdout == ""
    assert "still lives" in report("this-run", status=1).stderr
    assert crash_reports(cluster) == []


def as_user_unit(cluster):
    """The example, for this machine's paths and a manager that has one user."""
    (environment := cluster.folder / "environment").write_text(f"PEERFOLD_LOG={cluster.address}\n")
    replacements = {
        "User=peerfold\n": f"StandardOutput=append:{cluster.folder}/unit.node\n",
        "/etc/peerfold/environment": str(environment),
        "/opt/crawl": str(cluster.folder),
        "/opt/peerfold/bin/peerfold": f"{sys.executable} -P -m peerfold",
        "--address %H": "--name unit --peers 4",
    }
    text = UNIT.read_text()
    for old, new in replacements.items():
        assert old in text
        text = text.replace(old, new)
    return text


@pytest.mark.slow
@pytest.mark.optional
@pytest.mark.skipif(not control_groups(), reason="running systemd needs root, and control groups of version 2")
def test_under_the_systemd_unit_a_crash_is_reported_and_a_stop_is_clean(tmp_path, tmp_path_factory):
    with (
        Cluster(tmp_path, tmp_path / "log.db", lease=LONG_LEASE) as cluster,
        Systemd(tmp_path_factory.mktemp("sd"), {UNIT.name: as_user_unit(cluster)}) as systemd,
    ):
        systemd.ask("start", UNIT.name)
        assert systemd.ask("show", "--value", "--property=OOMPolicy", UNIT.name) == "continue"
        cluster.wait_for_members("unit")
        cluster.submit("crawl", 2, "stubborn", "daemon", grace="100ms")
        first = cluster.wait_for_owners("crawl", 2)
        cluster.join("n2")
        os.kill(int(systemd.ask("show", "--value", "--property=MainPID", UNIT.name)), signal.SIGKILL)
        cluster.wait_for_owners("crawl", 2, not_on=["unit"])
        assert not any(is_alive(pid) for owner in first.values() for pid in owner.children)
        cluster.wait_for_members("unit")
        systemd.ask("stop", UNIT.name)
        assert list(cluster.client.replica().members) == ["n2"]
        assert [step.command.node for step in peerfold.replay(cluster.address) if step.reports_crash] == ["unit"]
        assert cluster.said("unit").count("told the log that node unit and its workers are dead") == 1


@pytest.mark.parametrize(("group", "counts"), [("/node.service/peerfold-1-2", True), ("/node.service-2", False)])
def test_a_process_in_a_group_beneath_the_units_counts_as_its_own(monkeypatch, group, counts):
    monkeypatch.setattr(service, "_control_group", lambda pid: f"1:cpu:/\n0::{group if pid == 1 else '/other'}\n")
    assert service._others_in("1:cpu:/\n0::/node.service\n") == [1] * counts
