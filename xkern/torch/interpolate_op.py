"""Resizing with torch's placement of samples."""

import dataclasses
import functools
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from xkern import post
from xkern.core import layouts
from xkern.core.dtypes import float32, float64
from xkern.core.options import is_symbolic
from xkern.formulas.taps import Rule
from xkern.ops import direct, resample_direct
from xkern.ops.resample import resample_by_rule
from xkern.ops.resample_direct import Resizer
from xkern.plans import resample as plans
from xkern.plans.resample_operations import Method
from xkern.torch import drivers, interpolate_rules
from xkern.torch.registry import Invocation, Promise, define, define_call, order_of

_RULE = "Tensor input, SymInt[] size, float[]? scale_factor, str mode, bool align_corners, bool antialias"
_SMALL_SIDES = 128  # torch has a kernel of its own for a result whose two sides add up to no more
_MOST_TABLES = 256


def _rule(dtype: torch.dtype, mode: str, align_corners: bool, antialias: bool) -> Rule:
    is_wide = dtype == torch.float64 or (dtype == torch.uint8 and not mode.startswith("nearest"))
    return interpolate_rules.rule(mode, align_corners, antialias, float64 if is_wide else float32)


def _is_small(mode: str, resized: Sequence[int]) -> bool:
    return "nearest" in mode and len(resized) == 2 and resized[0] + resized[1] <= _SMALL_SIDES


@direct.cached
def _resizer(dtype: torch.dtype, rank: int, channels_last: bool, transposed: bool, *rule: Any) -> Resizer:
    layout = layouts.resolve(None, "input", (1,) * (rank + 2), rank)
    stored = dataclasses.replace(layout, blocks=None, lanes=1) if channels_last else layout
    return resample_direct.resizer_by_rule(_rule(dtype, *rule), transposed, dtype, stored)


@functools.lru_cache(_MOST_TABLES)
def _table(is_small: bool, *factors: float) -> Any:
    return resample_direct.table_of([(factor, is_small) for factor in factors])


def resize_quickly(
    x: Tensor, size: Any, factors: Any, mode: str, align_corners: bool, antialias: bool, transposed: bool
) -> Tensor | None:
    """`resize`, straight on the CPU's driver. It gives None or raises a refusal unless each size is a positive int."""
    shape, rank = x.shape, len(size)
    if not x.is_cpu or rank != len(shape) - 2 or (factors and len(factors) != rank):
        return None
    x, channels_last = drivers.dense(x) if transposed else (x, not x.is_contiguous() and drivers.is_channels_last(x))
    resizer = _resizer(x.dtype, rank, channels_last, transposed, mode, align_corners, antialias)
    is_small = _is_small(mode, tuple(shape)[2:] if transposed else size)
    numbers = _table(is_small, *(factors or (0,) * rank)) if factors or is_small else None
    arguments = resizer.arguments(drivers.memory(x, shape), numbers)
    return drivers.run(resizer.operator, (shape[0], shape[1], *size), x, channels_last, arguments)


@define_call(f"interpolate({_RULE}, bool transposed) -> Tensor", resize_quickly)
def resize(
    x: Tensor, size: Any, factors: Any, mode: str, align_corners: bool, antialias: bool, transposed: bool
) -> Invocation:
    resized = x.shape[2:] if transposed else size
    # Symbolic sizes are not compared: the result's shape does not depend on this.
    is_small = not any(map(is_symbolic, resized)) and _is_small(mode, resized)
    numbers = tuple([(factor, is_small) for factor in factors or [0] * len(size)])
    method = Method(_rule(x.dtype, mode, align_corners, antialias), numbers, 0, transposed)
    arguments = x, tuple(size), method, "NC" + "DHW"[-len(size) :], None, ()
    return Invocation("interpolate", plans.describe_by_rule, arguments, order_of(x), resample_direct.resample_by_rule)


def _save(ctx: Any, arguments: tuple[Any, ...], result: Tensor) -> None:
    x, _, *rule, transposed = arguments
    ctx.back = (x.shape[2:], *rule, not transposed)


resize.differentiate(
    _save,
    lambda ctx, grad: (resize(grad, *ctx.back),),
    lambda arguments, result, tangents: resize(*tangents, *arguments[1:]),
)
resize.fold(lambda count, batched, x, *others: resize(x.flatten(0, 1), *others))


@define(
    f"interpolate_levels({_RULE}) -> Tensor", lambda x, size, *_: Promise((*x.shape[:2], *size), x.dtype, order_of(x))
)
def resize_levels(
    x: Tensor, size: list[int], factors: list[float] | None, mode: str, align_corners: bool, antialias: bool
) -> Tensor:
    """uint8 through a filter that overshoots. torch resizes the rows first, and clips them before it goes on."""
    rule = _rule(x.dtype, mode, align_corners, antialias)
    # An axis that keeps its length is left alone, whatever its factor.
    down, across = (0 if n == m else factor for n, m, factor in zip(x.shape[2:], size, factors or (0, 0), strict=True))
    clip, row_size = [post.eltwise("clip", 0, 255)], (x.shape[2], size[1])
    rows = resample_by_rule("interpolate", x, row_size, Method(rule, ((0,), (across,))), "NCHW", float32, post_ops=clip)
    return resample_by_rule("interpolate", rows, tuple(size), Method(rule, ((down,), (0,))), "NCHW", "uint8")


resize_levels.fold(lambda count, batched, x, *others: resize_levels(x.flatten(0, 1), *others))
