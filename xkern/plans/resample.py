"""Resizing and its gradient: by xkern's own rules, or by an adapter's."""

import math
import sys
import warnings
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple, get_args

import numpy as np

from xkern.core import dtypes, hints, layouts, options
from xkern.core.conversion import for_copying
from xkern.core.dtypes import DType
from xkern.core.layouts import Layout
from xkern.core.view import View
from xkern.formulas.taps import WIDENED, Rule, own_rule
from xkern.plans import resample_survey as survey
from xkern.plans.backend import Operation
from xkern.plans.description import Description, Fetch, Reader, Result
from xkern.plans.operations import fill, zero_padding
from xkern.plans.post import Chain
from xkern.plans.resample_boxes import Crop, Window, crops_of
from xkern.plans.resample_operations import NO_NUMBERS, Array, Axis, Geometry, Method, Plan, Resize, work_type
from xkern.plans.weighing import Weighing, has_alpha, weighing_of

_FILTERS, _COORDINATES = get_args(hints.ResampleFilter), get_args(hints.ResampleCoordinates)
TYPES = (*dtypes.FLOATS, dtypes.int8, dtypes.uint8, dtypes.int16, dtypes.uint16, dtypes.int32)
# An axis this short is more likely colours than a width, if the others are as long as an image's sides or a signal.
MOST_COLOURS, _LEAST_SIDE, _LEAST_SIGNAL = 4, 16, 256


class Settings(NamedTuple):
    """The user's options, not yet checked."""

    interpolation: Any = "linear"
    coordinates: Any = "half_pixel"
    antialias: Any = False
    layout: Any = None
    out_layout: Any = None
    channels: Any = None
    out_dtype: Any = None
    box: Any = None
    nodata: Any = None
    min_valid: Any = 0.5
    alpha: Any = None


class Filtering(NamedTuple):
    """For each axis."""

    interpolations: tuple[str, ...]
    rules: tuple[Rule, ...]


class Target(NamedTuple):
    """The result of a call, and what is done to each value on its way there."""

    layout: Layout
    shape: tuple[int, ...]
    dtype: DType
    channels: int
    chain: Chain

    def result(self) -> Result:
        def fits(out: View) -> bool:
            return self.layout.as_stored(out).has_packed_rows(out)

        return Result(self.shape, self.dtype, self.layout.order, fits, is_read=self.chain.reads_out)


class _Pass(NamedTuple):
    """Either pass, with its arguments checked. `region` is the part of the forward pass's source that has taps."""

    axes: tuple[Axis, ...]
    region: tuple[tuple[int, int], ...]
    transposed: bool = False
    fill: float = 0
    weighing: Weighing | None = None
    is_window: bool = False


def describe(
    read: Reader, src: Any, size: Any, scale: Any, settings: Settings, post_ops: Any, window: Window | None = None
) -> Description:
    """With a `window`, the options speak of the whole call, but post-op operands broadcast against the window."""
    view = read_source(read, "src", src, settings, post_ops)
    if (size is None) == (scale is None):
        raise ValueError(f"exactly one of size and scale must be given, got {'neither' if size is None else 'both'}")
    name, per_axis = ("size", size) if scale is None else ("scale", scale)
    layout = layout_for(name, per_axis, settings.layout, "src", view)
    held = layout.spatial_size(view.shape)
    crops = crops_of("box", settings.box, window.src_size if window else held)
    size = options.integers("size", size, len(crops), least=0) if scale is None else _scaled(crops, scale)
    filtering = filtering_of(settings, len(crops), has_box=settings.box is not None)
    axes, region = axes_of(filtering.rules, crops, size), tuple([crop[:2] for crop in crops])
    if window:
        axes, region = _windowed(axes, crops, held, window)
    target = _target(read, view, layout, window.out_size if window else size, settings, post_ops)
    weighing = weighing_for(settings, filtering, has_alpha(src), view.dtype, target)
    _warn_if_channels_last("src", view.shape, size, settings.layout)
    return _describe(view, layout, target, _Pass(axes, region, weighing=weighing, is_window=bool(window)), settings)


