"""Accounting: against sums worked out on paper, and against a count of every peer after every entry."""

import csv
import random
from collections import Counter
from contextlib import closing
from itertools import pairwise

import pytest

import peerfold
from peerfold.client.files.jsonl import to_line
from peerfold.client.history.trim import trim
from peerfold.log.address import open_log

from support.fleet import catch_up
from support.histories import HOUR, MIDNIGHT, at, hour, submit, written
from support.in_process import shown, typed
from support.scenario import Scenario, task

GPU = {"gpu": 1, "cpu": "500m", "memory": "2Gi"}


def day(rules):
    queues = [{"name": "root.lab.a", "guaranteed": {"gpu": 2}}, {"name": "root.lab.b"}, {"name": "root.default"}]
    return [
        at(0, "configure", rules=rules, queues=queues, preemption_delay="30m"),
        at(0, "join", node="n1", peers=8, resources={"gpu": 4, "cpu": 8, "memory": "64Gi", "licence": 2}),
        submit(1, "ann", "train", "root.lab.b", peers=4, resources=GPU),
        submit(2.5, "bob", "tune", "root.lab.a", peers=2, resources=GPU),
        at(3, "tick"),  # it preempts train
        at(4, "kill", job="tune"),
        submit(6, "bob", "train", "root.default", peers=2, resources=GPU),
        at(7, "kill", job="train"),
        submit(8, "ann", "train", peers=1, resources={"licence": 2}),
        at(10, "tick"),
    ]


@pytest.fixture(params=[1, 2], ids="rules {}".format)
def log(request, tmp_path):
    return written(tmp_path, day(request.param))


def figures(found, resource="gpu"):
    """By a row's name: jobs, hours of the resource, hours waited, and preemptions."""
    return [
        (row[found["by"]], row["jobs"], row["hours"][resource], row["total_wait"] / HOUR, row["preemptions"])
        for row in found["rows"]
    ]


