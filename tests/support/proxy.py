"""On loopback: a TCP proxy for Kafka brokers that can hold back all traffic or only reads; and a black hole."""

import socket
import threading
from contextlib import suppress

_FETCH = 1


class Proxy:
    def __init__(self, routes):
        """`routes` maps each port to listen on to the port behind it."""
        self._passing, self._reading = threading.Event(), threading.Event()
        self.restore()
        self._sockets = []
        for port, target in routes.items():
            self._sockets.append(listener := socket.create_server(("127.0.0.1", port)))
            threading.Thread(target=self._accept, args=(listener, target), daemon=True).start()

    def cut(self):
        self._passing.clear()

    def stall_reads(self):
        self._reading.clear()

    def restore(self):
        self._passing.set()
        self._reading.set()

    def __enter__(self):
        return self

    def __exit__(self, *error):
        self.restore()
        _shut(*self._sockets)

    def _accept(self, listener, target):
        with suppress(OSError):
            while True:
                client, _ = listener.accept()
                try:
                    server = socket.create_connection(("127.0.0.1", target))
                except OSError:
                    client.close()
                    continue
                self._sockets += [client, server]
                for direction in (client, server, True), (server, client, False):
                    threading.Thread(target=self._pump, args=direction, daemon=True).start()

    def _pump(self, source, sink, requests):
        """A Kafka frame is its length and then, in a request, its type."""
        with suppress(OSError), source.makefile("rb") as frames:
            while length := frames.read(4):
                frame = frames.read(int.from_bytes(length))
                self._passing.wait()
                if requests and int.from_bytes(frame[:2]) == _FETCH:
                    self._reading.wait()
                sink.sendall(length + frame)
        _shut(source, sink)


class BlackHole:
    """Accepts connections, and never answers."""

    def __init__(self):
        self._listener, self.connections = socket.create_server(("127.0.0.1", 0)), []
        self.server = f"127.0.0.1:{self._listener.getsockname()[1]}"
        threading.Thread(target=self._accept, daemon=True).start()

    def __enter__(self):
        return self

    def __exit__(self, *error):
        _shut(self._listener, *self.connections)

    def _accept(self):
        with suppress(OSError):
            while True:
                self.connections.append(self._listener.accept()[0])


def _shut(*sockets):
    for each in sockets:
        with suppress(OSError):
            each.shutdown(socket.SHUT_RDWR)
        each.close()
