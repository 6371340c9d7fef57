"""Sampling an image or a volume at the positions in a map, and the two gradients of that."""

import functools
import math
from collections.abc import Iterator
from typing import Any, NamedTuple, get_args

import numpy as np

from xkern.core import dtypes, hints, layouts, options
from xkern.core.dtypes import DType, float32, float64
from xkern.core.layouts import Layout
from xkern.core.options import shown
from xkern.core.view import View
from xkern.formulas.remap import BORDERS
from xkern.plans.backend import Operation
from xkern.plans.description import Description, Fetch, Reader, Result
from xkern.plans.operations import fill, zero_padding
from xkern.plans.remap_operations import DataGradient, Forward, Map, MapGradient, Plan, lines_of

_FILTERS, _COORDINATES = get_args(hints.RemapFilter), get_args(hints.RemapCoordinates)
_BLENDED = (*dtypes.FLOATS, dtypes.int8, dtypes.uint8, dtypes.int16, dtypes.uint16)


class Settings(NamedTuple):
    """The user's options, not yet checked."""

    interpolation: Any
    border: Any
    border_value: Any
    coordinates: Any
    layout: Any
    channels: Any


def describe(read: Reader, src: Any, map_xy: Any, settings: Settings) -> Description:
    image, given = read("src", src), _read_map(read, map_xy)
    stored = layouts.resolve(settings.layout, "src", image.shape, given.rank).as_stored(image)
    plan, shape = _plan(settings, given, stored, "src", image.shape, image.dtype, None)
    if plan.interpolation != "nearest":
        dtypes.require(f"the dtype of src, for {plan.interpolation} interpolation,", image.dtype, _BLENDED)

    def operations(fetch: Fetch, out: View) -> Iterator[Operation]:
        written = stored.canonical(out)
        yield Forward(plan, _fetch_source(fetch, stored, image), _fetch_map(fetch, given), written)
        yield from zero_padding(written, plan.channels)  # kernels treat padding lanes as channels

    return Description((Result(shape, image.dtype, stored.order, functools.partial(_has_lines, stored)),), operations)


def describe_data_gradient(read: Reader, map_xy: Any, grad_out: Any, src_shape: Any, settings: Settings) -> Description:
    given, upstream = _read_map(read, map_xy), read("grad_out", grad_out)
    dtype = dtypes.require("the dtype of grad_out", upstream.dtype, dtypes.FLOATS)
    shape = options.integers("src_shape", src_shape, least=0)
    named = layouts.resolve(settings.layout, "src_shape", shape, given.rank)
    plan, _ = _plan(settings, given, named, "src_shape", shape, dtype, upstream)
    stored = named.as_stored(upstream)

    def operations(fetch: Fetch, out: View) -> Iterator[Operation]:
        if not upstream.size:
            yield fill(out)
            return
        written = stored.canonical(out)
        yield DataGradient(plan, _fetch_map(fetch, given), _fetch_upstream(fetch, stored, upstream), written)
        yield from zero_padding(written, plan.channels)

    return Description((Result(shape, dtype, stored.order, functools.partial(_has_lines, stored)),), operations)


def describe_map_gradient(read: Reader, src: Any, map_xy: Any, grad_out: Any, settings: Settings) -> Description:
    image, given, upstream = read("src", src), _read_map(read, map_xy), read("grad_out", grad_out)
    dtypes.require("the dtype of src", image.dtype, dtypes.FLOATS)
    if upstream.dtype != image.dtype:
        raise TypeError(f"grad_out must have the dtype of src, {image.dtype}, got {upstream.dtype}")
    stored = layouts.resolve(settings.layout, "src", image.shape, given.rank).as_stored(image)
    plan, _ = _plan(settings, given, stored, "src", image.shape, image.dtype, upstream)

    def operations(fetch: Fetch, *outs: View) -> Iterator[Operation]:
        if not upstream.size or plan.interpolation == "nearest":
            yield from map(fill, outs)
            return
        arrays = _fetch_source(fetch, stored, image), _fetch_map(fetch, given), _fetch_upstream(fetch, stored, upstream)
        yield MapGradient(plan, *arrays, given.flattened(outs))

    dtype = float64 if given.views[0].dtype == float64 else float32
    return Description(tuple([Result(view.shape, dtype, fits=given.fits) for view in given.views]), operations)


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