def test_each_revision_is_charged_to_its_sender_and_a_reused_id_is_another_job(log):
    found = peerfold.usage(log)
    assert figures(found) == [("ann", 2, 16, 1, 1), ("bob", 2, 4, 0.5, 0)]
    assert found["rows"][0]["hours"] == {"peers": 18, "cpu": 8, "memory": 32, "gpu": 16, "licence": 4}
    assert [found["total"][key] for key in ("jobs", "mean_wait", "longest_wait")] == [3, HOUR // 2, HOUR]
    assert figures(peerfold.usage(log, by="queue")) == [
        ("root.default", 2, 2, 0, 0),
        ("root.lab.a", 1, 2, 0.5, 0),
        ("root.lab.b", 1, 16, 1, 1),
    ]
    rows = peerfold.usage(log, by="job")["rows"]
    assert [(row["job"], row["offset"], row["user"], row["hours"]["peers"]) for row in rows] == [
        ("train", 2, "ann", 16),
        ("train", 2, "bob", 2),
        ("tune", 3, "bob", 2),
        ("train", 8, "ann", 2),
    ]
    assert figures(peerfold.usage(log, user="bob", queue="lab")) == [("bob", 1, 2, 0.5, 0)]


@pytest.mark.parametrize(
    ("since", "until", "expected"),
    [
        (hour(2.5), hour(3.25), [("ann", 1, 2, 0.25, 1), ("bob", 1, 0.5, 0.5, 0)]),
        (hour(1.25), hour(1.5), [("ann", 1, 1, 0, 0)]),  # no entry falls in it
        (hour(2), hour(3), [("ann", 1, 4, 0, 0), ("bob", 1, 0, 0.5, 0)]),  # the preemption belongs to the next period
        (hour(6.5), hour(7.5), [("bob", 1, 1, 0, 0)]),  # under rules 1 the replica still names ann
        (hour(-5), hour(2), [("ann", 1, 4, 0, 0)]),
        (5, 6, [("ann", 1, 8, 0, 0), ("bob", 1, 0, 0, 0)]),
        (hour(11), None, []),
    ],
)
def test_only_the_period_is_charged(log, since, until, expected):
    assert figures(peerfold.usage(log, since=since, until=until)) == expected


def test_a_leap_of_the_timestamps_is_not_charged(tmp_path):
    commands = [at(0, "configure", max_time_step="1h"), at(0, "join", node="n1", peers=1), submit(0, "ann", "a")]
    log = written(tmp_path, [*commands, at(9000, "tick"), at(1, "tick"), at(1.5, "tick")])
    assert peerfold.usage(log)["total"]["hours"]["peers"] == 1.5


def counted_peer_by_peer(steps, since, until):
    """It reads what sits on each node after each entry, and who has sent each entry that made a revision."""
    senders, sums = {}, Counter()
    for step, following in pairwise(steps):
        replica = step.replica
        for name, job in replica.jobs.items():
            if job.deployment.revision == replica.offset:
                senders[name] = step.command.user
        passed = max(0, min(following.entry.time, until) - max(step.entry.time, since))
        for worker in (each for host in replica.schedule.fleet.hosts.values() for each in host.workers if each):
            needs = replica.schedule.jobs[worker.job].demand.tasks[worker.task].resources
            for resource, amount in ("peers", 1000), *needs:
                sums[senders[worker.job], resource] += passed * amount / 1000 / HOUR
        for name, job in replica.jobs.items():
            sums[senders[name], "wait"] += passed * (job.state == "waiting")
    return +sums


def summed(*reports):
    sums = Counter()
    for row in (row for report in reports for row in report["rows"]):
        sums.update({(row["user"], key): value for key, value in (row["hours"] | {"wait": row["total_wait"]}).items()})
    return +sums


def crowded(draw, length):
    """Few names, so that jobs are updated by others, and ids and nodes come back."""
    for number in range(length):
        time, job, node = (number + draw.random()) / 3, f"j{draw.randrange(6)}", f"n{draw.randrange(4)}"
        size = draw.choice([{"peers": 5}, {"min_peers": 2, "max_peers": 6}, {"min_peers": 1}])
        needs = draw.choice([None, {"cpu": "500m"}, {"gpu": 0.5, "cpu": 1}])
        joins = at(time, "join", node=node, peers=4, resources={"cpu": 4, "gpu": 2})
        submits = submit(time, draw.choice(["ann", "bob", "cy"]), job, resources=needs, **size)
        yield draw.choices([joins, submits, at(time, "leave", node=node), at(time, "kill", job=job)], [2, 4, 1, 2])[0]


@pytest.mark.parametrize("rules", [1, 2])
def test_elastic_jobs_on_changing_nodes_agree_with_a_count_of_every_peer_and_periods_add_up(tmp_path, rules):
    commands = [at(0, "configure", rules=rules), *crowded(random.Random(rules), 100)]
    log, steps = written(tmp_path, commands), list(peerfold.replay(commands))
    expected = counted_peer_by_peer(steps, MIDNIGHT + 5 * HOUR, MIDNIGHT + 30 * HOUR)
    halves = [peerfold.usage(log, since=hour(since), until=hour(until)) for since, until in pairwise([5, 18, 30])]
    assert summed(*halves) == pytest.approx(expected, abs=1e-5)
    assert {key for _, key in expected} == {"peers", "cpu", "gpu", "wait"}


def test_slots_that_a_rollout_has_yet_to_move_are_charged_for_what_they_still_have(tmp_path):
    cluster = Scenario(rules=1)
    steps, append = [], cluster.append

    def a_second_later(data):
        cluster.time += 1000
        steps.append(append(data))
        return steps[-1]

    cluster.append = a_second_later
    cluster.do("configure", rules=2)
    cluster.join("n1", 4, resources={"cpu": 4})
    cluster.join("n2", 4, "new", resources={"cpu": 8})
    for needs in {"resources": {"cpu": 1}}, {"resources": {"cpu": 2}, "tags": ["new"]}:
        cluster.submit("crawl", task(peers=4, **needs))
        list(catch_up(cluster))
    assert any(each.demand.former_parts for step in steps for each in step.replica.schedule.jobs.values())
    (log := tmp_path / "rollout.jsonl").write_text("".join(to_line(step.entry) + "\n" for step in steps))
    assert summed(peerfold.usage(log)) == pytest.approx(counted_peer_by_peer(steps, 0, cluster.time), abs=1e-5)


def test_a_trimmed_log_is_read_with_its_archive_or_from_where_it_begins(cluster):
    cluster.append({"command": "join", "node": "n1", "peers": 1})
    for name in "early", "late":
        cluster.client.submit({"id": name, "tasks": [task()]})
    cluster.client.kill("early")
    with closing(open_log(cluster.address)) as log:
        trim(log, archive := cluster.folder / "archive")
    cluster.client.kill("late")
    asking = "usage", "--by", "job", "--log", cluster.address
    assert [row["job"] for row in shown(*asking, "--since", "30d", "--archive", archive)["rows"]] == ["early", "late"]
    assert "give its archive with --archive" in typed(*asking, "--since", "30d", status=1).stderr
    done = typed(*asking)
    assert "the log has been trimmed" in done.stderr
    assert [line.split()[0] for line in done.stdout.splitlines()] == ["from", "JOB", "late", "in"]
    assert [row["job"] for row in peerfold.usage(archive, by="job")["rows"]] == ["early", "late"]


def test_the_table_and_the_csv_have_the_same_figures(tmp_path):
    log = written(tmp_path, day(2))
    assert typed("usage", "--log", log).stdout.splitlines() == [
        "from 2023-11-15T00:00:00Z to 2023-11-15T10:00:00Z",
        "USER    JOBS  PEER HOURS  CPU HOURS  MEMORY GIB HOURS  GPU HOURS  LICENCE HOURS  MEAN WAIT  LONGEST WAIT"
        "  PREEMPTIONS",
        "ann     2     18.00       8.00       32.00             16.00      4.00           30m0s      1h0m          1",
        "bob     2     4.00        2.00       8.00              4.00       0.00           15m0s      30m0s         0",
        "in all  3     22.00       10.00      40.00             20.00      4.00           30m0s      1h0m          1",
    ]
    assert typed("usage", "--log", log, "--csv").stdout.splitlines() == [
        "user,jobs,peer_hours,cpu_hours,memory_gib_hours,gpu_hours,licence_hours,total_wait_seconds,mean_wait_seconds,"
        "longest_wait_seconds,preemptions",
        "ann,2,18.0,8.0,32.0,16.0,4.0,3600.0,1800.0,3600.0,1",
        "bob,2,4.0,2.0,8.0,4.0,0.0,1800.0,900.0,1800.0,0",
    ]


def test_names_stay_text_in_a_spreadsheet_and_in_a_terminal(tmp_path):
    marked = ["=1+1", "+1", "-1", "@SUM(A1)", "007", "1e5", "3-4", "12:30", ".5", "$5", "#NUM!", "'a", "\uff1d1"]
    marked += ["TRUE", "mar1", "SEPT2", "Dec-31"]
    names = {name: f"'{name}" for name in marked} | {name: name for name in ("marathon1", "may", 'a,"b"', "café")}
    names |= {"a;=1": "a;'=1", "a\u202eb": "a\\u202eb"}
    commands = [at(0, "join", node="n1", peers=99, resources={"=x": 99})]
    commands += [submit(0, "=user", name, peers=1, resources={"=x": 1}) for name in names]
    asking = "usage", "--by", "job", "--log", written(tmp_path, [*commands, at(1, "tick")])
    rows = list(csv.DictReader(typed(*asking, "--csv").stdout.splitlines()))
    assert [row["job"] for row in rows] == list(names.values())
    assert {(row["user"], row["'=x_hours"]) for row in rows} == {("'=user", "1.0")}
    assert "a\\u202eb" in typed(*asking).stdout
    assert [row["job"] for row in shown(*asking)["rows"]] == list(names)


@pytest.mark.parametrize(
    ("options", "status", "words"),
    [
        ("--by team", 2, "'team' is not one of 'user', 'queue', 'job'"),
        ("--since yesterday", 2, "--since: 'yesterday' is no time"),
        ("--since 2023-11-15", 2, "names no time zone"),
        ("--since 1h --until 2h", 1, "which is not after it begins"),
        ("--since 5 --until 2", 1, "the period ends before it begins"),
        ("--since 99", 1, "no such offset"),
        ("--until 2001-01-01T00:00Z", 1, "no entry as early as"),
        ("--queue a*b", 2, "--queue: 'a*b' is no queue name"),
        ("--json --csv", 2, "give one of --json and --csv"),
    ],
)
def test_a_mistake_is_named(tmp_path, options, status, words):
    assert words in typed("usage", "--log", written(tmp_path, day(2)), *options.split(), status=status).stderr
