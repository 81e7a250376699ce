"""What the shards and the router have in common: where a key belongs, and a small HTTP server."""

import threading
import zlib
from collections.abc import Callable
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import peerfold

Answer = tuple[int, bytes]


def shard_of(key: str, shards: int) -> int:
    return zlib.crc32(key.encode()) % shards


def serve(ctx: peerfold.Context, answer: Callable[[str, str, bytes], Answer]) -> None:
    """Until the worker is to stop. `answer` is given the method, the path and the body."""

    class Handler(BaseHTTPRequestHandler):
        def respond(self) -> None:
            status, body = answer(self.command, self.path, self.rfile.read(int(self.headers["Content-Length"] or 0)))
            self.send_response(status)
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

        do_GET = do_PUT = respond  # noqa: N815

        def log_message(self, format: str, *args: object) -> None:
            pass

    with ThreadingHTTPServer((ctx.address, ctx.ports["http"]), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.05]).start()
        ctx.stopping.wait()
        server.shutdown()
