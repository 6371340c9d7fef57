"""The primitives of elementwise formulas, whose inputs are arrays that broadcast together, and numbers."""

import functools
import math
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple

import numpy as np

from xkern.core import checks, dtypes
from xkern.core.arrays import NUMPY, Order, temporary
from xkern.core.dtypes import DType, is_float
from xkern.core.lru import keep
from xkern.core.view import CPU, Slot, View, as_view
from xkern.formulas import expression
from xkern.formulas.convert import stored
from xkern.formulas.graph import Graph
from xkern.formulas.hoisting import MOST_OPERANDS, Uniform, hoisted, in_stages
from xkern.formulas.promotion import ArgumentType, Rules
from xkern.formulas.typed import Typed, enforce, enforce_computed, typed
from xkern.ops import backends
from xkern.ops.binding import HugeInt, LargeInt, UnsignedInt, number_type
from xkern.ops.driver_calls import INPUTS, OUT, DriverCalls
from xkern.ops.primitive import HostRun, Inputs, Numbers, OptionsT, Outs, Primitive, Result, Shape, Types
from xkern.plans.backend import Fetch, Operation
from xkern.plans.operations import Elementwise, copy, fill

if TYPE_CHECKING:
    from xkern.cpu.runtime.bound_driver import BoundDriver
    from xkern.ops.host_steps import HostSteps

# In the units of `Graph.work`. Less does not repay one more call of a CPU's driver, or one more launch on a GPU.
LEAST_SPARED, _LEAST_SPARED_ON_GPU = 1 << 20, 1 << 28
_MOST_PLANNED = 32  # sizes whose steps a primitive keeps
_READ_AS: dict[type | None, type] = {int: int, LargeInt: int, float: float}


def broadcast_shapes(names: Sequence[str], shapes: Sequence[Shape]) -> Shape:
    result = shapes[0]
    for position, shape in enumerate(shapes):
        if len(shape) > len(result) or (shape and shape != result[-len(shape) :]):
            lengths = [*shape[: max(len(shape) - len(result), 0)], *result]
            for axis, length in enumerate(shape, len(lengths) - len(shape)):
                if length != 1 and lengths[axis] != length:
                    if lengths[axis] != 1:
                        raise _mismatch(names, shapes, position, axis - len(lengths))
                    lengths[axis] = length
            result = tuple(lengths)
    return result


def _mismatch(names: Sequence[str], shapes: Sequence[Shape], second: int, axis: int) -> ValueError:
    first = next(i for i, shape in enumerate(shapes) if len(shape) >= -axis and shape[axis] != 1)
    return ValueError(
        f"{names[first]} and {names[second]} must broadcast, with each axis equal or 1, "
        f"got shapes {shapes[first]} and {shapes[second]}"
    )


def scalar_type(kind: type, huge: type = np.int64) -> ArgumentType:
    """Returns a `number_type` as formulas take it. An integer of more than 64 bits counts as `huge`."""
    if issubclass(kind, np.generic):
        return dtypes.CANONICAL[np.dtype(kind)]
    return {LargeInt: np.int64, UnsignedInt: np.uint64, HugeInt: huge}.get(kind, kind)


def argument_types(types: Types, huge: type = np.int64) -> tuple[ArgumentType, ...]:
    found: dict[int, ArgumentType] = {position: each.dtype for position, each in types.arrays.items()}
    found |= {position: scalar_type(kind, huge) for position, kind in types.scalars.items()}
    return tuple([found[position] for position in sorted(found)])


def rules_for(default_float: str, no_axes: int, types: Types) -> Rules:
    """Returns torch's rules if its default dtype is named, and otherwise NumPy's."""
    if not default_float:
        return Rules()
    no_axes |= sum([1 << position for position, each in types.arrays.items() if not each.rank])
    return Rules(dtypes.parse("default_float", default_float, dtypes.FLOATS), no_axes)


class FormulaNumbers(NamedTuple):
    order: Order = None  # of a new result's axes, if the caller has promised one


class Sizes(NamedTuple):
    shape: Shape  # over which a formula is evaluated
    inputs: tuple[Shape, ...]  # their shapes
    results: tuple[Shape, ...] = ()  # to which they are summed. They broadcast to `shape`


