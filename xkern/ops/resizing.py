"""What all resizing shares, whoever's rule places the taps: xkern's own, torch's, OpenCV's or ONNX's."""

import functools
import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, NamedTuple, TypeAlias

import numpy as np

from xkern.core import dtypes, keys, layouts
from xkern.core.arrays import Order
from xkern.core.checks import integers, shown
from xkern.core.dtypes import DType
from xkern.core.layouts import Layout
from xkern.core.lru import keep
from xkern.core.view import Operand, Slot, View, as_view
from xkern.formulas.taps import NUMBERS, Rule
from xkern.ops import backends
from xkern.ops.driver_calls import INPUTS, OUT, DriverCalls
from xkern.ops.output import Output
from xkern.ops.primitive import HostRun, Inputs, Numbers, OptionsT, Outs, Primitive, Result, Shape, SizesT, Types
from xkern.plans import resample_passes as passes
from xkern.plans import resample_survey as survey
from xkern.plans.backend import Fetch, Operation
from xkern.plans.kernels import IDENTITY
from xkern.plans.masking import Masking
from xkern.plans.operations import fill, zero_padding
from xkern.plans.post import NO_POST_OPS, PostOp, with_arrays
from xkern.plans.resample_operations import (
    NO_NUMBERS,
    Array,
    Axis,
    Geometry,
    Plan,
    fill_table,
    fixed_order,
    moved_as,
    work_type,
)

if TYPE_CHECKING:
    from xkern.cpu.runtime.bound_driver import BoundDriver

RuleNumbers: TypeAlias = tuple[tuple[float, ...], ...]  # for each axis, up to `NUMBERS` that its rule reads
Region: TypeAlias = Sequence[tuple[int, int]]  # for each spatial axis, a first sample and an end

_NO_OTHER_SOURCES: list[Operand] = []
_MOST_KEPT = 16  # of a driver's arguments, for each primitive


class Sizes(NamedTuple):
    stored: Layout  # the source's, as it lies in memory
    channels: int
    rule_numbers: RuleNumbers | None = None
    region: Region | None = None  # of the source that a box covers. A gradient is 0 beyond it
    window: tuple[Axis, ...] | None = None  # the axes of a larger call, if this one is a part of it
    fill: bytes = b""  # as in a `Geometry`
    weights: tuple[bytes, ...] = ()  # for each axis, if the rules list them
    is_mirrored: bool = False  # the call is a gradient, but runs forward, with the transposes of its kernels


class _Binding(NamedTuple):
    """The CPU's driver for two layouts, and what makes its arguments."""

    driver: "BoundDriver"
    tables: list[View | None]  # of the post-ops' constants
    extras: Callable[[bytes], np.ndarray]  # from the fill
    details: Callable[[RuleNumbers, tuple[bytes, ...]], np.ndarray]


