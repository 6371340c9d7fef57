"""Resizing and its gradient: by xkern's own rules, or by an adapter's."""

import math
import sys
from collections.abc import Iterator
from typing import Any, NamedTuple, get_args

import numpy as np

from xkern.core import dtypes, hints, layouts, options
from xkern.core.dtypes import DType
from xkern.core.layouts import Layout
from xkern.core.view import View
from xkern.formulas.taps import Rule, own_rule
from xkern.plans.backend import Operation
from xkern.plans.description import Description, Fetch, Reader, Result
from xkern.plans.operations import fill, zero_padding
from xkern.plans.post import Chain
from xkern.plans.resample_operations import Array, Plan, Resize
from xkern.plans.resample_tables import Method, geometry_of

_FILTERS, _COORDINATES = get_args(hints.ResampleFilter), get_args(hints.ResampleCoordinates)
TYPES = (*dtypes.FLOATS, dtypes.int8, dtypes.uint8, dtypes.int16, dtypes.uint16, dtypes.int32)
_MOST_FLOAT32_SHRINK = 1024  # the rounding errors of a longer chain of like terms add up to over 1e-5


class Settings(NamedTuple):
    """The user's options, not yet checked."""

    interpolation: Any
    coordinates: Any
    antialias: Any
    layout: Any
    out_layout: Any
    channels: Any
    out_dtype: Any


def describe(read: Reader, src: Any, size: Any, scale: Any, settings: Settings, post_ops: Any) -> Description:
    view = read("src", src)
    if (size is None) == (scale is None):
        raise ValueError(f"exactly one of size and scale must be given, got {'neither' if size is None else 'both'}")
    if scale is None:
        source = _layout_for("size", size, settings.layout, "src", view)
        size = options.integers("size", size, len(source.spatial), least=0)
    else:
        source = _layout_for("scale", scale, settings.layout, "src", view)
        size = _scaled(source.spatial_size(view.shape), scale)
    return _describe(read, view, source, size, Method(_own_rule(*settings[:3])), *settings[4:], post_ops=post_ops)


def describe_gradient(read: Reader, grad_out: Any, src_size: Any, settings: Settings) -> Description:
    view = read("grad_out", grad_out)
    source = _layout_for("src_size", src_size, settings.layout, "grad_out", view)
    size = options.integers("src_size", src_size, len(source.spatial), least=0)
    return _describe(read, view, source, size, Method(_own_rule(*settings[:3]), transposed=True), *settings[4:])


def describe_by_rule(read: Reader, x: Any, size: Any, method: Method, layout: Any, out_dtype: Any) -> Description:
    """For adapters: either pass, with another library's rule."""
    names = ("src_size", "grad_out") if method.transposed else ("size", "src")
    view = read(names[1], x)
    source = _layout_for(names[0], size, layout, names[1], view)
    size = options.integers(names[0], size, len(source.spatial), least=0)
    return _describe(read, view, source, size, method, None, None, out_dtype)


def _layout_for(name: str, per_axis: Any, layout: Any, array_name: str, view: View) -> Layout:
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


def _scaled(src_size: tuple[int, ...], scale: Any) -> tuple[int, ...]:
    factors = [
        options.real("scale", each) for each in (scale if options.is_sequence(scale) else [scale] * len(src_size))
    ]
    if min(factors) <= 0:
        raise ValueError(f"scale must be above 0, got {options.shown(scale)}")
    if any(map(options.is_symbolic, src_size)):
        larger = sys.modules["torch"].sym_max
        return tuple([larger(1, math.floor(n * factor)) for n, factor in zip(src_size, factors, strict=True)])
    # The cap only keeps the product finite: a result of that size is refused.
    return tuple([max(1, math.floor(min(n * factor, 2.0**63))) for n, factor in zip(src_size, factors, strict=True)])


