"""Sampling an image or a volume at the positions that a matrix gives, and the two gradients of that.

The primitives are those of `ops.sampling`, and `ops.positions` gives the order of their inputs.
"""

from collections.abc import Sequence
from typing import SupportsIndex

from xkern.core.arrays import NATIVE
from xkern.core.hints import (
    ArrayLike,
    ArrayT,
    Device,
    Integers,
    LayoutName,
    Plain,
    Reals,
    RemapFilter,
    SamplingBorder,
    Synonym,
)
from xkern.ops.apply import apply
from xkern.ops.positions import GivenMatrices
from xkern.ops.replay import replayed
from xkern.ops.sampling import Options, Sample, fill_for, in_native_order
from xkern.ops.sampling_gradients import PositionGradient, SourceGradient
from xkern.ops.stores import apply_to_footprint
from xkern.plans import post
from xkern.plans.post import PostOp


class Warp(Sample):
    name = "warp"
    positions_type = GivenMatrices
    ties_go_up = True


class WarpBackwardData(SourceGradient):
    name = "warp_backward_data"
    positions_type = GivenMatrices
    ties_go_up = True


class WarpBackwardMatrix(PositionGradient):
    name = "warp_backward_matrix"
    positions_type = GivenMatrices
    ties_go_up = True


@replayed
def warp(
    src: ArrayT | Plain,
    matrix: ArrayLike,
    size: Integers | None = None,
    *,
    index: ArrayLike | None = None,
    samples: SupportsIndex = 1,
    interpolation: RemapFilter | Synonym = "linear",
    border: SamplingBorder = "constant",
    border_value: Reals | None = None,
    layout: LayoutName | None = None,
    channels: SupportsIndex | None = None,
    out_layout: LayoutName | None = None,
    out_dtype: object = None,
    post_ops: Sequence[PostOp] = (),
    nodata: float | None = None,
    min_valid: float = 0.5,
    alpha: bool | None = None,
    out: object = None,
    device: Device = None,
) -> ArrayT:
    """Samples `src` where `matrix` sends each output pixel (x, y, 1) or (x, y, z, 1). x is the column.

    The matrix is affine, (2, 3) or (3, 4), or projective, (3, 3) or (4, 4). With a leading K there are K results: each
    from its own image, all from one image, or result k from image `index[k]`. `size` is the result's (H, W) or
    (D, H, W), by default the source's. `samples=n` averages n samples along each axis of an output pixel.

    The other keywords are those of `remap`, but the default `border` is "constant", and "nearest" takes ties up.
    """
    (stored, swapped), (steps, operands) = in_native_order(src, interpolation), post.separate("warp", post_ops)
    options = Options(
        interpolation, border, "pixel", samples, layout, channels, False,
        out_layout, out_dtype, steps, nodata, min_valid, alpha, swapped, doubts_layout=True,
    )  # fmt: skip
    arrays, numbers = (stored, matrix, None, None, index, *operands), (fill_for(border_value, nodata), size, None)
    if type(src) in NATIVE:
        return apply(Warp, options, arrays, numbers, out, device)
    return apply_to_footprint(Warp, Warp, options, arrays, numbers, out, device)


@replayed
def warp_backward_data(
    matrix: ArrayLike,
    grad_out: ArrayT | Plain,
    src_shape: Integers,
    *,
    index: ArrayLike | None = None,
    samples: SupportsIndex = 1,
    interpolation: RemapFilter | Synonym = "linear",
    border: SamplingBorder = "constant",
    border_value: Reals | None = None,
    layout: LayoutName | None = None,
    channels: SupportsIndex | None = None,
    out: object = None,
    device: Device = None,
) -> ArrayT:
    """Returns the gradient of `warp` for a `src` of shape `src_shape`, in the dtype of `grad_out`.

    `layout` describes `src`.
    """
    options = Options(interpolation, border, "pixel", samples, layout, channels, doubts_layout=True)
    return apply(
        WarpBackwardData,
        options,
        (grad_out, matrix, None, None, index),
        (fill_for(border_value), src_shape),
        out,
        device,
    )


@replayed
def warp_backward_matrix(
    src: ArrayT | Plain,
    matrix: ArrayLike,
    grad_out: ArrayLike,
    *,
    index: ArrayLike | None = None,
    samples: SupportsIndex = 1,
    interpolation: RemapFilter | Synonym = "linear",
    border: SamplingBorder = "constant",
    border_value: Reals | None = None,
    layout: LayoutName | None = None,
    channels: SupportsIndex | None = None,
    out: object = None,
    device: Device = None,
) -> ArrayT:
    """Returns the gradient of `warp` for `matrix`, in its shape: float64 for a float64 matrix, else float32.

    A matrix that serves a whole batch gets the batch's sum.
    """
    options = Options(interpolation, border, "pixel", samples, layout, channels, doubts_layout=True)
    arrays, numbers = (src, matrix, None, None, index, grad_out), (fill_for(border_value),)
    if type(src) in NATIVE:
        return apply(WarpBackwardMatrix, options, arrays, numbers, out, device)
    return apply_to_footprint(WarpBackwardMatrix, Warp, options, arrays, numbers, out, device)
