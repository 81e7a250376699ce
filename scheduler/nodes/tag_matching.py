"""Whether floating workers can all have distinct peers: a bipartite matching over pools of like nodes."""

from collections.abc import Iterable, Mapping
from typing import NamedTuple

import numpy as np

from ..base.arrays import Ints, mask_of, zeros
from ..model.machine import Tags


class Shortage(NamedTuple):
    """Proof that no matching exists, as in Hall's theorem: the `needs` fit only on `nodes`, which lack `peers`."""

    needs: tuple[Tags, ...]
    nodes: int
    peers: int


class Pools:
    """The nodes, split just finely enough that every need accepts all of a pool or none of it."""

    def __init__(self, live: int, eligible: Mapping[Tags, int], size: int, closed: int) -> None:
        members = [live] if live else []
        for rows in eligible.values():
            members = [part for pool in members for part in (pool & rows, pool & ~rows) if part]
        self.members = members
        """Each pool's rows, as bits."""
        self.serving = {
            tags: [pool for pool, bits in enumerate(members) if bits & rows] for tags, rows in eligible.items()
        }
        """The pools that suit each need."""
        self.of_row = zeros(size)
        """Closed nodes have a number past the last pool's."""
        self._is_whole = len(members) == 1 and not closed
        for pool, bits in enumerate([] if self._is_whole else [*members, closed]):
            self.of_row += mask_of(bits, size) * pool

    def sums(self, column: Ints) -> list[int]:
        if self._is_whole:
            return [int(column.sum())]
        sums = zeros(len(self.members) + 1)
        np.add.at(sums, self.of_row, column)
        return sums[:-1].tolist()


class Matching:
    """A maximum matching, kept up as needs and pools change. It may be overbooked; `shortage` tells."""

    def __init__(self, pools: Pools, peers: Ints, wanted: Mapping[Tags, int]) -> None:
        self.pools = pools
        self._serving = pools.serving
        self._spare = pools.sums(peers)
        self._matched: list[dict[Tags, int]] = [{} for _ in pools.members]
        """For each pool, how many workers of each need have a peer in it."""
        # The most particular first, so that few need to step aside.
        order = sorted(wanted, key=lambda tags: (-len(tags), tags))
        self._unmatched = {tags: wanted[tags] for tags in order if wanted[tags]}

    def want(self, tags: Tags, change: int) -> None:
        """Book more workers with this need, or fewer."""
        waiting = self._unmatched.pop(tags, 0) + change
        if waiting > 0:
            self._unmatched[tags] = waiting
        for pool in self._serving[tags]:
            if waiting >= 0:
                break
            leaving = min(-waiting, self._matched[pool].get(tags, 0))
            self._match(tags, pool, -leaving)
            waiting += leaving

    def resize(self, pool: int, change: int) -> None:
        """Give a pool more peers, or fewer."""
        self._spare[pool] += change
        while self._spare[pool] < 0:
            tags, count = next(iter(self._matched[pool].items()))
            displaced = min(count, -self._spare[pool])
            self._match(tags, pool, -displaced)
            self._unmatched[tags] = self._unmatched.get(tags, 0) + displaced

    def shortage(self) -> Shortage | None:
        missing = self._match_the_rest()
        if not missing:
            return None
        pools = [pool for tags in self._unmatched for pool in self._serving[tags]]
        return self.obstacle(pools, missing, self._unmatched)

    def obstacle(self, pools: Iterable[int], missing: int, needs: Iterable[Tags] = ()) -> Shortage:
        """Everything that competes for these pools, directly or by having nowhere else to step aside."""
        unvisited, visited, rivals, nodes = list(pools), set[int](), set(needs), 0
        while unvisited:
            if (pool := unvisited.pop()) not in visited:
                visited.add(pool)
                nodes |= self.pools.members[pool]
                for tags in self._matched[pool]:
                    if tags not in rivals:
                        rivals.add(tags)
                        unvisited += self._serving[tags]
        return Shortage(tuple(sorted(rivals)), nodes, missing)

    def spare_for(self, tags: Tags) -> int:
        """How many more workers with this need would fit without anyone stepping aside."""
        self._match_the_rest()
        return sum(map(self._spare.__getitem__, self._serving[tags]))

    def room_in(self, pool: int, most: int) -> int:
        """How many peers the pool can do without, up to `most`, which it has."""
        self._match_the_rest()
        self.resize(pool, -most)
        room = most - self._match_the_rest()
        self.resize(pool, most)
        return room

    def _match(self, tags: Tags, pool: int, change: int) -> None:
        matched = self._matched[pool]
        self._spare[pool] -= change
        if count := matched.pop(tags, 0) + change:
            matched[tags] = count

    def _match_the_rest(self) -> int:
        """Match whoever can be matched, and count those who are left."""
        unmatched = self._unmatched
        if not unmatched:
            return 0
        for tags in list(unmatched):
            for pool in self._serving[tags]:
                if self._spare[pool] and unmatched[tags]:
                    self._match(tags, pool, seated := min(self._spare[pool], unmatched[tags]))
                    unmatched[tags] -= seated
            while unmatched[tags] and (seated := self._augment(tags, unmatched[tags])):
                unmatched[tags] -= seated
            if not unmatched[tags]:
                del unmatched[tags]
        return sum(unmatched.values())

    def _augment(self, start: Tags, most: int) -> int:
        """Match up to `most` along one shortest chain of needs that make way for each other."""
        if not any(self._spare):
            return 0
        chains: list[tuple[Tags, int, list[tuple[Tags, int, Tags]]]] = [(start, most, [])]
        needs_seen, pools_seen = {start}, set[int]()
        for tags, width, swaps in chains:
            pools = [pool for pool in self._serving[tags] if pool not in pools_seen]
            for pool in pools:
                if self._spare[pool] > 0:
                    width = min(width, self._spare[pool])
                    self._match(tags, pool, width)
                    for arriving, shared, leaving in swaps:
                        self._match(leaving, shared, -width)
                        self._match(arriving, shared, width)
                    return width
            pools_seen.update(pools)
            for pool in pools:
                for other, count in self._matched[pool].items():
                    if other not in needs_seen:
                        needs_seen.add(other)
                        chains.append((other, min(width, count), [*swaps, (tags, pool, other)]))
        return 0
