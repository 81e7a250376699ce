"""One run: a cluster, a plan of faults drawn from the seed, and then calm."""

from collections import Counter
from collections.abc import Callable, Sequence
from functools import partial

from attrs import frozen

from ..reactions.messages import AskedToLeave
from ..replica.language.entry import pack
from ..replica.slot import Slot
from ..replica.state import JobState
from ..scheduler.model import Machine
from .process import Process
from .referee import PromiseBroken, Referee
from .world import LEASE, MAX_LAG, World

_YEAR = 365 * 86_400_000
_GRACE = LEASE // 5
_LEASES_FOR_A_ROLLOUT = 4


@frozen
class Result:
    seed: int
    broken: str | None
    """The promise that did not hold, if any."""
    story: list[str]
    faults: Counter[str]
    entries: int
    starts: int
    evictions: int
    digest: str


def simulate(seed: int, kinds: Sequence[str] = ()) -> Result:
    """With faults of these kinds. By default the seed chooses them."""
    run, broken = _Run(seed), None
    try:
        run.play(kinds)
    except PromiseBroken as error:
        broken = str(error)
    world, referee = run.world, run.referee
    return Result(
        seed, broken, world.story, run.faults, len(world.steps), referee.starts, referee.evictions, world.replica.digest
    )


class _Run:
    def __init__(self, seed: int) -> None:
        self.world = World(seed)
        self.draw, self.referee = self.world.draw, Referee(self.world)
        self.faults = Counter[str]()
        self.world.land(pack({"command": "configure", "rules": 1}))
        self.peers = self.draw.randint(2, 3)
        names = [f"n{i}" for i in range(1, self.draw.randint(3, 4) + 1)]
        self.nodes = {name: Process(self.world, self.referee, Machine(name, self.peers)) for name in names}
        # They fit with one node gone, which is how many may stay dead.
        self.shards = {"a": self.draw.randint(1, (len(names) - 1) * self.peers - 1), "b": 1}
        self.may_stay_dead = True
        self.calm_log_from = self.calm_folds_from = 0

    def play(self, kinds: Sequence[str]) -> None:
        world, draw = self.world, self.draw
        for job, shards in self.shards.items():
            world.at(draw.randrange(LEASE // 4), partial(self._submit, job, {"peers": shards}))
        # Each run draws its own mix, so that some have one kind of fault again and again.
        kinds = kinds or draw.sample(list(FAULTS), draw.choice([1, 2, 4, len(FAULTS)]))
        for _ in range(draw.randint(2, 8)):
            world.disturb(time := draw.randint(LEASE // 10, 3 * LEASE))
            world.at(time, partial(self._inflict, draw.choice(kinds)))
        world.run_until(lambda: world.disturbed_until + 2 * LEASE)
        for _ in range(_LEASES_FOR_A_ROLLOUT):
            if world.replica.operations.is_busy:
                world.run_until(lambda end=world.now + LEASE: end)
        self.referee.check_all_done()
        self.referee.check_all_run(
            {Slot(job, "t", slot) for job, shards in self.shards.items() for slot in range(shards)}
        )

    def _inflict(self, kind: str) -> None:
        self.faults[kind] += 1
        FAULTS[kind](self)

    def _victim(self, what: str) -> tuple[Process, int]:
        """A node, and when its trouble ends."""
        node, until = self.nodes[self.draw.choice(sorted(self.nodes))], self._some_time()
        self.referee.troubled.add(node.name)
        self.world.tell(f"FAULT {node.name} {what.format(until=f'until {until / 1000:.3f}')}")
        return node, until

    def _some_time(self) -> int:
        """Often about a lease from now, where the protocol is closest to failing."""
        shortest, longest = self.draw.choice([(1, LEASE // 2), (LEASE // 2, 3 * LEASE // 2), (LEASE, 3 * LEASE)])
        self.world.disturb(until := self.world.now + self.draw.randint(shortest, longest))
        return until

    def _operate(self, delay: int, *commands: dict[str, object]) -> None:
        """An operator keeps trying until the log is back."""
        world = self.world

        def attempt() -> None:
            world.disturb(max(world.now, world.down_until))
            if world.now < world.down_until:
                world.at(world.down_until, attempt)
            else:
                for command in commands:
                    world.land(pack(command))

        world.disturb(world.now + delay)
        world.at(world.now + delay, attempt)

    def _submit(self, job: str, size: dict[str, object]) -> None:
        self._operate(0, _submission(job, size))

    # The faults.

    def mute(self) -> None:
        node, until = self._victim("cannot append {until}")
        node.link.silence(until)

    def deafen(self) -> None:
        node, until = self._victim("cannot read {until}")
        node.link.deaf = max(node.link.deaf, until)

    def cut_off(self) -> None:
        node, until = self._victim("is cut off {until}")
        node.link.cut_off(until)

    def lag(self) -> None:
        node, until = self._victim("reads late {until}")
        node.link.lagging = until

    def garble(self) -> None:
        node, until = self._victim("has its appends lost, delayed and repeated {until}")
        node.link.erratic = until

    def fade(self) -> None:
        """Its last heartbeat is read back long after it was sent."""
        node, until = self._victim("reads late, and soon cannot append {until}")
        node.link.lagging = until
        self.world.disturb(until + LEASE)
        self.world.at(self.world.now + LEASE // 5, lambda: node.link.silence(until + LEASE))

    def storm(self) -> None:
        """One node is evicted and comes back, while the others' evictions of it are still on their way."""
        node, _ = self._victim("cannot append for over a lease, and the others' appends are delayed")
        self.world.disturb(until := self.world.now + 3 * LEASE)
        node.link.silence(self.world.now + 3 * LEASE // 2)
        node.link.lagging = until
        for other in self.nodes.values():
            if other is not node and self.draw.random() < 0.5:
                self.referee.troubled.add(other.name)
                other.link.erratic = self.world.now + 3 * LEASE // 2

    def freeze(self) -> None:
        node, until = self._victim("is frozen {until}")
        node.frozen_until = max(node.frozen_until, until)

    def kill(self) -> None:
        node, until = self._victim("is killed, and the log is not told")
        node.alive = False
        self._restart(node, until)

    def crash_node(self) -> None:
        """Its warden's report may be so late that a successor has joined."""
        node, until = self._victim("crashes, and its warden reports that")
        node.crash(reporting_takes=self.draw.choice([0, self.draw.randint(0, 3 * LEASE)]))
        self._restart(node, until)

    def costly_entry(self) -> None:
        """All nodes, or some, fold nothing for up to one and a half leases. That must cost none of them a worker."""
        world = self.world
        if world.now < self.calm_folds_from:
            return
        world.disturb(until := world.now + self.draw.randint(LEASE // 2, 3 * LEASE // 2))
        names = sorted(self.draw.sample(sorted(self.nodes), self.draw.choice([1, 2, len(self.nodes)])))
        world.tell(f"FAULT an entry keeps {', '.join(names)} folding until {until / 1000:.3f}")
        for name in names:
            self.nodes[name].stalled_until = max(self.nodes[name].stalled_until, until)
        self.calm_folds_from = until + LEASE // 2

    def costly_join(self) -> None:
        """A new node takes longer than a lease to fold its own join, and must not be evicted for that."""
        world, name = self.world, f"n{len(self.nodes) + 1}"
        if world.now < max(self.calm_folds_from, self.calm_log_from):
            return
        world.disturb(until := world.now + self.draw.randint(LEASE, 3 * LEASE // 2))
        world.tell(f"FAULT {name} joins, and is folding that until {until / 1000:.3f}")
        self.nodes[name] = Process(world, self.referee, Machine(name, self.peers))
        self.nodes[name].stalled_until, self.calm_folds_from = until, until + LEASE // 2

    def fold_slowly(self) -> None:
        node, until = self._victim("folds slowly {until}")
        node.slow_until = max(node.slow_until, until)

    def fall_behind(self) -> None:
        node, _ = self._victim("folds nothing for longer than it may lag")
        # Entries that it fetched before were fetched no later, and a beat that it sends meanwhile earns one lease.
        gave_up = self.world.now + (MAX_LAG + LEASE) * 11 // 10
        self.world.disturb(until := gave_up + self.draw.randint(0, LEASE))
        node.stalled_until = max(node.stalled_until, until)
        self.world.at(gave_up, lambda: self.nodes[node.name] is node and self.referee.check_gave_up(node.name))

    def evict_unawares(self) -> None:
        """A node claims a slot, is evicted before it has folded that, and then appends and folds again, slowly."""
        world, (node, _) = self.world, self._victim("cannot append for over a lease while it folds slowly")
        world.disturb(node_is_well := world.now + 3 * LEASE)
        node.slow_until = max(node.slow_until, node_is_well)
        for worker in list(node.workers):
            node.end(worker, "crashes", 1)
        muted = world.now + self.draw.randint(0, LEASE)
        world.at(muted, lambda: node.link.silence(muted + 6 * LEASE // 5))

    def terminate(self) -> None:
        node, until = self._victim("is asked to leave")
        node.handle(AskedToLeave())
        self.world.disturb(max(self.world.now, node.frozen_until) + _GRACE + LEASE // 2)
        self._restart(node, until)

    def _restart(self, node: Process, time: int) -> None:
        def restart() -> None:
            if self.nodes[node.name] is node:
                self.world.tell(f"{node.name} starts again from a snapshot")
                machine = Machine(node.name, self.peers)
                self.nodes[node.name] = Process(self.world, self.referee, machine, from_snapshot=True)

        if self.may_stay_dead and self.draw.random() < 0.5:
            self.may_stay_dead = False
        else:
            self.world.at(time, restart)

    def kill_warden(self) -> None:
        self._victim("loses its warden")[0].lose_workers("dies with the warden")

    def crash(self) -> None:
        for node in self.nodes.values():
            for worker in node.workers[: self.draw.randint(0, 1)]:
                node.end(worker, "crashes", 1)

    def outage(self) -> None:
        """The log is down for all. After a long outage, nodes take up to half a lease to reconnect."""
        world = self.world
        if world.now < self.calm_log_from:
            return
        world.down_until, self.referee.had_outage = self._some_time(), True
        world.tell(f"FAULT the log is down until {world.down_until / 1000:.3f}")
        slowest = LEASE // 2 if world.down_until - world.now >= LEASE else LEASE // 5
        for node in self.nodes.values():
            world.disturb(back := world.down_until + self.draw.randint(0, slowest))
            node.link.cut_off(back)
        self.calm_log_from = world.down_until + LEASE

    def leap(self) -> None:
        years = self.draw.choice([-40, -1, 1, 40])
        self.world.tell(f"FAULT the log's clock leaps {years} years")
        self.world.clock_error += years * _YEAR

    def resubmit(self) -> None:
        self.world.tell("FAULT job a is killed and submitted again")
        self._operate(0, {"command": "kill", "job": "a"})
        self._operate(self.draw.choice([0, 50, _GRACE]), _submission("a", {"peers": self.shards["a"]}))

    def deploy(self) -> None:
        self.world.tell("FAULT job a is updated")
        self._operate(0, _submission("a", {"peers": self.shards["a"], "env": {"BUILD": str(self.world.now)}}))

    def drain(self) -> None:
        node, until = self.draw.choice(sorted(self.nodes)), self._some_time()
        self.world.tell(f"FAULT {node} is drained until {until / 1000:.3f}, and then the cluster is rebalanced")
        self._operate(0, {"command": "drain", "node": node})
        self._operate(until - self.world.now, {"command": "uncordon", "node": node}, {"command": "rebalance"})

    def bounce(self) -> None:
        """Moves b's slot from A to B, back to A, and on to C, by pinning other jobs where it is not to be."""
        replica = self.world.replica
        job = replica.jobs.get("b")
        if job is None or job.state is not JobState.RUNNING:
            return
        first = replica.schedule.peers_of("b", 0)[0].node
        second, third = self.draw.sample(sorted(self.nodes.keys() - {first}), 2)
        self.world.tell(f"FAULT b/t/0 is pushed from {first} to {second} to {first} to {third}")
        pause = self.draw.choice([10, 100, _GRACE // 2])
        kills: list[dict[str, object]] = [{"command": "kill", "job": f"pin-{name}"} for name in self.nodes]
        self._operate(0, {"command": "kill", "job": "a"})
        for turn, target in enumerate([second, first, third]):
            pins = [
                _submission(f"pin-{name}", {"peers": self.peers, "node": name}) for name in self.nodes if name != target
            ]
            self._operate(turn * pause, *kills, *pins)
        self._operate(3 * pause, *kills, _submission("a", {"peers": self.shards["a"]}))


def _submission(job: str, size: dict[str, object]) -> dict[str, object]:
    tasks = [{"name": "t", "command": ["true"], **size}]
    times = {"grace": f"{_GRACE}ms", "restart_delay": "10ms", "ready_after": "200ms"}
    return {"command": "submit", "job": {"id": job, "tasks": tasks, **times}}


FAULTS: dict[str, Callable[[_Run], None]] = {
    fault.__name__: fault
    for fault in (
        _Run.mute,
        _Run.deafen,
        _Run.cut_off,
        _Run.lag,
        _Run.garble,
        _Run.fade,
        _Run.storm,
        _Run.freeze,
        _Run.kill,
        _Run.crash_node,
        _Run.costly_entry,
        _Run.costly_join,
        _Run.fold_slowly,
        _Run.fall_behind,
        _Run.evict_unawares,
        _Run.terminate,
        _Run.kill_warden,
        _Run.crash,
        _Run.outage,
        _Run.leap,
        _Run.resubmit,
        _Run.bounce,
        _Run.deploy,
        _Run.drain,
    )
}
