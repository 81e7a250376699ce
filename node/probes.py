"""Asking one of this node's own workers, once, whether it is well."""

import http.client
import os
import socket
import threading
import time
from collections.abc import Callable
from contextlib import closing, suppress
from functools import partial
from http import HTTPStatus
from typing import NamedTuple

from ..reactions.messages import StartWorker
from ..replica.exit_status import describe_exit
from ..replica.language.check_spec import CheckSpec
from ..scheduler.model.quantities import format_duration
from .environment import filled
from .launch import Launch
from .warden_link import WardenLink

_NOT_YET = HTTPStatus.BAD_GATEWAY, HTTPStatus.SERVICE_UNAVAILABLE, HTTPStatus.GATEWAY_TIMEOUT
_NOT_RUN = 126, 127
"""The statuses by which a shell says that it can't run, or can't find, a program."""


class Failure(NamedTuple):
    what: str
    may_be_starting: bool = True
    """Whether a worker that is well, and still warming up, might fail so."""
    is_verdict: bool = True
    """False if the node could not ask, which says nothing of the worker."""


Probe = Callable[[], Failure | None]


def probe_for(check: CheckSpec, order: StartWorker, worker: Launch, warden: WardenLink) -> Probe | None:
    """Returns None for a watchdog, whose worker reports without being asked."""
    if check.command:
        launch = Launch(
            argv=filled(check.command, order), env=worker.env, cwd=worker.cwd, output=os.devnull, keep=worker.keep
        )
        return partial(_run, warden, launch, check.timeout)
    if not check.uses_a_port:
        return None
    address, ports = order.location
    return partial(_ask, address, dict(ports)[check.port or order.task.ports[0]], check.http, check.timeout)


def _ask(address: str, port: int, path: str | None, timeout: int) -> Failure | None:
    """No proxy is used and no redirect is followed, so nothing but the worker is ever asked."""
    asking = f"GET {path}" if path else f"connecting to port {port}"
    try:
        if path is None:
            socket.create_connection((address, port), timeout / 1000).close()
            return None
        status = _get(address, port, path, timeout / 1000)
    except TimeoutError:
        return Failure(f"{asking} got no answer in {format_duration(timeout)}")
    except OSError as error:
        return Failure(f"{asking} failed: {error.strerror or error}")
    except (http.client.HTTPException, UnicodeError) as error:
        return Failure(f"{asking} failed: {type(error).__name__}")
    if HTTPStatus.OK <= status < HTTPStatus.BAD_REQUEST:
        return None
    return Failure(f"{asking} answered {status}", may_be_starting=status in _NOT_YET)


def _get(address: str, port: int, path: str, seconds: float) -> int:
    """A socket's timeout is for each read, so a timer hangs up on an answer that trickles."""
    deadline = time.monotonic() + seconds
    with closing(http.client.HTTPConnection(address, port, timeout=seconds)) as connection:
        connection.request("GET", path, headers={"User-Agent": "peerfold", "Connection": "close"})
        timer = threading.Timer(deadline - time.monotonic(), _hang_up, [connection.sock])
        timer.start()
        try:
            with connection.getresponse() as response:
                return response.status
        finally:
            timer.cancel()
            if time.monotonic() >= deadline:
                raise TimeoutError


def _hang_up(link: socket.socket) -> None:
    with suppress(OSError):
        link.shutdown(socket.SHUT_RDWR)


def _run(warden: WardenLink, launch: Launch, timeout: int) -> Failure | None:
    if (ending := warden.run(launch, timeout)) is None:
        return Failure(f"its command did not end in {format_duration(timeout)}")
    status, refusal = ending
    if status is None:
        return Failure("its command was lost with the lease or the warden", is_verdict=False)
    if refusal:
        return Failure(f"its command cannot start: {refusal}", may_be_starting=False)
    return Failure(f"its command {describe_exit(status)}", may_be_starting=status not in _NOT_RUN) if status else None
