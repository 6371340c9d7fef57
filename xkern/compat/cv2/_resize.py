"""`cv2.resize`."""

import sys
from collections.abc import Callable
from typing import Any

from numpy import ndarray, zeros

from xkern import math, post
from xkern.compat.cv2 import _arguments as arguments
from xkern.compat.cv2 import _constants as cv
from xkern.compat.cv2 import _rules as rules
from xkern.compat.cv2._arguments import result_for
from xkern.compat.cv2._rules import SHORT_AXIS
from xkern.core import dtypes, layouts
from xkern.core.dtypes import DType
from xkern.core.errors import named
from xkern.core.view import View
from xkern.formulas.taps import NUMBERS, Rule
from xkern.ops import direct, dynamo
from xkern.ops.reorder import reorder
from xkern.ops.resample import resample_by_rule
from xkern.ops.resample_direct import resizer_by_rule
from xkern.plans.post import PostOp
from xkern.plans.resample_operations import Method

_INTERPOLATIONS = {
    cv.INTER_NEAREST: "nearest",
    cv.INTER_LINEAR: "linear",
    cv.INTER_CUBIC: "cubic",
    cv.INTER_AREA: "area",
    cv.INTER_LANCZOS4: "lanczos4",
    cv.INTER_LINEAR_EXACT: "linear_exact",
    cv.INTER_NEAREST_EXACT: "nearest_exact",
}
_EXACT_RULES = {dtypes.uint8: rules.UINT8_LINEAR_EXACT, dtypes.int32: rules.INT32_LINEAR_EXACT}
_TIES_UP = (post.formula(lambda value: math.floor(value + 0.5)),)
_CAP = 2**63  # stands for any larger size, and keeps the arithmetic finite until the result is refused
_MOST_HALVED_CHANNELS = 4  # OpenCV halves more of them with ties to even


def resize(
    src: Any,
    dsize: Any,
    dst: Any = None,
    fx: float | None = 0,
    fy: float | None = 0,
    interpolation: int | None = cv.INTER_LINEAR,
) -> Any:
    """Resizes an (H, W) or (H, W, C) image to `dsize`, which is (width, height), or else by `fx` and `fy`."""
    if "torch._dynamo" in sys.modules and dynamo.is_tracing():
        return dynamo.outside_graph(_in_full, src, dsize, dst, fx, fy, interpolation)
    if type(src) is ndarray and src.ndim > 1:
        try:  # a small call has time for no more than this. What it passes over is done in full
            shape, dtype, numbers = src.shape, src.dtype, None
            width, height = dsize if type(dsize) is tuple else (None, None)
            if type(width) is type(height) is int and width > 0:
                grows = height > shape[0] or width > shape[1]
            else:
                (height, width), (down, across) = _size_and_factors(shape[:2], dsize, fx, fy)
                grows = down > 1 or across > 1
                if down != height / shape[0] or across != width / shape[1]:
                    if (height, width) == shape[:2] or interpolation == cv.INTER_LINEAR_EXACT:
                        raise ValueError("to be done in full")
                    numbers = zeros((1, 2, NUMBERS))
                    numbers[0, 0, 0], numbers[0, 1, 0] = down, across
            if found := _resizer(interpolation, dtype, shape[2:], grows, height > SHORT_AXIS or width > SHORT_AXIS):
                run, others, operands, extras = found
                result = result_for(dst, (height, width) + shape[2:], dtype)
                if run((result, src, others, None, numbers, operands, extras)):
                    return result
        except direct.REFUSALS:
            pass
    return _in_full(src, dsize, dst, fx, fy, interpolation)


@direct.cached
def _resizer(
    interpolation: Any, dtype: DType, channels: tuple[int, ...], grows: bool, is_long: bool
) -> tuple[Callable[..., bool], Any, Any, Any] | None:
    method = _method(interpolation)
    if channels == (1,) or channels[1:] or (method == "linear_exact" and channels > (_MOST_HALVED_CHANNELS,)):
        return None
    rule, post_ops = _rule(method, direct.dtype_of(dtype), grows, is_long)
    resizer = resizer_by_rule(rule, False, dtype, layouts.parse("", "HWC" if channels else "HW"), None, post_ops)
    _, others, _, _, operands, extras = resizer.arguments(None)
    return resizer.operator.run, others, operands, extras


