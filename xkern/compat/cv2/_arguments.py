"""Reads arguments as OpenCV's bindings do. There, None is an optional argument's default and a required one's 0."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from xkern.core import options, recycling
from xkern.core.arrays import kind_of, view_of
from xkern.core.conversion import for_copying
from xkern.core.dtypes import DType
from xkern.core.options import shown
from xkern.core.view import View
from xkern.ops.reorder import reorder
from xkern.ops.transfers import handed_back

_PLAIN = 1e300  # a smaller number of Python needs no closer look


def flag(name: str, given: Any, default: int, prefix: str, meanings: Mapping[int, str]) -> Any:
    number = integer(name, given, default)
    if number not in meanings:
        valid = ", ".join(f"{prefix}_{meaning.upper()}" for meaning in meanings.values())
        raise ValueError(f"{name} must be one of {valid}, got {shown(number)}")
    return meanings[number]


def integer(name: str, given: Any, default: int) -> int:
    return default if given is None else options.integer(name, given)


def real(name: str, given: Any) -> float:
    if (type(given) is float or type(given) is int) and -_PLAIN < given < _PLAIN:
        return float(given)
    return 0.0 if given is None else options.real(name, given)


def pair(name: str, given: Any, meaning: str) -> tuple[Any, Any]:
    if given is None:
        return None, None
    if not ((type(given) is tuple or options.is_sequence(given)) and len(given[:3]) == 2):
        raise TypeError(f"{name} must be {meaning} or None, got {shown(given)}")
    return given[0], given[1]


def size_of(dsize: Any) -> tuple[int, int] | None:
    """With the height first. None if it has no pixels, which leaves the size to the function."""
    width, height = (integer("each entry of dsize", each, 0) for each in pair("dsize", dsize, "(width, height)"))
    return (height, width) if width > 0 and height > 0 else None


def plane(name: str, array: Any) -> View:
    """OpenCV does not tell (H, W, 1) from (H, W), and takes an array of fewer axes for one row."""
    view = view_of(name, array)
    if view.ndim < 2:
        return view_of(name, view.owner[(None,) * (2 - view.ndim)])
    return view_of(name, view.owner[..., 0]) if view.shape[2:] == (1,) else view


def image(name: str, array: Any, is_copied: bool = False) -> View:
    if isinstance(array, int | float):
        raise TypeError(f"{name} must be an array, got {shown(array)}")
    view = plane(name, for_copying(array) if is_copied else array)
    if view.ndim > 3 or not view.size:
        raise ValueError(f"{name} must be (H, W) or (H, W, C) and not empty, got shape {view.shape}")
    return view


def layout_of(view: View) -> Any:
    return "HWC"[: view.ndim]


def destination(dst: Any, source: View, size: tuple[int, ...]) -> Any:
    """Where to write. Like OpenCV, this passes over a `dst` of another shape or type, and a number."""
    if dst is None or isinstance(dst, int | float | tuple):
        return None
    view = plane("dst", dst)
    if view.shape != (*size, *source.shape[2:]) or view.dtype != source.dtype:
        return None
    kind_of(dst).check_writable("dst", dst)
    if isinstance(dst, np.ndarray):  # the view of an unaligned one is of a copy
        return np.asarray(dst)[..., 0] if dst.ndim > view.ndim else np.atleast_2d(np.asarray(dst))
    return view.owner


def returned(result: Any, src: Any) -> Any:
    """The result of a planar view is planar, and OpenCV's other functions would refuse to draw on it."""
    is_dense = view_of("result", result).is_dense()
    return handed_back(result if is_dense else reorder(result, "HWC", "HWC"), src)


def result_for(dst: Any, shape: tuple[int, ...], dtype: DType) -> Any:
    """For the short way. None, which no driver takes for its result, if `dst` needs a closer look."""
    if dst is None:
        return recycling.empty(shape, dtype)
    return dst if type(dst) is np.ndarray and dst.shape == shape and dst.dtype is dtype else None
