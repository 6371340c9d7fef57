"""A call that keeps coming with one shape keeps its tables on the GPU, and then takes a single launch."""

from collections.abc import Mapping, Sequence
from typing import Any

from xkern.core.view import Buffer
from xkern.cuda.runtime.session import GpuSession
from xkern.plans.backend import Launch

_BUILDS = 8  # before the tables are kept. Memory that is not given back may cost more to get than several builds
_MOST_KEPT_BYTES = 1 << 20


class WithTables(Launch):
    """The last launch reads the temporary `tables`, which the others fill."""

    def __init__(self, launches: Sequence[Launch], tables: Buffer) -> None:
        self._launches, self._tables, self._size = launches, tables, tables.size or 1
        self._may_keep = self._size <= _MOST_KEPT_BYTES
        self.buffers = tuple([buffer for each in launches for buffer in each.buffers if buffer is not tables])
        self.held_bytes = sum(each.held_bytes for each in launches) + self._size * self._may_keep
        self.name = ", ".join(map(str, launches))
        self._builds = 0
        self._kept: tuple[Any, int, Any] = None, 0, None  # for one stream: the address, and its owner

    def run(self, addresses: Mapping[Buffer, int], session: GpuSession) -> None:
        # A graph may outlive what is kept here, so it builds its own.
        stream = None if session.driver.is_capturing(session.stream) else session.stream_key
        kept_for, address, owner = self._kept
        if stream is not None and stream == kept_for:
            self._launches[-1].run({**addresses, self._tables: address}, session)
            return
        self._builds += stream is not None and self._may_keep
        keeps = stream is not None and self._builds >= _BUILDS
        # torch's allocator may be lending from a CUDA graph's own pool, in which nothing else may stay alive.
        address, owner = session.driver.allocate(self._size, session.stream) if keeps else session.borrow(self._size)
        for launch in self._launches:
            launch.run({**addresses, self._tables: address}, session)
        if keeps:
            self._kept, self._builds = (stream, address, owner), 0
