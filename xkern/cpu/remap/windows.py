"""Groups whose taps lie in a small window of the source. Permuting a few of its rows beats loading each pixel's taps.

In the table such a group has the flag WINDOWED, each pixel's column in its flags, and its row for its offset.
"""

from typing import Any, NamedTuple

from xkern.core.dtypes import DType, int32, uint8, uint32
from xkern.core.integers import ceil_div
from xkern.cpu import machine
from xkern.cpu.remap.table import WINDOWED, Table
from xkern.cpu.remap.tiles import GROUP
from xkern.cpu.simd import lanes
from xkern.cpu.simd.memory import Pointer
from xkern.cpu.simd.records import permuted
from xkern.formulas.value import Value, clamp, minimum, where

FIRST_ROWS = 3  # how many rows a window's first taps may lie in
_WORD = 4  # bytes in a lane, and in the largest pixel


class Window(NamedTuple):
    """In pixels. Zeros mean that there is none."""

    width: int = 0  # that is loaded
    columns: int = 0  # that first taps may lie in


def has_windows(form: Table) -> bool:
    return GROUP == 16 and machine.has("avx512vbmi") and form.rank == 2 and not form.is_wide and form.offset == int32


def _row_bytes(pixel_bytes: int) -> int:
    """Words are permuted from two vectors, and bytes from one."""
    return GROUP * _WORD * (2 if pixel_bytes == _WORD else 1)


def window_for(form: Table, pixel_bytes: int) -> Window:
    """For packed rows."""
    if not has_windows(form) or pixel_bytes > _WORD:
        return Window()
    return Window(
        ceil_div(_row_bytes(pixel_bytes), pixel_bytes), _row_bytes(pixel_bytes) // pixel_bytes + 1 - form.side
    )


def last_corner(form: Table, window: Any, axes: Any) -> list[Value]:
    """Of the windows that lie within the source. One coordinate is negative if there is none."""
    last = where(window.width > 0, axes[0].length - window.width, -1), axes[1].length - (FIRST_ROWS + form.side - 1)
    return [each.astype(int32) for each in last]


def find(firsts: Any, last: Any, window: Any) -> tuple[list[Value], Value]:
    """The corner of the window that the group's ends suggest, and whether all first taps are in it."""
    corner, strays = [], []
    for first, most, count in zip(firsts, last, (window.columns.astype(int32), FIRST_ROWS), strict=True):
        corner.append(clamp(minimum(*[lanes.shuffle(first, [end] * GROUP) for end in (0, GROUP - 1)]), 0, most))
        strays.append((first - corner[-1]).view(uint32) >= first.like(count).view(uint32))
    return corner, ~lanes.any_lane(strays[0] | strays[1])


def put(form: Table, group: Pointer, firsts: Any, corner: Any, strides: list[Value]) -> None:
    form.flags(group).store(firsts[0] - corner[0] | WINDOWED)
    form.offsets(group).store(firsts[1] - corner[1])
    x, y = (lanes.lane(each, 0) * stride for each, stride in zip(corner, strides, strict=True))
    (form.lead(group) + 1).store(x + y)


def read(form: Table, group: Pointer, image: Pointer, stride: Value, pixel_bytes: int) -> list[list[Value]]:
    """For each row of taps, its words: one for each tap, or one for both if they fit."""
    corner, columns, rows = (
        image.view(uint8) + form.lead(group)[1],
        form.flags(group).load(GROUP),
        form.offsets(group).load(GROUP),
    )
    for row in (-1, FIRST_ROWS + form.side - 3):  # in the next block, these are the window's first and last
        (corner + form.lead(group)[0] + (stride * row + _row_bytes(pixel_bytes) // 2)).prefetch()
    if pixel_bytes == _WORD:
        unit: DType = int32
        selectors = [columns + tap for tap in range(form.side)]
    else:
        unit, lowest = (
            uint8,
            lanes.shuffle(lanes.reinterpret(columns, uint8), [i & -_WORD for i in range(GROUP * _WORD)]),
        )
        starts = range(0, form.side * pixel_bytes, pixel_bytes if form.side * pixel_bytes > _WORD else _WORD)
        selectors = [
            lowest * pixel_bytes + lanes.vector(rows, [*range(at, at + _WORD)] * GROUP, uint8) for at in starts
        ]
    loaded = [
        (corner + stride * i).view(unit).load(_row_bytes(pixel_bytes) // unit.itemsize)
        for i in range(FIRST_ROWS + form.side - 1)
    ]
    found = [[lanes.reinterpret(permuted(row, each), uint32) for each in selectors] for row in loaded]

    def chosen(candidates: Any) -> Value:
        word = candidates[0]
        for number, other in enumerate(candidates[1:], 1):
            word = where(rows == number, other, word)
        return word

    return [[chosen(each) for each in zip(*found[tap : tap + FIRST_ROWS], strict=True)] for tap in range(form.side)]
