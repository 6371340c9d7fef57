"""The device and stream of the call in progress, and the memory that it borrows there."""

import threading
from collections.abc import Iterable
from typing import Any

from xkern.core import arrays, cache
from xkern.core.arrays import Kind
from xkern.core.dtypes import uint8
from xkern.core.errors import DeviceError
from xkern.core.view import CPU, CURRENT_GPU, View, as_view
from xkern.cuda.jit.program import Program
from xkern.cuda.runtime.driver import Driver
from xkern.cuda.runtime.lifetimes import Lifetimes
from xkern.cuda.runtime.tables import Tables

_PER_THREAD_STREAM = 2  # the handle that means another stream in each thread


class Platform:
    """A driver, and what has been loaded through it."""

    def __init__(self, driver: Driver) -> None:
        self.driver = driver
        self._functions: dict[tuple[int, Program], Any] = {}
        self.lifetimes = Lifetimes(driver)
        self.tables = Tables(driver, self.lifetimes)
        self.captured: dict[int, Any] = {}  # memory that a CUDA graph may still use, which is never freed

    def function(self, place: int, program: Program) -> Any:
        if (function := self._functions.get((place, program))) is None:
            with cache.compile_lock:
                if (function := self._functions.get((place, program))) is None:
                    function = self._functions[place, program] = self.driver.load(program)
        return function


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
        self.platform = _platform or platform()
        self.driver = driver = self.platform.driver
        self._outer_device = driver.current_device()
        self.place, self._kind = self._outer_device if place == CURRENT_GPU else place, kind
        if self.place >= driver.device_count:
            raise DeviceError(f"there is no cuda:{place}; use cuda:0 to cuda:{driver.device_count - 1}")
        if self.place != self._outer_device:
            self._outer_context = driver.enter_device(self.place)
        self.stream = driver.stream(kind.stream(self.place))

    @property
    def stream_key(self) -> tuple[int, int, int]:
        """Equal for sessions whose launches run one after another."""
        return self.place, self.stream.ptr, self.stream.ptr == _PER_THREAD_STREAM and threading.get_ident()

    @staticmethod
    def device_count() -> int:
        return platform().driver.device_count

    def close(self) -> None:
        if self.place != self._outer_device:
            self.driver.restore_context(self._outer_context, self._outer_device)

    def outlive_launches(self, given: Iterable[View]) -> None:
        """Keeps those of a call's arrays whose memory could be given out again before its launches have run."""
        borrowed = [view.owner for view in given if arrays.is_borrowed(view.owner)]
        if borrowed and not self.driver.is_capturing(self.stream):
            self.platform.lifetimes.hold(borrowed, self.stream)
        else:
            self.platform.lifetimes.release_finished(self.stream)

    def lent(self, result: Any) -> Any:
        """Returns a view of a CuPy array for another library, which may drop it while its own work is still queued."""
        view = result.view()
        self.platform.lifetimes.lend(view, result, result.nbytes, self.place)
        return view

    def wait(self) -> None:
        self.driver.wait_for(self.stream)

    def borrow(self, size: int) -> tuple[int, Any]:
        if self._kind is arrays.TORCH:  # its allocator knows its streams and graphs
            tensor, memory = self._kind.allocator(((size,), uint8, None), self.place)()
            return as_view(memory).address, tensor
        address, owner = self.driver.allocate(size, self.stream)
        if self.driver.is_capturing(self.stream):
            self.platform.captured[address] = owner
        return address, owner

    def transfer(self, origin: View, target: View) -> None:
        """Copies between the host and this GPU, and waits for it. Both views are dense, in the same order."""
        size = target.size * target.dtype.itemsize
        self.driver.transfer(target.address, origin.address, size, target.place != CPU, self.stream)
