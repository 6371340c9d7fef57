"""Atomics, calls through addresses and the floating-point mode: what the thread pool needs of the processor."""

from llvmlite import ir

from xkern.core.dtypes import int32, int64
from xkern.cpu import machine
from xkern.cpu.simd.lowering import I32, I64, lowering_of
from xkern.cpu.simd.memory import Pointer
from xkern.formulas.value import Value

_VOID = ir.VoidType()
_DEFAULT_MXCSR = 0x1F80
_EXCEPTION_FLAGS = 0x3F if machine.IS_X86 else 0  # Arm keeps them in another register


def atomic_read(at: Pointer) -> Value:
    return Value(at.target, int64, at.target.builder.load_atomic(at._as(0), "seq_cst", 8))


def atomic_update(at: Pointer, x: Value, *, operation: str) -> Value:
    """Applies "add" or "xchg", and returns what was there before."""
    return Value(at.target, int64, at.target.builder.atomic_rmw(operation, at._as(0), x.astype(int64).ref, "seq_cst"))


def pause(at: Pointer) -> None:
    """Tells the processor that this thread is spinning on `at`."""
    if machine.IS_X86:
        at.target.call("llvm.x86.sse2.pause", _VOID)
    elif machine.IS_ARM:
        at.target.call("llvm.aarch64.isb", _VOID, I32(15))


def call_address(function: Value, *arguments: Value | Pointer) -> None:
    """Calls a native function of integers and pointers, unchecked: kernels use a `jit.Signature`."""
    builder = lowering_of(function).builder
    words = [(each.address() if isinstance(each, Pointer) else each.astype(int64)).ref for each in arguments]
    builder.call(builder.inttoptr(function.ref, ir.FunctionType(_VOID, [I64] * len(words)).as_pointer()), words)


def float_mode(beside: Value) -> Value:
    """Returns this thread's floating-point state. 0 is IEEE 754's default, with no exception flagged."""
    target = lowering_of(beside)
    if machine.IS_ARM:
        return Value(target, int64, target.call("llvm.aarch64.get.fpcr", I64))
    if not machine.IS_X86:
        return target.constant(0, int64)
    slot = Pointer(target, int32, None)._stack(0)
    target.call("llvm.x86.sse.stmxcsr", _VOID, slot.ref)
    return slot._read(0).astype(int64) ^ _DEFAULT_MXCSR


def has_default_float_mode(beside: Value) -> Value:
    return float_mode(beside) & ~_EXCEPTION_FLAGS == 0


def set_float_mode(mode: Value) -> Value:
    """Sets what `float_mode` returns, and returns the state before."""
    target, before = lowering_of(mode), float_mode(mode)
    if machine.IS_ARM:
        target.call("llvm.aarch64.set.fpcr", _VOID, mode.ref)
    elif machine.IS_X86:
        slot = Pointer(target, int32, None)._stack(0)
        slot._write((mode ^ _DEFAULT_MXCSR).astype(int32))
        target.call("llvm.x86.sse.ldmxcsr", _VOID, slot.ref)
    return before
