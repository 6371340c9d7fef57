"""Differentiable group-local convolution. Each of its three passes is bilinear, with the other two as its gradients."""

import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from xkern.plans import group_local as plans
from xkern.torch.operators import Operator
from xkern.torch.recording import is_exporting_onnx
from xkern.torch.registry import Invocation, as_list, call, define_call, for_all, needs_autocast, total, traceable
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


def _differentiate(operator: Operator, for_first: Gradient, for_second: Gradient) -> None:
    """Each `Gradient` takes the result's gradient, the other input and its own input's shape, and gives a call."""
    has_bias = operator is _forward

    def save(ctx: Any, arguments: tuple[Any, ...], result: Tensor) -> None:
        (first, second, _, *ctx.steps), wanted = arguments, ctx.needs_input_grad
        ctx.shapes = first.shape, second.shape
        ctx.save_for_backward(second if wanted[0] else None, first if wanted[1] else None)

    def gradients(ctx: Any, grad: Tensor) -> list[Tensor | None]:
        results: list[Tensor | None] = [None] * (2 + has_bias)
        for i, (rule, other) in enumerate(zip((for_first, for_second), ctx.saved_tensors, strict=True)):
            if ctx.needs_input_grad[i]:
                function, *arguments = rule(grad, other, ctx.shapes[i])
                results[i] = function(*arguments, *ctx.steps)
        if has_bias and ctx.needs_input_grad[2]:
            results[2] = unbroadcast(grad, grad.shape[1:])
        return results

    def tangent(arguments: tuple[Any, ...], result: Tensor, tangents: Sequence[Tensor | None]) -> Tensor:
        first, second, third, *steps = arguments
        pairs = [pair for pair in ((tangents[0], second), (first, tangents[1])) if all(x is not None for x in pair)]
        terms = [operator(*pair, None if has_bias else third, *steps) for pair in pairs]
        return total(terms + [each.expand(result.shape) for each in tangents[2:] if each is not None])

    operator.differentiate(save, gradients, tangent)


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


# Under vmap, samples that share a weight are more images. Samples with weights of their own are more groups.
def _as_groups(count: int, is_batched: bool, images: Tensor) -> Tensor:
    return for_all(count, is_batched, images).transpose(0, 1).flatten(1, 2)


def _from_groups(count: int, images: Tensor) -> Tensor:
    return images.unflatten(1, (count, images.shape[1] // count)).transpose(0, 1)


def _fold_forward(count: int, batched: Sequence[bool], src: Tensor, weight: Tensor, bias: Any, *steps: Any) -> Tensor:
    if not any(batched[1:]):
        return _forward(src.flatten(0, 1), weight, bias, *steps)
    weight = for_all(count, batched[1], weight).flatten(0, 1)
    bias = None if bias is None else for_all(count, batched[2], bias).flatten(0, 1)
    return _from_groups(count, _forward(_as_groups(count, batched[0], src), weight, bias, *steps))


def _fold_data(count: int, batched: Sequence[bool], weight: Tensor, grad: Tensor, shape: Any, *steps: Any) -> Tensor:
    if not batched[0]:
        return _backward_data(weight, grad.flatten(0, 1), [count * shape[0], *shape[1:]], *steps)
    shape = [shape[0], count * shape[1], *shape[2:]]
    return _from_groups(count, _backward_data(weight.flatten(0, 1), _as_groups(count, batched[1], grad), shape, *steps))


def _fold_weight(count: int, batched: Sequence[bool], src: Tensor, grad: Tensor, shape: Any, *steps: Any) -> Tensor:
    images = _as_groups(count, batched[0], src), _as_groups(count, batched[1], grad)
    return _backward_weight(*images, [count * shape[0], *shape[1:]], *steps)


_forward.fold(_fold_forward)
_backward_data.fold(_fold_data)
_backward_weight.fold(_fold_weight)


def _autocast(x: Any) -> Any:
    return x.to(torch.get_autocast_dtype(x.device.type)) if needs_autocast(x) else x


def _by_torch(src: Tensor, weight: Tensor, bias: Any, stride: Any, padding: Any, dilation: Any) -> Tensor:
    """ONNX has no such operator, so it gets a batch of matrix products over the unfolded windows."""
    rank, shape = src.ndim - 2, [int(n) for n in weight.shape]
    groups, size, taps = shape[0], shape[1 : rank + 1], shape[rank + 2 : -1]
    padded = functional.pad(src, [side for each in padding[::-1] for side in (each, each)])
    axes = [
        [slice(i * gap, i * gap + (n - 1) * step + 1, step) for i in range(count)]
        for n, count, step, gap in zip(size, taps, stride, dilation, strict=True)
    ]
    windows = torch.stack([padded[:, :, *tap].flatten(2) for tap in itertools.product(*axes)], 2)
    positions, terms = math.prod(size), math.prod(shape[rank + 1 : -1])
    products = windows.reshape(-1, groups, terms, positions).permute(1, 3, 0, 2) @ weight.reshape(
        groups, positions, terms, -1
    )
    result = products.permute(2, 0, 3, 1).reshape(-1, groups * shape[-1], *size)
    return result if bias is None else result + bias


@traceable
def group_local(
    src: Tensor, weight: Tensor, *, bias: Tensor | None = None, stride: Any = 1, padding: Any = 0, dilation: Any = 1
) -> Tensor:
    """`xkern.group_local`, differentiable to any order. Autocast lowers its precision, as for convolutions."""
    rank = src.ndim - 2 if isinstance(src, Tensor) else 1
    steps = [as_list(each, rank) for each in (stride, padding, dilation)]
    if is_exporting_onnx():
        return _by_torch(src, weight, bias, *steps)
    return call("group_local", _forward, _autocast(src), _autocast(weight), _autocast(bias), *steps)
