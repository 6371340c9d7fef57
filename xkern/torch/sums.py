"""The derivatives of elementwise formulas: formulas again, whose results are summed over the axes that were broadcast.

One operator evaluates those, and its own derivatives are calls of itself, so they exist to any order.
"""

import abc
import functools
import itertools
import json
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from xkern.core import dtypes
from xkern.core.arrays import Order
from xkern.core.dtypes import DType
from xkern.formulas import derivatives
from xkern.formulas.expression import Expression, Number, parse, trace
from xkern.ops.apply import apply
from xkern.ops.primitive import Numbers, OptionsT, Shape
from xkern.ops.sums import Options, Sums, part
from xkern.torch.captures import with_numbers
from xkern.torch.operators import Arrays, Fields, Kept, Results, Tensors, TorchOperator
from xkern.torch.promises import Promise, measured, order_of

_NUMPY_TYPES = {getattr(torch, dtype.name): dtype for dtype in dtypes.ALL}
_FLOAT_NAMES = {each: dtype.name for each, dtype in _NUMPY_TYPES.items() if dtypes.is_float(dtype)}
_IDENTITY = trace(lambda x: x, ["gradient"])


def spelled_arguments(arguments: Arrays) -> Fields:
    """Returns a formula's arguments as the `tensors`, `numbers`, `numbers_at` and `fixed` of a schema.

    A model can be stored with neither an empty list of scalars nor a mixed one, and traced with none. There the numbers
    go into `fixed`, as JSON, which has a null for each symbolic one.
    """
    numbers_at = [i for i, each in enumerate(arguments) if not isinstance(each, Tensor)]
    tensors, numbers, fixed = [x for x in arguments if isinstance(x, Tensor)], [arguments[i] for i in numbers_at], ""
    if numbers and (torch.jit.is_tracing() or torch.compiler.is_exporting()):
        from torch.fx.experimental.symbolic_shapes import has_static_value

        fixed = _spelled(*[each if has_static_value(each) else None for each in numbers])
        numbers = [each for each in numbers if not has_static_value(each)]
    return {"tensors": tensors, "numbers": numbers or None, "numbers_at": numbers_at, "fixed": fixed}


@torch.compiler.assume_constant_result
def _spelled(*numbers: Number | None) -> str:
    return json.dumps(numbers)


def read_arguments(fields: Fields) -> Arrays:
    """Undoes `spelled_arguments`."""
    arguments, numbers = list(fields["tensors"]), fields["numbers"] or ()
    if fields["fixed"]:
        symbolic = iter(numbers)
        numbers = [next(symbolic) if each is None else each for each in json.loads(fields["fixed"])]
    for position, number in zip(fields["numbers_at"], numbers, strict=True):
        arguments.insert(position, number)
    return arguments


def promised_order(arguments: Arrays) -> Order:
    """Returns a result's order: channels-last if the largest tensors are, or else C's. It is None if all lie so."""
    for each in arguments:
        if isinstance(each, Tensor) and not each.is_contiguous():
            break
    else:
        return None
    tensors = [each for each in arguments if isinstance(each, Tensor)]
    rank = max(each.ndim for each in tensors)
    moves = [any(x.ndim >= -axis and x.shape[axis] != 1 for x in tensors) for axis in range(-rank, 0)]
    orders = {order_of(x) for x in tensors if [bool(length != 1) for length in x.shape] == moves}
    return (orders.pop() if len(orders) == 1 else None) or tuple(range(rank))


def _aligned(arguments: Arrays, batched: Sequence[bool], rank: int = 0) -> Arrays:
    """Puts the axis of vmap's samples in front of all the axes that broadcast, which are at least `rank`."""
    pairs = list(zip(arguments, batched, strict=True))
    rank = max(rank, *[x.ndim - is_batched for x, is_batched in pairs if isinstance(x, Tensor)])
    return [x[:, *[None] * (rank + 1 - x.ndim)] if is_batched else x for x, is_batched in pairs]


def working_type(arguments: Arrays) -> DType:
    floats = [each for each in arguments if isinstance(each, Tensor) and each.is_floating_point()]
    return dtypes.arithmetic(*[_NUMPY_TYPES[each.dtype] for each in floats])


def default_float() -> str:
    return _FLOAT_NAMES[torch.get_default_dtype()]


class Evaluation(NamedTuple):
    """A call of a formula, as its derivatives see it."""

    expression: Expression
    work: DType
    shape: tuple[int, ...]  # over which it is evaluated


