"""Resizing and its gradient."""

from collections.abc import Sequence
from typing import Any, SupportsFloat, SupportsIndex

from xkern.core.hints import (
    ArrayLike,
    ArrayT,
    Device,
    Integers,
    LayoutName,
    Plain,
    Reals,
    ResampleCoordinates,
    ResampleFilter,
    Synonym,
)
from xkern.ops import resample_direct as directly
from xkern.ops.entry import run
from xkern.plans import resample as plans
from xkern.plans import resample_many as many
from xkern.plans.post import PostOp
from xkern.plans.resample_operations import Method

Interpolation = ResampleFilter | Synonym | Sequence[ResampleFilter | Synonym]


def resample(
    src: ArrayT | Plain,
    size: Integers | None = None,
    *,
    scale: Reals | None = None,
    box: Reals | None = None,
    interpolation: Interpolation = "linear",
    coordinates: ResampleCoordinates = "half_pixel",
    antialias: bool = False,
    layout: LayoutName | None = None,
    out_layout: LayoutName | None = None,
    channels: SupportsIndex | None = None,
    out_dtype: Any = None,
    post_ops: Sequence[PostOp] = (),
    nodata: SupportsFloat | None = None,
    min_valid: SupportsFloat = 0.5,
    alpha: bool | None = None,
    out: Any = None,
    device: Device = None,
) -> ArrayT:
    """Resizes the 1 to 3 spatial axes of `src` to `size`, slowest axis first, or by the factor `scale`.

    `box` is the part to resize, as (left, top, right, bottom) in edges of pixels. `interpolation` is "nearest",
    "linear", "cubic", "catmull_rom", "lanczos", "lanczos4", "spline" or "area", or one of them for each axis;
    `antialias` widens the kernel when shrinking. `coordinates` is "half_pixel", "align_corners" or "asymmetric".
    Samples equal to `nodata` are left out, and with `alpha` the last channel weighs the others. Each value goes through
    `post_ops` (see `xkern.post`) and is then rounded once to `out_dtype` and written in `out_layout`, all in one pass.
    """
    settings = plans.Settings(
        interpolation, coordinates, antialias, layout, out_layout, channels, out_dtype, box, nodata, min_valid, alpha
    )
    return run("resample", plans.describe, (src, size, scale, settings, post_ops, None), out, device, directly.resample)


def resample_many(
    images: Sequence[ArrayT | Plain],
    size: Integers,
    *,
    boxes: ArrayLike | None = None,
    index: ArrayLike | None = None,
    interpolation: Interpolation = "linear",
    coordinates: ResampleCoordinates = "half_pixel",
    antialias: bool = False,
    layout: LayoutName | None = None,
    out_layout: LayoutName | None = None,
    channels: SupportsIndex | None = None,
    out_dtype: Any = None,
    post_ops: Sequence[PostOp] = (),
    nodata: SupportsFloat | None = None,
    min_valid: SupportsFloat = 0.5,
    alpha: bool | None = None,
    out: Any = None,
    device: Device = None,
) -> ArrayT:
    """Resizes images of differing sizes into one batch, each with the bits of its own `resample` call.

    Result k is box k of `boxes`, cut from image `index[k]`; without `index`, from image k or from the only one.
    `layout` describes one image, and `out_layout` the batch. Post-op operands broadcast against the batch.
    """
    settings = plans.Settings(
        interpolation, coordinates, antialias, layout, out_layout, channels, out_dtype, None, nodata, min_valid, alpha
    )
    return run(
        "resample_many",
        many.describe,
        (images, size, boxes, index, settings, post_ops),
        out,
        device,
        directly.resample_many,
    )


def resample_backward(
    grad_out: ArrayT | Plain,
    src_size: Integers,
    *,
    box: Reals | None = None,
    interpolation: Interpolation = "linear",
    coordinates: ResampleCoordinates = "half_pixel",
    antialias: bool = False,
    layout: LayoutName | None = None,
    out_layout: LayoutName | None = None,
    channels: SupportsIndex | None = None,
    out_dtype: Any = None,
    out: Any = None,
    device: Device = None,
) -> ArrayT:
    """The gradient of `resample` with respect to a source of spatial size `src_size`: its exact transpose.

    `layout` describes `grad_out`, and `out_layout` the result. The gradient is 0 beyond the `box`.
    """
    settings = plans.Settings(interpolation, coordinates, antialias, layout, out_layout, channels, out_dtype, box)
    return run(
        "resample_backward",
        plans.describe_gradient,
        (grad_out, src_size, settings),
        out,
        device,
        directly.resample_backward,
    )


def resample_by_rule(
    name: str,
    x: Any,
    size: Sequence[int],
    method: Method,
    layout: str | None = None,
    out_dtype: Any = None,
    out: Any = None,
    device: Device = None,
    post_ops: Sequence[PostOp] = (),
) -> Any:
    """For adapters: either pass, with another library's rule. Errors name the function `name`."""
    return run(
        name,
        plans.describe_by_rule,
        (x, size, method, layout, out_dtype, post_ops),
        out,
        device,
        directly.resample_by_rule,
    )
