"""Resizes rows in scratch along W by transposing them, so that a vector holds one element of each of several rows.

A tap is then one multiply-add for each channel, wherever it lies. That repays the transposes if there are many taps.
"""

from xkern.core.dtypes import DType, int64
from xkern.cpu.jit import Source, source, traced
from xkern.cpu.resample.shuffle import read_origins, resize_rows
from xkern.cpu.resample.tables import Table
from xkern.cpu.resample.tile import MOST_ROWS_TOGETHER as ROWS
from xkern.cpu.resample.tile import Block, ShuffleProgram
from xkern.cpu.simd import lanes
from xkern.cpu.simd.memory import Pointer
from xkern.cpu.simd.records import read_transposed
from xkern.formulas.value import Value, fma, where

_LEAD = 8 * ROWS  # elements that are transposed before they are needed, and after they are made


@resize_rows.routine
def blend_transposed(work: DType, channels: int) -> Source:
    origins_at = traced(read_origins, count=ROWS)

    @traced
    def transpose_in(samples: Pointer, origins: list[Pointer], i: Value) -> None:
        for j, column in enumerate(read_transposed([each.view(work) + i for each in origins])):
            (samples + (i + j) * ROWS).store(column)

    @traced
    def transpose_out(at: Pointer, pitch: Value, sums: Pointer, i: Value) -> None:
        for j, row in enumerate(read_transposed([sums + (i + j) * ROWS for j in range(ROWS)])):
            ((at + pitch * j).view(work) + i).store(row)

    @traced
    def begin(is_empty: Value) -> list[Value]:
        return [lanes.splat(where(is_empty, 0, is_empty.target.constant(-0.0, work)), ROWS)] * channels

    @traced
    def read(pixel: Pointer) -> list[Value]:
        return [(pixel + channel * ROWS).load(ROWS) for channel in range(channels)]

    @traced
    def add(totals: list[Value], weight: Value, terms: list[Value]) -> list[Value]:
        return [fma(weight, term, total) for term, total in zip(terms, totals, strict=True)]

    @traced
    def write(pixel: Pointer, totals: list[Value]) -> None:
        for channel, total in enumerate(totals):
            (pixel + channel * ROWS).store(total)

    def run_rows(out: Block, origins: Pointer, rows: int, w: Table, program: ShuffleProgram, units: int) -> None:
        starts, positions, weights, pitch, carry = w.starts, w.positions, w.weights.view(work), out.row, out.carry
        samples, sums, low, count = program.samples.view(work), program.sums.view(work), w.low, w.count
        spanned, first_pixel, may_turn = w.span * channels, samples - low * channels * ROWS, w.may_turn
        for row in range(0, rows, ROWS):
            at, taps, ready, written = out.at + row * pitch, origins_at(origins + row), 0, 0
            for i in range(channels * ROWS if carry else 0):  # a chain in parts has a table to itself
                sums[i] = (at + carry + i % ROWS * pitch).view(work)[i // ROWS]
            for pixel in range(count):
                first, end = starts[pixel], starts[pixel + 1]
                needed = (positions[end - 1] + 1 - low) * channels if end > first else 0
                needed = spanned if may_turn else needed
                if ready < needed:
                    while ready < min(needed + _LEAD, spanned):
                        transpose_in(samples, taps, ready)
                        ready += ROWS
                totals = read(sums) if carry else begin(first == end)
                for k in range(first, end):
                    totals = add(totals, weights[k], read(first_pixel + positions[k] * (channels * ROWS)))
                write(sums + pixel * channels * ROWS, totals)
                made = (pixel + 1) * channels
                if made - written >= _LEAD or pixel == count - 1:
                    while written + (0 if pixel == count - 1 else ROWS - 1) < made:
                        transpose_out(at, pitch, sums, written)
                        written += ROWS

    return source(run_rows, origins=int64)
