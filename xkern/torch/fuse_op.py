"""Users' own formulas, differentiable to any order."""

import functools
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


def _quickly(
    formula: str, tensors: Any, numbers: Any, numbers_at: Any, out_dtype: Any, fixed: str
) -> list[Tensor] | None:
    arguments = sums.interleave(tensors, sums.unpacked(numbers, fixed), numbers_at)
    result = on_contiguous(plans.resolve, (formula, out_dtype), arguments)
    return None if result is None else [result]


@define_call(
    "fuse(str formula, Tensor[] tensors, Scalar[]? numbers, int[] numbers_at, ScalarType? out_dtype, "
    "str fixed='') -> Tensor[]",
    _quickly,
)
def _fuse(formula: str, tensors: Any, numbers: Any, numbers_at: Any, out_dtype: Any, fixed: str) -> Invocation:
    arguments = sums.interleave(tensors, [*map(concrete, sums.unpacked(numbers, fixed))], numbers_at)
    order = sums.promised_order(tensors)
    given = formula, tuple(arguments), out_dtype and str(out_dtype), order
    return Invocation("fuse", plans.describe, given, order, ops.directly)


def _formula(arguments: Sequence[Any], results: list[Tensor]) -> sums.Formula:
    formula, tensors, numbers, numbers_at, _, fixed = arguments
    given = sums.interleave(tensors, sums.unpacked(numbers, fixed), numbers_at)
    slots = [i for i in range(len(given)) if i not in numbers_at]
    return sums.Formula(parse(formula), given, slots, sums.working_type([*tensors, *results]), results[0].shape)


_fuse.differentiate(
    lambda ctx, arguments, results: sums.save(ctx, _formula(arguments, results)),
    sums.gradients,
    lambda arguments, results, tangents: sums.tangents(_formula(arguments, results), results, tangents),
)
_fuse.fold(lambda count, batched, formula, tensors, *others: _fuse(formula, sums.aligned(tensors, batched), *others))

# Models that were traced with version 0.1 hold this.
alias(
    "traced_fuse(str formula, Tensor[] tensors, str numbers, int[] numbers_at, ScalarType? out_dtype) -> Tensor[]",
    lambda formula, tensors, numbers, numbers_at, out_dtype: _fuse(
        formula, tensors, None, numbers_at, out_dtype, numbers
    ),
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
    passed, fixed = sums.packed([plain(each) for each in numbers])
    results = call("fuse", _fuse, formula, tensors, passed, numbers_at, out_dtype, fixed)
    return tuple(results) if is_tuple else results[0]


@torch.compiler.assume_constant_result
def _traced(key: str, count: int) -> tuple[str, bool]:
    """Dynamo runs this and does not look inside. It guards the key, so another formula is compiled anew."""
    expression = ops.BY_KEY[key].expression(count)
    return expression.text, expression.is_tuple


def _call(fused: ops.Fused, *arguments: Any, out_dtype: Any = None) -> Any:
    formula, is_tuple = _traced(fused.key, len(arguments))
    return evaluate(formula, is_tuple, result_type("fuse", out_dtype, ()), *arguments)


def fuse(function: Callable[..., Any]) -> Callable[..., Any]:
    """`xkern.fuse` for tensors, with derivatives of any order. `function` may be fused already.

    What it gives takes tensors and numbers, and `out_dtype=`.
    """
    return functools.partial(_call, ops.fuse(function))
