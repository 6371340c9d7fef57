"""Moves a tile of a strided array to or from a dense buffer, so that formulas only ever see consecutive elements."""

import functools
import operator

from xkern.core.dtypes import DType, float64, int64, uint8, unsigned
from xkern.cpu import machine
from xkern.cpu.jit import Signature, Source, source, traced
from xkern.cpu.jit.helpers import moved, words_at
from xkern.cpu.simd import lanes
from xkern.cpu.simd.memory import Pointer
from xkern.formulas.convert import convert
from xkern.formulas.value import Value, minimum, where

TRANSPOSE_SIDE = 8
NARROWEST_TRANSPOSE = 4  # fewer columns are quicker by shuffles
_NARROW, _COLUMNS_AHEAD, _BYTES_AHEAD = 128, 16, 512
_WINDOW = 16
_MOST_WINDOWS = 8
_NO_BYTE = 128  # the selector that gives 0
SPARE_OFFSETS = _WINDOW
# The words of a program of shuffles. For each window and then each piece, an entry has its start and its selectors.
WINDOWS, _PIECES, _ENTRIES = range(3)
_ENTRY_WORDS = 1 + _WINDOW // 8


@traced
def _move(target: Pointer, origin: Pointer) -> None:
    target.store(origin.load(0))


@Signature
def stage_tile(
    buffer: Pointer, buffer_pitch: int, array: Pointer, pitch: int, rows: int, count: int, detail: int
) -> None:
    """`count` is the elements in a row. Pitches count bytes."""


@stage_tile.routine
def converted(held: DType, wanted: DType) -> Source:
    """The array is one of Python's numbers, which becomes a float."""

    @traced
    def move(buffer: Pointer, array: Pointer) -> None:
        buffer.store(convert(array[0].astype(float64), wanted).view(buffer.dtype))

    def stage(buffer: Pointer, buffer_pitch: int, array: Pointer, pitch: int, rows: int, count: int, _: int) -> None:
        move(buffer, array)

    return source(stage, buffer=unsigned(wanted.itemsize), array=held)


@stage_tile.routine
def by_table(itemsize: int, to_array: bool) -> Source:
    """The detail is the address of each element's offset in its row."""

    def stage(
        buffer: Pointer, buffer_pitch: int, array: Pointer, pitch: int, rows: int, count: int, table: int
    ) -> None:
        offsets = words_at(table)
        for row in range(rows):
            dense, strided = moved(buffer, row * buffer_pitch), moved(array, row * pitch)
            for i in range(count):
                if to_array:
                    _move(strided + offsets[i], dense + i)
                else:
                    _move(dense + i, strided + offsets[i])

    return source(stage, buffer=unsigned(itemsize), array=unsigned(itemsize))


