"""One shard. `PUT /keys/KEY` stores a value and answers with the shard's token, and `GET /keys/KEY` reads it."""

from serving import Answer, serve, shard_of
from store import Fenced, Store

import peerfold


def run(ctx: peerfold.Context) -> None:
    store, release = Store(ctx.params["store"], ctx.slot, ctx.token), ctx.params["release"]

    def answer(method: str, path: str, body: bytes) -> Answer:
        if release == "broken":
            return 500, b"this release is broken\n"
        if path == "/health":
            return 200, b"ok\n"
        # A router that is behind may send here what was meant for the last worker on this port.
        if shard_of(key := path.removeprefix("/keys/"), ctx.size) != ctx.slot:
            return 421, b"not a key of this shard\n"
        if method == "GET":
            return (404, b"no such key\n") if (value := store.get(key)) is None else (200, value)
        try:
            store.put(key, body)
        except Fenced:
            return 503, b"this shard has a newer owner\n"
        return 200, f"stored by release {release} under token {ctx.token}\n".encode()

    serve(ctx, answer)
