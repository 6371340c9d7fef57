"""Sampling an image or a volume at the positions in a map, and the two gradients of that."""

import functools
import math
from typing import Any, NamedTuple

import numpy as np

from xkern.core import dtypes, layouts, options
from xkern.core.call import Call
from xkern.core.dtypes import DType, float32, float64
from xkern.core.entry import operator
from xkern.core.layouts import Layout
from xkern.core.options import describe
from xkern.core.view import View
from xkern.formulas.remap import BORDERS, COORDINATES, TAPS
from xkern.ops.remap_plan import Map, Plan, lines_of

_BLENDED = (*dtypes.FLOATS, dtypes.int8, dtypes.uint8, dtypes.int16, dtypes.uint16)


@operator
def remap(
    src: Any,
    map_xy: Any,
    *,
    interpolation: str = "linear",
    border: str = "replicate",
    border_value: Any = 0,
    coordinates: str = "pixel",
    layout: str | None = None,
    channels: int | None = None,
    out: Any = None,
    device: Any = None,
) -> Any:
    """Samples `src` at the position that `map_xy` gives for each output pixel.

    `map_xy` has shape (N, OH, OW, 2) and holds (x, y), or (N, OD, OH, OW, 3) for a volume. It may also be a tuple with
    an array for each of x, y and z. Without N, or with N = 1, it serves the whole batch.

    `interpolation` is "nearest", "linear" or "cubic". `border` is "replicate", "reflect", "reflect_101", "wrap" or
    "constant", which reads `border_value`: one number, or one for each channel. `coordinates` is "pixel", "offset"
    (from the output pixel, as optical flow), or torch's "normalized" or "normalized_align_corners".
    """
    with Call("remap", device) as call:
        image, given = call.read("src", src), _read_map(call, map_xy)
        stored = layouts.resolve(layout, "src", image.shape, given.rank).as_stored(image)
        settings = _Settings(interpolation, border, border_value, coordinates, channels)
        plan, shape = _plan(settings, given, stored, "src", image.shape, image.dtype, None)
        if plan.interpolation != "nearest":
            dtypes.require(f"the dtype of src, for {plan.interpolation} interpolation,", image.dtype, _BLENDED)
        target = call.output(out, shape, image.dtype, order=stored.order, fits=functools.partial(_has_lines, stored))
        if target.size:
            written = stored.canonical(target)
            call.backend("remap").forward(plan, _fetch_source(call, stored, image), _fetch_map(call, given), written)
            _zero_padding(call, plan, written)
        return call.finish()


@operator
def remap_backward_data(
    map_xy: Any,
    grad_out: Any,
    src_shape: Any,
    *,
    interpolation: str = "linear",
    border: str = "replicate",
    border_value: Any = 0,
    coordinates: str = "pixel",
    layout: str | None = None,
    channels: int | None = None,
    out: Any = None,
    device: Any = None,
) -> Any:
    """The gradient of `remap` for a `src` of shape `src_shape`, in the dtype of `grad_out`."""
    with Call("remap_backward_data", device) as call:
        given, upstream = _read_map(call, map_xy), call.read("grad_out", grad_out)
        dtypes.require("the dtype of grad_out", upstream.dtype, dtypes.FLOATS)
        shape = options.integers("src_shape", src_shape, least=0)
        named = layouts.resolve(layout, "src_shape", shape, given.rank)
        settings = _Settings(interpolation, border, border_value, coordinates, channels)
        plan, _ = _plan(settings, given, named, "src_shape", shape, upstream.dtype, upstream)
        stored = named.as_stored(upstream)
        target = call.output(out, shape, upstream.dtype, order=stored.order, fits=functools.partial(_has_lines, stored))
        if target.size and upstream.size:
            written, read = stored.canonical(target), _fetch_upstream(call, stored, upstream)
            call.backend("remap").backward_data(plan, _fetch_map(call, given), read, written)
            _zero_padding(call, plan, written)
        else:
            call.zero(target)
        return call.finish()


