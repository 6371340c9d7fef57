"""Which of OpenCV's calls are taken. The adapter accepts more than OpenCV does, so a judge admits only plain calls.

Each has its function's parameters, with defaults that it rejects for those that are required.
"""

import contextlib
import functools
import math
import sys
from typing import Any

import numpy as np

from xkern.acceleration import thresholds
from xkern.acceleration.routing import INEXACT, SLOWER, UNUSUAL, Judge, Verdict, are_finite, replace
from xkern.acceleration.thresholds import SHORTEST_SIDE, taps_class
from xkern.compat import cv2

_TYPES = {np.dtype(name): name for name in ("uint8", "uint16", "int16", "float32", "float64")}
_DEPTHS = {"uint8": cv2.CV_8U, "uint16": cv2.CV_16U, "int16": cv2.CV_16S, "float32": cv2.CV_32F, "float64": cv2.CV_64F}
_INTERPOLATIONS = dict(enumerate(("nearest", "linear", "cubic", "area", "lanczos4", "linear_exact", "nearest_exact")))
_WHOLE = frozenset([int, np.int32, np.int64])
_REAL = _WHOLE | {float, np.float32, np.float64}
_FILTER_BORDERS = cv2.BORDER_CONSTANT, cv2.BORDER_REPLICATE, cv2.BORDER_REFLECT, cv2.BORDER_REFLECT_101
_SAMPLING_BORDERS = *_FILTER_BORDERS, cv2.BORDER_WRAP
_HINTS = cv2.ALGO_HINT_DEFAULT, cv2.ALGO_HINT_ACCURATE
_LONGEST_SIDE = 2**15 - 2  # that OpenCV's warps take
_TOO_OLD = "OpenCV 4 rounds positions to 1/32 of a pixel"


def _is_pair(given: Any) -> bool:
    return type(given) in (tuple, list) and len(given) == 2 and type(given[0]) in _WHOLE and type(given[1]) in _WHOLE


def _is_among(given: object, choices: tuple[int, ...]) -> bool:
    return isinstance(given, int) and type(given) is not bool and given in choices


def _is_real(given: Any) -> bool:
    return type(given) in _REAL and abs(given) < 2**31


def _is_floats(given: Any) -> bool:
    return type(given) is np.ndarray and _TYPES.get(given.dtype) in ("float32", "float64")


def _weighed(kind: thresholds.Kind, src: np.ndarray, dst: Any, height: int, width: int, pixels: int = 0) -> Verdict:
    """Judges a call with a result of this height and width, whose work grows with that or else with `pixels`."""
    shape = src.shape
    channels = shape[2] if len(shape) == 3 else 1
    if not thresholds.pays((*kind, _TYPES.get(src.dtype), channels), (pixels or height * width) * channels):
        return SLOWER
    if min(shape[0], shape[1], height, width) < SHORTEST_SIDE:
        return SLOWER
    is_apart = dst is None or (type(dst) is np.ndarray and dst.flags.carray and not np.may_share_memory(src, dst))
    return None if is_apart and max(shape[0], shape[1], height, width) <= _LONGEST_SIDE else UNUSUAL


def _resize(
    src: Any = None, dsize: Any = ..., dst: Any = None, fx: Any = 0, fy: Any = 0, interpolation: Any = cv2.INTER_LINEAR,
    *more: object, **others: object,
) -> Verdict:  # fmt: skip
    if type(src) is not np.ndarray or not 2 <= src.ndim <= 3 or not isinstance(interpolation, int):
        return UNUSUAL
    rows, columns = src.shape[:2]
    if (is_sized := _is_pair(dsize)) and dsize[0] > 0 and dsize[1] > 0:
        height, width = int(dsize[1]), int(dsize[0])
    elif (is_sized or dsize is None) and _is_real(fx) and _is_real(fy):
        height, width = round(rows * float(fy)), round(columns * float(fx))
    else:
        return UNUSUAL
    if height * width + rows * columns < _SMALL or height <= 0 or width <= 0 or (height == rows and width == columns):
        return SLOWER
    if more or others or type(interpolation) is bool or not (_is_real(fx) and _is_real(fy)):
        return UNUSUAL
    if height > rows or width > columns:
        change = "growing"
    elif rows % height or columns % width:
        change = "shrinking"
    else:
        change = "halving" if rows == 2 * height and columns == 2 * width else "dividing"
    reads_all = interpolation == cv2.INTER_AREA and change != "growing"
    kind = "cv2.resize", _INTERPOLATIONS.get(interpolation), change
    return _weighed(kind, src, dst, height, width, rows * columns * reads_all)


