"""Formulas whose results are summed. A formula's derivatives are such, over the axes that were broadcast."""

import abc
import functools
import math
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from xkern.core.arrays import Order
from xkern.core.dtypes import DType, float32
from xkern.core.view import View, view_of_numpy
from xkern.formulas.expression import Expression, parse
from xkern.formulas.promotion import Rules, with_types
from xkern.formulas.typed import Typed, typed
from xkern.ops.formula import Formula, Sizes, argument_types, as_stored, broadcast_shapes
from xkern.ops.primitive import Inputs, Numbers, OptionsT, Result, Shape, Types
from xkern.plans import sums
from xkern.plans.backend import Fetch, Operation
from xkern.plans.operations import Elementwise
from xkern.plans.sums import Finish

if TYPE_CHECKING:
    from xkern.ops.host_steps import HostSteps

# A gradient's steps have their types, but for those that join others. These rules keep such a step in the working type.
_RULES = Rules(float32)


@functools.lru_cache(maxsize=256)
def part(expression: Expression, results: tuple[int, ...]) -> tuple[Expression, Shape]:
    """Returns the expression of some results, and the positions of the arguments that it needs, or else of the last."""
    chosen = Expression(expression.nodes, [expression.results[each] for each in results], True)
    positions = chosen.used or (len(chosen.names) - 1,)
    return chosen.taking(positions), positions


class Options(NamedTuple):
    formula: str  # an expression's text
    work: DType
    results: tuple[DType, ...]
    has_out: bool = False


class SumNumbers(NamedTuple):
    shape: Shape  # over which the formula is evaluated
    shapes: tuple[Shape, ...]  # to which its results are summed. They broadcast to that
    order: Order = None  # of the axes of a result that is not summed, if the caller has promised one


