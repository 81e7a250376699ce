"""What someone gets who installs peerfold. `make test-install` makes the two environments."""

import json
import os
import subprocess
import tomllib
from pathlib import Path
from zipfile import ZipFile

import pytest

from support.cluster import cli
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
