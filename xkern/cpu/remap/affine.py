"""An affine warp's taps in a tile that lies wholly inside the source, found in integers with the formula's bits.

A position is that of its row's start, plus a *step* that depends only on its column. Both are exact in fixed point.
"""

import functools
import operator
from typing import Any

from xkern.core.dtypes import float64, int32
from xkern.cpu.remap.positions import output_indices, sample_points
from xkern.cpu.remap.table import Table
from xkern.cpu.remap.tiles import GROUP
from xkern.cpu.simd import lanes
from xkern.cpu.simd.memory import Pointer
from xkern.formulas import warp
from xkern.formulas.positions import FARTHEST, Placing
from xkern.formulas.value import Value
from xkern.formulas.warp import HALF, PLACES

_LONGEST_STEP = 2 ** (31 - PLACES) - 4  # in pixels: what an int32 holds beside a row's start


def has_short_steps(matrix: warp.Matrix, width: Value) -> Value:
    return functools.reduce(operator.and_, [abs(row[0]) * width < _LONGEST_STEP for row in matrix])


def _points(shared: Any, locator: Any, tile: Any, row: Value, column: Value) -> list[Value]:
    return sample_points(output_indices(locator.axes[: len(shared.matrix)], tile, row, column, float64), shared.offsets)


def put_steps(steps: Pointer, shared: Any, locator: Any, tile: Any, column: Value) -> None:
    """Writes a vector for each axis, for the group at this column."""
    x, start = (_points(shared, locator, tile, column.like(0), each)[0] for each in (column, column.like(0)))
    for axis, row in enumerate(shared.matrix):
        step = warp.column_term(row, x) - warp.column_term(row, lanes.lane(start, 0))
        (steps.view(int32) + axis * GROUP).store(warp.fixed_point(step).astype(int32))


def row_start(shared: Any, locator: Any, tile: Any, row: Value, *, placing: Placing, form: Table) -> Any:
    """For each axis, an index in the source and the fixed-point distance from it, with a half added for "nearest"."""
    x, *others = _points(shared, locator, tile, row, row.like(0))
    positions, found = warp.positions(placing, shared.matrix, [lanes.lane(x, 0), *others], form.real), []
    for position, axis in zip(positions, locator.axes, strict=False):
        fixed = warp.fixed_point(position) + HALF * (form.side == 1)
        whole = ((fixed >> PLACES).astype(int32) - int(FARTHEST)).astype(form.offset)
        pair = whole + axis.shift.astype(form.offset), fixed.astype(int32) & (1 << PLACES) - 1
        found.append([lanes.splat(each, GROUP) for each in pair])
    return found


def split(form: Table, steps: Pointer, start: Any) -> list[tuple[Value, Value]]:
    """Returns the first tap and the fraction of `warp.split_position` for each axis, with the plan's shift."""
    pairs = []
    for axis, (index, distance) in enumerate(start):
        fixed = (steps.view(int32) + axis * GROUP).load(GROUP) + distance
        pairs.append((index + (fixed >> PLACES).astype(form.offset), warp.fraction_of(fixed, form.real)))
    return pairs
