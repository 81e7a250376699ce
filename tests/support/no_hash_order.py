"""Replays the logs that it is given, with the pure layers rewritten so that going through a set raises.

Other hash seeds find such a loop only by luck: a set of two has the same order under half of them.
"""

import ast
import builtins
import sys
from importlib.machinery import SourceFileLoader

PURE = "peerfold.replica", "peerfold.scheduler"
TAKE_IN_ORDER = {"list", "tuple", "map", "zip", "filter", "iter", "enumerate", "min", "max", "fromkeys", "join", "Map"}


def in_order(value):
    if isinstance(value, set | frozenset):
        sys.exit(f"{sys._getframe(1).f_code.co_filename}:{sys._getframe(1).f_lineno} goes through a set")
    return value


def guarded(node):
    if isinstance(node, ast.Starred):
        return node
    return ast.copy_location(ast.Call(ast.Name("in_order", ast.Load()), [node], []), node)


def rewritten(tree):
    for node in list(ast.walk(tree)):
        match node:
            case ast.For():
                node.iter = guarded(node.iter)
            case ast.ListComp() | ast.DictComp() | ast.GeneratorExp():
                for loop in node.generators:
                    loop.iter = guarded(loop.iter)
            case ast.Starred(ctx=ast.Load()) | ast.YieldFrom():
                node.value = guarded(node.value)
            case ast.Call(func=ast.Name(id=name) | ast.Attribute(attr=name)) if name in TAKE_IN_ORDER:
                node.args = list(map(guarded, node.args))
    return ast.fix_missing_locations(tree)


def get_code(loader, name, usual=SourceFileLoader.get_code):
    if not name.startswith(PURE):
        return usual(loader, name)
    return compile(rewritten(ast.parse(loader.get_source(name))), loader.path, "exec")


if __name__ == "__main__":
    builtins.in_order, SourceFileLoader.get_code = in_order, get_code
    import peerfold

    print(sum(1 for path in sys.argv[1:] for _ in peerfold.replay(path)))