def describe_gradient(read: Reader, grad_out: Any, src_size: Any, settings: Settings) -> Description:
    view = read("grad_out", grad_out)
    layout = layout_for("src_size", src_size, settings.layout, "grad_out", view)
    size = options.integers("src_size", src_size, len(layout.spatial), least=0)
    crops = crops_of("box", settings.box, size)
    rules = filtering_of(settings, len(size), has_box=settings.box is not None).rules
    axes, region = axes_of(rules, crops, layout.spatial_size(view.shape)), tuple([crop[:2] for crop in crops])
    target = _target(read, view, layout, size, settings, ())
    _warn_if_channels_last("grad_out", view.shape, size, settings.layout)
    return _describe(view, layout, target, _Pass(axes, region, transposed=True), settings)


def describe_by_rule(
    read: Reader, x: Any, size: Any, method: Method, layout: Any, out_dtype: Any, post_ops: Any = ()
) -> Description:
    """For adapters: either pass, with another library's rule."""
    names = ("src_size", "grad_out") if method.transposed else ("size", "src")
    view, settings = read(names[1], x), Settings(out_dtype=out_dtype)
    source = layout_for(names[0], size, layout, names[1], view)
    size, held = options.integers(names[0], size, len(source.spatial), least=0), source.spatial_size(view.shape)
    before, after = (size, held) if method.transposed else (held, size)
    numbers = [(*map(float, own), *NO_NUMBERS[len(own) :]) for own in method.numbers or [()] * len(size)]
    crops = [Crop(0, length, length, own) for length, own in zip(before, numbers, strict=True)]
    axes, region = axes_of([method.rule] * len(size), crops, after), tuple([crop[:2] for crop in crops])
    target = _target(read, view, source, size, settings, post_ops)
    return _describe(view, source, target, _Pass(axes, region, method.transposed, method.fill), settings)


def reach(
    settings: Settings, src_size: Sequence[int], size: Sequence[int], axis: int, edges: Sequence[int]
) -> list[tuple[int, int]]:
    """For each run of outputs between two `edges` of a spatial axis, the samples that a `Window` on them must hold.

    No run is empty. The sizes are the whole call's.
    """
    crops = crops_of("box", settings.box, src_size)
    axes = axes_of(filtering_of(settings, len(crops), has_box=settings.box is not None).rules, crops, size)
    first, end = survey.reach(axes[axis], np.asarray(edges))
    return list(zip((first + crops[axis].start).tolist(), (end + crops[axis].start).tolist(), strict=True))


def read_source(read: Reader, name: str, src: Any, settings: Settings, post_ops: Any) -> View:
    """Where samples are only picked, they may be codes such as a palette's indices."""
    names = settings.interpolation if isinstance(settings.interpolation, tuple | list) else [settings.interpolation]
    has_no_post_ops = isinstance(post_ops, tuple | list) and not post_ops
    picks = has_no_post_ops and all(isinstance(each, str) and each.lower() == "nearest" for each in names)
    return read(name, for_copying(src) if picks else src)


def layout_for(name: str, per_axis: Any, layout: Any, array_name: str, view: View) -> Layout:
    """The array's layout, given the argument `name` that has one entry for each spatial axis or one for all."""
    if options.is_sequence(per_axis):
        rank = len(per_axis[:4])  # a huge range has no len()
        if not 1 <= rank <= 3:
            raise ValueError(
                f"{name} must have 1, 2 or 3 entries, one for each spatial axis, got {options.shown(per_axis)}"
            )
    elif layout is not None:
        rank = len(layouts.parse("layout", layout).spatial)
        if not rank:
            raise ValueError(f"layout must have a spatial axis (W, HW or DHW), got {layout!r}")
    elif view.ndim == 1:
        rank = 1
    else:
        (options.real if name == "scale" else options.integer)(name, per_axis)
        raise ValueError(
            f"a single number for {name} needs layout= to say which axes of shape {view.shape} are spatial; "
            f"pass one such as 'NCHW' or 'HWC', or give {name} one entry for each spatial axis"
        )
    return layouts.resolve(layout, array_name, view.shape, rank)


