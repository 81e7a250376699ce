"""Serving HTTP behind two guards: the Host header, and the token."""

import logging
import socket
import threading
from base64 import b64decode
from collections.abc import Collection, Iterable
from urllib.parse import urlsplit
from wsgiref.types import StartResponse, WSGIApplication, WSGIEnvironment

from waitress.server import create_server

from .access import Endpoint, admits, check_token, ip_address

_HEADERS = [
    ("Content-Security-Policy", "default-src 'self'; frame-ancestors 'none'"),
    ("X-Content-Type-Options", "nosniff"),
]


def answer(respond: StartResponse, status: str, text: str, *headers: tuple[str, str]) -> Iterable[bytes]:
    respond(status, [("Content-Type", "text/plain; charset=utf-8"), *headers])
    return [f"{text}\n".encode()]


def serve(
    app: WSGIApplication, endpoint: Endpoint, token: str | None, hosts: Collection[str] = (), threads: int = 4
) -> Endpoint:
    """Serve the app in threads that end with the process. Returns where it listens."""
    check_token(token, endpoint)
    names = {name.lower() for name in ("localhost", endpoint.host, socket.gethostname(), socket.getfqdn(), *hosts)}
    try:
        listener = socket.create_server(endpoint, family=socket.AF_INET6 if ":" in endpoint.host else socket.AF_INET)
    except OSError as error:
        raise OSError(f"cannot listen on {endpoint}: {error.strerror}") from None
    logging.getLogger("waitress.queue").setLevel(logging.ERROR)  # that requests wait their turn is no news
    # `select` takes no descriptor above 1,023, and a node has one for each worker.
    server = create_server(
        _guarded(app, token, names), sockets=[listener], ident="peerfold", threads=threads, asyncore_use_poll=True
    )
    threading.Thread(target=server.run, daemon=True).start()
    return endpoint._replace(port=listener.getsockname()[1])


def _guarded(app: WSGIApplication, token: str | None, names: Collection[str]) -> WSGIApplication:
    def guard(request: WSGIEnvironment, respond: StartResponse) -> Iterable[bytes]:
        if not _is_ours(request.get("HTTP_HOST", ""), names):
            return answer(respond, "421 Misdirected Request", "this server does not go by that host name")
        if not admits(token, _credential(request.get("HTTP_AUTHORIZATION", ""))):
            # For a script's request, a browser would put up its dialog every second.
            ask = [] if "HTTP_X_REQUESTED_WITH" in request else [("WWW-Authenticate", 'Basic realm="peerfold"')]
            return answer(respond, "401 Unauthorized", "give the token, as a bearer token or any user's password", *ask)
        if request["REQUEST_METHOD"] not in ("GET", "HEAD"):
            return answer(respond, "405 Method Not Allowed", "this server only reads", ("Allow", "GET, HEAD"))
        return app(request, lambda status, headers, error=None, /: respond(status, [*headers, *_HEADERS], error))

    return guard


def _is_ours(header: str, names: Collection[str]) -> bool:
    """This guards against DNS rebinding. That needs a foreign name, so any IP address is accepted."""
    try:
        host = urlsplit(f"//{header}").hostname or ""
    except ValueError:
        return False
    return host in names or ip_address(host) is not None


def _credential(header: str) -> str:
    scheme, _, value = header.partition(" ")
    try:
        return b64decode(value).decode().partition(":")[2] if scheme.lower() == "basic" else value
    except ValueError:
        return ""
