"""Small functions that the numba code of every family uses."""

from collections.abc import Callable
from typing import Any

from xkern.core import integers
from xkern.core.dtypes import int64, uint8
from xkern.cpu.jit.declare import traced
from xkern.cpu.simd import memory
from xkern.cpu.simd.memory import Pointer, pointer_at
from xkern.formulas.value import Value, quotient, where

address = traced(Pointer.address)
bytes_at = traced(pointer_at, dtype=uint8)
words_at = traced(pointer_at, dtype=int64)
as_words = traced(Pointer.view, dtype=int64)
moved = traced(memory.moved)


@traced
def ceil_div(dividend: Any, divisor: Any) -> Any:
    """For a positive divisor. It also takes Python's integers."""
    if not isinstance(dividend, Value):
        return integers.ceil_div(dividend, divisor)
    whole = quotient(dividend, divisor)
    return where(whole * divisor < dividend, whole + 1, whole)


def reader(record: Any) -> Callable[..., Any]:
    """A function of (table, index) that reads an entry of a table of int64s as the named tuple `record`."""
    count = len(record._fields)

    def read(table: Pointer, index: Value) -> Any:
        return record(*((table + index * count)[i] for i in range(count)))

    return traced(read)
