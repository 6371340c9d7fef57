"""Sampling an image or a volume at the positions that a map or a matrix gives, and the gradients of that."""

import dataclasses
import functools
from collections.abc import Generator, Iterator
from typing import Any, NamedTuple, get_args

import numpy as np

from xkern.core import dtypes, hints, layouts, options
from xkern.core.arrays import temporary
from xkern.core.conversion import for_copying
from xkern.core.dtypes import DType
from xkern.core.errors import warn_caller
from xkern.core.layouts import Axes, Layout
from xkern.core.options import shown
from xkern.core.view import View
from xkern.formulas.filters import FILTERS
from xkern.formulas.remap import BORDERS, REFLECTED
from xkern.plans import spline
from xkern.plans.backend import Operation
from xkern.plans.description import Description, Fetch, Reader, Result, any_strides
from xkern.plans.operations import fill, zero_padding
from xkern.plans.post import Chain
from xkern.plans.remap_fill import fill_bytes
from xkern.plans.remap_operations import DataGradient, Finish, Forward, MapGradient, Plan, lines_of
from xkern.plans.remap_positions import Given, converted, fetch_positions, read_index, read_map, read_matrix
from xkern.plans.weighing import has_alpha, weighing_of

MOST_SAMPLES = 16
MOST_COLOURS, _LEAST_SIDE = 4, 64
_FILTERS, _COORDINATES = get_args(hints.RemapFilter), get_args(hints.RemapCoordinates)
_BLENDED = (*dtypes.FLOATS, dtypes.int8, dtypes.uint8, dtypes.int16, dtypes.uint16)
_CONVERTED = (*_BLENDED, dtypes.int32)


class Settings(NamedTuple):
    """The user's options for all passes, not yet checked."""

    interpolation: Any
    border: Any
    border_value: Any
    coordinates: Any
    layout: Any
    channels: Any
    samples: Any = 1
    # For adapters: a NaN position gives NaN and not the fill, if floats are blended. It also admits `REFLECTED`.
    spreads_nan: bool = False


class Extras(NamedTuple):
    """The user's options for the forward pass alone, not yet checked."""

    out_layout: Any = None
    out_dtype: Any = None
    post_ops: Any = ()
    nodata: Any = None
    min_valid: Any = 0.5
    alpha: Any = None
    swapped: bool = False  # the bytes of the source's elements are in the other order than its dtype says


class Window(NamedTuple):
    """Makes a call one block of a larger one, with that call's bits. Each is given slowest axis first.

    The source holds the samples from `src_start` on, which may be negative, of a source of `src_size` as its border
    extends it. The result is the outputs from `out_start` on.
    """

    src_size: tuple[int, ...]
    src_start: tuple[int, ...]
    out_start: tuple[int, ...]


NO_EXTRAS = Extras()


def describe(
    read: Reader,
    src: Any,
    map_xy: Any,
    settings: Settings,
    index: Any = None,
    extras: Extras = NO_EXTRAS,
    window: Window | None = None,
) -> Description:
    image = _read_source(read, src, settings, extras)
    return _describe_forward(read, image, read_map(read, map_xy), index, settings, extras, window, has_alpha(src))


def describe_warp(
    read: Reader,
    src: Any,
    matrix: Any,
    size: Any,
    settings: Settings,
    index: Any = None,
    extras: Extras = NO_EXTRAS,
    window: Window | None = None,
) -> Description:
    image = _read_source(read, src, settings, extras)
    given = read_matrix(read, matrix, size, image.place)
    return _describe_forward(read, image, given, index, settings, extras, window, has_alpha(src))


def describe_data_gradient(
    read: Reader, map_xy: Any, grad_out: Any, src_shape: Any, settings: Settings, index: Any = None
) -> Description:
    given = read_map(read, map_xy)
    return _describe_data_gradient(read, given, read("grad_out", grad_out), src_shape, settings, index)


def describe_warp_data_gradient(
    read: Reader, grad_out: Any, matrix: Any, src_shape: Any, settings: Settings, index: Any = None
) -> Description:
    """`grad_out` comes first, since it and not the matrix decides the result's kind and place."""
    upstream = read("grad_out", grad_out)
    given = read_matrix(read, matrix, None, upstream.place)
    return _describe_data_gradient(read, given, upstream, src_shape, settings, index)


def describe_map_gradient(
    read: Reader, src: Any, map_xy: Any, grad_out: Any, settings: Settings, index: Any = None
) -> Description:
    image, given = read("src", src), read_map(read, map_xy)
    return _describe_position_gradient(read, image, given, read("grad_out", grad_out), settings, index)


