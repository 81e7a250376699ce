"""Both ends of one hop: as the tasks of a stream, and as bare pyzmq with msgpack. The receiver writes its result."""

import json
import sys
import time
from collections.abc import Iterable, Iterator
from itertools import repeat
from pathlib import Path

import msgpack
import zmq

import peerfold
from peerfold.node.messaging.frames import BATCH_BYTES

MESSAGES = {"record": {"word": "scheduler", "line": 123_456, "column": 7}, "number": 123_456}


def _report(path: str, result: object) -> None:
    Path(path).write_text(json.dumps(result))


def _rate(values: Iterator[object]) -> float:
    next(values)
    started, count = time.perf_counter(), 0
    for _ in values:
        count += 1
    return count / (time.perf_counter() - started)


def send_many(ctx: peerfold.Context) -> None:
    for value in repeat(MESSAGES[ctx.params["message"]], ctx.params["count"]):
        ctx.send(value)


def receive_many(ctx: peerfold.Context) -> None:
    _report(ctx.params["result"], _rate(ctx.messages()))


def send_lone(ctx: peerfold.Context) -> None:
    for _ in range(ctx.params["count"]):
        time.sleep(0.02)
        ctx.send(time.monotonic())


def receive_lone(ctx: peerfold.Context) -> None:
    _report(ctx.params["result"], [time.monotonic() - sent for sent in ctx.messages()])


def bare_sender(port: str, message: str, count: str) -> None:
    with zmq.Context() as context, context.socket(zmq.PUSH) as socket:
        socket.connect(f"tcp://127.0.0.1:{port}")
        size, batch = BATCH_BYTES // len(msgpack.packb(MESSAGES[message])), []
        for value in repeat(MESSAGES[message], int(count)):
            batch.append(value)
            if len(batch) >= size:
                socket.send(msgpack.packb(batch))
                batch = []
        socket.send(msgpack.packb(batch))
        socket.send(b"")


def bare_receiver(result: str) -> None:
    def values() -> Iterable[object]:
        while frame := socket.recv():
            yield from msgpack.unpackb(frame)

    with zmq.Context() as context, context.socket(zmq.PULL) as socket:
        print(socket.bind_to_random_port("tcp://127.0.0.1"), flush=True)
        _report(result, _rate(iter(values())))


if __name__ == "__main__":
    globals()[sys.argv[1]](*sys.argv[2:])
