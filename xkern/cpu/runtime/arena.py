"""Shares out a thread's scratch, in compiled code."""

from xkern.cpu.jit import inline
from xkern.cpu.jit.helpers import ceil_div
from xkern.cpu.simd.memory import Pointer
from xkern.cpu.simd.structs import Bytes, Struct

LINE = 64  # the bytes of a cache line


class Arena(Struct):
    free: Bytes


@inline
def take(arena: Arena, size: int) -> Pointer:
    """Whole cache lines."""
    at = arena.free
    arena.free = at + (size + LINE - 1 & -LINE)
    return at


@inline
def row_pitch(size: int) -> int:
    """Rows have room for one more vector, and lie an odd number of cache lines apart to share the cache well."""
    return int((ceil_div(size, LINE) + 1 | 1) * LINE)
