"""The device and stream of the call in progress, and the memory that it borrows there."""

from __future__ import annotations

import contextlib
import functools
import math
import threading
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from xkern.core import arrays, cache, replay
from xkern.core.arrays import Kind
from xkern.core.call import CURRENT_GPU, copy
from xkern.core.dtypes import DType, uint8
from xkern.core.errors import DeviceError
from xkern.core.view import CPU, View, address_of, dense_strides
from xkern.cuda.driver import Driver
from xkern.cuda.program import Program

TABLE_CACHE_BYTES = 128 << 20
_TABLE_OVERHEAD_BYTES = 16 << 10  # so that tiny tables are bounded in number too
_SMALL_TABLE_BYTES = 4096


class Platform:
    """A driver, and what has been loaded through it."""

    def __init__(self, driver: Driver) -> None:
        self.driver = driver
        self._functions: dict[tuple[int, Program], Any] = {}
        self._tables: dict[tuple[int, Any], View] = {}
        self._table_bytes = 0
        self.captured: dict[int, Any] = {}  # memory that a CUDA graph may still use, which is never freed

    def function(self, place: int, program: Program) -> Any:
        if (place, program) not in self._functions:
            with cache.compile_lock:
                if (place, program) not in self._functions:
                    self._functions[place, program] = self.driver.load(program)
        return self._functions[place, program]

    def table(self, place: int, table: np.ndarray) -> View:
        """A constant array on the GPU. The upload ends before this returns, so every stream may read it."""
        key = _key(place, table)
        uploaded = self._tables.get(key)
        if uploaded is None:
            with cache.compile_lock:
                dense = np.ascontiguousarray(table)
                address, memory = self.driver.allocate(max(1, table.nbytes), pooled=False)
                self.driver.transfer(address, address_of(dense), table.nbytes, True, self.driver.side_stream())
                uploaded = View(address, (table.nbytes,), (1,), uint8, place, (memory, table))
                self._tables[key] = uploaded
                self._table_bytes += table.nbytes + _TABLE_OVERHEAD_BYTES
        return uploaded

    def make_room(self) -> None:
        if self._table_bytes > TABLE_CACHE_BYTES:
            self._tables, self._table_bytes = {}, 0

    def holds(self, place: int, table: np.ndarray) -> bool:
        return _key(place, table) in self._tables


def _key(place: int, table: np.ndarray) -> tuple[int, Any]:
    return place, table.tobytes() if table.nbytes <= _SMALL_TABLE_BYTES else id(table)


_platform: Platform | None = None
_thread = threading.local()


def platform() -> Platform:
    global _platform
    if _platform is None:
        _platform = Platform(Driver())
    return _platform


def current() -> Session:
    session: Session = _thread.session
    return session


class Session:
    """Makes a GPU current until `close`. Work goes to the stream that the library of `kind` is using on it."""

    def __init__(self, place: int, kind: Kind) -> None:
        self.platform = platform()
        self.driver = driver = self.platform.driver
        self._outer_device, self._outer_session = driver.current_device(), getattr(_thread, "session", None)
        self.place, self._kind = self._outer_device if place == CURRENT_GPU else place, kind
        if self.place >= driver.device_count:
            raise DeviceError(f"there is no cuda:{place}; use cuda:0 to cuda:{driver.device_count - 1}")
        if self.place != self._outer_device:
            self._outer_context = driver.enter_device(self.place)
        self.stream = driver.stream(kind.stream(self.place))
        self._has_tables = False
        _thread.session = self

    def close(self) -> None:
        _thread.session = self._outer_session
        if self.place != self._outer_device:
            self.driver.restore_context(self._outer_context)

    def on(self, place: int) -> contextlib.AbstractContextManager[Session]:
        """The same call's session on another GPU."""
        is_current = place == self.place and current() is self
        return contextlib.nullcontext(self) if is_current else contextlib.closing(Session(place, self._kind))

    def allocate(self, shape: tuple[int, ...], dtype: DType, order: Sequence[int] | None, place: int) -> Any:
        """An array for the user."""
        with self.on(place):
            return self._kind.allocate(shape, dtype, order, place)

    def empty(self, shape: tuple[int, ...], dtype: DType, order: Sequence[int] | None = None) -> View:
        """Temporary memory, which may be dropped while the stream still has work to do on it."""
        arrays.check_fits(shape, dtype, self.place)
        size = math.prod(shape) * dtype.itemsize
        memory, address = self._borrow(size)
        view = View(address, tuple(shape), dense_strides(shape, order), dtype, self.place, memory)
        if recording := replay.this_thread.recording:
            recording.allocated(view, lambda session: session._borrow(size))
        return view

    def _borrow(self, size: int) -> tuple[Any, int]:
        if self._kind is arrays.TORCH:  # its allocator knows its streams and graphs
            tensor = self._kind.allocate((size,), uint8, None, self.place)
            return tensor, self._kind.address(tensor)
        address, memory = self.driver.allocate(size, pooled=True)
        self.keep_for_graphs(address, memory)
        return memory, address

    def keep_for_graphs(self, address: int, memory: Any) -> None:
        """A graph that is being captured will use this memory whenever it is launched."""
        if self.driver.is_capturing(self.stream):
            self.platform.captured[address] = memory

    def reopener(self) -> Callable[[], Session]:
        return functools.partial(Session, self.place, self._kind)

    def table(self, table: np.ndarray) -> View:
        """Tables are evicted only before a call's first, so that one warm-up leaves all that a capture needs."""
        if not (self._has_tables or self.platform.holds(self.place, table) or self.driver.is_capturing(self.stream)):
            self.platform.make_room()
        self._has_tables = True
        uploaded = self.platform.table(self.place, table)
        self.keep_for_graphs(uploaded.address, uploaded)
        return uploaded

    def move(self, view: View, place: int) -> View:
        """A copy in another place, with the same order of axes. What was broadcast stays so."""
        if CPU not in (view.place, place):
            return self.move(self.move(view, CPU), place)
        distinct = view.unbroadcast()
        order = distinct.order()
        with self.on(place if view.place == CPU else view.place) as there:
            moved = there._like(distinct, order, place)
            if not distinct.is_dense(order):
                gapped, distinct = distinct, there._like(distinct, order, view.place)
                copy(gapped, distinct)
            there.transfer(distinct, moved)
        return moved.broadcast_to(view.shape) if moved.shape != view.shape else moved

    def transfer(self, origin: View, target: View) -> None:
        """Copies between the host and a GPU. Both views are dense, in the same order."""
        if recording := replay.this_thread.recording:
            recording.abandon()
        if target.size:
            with self.on(max(origin.place, target.place)) as there:
                size = target.size * target.dtype.itemsize
                self.driver.transfer(target.address, origin.address, size, target.place != CPU, there.stream)

    def _like(self, view: View, order: Sequence[int], place: int) -> View:
        if place == CPU:
            return arrays.host_empty(view.shape, view.dtype, order)
        return self.empty(view.shape, view.dtype, order)
