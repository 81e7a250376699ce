"""A worker's arguments and variables."""

import json
import sys
from collections.abc import Iterable, Sequence

from ..reactions.messages import StartWorker
from ..replica.language.distributed import RANK_VARIABLES
from ..replica.language.placeholders import fill
from ..replica.language.ports import variable_of
from . import ranks
from .context import PORTS_VARIABLE, STOP_SIGNAL_VARIABLE


def arguments(order: StartWorker) -> list[str]:
    if (task := order.task).command:
        return filled(task.command, order)
    return [task.python or sys.executable, "-P", "-u", "-m", f"{__package__}.worker", task.function or ""]


def filled(command: Iterable[str], order: StartWorker) -> list[str]:
    return [fill(argument, order.values) for argument in command]


def variables(order: StartWorker, node: str, gpus: Sequence[str]) -> dict[str, str]:
    """`gpus` has what CUDA calls each of the node's."""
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
    if task.size is not None:
        found["PEERFOLD_SIZE"] = str(task.size)
    if order.item is not None:
        found["PEERFOLD_ITEM"] = str(order.item)
    if order.leader is not None:
        found["PEERFOLD_LEADER"] = order.leader
    if rank := order.rank:
        found = ranks.defaults(order, rank) | found | dict(zip(RANK_VARIABLES, map(str, rank.variables), strict=True))
    if gpus:
        found["CUDA_VISIBLE_DEVICES"] = ",".join(gpus[device] for device in (rank.visible if rank else order.devices))
    return found
