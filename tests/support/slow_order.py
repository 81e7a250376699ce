"""The order of docs/sharing.md, written to be obviously right: every extra is dealt anew, one at a time.

It shares no code with the scheduler. `slow_engine.py` schedules by it.
"""

from collections import Counter
from fractions import Fraction


def path(queue):
    """The queue and those above it, nearest first, without the root."""
    return [queue, *path(queue.rpartition(".")[0])] if "." in queue else []


class Queues:
    def __init__(self, specs, totals):
        self.specs, self.totals = {spec.name: spec for spec in specs}, totals

    def field(self, queue, name):
        return dict(getattr(self.specs[queue], name)) if queue in self.specs else {}

    def load(self, leaf, amounts):
        factor = Fraction(1000)
        for queue in path(leaf):
            factor *= Fraction(self.specs[queue].priority_factor, 1000) if queue in self.specs else 1
        whole = 2**40 // len(self.totals)
        weighed = (min(amounts.get(name, 0), total) * (whole // max(total, 1)) for name, total in self.totals.items())
        return sum(weighed) * int(factor)

    def guarantor(self, leaf):
        return next((queue for queue in path(leaf) if self.field(queue, "guaranteed")), leaf)

    def own_guarantee(self, queue):
        """What the guarantees below it leave."""
        left = self.field(queue, "guaranteed")
        for below in self.specs:
            for name, amount in self.field(below, "guaranteed").items():
                if next((each for each in path(below)[1:] if name in self.field(each, "guaranteed")), None) == queue:
                    left[name] -= amount
        return left


class Order:
    """The keys of each task's extras, from first to last, and of its want."""

    def __init__(self, jobs, queues, policy, *, many_leaves, counts=None):
        self.policy, self.queues, self.many_leaves = policy, queues, many_leaves
        tasks = [task for job in jobs for task in job.tasks]
        self.counts = {task: len(task.workers) for task in tasks} | (counts or {})
        self.extras, self.wants = {task: [] for task in tasks}, {}
        self.dealt, self.loads = Counter(), Counter()
        self.left = {job.queue: queues.own_guarantee(queues.guarantor(job.queue)) for job in jobs}
        self.left = {queues.guarantor(leaf): left for leaf, left in self.left.items()}
        for task in tasks:
            # What an array has is no extra.
            for _ in range(self.counts[task] if task.is_array else min(task.low, self.counts[task])):
                self.give(task)
        elastic = [task for task in tasks if task.low < task.high]
        for tier in (0, 1) if many_leaves else (1,):
            self.deal(tier, [task for task in elastic if task not in self.wants])

    def deal(self, tier, tasks):
        while tasks:
            task = min(tasks, key=self.turn)
            key = (tier, self.loads[task.job.queue]) if self.many_leaves else self.job_key(task.job)
            if tier == 0 and not self.is_guaranteed(task):
                tasks.remove(task)
            elif self.dealt[task] >= self.counts[task]:
                self.wants[task] = key
                tasks.remove(task)
            else:
                self.extras[task].append(key)
                self.give(task)

    def give(self, task):
        self.dealt[task] += 1
        self.loads[task.job.queue] += self.queues.load(task.job.queue, task.need)
        left = self.left[self.queues.guarantor(task.job.queue)]
        for name in left:
            left[name] -= task.need.get(name, 0)

    def is_guaranteed(self, task):
        left = self.left[self.queues.guarantor(task.job.queue)]
        used = [name for name in task.need if name in left]
        return bool(used) and all(task.need[name] <= left[name] for name in used)

    def favoured(self, task):
        """A tie goes to a worker that is there; within one queue, to one that was there when the round began."""
        return self.counts[task] if self.many_leaves else task.kept

    def turn(self, task):
        leaf, dealt = task.job.queue, self.dealt[task]
        of_task = Fraction(2 * dealt + 1, task.weight), dealt >= self.favoured(task), task.index
        return self.loads[leaf], leaf, self.job_key(task.job), of_task

    def job_key(self, job, position=None):
        position = sum(self.dealt[task] for task in job.tasks) if position is None else position
        if self.policy == "greedy":
            return job.rank, position
        quotient = Fraction(2 * position + 1, job.percentage if self.policy == "percentage" else 1)
        return quotient, position >= sum(map(self.favoured, job.tasks)), job.rank