def describe_matrix_gradient(
    read: Reader, src: Any, matrix: Any, grad_out: Any, settings: Settings, index: Any = None
) -> Description:
    image = read("src", src)
    given = read_matrix(read, matrix, None, image.place)
    return _describe_position_gradient(read, image, given, read("grad_out", grad_out), settings, index)


def with_batch(layout: Layout, has_batch: bool = True) -> Layout:
    """The same layout with an N, or without."""
    if (layout.batch is not None) == has_batch:
        return layout
    by = 1 if has_batch else -1
    blocks, lanes = (None if axis is None else axis + by for axis in (layout.blocks, layout.lanes))
    name, spatial = "N" + layout.name if has_batch else layout.name[1:], tuple([axis + by for axis in layout.spatial])
    return dataclasses.replace(
        layout, name=name, batch=0 if has_batch else None, blocks=blocks, spatial=spatial, lanes=lanes
    )


def looks_channels_last(settings: Settings, shape: tuple[int, ...], rank: int) -> bool:
    """Whether a source that is taken as having its channels first is more likely a batch of colour images."""
    if settings.layout is not None or settings.spreads_nan or len(shape) != rank + 2:
        return False
    return (
        not any(map(options.is_symbolic, shape)) and 1 < shape[-1] <= MOST_COLOURS and min(shape[1:-1]) >= _LEAST_SIDE
    )


class _Call(NamedTuple):
    """What all passes work out alike."""

    plan: Plan
    layout: Layout  # of the result and `grad_out`
    images: int  # of the result
    picks: View | None  # the index

    def shape(self, layout: Layout) -> tuple[int, ...]:
        return layout.shape(self.images, self.plan.channels, self.plan.output_size[::-1])


def _read_source(read: Reader, src: Any, settings: Settings, extras: Extras) -> View:
    """Labels, such as the indices of a palette, may be picked but not computed with."""
    picks = isinstance(settings.interpolation, str) and settings.interpolation.lower() == "nearest"
    return read("src", for_copying(src) if picks and extras.post_ops in ((), []) else src)


def _describe_forward(
    read: Reader,
    image: View,
    given: Given,
    index: Any,
    settings: Settings,
    extras: Extras,
    window: Window | None,
    implies_alpha: bool,
) -> Description:
    source = layouts.resolve(settings.layout, "src", image.shape, given.rank).as_stored(image)
    call = _call(read, settings, given, index, source, "src", image.shape, image.dtype, None)
    plan, wanted = call.plan if window is None else _in_window(call.plan, window), call.layout
    if extras.out_layout is not None:
        wanted = layouts.parse("out_layout", extras.out_layout)
        if source.batch is None and given.batch is not None and wanted.batch is None:
            raise ValueError(f"out_layout must start with N, as {given.name} has a leading axis, got {wanted.name!r}")
        wanted.check_holds("out_layout", call.images, plan.channels, plan.rank)
    dtype = read.out_dtype() if extras.out_dtype is None else dtypes.parse("out_dtype", extras.out_dtype)
    dtype, shape = image.dtype if dtype is None else dtype, call.shape(wanted)
    chain = Chain(read, extras.post_ops, shape, wanted, plan.channels, dtype)
    if chain.reads_out and read.out_dtype() is None:
        raise ValueError("post_ops holds a sum, which reads what out held before the call; pass out=")
    picks = plan.interpolation == "nearest"
    copies, work = picks and dtype == image.dtype and not chain.ops, dtypes.arithmetic(image.dtype, dtype)
    if not copies:
        purpose = "out_dtype or post_ops" if picks else f"{plan.interpolation} interpolation"
        dtypes.require(f"the dtype of src, for {purpose},", image.dtype, _CONVERTED if picks else _BLENDED)
        dtypes.require("the dtype of out" if extras.out_dtype is None else "out_dtype", dtype, _CONVERTED)
    weighing = weighing_of(
        extras.nodata,
        extras.min_valid,
        extras.alpha,
        implies_alpha=implies_alpha,
        interpolations=[plan.interpolation],
        channels=plan.channels,
        source=image.dtype,
        result=dtype,
    )

    if looks_channels_last(settings, image.shape, plan.rank):
        axes = "DHW"[-plan.rank :]
        warn_caller(
            f"src of shape {image.shape} is taken as 'NC{axes}', so its last axis is sampled; if that holds the "
            f"channels, pass layout='N{axes}C', and otherwise layout='NC{axes}'"
        )

    def operations(fetch: Fetch, out: View) -> Iterator[Operation]:
        stored, sampling = wanted.as_stored(out), plan
        if FILTERS[plan.interpolation].prefiltered:
            assert not extras.swapped
            sampling, src = yield from _coefficients(plan, _fetch_packed(fetch, source, image), work)
        else:
            src = source.canonical(fetch(image, fits=any_strides))
        positions = yield from fetch_positions(fetch, given, call.picks)
        steps, operands = yield from chain.bind(fetch, out, stored, work)
        finish = Finish(work, copies, extras.swapped, None if copies else weighing, steps, operands)
        yield Forward(sampling, _for_each_result(src, call), positions, stored.canonical(out), finish)
        yield from zero_padding(stored.canonical(out), plan.channels)  # kernels may treat padding lanes as channels

    def fits(out: View) -> bool:
        return _has_lines(wanted.as_stored(out), out)

    return Description((Result(shape, dtype, wanted.order, fits, is_read=chain.reads_out),), operations)


