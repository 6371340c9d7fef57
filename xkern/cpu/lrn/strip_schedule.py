"""Decides whether a call of lrn suits `strips`, and cuts it into those. This is compiled into the driver.

The array is images of `rows` rows, and the window goes down the rows. A gap of zero rows follows each image, so that
one strip can run through many.
"""

from typing import NamedTuple

from xkern.cpu.jit import inline
from xkern.cpu.jit.helpers import ceil_div, even_parts, round_up
from xkern.cpu.lrn.schedule import ROWS_PER_HALO, TASKS_PER_THREAD, VECTOR
from xkern.plans.lrn_operations import WindowAxis

ROWS_TOGETHER = 4  # so that their chains of dependent operations overlap
# Lines of scratch memory after a task's table of `Row`s. What is carried from row to row follows them.
ZEROS, DISCARDED, LAST_X, LAST_G, CARRIED = range(5)

# These were chosen by timing on a Zen 4, with vectors of 32 and 64 bytes.
_LINE, _SHORTEST_LINE, _MOST_ROWS = 4096, 256, 512
# The general loop is quicker unless these shares of the rows, and of a row's lanes, are of use.
_USEFUL_ROWS, _USEFUL_LANES = 0.85, 0.75
_ROW_START = 8  # costs as much as this many lanes


class Row(NamedTuple):
    """The addresses of a task's line in it, and how many lanes of a block count: none in a gap."""

    x: int
    g: int
    out: int
    live: int


_ROW_BYTES = 8 * len(Row._fields)


class Strips(NamedTuple):
    """A task is `line` elements of each of `segment` rows, gaps included. No tasks mean that the call does not suit."""

    tasks: int
    images: int
    rows: int
    period: int  # the rows and their gap
    width: int
    segment: int
    line: int
    table_bytes: int
    lines: int  # of scratch memory


@inline
def cut(size: int, axis: WindowAxis, block: int, lanes: int, backward: int, threads: int, in_place: bool) -> Strips:
    """`lanes` is the length of a vector. Tasks in place take whole images, so that they share no halo."""
    rows, above, below = ceil_div(axis.length, block), ceil_div(axis.before, block), ceil_div(axis.after, block)
    width, period, halo = axis.stride, rows + max(above, below), (above + below) * (1 + backward)
    images, wanted, most = size // (rows * width), TASKS_PER_THREAD * threads, _LINE
    total = images * period
    segment = min(max(total * ceil_div(width, most) // wanted, ROWS_PER_HALO * max(halo, 1)), _MOST_ROWS)
    is_whole = in_place or period <= segment
    segment = even_parts(total, segment, period if is_whole else 1)
    segments = ceil_div(total, segment)
    while most > _SHORTEST_LINE and segments * width < wanted * most:
        most >>= 1
    line = even_parts(width, most, VECTOR)

    lead = below + above * backward
    made = segments * round_up(lead + segment - (period - rows) if is_whole else halo + segment, ROWS_TOGETHER)
    suits = segment <= 2 * _MOST_ROWS
    suits &= images * rows >= _USEFUL_ROWS * made and width >= _USEFUL_LANES * (round_up(width, lanes) + _ROW_START)
    table_bytes = round_up((segment + 2 * halo + ROWS_TOGETHER) * _ROW_BYTES, 64)
    tasks, lines = segments * ceil_div(width, line) if suits else 0, CARRIED + halo + above * backward
    return Strips(tasks, images, rows, period, width, segment, line, table_bytes, lines)
