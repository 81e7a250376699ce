"""Running the manual's commands in a real shell."""

import os
import shutil
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

from .cluster import wait_until

ROOT = Path(__file__).parents[2]
UNTIL_ALL_HAVE_JOINED = "until [ $(peerfold status | grep -c ' ready ') = $(jobs -p | wc -l) ]; do :; done"


def in_a_shell(script, folder, **variables):
    """In a copy of the examples, which is also its home. Returns what it has printed."""
    # Nodes start faster than a person types, and slower than a script runs.
    script = script.replace("& done\n", f"& done\n{UNTIL_ALL_HAVE_JOINED}\n")
    shutil.copytree(ROOT / "examples", folder / "examples")
    (folder / ".venv").symlink_to(sys.prefix)
    path = f"{Path(sys.executable).parent}:{os.environ['PATH']}"
    env = os.environ | {"HOME": str(folder), "PATH": path, "no_proxy": "*"} | variables
    printed, trace = folder / "printed", folder / "trace"
    with printed.open("w") as output, trace.open("w") as errors:
        shell = subprocess.Popen(
            ["bash", "-exc", script], cwd=folder, env=env, stdout=output, stderr=errors, start_new_session=True
        )

    def goes_on_from(traced):
        return lambda: shell.poll() is not None or trace.read_text() != traced

    # Each command has its own time, so that a long script on a busy machine is not taken for one that hangs.
    try:
        while shell.poll() is None:
            traced = trace.read_text()
            wait_until(goes_on_from(traced), f"the shell goes on from:\n{traced[-600:]}", timeout=90)
    finally:
        with suppress(ProcessLookupError):
            os.killpg(shell.pid, signal.SIGKILL)
        for path in printed, trace, *sorted(folder.glob("*.out")):
            print(f"--- {path.name}\n{path.read_text()[-4000:]}")
    assert shell.returncode == 0, trace.read_text()[-600:]
    return printed.read_text()
