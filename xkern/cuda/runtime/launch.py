"""How CUDA kernels are declared and launched."""

import math
import threading
from collections.abc import Callable, Hashable, Iterator, Mapping
from typing import Any

import numpy as np

from xkern.core.dtypes import DType, int32, int64
from xkern.core.integers import ceil_div
from xkern.core.view import Buffer, View, address_of, as_view
from xkern.cuda.jit.packing import Reference
from xkern.cuda.jit.program import Definitions, Program, template
from xkern.cuda.runtime import tuning
from xkern.cuda.runtime.driver import Dimensions
from xkern.cuda.runtime.session import GpuSession
from xkern.plans.backend import Launch

# Half of what int32 holds, so that rounding an index up to a tile or adding two offsets cannot overflow.
INDEX32_LIMIT = 2**30
MAX_GRID = (2**31 - 1, 65535, 65535)
MAX_BLOCK = (1024, 1024, 64)
MAX_THREADS = 1024
MAX_SHARED_BYTES = 48 << 10
_SECTOR = 32  # bytes, on which each table starts
_TABLES = Buffer()  # stands for a launch's constant tables, which are uploaded as one


def index_type(*things: View | int) -> DType:
    """Returns the type for indices into these views, and for counts of these sizes."""
    for thing in things:
        if isinstance(thing, View):
            size = reach = 1
            for length, stride in zip(thing.shape, thing.strides):  # noqa: B905
                size *= length
                reach += abs(stride) * (length - 1 or 1)
            thing = size if size > reach else reach
        if abs(thing) >= INDEX32_LIMIT:
            return int64
    return int32


def is_aligned(view: View, elements: int) -> bool:
    """Tells whether a `Pack` of so many elements may start at the view's first. The caller checks its strides."""
    return view.address % min(16, elements * view.dtype.itemsize) == 0


def _dimensions(sizes: int | tuple[int, ...], limits: Dimensions) -> Dimensions:
    x, y, z = (*sizes, 1, 1)[:3] if isinstance(sizes, tuple) else (sizes, 1, 1)
    if not (0 <= x <= limits[0] and 0 <= y <= limits[1] and 0 <= z <= limits[2]):
        raise AssertionError(f"the launch dimensions {sizes} exceed {limits}")
    return int(x), int(y), int(z)


class _Block:
    """Where a thread puts a kernel's arguments, with the table of their addresses that a launch takes."""

    def __init__(self, program: Program) -> None:
        self._memory = np.zeros(ceil_div(program.block.layout.itemsize, 8), int64)
        self.words, self.bytes = self._memory.data, self._memory.data.cast("B")[: program.block.layout.itemsize]
        self._table = np.array(
            [address_of(self._memory) + program.block.offset_of(x) for x in program.parameters], int64
        )
        self.table = address_of(self._table)


class Kernel(threading.local):
    """A launch has copied its arguments once it returns, so each thread needs only one block for them."""

    def __init__(self, program: Program) -> None:
        self.program, self.block = program, _Block(program)

    def launch(
        self, grid: int | tuple[int, ...], block: int | tuple[int, ...], arguments: tuple[Any, ...], shared: int = 0
    ) -> "GpuLaunch":
        """`shared` is the bytes of dynamic shared memory."""
        blocks, threads = _dimensions(grid, MAX_GRID), _dimensions(block, MAX_BLOCK)
        if not 0 < math.prod(threads) <= MAX_THREADS or shared > MAX_SHARED_BYTES:
            raise AssertionError(f"{self.program.name} cannot have {block} threads and {shared} shared bytes")
        return GpuLaunch(self, blocks, threads, arguments, shared)


class GpuLaunch(Launch):
    def __init__(
        self, kernel: Kernel, blocks: Dimensions, threads: Dimensions, arguments: tuple[Any, ...], shared: int
    ) -> None:
        self._kernel, self.blocks, self.threads, self._shared = kernel, blocks, threads, shared
        self.program = program = kernel.program
        self._references: list[Reference] = []
        self.name, self._packed = program.name, program.pack(arguments, 0, self._references)
        self._pointers: list[
            tuple[int, Buffer, int]
        ] = []  # each one's word in the block, its buffer and its offset there
        buffers, tables = [], b""
        for offset, memory, _ in self._references:
            if isinstance(memory, View):
                buffers.append(buffer := memory.owner)
                self._pointers.append((offset // 8, buffer, memory.address - buffer.origin))
            else:
                self._pointers.append((offset // 8, _TABLES, len(tables)))
                tables += memory.tobytes() + bytes(_SECTOR - memory.nbytes % _SECTOR)
        self.buffers, self._tables, self.held_bytes = tuple(buffers), tables, len(tables)

    def run(self, addresses: Mapping[Buffer, int], session: GpuSession) -> None:
        if 0 in self.blocks:
            return
        if self._tables:
            tables, _owner = session.platform.tables.fetch(self._tables, session)
            addresses = {**addresses, _TABLES: tables}
        function, block = session.platform.function(session.place, self.program), self._kernel.block
        block.bytes[:], words = self._packed, block.words
        for word, buffer, offset in self._pointers:
            words[word] = addresses[buffer] + offset
        memory = self._memory(addresses)
        session.driver.launch(function, self.blocks, self.threads, block.table, self._shared, session.stream, memory)

    def _memory(self, addresses: Mapping[Buffer, int]) -> Iterator[tuple[int, int, bool]]:
        for (_, memory, is_written), (_, buffer, offset) in zip(self._references, self._pointers, strict=True):
            view = as_view(memory if isinstance(memory, View) else memory.ravel())
            (start, end), shift = view.extent(), addresses[buffer] + offset - view.address
            yield start + shift, end + shift, is_written


def kernel(name: str, arguments: type) -> Callable[[Callable[..., Definitions]], Callable[..., Kernel]]:
    """Declares the kernel of <name>.cu in the same folder, by a function from its variant to the names the file uses.

    A dtype becomes a type alias, an int or bool a constant, a string a macro, and a `Formula` a device function.
    The named tuple `arguments` declares its parameters: see `jit.parameters`.
    """

    def declare(define: Callable[..., Definitions]) -> Callable[..., Kernel]:
        @tuning.cached(None)
        def variant(*choices: Hashable) -> Kernel:
            body = template(define.__module__.rpartition(".")[0], f"{name}.cu")
            return Kernel(Program(name, body, arguments, define(*choices)))

        return variant

    return declare
