"""`cv2.remap`."""

import sys

from xkern import math
from xkern.compat.cv2 import _arguments as arguments
from xkern.compat.cv2 import _constants as cv
from xkern.compat.cv2._arguments import Image, Scalar
from xkern.compat.cv2._sampling import fill_of, translate
from xkern.core import dtypes
from xkern.core.arrays import NATIVE
from xkern.core.conversion import check_labels
from xkern.core.dtypes import float32
from xkern.core.errors import add_name
from xkern.formulas.expression import Term
from xkern.ops import dynamo
from xkern.ops.apply import apply
from xkern.ops.fuse import fuse
from xkern.ops.primitive import Shape
from xkern.ops.remap import Remap
from xkern.ops.replay import replayed


class _Remap(Remap):
    name = "cv2.remap"


# By the steps of a pixel to which they round.
_REMAPS = {each: type("Remap", (_Remap,), {"steps": each}) for each in (0, 1, cv.INTER_TAB_SIZE)}


@replayed
def remap(
    src: Image,
    map1: Image,
    map2: Image,
    interpolation: int | None,
    dst: Image = None,
    borderMode: int | None = cv.BORDER_CONSTANT,
    borderValue: Scalar = 0,
    hint: int | None = cv.ALGO_HINT_DEFAULT,
) -> Image:
    """Samples an (H, W) or (H, W, C) image by two maps of x and y, one map of (x, y), or a fixed-point pair.

    As in OpenCV, a single `borderValue` is that of the first channel, and the others get 0.
    """
    if "torch._dynamo" in sys.modules and dynamo.is_tracing():
        return dynamo.outside_graph(remap, src, map1, map2, interpolation, dst, borderMode, borderValue, hint)
    try:
        flags = arguments.integer("interpolation", interpolation, cv.INTER_NEAREST)
        kind, is_relative = flags & ~cv.WARP_RELATIVE_MAP, bool(flags & cv.WARP_RELATIVE_MAP)
        image, shape, dtype = arguments.image("src", src, kind == cv.INTER_NEAREST)
        channels = shape[2:]
        options, steps = translate("interpolation", kind, borderMode, hint, is_relative, dtype, channels)
        fill = fill_of(borderValue, dtype, channels)
        size, x, y, is_float32 = _positions(map1, map2, kind == cv.INTER_NEAREST)
        if not is_float32 or (steps == 1 and not is_relative):  # nearest rounds absolute positions as OpenCV does
            steps = 0
        out = None if dst is None else arguments.destination(dst, (*size, *shape[2:]), dtype)
    except Exception as error:  # `named` would take a third of a small call
        add_name(_Remap.name, error)
        raise
    result = apply(_REMAPS[steps], options, (image, x, y, None, None), (fill, None, None), out)
    return arguments.returned(result, src) if out is None else dst


@fuse
def _from_fixed_point(x: Term, y: Term, fractions: Term, bias: Term, steps: Term) -> tuple[Term, ...]:
    """The low bits of `fractions` count thirty-seconds of a pixel along x, and the next ones along y."""

    def position(whole: Term, part: Term) -> Term:
        counted = (part & cv.INTER_TAB_SIZE - 1).astype(float32) + bias  # all of this is exact in float32
        return whole + math.floor(counted * (steps / cv.INTER_TAB_SIZE)) * (1 / steps)

    return position(x, fractions), position(y, fractions >> cv.INTER_BITS)


def _positions(map1: Image, map2: Image, is_nearest: bool) -> tuple[Shape, Image, Image, bool]:
    """Returns the result's size, the one or two arrays that `xkern.remap` takes, and whether float32 was given."""
    first, shape, dtype = arguments.image("map1", map1)
    second, other_shape, other_dtype = (None, (0,), dtype) if map2 is None else arguments.plane("map2", map2)
    size = shape[:2]
    if 0 in other_shape:
        if shape[2:] == (2,):
            return size, first, None, dtype == float32
    elif shape == other_shape == size and dtype == other_dtype and dtypes.is_float(dtype):
        if type(map1) not in NATIVE:
            check_labels({"map1": map1, "map2": map2})
        return size, first, second, dtype == float32
    elif (shape, dtype, other_shape) == ((*size, 2), dtypes.int16, size) and other_dtype in (
        dtypes.uint16,
        dtypes.int16,
    ):
        # For nearest, a half goes up.
        bias, steps = (cv.INTER_TAB_SIZE / 2, 1) if is_nearest else (0, cv.INTER_TAB_SIZE)
        x, y = _from_fixed_point(first[..., 0], first[..., 1], second, bias, steps, out_dtype=float32)
        return size, x, y, False
    raise ValueError(
        "map1 and map2 must be (H, W) floats of one type, or (H, W, 2) and None, or int16 (H, W, 2) and uint16 (H, W), "
        f"got {dtype} {shape} and {None if map2 is None else f'{other_dtype} {other_shape}'}"
    )
