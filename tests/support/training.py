"""The environment with PyTorch and Dask that `make training-software` builds."""

import os
import sys
from pathlib import Path

import pytest

PROGRAMS = Path(__file__).parents[2] / ".cache/training/bin"
PATH = os.pathsep.join([str(PROGRAMS), str(Path(sys.executable).parent), os.environ["PATH"]])

needs_training_software = pytest.mark.skipif(
    not (PROGRAMS / "dask").exists(), reason="PyTorch and Dask are missing; run `make training-software`"
)
