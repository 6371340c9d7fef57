"""The constant tables that kernels read, such as a fill or a list of matrices.

They are packed into slabs. Memory of its own for each new table would miss the pools, since the old ones are kept, and
the driver can take longer to allocate than a kernel takes to run.
"""

import ctypes
import threading
import weakref
from typing import Any

from xkern.core.integers import round_up
from xkern.core.lru import Lru
from xkern.cuda.runtime.driver import Driver
from xkern.cuda.runtime.lifetimes import Lifetimes

KEPT_BYTES = 64 << 20  # of pinned memory; each stream that uses a slab has a copy of it on its GPU
SLAB_BYTES = 256 << 10
_ALIGNMENT = 256  # which also bounds the number of tiny tables
_MOST_STREAMS = 8  # that keep a copy of one slab


class _Copy:
    """A slab's memory on a GPU. Each stream has its own, so that none waits for another."""

    def __init__(self, address: int, owner: Any) -> None:
        self.address, self.owner = address, owner
        self.uploaded: set[int] = set()  # the tables' offsets


class _Slab:
    def __init__(self, driver: Driver, size: int) -> None:
        self.size, self.used = size, 0
        self.address, self.owner = driver.allocate_pinned(size)
        self.offsets: dict[bytes, int] = {}
        self.copies: dict[Any, _Copy] = {}

    def add(self, content: bytes) -> None:
        ctypes.memmove(self.address + self.used, content, len(content))
        self.offsets[content] = self.used
        self.used += round_up(len(content), _ALIGNMENT)


class Tables:
    """Those of one driver. The slabs that were used longest ago are dropped."""

    def __init__(self, driver: Driver, lifetimes: Lifetimes) -> None:
        self._driver, self._lifetimes, self._lock = driver, lifetimes, threading.Lock()
        self._kept: Lru[_Slab, _Slab] = Lru(KEPT_BYTES)
        self._homes: weakref.WeakValueDictionary[bytes, _Slab] = weakref.WeakValueDictionary()
        self._open: _Slab | None = None
        self._captured: set[Any] = set()  # what a CUDA graph may still read, which is never freed

    def fetch(self, content: bytes, session: Any) -> tuple[int, Any]:
        """The table's address on the session's GPU, and its owner."""
        driver, stream = self._driver, session.stream
        is_capturing = driver.is_capturing(stream)
        key = session.stream_key
        with self._lock:
            slab = self._homes.get(content) or self._add(content)
            if self._kept.get(slab) is None:
                self._kept.put(slab, slab, slab.size)
            copy, offset = slab.copies.get(key), slab.offsets[content]
            if is_capturing:
                self._captured.update((slab, copy))
            if copy is not None and offset in copy.uploaded:
                return copy.address + offset, copy
            if is_capturing:  # the upload is part of the graph, and has not happened
                address, owner = session.borrow(len(content))
                self._captured.add(_Copy(address, owner))
                driver.upload(address, slab.address + offset, len(content), stream)
                return address, owner
            if copy is None:
                if len(slab.copies) >= _MOST_STREAMS:
                    slab.copies.clear()
                copy = slab.copies[key] = _Copy(*driver.allocate(slab.size, stream))
            driver.upload(copy.address + offset, slab.address + offset, len(content), stream)
            copy.uploaded.add(offset)
        self._lifetimes.hold(slab, stream)
        return copy.address + offset, copy

    def _add(self, content: bytes) -> _Slab:
        slab = self._open
        if len(content) > SLAB_BYTES:
            slab = _Slab(self._driver, round_up(len(content), SLAB_BYTES))
        elif slab is None or slab.used + len(content) > slab.size:
            slab = self._open = _Slab(self._driver, SLAB_BYTES)
        slab.add(content)
        self._homes[content] = slab
        return slab
