import json
from contextlib import closing
from pathlib import Path
from unittest.mock import Mock

import pytest

import peerfold
from peerfold.client import doctor
from peerfold.client.doctor import Verdict, check_clock, check_lease
from peerfold.log.address import open_log

from support.cluster import cli


def verdicts(address, status=0):
    rows = cli("doctor", "--log", address, status=status).stdout.splitlines()[1:]
    return [tuple(row.split()[:2]) for row in rows]


def test_a_sound_log_passes_and_a_missing_or_open_one_does_not(tmp_path):
    path = tmp_path / "log.db"
    assert verdicts(path, status=1) == [("settings", "failed")]
    cli("init", "--log", path)
    assert verdicts(path) == [
        (check, "ok") for check in ("settings", "read", "append", "code", "output", "index", "clock", "lease")
    ]
    path.chmod(0o666)
    assert verdicts(path)[0] == ("settings", "warning")


def test_a_topic_that_has_been_made_unsafe_fails(broker):
    from kafka.admin import ConfigResource

    cli("init", "--log", address := broker.new_address())
    assert {verdict for _, verdict in verdicts(address)} == {"ok", "warning"}, "one broker is one replica"
    with broker.admin() as admin:
        admin.alter_configs([ConfigResource("topic", address.rpartition("/")[2], {"retention.ms": "1000000"})])
    assert ("settings", "failed") in verdicts(address, status=1)


@pytest.mark.parametrize(
    ("stamped", "words"), [(100_010, "within 20 ms"), (160_020, "60 s ahead"), (40_000, "60 s behind")]
)
def test_clock_skew(stamped, words):
    assert words in check_clock(sent=100_000, stamped=stamped, read=100_020).detail


def test_very_different_leases_are_a_warning():
    *_, step = peerfold.replay({"command": "join", "node": lease, "peers": 1, "lease": lease} for lease in ("5s", "8s"))
    assert check_lease(step.replica, 5000, on_kafka=False).detail.startswith("they range from 5s to 8s")


@pytest.mark.parametrize(
    ("nodes", "lease", "verdict", "words"),
    [
        (1000, "20s", Verdict.OK, "250.0 heartbeats a second"),
        (1000, "10s", Verdict.FAILED, "--lease 20s or longer"),
        (3, "5s", Verdict.WARNING, "may not outlast a broker's failover"),
    ],
)
def test_the_lease_against_the_clusters_size(nodes, lease, verdict, words):
    *_, step = peerfold.replay({"command": "join", "node": f"n{i}", "peers": 1, "lease": lease} for i in range(nodes))
    check = check_lease(step.replica, 20_000, on_kafka=True)
    assert check.verdict is verdict
    assert words in check.detail


@pytest.mark.parametrize("failure", [RuntimeError("Could not determine home directory."), PermissionError()], ids=repr)
def test_looking_for_bookmarks_needs_no_home(cluster, monkeypatch, failure):
    monkeypatch.delenv("XDG_STATE_HOME")
    monkeypatch.setattr(Path, "home", Mock(side_effect=failure))
    with closing(open_log(cluster.address)) as log:
        assert {check.verdict for check in doctor.examine(log)} == {"ok"}


def test_a_cluster_with_guarantees_is_advised_to_keep_priorities_inside_queues(tmp_path):
    def advice():
        checks = json.loads(cli("doctor", "--log", path, "--json").stdout)["checks"]
        return [f"{each['verdict']}: {each['detail']}" for each in checks if each["subject"] == "priorities"]

    peerfold.init(path := tmp_path / "log.db", rules=1)
    with peerfold.connect(path) as client:
        client.configure({"queues": [{"name": "root.a", "max": {"peers": 1}}]})
        assert advice() == []
        client.configure({"queues": [{"name": "root.a", "guaranteed": {"peers": 1}}]})
        [before_the_upgrade] = advice()
        client.upgrade()
        [after_it] = advice()
        client.configure({"priority_scope": "queue"})
    assert before_the_upgrade.endswith('run `peerfold upgrade`, and then configure priority_scope = "queue"')
    assert after_it.startswith("warning") and after_it.endswith('that, configure priority_scope = "queue"')
    assert advice()[0].startswith("ok")


def test_jobs_that_wait_behind_an_array_bring_the_advice_to_set_hold_after(cluster):
    def advice():
        with closing(open_log(cluster.address)) as log:
            return [f"{each.verdict}: {each.detail}" for each in doctor.examine(log) if each.subject == "arrays"]

    cluster.append({"command": "join", "node": "n1", "peers": 2})
    cluster.submit("sweep", 2, task={"items": 100})
    cluster.submit("report", 1, depends_on=["sweep"])
    assert advice() == []
    cluster.submit("wide", 2)
    [warning] = advice()
    assert warning.startswith("warning: wide waits while the array sweep runs") and "hold_after" in warning
    cluster.client.configure({"hold_after": "10m"})
    assert advice()[0].startswith("ok")
