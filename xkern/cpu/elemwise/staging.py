"""Moves a tile of a strided array to or from a dense buffer, so that formulas only ever see consecutive elements."""

import numpy as np

from xkern.core.dtypes import int64, uint8, unsigned
from xkern.cpu.jit import Signature, Source, source, traced
from xkern.cpu.jit.helpers import bytes_at, moved, words_at
from xkern.cpu.simd import lanes
from xkern.cpu.simd.memory import Pointer
from xkern.formulas.value import Value, minimum

SPLAT_BYTES = 128  # no formula loads more at once
TRANSPOSE_SIDE = 8
NARROWEST_TRANSPOSE = 4  # fewer columns are quicker by shuffles
_WINDOW = 16
_MOST_WINDOWS = 8


@traced
def _move(target: Pointer, origin: Pointer) -> None:
    target.store(origin.load(0))


@Signature
def stage_tile(
    buffer: Pointer, buffer_pitch: int, array: Pointer, pitch: int, rows: int, count: int, detail: int
) -> None:
    """`count` is the elements in a row. Pitches count bytes."""


@stage_tile.routine
def splat(itemsize: int) -> Source:
    """Each row is one element, repeated."""

    @traced
    def fill(buffer: Pointer, array: Pointer) -> None:
        buffer.store(lanes.splat(array.load(0), SPLAT_BYTES // itemsize))

    def stage(buffer: Pointer, buffer_pitch: int, array: Pointer, pitch: int, rows: int, count: int, _: int) -> None:
        for row in range(rows):
            fill(moved(buffer, row * buffer_pitch), moved(array, row * pitch))

    return source(stage, buffer=unsigned(itemsize), array=unsigned(itemsize))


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
        for i, row in enumerate(lanes.transpose([(array + stride * minimum(last, j)).load(side) for j in range(side)])):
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
    """Builds each 16 bytes of a row from a few 16-byte windows. The detail is the address of a `shuffle_program`."""

    @traced
    def build(buffer: Pointer, array: Pointer, starts: Pointer, selectors: Pointer) -> None:
        picks = [
            lanes.permute_bytes((array + starts[i]).load(_WINDOW), (selectors + i * _WINDOW).load(_WINDOW))
            for i in range(windows)
        ]
        for pick in picks[1:]:
            picks[0] |= pick
        buffer.store(picks[0])

    def stage(buffer: Pointer, buffer_pitch: int, array: Pointer, pitch: int, rows: int, _: int, program: int) -> None:
        pieces, starts = words_at(program)[0], words_at(program) + 1
        selectors = bytes_at(program) + 8 * (1 + pieces * windows)
        for row in range(rows):
            dense, strided = buffer + row * buffer_pitch, array + row * pitch
            for i in range(pieces):
                build(dense + i * _WINDOW, strided, starts + i * windows, selectors + i * windows * _WINDOW)

    return source(stage, buffer=uint8, array=uint8)


def shuffle_program(offsets: np.ndarray, itemsize: int) -> tuple[int, np.ndarray] | None:
    """The windows per piece and the program that gather a row with these offsets, if that beats single elements.

    No window reaches outside the row's own span.
    """
    wanted = (offsets[:, None] * itemsize + np.arange(itemsize)).ravel()
    last_start = wanted.max() + 1 - _WINDOW
    if last_start < wanted.min():
        return None
    wanted = np.pad(wanted, (0, -wanted.size % _WINDOW), mode="edge").reshape(-1, _WINDOW)
    missing = np.ones(wanted.shape, bool)
    starts, selectors = [], []
    for windows in range(1, min(_MOST_WINDOWS, _WINDOW // itemsize) + 1):
        start = np.minimum(np.where(missing, wanted, last_start).min(axis=1, keepdims=True), last_start)
        found = missing & (wanted - start < _WINDOW)
        starts.append(start)
        selectors.append(np.where(found, wanted - start, 128).astype(uint8))
        missing &= ~found
        if not missing.any():
            words = np.concatenate([[len(wanted)], np.hstack(starts).ravel()]).astype(int64)
            return windows, np.concatenate([words.view(uint8), np.hstack(selectors).ravel()])
    return None
