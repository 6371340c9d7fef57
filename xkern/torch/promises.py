"""What torch's compiler is told of a result, since it does not look inside an operator."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from xkern.core import dtypes
from xkern.core.arrays import Order
from xkern.core.errors import named
from xkern.ops.primitive import AnyPrimitive, Numbers, Record
from xkern.rules.operators import predicted, without_values


class Promise(NamedTuple):
    shape: Sequence[int]
    dtype: torch.dtype
    order: Order = None  # one for another rank is ignored

    def empty(self, device: torch.device) -> Tensor:
        order = self.order if self.order and len(self.order) == len(self.shape) else tuple(range(len(self.shape)))
        return torch.empty_permuted(self.shape, order, dtype=self.dtype, device=device)


def measured(
    operator: type[AnyPrimitive], options: Record, arrays: Sequence[object], numbers: Numbers
) -> list[Promise]:
    """Checks a call whose tensors may have no memory, and symbolic sizes. Returns its results."""
    with named(operator.name):
        inputs = [*map(_without_values, operator.names(options, arrays), arrays)]
        results = predicted(operator, options, arrays, inputs, numbers)
    return [Promise(shape, getattr(torch, dtype.name), order) for shape, dtype, order in results]


def _without_values(name: str, given: object) -> object:
    if isinstance(given, Tensor):
        return without_values(given.shape, dtypes.parse(name, given.dtype))
    if isinstance(given, torch.SymInt):  # its example value, which passes a formula's checks if the real call does
        return int(given.node.hint or 0)
    return 0.0 if type(given) is torch.SymFloat else given


def in_order(result: Tensor, order: Order) -> Tensor:
    """Keeps a promise. xkern follows more memory orders than are promised, and those rare others cost a copy."""
    if (result.permute(order) if order and len(order) == result.ndim else result).is_contiguous():
        return result
    return Promise(result.shape, result.dtype, order).empty(result.device).copy_(result)


def order_of(x: Tensor) -> Order:
    """Returns the order of a channels-last tensor, and None for any other."""
    if x.is_contiguous() or x.ndim < 3:
        return None
    order = (0, *range(2, x.ndim), 1)
    return order if x.permute(order).is_contiguous() else None
