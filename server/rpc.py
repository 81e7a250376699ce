"""The gRPC service of `peerfold.proto`."""

from __future__ import annotations

import os
import socket
import subprocess
import sys
import threading
from collections.abc import Callable, Generator, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from functools import cache
from itertools import takewhile
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import grpc
from google.protobuf import descriptor_pb2, message_factory

from ..client.client import Client, connect
from ..client.endpoints import endpoints_of, follow_endpoints
from ..client.errors import CommandRejected, NeedsArchive, UnknownJob
from ..client.files.json_syntax import parse_json
from ..client.files.specs import read_job
from ..client.follower import Follower
from ..client.history.moment import Moment, Past
from ..client.lookup import find_job
from ..client.submission import Submission
from ..log.address import Address, open_log
from ..log.protocol import LogError, OutcomeUnknown
from ..replica.language.schema import Invalid, table_of
from ..replica.state import Replica
from ..replica.views.events import Filter, tell_step
from .access import Endpoint, admits, check_token

PROTO = Path(__file__).with_name("peerfold.proto")
_WATCHERS, _THREADS = 24, 32
"""Each watcher has a thread, so some are kept for the other calls."""
_CODES: dict[type[Exception], grpc.StatusCode] = {
    Invalid: grpc.StatusCode.INVALID_ARGUMENT,
    UnknownJob: grpc.StatusCode.NOT_FOUND,
    CommandRejected: grpc.StatusCode.FAILED_PRECONDITION,
    NeedsArchive: grpc.StatusCode.OUT_OF_RANGE,
    OutcomeUnknown: grpc.StatusCode.UNKNOWN,
    LogError: grpc.StatusCode.UNAVAILABLE,
}


@cache
def _messages() -> dict[str, Any]:
    """Compiled on first use, so that no generated code can fall behind the file or the protobuf library."""
    with TemporaryDirectory() as folder:
        compiled = Path(folder, "descriptors")
        protoc = [sys.executable, "-P", "-m", "grpc_tools.protoc"]
        subprocess.run([*protoc, "-I.", f"--descriptor_set_out={compiled}", PROTO.name], check=True, cwd=PROTO.parent)
        files = descriptor_pb2.FileDescriptorSet.FromString(compiled.read_bytes()).file
    return {name.rpartition(".")[2]: kind for name, kind in message_factory.GetMessages(list(files)).items()}


class GrpcServer:
    """Listens on `[tcp://][HOST:]PORT` or `unix://PATH` from the moment that it is made, in threads of its own."""

    def __init__(self, log: Address, listen: str = "tcp://127.0.0.1:7071", *, token: str | None = None) -> None:
        scheme, _, where = listen.partition("://") if "://" in listen else ("tcp", "", listen)
        if scheme not in ("tcp", "unix") or not where:
            raise Invalid(f"{listen!r} is not of the form tcp://HOST:PORT or unix://PATH")
        endpoint = Endpoint.parse(where) if scheme == "tcp" else None
        check_token(token, endpoint)
        self._service = _Service(connect(log), token)
        # Without the option, two servers could share a port, and each get half of the calls.
        self._server = grpc.server(
            ThreadPoolExecutor(_THREADS), [self._service.handler()], options=[("grpc.so_reuseport", 0)]
        )
        try:
            self.address = self._bind(endpoint) if endpoint else self._bind_file(Path(where).absolute())
            """Where it listens. If it asked for port 0, this has the port that it got."""
        except (RuntimeError, OSError) as error:
            self._service.close()
            why = error if isinstance(error, OSError) else "the address is in use, or can't be had here"
            raise OSError(f"cannot listen on {listen}: {why}") from None
        self._server.start()

    def _bind(self, endpoint: Endpoint) -> str:
        return f"tcp://{endpoint._replace(port=self._server.add_insecure_port(str(endpoint)))}"

    def _bind_file(self, path: Path) -> str:
        with socket.socket(socket.AF_UNIX) as probe:
            if probe.connect_ex(os.fspath(path)) == 0:  # gRPC would take the file from under its server
                raise OSError("another server is there")
        self._server.add_insecure_port(f"unix:{path}")
        path.chmod(0o600)
        return f"unix://{path}"

    def __enter__(self) -> GrpcServer:
        return self

    def __exit__(self, *error: object) -> None:
        self.stop()

    def wait(self, timeout: float | None = None) -> bool:
        """Returns whether it has stopped."""
        return not self._server.wait_for_termination(timeout)

    def stop(self, grace: float = 20.0) -> None:
        """Take no new call, end the streams, and give the other calls this long to finish."""
        self._service.stopping.set()
        stopped = self._server.stop(grace)
        while not stopped.wait(0.2):
            pass  # waking lets a signal be handled, whichever thread has taken it
        self._service.close()

    def abort(self) -> None:
        """Cancel every call now. A command that was under way may still take effect."""
        self._server.stop(None).wait()
        self._service.stopping.set()
        threading.Thread(target=self._service.close, daemon=True).start()


