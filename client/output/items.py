"""The output of an array's items. A slot runs many, so they share its file, and each line has its item and token."""

import re
from collections.abc import Iterable, Iterator
from pathlib import Path

from ...replica.job_state import Job
from ...replica.language.item_ranges import format_ranges, includes
from ...replica.language.task_spec import TaskSpec
from ...replica.slot import Slot
from ...replica.state import Replica
from ..data_dir import DataDir, default_folders
from ..errors import NoOutput
from . import files

_LABEL = re.compile(rb"\[item (\d+), token (\d+)\] ")


def label(item: int, token: int) -> bytes:
    """What each line begins with in the file."""
    return b"[item %d, token %d] " % (item, token)


def _lines(chunks: Iterable[bytes]) -> Iterator[list[bytes]]:
    """The whole lines that each chunk adds, without their ends."""
    unfinished = b""
    for chunk in chunks:
        *lines, unfinished = (unfinished + chunk).split(b"\n")
        yield lines


def with_items(chunks: Iterable[bytes], job: Job) -> Iterator[bytes]:
    """A slot's output as people read it: each line with its item, and none of an earlier job of the same name."""
    for lines in _lines(chunks):
        found = (match for match in map(_LABEL.match, lines) if match and int(match[2]) > job.number)
        yield b"".join(b"[item %b] %b\n" % (match[1], match.string[match.end() :]) for match in found)


def read_item(replica: Replica, log: str, job: Job, task: str | None, item: int, given: Path | None) -> bytes:
    """All that this machine has of an item's runs, the earliest first. Raises `NoOutput` if that is nothing."""
    array = array_with(job, task, item)
    # A job that runs only some items again leaves the others' output as that of the job before it.
    is_own = has_item(array, item)
    runs: dict[int, bytes] = {}
    for folder in _folders(replica, log, given):
        for path in _files(folder.output(Slot(job.spec.id, array.name, 0)).parent):
            for token, text in _runs_in(path, item).items():
                # The end of a failed run is in two files, and either may have lost some of it.
                runs[token] = max(text, runs.get(token, b""), key=len)
    if found := b"".join(runs[token] for token in sorted(runs) if token > job.number or not is_own):
        return found
    why = _why_not(replica, job, array.name, item) if is_own else f"the job has only {format_ranges(array.item_ranges)}"
    raise NoOutput(f"this machine has no output of item {item} of {job.spec.id}: {why}")


def has_item(array: TaskSpec, item: int) -> bool:
    return includes(array.item_ranges, item)


def array_with(job: Job, task: str | None, item: int) -> TaskSpec:
    name, arrays = job.spec.id, job.spec.arrays
    if not arrays:
        raise NoOutput(f"job {name} has no items")
    if task is None and len(arrays) > 1:
        raise NoOutput(f"job {name} has several arrays; name one, as in {name}/{next(iter(arrays))}")
    if (array := arrays.get(task or next(iter(arrays)))) is None:
        raise NoOutput(f"job {name} has no array {task}, only {', '.join(arrays)}")
    if item >= (count := array.items or 0):
        raise NoOutput(f"{name}/{array.name} has no item {item}: its items are 0 to {count - 1}")
    return array


def _folders(replica: Replica, log: str, given: Path | None) -> list[DataDir]:
    """The log does not keep where a finished item ran, so it may have been on any node of this machine."""
    if given:
        return [DataDir(given)]
    published = {Path(member.data_dir) for member in replica.members.values() if member.data_dir}
    return [DataDir(path) for path in sorted({*published, *default_folders(log)})]


def _files(folder: Path) -> list[Path]:
    """Each stands for the one that was rotated out of it too."""
    return sorted({path.with_name(path.name.removesuffix(".1")) for path in folder.glob("*.log*")})


def _runs_in(path: Path, item: int) -> dict[int, bytes]:
    """By token."""
    runs, start = dict[int, bytearray](), b"[item %d," % item
    for lines in _lines(files.read(path)):
        for match in filter(None, (_LABEL.match(line) for line in lines if line.startswith(start))):
            runs.setdefault(int(match[2]), bytearray()).extend(match.string[match.end() :] + b"\n")
    return {token: bytes(text) for token, text in runs.items()}


def _why_not(replica: Replica, job: Job, task: str, item: int) -> str:
    array = job.arrays[task]
    if (number := array.running.get(item)) is not None:
        return f"it runs on node {replica.claims[Slot(job.spec.id, task, number)].node}"
    if crash := array.crashed.get(item):
        return f"it last crashed on node {crash.node}"
    if includes(array.queue, item):
        return "it has yet to run"
    nodes = ", ".join(sorted({run.node for slot, run in job.last_runs.items() if slot.task == task}))
    return f"it printed nothing, later items have taken its room, or it ran elsewhere; the slots were last on {nodes}"
