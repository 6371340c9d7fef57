"""Differentiable warp."""

import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from xkern.ops import remap_direct
from xkern.plans import remap as plans
from xkern.torch import remap_op, sampling
from xkern.torch.registry import Invocation, as_list, call, define_call, order_of, traceable
from xkern.torch.sampler import Sampler
from xkern.torch.sampling import FINISH, Motion, Passes, as_tensor

_SETTINGS = f"{sampling.SETTINGS}, int samples, SymInt[]? size"


def _settings(given: sampling.Settings) -> plans.Settings:
    return plans.Settings(
        given.interpolation, given.border, given.fill, "pixel", given.layout, given.channels, given.own[0]
    )


@define_call(f"warp(Tensor src, Tensor matrix, Tensor? index, {FINISH}, {_SETTINGS}) -> Tensor")
def _forward(src: Tensor, matrix: Tensor, index: Tensor | None, *rest: Any) -> Invocation:
    finish, settings = sampling.split(rest)
    arguments = src, matrix, settings.own[1], _settings(settings), index, finish.extras
    return Invocation(
        "warp", plans.describe_warp, arguments, None if finish.out_layout else order_of(src), remap_direct.warp_directly
    )


@define_call(
    f"warp_backward_data(Tensor grad_out, Tensor matrix, Tensor? index, SymInt[] src_shape, {_SETTINGS}) -> Tensor"
)
def _backward_data(grad_out: Tensor, matrix: Tensor, index: Tensor | None, src_shape: Any, *rest: Any) -> Invocation:
    arguments = grad_out, matrix, src_shape, _settings(sampling.Settings.of(rest)), index
    return Invocation(
        "warp_backward_data",
        plans.describe_warp_data_gradient,
        arguments,
        order_of(grad_out),
        remap_direct.warp_data_directly,
    )


@define_call(f"warp_backward_matrix(Tensor src, Tensor matrix, Tensor? index, Tensor grad_out, {_SETTINGS}) -> Tensor")
def _backward_matrix(src: Tensor, matrix: Tensor, index: Tensor | None, grad_out: Tensor, *rest: Any) -> Invocation:
    arguments = src, matrix, grad_out, _settings(sampling.Settings.of(rest)), index
    return Invocation(
        "warp_backward_matrix", plans.describe_matrix_gradient, arguments, None, remap_direct.warp_matrix_directly
    )


def _motion(matrix: Tensor, direction: Tensor, points: Tensor) -> Motion:
    """`points` holds (x, y, 1) or (x, y, z, 1) for each output pixel."""
    rank, pixels, (*batch, rows, _) = points.ndim - 1, points.flatten(0, -2), matrix.shape
    positions, velocity = (
        (pixels @ each.transpose(-1, -2)).reshape(*batch, *points.shape[:-1], rows) for each in (matrix, direction)
    )

    def for_matrix(factors: Tensor) -> Tensor:
        return factors.reshape(*batch, pixels.shape[0], rows).transpose(-1, -2) @ pixels

    if rows == rank:
        return Motion(positions, velocity, lambda gradient, moved: for_matrix(moved))

    has_position = positions[..., rank:] != 0
    inverse = 1 / torch.where(has_position, positions[..., rank:], 1)
    positions, growth = positions[..., :rank] * inverse, velocity[..., rank:] * inverse  # of the divisor's logarithm
    velocity = velocity[..., :rank] * inverse - positions * growth

    def pull_back(gradient: Callable[[], Tensor], moved: Tensor) -> Tensor:
        factors = gradient() * inverse
        upper = moved * inverse - factors * growth
        return for_matrix(torch.cat([upper, -(upper * positions + factors * velocity).sum(-1, keepdim=True)], -1))

    return Motion(torch.where(has_position, positions, math.nan), velocity, pull_back)


def _motions(matrix: Tensor, direction: Tensor, src_size: Any, size: Any, settings: sampling.Settings) -> list[Motion]:
    samples, centres = settings.own[0], remap_op.pixel_indices(size, direction).unbind(-1)
    motions = []
    for offsets in itertools.product([(i + 0.5) / samples - 0.5 for i in range(samples)], repeat=len(size)):
        points = [centre + offset for centre, offset in zip(centres, offsets, strict=True)]
        motions.append(_motion(matrix.double(), direction, torch.stack([*points, torch.ones_like(points[0])], -1)))
    return motions


_PASSES = Passes(_forward, _backward_data, _backward_matrix)
Sampler(_PASSES, remap_op.PASSES, lambda matrix: matrix.shape[-1] - 1, lambda rank: 2, _motions).register()


@traceable
def warp(
    src: Tensor,
    matrix: Any,
    size: int | Sequence[int] | None = None,
    *,
    index: Any = None,
    samples: int = 1,
    interpolation: str = "linear",
    border: str = "constant",
    border_value: Any = 0,
    layout: str | None = None,
    channels: int | None = None,
    out_layout: str | None = None,
    out_dtype: Any = None,
    post_ops: Sequence[Any] = (),
    nodata: float | None = None,
    min_valid: float = 0.5,
    alpha: bool | None = None,
) -> Tensor:
    """`xkern.warp`, differentiable in `src` and `matrix`. `post_ops`, `nodata` and `alpha` have no derivative."""
    finish = sampling.finish_of("warp", out_layout, out_dtype, post_ops, nodata, min_valid, alpha)
    matrix, index = as_tensor("warp", "matrix", matrix), None if index is None else as_tensor("warp", "index", index)
    if isinstance(src, Tensor) and matrix.is_cpu:
        matrix = matrix.to(src.device)
    sizes = None if size is None else as_list(size, matrix.shape[-1] - 1 if matrix.ndim else 1)
    settings = interpolation, border, *sampling.fill_lists(border_value), layout, channels, samples, sizes
    return call("warp", _forward, src, matrix, index, *finish, *settings)
