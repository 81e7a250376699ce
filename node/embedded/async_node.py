"""Joining a cluster from inside an asyncio program."""

import asyncio
import inspect
from functools import partial
from typing import Self, Unpack

from ...log.address import Address
from ...log.protocol import Log
from .node import EmbeddedNode, Offer, check_callable
from .owning import Callback, Ownership


class AsyncEmbeddedNode:
    """As `EmbeddedNode`, but each call is a task on the event loop that has started it.

    The lease is kept by threads, so it outlasts a loop that is blocked.
    """

    def __init__(
        self, log: Address | Log | None, program: str, on_gain: Callback, on_give_up: Callback, **offer: Unpack[Offer]
    ) -> None:
        check_callable(on_gain, on_give_up)
        self._node = EmbeddedNode(log, program, partial(self._call, on_gain), partial(self._call, on_give_up), **offer)
        self.name = self._node.name
        self._event_loop: asyncio.AbstractEventLoop

    async def __aenter__(self) -> Self:
        await self.start()
        return self

    async def __aexit__(self, *error: object) -> None:
        await self.close()

    def _call(self, callback: Callback, ownership: Ownership) -> None:
        async def call() -> None:
            if inspect.isawaitable(result := callback(ownership)):
                await result

        asyncio.run_coroutine_threadsafe(call(), self._event_loop).result()

    async def start(self, timeout: float | None = 60) -> None:
        """Returns once it is a member."""
        self._event_loop = asyncio.get_running_loop()
        try:
            await asyncio.to_thread(self._node.start, timeout)
        except asyncio.CancelledError:
            self.leave()
            raise

    def held(self) -> list[Ownership]:
        return self._node.held()

    def leave(self) -> None:
        """Begin to give up every slot and leave."""
        self._node.leave()

    async def wait(self) -> None:
        """Wait until it has left. Raises the `LogError` that has stopped it, if any. Cancelling does not stop it."""
        if not self._node.has_started:
            self._node.wait()  # raises the error for a node that has not started
        await asyncio.wrap_future(self._node._ended)  # pyright: ignore[reportPrivateUsage]

    async def close(self) -> None:
        """Leave, and wait for that."""
        self.leave()
        if self._node.has_started:
            await self.wait()