class _Note(NamedTuple):
    evaluation: Evaluation
    numbers: Arrays  # the arguments, with None for each tensor
    kept: list[int]  # the positions of the saved tensors, unless the result is saved in their place
    reads_result: bool
    promises: dict[int, Promise]  # of the gradients, by position


class FormulaOperator(TorchOperator[OptionsT], abc.ABC):
    """The operator of a `Formula`, whose last number is the order of its results."""

    may_read_result = False  # in place of the arguments, for the gradients

    @abc.abstractmethod
    def evaluation(self, options: OptionsT, arrays: Arrays, numbers: Numbers, result: Results) -> Evaluation: ...

    def _with_order(self, arrays: Arrays, numbers: Numbers) -> Numbers:
        order = promised_order(arrays)
        return () if order is None else (order,)

    def placed(self, arguments: Sequence[object]) -> Sequence[Tensor]:
        options, arrays, _ = self.decode(arguments)
        return [each for each in with_numbers(options, arrays, False) if isinstance(each, Tensor)]

    def run(self, options: OptionsT, arrays: Arrays, numbers: Numbers) -> Results:
        arrays = with_numbers(options, arrays, True)
        result = apply(self.primitive_type, options, arrays, self._with_order(arrays, numbers))
        return result if not self.gives_list else list(result) if type(result) is tuple else [result]

    def predict(self, options: OptionsT, arrays: Arrays, numbers: Numbers) -> list[Promise]:
        arrays = with_numbers(options, arrays, False)
        return measured(self.primitive_type, options, arrays, self._with_order(arrays, numbers))

    def keep(
        self, options: OptionsT, arrays: Arrays, numbers: Numbers, result: Results, wanted: Sequence[bool]
    ) -> Kept:
        return self.kept_for(self.evaluation(options, arrays, numbers, result), arrays, result, wanted)

    def kept_for(self, evaluation: Evaluation, arrays: Arrays, result: Results, wanted: Sequence[bool]) -> Kept:
        """Keeps only what the gradients read."""
        promises = {i: Promise((*x.shape,), x.dtype) for i, x in enumerate(arrays) if wanted[i]}
        reads_result, needed = _needs(evaluation.expression, tuple(promises), self.may_read_result)
        kept = [i for i in needed if isinstance(arrays[i], Tensor)]
        others = [None if isinstance(each, Tensor) else each for each in arrays]
        saved = [result] if reads_result else [arrays[i] for i in kept]
        return saved, _Note(evaluation, others, kept, reads_result, promises)

    def gradients(self, note: _Note, saved: Sequence[Tensor], wanted: Sequence[bool], grads: Tensors) -> Tensors:
        (expression, work, shape), numbers, kept, reads_result, promises = note
        seeded, wrt = tuple([i for i, each in enumerate(grads) if each is not None]), tuple(promises)
        gradient = derivatives.gradient(expression, seeded, wrt, reads_result)
        given = [*numbers, *[grads[i] for i in seeded], *(saved if reads_result else ())]
        for position, tensor in zip(kept, saved, strict=False):
            given[position] = tensor
        # The operands of a sum share one gradient, which may be the very tensor that came in.
        keys = list(zip(gradient.results, promises.values(), strict=True))
        firsts, found = [keys.index(each) for each in keys], {}
        for i, (node, promise) in enumerate(keys):
            own = given[node] if node < len(given) else None
            if isinstance(own, Tensor) and own.shape == promise.shape == shape and own.dtype == promise.dtype:
                found[i] = own
        missing = {i: keys[i][1] for i in firsts if i not in found}
        found |= _evaluate(Evaluation(gradient, work, shape), given, missing)
        return [found[firsts[wrt.index(i)]] if i in promises else None for i in range(len(numbers))]

    def tangent(
        self, options: OptionsT, arrays: Arrays, numbers: Numbers, result: Results, tangents: Tensors
    ) -> Results:
        evaluation, results = self.evaluation(options, arrays, numbers, result), result if self.gives_list else [result]
        found = tangents_of(evaluation, arrays, tangents, results, [(*each.shape,) for each in results])
        return found if self.gives_list else found[0]

    def batching_rule(
        self, count: int, batched: Sequence[bool], options: OptionsT, arrays: Arrays, numbers: Numbers
    ) -> Results:
        """A sample of no axes must go on to promote as one."""
        pairs = enumerate(zip(arrays, batched, strict=True))
        no_axes = sum([1 << i for i, (x, is_batched) in pairs if is_batched and x.ndim == 1])
        options = options._replace(no_axes=options.no_axes | no_axes)  # type: ignore[attr-defined]
        return self(options, _aligned(arrays, batched), numbers)


