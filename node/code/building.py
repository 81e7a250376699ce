"""Building an environment with uv, which runs as the warden's child, so that it can't outlive the node."""

import os
import re
import sys
from pathlib import Path
from tempfile import NamedTemporaryFile

from ...errors import Error
from ...replica.exit_status import describe_exit
from ...scheduler.model.quantities import format_duration
from ..launch import Launch
from ..warden_link import WardenLink
from .dependencies import UV_LOCK, Dependencies

PEERFOLD = Path(__file__).resolve().parents[2]
_TIMEOUT_MS = 3_600_000
_KEPT_OF_OUTPUT = 16 << 10


class BuildFailed(Error):
    def __init__(self, summary: str, output: str = "") -> None:
        super().__init__(summary)
        self.output = output


class BuildInterrupted(Error):
    """The build was lost with the lease or the warden. That is no fault of the code, so it is tried again."""


def build(warden: WardenLink, project: Path, dependencies: Dependencies, environment: Path) -> None:
    """The folder `environment` must not exist yet."""
    if dependencies.file == UV_LOCK:
        steps = [["sync", "--locked", "--no-dev", "--no-install-project", "--no-editable"]]
    else:
        install = ["pip", "install", "--no-editable", "--python", str(environment), "--requirements", dependencies.file]
        steps = [["venv", str(environment)], install]
    for arguments in steps:
        _run_uv(warden, arguments, project, environment)
    _link_peerfold(environment)


def _run_uv(warden: WardenLink, arguments: list[str], project: Path, environment: Path) -> None:
    from uv import find_uv_bin

    variables = {
        "UV_PROJECT_ENVIRONMENT": str(environment),
        # The node's own Python comes first, if the project allows its version.
        "PATH": os.pathsep.join([str(Path(sys.executable).parent), os.environ.get("PATH", os.defpath)]),
    }
    with NamedTemporaryFile(dir=environment.parent) as output:
        argv = [find_uv_bin(), *arguments, "--quiet", "--color", "never"]
        launch = Launch(argv=argv, env=variables, cwd=str(project), output=output.name, keep=True)
        ending = warden.run(launch, _TIMEOUT_MS)
        said = output.read()[-_KEPT_OF_OUTPUT:].decode(errors="replace")
    if ending is None:
        raise BuildFailed(f"uv had not finished after {format_duration(_TIMEOUT_MS)}", said)
    if ending.status is None:
        raise BuildInterrupted("the build was interrupted")
    if ending.status:
        raise BuildFailed(ending.refusal or _in_one_line(said) or f"uv {describe_exit(ending.status)}", said)


def _in_one_line(said: str) -> str:
    """The error and its causes, without any warnings before them."""
    error = re.split(r"(?m)^error:", said, maxsplit=1)[-1]
    return " ".join(re.sub(r"\.?\s+cause:", ":", error).split()).rstrip(".")


def _link_peerfold(environment: Path) -> None:
    """The worker of a `function` task imports peerfold. A link is enough, since that part has no dependencies."""
    for packages in environment.glob("lib/*/site-packages"):
        if not (packages / "peerfold").exists():
            (packages / "peerfold").symlink_to(PEERFOLD)
