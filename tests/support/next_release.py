"""An imaginary next release: a copy of the package, with the additions that docs/architecture.md asks for.

Its rules version 2 has one of each kind of novelty: a command, `purge`; a field of a task, `colour`; an option,
`on_disconnect = "pause"`; every gate closed; and an engine of its own, which fills the latest node first for a job
whose placement is `distribute-evenly`.
"""

import importlib.util
import shutil
import sys
import tomllib
from pathlib import Path

ROOT = Path(__file__).parents[2]

_COMMAND = """

@frozen(kw_only=True)
class Purge(Operated):
    since = 2
"""

_HANDLER = """

def purge(update, command):
    for name in update.schedule.jobs:
        end(update, update.jobs[name], JobState.KILLED, "purged")
"""

_DECISION = """

def _latest_nodes_first(batch, caps, units):
    rows = batch.room.order[::-1]
    return rows.repeat(caps[rows])[:units].tolist()


STRATEGIES = {**STRATEGIES, Placement.DISTRIBUTE_EVENLY: Strategy(_latest_nodes_first)}
"""

_RULES = """from ..scheduler.next.engine import EngineV1 as NextEngine

_RULES_2 = Rules(
    version=2,
    handlers={**_RULES_1.handlers, commands.Purge: jobs.purge},
    engine=NextEngine(),
    gates=Gates(steps_ahead_of_edits=False),
)

"""


def build(folder):
    """Write the release to `folder/peerfold`."""
    package = folder / "peerfold"
    _copy_source(package)
    shutil.copytree(package / "scheduler/v1", package / "scheduler/next")

    _append(package / "replica/language/commands.py", _COMMAND)
    _append(package / "replica/handlers/jobs.py", _HANDLER)
    _append(package / "scheduler/next/placing/place.py", _DECISION)

    job_spec = package / "replica/language/job_spec.py"
    _replace(job_spec, "class TaskSpec:\n", "class TaskSpec:\n    colour: str = of(NAME, 'grey', since=2)\n")
    _replace(job_spec, "class OnDisconnect(StrEnum):\n", "class OnDisconnect(StrEnum):\n    PAUSE = 'pause'\n")
    _replace(job_spec, "choice(OnDisconnect)", "choice(OnDisconnect, since={'pause': 2})")

    rules = package / "replica/rules.py"
    _replace(rules, "\nRULES: ", f"\n{_RULES}RULES: ")
    _replace(rules, "[_RULES_1]", "[_RULES_1, _RULES_2]")
    return folder


def program(folder):
    """Its `peerfold` command."""
    return ["env", f"PYTHONPATH={folder}", sys.executable, "-P", "-m", "peerfold"]


def load(folder):
    """Import it as `next_peerfold`, beside the real package, with which it shares nothing."""
    spec = importlib.util.spec_from_file_location("next_peerfold", folder / "peerfold/__init__.py")
    package = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(package)
    return package


def _copy_source(target):
    packages = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["setuptools"]["packages"]
    for name in packages:
        inner = Path(*name.split(".")[1:])
        (target / inner).mkdir(parents=True)
        for module in (ROOT / inner).glob("*.py"):
            shutil.copy(module, target / inner)


def _append(path, text):
    path.write_text(path.read_text() + text)


def _replace(path, old, new):
    text = path.read_text()
    assert text.count(old) == 1, f"{path.name} no longer has {old!r} exactly once"
    path.write_text(text.replace(old, new))