def _sampling(interpolation: str | None, border: object, fill: Any, hint: object) -> Verdict:
    """Judges what `remap` and the warps share."""
    fills = fill if type(fill) in (tuple, list) else [fill]
    is_plain = _is_among(border, _SAMPLING_BORDERS) and _is_among(hint, _HINTS) and len(fills) <= 4
    if not (is_plain and all(map(_is_real, fills))):
        return UNUSUAL
    # Far outside the image, OpenCV's cubic stops following a border that repeats.
    return INEXACT if interpolation == "cubic" and border not in (cv2.BORDER_CONSTANT, cv2.BORDER_REPLICATE) else None


def _remap(
    src: Any = None, map1: Any = None, map2: Any = ..., interpolation: Any = None, dst: Any = None,
    borderMode: object = cv2.BORDER_CONSTANT, borderValue: object = 0, hint: object = cv2.ALGO_HINT_DEFAULT,
    *more: object, **others: object,
) -> Verdict:  # fmt: skip
    if not (type(src) is type(map1) is np.ndarray and 2 <= src.ndim <= 3 and type(interpolation) is int):
        return UNUSUAL
    if map1.size < _SMALL:
        return SLOWER
    if map2 is None:
        is_map = map1.shape[2:] == (2,)
    else:
        is_map = type(map2) is np.ndarray and map1.ndim == 2 and (map2.shape, map2.dtype) == (map1.shape, map1.dtype)
    if more or others or not is_map or map1.dtype != np.float32:
        return UNUSUAL
    kind = "cv2.remap", _INTERPOLATIONS.get(interpolation)
    if verdict := _weighed(kind, src, dst, *map1.shape[:2]) or _sampling(kind[1], borderMode, borderValue, hint):
        return verdict
    maps = (map1,) if map2 is None else (map1, map2)
    return None if are_finite(*maps) else INEXACT


def _warp(
    name: str, matrix_rows: int, /, src: Any = None, M: Any = None, dsize: Any = None, dst: Any = None,
    flags: Any = cv2.INTER_LINEAR, borderMode: object = cv2.BORDER_CONSTANT, borderValue: object = 0,
    hint: object = cv2.ALGO_HINT_DEFAULT, *more: object, **others: object,
) -> Verdict:  # fmt: skip
    if type(src) is not np.ndarray or not _is_pair(dsize):
        return UNUSUAL
    height, width = int(dsize[1]), int(dsize[0])
    if height * width < _SMALL:
        return SLOWER
    is_matrix = _is_floats(M) and M.shape == (matrix_rows, 3) and math.isfinite(sum(M.ravel().tolist()))
    if more or others or type(flags) is not int or not is_matrix or not 2 <= src.ndim <= 3:
        return UNUSUAL
    interpolation = _INTERPOLATIONS.get(flags & ~cv2.WARP_INVERSE_MAP)
    if interpolation == "nearest":  # a position that is nearly a tie may fall on the other pixel
        return INEXACT
    turn = "turned" if M[0, 1] or M[1, 0] else "upright"  # OpenCV has loops of its own for those
    verdict = _weighed((name, interpolation, turn), src, dst, height, width)
    return verdict or _sampling(interpolation, borderMode, borderValue, hint)


def _filter(name: str, src: Any, dst: Any, depth: object, ksize: Any, anchor: Any, border: object) -> Verdict:
    """Judges what the filters share."""
    if not (2 <= src.ndim <= 3 and _is_pair(ksize) and min(ksize) > 0 and _is_among(border, _FILTER_BORDERS)):
        return UNUSUAL
    keeps_type = _is_among(depth, (-1, _DEPTHS.get(_TYPES.get(src.dtype, ""), -1)))
    if not (keeps_type or _is_among(depth, (cv2.CV_32F,))) or not (_is_pair(anchor) and tuple(anchor) == (-1, -1)):
        return UNUSUAL
    kind = name if keeps_type else f"{name} to float32", taps_class(int(max(ksize)))
    return SLOWER if max(ksize) == 1 else _weighed(kind, src, dst, *src.shape[:2])


