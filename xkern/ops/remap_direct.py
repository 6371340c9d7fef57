"""The short way for remap, warp and their gradients. See `ops.direct`."""

import functools
from typing import Any, NamedTuple

import numpy as np

from xkern.core import layouts, options
from xkern.core.arrays import view_of
from xkern.core.dtypes import float32, float64, int64
from xkern.core.layouts import Layout
from xkern.formulas.filters import FILTERS
from xkern.ops import direct
from xkern.ops.remap_operators import STACKED, TUPLE, Resolved, fill_array, resolved
from xkern.plans import remap as plans
from xkern.plans.remap import Extras, Settings
from xkern.plans.remap_positions import MATRIX_RANKS

_MOST_LAYOUTS = 64


def as_stored(src: Any, interpolation: Any) -> tuple[Any, bool]:
    """An array in the other byte order as one in this machine's, and whether it was. Kernels swap what they read."""
    if type(src) in (np.ndarray, np.memmap) and not src.dtype.isnative and src.dtype.kind in "iuf":
        known = FILTERS.get(interpolation.lower()) if isinstance(interpolation, str) else None
        if not (known and known.prefiltered):
            return np.asarray(src).view(src.dtype.newbyteorder("=")), True
    return src, False


class _Given(NamedTuple):
    """A map, or matrices."""

    parts: tuple[Any, Any, Any]
    form: Any
    rank: int
    number: int | None  # the length of their leading axis, if they have one


def _map(map_xy: Any) -> tuple[_Given, Any]:
    """Also gives the result's size."""
    parts: Any
    if type(map_xy) is tuple:
        rank, shape, form, parts = len(map_xy), map_xy[0].shape, TUPLE, (*map_xy, None)[:3]
        if any(part.dtype is not parts[0].dtype or part.ndim != len(shape) for part in map_xy):
            raise TypeError
    else:
        rank, shape, form, parts = map_xy.shape[-1], map_xy.shape[:-1], STACKED, (map_xy, None, None)
    if rank not in (2, 3) or len(shape) - rank not in (0, 1):
        raise ValueError
    return _Given(parts, form, rank, shape[0] if len(shape) > rank else None), shape[-rank:]


def _matrices(matrix: Any, takes_integers: bool = True) -> _Given:
    if type(matrix) is list:
        matrix = view_of("matrix", matrix).owner
    if takes_integers and type(matrix) is np.ndarray and matrix.dtype.kind in "iu":
        matrix = matrix.astype(float64)
    shape = tuple(matrix.shape)
    if len(shape) > 3 or direct.dtype_of(matrix.dtype) not in (float64, float32):
        raise TypeError
    return _Given((matrix, None, None), shape[-2:], MATRIX_RANKS[shape[-2:]], shape[0] if len(shape) == 3 else None)


def _index(index: Any, given: _Given) -> Any:
    if type(index) is list:
        index = view_of("index", index).owner
    if type(index) is np.ndarray and index.dtype.kind in "iu":
        index = index.astype(int64, copy=False)
    if direct.dtype_of(index.dtype) is not int64 or index.ndim != 1 or given.number is None:
        raise TypeError
    return index


def _integers(given: Any) -> Any:
    return given if type(given) is tuple and all(type(each) is int for each in given) else options.integers("", given)


@functools.lru_cache(maxsize=_MOST_LAYOUTS, typed=True)
def _channel_axis(layout: Any, ndim: int, rank: int) -> int | None:
    found = layouts.resolve(layout, "src", (1,) * ndim, rank)  # which refuses a blocked layout
    return found.lanes if found.blocks is None else found.blocks


def _find(which: str, dtype: Any, shape: Any, given: _Given, settings: Settings, *extras: Any) -> Resolved:
    """`shape` is the source's."""
    (parts, form, rank, number), (interpolation, border, _, coordinates, layout, channels, samples, spreads_nan) = (
        given,
        settings,
    )
    if channels is not None:
        raise ValueError
    axis = _channel_axis(layout, len(shape), rank)
    found = resolved(
        which, dtype, len(shape), 1 if axis is None else shape[axis], form, rank, number is not None, parts[0].dtype,
        interpolation, border, coordinates, layout, None, samples, spreads_nan, *extras,
    )  # fmt: skip
    if found is None:
        raise LookupError
    return found


def _order(image: Any, layout: Layout, wanted: Layout) -> tuple[int, ...] | None:
    """In memory, of a result that is planar or interleaved as `image` is."""
    if image.flags.c_contiguous if isinstance(image, np.ndarray) else image.is_contiguous():
        return None
    return plans.with_batch(layout.as_stored(view_of("", image)), wanted.batch is not None).order


