"""Differentiable remap."""

from typing import Any

import numpy as np
from torch import Tensor

from xkern.plans import remap as plans
from xkern.torch.registry import (
    Invocation,
    as_list,
    call,
    define_call,
    order_of,
    without_derivative,
)

# A map is a list: of its one tensor, or of those of a tuple. So is a `border_value`.
_OPTIONS = "str interpolation, str border, Scalar[] border_value, str coordinates, str? layout, int? channels"


def _settings(interpolation: str, border: str, fill: list[float], *others: Any) -> plans.Settings:
    return plans.Settings(interpolation, border, fill[0] if len(fill) == 1 else fill, *others)


def _map(parts: list[Tensor]) -> Any:
    return parts[0] if len(parts) == 1 else tuple(parts)


@define_call(f"remap(Tensor src, Tensor[] map_xy, {_OPTIONS}) -> Tensor")
def _forward(src: Tensor, parts: list[Tensor], *settings: Any) -> Invocation:
    return Invocation("remap", plans.describe, (src, _map(parts), _settings(*settings)), order_of(src))


@define_call(f"remap_backward_data(Tensor grad_out, Tensor[] map_xy, SymInt[] src_shape, {_OPTIONS}) -> Tensor")
def _backward_data(grad_out: Tensor, parts: list[Tensor], src_shape: list[int], *settings: Any) -> Invocation:
    arguments = _map(parts), grad_out, src_shape, _settings(*settings)
    return Invocation("remap_backward_data", plans.describe_data_gradient, arguments, order_of(grad_out))


@define_call(f"remap_backward_map(Tensor src, Tensor[] map_xy, Tensor grad_out, {_OPTIONS}) -> Tensor[]")
def _backward_map(src: Tensor, parts: list[Tensor], grad_out: Tensor, *settings: Any) -> Invocation:
    return Invocation(
        "remap_backward_map", plans.describe_map_gradient, (src, _map(parts), grad_out, _settings(*settings))
    )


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
