"""A client's connections, managed so that one silent broker holds nothing up.

Left alone, kafka-python picks a broker at random and gives it the whole deadline. The code here runs in its
event loop, which is its own and not asyncio's.
"""

import copy
import random
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

from .kafka_failures import as_kafka_error, most_telling
from .kafka_library import (
    CreateTopicsRequest,
    Future,
    KafkaConnectionManager,
    KafkaNetClient,
    MetadataRequest,
    NetworkSelector,
    errors,
)

HEAD_START_MS = 300
"""How long a broker has a question to itself, before the next is asked too."""
_WATCH_SECONDS = 1.0
_PAUSE_SECONDS = 0.1
_NOT_CONTROLLER = errors.NotControllerError.errno

_answered_at: dict[tuple[str, int], float] = {}
"""When each host and port was last the first to answer. All the clients of a process share this."""


def _last_good_first(brokers: Sequence[Any]) -> list[Any]:
    shuffled = random.sample(brokers, len(brokers))  # so that a cluster's nodes don't all ask the same one
    return sorted(shuffled, key=lambda broker: -_answered_at.get((broker.host, broker.port), 0))


class _Race:
    """One question for several brokers in turn. One that is passed over may still win, so a slow link works too."""

    def __init__(self, connections: "Connections", brokers: Sequence[Any], ask: Callable[[Any], Any]) -> None:
        self._connections, self._brokers, self._ask = connections, brokers, ask
        self._won, self._is_over = Future(), False
        self._failures: list[Exception] = []

    async def run(self, deadline: float) -> tuple[Any, Any]:
        """The first broker to answer, and its answer."""
        if not self._brokers:
            raise errors.NodeNotReadyError("no broker is known")
        self._connections.call_soon(self._start_each)
        try:
            return await self._connections.wait_for(self._won, _milliseconds_until(deadline))
        except errors.KafkaTimeoutError as timeout:
            raise most_telling([timeout, *self._failures]) from None
        finally:
            self._is_over = True

    async def _start_each(self) -> None:
        for broker in self._brokers:
            if self._is_over or self._won.is_done:
                return
            with suppress(errors.KafkaTimeoutError):
                await self._connections.wait_for(self._connections.call_soon(self._enter, broker), HEAD_START_MS)

    async def _enter(self, broker: Any) -> None:
        try:
            answer = await self._ask(broker)
        except errors.KafkaError as error:
            self._failures.append(error)
            if len(self._failures) == len(self._brokers):
                self._won.failure(most_telling(self._failures))
        else:
            if not self._won.is_done:
                self._won.success((broker, answer))


