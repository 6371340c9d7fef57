"""Small functions that the numba code of every family uses."""

from collections.abc import Callable
from typing import Any

from xkern.core import integers
from xkern.core.dtypes import int64, uint8
from xkern.cpu.jit.declare import flattened, traced
from xkern.cpu.simd import memory
from xkern.cpu.simd.memory import Pointer, pointer_at
from xkern.formulas.value import Value, quotient, where

address = traced(Pointer.address)
bytes_at = traced(pointer_at, dtype=uint8)
words_at = traced(pointer_at, dtype=int64)
as_words = traced(Pointer.view, dtype=int64)
moved = traced(memory.moved)
clear = traced(Pointer.clear)


@traced
def ceil_div(dividend: Any, divisor: Any) -> Any:
    """For a positive divisor. It also takes Python's integers."""
    if not isinstance(dividend, Value):
        return integers.ceil_div(dividend, divisor)
    whole = quotient(dividend, divisor)
    return where(whole * divisor < dividend, whole + 1, whole)


@traced
def round_up(number: Any, unit: Any) -> Any:
    return ceil_div(number, unit) * unit


@traced
def even_parts(total: Any, most: Any, unit: Any) -> Any:
    """The size of equal parts of about `most` that cover `total`, as a multiple of `unit`."""
    return round_up(ceil_div(total, ceil_div(total, most)), unit)


@traced
def write_record(table: Pointer, index: Value, record: Any) -> None:
    """Writes an entry of a table of int64s. Tuples within it are flattened."""
    fields = list(flattened(record))
    for i, field in enumerate(fields):
        (table + index * len(fields))[i] = field.astype(int64)


def reader(record: Any) -> Callable[..., Any]:
    """A function of (table, index) that reads an entry of a table of int64s as the named tuple `record`."""
    count = len(record._fields)

    def read(table: Pointer, index: Value) -> Any:
        return record(*((table + index * count)[i] for i in range(count)))

    return traced(read)
