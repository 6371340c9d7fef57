"""Differentiable binary operators."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from xkern.formulas import binary
from xkern.formulas.typed import Typed
from xkern.ops.direct import new_tensor
from xkern.ops.elemwise import directly
from xkern.ops.elemwise_direct import resolved
from xkern.plans import elemwise as plans
from xkern.torch import drivers, sums
from xkern.torch.registry import Invocation, call, define_call, traceable

NUMBERS = (int, float, np.generic, torch.SymInt, torch.SymFloat)


def concrete(number: Any) -> Any:
    """While torch traces, only a number's type counts."""
    return 0.0 if type(number) is torch.SymFloat else 0 if type(number) is torch.SymInt else number


def on_contiguous(resolve: Callable[..., Typed], options: tuple[Any, ...], arguments: Sequence[Any]) -> Tensor | None:
    """The one result of a formula on the CPU, if it has the largest tensor's shape. The driver declines otherwise."""
    types, given, tensors = [], [], []
    for each in arguments:
        if not isinstance(each, Tensor):
            types.append(type(each))
            given.append(each)
        elif each.is_cpu and each.is_contiguous():
            types.append(each.dtype)
            given.append(drivers.memory(each, each.shape))
            tensors.append(each)
        else:
            return None
    operator, dtypes = resolved(resolve, options, *types)
    if len(dtypes) > 1:
        return None
    largest = max(tensors, key=Tensor.numel)
    result = new_tensor(largest, largest.shape, dtypes[0], None)
    return result if operator.run(([drivers.memory(result, largest.shape), *given],)) else None


def _quickly(mode: str, a: Tensor | None, b: Tensor | None, number: Any) -> Tensor | None:
    return on_contiguous(plans.resolve, (mode, False), (number if a is None else a, number if b is None else b))


# The number stands in for the operand that is None.
@define_call("elemwise(str mode, Tensor? a, Tensor? b, Scalar? number) -> Tensor", _quickly)
def _elemwise(mode: str, a: Tensor | None, b: Tensor | None, number: Any) -> Invocation:
    order = sums.promised_order([b] if a is None else [a] if b is None else [a, b])
    operands = concrete(number) if a is None else a, concrete(number) if b is None else b
    return Invocation("elemwise", plans.describe, (mode, *operands, False, order), order, directly)


def _formula(arguments: Sequence[Any], result: Tensor) -> sums.Formula:
    mode, a, b, number = arguments
    operands = [number if a is None else a, number if b is None else b]
    return sums.Formula(
        binary.expression(mode.lower(), True), operands, (0, 1), sums.working_type([result]), result.shape
    )


def _refuse_step(mode: str) -> None:
    if mode in binary.STEPS:
        raise NotImplementedError(f"elemwise: mode {mode!r} is a step function and has no derivative; detach() it")


def _save(ctx: Any, arguments: Sequence[Any], result: Tensor) -> None:
    ctx.mode = arguments[0].lower()
    sums.save(ctx, _formula(arguments, result), result)


def _gradients(ctx: Any, grad: Tensor) -> list[Tensor | None]:
    _refuse_step(ctx.mode)
    return sums.gradients(ctx, grad)


def _tangent(arguments: Sequence[Any], result: Tensor, tangents: Sequence[Tensor | None]) -> Tensor | None:
    _refuse_step(arguments[0].lower())
    return sums.tangents(_formula(arguments, result), [result], tangents)[0]


_elemwise.differentiate(_save, _gradients, _tangent)
_elemwise.fold(lambda count, batched, mode, a, b, number: _elemwise(mode, *sums.aligned([a, b], batched), number))


@traceable
def elemwise(mode: str, a: Tensor | float, b: Tensor | float) -> Tensor:
    """`xkern.elemwise`, differentiable in both operands to any order. One may be a number, also one of NumPy's.

    A number is not rounded to a 16-bit type. Comparisons and "floor_div" have no derivative, and raise if asked for it.
    """
    if isinstance(a, Tensor) and isinstance(b, Tensor):
        return call("elemwise", _elemwise, mode, a, b, None)
    if isinstance(a, Tensor) and is_number(b):
        return call("elemwise", _elemwise, mode, a, None, plain(b))
    if isinstance(b, Tensor) and is_number(a):
        return call("elemwise", _elemwise, mode, None, b, plain(a))
    kinds = f"{type(a).__name__} and {type(b).__name__}"
    raise TypeError(f"elemwise: a and b must be torch tensors, or one of them a number, got {kinds}")


def is_number(given: Any) -> bool:
    """Dynamo turns a NumPy scalar into an array of no axes."""
    return isinstance(given, NUMBERS) or (isinstance(given, np.ndarray) and given.ndim == 0)


def plain(number: Any) -> Any:
    return number.item() if isinstance(number, (np.generic, np.ndarray)) else number
