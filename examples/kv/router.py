"""A router. It follows the shards' endpoints in the log, and passes each request to the shard that has its key."""

import http.client
import threading
from contextlib import closing

from serving import Answer, serve, shard_of

import peerfold


class Router:
    def __init__(self) -> None:
        self.shards: list[dict] | None = None
        """By number. Unplaced shards are listed too, so its length is that of the task."""

    def follow(self, ctx: peerfold.Context) -> None:
        with peerfold.connect() as client:  # the log in the node's PEERFOLD_LOG
            for found in client.watch_endpoints(ctx.params["job"]):
                self.shards = found["endpoints"]

    def answer(self, method: str, path: str, body: bytes) -> Answer:
        if path == "/health":
            return (503, b"starting\n") if self.shards is None else (200, b"ok\n")
        if not (shards := self.shards):
            return 503, b"no shard runs\n"
        shard = shards[shard_of(path.removeprefix("/keys/"), len(shards))]
        if not shard["ready"]:
            return 503, f"shard {shard['slot']} is not ready\n".encode()
        try:
            with closing(http.client.HTTPConnection(shard["address"], shard["ports"]["http"], timeout=20)) as line:
                line.request(method, path, body)
                response = line.getresponse()
                return response.status, response.read()
        except (OSError, http.client.HTTPException):
            return 502, f"shard {shard['slot']} does not answer\n".encode()


def run(ctx: peerfold.Context) -> None:
    router = Router()

    def follow() -> None:
        try:
            router.follow(ctx)
        finally:
            ctx.stopping.set()  # a router that has lost track is of no use, and its on_exit starts another

    threading.Thread(target=follow, daemon=True).start()
    serve(ctx, router.answer)
