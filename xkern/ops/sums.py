"""The derivatives of a formula: formulas again, whose results are summed over the axes that were broadcast."""

import functools
from collections.abc import Hashable, Iterator, Sequence
from typing import NamedTuple

from xkern.core.arrays import Order
from xkern.core.dtypes import DType, float32
from xkern.core.view import View
from xkern.formulas.expression import Expression, parse
from xkern.formulas.promotion import Rules, with_types
from xkern.formulas.typed import Typed, typed
from xkern.ops.formula import Formula, argument_types, as_stored
from xkern.ops.primitive import HostRun, Inputs, Numbers, Outs, Result, Shape, Types
from xkern.plans import sums
from xkern.plans.backend import Fetch, Operation
from xkern.plans.operations import Elementwise, fill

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


class SumNumbers(NamedTuple):
    shape: Shape  # over which the formula is evaluated
    shapes: tuple[Shape, ...]  # to which its results are summed. They broadcast to that
    order: Order = None  # of the axes of a result that is not summed, if the caller has promised one


class Sums(Formula[Options]):
    name = "fuse.backward"
    options_type = Options
    numbers_type = SumNumbers
    in_place = takes_chunks = False

    def __init__(self, options: Options, types: Types) -> None:
        self._options, self._expression, self._types = (
            options,
            parse(options.formula),
            argument_types(types, huge=float),
        )
        super().__init__(self._expression.names, types, *self._pass(range(len(options.results)), ()))

    def _pass(self, whole: Sequence[int], summed: Sequence[int]) -> tuple[Typed, Shape]:
        """Returns the formula of these results, and the positions of its inputs."""
        _, work, results = self._options
        expression, positions = part(self._expression, (*whole, *summed))
        gives = (*[results[i] for i in whole], *[work] * len(summed))
        types = tuple([self._types[i] for i in positions])
        return typed(with_types(expression, types, _RULES, gives, work).expression, types, gives), positions

    def measure(self, inputs: Inputs, numbers: Numbers) -> tuple[Sequence[Result], Hashable]:
        shape, shapes, order = numbers
        self._check_numbers(inputs)
        if order is None and not self._is_contiguous:
            order = self._common_order(inputs, shape)
        pairs = zip(shapes, self._options.results, strict=True)
        return [(each, dtype, order if each == shape else None) for each, dtype in pairs], shape

    def on_host(self, outs: Outs, shape: Hashable) -> HostRun | None:
        return super().on_host(outs, shape) if all([out.shape == shape for out in outs]) else None

    def operations(self, fetch: Fetch, outs: Sequence[View], inputs: Inputs, shape: Hashable) -> Iterator[Operation]:
        """Results that begin their sums with the same axes share a pass, and those that are not summed the first."""
        assert isinstance(shape, tuple)
        if 0 in shape:
            yield from map(fill, outs)
            return
        targets = [out.broadcast_to((1,) * (len(shape) - out.ndim) + out.shape) for out in outs]
        passes: dict[Shape, list[int]] = {}
        for i, target in enumerate(targets):
            passes.setdefault(sums.first_axes(shape, target.shape), []).append(i)
        whole = passes.pop((), [])
        for summed in passes.values() or [[]]:
            graph, views = self._bound(*self._pass(whole, summed), inputs, shape)
            written, whole = as_stored([targets[i] for i in whole]), []
            if summed:
                yield from sums.evaluate_and_sum(graph, written, tuple([targets[i] for i in summed]), views)
            else:
                yield Elementwise(graph, written, views)

    @classmethod
    def names(cls, options: Options, arrays: Sequence[object]) -> Sequence[str]:
        return parse(options.formula).names
