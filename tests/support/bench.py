"""A stream's workers as threads of the test, with real sockets, and a node made of the real reducer and wiring."""

import socket
import threading
from contextlib import suppress
from functools import partial
from types import SimpleNamespace

from attrs import evolve

from peerfold.node.messaging.context import StreamContext
from peerfold.node.switchboard import Switchboard
from peerfold.reactions.messages import Identity, Wire
from peerfold.reactions.streams import Graph
from peerfold.replica.language.entry import encode
from peerfold.replica.slot import Slot
from peerfold.scheduler.model.machine import Machine

from .cluster import wait_until
from .scenario import Scenario


def stage(function, peers=1, after=None, **fields):
    after = [each.__name__ for each in after or ()]
    return function, {"name": function.__name__, "function": "in:thread", "peers": peers, "after": after, **fields}


class Bench:
    def __init__(self, *stages, address=None, reroute=lambda listen: listen.port, **fields):
        """`reroute` gives the port to publish for a worker that listens."""
        self.log, self.contexts, self.errors, self.requests = Scenario(), {}, [], []
        self._lock, self._reroute, self._epoch = threading.Lock(), reroute, None
        self.log.join("n1", 64, process="p")
        self.log.submit("job", *(task for _, task in stages), **{"checkpoint_interval": "20ms", **fields})
        me = Identity(Machine("n1", 64), "p", 1000, 1, address, bool(address))
        self._switchboard = Switchboard(me, self._append)
        threading.Thread(target=self._switchboard.run, daemon=True).start()
        self._tasks = {
            Slot("job", task["name"], slot): function for function, task in stages for slot in range(task["peers"])
        }
        slots = [{"job": "job", "task": slot.task, "slot": slot.number} for slot in self._tasks]
        self._token = self.log.do("claim", node="n1", process="p", slots=slots).replica.offset

    def __enter__(self):
        for slot, function in self._tasks.items():
            order = SimpleNamespace(slot=slot, token=self._token, job=self.job.spec)
            names = {"JOB": "job", "TASK": slot.task, "SLOT": slot.number, "TOKEN": self._token, "NODE": "n1"}
            names["SIZE"] = sum(other.task == slot.task for other in self._tasks)
            environment = {f"PEERFOLD_{name}": str(value) for name, value in names.items()}
            context = self.contexts[slot[1:]] = StreamContext(environment | self._switchboard.admit(order))
            threading.Thread(target=self._run, args=(context, function), daemon=True).start()
        return self

    def __exit__(self, *error):
        for context in self.contexts.values():
            context.stop()

    def _run(self, context, function):
        try:
            context.run(partial(function, context))
        except Exception as error:
            self.errors.append(error)

    @property
    def job(self):
        return self.log.replica.jobs["job"]

    def _append(self, asked):
        command = asked.command
        with self._lock:
            command = evolve(command, port=self._reroute(command)) if command.name == "listen" else command
            if not self.log.append(encode(command)).rejected:
                self.requests.append(command)
            if (job := self.job).epoch != self._epoch and job.state == "running":
                self._epoch, graph = job.epoch, Graph(self.log.replica, job, job.flow)
                for slot in job.flow.endpoints:
                    task = job.spec.tasks[job.spec.task_index(slot.task)]
                    self._switchboard.tell(Wire(slot, self._token, graph.wiring(slot, task)))

    def asked(self, name):
        return [request for request in self.requests if request.name == name]

    def rewind(self):
        self.contexts[next(iter(self.contexts))]._messenger.ask(
            {"command": "rewind", "epoch": self._epoch, "why": "test"}
        )

    def wait_for_the_end(self):
        wait_until(lambda: self.errors or self.job.state != "running", "the job has ended")
        assert (self.errors, self.job.state) == ([], "completed")


class Tap:
    """A TCP proxy on loopback that shows what passes, and can lose it."""

    def __init__(self, target):
        self.seen, self.losing, self.lost, self._open = bytearray(), False, 0, []
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.port = self._listener.getsockname()[1]
        threading.Thread(target=self._accept, args=(target,), daemon=True).start()

    def _accept(self, target):
        while True:
            client, server = self._listener.accept()[0], socket.create_connection(("127.0.0.1", target))
            self._open += [client, server]
            for direction in (client, server), (server, client):
                threading.Thread(target=self._pump, args=direction, daemon=True).start()

    def _pump(self, source, sink):
        with suppress(OSError):
            while data := source.recv(1 << 16):
                self.seen += data
                if self.losing:
                    self.lost += len(data)
                else:
                    sink.sendall(data)
        with suppress(OSError):
            sink.shutdown(socket.SHUT_RDWR)

    def hang_up(self):
        ends, self._open = self._open, []
        for each in ends:
            with suppress(OSError):
                each.shutdown(socket.SHUT_RDWR)
        self.losing = False
