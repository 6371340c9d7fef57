"""Conversion between layouts, as a few strided copies."""

from collections.abc import Iterator
from typing import Any

from xkern.core import layouts
from xkern.core.conversion import for_copying
from xkern.core.view import View
from xkern.plans.backend import Operation
from xkern.plans.description import Description, Fetch, Reader, Result, any_strides
from xkern.plans.operations import copy, zero_padding

# A run of channels is spelled with four digits of these weights. Every block size is one of them, so in every layout
# each digit has a fixed stride.
_WEIGHTS = (16, 8, 4, 1)


def describe(read: Reader, x: Any, layout: Any, out_layout: Any, channels: Any) -> Description:
    view = read("x", for_copying(x))
    source, wanted = layouts.parse("layout", layout), layouts.parse("out_layout", out_layout)
    source.check("x", view.shape)
    count, batch = source.channel_count(view.shape, channels), source.sizes(view.shape).n
    wanted.check_holds("out_layout", batch, count, len(source.spatial))

    def operations(fetch: Fetch, out: View) -> Iterator[Operation]:
        written = wanted.canonical(out)
        yield from regrouped(source.canonical(fetch(view, fits=any_strides)), written, count)
        yield from zero_padding(written, count)

    shape = wanted.shape(batch, count, source.spatial_size(view.shape))
    return Description((Result(shape, view.dtype, fits=any_strides),), operations)


def regrouped(given: View, written: View, count: int) -> Iterator[Operation]:
    """Yields the copies of `count` channels between two canonical images, whose lanes may differ."""
    has_blocks = any(each.shape[1] > 1 and each.shape[5] > 1 for each in (given, written))
    for start, digits in _channel_runs(count) if has_blocks else [(0, (1, 1, 1, count))]:
        yield copy(_by_digits(given, start, digits), _by_digits(written, start, digits))


def _channel_runs(count: int) -> Iterator[tuple[int, tuple[int, ...]]]:
    """The first channel of each run, and how many values each digit takes in it."""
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
