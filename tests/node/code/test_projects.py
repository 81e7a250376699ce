"""Real nodes run code that was sent to them, in environments that uv builds."""

import os
import re
import shutil
import subprocess

import pytest
from uv import find_uv_bin

from peerfold.node.code.cache import KEPT_UNUSED

from support.cluster import Cluster, cli, is_alive, wait_until
from support.in_process import typed
from support.projects import as_home, with_wheels, write
from support.scenario import task

pytestmark = pytest.mark.slow

SERVICE = """
import os, pathlib, greeting

def serve(ctx):
    print("EDITION with", greeting.VERSION, "on", ctx.node, "as", os.getpid())
    ctx.ready()
    while not ctx.stopping.wait(0.05):
        if pathlib.Path.home().joinpath("crash").exists():
            raise RuntimeError("out of luck with " + os.environ["KEY"])
"""
JOB = """
id = "app"
code = "."
output = "shared"
ready_after = "off"
restart_delay = "1m"
[[tasks]]
name = "web"
function = "app:serve"
secrets = ["KEY"]
peers = 2
"""


def pyproject(requirement):
    return f'[project]\nname = "app"\nversion = "1"\nrequires-python = ">=3.11"\ndependencies = ["{requirement}"]\n'


def test_a_project_is_run_edited_rolled_out_and_back_and_read_from_a_laptop(broker, tmp_path):
    env = with_wheels(tmp_path / "wheels", "1.0", "2.0") | {"PEERFOLD_SECRET_KEY": "hunter2-7f3a"}
    project = write(tmp_path / "laptop/project", {"job.toml": JOB, ".env": "not for the nodes"})

    def on_laptop(*arguments, **options):
        variables = as_home(tmp_path / "laptop") | {"PEERFOLD_LOG": cluster.address}
        return cli(*arguments, env=variables, cwd=project, **options)

    def deploy(edition, requirement, **options):
        write(project, {"src/app.py": SERVICE.replace("EDITION", edition), "pyproject.toml": pyproject(requirement)})
        return on_laptop("submit", "job.toml", "--wait-ready", **options)

    def serving(count):
        """What the last two of so many workers have said of themselves."""

        def started():
            return re.findall(r"\[web/\d\] (\w+ with \S+) on (\w+) as (\d+)", on_laptop("logs", "app").stdout)

        found = wait_until(lambda: len(lines := started()) >= count and lines, f"{count} workers have started")
        assert len(found) == count and [is_alive(int(pid)) for *_, pid in found] == [False] * (count - 2) + [True] * 2
        assert sorted(node for _, node, _ in found[-2:]) == ["n1", "n2"]
        return {what for what, _, _ in found[-2:]}

    with Cluster(tmp_path, broker.new_address(), lease=6, env=env) as cluster:
        for name in "n1", "n2":
            cluster.start(name, "--no-echo", home=tmp_path / name)
        cluster.wait_for_members("n1", "n2")
        assert f"sending {project} (2 files" in deploy("first", "greeting==1.0").stderr
        assert serving(2) == {"first with 1.0"}
        assert "unchanged" in deploy("first", "greeting==1.0").stdout
        deploy("second", "greeting==1.0")
        assert serving(4) == {"second with 1.0"}
        assert cluster.said("n1").count("building the environment") == 1

        deploy("third", "greeting==3.0", status=1)
        status = on_laptop("status").stdout
        assert re.search(r"halted, as node n\d could not build the environment: .*greeting==3.0.* 0 not ready", status)
        assert serving(4) == {"second with 1.0"}
        deploy("third", "greeting==2.0")
        assert serving(6) == {"third with 2.0"}
        fetched = cluster.said("n1").count("fetched the code")
        on_laptop("rollback", "app", "--wait-ready")
        assert serving(8) == {"second with 1.0"}
        assert cluster.said("n1").count("fetched the code") == fetched == 4

        ranks = on_laptop(
            "run", "--code", ".", "--peers", 2, "--", "python", "-c", "import greeting; print(greeting.VERSION)"
        )
        assert sorted(ranks.stdout.splitlines()) == ["[main/0] 2.0", "[main/1] 2.0"]

        [doomed] = [each for each in cluster.client.endpoints("app")["endpoints"] if each["node"] == "n1"]
        (tmp_path / "n1/crash").touch()
        wait_until(lambda: cluster.client.status()["jobs"]["app"]["exits"], "the log knows of the crash")
        cluster.pull_the_plug("n1")
        assert not list((tmp_path / "n1").rglob(".env"))
        shutil.rmtree(tmp_path / "n1")
        slot = f"app/web/{doomed['slot']}"
        last_words = on_laptop("logs", slot, "--token", doomed["token"]).stdout
        assert last_words.startswith("second with 1.0 on n1") and last_words.endswith("out of luck with [secret]\n")
        assert on_laptop("logs", slot).stdout == last_words
        assert on_laptop("logs", slot, "--previous").stdout.startswith("third with 2.0 on n1")