class _Service:
    def __init__(self, client: Client, token: str | None) -> None:
        self._client, self._token, self._types = client, token, _messages()
        self._client_lock, self._watchers = threading.Lock(), threading.Semaphore(_WATCHERS)
        self.stopping = threading.Event()

    def close(self) -> None:
        with self._client_lock:
            self._client.close()

    def handler(self) -> grpc.GenericRpcHandler:
        def method(kind: Any, name: str, behaviour: Any, request: str, reply: str) -> tuple[str, Any]:
            return name, kind(behaviour, self._types[request].FromString, self._types[reply].SerializeToString)

        unary, stream = grpc.unary_unary_rpc_method_handler, grpc.unary_stream_rpc_method_handler
        methods = [
            method(unary, "Submit", self.submit, "SubmitRequest", "Job"),
            method(unary, "Kill", self.kill, "KillRequest", "Job"),
            method(unary, "Status", self.status, "StatusRequest", "Cluster"),
            method(stream, "Watch", self.watch, "WatchRequest", "Event"),
            method(unary, "Endpoints", self.endpoints, "EndpointsRequest", "EndpointList"),
            method(stream, "WatchEndpoints", self.watch_endpoints, "EndpointsRequest", "EndpointList"),
        ]
        return grpc.method_handlers_generic_handler("peerfold.v1.Peerfold", dict(methods))

    @contextmanager
    def _call(self, context: grpc.ServicerContext) -> Generator[None]:
        """Check the caller's token, and turn the errors of the call into status codes."""
        given = str(dict(context.invocation_metadata()).get("authorization", "")).removeprefix("Bearer ")
        if not admits(self._token, given):
            context.abort(
                grpc.StatusCode.UNAUTHENTICATED, "give the token in the metadata, as authorization: Bearer TOKEN"
            )
        try:
            yield
        except tuple(_CODES) as error:
            context.abort(next(code for kind, code in _CODES.items() if isinstance(error, kind)), str(error))

    def submit(self, request: Any, context: grpc.ServicerContext) -> Any:
        with self._call(context), self._client_lock:
            try:
                job = parse_json(request.job_json)
            except (ValueError, RecursionError) as error:
                raise Invalid(f"job_json is not valid JSON: {error}") from None
            self._client.reason = request.reason
            if_version = request.if_version if request.HasField("if_version") else None
            # A caller may name code by its hash, and never a folder of this machine.
            return self._job(self._client.submit(Submission(read_job(table_of(job))), if_version=if_version))

    def kill(self, request: Any, context: grpc.ServicerContext) -> Any:
        with self._call(context), self._client_lock:
            self._client.reason = request.reason
            return self._job(self._client.kill(request.job))

    def status(self, request: Any, context: grpc.ServicerContext) -> Any:
        with self._call(context):
            replica = self._replica()
            view = replica.to_dict()
            jobs = [find_job(replica, request.job)] if request.job else replica.jobs.values()
            return self._types["Cluster"](
                **_part(view, "offset", "time", "digest", "at_rest"),
                nodes=[
                    {"name": name, **_part(node, "state", "peers", "idle", "zone", "tags")}
                    for name, node in view["nodes"].items()
                ],
                jobs=[self._job({"id": job.spec.id, **view["jobs"][job.spec.id]}) for job in jobs],
            )

    def watch(self, request: Any, context: grpc.ServicerContext) -> Iterator[Any]:
        with self._call(context):
            if request.since < 0:
                raise Invalid("since is an offset, and so not negative")
            since = request.since if request.HasField("since") else self._replica().offset + 1
            with self._watching(context) as goes_on, Past(self._client.address) as past:
                context.send_initial_metadata(())  # tells the client that it will miss nothing from here on
                wanted = Filter(job=request.job or None, node=request.node or None)
                for step in takewhile(lambda _: goes_on(), past.follow(Moment(since), goes_on)):
                    if found := tell_step(step, wanted):
                        yield self._types["Event"](**found)

    def endpoints(self, request: Any, context: grpc.ServicerContext) -> Any:
        with self._call(context):
            return self._types["EndpointList"](**endpoints_of(self._replica(), request.job, request.task or None))

    def watch_endpoints(self, request: Any, context: grpc.ServicerContext) -> Iterator[Any]:
        with self._call(context), self._watching(context) as goes_on, closing(open_log(self._client.address)) as log:
            for found in follow_endpoints(Follower(log, self._replica()), request.job, request.task or None, goes_on):
                yield self._types["EndpointList"](**found)

    def _replica(self) -> Replica:
        with self._client_lock:
            return self._client.replica()

    @contextmanager
    def _watching(self, context: grpc.ServicerContext) -> Generator[Callable[[], bool]]:
        """Takes one of the watchers' places, and gives the test of whether to go on."""
        if not self._watchers.acquire(blocking=False):
            context.abort(grpc.StatusCode.RESOURCE_EXHAUSTED, f"this server has {_WATCHERS} watchers already")
        try:
            yield lambda: context.is_active() and not self.stopping.is_set()
        finally:
            self._watchers.release()

    def _job(self, job: dict[str, Any]) -> Any:
        slots = [
            {"task": task, **_part(each, "slot", "peer")} for task, given in job["tasks"].items() for each in given
        ]
        counts = "total", "succeeded", "running", "waiting", "failed", "failed_items"
        arrays = [{"task": task, **_part(items, *counts)} for task, items in job["items"].items()]
        return self._types["Job"](
            **_part(job, "id", "state", "reason", "queue", "revision", "unavailable"), slots=slots, arrays=arrays
        )


def _part(table: dict[str, Any], *keys: str) -> dict[str, Any]:
    return {key: table[key] for key in keys}
