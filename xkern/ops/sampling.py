"""Sampling an image or a volume at the positions that a map or a matrix gives, which remap and warp share."""

import abc
import math
import operator
from collections.abc import Callable, Generator, Hashable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, SupportsFloat, SupportsIndex, get_args

import numpy as np

from xkern.core import checks, dtypes, hints, keys, layouts
from xkern.core.arrays import Order
from xkern.core.checks import shown
from xkern.core.dtypes import DType
from xkern.core.hints import Integers, Reals
from xkern.core.integers import round_up
from xkern.core.layouts import Axes, Layout
from xkern.core.lru import keep
from xkern.core.view import View, as_numpy
from xkern.formulas.filters import FILTERS
from xkern.formulas.positions import EXTENT, REFLECTED, UNIT, Domain, Placing
from xkern.formulas.remap import BORDERS
from xkern.ops import backends
from xkern.ops.driver_calls import INPUTS, OUT, DriverCalls
from xkern.ops.output import Output
from xkern.ops.positions import INDEX, GivenMap, GivenMatrices, Reading, X, Y, Z, has_values
from xkern.ops.primitive import HostRun, Inputs, Numbers, Outs, Primitive, Result, Shape, Types
from xkern.plans import post, spline
from xkern.plans.backend import Fetch, Operation, any_strides
from xkern.plans.footprints import Reach
from xkern.plans.operations import converted, zero_padding
from xkern.plans.post import NO_POST_OPS, PostOp
from xkern.plans.remap_fill import FillRule, check_length, is_long
from xkern.plans.remap_operations import Finish, Forward, Plan, lines_of

if TYPE_CHECKING:
    from xkern.cpu.remap.planning import Arrangement
    from xkern.cpu.runtime.bound_driver import BoundDriver

MOST_SAMPLES = 16
_MOST_KEPT = 64  # fills, and drivers, of one primitive
# Finding a footprint takes about as long as prefiltering this many samples, and so many more for each entry of a map.
_COST_OF_FOOTPRINT, _COST_OF_ENTRY = 1 << 16, 4
_SPECULATION = 16  # a large result seldom has a small footprint, so the search must be this many times cheaper
_CROP_STEP = 32  # a crop's edges are multiples of this, so that positions that differ little share their launches
# The interpolations that give one of the samples, with the filter that places their taps.
_PICKING = {"nearest": "nearest", "nearest_up": "nearest", "label": "linear"}


class Options(NamedTuple):
    interpolation: str = "linear"
    border: str = "replicate"
    coordinates: str = "pixel"
    samples: SupportsIndex = 1
    layout: str | None = None
    channels: SupportsIndex | None = None
    # For grid_sample: a NaN position gives NaN and not the fill, and `REFLECTED` and `UNIT` are admitted.
    as_torch: bool = False
    # The rest are for the forward pass alone.
    out_layout: str | None = None
    out_dtype: object = None
    post_ops: Sequence[PostOp] = NO_POST_OPS
    nodata: SupportsFloat | None = None
    min_valid: SupportsFloat = 0.5
    alpha: bool | None = None
    swapped: bool = False  # the bytes of the source's elements are in the other order than its dtype says
    # These are for any pass.
    doubts_layout: bool = False  # see `layouts.check_channels_first`. Drop-ins and older saved models have it off
    # For adapters. Positions are confined to the `domain`, and `border` is the rule for their taps.
    domain: Domain | None = None
    # Positions are as `Placing` says, any of FILTERS is admitted, and the fill is not rounded to the source's type.
    as_scipy: bool = False
    reads_all_taps: bool = False  # also those of weight 0, from which a NaN then spreads. `as_torch` implies it
    margin: int = 0  # samples that pad each side of the source, and lie before position 0. It excludes a `domain`
    # If this is not 0, a result has from `samples` up to so many, as `Plan` says, and MOST_SAMPLES is no limit.
    most_samples: int = 0