def _read_map(read: Reader, map_xy: Any) -> _GivenMap:
    if isinstance(map_xy, tuple):
        rank = len(map_xy)
        if rank not in (2, 3):
            raise ValueError(f"a tuple as map_xy must be (x, y) or (x, y, z), got {rank} entries")
        views = tuple([read(f"map_xy[{i}]", part) for i, part in enumerate(map_xy)])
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
        views = (read("map_xy", map_xy),)
        shape, rank = views[0].shape[:-1], views[0].shape[-1] if views[0].ndim else 0
        if rank not in (2, 3) or len(shape) not in (rank, rank + 1):
            raise ValueError(
                f"map_xy must have shape (N, OH, OW, 2) or (N, OD, OH, OW, 3), with or without N, got {views[0].shape}"
            )
    if views[0].dtype == dtypes.bool_:
        raise TypeError("map_xy must hold integers or floats, got bool")
    return _GivenMap(views, shape[0] if len(shape) > rank else None, shape[-rank:])


def _plan(
    settings: Settings,
    given: _GivenMap,
    layout: Layout,
    name: str,
    shape: tuple[int, ...],
    dtype: DType,
    upstream: View | None,
) -> tuple[Plan, tuple[int, ...]]:
    """The plan, and the shape of the forward result. `name` is the argument that `shape` comes from."""
    interpolation = options.choice("interpolation", settings.interpolation, _FILTERS)
    border = options.choice("border", settings.border, BORDERS)
    coordinates = options.choice("coordinates", settings.coordinates, _COORDINATES)
    batch, channels = layout.sizes(shape).n, layout.channel_count(shape, settings.channels)
    if given.batch is not None and layout.batch is None:
        raise ValueError(f"map_xy must have no N axis for layout {layout.name!r}, got shape {given.views[0].shape}")
    if given.batch not in (None, 1, batch):
        raise ValueError(f"the N of map_xy must be 1 or that of {name}, {shown(batch)}, got {given.batch}")
    result_shape, size = layout.shape(batch, channels, given.size), layout.spatial_size(shape)
    if 0 in size and 0 not in result_shape:
        raise ValueError(f"{name} must have at least one pixel to sample, got shape {shown(shape)}")
    if upstream is not None and upstream.shape != result_shape:
        raise ValueError(f"grad_out must have the result's shape {shown(result_shape)}, got {upstream.shape}")
    filler = _fill(settings.border_value, channels, dtype, interpolation == "nearest")
    plan = Plan(interpolation, coordinates, BORDERS.index(border), filler, channels, size[::-1], given.size[::-1])
    return plan, result_shape


def _fill(given: Any, channels: int, dtype: DType, straight: bool) -> bytes:
    if not options.is_sequence(given):
        return _fill_element("border_value", given, dtype, straight)
    count = len(given[: channels + 1])  # a range can be too long for len()
    if count != channels:
        raise ValueError(
            f"border_value must be one number, or one for each of {shown(channels)} channels, got {shown(given)}"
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


def _has_lines(layout: Layout, view: View) -> bool:
    return lines_of(layout.canonical(view)) is not None


def _fetch_source(fetch: Fetch, layout: Layout, image: View) -> View:
    return layout.canonical(fetch(image, layout.order, layout.has_packed_rows))


def _fetch_upstream(fetch: Fetch, layout: Layout, upstream: View) -> View:
    return layout.canonical(fetch(upstream, layout.order, functools.partial(_has_lines, layout)))


def _fetch_map(fetch: Fetch, given: _GivenMap) -> Map:
    return given.flattened(tuple([fetch(view, fits=given.fits) for view in given.views]))
