"""One node process, with its drifting clock, its link to the log, its warden and its workers."""

from collections import deque
from functools import partial

from attrs import define

from ..reactions import messages
from ..reactions.messages import Effect, Event, Fetched, Identity, Level, PortsReserved, Read, WorkerGone, WorkerReady
from ..reactions.preview import mentions_of
from ..reactions.step import initial, step
from ..replica.language.commands import Evict
from ..replica.language.conventions import crash_report
from ..replica.language.entry import encode
from ..replica.reducer import Step, apply
from ..replica.rules import newest_rules
from ..replica.snapshot.decoding import decode_snapshot
from ..replica.snapshot.encoding import encode_snapshot
from ..replica.state import Replica
from ..scheduler.model.machine import Machine
from .referee import PromiseBroken, Referee, Worker
from .world import LEASE, MAX_LAG, World

_MILLION = 1_000_000
_LATENCY = 40


@define
class Link:
    """Until when each fault lasts."""

    mute: int = 0
    deaf: int = 0
    lagging: int = 0
    erratic: int = 0

    def silence(self, until: int) -> None:
        self.mute = max(self.mute, until)

    def cut_off(self, until: int) -> None:
        self.mute, self.deaf = max(self.mute, until), max(self.deaf, until)


class Process:
    def __init__(self, world: World, referee: Referee, machine: Machine, *, from_snapshot: bool = False) -> None:
        self._world, self._referee, self._draw = world, referee, world.draw
        self.name, self.link = machine.name, Link()
        self._me = Identity(machine, f"{self._draw.getrandbits(48):x}", LEASE, rules=newest_rules(), max_lag=MAX_LAG)
        self._rate = _MILLION + self._draw.choice([-10_000, 10_000, self._draw.randint(-10_000, 10_000)])
        self._epoch = self._draw.randrange(10**9)
        self._own_fold: Replica | None = None
        """Only a node that starts from a snapshot folds the log itself. The others share the world's replicas."""
        if from_snapshot:
            self._own_fold = decode_snapshot(encode_snapshot(self._draw.choice(world.steps).replica))
        self._state = initial(self._me, self._own_fold or world.replica, self._clock())
        self._position = self._state.replica.offset + 1
        self.workers: list[Worker] = []
        self.alive, self.frozen_until = True, 0
        self._lease_end = self._wake_time = self._last_landing = 0
        self._reading = False
        self._unfolded: deque[tuple[Step, int]] = deque()
        """Each with the true time at which it was fetched."""
        self._folding = False
        self.stalled_until = self.slow_until = 0
        """Until when its fold stands still, and until when each entry that changes something takes long."""
        world.on_entry.append(lambda _: self._read_soon())
        self._read_soon()
        self.handle()

    def _clock(self) -> int:
        return self._reading_at(self._world.now)

    def _reading_at(self, time: int) -> int:
        return self._epoch + time * self._rate // _MILLION

    def _true_time(self, reading: int) -> int:
        return -((self._epoch - reading) * _MILLION // self._rate)

    def handle(self, *events: Event) -> None:
        world = self._world
        if not self.alive:
            return
        if world.now < self.frozen_until:
            world.at(self.frozen_until, partial(self.handle, *events))
            return
        self._state, effects = step(self._state, self._clock(), *events)
        for effect in effects:
            self._carry_out(effect)
        wake_time = self._true_time(self._state.wake_at)
        if wake_time <= world.now:
            raise PromiseBroken(f"{self.name} would spin: it asks to be woken at once")
        if wake_time != self._wake_time:
            self._wake_time = wake_time
            world.at(wake_time, lambda: self.handle() if self._wake_time == wake_time else None)

    def _carry_out(self, effect: Effect) -> None:
        match effect:
            case messages.Append(Evict()) if self._unfolded and self._world.now - self._unfolded[0][1] > LEASE:
                raise PromiseBroken(f"{self.name} tries to evict another while it is busy folding")
            case messages.Append(command):
                self._send(encode(command))
            case messages.ExtendLease(until):
                self._lease_end = self._true_time(until)
                self._world.at(self._lease_end, self._enforce_lease)
            case messages.ReservePorts(slot, names):
                ports = tuple((name, self._referee.take_port(self._me.process)) for name in names)
                self._soon(PortsReserved(slot, names, ports))
            case messages.FreePorts(ports):
                self._referee.free_ports(self._me.process, ports)
            case messages.PrepareCode(code):
                done = messages.CodeDone(code, messages.Workplace(folder=code, environment=None))
                self._world.at(self._world.now + self._draw.randint(1, LEASE // 5), partial(self.handle, done))
            case messages.StartWorker():
                self._start(effect)
            case messages.StopWorker(slot, token, grace):
                for worker in [each for each in self.workers if (each.slot, each.token) == (slot, token)]:
                    stops_at = self._world.now + self._draw.randint(0, grace)
                    self._world.at(stops_at, partial(self.end, worker, "stops", 0))
            case messages.Say(Level.ERROR, text):
                raise PromiseBroken(f"{self.name} says: {text}")
            case messages.Exit():
                self.alive = False
            case _:
                pass

    def _start(self, order: messages.StartWorker) -> None:
        if order.job.code and order.code != messages.Workplace(folder=order.job.code, environment=None):
            raise PromiseBroken(f"{self.name} starts {order.slot} before it has the code")
        worker = Worker(
            slot=order.slot,
            token=order.token,
            node=self.name,
            process=self._me.process,
            ports=order.location.ports,
            values=order.values,
            item=order.item,
        )
        self.workers.append(worker)
        self._referee.started(worker, self._me.machine.peers)
        self._enforce_lease()
        if order.task.check:
            self._soon(WorkerReady(order.slot, order.token))
        if order.item is not None:
            ends = self._world.now + self._draw.randint(1, self._draw.choice([_LATENCY, LEASE, 2 * LEASE]))
            self._world.at(ends, partial(self._finish_item, worker))

    def _finish_item(self, worker: Worker) -> None:
        if worker in self.workers:
            self._referee.succeeded(worker)
            self.end(worker, "succeeds", 0)

    def _soon(self, event: Event) -> None:
        self._world.at(self._world.now + self._draw.randint(1, _LATENCY), partial(self.handle, event))

    # The warden. It kills at the last moment that the promise allows, whatever has become of the node.

    def _enforce_lease(self) -> None:
        if self._world.now >= self._lease_end and self.workers:
            self._referee.lease_ended(self.name)
            self.lose_workers("is killed as the lease ends")

    def crash(self, reporting_takes: int) -> None:
        """The node's process dies. Its warden stops the workers, and then tells the log."""
        world, was_alive, self.alive = self._world, self.alive, False
        deaths = [world.now + self._draw.randint(0, LEASE // 2) for _ in self.workers]
        for worker, time in zip(self.workers, deaths, strict=True):
            world.at(time, partial(self.end, worker, "is stopped by the warden", None))
        if was_alive:
            world.disturb(reported := max(deaths, default=world.now) + reporting_takes)
            world.at(reported, self.report_crash)

    def report_crash(self) -> None:
        self._send(crash_report(self.name, self._me.process))

    def lose_workers(self, how: str) -> None:
        for worker in list(self.workers):
            self.end(worker, how, None)

    def end(self, worker: Worker, how: str, status: int | None) -> None:
        if worker in self.workers:
            self.workers.remove(worker)
            self._referee.died(worker, how)
            self._soon(WorkerGone(worker.slot, worker.token, status))

    # The link.

    def _send(self, data: bytes) -> None:
        world, draw = self._world, self._draw
        if world.now < self.link.mute:
            return
        if world.now >= self.link.erratic:
            self._last_landing = max(self._last_landing, world.now + draw.randint(1, _LATENCY))
            world.at(self._last_landing, partial(world.land, data))
            return
        # Lost, or late and out of order, or both late and repeated.
        for _ in range(draw.choice([0, 1, 1, 2])):
            landing = world.now + draw.randint(1, draw.choice([_LATENCY, LEASE // 2, 2 * LEASE]))
            world.disturb(landing)
            world.at(landing, partial(world.land, data))

    def _read_soon(self) -> None:
        if self.alive and not self._reading:
            self._reading, world = True, self._world
            lagging = world.now < self.link.lagging
            arrival = world.now + self._draw.randint(1, LEASE if lagging else _LATENCY)
            if lagging:
                world.disturb(arrival)
            world.at(arrival, partial(self._read, len(world.steps) if lagging else None))

    def _read(self, end: int | None) -> None:
        world = self._world
        if world.now < (blocked := max(self.link.deaf, self.frozen_until, world.down_until)):
            world.at(blocked, partial(self._read, end))
            return
        steps = world.steps[self._position : end]
        self._position += len(steps)
        self._reading = False
        if mentions := mentions_of(self._me, (each.entry for each in steps)):
            self.handle(Fetched(mentions))
        self._unfolded += ((each, world.now) for each in steps)
        if not self._folding:
            self._fold()
        if self._position < len(world.steps):
            self._read_soon()

    # The fold.

    def _fold(self, *, has_waited: bool = False) -> None:
        """Fold on until an entry takes time. With `has_waited`, the first has taken its time already."""
        world, steps, fetched = self._world, list[Step](), 0
        while self.alive and self._unfolded:
            shared, done = self._unfolded[0][0], max(self.stalled_until, self.frozen_until)
            if shared.changes and world.now < self.slow_until and not has_waited:
                done = max(done, min(self.slow_until, world.now + self._draw.randint(1, LEASE)))
            if done > world.now:
                world.at(done, partial(self._fold, has_waited=True))
                break
            has_waited, (_, fetched) = False, self._unfolded.popleft()
            steps.append(shared if self._own_fold is None else apply(self._own_fold, shared.entry))
            self._own_fold = self._own_fold and steps[-1].replica
        self._folding = bool(self._unfolded)
        if steps:
            self.handle(Read(steps, self._reading_at(fetched), has_more=self._folding))
