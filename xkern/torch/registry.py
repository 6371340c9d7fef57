"""Registers functions with `torch.library`, and calls them with xkern's own errors.

torch.compile traces the public functions and `call`, so those stay within plain Python. It does not look inside an
operator, and must be told the shape, type and memory order of its result.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.autograd import forward_ad

from xkern.core import options
from xkern.core.call import Call


class Result(NamedTuple):
    shape: Sequence[Any]
    dtype: torch.dtype
    order: tuple[int, ...] | None = None  # of the axes in memory, slowest first

    def empty(self, device: torch.device) -> Tensor:
        order = self.order or tuple(range(len(self.shape)))
        return torch.empty_permuted(self.shape, order, dtype=self.dtype, device=device)

    def conform(self, result: Tensor) -> Tensor:
        """xkern keeps more memory orders than are promised to the compiler. The rare others cost a copy."""
        stored = result.permute(self.order) if self.order else result
        return result if stored.is_contiguous() else self.empty(result.device).copy_(result)


def order_of(x: Tensor) -> tuple[int, ...] | None:
    """A result is channels-last if this input is."""
    order = (0, *range(2, x.ndim), 1)
    return order if x.ndim > 2 and not x.is_contiguous() and x.permute(order).is_contiguous() else None


def _tensors(arguments: Sequence[Any]) -> list[Tensor]:
    nested = (each if isinstance(each, list) else [each] for each in arguments)
    return [item for items in nested for item in items if isinstance(item, Tensor)]


def define(schema: str, predict: Callable[..., Result | list[Result]]) -> Callable[[Callable[..., Any]], Any]:
    """Makes a function the operator xkern::<name> of `schema`. `predict` takes the same arguments."""
    name, _, signature = schema.partition("(")

    def register(function: Callable[..., Any]) -> Any:
        @functools.wraps(function)
        def run(*arguments: Any) -> Any:
            with torch.no_grad():
                result = function(*arguments)
                promised = predict(*arguments)
                return promised.conform(result) if isinstance(promised, Result) else result

        def fake(*arguments: Any) -> Any:
            promised, device = predict(*arguments), _tensors(arguments)[0].device
            return promised.empty(device) if isinstance(promised, Result) else [each.empty(device) for each in promised]

        operator = torch.library.custom_op(f"xkern::{name}", run, mutates_args=(), schema=f"({signature}")
        operator.register_fake(fake)
        return operator

    return register


def without_derivative(operator: Any, name: str) -> None:
    """For the gradient operator of `name`."""

    def refuse(context: Any, *gradients: Any) -> None:
        raise NotImplementedError(f"{name}: xkern has no second derivative of this; detach() the gradient before use")

    operator.register_autograd(refuse)


def call(name: str, operator: Any, *arguments: Any) -> Tensor:
    """Runs an operator for the public function `name`, and sees to it that no gradient is silently lost."""
    tensors = _tensors(arguments)
    if torch.compiler.is_compiling():
        result = operator(*arguments)
    else:
        # torch would take the number out of a tensor that is given for a plain parameter, and lose its gradient.
        for parameter, argument in zip(operator._opoverload._schema.arguments, arguments, strict=True):
            convertible = any(each.requires_grad and each.numel() == 1 for each in _tensors([argument]))
            if convertible and "Tensor" not in str(parameter.type):
                raise TypeError(f"{name}: {parameter.name} has no derivative; give a number, or detach() it")
        if any(forward_ad.unpack_dual(each).tangent is not None for each in tensors):
            raise NotImplementedError(f"{name}: xkern has no forward-mode derivatives; use backward() or grad()")
        try:
            result = operator(*arguments)
        except RuntimeError:
            _explain(name, operator._opoverload._schema.arguments, arguments)
            raise
    if not result.is_floating_point() and torch.is_grad_enabled() and any(each.requires_grad for each in tensors):
        raise TypeError(
            f"{name}: an input requires grad, but a result of {result.dtype} has no derivative; "
            "use a float type, or detach() the input"
        )
    return result


def _explain(name: str, parameters: Sequence[Any], arguments: Sequence[Any]) -> None:
    """Raises a clear error if an argument does not fit the schema, which torch reports in its own terms."""
    with Call(name, None):
        for parameter, argument in zip(parameters, arguments, strict=True):
            kind = str(parameter.type)
            if argument is None and "Optional" in kind:
                continue
            for item in argument if "List" in kind and isinstance(argument, list) else [argument]:
                try:
                    _check(parameter.name, kind, item)
                except (TypeError, ValueError) as error:
                    raise error from None


def _check(name: str, kind: str, given: Any) -> None:
    if "Tensor" in kind:
        if not isinstance(given, Tensor):
            raise TypeError(f"{name} must be a torch tensor, got {options.describe(given)}")
    elif "str" in kind:
        if not isinstance(given, str):
            raise TypeError(f"{name} must be a string, got {options.describe(given)}")
    elif "bool" in kind:
        options.flag(name, given)
    elif not isinstance(given, torch.dtype):
        number = options.integer(name, given) if "int" in kind else options.real(name, given, finite=False)
        if isinstance(given, int) and not -(2**63) <= number < 2**63:
            raise ValueError(f"{name} must fit in 64 bits for torch, got {options.describe(given)}")


def is_sequence(given: Any) -> bool:
    return isinstance(given, (tuple, list, range)) or (isinstance(given, np.ndarray) and given.ndim == 1)


def as_list(given: Any, count: int = 1) -> list[Any]:
    """A sequence's items, or one item `count` times."""
    return list(given) if is_sequence(given) else [given] * count


def needs_autocast(x: Any) -> bool:
    """Whether autocast is on for this argument's device, and would convert its type."""
    eligible = isinstance(x, Tensor) and x.is_floating_point() and x.dtype != torch.float64
    return eligible and x.device.type in ("cpu", "cuda") and torch.is_autocast_enabled(x.device.type)
