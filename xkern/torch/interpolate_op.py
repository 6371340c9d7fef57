"""Resizing with torch's placement of samples."""

from typing import Any

import torch
from torch import Tensor

from xkern import post
from xkern.core.dtypes import DType, float32, float64
from xkern.core.options import is_symbolic
from xkern.ops.resample import resample_by_rule
from xkern.plans import resample as plans
from xkern.plans.resample_operations import Method
from xkern.torch import interpolate_rules
from xkern.torch.registry import Invocation, Promise, define, define_call, order_of

_RULE = "Tensor input, SymInt[] size, float[]? scale_factor, str mode, bool align_corners, bool antialias"


def _position_type(dtype: torch.dtype, mode: str) -> DType:
    return float64 if dtype == torch.float64 or (dtype == torch.uint8 and not mode.startswith("nearest")) else float32


@define_call(f"interpolate({_RULE}, bool transposed) -> Tensor")
def resize(
    x: Tensor,
    size: list[int],
    factors: list[float] | None,
    mode: str,
    align_corners: bool,
    antialias: bool,
    transposed: bool,
) -> Invocation:
    resized = x.shape[2:] if transposed else size
    # Symbolic sizes are not compared: the result's shape does not depend on this.
    is_small = len(size) == 2 and not any(map(is_symbolic, resized)) and sum(resized) <= 128
    rule = interpolate_rules.rule(mode, align_corners, antialias, _position_type(x.dtype, mode))
    method = Method(rule, tuple([(factor, is_small) for factor in factors or [0] * len(size)]), 0, transposed)
    return Invocation(
        "interpolate", plans.describe_by_rule, (x, tuple(size), method, "NC" + "DHW"[-len(size) :], None), order_of(x)
    )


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
    rule = interpolate_rules.rule(mode, align_corners, antialias, float64)
    # An axis that keeps its length is left alone, whatever its factor.
    down, across = (0 if n == m else factor for n, m, factor in zip(x.shape[2:], size, factors or (0, 0), strict=True))
    clip, row_size = [post.eltwise("clip", 0, 255)], (x.shape[2], size[1])
    rows = resample_by_rule("interpolate", x, row_size, Method(rule, ((0,), (across,))), "NCHW", float32, post_ops=clip)
    return resample_by_rule("interpolate", rows, tuple(size), Method(rule, ((down,), (0,))), "NCHW", "uint8")


resize_levels.fold(lambda count, batched, x, *others: resize_levels(x.flatten(0, 1), *others))
