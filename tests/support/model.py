"""The allocation rules of docs/scheduling.md, written to be obviously right: one peer at a time.

It shares no code with the scheduler. It knows peers and tags, not resources, colocation or flux.
"""

from collections import Counter
from fractions import Fraction
from math import inf


def can_seat(needs, peers):
    """Whether each need, a set of tags, can have a peer of its own among `peers`, which are sets of tags too."""
    guest_of = {}

    def seat(need, tried):
        for peer, tags in enumerate(peers):
            if need <= tags and peer not in tried and peer not in guest_of:
                guest_of[peer] = need
                return True
        for peer, tags in enumerate(peers):
            if need <= tags and peer not in tried and guest_of[peer] != need:
                tried.add(peer)
                if seat(guest_of[peer], tried):
                    guest_of[peer] = need
                    return True
        return False

    return len(needs) <= len(peers) and all(seat(need, set()) for need in sorted(needs, key=len, reverse=True))


class Job:
    def __init__(self, table):
        self.name, self.priority, self.percentage = table["id"], table.get("priority") or 0, table.get("percentage")
        weighted = table.get("task_scheduler") == "percentage"
        self.tasks = range(len(table["tasks"]))
        self.lows = [task.get("min_peers") or 1 for task in table["tasks"]]
        self.highs = [task.get("max_peers") or inf for task in table["tasks"]]
        self.weights = [task["percentage"] if weighted else 1 for task in table["tasks"]]
        self.tags = [frozenset(task.get("tags") or ()) for task in table["tasks"]]


class Model:
    """`jobs` are in order of submission, and `running` names those that run in the order in which they started."""

    def __init__(self):
        self.policy, self.nodes, self.jobs, self.running = "balanced", {}, {}, []
        self.lost = set()
        """The jobs that a loss has stopped, and that have not run since."""

    def note(self, command):
        """Take in an accepted command."""
        match command["command"]:
            case "configure":
                self.policy = command.get("job_scheduler", self.policy)
            case "join":
                self.nodes[command["node"]] = [frozenset(command.get("tags") or ())] * command["peers"]
            case "leave":
                del self.nodes[command["node"]]
            case "submit":
                self.jobs[command["job"]["id"]] = Job(command["job"])
            case "kill" | "complete":
                del self.jobs[command["job"]]
                self.running = [name for name in self.running if name != command["job"]]
                self.lost.discard(command["job"])

    def allocate(self, survivors, *, after_loss=False):
        """Each running job's counts by task, given how many workers of each job and task have survived."""
        return _Allocation(self, survivors).run(after_loss)


class _Allocation:
    def __init__(self, model, survivors):
        self.model, self.survivors = model, survivors
        self.peers = [peer for peers in model.nodes.values() for peer in peers]
        self.counts, self.full, self.stopped = {}, set(), set()

    def run(self, after_loss):
        greedy, running = self.model.policy == "greedy", [self.model.jobs[name] for name in self.model.running]
        eligible = self.eligible(running)
        if after_loss:  # under percentages, a job that no longer fits the cluster at all is not even eligible
            self.stopped |= {*running} - {*eligible}
        self.readmit(eligible, extras_first=greedy and after_loss)
        waiting = sorted((job for job in self.model.jobs.values() if job not in self.counts), key=lambda j: -j.priority)
        for job in self.eligible([*self.counts, *waiting]):
            if greedy:
                self.fill()
            if job not in self.counts and job not in self.stopped and not self.admit(job):
                self.come_back(job)
        self.fill()
        self.model.lost |= {job.name for job in self.stopped}
        self.model.lost -= {job.name for job in self.counts}
        return {job.name: counts for job, counts in self.counts.items()}

    def readmit(self, jobs, *, extras_first=False):
        """Of running jobs, which are given by rank, the highest priorities stay."""
        for job in sorted(jobs, key=lambda job: -job.priority):
            if not self.admit(job):
                self.stopped.add(job)
            elif extras_first:  # under greedy, an older job's extras cost a newer one its minimum when peers are lost
                self.fill()
        self.counts = {job: self.counts[job] for job in (*jobs, *self.counts) if job in self.counts}

    def come_back(self, job):
        earlier, lower = self.counts, [each for each in self.counts if each.priority < job.priority]
        self.counts = {each: counts for each, counts in earlier.items() if each not in lower}
        if job.name in self.model.lost and self.admit(job):
            self.readmit(lower)
            self.counts = {each: self.counts[each] for each in (*earlier, job) if each in self.counts}
        else:
            self.counts = earlier

    def eligible(self, jobs):
        if self.model.policy != "percentage":
            return jobs
        chosen = []
        for job in jobs:
            if sum(each.percentage for each in [*chosen, job]) <= 100 and self.fits({job: job.lows}):
                chosen.append(job)
        return chosen

    def fits(self, counts):
        needs = Counter()
        for job, by_task in counts.items():
            for task, count in enumerate(by_task):
                needs[job.tags[task]] += count
        return can_seat(list(needs.elements()), self.peers)

    def admit(self, job):
        if self.fits({**self.counts, job: job.lows}):
            self.counts[job] = list(job.lows)
        return job in self.counts

    def fill(self):
        while open_tasks := [
            (job, task)
            for job in self.counts
            for task in job.tasks
            if self.counts[job][task] < job.highs[task] and (job, task) not in self.full
        ]:
            job, task = min(open_tasks, key=lambda pair: (self.job_turn(pair[0]), self.task_turn(*pair)))
            self.counts[job][task] += 1
            if not self.fits(self.counts):
                self.counts[job][task] -= 1
                self.full.add((job, task))

    def job_turn(self, job):
        rank, count = list(self.counts).index(job), sum(self.counts[job])
        if self.model.policy == "greedy":
            return rank
        weight = job.percentage if self.model.policy == "percentage" else 1
        return Fraction(2 * count + 1, weight), count >= sum(self.survivors.get(job.name, ())), rank

    def task_turn(self, job, task):
        count, survivors = self.counts[job][task], self.survivors.get(job.name, [0] * len(job.tasks))
        return Fraction(2 * count + 1, job.weights[task]), count >= survivors[task], task