@operator
def remap_backward_map(
    src: Any,
    map_xy: Any,
    grad_out: Any,
    *,
    interpolation: str = "linear",
    border: str = "replicate",
    border_value: Any = 0,
    coordinates: str = "pixel",
    layout: str | None = None,
    channels: int | None = None,
    out: Any = None,
    device: Any = None,
) -> Any:
    """The gradient of `remap` for `map_xy`, in its form and shape: float64 for a float64 map, else float32.

    For a tuple of arrays the result and `out` are tuples. A map that serves a whole batch gets the batch's sum.
    """
    with Call("remap_backward_map", device) as call:
        image, given, upstream = call.read("src", src), _read_map(call, map_xy), call.read("grad_out", grad_out)
        dtypes.require("the dtype of src", image.dtype, dtypes.FLOATS)
        if upstream.dtype != image.dtype:
            raise TypeError(f"grad_out must have the dtype of src, {image.dtype}, got {upstream.dtype}")
        stored = layouts.resolve(layout, "src", image.shape, given.rank).as_stored(image)
        settings = _Settings(interpolation, border, border_value, coordinates, channels)
        plan, _ = _plan(settings, given, stored, "src", image.shape, image.dtype, upstream)
        targets = _map_outputs(call, given, out)
        if upstream.size and plan.interpolation != "nearest":
            arrays = (
                _fetch_source(call, stored, image),
                _fetch_map(call, given),
                _fetch_upstream(call, stored, upstream),
            )
            call.backend("remap").backward_map(plan, *arrays, given.flattened(targets))
        else:
            for target in targets:
                call.zero(target)
        return call.finish()


class _Settings(NamedTuple):
    """The user's options, not yet checked."""

    interpolation: Any
    border: Any
    border_value: Any
    coordinates: Any
    channels: Any


class _GivenMap(NamedTuple):
    views: tuple[View, ...]  # one, or those of a tuple
    batch: int | None
    size: tuple[int, ...]

    @property
    def rank(self) -> int:
        return len(self.size)

    def flattened(self, views: tuple[View, ...]) -> Map:
        """The back ends' form of arrays that are shaped like this map, and that `fits` accepts."""
        shape, first = (self.batch or 1, math.prod(self.size)), views[0]
        if len(views) == 1:
            if self._is_interleaved(first):
                return Map((first.restride((*shape, self.rank), (self._batch_stride(first), self.rank, 1)),))
            views = self._planes(first)
        return Map(tuple([view.restride(shape, (self._batch_stride(view), 1)) for view in views]))

    def fits(self, view: View) -> bool:
        """Whether kernels can walk this array. They can a flow of shape (N, 2, H, W) with its axis 1 moved last."""
        if len(self.views) > 1:
            return self._one_image(view).is_dense()
        return self._is_interleaved(view) or self._one_image(self._planes(view)[0]).is_dense()

    def _is_interleaved(self, view: View) -> bool:
        return self._one_image(view).is_dense()

    def _planes(self, view: View) -> tuple[View, ...]:
        return tuple(
            [view.restride(view.shape[:-1], view.strides[:-1], i * view.strides[-1]) for i in range(self.rank)]
        )

    def _one_image(self, view: View) -> View:
        return view if self.batch is None else view.restride(view.shape[1:], view.strides[1:])

    def _batch_stride(self, view: View) -> int:
        return view.strides[0] if self.batch not in (None, 1) else 0


def _read_map(call: Call, map_xy: Any) -> _GivenMap:
    if isinstance(map_xy, tuple):
        rank = len(map_xy)
        if rank not in (2, 3):
            raise ValueError(f"a tuple as map_xy must be (x, y) or (x, y, z), got {rank} entries")
        views = tuple([call.read(f"map_xy[{i}]", part) for i, part in enumerate(map_xy)])
        shape = views[0].shape
        if any(view.shape != shape for view in views):
            raise ValueError(f"the arrays of map_xy must have one shape, got {[view.shape for view in views]}")
        if any(view.dtype != views[0].dtype for view in views):
            raise TypeError(f"the arrays of map_xy must have one dtype, got {[view.dtype.name for view in views]}")
        if len(shape) not in (rank, rank + 1):
            raise ValueError(
                f"each of the {rank} arrays of map_xy must have {rank} or {rank + 1} axes, got shape {shape}"
            )
    else:
        views = (call.read("map_xy", map_xy),)
        shape, rank = views[0].shape[:-1], views[0].shape[-1] if views[0].ndim else 0
        if rank not in (2, 3) or len(shape) not in (rank, rank + 1):
            raise ValueError(
                f"map_xy must have shape (N, OH, OW, 2) or (N, OD, OH, OW, 3), with or without N, got {views[0].shape}"
            )
    if views[0].dtype == dtypes.bool_:
        raise TypeError("map_xy must hold integers or floats, got bool")
    return _GivenMap(views, shape[0] if len(shape) > rank else None, shape[-rank:])