class Formula(Primitive[OptionsT, Sizes]):
    """Evaluates a typed formula of the inputs at `positions`. Like a number, a NumPy scalar goes with any device."""

    numbers_type: ClassVar[Callable[..., Any]] = FormulaNumbers
    takes_scalars = takes_chunks = True
    in_place = True

    def __init__(self, names: Sequence[str], types: Types, formula: Typed, positions: Sequence[int] | None = None):
        self._names, self._formula, self._arrays = names, formula, list(types.arrays)
        self._positions = range(len(names)) if positions is None else positions
        self._is_contiguous = all(each.is_contiguous for each in types.arrays.values())
        self.leader = min(types.arrays, default=0)
        self._checks = formula.checks
        self._huge = [i for i, kind in types.scalars.items() if kind is HugeInt]
        self.measures_alike = not self._checks and not self._huge
        # A driver reads Python's floats and its integers of 64 bits. Any other number is handed to it as an array.
        self._kinds = [_READ_AS.get(types.scalars.get(i)) for i in range(len(names))]
        self._wrapped = [(i, at) for i, at in enumerate(self._positions) if at in types.scalars and not self._kinds[at]]
        self._has_axes = [i in types.arrays and types.arrays[i].rank > 0 for i in range(len(names))]
        self._may_look_up = any(each.dtype.itemsize == 1 for each in types.arrays.values())
        self._run_plainly: HostRun | None = None
        self._planned: dict[Sizes, HostRun] = {}

    def measure(self, inputs: Inputs, numbers: Numbers) -> tuple[Sequence[Result], Sizes]:
        shapes = self._shapes(inputs)
        shape = broadcast_shapes(self._names, shapes)
        order = numbers[0] if numbers else None
        if order is None and not self._is_contiguous:
            order = self._common_order(inputs, shape)
        return [(shape, dtype, order) for dtype in self._formula.results], Sizes(shape, shapes)

    def _shapes(self, inputs: Inputs) -> tuple[Shape, ...]:
        """Checks the numbers, and returns the shapes of all the inputs."""
        if self._checks or self._huge:
            self._check_numbers(inputs)
        return tuple([x.shape if has_axes else () for x, has_axes in zip(inputs, self._has_axes)])  # noqa: B905

    def _check_numbers(self, inputs: Inputs) -> None:
        for check in self._checks:
            if check.node >= len(self._positions):
                integers = [inputs[i] if type(inputs[i]) in (int, bool) else None for i in self._positions]
                enforce_computed(check, self._formula.expression, tuple(integers))
            elif not check.low <= inputs[position := self._positions[check.node]] <= check.high:
                enforce(check, self._names[position], inputs[position])
        for i, position in enumerate(self._positions):
            if position in self._huge and self._formula.types[i] is float:
                _number(self._names[position], inputs[position], dtypes.float64)

    def _common_order(self, inputs: Inputs, shape: Shape) -> Order:
        """A result follows the arrays that span it, if they agree. Otherwise its last axis is the fastest."""
        views = [as_view(inputs[position]).broadcast_to(shape) for position in self._arrays]
        orders = {view.order() for view in views if view.unbroadcast().shape == shape}
        return orders.pop() if len(orders) == 1 else None

    def may_replay(self, sizes: Sizes) -> bool:
        """A formula's checks read only its scalars."""
        return True

    def on_host(self, outs: Outs, sizes: Sizes) -> HostRun | None:
        if self._huge:
            return None
        if self._takes_steps(sizes):
            if (planned := self._planned.get(sizes)) is None:
                steps = _host_steps()(len(outs), sizes.inputs, self._kinds)
                if self._in_steps(steps, len(outs), sizes):
                    planned = keep(self._planned, sizes, self._with_wrapped_numbers(steps.calls()), _MOST_PLANNED)
            return planned
        if self._run_plainly is None:
            uniform = tuple([(i, self._kinds[at]) for i, at in enumerate(self._positions) if not self._has_axes[at]])
            slots = [*map(Slot, range(len(outs))), *[Slot(len(outs) + i) for i in self._positions]]
            run = DriverCalls((_driver(self._formula.graph, uniform), (slots,)))
            self._run_plainly = self._with_wrapped_numbers(run)
        return self._run_plainly

    def _takes_steps(self, sizes: Sizes) -> bool:
        """Tells whether a call on the host may be more than one call of the plain driver."""
        is_large = self._formula.graph.work * math.prod(sizes.shape) >= LEAST_SPARED
        return is_large and (self._may_look_up or len({*sizes.inputs, ()}) > 2)

    def _in_steps(self, steps: "HostSteps", outs: int, sizes: Sizes) -> bool:
        """Adds the steps of a call with so many results, or returns False if drivers cannot serve it."""
        steps.evaluate(self._formula.graph, range(outs), [outs + i for i in self._positions], sizes.shape)
        return True

    def _with_wrapped_numbers(self, run: HostRun) -> HostRun:
        wrapped = [(position, self._formula.graph.inputs[i]) for i, position in self._wrapped]

        def wrapping(outs: Outs, inputs: Inputs) -> bool:
            inputs = inputs.copy()
            for position, dtype in wrapped:
                inputs[position] = _number("", inputs[position], dtype)
            return run(outs, inputs)

        return wrapping if wrapped else run

    def operations(self, fetch: Fetch, outs: Sequence[View], inputs: Inputs, sizes: Sizes) -> Iterator[Operation]:
        graph, views = yield from self._bound(self._formula, self._positions, inputs, sizes.shape)
        yield Elementwise(graph, as_stored(outs), views)

    def _bound(
        self, formula: Typed, positions: Sequence[int], inputs: Inputs, shape: Shape
    ) -> Generator[Operation, None, tuple[Graph, tuple[View, ...]]]:
        """Yields what is done only once of a formula of the inputs at `positions`.

        Returns the rest as it is to run, and a view in `shape` of each of its inputs.
        """
        names, given = [self._names[i] for i in positions], [inputs[i] for i in positions]
        huge = {i: x for i, x in enumerate(given) if number_type(x) is HugeInt and formula.types[i] is not float}
        if huge:  # they are only compared, with an outcome that is known already
            huge = _within_floats(huge)

            def with_literals(*terms: expression.Term) -> tuple[expression.Term, ...]:
                return tuple(formula.expression(*[huge.get(i, x) for i, x in enumerate(terms)], beside=terms[0]))

            formula = typed(expression.trace(with_literals, names), formula.types, formula.results)
        views = [
            each if isinstance(each, View) else _number(names[i], 0 if i in huge else each, formula.graph.inputs[i])
            for i, each in enumerate(given)
        ]
        graph, numbers = formula.graph, tuple([i for i, each in enumerate(given) if not isinstance(each, View)])
        place = max(view.place for view in views)
        if place != CPU:
            graph, views = _without_float64_numbers(graph, numbers, views)
        views = [view.unbroadcast() for view in as_stored(views)]
        numbers = tuple([i for i, view in enumerate(views) if view.place == CPU and view.size == 1])
        least = LEAST_SPARED if place == CPU else _LEAST_SPARED_ON_GPU
        *stages, last = in_stages(graph, shape, [view.shape for view in views], numbers, least)
        for once, read, small in stages:
            results = tuple([temporary(small, dtype, place) for dtype in once.results])
            yield Elementwise(once, results, tuple([views[i].broadcast_to(small) for i in read]))
            views += results
        return last.graph, tuple([views[i].broadcast_to(shape) for i in last.positions])

    def can_write(self, out: View, order: Order, sizes: Sizes) -> bool:
        return True

    def follows(self, shapes: Sequence[Shape], result: Shape) -> list[dict[int, int]]:
        return [{axis: len(result) - len(shape) + axis for axis in range(len(shape))} for shape in shapes]


