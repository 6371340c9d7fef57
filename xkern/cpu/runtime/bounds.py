"""With NUMBA_BOUNDSCHECK=1, every access of a kernel must lie within one of the call's arrays."""

import contextlib
import threading
from collections.abc import Iterator, Sequence

from xkern.cpu import machine
from xkern.cpu.jit.linker import bounds_table
from xkern.cpu.simd.memory import Pointer, bounds_of
from xkern.formulas.value import Value

_checking = threading.Lock()


@contextlib.contextmanager
def checked(ranges: Sequence[tuple[int, int]]) -> Iterator[None]:
    """Raises if code run inside strays from these (start, end) addresses."""
    ranges = [*ranges, (bounds_table.ctypes.data, bounds_table.ctypes.data + bounds_table.nbytes)]
    with _checking:
        bounds_table[1] = 1 + len(ranges)  # the first range is the pool's own
        bounds_table[4 : 4 + 2 * len(ranges)] = [bound for pair in ranges for bound in pair]
        yield
        if stray := int(bounds_table[0]):
            bounds_table[0] = 0
            raise IndexError(f"a kernel reached {stray:#x}, outside {[tuple(map(hex, pair)) for pair in ranges]}")


def allow(start: Pointer, size: Value | int) -> None:
    """In traced code, adds a range of `size` bytes."""
    if machine.CHECKS_BOUNDS:
        table = bounds_of(start.target)
        count = table[1]
        table[2 * count + 2], table[2 * count + 3], table[1] = start.address(), start.address() + size, count + 1
