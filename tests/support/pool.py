"""A scenario with queues and a clock."""

from .scenario import Scenario, task

SECOND, MINUTE = 1000, 60_000


def queue(name, guaranteed=None, most=None, **fields):
    return {"name": f"root.{name}", "guaranteed": guaranteed, "max": most, **fields}


class Pool(Scenario):
    def __init__(self, *queues, nodes=0, peers=8, resources=None, **settings):
        super().__init__()
        self.do("configure", queues=list(queues), **settings)
        for number in range(1, nodes + 1):
            self.join(f"g{number}", peers, resources=resources)

    def gang(self, job, members, gpus, queue=None, *, node=None, **fields):
        """So many workers with so many GPUs each."""
        return self.submit(job, task(peers=members, resources={"gpu": gpus}, node=node), queue=queue, **fields)

    def wait(self, milliseconds):
        self.time += milliseconds
        return self.do("tick")

    def state(self, name):
        return self.replica.jobs[name].state

    def waiting(self):
        return [name for name, job in self.replica.jobs.items() if job.state == "waiting"]

    def reason(self, name):
        return self.job(name)["reason"]

    def queues(self):
        return self.replica.to_dict()["queues"]


def gpu_pool(*queues, nodes=8, **settings):
    return Pool(*queues, nodes=nodes, resources={"gpu": 8}, **settings)
