"""Differentiable local response normalization."""

from collections.abc import Sequence
from typing import Any

from torch import Tensor

from xkern.core import layouts
from xkern.ops import lrn as ops
from xkern.plans import lrn as plans
from xkern.torch.lrn_slopes import Slopes
from xkern.torch.operators import Operator
from xkern.torch.registry import Invocation, call, define_call, for_all, order_of, total, traceable
from xkern.torch.resample_op import with_batch

_OPTIONS = "int size, float alpha, float beta, float k, str mode, str even_window, str? layout, int? channels"


@define_call(f"lrn(Tensor src, {_OPTIONS}) -> Tensor")
def _forward(src: Tensor, *settings: Any) -> Invocation:
    return Invocation("lrn", plans.describe, (src, plans.Settings(*settings)), order_of(src), ops.directly)


@define_call(f"lrn_backward(Tensor src, Tensor grad_out, {_OPTIONS}) -> Tensor")
def _backward(src: Tensor, grad_out: Tensor, *settings: Any) -> Invocation:
    return Invocation(
        "lrn_backward",
        plans.describe_gradient,
        (src, grad_out, plans.Settings(*settings)),
        order_of(src),
        ops.gradient_directly,
    )


def _save(ctx: Any, arguments: tuple[Any, ...], result: Tensor) -> None:
    ctx.save_for_backward(arguments[0])
    ctx.settings = arguments[1:]


_forward.differentiate(
    _save,
    lambda ctx, grad: (_backward(*ctx.saved_tensors, grad, *ctx.settings),),
    lambda arguments, result, tangents: Slopes(arguments[0], tangents[0], arguments[1:]).of_result(),
)


def _save_backward(ctx: Any, arguments: tuple[Any, ...], result: Tensor) -> None:
    ctx.save_for_backward(*arguments[:2])
    ctx.settings = arguments[2:]


def _backward_gradients(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
    """A Hessian is symmetric, so the gradient for `src` is a derivative along `grad`."""
    (src, grad_out), wanted = ctx.saved_tensors, ctx.needs_input_grad
    slopes = Slopes(src, grad, ctx.settings)
    return slopes.of_gradient(grad_out) if wanted[0] else None, slopes.of_result() if wanted[1] else None


def _backward_tangent(arguments: tuple[Any, ...], result: Tensor, tangents: Sequence[Tensor | None]) -> Tensor:
    (src, grad_out, *settings), (for_src, for_grad) = arguments, tangents
    terms = [] if for_src is None else [Slopes(src, for_src, settings).of_gradient(grad_out)]
    return total(terms if for_grad is None else [*terms, _backward(src, for_grad, *settings)])


_backward.differentiate(_save_backward, _backward_gradients, _backward_tangent)


def _fold(operator: Operator) -> None:
    def rule(count: int, batched: Sequence[bool], *arguments: Any) -> Tensor:
        tensors = [for_all(count, *pair) for pair in zip(batched, arguments, strict=False)]
        settings = plans.Settings(*arguments[len(batched) :])
        if settings.layout is not None and (layout := layouts.parse("layout", settings.layout)).batch is None:
            return operator(*tensors, *settings._replace(layout=with_batch(layout).name))
        return operator(*[each.flatten(0, 1) for each in tensors], *settings)

    operator.fold(rule)


_fold(_forward)
_fold(_backward)


@traceable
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
