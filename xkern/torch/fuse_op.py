"""Users' own formulas, differentiable to any order."""

import functools
import json
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from xkern.formulas.expression import parse
from xkern.ops import fuse as ops
from xkern.plans import fuse as plans
from xkern.torch import sums
from xkern.torch.elemwise_op import concrete, is_number, on_contiguous, plain
from xkern.torch.operators import alias
from xkern.torch.registry import Invocation, call, define_call, result_type, traceable


def _quickly(formula: str, tensors: Any, numbers: Any, numbers_at: Any, out_dtype: Any) -> list[Tensor] | None:
    result = on_contiguous(plans.resolve, (formula, out_dtype), sums.interleave(tensors, numbers, numbers_at))
    return None if result is None else [result]


@define_call(
    "fuse(str formula, Tensor[] tensors, Scalar[] numbers, int[] numbers_at, ScalarType? out_dtype) -> Tensor[]",
    _quickly,
)
def _fuse(formula: str, tensors: list[Tensor], numbers: list[Any], numbers_at: list[int], out_dtype: Any) -> Invocation:
    arguments, order = sums.interleave(tensors, [*map(concrete, numbers)], numbers_at), sums.promised_order(tensors)
    given = formula, tuple(arguments), out_dtype and str(out_dtype), order
    return Invocation("fuse", plans.describe, given, order, ops.directly)


def _formula(arguments: Sequence[Any], results: list[Tensor]) -> sums.Formula:
    formula, tensors, numbers, numbers_at, _ = arguments
    given = sums.interleave(tensors, numbers, numbers_at)
    slots = [i for i in range(len(given)) if i not in numbers_at]
    return sums.Formula(parse(formula), given, slots, sums.working_type([*tensors, *results]), results[0].shape)


_fuse.differentiate(
    lambda ctx, arguments, results: sums.save(ctx, _formula(arguments, results)),
    sums.gradients,
    lambda arguments, results, tangents: sums.tangents(_formula(arguments, results), results, tangents),
)
_fuse.fold(lambda count, batched, formula, tensors, *others: _fuse(formula, sums.aligned(tensors, batched), *others))


# `jit.trace` cannot record a list of scalars, so it is given them as JSON.
_traced = alias(
    "traced_fuse(str formula, Tensor[] tensors, str numbers, int[] numbers_at, ScalarType? out_dtype) -> Tensor[]",
    lambda formula, tensors, numbers, *others: _fuse(formula, tensors, json.loads(numbers), *others),
)


@traceable
def evaluate(formula: str, is_tuple: bool, out_dtype: torch.dtype | None, *arguments: Any) -> Any:
    for each in arguments:
        if not isinstance(each, Tensor) and not is_number(each):
            raise TypeError(f"fuse: each argument must be a torch tensor or a number, got {type(each).__name__}")
    tensors, numbers, numbers_at = sums.separate(arguments)
    if not tensors:
        raise TypeError("fuse: at least one argument must be a torch tensor, got only numbers")
    is_integer = out_dtype is not None and not out_dtype.is_floating_point
    if is_integer and torch.is_grad_enabled() and any([each.requires_grad for each in tensors]):
        raise TypeError(f"fuse: an input requires grad, but a result of {out_dtype} has no derivative; detach() it")
    numbers = [plain(each) for each in numbers]
    if torch.jit.is_tracing():
        results = _traced(formula, tensors, json.dumps(numbers), numbers_at, out_dtype)
    else:
        results = call("fuse", _fuse, formula, tensors, numbers, numbers_at, out_dtype)
    return tuple(results) if is_tuple else results[0]


@torch.compiler.assume_constant_result
def _trace(fused: ops.Fused, count: int) -> None:
    fused.expression(count)


def _call(fused: ops.Fused, *arguments: Any, out_dtype: Any = None) -> Any:
    # Dynamo runs `_trace` and does not look inside. It does guard the text, so another formula is compiled anew.
    _trace(fused, len(arguments))
    expression = fused.expressions[len(arguments)]
    return evaluate(expression.text, expression.is_tuple, result_type("fuse", out_dtype, ()), *arguments)


def fuse(function: Callable[..., Any]) -> Callable[..., Any]:
    """`xkern.fuse` for tensors, with derivatives of any order. `function` may be fused already.

    What it gives takes tensors and numbers, and `out_dtype=`.
    """
    return functools.partial(_call, ops.fuse(function))
