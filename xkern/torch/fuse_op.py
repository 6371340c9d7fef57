"""Users' own formulas, differentiable to any order."""

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import torch
from torch import Tensor
from torch.compiler import is_dynamo_compiling

from xkern.core.arrays import Order
from xkern.ops.fuse import Fused
from xkern.ops.fuse import fuse as fuse_for_arrays
from xkern.ops.fused_primitives import Fuse, FuseMean, FuseSum, Options
from xkern.ops.primitive import Numbers
from xkern.rules import formulas
from xkern.rules.operators import Arrays, Results
from xkern.torch import captures, sums
from xkern.torch.elemwise_op import as_operand, is_number
from xkern.torch.operators import Fields, alias
from xkern.torch.public import as_tuple, result_type, traceable

Dims: TypeAlias = int | Sequence[int] | None


class _Fuse(sums.FormulaOperator[Options], formulas.Fuse):
    released = (
        "str formula, Tensor[] tensors, Scalar[]? numbers, int[] numbers_at, ScalarType? out_dtype, str fixed='', "
        "str default_float='float32', int no_axes=0"
    )
    omitted = ("order", "outs")

    def to_fields(self, fields: Fields, arrays: Arrays) -> Fields:
        return {**fields, **sums.spelled_arguments(arrays)}

    def from_fields(self, fields: Fields) -> tuple[Fields, Arrays]:
        return fields, sums.read_arguments(fields)


class _FuseSum(_Fuse, formulas.FuseSum):
    released = f"{_Fuse.released}, int[]? axis=None, bool keepdims=False"

    def _with_order(self, order: Order, numbers: Numbers) -> Numbers:
        return numbers


_fuse, _sum, _mean = _Fuse(Fuse), _FuseSum(FuseSum, "fuse_sum"), _FuseSum(FuseMean, "fuse_mean")

# Models that `torch.jit.save` stored in format 1 hold this.
alias(
    "traced_fuse(str formula, Tensor[] tensors, str numbers, int[] numbers_at, ScalarType? out_dtype) -> Tensor[]",
    lambda formula, tensors, numbers, numbers_at, out_dtype: _fuse.overload(
        formula, tensors, None, numbers_at, out_dtype, numbers
    ),
)


def _with_plain_numbers(arguments: Arrays) -> tuple[object, ...]:
    has_tensor = False
    for each in arguments:
        if isinstance(each, Tensor):
            has_tensor = True
        elif not is_number(each):
            raise TypeError(f"fuse: each argument must be a torch tensor or a number, got {type(each).__name__}")
    if not has_tensor:
        raise TypeError("fuse: at least one argument must be a torch tensor, got only numbers")
    return tuple([as_operand("fuse", "numbers", each) for each in arguments])


def _run(
    operator: _Fuse, formula: str, is_tuple: bool, out_dtype: torch.dtype | None, arguments: Arrays, numbers: Numbers
) -> Results:
    for each in arguments:
        if not isinstance(each, Tensor):
            arguments = _with_plain_numbers(arguments)
            break
    if out_dtype is not None and not out_dtype.is_floating_point and torch.is_grad_enabled():
        if any([isinstance(each, Tensor) and each.requires_grad for each in arguments]):
            raise TypeError(f"fuse: an input requires grad, but a result of {out_dtype} has no derivative; detach() it")
    results = operator(Options(formula, out_dtype, sums.default_float()), arguments, numbers)
    return tuple(results) if is_tuple else results[0]


@traceable
def evaluate(formula: str, is_tuple: bool, out_dtype: torch.dtype | None, *arguments: object) -> Results:
    return _run(_fuse, formula, is_tuple, out_dtype, arguments, ())


@traceable
def reduce(
    is_mean: bool,
    dims: Dims,
    keepdim: bool,
    formula: str,
    is_tuple: bool,
    out_dtype: torch.dtype | None,
    *given: object,
) -> Results:
    return _run(_mean if is_mean else _sum, formula, is_tuple, out_dtype, given, (dims, keepdim))


def _spelled_call(fused: Fused, arguments: tuple[object, ...], out_dtype: object) -> tuple[Any, ...]:
    """Returns what `evaluate` takes."""
    dtype = None if out_dtype is None else result_type("fuse", out_dtype, ())
    if is_dynamo_compiling():
        formula, is_tuple, held = captures.compiled(fused, len(arguments))
        return formula, is_tuple, dtype, *arguments, *held
    expression, numbers, _, _ = fused.traced(len(arguments))
    return expression.text, expression.is_tuple, dtype, *arguments, *numbers


class TorchFused:
    """What `xkern.torch.fuse` gives. It takes tensors and numbers."""

    def __init__(self, fused: Fused) -> None:
        self.fused = fused

    def __call__(self, *arguments: object, out_dtype: object = None) -> Results:
        """Returns the result, or a tuple of them."""
        return evaluate(*_spelled_call(self.fused, arguments, out_dtype))

    def sum(self, *arguments: object, dim: Dims = None, keepdim: bool = False, out_dtype: object = None) -> Results:
        """Returns the sum of the result along some dimensions or all, or a tuple of sums."""
        return self._reduced(_sum, arguments, dim, keepdim, out_dtype)

    def mean(self, *arguments: object, dim: Dims = None, keepdim: bool = False, out_dtype: object = None) -> Results:
        """Does what `sum` does, and divides by the number of terms."""
        return self._reduced(_mean, arguments, dim, keepdim, out_dtype)

    def _reduced(
        self, operator: _FuseSum, arguments: tuple[object, ...], dim: Dims, keepdim: bool, out_dtype: object
    ) -> Results:
        dims = None if dim is None else as_tuple(dim) or None  # as in torch, an empty list stands for all
        return reduce(operator is _mean, dims, keepdim, *_spelled_call(self.fused, arguments, out_dtype))


def fuse(function: Callable[..., object]) -> TorchFused:
    """`xkern.fuse` for tensors, with derivatives of any order. `function` may be fused already."""
    return function if isinstance(function, TorchFused) else TorchFused(fuse_for_arrays(function))
