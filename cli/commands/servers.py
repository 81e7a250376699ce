"""Commands that serve a log to browsers and other programs."""

from __future__ import annotations

import logging
import signal
import time
from collections.abc import Callable, Generator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from ..options import ArchiveOption, LogOption, SourceOption, blaming
from ..show.terminal import complain, say

if TYPE_CHECKING:
    from ...client.vitals import Vitals
    from ...server.access import Endpoint

TokenOption = Annotated[
    Path | None,
    typer.Option(
        metavar="FILE", help="A file with the token that callers must give. Needed on any address but loopback."
    ),
]
AllowHostOption = Annotated[
    list[str] | None,
    typer.Option(metavar="NAME", help="Another host name by which the HTTP server may be reached. Repeatable."),
]


@contextmanager
def _extra(name: str) -> Generator[None]:
    try:
        yield
    except ModuleNotFoundError as missing:
        complain(f"this needs {missing.name}, which comes with the extra: pip install 'peerfold[{name}]'")
        raise typer.Exit(1) from None


def _token(file: Path | None) -> str | None:
    return file and file.read_text(encoding="utf-8-sig", errors="replace").strip()


def _access(option: str, listen: str, token_file: Path | None) -> tuple[Endpoint, str | None]:
    from ...server.access import Endpoint, check_token

    with blaming(f"{option} or --token-file"):
        check_token(token := _token(token_file), endpoint := Endpoint.parse(listen))
    return endpoint, token


def _until_signalled(ready: str) -> None:
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with suppress(KeyboardInterrupt):
        say(ready)
        while True:
            time.sleep(0.2)  # a signal that another thread takes is handled only when this one wakes


def serve(
    log: SourceOption,
    listen: Annotated[
        str, typer.Option(metavar="[HOST:]PORT", help="Where to listen. Port 0 picks a free one.")
    ] = "127.0.0.1:7070",
    token_file: TokenOption = None,
    allow_host: AllowHostOption = None,
    archive: ArchiveOption = None,
) -> None:
    """Serve a read-only dashboard, and metrics."""
    with _extra("dashboard"):
        from ...server import web
        from ...server.dashboard.app import THREADS, dashboard
    endpoint, token = _access("--listen", listen, token_file)
    endpoint = web.serve(dashboard(log, archive), endpoint, token, allow_host or (), THREADS)
    _until_signalled(f"the dashboard is at http://{endpoint}/")


def grpc(
    log: LogOption,
    listen: Annotated[
        str, typer.Option(metavar="[HOST:]PORT", help="Where to listen. It may also be tcp://HOST:PORT or unix://PATH.")
    ] = "127.0.0.1:7071",
    token_file: TokenOption = None,
) -> None:
    """Serve submit, kill, status, endpoints and changes over gRPC.

    A second Ctrl-C stops it at once.
    """
    with _extra("grpc"):
        from ...server.rpc import GrpcServer
    with blaming("--listen or --token-file"):
        server = GrpcServer(log, listen, token=_token(token_file))
    _until_signalled(f"gRPC is at {server.address}")
    try:
        server.stop()
    except KeyboardInterrupt:
        server.abort()


def exposing(listen: str, token_file: Path | None, hosts: list[str]) -> Callable[[Vitals], None]:
    """Returns the function that serves a node's metrics. Its options are checked here, before the node joins."""
    with _extra("metrics"):
        from ...server import metrics, web
    endpoint, token = _access("--metrics", listen, token_file)

    def expose(vitals: Vitals) -> None:
        bound = web.serve(metrics.monitoring(vitals), endpoint, token, hosts)
        logging.getLogger("peerfold").info("metrics are at http://%s/metrics", bound)

    return expose
