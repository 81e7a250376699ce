"""Joining a cluster from inside a program."""

import inspect
import logging
import os
import socket
import threading
from concurrent import futures
from concurrent.futures import Future
from contextlib import ExitStack
from pathlib import Path
from typing import Self, TypedDict, Unpack

from ...client.connection import log_at
from ...client.data_dir import DataDir
from ...client.files import spelling
from ...client.history.index.following import IndexingFollower
from ...errors import Error
from ...log.address import Address, refuse_if_unsafe
from ...log.protocol import Log
from ...reactions.messages import AskedToLeave, Event, ExtendLease, WorkEffect
from ...replica.language.commands import Join
from ...replica.language.schema import record
from ...replica.language.versions import refuse_newer
from ..bookmarker import Bookmarker, check_log
from ..loop import Loop, new_identity
from .owning import Callback, Owner, Ownership

logger = logging.getLogger("peerfold")


class Offer(TypedDict, total=False):
    """As the options of `peerfold node`."""

    name: str
    """By default the host's name, the program's and this process's id."""
    peers: int
    """The most slots that it takes, by default 1."""
    tags: list[str]
    zone: str
    resources: dict[str, int | str]
    address: str
    lease: str
    data_dir: Address
    """Where it keeps its bookmark. By default it keeps none."""


class EmbeddedNode:
    """A node that gets only the slots of tasks whose `embedded` names this `program`.

    `on_gain` is called when it may begin to work on a slot, and `on_give_up` when it must stop. Each slot's calls come
    in order, in a thread of their own.
    """

    def __init__(
        self, log: Address | Log | None, program: str, on_gain: Callback, on_give_up: Callback, **offer: Unpack[Offer]
    ) -> None:
        check_callable(on_gain, on_give_up)
        if inspect.iscoroutinefunction(on_gain) or inspect.iscoroutinefunction(on_give_up):
            raise TypeError("for callbacks that are coroutine functions, use AsyncEmbeddedNode")
        self._log, self._offer = log, _as_join(program, offer)
        self.name = self._offer.node
        self._owner = Owner(on_gain, on_give_up, self._post)
        self._loop: Loop | None = None
        self._is_leaving = False
        self._has_joined_or_ended = threading.Event()
        self._ended: Future[None] = Future()
        """Done once it has left, or with the error that has stopped it."""
        self._ended.set_running_or_notify_cancel()  # so that no waiter can cancel it

    def __enter__(self) -> Self:
        self.start()
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    @property
    def has_started(self) -> bool:
        return self._loop is not None

    def start(self, timeout: float | None = 60) -> None:
        """Returns once it is a member. If a dead node still has its name, that takes a lease."""
        if self.has_started:
            raise Error(f"node {self.name} has been started already; to join again, make a new one")
        with ExitStack() as stack:
            if (log := log_at(self._log, unfreezable=True)) is not self._log:
                stack.callback(log.close)
            loop = self._loop = self._loop_on(log)
            threading.Thread(target=self._serve, args=(loop, stack.pop_all()), daemon=True).start()
        try:
            if self._is_leaving:
                self.leave()
            if not self._has_joined_or_ended.wait(timeout):
                why = loop.state.refusal or f"no answer from {log.address}"
                raise TimeoutError(f"node {self.name} has not joined after {timeout:g} s: {why}")
        except BaseException:
            self.leave()
            raise
        if self._ended.done():
            self._ended.result()

    def _loop_on(self, log: Log) -> Loop:
        refuse_if_unsafe(log)
        folder = DataDir(Path(self._offer.data_dir)) if self._offer.data_dir else None
        if folder:
            folder.create(self.name)
        lineage = check_log(log, folder) if folder else None
        follower = IndexingFollower(log)
        refuse_newer(Join, {"embedded": self._offer.embedded}, follower.catch_up().settings.rules)
        me = new_identity(self._offer, follower)
        bookmarker = Bookmarker(me, folder, lineage) if folder and lineage else None
        return Loop(me, follower, bookmarker, vitals=None)

    def _serve(self, loop: Loop, cleanup: ExitStack) -> None:
        try:
            with cleanup:
                cleanup.callback(loop.close)
                cleanup.callback(loop.spawn(self._owner.keep_time).join)
                cleanup.callback(self._owner.close)
                loop.serve(self._carry_out)
        except Exception as error:
            logger.error("node %s has stopped: %s", self.name, error)
            self._ended.set_exception(error)
        else:
            self._ended.set_result(None)
        self._has_joined_or_ended.set()

    def _carry_out(self, effect: WorkEffect) -> None:
        self._owner.carry_out(effect)
        if isinstance(effect, ExtendLease):
            self._has_joined_or_ended.set()

    def _post(self, event: Event) -> None:
        if self._loop is not None:
            self._loop.post(event)

    def held(self) -> list[Ownership]:
        """The ownerships that it has now, by slot."""
        return self._owner.held()

    def leave(self) -> None:
        """Begin to give up every slot and leave. It does not wait, so a callback or a signal's handler may call it."""
        self._is_leaving = True
        self._post(AskedToLeave())

    def wait(self, timeout: float | None = None) -> None:
        """Wait until it has left. Raises the `LogError` that has stopped it, if any, or `TimeoutError`."""
        if not self.has_started:
            raise Error(f"node {self.name} has not been started; use `with`, or call start")
        if not futures.wait([self._ended], timeout).done:
            raise TimeoutError(f"node {self.name} has not left after {timeout:g} s")
        self._ended.result()

    def close(self) -> None:
        """Leave, and wait for that."""
        self.leave()
        if self.has_started:
            self.wait()


def check_callable(on_gain: object, on_give_up: object) -> None:
    """Without this check, the mistake would show only when a slot first moves."""
    if not (callable(on_gain) and callable(on_give_up)):
        raise TypeError("on_gain and on_give_up must both be functions that take an Ownership")


def _as_join(program: str, offer: Offer) -> Join:
    if unknown := offer.keys() - Offer.__annotations__.keys():
        raise TypeError(f"an embedded node takes no argument {min(unknown)!r}")
    fields: dict[str, object] = {"peers": 1, "address": socket.gethostname(), **offer, "embedded": program}
    fields["node"] = fields.pop("name", None) or f"{socket.gethostname()}-{program}-{os.getpid()}"
    if data_dir := offer.get("data_dir"):
        fields["data_dir"] = str(Path(data_dir).absolute())
    return spelling.read(record(Join), fields)
