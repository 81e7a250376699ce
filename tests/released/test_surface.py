"""What a program may have been written against. surface.txt only ever grows.

It has a line for each thing, with the parameters, flags or keys that it has had since its release.
"""

import inspect
import re
from pathlib import Path

import pytest
import typer

import peerfold
from peerfold import strategies
from peerfold.cli.main import build_app

from support.frozen import LOGS
from support.in_process import shown

ROOT = Path(__file__).parents[2]
OPAQUE = peerfold.Replica, peerfold.Step, peerfold.Client, peerfold.Context, peerfold.Ownership, peerfold.Watch
"""Programs are handed these, and don't make them."""
BY_NAME = "nodes", "jobs", "queues", "reservations", "tasks", "items"
FREE = (
    *("resources", "free", "guaranteed", "max", "max_per_user", "usage", "efficiency", "plan"),
    *("ports", "hours", "utilisation", "not_larger", "from", "to"),
)
STORIES = [path for path in LOGS if path.stem == "story"]
QUESTIONS = (
    "status kv",
    "explain kv",
    "endpoints kv",
    "history kv",
    "who kv/shard/0",
    "jobs",
    "usage --by job",
    "what-if --rules 2",
)


def parameters(function):
    for index, each in enumerate(inspect.signature(function).parameters.values()):
        place = "" if each.kind is each.KEYWORD_ONLY else f"{index}:"
        default = "" if each.default is each.empty else f"={each.default!r}"
        yield place + each.name + (default if re.fullmatch(r"(=[\w.':/]+)?", default) else "=...")


def python():
    for name in dir(peerfold):
        thing = getattr(peerfold, name)
        if not inspect.isclass(thing):
            yield name, parameters(thing)
        elif issubclass(thing, BaseException):
            yield name, (f"is:{base.__name__}" for base in thing.__mro__[1:-2])
        else:
            yield name, () if thing in OPAQUE else parameters(thing)
            methods = ((key, each) for key, each in vars(thing).items() if inspect.isfunction(each) and key[0] != "_")
            yield from ((f"{name}.{key}", parameters(each)) for key, each in methods)
    for name in "joins", "jobs", "queue_trees", "reservations", "garbage", "commands", "command_sequences":
        yield f"strategies.{name}", parameters(getattr(strategies, name))
    yield "strategies.Feature", (each.name for each in strategies.Feature)


def commands():
    for name, command in typer.main.get_command(build_app()).commands.items():
        flags = [flag for each in command.params for flag in (*each.opts, *each.secondary_opts) if flag[0] == "-"]
        arguments = [each for each in command.params if each.opts[0][0] != "-"]
        yield f"peerfold/{name}", [*(f"{at}:{each.required}" for at, each in enumerate(arguments)), *flags]


def keys(value, path):
    last = path.rpartition(".")[2]
    if isinstance(value, list):
        for each in value:
            yield from keys(each, f"{path}.*" if last in BY_NAME else path)
    elif isinstance(value, dict):
        yield path, [] if last in BY_NAME + FREE else list(value)
        for key, each in value.items() if last not in FREE and path != "view.settings" else ():
            yield from keys(each, f"{path}.*" if last in BY_NAME else f"{path}.{key}")


def views():
    for step in (step for path in STORIES for step in peerfold.replay(path)):
        yield from keys(step.to_dict(), "event")
        yield from keys(step.replica.to_dict(), "view")
        yield "event.kinds", [change["kind"] for change in step.to_dict()["changes"]]


def answers():
    """The keys of what the commands that only read print as JSON, less those that the view of a job has too."""
    log = STORIES[-1]
    of_a_job = shown("status", "--log", log)["jobs"]["kv"].keys()
    for question in QUESTIONS:
        command, *rest = question.split()
        found = shown(command, *rest, "--log", log)
        own = {
            key: value for key, value in found.items() if command not in ("status", "explain") or key not in of_a_job
        }
        yield from keys(own, f"json/{command}")


def servers():
    proto = (ROOT / "server/peerfold.proto").read_text()
    yield "grpc", re.findall(r"rpc (\w+)", proto)
    for name, body in re.findall(r"message (\w+) \{(.*?)\}", proto, re.DOTALL):
        yield f"grpc.{name}", [":".join(each) for each in re.findall(r"(\w+)>? (\w+) = (\d+);", body)]
    yield "metrics", re.findall(r'"(peerfold_\w+)"', "".join(map(Path.read_text, ROOT.glob("server/*metrics.py"))))


@pytest.fixture(scope="module")
def surface():
    found = {}
    for part in python, commands, views, answers, servers:
        for name, words in part():
            found.setdefault(name, {}).update(dict.fromkeys(words))
    return found


def test_all_that_was_released_is_still_there_and_nothing_is_public_by_accident(surface):
    lines = map(str.split, Path(__file__).with_name("surface.txt").read_text().splitlines())
    released = {(name, word) for name, *words in lines for word in ("", *words)}
    present = {(name, word) for name, words in surface.items() for word in ("", *words)}
    optional = {(name, word.replace(":False", ":True")) for name, word in present}  # an argument may become so
    assert released - present - optional == set(), "this would break programs"
    assert present - released == set(), "if this is meant to stay for ever, add it to surface.txt"
