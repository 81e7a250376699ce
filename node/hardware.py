"""What this machine has to offer, within the limits of its container."""

import logging
import os
import subprocess
from collections.abc import Iterator, Mapping
from itertools import takewhile
from pathlib import Path

import psutil

from ..replica.language.schema import Invalid
from ..replica.language.units import parse_quantity
from ..scheduler.model.machine import GPU, WHOLE
from .control_groups import own_groups, words

logger = logging.getLogger("peerfold")

_VISIBLE = "CUDA_VISIBLE_DEVICES"
_LONGEST_COMPLAINT = 1000


def detect(root: Path = Path("/")) -> dict[str, str]:
    """Quantities as a person would write them."""
    cpu = min([len(os.sched_getaffinity(0)) * WHOLE, *_cpu_limits(root)])
    memory = min([psutil.virtual_memory().total, *_memory_limits(root)])
    gpus = len(_visible_gpus()) if _VISIBLE in os.environ else _installed_gpus()
    return {"cpu": f"{cpu}m", "memory": f"{memory >> 20}Mi", GPU: str(gpus)}


def default_peers(resources: Mapping[str, str]) -> int:
    return max(1, parse_quantity("cpu", resources["cpu"], round_up=False) // WHOLE)


def gpu_names(count: int) -> list[str]:
    """What CUDA calls each of the node's GPUs. A node that may see only some hands out only those."""
    visible = _visible_gpus()
    if not visible:
        return [str(number) for number in range(count)]
    if count > len(visible):
        raise Invalid(f"the node offers {count} GPUs, but its {_VISIBLE} names {len(visible)}")
    return visible[:count]


def _visible_gpus() -> list[str]:
    names = (name.strip() for name in os.environ.get(_VISIBLE, "").split(","))
    return list(takewhile(lambda name: name not in ("", "-1", "NoDevFiles"), names))


def _installed_gpus() -> int:
    try:
        listing = subprocess.run(["nvidia-smi", "--list-gpus"], capture_output=True, timeout=30, errors="replace")
    except FileNotFoundError:
        return 0
    except (OSError, subprocess.TimeoutExpired) as error:
        problem = str(error)
    else:
        if not listing.returncode:
            return sum(line.startswith("GPU ") for line in listing.stdout.splitlines())
        complaint = " ".join((listing.stdout + listing.stderr).split())
        problem = f"it exited with status {listing.returncode}: {complaint[:_LONGEST_COMPLAINT]}"
    logger.warning("found no GPUs, since nvidia-smi failed: %s", problem)
    return 0


def _cpu_limits(root: Path) -> Iterator[int]:
    for group in _control_groups(root, "cpu"):
        match words(group / "cpu.max") or words(group / "cpu.cfs_quota_us") + words(group / "cpu.cfs_period_us"):
            case [quota, period] if quota.isdigit():
                yield int(quota) * WHOLE // int(period)
            case _:
                pass


def _memory_limits(root: Path) -> Iterator[int]:
    for group in _control_groups(root, "memory"):
        limits = words(group / "memory.max") + words(group / "memory.limit_in_bytes")
        yield from (int(limit) for limit in limits if limit.isdigit())


def _control_groups(root: Path, controller: str) -> Iterator[Path]:
    """This process's group and all above it, under either version of cgroups: the tightest limit counts."""
    for mount, group in own_groups(root, controller):
        yield from (mount / each for each in (group, *group.parents))
