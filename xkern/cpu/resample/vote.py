"""The shortcut for labels. Each row of the source is resized to its outputs' two taps, and whole vectors then vote."""

from typing import Any

from xkern.core.dtypes import DType
from xkern.cpu import machine
from xkern.cpu.jit import Source, inline, source, traced
from xkern.cpu.resample.shuffle import resize_across
from xkern.cpu.resample.stages import run_stage
from xkern.cpu.resample.tables import Table
from xkern.cpu.resample.tile import Block, ResizeJob, Tile, row_of, stack
from xkern.cpu.simd import lanes
from xkern.cpu.simd.memory import Pointer
from xkern.formulas.remap import vote_on_labels
from xkern.formulas.value import Value, where


def _taps_of(table: Any, output: Value, work: DType) -> tuple[list[Value], list[Value]]:
    """Returns an output's two positions and their weights. With only one tap, the second repeats it with no weight."""
    first, last, weights = table.starts[output], table.starts[output + 1] - 1, table.weights.view(work)
    return [table.positions[first], table.positions[last]], [weights[first], where(last > first, weights[last], 0)]


@run_stage.routine
def vote(label: DType, work: DType, is_volume: bool) -> Source:
    """The labels in scratch are the source's own, or have been converted to the working type."""
    width, taps_of = max(machine.VECTOR_BYTES, 32) // work.itemsize, traced(_taps_of, work=work)

    @inline
    def list_pairs(pairs: Table, w: Table, shares: Pointer, channels: int) -> None:
        pairs.count, pairs.low, pairs.span, pairs.is_later_part = 2 * w.count, w.low, w.span, False
        for pixel in range(w.count):
            positions, weights = taps_of(w, pixel)
            pairs.positions[pixel], pairs.positions[w.count + pixel] = positions[0], positions[1]
            for i in range(pixel * channels, (pixel + 1) * channels):
                shares[i], shares[w.count * channels + i] = weights[0], weights[1]
        for k in range(pairs.count + 1):
            pairs.starts[k], pairs.weights.view(work)[k] = k, 1

    @traced
    def find_rows(tile: Any, plane: Value, index: Value, row: Value) -> tuple[list[Pointer], list[list[Value]]]:
        (slices, deep), (rows, down), middle = _taps_of(tile.d, index, work), _taps_of(tile.h, row, work), tile.middle
        corners = [middle.at + (plane * middle.plane + each * middle.slice) for each in slices[: 1 + is_volume]]
        found = [(corner + each * middle.row).view(label) for corner in corners for each in rows]
        return found, [down, deep] if is_volume else [down]

    @traced
    def vote_lanes(out: Pointer, found: Any, shares: Pointer, i: Value, run: Value) -> None:
        rows, outer = found

        def read_row(taps: tuple[int, ...]) -> list[Value]:
            row = rows[sum(tap << axis for axis, tap in enumerate(taps))] + i
            return [row.load(width), (row + run).load(width)]

        across = [(shares + i).load(width), (shares + (run + i)).load(width)]
        weights = [across, *[[lanes.splat(each, width) for each in pair] for pair in outer]]
        (out.view(label) + i).store(vote_on_labels(read_row, weights, 1)[0], run - i)

    def run(job: ResizeJob, tile: Tile) -> None:
        d, h, shares, channels = tile.d, tile.h, tile.shares.view(work), job.source_channels.lanes
        if not tile.knows_pairs:
            list_pairs(tile.pairs, tile.w, shares, channels)
        tile.is_made = tile.knows_pairs = True
        resize_across(job, tile, tile.pairs, tile.middle, tile.source, d.list_length, h.list_length)
        stack(tile.values, d.count, h.count)
        out, elements = Block(tile.values if job.stages.round else tile.result), tile.w.count * channels
        for plane in range(tile.planes):
            for index in range(d.count):
                for row in range(h.count):
                    at, found = row_of(out, plane, index, row), find_rows(tile, plane, index, row)
                    for i in range(0, elements, width):
                        vote_lanes(at, found, shares, i, elements)

    return source(run)
