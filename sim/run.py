"""One run: a cluster, a plan of faults drawn from the seed, and then calm."""

from collections import Counter
from collections.abc import Sequence
from functools import partial

from attrs import frozen

from ..replica.slot import Slot
from ..replica.state import Replica
from .cluster import ARRAY, ITEMS, Cluster, submission
from .faults import FAULTS
from .referee import PromiseBroken
from .world import LEASE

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
    """Run a cluster under faults of these kinds. By default the seed chooses them."""
    cluster, inflicted, broken = Cluster(seed), Counter[str](), None
    try:
        _play(cluster, kinds, inflicted)
    except PromiseBroken as error:
        broken = str(error)
    world, referee = cluster.world, cluster.referee
    return Result(
        seed=seed,
        broken=broken,
        story=world.story,
        faults=inflicted,
        entries=len(world.steps),
        starts=referee.starts,
        evictions=referee.evictions,
        digest=world.replica.digest,
    )


def _play(cluster: Cluster, kinds: Sequence[str], inflicted: Counter[str]) -> None:
    world, draw = cluster.world, cluster.draw

    def inflict(kind: str) -> None:
        inflicted[kind] += 1
        FAULTS[kind](cluster)

    if cluster.has_agents:
        cluster.operate(0, submission("agent", {"per_node": True, "on_exit": "restart"}))
    for job in [*cluster.shards, *[ARRAY] * cluster.has_array]:
        world.at(draw.randrange(LEASE // 4), partial(cluster.submit, job))
    # Each run draws its own mix, so that some have one kind of fault again and again.
    kinds = kinds or draw.sample(list(FAULTS), draw.choice([1, 2, 4, len(FAULTS)]))
    for _ in range(draw.randint(2, 8)):
        world.disturb(time := draw.randint(LEASE // 10, 3 * LEASE))
        world.at(time, partial(inflict, draw.choice(kinds)))
    world.run_until(lambda: world.disturbed_until + 2 * LEASE)
    if cluster.has_array:
        _let_the_array_end(cluster)
    for _ in range(_LEASES_FOR_A_ROLLOUT):
        if world.replica.operations.is_busy:
            world.run_for(LEASE)
    cluster.referee.check_all_done()
    slots = {Slot(job, "t", slot) for job, shards in cluster.shards.items() for slot in range(shards)}
    if cluster.has_agents:
        slots |= cluster.referee.check_one_on_each("agent", _with_room_for_an_agent(world.replica))
    cluster.referee.check_all_run(slots)
    cluster.referee.check_services()


def _let_the_array_end(cluster: Cluster) -> None:
    """An item takes two leases at most. Other jobs may have been waiting for its room, and get a moment to start."""
    world = cluster.world
    for _ in range(2 * ITEMS + 1):
        if not world.replica.jobs[ARRAY].state.has_ended:
            world.run_for(LEASE)
    world.run_for(LEASE // 2)
    cluster.referee.check_no_item_is_lost(ARRAY, ITEMS)


def _with_room_for_an_agent(replica: Replica) -> list[str]:
    """A per-node worker stops no job's minimum, so shards that came to a node first may have taken all its peers."""
    hosts = replica.schedule.fleet.hosts.values()
    return [machine.name for machine, workers in hosts if any(each is None or each.job == "agent" for each in workers)]