class Connections(KafkaConnectionManager):
    def __init__(self, net: Any, **settings: Any) -> None:
        timeout_ms = settings["request_timeout_ms"]
        limits = {
            "socket_connection_setup_timeout_ms": timeout_ms,
            "socket_connection_setup_timeout_max_ms": timeout_ms,
        }
        KafkaConnectionManager.__init__(self, net, **settings, **limits)
        self._last_broker: tuple[str, int] | None = None

    def demote_last_broker(self) -> None:
        """Stop preferring the broker that answered last. If it is cut off, it answers promptly with stale metadata."""
        if self._last_broker:
            _answered_at.pop(self._last_broker, None)

    def send(self, request: Any, node_id: Any = None, request_timeout_ms: int | None = None) -> Any:
        """Returns a future of the answer. A request that any broker can answer goes to several in turn."""
        if node_id is not None and not isinstance(request, MetadataRequest | CreateTopicsRequest):
            return self._watch(node_id, self._send_to(node_id, request, request_timeout_ms))
        brokers = _last_good_first(self.cluster.brokers())
        if isinstance(request, CreateTopicsRequest):
            # With ZooKeeper only this one may create. With KRaft it is one at random, and all of them may.
            brokers.sort(key=lambda broker: broker.node_id != node_id)
        deadline = time.monotonic() + (request_timeout_ms or self.config["request_timeout_ms"]) / 1000
        return self.call_soon(self._ask_any, brokers, request, deadline)

    async def _ask_any(self, brokers: Sequence[Any], request: Any, deadline: float) -> Any:
        async def ask(broker: Any) -> Any:
            # Sending writes a version and a number into the request.
            answer = await self._send_to(broker.node_id, copy.copy(request))
            if isinstance(request, CreateTopicsRequest) and answer.topics[0].error_code == _NOT_CONTROLLER:
                raise errors.NotControllerError
            return answer

        winner, answer = await _Race(self, brokers, ask).run(deadline)
        self._last_broker = winner.host, winner.port
        _answered_at[self._last_broker] = time.monotonic()
        return answer

    def _send_to(self, node_id: Any, request: Any, timeout_ms: int | None = None) -> Any:
        answer = Future()

        def fail(error: Exception) -> None:
            answer.failure(as_kafka_error(error))

        KafkaConnectionManager.send(self, request, node_id, timeout_ms).add_callback(answer.success).add_errback(fail)
        return answer

    def get_connection(self, node_id: Any, timeout_ms: int | None = None) -> Any:
        is_new, is_bootstrap = node_id not in self._conns, self.cluster.is_bootstrap(node_id)
        connection = KafkaConnectionManager.get_connection(
            self, node_id, timeout_ms, refresh_metadata_on_err=not is_bootstrap
        )
        if is_new and not is_bootstrap:
            self._watch(node_id, connection.init_future)
        return connection

    def _watch(self, node_id: Any, awaited: Any) -> Any:
        """While a broker is silent, ask the others about it. Once they have dropped it, stop waiting for it."""

        async def watch() -> None:
            while not awaited.is_done:
                if self.cluster.broker_metadata(node_id) is None and node_id in self._conns:
                    self._conns[node_id].close(errors.KafkaConnectionError(f"broker {node_id} has left the cluster"))
                    return
                self.cluster.request_update()
                await self._net.sleep(_WATCH_SECONDS)

        def stop(_: object) -> None:
            self._net.cancel(watching)

        watching = self._net.call_later(_WATCH_SECONDS, watch)
        return awaited.add_both(stop)

    async def _build_transport(self, node: Any, timeout_at: float) -> Any:
        """The library would wait for ever for a silent broker's part of the TLS handshake."""
        built = Future()

        async def build() -> None:
            try:
                built.success(await KafkaConnectionManager._build_transport(self, node, timeout_at))
            except Exception as error:
                built.failure(error)

        building = self._net.call_soon(build)
        try:
            return await self.wait_for(built, _milliseconds_until(timeout_at))
        finally:
            self._net.cancel(building)

    async def _do_bootstrap(self, deadline: float) -> None:
        """Like the library's own, it goes on until the deadline, since the brokers may be just starting."""
        failures: list[Exception] = [errors.KafkaTimeoutError()]
        while time.monotonic() < deadline and not self.closed:
            try:
                await self._bootstrap_once(deadline)
            except errors.KafkaError as error:
                failures.append(error)
                await self._net.sleep(_PAUSE_SECONDS)
            else:
                return self.cluster.start_refresh_loop()
        raise most_telling(failures)

    async def _bootstrap_once(self, deadline: float) -> None:
        given, request = _last_good_first(self.cluster.bootstrap_brokers()), self.cluster.metadata_request()
        try:
            self.cluster.update_metadata(await self._ask_any(given, request, deadline))
        finally:
            for broker in given:
                self.close(broker.node_id)
        # A producer takes its id from a broker that it is connected to, or else from one at random.
        await self.cluster.refresh_metadata()
        # That counts as a try, after which a new client would wait a tenth of a second to ask for its first topic.
        self.cluster._last_refresh_ms = 0


class Network(KafkaNetClient):
    """What a client is given as its `kafka_client`."""

    def __init__(self, **settings: Any) -> None:
        loop = NetworkSelector(**settings)
        self.connections = Connections(loop, **settings)
        KafkaNetClient.__init__(self, net=loop, manager=self.connections)


def _milliseconds_until(deadline: float) -> float:
    return max(0, deadline - time.monotonic()) * 1000
