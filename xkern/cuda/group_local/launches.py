"""Group-local convolution on CUDA: the choice of kernel and tile.

A layer with enough channels is a tiled matrix product at each position. Its images are first turned so that the batch
is their fastest axis, since one position's elements otherwise lie a whole plane apart.
"""

import math
from typing import NamedTuple

from xkern.core.arrays import temporary
from xkern.core.dtypes import DType, arithmetic
from xkern.core.integers import ceil_div
from xkern.core.view import View, dense_strides
from xkern.cuda.group_local.arguments import DirectArguments, Layer, LinkedAxis, OuterArguments, Strides, TileArguments
from xkern.cuda.jit.emit import Formula
from xkern.cuda.jit.program import Definitions
from xkern.cuda.runtime import launch
from xkern.cuda.runtime.tuning import tuned
from xkern.formulas.convert import convert
from xkern.plans.backend import Steps
from xkern.plans.group_local_operations import Plan, links, origins_by_tap
from xkern.plans.operations import copy

FORWARD, DATA_GRADIENT, WEIGHT_GRADIENT = range(3)  # as in group_local.cuh
_THREADS = 128
_PACK = 4
_LEAST_TILED_CHANNELS, _LEAST_TILED_TERMS, _LEAST_TURNED_BATCH = 8, 16, 9
_MOST_TILED_IMAGES = 64
_MOST_TILE_THREADS = 256  # more would have too few registers each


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


@launch.kernel("group_local_tiles", TileArguments)
def _tiles(which: _Pass, tile: _Tile, column_width: int, row_width: int, out_width: int) -> Definitions:
    widths = {"COLUMN_WIDTH": column_width, "ROW_WIDTH": row_width, "OUT_WIDTH": out_width}
    sizes = {name.upper(): size for name, size in tile._asdict().items()}
    return {**which.definitions(), **sizes, **widths, "THREADS": tile.threads}


@launch.kernel("group_local_direct", DirectArguments)
def _direct(which: _Pass, images: int, channels: int) -> Definitions:
    return {**which.definitions(), "IMAGES": images, "CHANNELS": channels, "THREADS": _THREADS}


@launch.kernel("group_local_outer", OuterArguments)
def _outer(which: _Pass, width: int) -> Definitions:
    return {**which.definitions(), "WIDTH": width, "THREADS": _THREADS}


def _fitting(count: int, *sizes: int) -> int:
    """The size that wastes least on `count` things, where starting a tile costs as much as half of the smallest."""
    return min(sizes, key=lambda size: ceil_div(count, size) * (2 * size + sizes[0]))


def _layer(plan: Plan, kind: int) -> Layer:
    outputs, taps = [axis.output for axis in plan.axes], [axis.taps for axis in plan.axes]
    strides = dense_strides([plan.groups, *outputs, plan.in_channels, *taps, plan.out_channels])
    axes = []
    for i, axis in enumerate(plan.axes):
        found = links(axis, kind == DATA_GRADIENT)
        tables = (None, None, origins_by_tap(axis)) if kind == WEIGHT_GRADIENT else (found.keys, found.taps, None)
        sizes = found.targets, found.period, axis.taps, found.partners, found.step, found.keys.size - 2
        axes.append(LinkedAxis(*sizes, strides[1 + i], strides[5 + i], found.span, *tables))
    return Layer(plan.batch, plan.in_channels, plan.out_channels, strides[0], strides[4], axes)


def _strides(view: View | None) -> Strides:
    return Strides(0, 0, ()) if view is None else Strides(view.strides[0], view.strides[1], view.strides[2:])


def _batch_last(like: View) -> View:
    return temporary((*like.shape[1:], like.shape[0]), like.dtype, like.place).transpose((4, 0, 1, 2, 3))


def _width(count: int, *views: View) -> int:
    """Of the packs in which dense views can be read whose fastest axis has `count` elements."""
    return _PACK if count % _PACK == 0 and all(launch.is_aligned(view, _PACK) for view in views) else 1


