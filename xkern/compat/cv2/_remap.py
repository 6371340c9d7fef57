"""`cv2.remap`."""

import sys
from typing import Any

import numpy as np
from numpy import ndarray

from xkern import math
from xkern.compat.cv2 import _arguments as arguments
from xkern.compat.cv2 import _constants as cv
from xkern.compat.cv2._arguments import result_for
from xkern.compat.cv2._sampling import Options, at_map, sampler, steps_per_pixel
from xkern.core import dtypes
from xkern.core.dtypes import DType, float32
from xkern.core.errors import named
from xkern.core.view import View
from xkern.ops import direct, dynamo
from xkern.ops.fuse import fuse


def remap(
    src: Any,
    map1: Any,
    map2: Any,
    interpolation: int | None,
    dst: Any = None,
    borderMode: int | None = cv.BORDER_CONSTANT,
    borderValue: Any = 0,
    hint: int | None = cv.ALGO_HINT_DEFAULT,
) -> Any:
    """Samples an (H, W) or (H, W, C) image by two maps of x and y, one map of (x, y), or a fixed-point pair.

    As in OpenCV, a single `borderValue` is that of the first channel, and the others get 0.
    """
    if "torch._dynamo" in sys.modules and dynamo.is_tracing():
        return dynamo.outside_graph(_in_full, src, map1, map2, interpolation, dst, borderMode, borderValue, hint)
    if type(src) is type(map1) is ndarray and map1.dtype is float32 and src.ndim > 1:
        try:  # a small call has time for no more than this. What it passes over is done in full
            dtype, channels, shape = src.dtype, src.shape[2:], map1.shape
            if map2 is None:
                is_plain = shape[2:] == (2,)
            else:
                is_plain = type(map2) is ndarray and map2.dtype is float32 and map2.shape == shape and len(shape) == 2
            fill = tuple(borderValue) if type(borderValue) is list else borderValue
            if is_plain and (found := _sampler(dtype, channels, map2 is None, interpolation, borderMode, fill, hint)):
                run, rest, steps = found
                x, y = (_coarse(map1, steps), map2 if map2 is None else _coarse(map2, steps)) if steps else (map1, map2)
                result = result_for(dst, shape[:2] + channels, dtype)
                if run((result, src, x, y, None) + rest):
                    return result
        except direct.REFUSALS:
            pass
    return _in_full(src, map1, map2, interpolation, dst, borderMode, borderValue, hint)


@direct.cached
def _sampler(dtype: DType, channels: tuple[int, ...], is_stacked: bool, *options: Any) -> Any:
    return sampler(dtype, channels, "stacked" if is_stacked else "tuple", _options(*options))


def _options(interpolation: Any, borderMode: Any, borderValue: Any, hint: Any) -> Options:
    flags = arguments.integer("interpolation", interpolation, cv.INTER_NEAREST)
    return Options(flags & ~cv.WARP_RELATIVE_MAP, borderMode, borderValue, hint, bool(flags & cv.WARP_RELATIVE_MAP))


def _in_full(
    src: Any, map1: Any, map2: Any, interpolation: Any, dst: Any, borderMode: Any, borderValue: Any, hint: Any
) -> Any:
    with named("cv2.remap"):
        options = _options(interpolation, borderMode, borderValue, hint)
        method = options.method("interpolation")
        image = arguments.image("src", src, is_copied=method == "nearest")
        settings = options.settings("interpolation", image.dtype, image.shape[2:])
        size, positions = _positions(map1, map2, method, steps_per_pixel(method, image.dtype, image.shape[2:]))
        out = arguments.destination(dst, image, size)
    result = at_map("cv2.remap", image, positions, settings, out)
    return arguments.returned(result, src) if out is None else dst


@fuse
def _coarse(position: Any, steps: Any) -> Any:
    return math.round(position * steps) * (1 / steps)


@fuse
def _from_fixed_point(x: Any, y: Any, fractions: Any, bias: Any, steps: Any) -> Any:
    """The low bits of `fractions` count thirty-seconds of a pixel along x, and the next ones along y."""
    parts = fractions % cv.INTER_TAB_SIZE, math.floor(fractions / cv.INTER_TAB_SIZE) % cv.INTER_TAB_SIZE
    return tuple(
        [
            whole + math.floor((part + bias) * (steps / cv.INTER_TAB_SIZE)) * (1 / steps)
            for whole, part in zip((x, y), parts, strict=True)
        ]
    )


def _positions(map1: Any, map2: Any, method: str, steps: int | None) -> tuple[tuple[int, ...], Any]:
    """The size of the result, and a map that `xkern.remap` takes."""

    def as_used(view: View) -> Any:
        return _coarse(view.owner, steps) if steps and view.dtype == float32 else view.owner

    first, second = arguments.image("map1", map1), None if map2 is None else arguments.plane("map2", map2)
    size = first.shape[:2]
    if second is None or not second.size:
        if first.shape[2:] == (2,):
            return size, as_used(first)
    elif first.shape == second.shape == size and first.dtype == second.dtype and dtypes.is_float(first.dtype):
        return size, (as_used(first), as_used(second))
    elif (first.shape, first.dtype, second.shape) == ((*size, 2), dtypes.int16, size):
        if second.dtype in (dtypes.uint16, dtypes.int16):
            # For nearest, a half goes up.
            rounding = (cv.INTER_TAB_SIZE / 2, 1) if method == "nearest" else (0, cv.INTER_TAB_SIZE)
            x, y = first.owner[..., 0], first.owner[..., 1]
            return size, _from_fixed_point(x, y, second.owner, *map(np.float32, rounding))
    got = " and ".join("None" if each is None else f"{each.dtype} {each.shape}" for each in (first, second))
    raise ValueError(
        "map1 and map2 must be (H, W) floats of one type, or (H, W, 2) and None, or int16 (H, W, 2) and uint16 (H, W), "
        f"got {got}"
    )
