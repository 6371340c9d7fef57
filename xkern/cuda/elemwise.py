"""Elementwise operators and strided copies. An operand that is one number on the host becomes a kernel argument."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from xkern.core.axes import Walk, merge_axes, transposed_axis
from xkern.core.dtypes import DType
from xkern.core.view import CPU, View, dense_strides
from xkern.cuda import launch
from xkern.cuda.emit import Formula
from xkern.cuda.program import Definitions
from xkern.formulas.binary import evaluate
from xkern.formulas.convert import stored

NUMBER, FLAT, ROWS, REPEATED, SCATTERED = range(5)  # as in elemwise_packs.cu
_THREADS = 256
_TILE_SIDE, _TILE_STEP = 32, 8
_RANKS = (4, 39)  # each axis is at least 2 long, so no array that fits a GPU has more


class _Operation(NamedTuple):
    mode: str
    out: DType
    a: DType
    b: DType
    index_type: DType
    rank: int

    def definitions(self) -> Definitions:
        a, b = stored(self.a), stored(self.b)
        formula = Formula(lambda x, y: evaluate(self.mode, x, y, (self.a, self.b), self.out), a, b)
        return {
            "Index": self.index_type,
            "Out": self.out,
            "A": a,
            "B": b,
            "RANK": self.rank,
            "formula": formula,
        }


def _items(width: int) -> int:
    """Packs for each thread: enough bytes in flight to hide the latency of memory."""
    return 4 if width == 1 else 2


@launch.kernel("elemwise_packs")
def _packs(operation: _Operation, width: int, *reaches: int) -> Definitions:
    names = dict(zip(("OUT_REACH", "A_REACH", "B_REACH"), reaches, strict=True))
    return {**operation.definitions(), **names, "WIDTH": width, "ITEMS": _items(width), "THREADS": _THREADS}


@launch.kernel("elemwise_tiles")
def _tiles(operation: _Operation, a_turns: bool, b_turns: bool) -> Definitions:
    return {**operation.definitions(), "A_TURNS": a_turns, "B_TURNS": b_turns, "SIDE": _TILE_SIDE, "STEP": _TILE_STEP}


def _own_walk(shape: Sequence[int], strides: Sequence[int]) -> tuple[int, list[int], list[int]]:
    """One array's axes, fastest first. They often merge further than those of all three arrays do together."""
    walk = merge_axes(tuple(shape), dense_strides(shape), tuple(strides))
    padding = max(0, 2 - len(walk.shape))
    return len(walk.shape), [*walk.shape[::-1], *[1] * padding], [*walk.strides[1][::-1], *[0] * padding]


def _reach(view: View, walk: tuple[int, list[int], list[int]], width: int) -> int:
    rank, sizes, strides = walk
    if view.place == CPU:
        return NUMBER
    aligned = strides[0] == 1 and launch.is_aligned(view, width)
    if aligned and rank == 1:
        return FLAT
    whole_packs = sizes[0] % width == 0
    if width == 1 or (aligned and whole_packs and all(stride % width == 0 for stride in strides[1:])):
        return ROWS
    return REPEATED if strides[0] == 0 and (whole_packs or rank == 1) else SCATTERED


def _run_packs(operation: _Operation, walk: Walk, views: tuple[View, ...], leading: tuple[Any, ...]) -> None:
    walks = [_own_walk(walk.shape, strides) for strides in walk.strides]
    width = 16 // operation.out.itemsize
    reaches = [_reach(view, own, width) for view, own in zip(views, walks, strict=True)]
    # Single elements of a broadcast operand come from the cache. Those of a whole array need neighbouring threads.
    if reaches[0] not in (FLAT, ROWS) or any(
        reach == SCATTERED and all(strides) for reach, strides in zip(reaches, walk.strides, strict=True)
    ):
        width = 1
        reaches = [_reach(view, own, width) for view, own in zip(views, walks, strict=True)]
    total = math.prod(walk.shape)
    blocks = -(-total // (_THREADS * _items(width) * width))
    _packs(operation, width, *reaches).run(blocks, _THREADS, *leading, total, *walks)


def _run_tiles(operation: _Operation, walk: Walk, row_axis: int, leading: tuple[Any, ...]) -> None:
    outer = [axis for axis in range(len(walk.shape) - 1) if axis != row_axis]
    planes = [
        (strides[row_axis], strides[-1], _own_walk([walk.shape[i] for i in outer], [strides[i] for i in outer]))
        for strides in walk.strides
    ]
    height, width = walk.shape[row_axis], walk.shape[-1]
    across, down = -(-width // _TILE_SIDE), -(-height // _TILE_SIDE)
    blocks = across * down * math.prod(walk.shape[axis] for axis in outer)
    kernel = _tiles(operation, *(row == 1 and abs(column) > 1 for row, column, _ in planes[1:]))
    kernel.run(blocks, (_TILE_SIDE, _TILE_STEP), *leading, height, width, across, down, *planes)


def binary(mode: str, a: View, b: View, out: View) -> None:
    """All three have one shape and any strides."""
    walk = merge_axes(out.shape, out.strides, a.strides, b.strides)
    rank = next(rank for rank in _RANKS if len(walk.shape) <= rank)
    operation = _Operation(mode, out.dtype, a.dtype, b.dtype, launch.index_type(out, a, b), rank)
    a, b = a.retype(stored(a.dtype)), b.retype(stored(b.dtype))
    pointers = [None if view.place == CPU else view for view in (a, b)]
    numbers = [view.restride((), ()).to_numpy()[()] if view.place == CPU else 0 for view in (a, b)]
    row_axis = transposed_axis(walk, _TILE_SIDE // 2, _TILE_SIDE // 2)
    if row_axis is None:
        _run_packs(operation, walk, (out, a, b), (out, *pointers, *numbers))
    else:
        _run_tiles(operation, walk, row_axis, (out, *pointers, *numbers))
