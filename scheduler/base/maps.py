"""A persistent map that cannot leak hash order."""

from __future__ import annotations

import sys
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, Generic, TypeVar, overload

# `immutables` is five times as fast, but from Python 3.14 on it has no wheels and would need a compiler.
if sys.version_info < (3, 14):
    from immutables import Map as _Trie

    _insert, _remove = _Trie[Any, Any].set, _Trie[Any, Any].delete
else:
    from rpds import HashTrieMap as _Trie

    _insert, _remove = _Trie.insert, _Trie.remove

K = TypeVar("K", bound=int | str | tuple[Any, ...])
V = TypeVar("V")
D = TypeVar("D")


class Map(Generic[K, V]):
    """An immutable mapping whose changed copies share structure. It iterates in key order."""

    __slots__ = ("_trie",)

    def __init__(self, items: Iterable[tuple[K, V]] = ()) -> None:
        self._trie: _Trie[K, V] = _Trie(dict(items))

    def _over(self, trie: _Trie[K, V]) -> Map[K, V]:
        new = object.__new__(type(self))
        new._trie = trie
        return new

    def set(self, key: K, value: V) -> Map[K, V]:
        return self._over(_insert(self._trie, key, value))

    def update(self, items: Mapping[K, V]) -> Map[K, V]:
        return self._over(self._trie.update(items)) if items else self

    def discard(self, key: K) -> Map[K, V]:
        return self._over(_remove(self._trie, key)) if key in self._trie else self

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
