"""The derivatives of elementwise formulas: formulas again, whose results are summed over the axes that were broadcast.

One operator evaluates those, and its own derivatives are calls of itself, so they exist to any order.
"""

import functools
import itertools
import json
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from xkern.core import dtypes
from xkern.core.dtypes import DType
from xkern.formulas import derivatives
from xkern.formulas.expression import Expression, Number, parse, trace
from xkern.ops.fuse import evaluate_sums
from xkern.plans.fuse import Derivative, part
from xkern.torch.operators import Operator
from xkern.torch.registry import Promise, order_of

_NUMPY_TYPES = {getattr(torch, dtype.name): dtype for dtype in dtypes.ALL}
_INTEGERS = {each for each, dtype in _NUMPY_TYPES.items() if dtype.kind in "iu"}
_IDENTITY = trace(lambda x: x, ["gradient"])


def separate(arguments: Sequence[Any]) -> tuple[list[Tensor], list[Any], list[int]]:
    """The tensors, the numbers, and the numbers' positions."""
    numbers_at = [i for i, each in enumerate(arguments) if not isinstance(each, Tensor)]
    return [each for each in arguments if isinstance(each, Tensor)], [arguments[i] for i in numbers_at], numbers_at


def packed(numbers: list[Number]) -> tuple[list[Number] | None, str]:
    """Returns a formula's numbers as an operator's `numbers` and `fixed`.

    A model can be stored with neither an empty list of scalars nor a mixed one, and traced with none. There the numbers
    go into `fixed`, as JSON, which has a null for each symbolic one.
    """
    if not numbers or not (torch.jit.is_tracing() or torch.compiler.is_exporting()):
        return numbers or None, ""
    from torch.fx.experimental.symbolic_shapes import has_static_value

    is_fixed = [has_static_value(each) for each in numbers]
    symbolic = [each for each, fixed in zip(numbers, is_fixed, strict=True) if not fixed]
    return symbolic or None, _spelled(*[each if fixed else None for each, fixed in zip(numbers, is_fixed, strict=True)])


@torch.compiler.assume_constant_result
def _spelled(*numbers: Number | None) -> str:
    return json.dumps(numbers)


def unpacked(numbers: list[Number] | None, fixed: str) -> list[Number]:
    """Undoes `packed`."""
    if not fixed:
        return numbers or []
    symbolic = iter(numbers or ())
    return [next(symbolic) if each is None else each for each in json.loads(fixed)]


def interleave(tensors: Sequence[Tensor], numbers: Sequence[Any], numbers_at: Sequence[int]) -> list[Any]:
    arguments = list(tensors)
    for position, number in zip(numbers_at, numbers, strict=True):
        arguments.insert(position, number)
    return arguments


def promised_order(tensors: Sequence[Tensor]) -> tuple[int, ...] | None:
    """Of a result: channels-last if the largest tensors are, and otherwise contiguous. None if all of them are that."""
    if all([each.is_contiguous() for each in tensors]):
        return None
    rank = max(each.ndim for each in tensors)
    moves = [any(x.ndim >= -axis and x.shape[axis] != 1 for x in tensors) for axis in range(-rank, 0)]
    orders = {order_of(x) for x in tensors if [bool(length != 1) for length in x.shape] == moves}
    return (orders.pop() if len(orders) == 1 else None) or tuple(range(rank))


def aligned(tensors: Sequence[Tensor | None], batched: Sequence[bool], rank: int = 0) -> list[Any]:
    """Under vmap: with the axis of the samples in front of all the axes that broadcast, which are at least `rank`."""
    pairs = list(zip(tensors, batched, strict=True))
    rank = max(rank, *[x.ndim - is_batched for x, is_batched in pairs if x is not None])
    return [x[:, *[None] * (rank + 1 - x.ndim)] if x is not None and is_batched else x for x, is_batched in pairs]


class Formula(NamedTuple):
    """A call, as its derivatives see it."""

    expression: Expression
    arguments: Sequence[Any]  # tensors and numbers
    slots: Sequence[int]  # the position among those of each of the operator's slots
    work: DType
    shape: Sequence[int]  # over which it is evaluated

    @property
    def integers(self) -> tuple[int, ...]:
        return tuple([i for i, each in enumerate(self.arguments) if getattr(each, "dtype", None) in _INTEGERS])


