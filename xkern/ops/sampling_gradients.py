"""The two gradients of sampling: for the source, and for the positions."""

import functools
from collections.abc import Hashable, Iterator, Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from xkern.core import checks, dtypes
from xkern.core.arrays import Order, temporary
from xkern.core.checks import shown
from xkern.core.hints import Integers, Reals
from xkern.core.layouts import Layout
from xkern.core.view import View
from xkern.ops import backends
from xkern.ops.driver_calls import INPUTS, OUT, DriverCalls
from xkern.ops.formula import zeroing
from xkern.ops.positions import INDEX
from xkern.ops.primitive import HostRun, Inputs, Numbers, Outs, Result, Shape, Types
from xkern.ops.sampling import (
    Options,
    Sampling,
    SamplingNumbers,
    Sizes,
    fetch_packed,
    has_lines,
    repeated_for,
    source_of,
)
from xkern.plans import spline
from xkern.plans.backend import Fetch, Operation
from xkern.plans.operations import converted, fill, zero_padding
from xkern.plans.remap_fill import FillRule
from xkern.plans.remap_operations import DataGradient, MapGradient, Plan

if TYPE_CHECKING:
    from xkern.cpu.remap.planning import Arrangement
    from xkern.cpu.runtime.bound_driver import BoundDriver

GRAD_OUT = INDEX + 1  # among the inputs of the positions' gradient


class _Gradient(Sampling):
    def __init__(self, options: Options, types: Types, shape: Shape) -> None:
        super().__init__(options, types, shape)
        if self.interpolation == "label":
            raise ValueError("interpolation 'label' has no gradient")
        assert not self.placing.folds_positions
        self._fill_rule = FillRule(dtypes.arithmetic(self.dtype), self.dtype, is_straight=False, has_nan=True)

    def _measured(self, shape: Shape, grad_out: Shape, inputs: Inputs, border_value: object) -> tuple[int, bytes]:
        """Checks the shapes of the source and of `grad_out`. Returns the channels and the fill."""
        sampled = self.sampled
        size = self.positions.output_size(inputs)
        if size is None:
            size = sampled.spatial_size(grad_out) if len(grad_out) == sampled.rank else self.layout.spatial_size(shape)
        images, channels, fill = self._counted(shape, inputs, border_value)
        result = sampled.shape(images, channels, size)
        if 0 in shape:
            self._check_not_empty(shape, result)
        if grad_out != result:
            raise ValueError(f"grad_out must have the result's shape {shown(result)}, got {grad_out}")
        return channels, fill


class SourceNumbers(NamedTuple):
    border_value: Reals
    src_shape: Integers


class SourceGradient(_Gradient):
    inputs = ("grad_out",)
    numbers_type = SourceNumbers
    source_name = "src_shape"

    @classmethod
    def form(cls, inputs: Inputs, numbers: Numbers) -> Hashable:
        return cls.positions_type.form(inputs, numbers), len(checks.integers("src_shape", numbers[1], least=0))

    def __init__(self, options: Options, types: Types) -> None:
        dtypes.require("the dtype of grad_out", types.arrays[0].dtype, dtypes.FLOATS)
        super().__init__(options, types, checks.integers("src_shape", types.first_numbers[1]))

    def measure(self, inputs: Inputs, numbers: Numbers) -> tuple[Sequence[Result], Sizes]:
        shape = checks.integers("src_shape", numbers[1])
        channels, fill = self._measured(shape, inputs[0].shape, inputs, numbers[0])
        arriving = self.sampled.as_stored(inputs[0])
        stored = self.layout if arriving is self.sampled else arriving.with_batch(self.layout.batch is not None)
        return ((shape, self.dtype, stored.result_order),), Sizes(stored, channels, fill)

    def on_host(self, outs: Outs, sizes: Sizes) -> HostRun | None:
        if not self._is_one_step:
            return None
        return self.positions.for_driver(DriverCalls((self._driver(sizes, self.sampled), (OUT, *INPUTS[: INDEX + 1]))))

    def _bind_driver(self, plan: Plan, arrangement: "Arrangement") -> "BoundDriver":
        with backends.importing:
            from xkern.cpu.remap.scatter_driver import bind

        return bind(plan, arrangement, self.dtype, self.positions.entry)

    def operations(self, fetch: Fetch, outs: Sequence[View], inputs: Inputs, sizes: Sizes) -> Iterator[Operation]:
        (out,), grad_out, stored = outs, inputs[0], sizes.stored
        if not grad_out.size:
            yield fill(out)
            return
        arriving, written = self._for_result(stored), stored.canonical(out)
        plan = self._plan(stored.spatial_size(out.shape), arriving.spatial_size(grad_out.shape), sizes)
        positions = yield from self.positions.fetched(fetch, inputs)
        upstream = _fetch_lines(fetch, arriving, grad_out)
        if self.is_prefiltered:
            work = dtypes.arithmetic(self.dtype)
            grad = temporary(spline.coefficient_shape(written.shape, plan.rank, self.border, work), work, out.place)
            upstream = yield from converted(upstream, work)
            yield DataGradient(self._on_coefficients(plan, work), positions, upstream, grad)
            yield from spline.prefilter_gradient(grad, written, plan.rank, self.border)
        else:
            yield DataGradient(plan, positions, upstream, written)
        yield from zero_padding(written, sizes.channels)

    def can_write(self, out: View, order: Order, sizes: Sizes) -> bool:
        return has_lines(sizes.stored, out)


