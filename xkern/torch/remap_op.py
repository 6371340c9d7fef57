"""Differentiable remap."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

import xkern as xk
from xkern.core import layouts
from xkern.torch.registry import Result, as_list, call, define, order_of, without_derivative

# A map is a list: of its one tensor, or of those of a tuple. So is a `border_value`.
_OPTIONS = "str interpolation, str border, Scalar[] border_value, str coordinates, str? layout, int? channels"
_NAMES = [each.split()[1] for each in _OPTIONS.split(",")]


def _keywords(settings: tuple[Any, ...]) -> dict[str, Any]:
    keywords = dict(zip(_NAMES, settings, strict=True))
    if len(keywords["border_value"]) == 1:
        (keywords["border_value"],) = keywords["border_value"]
    return keywords


def _map(parts: list[Tensor]) -> Any:
    return parts[0] if len(parts) == 1 else tuple(parts)


def _sampled(src: Tensor, parts: list[Tensor], *settings: Any) -> Result:
    rank, size = (int(parts[0].shape[-1]), parts[0].shape[:-1]) if len(parts) == 1 else (len(parts), parts[0].shape)
    layout = layouts.resolve(_keywords(settings)["layout"], "src", tuple(src.shape), rank)
    sizes = dict(zip(layout.spatial, size[-rank:], strict=True))
    return Result([sizes.get(axis, length) for axis, length in enumerate(src.shape)], src.dtype, order_of(src))


@define(f"remap(Tensor src, Tensor[] map_xy, {_OPTIONS}) -> Tensor", _sampled)
def _forward(src: Tensor, parts: list[Tensor], *settings: Any) -> Tensor:
    return xk.remap(src, _map(parts), **_keywords(settings))


@define(
    f"remap_backward_data(Tensor grad_out, Tensor[] map_xy, SymInt[] src_shape, {_OPTIONS}) -> Tensor",
    lambda grad_out, parts, src_shape, *settings: Result(src_shape, grad_out.dtype, order_of(grad_out)),
)
def _backward_data(grad_out: Tensor, parts: list[Tensor], src_shape: list[int], *settings: Any) -> Tensor:
    return xk.remap_backward_data(_map(parts), grad_out, src_shape, **_keywords(settings))


@define(
    f"remap_backward_map(Tensor src, Tensor[] map_xy, Tensor grad_out, {_OPTIONS}) -> Tensor[]",
    lambda src, parts, *others: [Result(each.shape, torch.promote_types(each.dtype, torch.float32)) for each in parts],
)
def _backward_map(src: Tensor, parts: list[Tensor], grad_out: Tensor, *settings: Any) -> list[Tensor]:
    gradient = xk.remap_backward_map(src, _map(parts), grad_out, **_keywords(settings))
    return [gradient] if len(parts) == 1 else list(gradient)


def _save(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    src, parts, *ctx.settings = inputs
    ctx.src_shape = src.shape
    ctx.save_for_backward(src if any(each.requires_grad for each in parts) else None, *parts)


def _gradients(ctx: Any, grad: Tensor) -> tuple[Any, ...]:
    src, *parts = ctx.saved_tensors
    for_src = _backward_data(grad, parts, ctx.src_shape, *ctx.settings) if ctx.needs_input_grad[0] else None
    for_map = [None] * len(parts) if src is None else _backward_map(src, parts, grad, *ctx.settings)
    return for_src, for_map, *[None] * len(ctx.settings)


_forward.register_autograd(_gradients, setup_context=_save)
without_derivative(_backward_data, "remap")
without_derivative(_backward_map, "remap")


def remap(
    src: Tensor,
    map_xy: Tensor | tuple[Tensor, ...],
    *,
    interpolation: str = "linear",
    border: str = "replicate",
    border_value: Any = 0,
    coordinates: str = "pixel",
    layout: str | None = None,
    channels: int | None = None,
) -> Tensor:
    """`xkern.remap`, differentiable in `src` and `map_xy`. Neither gradient uses atomics."""
    fill = [each.item() if isinstance(each, np.generic) else each for each in as_list(border_value)]
    parts = list(map_xy) if isinstance(map_xy, tuple) and len(map_xy) > 1 else [map_xy]
    return call("remap", _forward, src, parts, interpolation, border, fill, coordinates, layout, channels)
