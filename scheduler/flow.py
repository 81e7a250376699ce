"""A minimum-cost maximum flow, for graphs of a few dozen vertices.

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
        while path := self._cheapest_path(source, sink):
            width = min(edge.room for edge in path)
            for edge in path:
                edge.room -= width
                edge.back.room += width

    def _cheapest_path(self, source: Hashable, sink: Hashable) -> list[Edge]:
        costs: dict[Hashable, int] = {source: 0}
        reached_by: dict[Hashable, Edge] = {}
        queue = deque([source])
        while queue:
            tail = queue.popleft()
            for edge in self._leaving[tail]:
                if edge.room and (cost := costs[tail] + edge.cost) < costs.get(edge.head, cost + 1):
                    costs[edge.head], reached_by[edge.head] = cost, edge
                    queue.append(edge.head)
        path: list[Edge] = []
        while sink in reached_by:
            path.append(reached_by[sink])
            sink = path[-1].back.head
        return path
