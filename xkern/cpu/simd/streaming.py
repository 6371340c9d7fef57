"""Stores that go past the caches, and so spare memory the read of each line that is about to be overwritten."""

from llvmlite import ir

from xkern.cpu import machine
from xkern.cpu.simd.lanes import split
from xkern.cpu.simd.lowering import I32
from xkern.cpu.simd.memory import Pointer
from xkern.formulas.value import Value

CACHED_BYTES = 32 << 20  # a call that reads and writes more evicts its own result from a usual last-level cache


def write(at: Pointer, x: Value, streams: bool) -> None:
    """With `streams`, a `fence` must follow before the data is handed on. Only multiples of 16 bytes are streamed."""
    lanes = 16 // x.dtype.itemsize
    if not streams or not machine.IS_X86 or x.lanes % lanes:
        at.store(x)
        return
    at._check(x.lanes)
    builder = at.target.builder
    with builder.if_else(((at.address() & 15) == 0).ref, likely=True) as (aligned, unaligned):
        with aligned:
            for i, part in enumerate(split(x, lanes)):
                store = builder.store(part.ref, (at + i * lanes)._as(lanes), align=16)
                store.set_metadata("nontemporal", builder.module.add_metadata([I32(1)]))
        with unaligned:
            at._write(x)


def fence(beside: Pointer) -> None:
    if machine.IS_X86:
        beside.target.call("llvm.x86.sse.sfence", ir.VoidType())
