"""A minimum-cost maximum flow.

Which of several equally cheap flows is found decides which worker moves, so it is part of the rules.
A library's answer could change with its version.
"""

from collections import defaultdict, deque
from collections.abc import Hashable


class Edge:
    __slots__ = ("back", "cost", "head", "room")
    back: "Edge"

    def __init__(self, head: Hashable, room: int, cost: int) -> None:
        self.head, self.room, self.cost = head, room, cost

    @property
    def flow(self) -> int:
        return self.back.room


class Network:
    def __init__(self) -> None:
        self._leaving: defaultdict[Hashable, list[Edge]] = defaultdict(list)

    def connect(self, tail: Hashable, head: Hashable, room: int, cost: int = 0) -> Edge:
        edge, back = Edge(head, room, cost), Edge(tail, 0, -cost)
        edge.back, back.back = back, edge
        self._leaving[tail].append(edge)
        self._leaving[head].append(back)
        return edge

    def saturate(self, source: Hashable, sink: Hashable) -> None:
        while sink in (costs := self._costs(source)):
            self._fill_cheapest_paths(source, sink, costs)

    def _costs(self, source: Hashable) -> dict[Hashable, tuple[int, int]]:
        """The least cost of reaching each vertex, and the fewest edges at that cost."""
        costs: dict[Hashable, tuple[int, int]] = {source: (0, 0)}
        queue = deque([source])
        while queue:
            cost, length = costs[tail := queue.popleft()]
            for edge in self._leaving[tail]:
                if edge.room and (edge.head not in costs or (cost + edge.cost, length + 1) < costs[edge.head]):
                    costs[edge.head] = cost + edge.cost, length + 1
                    queue.append(edge.head)
        return costs

    def _fill_cheapest_paths(self, source: Hashable, sink: Hashable, costs: dict[Hashable, tuple[int, int]]) -> None:
        onward = {
            tail: [e for e in reversed(self._leaving[tail]) if e.room and costs[e.head] == (cost + e.cost, length + 1)]
            for tail, (cost, length) in costs.items()
        }
        path: list[Edge] = []
        while path or onward[source]:
            here = path[-1].head if path else source
            if here == sink:
                width = min(edge.room for edge in path)
                for edge in path:
                    edge.room -= width
                    edge.back.room += width
                path.clear()
            elif not onward[here]:
                onward[path.pop().back.head].pop()
            elif onward[here][-1].room:
                path.append(onward[here][-1])
            else:
                onward[here].pop()
