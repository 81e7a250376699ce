import json

import pytest

from peerfold.replica.rules import newest_rules

from support.cluster import cli, wait_until
from support.scenario import task


@pytest.fixture
def log(tmp_path, monkeypatch):
    monkeypatch.setenv("PEERFOLD_LOG", str(tmp_path / "log.db"))
    cli("init")
    return tmp_path / "log.db"


def job_file(folder, *tasks, name="job", **fields):
    path = folder / "job.json"
    path.write_text(json.dumps({"id": name, "tasks": list(tasks), **fields}))
    return path


def test_the_demo_moves_shards_and_ends_with_equal_digests(address):
    shown = cli("demo", *(["--log", address] if "://" in address else [])).stdout
    assert (shown.count("moved from n2"), shown.count("same process")) == (2, 4)
    digest = shown.partition("gives ")[2][:32]
    assert shown.count(digest) == 3


def test_status_says_why_a_job_waits(cluster):
    cluster.join("n1", peers=4)
    path = job_file(cluster.folder, task(peers=5))
    assert cli("submit", path, "--log", cluster.address).stdout == "job waiting: needs 5 peers; 4 available of 4\n"
    row = cli("status", "--log", cluster.address).stdout.splitlines()[-1]
    assert row.split()[:2] == ["job", "waiting"]
    assert row.endswith("needs 5 peers; 4 available of 4")


def test_submit_with_wait_exits_with_the_jobs_result(cluster):
    cluster.join("n1")
    waiting = "--wait", "--log", cluster.address
    assert "job completed" in cli("submit", job_file(cluster.folder, task(peers=2)), *waiting).stdout
    failing = job_file(cluster.folder, task(peers=1, command=["false"]), max_restarts=0)
    assert "job failed: job/t/0 exited with status 1" in cli("submit", failing, *waiting, status=1).stdout
    too_large = job_file(cluster.folder, task(peers=9))
    assert (
        "still waiting after 0.2 s: needs 9"
        in cli("submit", too_large, *waiting, "--timeout", "200ms", status=3).stderr
    )


def test_a_bad_job_is_refused_before_it_is_appended(log, tmp_path):
    path = job_file(tmp_path, task(min_peers=3, max_peers=2))
    assert cli("submit", path, status=1).stderr == f"peerfold: {path}: tasks[0].min_peers: 3 is above max_peers, 2\n"
    assert len(cli("export").stdout.splitlines()) == 1


def test_rejections_exit_with_1_and_mistakes_of_usage_with_2(log, tmp_path):
    assert cli("kill", "ghost", status=1).stderr == "peerfold: there is no job ghost\n"
    assert "no duration" in cli("init", "--lease", "5", status=2).stderr
    assert "--peers: must be at least 1" in cli("node", "--peers", "0", status=2).stderr
    assert "`peerfold init` makes one" in cli("status", "--log", tmp_path / "other.db", status=1).stderr
    assert not (tmp_path / "other.db").exists()


def test_init_again_changes_nothing(log):
    before = cli("export").stdout
    assert "exists already" in cli("init", "--lease", "9s").stdout
    assert cli("export").stdout == before


def shown(*arguments):
    return json.loads(cli(*arguments, "--json").stdout)


def test_init_makes_a_log_of_the_newest_rules_or_of_those_that_it_is_given(log, tmp_path):
    assert shown("status")["rules"] == newest_rules()
    old = "--log", tmp_path / "old.db"
    complaint = cli("init", *old, "--rules", 99, status=2).stderr
    assert f"--rules: this release of peerfold knows rules versions 1 to {newest_rules()}, and not 99" in complaint
    assert not (tmp_path / "old.db").exists()
    cli("init", *old, "--rules", 1)
    assert shown("status", *old)["rules"] == 1


def test_the_settings_of_rules_2_are_read_from_a_file_and_refused_before_the_upgrade(tmp_path, monkeypatch):
    monkeypatch.setenv("PEERFOLD_LOG", str(tmp_path / "log.db"))
    cli("init", "--rules", 1)
    (path := tmp_path / "settings.yaml").write_text(
        "priority-scope: Queue\nplacement: tightly_pack\nqueues:\n- {name: root.a, preempt_within: yes}\n"
    )
    assert "run `peerfold upgrade` first" in cli("configure", path, status=1).stderr
    cli("upgrade")
    said = cli("configure", path).stdout
    assert "count only inside their queue" in said and "preempts others of its queue in root.a" in said
    settings = shown("status")["settings"]
    assert (settings["priority_scope"], settings["placement"]) == ("queue", "tightly-pack")
    assert settings["queues"] == [{"name": "root.a", "preempt_within": True}]
    queues = shown("status")["queues"]
    assert (queues["root.a"]["preempt_within"], queues["root"]["preempt_within"]) == (True, False)


