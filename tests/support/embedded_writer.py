"""A program that owns shards itself, and writes to a store that fences: `LOG NAME PORT plain|asyncio`."""

import asyncio
import json
import signal
import socket
import sys
import threading
import time

import peerfold

log, name, port, form = sys.argv[1:]
offer = {"name": name, "peers": 6}


def tell(what, owned, time):
    with socket.create_connection(("127.0.0.1", int(port))) as store:
        store.sendall(json.dumps([what, name, owned.slot, owned.token, time]).encode() + b"\n")
        store.recv(1)


def write_once(owned):
    asked_at = time.monotonic()
    if owned.is_held():
        tell("write", owned, asked_at)


def plain():
    def write(owned):
        """It heeds only `is_held`, so nothing else can be what stops it."""
        while True:
            write_once(owned)
            time.sleep(0.02)

    def gain(owned):
        tell("gain", owned, time.monotonic())
        threading.Thread(target=write, args=[owned], daemon=True).start()

    with peerfold.EmbeddedNode(log, "writer", gain, lambda owned: tell("give up", owned, 0), **offer) as node:
        signal.signal(signal.SIGTERM, lambda *_: node.leave())
        node.wait()


async def with_asyncio():
    writers = []

    async def write(owned):
        while True:
            write_once(owned)
            await asyncio.sleep(0.02)

    async def gain(owned):
        tell("gain", owned, time.monotonic())
        writers.append(asyncio.create_task(write(owned)))

    async def give_up(owned):
        tell("give up", owned, 0)

    async with peerfold.AsyncEmbeddedNode(log, "writer", gain, give_up, **offer) as node:
        asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, node.leave)
        await node.wait()


plain() if form == "plain" else asyncio.run(with_asyncio())
