"""Rounding of long vectors to small types, by AVX2's saturating packs where they save work."""

from xkern.core.dtypes import DType, bfloat16, float32, int16, int32, uint8, uint16, uint32, uint64
from xkern.cpu import machine
from xkern.cpu.simd import lanes
from xkern.cpu.simd.lowering import llvm_type, lowering_of
from xkern.formulas.convert import convert
from xkern.formulas.value import Value, isnan, minimum, where


def _intrinsic(name: str, dtype: DType, *operands: Value) -> Value:
    count = 32 // dtype.itemsize
    ref = lowering_of(operands[0]).call(f"llvm.x86.{name}", llvm_type(dtype, count), *(each.ref for each in operands))
    return Value(operands[0].target, dtype, ref, count)


def _to_bytes(x: Value) -> Value:
    """NaN and whatever is too low for an int32 become the lowest int32, which the packs turn into 0."""
    whole = [_intrinsic("avx.cvt.ps2dq.256", int32, part) for part in lanes.split(minimum(255, x), 8)]
    words = [_intrinsic("avx2.packssdw", int16, *whole[i : i + 2]) for i in (0, 2)]
    quads = lanes.reinterpret(_intrinsic("avx2.packuswb", uint8, *words), int32)
    return lanes.reinterpret(lanes.shuffle(quads, (0, 4, 1, 5, 2, 6, 3, 7)), uint8)


def _to_bfloats(x: Value) -> Value:
    bits = x.view(uint32)
    high = bits >> 16
    # Setting all bits makes a NaN at less cost than a blend does.
    nearest = (bits + 0x7FFF + (high & 1) | where(isnan(x), -1, bits.like(0))) >> 16
    quads = lanes.reinterpret(_intrinsic("avx2.packusdw", uint16, *lanes.split(nearest, 8)), uint64)
    return lanes.reinterpret(lanes.shuffle(quads, (0, 2, 1, 3)), bfloat16)


def rounded(x: Value, dtype: DType) -> Value:
    """`convert(x, dtype)`."""
    pack = {uint8: _to_bytes, bfloat16: _to_bfloats}.get(dtype)
    width = 32 // dtype.itemsize
    if pack is None or x.dtype != float32 or x.lanes % width or not machine.has("avx2"):
        return convert(x, dtype)
    return lanes.concat([pack(part) for part in lanes.split(x, width)])
