"""Reads arguments as OpenCV's bindings do. There, None is an optional argument's default and a required one's 0."""

from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np

from xkern.compat.cv2 import _constants as cv
from xkern.core import checks, dtypes
from xkern.core.arrays import kind_of, view_of
from xkern.core.checks import shown
from xkern.core.conversion import for_copying
from xkern.core.dtypes import CANONICAL, DType
from xkern.ops.reorder import reorder
from xkern.ops.transfers import handed_back

Image: TypeAlias = Any  # an array of NumPy, CuPy or torch, which share no type
Pair: TypeAlias = Sequence[Any] | np.ndarray | None
Scalar: TypeAlias = float | Sequence[float] | np.ndarray | None

BORDERS = {
    cv.BORDER_CONSTANT: "constant",
    cv.BORDER_REPLICATE: "replicate",
    cv.BORDER_REFLECT: "reflect",
    cv.BORDER_WRAP: "wrap",
    cv.BORDER_REFLECT_101: "reflect_101",
}
HINTS = {cv.ALGO_HINT_DEFAULT: "default", cv.ALGO_HINT_ACCURATE: "accurate", cv.ALGO_HINT_APPROX: "approx"}
BLENDED = (*dtypes.FLOATS, dtypes.int8, dtypes.uint8, dtypes.int16, dtypes.uint16)  # OpenCV refuses longer integers
_PLAIN = 1e300  # a smaller number of Python needs no closer look


def flag(name: str, given: object, default: int, prefix: str, meanings: Mapping[int, str]) -> str:
    number = given if type(given) is int else integer(name, given, default)
    if number not in meanings:
        valid = ", ".join(f"{prefix}_{meaning.upper()}" for meaning in meanings.values())
        raise ValueError(f"{name} must be one of {valid}, got {shown(number)}")
    return meanings[number]


def integer(name: str, given: object, default: int) -> int:
    return given if type(given) is int else default if given is None else checks.integer(name, given)


def real(name: str, given: object) -> float:
    if (type(given) is float or type(given) is int) and -_PLAIN < given < _PLAIN:
        return float(given)
    return 0.0 if given is None else checks.real(name, given)


def pair(name: str, given: Pair, meaning: str) -> Sequence[object]:
    if given is None:
        return None, None
    if not (checks.is_sequence(given) and len(given[:3]) == 2):
        raise TypeError(f"{name} must be {meaning} or None, got {shown(given)}")
    return given[0], given[1]


def size_of(dsize: Pair) -> tuple[int, int] | None:
    """Returns it with the height first, or None if it has no pixels, which leaves the size to the function."""
    width, height = dsize if type(dsize) is tuple and len(dsize) == 2 else pair("dsize", dsize, "(width, height)")
    if type(width) is not int or type(height) is not int:
        width, height = integer("each entry of dsize", width, 0), integer("each entry of dsize", height, 0)
    return (height, width) if width > 0 and height > 0 else None


def plane(name: str, array: Image) -> tuple[Image, tuple[int, ...], DType]:
    """Returns an array as OpenCV sees it, with its shape and dtype.

    OpenCV does not tell (H, W, 1) from (H, W), and takes an array of fewer axes for one row.
    """
    if type(array) is np.ndarray and array.dtype in CANONICAL:
        shape, dtype = array.shape, array.dtype
    else:
        view = view_of(name, array)
        array, shape, dtype = view.owner, view.shape, view.dtype
    if len(shape) < 2:
        return array[(None,) * (2 - len(shape))], (1, 1, *shape)[-2:], dtype
    return (array[..., 0], shape[:2], dtype) if shape[2:] == (1,) else (array, shape, dtype)


def image(name: str, array: Image, is_copied: bool = False) -> tuple[Image, tuple[int, ...], DType]:
    """Does what `plane` does, for an array that must be an image."""
    if type(array) is np.ndarray:
        shape, dtype = array.shape, array.dtype
        if (len(shape) == 2 or (len(shape) == 3 and shape[2] > 1)) and 0 not in shape and dtype in CANONICAL:
            return array, shape, dtype  # as nearly all are, and a small call has time for no more
    elif isinstance(array, int | float):
        raise TypeError(f"{name} must be an array, got {shown(array)}")
    elif is_copied:
        array = for_copying(array)
    found = _, shape, _ = plane(name, array)
    if len(shape) > 3 or 0 in shape:
        raise ValueError(f"{name} must be (H, W) or (H, W, C) and not empty, got shape {shape}")
    return found


def destination(dst: Image, shape: tuple[int, ...], dtype: DType) -> Image:
    """Returns where to write, or None. Like OpenCV, it passes over a `dst` of another shape or type, and a number."""
    if isinstance(dst, (int, float, tuple)):
        return None
    array, own_shape, own_dtype = plane("dst", dst)
    if own_shape != shape or own_dtype != dtype:
        return None
    kind_of(dst).check_writable("dst", dst)
    if array is not dst and isinstance(dst, np.ndarray):  # what was read may be an aligned copy
        return np.asarray(dst)[..., 0] if dst.ndim > len(shape) else np.atleast_2d(np.asarray(dst))
    return array


def returned(result: Image, src: Image) -> Image:
    """Makes a result dense. That of a planar view is planar, and OpenCV would refuse to draw on it."""
    if type(src) is np.ndarray and result.flags.c_contiguous:
        return result
    return handed_back(result if view_of("result", result).is_dense() else reorder(result, "HWC", "HWC"), src)
