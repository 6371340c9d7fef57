"""Group-local convolution on CUDA: the choice of kernel and tile.

A layer with enough channels is a tiled matrix product at each position. Its images are first turned so that the batch
is their fastest axis, since one position's elements otherwise lie a whole plane apart.
"""

import functools
import math
from typing import Any, NamedTuple

from xkern.core.dtypes import DType, arithmetic
from xkern.core.view import View, dense_strides
from xkern.cuda import elemwise, launch
from xkern.cuda.emit import Formula
from xkern.cuda.program import Definitions
from xkern.formulas.binary import COPY
from xkern.formulas.convert import convert
from xkern.ops.group_local_plan import Plan, links, origins_by_tap

FORWARD, DATA_GRADIENT, WEIGHT_GRADIENT = range(3)  # as in group_local.cuh
TURNED_BYTES = 32 << 20  # the turned copies of part of a batch, which then stay in the level 2 cache
_THREADS = 128
_PACK = 4
_LEAST_TILED_CHANNELS, _LEAST_TILED_TERMS, _LEAST_TURNED_BATCH = 8, 16, 9
_MOST_TILED_IMAGES = 64


class _Pass(NamedTuple):
    kind: int
    dtype: DType
    index_type: DType

    def definitions(self) -> Definitions:
        dtype, wide = self.dtype, arithmetic(self.dtype)
        widen, narrow = Formula(lambda x: convert(x, wide), dtype), Formula(lambda x: convert(x, dtype), wide)
        types = {"Index": self.index_type, "Data": dtype, "Sum": wide}
        return {"PASS": self.kind, **types, "widen": widen, "narrow": narrow}