@pytest.mark.parametrize(
    ("placement", "peers"), [({}, ["n1/0", "n1/1"]), ({"placement": "spread"}, ["n1/0", "n2/0"])], ids=str
)
def test_a_job_has_the_clusters_placement_unless_it_names_one_even_spread(cluster, placement, peers):
    cluster.append(*({"command": "join", "node": node, "peers": 2} for node in ("n1", "n2")))
    cluster.client.configure({"placement": "tightly-pack"})
    path = job_file(cluster.folder, task(peers=2), **placement)
    submitted = json.loads(cluster.peerfold("submit", path, "--json").stdout)
    assert [worker["peer"] for worker in submitted["tasks"]["t"]] == peers
    assert cluster.peerfold("submit", path).stdout.startswith("job unchanged")


def test_one_gpu_is_cordoned_and_comes_back(cluster):
    cluster.append({"command": "join", "node": "g1", "peers": 4, "resources": {"gpu": 2}})
    assert cluster.peerfold("cordon", "g1", "--gpu", 0).stdout == "g1 is ready: GPU 0 cordoned\n"
    assert "g1: GPU 0 cordoned" in cluster.peerfold("status").stdout
    [worker] = cluster.client.submit({"id": "job", "tasks": [task(resources={"gpu": 1})]})["tasks"]["t"]
    assert worker["gpus"] == [1]
    assert "has no GPU 2" in cluster.peerfold("cordon", "g1", "--gpu", 2, status=1).stderr
    assert cluster.client.uncordon("g1")["cordoned_gpus"] == [0]
    assert [each["slot"] for each in cluster.client.uncordon("g1", gpu=0, dry_run=True)["start"]] == [1]
    assert cluster.peerfold("uncordon", "g1", "--gpu", 0).stdout == "g1 is ready\n"


def test_an_export_replays_to_the_same_view_and_overwrites_nothing(log, tmp_path):
    cli("submit", job_file(tmp_path, task(params={"rate": 0.1})))
    cli("export", "-o", copy := tmp_path / "copy.jsonl")
    assert json.loads(cli("replay", copy, "--json").stdout) == json.loads(cli("status", "--json").stdout)
    assert "File exists" in cli("export", "-o", copy, status=1).stderr


def test_names_from_a_log_stay_text_in_the_terminal(tmp_path):
    commands = [
        {"command": "join", "node": "[bold]n\u202e1", "peers": 1, "tags": ["[link=x]"]},
        {"command": "submit", "job": {"id": "\x1b[2J", "tasks": [task()]}},
    ]
    (path := tmp_path / "hostile.jsonl").write_text("\n".join(map(json.dumps, commands)))
    done = cli("replay", path)
    assert "[bold]n\\u202e1" in done.stdout
    assert "[link=x]" in done.stdout
    assert "\x1b" not in done.stdout + done.stderr


def test_a_misspelt_resource_and_a_crash_loop_are_pointed_out(cluster):
    cluster.join("n1")
    done = cluster.peerfold("plan", job_file(cluster.folder, task(peers=1, resources={"memroy": "1Gi"})))
    assert done.stderr == "peerfold: warning: no node offers 'memroy'; did you mean 'memory'?\n"
    cluster.peerfold("submit", path := job_file(cluster.folder, task(peers=1, command=["false"])))
    wait_until(lambda: cluster.client.status()["jobs"]["job"]["exits"], "it has crashed")
    done = cluster.peerfold("submit", path, "--wait-ready", "--timeout", "1ms", status=3)
    assert "1 slot crashed: see `peerfold logs job/t/0`" in done.stderr


@pytest.mark.parametrize("arguments", ["who job/t/N", "logs job/t/N", "status --at N"])
def test_a_number_of_thousands_of_digits_is_a_mistake_of_usage(log, arguments):
    complaint = cli(*arguments.replace("N", "9" * 5000).split(), status=2).stderr
    assert "no whole number of at most 19 digits" in complaint and len(complaint) < 500