def working_type(tensors: Sequence[Tensor]) -> DType:
    return dtypes.arithmetic(*[_NUMPY_TYPES[each.dtype] for each in tensors if each.is_floating_point()])


@functools.lru_cache(maxsize=256)
def _type_names(work: DType, *results: torch.dtype) -> str:
    return " ".join([work.name, *[_NUMPY_TYPES[each].name for each in results]])


def _evaluate(formula: Formula, integers: tuple[int, ...], wanted: dict[int, Promise]) -> dict[int, Tensor]:
    """Some results, by their positions. The arguments that those do not need may be None."""
    if not wanted:
        return {}
    expression, positions = part(formula.expression, tuple(wanted), integers)
    types = _type_names(formula.work, *[each.dtype for each in wanted.values()])
    shapes = [formula.shape, *[each.shape for each in wanted.values()]]
    tensors, numbers, numbers_at = separate([formula.arguments[i] for i in positions])
    passed, fixed = packed(numbers)
    sizes, ranks = [n for each in shapes for n in each], [len(x) for x in shapes]
    found = _sums(expression.text, tensors, passed, numbers_at, types, sizes, ranks, fixed)
    return dict(zip(wanted, found, strict=True))


@functools.lru_cache(maxsize=256)
def _needs(
    expression: Expression, wrt: tuple[int, ...], integers: tuple[int, ...], may_read_result: bool
) -> tuple[bool, tuple[int, ...]]:
    """Whether the gradient reads the result, and which arguments. It does so if that spares it all of those."""
    count, seeded = len(expression.names), tuple(range(len(expression.results)))

    def arguments(reads_result: bool) -> tuple[int, ...]:
        gradient = derivatives.gradient(expression, seeded, wrt, reads_result)
        return tuple([i for i in part(gradient, tuple(range(len(wrt))), integers)[1] if i < count])

    return (True, ()) if may_read_result and arguments(False) and not arguments(True) else (False, arguments(False))


def save(ctx: Any, formula: Formula, result: Tensor | None = None) -> None:
    """Keeps only what the gradients read. The one `result` may be among that, if it is given."""
    expression, arguments, slots = formula[:3]
    ctx.wrt = tuple([position for position, needed in zip(slots, ctx.needs_input_grad, strict=False) if needed])
    ctx.integers, ctx.promises = formula.integers, [Promise(arguments[i].shape, arguments[i].dtype) for i in ctx.wrt]
    ctx.reads_result, needed = _needs(expression, ctx.wrt, ctx.integers, result is not None)
    ctx.kept = [i for i in needed if isinstance(arguments[i], Tensor)]
    ctx.formula = formula._replace(arguments=[None if isinstance(each, Tensor) else each for each in arguments])
    ctx.save_for_backward(*[result] if ctx.reads_result else [arguments[i] for i in ctx.kept])


def gradients(ctx: Any, *grads: Tensor | None) -> list[Tensor | None]:
    formula, saved, promises = ctx.formula, ctx.saved_tensors, ctx.promises
    seeded = tuple([i for i, each in enumerate(grads) if each is not None])
    expression = derivatives.gradient(formula.expression, seeded, ctx.wrt, ctx.reads_result)
    given = [*formula.arguments, *[grads[i] for i in seeded], *saved * ctx.reads_result]
    for position, tensor in zip(ctx.kept, saved, strict=False):
        given[position] = tensor
    # The operands of a sum share one gradient, which may be the very tensor that came in.
    keys = list(zip(expression.results, promises, strict=True))
    firsts, found = [keys.index(each) for each in keys], {}
    for i, (node, (shape, dtype, _)) in enumerate(keys):
        own = given[node] if node < len(given) else None
        if isinstance(own, Tensor) and own.shape == shape == formula.shape and own.dtype == dtype:
            found[i] = own
    wanted = {i: promises[i] for i in firsts if i not in found}
    found |= _evaluate(formula._replace(expression=expression, arguments=given), ctx.integers, wanted)
    return [found[firsts[ctx.wrt.index(each)]] if each in ctx.wrt else None for each in formula.slots]


