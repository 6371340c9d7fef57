"""Users' own formulas, differentiable to any order."""

import functools
from collections.abc import Callable
from typing import TypeAlias

import torch
from torch import Tensor
from torch.compiler import is_dynamo_compiling

from xkern.core import dtypes
from xkern.core.dtypes import DType
from xkern.formulas.expression import Expression
from xkern.formulas.promotion import Rules
from xkern.ops.fuse import Fuse, Fused, Options, stepped
from xkern.ops.fuse import fuse as fuse_for_arrays
from xkern.ops.primitive import Numbers
from xkern.torch import captures, sums
from xkern.torch.elemwise_op import as_operand, is_number
from xkern.torch.operators import Arrays, Fields, Results, alias
from xkern.torch.public import result_type, traceable

_Kind: TypeAlias = tuple[torch.dtype, bool] | type  # a tensor's dtype and whether it has no axes, or a number's type
_NUMBERS: dict[type, type] = {bool: bool, int: int, torch.SymInt: int}


class _Fuse(sums.FormulaOperator[Options]):
    released = (
        "str formula, Tensor[] tensors, Scalar[]? numbers, int[] numbers_at, ScalarType? out_dtype, str fixed='', "
        "str default_float='float32', int no_axes=0"
    )
    omitted = ("order", "outs")
    gives_list = True

    def to_fields(self, fields: Fields, arrays: Arrays) -> Fields:
        return {**fields, **sums.spelled_arguments(arrays)}

    def from_fields(self, fields: Fields) -> tuple[Fields, Arrays]:
        return fields, sums.read_arguments(fields)

    def is_constant(self, options: Options, result: Tensor) -> bool:
        return result.dtype == torch.bool or options.out_dtype is None and not result.is_floating_point()

    def evaluation(self, options: Options, arrays: Arrays, numbers: Numbers, result: list[Tensor]) -> sums.Evaluation:
        arrays = captures.with_numbers(options, arrays, False)
        kinds: list[_Kind] = [(x.dtype, not x.ndim) if isinstance(x, Tensor) else type(x) for x in arrays]
        return sums.Evaluation(*_stepped(options, tuple(kinds)), (*result[0].shape,))


@functools.lru_cache(maxsize=256)
def _stepped(options: Options, kinds: tuple[_Kind, ...]) -> tuple[Expression, DType]:
    """Returns the formula with its types, and the type of its gradients' sums. An integer's size plays no part."""
    types = tuple([_NUMBERS.get(x, float) if isinstance(x, type) else dtypes.parse("dtype", x[0]) for x in kinds])
    no_axes = sum([1 << position for position, x in enumerate(kinds) if not isinstance(x, type) and x[1]])
    rules = Rules(dtypes.BY_NAME[options.default_float], options.no_axes | no_axes)
    expression, results = stepped(options, types, rules)
    return expression, dtypes.arithmetic(*[x for x in types if not isinstance(x, type)], *results)


_fuse = _Fuse(Fuse)

# Models that were traced with version 0.1 hold this.
alias(
    "traced_fuse(str formula, Tensor[] tensors, str numbers, int[] numbers_at, ScalarType? out_dtype) -> Tensor[]",
    lambda formula, tensors, numbers, numbers_at, out_dtype: _fuse.overload(
        formula, tensors, None, numbers_at, out_dtype, numbers
    ),
)


def _with_plain_numbers(arguments: tuple[object, ...]) -> tuple[object, ...]:
    has_tensor = False
    for each in arguments:
        if isinstance(each, Tensor):
            has_tensor = True
        elif not is_number(each):
            raise TypeError(f"fuse: each argument must be a torch tensor or a number, got {type(each).__name__}")
    if not has_tensor:
        raise TypeError("fuse: at least one argument must be a torch tensor, got only numbers")
    return tuple([as_operand("fuse", "numbers", each) for each in arguments])


@traceable
def evaluate(formula: str, is_tuple: bool, out_dtype: torch.dtype | None, *arguments: object) -> Results:
    for each in arguments:
        if not isinstance(each, Tensor):
            arguments = _with_plain_numbers(arguments)
            break
    if out_dtype is not None and not out_dtype.is_floating_point and torch.is_grad_enabled():
        if any([isinstance(each, Tensor) and each.requires_grad for each in arguments]):
            raise TypeError(f"fuse: an input requires grad, but a result of {out_dtype} has no derivative; detach() it")
    results = _fuse(Options(formula, out_dtype, sums.default_float()), arguments)
    return tuple(results) if is_tuple else results[0]


def _call(fused: Fused, *arguments: object, out_dtype: object = None) -> Results:
    dtype = None if out_dtype is None else result_type("fuse", out_dtype, ())
    if is_dynamo_compiling():
        formula, is_tuple, held = captures.compiled(fused, len(arguments))
        return evaluate(formula, is_tuple, dtype, *arguments, *held)
    expression, numbers, _, _ = fused.traced(len(arguments))
    return evaluate(expression.text, expression.is_tuple, dtype, *arguments, *numbers)


def fuse(function: Callable[..., object]) -> Callable[..., Results]:
    """`xkern.fuse` for tensors, with derivatives of any order. `function` may be fused already.

    What it gives takes tensors and numbers, and `out_dtype=`.
    """
    return functools.partial(_call, fuse_for_arrays(function))
