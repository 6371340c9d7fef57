"""Typed pointers, with their vector loads, stores and gathers. No access needs to be aligned."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from llvmlite import ir

from xkern.core.dtypes import DType, bool_, int32, int64, uint8
from xkern.cpu import machine
from xkern.cpu.simd.lanes import concat, lane, splat, vector
from xkern.cpu.simd.lowering import I8, I32, I64, Lowering, index_vector, llvm_type, lowering_of, suffix
from xkern.formulas.value import Value, maximum, minimum

BYTE_POINTER = I8.as_pointer()
_HAS_MASKS = machine.has("avx512bw") and machine.has("avx512vl")
_NARROWEST_REGISTER_BYTES = 16
BOUNDS_SYMBOL = "xkern_bounds"  # int64s: the first stray address, the number of ranges, then their (start, end)


class Pointer:
    """The address of an element. Offsets count elements.

    In numba code a pointer has `+`, `-` and indexing (16-bit floats aside); the methods are for traced code.
    """

    def __init__(self, target: Lowering, dtype: DType, ref: Any) -> None:
        self.target, self.dtype, self.ref = target, dtype, ref

    def _index(self, number: Value | int) -> Value:
        return number.astype(int64) if isinstance(number, Value) else self.target.constant(number, int64)

    def __add__(self, offset: Value | int) -> Pointer:
        moved = self.target.builder.gep(self.ref, [self._index(offset).ref], source_etype=llvm_type(self.dtype))
        return Pointer(self.target, self.dtype, moved)

    def __sub__(self, offset: Value | int) -> Pointer:
        return self + -self._index(offset)

    def __getitem__(self, offset: Value | int) -> Any:
        return (self + offset).load(0)

    def __setitem__(self, offset: Value | int, x: Any) -> None:
        (self + offset).store(x if isinstance(x, Value) else self.target.constant(x, self.dtype))

    def view(self, dtype: DType) -> Pointer:
        return Pointer(self.target, dtype, self.ref)

    def address(self) -> Any:
        """An int64: a `Value` in traced code, and a number in numba code."""
        return Value(self.target, int64, self.target.builder.ptrtoint(self.ref, I64))

    def load(self, lanes: int, count: Value | int | None = None) -> Value:
        """`lanes` elements. With a `count` below `lanes`, only that many are read and the rest are zero."""
        if isinstance(count, Value):
            return self._load_counted(lanes, count.astype(int64))
        if count is not None and count < lanes:
            zeros = splat(self.target.constant(0, self.dtype), lanes - max(count, 0))
            return concat([self.load(count), zeros]) if count > 0 else zeros
        self._check(lanes or 1)
        return self._read(lanes)

    def store(self, x: Value, count: Value | int | None = None) -> None:
        """Writes the lanes of `x`, or at most the first `count`."""
        if x.dtype != self.dtype:
            raise TypeError(f"cannot store {x.dtype} through a pointer to {self.dtype}")
        if count is None:
            self._check(x.lanes or 1)
            self._write(x)
            return
        count = self._index(count)
        self._check(minimum(count, x.lanes))
        with self.target.builder.if_else((count >= x.lanes).ref, likely=True) as (whole, partial):
            with whole:
                self._write(x)
            with partial:
                self._write_first(x, count)

    def _write_first(self, x: Value, count: Value) -> None:
        if _HAS_MASKS and x.lanes > 1:  # AVX2's masked stores are slow on AMD, and absent for small types
            wide = _resized(x, _masked_lanes(x))
            name, mask = f"llvm.masked.store.{suffix(wide.ref.type)}.p0", _first_lanes(count, wide.lanes)
            self.target.call(name, ir.VoidType(), wide.ref, self._as(wide.lanes), I32(1), mask)
            return
        spill = self._stack(x.lanes)
        spill._write(x)
        for offset, size in self._pieces(x.lanes, count):
            (self + offset)._write((spill + offset)._read(size))

    def clear(self, count: Value) -> None:
        """Zeroes `count` elements, by the C library, which need not read a long run's cache lines first."""
        self._check(count)
        size = count.astype(int64) * self.dtype.itemsize
        self.target.call("llvm.memset.p0.i64", ir.VoidType(), self.ref, I8(0), size.ref, ir.IntType(1)(0))

    def gather(self, offsets: Value, run: int = 1) -> Value:
        """`run` consecutive elements from each lane's offset, end to end. Plain loads beat the gather instructions."""
        return concat([(self + lane(offsets, i)).load(run if run > 1 else 0) for i in range(offsets.lanes)])

    def prefetch(self) -> None:
        """Starts to fetch this line into the second-level cache. Any address is safe.

        The first level can await only a few lines at once, too few to hide the latency of memory.
        """
        self.target.call("llvm.prefetch.p0", ir.VoidType(), self.ref, I32(0), I32(2), I32(1))

    def prefetch_near(self, for_writing: bool = False) -> None:
        """Into the first level, for a line that is needed soon or is likely to be in another cache."""
        self.target.call("llvm.prefetch.p0", ir.VoidType(), self.ref, I32(int(for_writing)), I32(3), I32(1))

    def _as(self, lanes: int) -> Any:
        return self.target.builder.bitcast(self.ref, llvm_type(self.dtype, lanes).as_pointer())

    def _read(self, lanes: int) -> Value:
        return Value(
            self.target,
            self.dtype,
            self.target.builder.load(self.ref, typ=llvm_type(self.dtype, lanes), align=1),
            lanes,
        )

    def _write(self, x: Value) -> None:
        self.target.builder.store(x.ref, self._as(x.lanes), align=1)

    def _stack(self, lanes: int) -> Pointer:
        builder = self.target.builder
        with builder.goto_entry_block():
            slot = builder.bitcast(builder.alloca(llvm_type(self.dtype, lanes)), BYTE_POINTER)
        return Pointer(self.target, self.dtype, slot)

    def _pieces(self, lanes: int, count: Value) -> Iterator[tuple[Value, int]]:
        """The (offset, size) of the powers of two that make up `count`. The loop's body runs only for those."""
        count = maximum(count, 0)
        for bit in reversed(range((lanes - 1).bit_length())):
            with self.target.builder.if_then(((count & 1 << bit) != 0).ref):
                yield count & -(2 << bit), 1 << bit

    def _load_counted(self, lanes: int, count: Value) -> Value:
        target, builder = self.target, self.target.builder
        self._check(minimum(count, lanes))
        zeros = splat(target.constant(0, self.dtype), lanes)
        with builder.if_else((count >= lanes).ref, likely=True) as (whole, partial):
            with whole:
                full = self._read(lanes).ref, builder.block
            with partial:
                if _HAS_MASKS or (machine.has("avx2") and self.dtype.itemsize >= 4):
                    wide = splat(target.constant(0, self.dtype), _masked_lanes(zeros))
                    name, mask = f"llvm.masked.load.{suffix(wide.ref.type)}.p0", _first_lanes(count, wide.lanes)
                    loaded = target.call(name, wide.ref.type, self._as(wide.lanes), I32(1), mask, wide.ref)
                    ref = _resized(Value(target, self.dtype, loaded, wide.lanes), lanes).ref
                else:
                    spill = self._stack(lanes)
                    spill._write(zeros)
                    for offset, size in self._pieces(lanes, count):
                        (spill + offset)._write((self + offset)._read(size))
                    ref = spill._read(lanes).ref
                short = ref, builder.block
        return target.merge(zeros, full, short)

    def _check(self, count: Value | int) -> None:
        if machine.CHECKS_BOUNDS:
            end = (self + count).address().ref
            self.target.builder.call(_bounds_checker(self.target.builder.module), [self.address().ref, end])


