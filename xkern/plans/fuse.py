"""Users' formulas, and their gradients."""

import functools
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from xkern.core import dtypes
from xkern.core.dtypes import DType, is_float
from xkern.core.view import View
from xkern.formulas import typed as typing
from xkern.formulas.expression import Expression, parse
from xkern.formulas.typed import ArgumentType, Typed, typed
from xkern.plans import sums
from xkern.plans.backend import Operation
from xkern.plans.broadcasting import Arguments, as_stored, common_order, fetched, is_huge
from xkern.plans.description import Description, Fetch, Reader, Result, any_strides
from xkern.plans.operations import Elementwise, fill

Shape = tuple[int, ...]


def working_type(expression: Expression, types: Sequence[ArgumentType], out_dtype: DType | None) -> DType:
    dtype = typing.data_type(expression, types)
    return dtype if not is_float(dtype) else dtypes.arithmetic(dtype, dtype if out_dtype is None else out_dtype)


def resolve(formula: str, out_dtype: Any, *types: ArgumentType) -> Typed:
    """`formula` is an expression's text."""
    expression, wanted = parse(formula), None if out_dtype is None else dtypes.parse("out_dtype", out_dtype)
    if wanted is None:
        results = typing.result_types(expression, types, typing.data_type(expression, types))
    else:
        results = (wanted,) * len(expression.results)
    return typed(expression, types, working_type(expression, types, wanted), results)


def _types(arguments: Arguments, work: DType) -> list[ArgumentType]:
    """In a formula of floats, an integer of more than 64 bits is a float."""
    return [
        float if is_float(work) and is_huge(x) else t for x, t in zip(arguments.given, arguments.types, strict=True)
    ]


def describe(
    read: Reader, formula: str, arguments: tuple[Any, ...], out_dtype: Any, order: tuple[int, ...] | None = None
) -> Description:
    expression = parse(formula)
    given = Arguments(read, expression.names, arguments)
    types = _types(given, typing.data_type(expression, given.types))
    return given.evaluation(resolve(formula, out_dtype, *types), order)


def resolve_whole(formula: str, work: DType, results: tuple[DType, ...], *types: ArgumentType) -> Typed:
    """That of `describe_sums`, when nothing is summed."""
    return typed(parse(formula), types, work, results)


@functools.lru_cache(maxsize=256)
def part(expression: Expression, results: tuple[int, ...], integers: tuple[int, ...]) -> tuple[Expression, Shape]:
    """The expression of some results, and the positions of the arguments that it needs, or else of the last.

    `integers` are those that decide the type of its bitwise operators, and which it keeps if it has any.
    """
    chosen = Expression(expression.nodes, [expression.results[each] for each in results], True)
    positions = chosen.used or (len(chosen.names) - 1,)
    if integers and typing.has_bitwise(chosen.taking(positions)):
        positions = tuple(sorted({*positions, *integers}))
    return chosen.taking(positions), positions


def integer_positions(types: Sequence[ArgumentType]) -> tuple[int, ...]:
    return tuple([i for i, each in enumerate(types) if isinstance(each, np.dtype) and each.kind in "iu"])


class Derivative(NamedTuple):
    """A formula of floats over `shape`, whose `results` are summed to `shapes`, which broadcast to it."""

    formula: str
    work: DType
    results: tuple[DType, ...]
    shape: Shape
    shapes: tuple[Shape, ...]


def describe_sums(
    read: Reader, derivative: Derivative, arguments: tuple[Any, ...], order: tuple[int, ...] | None = None
) -> Description:
    """Results that begin their sums with the same axes share a pass, and those that are not summed share the first."""
    formula, work, results, shape, shapes = derivative
    expression = parse(formula)
    given = Arguments(read, expression.names, arguments)
    types, padded = _types(given, work), [(1,) * (len(shape) - len(each)) + each for each in shapes]

    def one_pass(fetch: Fetch, whole: list[int], summed: list[int], targets: list[View]) -> Iterator[Operation]:
        chosen, positions = part(expression, (*whole, *summed), integer_positions(types))
        gives = (*[results[i] for i in whole], *[work] * len(summed))
        found, views = given.bound(typed(chosen, tuple([types[i] for i in positions]), work, gives), positions, shape)
        outs, inputs = as_stored(targets[i] for i in whole), fetched(fetch, views)
        if summed:
            yield from sums.evaluate_and_sum(found.graph, outs, tuple([targets[i] for i in summed]), inputs)
        else:
            yield Elementwise(found.graph, outs, inputs)

    def operations(fetch: Fetch, *outs: View) -> Iterator[Operation]:
        if 0 in shape:
            yield from map(fill, outs)
            return
        passes: dict[Shape, list[int]] = {}
        for i, each in enumerate(padded):
            passes.setdefault(sums.first_axes(shape, each), []).append(i)
        whole, targets = passes.pop((), []), [out.broadcast_to(each) for out, each in zip(outs, padded, strict=True)]
        for number, summed in enumerate(passes.values() or [[]]):
            yield from one_pass(fetch, [] if number else whole, summed, targets)

    order = order or common_order(given.views.values(), shape)
    described = [
        Result(each, dtype, order if each == shape else None, any_strides)
        for each, dtype in zip(shapes, results, strict=True)
    ]
    return Description(tuple(described), operations)