# The options that say what becomes of a blended value, besides the post-ops, with their defaults.
FINISH = {name: Options._field_defaults[name] for name in ("out_layout", "out_dtype", "nodata", "min_valid", "alpha")}
_finish_of, _NO_FINISH = operator.attrgetter(*FINISH), tuple(FINISH.values())


def unfinished(options: Options) -> Options:
    """Returns the options without those in `FINISH`."""
    return options if _finish_of(options) == _NO_FINISH else options._replace(**FINISH)


class Window(NamedTuple):
    """Makes a call one block of a larger one, with that call's bits. Each is given slowest axis first.

    The source holds the samples from `src_start` on, which may be negative, of a source of `src_size` as its border
    extends it. The result is the outputs from `out_start` on.
    """

    src_size: Shape
    src_start: Shape
    out_start: Shape


class SamplingNumbers(NamedTuple):
    border_value: Reals = 0
    size: Integers | None = None  # of a warp's result, if it is not the source's
    window: Window | None = None


class Sizes(NamedTuple):
    stored: Layout  # the source's, as it lies in memory
    channels: int
    fill: bytes
    window: Window | None = None
    crop: tuple[tuple[int, int], ...] | None = None  # the part of the source that the window is, if it is not all of it


class Sampling(Primitive[Options, Sizes]):
    """What the forward pass and the two gradients share. See `ops.positions` for their inputs."""

    options_type = Options
    numbers_type: ClassVar[Callable[..., Any]] = SamplingNumbers
    optional = (Y, Z, INDEX)
    positions_type: ClassVar[type[GivenMap | GivenMatrices]]
    source_name = "src"
    ties_go_up: ClassVar[bool] = False  # for "nearest". Otherwise they go to the even pixel
    steps: ClassVar[int] = 0  # see `Placing`
    _fill_rule: FillRule

    def __init__(self, options: Options, types: Types, shape: Shape) -> None:
        """`shape` is the source's."""
        self.positions = positions = self.positions_type(types)
        self.constants, self.dtype = positions.constants, types.arrays[0].dtype
        given_layout = types.arrays[0].layout(options.layout)
        self.layout = layouts.resolve(given_layout, self.source_name, shape, positions.rank)
        self.sampled = self._for_result(self.layout)  # of the forward pass's result, and of `grad_out`
        admitted = FILTERS if options.as_scipy else ()
        choices = dict.fromkeys([*get_args(hints.RemapFilter), *admitted])
        self.interpolation = name = checks.choice("interpolation", options.interpolation, choices)
        border = checks.choice("border", options.border, get_args(hints.SamplingBorder))
        self.border, domain = ("replicate", EXTENT) if border == "fill" else (border, options.domain)
        conventions = get_args(hints.RemapCoordinates) + (*REFLECTED, UNIT) * options.as_torch
        coordinates = checks.choice("coordinates", options.coordinates, conventions)
        ties_to_even = name == "nearest" and not self.ties_go_up
        self.placing = Placing(filter_name(name), coordinates, ties_to_even, domain, options.as_scipy, self.steps)
        self._channels = checks.optional_integer("channels", options.channels)
        self.picks, self.is_prefiltered = name in _PICKING, FILTERS[self.placing.interpolation].prefiltered
        self.samples = checks.integer("samples", options.samples)
        self._most_samples = options.most_samples or self.samples
        if not 1 <= self.samples <= (options.most_samples or MOST_SAMPLES):
            raise ValueError(f"samples must be from 1 to {MOST_SAMPLES}, got {shown(self.samples)}")
        if self.samples > 1 and self.picks:
            raise ValueError(
                f"samples must be 1 for interpolation {name!r}, which averages nothing, got {self.samples}"
            )
        self._margin = options.margin
        self._skips_idle = not (self.picks or options.as_torch or options.reads_all_taps)
        self._spreads_nan = options.as_torch and not self.picks and dtypes.is_float(self.dtype)
        self._is_one_step = not self.is_prefiltered and not self.layout.block_size  # so that a driver can do it all
        self._may_be_mistaken = options.doubts_layout and given_layout is None and self.layout.has_channels
        self.measures_alike = INDEX not in types.arrays
        self._fills: dict[Hashable, tuple[bytes, bool]] = {}
        self._drivers: dict[int, BoundDriver] = {}  # by the number of channels

    def _for_result(self, source: Layout) -> Layout:
        return source.with_batch() if self.positions.has_batch else source

    def _counted(self, shape: Shape, inputs: Inputs, border_value: object) -> tuple[int, int, bytes]:
        """Returns the result's N and channels, and the fill, for a source of this shape."""
        layout = self.layout
        if self._may_be_mistaken:
            layouts.check_channels_first(self.source_name, shape)
        channels = layout.channel_count(shape, self._channels, self.source_name)
        images = self.positions.result_count(inputs, 1 if layout.batch is None else shape[0], self.source_name)
        key = border_value if type(border_value) is int else keys.exact(border_value)
        fill, is_per_channel = self._fills.get(key) or self._new_fill(key, border_value, channels)
        if is_per_channel and len(fill) != channels * self._fill_rule.held.itemsize:
            check_length(border_value, channels)
        return images, channels, fill

    def _new_fill(self, key: Hashable, border_value: object, channels: int) -> tuple[bytes, bool]:
        if is_per_channel := checks.is_sequence(border_value):
            check_length(border_value, channels)
        fill, held = self._fill_rule.elements(border_value), self._fill_rule.held
        if self.is_prefiltered and self.border == "constant" and not np.isfinite(np.frombuffer(fill, held)).all():
            raise ValueError(
                f"border_value must be finite in {self._fill_rule.rounded_as} for interpolation 'spline', which would "
                f"spread it over the image, got {shown(border_value)}; under border 'fill' it may be anything"
            )
        if key is not None:
            keep(self._fills, key, (fill, is_per_channel), _MOST_KEPT)
        return fill, is_per_channel

    def _check_not_empty(self, shape: Shape, result: Shape) -> None:
        if 0 not in result and 0 in (self.layout.batch_size(shape), *self.layout.spatial_size(shape)):
            raise ValueError(f"{self.source_name} must have at least one pixel to sample, got shape {shown(shape)}")

    def position_values(self, inputs: Inputs) -> list[np.ndarray] | None:
        """Returns the arrays of the positions, if they are at hand and tell which samples are read."""
        arrays = inputs[X : X + self.positions.parts]
        is_plain = not (self._margin or self.steps or self.placing.folds_positions)
        is_plain &= self.placing.coordinates not in REFLECTED
        return [*map(as_numpy, arrays)] if is_plain and all(map(has_values, arrays)) else None

    def footprint(self, positions: Sequence[np.ndarray], src_size: Shape, size: Shape) -> list[Reach]:
        """Returns the window that is read for a result of this spatial size. It has at least one sample."""
        reaches = self.positions.reaches(positions, Reading(self.placing, self.border, self.samples, src_size, size))
        return [each if each.runs else Reach(((0, 1),)) for each in reaches]

    def _cropped_to_footprint(self, sizes: Sizes, inputs: Inputs, size: Shape) -> Sizes:
        """Has only that part of the source prefiltered which the call reads, if finding it may pay."""
        image, positions = inputs[0], self.position_values(inputs)
        if positions is None or sizes.window or 0 in (*size, *inputs[X].shape):
            return sizes
        if not any(image.strides):  # it stands in for a source that is not in memory, and is only checked
            return sizes
        src_size = self.layout.spatial_size(image.shape)
        cost = _COST_OF_FOOTPRINT + _COST_OF_ENTRY * sum(each.size for each in positions)
        may_be_small = 2 * math.prod(size) <= math.prod(src_size)
        if math.prod(image.shape) < (cost if may_be_small else _SPECULATION * cost):
            return sizes
        crop, starts = [], []
        for (runs, start), length in zip(self.footprint(positions, src_size, size), src_size, strict=True):
            first, end = runs[0]
            if len(runs) > 1 or start != first:  # the border brings these samples from another period
                first, end = 0, length
            crop.append((first - first % _CROP_STEP, min(round_up(end, _CROP_STEP), length)))
            starts.append(crop[-1][0])
        return sizes._replace(window=Window(src_size, tuple(starts), (0,) * len(size)), crop=tuple(crop))

    def may_recall(self, sizes: Sizes) -> bool:
        return self.measures_alike and sizes.crop is None

    def _plan(self, source_size: Shape, output_size: Shape, sizes: Sizes) -> Plan:
        zeros = (0,) * len(source_size)
        whole, start, output_start = sizes.window or (source_size, zeros, zeros)
        return Plan(
            self.placing,
            BORDERS.index(self.border),
            sizes.fill,
            sizes.channels,
            source_size=source_size[::-1],
            output_size=output_size[::-1],
            unit_size=whole[::-1],
            shift=tuple([self._margin - each for each in start[::-1]]),
            output_start=output_start[::-1],
            samples=self._most_samples,
            least_samples=self.samples,
            spreads_nan=self._spreads_nan,
            skips_idle=self._skips_idle,
            votes=self.interpolation == "label",
        )

    def _driver(self, sizes: Sizes, result: Layout) -> "BoundDriver":
        if driver := self._drivers.get(sizes.channels):
            return driver
        with backends.importing:
            from xkern.cpu.remap.planning import Arrangement

        unknown = (0,) * self.positions.rank
        arrangement = Arrangement(self.layout.axes, result.axes, self.positions.driver_form(), is_direct=True)
        driver = self._bind_driver(self._plan(unknown, unknown, sizes), arrangement)
        return keep(self._drivers, sizes.channels, driver, _MOST_KEPT)

    @abc.abstractmethod
    def _bind_driver(self, plan: Plan, arrangement: "Arrangement") -> "BoundDriver": ...

    def _coefficients(self, plan: Plan, src: View, work: DType) -> Generator[Operation, None, tuple[Plan, View]]:
        """Yields what makes the spline's coefficients. Returns the plan for sampling them, and them."""
        fill = np.frombuffer(plan.fill, work)
        if self.border == "constant" and self._fill_rule.rounded_as != src.dtype and fill.any():
            src = yield from converted(src, work)  # its own type may not hold the fill that it is padded with
        coefficients = yield from spline.prefilter(src, plan.rank, self.border, fill.astype(src.dtype).tobytes(), work)
        return self._on_coefficients(plan, work), coefficients

    def _on_coefficients(self, plan: Plan, work: DType) -> Plan:
        margin = spline.margin(self.border, work)
        return plan._replace(
            source_size=tuple([length + 2 * margin for length in plan.source_size]),
            shift=tuple([shift + margin for shift in plan.shift]),
        )

    @classmethod
    def form(cls, inputs: Inputs, numbers: Numbers) -> Hashable:
        return cls.positions_type.form(inputs, numbers)

    @classmethod
    def names(cls, options: Options, arrays: Sequence[object]) -> Sequence[str]:
        (first, *last), name = cls.inputs, cls.positions_type.name
        parts = [name] * 3 if arrays[Y] is None else [f"{name}[{i}]" for i in range(3)]
        return [first, *parts, "index", *last, *post.array_names(options.post_ops)]


