"""How remap's kernels walk images: in runs of consecutive pixels, block of channels by block."""

from typing import NamedTuple

from xkern.core.layouts import Axes
from xkern.core.view import View
from xkern.cpu.jit import inline
from xkern.cpu.jit.helpers import ceil_div
from xkern.cpu.remap.taps import GROUP
from xkern.plans.remap_operations import lines_of


class Strides(NamedTuple):
    """In bytes."""

    image: int
    block: int
    line: int
    pixel: int


class Runs(NamedTuple):
    """An image's lines of pixels, cut into runs."""

    number: int
    per_line: int
    length: int
    line_length: int


def strides_of(image: View) -> Strides:
    """`line` is 0 for an image that has no lines, which only a source may be."""
    strides, lines, size = Axes(*image.strides), lines_of(image), image.dtype.itemsize
    return Strides(strides.n * size, strides.block * size, lines.pitch * size if lines else 0, image.shape[5] * size)


def runs_of(image: View, longest: int) -> Runs:
    lines = lines_of(image)
    assert lines is not None
    length = -(-lines.length // -(-lines.length // max(longest, GROUP)))
    length += -length % GROUP
    per_line = ceil_div(lines.length, length)
    return Runs(lines.number * per_line, per_line, length, lines.length)


@inline
def place(runs: Runs, run: int, strides: Strides) -> tuple[int, int, int]:
    """A run's first pixel, its number of pixels, and its offset within a block."""
    line, start = run // runs.per_line, run % runs.per_line * runs.length
    count = min(runs.length, runs.line_length - start)
    return line * runs.line_length + start, count, line * strides.line + start * strides.pixel
