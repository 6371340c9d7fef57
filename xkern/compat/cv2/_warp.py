"""`cv2.warpAffine` and `cv2.warpPerspective`."""

import sys
from typing import NamedTuple

import numpy as np

from xkern import math
from xkern.compat.cv2 import _arguments as arguments
from xkern.compat.cv2 import _constants as cv
from xkern.compat.cv2._arguments import Image, Pair, Scalar
from xkern.compat.cv2._sampling import fill_of, translate
from xkern.core.arrays import check_fits, place_name, view_of
from xkern.core.dtypes import bool_, float32, float64
from xkern.core.errors import add_name
from xkern.core.view import CPU
from xkern.formulas.expression import Term
from xkern.ops import dynamo
from xkern.ops.apply import apply
from xkern.ops.devices import to_device
from xkern.ops.fuse import fuse
from xkern.ops.positions import GivenInverses, inverted
from xkern.ops.primitive import Shape
from xkern.ops.remap import Remap
from xkern.ops.replay import replayed
from xkern.ops.warp import Warp

_TERM_STEPS = 1024  # to a pixel. OpenCV's older code rounds a column's and a row's share of a position to these


class _Form(NamedTuple):
    """One of the two functions. Its primitives differ from xkern's own in their name, and in nearest's ties."""

    shape: Shape  # of the matrix
    warp: type[Warp]  # for WARP_INVERSE_MAP
    inverting_warp: type[Warp]
    remap: type[Remap]


def _form(name: str, shape: Shape, ties_go_up: bool) -> _Form:
    warp = type("Warp", (Warp,), {"name": name, "ties_go_up": ties_go_up})
    inverting = type("Warp", (warp,), {"positions_type": GivenInverses})
    return _Form(shape, warp, inverting, type("Remap", (Remap,), {"name": name}))


_AFFINE = _form("cv2.warpAffine", (2, 3), ties_go_up=True)
_PROJECTIVE = _form("cv2.warpPerspective", (3, 3), ties_go_up=False)


@replayed
def warpAffine(
    src: Image,
    M: Image,
    dsize: Pair,
    dst: Image = None,
    flags: int | None = cv.INTER_LINEAR,
    borderMode: int | None = cv.BORDER_CONSTANT,
    borderValue: Scalar = 0,
    hint: int | None = cv.ALGO_HINT_DEFAULT,
) -> Image:
    """Moves an image's pixels (x, y, 1) by the 2 × 3 matrix `M`, or with WARP_INVERSE_MAP by its inverse.

    `dsize` is the result's (width, height), or None for the image's.
    """
    return _warp(_AFFINE, src, M, dsize, dst, flags, borderMode, borderValue, hint)


@replayed
def warpPerspective(
    src: Image,
    M: Image,
    dsize: Pair,
    dst: Image = None,
    flags: int | None = cv.INTER_LINEAR,
    borderMode: int | None = cv.BORDER_CONSTANT,
    borderValue: Scalar = 0,
    hint: int | None = cv.ALGO_HINT_DEFAULT,
) -> Image:
    """Does what `warpAffine` does, with a 3 × 3 matrix whose last row gives a position's divisor."""
    return _warp(_PROJECTIVE, src, M, dsize, dst, flags, borderMode, borderValue, hint)


def _warp(
    form: _Form,
    src: Image,
    M: Image,
    dsize: Pair,
    dst: Image,
    flags: int | None,
    borderMode: int | None,
    borderValue: Scalar,
    hint: int | None,
) -> Image:
    if "torch._dynamo" in sys.modules and dynamo.is_tracing():
        return dynamo.outside_graph(_warp, form, src, M, dsize, dst, flags, borderMode, borderValue, hint)
    is_affine = form is _AFFINE
    try:
        flags = arguments.integer("flags", flags, cv.INTER_LINEAR)  # OpenCV passes over those that it does not know
        kind = flags & cv.INTER_MAX
        image, shape, dtype = arguments.image("src", src, kind == cv.INTER_NEAREST)
        options, steps = translate("the interpolation in flags", kind, borderMode, hint, False, dtype, shape[2:])
        matrix, inverts = _matrix(M, form.shape), not flags & cv.WARP_INVERSE_MAP
        fill, size = fill_of(borderValue, dtype, shape[2:]), arguments.size_of(dsize) or shape[:2]
        out = None if dst is None else arguments.destination(dst, (*size, *shape[2:]), dtype)
        if is_coarse := steps and (steps > 1 or is_affine):  # nearest rounds a projective position as OpenCV does
            place = view_of("src", image).place
            check_fits((*size, *shape[2:]), dtype, place)
            x, y = _coarse_map((inverted(matrix) if inverts else matrix).ravel().tolist(), size, steps, place)
    except Exception as error:  # `named` would take a third of a small call
        add_name(form.warp.name, error)
        raise
    if is_coarse:
        result = apply(form.remap, options, (image, x, y, None, None), (fill, None, None), out)
    else:
        operator = form.inverting_warp if inverts else form.warp
        result = apply(operator, options, (image, matrix, None, None, None), (fill, size, None), out)
    return arguments.returned(result, src) if out is None else dst


def _matrix(M: Image, wanted: Shape) -> np.ndarray:
    if type(M) is np.ndarray and M.dtype in (float64, float32) and M.shape == wanted:
        return M
    matrix, shape, dtype = arguments.plane("M", M)
    if shape != wanted or dtype == bool_:
        raise ValueError(f"M must be numbers of shape {wanted}, got {dtype} of shape {shape}")
    return to_device(matrix, "cpu").astype(float64)


@fuse
def _coarse_affine(x: Term, y: Term, steps: Term, *entries: Term) -> tuple[Term, ...]:
    def position(along_x: Term, along_y: Term, shift: Term) -> Term:
        total = math.round(along_x * x * _TERM_STEPS) + math.round((along_y * y + shift) * _TERM_STEPS)
        return math.floor(total * (steps / _TERM_STEPS) + 0.5) * (1 / steps)

    return position(*entries[:3]), position(*entries[3:])


@fuse
def _coarse_projective(x: Term, y: Term, steps: Term, *entries: Term) -> tuple[Term, ...]:
    *found, divisor = (entries[i] * x + (entries[i + 1] * y + entries[i + 2]) for i in (0, 3, 6))
    return tuple([math.round(each * (steps / divisor)) * (1 / steps) for each in found])


def _coarse_map(entries: list[float], size: Shape, steps: int, place: int) -> tuple[Image, Image]:
    """Returns the positions of OpenCV's older code, as a map."""
    check_fits((2, *size), float32, place)
    x, y = np.arange(size[1], dtype=float64), np.arange(size[0], dtype=float64)[:, None]
    if place != CPU:
        x, y = (to_device(each, place_name(place)) for each in (x, y))
    if len(entries) == 6:
        return _coarse_affine(x, y, steps, *entries, out_dtype=float32)
    return _coarse_projective(x, y, steps, *entries, out_dtype=float32)