@stage_tile.routine
def transposed(itemsize: int) -> Source:
    """The array's rows are neighbours in memory. The detail is the stride along a row, in elements."""
    side = TRANSPOSE_SIDE

    @traced
    def square(buffer: Pointer, buffer_pitch: Value, array: Pointer, stride: Value, last: Value) -> None:
        """A narrow array's last column is repeated. The excess lands on the buffer's next row, written after it."""
        columns = [array + stride * minimum(last, j) for j in range(side)]
        for column in columns:  # what comes next is a later column, or in a narrow array the tile below
            (column + where(last >= _NARROW, stride * _COLUMNS_AHEAD, _BYTES_AHEAD // itemsize)).prefetch_near()
        for i, row in enumerate(lanes.transpose([column.load(side) for column in columns])):
            moved(buffer, buffer_pitch * i).store(row)

    def stage(
        buffer: Pointer, buffer_pitch: int, array: Pointer, pitch: int, rows: int, count: int, stride: int
    ) -> None:
        if rows < side:
            for row in range(rows):
                for i in range(count):
                    _move(moved(buffer, row * buffer_pitch) + i, array + row + i * stride)
            return
        for next_column in range(0, count, side):
            i = max(0, min(next_column, count - side))  # the last squares overlap their neighbours
            for next_row in range(0, rows, side):
                row = min(next_row, rows - side)
                square(moved(buffer, row * buffer_pitch) + i, buffer_pitch, array + row + i * stride, stride, count - 1)

    return source(stage, buffer=unsigned(itemsize), array=unsigned(itemsize))


@stage_tile.routine
def by_shuffles(windows: int) -> Source:
    """Builds each 16 bytes of a row from a few 16-byte windows. The detail is the address of a `plan_shuffles`."""

    @traced
    def build(buffer: Pointer, array: Pointer, entry: Pointer, pieces: Value) -> None:
        entries = [entry + pieces * (window * _ENTRY_WORDS) for window in range(windows)]
        picks = [
            lanes.permute_bytes((array + at[0]).load(_WINDOW), (at + 1).view(uint8).load(_WINDOW)) for at in entries
        ]
        buffer.store(functools.reduce(operator.or_, picks))

    def stage(buffer: Pointer, buffer_pitch: int, array: Pointer, pitch: int, rows: int, _: int, program: int) -> None:
        pieces, entries = words_at(program)[_PIECES], words_at(program) + _ENTRIES
        for row in range(rows):
            dense, strided = buffer + row * buffer_pitch, array + row * pitch
            for i in range(pieces):
                build(dense + i * _WINDOW, strided, entries + i * _ENTRY_WORDS, pieces)

    return source(stage, buffer=uint8, array=uint8)


@Signature
def stage_wound(
    buffer: Pointer, buffer_pitch: int, array: Pointer, pitch: int, rows: int, count: int, axes: Pointer, start: int
) -> None:
    """As `stage_tile`, for `count` elements from `start` on, in rows that each wind through several axes.

    `axes` has their number, and then each one's length and stride, fastest first. It is quick only if the first
    stride is 0 or 1.
    """


@stage_wound.routine
def unwound(itemsize: int) -> Source:
    width = machine.VECTOR_BYTES // itemsize

    @traced
    def fill(buffer: Pointer, array: Pointer) -> None:
        buffer.store(lanes.splat(array[0], width))

    @traced
    def copy(buffer: Pointer, array: Pointer, count: Value) -> None:
        buffer.store(array.load(width, count))

    def stage(
        buffer: Pointer, buffer_pitch: int, array: Pointer, pitch: int, rows: int, count: int, axes: Pointer, start: int
    ) -> None:
        length, step, lines, line_stride = axes[1], axes[2], axes[3], axes[4]
        # Short lines that are all alike are gathered only until they fill whole vectors, which then repeat.
        gathered = min(count, length * width) if axes[0] == 2 and line_stride == 0 else count
        for row in range(rows):
            dense, done, (line, skipped) = moved(buffer, row * buffer_pitch), 0, divmod(start, length)
            while done < gathered:
                strided, rest = moved(array, row * pitch), line
                for axis in range(1, axes[0]):
                    rest, index = divmod(rest, axes[1 + 2 * axis])
                    strided += index * axes[2 + 2 * axis]
                last = line - line % lines + lines
                while line < last and done < gathered:
                    taken = min(length - skipped, gathered - done)
                    if step == 1:  # the excess of a line's last vector is overwritten by the next
                        for i in range(0, taken, width):
                            copy(dense + done + i, strided + skipped + i, taken - i)
                    elif step == 0:
                        for i in range(0, taken, width):
                            fill(dense + done + i, strided)
                    else:
                        for i in range(taken):
                            _move(dense + done + i, strided + (skipped + i) * step)
                    strided, done, line, skipped = strided + line_stride, done + taken, line + 1, 0
            for i in range(gathered, count, width):
                copy(dense + i, dense + i - gathered, width)

    return source(stage, buffer=unsigned(itemsize), array=unsigned(itemsize), axes=int64)


@Signature
def plan_shuffles(program: Pointer, offsets: Pointer, count: int) -> None:
    """For gathering a row with these offsets, of which there is room for `SPARE_OFFSETS` more.

    The program has no windows if single elements are quicker. No window reaches outside the row's own span.
    """


@traced
def program_bytes(row_bytes: Value) -> Value:
    return 8 * (_ENTRIES + (row_bytes + _WINDOW >> _WINDOW.bit_length() - 1) * (_MOST_WINDOWS * _ENTRY_WORDS))


@plan_shuffles.routine
def shuffle_planner(itemsize: int) -> Source:
    per_piece = _WINDOW // itemsize
    most_windows = min(_MOST_WINDOWS, per_piece)

    @traced
    def add_window(entry: Pointer, offsets: Pointer, floor: Value, last_start: Value) -> Value:
        """For a piece whose bytes below `floor` are gathered already. Returns whether it needs more."""
        elements = offsets.load(per_piece) * itemsize
        lowest = minimum(where(elements >= floor, elements, last_start), last_start)
        while lowest.lanes > 1:
            lowest = minimum(*lanes.split(lowest, lowest.lanes // 2))
        start = lanes.lane(lowest, 0)
        selectors = where((elements >= floor) & (elements < start + _WINDOW), elements - start, _NO_BYTE).astype(uint8)
        within = lanes.vector(start, [i % itemsize for i in range(_WINDOW)], uint8)
        entry[0] = start
        (entry + 1).view(uint8).store(lanes.shuffle(selectors, [i // itemsize for i in range(_WINDOW)]) + within)
        return lanes.any_lane(elements >= start + _WINDOW)

    def plan(program: Pointer, offsets: Pointer, count: int) -> None:
        low, high, pieces = 0, 0, (count + per_piece - 1) // per_piece
        for i in range(count):
            low, high = min(low, offsets[i] * itemsize), max(high, offsets[i] * itemsize)
        for i in range(count, pieces * per_piece):
            offsets[i] = offsets[count - 1]
        program[_PIECES], program[WINDOWS], last_start = pieces, 0, high + itemsize - _WINDOW
        for window in range(most_windows if last_start >= low else 0):
            entries, is_unfinished = program + _ENTRIES + window * pieces * _ENTRY_WORDS, False
            for i in range(pieces):
                floor = entries[(i - pieces) * _ENTRY_WORDS] + _WINDOW if window else low
                is_unfinished |= add_window(entries + i * _ENTRY_WORDS, offsets + i * per_piece, floor, last_start)
            if not is_unfinished:
                program[WINDOWS] = window + 1
                return

    return source(plan, program=int64, offsets=int64)
