"""A job that is about to be submitted, with the folder that its `code` names."""

from __future__ import annotations

import os
from collections.abc import Mapping
from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from attrs import evolve

from ..log.address import files_of
from ..log.protocol import Log, Section
from ..replica.language.job_spec import CODE_PREFIX, JOB, JobSpec
from ..replica.language.schema import Invalid, Kind, table_of
from ..scheduler.model.quantities import counted, format_bytes
from .connection import Connection
from .files.specs import Written, read_written, with_known_schedule

if TYPE_CHECKING:
    from .code.bundle import Bundle


_NAMES_SHOWN = 12


class Submission(NamedTuple):
    spec: JobSpec
    bundle: Bundle | None = None
    """None if it has no code, or names that by its hash."""
    folder: Path | None = None

    def describe_code(self) -> str | None:
        if self.bundle is None or self.spec.code is None:
            return None
        from .code.storing import abbreviated

        amount = f"{counted(len(self.bundle.files), 'file')}, {format_bytes(self.bundle.size)}"
        tops = list(dict.fromkeys("".join(file.path.partition("/")[:2]) for file in self.bundle.files))
        names = ", ".join(tops[:_NAMES_SHOWN]) + (
            f" and {len(tops) - _NAMES_SHOWN} more" if tops[_NAMES_SHOWN:] else ""
        )
        return f"{self.folder} ({amount}) as {abbreviated(self.spec.code)}: {names}"


def read_submission(given: Written, log: str) -> Submission:
    """A folder is relative to the job's file, or if the job is a table, to the present folder."""
    job_file = None if isinstance(given, Mapping) else Path(given)

    def read(value: object) -> Submission:
        code = table_of(value).get("code")
        if not isinstance(code, str) or code.startswith(CODE_PREFIX):
            return Submission(with_known_schedule(value))
        return _with_folder(with_known_schedule({**table_of(value), "code": None}), code, job_file, log)

    return read_written(Kind(JOB.shape, read), given)


def _with_folder(spec: JobSpec, code: str, job_file: Path | None, log: str) -> Submission:
    from .code.folder import bundle_of  # other jobs don't pay for the imports

    if not code or "\0" in code:
        raise Invalid('give a folder, such as "."', "code")
    folder = ((job_file.parent if job_file else Path()) / os.path.expanduser(code)).resolve()  # noqa: PTH111
    # With the job's file in it, a new size or priority would be new code, and restart every worker.
    left_out = files_of(log).union([job_file.parent.resolve() / job_file.name] if job_file else [])
    try:
        bundle = bundle_of(folder, left_out)
    except Invalid as invalid:
        raise invalid.inside("code") from None
    return Submission(evolve(spec, code=bundle.hash), bundle, folder)


def provide_for(submission: Submission, connection: Connection) -> None:
    """See to it that the job's workers will find their code, and a place for their output."""
    spec = submission.spec
    if spec.with_defaults(None, connection.replica().settings.output).shares_output:
        require_output_store(connection.log)
    if spec.code:
        from .code import storing

        storing.put(connection, spec.code, submission.bundle)


def require_output_store(log: Log) -> None:
    with closing(log.store(Section.OUTPUT)) as store:
        store.require()
