"""Where a server listens, and whom it answers."""

from __future__ import annotations

import hmac
import ipaddress
from typing import NamedTuple
from urllib.parse import urlsplit

from ..replica.language.schema import Invalid

_SHORTEST_TOKEN = 16


def ip_address(host: str) -> ipaddress.IPv4Address | ipaddress.IPv6Address | None:
    try:
        return ipaddress.ip_address(host)
    except ValueError:
        return None


class Endpoint(NamedTuple):
    host: str
    port: int
    """With 0, any that is free."""

    @staticmethod
    def parse(text: str) -> Endpoint:
        try:
            parts = urlsplit(f"//127.0.0.1:{text}" if text.isdecimal() else f"//{text}")
            if parts.hostname and parts.port is not None and not (parts.path or parts.query or parts.username):
                return Endpoint(parts.hostname, parts.port)
        except ValueError:
            pass
        raise Invalid(f"{text!r} is not of the form PORT or HOST:PORT, with a port up to 65535")

    @property
    def is_loopback(self) -> bool:
        return address.is_loopback if (address := ip_address(self.host)) else self.host == "localhost"

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"


def check_token(token: str | None, endpoint: Endpoint | None) -> None:
    """Without an endpoint, the server is on a Unix socket."""
    if token is None and endpoint is not None and not endpoint.is_loopback:
        raise Invalid(f"{endpoint.host} is not a loopback address, so listening there needs a token")
    if token is not None and not (len(token) >= _SHORTEST_TOKEN and all("!" <= char <= "~" for char in token)):
        raise Invalid(f"a token must have at least {_SHORTEST_TOKEN} ASCII characters, and no spaces")


def admits(token: str | None, given: str) -> bool:
    return token is None or hmac.compare_digest(token.encode(), given.encode(errors="replace"))
