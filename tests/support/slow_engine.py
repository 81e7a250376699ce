"""The engine of rules 2, written to be obviously right. It defines the counts that the real one must reach.

It shares no code with the scheduler, keeps no index, orders all workers anew at each step and tries every node. It
knows queues, and either tags alone or resources and cordons under `spread`. It stops no job for another, and is told
which waiting jobs to try, in order. Its clusters are small enough that no ask is for over eight workers.
"""

from collections import Counter
from copy import deepcopy
from dataclasses import dataclass, field

from .model import can_seat
from .slow_order import Order, Queues, path

WHOLE = 1000


class StopsWholeJobs(Exception):
    """The entry may come to that, so its counts are not defined here."""


@dataclass(eq=False)
class Worker:
    node: str | None
    devices: tuple = ()
    slot: int | None = None
    """None for one that this entry has added."""


@dataclass(eq=False)
class Task:
    job: object
    index: int
    low: int
    high: int
    weight: int
    tags: frozenset
    need: dict
    workers: list
    stopped: list = field(default_factory=list)
    kept: int = 0
    stride: float | None = None
    is_array: bool = False

    @property
    def floats(self):
        return list(self.need) == ["peers"] and not self.is_array


class Job:
    def __init__(self, replica, name, nodes):
        """As it is in the replica, less its workers on nodes that have gone."""
        spec, scheduled, schedule = replica.jobs[name].spec, replica.schedule.jobs[name], replica.schedule
        self.name, self.rank, self.percentage, self.priority = name, scheduled.rank, spec.percentage, spec.priority
        self.queue, self.user, self.tasks = spec.queue, replica.jobs[name].tenure.user, []
        for index, task in enumerate(spec.tasks):
            peers = {slot: peer for slot, peer in schedule.peers_of(name, index).items() if peer.node in nodes}
            devices = {slot: schedule.fleet.host(at.node).workers[at.number].devices for slot, at in peers.items()}
            workers = [Worker(peer.node, devices[slot], slot) for slot, peer in peers.items()]
            weight = task.percentage if spec.task_scheduler == "percentage" else 1
            need = {"peers": 1, **dict(task.resources)}
            self.tasks.append(
                Task(
                    self,
                    index,
                    task.low,
                    task.high,
                    weight,
                    frozenset(task.tags),
                    need,
                    workers,
                    is_array=bool(task.items),
                )
            )

    def missing(self):
        return [(task, task.low - len(task.workers)) for task in self.tasks if len(task.workers) < task.low]


@dataclass
class Ask:
    job: Job
    parts: list
    """Tasks, each with a number of workers."""
    is_minimum: bool


