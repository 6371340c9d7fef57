"""Sums a gradient back over broadcast axes, in an order that depends on neither device nor threads."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

import xkern as xk
from xkern.torch.registry import Result, define


def _fold(terms: Tensor, axis: int, owned: bool) -> Tensor:
    """Adds the last half of an axis to the first, until one element is left. A middle element waits for its turn."""
    length = terms.shape[axis]
    while length > 1:
        half, length = length // 2, (length + 1) // 2
        kept = terms.narrow(axis, 0, length)
        total = kept if owned else torch.empty_like(kept)
        first, last = kept.narrow(axis, 0, half), terms.narrow(axis, length, half)
        xk.elemwise("add", first, last, out=first if owned else total.narrow(axis, 0, half))
        if length > half and not owned:
            total.narrow(axis, half, 1).copy_(kept.narrow(axis, half, 1))
        terms, owned = total, True
    return terms


@define("sum_to(Tensor terms, SymInt[] shape) -> Tensor", lambda terms, shape: Result(shape, terms.dtype))
def _sum_to(terms: Tensor, shape: list[int]) -> Tensor:
    result = terms.new_empty(shape)
    if not terms.numel():
        return result.zero_()
    total = terms if terms.element_size() > 2 else terms.float()
    for axis, wanted in enumerate([1] * (terms.ndim - len(shape)) + shape):
        if wanted == 1:
            total = _fold(total, axis, owned=total is not terms)
    return result.copy_(total.reshape(shape))


def _save(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    ctx.shape = inputs[0].shape


_sum_to.register_autograd(lambda ctx, grad: (grad.expand(ctx.shape), None), setup_context=_save)


def unbroadcast(gradient: Tensor, shape: Sequence[int]) -> Tensor:
    """The gradient of an operand of `shape`, from that of its broadcast."""
    return gradient if gradient.shape == shape else _sum_to(gradient, shape)