def _masked_lanes(x: Value) -> int:
    """Returns the lanes of the whole registers in which a masked access moves `x`.

    LLVM would pad any other vector itself, and assume that the padding of its mask is zero. That no longer holds once
    it has spilled the mask, and the access then runs past its end.
    """
    return max(1 << (x.lanes - 1).bit_length(), _NARROWEST_REGISTER_BYTES // x.dtype.itemsize)


def _resized(x: Value, lanes: int) -> Value:
    """Cuts `x` short, or repeats it."""
    indices = index_vector([i % x.lanes for i in range(lanes)])
    return Value(x.target, x.dtype, lowering_of(x).builder.shuffle_vector(x.ref, x.ref, indices), lanes)


def _first_lanes(count: Value, lanes: int) -> Any:
    """A mask of `count` lanes, which is less than all."""
    count, builder = maximum(count, 0), lowering_of(count).builder
    if not _HAS_MASKS or lanes not in (8, 16, 32, 64):
        return (vector(count, range(lanes), int32) < count.astype(int32)).ref
    bits = builder.trunc(((count.like(1) << count) - 1).ref, ir.IntType(lanes))
    return builder.bitcast(bits, llvm_type(bool_, lanes))


def bounds_of(target: Lowering) -> Pointer:
    module = target.builder.module
    return Pointer(target, int64, module.globals.get(BOUNDS_SYMBOL) or ir.GlobalVariable(module, I8, BOUNDS_SYMBOL))


def _bounds_checker(module: Any) -> Any:
    """A function of (start, end) that records the start unless the bytes lie within one of the call's arrays."""
    name = "xkern_check_bounds"
    if name in module.globals:
        return module.globals[name]
    function = ir.Function(module, ir.FunctionType(ir.VoidType(), [I64, I64]), name)
    function.linkage = "linkonce_odr"
    function.attributes.add("noinline")
    target = Lowering(ir.IRBuilder(function.append_basic_block()))
    table = bounds_of(target)
    start, end = (Value(target, int64, argument) for argument in function.args)
    ranges = (table + 1)._read(0)

    def misses(i: Value) -> Value:
        return (i < ranges) & ((start < (table + 2 * i + 2)._read(0)) | (end > (table + 2 * i + 3)._read(0)))

    found = target.repeat(misses, lambda i: i + 1, start.like(0))
    with target.builder.if_then(((found == ranges) & (start < end)).ref):
        table._write(start)
    target.builder.ret_void()
    return function


def moved(pointer: Pointer, byte_offset: Value | int) -> Pointer:
    return (pointer.view(uint8) + byte_offset).view(pointer.dtype)


def pointer_at(address: Value, dtype: DType) -> Pointer:
    assert isinstance(address.target, Lowering)
    return Pointer(address.target, dtype, address.target.builder.inttoptr(address.ref, BYTE_POINTER))