class Sample(Sampling):
    """The forward pass. Its last inputs are the post-ops' arrays."""

    inputs = ("src",)
    takes_chunks = True

    def __init__(self, options: Options, types: Types) -> None:
        source = types.arrays[0]
        super().__init__(options, types, source.shape)
        operands = [each for position, each in types.arrays.items() if position > INDEX]
        self.output = output = Output(
            self.dtype,
            self.sampled,
            self.picks,
            types.out,
            options.out_layout,
            options.out_dtype,
            options.post_ops,
            operands,
        )
        if self.layout.batch is None and self.positions.has_batch and output.layout.batch is None:
            name = self.positions.name
            raise ValueError(f"out_layout must start with N, as {name} has a leading axis, got {output.layout.name!r}")
        if self.interpolation == "label" and dtypes.is_float(self.dtype):
            raise TypeError(f"src must hold integers or bool for interpolation 'label', got {self.dtype}")
        purpose = "out_dtype or post_ops" if self.picks else f"{self.interpolation} interpolation"
        output.require_types(f"the dtype of src, for {purpose},")
        work = dtypes.arithmetic(self.dtype) if output.copies else dtypes.blending(self.dtype, output.dtype)
        if output.dtype != self.dtype and is_long(types.first_numbers[0]):
            work = dtypes.blending(output.dtype, output.dtype) if work == dtypes.float32 else work
        masking = output.masking(options, [self.interpolation.removesuffix("_up")], source.has_alpha)
        self._finish = Finish(work, output.copies, options.swapped, masking, (), ())
        self._fill_rule = self._rule_for_fill(options)
        self.reads_out = output.post_ops.reads_out
        self._is_one_step &= not (self.reads_out or operands or output.layout.block_size)
        self._tables: list[View] = []
        self._host_runs: dict[Sizes, HostRun] = {}

    def _rule_for_fill(self, options: Options) -> FillRule:
        source, result, finish = self.dtype, self.output.dtype, self._finish
        held, nodata = finish.held(source), None
        if finish.masking and finish.masking.source_nodata:
            as_held = float(np.frombuffer(finish.masking.source_nodata, source)[0])
            nodata = checks.real("nodata", options.nodata, finite=False), as_held
        is_rounded = finish.copies or (result == source and not options.as_scipy)
        has_nan = dtypes.is_float(source) or dtypes.is_float(result)
        return FillRule(held, source if is_rounded else held, self.picks, has_nan, nodata)

    @classmethod
    def form(cls, inputs: Inputs, numbers: Numbers) -> Hashable:
        """A long integer result is blended in float64 if its fill needs that."""
        fill = numbers[0]
        return cls.positions_type.form(inputs, numbers), (type(fill) is not int or fill != 0) and is_long(fill)

    def measure(self, inputs: Inputs, numbers: Numbers) -> tuple[Sequence[Result], Sizes]:
        border_value, size, window = numbers
        shape, stored = inputs[0].shape, self.layout.as_stored(inputs[0])
        if size is None:
            size = self.positions.output_size(inputs) or stored.spatial_size(shape)
        else:
            size = checks.integers("size", size, self.positions.rank, 0)
        images, channels, fill = self._counted(shape, inputs, border_value)
        sampled = self.sampled if stored is self.layout else self._for_result(stored)
        result = self.output.result(sampled, images, channels, size, inputs[INDEX + 1 :])
        if 0 in shape:
            self._check_not_empty(shape, result[0])
        sizes = Sizes(stored, channels, fill, window)
        return (result,), self._cropped_to_footprint(sizes, inputs, size) if self.is_prefiltered else sizes

    def on_host(self, outs: Outs, sizes: Sizes) -> HostRun | None:
        if sizes.window or not self._is_one_step:
            return None
        return self._host_runs.get(sizes) or keep(self._host_runs, sizes, self._host_run(sizes), _MOST_KEPT)

    def _host_run(self, sizes: Sizes) -> HostRun:
        driver, fill = self._driver(sizes, self.output.layout), np.frombuffer(sizes.fill, self._fill_rule.held)
        return self.positions.for_driver(DriverCalls((driver, (OUT, *INPUTS[: INDEX + 1], fill, self._tables))))

    def _bind_driver(self, plan: Plan, arrangement: "Arrangement") -> "BoundDriver":
        with backends.importing:
            from xkern.cpu.remap.forward_driver import bind

        layout, post_ops, work = self.output.layout, self.output.post_ops, self._finish.work
        operand_types, tables = post_ops.for_driver(work, layout)
        self._tables = [layout.canonical(table) for table in tables if table is not None]
        types = self.dtype, self.positions.entry, self.output.dtype
        return bind(plan, arrangement, types, self._finish._replace(steps=post_ops.steps(work)), operand_types)

    def operations(self, fetch: Fetch, outs: Sequence[View], inputs: Inputs, sizes: Sizes) -> Iterator[Operation]:
        (out,), image, stored, work = outs, source_of(inputs, sizes), sizes.stored, self._finish.work
        written = self.output.as_written(self._for_result(stored), out)
        plan = self._plan(stored.spatial_size(image.shape), written.spatial_size(out.shape), sizes)
        if self.is_prefiltered:
            plan, src = yield from self._coefficients(plan, fetch_packed(fetch, stored, image), work)
        else:
            src = stored.canonical(fetch(image, fits=any_strides))
        positions = yield from self.positions.fetched(fetch, inputs)
        steps, operands = yield from self.output.post_ops.bind(fetch, out, written, work, inputs[INDEX + 1 :])
        result, finish = written.canonical(out), self._finish._replace(steps=steps, operands=operands)
        yield Forward(plan, src if positions.index else repeated_for(src, result), positions, result, finish)
        yield from zero_padding(result, sizes.channels)  # kernels may treat padding lanes as channels

    def can_write(self, out: View, order: Order, sizes: Sizes) -> bool:
        return has_lines(self.output.as_written(self._for_result(sizes.stored), out), out)

    @classmethod
    def only_picks(cls, options: Options, position: int) -> bool:
        picks = isinstance(options.interpolation, str) and options.interpolation.lower() in _PICKING
        return picks and position == 0 and not options.post_ops