@pytest.fixture
def builder(tmp_path):
    """A cluster of one node, which has two versions of `greeting` to choose from."""
    with Cluster(tmp_path, tmp_path / "log.db", env=with_wheels(tmp_path / "wheels", "1.0", "2.0")) as cluster:
        cluster.join("n1", home=tmp_path / "n1")
        yield cluster


def run(cluster, folder, script, **fields):
    """Returns the job as it has ended, and its output."""
    task = {"name": "t", "command": ["python", "-c", script], "peers": 1, **fields}
    cluster.client.submit({"id": "once", "code": str(folder), "output": "shared", "max_restarts": 0, "tasks": [task]})
    return cluster.client.wait("once", 60), typed("logs", "--log", cluster.address, "once/t/0").stdout


def test_each_way_to_declare_dependencies_is_built_and_a_node_keeps_only_so_much(builder, tmp_path):
    def locked(*arguments):
        folder = write(tmp_path / arguments[0], {"pyproject.toml": pyproject("greeting")})
        variables = os.environ | builder.env | as_home(tmp_path / "laptop")
        for command in ["lock", "--resolution", "highest", "--upgrade-package", "greeting==1.0"], arguments:
            subprocess.run([find_uv_bin(), *command, "--quiet"], cwd=folder, env=variables, check=True)
        return folder

    version = "import greeting; print(greeting.VERSION)"
    assert run(builder, locked("lock"), version)[1] == "1.0\n"
    through_uv = [find_uv_bin(), "run", "python", "-c", f"{version}; import os; print(sorted(os.listdir()))"]
    assert run(builder, tmp_path / "lock", "", command=through_uv)[1] == "1.0\n['pyproject.toml', 'uv.lock']\n"
    (exported := locked("export", "--no-emit-project", "-o", "pylock.toml")).joinpath("uv.lock").unlink()
    assert run(builder, exported, version)[1] == "1.0\n"
    listed = write(tmp_path / "listed", {"requirements.txt": "-r more.txt", "more.txt": "greeting", "sub/a": ""})
    assert run(builder, listed, version)[1] == "2.0\n"
    assert run(builder, listed, "import os; print(os.listdir())", cwd="sub")[1] == "['a']\n"

    job, output = run(builder, write(listed, {"more.txt": "absent"}), version)
    assert job["state"] == "failed" and "once/t/0 could not build the environment: " in job["reason"]
    assert output.startswith("error: ") and "absent" in output

    [kept] = (tmp_path / "n1").glob("state/peerfold/*/n1/code/n1")
    for number in range(KEPT_UNUSED + 2):
        builder.client.submit(
            {"id": "small", "code": str(write(tmp_path / "small", {"n": str(number)})), "tasks": [task(peers=1)]}
        )
        assert builder.client.wait("small", 60)["state"] == "completed"
    wait_until(lambda: len(list(kept.glob("projects/*"))) <= KEPT_UNUSED + 1, "the oldest have gone")
    wait_until(lambda: not list(kept.glob("environments/*")), "their environments have gone")


def test_a_folder_that_was_removed_is_fetched_again(builder, tmp_path):
    project = write(tmp_path / "project", {"main.py": "import time; print('up', flush=True); time.sleep(600)"})
    service = {"name": "t", "command": ["python", "main.py"], "peers": 1}
    builder.client.submit({"id": "job", "code": str(project), "restart_delay": "10ms", "tasks": [service]})
    builder.wait_to_say("n1", "up\n")
    [kept] = (tmp_path / "n1").glob("state/peerfold/*/n1/code")
    shutil.rmtree(kept)
    builder.client.restart("job", "t", 0)
    wait_until(lambda: builder.said("n1").count("up\n") == 2, "it runs again")
