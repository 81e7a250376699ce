"""Counts the primes below a million, on however many workers the Dask scheduler has at each moment."""

import math
import os
import sys
import time

from distributed import Client

LIMIT, PART = 1_000_000, 10_000


def count_primes(start: int) -> int:
    time.sleep(0.05)  # stands in for reading real data
    numbers = set(range(max(start, 2), start + PART))
    for factor in range(2, math.isqrt(start + PART) + 1):
        numbers.difference_update(range(max(factor, math.ceil(start / factor)) * factor, start + PART, factor))
    print(f"worker {os.environ['PEERFOLD_SLOT']} has counted from {start}", flush=True)
    return len(numbers)


if __name__ == "__main__":
    with Client(sys.argv[1]) as client:
        counts = client.gather(client.map(count_primes, range(0, LIMIT, PART)))
    print(f"there are {sum(counts)} primes below {LIMIT}")
