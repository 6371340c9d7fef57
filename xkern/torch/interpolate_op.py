"""Resizing with torch's placement of samples."""

from typing import Any

import torch
from torch import Tensor

from xkern.core.dtypes import float32, float64
from xkern.core.options import is_symbolic
from xkern.plans import resample as plans
from xkern.plans.resample_operations import Method
from xkern.torch import interpolate_rules
from xkern.torch.registry import Invocation, define_call, order_of


@define_call(
    "interpolate(Tensor input, SymInt[] size, float[]? scale_factor, str mode, bool align_corners, bool antialias, "
    "bool transposed) -> Tensor"
)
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
    rule = interpolate_rules.rule(mode, align_corners, antialias, float64 if x.dtype == torch.float64 else float32)
    method = Method(rule, tuple([(factor, is_small) for factor in factors or [0] * len(size)]), 0, transposed)
    return Invocation("interpolate", plans.describe_by_rule, (x, tuple(size), method, None, None), order_of(x))


def _save(ctx: Any, arguments: tuple[Any, ...], result: Tensor) -> None:
    x, _, *rule, transposed = arguments
    ctx.back = (x.shape[2:], *rule, not transposed)


resize.differentiate(
    _save,
    lambda ctx, grad: (resize(grad, *ctx.back),),
    lambda arguments, result, tangents: resize(*tangents, *arguments[1:]),
)
resize.fold(lambda count, batched, x, *others: resize(x.flatten(0, 1), *others))
