"""Sampling an image or a volume at the positions in a map, and the two gradients of that.

The primitives are those of `ops.sampling`, and `ops.positions` gives the order of their inputs.
"""

from collections.abc import Sequence
from typing import Any, SupportsIndex

from xkern.core.arrays import NATIVE
from xkern.core.hints import (
    ArrayLike,
    ArrayT,
    Device,
    Integers,
    LayoutName,
    Plain,
    Reals,
    RemapCoordinates,
    RemapFilter,
    SamplingBorder,
    Synonym,
)
from xkern.ops.apply import apply
from xkern.ops.positions import GivenMap, X, map_parts
from xkern.ops.replay import replayed
from xkern.ops.sampling import Options, Sample, fill_for, in_native_order
from xkern.ops.sampling_gradients import PositionGradient, SourceGradient
from xkern.ops.stores import apply_to_footprint
from xkern.plans import post
from xkern.plans.post import PostOp


class Remap(Sample):
    name = "remap"
    positions_type = GivenMap


class RemapBackwardData(SourceGradient):
    name = "remap_backward_data"
    positions_type = GivenMap
    leader = X


class RemapBackwardMap(PositionGradient):
    name = "remap_backward_map"
    positions_type = GivenMap


@replayed
def remap(
    src: ArrayT | Plain,
    map_xy: ArrayLike,
    *,
    index: ArrayLike | None = None,
    interpolation: RemapFilter | Synonym = "linear",
    border: SamplingBorder = "replicate",
    border_value: Reals | None = None,
    coordinates: RemapCoordinates = "pixel",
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
    """Samples `src` at the position that `map_xy` gives for each output pixel.

    `map_xy` has shape (N, OH, OW, 2) and holds (x, y), or (N, OD, OH, OW, 3) for a volume. It may also be a tuple with
    an array for each of x, y and z. Without N, or with N = 1, it serves the whole batch. Many maps may sample one
    image, or map k the image `index[k]`.

    `interpolation` is "nearest" (ties to even), "nearest_up", "linear", "cubic", "catmull_rom", "lanczos", "lanczos4",
    "spline", "bspline", or "label" for a vote among integers. `border` is "replicate", "reflect", "reflect_101",
    "wrap", "constant", whose taps beyond the edge read `border_value`, or "fill", whose positions beyond it give that.
    It is one number, or one for each channel, by default `nodata` or else 0. `coordinates` is "pixel", "offset" (from
    the output pixel, as optical flow), or torch's "normalized" or "normalized_align_corners".

    Samples that equal `nodata` are left out, and with `alpha` the last channel weighs the others. Each value goes
    through `post_ops` (see `xkern.post`), and is rounded once to `out_dtype` and written in `out_layout`.
    """
    (stored, swapped), (steps, operands) = in_native_order(src, interpolation), post.separate("remap", post_ops)
    options = Options(
        interpolation, border, coordinates, 1, layout, channels, False,
        out_layout, out_dtype, steps, nodata, min_valid, alpha, swapped, doubts_layout=True,
    )  # fmt: skip
    arrays = stored, *map_parts("remap", map_xy), index, *operands
    numbers = fill_for(border_value, nodata), None, None
    if type(src) in NATIVE:
        return apply(Remap, options, arrays, numbers, out, device)
    return apply_to_footprint(Remap, Remap, options, arrays, numbers, out, device)


@replayed
def remap_backward_data(
    map_xy: ArrayT | tuple[ArrayT, ...] | Plain,
    grad_out: ArrayLike,
    src_shape: Integers,
    *,
    index: ArrayLike | None = None,
    interpolation: RemapFilter | Synonym = "linear",
    border: SamplingBorder = "replicate",
    border_value: Reals | None = None,
    coordinates: RemapCoordinates = "pixel",
    layout: LayoutName | None = None,
    channels: SupportsIndex | None = None,
    out: object = None,
    device: Device = None,
) -> ArrayT:
    """Returns the gradient of `remap` for a `src` of shape `src_shape`, in the dtype of `grad_out`."""
    options = Options(interpolation, border, coordinates, 1, layout, channels, doubts_layout=True)
    arrays = grad_out, *map_parts("remap_backward_data", map_xy), index
    return apply(RemapBackwardData, options, arrays, (fill_for(border_value), src_shape), out, device)


@replayed
def remap_backward_map(
    src: ArrayLike,
    map_xy: ArrayLike,
    grad_out: ArrayLike,
    *,
    index: ArrayLike | None = None,
    interpolation: RemapFilter | Synonym = "linear",
    border: SamplingBorder = "replicate",
    border_value: Reals | None = None,
    coordinates: RemapCoordinates = "pixel",
    layout: LayoutName | None = None,
    channels: SupportsIndex | None = None,
    out: object = None,
    device: Device = None,
) -> Any:
    """Returns the gradient of `remap` for `map_xy`, in its form and shape: float64 for a float64 map, else float32.

    For a tuple of arrays the result and `out` are tuples. A map that serves a whole batch gets the batch's sum.
    """
    options = Options(interpolation, border, coordinates, 1, layout, channels, doubts_layout=True)
    arrays = src, *map_parts("remap_backward_map", map_xy), index, grad_out
    if type(src) in NATIVE:
        return apply(RemapBackwardMap, options, arrays, (fill_for(border_value),), out, device)
    return apply_to_footprint(RemapBackwardMap, Remap, options, arrays, (fill_for(border_value),), out, device)
