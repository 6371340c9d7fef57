"""A cache with a limit in bytes."""

import collections
import functools
import threading
from collections.abc import Callable, Hashable
from typing import Any, Generic, TypeVar

from xkern.core.locks import hold_across_forks

Key = TypeVar("Key")
Entry = TypeVar("Entry")

_OVERHEAD_BYTES = 1024  # of an entry and its key, as Python objects
_changing = threading.Lock()
hold_across_forks(_changing)


class Lru(Generic[Key, Entry]):
    """Drops the entries that were used longest ago. One that is larger than the limit is not kept."""

    def __init__(self, most_bytes: int) -> None:
        self.most_bytes, self.held_bytes = most_bytes, 0
        self._entries: collections.OrderedDict[Key, tuple[Entry, int]] = collections.OrderedDict()

    def get(self, key: Key) -> Entry | None:
        try:
            self._entries.move_to_end(key)
            return self._entries[key][0]
        except KeyError:
            return None

    def put(self, key: Key, entry: Entry, size: int) -> None:
        # Never waits, since a fork or a finaliser may be waiting for this thread. A cache can do without an entry.
        if size <= self.most_bytes and _changing.acquire(blocking=False):
            try:
                self.held_bytes += size - self._entries.pop(key, (None, 0))[1]
                self._entries[key] = entry, size
                while self.held_bytes > self.most_bytes:
                    self.held_bytes -= self._entries.popitem(last=False)[1][1]
            finally:
                _changing.release()

    def clear(self) -> None:
        self._entries, self.held_bytes = collections.OrderedDict(), 0


def cached(most_bytes: int, size: Callable[[Any], int]) -> Callable[[Callable[..., Entry]], Callable[..., Entry]]:
    """`functools.lru_cache`, for results that hold `size` bytes of tables."""

    def decorate(function: Callable[..., Entry]) -> Callable[..., Entry]:
        entries: Lru[Hashable, Entry] = Lru(most_bytes)

        @functools.wraps(function)
        def look_up(*key: Hashable) -> Entry:
            if (entry := entries.get(key)) is None:
                entry = function(*key)
                entries.put(key, entry, size(entry) + _OVERHEAD_BYTES)
            return entry

        return look_up

    return decorate


def keep(cache: dict[Key, Entry], key: Key, value: Entry, most: int) -> Entry:
    """Adds to a cache that is a bare dictionary, for speed, and that starts afresh once it is full."""
    if len(cache) >= most:
        cache.clear()
    cache[key] = value
    return value
