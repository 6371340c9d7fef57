"""Differentiable group-local convolution. Each of its three passes is bilinear, with the other two as its gradients."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from xkern.plans import group_local as plans
from xkern.torch.registry import (
    Invocation,
    as_list,
    call,
    define_call,
    needs_autocast,
)
from xkern.torch.sums import unbroadcast

_STEPS = "int[] stride, int[] padding, int[] dilation"


@define_call(f"group_local(Tensor src, Tensor weight, Tensor? bias, {_STEPS}) -> Tensor")
def _forward(*arguments: Any) -> Invocation:
    return Invocation("group_local", plans.describe, arguments)


@define_call(f"group_local_backward_data(Tensor weight, Tensor grad_out, SymInt[] shape, {_STEPS}) -> Tensor")
def _backward_data(*arguments: Any) -> Invocation:
    return Invocation("group_local_backward_data", plans.describe_data_gradient, arguments)


@define_call(f"group_local_backward_weight(Tensor src, Tensor grad_out, SymInt[] shape, {_STEPS}) -> Tensor")
def _backward_weight(*arguments: Any) -> Invocation:
    return Invocation("group_local_backward_weight", plans.describe_weight_gradient, arguments)


Gradient = Callable[[Tensor, Tensor, Sequence[int]], tuple[Any, ...]]


def _differentiate(operator: Any, for_first: Gradient, for_second: Gradient) -> None:
    """Each `Gradient` takes the result's gradient, the other input and its own input's shape, and gives a call."""

    def save(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
        first, second, _, *ctx.steps = inputs
        ctx.shapes = first.shape, second.shape
        ctx.save_for_backward(second if first.requires_grad else None, first if second.requires_grad else None)

    def gradients(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        results: list[Tensor | None] = [None] * (3 + len(ctx.steps))
        for i, (rule, other) in enumerate(zip((for_first, for_second), ctx.saved_tensors, strict=True)):
            if ctx.needs_input_grad[i]:
                function, *arguments = rule(grad, other, ctx.shapes[i])
                results[i] = function(*arguments, *ctx.steps)
        if ctx.needs_input_grad[2]:  # the bias
            results[2] = unbroadcast(grad, grad.shape[1:])
        return tuple(results)

    operator.register_autograd(gradients, setup_context=save)


_differentiate(
    _forward,
    lambda grad, weight, shape: (_backward_data, weight, grad, shape),
    lambda grad, src, shape: (_backward_weight, src, grad, shape),
)
_differentiate(
    _backward_data,
    lambda grad, grad_out, shape: (_backward_weight, grad, grad_out, shape),
    lambda grad, weight, shape: (_forward, grad, weight, None),
)
_differentiate(
    _backward_weight,
    lambda grad, grad_out, shape: (_backward_data, grad, grad_out, shape),
    lambda grad, src, shape: (_forward, src, grad, None),
)


def _autocast(x: Any) -> Any:
    return x.to(torch.get_autocast_dtype(x.device.type)) if needs_autocast(x) else x


def group_local(
    src: Tensor, weight: Tensor, *, bias: Tensor | None = None, stride: Any = 1, padding: Any = 0, dilation: Any = 1
) -> Tensor:
    """`xkern.group_local`, differentiable to any order. Autocast lowers its precision, as for convolutions."""
    rank = src.ndim - 2 if isinstance(src, Tensor) else 1
    steps = [as_list(each, rank) for each in (stride, padding, dilation)]
    return call("group_local", _forward, _autocast(src), _autocast(weight), _autocast(bias), *steps)
