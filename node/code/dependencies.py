"""Which dependencies a folder declares."""

import json
import posixpath
import re
import tomllib
from collections.abc import Iterator, Mapping, Sequence
from hashlib import sha256
from pathlib import PurePosixPath
from typing import Any, NamedTuple

import msgpack

from ...client.code.bundle import File, FileKind, target_of
from ...errors import Error

UV_LOCK, PYPROJECT = "uv.lock", "pyproject.toml"
_DECLARING_FILES = UV_LOCK, "pylock.toml", "requirements.txt"
"""The first of these that a folder has is used. If it has none, `PYPROJECT` is."""
_SETTINGS = ".python-version", "uv.toml"
_WORD = re.compile(r"[\w.+/-]+")
_PACKAGES = ".whl", ".zip", ".gz"
_COMMENT = re.compile(r"(^|\s)#.*")
_BEFORE_A_PATH = re.compile(r"^\s*-|\b(path|directory|editable|registry|find-links|members)\"?\s*[=:]")


class UnreadableDependencies(Error):
    pass


class Dependencies(NamedTuple):
    file: str
    """The file that declares them."""
    key: str
    """It is the same for all folders that need the same environment."""


def dependencies_of(files: Sequence[File]) -> Dependencies | None:
    """Raises `UnreadableDependencies`."""
    contents = _contents(files)
    project = _relevant_parts(contents.get(PYPROJECT, b""))
    declaring = next((name for name in _DECLARING_FILES if name in contents), None)
    if declaring is None and not project["dependencies"]:
        if project["dynamic"] or project["poetry"] or contents.keys() & {"poetry.lock", "Pipfile.lock", "pdm.lock"}:
            raise UnreadableDependencies("uv can't read how they are declared; export them to requirements.txt")
        return None
    inputs = {f"{PYPROJECT}:{key}": json.dumps(value, default=str).encode() for key, value in project.items()}
    inputs |= {name: contents[name] for name in (declaring, *_SETTINGS) if name and name in contents}
    inputs |= {path: contents[path] for path in _referred_to(inputs, contents)}
    key = sha256(msgpack.packb(sorted(inputs.items()))).hexdigest()
    return Dependencies(file=declaring or PYPROJECT, key=key)


def _contents(files: Sequence[File]) -> dict[str, bytes]:
    """The data of each file, by its path. A link has the data of the file that it points to."""
    plain = {file.path: file.data for file in files if file.kind is not FileKind.LINK}
    links = (file for file in files if file.kind is FileKind.LINK)
    return plain | {link.path: plain.get(target_of(link), link.data) for link in links}


def _relevant_parts(pyproject: bytes) -> dict[str, Any]:
    """A new version number, or a setting of some other tool, needs no new environment."""
    try:
        table = tomllib.loads(pyproject.decode("utf-8-sig"))
        project = table.get("project", {})
        return {
            "dependencies": project.get("dependencies"),
            "dynamic": "dependencies" in project.get("dynamic", ()),
            "extras": project.get("optional-dependencies"),
            "python": project.get("requires-python"),
            "uv": table.get("tool", {}).get("uv"),
            "poetry": bool(table.get("tool", {}).get("poetry", {}).get("dependencies")),
        }
    except (ValueError, AttributeError, TypeError) as error:
        raise UnreadableDependencies(f"{PYPROJECT} is not valid: {error}") from None


def _referred_to(inputs: Mapping[str, bytes], contents: Mapping[str, bytes]) -> Iterator[str]:
    """The files that these name, or whose folder they name: other lists of requirements, wheels and local packages."""
    unread, seen = dict(inputs), set(inputs)
    while unread:
        source, data = unread.popitem()
        named = set(_paths_in(source, data))
        if source.startswith((UV_LOCK, "pylock.toml", PYPROJECT)):
            named.discard(".")  # a lock file names the project itself, which is not installed
        for path in contents.keys() - seen:
            if path in named and not path.endswith(_PACKAGES):
                unread[path] = contents[path]
            if path in named or not named.isdisjoint(map(str, PurePosixPath(path).parents)):
                seen.add(path)
                yield path


def _paths_in(source: str, data: bytes) -> Iterator[str]:
    """Every word that might be a path. One too many costs only a needless build. A bare word is a package's name."""
    for line in data.decode("utf-8-sig", errors="replace").splitlines():
        line = _COMMENT.sub("", line)
        takes_paths = _BEFORE_A_PATH.search(line)
        for word in _WORD.findall(line):
            if takes_paths or "/" in word or "." in word:
                yield from (posixpath.normpath(posixpath.join(base, word)) for base in ("", posixpath.dirname(source)))
