"""`cv2.warpAffine` and `cv2.warpPerspective`."""

import sys
from typing import Any

import numpy as np
from numpy import array, ndarray

from xkern import math
from xkern.compat.cv2 import _arguments as arguments
from xkern.compat.cv2 import _constants as cv
from xkern.compat.cv2._arguments import result_for
from xkern.compat.cv2._matrices import Rows, inverse
from xkern.compat.cv2._sampling import AFFINE, PROJECTIVE, Options, Sampler, at_map, sampler, steps_per_pixel
from xkern.core.arrays import check_fits, place_name
from xkern.core.dtypes import DType, bool_, float32, float64
from xkern.core.errors import named
from xkern.core.view import CPU
from xkern.formulas.warp import PLACES
from xkern.ops import direct, dynamo, remap_direct
from xkern.ops.devices import to_device
from xkern.ops.entry import run
from xkern.ops.fuse import fuse
from xkern.plans import remap as plans

_NAMES = {AFFINE: "cv2.warpAffine", PROJECTIVE: "cv2.warpPerspective"}
_TERM_STEPS = 1024  # to a pixel. OpenCV's older code rounds a column's and a row's share of a position to these
_NUDGE = 2.0**-PLACES  # the least step of a position, so that nearest's ties go up


def warpAffine(
    src: Any,
    M: Any,
    dsize: Any,
    dst: Any = None,
    flags: int | None = cv.INTER_LINEAR,
    borderMode: int | None = cv.BORDER_CONSTANT,
    borderValue: Any = 0,
    hint: int | None = cv.ALGO_HINT_DEFAULT,
) -> Any:
    """Moves an image's pixels (x, y, 1) by the 2 × 3 matrix `M`, or with WARP_INVERSE_MAP by its inverse.

    `dsize` is the result's (width, height), or None for the image's.
    """
    return _warp(AFFINE, src, M, dsize, dst, flags, borderMode, borderValue, hint)


def warpPerspective(
    src: Any,
    M: Any,
    dsize: Any,
    dst: Any = None,
    flags: int | None = cv.INTER_LINEAR,
    borderMode: int | None = cv.BORDER_CONSTANT,
    borderValue: Any = 0,
    hint: int | None = cv.ALGO_HINT_DEFAULT,
) -> Any:
    """As `warpAffine`, with a 3 × 3 matrix whose last row gives a position's divisor."""
    return _warp(PROJECTIVE, src, M, dsize, dst, flags, borderMode, borderValue, hint)


def _warp(
    form: tuple[int, int], src: Any, M: Any, dsize: Any, dst: Any, flags: Any, border: Any, fill: Any, hint: Any
) -> Any:
    if "torch._dynamo" in sys.modules and dynamo.is_tracing():
        return dynamo.outside_graph(_in_full, form, src, M, dsize, dst, flags, border, fill, hint)
    if type(src) is type(M) is ndarray and M.shape == form and src.ndim > 1:
        try:  # a small call has time for no more than this. What it passes over is done in full
            dtype, shape, key = src.dtype, src.shape, tuple(fill) if type(fill) is list else fill
            width, height = dsize if type(dsize) is tuple else (None, None)
            if not (type(width) is type(height) is int and width > 0):
                height, width = arguments.size_of(dsize) or shape[:2]
            found, inverts, nudges = _sampler(dtype, shape[2:], form, flags, border, key, hint)
            if found and (M.dtype is float64 or M.dtype is float32):
                launch, rest, steps = found
                result, rows = result_for(dst, (height, width) + shape[2:], dtype), _backward(M, inverts, nudges)
                x, y = _coarse_map(rows, (height, width), steps, CPU) if steps else (array(rows), None)
                if launch((result, src, x, y, None) + rest):
                    return result
        except direct.REFUSALS:
            pass
    return _in_full(form, src, M, dsize, dst, flags, border, fill, hint)


