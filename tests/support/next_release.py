"""An imaginary next release: a copy of the package, with the additions that docs/architecture.md asks for.

Its rules are today's newest, and one of each kind of novelty: a command, `purge`; a field of a task, `colour`; an
option, `on_disconnect = "pause"`; and an engine of its own, which packs a new job that asks for `distribute-evenly`.
"""

import importlib.util
import shutil
import sys
import tomllib
from pathlib import Path

from peerfold.replica.rules import newest_rules

ROOT = Path(__file__).parents[2]
VERSION = newest_rules() + 1

_COMMAND = f"""

@lean(kw_only=True)
class Purge(Operated):
    since = {VERSION}
"""

_RULES = f"""

from attrs import evolve

from ..scheduler.model.task import Placement
from ..scheduler.model.edits import AddJob
from .lifecycle import end
from .job_state import JobState

_TODAY = RULES[newest_rules()]


def purge(update, command):
    for name in update.schedule.jobs:
        end(update, update.jobs[name], JobState.KILLED, "purged")


def _packed(edit):
    if isinstance(edit, AddJob) and edit.demand.placement is Placement.DISTRIBUTE_EVENLY:
        return evolve(edit, demand=evolve(edit.demand, placement=Placement.TIGHTLY_PACK))
    return edit


class NextEngine(type(_TODAY.engine)):
    def reschedule(self, schedule, clock, edits):
        return super().reschedule(schedule, clock, list(map(_packed, edits)))


_NEXT = evolve(_TODAY, version={VERSION}, handlers=_TODAY.handlers | {{commands.Purge: purge}}, engine=NextEngine())
RULES = RULES | {{{VERSION}: _NEXT}}
COMMANDS = COMMANDS | {{"purge": commands.Purge}}
"""


def build(folder):
    """Write the release to `folder/peerfold`."""
    package = folder / "peerfold"
    _copy_source(package)
    _append(package / "replica/language/commands.py", _COMMAND)
    _append(package / "replica/rules.py", _RULES)

    task_spec, job_spec = package / "replica/language/task_spec.py", package / "replica/language/job_spec.py"
    _replace(task_spec, "class TaskSpec:\n", f"class TaskSpec:\n    colour: str = of(NAME, 'grey', since={VERSION})\n")
    _replace(job_spec, "class OnDisconnect(StrEnum):\n", "class OnDisconnect(StrEnum):\n    PAUSE = 'pause'\n")
    _replace(job_spec, "choice(OnDisconnect)", f"choice(OnDisconnect, since=dict(pause={VERSION}))")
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