def _gaussian_blur(
    src: Any = None, ksize: Any = None, sigmaX: Any = None, dst: Any = None, sigmaY: Any = 0,
    borderType: object = cv2.BORDER_DEFAULT, hint: object = cv2.ALGO_HINT_DEFAULT, *more: object, **others: object,
) -> Verdict:  # fmt: skip
    if type(src) is np.ndarray and src.size < _SMALL:
        return SLOWER
    if more or others or not (type(src) is np.ndarray and _is_pair(ksize) and _is_real(sigmaX) and _is_real(sigmaY)):
        return UNUSUAL
    reach, sigmas = 6 if src.dtype == np.uint8 else 8, (sigmaX, sigmaY if sigmaY > 0 else sigmaX)
    taps = [own or (sigma > 0) * (round(sigma * reach + 1) | 1) for own, sigma in zip(ksize, sigmas, strict=True)]
    if not (taps[0] % 2 and taps[1] % 2 and _is_among(hint, _HINTS)):
        return UNUSUAL
    return _filter("cv2.GaussianBlur", src, dst, -1, taps, (-1, -1), borderType)


def _blur(
    src: Any = None, ksize: Any = None, dst: Any = None, anchor: Any = (-1, -1), *more: Any, **others: Any
) -> Verdict:
    if "ddepth" in others or "normalize" in others:
        return UNUSUAL
    return _box_filter(src, -1, ksize, dst, anchor, True, *more, **others)


def _box_filter(
    src: Any = None, ddepth: object = None, ksize: Any = None, dst: Any = None, anchor: Any = (-1, -1),
    normalize: object = True, borderType: object = cv2.BORDER_DEFAULT, *more: object, **others: object,
) -> Verdict:  # fmt: skip
    if type(src) is np.ndarray and src.size < _SMALL:
        return SLOWER
    if more or others or type(src) is not np.ndarray or not isinstance(normalize, int):
        return UNUSUAL
    return _filter("cv2.boxFilter", src, dst, ddepth, ksize, anchor, borderType)


def _sep_filter(
    src: Any = None, ddepth: object = None, kernelX: Any = None, kernelY: Any = None, dst: Any = None,
    anchor: Any = (-1, -1), delta: object = 0, borderType: object = cv2.BORDER_DEFAULT, *more: object, **others: object,
) -> Verdict:  # fmt: skip
    if type(src) is np.ndarray and src.size < _SMALL:
        return SLOWER
    if more or others or type(src) is not np.ndarray or not _is_real(delta):
        return UNUSUAL
    for kernel in kernelX, kernelY:
        is_line = _is_floats(kernel) and 1 <= kernel.ndim <= 2 and kernel.size == max(kernel.shape)
        if not (is_line and math.isfinite(sum(kernel.ravel().tolist()))) or kernel.dtype != kernelX.dtype:
            return UNUSUAL
    return _filter("cv2.sepFilter2D", src, dst, ddepth, (kernelX.size, kernelY.size), anchor, borderType)


_SMALL = thresholds.floor("cv2.") / 4  # in pixels, which have up to four channels
_SAMPLERS: dict[str, Judge] = {
    "remap": _remap,
    "warpAffine": functools.partial(_warp, "cv2.warpAffine", 2),
    "warpPerspective": functools.partial(_warp, "cv2.warpPerspective", 3),
}
_OTHERS: dict[str, Judge] = {
    "resize": _resize,
    "GaussianBlur": _gaussian_blur,
    "blur": _blur,
    "boxFilter": _box_filter,
    "sepFilter2D": _sep_filter,
}


def install(undo: contextlib.ExitStack) -> None:
    is_old = int(sys.modules["cv2"].__version__.partition(".")[0]) < 5
    samplers = dict.fromkeys(_SAMPLERS, lambda *arguments, **keywords: _TOO_OLD) if is_old else _SAMPLERS
    for name, judge in (samplers | _OTHERS).items():
        replace(undo, "cv2", f"cv2:{name}", judge, getattr(cv2, name))
