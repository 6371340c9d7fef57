"""Long vectors of small types: rounding to them and adding them up, by x86's own instructions where those save work."""

from collections.abc import Sequence

from xkern.core.dtypes import DType, bfloat16, float32, int16, int32, uint8, uint16, uint32, uint64, unsigned
from xkern.cpu import machine
from xkern.cpu.simd import lanes
from xkern.cpu.simd.lowering import CONVERTS_BFLOAT, I32, llvm_type, lowering_of
from xkern.formulas.convert import convert
from xkern.formulas.value import Value, clamp, isnan, minimum, where

_CURRENT_ROUNDING = 4


def intrinsic(name: str, dtype: DType, *operands: Value) -> Value:
    """Calls one of x86's, whose result is as wide as its first operand."""
    count = operands[0].lanes * operands[0].dtype.itemsize // dtype.itemsize
    ref = lowering_of(operands[0]).call(f"llvm.x86.{name}", llvm_type(dtype, count), *(each.ref for each in operands))
    return Value(operands[0].target, dtype, ref, count)


def added_in_pairs(x: Value) -> Value:
    """Unsigned neighbours, in the type twice as wide."""
    wide = unsigned(2 * x.dtype.itemsize)
    if x.dtype == uint8 and x.lanes % 32 == 0 and machine.has("avx2"):
        is_wide = machine.VECTOR_BYTES == 64 and machine.has("avx512bw") and x.lanes % 64 == 0
        name, width = ("avx512.pmaddubs.w.512", 64) if is_wide else ("avx2.pmadd.ub.sw", 32)
        return lanes.concat(
            [intrinsic(name, wide, part, lanes.splat(x.like(1), width)) for part in lanes.split(x, width)]
        )
    bits, pairs = 8 * x.dtype.itemsize, lanes.reinterpret(x, wide)
    return (pairs & (1 << bits) - 1) + (pairs >> bits)


def _whole(x: Value) -> Value:
    """NaN and whatever is too low for an int32 become the lowest int32, which the packs turn into 0."""
    if x.lanes == 8:
        return intrinsic("avx.cvt.ps2dq.256", int32, x)
    unused, every = lanes.splat(x.target.constant(0, int32), 16), x.target.constant(-1, int16)
    return intrinsic(
        "avx512.mask.cvtps2dq.512", int32, x, unused, every, Value(x.target, int32, I32(_CURRENT_ROUNDING))
    )


def _pack(name: str, dtype: DType, low: Value, high: Value) -> Value:
    """It works within each 16 bytes."""
    is_wide = low.lanes * low.dtype.itemsize == 64
    return intrinsic(f"avx512.{name}.512" if is_wide else f"avx2.{name}", dtype, low, high)


def in_order(packed: Value, piece: DType, sources: int, dtype: DType) -> Value:
    """Each 16 bytes hold a piece from each of the sources."""
    pieces = lanes.reinterpret(packed, piece)
    return lanes.reinterpret(
        lanes.shuffle(pieces, (j for i in range(sources) for j in range(i, pieces.lanes, sources))), dtype
    )


def halved(x: Value) -> Value:
    """`narrow` from uint16 or uint32 to the type half as wide."""
    dtype = unsigned(x.dtype.itemsize // 2)
    if x.lanes * dtype.itemsize % 32 or not machine.has("avx2"):
        return x.astype(dtype)
    name, parts = "packuswb" if dtype == uint8 else "packusdw", lanes.split(x, 32 // x.dtype.itemsize)
    pairs = zip(parts[::2], parts[1::2], strict=True)
    return lanes.concat([in_order(_pack(name, dtype, *pair), uint64, 2, dtype) for pair in pairs])


def clipped_to_bytes(parts: Sequence[Value]) -> Value:
    """Clips four vectors of int32s. Each 16 bytes of the result hold four lanes of each."""
    count = parts[0].lanes
    if machine.has({8: "avx2", 16: "avx512bw"}.get(count, "")):
        return _pack("packuswb", uint8, *[_pack("packssdw", int16, *parts[i : i + 2]) for i in (0, 2)])
    order = (part * count + start + i for start in range(0, count, 4) for part in range(4) for i in range(4))
    return lanes.shuffle(clamp(lanes.concat(parts), 0, 255).astype(uint8), order)


def _to_bytes(x: Value) -> Value:
    whole = [_whole(part) for part in lanes.split(minimum(255, x), x.lanes // 4)]
    return in_order(clipped_to_bytes(whole), int32, 4, uint8)


def _to_words(x: Value) -> Value:
    whole = [_whole(part) for part in lanes.split(minimum(65535, x), x.lanes // 2)]
    return in_order(_pack("packusdw", uint16, *whole), uint64, 2, uint16)


def _to_bfloats(x: Value) -> Value:
    bits = x.view(uint32)
    high = bits >> 16
    # Setting all bits makes a NaN at less cost than a blend does.
    nearest = (bits + 0x7FFF + (high & 1) | where(isnan(x), -1, bits.like(0))) >> 16
    return in_order(_pack("packusdw", uint16, *lanes.split(nearest, x.lanes // 2)), uint64, 2, bfloat16)


def rounded(x: Value, dtype: DType) -> Value:
    """`convert(x, dtype)`."""
    pack = {uint8: _to_bytes, uint16: _to_words, bfloat16: None if CONVERTS_BFLOAT else _to_bfloats}.get(dtype)
    is_wide = machine.VECTOR_BYTES == 64 and machine.has("avx512bw") and x.lanes * dtype.itemsize % 64 == 0
    width = (64 if is_wide else 32) // dtype.itemsize
    if pack is None or x.dtype != float32 or x.lanes % width or not machine.has("avx2"):
        return convert(x, dtype)
    return lanes.concat([pack(part) for part in lanes.split(x, width)])
