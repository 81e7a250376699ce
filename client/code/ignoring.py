"""The rules of `.gitignore` files.

Git asks of each name on the way down whether a rule matches that very name. The libraries for these files also let a
rule match through a parent folder, and so send files that git leaves out. So a library is used only for the globs.
"""

import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

from wcmatch import glob

_TRAILING_SPACES = re.compile(r"(?<!\\) +$")


class Rule(NamedTuple):
    folder: Path
    """The folder that its pattern is relative to."""
    pattern: glob.WcMatcher[str]
    ignores: bool
    """False if it takes back an earlier rule."""
    only_folders: bool


def parse_rules(lines: Iterable[str], folder: Path) -> list[Rule]:
    rules: list[Rule] = []
    for line in (_TRAILING_SPACES.sub("", line) for line in lines if not line.startswith("#")):
        if written := line.removeprefix("!").removesuffix("/"):
            from_folder = written.removeprefix("/") if "/" in written else f"**/{written}"
            pattern = glob.compile(from_folder, flags=glob.GLOBSTAR | glob.DOTGLOB | glob.FORCEUNIX)
            rules.append(Rule(folder, pattern, ignores=not line.startswith("!"), only_folders=line.endswith("/")))
    return rules


def rules_in(folder: Path, name: str = ".gitignore") -> list[Rule]:
    if not (path := folder / name).is_file():
        return []
    return parse_rules(path.read_text(encoding="utf-8-sig", errors="surrogateescape").split("\n"), folder)


def rules_above(root: Path) -> list[Rule]:
    """The rules that a folder inherits from the repository around it, the weakest first."""
    top = next((folder for folder in (root, *root.parents) if (folder / ".git").exists()), root)
    above = [folder for folder in reversed(root.parents) if folder.is_relative_to(top)]
    return [*rules_in(top, ".git/info/exclude"), *(rule for folder in above for rule in rules_in(folder))]


def is_ignored(path: Path, rules: Sequence[Rule], *, is_folder: bool) -> bool:
    """The last rule that matches decides."""
    relative = {folder: path.relative_to(folder).as_posix() for folder in {rule.folder for rule in rules}}
    applying = (rule for rule in reversed(rules) if is_folder or not rule.only_folders)
    return next((rule.ignores for rule in applying if rule.pattern.match(relative[rule.folder])), False)
