"""How CUDA kernels are declared and launched."""

import math
from collections.abc import Callable, Hashable, Iterator, Mapping
from typing import Any

import numpy as np

from xkern.core.dtypes import DType, int32, int64
from xkern.core.view import Buffer, View
from xkern.cuda.jit.parameters import Reference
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


def _dimensions(given: int | tuple[int, ...], limits: tuple[int, int, int]) -> tuple[int, int, int]:
    x, y, z = (*(given if isinstance(given, tuple) else (given,)), 1, 1)[:3]
    if not all(0 <= size <= limit for size, limit in zip((x, y, z), limits, strict=True)):
        raise AssertionError(f"the launch dimensions {given} exceed {limits}")
    return int(x), int(y), int(z)


class Kernel:
    def __init__(self, program: Program) -> None:
        self.program = program

    def launch(
        self, grid: int | tuple[int, ...], block: int | tuple[int, ...], arguments: tuple[Any, ...], shared: int = 0
    ) -> "GpuLaunch":
        """With `shared` bytes of dynamic shared memory."""
        blocks, threads = _dimensions(grid, MAX_GRID), _dimensions(block, MAX_BLOCK)
        if not 0 < math.prod(threads) <= MAX_THREADS or shared > MAX_SHARED_BYTES:
            raise AssertionError(f"{self.program.name} cannot have {block} threads and {shared} shared bytes")
        if getattr(arguments, "_fields", None) != tuple([each.name for each in self.program.parameters]):
            raise AssertionError(f"{self.program.name} was given another kernel's arguments")
        return GpuLaunch(self.program, blocks, threads, arguments, shared)


class GpuLaunch(Launch):
    def __init__(
        self, program: Program, blocks: Dimensions, threads: Dimensions, arguments: tuple[Any, ...], shared: int
    ) -> None:
        self.program, self.blocks, self.threads, self._shared = program, blocks, threads, shared
        self.name = program.name
        self._packed: list[Any] = []  # as CuPy passes them by value: a NumPy number, or one block of bytes
        # For each pointer: its argument, its word within that if it is in a struct, its buffer and its offset there.
        self._slots: list[tuple[int, int | None, Buffer, int]] = []
        self._extents: list[tuple[Buffer, int, int, bool]] = []
        tables = bytearray()
        for position, (slot, given) in enumerate(zip(program.parameters, arguments, strict=True)):
            block = bytearray(slot.layout.itemsize)
            for reference in slot.pack(given, block, 0):
                self._slots.append(
                    (position, reference.offset // 8 if slot.members else None, *self._place(reference, tables))
                )
            is_number = slot.layout.kind in "iub" or slot.layout in (np.float32, np.float64)
            self._packed.append(
                np.frombuffer(block, slot.layout)[0] if is_number else np.frombuffer(block, f"V{len(block)}")
            )
        self._tables, self.held_bytes = bytes(tables), len(tables)
        self.buffers = tuple([buffer for _, _, buffer, _ in self._slots if buffer is not _TABLES])

    def _place(self, reference: Reference, tables: bytearray) -> tuple[Buffer, int]:
        _, memory, is_written = reference
        if isinstance(memory, View):
            self._extents.append((memory.owner, *memory.extent(), is_written))
            return memory.owner, memory.address - memory.owner.origin
        start = len(tables)
        tables += memory.tobytes() + bytes(_SECTOR - memory.nbytes % _SECTOR)
        self._extents.append((_TABLES, start, start + memory.nbytes, False))
        return _TABLES, start

    def run(self, addresses: Mapping[Buffer, int], session: GpuSession) -> None:
        if 0 in self.blocks:  # CuPy would make it 1
            return
        if self._tables:
            tables, _owner = session.platform.tables.fetch(self._tables, session)
            addresses = {**addresses, _TABLES: tables}
        arguments = self._packed.copy()
        for position, word, buffer, offset in self._slots:
            if word is None:
                arguments[position] = addresses[buffer] + offset
            else:
                if arguments[position] is self._packed[position]:
                    arguments[position] = arguments[position].copy()
                arguments[position].view(int64)[word] = addresses[buffer] + offset
        function, memory = session.platform.function(session.place, self.program), self._memory(addresses)
        session.driver.launch(
            function, self.blocks, self.threads, tuple(arguments), self._shared, session.stream, memory
        )

    def _memory(self, addresses: Mapping[Buffer, int]) -> Iterator[tuple[int, int, bool]]:
        for buffer, start, end, is_written in self._extents:
            yield addresses[buffer] + start - buffer.origin, addresses[buffer] + end - buffer.origin, is_written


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
