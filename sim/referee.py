"""The promises, judged by the simulated workers and not by any replica."""

from collections.abc import Collection, Mapping

from attrs import define

from ..replica.changes import BecameUnready, JobStateChanged, NodeLeft, Retired
from ..replica.job_state import JobState
from ..replica.language.ports import Ports
from ..replica.reducer import Step
from ..replica.slot import Slot
from ..scheduler.model.schedule import Cause, Move
from .world import World


class PromiseBroken(Exception):
    """A simulation has found a fault in the protocol."""


@define(eq=False)
class Worker:
    slot: Slot
    token: int
    node: str
    process: str
    ports: Ports
    values: Mapping[str, str]
    """The values of its placeholders."""
    is_hung: bool = False
    item: int | None = None


class Referee:
    def __init__(self, world: World) -> None:
        self._world = world
        self._live: dict[Slot, Worker] = {}
        self._tokens: dict[Slot, int] = {}
        self._last_of_item: dict[int, Worker] = {}
        self._successes: dict[int | None, int] = {}
        """By item, the token of the last worker that ran it to its end."""
        self._taken_down: set[Slot] = set()
        """The slots that a rollout, a drain or rebalancing has stopped, and that are not yet up again."""
        self._ports: dict[str, set[int]] = {}
        """By process, those that it has reserved."""
        self.troubled: set[str] = set()
        """The nodes that have had a fault of their own, and not only shared the log's."""
        self.had_outage = False
        self.starts = self.evictions = 0
        world.on_entry.append(self._read)

    def take_port(self, process: str) -> int:
        """One of only a few, so that a port that has been freed is soon another worker's."""
        taken = self._ports.setdefault(process, set())
        taken.add(port := self._world.draw.choice([port for port in range(1, len(taken) + 4) if port not in taken]))
        return port

    def free_ports(self, process: str, ports: Ports) -> None:
        self._ports[process] -= {number for _, number in ports}

    def started(self, worker: Worker, peers: int) -> None:
        slot = worker.slot
        item = "" if worker.item is None else f" for item {worker.item}"
        self._world.tell(f"{worker.node} starts {slot} with token {worker.token}{item}")
        if rival := self._live.get(slot):
            raise PromiseBroken(f"{slot} has two live workers, on {rival.node} and {worker.node}")
        if worker.token <= self._tokens.get(slot, -1):
            raise PromiseBroken(f"the token of {slot} went from {self._tokens[slot]} to {worker.token}")
        if any(number not in self._ports.get(worker.process, ()) for _, number in worker.ports):
            raise PromiseBroken(f"{slot} starts on a port that its node has not reserved")
        if worker.item is not None:
            self._check_item(worker.item, worker)
        self._live[slot], self._tokens[slot] = worker, worker.token
        self.starts += 1
        self._taken_down.discard(slot)
        if sum(each.process == worker.process for each in self._live.values()) > peers:
            raise PromiseBroken(f"{worker.node} runs more workers than it has peers")

    def _check_item(self, item: int, worker: Worker) -> None:
        if last := self._last_of_item.get(item):
            if self._live.get(last.slot) is last:
                raise PromiseBroken(f"item {item} has two live workers, in {last.slot} and {worker.slot}")
            if worker.token <= last.token:
                raise PromiseBroken(f"the token of item {item} went from {last.token} to {worker.token}")
        self._last_of_item[item] = worker

    def succeeded(self, worker: Worker) -> None:
        self._successes[worker.item] = worker.token

    def check_no_item_is_lost(self, name: str, items: int) -> None:
        """Runs for an earlier job of the same name do not count."""
        job = self._world.replica.jobs[name]
        if job.state is not JobState.COMPLETED:
            raise PromiseBroken(f"{name} is {job.state.value} long after the last fault")
        if lost := [item for item in range(items) if self._successes.get(item, -1) < job.number]:
            raise PromiseBroken(f"{name} has completed, but item {lost[0]} never ran to its end")

    def died(self, worker: Worker, how: str) -> None:
        self._world.tell(f"{worker.slot} on {worker.node} {how}")
        del self._live[worker.slot]

    def lease_ended(self, node: str) -> None:
        if node not in self.troubled and not self.had_outage:
            raise PromiseBroken(f"{node} lost its lease, though it could read and append")

    def check_gave_up(self, node: str) -> None:
        if any(worker.node == node for worker in self._live.values()):
            raise PromiseBroken(f"{node} keeps its workers, though it stays far behind")

    def check_all_run(self, slots: set[Slot]) -> None:
        if idle := sorted(slots - self._live.keys()):
            raise PromiseBroken(f"{idle[0]} does not run two leases after the last fault")
        if stray := sorted(self._live.keys() - slots):
            raise PromiseBroken(f"{stray[0]} still runs two leases after the last fault")

    def check_services(self) -> None:
        """No worker hangs, and each is ready at its ports and names the present ones of slot 0."""
        for slot, worker in self._live.items():
            holder, first = self._world.replica.claims[slot], self._live.get(slot._replace(number=0))
            if worker.is_hung:
                raise PromiseBroken(f"{slot} hangs, and has not been replaced")
            if worker.ports and not (holder.ready and holder.location and holder.location.ports == worker.ports):
                raise PromiseBroken(f"the log does not have {slot} ready at its ports")
            if first and any(worker.values[f"t.port.{name}"] != str(number) for name, number in first.ports):
                raise PromiseBroken(f"{slot} still names a port that {first.slot} no longer has")

    def check_one_on_each(self, job: str, nodes: Collection[str]) -> set[Slot]:
        """Returns the job's slots."""
        workers = [worker for worker in self._live.values() if worker.slot.job == job]
        if (found := sorted(worker.node for worker in workers)) != sorted(nodes):
            raise PromiseBroken(f"{job} runs on {', '.join(found)}, and not once on each node")
        return {worker.slot for worker in workers}

    def check_all_done(self) -> None:
        if self._world.replica.operations.is_busy:
            raise PromiseBroken("a rollout, a drain or rebalancing never ends")

    def _check_budget(self, slot: Slot, step: Step) -> None:
        """Only workers that had been serving count, and a job's end forgives all."""
        before, worker = self._world.steps[-2].replica, self._live.get(slot)
        holder = before.claims.get(slot)
        was_serving = worker is not None and holder is not None and holder.ready and holder.token == worker.token
        # Its own node has given it up, so a rollout or a drain may have it at no cost.
        has_just_failed = any(isinstance(change, BecameUnready) and change.slot == slot for change in step.changes)
        if was_serving and not has_just_failed:
            self._taken_down.add(slot)
        down = sorted(str(each) for each in self._taken_down if each.job == slot.job)
        if len(down) > before.jobs[slot.job].spec.max_unavailable:
            raise PromiseBroken(f"{' and '.join(down)} are taken down together, which is over their job's budget")

    def _read(self, step: Step) -> None:
        if step.fault:
            raise PromiseBroken(f"an entry met a bug: {step.fault}")
        for change in step.changes:
            if isinstance(change, Retired):
                self._check_budget(change.slot, step)
            elif isinstance(change, Move) and not change.started and change.cause in (Cause.DRAINED, Cause.REBALANCED):
                if not step.replica.jobs[change.job].spec.is_per_node:
                    self._check_budget(Slot(change.job, change.task, change.slot), step)
            elif isinstance(change, JobStateChanged):
                self._taken_down = {slot for slot in self._taken_down if slot.job != change.job}
            elif isinstance(change, NodeLeft):
                self._check_departure(change, step)

    def _check_departure(self, left: NodeLeft, step: Step) -> None:
        how = "evicted" if left.evicted else "reported dead" if step.reports_crash else "taken to have left"
        self._world.tell(f"{left.node} is {how} at offset {step.entry.offset}")
        self.evictions += left.evicted
        if any(worker.node == left.node for worker in self._live.values()):
            raise PromiseBroken(f"{left.node} was {how} while a worker of its lived")
        if left.node not in self.troubled:
            raise PromiseBroken(f"{left.node} was {how}, though it had no fault of its own")
