"""Changes each number and gate of the newest rules in turn, and reports which changes the frozen logs catch.

The numbers are the constants in test_constants.py, and the defaults and bounds of the fields. Each is made one less and
one more, and about half and twice as large. `make test-mutants` tries them all. Given some words as
arguments, this tries only the mutants that have one of them in their name.
"""

import ast
import json
import os
import subprocess
import sys
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from importlib.machinery import SourceFileLoader
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).parents[2]
sys.path.insert(0, str(ROOT / "tests"))

DECLARATIONS = "of", "integer", "duration", "text", "sequence"
LOGS_OF_FIELDS = "rules-2/epoch", "rules-2/limits", "rules-2/story", "rules-2/gates"
SLOW_LOGS = "batch", "budget", "scheduling", "services"
CAUGHT = 10
"""The exit status of a process in which a log has come out differently."""


class Mutant(NamedTuple):
    name: str
    path: str
    span: tuple[int, int, int, int]
    forms: tuple[str, ...]
    """What to put in place of the expression, which stands for `{}`: the smallest change first."""
    logs: tuple[str, ...] = ()
    """The logs that are known to stand right at this number. By default all those of the newest rules are tried."""


def span_of(node):
    return node.lineno, node.col_offset, node.end_lineno, node.end_col_offset


def both_ways(name, path, node, logs=()):
    yield Mutant(f"{name} lower", str(path), span_of(node), ("({}) - 1", "({0}) - 1 - abs({0}) // 2"), logs)
    yield Mutant(f"{name} higher", str(path), span_of(node), ("({}) + 1", "({0}) + 1 + abs({0})"), logs)


def assignments(body):
    """Each name with its expression, also from a line that assigns several."""
    for statement in body:
        match statement:
            case ast.Assign(targets=[ast.Name(name)], value=value):
                yield name, value
            case ast.AnnAssign(target=ast.Name(name), value=value) if value:
                yield name, value
            case ast.Assign(targets=[ast.Tuple(targets)], value=ast.Tuple(values)):
                yield from zip((target.id for target in targets), values, strict=True)


def of_constants():
    from test_constants import CAUGHT_BY, VALUES

    for module, values in VALUES.items():
        path = ROOT / f"{module.replace('.', '/')}.py"
        for name, node in assignments(ast.parse(path.read_text()).body) if ".v1." not in module else ():
            if type(values.get(name)) is int:
                log, _ = CAUGHT_BY.get(f"{module}.{name}", (None, None))
                yield from both_ways(f"{module}.{name}", path, node, (log,) if log else ())


def is_a_number(node):
    return all(type(each.value) is int for each in ast.walk(node) if isinstance(each, ast.Constant)) and not any(
        isinstance(each, ast.expr) and not isinstance(each, ast.Constant | ast.BinOp | ast.UnaryOp)
        for each in ast.walk(node)
    )


def of_fields():
    for path in *sorted(ROOT.glob("replica/language/*.py")), ROOT / "replica/state.py":
        tree = ast.parse(path.read_text())
        classes = [each for each in tree.body if isinstance(each, ast.ClassDef)]
        for owner, body in [(path.stem, tree.body), *((each.name, each.body) for each in classes)]:
            for name, value in assignments(body):
                calls = [each for each in ast.walk(value) if getattr(getattr(each, "func", 0), "id", 0) in DECLARATIONS]
                given = [each for call in calls for each in call.args]
                given += [each.value for call in calls for each in call.keywords if each.arg != "since"]
                for node in filter(is_a_number, [value] if owner == "Settings" and name != "rules" else given):
                    yield from both_ways(f"{owner}.{name} ({ast.unparse(node)})", path, node, LOGS_OF_FIELDS)


def of_gates():
    path = ROOT / "replica/rules.py"
    calls = (each for each in ast.walk(ast.parse(path.read_text())) if isinstance(each, ast.Call))
    *_, newest = (call for call in calls if getattr(call.func, "id", None) == "Gates")
    for gate in newest.keywords:
        yield Mutant(f"the gate {gate.arg}", str(path), span_of(gate.value), ("not {}",))


def mutate(path, span, form):
    """Have this process import the file with that one expression changed."""

    class Change(ast.NodeTransformer):
        def visit(self, node):
            if isinstance(node, ast.expr) and list(span_of(node)) == span:
                return ast.parse(form.format(ast.unparse(node)), mode="eval").body
            return self.generic_visit(node)

    def get_code(loader, name):
        if not os.path.samefile(loader.path, path):  # noqa: PTH121
            return unchanged(loader, name)
        return compile(ast.fix_missing_locations(Change().visit(ast.parse(Path(path).read_text()))), path, "exec")

    unchanged, SourceFileLoader.get_code = SourceFileLoader.get_code, get_code


def try_one(path, span, form, names):
    mutate(path, span, form)
    from support.frozen import LOGS, differs

    newest = sorted(LOGS[-1].parent.glob("*.jsonl"), key=lambda log: (log.stem in SLOW_LOGS, log.stem != "limits"))
    logs = [Path(__file__).parent / f"{name}.jsonl" for name in names] or newest
    try:
        sys.exit(CAUGHT if any(map(differs, logs)) else 0)
    except Exception:  # a log or one of its snapshots no longer opens
        sys.exit(CAUGHT)


def is_caught(mutant, form):
    command = [sys.executable, __file__, "--one", json.dumps([mutant.path, mutant.span, form, mutant.logs])]
    status = subprocess.run(command).returncode
    if status not in (0, CAUGHT):
        raise RuntimeError(f"{mutant.name} could not be tried")
    return status == CAUGHT


def verdict(mutant):
    """The smallest change is tried only if a large one is caught, which saves most of the time."""
    smallest, *larger = mutant.forms
    if not all(is_caught(mutant, form) for form in larger):
        return "not caught"
    if is_caught(mutant, smallest):
        return "caught"
    return "caught only if halved or doubled" if larger else "not caught"


def main(words):
    mutants = [*of_gates(), *of_fields(), *of_constants()]
    if is_caught(mutants[0], "{}"):
        sys.exit("the frozen logs come out differently even with no change")
    mutants = [each for each in mutants if not words or any(word in each.name for word in words)]
    counts = Counter()
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        for mutant, found in zip(mutants, pool.map(verdict, mutants), strict=True):
            counts[found] += 1
            if found != "caught":
                print(f"{found}: {mutant.name}", flush=True)
    print(f"Of {len(mutants)} mutants: " + ", ".join(f"{count} {found}" for found, count in counts.items()))


if __name__ == "__main__":
    try_one(*json.loads(sys.argv[2])) if sys.argv[1:2] == ["--one"] else main(sys.argv[1:])
