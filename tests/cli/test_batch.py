"""Arrays, dependencies and schedules, as they are typed and shown."""

import json
import os
import pty
import subprocess
import sys

import pytest

import peerfold
from peerfold.cli.show.progress import ProgressLine
from peerfold.replica import limits

from support.cluster import PEERFOLD, wait_until
from support.histories import HOUR, MIDNIGHT, at, hour, submit, written
from support.in_process import shown, typed
from support.scenario import task


@pytest.fixture
def log(cluster, monkeypatch):
    monkeypatch.setenv("PEERFOLD_LOG", cluster.address)
    monkeypatch.setenv("XDG_STATE_HOME", str(cluster.folder / "state"))
    return cluster


def test_a_sweep_names_its_failed_items_and_a_retry_runs_only_those(log):
    log.join("n1")
    script = "echo ${{item}} >> ran; test -e fixed && exit; case $PEERFOLD_ITEM in 3|7|8) exit 2;; 9) kill -9 $$;; esac"
    done = typed("run", "--id", "sweep", "--items", 12, "--peers", 3, "--", "sh", "-c", script, status=1)
    assert done.stderr.splitlines()[-5:] == [
        "peerfold: sweep: 8 of 12 items succeeded, 4 failed",
        "peerfold: sweep failed: 4 of the 12 items of main failed: 3,7-9",
        "peerfold: items 3,7-8 exited with status 2, on n1",
        "peerfold: item 9 was killed by signal 9, on n1",
        "peerfold: `peerfold retry sweep` runs the items that have not succeeded",
    ]
    assert "warning" not in done.stderr
    for command in "status", "explain":
        assert "  items 3,7-8 exited with status 2, on n1\n" in typed(command, "sweep").stdout
    (log.folder / "fixed").touch()
    assert [each["slot"] for each in shown("retry", "sweep", "--dry-run")["start"]] == [0, 1, 2]
    assert shown("retry", "sweep", "--wait")["items"]["main"]["succeeded"] == 4
    assert sorted(map(int, (log.folder / "ran").read_text().split())) == sorted([*range(12), 3, 7, 8, 9])
    assert "all its items have succeeded" in typed("retry", "sweep", status=1).stderr
    assert typed("run", "--depends-on", "sweep", "--", "echo", "next").stdout == "next\n"


def test_the_options_of_run_become_the_jobs_fields(log):
    def job_of(*options):
        name = typed("run", "--detach", *options, "--", "true").stdout.strip()
        return log.client.inspect(name)

    first = job_of("--peers", 2, "--distributed", "--max-restarts", 3)
    assert (first["restart"], first["max_restarts"]) == ("job", 3)
    assert [(each["peers"], each["distributed"]) for each in first["tasks"]] == [(2, True)]
    options = "--items 50 --only-items 17-20,3 --peers 4 --priority -5 --placement tightly_pack --time-limit 90min"
    assert job_of("--id", "second", "--depends-on", first["id"], *options.split()) == {
        "id": "second",
        "tasks": [{"name": "main", "command": ["true"], "max_peers": 4, "items": 50, "only_items": "3,17-20"}],
        "priority": -5,
        "placement": "tightly-pack",
        "time_limit": "90m",
        "max_restarts": 0,
        "depends_on": [first["id"]],
    }
    log.client.kill("second")
    for waiting in (), ("--detach",):
        done = typed("run", "--id", "third", "--depends-on", "second", *waiting, "--", "true", status=1)
        assert (done.stdout, done.stderr) == ("", "peerfold: third failed: it depends on second, which was killed\n")


def test_an_array_that_times_out_is_killed_and_can_go_on_later(log):
    done = typed("run", "--id", "slow", "--items", 5, "--timeout", "1ms", "--", "true", status=124)
    assert "slow had not ended after 1ms, and has been killed; `peerfold retry slow`" in done.stderr
    assert typed("status", "slow").stdout == "slow killed: killed on request; 0 of 5 items succeeded, 5 unfinished\n"
    assert log.client.retry("slow")["items"]["main"]["waiting"] == 5


@pytest.mark.parametrize(
    ("options", "status", "words"),
    [
        ("--only-items 3", 2, "--only-items: it needs --items"),
        ("--items 0", 2, "--items"),
        ("--items 3 --only-items 7", 1, "--only-items: there is no item 7"),
        ("--time-limit 5", 1, "--time-limit: '5' is no duration"),
        ("--placement tight", 1, "--placement: 'tight' is no option"),
        ("--resource gpu=x", 1, "--resource gpu: 'x' is no quantity"),
        ("--depends-on ghost", 1, "depends on ghost, and there is no such job"),
        ("--detach --timeout 1h", 2, "use --time-limit"),
    ],
)
def test_a_mistake_names_the_option(log, options, status, words):
    assert words in typed("run", *options.split(), "--", "true", status=status).stderr


