"""The short way for remap and warp. A call on tiny stand-ins, described in full, checks and resolves the options."""

from __future__ import annotations

import functools
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from xkern.core import layouts, options
from xkern.core.arrays import temporary, view_of
from xkern.core.dtypes import DType, float32, float64, int64
from xkern.core.layouts import Layout
from xkern.core.view import CPU
from xkern.formulas.filters import FILTERS
from xkern.ops import direct
from xkern.plans import remap as plans
from xkern.plans.description import Reader
from xkern.plans.post import Constant
from xkern.plans.remap_fill import fill_bytes
from xkern.plans.remap_operations import Forward
from xkern.plans.remap_positions import MATRIX_RANKS

if TYPE_CHECKING:
    from xkern.cpu.runtime.operator import Operator

_MOST_CHANNELS = 4096  # of a stand-in, and of the numbers that the caches here keep for a call
_MOST_FILLS = 64
_STACKED, _TUPLE = "stacked", "tuple"  # the forms of a map. That of a matrix is its shape


def as_stored(src: Any, interpolation: Any) -> tuple[Any, bool]:
    """An array in the other byte order as one in this machine's, and whether it was. Kernels swap what they read."""
    if (
        isinstance(src, np.ndarray)
        and not src.dtype.isnative
        and src.dtype.kind in "iuf"
        and type(src) in (np.ndarray, np.memmap)
    ):
        known = FILTERS.get(interpolation.lower()) if isinstance(interpolation, str) else None
        if not (known and known.prefiltered):
            return np.asarray(src).view(src.dtype.newbyteorder("=")), True
    return src, False


class _Resolved(NamedTuple):
    operator: Operator
    dtype: DType  # of the result
    source: Layout
    spatial: slice  # of the source's axes
    before: tuple[int, ...]  # the result's channels, on either side of its spatial axes
    after: tuple[int, ...]
    result_has_batch: bool
    follows_source: bool  # whether the result's order in memory is the source's
    fill_key: tuple[int, DType, bool]
    operands: list[np.ndarray]


@functools.lru_cache(maxsize=_MOST_FILLS, typed=True)
def _channel_axis(layout: Any, ndim: int, rank: int) -> int | None:
    found = layouts.resolve(layout, "src", (1,) * ndim, rank)  # which refuses a blocked layout
    return found.lanes if found.blocks is None else found.blocks


@functools.lru_cache(maxsize=_MOST_FILLS)
def _fill(border_value: Any, spelling: str, channels: int, dtype: DType, straight: bool) -> np.ndarray:
    """The `spelling` tells 0.0 from -0.0."""
    return np.frombuffer(fill_bytes(border_value, channels, dtype, straight), dtype)


@direct.cached
def _resolved(
    src_type: Any, ndim: int, channels: int, form: Any, rank: int, has_batch: bool, entry_type: Any, *given: Any
) -> _Resolved | None:
    """`given` are the `Settings` but for the fill, and then the `Extras`."""
    from xkern.cpu.remap import driver, taps

    count = len(plans.Settings._fields) - 1
    settings, extras = plans.Settings(*given[:2], 0, *given[2:count]), plans.Extras(*given[count:])
    source, entry = layouts.resolve(settings.layout, "src", (1,) * ndim, rank), direct.dtype_of(entry_type)
    operands = [operand for op in extras.post_ops for operand in op.operands]
    if channels > _MOST_CHANNELS or not all(type(x) is Constant and x.values.size <= _MOST_CHANNELS for x in operands):
        raise ValueError("not to be kept")
    src, lead = np.empty(source.shape(1, channels, (1,) * rank), direct.dtype_of(src_type)), (1,) * has_batch
    if form in (_STACKED, _TUPLE):
        kind, part = taps.SEPARATE if form == _TUPLE else taps.INTERLEAVED, np.empty((*lead, *(1,) * rank), entry)
        map_xy = (part,) * rank if form == _TUPLE else np.stack([part] * rank, axis=-1)
        description = plans.describe(Reader(), src, map_xy, settings, None, extras)
    else:
        kind = taps.PROJECTIVE if form[0] == form[1] else taps.AFFINE
        description = plans.describe_warp(Reader(), src, np.empty((*lead, *form)), None, settings, None, extras)
    ((shape, dtype, *_),) = description.results
    result = plans.with_batch(source) if has_batch else source
    result = result if extras.out_layout is None else layouts.parse("out_layout", extras.out_layout)
    operation, *others = description.operations(lambda view, *_, **__: view, temporary(shape, dtype, CPU))
    if others or result.block_size or not isinstance(operation, Forward):
        return None
    axes = source.axes, result.axes, driver.position_axes(kind, rank, has_batch)
    return _Resolved(
        driver.operator(operation, axes, kind, entry, is_direct=True),
        dtype,
        source,
        slice(source.spatial[0], source.spatial[-1] + 1),
        before=(channels,) * (result.blocks is not None),
        after=(channels,) * (result.lanes is not None),
        result_has_batch=result.batch is not None,
        follows_source=extras.out_layout is None and channels > 1,
        fill_key=(channels, src.dtype, operation.plan.interpolation == "nearest"),
        operands=[view.to_numpy() for view in driver.canonical_operands(operation.finish)],
    )