class SlowEngine:
    def __init__(self, before, after):
        """The workers are those of the replica before an entry. The nodes, jobs and settings are those after it."""
        fleet = after.schedule.fleet
        self.nodes = {(machine := fleet.hosts[row].machine).name: machine for row in fleet.order.tolist()}
        self.cordoned = set(after.operations.cordoned)
        self.policy, self.starts = after.schedule.job_scheduler, before.schedule.starts
        self.queues = Queues(after.settings.queues.specs, fleet.capacity())
        self.jobs = []
        for name in sorted(after.schedule.jobs, key=lambda name: after.jobs[name].number):
            is_new = name not in before.schedule.jobs
            self.jobs.append(job := Job(after if is_new else before, name, () if is_new else self.nodes))
            job.rank = None if is_new else job.rank
        self.peers_before = Counter()
        for name, scheduled in before.schedule.jobs.items():
            self.peers_before[before.jobs[name].spec.queue] += sum(scheduled.counts)
        self.sitting_out = set()

    @property
    def running(self):
        return sorted((job for job in self.jobs if job.rank is not None), key=lambda job: job.rank)

    def tasks(self):
        return [task for job in self.jobs for task in job.tasks]

    def counts(self):
        return {job.name: [len(task.workers) for task in job.tasks] for job in self.running}

    # One entry.

    def come_to_rest(self, waiting, *, after_loss, late=()):
        """`waiting` names the jobs to try, in order. Those that are `late` are left out of the first round."""
        self.begin_round()
        if after_loss and self.policy == "greedy" and len(self.running) > 1:
            raise StopsWholeJobs
        for job in sorted(self.running, key=lambda job: -job.priority):
            if job.missing() and not self.acquire(Ask(job, job.missing(), is_minimum=True)):
                raise StopsWholeJobs
        by_name, has_changed, is_first_round = {job.name: job for job in self.jobs}, True, True
        while has_changed:
            has_changed = is_first_round  # in the second, ties favour what the repairs have added
            for job in [by_name[name] for name in waiting if by_name[name].rank is None and name not in late]:
                has_changed |= self.policy == "greedy" and self.serve_wants()
                has_changed |= self.start(job)
            has_changed |= self.serve_wants()
            self.begin_round()
            late, is_first_round = (), False

    def begin_round(self):
        self.sitting_out = set()
        for task in self.tasks():
            task.kept = len(task.workers)

    def start(self, job):
        if has_started := self.acquire(Ask(job, job.missing(), is_minimum=True)):
            job.rank, self.starts = self.starts, self.starts + 1
        return has_started

    def wanting(self):
        return [task for job in self.running for task in job.tasks if len(task.workers) < task.high]

    def serve_wants(self):
        has_served = False
        while tasks := [task for task in self.wanting() if task not in self.sitting_out]:
            task = min(tasks, key=self.want_order())
            count, most = len(task.workers), task.stride or 1
            units = 1 if task.is_array else min(most, max(1, count // 8), task.high - count)
            if self.acquire(Ask(task.job, [(task, units)], is_minimum=False)):
                has_served, task.stride = True, 2 * task.stride if task.stride else float("inf")
                continue
            if units == 1 and self.may_stop_items(task):
                raise StopsWholeJobs
            task.stride = max(1, units // 4)
            if units == 1:
                self.sitting_out |= {other for other in tasks if self.is_no_better_off(other, task)}
        return has_served

    def may_stop_items(self, task):
        """That is a preemption, which this engine leaves undefined."""
        has_spare = any(each.is_array and len(each.workers) > 1 for each in self.tasks())
        return has_spare and (order := self.order()).many_leaves and order.wants[task][0] == 0

    def want_order(self):
        order, in_leaf = self.order(), self.order(many_leaves=False)

        def key(task):
            leaf, of_task = task.job.queue, in_leaf.turn(task)[-1]
            return order.wants[task], self.growth(leaf), leaf, in_leaf.wants[task], of_task

        return key

    def is_no_better_off(self, other, failed):
        if (other.need, other.tags) != (failed.need, failed.tags):
            return False
        limits_users = any(spec.max_per_user for spec in self.queues.specs.values())
        if (
            limits_users
            and other.job.user != failed.job.user
            and self.max_in_the_way(Ask(failed.job, [(failed, 1)], False))
        ):
            return False
        if other.job.queue == failed.job.queue:
            return True
        asks = [Ask(task.job, [(task, 1)], is_minimum=False) for task in (other, failed)]
        of_other, of_failed = ({(task, behind) for _, task, behind in self.donors(ask)} for ask in asks)
        same_max = self.last_max in path(other.job.queue) if self.last_max else not self.max_in_the_way(asks[1])
        return same_max and of_other <= of_failed

    def could_still_grow(self, waiting):
        """The names of these waiting jobs, and of the running ones, that could get another worker now."""
        self.begin_round()
        asks = [Ask(task.job, [(task, 1)], is_minimum=False) for task in self.wanting()]
        asks += [Ask(job, job.missing(), is_minimum=True) for job in self.jobs if job.name in waiting]
        return [ask.job.name for ask in asks if SlowEngine.acquire(*deepcopy((self, ask)))]

    # The order.

    def order(self, asker=None, *, many_leaves=None, counts=None):
        leaves = {job.queue for job in self.running} | ({asker.queue} if asker else set())
        many_leaves = len(leaves) > 1 if many_leaves is None else many_leaves
        return Order(self.running, self.queues, self.policy, many_leaves=many_leaves, counts=counts)

    def growth(self, leaf):
        gained = sum(len(task.workers) for task in self.tasks() if task.job.queue == leaf) - self.peers_before[leaf]
        return (gained > 0) - (gained < 0)

    def donors(self, ask):
        """The extras that may stop, the first to go first: each one's place, its task, and how many are after it."""
        order = self.order(ask.job)
        if not ask.is_minimum:
            [(wanting, units)] = ask.parts
            if order.many_leaves:
                tier, load = order.wants[wanting]
                bar = tier, load + (units - 1) * self.queues.load(ask.job.queue, wanting.need)
            else:
                bar = self.order(counts={wanting: len(wanting.workers) + units - 1}).wants[wanting]
        listed = []
        for task, keys in order.extras.items():
            is_own = task.job.queue == ask.job.queue
            is_shielded = self.queues.guarantor(task.job.queue) != self.queues.guarantor(ask.job.queue)
            is_older = ask.job.rank is None or task.job.rank < ask.job.rank
            for behind, key in enumerate(reversed(keys)):
                if ask.is_minimum:
                    may_stop = not (self.policy == "greedy" and is_own and is_older)
                else:
                    may_stop = key > bar or (is_own and key == bar)
                if may_stop and not (order.many_leaves and key[0] == 0 and is_shielded):
                    listed.append((self.place_of(order, ask, task, key), task, behind))
        return sorted(listed, key=lambda each: (each[0], -each[2]), reverse=True)

    def place_of(self, order, ask, task, key):
        job, newest = ask.job, (task.job.rank, task.index)
        is_own_job = task.job is job and not ask.is_minimum
        if not order.many_leaves:
            key = order.job_key(job, sum(order.counts[each] for each in job.tasks)) if is_own_job else key
            return key[:2], is_own_job, newest
        if is_own_job:
            key = max([key, *(order.wants[each] for each in job.tasks if each in order.wants)])
        if task.job.queue != job.queue:
            return key, 0 if ask.is_minimum else self.growth(task.job.queue), newest
        return (key[0], key[1] + self.queues.load(job.queue, total_of(ask))), 2 + is_own_job, newest

    # One step.

    def acquire(self, ask):
        """Get all of an ask, or change nothing."""
        saved, stopped = {task: (list(task.workers), list(task.stopped)) for task in self.tasks()}, []
        while True:
            limit = self.max_in_the_way(ask)
            self.last_max = limit and limit[0]
            if not limit and (lacking := self.place(ask)) is None:
                break
            if limit:
                victims = self.one_under(ask, *limit)
            else:
                victims = self.one_for_peers(ask) if lacking.floats else self.best_clearing(ask, lacking)
            if not victims:
                for task, (workers, earlier) in saved.items():
                    task.workers, task.stopped = workers, earlier
                return False
            stopped += victims
        for task, worker in reversed(stopped):
            self.take_back(task, worker)
        return True

    def max_in_the_way(self, ask):
        for name in self.queues.totals:
            for queue in path(ask.job.queue) if (wanted := total_of(ask)[name]) else ():
                under = (task for task in self.tasks() if queue in path(task.job.queue))
                used = sum(task.need.get(name, 0) * len(task.workers) for task in under)
                if used + wanted > self.queues.field(queue, "max").get(name, used + wanted):
                    return queue, name, None
        for queue in path(ask.job.queue):
            limits = self.queues.field(queue, "max_per_user")
            for name, most in ((name, limits[name]) for name in self.queues.totals if name in limits):
                own = (task for task in self.tasks() if queue in path(task.job.queue) and task.job.user == ask.job.user)
                if sum(task.need.get(name, 0) * len(task.workers) for task in own) + total_of(ask)[name] > most:
                    return queue, name, ask.job.user
        return None

    def one_under(self, ask, queue, resource, user):
        for _, task, _ in self.donors(ask):
            if queue in path(task.job.queue) and resource in task.need and user in (None, task.job.user):
                newest = max((worker.node for worker in task.workers), key=[None, *self.nodes].index)
                return [self.stop(task, newest)]
        return []

    def one_for_peers(self, ask):
        """The first whose peer would let one more of the ask be seated."""
        [(asking, units)] = ask.parts
        fitting = next(count for count in range(units) if not self.can_seat([asking.tags] * (count + 1)))
        for _, task, _ in self.donors(ask):
            victim = self.stop(task, None)
            if self.can_seat([asking.tags] * (fitting + 1)):
                return [victim]
            self.restore(*victim)
        return []

    def best_clearing(self, ask, asking):
        ways, donors = [], self.donors(ask)
        for position, node in enumerate(self.nodes):
            if not self.takes(node, asking):
                continue
            before, stopped, lacking = self.cap(node, asking), [], self.lacking(node, asking)
            there = Counter(task for task in self.tasks() for worker in task.workers if worker.node == node)
            for place, task, behind in donors:
                if behind < there[task] and is_of_use(task, behind, asking, lacking):
                    stopped.append(self.stop(task, node))
                    if self.cap(node, asking) > before:
                        has_left = any(worker.node == node for worker in asking.stopped)
                        rank = place, has_left, -len(stopped), -there[asking] - before, position
                        ways.append((rank, node, [task for task, _ in stopped]))
                        break
            for victim in reversed(stopped):
                self.restore(*victim)
        _, node, tasks = max(ways, key=lambda way: way[0], default=(None, None, []))
        return [self.stop(task, node) for task in tasks]

    def stop(self, task, node):
        """A new worker before a high slot; but of parts of GPUs, that on the emptiest."""
        there = [worker for worker in reversed(task.workers) if task.floats or worker.node == node]
        there.sort(key=lambda worker: (worker.slot is not None, -(worker.slot or 0)))
        if task.need.get("gpu", 0) % WHOLE:
            free = self.free_devices(node)
            there.sort(key=lambda worker: (-free[worker.devices[0]], worker.devices))
        task.workers.remove(worker := there[0])
        task.stopped += [worker] * (worker.slot is not None)
        return task, worker

    def restore(self, task, worker):
        task.workers.append(worker)
        task.stopped = [each for each in task.stopped if each is not worker]

    def take_back(self, task, worker):
        """If there is still room for it just where it was."""
        if task.floats:
            fits = self.can_seat([task.tags])
        else:
            free, part = self.free_devices(worker.node), min(task.need.get("gpu", 0), WHOLE)
            fits = self.cap(worker.node, task) > 0 and all(free[device] >= part for device in worker.devices)
        if fits and not self.max_in_the_way(Ask(task.job, [(task, 1)], is_minimum=False)):
            self.restore(task, worker)

    # Free room.

    def can_seat(self, more):
        needs = [task.tags for task in self.tasks() for _ in task.workers]
        peers = [frozenset(node.tags) for node in self.nodes.values() for _ in range(node.peers)]
        return can_seat([*needs, *more], peers)

    def place(self, ask):
        """Returns the task that there is no room for, if any. A task that fails is then tried before the others."""
        saved = {task: (list(task.workers), list(task.stopped)) for task, _ in ask.parts}
        goals = {task: len(task.workers) + units for task, units in ask.parts}
        for task, goal in goals.items():
            for worker in sorted(task.stopped, key=lambda worker: worker.slot) if not task.floats else ():
                if len(task.workers) < goal:
                    self.take_back(task, worker)
        order, failed = [task for task, goal in goals.items() if len(task.workers) < goal], []
        taken_back = {task: list(task.workers) for task in order}
        while task := next((task for task in order if not self.grow_to(task, goals[task])), None):
            for each, workers in taken_back.items():
                each.workers = list(workers)
            failed.append(task)
            if task is order[0] or len(failed) == min(len(order), 4):
                for each, (workers, stopped) in saved.items():
                    each.workers, each.stopped = workers, stopped
                return failed[0]
            order = [task, *(each for each in order if each is not task)]
        return None

    def grow_to(self, task, goal):
        while len(task.workers) < goal:
            if task.floats:
                if not self.can_seat([task.tags]):
                    return False
                task.workers.append(Worker(None))
                continue
            nodes = [node for node in self.nodes if self.takes(node, task) and self.cap(node, task)]
            if not nodes:
                return False
            node, gpu = min(nodes, key=lambda node: self.spread(task, node)), task.need.get("gpu", 0)
            fullest = sorted((free, at) for at, free in enumerate(self.free_devices(node)) if free >= min(gpu, WHOLE))
            task.workers.append(Worker(node, tuple(sorted(at for _, at in fullest[: -(-gpu // WHOLE)]))))
        return True

    def takes(self, node, task):
        return task.tags <= set(self.nodes[node].tags) and node not in self.cordoned

    def spread(self, task, node):
        free, own = self.free(node), sum(worker.node == node for worker in task.workers)
        return (own, free["gpu"]) if "gpu" in task.need else (own, free["gpu"] > 0, -free["peers"])

    def on(self, node):
        return [(task, worker) for task in self.tasks() for worker in task.workers if worker.node == node]

    def free(self, node):
        free = Counter(dict(self.nodes[node].capacity))
        for task, _ in self.on(node):
            free.subtract(task.need)
        return free

    def free_devices(self, node):
        free = [WHOLE] * (dict(self.nodes[node].resources).get("gpu", 0) // WHOLE)
        for task, worker in self.on(node):
            for device in worker.devices:
                free[device] -= min(task.need["gpu"], WHOLE)
        return free

    def caps(self, node, task):
        """By resource, for how many more of a task's workers there is enough."""
        free = self.free(node)
        caps = {name: free[name] // amount for name, amount in task.need.items()}
        if gpu := task.need.get("gpu"):
            caps["gpu"] = sum(each // min(gpu, WHOLE) for each in self.free_devices(node)) // max(1, gpu // WHOLE)
        return caps

    def cap(self, node, task):
        return min(self.caps(node, task).values())

    def lacking(self, node, task):
        caps = self.caps(node, task)
        return [name for name, cap in caps.items() if cap == min(caps.values())]


def total_of(ask):
    return sum(
        (Counter({name: units * each for name, each in task.need.items()}) for task, units in ask.parts), Counter()
    )


def is_of_use(task, behind, asking, lacking):
    """Whether it has something that is lacking, and those of its task that go first have not freed enough of that."""
    held = [name for name in lacking if name in task.need]
    return any(
        behind * task.need[name] < asking.need[name] or (name == "gpu" and task.need[name] % WHOLE) for name in held
    )
