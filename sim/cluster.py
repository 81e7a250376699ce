"""The nodes and jobs of one run, and the means to operate on them."""

from hashlib import sha256

from ..replica.language.entry import pack
from ..replica.language.job_spec import CODE_PREFIX
from ..replica.rules import newest_rules
from ..scheduler.model.machine import Machine
from .process import Process
from .referee import Referee
from .world import LEASE, World

GRACE = LEASE // 5
ARRAY, ITEMS = "sweep", 12


class Cluster:
    def __init__(self, seed: int) -> None:
        self.world = World(seed)
        self.draw, self.referee = self.world.draw, Referee(self.world)
        self.world.land(pack({"command": "configure", "rules": newest_rules()}))
        self.peers = self.draw.randint(2, 3)
        names = [f"n{i}" for i in range(1, self.draw.randint(3, 4) + 1)]
        # They fit with one node gone, which is how many may stay dead.
        self.shards = {"a": self.draw.randint(1, (len(names) - 1) * self.peers - 1), "b": 1}
        self.is_a_service = self.draw.random() < 0.5
        """Then job a runs in part, has a port and a check, and each of its shards names the port of the first."""
        self.has_agents = self.draw.random() < 0.3
        """Then job `agent` has a worker on each node, on a further peer."""
        self.has_array = seed % 4 == 3
        """Then job `sweep` is an array, for which each node has a further peer."""
        self.has_code = seed % 4 == 1
        """Then the revisions of jobs a and b each have code of their own, which takes a node some time to prepare."""
        self.nodes = {name: Process(self.world, self.referee, self.machine(name)) for name in names}
        self.may_stay_dead = True
        self.calm_log_from = self.calm_folds_from = 0

    def machine(self, name: str) -> Machine:
        return Machine(name, self.peers + self.has_agents + self.has_array)

    def submission_of(self, job: str, **variables: str) -> dict[str, object]:
        """The `submit` command for job a, job b or the array."""
        if job == ARRAY:
            return submission(job, {"items": ITEMS, "max_peers": 3, "env": variables})
        task: dict[str, object] = {"peers": self.shards[job], "env": variables}
        if job == "a" and self.is_a_service:
            task |= {"min_available": 1, "on_exit": "restart", "ports": ["main"], "check": {"tcp": True}}
            task["env"] = variables | {"FIRST": "${{t.port.main}}"}
        return submission(job, task, code=CODE_PREFIX + sha256(pack(variables)).hexdigest() if self.has_code else None)

    def victim(self, what: str) -> tuple[Process, int]:
        """Choose a node for a fault, and tell of it. Returns the node, and when its trouble ends."""
        node, until = self.nodes[self.draw.choice(sorted(self.nodes))], self.some_time()
        self.referee.troubled.add(node.name)
        self.world.tell(f"FAULT {node.name} {what.format(until=f'until {until / 1000:.3f}')}")
        return node, until

    def some_time(self) -> int:
        """Often about a lease from now, where the protocol is closest to failing."""
        shortest, longest = self.draw.choice([(1, LEASE // 2), (LEASE // 2, 3 * LEASE // 2), (LEASE, 3 * LEASE)])
        self.world.disturb(until := self.world.now + self.draw.randint(shortest, longest))
        return until

    def operate(self, delay: int, *commands: dict[str, object]) -> None:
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

    def submit(self, job: str) -> None:
        self.operate(0, self.submission_of(job))

    def restart(self, node: Process, time: int) -> None:
        def start_again() -> None:
            if self.nodes[node.name] is node:
                self.world.tell(f"{node.name} starts again from a snapshot")
                machine = self.machine(node.name)
                self.nodes[node.name] = Process(self.world, self.referee, machine, from_snapshot=True)

        if self.may_stay_dead and self.draw.random() < 0.5:
            self.may_stay_dead = False
        else:
            self.world.at(time, start_again)


def submission(job: str, size: dict[str, object], code: str | None = None) -> dict[str, object]:
    tasks = [{"name": "t", "command": ["true"], **size}]
    times = {"grace": f"{GRACE}ms", "restart_delay": "10ms", "ready_after": "200ms"}
    return {"command": "submit", "job": {"id": job, "tasks": tasks, "code": code, **times}}
