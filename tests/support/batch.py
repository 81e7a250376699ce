"""A scenario whose nodes run items, and whose time passes in minutes."""

from .fleet import catch_up, exit_with
from .scenario import Scenario, task

MINUTE = 60_000


class Pool(Scenario):
    def __init__(self, *peers, resources=None, **settings):
        """With the nodes n1 and on."""
        super().__init__(rules=2)
        if settings:
            self.do("configure", **settings)
        for number, count in enumerate(peers, 1):
            self.join(f"n{number}", count, resources=resources)

    def settle(self):
        for _ in catch_up(self):
            pass

    def run(self, job, *, user=None, **fields):
        """Submit a job of one task, whose fields are told from the job's by their names, and let the nodes act."""
        of_task = {key: fields.pop(key) for key in ("peers", "max_peers", "items", "resources", "env") if key in fields}
        self.do("submit", job={"id": job, "tasks": [task(**of_task)], **fields}, user=user)
        self.settle()

    def wait(self, minutes):
        for _ in range(minutes):
            self.time += MINUTE
            self.do("tick")
            self.settle()

    def states(self, *jobs):
        return [self.replica.jobs[name].state.value for name in jobs]

    def items(self, job):
        """The slot of each item that runs."""
        return {holder.item: slot for slot, holder in self.replica.claims.items() if slot.job == job}

    def end_items(self, job, *items, status=0):
        for item in items:
            exit_with(self, status, self.items(job)[item])
            self.settle()

    def run_to_the_end(self, job, failing=()):
        """Returns the items in the order in which they ran."""
        ran = []
        while not self.replica.jobs[job].state.has_ended:
            ran.append(item := min(self.items(job), key=lambda item: self.replica.claims[self.items(job)[item]].token))
            self.end_items(job, item, status=int(item in failing))
        return ran

    def progress(self, job):
        return self.job(job)["items"]["t"]
