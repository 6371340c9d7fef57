"""Vectors whose lanes are chosen at run time from short stretches of memory, by the widest permute there is."""

from typing import Any, NamedTuple

from llvmlite import ir

from xkern.core.dtypes import int32, uint8
from xkern.cpu import machine
from xkern.cpu.simd import lanes
from xkern.cpu.simd.lowering import I32, llvm_type, suffix
from xkern.cpu.simd.memory import Pointer
from xkern.formulas.value import Value, where

LONGEST_WINDOW = 128


class Windows(NamedTuple):
    """A vector of `vector` bytes is cut into `groups`, each of which takes `unit`s from its own `size` bytes."""

    vector: int
    groups: int
    size: int
    unit: int


def windows_for(itemsize: int) -> Windows:
    if machine.VECTOR_BYTES == 64 and machine.has("avx512f") and itemsize >= 4:
        return Windows(64, 1, LONGEST_WINDOW, 4)
    if machine.VECTOR_BYTES == 64 and machine.has("avx512vbmi"):
        return Windows(64, 1, 64, 1)
    return Windows(32, 2, 16, 1) if machine.VECTOR_BYTES > 16 else Windows(16, 1, 16, 1)


def select(windows: Windows, table: Value, selectors: Value) -> Value:
    """`table` has the bytes of all groups. Each unit of `selectors` is an index, or has its top bit set for zero."""
    if windows.size == 16:
        return lanes.permute_bytes(table, selectors)
    call = table.target.call  # type: ignore[attr-defined]
    if windows.unit == 1:
        chosen = call("llvm.x86.avx512.permvar.qi.512", table.ref.type, table.ref, selectors.ref)
        return where(selectors < 128, Value(table.target, uint8, chosen, 64), 0)
    indices, (low, high) = lanes.reinterpret(selectors, int32), lanes.split(lanes.reinterpret(table, int32), 16)
    chosen = call("llvm.x86.avx512.vpermi2var.d.512", low.ref.type, low.ref, indices.ref, high.ref)
    return lanes.reinterpret(where(indices >= 0, Value(table.target, int32, chosen, 16), 0), uint8)


def _addresses(table: Pointer, indices: Value) -> Any:
    element = llvm_type(table.dtype).as_pointer()
    pointers = table.target.builder.gep(table.target.builder.bitcast(table.ref, element), [I32(0)])
    pointers.indices, pointers.type = [indices.ref], ir.VectorType(element, indices.lanes)  # llvmlite refuses vectors
    return pointers


def _call_on_lanes(name: str, result: Any, x: Any, table: Pointer, indices: Value, *before: Any) -> Any:
    every = ir.Constant(ir.VectorType(ir.IntType(1), indices.lanes), [1] * indices.lanes)
    arguments = *before, _addresses(table, indices), I32(1), every, *(() if before else [x])
    return table.target.call(f"llvm.masked.{name}.{suffix(x.type)}.v{indices.lanes}p0", result, *arguments)


def look_up(table: Pointer, indices: Value) -> Value:
    """`table[indices]`, by the processor's gather where LLVM knows that to be quick."""
    if machine.CHECKS_BOUNDS:
        return table.gather(indices)
    result = llvm_type(table.dtype, indices.lanes)
    return Value(
        table.target, table.dtype, _call_on_lanes("gather", result, result(None), table, indices), indices.lanes
    )


def scatter(table: Pointer, indices: Value, x: Value) -> None:
    """`table[indices] = x`."""
    if machine.CHECKS_BOUNDS:
        for i in range(x.lanes):
            table[lanes.lane(indices, i)] = lanes.lane(x, i)
    else:
        _call_on_lanes("scatter", ir.VoidType(), x.ref, table, indices, x.ref)
