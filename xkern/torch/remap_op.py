"""Differentiable remap."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from xkern.ops import remap_direct
from xkern.plans import remap as plans
from xkern.torch import sampling
from xkern.torch.registry import Invocation, call, define_call, order_of, traceable
from xkern.torch.sampler import Sampler
from xkern.torch.sampling import FINISH, Motion, Passes, as_tensor

_SETTINGS = f"{sampling.SETTINGS}, str coordinates, bool spreads_nan"


def _settings(given: sampling.Settings) -> plans.Settings:
    coordinates, spreads_nan = given.own
    return plans.Settings(
        given.interpolation,
        given.border,
        given.fill,
        coordinates,
        given.layout,
        given.channels,
        spreads_nan=spreads_nan,
    )


@define_call(f"remap(Tensor src, Tensor map_xy, Tensor? index, {FINISH}, {_SETTINGS}) -> Tensor")
def _forward(src: Tensor, map_xy: Tensor, index: Tensor | None, *rest: Any) -> Invocation:
    finish, settings = sampling.split(rest)
    arguments, order = (
        (src, map_xy, _settings(settings), index, finish.extras),
        None if finish.out_layout else order_of(src),
    )
    return Invocation("remap", plans.describe, arguments, order, remap_direct.remap_directly)


@define_call(
    f"remap_backward_data(Tensor grad_out, Tensor map_xy, Tensor? index, SymInt[] src_shape, {_SETTINGS}) -> Tensor"
)
def _backward_data(grad_out: Tensor, map_xy: Tensor, index: Tensor | None, src_shape: Any, *rest: Any) -> Invocation:
    arguments = map_xy, grad_out, src_shape, _settings(sampling.Settings.of(rest)), index
    return Invocation("remap_backward_data", plans.describe_data_gradient, arguments, order_of(grad_out))


@define_call(f"remap_backward_map(Tensor src, Tensor map_xy, Tensor? index, Tensor grad_out, {_SETTINGS}) -> Tensor")
def _backward_map(src: Tensor, map_xy: Tensor, index: Tensor | None, grad_out: Tensor, *rest: Any) -> Invocation:
    arguments = src, map_xy, grad_out, _settings(sampling.Settings.of(rest)), index
    return Invocation("remap_backward_map", plans.describe_map_gradient, arguments)


def pixel_indices(size: Sequence[int], like: Tensor) -> Tensor:
    """The map that holds each pixel's own (x, y) or (x, y, z)."""
    axes = torch.meshgrid([torch.arange(n, dtype=like.dtype, device=like.device) for n in size], indexing="ij")
    return torch.stack(axes[::-1], -1)


def _motions(map_xy: Tensor, direction: Tensor, src_size: Any, size: Any, coordinates: str, _: bool) -> list[Motion]:
    coordinates, positions, scale = coordinates.lower(), map_xy.double(), map_xy.new_ones((), dtype=torch.float64)
    if coordinates == "offset":
        positions = positions + pixel_indices(size, positions)
    elif coordinates != "pixel":
        # Rounded as the kernels round them, so that a position near a whole number falls on the same side of it.
        real, is_aligned = torch.promote_types(map_xy.dtype, torch.float32), coordinates != "normalized"
        scale = torch.stack([scale * (n - is_aligned) / 2 for n in src_size[::-1]])
        positions = ((map_xy.to(real) + 1) * scale - (0 if is_aligned else 0.5)).to(real).double()
    return [Motion(positions, direction * scale, lambda gradient, moved: moved * scale)]


PASSES = Passes(_forward, _backward_data, _backward_map)
Sampler(PASSES, PASSES, lambda map_xy: map_xy.shape[-1], lambda rank: rank + 1, _motions).register()


def _stacked(parts: tuple[Any, ...]) -> Tensor:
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
    index: Any = None,
    interpolation: str = "linear",
    border: str = "replicate",
    border_value: Any = 0,
    coordinates: str = "pixel",
    layout: str | None = None,
    channels: int | None = None,
    out_layout: str | None = None,
    out_dtype: Any = None,
    post_ops: Sequence[Any] = (),
    nodata: float | None = None,
    min_valid: float = 0.5,
    alpha: bool | None = None,
) -> Tensor:
    """`xkern.remap`, differentiable in `src` and `map_xy`. `post_ops`, `nodata` and `alpha` have no derivative."""
    finish = sampling.finish_of("remap", out_layout, out_dtype, post_ops, nodata, min_valid, alpha)
    map_xy = _stacked(map_xy) if isinstance(map_xy, tuple) else map_xy
    index = None if index is None else as_tensor("remap", "index", index)
    settings = interpolation, border, *sampling.fill_lists(border_value), layout, channels, coordinates, False
    return call("remap", _forward, src, map_xy, index, *finish, *settings)
