"""How CUDA kernels are declared and launched."""

import functools
import itertools
import math
from collections.abc import Callable, Hashable, Iterator
from typing import Any

import numpy as np

from xkern.core import replay
from xkern.core.dtypes import DType, int32, int64
from xkern.core.view import View
from xkern.cuda import session
from xkern.cuda.program import Definitions, Program, template
from xkern.cuda.signature import Locate

# Half of what int32 holds, so that rounding an index up to a tile or adding two offsets cannot overflow.
INDEX32_LIMIT = 2**30
MAX_GRID = (2**31 - 1, 65535, 65535)
MAX_BLOCK = (1024, 1024, 64)
MAX_SHARED_BYTES = 48 << 10
_FIRST_TAG = 1 << 62  # no real address


def index_type(*things: View | int) -> DType:
    """The type for indices into these views, and for counts of these sizes."""
    for thing in things:
        if isinstance(thing, View):
            start, end = thing.extent()
            thing = max(thing.size, (end - start) // thing.dtype.itemsize, *map(abs, thing.strides))
        if abs(thing) >= INDEX32_LIMIT:
            return int64
    return int32


def is_aligned(view: View, elements: int) -> bool:
    """Whether a `Pack` of this many elements may start at the view's first. Its strides are the caller's to check."""
    return view.address % min(16, elements * view.dtype.itemsize) == 0


def empty(shape: tuple[int, ...], dtype: DType) -> View:
    """Temporary memory on the call's GPU, aligned to 256 bytes."""
    return session.current().empty(shape, dtype)


def _dimensions(given: int | tuple[int, ...], limits: tuple[int, int, int]) -> tuple[int, int, int]:
    x, y, z = (*(given if isinstance(given, tuple) else (given,)), 1, 1)[:3]
    if not all(0 <= size <= limit for size, limit in zip((x, y, z), limits, strict=True)):
        raise AssertionError(f"the launch dimensions {given} exceed {limits}")
    return int(x), int(y), int(z)


class Kernel:
    def __init__(self, program: Program) -> None:
        self.program = program

    def run(self, grid: int | tuple[int, ...], block: int | tuple[int, ...], *arguments: Any, shared: int = 0) -> None:
        """Launches on the call's stream, with `shared` bytes of dynamic shared memory.

        Numbers are given plainly and structs as tuples. A pointer is a `View`, None, or a NumPy array, which is a
        constant table and is uploaded once.
        """
        blocks, threads = _dimensions(grid, MAX_GRID), _dimensions(block, MAX_BLOCK)
        if not 0 < math.prod(threads) <= 1024 or shared > MAX_SHARED_BYTES:
            raise AssertionError(f"{self.program.name} cannot have {block} threads and {shared} shared bytes")
        if len(arguments) != len(self.program.parameters):
            raise AssertionError(f"{self.program.name} takes {len(self.program.parameters)} arguments")
        if 0 in blocks:  # CuPy would make it 1
            return
        here = session.current()
        reached: list[tuple[View, bool]] = []
        tables: list[View] = []

        def locate(array: View | np.ndarray, writable: bool) -> int:
            view = array if isinstance(array, View) else here.table(array)
            if view.place != here.place or (writable and view is not array):
                raise AssertionError(f"{self.program.name} was given memory that it cannot use")
            reached.append((view, writable))
            tables.extend([] if view is array else [view])
            return view.address

        packed = self._pack(arguments, locate)
        start = functools.partial(here.driver.launch, here.platform.function(here.place, self.program), blocks, threads)
        start(packed, shared, here.stream, [(*view.extent(), writable) for view, writable in reached])
        if recording := replay.this_thread.recording:
            tags = itertools.count(_FIRST_TAG)
            tagged = self._pack(arguments, lambda array, writable: next(tags))
            recording.steps.append(_step(recording, start, packed, tagged, shared, reached, tables))

    def _pack(self, arguments: tuple[Any, ...], locate: Locate) -> tuple[Any, ...]:
        slots = self.program.parameters
        return tuple([slot.argument(given, locate) for slot, given in zip(slots, arguments, strict=True)])


def _step(
    recording: replay.Recording,
    start: Callable[..., None],
    packed: tuple[Any, ...],
    tagged: tuple[Any, ...],
    shared: int,
    reached: list[tuple[View, bool]],
    tables: list[View],
) -> replay.Step:
    """The same launch for other addresses. `tagged` is `packed` with the k-th pointer replaced by _FIRST_TAG + k."""
    places = [None if view in tables else recording.locate(view) for view, _ in reached]
    spans = [(*view.extent(), view.address, writable) for view, writable in reached]
    for table in tables:
        recording.keep(table, table.size)
    plain: list[tuple[int, ...]] = []
    in_structs: list[tuple[int, ...]] = []
    for position, (real, tags) in enumerate(zip(packed, tagged, strict=True)):
        if type(real) is int:
            if real != tags and (place := places[tags - _FIRST_TAG]):
                plain.append((position, *place))
        elif real.tobytes() != tags.tobytes():
            for word in np.flatnonzero(real.view(int64) != tags.view(int64)):
                if place := places[tags.view(int64)[word] - _FIRST_TAG]:
                    in_structs.append((position, int(word), *place))

    def memory(addresses: list[int]) -> Iterator[tuple[int, int, bool]]:
        for place, (low, high, address, writable) in zip(places, spans, strict=True):
            shift = addresses[place[0]] + place[1] - address if place else 0
            yield low + shift, high + shift, writable

    def step(addresses: list[int], here: session.Session) -> None:
        arguments = list(packed)
        for position, number, offset in plain:
            arguments[position] = addresses[number] + offset
        for position, word, number, offset in in_structs:
            arguments[position] = arguments[position].copy()
            arguments[position].view(int64)[word] = addresses[number] + offset
        for table in tables:
            here.keep_for_graphs(table.address, table)
        start(tuple(arguments), shared, here.stream, memory(addresses))

    return step


def kernel(name: str) -> Callable[[Callable[..., Definitions]], Callable[..., Kernel]]:
    """Declares the kernel `name` of kernels/<name>.cu, by a function from its variant to the names the file uses.

    A dtype becomes a type alias, an int or bool a constant, and a `Formula` a device function.
    """

    def declare(define: Callable[..., Definitions]) -> Callable[..., Kernel]:
        @functools.cache
        def variant(*choices: Hashable) -> Kernel:
            return Kernel(Program(name, template(f"{name}.cu"), define(*choices)))

        return variant

    return declare
