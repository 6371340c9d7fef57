"""Sampling an image or a volume at the positions that a matrix gives, and the two gradients of that."""

from collections.abc import Sequence
from typing import Any, SupportsIndex

from xkern.core.hints import ArrayLike, ArrayT, Border, Device, Integers, LayoutName, Plain, Reals, RemapFilter, Synonym
from xkern.ops.entry import run
from xkern.ops.remap_direct import as_stored, warp_data_directly, warp_directly, warp_matrix_directly
from xkern.plans import remap as plans
from xkern.plans.post import PostOp


def warp(
    src: ArrayT | Plain,
    matrix: ArrayLike,
    size: Integers | None = None,
    *,
    index: ArrayLike | None = None,
    samples: SupportsIndex = 1,
    interpolation: RemapFilter | Synonym = "linear",
    border: Border = "constant",
    border_value: Reals = 0,
    layout: LayoutName | None = None,
    channels: SupportsIndex | None = None,
    out_layout: LayoutName | None = None,
    out_dtype: Any = None,
    post_ops: Sequence[PostOp] = (),
    nodata: float | None = None,
    min_valid: float = 0.5,
    alpha: bool | None = None,
    out: Any = None,
    device: Device = None,
) -> ArrayT:
    """Samples `src` where `matrix` sends each output pixel (x, y, 1) or (x, y, z, 1). x is the column.

    The matrix is affine, (2, 3) or (3, 4), or projective, (3, 3) or (4, 4). With a leading K there are K results: each
    from its own image, all from one image, or result k from image `index[k]`. `size` is the result's (H, W) or
    (D, H, W), by default the source's. `samples=n` averages n samples along each axis of an output pixel.

    The other keywords are those of `remap`, but the default `border` is "constant".
    """
    settings = plans.Settings(interpolation, border, border_value, "pixel", layout, channels, samples)
    stored, swapped = as_stored(src, interpolation)
    extras = plans.Extras(out_layout, out_dtype, post_ops, nodata, min_valid, alpha, swapped)
    return run("warp", plans.describe_warp, (stored, matrix, size, settings, index, extras), out, device, warp_directly)


def warp_backward_data(
    matrix: ArrayLike,
    grad_out: ArrayT | Plain,
    src_shape: Integers,
    *,
    index: ArrayLike | None = None,
    samples: SupportsIndex = 1,
    interpolation: RemapFilter | Synonym = "linear",
    border: Border = "constant",
    border_value: Reals = 0,
    layout: LayoutName | None = None,
    channels: SupportsIndex | None = None,
    out: Any = None,
    device: Device = None,
) -> ArrayT:
    """The gradient of `warp` for a `src` of shape `src_shape`, in the dtype of `grad_out`. `layout` describes `src`."""
    settings = plans.Settings(interpolation, border, border_value, "pixel", layout, channels, samples)
    arguments = grad_out, matrix, src_shape, settings, index
    return run("warp_backward_data", plans.describe_warp_data_gradient, arguments, out, device, warp_data_directly)


def warp_backward_matrix(
    src: ArrayT | Plain,
    matrix: ArrayLike,
    grad_out: ArrayLike,
    *,
    index: ArrayLike | None = None,
    samples: SupportsIndex = 1,
    interpolation: RemapFilter | Synonym = "linear",
    border: Border = "constant",
    border_value: Reals = 0,
    layout: LayoutName | None = None,
    channels: SupportsIndex | None = None,
    out: Any = None,
    device: Device = None,
) -> ArrayT:
    """The gradient of `warp` for `matrix`, in its shape: float64 for a float64 matrix, else float32.

    A matrix that serves a whole batch gets the batch's sum.
    """
    settings = plans.Settings(interpolation, border, border_value, "pixel", layout, channels, samples)
    arguments = src, matrix, grad_out, settings, index
    return run("warp_backward_matrix", plans.describe_matrix_gradient, arguments, out, device, warp_matrix_directly)
