"""Conversions between storage types and arithmetic types. Each rounds once."""

import numpy as np

from xkern.core.dtypes import DType, bfloat16, bool_, float16, float32, float64, int32, is_float, uint8, uint16, uint32
from xkern.formulas.elementary import copysign
from xkern.formulas.value import Value, clamp, isnan, maximum, minimum, narrow, rint, rint_int32, where


def convert(x: Value, dtype: DType) -> Value:
    """`x` as `dtype`: to nearest, ties to even. From float to integer it saturates, and NaN becomes 0."""
    if x.dtype == dtype:
        return x
    if x.dtype == float16:
        return convert(x.astype(float32), dtype)
    if x.dtype == bfloat16:
        return convert((x.view(uint16).astype(uint32) << 16).view(float32), dtype)
    if dtype in (float16, bfloat16):
        single = x.astype(float32) if x.dtype == float32 or x.dtype.itemsize < 4 else _round_to_odd(x.astype(float64))
        return single.astype(dtype)
    if dtype == bool_:
        return x != 0
    if is_float(x.dtype) and not is_float(dtype):
        return _to_integer(x, dtype)
    return x.astype(dtype)


def convert_ties_away(x: Value, dtype: DType) -> Value:
    """As `convert`, but a tie between two integers goes away from zero."""
    if is_float(dtype):
        return convert(x, dtype)
    away = nudged(x, dtype)
    inside = _saturate(away, dtype)
    return narrow(inside.astype(int32), dtype) if dtype.itemsize < 4 else _topped(away, inside.astype(dtype))


def nudged(x: Value, dtype: DType) -> Value:
    """A float whose whole part is `x` rounded with ties away from zero, wherever that fits the integer type."""
    # With a full half, the sum for the float just below 0.5 would round up to 1.
    almost_half = x.like(float(np.nextafter(x.dtype.type(0.5), 0)))
    return x + (almost_half if dtype.kind == "u" else copysign(almost_half, x))


def stored(dtype: DType) -> DType:
    """The type that kernels use for an array of `dtype`: bool is a byte in memory."""
    return uint8 if dtype == bool_ else dtype


def widen(x: Value, held: DType, dtype: DType) -> Value:
    """An element of an array of type `held`, from its `stored` form. Any byte but 0 is true."""
    return convert(minimum(x, 1) if held == bool_ else x, dtype)


def _saturate(x: Value, dtype: DType) -> Value:
    limits = np.iinfo(dtype)
    high = x.dtype.type(limits.max)
    if int(high) > limits.max:
        high = np.nextafter(high, 0)
    if dtype.kind == "u":
        return minimum(maximum(x, 0), float(high))
    return clamp(where(isnan(x), 0, x), float(limits.min), float(high))


def _to_integer(x: Value, dtype: DType) -> Value:
    inside = _saturate(x, dtype)
    if dtype.itemsize < 4 or dtype == int32:
        return narrow(rint_int32(inside), dtype)
    return _topped(x, rint(inside).astype(dtype))


def _topped(x: Value, whole: Value) -> Value:
    """Gives the greatest integer where `x` is beyond it, since `_saturate` stops at the last float below.

    An int32 stays there, as in oneDNN.
    """
    greatest = np.iinfo(whole.dtype).max
    if whole.dtype == int32 or int(x.dtype.type(greatest)) == greatest:
        return whole
    return where(x >= float(greatest + 1), greatest, whole)


def _round_to_odd(x: Value) -> Value:
    """A float32 that rounds to 16 bits as the float64 `x` would: inexact results get an odd last bit."""
    nearest = x.astype(float32)
    back = nearest.astype(float64)
    toward_zero = nearest.view(uint32) - (abs(back) > abs(x)).astype(uint32)
    return (toward_zero | (back != x).astype(uint32)).view(float32)


def to_bfloat(x: Value) -> Value:
    """The cast from float32, for targets that have no instruction for it."""
    bits = x.view(uint32)
    rounded = (bits + 0x7FFF + ((bits >> 16) & 1)) >> 16
    return narrow(where(isnan(x), 0x7FC0, rounded).view(int32), uint16).view(bfloat16)
