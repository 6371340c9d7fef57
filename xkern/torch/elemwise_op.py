"""Differentiable binary operators."""

from typing import Any

import torch
from torch import Tensor

from xkern.plans import elemwise as plans
from xkern.torch.derivatives import DERIVATIVES
from xkern.torch.registry import (
    Invocation,
    call,
    define_call,
    order_of,
)
from xkern.torch.sums import unbroadcast


def _spans(x: Tensor, other: Tensor) -> bool:
    """Whether `x` has the shape of the result."""
    return x.ndim >= other.ndim and all(
        n != 1 or m == 1 for n, m in zip(x.shape[::-1], other.shape[::-1], strict=False)
    )


# The number stands in for the operand that is None.
@define_call("elemwise(str mode, Tensor? a, Tensor? b, Scalar? number) -> Tensor")
def _elemwise(mode: str, a: Tensor | None, b: Tensor | None, number: Any) -> Invocation:
    number = {torch.SymFloat: 0.0, torch.SymInt: 0}.get(type(number), number)  # while tracing, only its type counts
    tensors = [each for each in (a, b) if each is not None]
    orders = {order_of(x) for x, other in zip(tensors, tensors[::-1], strict=True) if _spans(x, other)}
    arguments = mode, number if a is None else a, number if b is None else b
    return Invocation("elemwise", plans.describe, arguments, orders.pop() if len(orders) == 1 else None)


def _save(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    mode, a, b, ctx.number = inputs
    ctx.mode, ctx.shapes = mode.lower(), [None if each is None else each.shape for each in (a, b)]
    saves = DERIVATIVES[ctx.mode].saves if ctx.mode in DERIVATIVES else ""
    ctx.save_for_backward(*[each if name in saves else None for name, each in zip("aby", (a, b, output), strict=True)])


def _gradients(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
    if ctx.mode not in DERIVATIVES:
        raise NotImplementedError(f"elemwise: mode {ctx.mode!r} is a step function and has no derivative; detach() it")
    derivative = DERIVATIVES[ctx.mode]
    saved = [None if each is None else each.to(grad.dtype) for each in ctx.saved_tensors]
    if ctx.number is not None and "a" in derivative.saves:
        saved[ctx.shapes.index(None)] = grad.new_full((), ctx.number, dtype=torch.float64).to(grad.dtype)
    rules = [rule if needed else None for rule, needed in zip(derivative[1:], ctx.needs_input_grad[:2], strict=True)]
    spread = {rule: rule(grad, *saved) for rule in dict.fromkeys(rules) if rule}  # a sum's operands share theirs
    return tuple([rule and unbroadcast(spread[rule], shape) for rule, shape in zip(rules, ctx.shapes, strict=True)])


def _tangent(*arguments: Any) -> Tensor:
    raise NotImplementedError("elemwise: xkern has no forward-mode derivative of this")


_elemwise.differentiate(_save, _gradients, _tangent)


def elemwise(mode: str, a: Tensor | float, b: Tensor | float) -> Tensor:
    """`xkern.elemwise`, differentiable in both operands, of which one may be a number.

    Comparisons and "floor_div" have no derivative, and raise in the backward pass.
    """
    if isinstance(a, Tensor) and isinstance(b, (int, float)):
        return call("elemwise", _elemwise, mode, a, None, b)
    if isinstance(b, Tensor) and isinstance(a, (int, float)):
        return call("elemwise", _elemwise, mode, None, b, a)
    if not isinstance(a, Tensor) or not isinstance(b, Tensor):
        kinds = f"{type(a).__name__} and {type(b).__name__}"
        raise TypeError(f"elemwise: a and b must be torch tensors, or one of them a Python number, got {kinds}")
    return call("elemwise", _elemwise, mode, a, b, None)
