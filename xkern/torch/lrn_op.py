"""Differentiable local response normalization."""

from typing import Any

from torch import Tensor

import xkern as xk
from xkern.torch.registry import Result, call, define, order_of, without_derivative

_OPTIONS = "int size, float alpha, float beta, float k, str mode, str even_window, str? layout, int? channels"
_NAMES = [each.split()[1] for each in _OPTIONS.split(",")]


def _like_src(src: Tensor, *others: Any) -> Result:
    return Result(src.shape, src.dtype, order_of(src))


@define(f"lrn(Tensor src, {_OPTIONS}) -> Tensor", _like_src)
def _forward(src: Tensor, *settings: Any) -> Tensor:
    return xk.lrn(src, **dict(zip(_NAMES, settings, strict=True)))


@define(f"lrn_backward(Tensor src, Tensor grad_out, {_OPTIONS}) -> Tensor", _like_src)
def _backward(src: Tensor, grad_out: Tensor, *settings: Any) -> Tensor:
    return xk.lrn_backward(src, grad_out, **dict(zip(_NAMES, settings, strict=True)))


def _save(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    ctx.save_for_backward(inputs[0])
    ctx.settings = inputs[1:]


def _gradients(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
    return _backward(*ctx.saved_tensors, grad, *ctx.settings), *[None] * len(ctx.settings)


_forward.register_autograd(_gradients, setup_context=_save)
without_derivative(_backward, "lrn")


def lrn(
    src: Tensor,
    size: int = 5,
    *,
    alpha: float = 1e-4,
    beta: float = 0.75,
    k: float = 1.0,
    mode: str = "across",
    even_window: str = "shrink",
    layout: str | None = None,
    channels: int | None = None,
) -> Tensor:
    """`xkern.lrn`, differentiable in `src`. Only `src` is kept for the backward pass."""
    return call("lrn", _forward, src, size, alpha, beta, k, mode, even_window, layout, channels)
