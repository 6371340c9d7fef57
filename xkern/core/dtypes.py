"""The element types, and the type in which each is computed."""

import math
from collections.abc import Collection
from typing import Any, TypeAlias

import ml_dtypes
import numpy as np

DType: TypeAlias = np.dtype[Any]

bool_: DType = np.dtype(np.bool_)
int8: DType = np.dtype(np.int8)
int16: DType = np.dtype(np.int16)
int32: DType = np.dtype(np.int32)
int64: DType = np.dtype(np.int64)
uint8: DType = np.dtype(np.uint8)
uint16: DType = np.dtype(np.uint16)
uint32: DType = np.dtype(np.uint32)
uint64: DType = np.dtype(np.uint64)
float16: DType = np.dtype(np.float16)
bfloat16: DType = np.dtype(ml_dtypes.bfloat16)
float32: DType = np.dtype(np.float32)
float64: DType = np.dtype(np.float64)

FLOATS = (float16, bfloat16, float32, float64)
INTEGERS = (int8, uint8, int16, uint16, int32, uint32, int64, uint64)
ALL = (bool_, *INTEGERS, *FLOATS)
# Also maps C's aliases, such as longlong, to the one object that stands for each type.
CANONICAL = {dtype: dtype for dtype in ALL}
BY_NAME = {dtype.name: dtype for dtype in ALL}


def is_float(dtype: DType) -> bool:
    return dtype.kind in "fV"


def signed(itemsize: int) -> DType:
    return BY_NAME[f"int{8 * itemsize}"]


def unsigned(itemsize: int) -> DType:
    return BY_NAME[f"uint{8 * itemsize}"]


def arithmetic(*dtypes: DType) -> DType:
    """The float type in which data of these types is interpolated and summed."""
    return float64 if float64 in dtypes else float32


def blending(source: DType, result: DType) -> DType:
    """The float type in which samples are blended. float32 would lose the low bits of a long integer."""
    are_long_integers = all(each.kind in "iu" and each.itemsize >= 4 for each in (source, result))
    return float64 if are_long_integers or 8 in (source.itemsize, result.itemsize) else float32


def require(name: str, dtype: DType, allowed: Collection[DType]) -> DType:
    if dtype not in allowed:
        raise TypeError(f"{name} must be one of {', '.join(each.name for each in allowed)}, got {dtype}")
    return CANONICAL[dtype]


def parse(name: str, given: Any, allowed: Collection[DType] = ALL) -> DType:
    """The type that a user's argument names: a string, a NumPy type or a torch type."""
    spelled = str(given).removeprefix("torch.").lower()
    if spelled in BY_NAME:
        return require(name, BY_NAME[spelled], allowed)
    try:
        dtype = np.dtype(given)
    except (TypeError, ValueError, SyntaxError):
        raise TypeError(f"{name} must be a dtype or its name, such as 'float32', got {given!r}") from None
    return require(name, dtype.newbyteorder("="), allowed)


def rounded(number: float, dtype: DType) -> np.ndarray:
    """A 0-d array of a float type, holding the nearest value to `number`. Overflow gives infinity, silently."""
    if dtype == bfloat16 and 1e-45 < abs(number) < 1e39:  # ml_dtypes would round twice, through float32
        spacing = 2.0 ** (max(math.frexp(number)[1], -125) - 8)
        number = math.copysign(round(number / spacing) * spacing, number)
    with np.errstate(all="ignore"):
        return np.array(number, float64).astype(dtype)
