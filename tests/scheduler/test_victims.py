"""The victims of a preemption, against every set that there is."""

from itertools import combinations

from hypothesis import example, given
from hypothesis import strategies as st

from support.pool import MINUTE, Pool, queue


def cost(sizes, victims):
    """The work that stops, the number of jobs, and then their age."""
    return sum(sizes[job] for job in victims), len(victims), sorted((-job for job in victims), reverse=True)


@st.composite
def sizes_and_an_ask(draw):
    sizes = draw(st.lists(st.integers(1, 8), min_size=2, max_size=4))
    return sizes, draw(st.integers(1, sum(sizes)))


@given(sizes_and_an_ask())
@example(([4, 2, 5, 6], 11))
@example(([3, 4, 5, 6], 11))
@example(([4, 4, 3, 3], 8))
def test_of_a_few_jobs_on_one_node_the_set_that_stops_the_least_goes(case):
    sizes, wanted = case
    pool = Pool(queue("owner", {"peers": wanted}), queue("borrower"), nodes=1, peers=sum(sizes))
    for job, size in enumerate(sizes):
        pool.submit(str(job), f"[{size},{size}]", queue="borrower")
    pool.submit("ask", f"[{wanted},{wanted}]", queue="owner")
    pool.wait(MINUTE)
    sets = (each for count in range(len(sizes)) for each in combinations(range(len(sizes)), count + 1))
    best = min((each for each in sets if cost(sizes, each)[0] >= wanted), key=lambda each: cost(sizes, each))
    assert pool.waiting() == [str(job) for job in best]
