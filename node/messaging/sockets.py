"""A worker's ZeroMQ sockets: one that it listens on, and one to each worker that it sends to."""

import ipaddress
import socket
import sys
from collections.abc import Iterator
from contextlib import suppress

import zmq
from zmq.utils import z85

from ...reactions.wiring import Contact, Endpoint, Wiring
from .. import linux
from .frames import FRAME_BYTES

Socket = zmq.Socket[bytes]

_LOOPBACK = "127.0.0.1"
_GREETING = b"?"
_FRAMES_QUEUED = 65_536
"""More than a window holds. Credit bounds the queues, and this only what piles up for a peer that is gone."""
_RETRY_SECONDS_A_PEER, _LONGEST_RETRY_SECONDS = 0.07, 5.0
_PATIENCE_SECONDS = 15.0


class _Dealer:
    def __init__(self, socket: Socket, contact: Contact, now: float, patience: float) -> None:
        self.socket, self.contact = socket, contact
        self.answered, self.warn_at = False, now + _PATIENCE_SECONDS
        self.patience, self.retry_at = patience, now + patience


class Sockets:
    """Use it from one thread. Frames to a worker upstream go back along the connection that it has made."""

    def __init__(self, context: "zmq.Context[Socket]", poller: zmq.Poller, advertised: str | None) -> None:
        self._context, self._poller = context, poller
        self._public, self._secret = zmq.curve_keypair()
        self._dealers: dict[Endpoint, _Dealer] = {}
        self._by_socket: dict[Socket, _Dealer] = {}
        self._admitted: set[bytes] = set()
        self.strangers = 0
        """How many connections were refused for their key."""
        self._authenticator = self._socket(zmq.REP)
        self._authenticator.bind("inproc://zeromq.zap.01")
        self._router = self._socket(zmq.ROUTER)
        self._router.router_handover = True
        if advertised:
            self._router.curve_server, self._router.curve_secretkey = True, self._secret
        self._router.ipv6 = ":" in (advertised or "")
        self._router.bind(_address(_interface(advertised) if advertised else _LOOPBACK, "*"))
        port = int(self._router.getsockopt_string(zmq.LAST_ENDPOINT).rpartition(":")[2])
        self.endpoint = Endpoint(advertised or _LOOPBACK, port, self._public.decode(), bool(advertised))

    def _socket(self, kind: int) -> Socket:
        made = self._context.socket(kind)
        made.linger, made.maxmsgsize, made.sndhwm = 0, FRAME_BYTES, _FRAMES_QUEUED
        # Connections that have died in silence are made anew.
        made.heartbeat_ivl, made.heartbeat_timeout = 2000, 10_000
        self._poller.register(made, zmq.POLLIN)
        return made

    def wire(self, wiring: Wiring, now: float) -> None:
        """Connections to workers that stay are kept."""
        self._admitted = {z85.decode(each.endpoint.key.encode()) for each in (*wiring.senders, *wiring.roster)}
        contacts = [wiring.coordinator, *(receiver for outlet in wiring.outlets for receiver in outlet.receivers)]
        wanted = {contact.endpoint: contact for contact in contacts}
        linux.allow_files(2 * len(wanted) + len(self._admitted))
        for endpoint in self._dealers.keys() - wanted.keys():
            self._close(self._dealers.pop(endpoint))
        patience = min(_RETRY_SECONDS_A_PEER * (len(wanted) + 1), _LONGEST_RETRY_SECONDS)  # handshakes take turns
        for endpoint in wanted.keys() - self._dealers.keys():
            dealer = self._dealers[endpoint] = _Dealer(self._connect(endpoint), wanted[endpoint], now, patience)
            self._by_socket[dealer.socket] = dealer

    def _connect(self, endpoint: Endpoint) -> Socket:
        made = self._socket(zmq.DEALER)
        made.routing_id, made.ipv6 = self._public, ":" in endpoint.host
        if endpoint.curve:
            made.curve_publickey, made.curve_secretkey = self._public, self._secret
            made.curve_serverkey = endpoint.key.encode()
        with suppress(zmq.ZMQError):  # an address that can't be parsed is one that can't be reached
            made.connect(_address(endpoint.host, endpoint.port))
            made.send(_GREETING, zmq.DONTWAIT)
        return made

    def _close(self, dealer: _Dealer) -> None:
        del self._by_socket[dealer.socket]
        self._poller.unregister(dealer.socket)
        dealer.socket.close()

    def retry(self, now: float) -> float:
        """Connect again where no answer has come. Returns when to look next.

        A worker whose node is behind in the log refuses a key that it does not know yet, and ZeroMQ then gives up.
        """
        unanswered = [dealer for dealer in self._dealers.values() if not dealer.answered]
        for dealer in unanswered:
            name, _, endpoint = dealer.contact
            if now >= dealer.retry_at:
                self._close(dealer)
                dealer.socket = self._connect(endpoint)
                dealer.patience = min(2 * dealer.patience, _LONGEST_RETRY_SECONDS)
                self._by_socket[dealer.socket], dealer.retry_at = dealer, now + dealer.patience
            if now >= dealer.warn_at:
                dealer.warn_at = now + 4 * _PATIENCE_SECONDS
                hint = "" if endpoint.curve else "; nodes on different machines each need --address"
                print(f"peerfold: no answer from {name} at {endpoint.host}:{endpoint.port}{hint}", file=sys.stderr)
        return min((dealer.retry_at for dealer in unanswered), default=now + _LONGEST_RETRY_SECONDS)

    def send(self, endpoint: Endpoint, data: bytes, *, back: bool) -> None:
        """Never waits. What can't be queued is lost, which the protocol notices as it does any loss."""
        with suppress(zmq.Again):
            if back:
                self._router.send_multipart([endpoint.key.encode(), data], zmq.DONTWAIT)  # pyright: ignore[reportUnknownMemberType]
            else:
                self._dealers[endpoint].socket.send(data, zmq.DONTWAIT)

    def receive(self, ready: Socket) -> Iterator[tuple[str, bytes]]:
        """What has come on one socket, each with the key that its sender goes by."""
        with suppress(zmq.Again):
            for _ in range(64):
                parts = ready.recv_multipart(zmq.DONTWAIT)
                if ready is self._authenticator:
                    self._authenticate(parts)
                elif ready is self._router and parts[1:] == [_GREETING]:
                    ready.send_multipart(parts, zmq.DONTWAIT)  # pyright: ignore[reportUnknownMemberType]
                elif ready is self._router:
                    yield parts[0].decode("latin-1"), parts[1] if len(parts) == 2 else b""
                else:
                    (dealer := self._by_socket[ready]).answered = True
                    if parts != [_GREETING]:
                        yield dealer.contact.endpoint.key, parts[0]

    def _authenticate(self, request: list[bytes]) -> None:
        """Answer ZeroMQ's question whether a key may connect."""
        admitted = request[-1] in self._admitted
        self.strangers += not admitted
        self._authenticator.send_multipart([b"1.0", request[1], b"200" if admitted else b"400", b"", b"", b""])  # pyright: ignore[reportUnknownMemberType]


def _address(host: str, port: int | str) -> str:
    return f"tcp://[{host}]:{port}" if ":" in host else f"tcp://{host}:{port}"


def _interface(advertised: str) -> str:
    """Where to listen: at the address if this machine has it, or else, as for a name or behind NAT, everywhere."""
    with suppress(ValueError, OSError):
        family = socket.AF_INET6 if ipaddress.ip_address(advertised).version == 6 else socket.AF_INET
        with socket.socket(family) as probe:
            probe.bind((advertised, 0))
        return advertised
    return "::" if ":" in advertised else "0.0.0.0"