class Summing(Formula[OptionsT]):
    """A formula whose results are each summed to a shape of their own.

    Results that begin their sums with the same axes and in the same type share a pass. Those that are not summed
    join the first.
    """

    in_place = takes_chunks = False
    gives_whole = True  # a result that has only one term in each sum needs no finish

    def __init__(self, expression: Expression, types: Types, finishes: Sequence[Finish], has_out: bool) -> None:
        """`has_out` tells that the user has given the results' memory."""
        self._expression, self._finishes, self._has_out = expression, finishes, has_out
        self._passes: dict[tuple[Shape, Shape], tuple[Typed, Shape]] = {}
        everything = tuple(range(len(finishes)))
        whole, summed = (everything, ()) if self.gives_whole else ((), everything)
        super().__init__(expression.names, types, *self._pass(whole, summed))

    @abc.abstractmethod
    def _typed(self, expression: Expression, positions: Shape, results: tuple[DType, ...]) -> Typed:
        """Types a part of the expression, which takes the inputs at `positions`."""

    def _pass(self, whole: Shape, summed: Shape) -> tuple[Typed, Shape]:
        """Returns the formula of these results, and the positions of its inputs."""
        if (whole, summed) not in self._passes:
            expression, positions = part(self._expression, (*whole, *summed))
            results = (*[self._finishes[i].result for i in whole], *[self._finishes[i].work for i in summed])
            self._passes[whole, summed] = self._typed(expression, positions, results), positions
        return self._passes[whole, summed]

    def _plan(self, sizes: Sizes) -> tuple[list[Shape], int, list[tuple[Shape, Shape]]]:
        """Returns the results' shapes with all the axes, the terms of the first's sums, and each pass's results."""
        shapes = [(1,) * (len(sizes.shape) - len(each)) + each for each in sizes.results]
        whole: list[int] = []
        groups: dict[tuple[Shape, DType], list[int]] = {}
        for i, (shape, finish) in enumerate(zip(shapes, self._finishes, strict=True)):
            key = sums.first_axes(sizes.shape, shape), finish.work
            (whole if self.gives_whole and shape == sizes.shape else groups.setdefault(key, [])).append(i)
        passes = [(() if k else tuple(whole), tuple(summed)) for k, summed in enumerate(groups.values() or [[]])]
        return shapes, math.prod(sizes.shape) // math.prod(shapes[0]), passes

    def _takes_steps(self, sizes: Sizes) -> bool:
        return (
            not self.gives_whole or sizes.results != (sizes.shape,) * len(sizes.results) or super()._takes_steps(sizes)
        )

    def _in_steps(self, steps: "HostSteps", outs: int, sizes: Sizes) -> bool:
        if 0 in sizes.shape:
            return False
        shapes, count, passes = self._plan(sizes)
        if not passes[0][1]:
            return super()._in_steps(steps, outs, sizes)
        # A step is checked only against its own arrays, and one of the user's might overlap those of another.
        if (self._has_out and outs > 1) or sizes.shape == shapes[passes[0][1][0]]:
            return False
        for whole, summed in passes:
            formula, positions = self._pass(whole, summed)
            targets, inputs = [(i, shapes[i], self._finishes[i]) for i in summed], [outs + i for i in positions]
            steps.evaluate_and_sum(formula.graph, whole, targets, inputs, sizes.shape, count)
        return True

    def operations(self, fetch: Fetch, outs: Sequence[View], inputs: Inputs, sizes: Sizes) -> Iterator[Operation]:
        outs = as_stored(outs)
        if 0 in sizes.shape:
            for out, finish in zip(outs, self._finishes, strict=True):
                yield sums.finished(view_of_numpy(np.zeros((), finish.work)).broadcast_to(out.shape), out, finish, 0)
            return
        shapes, count, passes = self._plan(sizes)
        targets = [*map(_reshaped, outs, shapes)]
        for whole, summed in passes:
            graph, views = yield from self._bound(*self._pass(whole, summed), inputs, sizes.shape)
            written, finishes = tuple([targets[i] for i in whole]), [self._finishes[i] for i in summed]
            if summed:
                yield from sums.evaluate_and_sum(graph, written, [targets[i] for i in summed], views, finishes, count)
            else:
                yield Elementwise(graph, written, views)


def _reshaped(view: View, shape: Shape) -> View:
    """Adds or drops axes of length 1."""
    strides = iter([stride for length, stride in zip(view.shape, view.strides, strict=True) if length > 1])
    return view.restride(shape, [next(strides) if length > 1 else 0 for length in shape])


class Sums(Summing[Options]):
    name = "fuse.backward"
    options_type = Options
    numbers_type = SumNumbers

    def __init__(self, options: Options, types: Types) -> None:
        self._work, self._types = options.work, argument_types(types, huge=float)
        finishes = [Finish(options.work, each) for each in options.results]
        super().__init__(parse(options.formula), types, finishes, options.has_out)

    def _typed(self, expression: Expression, positions: Shape, results: tuple[DType, ...]) -> Typed:
        types = tuple([self._types[i] for i in positions])
        return typed(with_types(expression, types, _RULES, results, self._work).expression, types, results)

    def measure(self, inputs: Inputs, numbers: Numbers) -> tuple[Sequence[Result], Sizes]:
        (shape, shapes, order), given = numbers, self._shapes(inputs)
        if broadcast_shapes(("the result", *self._names, *["a sum"] * len(shapes)), (shape, *given, *shapes)) != shape:
            raise ValueError(f"the arguments and the sums must broadcast to {shape}, got {given} and {shapes}")
        if order is None and not self._is_contiguous:
            order = self._common_order(inputs, shape)
        pairs = zip(shapes, self._finishes, strict=True)
        results = [(each, finish.result, order if each == shape else None) for each, finish in pairs]
        return results, Sizes(shape, given, tuple(shapes))

    @classmethod
    def names(cls, options: Options, arrays: Sequence[object]) -> Sequence[str]:
        return parse(options.formula).names
