"""The logs of released rules versions.

To add one: `python tests/support/frozen.py LOG.jsonl [--trimmed] [--unchecked]`.
"""

import shutil
import sys
from contextlib import closing
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest.mock import patch

import peerfold
from peerfold.client import snapshots
from peerfold.client.history.trim import trim
from peerfold.log.address import open_log
from peerfold.replica.snapshot.encoding import encode_snapshot

LOGS = sorted(Path(__file__).parents[1].glob("released/rules-*/*.jsonl"))
SNAPSHOTS = 6


def outcome(step):
    """Its line in a file of digests."""
    return f"{step.entry.offset} {'rejected' if step.rejected else 'accepted'} {step.replica.digest}"


def stored_snapshots(path, folder):
    """Newest first. They are read from a copy, since opening an SQLite file writes beside it."""
    with closing(open_log(Path(shutil.copy(path.with_suffix(".db"), folder)))) as log:
        return [snapshots.unseal(data) for _, data in snapshots.stored(log)]


def differs(path):
    """Whether a replay now gives another digest, rejection or snapshot. No digest shows what is forgotten."""
    with TemporaryDirectory() as folder:
        saved = {each.replica.offset: each.replica for each in stored_snapshots(path, Path(folder))}
    for step, line in zip(peerfold.replay(path), path.with_suffix(".digests").read_text().splitlines(), strict=True):
        assert not step.fault
        stored = saved.get(step.entry.offset)
        if outcome(step) != line or (stored and encode_snapshot(stored) != encode_snapshot(step.replica)):
            return True
    return False


def freeze(path, *, trimmed, check):
    """Beside it go its digests, and the same log in SQLite with snapshots. Nothing is overwritten.

    Only a log that is meant to break an invariant goes without the `check`.
    """
    steps = list(peerfold.replay(path, check=check))
    assert not any(step.fault for step in steps)
    # What is forgotten, and the words for why a job ended, show in no digest. So the last entry has a snapshot too.
    archived = len(steps) * 2 // 3 if trimmed else 0
    spacing = (len(steps) - archived) // (SNAPSHOTS + 1) + 1
    saved = {*range(archived + spacing, len(steps), spacing), len(steps) - 1}
    with path.with_suffix(".digests").open("x") as file:
        file.writelines(outcome(step) + "\n" for step in steps)
    with closing(open_log(path.with_suffix(".db"))) as log:
        log.create()
        for step in steps:
            with patch("time.time_ns", return_value=step.entry.time * 1_000_000):
                log.append([step.entry.data])
            if trimmed and step.entry.offset == archived:
                trim(log, path.with_suffix(".archive"))
            elif step.entry.offset in saved:
                snapshots.save(log, step.replica, step.entry)
    for side_file in path.parent.glob(f"{path.stem}.db-*"):
        side_file.unlink()


if __name__ == "__main__":
    freeze(Path(sys.argv[1]), trimmed="--trimmed" in sys.argv, check="--unchecked" not in sys.argv)
