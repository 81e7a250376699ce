"""The code that a node has fetched, and the environments that it has built.

projects/HASH/files/        what the workers run in
projects/HASH/environment   which dependencies it declares; written last, once the files are whole
environments/KEY/           whole once it has the file `built`
"""

import json
import logging
import shutil
import threading
import time
from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from hashlib import sha256
from pathlib import Path

from ...client.code import storing
from ...client.code.bundle import unpack
from ...client.durable import replacing
from ...client.outage import Outage
from ...errors import Error
from ...log.protocol import Log, Unavailable
from ...reactions.messages import CodeDone, Setback, Workplace
from ...reactions.work import as_cause
from ...replica.language.job_spec import CODE_PREFIX
from .. import linux
from ..warden_link import WardenLink
from .building import PEERFOLD, BuildFailed, BuildInterrupted, build
from .dependencies import Dependencies, dependencies_of

logger = logging.getLogger("peerfold")

KEPT_UNUSED = 20
_RETRY_SECONDS = 1.0
_LONGEST_WHY = 1000


class CodeCache:
    """Each preparation has a thread of its own, so neither `prepare` nor `free` waits."""

    def __init__(
        self,
        log: Log,
        folder: Path,
        warden: WardenLink,
        post: Callable[[CodeDone], None],
        spawn: Callable[[Callable[[], None]], object],
    ) -> None:
        self._log, self._warden, self._post, self._spawn = log, warden, post, spawn
        self._projects, self._environments = folder / "projects", folder / "environments"
        self._needed: set[str] = set()
        self._locks: defaultdict[Path, threading.Lock] = defaultdict(threading.Lock)
        """Whoever makes or removes one of the folders holds its lock."""

    def prepare(self, code: str) -> None:
        self._needed.add(code)
        self._spawn(partial(self._prepare, code))

    def free(self, code: str) -> None:
        self._needed.discard(code)

    def _prepare(self, code: str) -> None:
        outage = Outage(f"prepare the code {storing.abbreviated(code)}")
        while code in self._needed:
            try:
                outcome = self._outcome(code)
            except (Unavailable, BuildInterrupted) as error:
                outage.note(error)
                time.sleep(_RETRY_SECONDS)
            else:
                self._post(CodeDone(code, outcome))
                # Only a preparation adds to the cache, so this is the time to trim it.
                with suppress(OSError):  # another thread may be removing the same folders
                    self._tidy()
                return

    def _outcome(self, code: str) -> Workplace | Setback:
        project, doing = self._projects / code.removeprefix(CODE_PREFIX), "fetch the code"
        try:
            with self._locks[project]:
                dependencies = self._fetched(code, project)
                doing = "build the environment"
                environment = dependencies and self._built(project, dependencies)
            return Workplace(folder=str(project / "files"), environment=environment and str(environment))
        except (Unavailable, BuildInterrupted):
            raise
        except (Error, OSError) as error:
            why = as_cause(f"could not {doing}: {error}", _LONGEST_WHY)
            logger.warning("for %s, this node %s", storing.abbreviated(code), why)
            return Setback(why=why, details=error.output if isinstance(error, BuildFailed) else "")

    def _fetched(self, code: str, project: Path) -> Dependencies | None:
        if not ((project / "files").is_dir() and (project / "environment").is_file()):
            bundle = storing.fetch(self._log, code)
            dependencies = dependencies_of(bundle.files)
            shutil.rmtree(project, ignore_errors=True)
            (project / "files").mkdir(parents=True)
            unpack(bundle, project / "files")
            linux.sync_file_system(self._projects)
            with replacing(project / "environment") as (file, _):
                file.write(json.dumps(dependencies).encode())
            logger.info("fetched the code %s", storing.abbreviated(code))
        project.touch()
        return _dependencies_in(project)

    def _environment_for(self, dependencies: Dependencies) -> Path:
        """An environment has a link to this copy of peerfold, so another copy has to build its own."""
        return self._environments / sha256(dependencies.key.encode() + bytes(PEERFOLD)).hexdigest()[:32]

    def _built(self, project: Path, dependencies: Dependencies) -> Path:
        environment = self._environment_for(dependencies)
        with self._locks[environment]:
            if not ((environment / "built").exists() and (environment / "bin" / "python").exists()):
                logger.info("building the environment that %s declares", dependencies.file)
                shutil.rmtree(environment, ignore_errors=True)
                self._environments.mkdir(exist_ok=True)
                build(self._warden, project / "files", dependencies, environment)
                linux.sync_file_system(self._projects)
                (environment / "built").touch()
        return environment

    def _tidy(self) -> None:
        """Remove all but the latest of the projects that are not needed, and the environments that are then unused."""
        projects = sorted(self._projects.iterdir(), key=lambda project: -project.stat().st_mtime)
        unneeded = [project for project in projects if not self._is_needed(project)]
        for project in unneeded[KEPT_UNUSED:]:
            self._remove(project, "environment", unless=partial(self._is_needed, project))
        environments = set(filter(Path.is_dir, self._environments.iterdir()))
        for environment in environments - self._used_environments():
            self._remove(environment, "built", unless=partial(self._is_used, environment))

    def _is_needed(self, project: Path) -> bool:
        return CODE_PREFIX + project.name in self._needed

    def _is_used(self, environment: Path) -> bool:
        return environment in self._used_environments()

    def _used_environments(self) -> set[Path]:
        return {self._environment_for(each) for each in map(_dependencies_in, self._projects.iterdir()) if each}

    def _remove(self, folder: Path, marker: str, unless: Callable[[], bool]) -> None:
        """The marker goes first, so that what is left after a crash does not pass for whole."""
        if (lock := self._locks[folder]).acquire(blocking=False):
            try:
                if not unless():
                    (folder / marker).unlink(missing_ok=True)
                    shutil.rmtree(folder, ignore_errors=True)
            finally:
                lock.release()


def _dependencies_in(project: Path) -> Dependencies | None:
    try:
        declared = json.loads((project / "environment").read_bytes())
    except FileNotFoundError:
        return None
    return Dependencies(*declared) if declared else None
