"""Users' own formulas, differentiable to any order."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import torch
from torch import Tensor
from torch.compiler import is_dynamo_compiling

from xkern.core import checks, dtypes
from xkern.core.dtypes import DType
from xkern.formulas.expression import Expression, Term, step, trace
from xkern.formulas.promotion import Rules
from xkern.ops.formula import broadcast_shapes
from xkern.ops.fuse import Fused
from xkern.ops.fuse import fuse as fuse_for_arrays
from xkern.ops.fused_primitives import Fuse, FuseMean, FuseSum, Options, stepped, summed_axes
from xkern.ops.primitive import Numbers
from xkern.plans.sums import without
from xkern.torch import captures, sums
from xkern.torch.elemwise_op import as_operand, is_number
from xkern.torch.operators import Arrays, Fields, Kept, Results, Tensors, alias
from xkern.torch.public import result_type, traceable

Dims: TypeAlias = int | Sequence[int] | None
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
        return sums.Evaluation(*_stepped(options, _kinds(options, arrays)), (*result[0].shape,))


def _kinds(options: Options, arrays: Arrays) -> tuple[_Kind, ...]:
    arrays = captures.with_numbers(options, arrays, False)
    return tuple([(x.dtype, not x.ndim) if isinstance(x, Tensor) else type(x) for x in arrays])


class _FuseSum(_Fuse):
    """Its derivatives are those of the formula, whose sums have all the axes. A mean's takes the count last."""

    released = f"{_Fuse.released}, int[]? axis=None, bool keepdims=False"

    def __init__(self, primitive: type[FuseSum], name: str) -> None:
        super().__init__(primitive, name)
        self._divides = primitive.divides

    def _with_order(self, arrays: Arrays, numbers: Numbers) -> Numbers:
        return numbers

    def _as_formula(
        self, options: Options, arrays: Arrays, numbers: Numbers
    ) -> tuple[sums.Evaluation, Arrays, tuple[int, ...]]:
        """Returns the terms, their arguments, and the shape of their sums."""
        shape = broadcast_shapes((), [(*each.shape,) for each in arrays if isinstance(each, Tensor)])
        axes = summed_axes("dim", numbers[0], len(shape))
        expression, work = _stepped(options, _kinds(options, arrays))
        if self._divides:
            expression, arrays = _divided(expression, work), [*arrays, math.prod([shape[axis] for axis in axes])]
        return sums.Evaluation(expression, work, shape), arrays, without(shape, axes)

    def keep(self, options: Options, arrays: Arrays, numbers: Numbers, result: Results, wanted: Sequence[bool]) -> Kept:
        evaluation, arguments, summed = self._as_formula(options, arrays, numbers)
        saved, note = self.kept_for(evaluation, arguments, result, wanted)
        return saved, (note, summed if result[0].ndim else ())

    def gradients(self, note: Numbers, saved: Sequence[Tensor], wanted: Sequence[bool], grads: Tensors) -> Tensors:
        own, summed = note
        grads = [x if x is None or x.ndim == len(summed) else x.reshape(summed) for x in grads]
        return super().gradients(own, saved, wanted, grads)[: len(wanted) - 1]

    def tangent(
        self, options: Options, arrays: Arrays, numbers: Numbers, result: Results, tangents: Tensors
    ) -> Results:
        evaluation, arguments, summed = self._as_formula(options, arrays, numbers)
        found = sums.tangents_of(evaluation, arguments, tangents, result, [summed] * len(result))
        return [x if x is None else x.reshape(like.shape) for x, like in zip(found, result, strict=True)]

    def batching_rule(
        self, count: int, batched: Sequence[bool], options: Options, arrays: Arrays, numbers: Numbers
    ) -> Results:
        rank = max(x.ndim - is_batched for x, is_batched in zip(arrays, batched, strict=True) if isinstance(x, Tensor))
        axes = tuple([1 + axis for axis in summed_axes("dim", numbers[0], rank)])
        return super().batching_rule(count, batched, options, arrays, (axes, False))


@functools.lru_cache(maxsize=256)
def _divided(expression: Expression, work: DType) -> Expression:
    def terms(*given: Term) -> tuple[Term, ...]:
        return tuple([step("div", work.name, each, given[-1]) for each in expression(*given[:-1])])

    return trace(terms, [*expression.names, "count"])


@functools.lru_cache(maxsize=256)
def _stepped(options: Options, kinds: tuple[_Kind, ...]) -> tuple[Expression, DType]:
    """Returns the formula with its types, and the type of its gradients' sums. An integer's size plays no part."""
    types = tuple([_NUMBERS.get(x, float) if isinstance(x, type) else dtypes.parse("dtype", x[0]) for x in kinds])
    no_axes = sum([1 << position for position, x in enumerate(kinds) if not isinstance(x, type) and x[1]])
    rules = Rules(dtypes.BY_NAME[options.default_float], options.no_axes | no_axes)
    expression, results = stepped(options, types, rules)
    return expression, dtypes.arithmetic(*[x for x in types if not isinstance(x, type)], *results)


_fuse, _sum, _mean = _Fuse(Fuse), _FuseSum(FuseSum, "fuse_sum"), _FuseSum(FuseMean, "fuse_mean")

# Models that were traced with version 0.1 hold this.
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
    is_mean: bool, dim: Dims, keepdim: bool, formula: str, is_tuple: bool, out_dtype: torch.dtype | None, *given: object
) -> Results:
    # As in torch, an empty list of dimensions stands for all.
    dims = None if dim is None else tuple(dim) or None if checks.is_sequence(dim) else (dim,)  # type: ignore[arg-type]
    return _run(_mean if is_mean else _sum, formula, is_tuple, out_dtype, given, (dims, keepdim))


def _spelled_call(fused: Fused, arguments: tuple[object, ...], out_dtype: object) -> tuple[Any, ...]:
    """Returns what `evaluate` takes."""
    dtype = None if out_dtype is None else result_type("fuse", out_dtype, ())
    if is_dynamo_compiling():
        formula, is_tuple, held = captures.compiled(fused, len(arguments))
        return formula, is_tuple, dtype, *arguments, *held
    expression, numbers, _, _ = fused.traced(len(arguments))
    return expression.text, expression.is_tuple, dtype, *arguments, *numbers


def _call(fused: Fused, *arguments: object, out_dtype: object = None) -> Results:
    """Models that were pickled with version 0.1 hold this."""
    return TorchFused(fused)(*arguments, out_dtype=out_dtype)


class TorchFused:
    """What `xkern.torch.fuse` gives. It takes tensors and numbers."""

    def __init__(self, fused: Fused) -> None:
        self.fused = fused

    def __call__(self, *arguments: object, out_dtype: object = None) -> Results:
        """Returns the result, or a tuple of them."""
        return evaluate(*_spelled_call(self.fused, arguments, out_dtype))

    def sum(self, *arguments: object, dim: Dims = None, keepdim: bool = False, out_dtype: object = None) -> Results:
        """Returns the sum of the result along some dimensions or all, or a tuple of sums."""
        return reduce(False, dim, keepdim, *_spelled_call(self.fused, arguments, out_dtype))

    def mean(self, *arguments: object, dim: Dims = None, keepdim: bool = False, out_dtype: object = None) -> Results:
        """Does what `sum` does, and divides by the number of terms."""
        return reduce(True, dim, keepdim, *_spelled_call(self.fused, arguments, out_dtype))


def fuse(function: Callable[..., object]) -> TorchFused:
    """`xkern.fuse` for tensors, with derivatives of any order. `function` may be fused already."""
    return function if isinstance(function, TorchFused) else TorchFused(fuse_for_arrays(function))
