"""How CUDA kernels are declared and launched."""

import functools
import math
from collections.abc import Callable, Hashable
from typing import Any

import numpy as np

from xkern.core.dtypes import DType, int32, int64
from xkern.core.view import View
from xkern.cuda import session
from xkern.cuda.program import Definitions, Program, template

# Half of what int32 holds, so that rounding an index up to a tile or adding two offsets cannot overflow.
INDEX32_LIMIT = 2**30
MAX_GRID = (2**31 - 1, 65535, 65535)
MAX_BLOCK = (1024, 1024, 64)
MAX_SHARED_BYTES = 48 << 10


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

        def locate(array: View | np.ndarray, writable: bool) -> int:
            view = array if isinstance(array, View) else here.table(array)
            if view.place != here.place or (writable and view is not array):
                raise AssertionError(f"{self.program.name} was given memory that it cannot use")
            reached.append((view, writable))
            return view.address

        packed = tuple(
            [slot.argument(given, locate) for slot, given in zip(self.program.parameters, arguments, strict=True)]
        )
        function = here.platform.function(here.place, self.program)
        memory = [(*view.extent(), writable) for view, writable in reached]
        here.driver.launch(function, blocks, threads, packed, shared, here.stream, memory)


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
