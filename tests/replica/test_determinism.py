"""Other processes must reach the very same replica. `make test-pythons` adds the other Python versions."""

import json
import os
import sys

import numpy
import pytest

import peerfold

from support.cluster import cli
from support.workload import varied_log

VECTOR_UNITS = " ".join(numpy.show_config("dicts")["SIMD Extensions"].get("found", ()))
OTHER_PYTHONS = os.environ.get("PEERFOLD_TEST_PYTHONS", "").split()

pytestmark = pytest.mark.xdist_group("determinism")


@pytest.fixture(scope="module")
def log_and_view(tmp_path_factory):
    path = tmp_path_factory.mktemp("determinism") / "log.jsonl"
    commands = enumerate(varied_log(seed=7, length=200))
    path.write_text("\n".join(json.dumps({**command, "time": max(0, at - 165) * 9000}) for at, command in commands))
    steps = list(peerfold.replay(path))
    assert not any(step.fault for step in steps)
    assert sum(len(step.changes) for step in steps) > 2000
    return path, steps[-1].replica.to_dict()


@pytest.mark.parametrize(
    ("python", "env"),
    [
        pytest.param(sys.executable, {"PYTHONHASHSEED": "0"}, id="hash seed 0"),
        pytest.param(sys.executable, {"PYTHONHASHSEED": "4242"}, id="hash seed 4242"),
        pytest.param(sys.executable, {"NPY_DISABLE_CPU_FEATURES": VECTOR_UNITS}, id="no vector instructions"),
        *(pytest.param(python, {}, id=python) for python in OTHER_PYTHONS),
    ],
)
def test_another_process_reaches_the_same_replica(log_and_view, python, env):
    path, view = log_and_view
    assert json.loads(cli("replay", path, "--json", env=env, program=[python, "-P", "-m", "peerfold"]).stdout) == view
