"""Differentiable remap, and its transpose."""

from collections.abc import Sequence

import torch
from torch import Tensor

from xkern.core.hints import ArrayLike, Reals
from xkern.formulas.positions import REFLECTED
from xkern.ops.binding import pinned
from xkern.ops.positions import X
from xkern.ops.primitive import Numbers
from xkern.ops.remap import Remap, RemapBackwardData, RemapBackwardMap
from xkern.ops.sampling import Options, fill_for
from xkern.plans.post import NO_POST_OPS
from xkern.rules.operators import Arrays
from xkern.rules.sampling import Maps
from xkern.torch import paddings
from xkern.torch.framework import TORCH
from xkern.torch.public import call, require_floats, result_type, traceable
from xkern.torch.sampling import BackwardData, BackwardPositions, Forward, SamplingOperator, as_fill, as_tensor


def _has_torchs_edges(options: Options) -> bool:
    """Tells whether the slopes at the edges are those of `paddings`, as they are for grid_sample."""
    return options.as_torch and options.interpolation == "linear" and options.border == "replicate"


class _BackwardMap(BackwardPositions):
    def run(self, options: Options, arrays: Arrays, numbers: Numbers) -> Tensor:
        gradient = super().run(options, arrays, numbers)
        if _has_torchs_edges(options):
            return paddings.turned(arrays[X], arrays[0].shape[2:], options.coordinates, gradient)
        return gradient


class _Maps(Maps[SamplingOperator]):
    def _at_edges(
        self, options: Options, entries: Tensor, lengths: Tensor, positions: Tensor, scale: Tensor
    ) -> tuple[Tensor, Tensor]:
        if not _has_torchs_edges(options):
            return positions, scale
        reflected, factor = paddings.edge_rule(options.coordinates, entries, lengths.to(entries.dtype))
        return reflected.double() if options.coordinates in REFLECTED else positions, scale * factor


REMAP = _Maps(TORCH)
REMAP.forward, REMAP.backward_data = Forward(Remap, REMAP), BackwardData(RemapBackwardData, REMAP)
REMAP.backward_positions = _BackwardMap(RemapBackwardMap, REMAP)
_SPLAT_OPTIONS = pinned(Options("linear", "constant", "offset", layout="NCHW"))


def _stacked(parts: tuple[Tensor, ...]) -> Tensor:
    if len(parts) not in (2, 3) or not all([isinstance(each, Tensor) for each in parts]):
        kinds = ", ".join([type(each).__name__ for each in parts])
        error = TypeError if len(parts) in (2, 3) else ValueError
        raise error(f"remap: a tuple as map_xy must be the torch tensors (x, y) or (x, y, z), got ({kinds})")
    for name, error in (("shape", ValueError), ("dtype", TypeError), ("device", ValueError)):
        found = [getattr(each, name) for each in parts]
        if any([each != found[0] for each in found]):
            raise error(f"remap: the arrays of map_xy must have one {name}, got {found}")
    return torch.stack(parts).movedim(0, -1)  # planes are copied faster than they are interleaved


@traceable
def remap(
    src: Tensor,
    map_xy: Tensor | tuple[Tensor, ...],
    *,
    index: ArrayLike | None = None,
    interpolation: str = "linear",
    border: str = "replicate",
    border_value: Reals | None = None,
    coordinates: str = "pixel",
    layout: str | None = None,
    channels: int | None = None,
    out_layout: str | None = None,
    out_dtype: object = None,
    post_ops: Sequence[object] = (),
    nodata: float | None = None,
    min_valid: float = 0.5,
    alpha: bool | None = None,
) -> Tensor:
    """`xkern.remap`, differentiable in `src` and `map_xy`. `post_ops`, `nodata` and `alpha` have no derivative."""
    dtype = result_type("remap", out_dtype, post_ops)
    options = Options(
        interpolation, border, coordinates, 1, layout, channels, False,
        out_layout, dtype, NO_POST_OPS, nodata, min_valid, alpha, doubts_layout=True,
    )  # fmt: skip
    positions = _stacked(map_xy) if isinstance(map_xy, tuple) else map_xy
    picks = None if index is None else as_tensor("remap", "index", index)
    return call(
        REMAP.forward,
        options,
        (src, positions, None, None, picks),
        (as_fill("remap", fill_for(border_value, nodata)), None, None),
    )


@traceable
def splat(src: Tensor, flow: Tensor) -> Tensor:
    """Warps forward: adds each pixel of `src` (N, C, H, W) bilinearly at its own place plus `flow` (N, 2, H, W).

    The flow is in pixels, with x first. What lands outside the image is dropped, as is a pixel whose flow is NaN.
    """
    require_floats("splat", src=src, flow=flow)
    if src.ndim != 4 or flow.shape != (src.shape[0], 2, *src.shape[2:]):
        raise ValueError(
            "splat: src and flow must be (N, C, H, W) and (N, 2, H, W), "
            f"got shapes {tuple(src.shape)} and {tuple(flow.shape)}"
        )
    return REMAP.for_source(_SPLAT_OPTIONS, src, flow.movedim(1, -1), None, 0, src.shape)
