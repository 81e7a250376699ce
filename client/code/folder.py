"""Choosing the files of a folder that are to be sent."""

import os
import stat
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from heapq import nlargest
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from ...replica.language.schema import Invalid
from ...scheduler.model.quantities import format_bytes
from .bundle import MOST_BYTES, MOST_FILES, Bundle, File, FileKind, leads_out
from .ignoring import Rule, is_ignored, parse_rules, rules_above, rules_in

_NEVER_SENT = ".git", "*.env", "!?*.env/", ".env.*", ".envrc", "__pycache__/"
_LARGEST_NAMED = 5


class _Found(NamedTuple):
    path: str
    """Relative, with slashes."""
    status: os.stat_result


def bundle_of(folder: Path, left_out: Collection[Path] = ()) -> Bundle:
    """The folder's files, but for ignored ones and the resolved paths in `left_out`. Raises `Invalid`."""
    root = folder.resolve()
    if not root.is_dir():
        raise Invalid(f"{root} is no folder" if root.exists() else f"there is no folder {root}")
    try:
        files = _walk(root, root, rules_above(root), parse_rules(_NEVER_SENT, root), left_out)
        found = list(islice(files, MOST_FILES + 1))
        _check_limits(root, found)
        return Bundle.of(_read(root, each) for each in found)
    except OSError as error:
        raise Invalid(f"cannot read {error.filename}: {error.strerror}") from None
    except UnicodeEncodeError as error:
        raise Invalid(
            f"the name {error.object!a} in {root} is not UTF-8; rename it, or list it in .gitignore"
        ) from None


def _walk(
    root: Path, folder: Path, above: list[Rule], never: list[Rule], left_out: Collection[Path]
) -> Iterator[_Found]:
    rules = [*above, *rules_in(folder)]
    for path in sorted(folder.iterdir()):
        if path in left_out:
            continue
        mode = (status := path.lstat()).st_mode
        if any(is_ignored(path, each, is_folder=stat.S_ISDIR(mode)) for each in (never, rules)):
            continue
        if stat.S_ISREG(mode) or stat.S_ISLNK(mode):
            yield _Found(path.relative_to(root).as_posix(), status)
        elif stat.S_ISDIR(mode) and not _is_an_environment(path):
            yield from _walk(root, path, rules, never, left_out)


def _is_an_environment(folder: Path) -> bool:
    """Whether venv or conda has made it, in which case it would not run on another machine."""
    return (folder / "pyvenv.cfg").exists() or (folder / "conda-meta").is_dir()


def _check_limits(root: Path, found: Sequence[_Found]) -> None:
    advice = "list in .gitignore what the workers don't need"
    if not found:
        raise Invalid(f"{root} has no file to send, or .gitignore leaves them all out")
    if len(found) > MOST_FILES:
        [(fullest, _)] = Counter(each.path.partition("/")[0] for each in found).most_common(1)
        raise Invalid(f"{root} has over {MOST_FILES:,} files, above all in {fullest}; {advice}")
    if (size := sum(each.status.st_size for each in found)) > MOST_BYTES:
        largest = nlargest(_LARGEST_NAMED, found, key=lambda each: each.status.st_size)
        named = ", ".join(f"{each.path} ({format_bytes(each.status.st_size)})" for each in largest)
        excess = f"{root} has {format_bytes(size)}, and at most {format_bytes(MOST_BYTES)} can be sent"
        raise Invalid(f"{excess}; {advice}. The largest files are {named}")


def _read(root: Path, found: _Found) -> File:
    path, mode = root / found.path, found.status.st_mode
    if not stat.S_ISLNK(mode):
        return File(found.path, FileKind.EXECUTABLE if mode & stat.S_IXUSR else FileKind.PLAIN, path.read_bytes())
    link = File(found.path, FileKind.LINK, path.readlink().as_posix().encode())
    if leads_out(link, root):
        raise Invalid(f"the link {path} is absolute or leads out of {root}; replace it, or list it in .gitignore")
    return link
