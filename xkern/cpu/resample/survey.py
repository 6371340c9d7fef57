"""What the driver learns of the taps before it plans: how long the windows are, and the order of the sums."""

from xkern.cpu.jit import inline, traced
from xkern.cpu.resample.rules import BATCH, LANES, evaluate
from xkern.cpu.resample.tables import ENDLESS, RECENT, Axis, Table, Workspace, build_table, forget
from xkern.cpu.simd.memory import Pointer
from xkern.cpu.simd.structs import Integers, Struct
from xkern.formulas.remap import REFLECT, fold
from xkern.plans.resample_operations import Census, is_rows_first

MOST_ROWS_KEPT = 64  # with more taps for one output, `is_rows_first` holds whatever the others are
COUNTED_OUTPUTS = 2 * BATCH  # at a time
COUNTED_TAPS = COUNTED_OUTPUTS * MOST_ROWS_KEPT
# A gradient's axis has a cell for each sample up to this many. Longer ones share them, so that cells stay small.
_MOST_CELLS, _MOST_CELL_BITS = 2**15, 8

_is_rows_first, _fold = inline(is_rows_first), traced(fold)


class Surveyor(Struct):
    builder: int
    table: Table
    workspace: Workspace
    seen: Integers


@inline
def cell_bytes(axis: Axis) -> int:
    bits = 0
    while axis.length >> bits > _MOST_CELLS and bits < _MOST_CELL_BITS:
        bits += 1
    axis.cell_bits = bits
    return 16 * ((axis.length >> bits) + 1) if axis.stretch.is_transposed else 0


@inline
def _note_reader(cells: Pointer, cell: int, output: int) -> None:
    cells[2 * cell], cells[2 * cell + 1] = min(cells[2 * cell], output), output + 1


@inline
def measure_windows(axis: Axis, workspace: Workspace, most_outputs: int) -> None:
    """Forward, of up to `most_outputs` in the middle. For a gradient of all, and it fills the cells."""
    batch, cells, bits, top, longest = workspace.short, axis.cells, axis.cell_bits, axis.length - 1, 1
    count, is_transposed = min(axis.length, most_outputs), axis.stretch.is_transposed
    first = axis.first_output + (axis.length - count >> 1)
    if is_transposed:
        first, count = 0, axis.held
        for cell in range((top >> bits) + 1):
            cells[2 * cell], cells[2 * cell + 1] = ENDLESS, 0
    for start in range(first, first + count, BATCH):
        evaluate(axis.stretch.routine, axis.stretch, batch, start, min(first + count - start, BATCH), 0, 0)
        for j in range(0, min(first + count - start, BATCH), LANES):
            longest = max(longest, batch.longest[j])
        for j in range(min(first + count - start, BATCH) if is_transposed else 0):
            low, end = batch.firsts[j], batch.ends[j]
            if axis.border >= REFLECT and (low < 0 or end > axis.length):
                for index in range(low, min(end, low + 2 * axis.length)):
                    _note_reader(cells, _fold(index, axis.length, axis.border) >> bits, start + j)
            elif end > low:
                for cell in range(max(min(low, top), 0) >> bits, (max(min(end - 1, top), 0) >> bits) + 1):
                    _note_reader(cells, cell, start + j)
    axis.window, axis.most = longest, ENDLESS if is_transposed else longest


@inline
def widest_readers(axis: Axis) -> int:
    """Returns the longest range of forward outputs that read one cell, once a gradient's windows are measured."""
    widest = 0
    for cell in range((axis.length - 1 >> axis.cell_bits) + 1):
        widest = max(widest, axis.cells[2 * cell + 1] - axis.cells[2 * cell])
    return widest


@inline
def limit_for_counting(axis: Axis) -> None:
    axis.tile, axis.capacity, axis.longest = COUNTED_OUTPUTS, COUNTED_TAPS, MOST_ROWS_KEPT + 1
    axis.lists, axis.reach = False, ENDLESS


@inline
def _at_most(axis: Axis) -> Census:
    """Forward. The numbers are floats, whose products cannot overflow."""
    taps = float(axis.length) * axis.window
    return Census(float(axis.length), taps, min(taps, float(axis.held)), float(axis.window))


@inline
def _count(surveyor: Surveyor, axis: Axis, d: Census, is_h: bool) -> Census:
    """It stops once the order is sure, unless it has yet to find the `most` taps of an output."""
    table, seen, first, taps, used, most = surveyor.table, surveyor.seen, 0, 0, 0, 0
    census = Census(float(axis.length), 0.0, 0.0, 0.0)
    limit_for_counting(axis)
    forget(table, axis)
    for i in range(RECENT):
        seen[i] = -1
    while first < axis.length:
        if most > MOST_ROWS_KEPT or (is_h and axis.most < ENDLESS and _is_rows_first(d, census)):
            return census
        build_table(surveyor.builder, table, axis, surveyor.workspace, first, axis.length, 0)
        starts, positions, most = table.starts, table.positions, max(most, table.most)
        for k in range(starts[table.count]):
            used += seen[positions[k] & RECENT - 1] != positions[k]
            seen[positions[k] & RECENT - 1] = positions[k]
        first, taps = first + table.count, taps + starts[table.count]
        census = Census(float(axis.length), float(taps), float(used), float(most))
    if most <= MOST_ROWS_KEPT:
        axis.most = max(most, 1)
    return census


@inline
def blends_rows_first(surveyor: Surveyor, first: Axis) -> bool:
    """D is `first`, and H follows it. Taps are counted only where the windows leave a doubt."""
    d = h = Census(1.0, 1.0, 1.0, 1.0)
    if not first.stretch.is_transposed and not _is_rows_first(_at_most(first), _at_most(first.after(1))):
        return False
    for i in range(2):
        if i or first.length > 1 or first.most > 1:
            axis = first.after(i)
            border, axis.border = axis.border, 0  # the order does not depend on it
            d, h = h, _count(surveyor, axis, h, i == 1)
            axis.border = border
    return bool(_is_rows_first(d, h))