def _own_rule(interpolation: Any, coordinates: Any, antialias: Any) -> Rule:
    interpolation = options.choice("interpolation", interpolation, _FILTERS)
    coordinates = options.choice("coordinates", coordinates, _COORDINATES)
    antialias = options.flag("antialias", antialias)
    if antialias and interpolation not in ("linear", "cubic"):
        raise ValueError(f"antialias needs interpolation 'linear' or 'cubic', got {interpolation!r}")
    if interpolation == "area" and coordinates != "half_pixel":
        raise ValueError(f"interpolation 'area' needs coordinates 'half_pixel', got {coordinates!r}")

    return own_rule(interpolation, coordinates, antialias)


def _describe(
    read: Reader,
    view: View,
    layout: Layout,
    size: tuple[int, ...],
    method: Method,
    out_layout: Any,
    channels: Any,
    out_dtype: Any,
    post_ops: Any = (),
) -> Description:
    """Either pass. `size` is the spatial size of its own result."""
    rule, backward = method.rule, method.transposed
    own_size, batch = layout.spatial_size(view.shape), layout.sizes(view.shape).n
    src_size, dst_size = (size, own_size) if backward else (own_size, size)
    if any(before == 0 < after for before, after in zip(src_size, dst_size, strict=True)):
        raise ValueError(
            f"a source axis of length 0 must stay empty, got the source size {options.shown(src_size)} "
            f"and the resized size {options.shown(dst_size)}"
        )
    count = layout.channel_count(view.shape, channels)
    source = wanted = layout.as_stored(view)
    if out_layout is not None:
        wanted = layouts.parse("out_layout", out_layout)
        wanted.check_holds("out_layout", batch, count, len(size))
    shape, dtype = (
        wanted.shape(batch, count, size),
        read.out_dtype() if out_dtype is None else dtypes.parse("out_dtype", out_dtype),
    )
    dtype = view.dtype if dtype is None else dtype
    chain = Chain(read, post_ops, shape, wanted, count, dtype)
    if chain.reads_out and read.out_dtype() is None:
        raise ValueError("post_ops holds a sum, which reads what out held before the call; pass out=")
    copies = rule.picks and not backward and dtype == view.dtype and not chain.ops
    if not copies:
        dtypes.require("the dtype of grad_out" if backward else "the dtype of src", view.dtype, TYPES)
        dtypes.require("the dtype of out" if out_dtype is None else "out_dtype", dtype, TYPES)

    def operations(fetch: Fetch, out: View) -> Iterator[Operation]:
        if not view.size:
            yield fill(out)
            return
        written, work = wanted.as_stored(out), dtypes.float32 if copies else dtypes.arithmetic(view.dtype, dtype)
        shrinks = [before / after for before, after in zip(src_size, dst_size, strict=True)]
        if rule.averages and max(shrinks[-1], math.prod(max(1, each) for each in shrinks[:-1])) > _MOST_FLOAT32_SHRINK:
            work = dtypes.float64
        geometry = geometry_of(method, src_size, dst_size, work)
        given = fetch(view, source.order, source.has_packed_rows)
        steps, operands = yield from chain.bind(fetch, out, written, work)
        src, target = (each.retype(dtypes.unsigned(dtype.itemsize)) if copies else each for each in (given, out))
        plan = Plan(Array.of(src, source), Array.of(target, written), count, copies, steps)
        yield Resize(geometry, plan, src, target, operands)
        for axis, runs in zip(written.spatial, geometry.outside, strict=True):
            yield from (fill(out.slice(axis, *run), _saturated(method.fill, dtype)) for run in runs)
        yield from zero_padding(written.canonical(out), count)

    def fits(out: View) -> bool:
        return wanted.as_stored(out).has_packed_rows(out)

    return Description((Result(shape, dtype, wanted.order, fits, is_read=chain.reads_out),), operations)


def _saturated(number: float, dtype: DType) -> np.ndarray:
    if dtypes.is_float(dtype):
        return dtypes.rounded(number, dtype)
    if dtype == dtypes.bool_:
        return np.array(number != 0)
    limits = np.iinfo(dtype)
    return np.array(0 if math.isnan(number) else round(min(max(number, limits.min), limits.max)), dtype)
