"""Sampling an image or a volume at the positions in a map, and the two gradients of that."""

from typing import Any, SupportsIndex

from xkern.core.hints import (
    ArrayLike,
    ArrayT,
    Border,
    Device,
    Integers,
    LayoutName,
    Plain,
    Reals,
    RemapCoordinates,
    RemapFilter,
    Synonym,
)
from xkern.ops.entry import run
from xkern.plans import remap as plans


def remap(
    src: ArrayT | Plain,
    map_xy: ArrayLike,
    *,
    interpolation: RemapFilter | Synonym = "linear",
    border: Border = "replicate",
    border_value: Reals = 0,
    coordinates: RemapCoordinates = "pixel",
    layout: LayoutName | None = None,
    channels: SupportsIndex | None = None,
    out: Any = None,
    device: Device = None,
) -> ArrayT:
    """Samples `src` at the position that `map_xy` gives for each output pixel.

    `map_xy` has shape (N, OH, OW, 2) and holds (x, y), or (N, OD, OH, OW, 3) for a volume. It may also be a tuple with
    an array for each of x, y and z. Without N, or with N = 1, it serves the whole batch.

    `interpolation` is "nearest", "linear" or "cubic". `border` is "replicate", "reflect", "reflect_101", "wrap" or
    "constant", which reads `border_value`: one number, or one for each channel. `coordinates` is "pixel", "offset"
    (from the output pixel, as optical flow), or torch's "normalized" or "normalized_align_corners".
    """
    settings = plans.Settings(interpolation, border, border_value, coordinates, layout, channels)
    return run("remap", plans.describe, (src, map_xy, settings), out, device)


def remap_backward_data(
    map_xy: ArrayT | tuple[ArrayT, ...] | Plain,
    grad_out: ArrayLike,
    src_shape: Integers,
    *,
    interpolation: RemapFilter | Synonym = "linear",
    border: Border = "replicate",
    border_value: Reals = 0,
    coordinates: RemapCoordinates = "pixel",
    layout: LayoutName | None = None,
    channels: SupportsIndex | None = None,
    out: Any = None,
    device: Device = None,
) -> ArrayT:
    """The gradient of `remap` for a `src` of shape `src_shape`, in the dtype of `grad_out`."""
    settings = plans.Settings(interpolation, border, border_value, coordinates, layout, channels)
    return run(
        "remap_backward_data", plans.describe_data_gradient, (map_xy, grad_out, src_shape, settings), out, device
    )


def remap_backward_map(
    src: ArrayLike,
    map_xy: ArrayLike,
    grad_out: ArrayLike,
    *,
    interpolation: RemapFilter | Synonym = "linear",
    border: Border = "replicate",
    border_value: Reals = 0,
    coordinates: RemapCoordinates = "pixel",
    layout: LayoutName | None = None,
    channels: SupportsIndex | None = None,
    out: Any = None,
    device: Device = None,
) -> Any:
    """The gradient of `remap` for `map_xy`, in its form and shape: float64 for a float64 map, else float32.

    For a tuple of arrays the result and `out` are tuples. A map that serves a whole batch gets the batch's sum.
    """
    settings = plans.Settings(interpolation, border, border_value, coordinates, layout, channels)
    return run("remap_backward_map", plans.describe_map_gradient, (src, map_xy, grad_out, settings), out, device)