def _call(
    out: Any,
    src: Any,
    parts: tuple[Any, Any, Any],
    form: Any,
    rank: int,
    maps: int | None,
    size: Any,
    settings: plans.Settings,
    index: Any,
    extras: plans.Extras,
) -> Any:
    """`maps` is the length of the positions' leading axis, if they have one. `size` is None for the source's."""
    shape, is_numpy = src.shape, isinstance(src, np.ndarray)
    interpolation, border, border_value, coordinates, layout, channels, samples, spreads_nan = settings
    if channels is not None or (index is not None and maps is None):
        return None
    axis = _channel_axis(layout, len(shape), rank)
    out_layout, out_dtype, post_ops, nodata, min_valid, alpha, swapped = extras
    if out_dtype is None and out is not None:
        out_dtype = out.dtype
    if nodata is not None and (nodata != nodata or nodata == 0):  # no key equals NaN, and one equals -0.0 wrongly
        nodata = _special(repr(float(nodata)))
    post_ops = tuple(post_ops) if type(post_ops) is list else post_ops
    found = _resolved(
        src.dtype, len(shape), 1 if axis is None else shape[axis], form, rank, maps is not None, parts[0].dtype,
        interpolation, border, coordinates, layout, None, samples, spreads_nan,
        out_layout, out_dtype, post_ops, nodata, min_valid, alpha, swapped,
    )  # fmt: skip
    if found is None:
        return None
    images = 1 if found.source.batch is None else shape[0]
    if index is not None:
        images, index = maps, _as_index(index)
    elif maps is not None and maps != 1:
        images = maps
    result = (*found.before, *(shape[found.spatial] if size is None else size), *found.after)
    if found.result_has_batch:
        result = images, *result
    elif images != 1:
        return None
    order = None
    if found.follows_source and out is None and not (src.flags.c_contiguous if is_numpy else src.is_contiguous()):
        order = plans.with_batch(found.source.as_stored(view_of("src", src)), found.result_has_batch).order
    if type(border_value) is list or (type(border_value) is np.ndarray and border_value.ndim == 1):
        border_value = tuple(border_value)
    fill = _fill(border_value, repr(border_value), *found.fill_key)
    src = np.asarray(src) if type(src) is np.memmap else src
    return direct.call(found.operator, out, result, found.dtype, order, src, *parts, index, fill, found.operands)


def image_sampler(
    dtype: DType, shape: tuple[int, ...], form: Any, entry_type: DType, settings: plans.Settings
) -> tuple[Operator, tuple[Any, ...]]:
    """For adapters: the operator for (H, W) or (H, W, C) images, and its arguments after the positions' three parts.

    `form` is "stacked" or "tuple" for a map, or the shape of a matrix. It may raise a refusal.
    """
    fill, others = settings.border_value, (*settings[:2], *settings[3:], *plans.NO_EXTRAS)
    found = _resolved(dtype, len(shape), shape[2] if shape[2:] else 1, form, 2, False, entry_type, *others)
    if found is None:
        raise ValueError("to be described in full")
    return found.operator, (None, _fill(fill, repr(fill), *found.fill_key), found.operands)


class _Exactly(float):
    """A number that, as a key, equals only itself."""

    def __eq__(self, other: object) -> bool:
        return self is other

    __hash__ = object.__hash__


_special = functools.cache(_Exactly)


def _as_index(index: Any) -> Any:
    if type(index) is list:
        index = np.array(index)
    if type(index) is np.ndarray and index.dtype.kind in "iu":
        index = index.astype(int64, copy=False)
    if direct.dtype_of(index.dtype) is not int64 or index.ndim != 1:
        raise TypeError("to be described in full")
    return index


def remap_directly(out: Any, src: Any, map_xy: Any, settings: plans.Settings, index: Any, extras: plans.Extras) -> Any:
    if type(map_xy) is tuple:
        rank, first, form = len(map_xy), map_xy[0], _TUPLE
        if any(part.dtype is not first.dtype or part.ndim != first.ndim for part in map_xy):
            return None
        shape, parts = first.shape, (*map_xy, None)[:3]
    else:
        rank, shape, form, parts = map_xy.shape[-1], map_xy.shape[:-1], _STACKED, (map_xy, None, None)
    if rank not in (2, 3) or len(shape) - rank not in (0, 1):
        return None
    return _call(
        out, src, parts, form, rank, shape[0] if len(shape) > rank else None, shape[-rank:], settings, index, extras
    )


def warp_directly(
    out: Any, src: Any, matrix: Any, size: Any, settings: plans.Settings, index: Any, extras: plans.Extras
) -> Any:
    if type(matrix) is list:
        matrix = view_of("matrix", matrix).owner
    if type(matrix) is np.ndarray and matrix.dtype.kind in "iu":
        matrix = matrix.astype(float64)
    shape = tuple(matrix.shape)
    rank = MATRIX_RANKS[shape[-2:]]
    if len(shape) > 3 or direct.dtype_of(matrix.dtype) not in (float32, float64):
        return None
    if size is not None:
        size = (size,) * rank if type(size) is int else size
        if not isinstance(size, tuple | list) or len(size) != rank or not all(type(length) is int for length in size):
            size = options.integers("size", size, rank)
    return _call(
        out,
        src,
        (matrix, None, None),
        shape[-2:],
        rank,
        shape[0] if len(shape) == 3 else None,
        size,
        settings,
        index,
        extras,
    )