@direct.cached
def _sampler(dtype: DType, channels: tuple[int, ...], form: Any, *given: Any) -> tuple[Sampler | None, bool, bool]:
    options, inverts = _options(*given)
    return sampler(dtype, channels, form, options), inverts, _nudges(form, options.method(""), dtype, channels)


def _nudges(form: Any, method: str, dtype: DType, channels: tuple[int, ...]) -> bool:
    return form == AFFINE and method == "nearest" and not steps_per_pixel(method, dtype, channels)


def _options(flags: Any, borderMode: Any, borderValue: Any, hint: Any) -> tuple[Options, bool]:
    """And whether the matrix has to be inverted. OpenCV passes over all other flags."""
    bits = arguments.integer("flags", flags, cv.INTER_LINEAR)
    return Options(bits & cv.INTER_MAX, borderMode, borderValue, hint), not bits & cv.WARP_INVERSE_MAP


def _backward(matrix: np.ndarray, inverts: bool, nudges: bool) -> Rows:
    """The matrix from outputs to the source."""
    rows = inverse(matrix.tolist()) if inverts else matrix.tolist()
    for row in rows if nudges else ():
        row[2] += _NUDGE
    return rows


def _in_full(
    form: tuple[int, int], src: Any, M: Any, dsize: Any, dst: Any, flags: Any, border: Any, fill: Any, hint: Any
) -> Any:
    with named(name := _NAMES[form]):
        options, inverts = _options(flags, border, fill, hint)
        method = options.method("the interpolation in flags")
        image, given = arguments.image("src", src, is_copied=method == "nearest"), arguments.plane("M", M)
        settings = options.settings("", image.dtype, image.shape[2:])
        if given.shape != form or given.dtype == bool_:
            raise ValueError(f"M must be numbers of shape {form}, got {given.dtype} of shape {given.shape}")
        size = arguments.size_of(dsize) or image.shape[:2]
        check_fits((*size, *image.shape[2:]), image.dtype, image.place)
        out = arguments.destination(dst, image, size)
    steps = steps_per_pixel(method, image.dtype, image.shape[2:])
    nudges = _nudges(form, method, image.dtype, image.shape[2:])
    rows = _backward(to_device(given.owner, "cpu").astype(float64), inverts, nudges)
    if steps and (steps > 1 or form == AFFINE):
        result = at_map(name, image, _coarse_map(rows, size, steps, image.place), settings, out)
    else:
        call = image.owner, array(rows), size, settings, None, plans.NO_EXTRAS
        result = run(name, plans.describe_warp, call, out, None, remap_direct.warp_directly)
    return arguments.returned(result, src) if out is None else dst


@fuse
def _coarse_affine(x: Any, y: Any, steps: Any, *entries: Any) -> Any:
    def position(along_x: Any, along_y: Any, shift: Any) -> Any:
        total = math.round(along_x * x * _TERM_STEPS) + math.round((along_y * y + shift) * _TERM_STEPS)
        return math.floor(total * (steps / _TERM_STEPS) + 0.5) * (1 / steps)

    return position(*entries[:3]), position(*entries[3:])


@fuse
def _coarse_projective(x: Any, y: Any, steps: Any, *entries: Any) -> Any:
    *found, divisor = (entries[i] * x + (entries[i + 1] * y + entries[i + 2]) for i in (0, 3, 6))
    return tuple([math.round(each * (steps / divisor)) * (1 / steps) for each in found])


def _coarse_map(rows: Rows, size: tuple[int, ...], steps: int, place: int) -> Any:
    """The positions of OpenCV's older code, as a map."""
    check_fits((2, *size), float32, place)
    x, y = np.arange(size[1], dtype=float64), np.arange(size[0], dtype=float64)[:, None]
    if place != CPU:
        x, y = (to_device(each, place_name(place)) for each in (x, y))
    if len(rows) == 2:
        return _coarse_affine(x, y, steps, *rows[0], *rows[1], out_dtype=float32)
    return _coarse_projective(x, y, steps, *rows[0], *rows[1], *rows[2], out_dtype=float32)
