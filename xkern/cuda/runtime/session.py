"""The device and stream of the call in progress, and the memory that it borrows there."""

import collections
import threading
from typing import Any

from xkern.core import arrays, cache
from xkern.core.arrays import Kind
from xkern.core.dtypes import uint8
from xkern.core.errors import DeviceError
from xkern.core.lru import Lru
from xkern.core.view import CPU, CURRENT_GPU, View
from xkern.cuda.jit.program import Program
from xkern.cuda.runtime.driver import Driver

TABLE_CACHE_BYTES = 64 << 20
_TABLE_OVERHEAD_BYTES = 16 << 10  # so that tiny tables are bounded in number too
_MOST_STREAMS = 8  # that keep a copy of one table
_PER_THREAD_STREAM = 2  # the handle that means another stream in each thread


class Platform:
    """A driver, and what has been loaded through it."""

    def __init__(self, driver: Driver) -> None:
        self.driver = driver
        self._functions: dict[tuple[int, Program], Any] = {}
        # By GPU and content: a pinned copy, and each stream's (address, owner).
        self.tables: Lru[tuple[int, bytes], tuple[Any, dict[Any, tuple[int, Any]]]] = Lru(TABLE_CACHE_BYTES)
        self.uploading: collections.deque[tuple[Any, Any]] = collections.deque()  # an event, and what it keeps alive
        self.captured: dict[int, Any] = {}  # memory that a CUDA graph may still use, which is never freed

    def function(self, place: int, program: Program) -> Any:
        if (place, program) not in self._functions:
            with cache.compile_lock:
                if (place, program) not in self._functions:
                    self._functions[place, program] = self.driver.load(program)
        return self._functions[place, program]


_platform: Platform | None = None


def platform() -> Platform:
    global _platform
    if _platform is None:
        with cache.compile_lock:
            _platform = _platform or Platform(Driver())
    return _platform


class GpuSession:
    """Makes a GPU current until `close`. Work goes to the stream that the library of `kind` is using on it."""

    def __init__(self, place: int, kind: Kind) -> None:
        self.platform = platform()
        self.driver = driver = self.platform.driver
        self._outer_device = driver.current_device()
        self.place, self._kind = self._outer_device if place == CURRENT_GPU else place, kind
        if self.place >= driver.device_count:
            raise DeviceError(f"there is no cuda:{place}; use cuda:0 to cuda:{driver.device_count - 1}")
        if self.place != self._outer_device:
            self._outer_context = driver.enter_device(self.place)
        self.stream = driver.stream(kind.stream(self.place))

    @staticmethod
    def device_count() -> int:
        return platform().driver.device_count

    def close(self) -> None:
        if self.place != self._outer_device:
            self.driver.restore_context(self._outer_context)

    def borrow(self, size: int) -> tuple[int, Any]:
        if self._kind is arrays.TORCH:  # its allocator knows its streams and graphs
            tensor = self._kind.allocate((size,), uint8, None, self.place)
            return self._kind.address(tensor), tensor
        address, owner = self.driver.allocate(size, self.stream)
        if self.driver.is_capturing(self.stream):
            self.platform.captured[address] = owner
        return address, owner

    def table(self, content: bytes) -> tuple[int, Any]:
        """The address and owner of a constant. Each stream uploads its own copy, so that none waits for another."""
        driver, platform, key = self.driver, self.platform, (self.place, content)
        is_capturing = driver.is_capturing(self.stream)
        if not (entry := platform.tables.get(key)):
            if not is_capturing:  # asking an event would spoil the capture
                self._release_uploaded()
            entry = driver.pin(content), {}
            platform.tables.put(key, entry, len(content) + _TABLE_OVERHEAD_BYTES)
        pinned, copies = entry
        stream = self.stream.ptr, self.stream.ptr == _PER_THREAD_STREAM and threading.get_ident()
        if not (found := copies.get(stream)):
            found = self.borrow(len(content)) if is_capturing else driver.allocate(len(content), self.stream)
            driver.upload(found[0], pinned, len(content), self.stream)
            if not is_capturing:  # or else the upload is part of the graph, and has not happened
                platform.uploading.append((driver.mark(self.stream), pinned))
                if len(copies) >= _MOST_STREAMS:
                    copies.clear()
                copies[stream] = found
        if is_capturing:
            platform.captured[id(found)] = pinned, found
        return found

    def _release_uploaded(self) -> None:
        with cache.compile_lock:
            while self.platform.uploading and self.platform.uploading[0][0].done:
                self.platform.uploading.popleft()

    def transfer(self, origin: View, target: View) -> None:
        """Copies between the host and this GPU, and waits for it. Both views are dense, in the same order."""
        size = target.size * target.dtype.itemsize
        self.driver.transfer(target.address, origin.address, size, target.place != CPU, self.stream)