def test_run_asks_nothing_new_of_rules_1_unless_it_is_told_to(tmp_path):
    peerfold.init(path := tmp_path / "old.db", rules=1)
    assert typed("run", "--log", path, "--id", "plain", "--detach", "--", "true").stdout == "plain\n"
    assert "run `peerfold upgrade` first" in typed("run", "--log", path, "--items", 2, "--", "true", status=1).stderr


def test_a_retry_takes_new_code_and_names_the_jobs_that_failed_with_the_array(log, tmp_path):
    log.join("n1")
    (folder := tmp_path / "project").mkdir()
    (script := folder / "try.sh").write_text("exit $PEERFOLD_ITEM")
    typed("run", "--id", "sweep", "--items", 2, "--code", folder, "--", "sh", "try.sh", status=1)
    typed("run", "--id", "report", "--depends-on", "sweep", "--", "true", status=1)
    script.write_text("exit 0")
    notes = typed("retry", "sweep", "--wait", status=1).stderr
    assert "sweep runs the code that it had before" in notes and "`peerfold retry report` has it wait" in notes
    assert "the code that it had" not in typed("retry", "sweep", "--code", folder, "--wait").stderr
    assert "report completed" in typed("retry", "report", "--wait").stdout


def test_run_goes_to_the_queue_in_the_environment(log, monkeypatch):
    log.client.configure({"queues": [{"name": "root.vision"}]})
    monkeypatch.setenv("PEERFOLD_QUEUE", "vision")
    typed("run", "--id", "mine", "--detach", "--", "true")
    assert log.client.status()["jobs"]["mine"]["queue"] == "root.vision"