def tangents(formula: Formula, results: Sequence[Tensor], given: Sequence[Tensor | None]) -> list[Tensor | None]:
    moving = {position: each for position, each in zip(formula.slots, given, strict=True) if each is not None}
    expression = derivatives.tangent(formula.expression, tuple(moving))
    wanted = {i: Promise(each.shape, each.dtype) for i, each in enumerate(results) if each.is_floating_point()}
    derivative = formula._replace(expression=expression, arguments=[*formula.arguments, *moving.values()])
    found = _evaluate(derivative, formula.integers, wanted)
    return [found.get(i) for i in range(len(results))]


def _shapes(sizes: Sequence[int], ranks: Sequence[int]) -> list[tuple[int, ...]]:
    return [tuple(sizes[start:end]) for start, end in itertools.pairwise([0, *itertools.accumulate(ranks)])]


def _order(tensors: Sequence[Tensor], rank: int) -> tuple[int, ...] | None:
    order = promised_order(tensors)
    return order if order is None or len(order) == rank else tuple(range(rank))


@functools.lru_cache(maxsize=256)
def _derivative(formula: str, types: str, sizes: tuple[int, ...], ranks: tuple[int, ...]) -> Derivative:
    (work, *results), (shape, *shapes) = [dtypes.BY_NAME[each] for each in types.split()], _shapes(sizes, ranks)
    return Derivative(formula, work, tuple(results), shape, tuple(shapes))


def _run(
    formula: str, tensors: Any, numbers: Any, numbers_at: Any, types: str, sizes: Any, ranks: Any, fixed: str
) -> list[Tensor]:
    derivative = _derivative(formula, types, tuple(sizes), tuple(ranks))
    given = derivative, tuple(interleave(tensors, unpacked(numbers, fixed), numbers_at)), _order(tensors, ranks[0])
    return list(evaluate_sums("fuse", given, None, None))


def _fake(
    formula: str, tensors: Any, numbers: Any, numbers_at: Any, types: str, sizes: Any, ranks: Any, fixed: str
) -> list[Tensor]:
    shape, *shapes = _shapes(sizes, ranks)
    order, pairs = _order(tensors, len(shape)), zip(shapes, types.split()[1:], strict=True)
    promises = [Promise(each, getattr(torch, name), order if each == shape else None) for each, name in pairs]
    return [each.empty(tensors[0].device) for each in promises]


# `types` names the working type, and then each result's. `sizes` has the shape over which the formula is evaluated,
# and then each result's, with as many axes as `ranks` says.
_sums = Operator(
    "sums(str formula, Tensor[] tensors, Scalar[]? numbers, int[] numbers_at, str types, SymInt[] sizes, int[] ranks,"
    " str fixed='') -> Tensor[]",
    _run,
    _fake,
)


def _formula(
    formula: str, tensors: Any, numbers: Any, numbers_at: Any, types: str, sizes: Any, ranks: Any, fixed: str
) -> Formula:
    arguments, work = interleave(tensors, unpacked(numbers, fixed), numbers_at), dtypes.BY_NAME[types.split()[0]]
    slots = [i for i in range(len(arguments)) if i not in numbers_at]
    return Formula(parse(formula), arguments, slots, work, _shapes(sizes, ranks)[0])


def _fold(count: int, batched: Sequence[bool], formula: str, tensors: Any, *others: Any) -> list[Tensor]:
    *settings, sizes, ranks, fixed = others
    sizes = [n for shape in _shapes(sizes, ranks) for n in (count, *[1] * (ranks[0] - len(shape)), *shape)]
    return _sums(formula, aligned(tensors, batched, ranks[0]), *settings, sizes, [ranks[0] + 1] * len(ranks), fixed)


_sums.differentiate(
    lambda ctx, arguments, results: save(ctx, _formula(*arguments)),
    gradients,
    lambda arguments, results, given: tangents(_formula(*arguments), results, given),
)
_sums.fold(_fold)


def unbroadcast(gradient: Tensor, shape: Sequence[int]) -> Tensor:
    """The gradient of an operand of `shape`, from that of its broadcast."""
    if gradient.shape == shape:
        return gradient
    formula = Formula(_IDENTITY, [gradient], [0], working_type([gradient]), gradient.shape)
    return _evaluate(formula, (), {0: Promise(shape, gradient.dtype)})[0]