def _plan(
    settings: _Settings,
    given: _GivenMap,
    layout: Layout,
    name: str,
    shape: tuple[int, ...],
    dtype: DType,
    upstream: View | None,
) -> tuple[Plan, tuple[int, ...]]:
    """The plan, and the shape of the forward result. `name` is the argument that `shape` comes from."""
    interpolation = options.choice("interpolation", settings.interpolation, TAPS)
    border = options.choice("border", settings.border, BORDERS)
    coordinates = options.choice("coordinates", settings.coordinates, COORDINATES)
    batch, channels = layout.sizes(shape).n, layout.channel_count(shape, settings.channels)
    if given.batch is not None and layout.batch is None:
        raise ValueError(f"map_xy must have no N axis for layout {layout.name!r}, got shape {given.views[0].shape}")
    if given.batch not in (None, 1, batch):
        raise ValueError(f"the N of map_xy must be 1 or that of {name}, {describe(batch)}, got {given.batch}")
    result_shape, size = layout.shape(batch, channels, given.size), layout.spatial_size(shape)
    if 0 in size and 0 not in result_shape:
        raise ValueError(f"{name} must have at least one pixel to sample, got shape {describe(shape)}")
    if upstream is not None and upstream.shape != result_shape:
        raise ValueError(f"grad_out must have the result's shape {describe(result_shape)}, got {upstream.shape}")
    fill = _fill(settings.border_value, channels, dtype, interpolation == "nearest")
    plan = Plan(interpolation, coordinates, BORDERS.index(border), fill, channels, size[::-1], given.size[::-1])
    return plan, result_shape


def _fill(given: Any, channels: int, dtype: DType, straight: bool) -> bytes:
    if not options.is_sequence(given):
        return _fill_element("border_value", given, dtype, straight)
    count = len(given[: channels + 1])  # a range can be too long for len()
    if count != channels:
        raise ValueError(
            f"border_value must be one number, or one for each of {describe(channels)} channels, got {describe(given)}"
        )
    return b"".join(_fill_element("each entry of border_value", each, dtype, straight) for each in given)


def _fill_element(name: str, given: Any, dtype: DType, straight: bool) -> bytes:
    """Unless converted `straight`, the number is first rounded to the type in which pixels are blended."""
    number = options.real(name, given, finite=False)
    if not straight:
        number = float(dtypes.rounded(number, dtypes.arithmetic(dtype)))
    if dtypes.is_float(dtype):
        return dtypes.rounded(number, dtype).tobytes()
    if math.isnan(number) or not number:
        return bytes(dtype.itemsize)
    if dtype == dtypes.bool_:
        return b"\1"
    if straight and np.asarray(given).dtype.kind in "iu":  # these may have more digits than a float
        whole = int(given)
    else:
        part, truncated = math.modf(max(-(2.0**64), min(number, 2.0**64)))
        whole = int(truncated) + int(2 * part)  # ties go away from zero
    limits = np.iinfo(dtype)
    return np.array(max(limits.min, min(whole, limits.max)), dtype).tobytes()


def _map_outputs(call: Call, given: _GivenMap, out: Any) -> tuple[View, ...]:
    first, count = given.views[0], len(given.views)
    dtype = float64 if first.dtype == float64 else float32
    if count == 1:
        return (call.output(out, first.shape, dtype, fits=given.fits),)
    if out is None:
        return tuple([call.output(None, first.shape, dtype) for _ in range(count)])
    if not isinstance(out, tuple) or any(each is None for each in out):
        raise TypeError(f"out must be a tuple of arrays, as map_xy is, got {describe(out)}")
    if len(out) != count:
        raise ValueError(f"out must have {count} arrays, as map_xy has, got {len(out)}")
    return tuple([call.output(x, first.shape, dtype, fits=given.fits, name=f"out[{i}]") for i, x in enumerate(out)])


def _has_lines(layout: Layout, view: View) -> bool:
    return lines_of(layout.canonical(view)) is not None


def _fetch_source(call: Call, layout: Layout, image: View) -> View:
    return layout.canonical(call.fetch(image, layout.order, layout.has_packed_rows))


def _fetch_upstream(call: Call, layout: Layout, upstream: View) -> View:
    return layout.canonical(call.fetch(upstream, layout.order, functools.partial(_has_lines, layout)))


def _fetch_map(call: Call, given: _GivenMap) -> Map:
    return given.flattened(tuple([call.fetch(view, fits=given.fits) for view in given.views]))


def _zero_padding(call: Call, plan: Plan, image: View) -> None:
    """Kernels treat padding lanes as channels."""
    blocks, lanes = image.shape[1], image.shape[5]
    if plan.channels < blocks * lanes:
        call.zero(image.slice(1, blocks - 1, blocks).slice(5, plan.channels % lanes, lanes))
