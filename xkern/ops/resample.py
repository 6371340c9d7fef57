"""Resizing and its gradient."""

from collections.abc import Sequence
from typing import Any, SupportsIndex

from xkern.core.hints import (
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
from xkern.ops.entry import run
from xkern.plans import resample as plans
from xkern.plans.post import PostOp
from xkern.plans.resample_tables import Method


def resample(
    src: ArrayT | Plain,
    size: Integers | None = None,
    *,
    scale: Reals | None = None,
    interpolation: ResampleFilter | Synonym = "linear",
    coordinates: ResampleCoordinates = "half_pixel",
    antialias: bool = False,
    layout: LayoutName | None = None,
    out_layout: LayoutName | None = None,
    channels: SupportsIndex | None = None,
    out_dtype: Any = None,
    post_ops: Sequence[PostOp] = (),
    out: Any = None,
    device: Device = None,
) -> ArrayT:
    """Resizes the 1 to 3 spatial axes of `src` to `size`, slowest axis first, or by the factor `scale`.

    `interpolation` is "nearest", "linear", "cubic" or "area"; `antialias` widens the linear or cubic kernel when
    shrinking. `coordinates` is "half_pixel", "align_corners" or "asymmetric". Each value goes through `post_ops`
    (see `xkern.post`) and is then rounded once to `out_dtype` and written in `out_layout`, all in one pass.
    """
    settings = plans.Settings(interpolation, coordinates, antialias, layout, out_layout, channels, out_dtype)
    return run("resample", plans.describe, (src, size, scale, settings, post_ops), out, device)


def resample_backward(
    grad_out: ArrayT | Plain,
    src_size: Integers,
    *,
    interpolation: ResampleFilter | Synonym = "linear",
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

    `layout` describes `grad_out`, and `out_layout` the result.
    """
    settings = plans.Settings(interpolation, coordinates, antialias, layout, out_layout, channels, out_dtype)
    return run("resample_backward", plans.describe_gradient, (grad_out, src_size, settings), out, device)


def resample_by_rule(
    name: str,
    x: Any,
    size: Sequence[int],
    method: Method,
    layout: str | None = None,
    out_dtype: Any = None,
    out: Any = None,
    device: Device = None,
) -> Any:
    """For adapters: either pass, with another library's rule. Errors name the function `name`."""
    return run(name, plans.describe_by_rule, (x, size, method, layout, out_dtype), out, device)