class _Tile(NamedTuple):
    """A block's sums, each thread's share of them, and the terms that are staged at a time."""

    columns: int
    rows: int
    column_span: int
    row_span: int
    depth: int

    @property
    def threads(self) -> int:
        return max(64, self.depth, self.columns // self.column_span * self.rows // self.row_span)


@launch.kernel("group_local_tiles")
def _tiles(which: _Pass, tile: _Tile, column_width: int, row_width: int, out_width: int) -> Definitions:
    widths = {"COLUMN_WIDTH": column_width, "ROW_WIDTH": row_width, "OUT_WIDTH": out_width}
    sizes = {name.upper(): size for name, size in tile._asdict().items()}
    return {**which.definitions(), **sizes, **widths, "THREADS": tile.threads}


@launch.kernel("group_local_direct")
def _direct(which: _Pass, images: int, channels: int) -> Definitions:
    return {**which.definitions(), "IMAGES": images, "CHANNELS": channels, "THREADS": _THREADS}


@launch.kernel("group_local_outer")
def _outer(which: _Pass, width: int) -> Definitions:
    return {**which.definitions(), "WIDTH": width, "THREADS": _THREADS}


def _fitting(count: int, *sizes: int) -> int:
    """The size that wastes least on `count` things, where starting a tile costs as much as half of the smallest."""
    return min(sizes, key=lambda size: -(-count // size) * (2 * size + sizes[0]))


@functools.lru_cache(maxsize=128)
def _layer(plan: Plan, kind: int) -> tuple[Any, ...]:
    outputs, taps = [axis.output for axis in plan.axes], [axis.taps for axis in plan.axes]
    strides = dense_strides([plan.groups, *outputs, plan.in_channels, *taps, plan.out_channels])
    courses = []
    for i, axis in enumerate(plan.axes):
        found = links(axis, kind == DATA_GRADIENT)
        tables = (None, None, origins_by_tap(axis)) if kind == WEIGHT_GRADIENT else (found.keys, found.taps, None)
        sizes = found.targets, found.period, axis.taps, found.partners, found.step, found.keys.size - 2
        courses.append((*sizes, strides[1 + i], strides[5 + i], found.span, *tables))
    return plan.batch, plan.in_channels, plan.out_channels, strides[0], strides[4], courses


def _strides(view: View | None) -> tuple[Any, ...]:
    return (0, 0, ()) if view is None else (*view.strides[:2], view.strides[2:])


def _batch_last(like: View) -> View:
    return launch.empty((*like.shape[1:], like.shape[0]), like.dtype).transpose((4, 0, 1, 2, 3))


def _copy(origin: View, target: View) -> View:
    elemwise.binary(COPY, origin, origin.restride(origin.shape, (0,) * origin.ndim), target)
    return target


def _width(count: int, *views: View) -> int:
    """Of the packs in which dense views can be read whose fastest axis has `count` elements."""
    return _PACK if count % _PACK == 0 and all(launch.is_aligned(view, _PACK) for view in views) else 1


def _run_tiles(
    plan: Plan, kind: int, tile: _Tile, widths: tuple[int, ...], size: tuple[int, int], *views: View | None
) -> None:
    """`size` is all columns and rows at one target, and `views` are the kernel's arrays."""
    out, first, second, bias = views
    assert out and first and second
    across, down = -(-size[0] // tile.columns), -(-size[1] // tile.rows)
    targets = math.prod(axis.source if kind == DATA_GRADIENT else axis.output for axis in plan.axes)
    which = _Pass(kind, out.dtype, launch.index_type(out, first, second, out if bias is None else bias))
    images = (None, first, second, None) if kind == WEIGHT_GRADIENT else (out, first, None, bias)
    arguments = *views, *map(_strides, images), _layer(plan, kind), *size, across, down
    _tiles(which, tile, *widths).run(plan.groups * targets * across * down, tile.threads, *arguments)


def _depth(dtype: DType, of_floats: int) -> int:
    return of_floats * 4 // arithmetic(dtype).itemsize


def _weighted_directly(plan: Plan, kind: int, array: View, weight: View, bias: View | None, out: View) -> None:
    all_channels, targets = out.shape[1] // plan.groups, plan.groups * math.prod(out.shape[2:])
    channels = _fitting(all_channels, 1, 2, 4)
    images = _fitting(plan.batch, 1, 4, 16 if channels == 1 else 8)
    image_tiles, channel_tiles = -(-plan.batch // images), -(-all_channels // channels)
    which = _Pass(kind, out.dtype, launch.index_type(out, array, weight))
    strides = map(_strides, (out, array, bias))
    arguments = out, array, weight, bias, *strides, _layer(plan, kind), targets, image_tiles, channel_tiles
    _direct(which, images, channels).run(-(-targets // _THREADS) * image_tiles * channel_tiles, _THREADS, *arguments)


def _weighted(plan: Plan, kind: int, array: View, weight: View, bias: View | None, out: View) -> None:
    channels, terms = out.shape[1] // plan.groups, array.shape[1] // plan.groups * plan.taps
    if channels < _LEAST_TILED_CHANNELS or terms < _LEAST_TILED_TERMS:
        _weighted_directly(plan, kind, array, weight, bias, out)
        return
    rows, row_width = _fitting(channels, 8, 16, 32), _width(plan.out_channels, weight)
    if plan.batch < _LEAST_TURNED_BATCH:  # bound by reading the weights, so many are in flight at once
        tile = _Tile(1 << (plan.batch - 1).bit_length(), rows, 1, 1, _depth(out.dtype, 64 if rows == 32 else 128))
        _run_tiles(plan, kind, tile, (1, row_width, 1), (plan.batch, channels), out, array, weight, bias)
        return
    image_bytes = (array.size + out.size) // plan.batch * out.dtype.itemsize
    slab = max(1, TURNED_BYTES // (image_bytes * _MOST_TILED_IMAGES)) * _MOST_TILED_IMAGES
    for start in range(0, plan.batch, slab):
        images = min(slab, plan.batch - start)
        part, result = (view.slice(0, start, start + images) for view in (array, out))
        columns, width = _fitting(images, 16, 32, _MOST_TILED_IMAGES), _width(images)
        tile = _Tile(columns, rows, _PACK, max(1, min(_PACK, columns * rows // 256)), _depth(out.dtype, 32))
        turned = _batch_last(result)
        views = turned, _copy(part, _batch_last(part)), weight, bias
        _run_tiles(plan, kind, tile, (width, row_width, width), (images, channels), *views)
        _copy(turned, result)


def forward(plan: Plan, src: View, weight: View, bias: View | None, out: View) -> None:
    """Images have five axes and any strides. The weight is dense, and so is each image of the bias."""
    _weighted(plan, FORWARD, src, weight, bias, out)


def backward_data(plan: Plan, weight: View, grad_out: View, out: View) -> None:
    _weighted(plan, DATA_GRADIENT, grad_out, weight, None, out)


def backward_weight(plan: Plan, src: View, grad_out: View, out: View) -> None:
    rows, out_width = plan.in_channels * plan.taps, _width(plan.out_channels, out)
    if plan.out_channels < _LEAST_TILED_CHANNELS or rows < _LEAST_TILED_TERMS or plan.batch < _LEAST_TURNED_BATCH:
        kernel = _outer(_Pass(WEIGHT_GRADIENT, out.dtype, launch.index_type(out, src, grad_out)), out_width)
        packs, layer = out.size // out_width, _layer(plan, WEIGHT_GRADIENT)
        arguments = _strides(src), _strides(grad_out), layer, packs, plan.out_channels // out_width, rows
        kernel.run(-(-packs // _THREADS), _THREADS, out, src, grad_out, *arguments)
        return
    columns, width = _fitting(plan.out_channels, 8, 16, 32), _width(plan.batch)
    tile = _Tile(columns, 64, _PACK, 2 if columns == 8 else _PACK, _depth(out.dtype, 32))
    turned = (_copy(view, _batch_last(view)) for view in (grad_out, src))
    _run_tiles(plan, WEIGHT_GRADIENT, tile, (width, width, out_width), (plan.out_channels, rows), out, *turned, None)
