"""Looks bytes up in a table of 256 values, in the place of a formula."""

from collections.abc import Sequence

from xkern.core.dtypes import DType, int32, uint8
from xkern.cpu import machine
from xkern.cpu.simd import lanes
from xkern.cpu.simd.lowering import lowering_of
from xkern.cpu.simd.memory import Pointer
from xkern.formulas.value import Value, where

ENTRIES, _PERMUTED = 256, 64
_PERMUTES = machine.VECTOR_BYTES == _PERMUTED and machine.has("avx512vbmi")
_GATHERED_WORK = 4  # of one load from the table, in the units of `Graph.work` for each lane that a vector has


def work(dtype: DType) -> int:
    """Returns what an element costs, in the units of `Graph.work`."""
    return 2 * dtype.itemsize if _PERMUTES else _GATHERED_WORK * machine.VECTOR_BYTES // 4


def planes_of(table: Pointer) -> tuple[Value, ...]:
    """Returns the first bytes of all the values, then their second bytes and so on, if the processor can use those."""
    size = table.dtype.itemsize
    parts = [(table + i).view(uint8).load(_PERMUTED * size) for i in range(0, ENTRIES * _PERMUTES, _PERMUTED)]
    return tuple([lanes.shuffle(part, range(byte, part.lanes, size)) for byte in range(size) for part in parts])


def _permuted(low: Value, high: Value, indices: Value) -> Value:
    ref = lowering_of(low).call("llvm.x86.avx512.vpermi2var.qi.512", low.ref.type, low.ref, indices.ref, high.ref)
    return Value(low.target, uint8, ref, _PERMUTED)


def look_up(table: Pointer, planes: Sequence[Value], indices: Value) -> Value:
    if not planes:
        return table.gather(indices.astype(int32))
    count, size = indices.lanes, table.dtype.itemsize
    indices = lanes.shuffle(indices, [i % count for i in range(_PERMUTED)])
    found = [
        where(indices < ENTRIES // 2, _permuted(a, b, indices), _permuted(c, d, indices))
        for a, b, c, d in zip(*[iter(planes)] * 4, strict=True)
    ]
    together = lanes.shuffle(lanes.concat(found), [byte * _PERMUTED + i for i in range(count) for byte in range(size)])
    return lanes.reinterpret(together, table.dtype)
