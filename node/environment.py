"""A worker's arguments, folder and variables."""

import json
import os
import sys
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from ..reactions.messages import StartWorker, Workplace
from ..replica.language.distributed import RANK_VARIABLES
from ..replica.language.placeholders import fill
from ..replica.language.ports import variable_of
from . import ranks
from .context import PORTS_VARIABLE, STOP_SIGNAL_VARIABLE


def arguments(order: StartWorker) -> list[str]:
    if (task := order.task).command:
        return filled(task.command, order)
    built = order.code.environment if isinstance(order.code, Workplace) else None
    python = task.python or (f"{built}/bin/python" if built else sys.executable)
    return [python, "-P", "-u", "-m", f"{__package__}.worker", task.function or ""]


def folder(order: StartWorker) -> str | None:
    if isinstance(order.code, Workplace):
        return str(Path(order.code.folder, order.task.cwd or ""))
    return order.task.cwd


def filled(command: Iterable[str], order: StartWorker) -> list[str]:
    return [fill(argument, order.values) for argument in command]


def variables(order: StartWorker, node: str, gpus: Sequence[str]) -> dict[str, str]:
    """`gpus` has CUDA's name for each of the node's GPUs."""
    task, (address, ports) = order.task, order.location
    found = {name: fill(value, order.values) for name, value in task.env} | {
        "PEERFOLD_JOB": order.slot.job,
        "PEERFOLD_TASK": order.slot.task,
        "PEERFOLD_SLOT": str(order.slot.number),
        "PEERFOLD_TOKEN": str(order.token),
        "PEERFOLD_NODE": node,
        "PEERFOLD_PARAMS": task.params,
        "PEERFOLD_ADDRESS": address,
        PORTS_VARIABLE: json.dumps(dict(ports)),
        STOP_SIGNAL_VARIABLE: order.job.stop_signal.value,
        **{variable_of(name): str(number) for name, number in ports},
    }
    if isinstance(order.code, Workplace):
        found |= _of_code(order.code, found)
    if task.size is not None:
        found["PEERFOLD_SIZE"] = str(task.size)
    if order.item is not None:
        found["PEERFOLD_ITEM"] = str(order.item)
    if order.leader is not None:
        found["PEERFOLD_LEADER"] = order.leader
    if rank := order.rank:
        of_rank = dict(zip(RANK_VARIABLES, map(str, rank.variables), strict=True))
        found = ranks.defaults(order, rank) | found | of_rank
    if gpus:
        found["CUDA_VISIBLE_DEVICES"] = ",".join(gpus[device] for device in (rank.visible if rank else order.devices))
    return found


def _of_code(workplace: Workplace, given: Mapping[str, str]) -> dict[str, str]:
    """The project itself is not installed, so that an edit needs no build. It is found by PYTHONPATH."""

    def search_path(name: str, first: list[str], last: list[str]) -> str:
        return os.pathsep.join(filter(None, [*first, given.get(name, os.environ.get(name)), *last]))

    root, built = workplace
    return {
        "PEERFOLD_CODE": root,
        # With no environment, `python` still means something on a machine that has only `python3`.
        "PATH": search_path("PATH", [f"{built}/bin"] if built else [], [str(Path(sys.executable).parent)]),
        "PYTHONPATH": search_path("PYTHONPATH", [root, f"{root}/src"], []),
        # So `uv run` uses it as it is, and builds no other in the folder.
        **({"VIRTUAL_ENV": built, "UV_PROJECT_ENVIRONMENT": built, "UV_NO_SYNC": "1"} if built else {}),
    }
