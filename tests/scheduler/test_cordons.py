"""A worker on a cordoned node or GPU frees nothing if it stops, and must not keep other extras from giving way."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from support.scenario import Scenario, task

NODES = st.sampled_from(["n0", "n1", "n2", "n3"])
JOBS = st.sampled_from("abcde")
SIZES = st.sampled_from([{}, {}, {"min_peers": 3}, {"max_peers": 4}, {"peers": 6, "min_available": 1}])
JOINS = st.fixed_dictionaries({"command": st.just("join"), "node": NODES, "peers": st.sampled_from([2, 4, 14])})
SUBMITS = st.builds(lambda name, size: {"command": "submit", "job": {"id": name, "tasks": [task(**size)]}}, JOBS, SIZES)
COMMANDS = st.one_of(
    JOINS,
    SUBMITS,
    st.fixed_dictionaries({"command": st.sampled_from(["cordon", "cordon", "uncordon", "leave"]), "node": NODES}),
)


@pytest.mark.parametrize("rules", [1, 2])
@pytest.mark.parametrize("size", ["[1,1]", "[1,-]"])
def test_a_job_starts_in_the_place_of_an_extra_although_the_largest_job_is_all_on_a_cordoned_node(rules, size):
    cluster = Scenario(rules=rules)
    cluster.join("n1", 4)
    cluster.submit("large", "[1,4]")
    cluster.do("cordon", node="n1")
    cluster.join("n2", 2)
    cluster.submit("small", "[1,2]")
    cluster.submit("new", size)
    assert cluster.sizes() == [4, 1, 1]


@pytest.mark.parametrize(
    ("gpu", "cordoned", "stopped"), [(1, [3], [2]), (1, [0], [3]), ("500m", [0], [3]), (2, [1, 2], [0, 1])]
)
def test_the_extras_that_give_way_are_those_on_gpus_that_the_new_job_can_use(gpu, cordoned, stopped):
    cluster = Scenario()
    cluster.join("n1", 10, resources={"gpu": 4})
    cluster.submit("large", task(resources={"gpu": gpu}))
    cluster.join("n2", 1, resources={"gpu": 2})  # for the minimum of `large`
    cluster.do("cordon", node="n2")
    for number in cordoned:
        cluster.do("cordon", node="n1", gpu=number)
    cluster.submit("new", task(peers=1, resources={"gpu": gpu}))
    assert cluster.nodes("new") == {"n1": 1}
    assert sorted(slot for _, _, slot, _ in cluster.stops()) == stopped


def extras_within_reach(cluster, name):
    cordoned = cluster.replica.operations.cordoned
    on_open_nodes = sum(count for node, count in cluster.nodes(name).items() if node not in cordoned)
    [spec], [count] = cluster.replica.jobs[name].spec.tasks, cluster.counts(name)
    return 0 if spec.min_available else min(on_open_nodes, max(0, count - spec.low))


def check_that_extras_have_given_way(cluster):
    sizes = {name: sum(job.counts) for name, job in cluster.replica.schedule.jobs.items()}
    extras = {name: count for name in sizes if (count := extras_within_reach(cluster, name))}
    for name, size in sizes.items():
        [spec] = cluster.replica.jobs[name].spec.tasks
        if size == 0:
            assert sum(extras.values()) < spec.low, f"{name} waits"
        elif size < spec.high and spec.min_available:
            assert not extras, f"{name} lacks a shard"
        elif size < spec.high:
            assert all(sizes[other] <= size + 1 for other in extras), f"{name} has less than its share"


@pytest.mark.slow
@given(st.lists(COMMANDS, min_size=20, max_size=40))
def test_extras_on_open_nodes_give_way_to_minimums_shards_and_shares(commands):
    cluster = Scenario()
    for command in commands:
        is_update = "job" in command and command["job"]["id"] in cluster.replica.jobs
        if not is_update and not cluster.attempt(**command).rejected:
            check_that_extras_have_given_way(cluster)
