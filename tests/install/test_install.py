"""What someone gets who installs peerfold. `make test-install` makes the two environments."""

import json
import os
import re
import shutil
import subprocess
import tomllib
from pathlib import Path
from zipfile import ZipFile

import pytest

import peerfold

from support.cluster import Cluster, cli
from support.first_release import unpack_first_release
from support.serving import fetch, serving

ROOT = Path(__file__).parents[2]
HOMES = Path(os.environ.get("PEERFOLD_TEST_INSTALLS", ""))
SOURCES = "cli", "client", "log", "node", "reactions", "replica", "scheduler", "server", "sim"

pytestmark = pytest.mark.skipif("PEERFOLD_TEST_INSTALLS" not in os.environ, reason="run by `make test-install`")


@pytest.fixture(autouse=True)
def among_a_users_modules(tmp_path, monkeypatch):
    """Each has the name of a part of peerfold, and is first on the path."""
    for name in *SOURCES, "errors", "strategies":
        (tmp_path / f"{name}.py").write_text(f"raise SystemExit('the {name}.py of the user was imported')")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))


@pytest.fixture(params=["wheel", "git"])
def home(request):
    return HOMES / request.param / "bin"


def python(home, script):
    return cli("-c", script, program=[home / "python"]).stdout


def test_the_demo_runs_from_what_was_installed(home):
    assert python(home, "import peerfold; print(peerfold.__file__)").startswith(str(home.parent))
    shown = cli("demo", program=[home / "peerfold"]).stdout
    assert (shown.count("moved from n2"), shown.count("same process")) == (2, 4)


def test_it_reaches_a_released_digest(home):
    view = json.loads(
        cli("replay", ROOT / "tests/released/rules-1/large.jsonl", "--json", program=[home / "peerfold"]).stdout
    )
    assert view["digest"] == (ROOT / "tests/released/rules-1/large.digests").read_text().split()[-1]


def test_the_programs_of_the_first_release_run_on_a_log_that_it_has_stored(home, tmp_path):
    """They are the examples in its manual, and its sharded service."""
    release = unpack_first_release(tmp_path)
    client, replay, _ = re.findall(r"```python\n(.*?)```", (release / "docs/python-api.md").read_text(), re.DOTALL)
    log = Path(shutil.copy(ROOT / "tests/released/rules-1/crashes.db", tmp_path / "cluster.db"))
    with peerfold.connect(log) as earlier:  # what it describes has no process, and would never go by itself
        view = earlier.status()
        for name in (name for name, job in view["jobs"].items() if job["state"] in ("running", "waiting")):
            earlier.kill(name)
        for name in view["nodes"]:
            earlier.cordon(name)
    with Cluster(release / "examples/shards", log) as cluster:
        cluster.join("new", peers=10, program=[home / "peerfold"])
        assert python(home, client + replay) == "completed\n"
        assert "all ready" in cluster.peerfold("submit", "job.toml", "--wait-ready", program=[home / "peerfold"]).stdout
        assert cluster.client.status()["rules"] == 1
    cli("verify", log, program=[home / "peerfold"])


def test_it_reads_yaml_1_2_and_toml_1_1(home, tmp_path):
    (tmp_path / "a.yaml").write_text("id: a\ntasks: [{name: t, command: [curl, http://host/a?b=1]}]")
    (tmp_path / "a.toml").write_text('id = "a"\ntasks = [{\nname = "t",\ncommand = ["curl", "http://host/a?b=1"],\n}]')
    cli("init", "--log", "a.db", program=[home / "peerfold"])
    said = [cli("submit", name, "--log", "a.db", program=[home / "peerfold"]).stdout for name in ("a.yaml", "a.toml")]
    assert said[1].startswith("a unchanged")


def test_help_and_version_import_neither_numpy_nor_kafka(home):
    version = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["version"]
    for arguments, expected in (["--help"], "drain"), (["node", "--help"], "--peers"), (["--version"], version):
        done = cli(*arguments, program=[home / "peerfold"], env={"PYTHONPROFILEIMPORTTIME": "1"})
        imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
        assert expected in done.stdout
        assert {"peerfold.cli.options", "numpy", "kafka", "zmq"} & imported == {"peerfold.cli.options"}


def test_bash_completes_commands_and_options(home):
    script = """
        eval "$(peerfold --show-completion)"
        COMP_WORDS=(peerfold dra) COMP_CWORD=1; _peerfold_completion peerfold; echo "${COMPREPLY[@]}"
        COMP_WORDS=(peerfold drain --dr) COMP_CWORD=2; _peerfold_completion peerfold; echo "${COMPREPLY[@]}"
    """
    done = cli("-c", script, program=["bash"], env={"PATH": f"{home}:{os.environ['PATH']}"})
    assert done.stdout.split() == ["drain", "--dry-run"]


def test_the_wheel_has_every_file_of_the_source_and_no_other():
    [wheel] = HOMES.glob("dist/*.whl")
    listing = ["git", "ls-files", "--cached", "--others", "--exclude-standard", "py.typed", ":(glob)*.py", *SOURCES]
    tracked = subprocess.check_output(listing, cwd=ROOT, text=True).split()
    with ZipFile(wheel) as archive:
        packed = {name for name in archive.namelist() if ".dist-info/" not in name}
    assert packed == {f"peerfold/{name}" for name in tracked} >= {"peerfold/py.typed", "peerfold/server/peerfold.proto"}


def test_without_an_extra_the_command_names_it_and_the_rest_imports():
    home = HOMES / "wheel/bin"
    for command, extra in ("serve", "dashboard"), ("grpc", "grpc"):
        assert f"peerfold[{extra}]" in cli(command, "--log", "a.db", program=[home / "peerfold"], status=1).stderr
    assert python(home, "from peerfold import *; print(connect.__name__)") == "connect\n"


def test_the_extras_bring_their_assets():
    home = HOMES / "git/bin"
    cli("init", "--log", "a.db", program=[home / "peerfold"])
    with serving("serve", "--log", "a.db", "--listen", "0", program=[home / "peerfold"]) as url:
        assets = list((static := ROOT / "server/dashboard/static").rglob("*.*"))
        assert any(asset.parent != static for asset in assets)
        for asset in assets:
            assert fetch(f"{url}static/{asset.relative_to(static)}") == (200, asset.read_text())
        assert "peerfold_log_up 1" in fetch(f"{url}metrics")[1]
    with serving("grpc", "--log", "a.db", "--listen", "tcp://127.0.0.1:0", program=[home / "peerfold"]) as address:
        assert address.startswith("tcp://127.0.0.1:")
    assert python(home, "from peerfold.strategies import joins; print(joins().is_empty)") == "False\n"