@functools.cache
def _host_steps() -> "type[HostSteps]":
    with backends.importing:
        from xkern.ops.host_steps import HostSteps

    return HostSteps


def _driver(graph: Graph, numbers: Uniform) -> "BoundDriver":
    with backends.importing:
        from xkern.cpu.elemwise.driver import bind

    return bind(graph, numbers)


@functools.cache
def zeroing(dtype: DType) -> DriverCalls:
    """Returns the `HostRun` of a call whose one result is 0."""
    zero = np.zeros((), dtype)
    return DriverCalls((_driver(fill(as_view(zero)).formula, ((0, None),)), ([OUT, zero],)))


@functools.cache
def copying(dtype: DType) -> DriverCalls:
    """Returns the `HostRun` of a call whose one result is its first input."""
    element = as_view(np.zeros((), dtype))
    return DriverCalls((_driver(copy(element, element).formula, ()), ([OUT, INPUTS[0]],)))


def _without_float64_numbers(graph: Graph, numbers: tuple[int, ...], views: list[View]) -> tuple[Graph, list[View]]:
    """Does a GPU's float64 steps between numbers on the host. Each thread would be slow at them, with other bits."""
    once, rest = hoisted(graph, numbers)
    has_room = len(rest.inputs) + len(rest.outputs) <= MOST_OPERANDS
    if once is None or not has_room or all(node.dtype != dtypes.float64 for node in once.nodes):
        return graph, views
    results = [NUMPY.view("", np.empty((), dtype)) for dtype in once.results]
    _driver(once, ()).run(([*results, *[views[i] for i in numbers]],), is_checked=True)
    return rest, [*views, *results]


def _within_floats(numbers: dict[int, int]) -> dict[int, int]:
    """Turns integers that are too large for a literal into the largest ones that are not, in the same order."""
    limit = 2**expression.MOST_LITERAL_BITS
    far = sorted({abs(each) for each in numbers.values() if abs(each) >= limit})
    near = {sign * each: sign * (limit - len(far) + rank) for rank, each in enumerate(far) for sign in (1, -1)}
    return {i: near.get(each, each) for i, each in numbers.items()}


def as_stored(views: Iterable[View]) -> tuple[View, ...]:
    """Returns the views with bytes for bools, as kernels take them."""
    return tuple([view.retype(stored(view.dtype)) if view.dtype == dtypes.bool_ else view for view in views])


def _number(name: str, number: float | np.generic, dtype: DType) -> View:
    """Returns a number as a constant array of no axes, in the type in which the formula takes it."""
    if isinstance(number, np.generic):
        return NUMPY.view(name, np.asarray(number))
    if not is_float(dtype):
        return NUMPY.view(name, np.array(number, dtype))
    exact = checks.real(name, number, finite=False)
    if isinstance(number, int) and math.isinf(exact):
        raise ValueError(f"{name} must be within the range of float64, got {checks.shown(number)}")
    return NUMPY.view(name, dtypes.rounded(exact, dtype))
