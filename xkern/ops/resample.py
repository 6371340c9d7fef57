"""Resizing and its gradient: the public functions, and the entries by which adapters bring their own tap tables."""

import math
from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple

import numpy as np

from xkern.core import dtypes, layouts, options
from xkern.core.arrays import NUMPY, kind_of
from xkern.core.call import Call
from xkern.core.dtypes import DType
from xkern.core.entry import operator
from xkern.core.layouts import Layout
from xkern.core.view import View
from xkern.ops.resample_plan import Array, Plan, cached_geometry
from xkern.ops.resample_post import Chain
from xkern.ops.resample_taps import COORDINATES, INTERPOLATIONS, Taps, axis_taps

__all__ = ["Taps", "resample", "resample_backward", "resample_by_tables", "resample_by_tables_backward"]

TYPES = (*dtypes.FLOATS, dtypes.int8, dtypes.uint8, dtypes.int16, dtypes.uint16, dtypes.int32)
_MOST_FLOAT32_SHRINK = 1024  # the rounding errors of a longer chain of like terms add up to over 1e-5


class _Rule(NamedTuple):
    """How the tables of the forward pass are made, from the source's size, the result's size and the working type."""

    tables: Callable[[tuple[int, ...], tuple[int, ...], DType], Sequence[Taps]]
    key: Hashable
    nearest: bool
    averages: bool = False  # its taps grow in number with the shrink factor


@operator
def resample(
    src: Any,
    size: int | Sequence[int] | None = None,
    *,
    scale: float | Sequence[float] | None = None,
    interpolation: str = "linear",
    coordinates: str = "half_pixel",
    antialias: bool = False,
    layout: str | None = None,
    out_layout: str | None = None,
    channels: int | None = None,
    out_dtype: Any = None,
    post_ops: Sequence[Any] = (),
    out: Any = None,
    device: Any = None,
) -> Any:
    """Resizes the 1 to 3 spatial axes of `src` to `size`, slowest axis first, or by the factor `scale`.

    `interpolation` is "nearest", "linear", "cubic" or "area"; `antialias` widens the linear or cubic kernel when
    shrinking. `coordinates` is "half_pixel", "align_corners" or "asymmetric". Each value goes through `post_ops`
    (see `xkern.post`) and is then rounded once to `out_dtype` and written in `out_layout`, all in one pass.
    """
    with Call("resample", device) as call:
        view = call.read("src", src)
        if (size is None) == (scale is None):
            raise ValueError(
                f"exactly one of size and scale must be given, got {'neither' if size is None else 'both'}"
            )
        if scale is None:
            source = _layout_for("size", size, layout, "src", view)
            size = options.integers("size", size, len(source.spatial), least=0)
        else:
            source = _layout_for("scale", scale, layout, "src", view)
            size = _scaled(source.spatial_size(view.shape), scale)
        rule = _own_rule(interpolation, coordinates, antialias)
        return _run(call, view, source, size, rule, out_dtype, out, False, out_layout, channels, post_ops)


@operator
def resample_backward(
    grad_out: Any,
    src_size: int | Sequence[int],
    *,
    interpolation: str = "linear",
    coordinates: str = "half_pixel",
    antialias: bool = False,
    layout: str | None = None,
    out_layout: str | None = None,
    channels: int | None = None,
    out_dtype: Any = None,
    out: Any = None,
    device: Any = None,
) -> Any:
    """The gradient of `resample` with respect to a source of spatial size `src_size`: its exact transpose.

    `layout` describes `grad_out`, and `out_layout` the result.
    """
    with Call("resample_backward", device) as call:
        view = call.read("grad_out", grad_out)
        source = _layout_for("src_size", src_size, layout, "grad_out", view)
        size = options.integers("src_size", src_size, len(source.spatial), least=0)
        rule = _own_rule(interpolation, coordinates, antialias)
        return _run(call, view, source, size, rule, out_dtype, out, True, out_layout, channels)


def resample_by_tables(
    name: str,
    src: Any,
    size: tuple[int, ...],
    tables: Callable[[], Sequence[Taps]],
    key: Hashable,
    *,
    layout: str | None = None,
    nearest: bool = False,
    fill: float = 0,
    out_dtype: Any = None,
    out: Any = None,
    device: Any = None,
) -> Any:
    """Private: `resample` with the caller's own `Taps`, one for each spatial axis. Errors name the operator `name`.

    `tables` is called only once the result is known to fit in memory and not to be empty. What it returns is cached
    under `key` and the two sizes, so those must determine it. `nearest` promises that no table has weights: any dtype
    is then copied bit for bit. An output that is outside on any axis is `fill`, rounded and saturated to its type.
    """
    with Call(name, device) as call:
        view = call.read("src", src)
        source = _layout_for("size", size, layout, "src", view)
        size = options.integers("size", size, len(source.spatial), least=0)
        rule = _Rule(lambda *sizes: tables(), (name, key), nearest)
        return _run(call, view, source, size, rule, out_dtype, out, False, fill=fill)


def resample_by_tables_backward(
    name: str,
    grad_out: Any,
    src_size: tuple[int, ...],
    tables: Callable[[], Sequence[Taps]],
    key: Hashable,
    *,
    layout: str | None = None,
    out_dtype: Any = None,
    out: Any = None,
    device: Any = None,
) -> Any:
    """Private: the gradient of `resample_by_tables`, from the forward pass's own `tables` and `key`."""
    with Call(name, device) as call:
        view = call.read("grad_out", grad_out)
        source = _layout_for("src_size", src_size, layout, "grad_out", view)
        size = options.integers("src_size", src_size, len(source.spatial), least=0)
        return _run(call, view, source, size, _Rule(lambda *sizes: tables(), (name, key), False), out_dtype, out, True)


