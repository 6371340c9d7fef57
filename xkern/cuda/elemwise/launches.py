"""Elementwise operators and strided copies. An operand that is one number on the host becomes a kernel argument."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from xkern.core.axes import LoopNest, merge_axes, transposed_axis
from xkern.core.dtypes import DType
from xkern.core.integers import ceil_div
from xkern.core.view import CPU, View, dense_strides, view_of_numpy
from xkern.cuda.elemwise.arguments import Nest, PackArguments, Plane, TileArguments
from xkern.cuda.jit.emit import Formula
from xkern.cuda.jit.program import Definitions
from xkern.cuda.runtime import launch
from xkern.formulas.graph import Graph
from xkern.plans.backend import Steps

NUMBER, FLAT, ROWS, REPEATED, SCATTERED = range(5)  # as in elemwise_packs.cu
_THREADS = 256
_TILE_SIDE, _TILE_STEP = 32, 8
_RANKS = (4, 39)  # each axis is at least 2 long, so no array that fits a GPU has more


class _Operation(NamedTuple):
    formula: Graph
    out: DType
    index_type: DType
    rank: int

    def definitions(self) -> Definitions:
        a, b, count = self.formula.inputs[0], self.formula.inputs[-1], len(self.formula.inputs)
        formula = Formula(lambda *given: self.formula(*given[:count])[0], a, b)
        return {"Index": self.index_type, "Out": self.out, "A": a, "B": b, "RANK": self.rank, "formula": formula}


def _items(width: int) -> int:
    """Packs for each thread: enough bytes in flight to hide the latency of memory."""
    return 4 if width == 1 else 2


@launch.kernel("elemwise_packs", PackArguments)
def _packs(operation: _Operation, width: int, *reaches: int) -> Definitions:
    names = dict(zip(("OUT_REACH", "A_REACH", "B_REACH"), reaches, strict=True))
    return {**operation.definitions(), **names, "WIDTH": width, "ITEMS": _items(width), "THREADS": _THREADS}


@launch.kernel("elemwise_tiles", TileArguments)
def _tiles(operation: _Operation, a_turns: bool, b_turns: bool) -> Definitions:
    return {**operation.definitions(), "A_TURNS": a_turns, "B_TURNS": b_turns, "SIDE": _TILE_SIDE, "STEP": _TILE_STEP}


def _own_nest(shape: Sequence[int], strides: Sequence[int]) -> Nest:
    """One array's axes, fastest first. They often merge further than those of all three arrays do together."""
    nest = merge_axes(tuple(shape), dense_strides(shape), tuple(strides))
    padding = max(0, 2 - len(nest.shape))
    return Nest(len(nest.shape), [*nest.shape[::-1], *[1] * padding], [*nest.strides[1][::-1], *[0] * padding])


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


def _in_packs(operation: _Operation, nest: LoopNest, views: tuple[View, ...], leading: tuple[Any, ...]) -> Steps:
    nests = [_own_nest(nest.shape, strides) for strides in nest.strides]
    width = 16 // operation.out.itemsize
    reaches = [_reach(view, own, width) for view, own in zip(views, nests, strict=True)]
    # Single elements of a broadcast operand come from the cache. Those of a whole array need neighbouring threads.
    if reaches[0] not in (FLAT, ROWS) or any(
        reach == SCATTERED and all(strides) for reach, strides in zip(reaches, nest.strides, strict=True)
    ):
        width = 1
        reaches = [_reach(view, own, width) for view, own in zip(views, nests, strict=True)]
    total = math.prod(nest.shape)
    blocks = -(-total // (_THREADS * _items(width) * width))
    yield _packs(operation, width, *reaches).launch(blocks, _THREADS, PackArguments._make((*leading, total, *nests)))


def _in_tiles(operation: _Operation, nest: LoopNest, row_axis: int, leading: tuple[Any, ...]) -> Steps:
    outer = [axis for axis in range(len(nest.shape) - 1) if axis != row_axis]
    planes = [
        Plane(strides[row_axis], strides[-1], _own_nest([nest.shape[i] for i in outer], [strides[i] for i in outer]))
        for strides in nest.strides
    ]
    height, width = nest.shape[row_axis], nest.shape[-1]
    across, down = ceil_div(width, _TILE_SIDE), ceil_div(height, _TILE_SIDE)
    blocks = across * down * math.prod(nest.shape[axis] for axis in outer)
    kernel = _tiles(operation, *(row == 1 and abs(column) > 1 for row, column, _ in planes[1:]))
    arguments = TileArguments._make((*leading, height, width, across, down, *planes))
    yield kernel.launch(blocks, (_TILE_SIDE, _TILE_STEP), arguments)


def elementwise(formula: Graph, out: View, inputs: tuple[View, ...]) -> Steps:
    a, b = (
        inputs
        if len(inputs) == 2
        else (inputs[0], view_of_numpy(np.zeros((), inputs[0].dtype)).broadcast_to(out.shape))
    )
    nest = merge_axes(out.shape, out.strides, a.strides, b.strides)
    rank = next(rank for rank in _RANKS if len(nest.shape) <= rank)
    operation = _Operation(formula, out.dtype, launch.index_type(out, a, b), rank)
    pointers = [None if view.place == CPU else view for view in (a, b)]
    numbers = [view.restride((), ()).to_numpy()[()] if view.place == CPU else 0 for view in (a, b)]
    row_axis = transposed_axis(nest, _TILE_SIDE // 2, _TILE_SIDE // 2)
    if row_axis is None:
        yield from _in_packs(operation, nest, (out, a, b), (out, *pointers, *numbers))
    else:
        yield from _in_tiles(operation, nest, row_axis, (out, *pointers, *numbers))
