"""Registers functions with `torch.library`, and calls them with xkern's own errors.

torch.compile traces the public functions and `call`, so those stay within plain Python. It does not look inside an
operator, and must be told the shape, type and memory order of its result.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.autograd import forward_ad

from xkern.core import dtypes, options
from xkern.core.errors import named
from xkern.core.view import CPU, View
from xkern.ops import entry
from xkern.plans.description import Description, Reader


class Promise(NamedTuple):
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


# The (type, name) of each operator's parameters.
_parameters: dict[Any, list[list[str]]] = {}


def _register(schema: str, run: Callable[..., Any], fake: Callable[..., Any]) -> Any:
    name, _, signature = schema.partition("(")
    operator = torch.library.custom_op(f"xkern::{name}", torch.no_grad()(run), mutates_args=(), schema=f"({signature}")
    operator.register_fake(fake)
    _parameters[operator] = [each.split() for each in signature.partition(")")[0].split(",")]
    return operator


def define(schema: str, predict: Callable[..., Promise]) -> Callable[[Callable[..., Any]], Any]:
    """Makes a function the operator xkern::<name> of `schema`. `predict` takes the same arguments."""
    return lambda function: _register(
        schema,
        lambda *arguments: predict(*arguments).conform(function(*arguments)),
        lambda *arguments: predict(*arguments).empty(_tensors(arguments)[0].device),
    )


class Invocation(NamedTuple):
    """A call of one of xkern's operators, and the memory order that is promised for its result."""

    name: str
    describe: Callable[..., Description]
    arguments: tuple[Any, ...]
    order: tuple[int, ...] | None = None


class _Shapes(Reader):
    """Reads a tensor that has no memory, and perhaps symbolic sizes."""

    def __call__(self, name: str, array: Any) -> View:
        return View(0, tuple(array.shape), (0,) * array.ndim, dtypes.parse(name, array.dtype), CPU, None)


def define_call(schema: str) -> Callable[[Callable[..., Invocation]], Any]:
    """Makes the operator of `schema` from a function that translates its arguments."""
    gives_list = schema.endswith("[]")

    def register(translate: Callable[..., Invocation]) -> Any:
        def run(*arguments: Any) -> Any:
            name, describe, given, order = translate(*arguments)
            result = entry.run(name, describe, given, None, None)
            if gives_list:
                return list(result) if isinstance(result, tuple) else [result]
            return Promise(result.shape, result.dtype, order).conform(result)

        def fake(*arguments: Any) -> Any:
            (name, describe, given, order), device = translate(*arguments), _tensors(arguments)[0].device
            with named(name):
                results = describe(_Shapes(), *given).results
            tensors = [Promise(each.shape, getattr(torch, each.dtype.name), order).empty(device) for each in results]
            return tensors if gives_list else tensors[0]

        return _register(schema, run, fake)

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
        for (kind, parameter), argument in zip(_parameters[operator], arguments, strict=True):
            convertible = any(each.requires_grad and each.numel() == 1 for each in _tensors([argument]))
            if convertible and "Tensor" not in kind:
                raise TypeError(f"{name}: {parameter} has no derivative; give a number, or detach() it")
        if any(forward_ad.unpack_dual(each).tangent is not None for each in tensors):
            raise NotImplementedError(f"{name}: xkern has no forward-mode derivatives; use backward() or grad()")
        try:
            result = operator(*arguments)
        except RuntimeError:
            _explain(name, _parameters[operator], arguments)
            raise
    if not result.is_floating_point() and torch.is_grad_enabled() and any(each.requires_grad for each in tensors):
        raise TypeError(
            f"{name}: an input requires grad, but a result of {result.dtype} has no derivative; "
            "use a float type, or detach() the input"
        )
    return result


def _explain(name: str, parameters: Sequence[Any], arguments: Sequence[Any]) -> None:
    """Raises a clear error if an argument does not fit the schema, which torch reports in its own terms."""
    with named(name):
        for (kind, parameter), argument in zip(parameters, arguments, strict=True):
            if argument is None and "?" in kind:
                continue
            for item in argument if "[]" in kind and isinstance(argument, list) else [argument]:
                try:
                    _check(parameter, kind, item)
                except (TypeError, ValueError) as error:
                    raise error from None


def _check(name: str, kind: str, given: Any) -> None:
    if "Tensor" in kind:
        if not isinstance(given, Tensor):
            raise TypeError(f"{name} must be a torch tensor, got {options.shown(given)}")
    elif "str" in kind:
        if not isinstance(given, str):
            raise TypeError(f"{name} must be a string, got {options.shown(given)}")
    elif "bool" in kind:
        options.flag(name, given)
    elif not isinstance(given, torch.dtype):
        number = options.integer(name, given) if "int" in kind.lower() else options.real(name, given, finite=False)
        if isinstance(given, int) and not -(2**63) <= number < 2**63:
            raise ValueError(f"{name} must fit in 64 bits for torch, got {options.shown(given)}")


def is_sequence(given: Any) -> bool:
    return isinstance(given, (tuple, list, range)) or (isinstance(given, np.ndarray) and given.ndim == 1)


def as_list(given: Any, count: int = 1) -> list[Any]:
    """A sequence's items, or one item `count` times."""
    return list(given) if is_sequence(given) else [given] * count


def needs_autocast(x: Any) -> bool:
    """Whether autocast is on for this argument's device, and would convert its type."""
    eligible = isinstance(x, Tensor) and x.is_floating_point() and x.dtype != torch.float64
    return eligible and x.device.type in ("cpu", "cuda") and torch.is_autocast_enabled(x.device.type)
