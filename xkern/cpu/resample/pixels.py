"""Resizes rows along W where a tap is a vector of one pixel's channels."""

from typing import Any

from xkern.core.dtypes import DType, int64
from xkern.cpu.jit import Source, source, traced
from xkern.cpu.resample.shuffle import begin_rows, read_origins, resize_rows, store_rows
from xkern.cpu.resample.tables import Table
from xkern.cpu.resample.tile import Block, ShuffleProgram
from xkern.cpu.simd.memory import Pointer
from xkern.formulas.convert import convert
from xkern.formulas.value import Value, fma


@resize_rows.routine
def blend_pixels(dtype: DType, work: DType, lanes: int, together: int, is_short: bool) -> Source:
    """`together` rows share the loads of each tap. A pixel has at least `lanes` channels, or lies in scratch.

    Or else it `is_short` by one, which is read from the next pixel unless that is beyond the table's span.
    """
    begin = traced(begin_rows, dtype=work, width=lanes, together=together)
    origins_at = traced(read_origins, count=together)

    def add_tap(
        totals: list[Value], origins: list[Pointer], offset: Value, weights: Pointer, k: Value, count: int
    ) -> Any:
        terms = [(origin.view(dtype) + offset).load(lanes, count) for origin in origins]
        weight = weights.view(work)[k]
        return [fma(weight, convert(term, work), total) for term, total in zip(terms, totals, strict=True)]

    add, add_last = traced(add_tap, count=lanes), traced(add_tap, count=lanes - 1)

    def run_rows(out: Block, origins: Pointer, rows: int, w: Table, program: ShuffleProgram, units: int) -> None:
        starts, positions, weights, low, pitch, carry = w.starts, w.positions, w.weights, w.low, out.row, out.carry
        channels, last = lanes - 1 if is_short else units, w.span - 1
        for row in range(0, rows, together):
            at, taps = out.at + row * pitch, origins_at(origins + row)
            for pixel in range(w.count):
                first, end = starts[pixel], starts[pixel + 1]
                for done in range(0, channels, lanes):
                    i = max(min(done, channels - lanes), 0)  # the last vector overlaps the one before
                    totals = begin(at, pitch, pixel * channels + i, carry, first == end)
                    for k in range(first, end):
                        offset = (positions[k] - low) * channels + i
                        if is_short and positions[k] - low == last:
                            totals = add_last(totals, taps, offset, weights, k)
                        else:
                            totals = add(totals, taps, offset, weights, k)
                    store_rows(at, pitch, pixel * channels + i, totals)

    return source(run_rows, origins=int64)
