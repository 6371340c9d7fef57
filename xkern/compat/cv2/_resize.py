"""`cv2.resize`."""

import functools
import sys

from xkern import math, post
from xkern.compat.cv2 import _arguments as arguments
from xkern.compat.cv2 import _constants as cv
from xkern.compat.cv2 import _rules as rules
from xkern.compat.cv2._arguments import Image, Pair
from xkern.compat.cv2._rules import SHORT_AXIS
from xkern.core import dtypes
from xkern.core.dtypes import DType
from xkern.core.errors import add_name
from xkern.ops import dynamo
from xkern.ops.apply import apply
from xkern.ops.binding import pinned
from xkern.ops.formula import copying
from xkern.ops.primitive import HostRun, Outs, Shape
from xkern.ops.reorder import reorder
from xkern.ops.replay import replayed
from xkern.ops.resizing import ResizeByRule, RuleNumbers, RuleOptions, Sizes
from xkern.plans.post import NO_POST_OPS, PostOps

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
_BLENDED = (*arguments.BLENDED, dtypes.int32)
_TIES_UP = PostOps([post.formula(lambda value: math.floor(value + 0.5))])
_HALVES = ((0.5,), (0.5,))
_CAP = 2**63  # stands for any larger size, and keeps the arithmetic finite until the result is refused
_MOST_HALVED_CHANNELS = 4  # OpenCV halves more of them with ties to even


class _Resize(ResizeByRule):
    name = "cv2.resize"


class _Copy(_Resize):
    """For an image that has its size already, as many in a dataset do."""

    def on_host(self, outs: Outs, sizes: Sizes) -> HostRun:
        return copying(outs[0].dtype)


@replayed
def resize(
    src: Image,
    dsize: Pair,
    dst: Image = None,
    fx: float | None = 0,
    fy: float | None = 0,
    interpolation: int | None = cv.INTER_LINEAR,
) -> Image:
    """Resizes an (H, W) or (H, W, C) image to `dsize`, which is (width, height), or else by `fx` and `fy`."""
    if "torch._dynamo" in sys.modules and dynamo.is_tracing():
        return dynamo.outside_graph(resize, src, dsize, dst, fx, fy, interpolation)
    try:
        method = arguments.flag("interpolation", interpolation, cv.INTER_LINEAR, "INTER", _INTERPOLATIONS)
        image, shape, dtype = arguments.image("src", src, "nearest" in method)
        size, factors = None if dsize is None else arguments.size_of(dsize), None
        if size is None:
            size, factors = _scaled(shape[:2], fx, fy)
        out = None if dst is None else arguments.destination(dst, (*size, *shape[2:]), dtype)
    except Exception as error:  # `named` would take a third of a small call
        add_name(_Resize.name, error)
        raise
    (height, width), rows, columns = size, shape[0], shape[1]
    operator = _Resize
    if height == rows and width == columns:  # OpenCV then copies, whatever the factors
        operator, method, factors = _Copy, "nearest", None
    grows = max(factors)[0] > 1 if factors else height > rows or width > columns
    options = _options(method, dtype, len(shape), grows, height > SHORT_AXIS or width > SHORT_AXIS)
    if (
        options.post_ops
        and shape[2:] != (2,)
        and (factors == _HALVES if factors else shape[:2] == (2 * height, 2 * width))
    ):
        result = _halved(image, size, options, out)
    else:
        result = apply(operator, options, (image,), (size, factors), out)
    return arguments.returned(result, src) if out is None else dst


def _halved(image: Image, size: Shape, options: RuleOptions, out: Image) -> Image:
    """INTER_LINEAR_EXACT leaves this to INTER_AREA, which rounds up only the ties of a few channels' whole squares."""
    (height, width), to_even = size, options._replace(post_ops=NO_POST_OPS)
    if image.shape[2:] > (_MOST_HALVED_CHANNELS,):
        return apply(_Resize, to_even, (image,), (size, _HALVES), out)
    result = apply(_Resize, options, (image,), (size, _HALVES))
    if 2 * height > image.shape[0]:
        apply(_Resize, to_even, (image[-1:],), ((1, width), _HALVES), result[-1:])
    if 2 * width > image.shape[1]:
        apply(_Resize, to_even, (image[:, -1:],), ((height, 1), _HALVES), result[:, -1:])
    return result if out is None else reorder(result, options.layout, options.layout, out=out)  # type: ignore[arg-type]


@functools.cache
def _options(method: str, dtype: DType, rank: int, grows: bool, is_long: bool) -> RuleOptions:
    if "nearest" not in method:
        dtypes.require(f"{_Resize.name}: the dtype of src", dtype, _BLENDED)
    return pinned(_translated(method, dtype, "HWC"[:rank], grows, is_long))


def _translated(method: str, dtype: DType, layout: str, grows: bool, is_long: bool) -> RuleOptions:
    if method == "nearest_exact":
        return RuleOptions(rules.LONG_NEAREST_EXACT if is_long else rules.NEAREST_EXACT, layout)
    if method == "linear_exact" and not dtypes.is_float(dtype):
        return RuleOptions(_EXACT_RULES.get(dtype, rules.LINEAR_EXACT), layout, post_ops=_TIES_UP)
    if method == "area" and grows:
        return RuleOptions(rules.AREA_ENLARGING, layout)
    return RuleOptions(rules.RULES[method.removesuffix("_exact")], layout)


def _scaled(src_size: Shape, fx: object, fy: object) -> tuple[tuple[int, int], RuleNumbers | None]:
    """Returns the result's size and the rule's numbers, both with the height first."""
    (rows, columns), down, across = src_size, arguments.real("fy", fy), arguments.real("fx", fx)
    height, width = rows * down, columns * across
    if height <= 0.5 or width <= 0.5:
        raise ValueError(
            f"without a dsize above 0, fx and fy must leave at least one pixel of {src_size}, got {fx} and {fy}"
        )
    size = round(height) if height < _CAP else _CAP, round(width) if width < _CAP else _CAP
    follows_from_sizes = down == size[0] / rows and across == size[1] / columns
    return size, None if follows_from_sizes else ((down,), (across,))
