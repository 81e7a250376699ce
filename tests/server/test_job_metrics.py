"""Metrics by job, task and queue; and through Prometheus's own tool, discovery and the example's alert rules."""

import json
import re
import subprocess
from pathlib import Path

import pytest
import yaml
from prometheus_client.parser import text_string_to_metric_families

from peerfold.replica.slot import Slot
from peerfold.server.job_metrics import job_metrics, queue_metrics

from support.fleet import Fleet, catch_up, exit_with, run_failing
from support.scenario import Scenario, task
from support.services import needs, server
from support.serving import fetch, serving

EXAMPLE = Path(__file__).parents[2] / "examples/prometheus"


def samples(families):
    """By name and the values of the labels."""
    found = (sample for family in families for sample in family.samples)
    return {(each.name.removeprefix("peerfold_"), *each.labels.values()): each.value for each in found}


def of_jobs(cluster, now=None, most=100):
    return samples(job_metrics(cluster.replica, cluster.time if now is None else now, most))


def slots(cluster, job, name):
    return [of_jobs(cluster)[f"slots_{which}", job, name] for which in ("wanted", "placed", "ready")]


def test_the_numbers_of_slots_follow_losses_hangs_and_crashes():
    fleet = Fleet(nodes=3, peers=4, shards=9)
    fleet.deploy("v1", min_available=5)
    fleet.submit("agent", "[each]")
    fleet.join("full", 1)
    fleet.settle()
    assert (slots(fleet, "crawl", "t"), slots(fleet, "agent", "t0")) == ([9, 9, 9], [4, 4, 4])
    fleet.leave("n2")
    fleet.crash(0)
    assert slots(fleet, "crawl", "t") == [9, 6, 5] and of_jobs(fleet)["task_restarts_total", "crawl", "t"] == 1
    for node in "n1", "n3":
        fleet.leave(node)
    assert slots(fleet, "crawl", "t") == [9, 0, 0]


def test_a_halted_rollout_and_a_reverted_one_show():
    for reverts in False, True:
        fleet = Fleet(nodes=1, peers=2, shards=2, auto_revert=reverts)
        fleet.deploy("v2")
        fleet.wait(600_000)
        assert [of_jobs(fleet)[name, "crawl"] for name in ("rollout_halted", "rollout_reverted")] == [
            not reverts,
            reverts,
        ]


def test_a_checkpoint_ages_even_when_the_log_is_silent():
    cluster = Scenario()
    cluster.join("n1", 2)
    cluster.submit(
        "words",
        {"name": "read", "function": "a:b", "peers": 1},
        {"name": "count", "function": "a:c", "after": ["read"]},
    )
    list(catch_up(cluster))
    assert of_jobs(cluster, now=7000)["checkpoint_age_seconds", "words"] == 7
    cluster.time, job = 10_000, cluster.replica.jobs["words"]
    sender = {
        "node": "n1",
        "job": "words",
        "task": "read",
        "slot": 0,
        "token": cluster.replica.claims.values()[0].token,
    }
    cluster.do("checkpoint", **sender, version=job.version, epoch=job.epoch, barrier=1)
    assert of_jobs(cluster, now=12_500)["checkpoint_age_seconds", "words"] == 2.5


def test_past_the_bound_jobs_in_trouble_and_queues_with_waiting_jobs_are_the_ones_listed():
    cluster = Scenario()
    cluster.do("configure", queues=[{"name": f"root.q{number}"} for number in range(9)])
    cluster.join("n1", 8, resources={"memory": "8Gi", "gpu": 4})
    for number in range(9):
        cluster.submit(f"j{number}", task(peers=1, resources={"memory": "1Gi", "gpu": 0.5}), queue=f"root.q{number}")
    run_failing(cluster, lambda slot, *_: slot.job == "j6", rounds=2)
    listed = of_jobs(cluster, most=3)
    assert [key[1] for key in listed if key[0] == "slots_ready"] == ["j6", "j0", "j1"] and listed["jobs_omitted",] == 6
    queues = samples(queue_metrics(cluster.replica, most_queues=3))
    assert (queues["queue_jobs", "root.q8", "waiting"], queues["queues_omitted",]) == (1, 8)
    assert [queues["queue_usage", "root.q0", name] for name in ("peers", "memory", "gpu")] == [1, 1 << 30, 0.5]