class BoundResizing(Primitive[OptionsT, SizesT]):
    """The rules, types and drivers of a resizing, whether of one source or of many."""

    inputs = ("src",)

    def __init__(
        self,
        source: DType,
        layout: Layout,
        rules: tuple[Rule, ...],
        output: Output,
        transposed: bool = False,
        masking: Masking | None = None,
        channels: int | None = None,
    ) -> None:
        if any(rule.votes for rule in rules) and dtypes.is_float(source):
            raise TypeError(f"{self.inputs[0]} must hold integers or bool for interpolation 'label', got {source}")
        output.require_types(f"the dtype of {self.inputs[0]}")
        self.layout, self.rules, self.output, self.reads_out = layout, rules, output, output.post_ops.reads_out
        self._source, self._transposed, self._masking, self._channels = source, transposed, masking, channels
        has_padding = output.layout.block_size != layout.block_size or (layout.block_size and channels is not None)
        self._is_one_step = output.post_ops.is_one_step and not has_padding
        self._usual_work = dtypes.blending(source, output.dtype)
        self._has_constant_border = any(rule.border == "constant" for rule in rules)
        self._drivers: dict[tuple[Layout, Layout, bool], _Binding] = {}
        self._host_runs: dict[tuple[Sizes, Layout, bool], HostRun | None] = {}

    def _binding(self, source: Layout, result: Layout, transposed: bool) -> _Binding:
        return self._drivers.get((source, result, transposed)) or self._bind_driver(source, result, transposed)

    def _bind_driver(self, source: Layout, result: Layout, transposed: bool) -> _Binding:
        with backends.importing:
            from xkern.cpu.resample import recipes

        output, work = self.output, self._work([Axis(rule, 1, 1) for rule in self.rules])
        steps, (operand_types, tables) = output.post_ops.steps(work), output.post_ops.for_driver(work, result)
        recipe = recipes.Recipe(
            rules=self.rules,
            transposed=transposed,
            source=moved_as(self._source, self.rules) if output.copies else self._source,
            result=moved_as(output.dtype, self.rules) if output.copies else output.dtype,
            work=work,
            copies=output.copies,
            source_axes=source.axes,
            result_axes=result.axes,
            formulas=tuple([step.formula for step in steps]),
            operand_types=tuple(operand_types),
            masking=recipes.kind_of_masking(self._masking),
            is_work_settled=False,
        )
        masking, order = self._masking, fixed_order(self.rules, transposed)

        @functools.lru_cache(_MOST_KEPT)
        def extras(fill: bytes) -> np.ndarray:
            fills = fill_table(fill, recipe.source, None if recipe.copies else work, masking)
            return recipes.extras(work, steps, masking, fills, order)

        binding = _Binding(recipes.bind(recipe), tables, extras, functools.lru_cache(_MOST_KEPT)(recipes.details))
        return self._drivers.setdefault((source, result, transposed), binding)

    def _is_one_pass(self, fill: bytes, kernel_of_depth: tuple[float, bytes] = IDENTITY) -> bool:
        """Tells whether a driver can do all of a call."""
        if self._has_constant_border and passes.blends_fill(
            self.rules, self._transposed, fill, self._source, self._masking
        ):
            return False
        return self._is_one_step and not passes.takes_depth_apart(
            self.rules, kernel_of_depth, self._masking is not None
        )

    def _work(self, axes: Sequence[Axis]) -> DType:
        if self.output.copies:
            return dtypes.float32
        return work_type(axes, self._usual_work)

    def _as_moved(self, view: View) -> View:
        return view.retype(moved_as(view.dtype, self.rules)) if self.output.copies else view


class Resizing(BoundResizing[OptionsT, Sizes]):
    """Resizes by one rule for each axis, or is the transpose of that. The inputs after the first are post-ops' arrays.

    A subclass checks its own options, and its `measure` finds the size and calls `sized`.
    """

    def sized(self, inputs: Inputs, size: Shape, rule_numbers: RuleNumbers | None) -> tuple[Sequence[Result], Sizes]:
        """Returns what `measure` does, for a result of this spatial size."""
        src, layout = inputs[0], self.layout
        shape, stored = src.shape, layout.as_stored(src)
        if 0 in shape or 0 in size:
            held = layout.spatial_size(shape)
            check_lengths(*((size, held) if self._transposed else (held, size)))
        channels = layout.channel_count(shape, self._channels)
        result = self.output.result(stored, 1 if layout.batch is None else shape[0], channels, size, inputs[1:])
        return (result,), Sizes(stored, channels, rule_numbers)

    def on_host(self, outs: Outs, sizes: Sizes) -> HostRun | None:
        written, transposed = self.output.as_written(sizes.stored, outs[0]), self._transposed and not sizes.is_mirrored
        if transposed and sizes.weights and passes.folds_apart(written.spatial_size(outs[0].shape), sizes.weights):
            return None
        key = sizes, written, transposed
        return self._host_runs.get(key) or keep(self._host_runs, key, self._host_run(*key), _MOST_KEPT)

    def _host_run(self, sizes: Sizes, written: Layout, transposed: bool) -> HostRun | None:
        stored, _, rule_numbers, region, window, fill, weights, _ = sizes
        depth = (rule_numbers[0][0], weights[0]) if rule_numbers and weights else IDENTITY
        if window or (region and self._transposed) or not self._is_one_pass(fill, depth):
            return None
        driver, tables, extras_for, details_for = self._binding(stored, written, transposed)
        extras, details = extras_for(fill), rule_numbers and details_for(rule_numbers, weights)
        operands = tables and with_arrays(tables, map(Slot, itertools.count(2)))
        # See `recipes.bind`.
        run = DriverCalls((driver, (OUT, INPUTS[0], _NO_OTHER_SOURCES, None, details, operands, extras)))
        if region:
            return lambda outs, inputs: run(outs, [cropped(inputs[0], stored, region), *inputs[1:]])
        return run

    def operations(self, fetch: Fetch, outs: Sequence[View], inputs: Inputs, sizes: Sizes) -> Iterator[Operation]:
        (out,), (src, *arrays), (stored, channels, rule_numbers, region, window, *_) = outs, inputs, sizes
        written = self.output.as_written(stored, out)
        part = as_view(cropped(out, written, region)) if region and self._transposed else out
        src = as_view(cropped(src, stored, region)) if region and not self._transposed else src
        if not src.size or part.shape != out.shape:
            yield fill(out)
        if not src.size:
            return
        lengths = stored.spatial_size(src.shape), written.spatial_size(part.shape)
        transposed = self._transposed and not sizes.is_mirrored
        axes = window or axes_of(self.rules, *(lengths[::-1] if transposed else lengths), rule_numbers, sizes.weights)
        geometry = Geometry(axes, self._work(axes), transposed, sizes.fill)
        if window:
            geometry = geometry._replace(rows_first=survey.rows_first(geometry))
        src, part = self._as_moved(fetch(src, stored.order, stored.has_packed_rows)), self._as_moved(part)
        steps, operands = yield from self.output.post_ops.bind(fetch, out, written, geometry.work, arrays)
        plan = Plan(Array.of(src, stored), Array.of(part, written), channels, self.output.copies, steps, self._masking)
        yield from passes.resized(geometry, plan, src, part, operands)
        if written.block_size:
            yield from zero_padding(written.canonical(out), channels)

    def can_write(self, out: View, order: Order, sizes: Sizes) -> bool:
        return self.output.as_written(sizes.stored, out).has_packed_rows(out)