class _Exactly(float):
    """A number that, as a key, equals only itself."""

    def __eq__(self, other: object) -> bool:
        return self is other

    __hash__ = object.__hash__


_exactly = functools.cache(_Exactly)


def _forward(out: Any, src: Any, given: _Given, size: Any, settings: Settings, index: Any, extras: Extras) -> Any:
    """`size` is None for the source's."""
    shape, (out_layout, out_dtype, post_ops, nodata, *others) = src.shape, extras
    if (
        settings.layout is None
        and shape[-1] <= plans.MOST_COLOURS
        and plans.looks_channels_last(settings, shape, given.rank)
    ):
        return None
    if out_dtype is None and out is not None:
        out_dtype = out.dtype
    if isinstance(nodata, float | np.floating) and not abs(float(nodata)) > 0:  # no key equals NaN, and 0.0 equals -0.0
        nodata = _exactly(repr(float(nodata)))
    post_ops = tuple(post_ops) if type(post_ops) is list else post_ops
    found = _find("forward", src.dtype, shape, given, settings, out_layout, out_dtype, post_ops, nodata, *others)
    operator, dtype, source, sampled, (channels, _, _), operands = found
    images = 1 if source.batch is None else shape[0]
    if index is not None or given.number not in (None, 1):
        images, index = given.number, index if index is None else _index(index, given)
    result = tuple(shape[source.spatial[0] : source.spatial[-1] + 1] if size is None else size)
    if sampled.has_channels:
        result = (*result, channels) if sampled.blocks is None else (channels, *result)
    if sampled.batch is not None:
        result = images, *result
    elif images != 1:
        return None
    order = _order(src, source, sampled) if out is out_layout is None and channels > 1 else None
    src, fill = np.asarray(src) if type(src) is np.memmap else src, fill_array(settings.border_value, found)
    return direct.call(operator, out, result, dtype, order, src, *given.parts, index, fill, operands)


def _data_gradient(out: Any, given: _Given, grad_out: Any, src_shape: Any, settings: Settings, index: Any) -> Any:
    shape = _integers(src_shape)
    found = _find("data", grad_out.dtype, shape, given, settings)
    fill_array(settings.border_value, found)  # it is not needed, but may be wrong
    if grad_out.ndim != found.sampled.rank:
        return None
    order, index = _order(grad_out, found.sampled, found.source), index if index is None else _index(index, given)
    return direct.call(found.operator, out, shape, found.dtype, order, grad_out, *given.parts, index)


def _position_gradient(out: Any, src: Any, given: _Given, grad_out: Any, settings: Settings, index: Any) -> Any:
    found = _find("map", src.dtype, src.shape, given, settings)
    if grad_out.dtype is not src.dtype or grad_out.ndim != found.sampled.rank:
        return None
    others = index if index is None else _index(index, given), fill_array(settings.border_value, found), None, None
    shape = tuple(given.parts[0].shape)
    return direct.call(found.operator, out, shape, found.dtype, None, src, grad_out, *given.parts, *others)


def remap_directly(out: Any, src: Any, map_xy: Any, settings: Settings, index: Any, extras: Extras) -> Any:
    return _forward(out, src, *_map(map_xy), settings, index, extras)


def remap_data_directly(out: Any, map_xy: Any, grad_out: Any, src_shape: Any, settings: Settings, index: Any) -> Any:
    given = _map(map_xy)[0]
    is_alike = type(given.parts[0]) is type(grad_out)  # the map decides the result's kind
    return _data_gradient(out, given, grad_out, src_shape, settings, index) if is_alike else None


def remap_map_directly(out: Any, src: Any, map_xy: Any, grad_out: Any, settings: Settings, index: Any) -> Any:
    return None if type(map_xy) is tuple else _position_gradient(out, src, _map(map_xy)[0], grad_out, settings, index)


def warp_directly(out: Any, src: Any, matrix: Any, size: Any, settings: Settings, index: Any, extras: Extras) -> Any:
    given = _matrices(matrix)
    if size is not None and len(size := (size,) * given.rank if type(size) is int else _integers(size)) != given.rank:
        return None
    return _forward(out, src, given, size, settings, index, extras)


def warp_data_directly(out: Any, grad_out: Any, matrix: Any, src_shape: Any, settings: Settings, index: Any) -> Any:
    return _data_gradient(out, _matrices(matrix), grad_out, src_shape, settings, index)


def warp_matrix_directly(out: Any, src: Any, matrix: Any, grad_out: Any, settings: Settings, index: Any) -> Any:
    return _position_gradient(out, src, _matrices(matrix, takes_integers=False), grad_out, settings, index)
