"""From typing `peerfold run --code` to the program's first line, on a real broker."""

import os
import statistics
import subprocess
import time
from collections.abc import Iterator
from pathlib import Path
from tempfile import mkdtemp

from harness import Row

from support.broker import Brokers
from support.cluster import PEERFOLD, Cluster
from support.projects import as_home, with_wheels, write

REPEATS, FILES, TARGET = 10, 50, 2


def first_output(brokers: Brokers) -> Iterator[Row]:
    """Each run follows an edit, so its code is sent and fetched anew. Only the first has to build the environment."""
    folder = Path(mkdtemp(dir=brokers.folder))
    files = {f"lib/module_{number}.py": f"DATA = {os.urandom(2000).hex()!r}" for number in range(FILES - 2)}
    project = write(folder / "laptop/project", files | {"requirements.txt": "greeting"})
    with Cluster(folder, brokers.new_address(), lease=20, env=with_wheels(folder / "wheels", "1.0")) as cluster:
        cluster.join("n1", home=folder / "n1")
        variables = os.environ | as_home(folder / "laptop") | {"PEERFOLD_LOG": cluster.address}

        def until_first_line(*arguments: str) -> tuple[float, str]:
            began = time.monotonic()
            pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
            with subprocess.Popen([*PEERFOLD, *arguments], cwd=project, env=variables, text=True, **pipes) as command:
                line, seconds = command.stdout.readline(), time.monotonic() - began
                command.stdout.read()
            return seconds, line

        runs, statuses = [], []
        for edit in range(1 + REPEATS):
            write(project, {"main.py": f"import greeting, time; print({edit}, flush=True); time.sleep(1)"})
            seconds, line = until_first_line("run", "--code", ".", "--", "python", "main.py")
            if line != f"{edit}\n":
                raise RuntimeError(f"edit {edit} has printed {line!r}")
            runs.append(seconds)
            statuses.append(until_first_line("status")[0])
    cold, *warm = runs
    median = statistics.median(warm)
    result = f"median {median:.2f} s, worst {max(warm):.2f} s; {median / statistics.median(statuses):.1f}x `status`"
    yield Row(
        f"First output of `run --code`, {FILES} files, warm environment", result, f"{TARGET} s", max(warm) <= TARGET
    )
    yield Row("The same with an environment of one local wheel to build", f"{cold:.2f} s")