keys.Frozen.register(Rule)


class RuleOptions(NamedTuple):
    rule: Rule
    layout: str
    out_dtype: DType | None = None
    post_ops: Sequence[PostOp] = NO_POST_OPS  # with no arrays
    fill: float = 0  # of an output that is outside, and beyond a "constant" border
    transposed: bool = False


class RuleSizes(NamedTuple):
    size: Shape
    numbers: RuleNumbers | None = None


class ResizeByRule(Resizing[RuleOptions]):
    """Resizes by an adapter's rule, which is its own library's. Each gives a subclass its function's name."""

    name = "resample"
    options_type = RuleOptions
    numbers_type = RuleSizes

    def __init__(self, options: RuleOptions, types: Types) -> None:
        layout, source = layouts.parse("layout", options.layout), types.arrays[0].dtype
        picks = options.rule.picks and not options.transposed
        output = Output(source, layout, picks, types.out, None, options.out_dtype, options.post_ops)
        super().__init__(source, layout, (options.rule,) * len(layout.spatial), output, options.transposed)
        fill = saturated(options.fill, source) if output.copies else np.float64(options.fill)
        self._fill = fill.tobytes() if any(fill.tobytes()) else b""

    def measure(self, inputs: Inputs, numbers: Numbers) -> tuple[Sequence[Result], Sizes]:
        results, sizes = self.sized(inputs, integers("size", numbers[0], len(self.rules), 0), numbers[1])
        return results, sizes._replace(fill=self._fill) if self._fill else sizes


def check_lengths(source: Shape, size: Shape) -> None:
    if any(length == 0 < resized for length, resized in zip(source, size, strict=True)):
        raise ValueError(
            "a source axis of length 0 must stay empty, got the source size "
            f"{shown(source)} and the resized size {shown(size)}"
        )


def axes_of(
    rules: Sequence[Rule], source: Shape, size: Shape, numbers: RuleNumbers | None, weights: Sequence[bytes] = ()
) -> tuple[Axis, ...]:
    axes = map(Axis, rules, source, size, map(_padded, numbers) if numbers else [NO_NUMBERS] * len(rules))
    return tuple([axis._replace(weights=own) for axis, own in zip(axes, weights, strict=True)] if weights else axes)


def cropped(array: Operand, layout: Layout, region: Region) -> Operand:
    if isinstance(array, np.ndarray):
        cuts = [slice(None)] * layout.rank
        for axis, (start, stop) in zip(layout.spatial, region, strict=True):
            cuts[axis] = slice(start, stop)
        return array[tuple(cuts)]
    for axis, (start, stop) in zip(layout.spatial, region, strict=True):
        array = array.slice(axis, start, stop)
    return array


def _padded(numbers: Sequence[float]) -> tuple[float, ...]:
    return (*map(float, numbers), *NO_NUMBERS)[:NUMBERS]


def saturated(number: float, dtype: DType) -> np.ndarray:
    """Rounds a number as resampling rounds a result, with ties to even."""
    if dtypes.is_float(dtype):
        return dtypes.rounded(number, dtype)
    if dtype == dtypes.bool_:
        return np.array(number != 0)
    limits = np.iinfo(dtype)
    return np.array(0 if math.isnan(number) else round(min(max(number, limits.min), limits.max)), dtype)