def _in_full(src: Any, dsize: Any, dst: Any, fx: Any, fy: Any, interpolation: Any) -> Any:
    with named("cv2.resize"):
        method = _method(interpolation)
        image = arguments.image("src", src, is_copied=method.startswith("nearest"))
        size, factors = _size_and_factors(image.shape[:2], dsize, fx, fy)
        out = arguments.destination(dst, image, size)
    if size == image.shape[:2]:  # OpenCV then copies, whatever the factors
        method, factors = "nearest", (1.0, 1.0)
    rule, post_ops = _rule(method, image.dtype, max(factors) > 1, max(size) > SHORT_AXIS)
    if post_ops and factors == (0.5, 0.5) and image.shape[2:] != (2,):
        result = _halved(image, size, rule, out)
    else:
        result = _resized(image.owner, size, factors, rule, post_ops, out)
    return arguments.returned(result, src) if out is None else dst


def _resized(image: Any, size: Any, factors: Any, rule: Rule, post_ops: Any, out: Any = None) -> Any:
    method = Method(rule, tuple([(factor,) for factor in factors]))
    return resample_by_rule("cv2.resize", image, size, method, "HWC"[: image.ndim], out=out, post_ops=post_ops)


def _halved(image: View, size: tuple[int, int], rule: Rule, out: Any) -> Any:
    """INTER_LINEAR_EXACT leaves this to INTER_AREA, which rounds up only the ties of a few channels' whole squares."""
    if image.shape[2:] > (_MOST_HALVED_CHANNELS,):
        return _resized(image.owner, size, (0.5, 0.5), rule, (), out)
    result = _resized(image.owner, size, (0.5, 0.5), rule, _TIES_UP)
    if 2 * size[0] > image.shape[0]:
        _resized(image.owner[-1:], (1, size[1]), (0.5, 0.5), rule, (), result[-1:])
    if 2 * size[1] > image.shape[1]:
        _resized(image.owner[:, -1:], (size[0], 1), (0.5, 0.5), rule, (), result[:, -1:])
    return result if out is None else reorder(result, arguments.layout_of(image), arguments.layout_of(image), out=out)


def _method(interpolation: Any) -> str:
    return str(arguments.flag("interpolation", interpolation, cv.INTER_LINEAR, "INTER", _INTERPOLATIONS))


def _rule(method: str, dtype: DType, grows: bool, is_long: bool) -> tuple[Rule, tuple[PostOp, ...]]:
    if method == "nearest_exact":
        return rules.LONG_NEAREST_EXACT if is_long else rules.NEAREST_EXACT, ()
    if method == "linear_exact" and not dtypes.is_float(dtype):
        return _EXACT_RULES.get(dtype, rules.LINEAR_EXACT), _TIES_UP
    return rules.AREA_ENLARGING if method == "area" and grows else rules.RULES[method.removesuffix("_exact")], ()


def _size_and_factors(
    src_size: tuple[int, ...], dsize: Any, fx: Any, fy: Any
) -> tuple[tuple[int, int], tuple[float, ...]]:
    """Both with the height first."""
    rows, columns = src_size
    if dsize is not None and (size := arguments.size_of(dsize)):
        return size, (min(size[0], _CAP) / rows, min(size[1], _CAP) / columns)
    factors = arguments.real("fy", fy), arguments.real("fx", fx)
    height, width = rows * factors[0], columns * factors[1]
    if height <= 0.5 or width <= 0.5:
        raise ValueError(
            f"without a dsize above 0, fx and fy must leave at least one pixel of {src_size}, got {fx} and {fy}"
        )
    return (round(height) if height < _CAP else _CAP, round(width) if width < _CAP else _CAP), factors
