"""Differentiable local response normalization."""

from typing import Any

from torch import Tensor

from xkern.plans import lrn as plans
from xkern.torch.registry import (
    Invocation,
    call,
    define_call,
    order_of,
    without_derivative,
)

_OPTIONS = "int size, float alpha, float beta, float k, str mode, str even_window, str? layout, int? channels"


@define_call(f"lrn(Tensor src, {_OPTIONS}) -> Tensor")
def _forward(src: Tensor, *settings: Any) -> Invocation:
    return Invocation("lrn", plans.describe, (src, plans.Settings(*settings)), order_of(src))


@define_call(f"lrn_backward(Tensor src, Tensor grad_out, {_OPTIONS}) -> Tensor")
def _backward(src: Tensor, grad_out: Tensor, *settings: Any) -> Invocation:
    return Invocation(
        "lrn_backward", plans.describe_gradient, (src, grad_out, plans.Settings(*settings)), order_of(src)
    )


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