def filtering_of(settings: Settings, rank: int, has_box: bool) -> Filtering:
    given, is_per_axis = settings.interpolation, isinstance(settings.interpolation, tuple | list)
    if is_per_axis and len(given) != rank:
        raise ValueError(
            f"interpolation must be one name, or one for each of the {rank} spatial axes, got {options.shown(given)}"
        )
    names = tuple(
        [options.choice("interpolation", each, _FILTERS) for each in (given if is_per_axis else [given] * rank)]
    )
    coordinates = options.choice("coordinates", settings.coordinates, _COORDINATES)
    antialias = options.flag("antialias", settings.antialias)
    if antialias and not is_per_axis and names[0] not in WIDENED:
        wanted = f"{', '.join(map(repr, WIDENED[:-1]))} or {WIDENED[-1]!r}"
        raise ValueError(f"antialias needs interpolation {wanted}, got {names[0]!r}")
    if coordinates != "half_pixel" and (has_box or "area" in names):
        needy = "a box" if has_box else "interpolation 'area'"
        raise ValueError(f"{needy} needs coordinates 'half_pixel', got {coordinates!r}")
    return Filtering(names, tuple([own_rule(name, coordinates, antialias) for name in names]))


def axes_of(rules: Sequence[Rule], crops: Sequence[Crop], size: Sequence[int]) -> tuple[Axis, ...]:
    axes = [
        Axis(rule, crop.stop - crop.start, n, crop.numbers) for rule, crop, n in zip(rules, crops, size, strict=True)
    ]
    if any(axis.source == 0 < axis.size for axis in axes):
        raise ValueError(
            "a source axis of length 0 must stay empty, got the source size "
            f"{options.shown(tuple([axis.source for axis in axes]))} and the resized size {options.shown(tuple(size))}"
        )
    return tuple(axes)


def target_of(
    read: Reader,
    layout: Layout,
    batch: int,
    channels: int,
    size: tuple[int, ...],
    dtype: DType,
    settings: Settings,
    post_ops: Any,
) -> Target:
    """`layout` and `dtype` are those of the result unless the user asks for others."""
    if settings.out_layout is not None:
        layout = layouts.parse("out_layout", settings.out_layout)
        layout.check_holds("out_layout", batch, channels, len(size))
    wanted = read.out_dtype() if settings.out_dtype is None else dtypes.parse("out_dtype", settings.out_dtype)
    shape, dtype = layout.shape(batch, channels, size), dtype if wanted is None else wanted
    chain = Chain(read, post_ops, shape, layout, channels, dtype)
    if chain.reads_out and read.out_dtype() is None:
        raise ValueError("post_ops holds a sum, which reads what out held before the call; pass out=")
    return Target(layout, shape, dtype, channels, chain)


def weighing_for(
    settings: Settings, filtering: Filtering, implies_alpha: bool, source: DType, target: Target
) -> Weighing | None:
    return weighing_of(
        settings.nodata,
        settings.min_valid,
        settings.alpha,
        implies_alpha=implies_alpha,
        interpolations=filtering.interpolations,
        channels=target.channels,
        source=source,
        result=target.dtype,
    )


def check_types(name: str, source: DType, target: Target, picks: bool, settings: Settings) -> bool:
    """Returns whether bits are only copied, which any type allows."""
    if picks and target.dtype == source and not target.chain.ops:
        return True
    dtypes.require(f"the dtype of {name}", source, TYPES)
    dtypes.require("the dtype of out" if settings.out_dtype is None else "out_dtype", target.dtype, TYPES)
    return False


def as_bits(view: View) -> View:
    return view.retype(dtypes.unsigned(view.dtype.itemsize))


def cropped(view: View, layout: Layout, region: Sequence[tuple[int, int]]) -> View:
    for axis, (start, stop) in zip(layout.spatial, region, strict=True):
        view = view.slice(axis, start, stop)
    return view


def _scaled(crops: Sequence[Crop], scale: Any) -> tuple[int, ...]:
    if options.is_sequence(scale):
        factors = [options.real("scale", each) for each in scale]
    else:
        factors = [options.real("scale", scale)] * len(crops)
    if min(factors) <= 0:
        raise ValueError(f"scale must be above 0, got {options.shown(scale)}")

    def size(length: Any, factor: float) -> int:
        if options.is_symbolic(length):
            return math.floor(length * factor).__sym_max__(1)
        return max(1, math.floor(min(length * factor, 2.0**63)))  # a result as long as the cap is refused

    return tuple([size(crop.length, factor) for crop, factor in zip(crops, factors, strict=True)])


