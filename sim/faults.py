"""The kinds of fault. Each befalls a cluster at the present moment of its run."""

from collections.abc import Callable

from ..reactions.messages import AskedToLeave, WorkerUnhealthy
from ..replica.job_state import JobState
from .cluster import ARRAY, GRACE, Cluster, submission
from .process import Process
from .world import LEASE, MAX_LAG

_YEAR = 365 * 86_400_000


def mute(cluster: Cluster) -> None:
    node, until = cluster.victim("cannot append {until}")
    node.link.silence(until)


def deafen(cluster: Cluster) -> None:
    node, until = cluster.victim("cannot read {until}")
    node.link.deaf = max(node.link.deaf, until)


def cut_off(cluster: Cluster) -> None:
    node, until = cluster.victim("is cut off {until}")
    node.link.cut_off(until)


def lag(cluster: Cluster) -> None:
    node, until = cluster.victim("reads late {until}")
    node.link.lagging = until


def garble(cluster: Cluster) -> None:
    node, until = cluster.victim("has its appends lost, delayed and repeated {until}")
    node.link.erratic = until


def fade(cluster: Cluster) -> None:
    """Its last heartbeat is read back long after it was sent."""
    node, until = cluster.victim("reads late, and soon cannot append {until}")
    node.link.lagging = until
    cluster.world.disturb(until + LEASE)
    cluster.world.at(cluster.world.now + LEASE // 5, lambda: node.link.silence(until + LEASE))


def storm(cluster: Cluster) -> None:
    """One node is evicted and comes back, while the others' evictions of it are still on their way."""
    node, _ = cluster.victim("cannot append for over a lease, and the others' appends are delayed")
    cluster.world.disturb(until := cluster.world.now + 3 * LEASE)
    node.link.silence(cluster.world.now + 3 * LEASE // 2)
    node.link.lagging = until
    for other in cluster.nodes.values():
        if other is not node and cluster.draw.random() < 0.5:
            cluster.referee.troubled.add(other.name)
            other.link.erratic = cluster.world.now + 3 * LEASE // 2


def freeze(cluster: Cluster) -> None:
    node, until = cluster.victim("is frozen {until}")
    node.frozen_until = max(node.frozen_until, until)


def kill(cluster: Cluster) -> None:
    node, until = cluster.victim("is killed, and the log is not told")
    node.alive = False
    cluster.restart(node, until)


def crash_node(cluster: Cluster) -> None:
    """Its warden's report may be so late that a successor has joined."""
    node, until = cluster.victim("crashes, and its warden reports that")
    node.crash(reporting_takes=cluster.draw.choice([0, cluster.draw.randint(0, 3 * LEASE)]))
    cluster.restart(node, until)


def costly_entry(cluster: Cluster) -> None:
    """All nodes, or some, fold nothing for up to one and a half leases. That must cost none of them a worker."""
    world = cluster.world
    if world.now < cluster.calm_folds_from:
        return
    world.disturb(until := world.now + cluster.draw.randint(LEASE // 2, 3 * LEASE // 2))
    names = sorted(cluster.draw.sample(sorted(cluster.nodes), cluster.draw.choice([1, 2, len(cluster.nodes)])))
    world.tell(f"FAULT an entry keeps {', '.join(names)} folding until {until / 1000:.3f}")
    for name in names:
        cluster.nodes[name].stalled_until = max(cluster.nodes[name].stalled_until, until)
    cluster.calm_folds_from = until + LEASE // 2


def costly_join(cluster: Cluster) -> None:
    """A new node takes longer than a lease to fold its own join, and must not be evicted for that."""
    world, name = cluster.world, f"n{len(cluster.nodes) + 1}"
    if world.now < max(cluster.calm_folds_from, cluster.calm_log_from):
        return
    world.disturb(until := world.now + cluster.draw.randint(LEASE, 3 * LEASE // 2))
    world.tell(f"FAULT {name} joins, and is folding that until {until / 1000:.3f}")
    cluster.nodes[name] = Process(world, cluster.referee, cluster.machine(name))
    cluster.nodes[name].stalled_until, cluster.calm_folds_from = until, until + LEASE // 2


def fold_slowly(cluster: Cluster) -> None:
    node, until = cluster.victim("folds slowly {until}")
    node.slow_until = max(node.slow_until, until)


def fall_behind(cluster: Cluster) -> None:
    node, _ = cluster.victim("folds nothing for longer than it may lag")
    # Entries that it fetched before were fetched no later, and a beat that it sends meanwhile earns one lease.
    gave_up = cluster.world.now + (MAX_LAG + LEASE) * 11 // 10
    cluster.world.disturb(until := gave_up + cluster.draw.randint(0, LEASE))
    node.stalled_until = max(node.stalled_until, until)
    cluster.world.at(gave_up, lambda: cluster.nodes[node.name] is node and cluster.referee.check_gave_up(node.name))


def evict_unawares(cluster: Cluster) -> None:
    """A node claims a slot, is evicted before it has folded that, and then appends and folds again, slowly."""
    world, (node, _) = cluster.world, cluster.victim("cannot append for over a lease while it folds slowly")
    world.disturb(node_is_well := world.now + 3 * LEASE)
    node.slow_until = max(node.slow_until, node_is_well)
    for worker in list(node.workers):
        node.end(worker, "crashes", 1)
    muted = world.now + cluster.draw.randint(0, LEASE)
    world.at(muted, lambda: node.link.silence(muted + 6 * LEASE // 5))


def terminate(cluster: Cluster) -> None:
    node, until = cluster.victim("is asked to leave")
    node.handle(AskedToLeave())
    cluster.world.disturb(max(cluster.world.now, node.frozen_until) + GRACE + LEASE // 2)
    cluster.restart(node, until)


def kill_warden(cluster: Cluster) -> None:
    cluster.victim("loses its warden")[0].lose_workers("dies with the warden")


def crash(cluster: Cluster) -> None:
    for node in cluster.nodes.values():
        for worker in node.workers[: cluster.draw.randint(0, 1)]:
            node.end(worker, "crashes", 1)


def hang(cluster: Cluster) -> None:
    """A worker that has a check begins to fail it."""
    checked = [(node, worker) for node in cluster.nodes.values() for worker in node.workers if worker.ports]
    if checked:
        node, worker = cluster.draw.choice(checked)
        cluster.world.tell(f"FAULT {worker.slot} on {node.name} hangs")
        cluster.world.disturb(max(cluster.world.now, node.frozen_until) + 2 * GRACE)
        worker.is_hung = True
        node.handle(WorkerUnhealthy(worker.slot, worker.token, "failed its check"))


def outage(cluster: Cluster) -> None:
    """The log is down for all. After a long outage, nodes take up to half a lease to reconnect."""
    world = cluster.world
    if world.now < cluster.calm_log_from:
        return
    world.down_until, cluster.referee.had_outage = cluster.some_time(), True
    world.tell(f"FAULT the log is down until {world.down_until / 1000:.3f}")
    slowest = LEASE // 2 if world.down_until - world.now >= LEASE else LEASE // 5
    for node in cluster.nodes.values():
        world.disturb(back := world.down_until + cluster.draw.randint(0, slowest))
        node.link.cut_off(back)
    cluster.calm_log_from = world.down_until + LEASE


def leap(cluster: Cluster) -> None:
    years = cluster.draw.choice([-40, -1, 1, 40])
    cluster.world.tell(f"FAULT the log's clock leaps {years} years")
    cluster.world.clock_error += years * _YEAR


def resubmit(cluster: Cluster) -> None:
    job = _job_to_disturb(cluster)
    cluster.world.tell(f"FAULT job {job} is killed and submitted again")
    cluster.operate(0, {"command": "kill", "job": job})
    cluster.operate(cluster.draw.choice([0, 50, GRACE]), cluster.submission_of(job))


def deploy(cluster: Cluster) -> None:
    job = _job_to_disturb(cluster)
    cluster.world.tell(f"FAULT job {job} is updated")
    cluster.operate(0, cluster.submission_of(job, BUILD=str(cluster.world.now)))


def _job_to_disturb(cluster: Cluster) -> str:
    return cluster.draw.choice(["a", ARRAY]) if cluster.has_array else "a"


def drain(cluster: Cluster) -> None:
    node, until = cluster.draw.choice(sorted(cluster.nodes)), cluster.some_time()
    cluster.world.tell(f"FAULT {node} is drained until {until / 1000:.3f}, and then the cluster is rebalanced")
    cluster.operate(0, {"command": "drain", "node": node})
    cluster.operate(until - cluster.world.now, {"command": "uncordon", "node": node}, {"command": "rebalance"})


def bounce(cluster: Cluster) -> None:
    """Moves b's slot from A to B, back to A, and on to C, by pinning other jobs where it is not to be."""
    replica = cluster.world.replica
    job = replica.jobs.get("b")
    if job is None or job.state is not JobState.RUNNING:
        return
    first = replica.schedule.peers_of("b", 0)[0].node
    second, third = cluster.draw.sample(sorted(cluster.nodes.keys() - {first}), 2)
    cluster.world.tell(f"FAULT b/t/0 is pushed from {first} to {second} to {first} to {third}")
    pause = cluster.draw.choice([10, 100, GRACE // 2])
    kills: list[dict[str, object]] = [{"command": "kill", "job": f"pin-{name}"} for name in cluster.nodes]
    cluster.operate(0, {"command": "kill", "job": "a"})
    for turn, target in enumerate([second, first, third]):
        pins = [
            submission(f"pin-{name}", {"peers": cluster.peers, "node": name})
            for name in cluster.nodes
            if name != target
        ]
        cluster.operate(turn * pause, *kills, *pins)
    cluster.operate(3 * pause, *kills, cluster.submission_of("a"))


FAULTS: dict[str, Callable[[Cluster], None]] = {
    fault.__name__: fault
    for fault in (
        mute,
        deafen,
        cut_off,
        lag,
        garble,
        fade,
        storm,
        freeze,
        kill,
        crash_node,
        costly_entry,
        costly_join,
        fold_slowly,
        fall_behind,
        evict_unawares,
        terminate,
        kill_warden,
        crash,
        hang,
        outage,
        leap,
        resubmit,
        bounce,
        deploy,
        drain,
    )
}
