"""Sums a gradient back over broadcast axes, in an order that depends on neither device nor threads."""

import math
from collections.abc import Sequence
from typing import Any

from torch import Tensor

import xkern as xk
from xkern.torch.registry import Promise, define, order_of

_RUN = 64  # terms that are added one after another, before their sum is a term of the next round


def _sum_along(terms: Tensor, axis: int) -> Tensor:
    """The gradient of nearest resampling adds up runs of neighbours, in one pass. `terms` is contiguous."""
    before, after = terms.shape[:axis], terms.shape[axis + 1 :]
    sums, dtype = terms.view(math.prod(before), -1, math.prod(after)), "float64" if terms.itemsize == 8 else "float32"
    while sums.shape[1] > 1:
        runs = -(-sums.shape[1] // _RUN)
        sums = xk.resample_backward(sums, runs, interpolation="nearest", layout="NWC", out_dtype=dtype)
    return sums.view(*before, 1, *after)


@define("sum_to(Tensor terms, SymInt[] shape) -> Tensor", lambda terms, shape: Promise(shape, terms.dtype))
def _sum_to(terms: Tensor, shape: list[int]) -> Tensor:
    if not terms.numel():
        return terms.new_zeros(shape)
    order = order_of(terms) or range(terms.ndim)
    stored = terms.permute(*order).contiguous()
    for axis, wanted in enumerate([1] * (terms.ndim - len(shape)) + list(shape)):
        if wanted == 1:
            stored = _sum_along(stored, order.index(axis))
    total = stored.permute([order.index(axis) for axis in range(terms.ndim)])
    return total.reshape(shape).to(terms.dtype, copy=total.numel() == terms.numel())


def _save(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    ctx.shape = inputs[0].shape


def _fold(count: int, batched: Sequence[bool], terms: Tensor, shape: list[int]) -> Tensor:
    return _sum_to(terms, [count, *[1] * (terms.ndim - 1 - len(shape)), *shape])


_sum_to.differentiate(
    _save,
    lambda ctx, grad: (grad.expand(ctx.shape),),
    lambda arguments, result, tangents: _sum_to(*tangents, arguments[1]),
)
_sum_to.fold(_fold)


def unbroadcast(gradient: Tensor, shape: Sequence[int]) -> Tensor:
    """The gradient of an operand of `shape`, from that of its broadcast."""
    return gradient if gradient.shape == shape else _sum_to(gradient, shape)
