"""Groups whose taps lie in a small window of the source. Permuting a few of its rows beats loading each pixel's taps.

In the table such a group has the flag WINDOWED, and each pixel's column and row in its flags' two halves.
"""

from typing import Any, NamedTuple

from xkern.core.dtypes import DType, int32, uint8, uint16, uint32
from xkern.core.integers import ceil_div
from xkern.cpu import machine
from xkern.cpu.remap.table import WINDOWED, Table
from xkern.cpu.remap.tiles import GROUP
from xkern.cpu.simd import lanes
from xkern.cpu.simd.memory import Pointer
from xkern.cpu.simd.records import WORD, permuted
from xkern.formulas.value import Value, maximum, minimum, where

_PERMUTES_BYTES = GROUP == 16 and machine.has("avx512vbmi")
# How many rows a window's first taps may lie in. AVX2's permutes are too short to pay for more than a level row.
FIRST_ROWS = 3 if _PERMUTES_BYTES else 1
_HALF = 16  # bits


class Window(NamedTuple):
    """In pixels. Zeros mean that there is none."""

    width: int = 0  # that is loaded
    columns: int = 0  # that first taps may lie in


def has_windows(form: Table) -> bool:
    has_permutes = _PERMUTES_BYTES or (GROUP == 8 and machine.has("avx2"))
    return has_permutes and form.rank == 2 and not form.is_wide and form.offset == int32


def _row_bytes(pixel_bytes: int) -> int:
    """Returns the length of the table that one permute chooses from."""
    if _PERMUTES_BYTES:
        return 128 if pixel_bytes == WORD else 64
    return 16 if pixel_bytes == 1 else 32


def _loads_each_tap(pixel_bytes: int) -> bool:
    """Tells whether a table is too short for a group's pixels and one more, so that each tap has its own."""
    return _row_bytes(pixel_bytes) == GROUP * pixel_bytes


def window_for(form: Table, pixel_bytes: int) -> Window:
    """For packed rows, of pixels that fit in a lane."""
    if not has_windows(form) or pixel_bytes > WORD:
        return Window()
    size = _row_bytes(pixel_bytes) + _loads_each_tap(pixel_bytes) * (form.side - 1) * pixel_bytes
    return Window(ceil_div(size, pixel_bytes), size // pixel_bytes + 1 - form.side)


def _paired(x: Value, y: Value) -> Value:
    """For each pixel, two halves of one word, so that one operation serves both axes."""
    return lanes.reinterpret(lanes.splat(x.astype(int32) | y.astype(int32) << _HALF, GROUP), uint16)


def limits(form: Table, window: Any, axes: Any) -> tuple[Value, Value, Value]:
    """Whether any window lies within the source, the last corner of one that does, and where its first taps may lie."""
    last = axes[0].length - window.width, axes[1].length - (FIRST_ROWS + form.side - 1)
    exists = (window.width > 0) & (minimum(*last) >= 0) & (maximum(axes[0].length, axes[1].length) < 1 << _HALF)
    return exists, _paired(*last), _paired(window.columns, window.columns.like(FIRST_ROWS))


def find(firsts: Any, limits: Any) -> tuple[tuple[Value, Value], Value]:
    """The corner that an interior group's ends suggest, with the first taps from there; and whether all are within."""
    pairs, (last, size) = _paired(*firsts), limits
    words = lanes.reinterpret(pairs, int32)
    ends = [lanes.reinterpret(lanes.shuffle(words, [end] * GROUP), uint16) for end in (0, GROUP - 1)]
    corner = minimum(minimum(*ends), last)
    return (corner, pairs - corner), ~lanes.any_lane(pairs - corner >= size)


def put(form: Table, group: Pointer, found: Any, strides: list[Value]) -> None:
    corner, places = (lanes.reinterpret(each, int32) for each in found)
    form.flags(group).store(places | WINDOWED)
    word = lanes.lane(corner, 0).view(uint32)
    x, y = (word & (1 << _HALF) - 1).view(int32), (word >> _HALF).view(int32)
    (form.lead(group) + 1).store(x * strides[0] + y * strides[1])


def read(
    form: Table, group: Pointer, image: Pointer, stride: Value, pixel_bytes: int, first_rows: int = FIRST_ROWS
) -> list[list[Value]]:
    """For each row of taps, its words: one for each tap, or one for both if they fit.

    The first taps lie in the window's `first_rows`.
    """
    corner = image.view(uint8) + form.lead(group)[1]
    places = form.flags(group).load(GROUP)  # a permute looks only at the lowest bits, which are the column's
    for row in (-1, first_rows + form.side - 3):  # in the next block, these are the window's first and last
        (corner + form.lead(group)[0] + (stride * row + _row_bytes(pixel_bytes) // 2)).prefetch()
    # For each word, the element at which its table begins, and the selectors.
    if pixel_bytes == WORD:
        unit: DType = int32
        reads = [(tap, places) if _loads_each_tap(WORD) else (0, places + tap) for tap in range(form.side)]
    else:
        unit, lowest = (
            uint8,
            lanes.shuffle(lanes.reinterpret(places, uint8), [i & -WORD for i in range(GROUP * WORD)]),
        )
        starts = range(0, form.side * pixel_bytes, pixel_bytes if form.side * pixel_bytes > WORD else WORD)
        reads = [
            (0, lowest * pixel_bytes + lanes.vector(places, [*range(at, at + WORD)] * GROUP, uint8)) for at in starts
        ]
    count = _row_bytes(pixel_bytes) // unit.itemsize
    rows = [(corner + stride * i).view(unit) for i in range(first_rows + form.side - 1)]
    found = [[lanes.reinterpret(permuted((row + at).load(count), x), uint32) for at, x in reads] for row in rows]

    def chosen(candidates: Any) -> Value:
        word = candidates[0]
        for number, other in enumerate(candidates[1:], 1):
            word = where(places >= WINDOWED | number << _HALF, other, word)
        return word

    return [[chosen(each) for each in zip(*found[tap : tap + first_rows], strict=True)] for tap in range(form.side)]
