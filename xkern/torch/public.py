"""What the public functions share. torch.compile traces all of it, so it stays within plain Python."""

import functools
from collections.abc import Sequence
from typing import Any, cast

import torch
from torch import Tensor
from torch.compiler import is_dynamo_compiling
from torch.overrides import handle_torch_function, has_torch_function

from xkern.core import checks, dtypes
from xkern.core.errors import named
from xkern.ops.primitive import Numbers, OptionsT, Record
from xkern.ops.replay import replayed
from xkern.plans.post import PostOps
from xkern.rules.operators import Arrays, Results
from xkern.torch.internals import Function, constant_result, is_autocast_on
from xkern.torch.operators import TorchOperator

_SCALARS = frozenset([str, bool, int, float, type(None), torch.dtype, PostOps])
_PLAIN = _SCALARS | {Tensor, torch.nn.Parameter}
_MOST_SIGNATURES = 1024

# The operators, options and types that a schema has taken, and that cannot change before the backward pass.
_accepted: set[tuple[object, ...]] = set()


def call(operator: TorchOperator[OptionsT], options: OptionsT, arrays: Arrays, numbers: Numbers = ()) -> Results:
    """Runs an operator on a user's arguments, and sees to it that no gradient is silently lost."""
    if not is_dynamo_compiling():
        types = [*map(type, arrays)]
        for each in numbers:
            types += map(type, each) if isinstance(each, tuple) else [type(each)]
        try:
            is_accepted = (key := (operator, options, *map(type, options), *types)) in _accepted
        except (TypeError, ValueError):  # an option is unhashable, as a list is
            is_accepted = False
        if not is_accepted:
            arguments = operator.checked(options, arrays, numbers)
            if _is_plain(options, types[: len(arrays)], types[len(arrays) :]):
                if len(_accepted) >= _MOST_SIGNATURES:
                    _accepted.clear()
                _accepted.add(key)
            else:  # such as a tensor of one element, which torch's own functions take for a number
                options, arrays, numbers = operator.decode(arguments)
    result = operator(options, arrays, numbers)
    if isinstance(result, Tensor) and not result.is_floating_point() and torch.is_grad_enabled():
        if any([isinstance(each, Tensor) and each.requires_grad for each in arrays]):
            raise TypeError(
                f"{operator.name}: an input requires grad, but a result of {result.dtype} has no derivative; "
                "use a float type, or detach() the input"
            )
    return result


def _is_plain(options: Record, array_types: Sequence[type], number_types: Sequence[type]) -> bool:
    entries = [entry for each in options for entry in (each if type(each) is tuple else [each])]
    return _PLAIN.issuperset(array_types) and _SCALARS.issuperset([*map(type, entries), *number_types])


def traceable(function: Function) -> Function:
    """Honours `__torch_function__`, as torch's functions do. So `fx.symbolic_trace` records one call.

    The function is also `replayed`.
    """

    @replayed
    @functools.wraps(function)
    def public(*arguments: object, **keywords: object) -> object:
        if not is_dynamo_compiling():
            given = (*arguments, *keywords.values())
            for each in given:
                if type(each) is tuple or type(each) is list:
                    given = (*given, *each)
            if has_torch_function(given):
                return handle_torch_function(public, given, *arguments, **keywords)
        return function(*arguments, **keywords)

    return cast(Function, public)


@constant_result
def _named_type(function: str, given: object) -> torch.dtype:
    with named(function):
        return getattr(torch, dtypes.parse("out_dtype", given).name)


def result_type(function: str, out_dtype: object, post_ops: Sequence[object]) -> torch.dtype | None:
    """Returns `out_dtype` as torch's, once it is sure that nothing else is done to the result."""
    if post_ops:
        raise ValueError(f"{function}: post_ops have no derivative; apply them with torch, or use xkern.{function}")
    return out_dtype if out_dtype is None or isinstance(out_dtype, torch.dtype) else _named_type(function, out_dtype)


def as_tuple(given: Any, count: int = 1) -> tuple[Any, ...]:
    """Returns a sequence's items, or one item `count` times."""
    return tuple(given) if checks.is_sequence(given) else (given,) * count


def needs_autocast(x: object) -> bool:
    """Tells whether autocast is on for this argument's device, and would convert its type."""
    if not (is_autocast_on() and isinstance(x, Tensor) and x.is_floating_point() and x.dtype != torch.float64):
        return False
    return x.device.type in ("cpu", "cuda") and torch.is_autocast_enabled(x.device.type)


def require_floats(function: str, **tensors: object) -> None:
    for name, tensor in tensors.items():
        if not isinstance(tensor, Tensor):
            raise TypeError(f"{function}: {name} must be a torch tensor, got {type(tensor).__name__}")
        if not tensor.is_floating_point():
            raise TypeError(f"{function}: {name} must hold floats, got {tensor.dtype}")