@functools.lru_cache(maxsize=256)
def _needs(expression: Expression, wrt: tuple[int, ...], may_read_result: bool) -> tuple[bool, tuple[int, ...]]:
    """Returns whether the gradient reads the result, and which arguments. It does if that spares it all of those."""
    count, seeded = len(expression.names), tuple(range(len(expression.results)))

    def arguments(reads_result: bool) -> tuple[int, ...]:
        gradient = derivatives.gradient(expression, seeded, wrt, reads_result)
        return tuple([i for i in part(gradient, tuple(range(len(wrt))))[1] if i < count])

    return (True, ()) if may_read_result and arguments(False) and not arguments(True) else (False, arguments(False))


class _Sums(FormulaOperator[Options]):
    # `types` names the working type, and then each result's. `sizes` has the shape over which the formula is
    # evaluated, and then each result's, with as many axes as `ranks` says.
    released = (
        "str formula, Tensor[] tensors, Scalar[]? numbers, int[] numbers_at, str types, SymInt[] sizes, int[] ranks, "
        "str fixed=''"
    )
    omitted = ("work", "results", "has_out", "shape", "shapes", "order")
    gives_list = True

    def to_fields(self, fields: Fields, arrays: Arrays) -> Fields:
        shapes, types = [fields["shape"], *fields["shapes"]], [fields["work"], *fields["results"]]
        sizes = {"sizes": [n for shape in shapes for n in shape], "ranks": [*map(len, shapes)]}
        return {**fields, **spelled_arguments(arrays), **sizes, "types": " ".join([each.name for each in types])}

    def from_fields(self, fields: Fields) -> tuple[Fields, Arrays]:
        work, *results = [dtypes.BY_NAME[each] for each in fields["types"].split()]
        edges = itertools.pairwise([0, *itertools.accumulate(fields["ranks"])])
        shape, *shapes = [fields["sizes"][start:end] for start, end in edges]
        fields |= {"work": work, "results": tuple(results), "shape": shape, "shapes": shapes}
        return fields, read_arguments(fields)

    def _with_order(self, arrays: Arrays, numbers: Numbers) -> Numbers:
        shape, shapes, order = *numbers[:2], promised_order(arrays)
        return shape, shapes, order if order is None or len(order) == len(shape) else tuple(range(len(shape)))

    def evaluation(self, options: Options, arrays: Arrays, numbers: Numbers, result: Results) -> Evaluation:
        return Evaluation(parse(options.formula), options.work, numbers[0])

    def batching_rule(
        self, count: int, batched: Sequence[bool], options: Options, arrays: Arrays, numbers: Numbers
    ) -> Results:
        rank = len(numbers[0])
        shape, *shapes = [(count, *[1] * (rank - len(each)), *each) for each in (numbers[0], *numbers[1])]
        return self(options, _aligned(arrays, batched, rank), (shape, shapes))


_sums = _Sums(Sums, "sums")


def _evaluate(evaluation: Evaluation, arguments: Arrays, wanted: dict[int, Promise]) -> dict[int, Tensor]:
    """Returns some results, by their positions. The arguments that those do not need may be None."""
    if not wanted:
        return {}
    expression, positions = part(evaluation.expression, tuple(wanted))
    options = Options(expression.text, evaluation.work, tuple([_NUMPY_TYPES[each.dtype] for each in wanted.values()]))
    numbers = evaluation.shape, [each.shape for each in wanted.values()]
    return dict(zip(wanted, _sums(options, [arguments[i] for i in positions], numbers), strict=True))


def tangents_of(
    evaluation: Evaluation, arrays: Arrays, tangents: Tensors, results: Sequence[Tensor], shapes: Sequence[Shape]
) -> list[Tensor | None]:
    """Returns the tangent of each float result, summed to its entry of `shapes`."""
    moving = {position: each for position, each in enumerate(tangents) if each is not None}
    wanted = {i: Promise(shapes[i], each.dtype) for i, each in enumerate(results) if each.is_floating_point()}
    derivative = evaluation._replace(expression=derivatives.tangent(evaluation.expression, tuple(moving)))
    found = _evaluate(derivative, [*arrays, *moving.values()], wanted)
    return [found.get(i) for i in range(len(results))]


def unbroadcast(gradient: Tensor, shape: Sequence[int]) -> Tensor:
    """Returns the gradient of an operand of `shape`, from that of its broadcast."""
    if gradient.shape == shape:
        return gradient
    evaluation = Evaluation(_IDENTITY, working_type([gradient]), (*gradient.shape,))
    return _evaluate(evaluation, [gradient], {0: Promise((*shape,), gradient.dtype)})[0]
