"""A persistent map that cannot leak hash order."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from typing import Any, Generic, TypeVar, overload

from rpds import HashTrieMap

K = TypeVar("K", bound=int | str | tuple[Any, ...])
V = TypeVar("V")
D = TypeVar("D")


class Map(Generic[K, V]):
    """An immutable mapping whose changed copies share structure. It iterates in key order."""

    __slots__ = ("_trie",)

    def __init__(self, items: Iterable[tuple[K, V]] = ()) -> None:
        self._trie: HashTrieMap[K, V] = HashTrieMap(dict(items))

    @staticmethod
    def _over(trie: HashTrieMap[K, V]) -> Map[K, V]:
        new: Map[K, V] = Map.__new__(Map)  # pyright: ignore[reportUnknownVariableType, reportUnknownMemberType]
        new._trie = trie
        return new

    def set(self, key: K, value: V) -> Map[K, V]:
        return self._over(self._trie.insert(key, value))

    def update(self, items: Mapping[K, V]) -> Map[K, V]:
        return self._over(self._trie.update(items)) if items else self

    def discard(self, key: K) -> Map[K, V]:
        return self._over(self._trie.discard(key))

    @overload
    def get(self, key: K) -> V | None: ...
    @overload
    def get(self, key: K, default: D) -> V | D: ...
    def get(self, key: K, default: object = None) -> object:
        return self._trie.get(key, default)

    def items(self) -> list[tuple[K, V]]:
        return [(key, self._trie[key]) for key in self]

    def values(self) -> list[V]:
        return [self._trie[key] for key in self]

    def __getitem__(self, key: K) -> V:
        return self._trie[key]

    def __contains__(self, key: K) -> bool:
        return key in self._trie

    def __len__(self) -> int:
        return len(self._trie)

    def __iter__(self) -> Iterator[K]:
        return iter(sorted(self._trie))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Map) and self.items() == other.items()  # pyright: ignore[reportUnknownMemberType]

    def __repr__(self) -> str:
        return f"Map({self.items()!r})"
