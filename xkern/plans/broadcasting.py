"""The arguments of an elementwise call: arrays that broadcast together, and numbers."""

import math
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from xkern.core import conversion, dtypes, options
from xkern.core.arrays import NUMPY
from xkern.core.dtypes import is_float
from xkern.core.view import View
from xkern.formulas import expression
from xkern.formulas.convert import stored
from xkern.formulas.typed import ArgumentType, Typed, check_range, typed
from xkern.plans.backend import Operation
from xkern.plans.description import Description, Fetch, Reader, Result, any_strides
from xkern.plans.operations import Elementwise

NUMBERS = (bool, int, float)
_INT64, _UINT64 = range(-(2**63), 2**63), range(2**64)


def number_type(number: Any) -> type:
    return np.uint64 if type(number) is int and number not in _INT64 and number in _UINT64 else type(number)


def is_huge(given: Any) -> bool:
    return type(given) is int and given not in _INT64 and given not in _UINT64


def broadcast_shapes(names: Sequence[str], shapes: Sequence[tuple[int, ...]]) -> tuple[int, ...]:
    result = shapes[0]
    for position, shape in enumerate(shapes):
        if shape and shape != result:
            lengths = [*shape[: max(len(shape) - len(result), 0)], *result]
            for axis, length in enumerate(shape, len(lengths) - len(shape)):
                if length != 1 and lengths[axis] != length:
                    if lengths[axis] != 1:
                        raise _mismatch(names, shapes, position, axis - len(lengths))
                    lengths[axis] = length
            result = tuple(lengths)
    return result


def _mismatch(names: Sequence[str], shapes: Sequence[tuple[int, ...]], second: int, axis: int) -> ValueError:
    first = next(i for i, shape in enumerate(shapes) if len(shape) >= -axis and shape[axis] != 1)
    return ValueError(
        f"{names[first]} and {names[second]} must broadcast, with each axis equal or 1, "
        f"got shapes {shapes[first]} and {shapes[second]}"
    )


def common_order(operands: Iterable[View], shape: tuple[int, ...]) -> tuple[int, ...] | None:
    """A result follows the operands that span it, if they agree. Otherwise its last axis is the fastest."""
    views = [view.broadcast_to(shape) for view in operands]
    orders = {view.order() for view in views if view.unbroadcast().shape == shape}
    return orders.pop() if len(orders) == 1 else None


class Arguments:
    """Like a Python number, a NumPy scalar has no place and goes with arrays on any device. It does have a dtype."""

    def __init__(self, read: Reader, names: Sequence[str], given: Sequence[Any]) -> None:
        self.names, self.given = names, given
        self.views = {
            i: NUMPY.view(name, each) if isinstance(each, np.generic) else read(name, each)
            for i, (name, each) in enumerate(zip(names, given, strict=True))
            if type(each) not in NUMBERS
        }
        conversion.check_labels({names[i]: given[i] for i in self.views})
        self.types: tuple[ArgumentType, ...] = tuple(
            [self.views[i].dtype if i in self.views else number_type(each) for i, each in enumerate(given)]
        )
        self.shape = broadcast_shapes(
            names, [self.views[i].shape if i in self.views else () for i in range(len(given))]
        )

    def bound(self, formula: Typed, positions: Sequence[int], shape: tuple[int, ...]) -> tuple[Typed, list[View]]:
        """A view of each input of a formula that takes the arguments at `positions`. Its numbers are checked."""
        names, given = [self.names[i] for i in positions], [self.given[i] for i in positions]
        for i, dtype in formula.ranges:
            check_range(names[i], given[i], dtype)
        huge = {i: each for i, each in enumerate(given) if is_huge(each) and formula.types[i] is int}
        if huge:  # they are only compared, with an outcome that is known already
            huge = _within_floats(huge)

            def with_literals(*terms: Any) -> Any:
                return tuple(formula.expression(*[huge.get(i, x) for i, x in enumerate(terms)], beside=terms[0]))

            formula = typed(expression.trace(with_literals, names), formula.types, formula.work, formula.results)
        views = [
            self.views[position]
            if position in self.views
            else _number(names[i], 0 if i in huge else given[i], formula.graph.inputs[i])
            for i, position in enumerate(positions)
        ]
        return formula, [view.broadcast_to(shape) for view in views]

    def evaluation(self, formula: Typed, order: tuple[int, ...] | None = None) -> Description:
        """Of a formula that takes all the arguments. New results have their axes in `order`, if one is given."""
        formula, views = self.bound(formula, range(len(self.given)), self.shape)

        def operations(fetch: Fetch, *outs: View) -> Iterator[Operation]:
            yield Elementwise(formula.graph, as_stored(outs), fetched(fetch, views))

        order = order or common_order(views, self.shape)
        results = [Result(self.shape, dtype, order, any_strides, in_place=True) for dtype in formula.results]
        return Description(tuple(results), operations)


def _within_floats(numbers: dict[int, int]) -> dict[int, int]:
    """Integers that are too large for a literal become the largest ones that are not, in the same order."""
    limit = 2**expression.MOST_LITERAL_BITS
    far = sorted({abs(each) for each in numbers.values() if abs(each) >= limit})
    near = {sign * each: sign * (limit - len(far) + rank) for rank, each in enumerate(far) for sign in (1, -1)}
    return {i: near.get(each, each) for i, each in numbers.items()}


def as_stored(views: Iterable[View]) -> tuple[View, ...]:
    return tuple([view.retype(stored(view.dtype)) for view in views])


def fetched(fetch: Fetch, views: Iterable[View]) -> tuple[View, ...]:
    return as_stored(fetch(view, fits=any_strides) for view in views)


def _number(name: str, number: float, dtype: dtypes.DType) -> View:
    if not is_float(dtype):
        return NUMPY.view(name, np.array(number, dtype))
    exact = options.real(name, number, finite=False)
    if isinstance(number, int) and math.isinf(exact):
        raise ValueError(f"{name} must be within the range of float64, got {options.shown(number)}")
    return NUMPY.view(name, dtypes.rounded(exact, dtype))