def test_run_kills_its_job_however_many_signals_follow_the_first(log):
    command = [*PEERFOLD, "run", "--id", "impatient", "--", "true"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        assert "is waiting" in process.stderr.readline()
        wait_until(lambda: process.terminate() or process.poll() is not None, "it has exited")
        assert "impatient has been killed" in process.stderr.read()
    assert log.client.status()["jobs"]["impatient"]["state"] == "killed"


def test_a_retry_leaves_out_finished_arrays_and_the_dependencies_that_were_met(log):
    client, slot = log.client, {"job": "job", "task": "done", "slot": 0}
    log.append({"command": "join", "node": "n1", "peers": 3})
    client.submit({"id": "before", "tasks": [task(peers=1)]})
    tasks = [task("done", items=1), task("left", items=9, only_items="2-4", after=["done"]), task("helper", peers=1)]
    client.submit({"id": "job", "tasks": tasks, "depends_on": ["before"]})
    token = log.append({"command": "complete", "job": "before"}, {"command": "claim", "node": "n1", "slots": [slot]})
    log.append({"command": "release", "node": "n1", "slots": [slot | {"token": token, "exit": 0}]})
    client.submit({"id": "nightly", "schedule": "@daily", "tasks": [task(items=2)]})
    for name, words in {"job": "still running", "before": "has completed", "nightly": "is a schedule"}.items():
        assert words in typed("retry", name, status=1).stderr
    client.kill("job")
    client.retry("job")
    again = client.inspect("job")
    assert "depends_on" not in again
    assert {each["name"]: each.get("only_items") for each in again["tasks"]} == {"left": "2-4", "helper": None}


def test_a_retry_of_more_scattered_items_than_a_job_can_list_says_where_to_find_them(log, monkeypatch):
    log.client.submit({"id": "job", "tasks": [task(items=9, only_items="1,3,5,7")]})
    log.client.kill("job")
    with monkeypatch.context() as patched:
        patched.setattr(limits, "TEXT_LENGTH", 6)
        assert "as only_items, from `peerfold status job --json`" in typed("retry", "job", status=1).stderr
    assert '"unfinished_items": "1,3,5,7"' in typed("status", "job", "--json").stdout


def test_progress_on_a_terminal_is_written_over_and_its_last_state_stays(monkeypatch):
    screen, terminal = pty.openpty()
    with os.fdopen(terminal, "w") as stderr, os.fdopen(screen, "rb", buffering=0) as reader:
        with monkeypatch.context() as patched:
            patched.setattr(sys, "stderr", stderr)
            with ProgressLine() as line:
                line.show("x" * 200)
                line.show("2 of \x1b")
        written = b""
        while not written.endswith(b"\n"):
            written += reader.read(4096)
    assert written.decode().split("\r\x1b[K") == ["", "x" * 79 + "\r", "2 of \\x1b\r", "peerfold: 2 of \\x1b\r\n"]


@pytest.fixture
def busy(tmp_path):
    queues = [{"name": "root.default", "max_per_user": {"peers": 8}, "max_time_limit": "12h"}]
    slot = {"job": "sweep", "task": "t", "slot": 0}
    nightly = {"schedule": "30 2 * * *", "time_zone": "Europe/Stockholm"}
    commands = [
        at(0, "configure", rules=2),
        at(0, "configure", hold_after="0s", queues=queues, admins="ops", user="ops"),
        at(0, "join", node="n1", peers=4),
        submit(0, "ann", "sweep", items=100, max_peers=1, job={"time_limit": "5h", "max_restarts": 0}),
        at(0, "claim", node="n1", slots=[slot]),
        at(1, "release", node="n1", slots=[slot | {"token": 4, "exit": 1}]),
        at(1, "claim", node="n1", slots=[slot]),
        submit(1, "bob", "wide", peers=4),
        submit(1, "bob", "report", peers=1, job={"depends_on": ["sweep", "wide"]}),
        submit(1, "cy", "nightly", peers=3, job=nightly),
        at(2, "due", job="nightly", revision=9, at=MIDNIGHT + int(1.5 * HOUR)),
    ]
    return "--log", written(tmp_path, commands)


def test_status_tells_how_far_each_job_has_come_and_when_it_may_start(busy):
    *rows, hold, failure = typed("status", *busy).stdout.splitlines()[6:]
    notes = {row.split()[0]: row.split(maxsplit=8)[8] for row in rows}
    assert notes["sweep"] == "0 of 100 items succeeded, 1 running, 98 waiting, 1 failed"
    assert notes["report"] == "waits for sweep, wide to complete"
    assert notes["wide"].endswith("; estimated start 2023-11-15T05:00:00Z")
    assert notes["nightly"] == (
        "'30 2 * * *' in Europe/Stockholm; next run due at 2023-11-16T01:30:00Z; last run nightly@2023-11-15T01:30:00Z"
    )
    assert hold == "wide is promised a start by 2023-11-15T05:00:00Z"
    assert failure == "sweep: item 0 exited with status 1, on n1"
    assert typed("status", "sweep", *busy).stdout.splitlines()[3].split()[:2] == ["t/0", "1"]
    assert "root.default  8 peers       12h\n" in typed("queues", *busy).stdout


def test_explain_tries_remedies_only_for_a_job_that_waits_for_room_and_needs_no_admin(busy):
    wide = typed("explain", "wide", *busy).stdout.splitlines()
    assert wide[0].endswith("estimated start 2023-11-15T05:00:00Z")
    assert wide[1] == "  wide is promised a start by 2023-11-15T05:00:00Z"
    assert "  it would start if job sweep ended" in wide
    assert typed("explain", "report", *busy).stdout.splitlines() == [
        "report waiting: waits for sweep, wide to complete",
        "  sweep is running",
        "  wide is waiting",
    ]
    assert shown("explain", "nightly", *busy)["next_run"] == MIDNIGHT + 25.5 * HOUR


def test_a_schedule_and_a_wait_for_other_jobs_cost_nothing(busy):
    ends = [at(3, "complete", job="sweep", user="ops"), at(4, "complete", job="wide", user="ops"), at(6, "tick")]
    with busy[1].open("a") as file:
        file.writelines(json.dumps(each) + "\n" for each in ends)
    rows = peerfold.usage(busy[1], by="job", since=hour(1.5))["rows"]
    assert {row["job"]: (row["user"], row["hours"]["peers"], row["total_wait"] / HOUR) for row in rows} == {
        "sweep": ("ann", 1.5, 0),
        "wide": ("bob", 4, 1.5),
        "report": ("bob", 2, 0),
        "nightly@2023-11-15T01:30:00Z": ("cy", 6, 2),
    }


def test_submitting_a_schedule_or_a_dependent_says_what_comes_next(log):
    def saved(**fields):
        (path := log.folder / "job.json").write_text(json.dumps({"tasks": [task()], **fields}))
        return path

    log.client.configure({"queues": [{"name": "root.default", "max_time_limit": "1h"}]})
    nightly = saved(id="nightly", schedule="@daily")
    assert "its next run would be due at " in typed("plan", nightly).stdout
    assert "never completes" in typed("submit", nightly, "--wait", status=2).stderr
    assert typed("submit", nightly, "--wait-ready").stdout.endswith("T00:00:00Z; no run yet\n")
    assert typed("submit", nightly).stdout.startswith("nightly unchanged")
    typed("submit", saved(id="first"))
    second = saved(id="second", depends_on="first")
    assert shown("plan", second)["wait"] == {"second": "waits for first to complete"}
    log.client.kill("first")
    assert shown("plan", second)["warnings"] == ["second would fail at once: it depends on first, which was killed"]
    assert "since the task has no items" in typed("plan", saved(id="x", tasks=[task(command=["${{item}}"])])).stderr
