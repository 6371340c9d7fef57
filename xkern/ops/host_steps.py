"""A formula on the host as a few calls of the CPU's drivers, for sums and for work that is done only once."""

import functools
import math
from collections.abc import Callable, Sequence

import numpy as np

from xkern.core.dtypes import DType
from xkern.core.view import Slot
from xkern.cpu.elemwise import driver, lookup, sum_driver
from xkern.cpu.runtime.bound_driver import BoundDriver
from xkern.formulas.graph import Graph
from xkern.formulas.hoisting import Uniform, hoisted, in_stages
from xkern.ops.driver_calls import DriverCalls, Step
from xkern.ops.formula import LEAST_SPARED
from xkern.ops.primitive import Shape
from xkern.plans.sums import Finish, first_axes, identity, without

_BYTES = np.arange(lookup.ENTRIES, dtype=np.uint8)


class HostSteps:
    """Gathers the steps of a `DriverCalls`, and names arrays by the numbers of its slots."""

    def __init__(self, outs: int, shapes: Sequence[Shape], kinds: Sequence[type | None]) -> None:
        """`kinds` has int or float for each input that comes as one of Python's."""
        self._shapes, self._kinds = [*[()] * outs, *shapes], dict(enumerate(kinds, outs))
        self._makers: list[Callable[[], np.ndarray]] = []
        self._steps: list[Step] = []

    def calls(self) -> DriverCalls:
        return DriverCalls(*self._steps, makers=self._makers)

    def _step(self, bound: BoundDriver, arrays: Sequence[int], *others: object) -> None:
        self._steps.append((bound, ([*map(Slot, arrays)], *others)))

    def _own(self, shape: Shape, make: Callable[[], np.ndarray]) -> int:
        self._makers.append(make)
        self._shapes.append(shape)
        return len(self._shapes) - 1

    def _temporary(self, shape: Shape, dtype: DType) -> int:
        return self._own(shape, functools.partial(np.empty, shape, dtype))

    def _uniform(self, slots: Sequence[int]) -> Uniform:
        return tuple([(i, self._kinds.get(slot)) for i, slot in enumerate(slots) if not self._shapes[slot]])

    def _add(self, graph: Graph, outs: Sequence[int], inputs: Sequence[int]) -> None:
        self._step(driver.bind(graph, self._uniform(inputs)), [*outs, *inputs])

    def _hoist(self, graph: Graph, inputs: Sequence[int], shape: Shape) -> tuple[Graph, Sequence[int]]:
        """Adds the steps that broadcast inputs take by themselves. Returns the rest, with its inputs."""
        slots, numbers = [*inputs], [*dict(self._uniform(inputs))]
        *stages, last = in_stages(graph, shape, [self._shapes[i] for i in inputs], numbers, LEAST_SPARED)
        for once, positions, small in stages:
            results = [self._temporary(small, dtype) for dtype in once.results]
            self._add(once, results, [slots[i] for i in positions])
            slots += results
        return last.graph, [slots[i] for i in last.positions]

    def evaluate(self, graph: Graph, outs: Sequence[int], inputs: Sequence[int], shape: Shape) -> None:
        numbers = tuple(dict(self._uniform(inputs)))
        arrays, (dtype, *others) = [i for i in range(len(inputs)) if i not in numbers], graph.results
        if len(arrays) == 1 and graph.inputs[arrays[0]].itemsize == 1 and not others:
            if (hoisted(graph, numbers).rest.work - lookup.work(dtype)) * math.prod(shape) >= LEAST_SPARED:
                table, levels = self._temporary(_BYTES.shape, dtype), self._own(_BYTES.shape, lambda: _BYTES)
                self._add(graph, [table], [slot if i in numbers else levels for i, slot in enumerate(inputs)])
                self._step(driver.bind_lookup(dtype.itemsize), [*outs, inputs[arrays[0]], table])
                return
        graph, inputs = self._hoist(graph, inputs, shape)
        self._add(graph, outs, inputs)

    def evaluate_and_sum(
        self,
        graph: Graph,
        outs: Sequence[int],
        targets: Sequence[tuple[int, Shape, Finish]],
        inputs: Sequence[int],
        shape: Shape,
        count: int,
    ) -> None:
        """Does what `plans.sums.evaluate_and_sum` does. A target has its slot and its shape, with all the axes."""
        axes, work = first_axes(shape, targets[0][1]), graph.results[-1]
        summed, (graph, inputs) = without(shape, axes), self._hoist(graph, inputs, shape)
        partials = [slot if own == summed else self._temporary(summed, work) for slot, own, _ in targets]
        finishes = tuple([finish if own == summed else Finish(work, work) for _, own, finish in targets])
        bound = sum_driver.bind(graph, self._uniform(inputs), finishes)
        self._step(bound, [*outs, *partials, *inputs], [*shape], axes[0], axes[-1], count)
        for partial, target in zip(partials, targets, strict=True):
            if partial != target[0]:
                self.evaluate_and_sum(identity(work), (), [target], [partial], summed, count)