def _describe_data_gradient(
    read: Reader, given: Given, upstream: View, src_shape: Any, settings: Settings, index: Any
) -> Description:
    dtype = dtypes.require("the dtype of grad_out", upstream.dtype, dtypes.FLOATS)
    shape = options.integers("src_shape", src_shape, least=0)
    named = layouts.resolve(settings.layout, "src_shape", shape, given.rank)
    call = _call(read, settings, given, index, named, "src_shape", shape, dtype, upstream)
    plan, arriving = call.plan, call.layout.as_stored(upstream)
    stored = with_batch(arriving, named.batch is not None)

    def operations(fetch: Fetch, out: View) -> Iterator[Operation]:
        if not upstream.size:
            yield fill(out)
            return
        positions = yield from fetch_positions(fetch, given, call.picks)
        factors, written = _fetch_upstream(fetch, arriving, upstream), stored.canonical(out)
        if FILTERS[plan.interpolation].prefiltered:
            work, border = dtypes.arithmetic(dtype), BORDERS[plan.border]
            grad = temporary(spline.coefficient_shape(written.shape, plan.rank, border, work), work, out.place)
            yield DataGradient(
                _on_coefficients(plan, dtype, work), positions, (yield from converted(factors, work)), grad
            )
            yield from spline.prefilter_gradient(grad, written, plan.rank, border)
        else:
            yield DataGradient(plan, positions, factors, written)
        yield from zero_padding(written, plan.channels)

    return Description((Result(shape, dtype, stored.order, functools.partial(_has_lines, stored)),), operations)


def _describe_position_gradient(
    read: Reader, image: View, given: Given, upstream: View, settings: Settings, index: Any
) -> Description:
    dtypes.require("the dtype of src", image.dtype, dtypes.FLOATS)
    if upstream.dtype != image.dtype:
        raise TypeError(f"grad_out must have the dtype of src, {image.dtype}, got {upstream.dtype}")
    source = layouts.resolve(settings.layout, "src", image.shape, given.rank).as_stored(image)
    call = _call(read, settings, given, index, source, "src", image.shape, image.dtype, upstream)

    def operations(fetch: Fetch, *outs: View) -> Iterator[Operation]:
        plan, work = call.plan, dtypes.arithmetic(image.dtype)
        if not upstream.size or plan.interpolation == "nearest":
            yield from map(fill, outs)
            return
        src, factors = _fetch_packed(fetch, source, image), _fetch_upstream(fetch, call.layout, upstream)
        if FILTERS[plan.interpolation].prefiltered:
            plan, src = yield from _coefficients(plan, src, work)
            factors = yield from converted(factors, work)
        positions = yield from fetch_positions(fetch, given, call.picks)
        yield MapGradient(plan, _for_each_result(src, call), positions, factors, given.flattened(outs))

    return Description(given.gradients(), operations)


