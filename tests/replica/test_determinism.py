"""Other processes must reach the very same replicas. `make test-pythons` runs them on the other Python versions."""

import json
import os
import shutil
import sys
from itertools import cycle
from pathlib import Path

import numpy
import pytest

import peerfold

from support.cluster import cli
from support.frozen import LOGS

VECTOR_UNITS = " ".join(numpy.show_config("dicts")["SIMD Extensions"].get("found", ()))
PYTHONS = os.environ.get("PEERFOLD_TEST_PYTHONS", "").split() or [sys.executable] * 2
ENVIRONMENTS = [{"PYTHONHASHSEED": "0"}, {"PYTHONHASHSEED": "4242", "NPY_DISABLE_CPU_FEATURES": VECTOR_UNITS}]
"""The interpreters take turns with these."""
SCRIPT = """
import collections, json, sys, peerfold
print(json.dumps([collections.deque(peerfold.replay(path), 1)[0].replica.to_dict() for path in sys.argv[1:]]))
"""

# One process replays every frozen log, on cores that it may share with several others.
pytestmark = pytest.mark.timeout(900)


@pytest.fixture(scope="module")
def views(tmp_path_factory):
    """From the stored snapshots, which test_stored.py compares with a replay in this process."""
    folder = tmp_path_factory.mktemp("logs")
    return [view_of(shutil.copy(path.with_suffix(".db"), folder / f"{at}.db")) for at, path in enumerate(LOGS)]


def view_of(database):
    with peerfold.connect(database) as client:
        return client.status()


@pytest.mark.parametrize(("python", "env"), list(zip(PYTHONS, cycle(ENVIRONMENTS))))
def test_another_process_reaches_the_same_replicas(views, python, env):
    replayed = cli("-c", SCRIPT, *LOGS, env=env, program=[python, "-P"], timeout=None)
    assert json.loads(replayed.stdout) == views != []


def test_no_decision_goes_through_a_set():
    program = [sys.executable, "-P", Path(__file__).parents[1] / "support/no_hash_order.py"]
    assert int(cli(*LOGS, program=program, timeout=None).stdout) > 2000
