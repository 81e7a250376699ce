"""peerfold: a masterless cluster scheduler.

The names here are the public API. Each is imported on first use, so that a worker pays for neither numpy
nor Kafka.
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from .client.client import Client as Client
    from .client.client import connect as connect
    from .client.creation import init as init
    from .client.errors import CommandRejected as CommandRejected
    from .client.errors import InvalidFile as InvalidFile
    from .client.errors import UnknownJob as UnknownJob
    from .client.history.replay import replay as replay
    from .client.history.replay import verify as verify
    from .client.history.usage import usage as usage
    from .client.watching import Watch as Watch
    from .errors import Error as Error
    from .log.protocol import LogError as LogError
    from .log.protocol import OutcomeUnknown as OutcomeUnknown
    from .node.context import Context as Context
    from .node.context import Interrupted as Interrupted
    from .node.embedded.async_node import AsyncEmbeddedNode as AsyncEmbeddedNode
    from .node.embedded.node import EmbeddedNode as EmbeddedNode
    from .node.embedded.owning import Ownership as Ownership
    from .replica.invariants.checks import BrokenInvariant as BrokenInvariant
    from .replica.language.schema import Invalid as Invalid
    from .replica.reducer import Step as Step
    from .replica.rules import UnsupportedRules as UnsupportedRules
    from .replica.state import Replica as Replica
    from .server.rpc import GrpcServer as GrpcServer

    __version__: str

_HOMES = {
    "AsyncEmbeddedNode": "node.embedded.async_node",
    "BrokenInvariant": "replica.invariants.checks",
    "Client": "client.client",
    "CommandRejected": "client.errors",
    "Context": "node.context",
    "EmbeddedNode": "node.embedded.node",
    "Error": "errors",
    "GrpcServer": "server.rpc",
    "Interrupted": "node.context",
    "Invalid": "replica.language.schema",
    "InvalidFile": "client.errors",
    "LogError": "log.protocol",
    "OutcomeUnknown": "log.protocol",
    "Ownership": "node.embedded.owning",
    "Replica": "replica.state",
    "Step": "replica.reducer",
    "UnknownJob": "client.errors",
    "UnsupportedRules": "replica.rules",
    "Watch": "client.watching",
    "connect": "client.client",
    "init": "client.creation",
    "replay": "client.history.replay",
    "usage": "client.history.usage",
    "verify": "client.history.replay",
}

_NOT_EVERYWHERE = {"GrpcServer", "AsyncEmbeddedNode", "EmbeddedNode", "Ownership"}
"""A star import must work without the extras, and without Linux."""
__all__ = sorted(_HOMES.keys() - _NOT_EVERYWHERE)  # pyright: ignore[reportUnsupportedDunderAll]


def __getattr__(name: str) -> object:
    if name == "__version__":
        return import_module("importlib.metadata").version(__name__)
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return sorted(_HOMES)
