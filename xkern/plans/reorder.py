"""Conversion between layouts, as a few strided copies."""

from collections.abc import Iterator

from xkern.core import layouts
from xkern.core.view import View
from xkern.plans.backend import Operation
from xkern.plans.operations import copy

# A run of channels is spelled with four digits of these weights. Every block size is one of them, so in every layout
# each digit has a fixed stride.
_WEIGHTS = (16, 8, 4, 1)


def regrouped(given: View, written: View, count: int) -> Iterator[Operation]:
    """Yields the copies of `count` channels between two canonical images, whose lanes may differ."""
    has_blocks = any(each.shape[1] > 1 and each.shape[5] > 1 for each in (given, written))
    for start, digits in _channel_runs(count) if has_blocks else [(0, (1, 1, 1, count))]:
        yield copy(_by_digits(given, start, digits), _by_digits(written, start, digits))


def _channel_runs(count: int) -> Iterator[tuple[int, tuple[int, ...]]]:
    """Returns the first channel of each run, and how many values each digit takes in it."""
    start = 0
    for position, weight in enumerate(_WEIGHTS):
        if repeats := (count - start) // weight:
            yield start, (*(1,) * position, repeats, *(2, 2, 4)[position:])
            start += repeats * weight


def _by_digits(image: View, start: int, digits: tuple[int, ...]) -> View:
    sizes, strides = layouts.Axes(*image.shape), layouts.Axes(*image.strides)

    def offset(channel: int) -> int:
        return channel // sizes.lane * strides.block + channel % sizes.lane * strides.lane

    return image.restride(
        (sizes.n, sizes.d, sizes.h, sizes.w, *digits),
        (strides.n, strides.d, strides.h, strides.w, *map(offset, _WEIGHTS)),
        offset(start),
    )