def _call(
    read: Reader,
    settings: Settings,
    given: Given,
    index: Any,
    layout: Layout,
    name: str,
    shape: tuple[int, ...],
    dtype: DType,
    upstream: View | None,
) -> _Call:
    """`layout`, `shape` and `dtype` are the source's, and `name` is the argument that they come from."""
    interpolation = options.choice("interpolation", settings.interpolation, _FILTERS)
    border = options.choice("border", settings.border, BORDERS)
    coordinates = options.choice("coordinates", settings.coordinates, _COORDINATES + REFLECTED * settings.spreads_nan)
    batch, channels = layout.sizes(shape).n, layout.channel_count(shape, settings.channels)
    picked, images = read_index(read, index, given, batch), batch
    if given.batch is not None and (picked is not None or given.batch != 1):
        images = given.batch
        if picked is None and batch not in (1, images):
            raise ValueError(
                f"the N of {given.name} must be 1 or that of {name}, {shown(batch)}, got {images}; "
                "to say which image each result comes from, pass index="
            )
    result = layout if given.batch is None else with_batch(layout)
    size = layout.spatial_size(shape)
    has_axes = upstream is not None and upstream.ndim == result.rank
    output_size = given.output_size(result.spatial_size(upstream.shape) if upstream and has_axes else size)
    result_shape = result.shape(images, channels, output_size)
    if (0 in size or batch == 0) and 0 not in result_shape:
        raise ValueError(f"{name} must have at least one pixel to sample, got shape {shown(shape)}")
    if upstream is not None and upstream.shape != result_shape:
        raise ValueError(f"grad_out must have the result's shape {shown(result_shape)}, got {upstream.shape}")
    zeros = (0,) * len(size)
    plan = Plan(
        interpolation,
        coordinates,
        BORDERS.index(border),
        _fill(settings.border_value, channels, dtype, interpolation),
        channels,
        source_size=size[::-1],
        output_size=output_size[::-1],
        unit_size=size[::-1],
        shift=zeros,
        output_start=zeros,
        samples=_samples(settings.samples, interpolation),
        spreads_nan=settings.spreads_nan and interpolation != "nearest" and dtypes.is_float(dtype),
    )
    return _Call(plan, result, images, picked)


def _fill(border_value: Any, channels: int, dtype: DType, interpolation: str) -> bytes:
    elements = fill_bytes(border_value, channels, dtype, interpolation == "nearest")
    if FILTERS[interpolation].prefiltered and not np.isfinite(np.frombuffer(elements, dtype)).all():
        raise ValueError(
            f"border_value must be finite in {dtype} for interpolation 'spline', which would spread it over the image, "
            f"got {shown(border_value)}"
        )
    return elements


def _samples(given: Any, interpolation: str) -> int:
    samples = options.integer("samples", given)
    if not 1 <= samples <= MOST_SAMPLES:
        raise ValueError(f"samples must be from 1 to {MOST_SAMPLES}, got {shown(samples)}")
    if samples > 1 and interpolation == "nearest":
        raise ValueError(f"samples must be 1 for interpolation 'nearest', which averages nothing, got {samples}")
    return samples


def _in_window(plan: Plan, window: Window) -> Plan:
    shift = tuple([-start for start in window.src_start[::-1]])
    return plan._replace(unit_size=window.src_size[::-1], shift=shift, output_start=window.out_start[::-1])


def _on_coefficients(plan: Plan, dtype: DType, work: DType) -> Plan:
    """The plan for sampling the spline's coefficients of a source of `dtype`."""
    margin = spline.margin(BORDERS[plan.border], work)
    return plan._replace(
        fill=np.frombuffer(plan.fill, dtype).astype(work).tobytes(),
        source_size=tuple([length + 2 * margin for length in plan.source_size]),
        shift=tuple([shift + margin for shift in plan.shift]),
    )


def _coefficients(plan: Plan, src: View, work: DType) -> Generator[Operation, None, tuple[Plan, View]]:
    coefficients = yield from spline.prefilter(src, plan.rank, BORDERS[plan.border], plan.fill, work)
    return _on_coefficients(plan, src.dtype, work), coefficients


def _for_each_result(src: View, call: _Call) -> View:
    """A single image is repeated, unless an index picks it."""
    sizes, strides = Axes(*src.shape), Axes(*src.strides)
    if call.picks is not None or sizes.n == call.images:
        return src
    return src.restride(sizes._replace(n=call.images), strides._replace(n=0))


def _has_lines(layout: Layout, view: View) -> bool:
    return lines_of(layout.canonical(view)) is not None


def _fetch_packed(fetch: Fetch, layout: Layout, image: View) -> View:
    return layout.canonical(fetch(image, layout.order, layout.has_packed_rows))


def _fetch_upstream(fetch: Fetch, layout: Layout, upstream: View) -> View:
    return layout.canonical(fetch(upstream, layout.order, functools.partial(_has_lines, layout)))
