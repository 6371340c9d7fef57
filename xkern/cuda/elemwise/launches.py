"""Elementwise formulas and strided copies."""

import math

from xkern.core.axes import LoopNest, merge_axes, transposed_axis
from xkern.core.dtypes import unsigned
from xkern.core.integers import ceil_div
from xkern.core.view import CPU, View
from xkern.cuda.elemwise.arguments import (
    FLAT,
    NUMBER,
    PACK_BYTES,
    REPEATED,
    ROWS,
    SCATTERED,
    Nest,
    PackArguments,
    Place,
    TileArguments,
    Variant,
    operands,
    own_nest,
    unrolled,
)
from xkern.cuda.jit.program import Definitions
from xkern.cuda.runtime import launch
from xkern.cuda.runtime.tuning import tuned
from xkern.formulas.graph import Graph
from xkern.plans.backend import Steps

_TILE_SIDE, _TILE_STEP = 32, 8
_MOST_TURNED = 5  # tiles of 8-byte elements that shared memory holds
_MOST_PACKS_IN_FLIGHT = 8  # of all inputs, for each thread. More would cost resident warps


@launch.kernel("elemwise_packs", PackArguments)
def _packs(variant: Variant, width: int, items: int, threads: int) -> Definitions:
    return {**variant.definitions(), "WIDTH": width, "ITEMS": items, "THREADS": threads}


@launch.kernel("elemwise_tiles", TileArguments)
def _tiles(variant: Variant) -> Definitions:
    """An input's reach is 1 + the number of its tile in shared memory, or 0 if it needs none."""
    turned = [dtype for dtype, tile in zip(variant.formula.inputs[::-1], variant.reaches[::-1], strict=False) if tile]
    cell = unsigned(max(4, *(dtype.itemsize for dtype in turned)))
    sizes = {"SIDE": _TILE_SIDE, "STEP": _TILE_STEP, "WIDTH": _TILE_SIDE // _TILE_STEP}
    return {**variant.definitions(), **sizes, "TURNED": len(turned), "Cell": cell}


def _reach(view: View, nest: Nest, width: int) -> int:
    rank, sizes, strides = nest
    if view.place == CPU:
        return NUMBER
    aligned = strides[0] == 1 and launch.is_aligned(view, width)
    if aligned and rank == 1:
        return FLAT
    whole_packs = sizes[0] % width == 0
    if width == 1 or (aligned and whole_packs and all(stride % width == 0 for stride in strides[1:])):
        return ROWS
    return REPEATED if strides[0] == 0 and (whole_packs or rank == 1) else SCATTERED


def _in_packs(formula: Graph, nest: LoopNest, views: tuple[View, ...]) -> Steps:
    outputs, places = len(formula.outputs), [Place(0, 0, own_nest(nest.shape, strides)) for strides in nest.strides]
    width = unrolled(formula, PACK_BYTES // max(view.dtype.itemsize for view in views if view.place != CPU))
    reaches = [_reach(view, place.nest, width) for view, place in zip(views, places, strict=True)]
    # Single elements of a broadcast operand come from the cache. Those of a whole array need neighbouring threads.
    if any(reach == SCATTERED and all(strides) for reach, strides in zip(reaches, nest.strides, strict=True)):
        width = 1
        reaches = [_reach(view, place.nest, width) for view, place in zip(views, places, strict=True)]
    loaded = sum(reach not in (NUMBER, REPEATED) for reach in reaches[outputs:])
    items = min(tuned("elemwise.packs") * (2 if width == 1 else 1), max(_MOST_PACKS_IN_FLIGHT // (loaded or 1), 1))
    items, threads = unrolled(formula, items * width) // width, tuned("elemwise.threads")
    total, kernel = math.prod(nest.shape), _packs(Variant.of(formula, views, places, reaches), width, items, threads)
    arguments = PackArguments(*operands(views, places, outputs), total)
    yield kernel.launch(ceil_div(total, threads * items * width), threads, arguments)


def _in_tiles(formula: Graph, nest: LoopNest, row_axis: int, views: tuple[View, ...]) -> Steps:
    outputs, outer = len(formula.outputs), [axis for axis in range(len(nest.shape) - 1) if axis != row_axis]
    places = [
        Place(strides[row_axis], strides[-1], own_nest([nest.shape[i] for i in outer], [strides[i] for i in outer]))
        for strides in nest.strides
    ]
    turned = [i for i, (row, column, _) in enumerate(places) if i >= outputs and row == 1 and abs(column) > 1]
    reaches = [1 + turned.index(i) if i in turned[:_MOST_TURNED] else 0 for i in range(len(views))]
    height, width = nest.shape[row_axis], nest.shape[-1]
    across, down = ceil_div(width, _TILE_SIDE), ceil_div(height, _TILE_SIDE)
    blocks = across * down * math.prod(nest.shape[axis] for axis in outer)
    arguments = TileArguments(*operands(views, places, outputs), height, width, across, down)
    yield _tiles(Variant.of(formula, views, places, reaches)).launch(blocks, (_TILE_SIDE, _TILE_STEP), arguments)


def elementwise(formula: Graph, outs: tuple[View, ...], inputs: tuple[View, ...]) -> Steps:
    views = (*outs, *inputs)
    nest = merge_axes(outs[0].shape, *(view.strides for view in views))
    row_axis = transposed_axis(nest, len(outs), _TILE_SIDE // 2)
    return _in_packs(formula, nest, views) if row_axis is None else _in_tiles(formula, nest, row_axis, views)
