"""Release 1.0.0, taken from git."""

import subprocess
from pathlib import Path

import pytest

RELEASE = "4db41af509f4c6a50a0b64362b311393c6b4bea6"


def unpack_first_release(folder):
    """Returns the root of its files, which is its package."""
    archive = ["git", "-C", Path(__file__).parents[2], "archive", "--prefix=release/peerfold/", RELEASE]
    if (tree := subprocess.run(archive, capture_output=True)).returncode:
        pytest.skip("this checkout lacks the commit of the release")
    subprocess.run(["tar", "-x", "-C", folder], input=tree.stdout, check=True)
    return folder / "release/peerfold"