def promtool(*arguments, **options):
    done = subprocess.run(["promtool", *map(str, arguments)], capture_output=True, text=True, timeout=120, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@needs("promtool")
@pytest.mark.slow
def test_prometheus_takes_the_metrics_and_discovers_the_workers(cluster):
    cluster.join("n1")
    web = server(peers=2, ports=["http", "metrics"])
    cluster.client.submit({"id": 'a"b\\c', "tasks": [web]})
    cluster.client.wait_ready('a"b\\c', 60)
    with serving("serve", "--log", cluster.address, "--listen", "0") as url:
        text = fetch(f"{url}metrics")[1]
        assert samples(text_string_to_metric_families(text))["slots_ready", 'a"b\\c', "web"] == 2
        promtool("check", "metrics", input=text)
        described = set(re.findall(r"# TYPE (\w+)", text))
        assert set(re.findall(r"peerfold_\w+", (EXAMPLE / "alerts.yml").read_text())) <= described

        config = (EXAMPLE / "prometheus.yml").read_text().replace("http://127.0.0.1:7070/", url)
        (path := cluster.folder / "prometheus.yml").write_text(
            config.replace("alerts.yml", str(EXAMPLE / "alerts.yml"))
        )
        promtool("check", "config", path)
        found = json.loads(promtool("check", "service-discovery", "--timeout=8s", path, "workers"))
        assert json.loads(fetch(f"{url}discovery?job=other")[1]) == []
    endpoints = cluster.client.endpoints('a"b\\c')["endpoints"]
    expected = {(f"127.0.0.1:{each['ports']['metrics']}", str(each["slot"]), "n1") for each in endpoints}
    assert {tuple(each["labels"][name] for name in ("instance", "slot", "node")) for each in found} == expected


TASK, JOB = '{job_id="kv",task="s"}', '{job_id="kv"}'
ALERTS = {
    "PeerfoldSlotsUnplaced": {f"peerfold_slots_wanted{TASK}": ("4", "4"), f"peerfold_slots_placed{TASK}": ("4", "3")},
    "PeerfoldSlotsNotReady": {f"peerfold_slots_placed{TASK}": ("4", "4"), f"peerfold_slots_ready{TASK}": ("4", "0")},
    "PeerfoldCrashLoop": {f"peerfold_task_restarts_total{TASK}": ("9", "9+1")},
    "PeerfoldRolloutHalted": {f"peerfold_rollout_halted{JOB}": ("0", "1")},
    "PeerfoldRolloutReverted": {f"peerfold_rollout_reverted{JOB}": ("0", "1")},
    "PeerfoldCheckpointOld": {f"peerfold_checkpoint_age_seconds{JOB}": ("5", "5+60")},
    "PeerfoldQueueWaiting": {'peerfold_queue_jobs{queue="root.a",state="waiting"}': ("0", "2")},
    "PeerfoldLogDown": {"peerfold_log_up": ("1", "0")},
    "PeerfoldNodesSilent": {"peerfold_nodes_silent": ("0", "3")},
    "PeerfoldDigestMismatch": {"peerfold_digest_mismatches_total": ("0", "1")},
    "PeerfoldBug": {"peerfold_bugs_total": ("1", "1+1")},
}
"""For each, its series while all is well, and then while it is not."""


@needs("promtool")
def test_each_alert_fires_when_it_should_and_not_before(tmp_path):
    def case(alert, series):
        def firing(minutes, count):
            query = f'count(ALERTS{{alertname="{alert}",alertstate="firing"}}) or vector(0)'
            return {"expr": query, "eval_time": f"{minutes}m", "exp_samples": [{"labels": "{}", "value": count}]}

        inputs = [{"series": name, "values": f"{well}x150 {unwell}x150"} for name, (well, unwell) in series.items()]
        return {"interval": "1m", "input_series": inputs, "promql_expr_test": [firing(150, 0), firing(300, 1)]}

    groups = yaml.safe_load((EXAMPLE / "alerts.yml").read_text())["groups"]
    assert [rule["alert"] for group in groups for rule in group["rules"]] == list(ALERTS)
    tests = {"rule_files": [str(EXAMPLE / "alerts.yml")], "tests": [case(*each) for each in ALERTS.items()]}
    (path := tmp_path / "tests.yml").write_text(yaml.safe_dump(tests))
    assert "SUCCESS" in promtool("test", "rules", path)


def test_an_array_counts_its_items_and_a_schedule_lacks_no_slots():
    cluster = Scenario()
    cluster.join("n1", 2)
    cluster.submit("sweep", task(items=10), max_restarts=0)
    cluster.submit("nightly", task(peers=1), schedule="@daily")
    list(catch_up(cluster))
    exit_with(cluster, 1, Slot("sweep", "t", 0))
    found = of_jobs(cluster)
    assert [found["items", "sweep", "t", state] for state in ("waiting", "running", "succeeded", "failed")] == [
        8,
        1,
        0,
        1,
    ]
    assert [key for key in found if "nightly" in key or key[0] == "slots_ready"] == []
    assert samples(queue_metrics(cluster.replica, 10))["queue_jobs", "root.default", "scheduled"] == 1