def _windowed(
    axes: Sequence[Axis], crops: Sequence[Crop], held: Sequence[int], window: Window
) -> tuple[tuple[Axis, ...], tuple[tuple[int, int], ...]]:
    """The axes, and the part of what the source holds that lies in the box."""
    shifted, region = [], []
    for axis, crop, length, start, first in zip(axes, crops, held, window.src_start, window.out_start, strict=True):
        shifted.append(axis._replace(first_output=first, first_sample=max(start - crop.start, 0)))
        region.append((max(crop.start - start, 0), min(crop.stop - start, length)))
    return tuple(shifted), tuple(region)


def _warn_if_channels_last(name: str, shape: tuple[int, ...], size: tuple[int, ...], layout: Any) -> None:
    if layout is not None or len(shape) != len(size) + 2 or any(map(options.is_symbolic, (*shape, *size))):
        return
    is_long = min(shape[1:-1]) >= _LEAST_SIDE if len(size) > 1 else min(shape[1], size[0]) >= _LEAST_SIGNAL
    if is_long and shape[-1] <= MOST_COLOURS < size[-1]:
        letters, level, frame = "DHW"[-len(size) :], 1, sys._getframe()
        while frame.f_back and frame.f_globals.get("__name__", "").startswith("xkern."):
            level, frame = level + 1, frame.f_back
        warnings.warn(
            f"resample: {name} of shape {shape} is taken as 'NC{letters}', so its last axis is resized; if that holds "
            f"the channels, pass layout='N{letters}C', and otherwise layout='NC{letters}'",
            stacklevel=level,
        )


def _target(
    read: Reader, view: View, layout: Layout, size: tuple[int, ...], settings: Settings, post_ops: Any
) -> Target:
    batch, channels = layout.sizes(view.shape).n, layout.channel_count(view.shape, settings.channels)
    return target_of(read, layout.as_stored(view), batch, channels, size, view.dtype, settings, post_ops)


def _describe(view: View, layout: Layout, target: Target, resizing: _Pass, settings: Settings) -> Description:
    axes, region, transposed = resizing.axes, resizing.region, resizing.transposed
    picks = not transposed and all(axis.rule.picks for axis in axes)
    copies = check_types("grad_out" if transposed else "src", view.dtype, target, picks, settings)

    def operations(fetch: Fetch, out: View) -> Iterator[Operation]:
        source, written = layout.as_stored(view), target.layout.as_stored(out)
        given, part = (view, cropped(out, written, region)) if transposed else (cropped(view, source, region), out)
        if not view.size or part.shape != out.shape:
            yield fill(out)
        if not view.size:
            return
        work = dtypes.float32 if copies else work_type(axes, dtypes.arithmetic(view.dtype, out.dtype))
        geometry = Geometry(axes, work, transposed, saturated(resizing.fill, out.dtype).tobytes())
        if resizing.is_window:
            geometry = geometry._replace(rows_first=survey.rows_first(geometry))
        given = fetch(given, source.order, source.has_packed_rows)
        steps, operands = yield from target.chain.bind(fetch, out, written, work)
        src, part = (as_bits(each) if copies else each for each in (given, part))
        weighing = None if copies else resizing.weighing
        plan = Plan(Array.of(src, source), Array.of(part, written), target.channels, copies, steps, weighing)
        yield Resize(geometry, plan, src, part, operands)
        yield from zero_padding(written.canonical(out), target.channels)

    return Description((target.result(),), operations)


def saturated(number: float, dtype: DType) -> np.ndarray:
    """As resampling rounds a result, with ties to even."""
    if dtypes.is_float(dtype):
        return dtypes.rounded(number, dtype)
    if dtype == dtypes.bool_:
        return np.array(number != 0)
    limits = np.iinfo(dtype)
    return np.array(0 if math.isnan(number) else round(min(max(number, limits.min), limits.max)), dtype)