def _in_tiles(
    plan: Plan, kind: int, tile: _Tile, widths: tuple[int, ...], size: tuple[int, int], *views: View | None
) -> Steps:
    """`size` is all columns and rows at one target, and `views` are the kernel's arrays."""
    out, first, second, bias = views
    assert out and first and second
    across, down = ceil_div(size[0], tile.columns), ceil_div(size[1], tile.rows)
    targets = math.prod(axis.source if kind == DATA_GRADIENT else axis.output for axis in plan.axes)
    blocks = plan.groups * targets * across * down
    while (
        tile.row_span > 1
        and tile.threads < _MOST_TILE_THREADS
        and blocks * tile.threads < tuned("group_local.enough_threads")
    ):
        tile = tile._replace(row_span=tile.row_span // 2)  # splitting the sum instead would change its bits
    which = _Pass(kind, out.dtype, launch.index_type(out, first, second, out if bias is None else bias))
    images = (None, first, second, None) if kind == WEIGHT_GRADIENT else (out, first, None, bias)
    arguments = TileArguments._make((*views, *map(_strides, images), _layer(plan, kind), *size, across, down))
    yield _tiles(which, tile, *widths).launch(blocks, tile.threads, arguments)


def _depth(dtype: DType, multiple: int = 1) -> int:
    return multiple * tuned("group_local.staged_bytes") // arithmetic(dtype).itemsize


def _weighted_directly(plan: Plan, kind: int, array: View, weight: View, bias: View | None, out: View) -> Steps:
    all_channels, targets = out.shape[1] // plan.groups, plan.groups * math.prod(out.shape[2:])
    channels = _fitting(all_channels, 1, 2, 4)
    images = _fitting(plan.batch, 1, 4, 16 if channels == 1 else 8)
    image_tiles, channel_tiles = ceil_div(plan.batch, images), ceil_div(all_channels, channels)
    which = _Pass(kind, out.dtype, launch.index_type(out, array, weight))
    strides = map(_strides, (out, array, bias))
    arguments = DirectArguments._make(
        (out, array, weight, bias, *strides, _layer(plan, kind), targets, image_tiles, channel_tiles)
    )
    yield _direct(which, images, channels).launch(
        ceil_div(targets, _THREADS) * image_tiles * channel_tiles, _THREADS, arguments
    )


def _weighted(plan: Plan, kind: int, array: View, weight: View, bias: View | None, out: View) -> Steps:
    channels, terms = out.shape[1] // plan.groups, array.shape[1] // plan.groups * plan.taps
    if channels < _LEAST_TILED_CHANNELS or terms < _LEAST_TILED_TERMS:
        yield from _weighted_directly(plan, kind, array, weight, bias, out)
        return
    rows, row_width = _fitting(channels, 8, 16, 32), _width(plan.out_channels, weight)
    if plan.batch < _LEAST_TURNED_BATCH:  # bound by reading the weights, so many are in flight at once
        tile = _Tile(1 << (plan.batch - 1).bit_length(), rows, 1, 1, _depth(out.dtype, 2 if rows == 32 else 4))
        yield from _in_tiles(plan, kind, tile, (1, row_width, 1), (plan.batch, channels), out, array, weight, bias)
        return
    image_bytes = (array.size + out.size) // plan.batch * out.dtype.itemsize
    slab = max(1, tuned("group_local.turned_bytes") // (image_bytes * _MOST_TILED_IMAGES)) * _MOST_TILED_IMAGES
    for start in range(0, plan.batch, slab):
        images = min(slab, plan.batch - start)
        part, result = (view.slice(0, start, start + images) for view in (array, out))
        columns = min(_fitting(images, 16, 32, _MOST_TILED_IMAGES), tuned("group_local.most_columns"))
        width = _width(images)
        tile = _Tile(columns, rows, _PACK, max(1, min(_PACK, columns * rows // 256)), _depth(out.dtype))
        turned_part, turned = _batch_last(part), _batch_last(result)
        yield copy(part, turned_part)
        views = turned, turned_part, weight, bias
        yield from _in_tiles(plan, kind, tile, (width, row_width, width), (images, channels), *views)
        yield copy(turned, result)


def forward(plan: Plan, src: View, weight: View, bias: View | None, out: View) -> Steps:
    return _weighted(plan, FORWARD, src, weight, bias, out)


def backward_data(plan: Plan, weight: View, grad_out: View, out: View) -> Steps:
    return _weighted(plan, DATA_GRADIENT, grad_out, weight, None, out)


def backward_weight(plan: Plan, src: View, grad_out: View, out: View) -> Steps:
    rows, out_width = plan.in_channels * plan.taps, _width(plan.out_channels, out)
    if plan.out_channels < _LEAST_TILED_CHANNELS or rows < _LEAST_TILED_TERMS or plan.batch < _LEAST_TURNED_BATCH:
        kernel = _outer(_Pass(WEIGHT_GRADIENT, out.dtype, launch.index_type(out, src, grad_out)), out_width)
        packs, layer = out.size // out_width, _layer(plan, WEIGHT_GRADIENT)
        arguments = OuterArguments(
            out, src, grad_out, _strides(src), _strides(grad_out), layer, packs, plan.out_channels // out_width, rows
        )
        yield kernel.launch(ceil_div(packs, _THREADS), _THREADS, arguments)
        return
    columns, width = _fitting(plan.out_channels, 8, 16, 32), _width(plan.batch)
    tile = _Tile(columns, 64, _PACK, 2 if columns == 8 else _PACK, _depth(out.dtype))
    turned = [_batch_last(view) for view in (grad_out, src)]
    yield from map(copy, (grad_out, src), turned)
    yield from _in_tiles(
        plan, WEIGHT_GRADIENT, tile, (width, width, out_width), (plan.out_channels, rows), out, *turned, None
    )
