"""`cv2.warpAffine` and `cv2.warpPerspective`."""

import itertools
import sys
from typing import NamedTuple

import numpy as np

from xkern.compat.cv2 import _arguments as arguments
from xkern.compat.cv2 import _constants as cv
from xkern.compat.cv2._arguments import Image, Pair, Scalar
from xkern.compat.cv2._sampling import fill_of, translate
from xkern.core.dtypes import bool_, float32, float64
from xkern.core.errors import add_name
from xkern.ops import dynamo
from xkern.ops.apply import apply
from xkern.ops.devices import to_device
from xkern.ops.positions import GivenInverses, GivenMatrices
from xkern.ops.primitive import Shape
from xkern.ops.replay import replayed
from xkern.ops.warp import Warp


class _Form(NamedTuple):
    """One of the two functions. Its primitives differ from xkern's own in their name, and in how they round."""

    name: str
    shape: Shape  # of the matrix
    warps: dict[tuple[bool, int], type[Warp]]  # by whether they invert it, and by the steps of `translate`


def _form(name: str, shape: Shape, is_affine: bool) -> _Form:
    def warp(inverts: bool, steps: int) -> type[Warp]:
        if steps == 1 and not is_affine:  # "nearest" rounds a projective position as OpenCV does
            steps = 0
        rounding, positions = {"ties_go_up": is_affine, "steps": steps}, GivenInverses if inverts else GivenMatrices
        return type("Warp", (Warp,), {"name": name, "positions_type": positions, **rounding})

    variants = itertools.product([False, True], [0, 1, cv.INTER_TAB_SIZE])
    return _Form(name, shape, {each: warp(*each) for each in variants})


_AFFINE = _form("cv2.warpAffine", (2, 3), is_affine=True)
_PROJECTIVE = _form("cv2.warpPerspective", (3, 3), is_affine=False)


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
    try:
        flags = arguments.integer("flags", flags, cv.INTER_LINEAR)  # OpenCV passes over those that it does not know
        kind = flags & cv.INTER_MAX
        image, shape, dtype = arguments.image("src", src, kind == cv.INTER_NEAREST)
        options, steps = translate("the interpolation in flags", kind, borderMode, hint, False, dtype, shape[2:])
        matrix, inverts = _matrix(M, form.shape), not flags & cv.WARP_INVERSE_MAP
        fill, size = fill_of(borderValue, dtype, shape[2:]), arguments.size_of(dsize) or shape[:2]
        out = None if dst is None else arguments.destination(dst, (*size, *shape[2:]), dtype)
    except Exception as error:  # `named` would take a third of a small call
        add_name(form.name, error)
        raise
    result = apply(form.warps[inverts, steps], options, (image, matrix, None, None, None), (fill, size, None), out)
    return arguments.returned(result, src) if out is None else dst


def _matrix(M: Image, wanted: Shape) -> np.ndarray:
    if type(M) is np.ndarray and M.dtype in (float64, float32) and M.shape == wanted:
        return M
    matrix, shape, dtype = arguments.plane("M", M)
    if shape != wanted or dtype == bool_:
        raise ValueError(f"M must be numbers of shape {wanted}, got {dtype} of shape {shape}")
    return to_device(matrix, "cpu").astype(float64)