def filter_name(interpolation: str) -> str:
    """Returns the key in FILTERS for one of the public names."""
    return _PICKING.get(interpolation, interpolation)


def in_native_order(src: object, interpolation: object) -> tuple[object, bool]:
    """Returns an array in the other byte order as one in this machine's, and whether it was.

    Kernels swap what they read. The spline's prefilter does not, so it gets a clean copy like any other operator.
    """
    if isinstance(src, np.ndarray) and not src.dtype.isnative and type(src) in (np.ndarray, np.memmap):
        known = FILTERS.get(interpolation.lower()) if isinstance(interpolation, str) else None
        if src.dtype.kind in "iuf" and not (known and known.prefiltered):
            return np.asarray(src).view(src.dtype.newbyteorder("=")), True
    return src, False


def source_of(inputs: Inputs, sizes: Sizes) -> View:
    image: View = inputs[0]
    for axis, (first, end) in zip(sizes.stored.spatial, sizes.crop or (), strict=False):
        image = image.slice(axis, first, end)
    return image


def repeated_for(src: View, result: View) -> View:
    """Returns a canonical source with the N of a canonical result, by repeating its one image if it must."""
    sizes, strides, images = Axes(*src.shape), Axes(*src.strides), result.shape[0]
    return src if sizes.n == images else src.restride(sizes._replace(n=images), strides._replace(n=0))


def has_lines(layout: Layout, view: View) -> bool:
    return lines_of(layout.canonical(view)) is not None


def fetch_packed(fetch: Fetch, layout: Layout, image: View) -> View:
    return layout.canonical(fetch(image, layout.order, layout.has_packed_rows))


def fill_for(border_value: Reals | None, nodata: SupportsFloat | None = None) -> Reals:
    """Returns the fill. By default what lies beyond a source with `nodata` is missing too."""
    return (0 if nodata is None else nodata) if border_value is None else border_value
