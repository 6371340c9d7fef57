"""Differentiable remap."""

import functools
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from xkern.formulas.remap import REFLECTED
from xkern.ops import remap_direct
from xkern.plans import remap as plans
from xkern.torch import paddings, remap_drivers, sampling
from xkern.torch.registry import Invocation, call, define_call, order_of, traceable
from xkern.torch.sampler import Sampler
from xkern.torch.sampling import FINISH, PLAIN, Motion, Passes, as_tensor

# `as_torch` is for grid_sample: a NaN position gives NaN, and the slopes at the edges are those of `paddings`.
_SETTINGS = f"{sampling.SETTINGS}, str coordinates, bool as_torch"


def _settings(given: sampling.Settings) -> plans.Settings:
    coordinates, as_torch = given.own
    return plans.Settings(
        given.interpolation,
        given.border,
        given.fill,
        coordinates,
        given.layout,
        given.channels,
        spreads_nan=as_torch,
    )


def _forward_quickly(src: Tensor, map_xy: Tensor, index: Any, *rest: Any) -> Tensor | None:
    if rest[: len(PLAIN)] != PLAIN:
        return None
    return remap_drivers.forward(src, map_xy, remap_drivers.key_of(index, rest[len(PLAIN) :]))


def _backward_data_quickly(grad_out: Tensor, map_xy: Tensor, index: Any, src_shape: Any, *rest: Any) -> Tensor | None:
    return remap_drivers.backward_data(grad_out, map_xy, src_shape, remap_drivers.key_of(index, rest))


def _backward_map_quickly(src: Tensor, map_xy: Tensor, index: Any, grad_out: Tensor, *rest: Any) -> Tensor | None:
    found = remap_drivers.backward_map(src, map_xy, grad_out, remap_drivers.key_of(index, rest))
    step = _edge_step(src, map_xy, rest)
    return step(found) if step and found is not None else found


@define_call(f"remap(Tensor src, Tensor map_xy, Tensor? index, {FINISH}, {_SETTINGS}) -> Tensor", _forward_quickly)
def _forward(src: Tensor, map_xy: Tensor, index: Tensor | None, *rest: Any) -> Invocation:
    finish, settings = sampling.split(rest)
    arguments, order = (
        (src, map_xy, _settings(settings), index, finish.extras),
        None if finish.out_layout else order_of(src),
    )
    return Invocation("remap", plans.describe, arguments, order, remap_direct.remap_directly)


@define_call(
    f"remap_backward_data(Tensor grad_out, Tensor map_xy, Tensor? index, SymInt[] src_shape, {_SETTINGS}) -> Tensor",
    _backward_data_quickly,
)
def _backward_data(grad_out: Tensor, map_xy: Tensor, index: Tensor | None, src_shape: Any, *rest: Any) -> Invocation:
    arguments = map_xy, grad_out, src_shape, _settings(sampling.Settings.of(rest)), index
    return Invocation(
        "remap_backward_data",
        plans.describe_data_gradient,
        arguments,
        order_of(grad_out),
        remap_direct.remap_data_directly,
    )


def _has_torchs_edges(interpolation: str, border: str, *others: Any) -> bool:
    return others[-1] and interpolation == "linear" and border == "replicate"


def _edge_step(src: Tensor, map_xy: Tensor, rest: tuple[Any, ...]) -> Any:
    return functools.partial(paddings.turned, map_xy, src.shape[2:], rest[-2]) if _has_torchs_edges(*rest) else None


@define_call(
    f"remap_backward_map(Tensor src, Tensor map_xy, Tensor? index, Tensor grad_out, {_SETTINGS}) -> Tensor",
    _backward_map_quickly,
)
def _backward_map(src: Tensor, map_xy: Tensor, index: Tensor | None, grad_out: Tensor, *rest: Any) -> Invocation:
    arguments = src, map_xy, grad_out, _settings(sampling.Settings.of(rest)), index
    return Invocation(
        "remap_backward_map",
        plans.describe_map_gradient,
        arguments,
        None,
        remap_direct.remap_map_directly,
        _edge_step(src, map_xy, rest),
    )


def pixel_indices(size: Sequence[int], like: Tensor) -> Tensor:
    """The map that holds each pixel's own (x, y) or (x, y, z)."""
    axes = torch.meshgrid([torch.arange(n, dtype=like.dtype, device=like.device) for n in size], indexing="ij")
    return torch.stack(axes[::-1], -1)


def _motions(map_xy: Tensor, direction: Tensor, src_size: Any, size: Any, settings: sampling.Settings) -> list[Motion]:
    coordinates, positions = settings.own[0].lower(), map_xy.double()
    scale = one = positions.new_ones(())
    if coordinates == "offset":
        positions = positions + pixel_indices(size, positions)
    elif coordinates != "pixel":
        # Rounded as the kernels round them, so that a position near a whole number falls on the same side of it.
        given, is_aligned = map_xy.to(torch.promote_types(map_xy.dtype, torch.float32)), coordinates.endswith("corners")
        lengths = torch.stack([one * n for n in src_size[::-1]])
        scale = (lengths - is_aligned * 1) / 2
        positions = ((given + 1) * scale - (0 if is_aligned else 0.5)).to(given.dtype).double()
        if _has_torchs_edges(*settings.arguments):
            reflected, factor = paddings.edge_rule(coordinates, given, lengths.to(given.dtype))
            positions, scale = reflected.double() if coordinates in REFLECTED else positions, scale * factor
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
