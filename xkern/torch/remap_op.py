"""Differentiable remap."""

import functools
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from xkern.formulas.remap import REFLECTED
from xkern.ops import direct, remap_direct
from xkern.plans import remap as plans
from xkern.torch import drivers, paddings, sampling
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


@direct.cached
def _driver(which: str, dtype: torch.dtype, entry_type: torch.dtype, rank: int, channels: int, *given: Any) -> Any:
    interpolation, border, fill, coordinates, as_torch = given
    settings = plans.Settings(interpolation, border, fill, coordinates, None, None, spreads_nan=as_torch)
    others = *settings[:2], *settings[3:], *plans.NO_EXTRAS
    found: Any = remap_direct._resolved(dtype, rank + 2, channels, "stacked", rank, True, entry_type, *others)
    return found.operator, (None, remap_direct._fill(fill, repr(fill), *found.fill_key), found.operands)


def _find(which: str, images: Tensor, shape: Any, map_xy: Tensor, index: Any, rest: tuple[Any, ...]) -> Any:
    """For the commonest call: N images of C channels, each with its own map, and one whole number as the fill."""
    interpolation, border, _, (fill,), layout, channels, coordinates, as_torch = rest
    size = map_xy.shape
    if (
        index is layout is channels is None
        and images.is_cpu
        and size[0] == shape[0]
        and len(size) == len(shape) == size[-1] + 2
    ):
        return _driver(
            which, images.dtype, map_xy.dtype, size[-1], shape[1], interpolation, border, fill, coordinates, as_torch
        )
    raise LookupError


def _forward_quickly(src: Tensor, map_xy: Tensor, index: Any, *rest: Any) -> Tensor | None:
    if rest[: len(PLAIN)] != PLAIN:
        return None
    shape, given = src.shape, drivers.memory(map_xy)
    operator, others = _find("forward", src, shape, map_xy, index, rest[len(PLAIN) :])
    channels_last = not src.is_contiguous() and drivers.is_channels_last(src)
    result = shape[0], shape[1], *tuple(given[2])[1:-1]
    return drivers.run(operator, result, src, channels_last, drivers.memory(src), given, None, None, *others)


@define_call(f"remap(Tensor src, Tensor map_xy, Tensor? index, {FINISH}, {_SETTINGS}) -> Tensor", _forward_quickly)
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


def _has_torchs_edges(interpolation: str, border: str, *others: Any) -> bool:
    return others[-1] and interpolation == "linear" and border == "replicate"


def _edge_step(src: Tensor, map_xy: Tensor, rest: tuple[Any, ...]) -> Any:
    return functools.partial(paddings.turned, map_xy, src.shape[2:], rest[-2]) if _has_torchs_edges(*rest) else None


@define_call(f"remap_backward_map(Tensor src, Tensor map_xy, Tensor? index, Tensor grad_out, {_SETTINGS}) -> Tensor")
def _backward_map(src: Tensor, map_xy: Tensor, index: Tensor | None, grad_out: Tensor, *rest: Any) -> Invocation:
    arguments = src, map_xy, grad_out, _settings(sampling.Settings.of(rest)), index
    return Invocation("remap_backward_map", plans.describe_map_gradient, arguments, then=_edge_step(src, map_xy, rest))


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