class PositionGradient(_Gradient):
    inputs = ("src", "grad_out")

    def __init__(self, options: Options, types: Types) -> None:
        source, grad_out = types.arrays[0], types.arrays[GRAD_OUT]
        dtypes.require("the dtype of src", source.dtype, dtypes.FLOATS)
        if grad_out.dtype != source.dtype:
            raise TypeError(f"grad_out must have the dtype of src, {source.dtype}, got {grad_out.dtype}")
        super().__init__(options, types, source.shape)
        self._is_one_step &= self.positions.parts == 1

    def measure(self, inputs: Inputs, numbers: Numbers) -> tuple[Sequence[Result], Sizes]:
        channels, fill = self._measured(inputs[0].shape, inputs[GRAD_OUT].shape, inputs, numbers[0])
        sizes = Sizes(self.layout.as_stored(inputs[0]), channels, fill, SamplingNumbers(*numbers).window)
        if self.is_prefiltered:
            sizes = self._cropped_to_footprint(sizes, inputs, self.sampled.spatial_size(inputs[GRAD_OUT].shape))
        return self.positions.gradients(inputs), sizes

    def on_host(self, outs: Outs, sizes: Sizes) -> HostRun | None:
        if sizes.window or not self._is_one_step:
            return None
        if self.picks:
            return zeroing(outs[0].dtype)
        driver, border = self._driver(sizes, self.sampled), np.frombuffer(sizes.fill, self._fill_rule.held)
        src, x, _, _, index, grad_out, *_ = INPUTS
        arguments = OUT, src, grad_out, x, None, None, index, border, None, None
        return self.positions.for_driver(DriverCalls((driver, arguments)))

    def _bind_driver(self, plan: Plan, arrangement: "Arrangement") -> "BoundDriver":
        with backends.importing:
            from xkern.cpu.remap.slopes_driver import bind

        types = self.dtype, self.positions.entry, dtypes.arithmetic(self.positions.dtype)
        return bind(plan, arrangement, types, arrangement.positions)

    def operations(self, fetch: Fetch, outs: Sequence[View], inputs: Inputs, sizes: Sizes) -> Iterator[Operation]:
        image, grad_out, stored = source_of(inputs, sizes), inputs[GRAD_OUT], sizes.stored
        if not grad_out.size or self.picks:
            yield from map(fill, outs)
            return
        sampled, work = self._for_result(stored), dtypes.arithmetic(self.dtype)
        plan = self._plan(stored.spatial_size(image.shape), sampled.spatial_size(grad_out.shape), sizes)
        src, upstream = fetch_packed(fetch, stored, image), _fetch_lines(fetch, sampled, grad_out)
        if self.is_prefiltered:
            plan, src = yield from self._coefficients(plan, src, work)
            upstream = yield from converted(upstream, work)
        positions = yield from self.positions.fetched(fetch, inputs)
        src = src if positions.index else repeated_for(src, upstream)
        yield MapGradient(plan, src, positions, upstream, self.positions.flattened(outs))

    def can_write(self, out: View, order: Order, sizes: Sizes) -> bool:
        return self.positions.fits(out)


def _fetch_lines(fetch: Fetch, layout: Layout, upstream: View) -> View:
    return layout.canonical(fetch(upstream, layout.order, functools.partial(has_lines, layout)))
