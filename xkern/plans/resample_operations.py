"""What the back ends are told about a resampling. A gradient is the same plan on transposed tables.

Every sum is a chain: its first product is rounded, each further one is added by an FMA, and no terms give +0.
An output is a chain over its D and H taps (D slowest, each weighing the rounded product of the two weights) of chains
over its W taps, or with `rows_first` a chain over its W taps of chains over its D and H taps.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from xkern.core.dtypes import DType
from xkern.core.layouts import Axes, Layout
from xkern.core.view import View
from xkern.formulas.graph import Graph
from xkern.plans.resample_tables import Geometry


class Array(NamedTuple):
    """An array's type, and its canonical shape and strides. An axis of length 1 has stride 0."""

    dtype: DType
    shape: Axes
    strides: Axes

    @staticmethod
    def of(view: View, layout: Layout) -> Array:
        canonical = layout.canonical(view.broadcast_to(view.shape))
        return Array(view.dtype, Axes(*canonical.shape), Axes(*canonical.strides))


class Step(NamedTuple):
    """A post-op: a formula of (v, alpha, beta, *operands). Its operands are broadcast to the result."""

    formula: Graph
    alpha: float
    beta: float
    operands: tuple[Array, ...]


class Plan(NamedTuple):
    """Both arrays have packed rows. A back end may leave anything in the result's padding lanes."""

    source: Array
    target: Array
    channels: int
    copies: bool  # every table picks, and bits are moved with no arithmetic; both types are then unsigned
    steps: tuple[Step, ...]

    @property
    def operands(self) -> tuple[Array, ...]:
        return tuple([operand for step in self.steps for operand in step.operands])

    def with_batch_in_blocks(self) -> Plan:
        """With N and the blocks as one axis, if every array allows it, so that more planes are handled together."""
        arrays = (self.source, self.target, *self.operands)
        if self.source.shape.lane != self.target.shape.lane or self.source.shape.n == 1:
            return self
        blocks = self.source.shape.block
        if blocks > 1 and any(each.strides.n != blocks * each.strides.block for each in arrays):
            return self

        def merged(array: Array) -> Array:
            shape, strides = array.shape, array.strides
            step = strides.block if blocks > 1 else strides.n
            return Array(array.dtype, shape._replace(n=1, block=shape.n * blocks), strides._replace(n=0, block=step))

        steps = tuple(step._replace(operands=tuple(map(merged, step.operands))) for step in self.steps)
        channels = self.source.shape.n * blocks * self.source.shape.lane
        return Plan(merged(self.source), merged(self.target), channels, self.copies, steps)


class Resize(NamedTuple):
    geometry: Geometry
    plan: Plan
    src: View
    out: View
    operands: Sequence[View | np.ndarray]  # the memory of the plan's, where a NumPy array is a constant
