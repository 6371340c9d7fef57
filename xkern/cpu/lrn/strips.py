"""The kernel of lrn for a short window along one axis of a large array: it goes down strips, a few rows at a time.

Sums stay in registers, and only what later rows still need is carried through scratch memory. Loads run past a row's
end, so the array's last row is read from a copy.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

from xkern.core import dtypes
from xkern.core.dtypes import DType, int32, uint8
from xkern.cpu import machine
from xkern.cpu.jit import Source, inline, source, traced
from xkern.cpu.jit.helpers import address, as_words, ceil_div, moved, reader, write_record
from xkern.cpu.lrn.loops import CLEARED_LANES, clear
from xkern.cpu.lrn.steps import decayer, read_numbers
from xkern.cpu.lrn.strip_schedule import CARRIED, DISCARDED, LAST_G, LAST_X, ROWS_TOGETHER, ZEROS, Row, Strips
from xkern.cpu.lrn.sums import Window
from xkern.cpu.runtime import launch
from xkern.cpu.simd import lanes
from xkern.cpu.simd.memory import Pointer, pointer_at
from xkern.formulas import lrn as formulas
from xkern.formulas.convert import convert
from xkern.formulas.lrn import Numbers
from xkern.formulas.value import Value, where

_LEAST_AHEAD = 4096  # bytes from what is read or written to what is prefetched meanwhile


class StripJob(NamedTuple):
    x: Pointer
    g: Pointer
    out: Pointer
    numbers: Pointer
    live: int  # lanes of the last row's blocks that are not padding, or 0 for all
    strips: Strips


_read_row = reader(Row)


def vector_lanes(dtype: DType, block: int) -> int:
    return max(machine.VECTOR_BYTES // dtypes.arithmetic(dtype).itemsize, block)


def _rows_maker(dtype: DType, backward: bool, three_quarters: bool, window: Window) -> Callable[..., Any]:
    """Returns the code that writes `ROWS_TOGETHER` rows.

    It finds ω for those `middle` rows on, and squares those `lead` on.
    """
    real, width, block = dtypes.arithmetic(dtype), vector_lanes(dtype, window.block), window.block
    middle, mirrored = window.above * backward, Window(window.after, window.before, block)
    lead, halo = middle + window.below, window.lines - 1
    carried, decay = (halo * (1 + backward) + middle) * width, decayer(real, three_quarters, ROWS_TOGETHER * width)
    spread = traced(lanes.splat, lanes=ROWS_TOGETHER * width)

    @traced
    def read_rows(table: Pointer, first: Value) -> list[Row]:
        return [_read_row(table, first + j) for j in range(lead + ROWS_TOGETHER)]

    def load(address: Value, i: Value) -> Value:
        return convert((pointer_at(address, dtype) + i).load(width), real)

    def only_live(row: Any, values: Value) -> Value:
        return where(lanes.vector(values, [j % block for j in range(width)], int32) < row.live.astype(int32), values, 0)

    def after_carried(carry: Pointer, count: int, fresh: list[Value]) -> list[Value]:
        """Returns the `count` rows before the fresh ones, and those. The last `count` are carried on."""
        rows = [(carry + j * width).load(width) for j in range(count)] + fresh
        for j in range(count):
            (carry + j * width).store(rows[len(fresh) + j])
        return rows

    def sums(of: Window, carry: Pointer, fresh: list[Value]) -> list[Value]:
        rows = after_carried(carry, halo, fresh)
        return [of.add_up(rows[j : j + of.lines]) for j in range(ROWS_TOGETHER)]

    @traced
    def energies(rows: list[Any], i: Value, carry: Pointer, numbers: Numbers, ahead: Value) -> Value:
        streams = [row.x for row in rows[lead:]] + [row.out for row in rows[:ROWS_TOGETHER]]
        for each in streams + [row.g for row in rows[middle:][:ROWS_TOGETHER]] * backward:
            moved(pointer_at(each, dtype) + i, ahead).prefetch()
        inputs = [load(row.x, i) if block == 1 else only_live(row, load(row.x, i)) for row in rows[lead:]]
        return formulas.energy(lanes.concat(sums(window, carry, [x * x for x in inputs])), numbers)

    @traced
    def finish(
        rows: list[Any], i: Value, count: Value, carry: Pointer, numbers: Numbers, omega: Value, factor: Value
    ) -> None:
        summed, factors = rows[middle:][:ROWS_TOGETHER], lanes.split(factor, width)
        results = [load(row.g if backward else row.x, i) * each for row, each in zip(summed, factors, strict=True)]
        if backward:
            parts = zip(summed, results, lanes.split(omega, width), strict=True)
            terms = [only_live(row, formulas.shared_term(load(row.x, i), own, each)) for row, own, each in parts]
            shared = sums(mirrored, carry + halo * width, terms)
            owns = after_carried(carry + 2 * halo * width, middle, results)
            results = [formulas.gradient(load(rows[j].x, i), owns[j], each, numbers) for j, each in enumerate(shared)]
        for row, result in zip(rows, results, strict=False):
            (pointer_at(row.out, dtype) + i).store(convert(result, dtype), count - i)

    @inline
    def make_rows(table: Pointer, first: int, count: int, carry: Pointer, numbers: Numbers, ahead: int) -> None:
        """ω is found a vector early, so that the long chain of its power need not wait for loads."""
        rows, i, upcoming = read_rows(table, first), -width, spread(numbers.k)
        while i < count:
            omega = upcoming
            if i + width < count:
                upcoming = energies(rows, i + width, carry, numbers, ahead)
            if i >= 0:
                finish(rows, i, count, carry - carried, numbers, omega, decay(omega, numbers))
            i, carry = i + width, carry + carried

    return make_rows


@launch.kernel
def descend(dtype: DType, backward: bool, three_quarters: bool, window: Window) -> Source:
    real, itemsize, block = dtypes.arithmetic(dtype), dtype.itemsize, window.block
    make_rows = _rows_maker(dtype, backward, three_quarters, window)
    lead, trail = window.below + window.above * backward, window.above + window.below * backward

    @traced
    def move(target: Pointer, origin: Value, i: Value, count: Value) -> None:
        (target.view(dtype) + i).store((pointer_at(origin, dtype) + i).load(CLEARED_LANES, count - i))

    @inline
    def copied(target: Pointer, origin: int, count: int) -> int:
        for i in range(0, count, CLEARED_LANES):
            move(target, origin, i, count)
        return int(address(target))

    @inline
    def list_rows(table: Pointer, lines: Pointer, job: StripJob, start: int, begin: int, top: int, bottom: int) -> None:
        """Lists the rows from `begin` on that are read. Only those from `top` up to `bottom` are written."""
        _, images, rows, period, width, _, line, _, _ = job.strips
        image, row = divmod(begin, period)
        for j in range(bottom - begin + lead + ROWS_TOGETHER - 1):
            x = g = address(lines + ZEROS * line)
            out, live = address(lines + DISCARDED * line), 0
            if row < rows and 0 <= image < images:
                offset = ((image * rows + row) * width + start) * itemsize
                x, g = address(job.x + offset), address(job.g + offset)
                out = address(job.out + offset) if top <= begin + j < bottom else out
                live = job.live if job.live and row == rows - 1 else block
                if row == rows - 1 and image == images - 1 and width - start <= line:
                    x = copied(lines + LAST_X * line, x, width - start)
                    g = copied(lines + LAST_G * line, g, width - start) if backward else g
            write_record(table, j, Row(x, g, out, live))
            image, row = (image, row + 1) if row + 1 < period else (image + 1, 0)

    def loop(first: int, last: int, scratch: Pointer, job: StripJob) -> None:
        _, images, rows, period, width, segment, line, table_bytes, line_count = job.strips
        table, lines, numbers = as_words(scratch), moved(scratch, table_bytes), read_numbers(job.numbers)
        across, ahead = ceil_div(width, line), width * itemsize * max(ROWS_TOGETHER, _LEAST_AHEAD // (width * itemsize))
        for i in range(0, line, CLEARED_LANES):
            clear(lines + ZEROS * line + i)
        for task in range(first, last):
            start, top = task % across * line, task // across * segment
            begin, bottom = top - min(trail, top % period) - lead, min(top + segment, images * period)
            bottom -= max((bottom - 1) % period + 1 - rows, 0)  # it need not end in a gap
            list_rows(table, lines, job, start, begin, top, bottom)
            for i in range(CARRIED * line, line_count * line, CLEARED_LANES):
                clear(lines + i)
            for j in range(0, bottom - begin, ROWS_TOGETHER):
                make_rows(table, j, min(line, width - start), lines + CARRIED * line, numbers, ahead)

    return source(loop, scratch=real, x=uint8, g=uint8, out=uint8, numbers=real)