def _layout_for(name: str, per_axis: Any, layout: Any, array_name: str, view: View) -> Layout:
    """The array's layout, given the argument `name` that has one entry for each spatial axis or one for all."""
    if options.is_sequence(per_axis):
        rank = len(per_axis[:4])  # a huge range has no len()
        if not 1 <= rank <= 3:
            raise ValueError(
                f"{name} must have 1, 2 or 3 entries, one for each spatial axis, got {options.describe(per_axis)}"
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
        raise ValueError(f"scale must be above 0, got {options.describe(scale)}")
    # The cap only keeps the product finite: a result of that size is refused.
    return tuple([max(1, math.floor(min(n * factor, 2.0**63))) for n, factor in zip(src_size, factors, strict=True)])


def _own_rule(interpolation: Any, coordinates: Any, antialias: Any) -> _Rule:
    interpolation = options.choice("interpolation", interpolation, INTERPOLATIONS)
    coordinates = options.choice("coordinates", coordinates, COORDINATES)
    antialias = options.flag("antialias", antialias)
    if antialias and interpolation not in ("linear", "cubic"):
        raise ValueError(f"antialias needs interpolation 'linear' or 'cubic', got {interpolation!r}")
    if interpolation == "area" and coordinates != "half_pixel":
        raise ValueError(f"interpolation 'area' needs coordinates 'half_pixel', got {coordinates!r}")

    def tables(src_size: tuple[int, ...], size: tuple[int, ...], work: DType) -> list[Taps]:
        return [
            axis_taps(*pair, interpolation, coordinates, antialias, work) for pair in zip(src_size, size, strict=True)
        ]

    averages = antialias or interpolation == "area"
    return _Rule(tables, (interpolation, coordinates, antialias), interpolation == "nearest", averages)


def _result_type(view: View, out_dtype: Any, out: Any) -> DType:
    if out_dtype is not None:
        return dtypes.parse("out_dtype", out_dtype)
    if out is None:
        return view.dtype
    kind_of(out).check_writable("out", out)
    return kind_of(out).view("out", out).dtype


def _run(
    call: Call,
    view: View,
    layout: Layout,
    size: tuple[int, ...],
    rule: _Rule,
    out_dtype: Any,
    out: Any,
    backward: bool,
    out_layout: Any = None,
    channels: Any = None,
    post_ops: Any = (),
    fill: float = 0,
) -> Any:
    """Either pass. `size` is the spatial size of its own result."""
    own_size, batch = layout.spatial_size(view.shape), layout.sizes(view.shape).n
    src_size, dst_size = (size, own_size) if backward else (own_size, size)
    if any(before == 0 < after for before, after in zip(src_size, dst_size, strict=True)):
        raise ValueError(
            f"a source axis of length 0 must stay empty, got the source size {options.describe(src_size)} "
            f"and the resized size {options.describe(dst_size)}"
        )
    count = layout.channel_count(view.shape, channels)
    source = wanted = layout.as_stored(view)
    if out_layout is not None:
        wanted = layouts.parse("out_layout", out_layout)
        wanted.check_holds("out_layout", batch, count, len(size))
    shape, dtype = wanted.shape(batch, count, size), _result_type(view, out_dtype, out)
    chain = Chain(call, post_ops, shape, wanted)
    if chain.reads_out and out is None:
        raise ValueError("post_ops holds a sum, which reads what out held before the call; pass out=")
    copies = rule.nearest and not backward and dtype == view.dtype and not chain.ops
    if not copies:
        dtypes.require("the dtype of grad_out" if backward else "the dtype of src", view.dtype, TYPES)
        dtypes.require("the dtype of out" if out_dtype is None else "out_dtype", dtype, TYPES)

    target = call.output(
        out,
        shape,
        dtype,
        order=wanted.order,
        fits=lambda each: wanted.as_stored(each).has_packed_rows(each),
        preload=chain.reads_out,
    )
    if not target.size or not view.size:
        call.zero(target)
        return call.finish()

    written, work = wanted.as_stored(target), dtypes.float32 if copies else dtypes.arithmetic(view.dtype, dtype)
    shrinks = [before / after for before, after in zip(src_size, dst_size, strict=True)]
    if rule.averages and max(shrinks[-1], math.prod(max(1, each) for each in shrinks[:-1])) > _MOST_FLOAT32_SHRINK:
        work = dtypes.float64
    geometry = cached_geometry(
        lambda: rule.tables(src_size, dst_size, work), rule.key, src_size, dst_size, work, backward
    )
    view = call.fetch(view, source.order, source.has_packed_rows)
    steps, operands = chain.bind(target, written, work)
    read, write = (each.retype(dtypes.unsigned(dtype.itemsize)) if copies else each for each in (view, target))
    plan = Plan(Array.of(read, source), Array.of(write, written), count, copies, steps)
    call.backend("resample").resize(geometry, plan, read, write, operands)

    for axis, runs in zip(written.spatial, geometry.outside, strict=True):
        for start, stop in runs:
            part = target.slice(axis, start, stop)
            call.copy(NUMPY.view("fill", _saturated(fill, dtype)).broadcast_to(part.shape), part)
    if written.block_size and count % written.block_size:
        blocks = written.canonical(target)
        last = blocks.slice(1, blocks.shape[1] - 1, blocks.shape[1])
        call.zero(last.slice(5, count % written.block_size, written.block_size))
    return call.finish()


def _saturated(number: float, dtype: DType) -> np.ndarray:
    if dtypes.is_float(dtype):
        return dtypes.rounded(number, dtype)
    if dtype == dtypes.bool_:
        return np.array(number != 0)
    limits = np.iinfo(dtype)
    return np.array(0 if math.isnan(number) else round(min(max(number, limits.min), limits.max)), dtype)
