"""Conversion between layouts, as a few strided copies."""

from collections.abc import Iterator
from typing import Any

from xkern.core import layouts
from xkern.core.call import Call, any_strides
from xkern.core.entry import operator
from xkern.core.view import View

# A run of channels is spelled with four digits of these weights. Every block size is one of them, so in every layout
# each digit has a fixed stride.
_WEIGHTS = (16, 8, 4, 1)


@operator
def reorder(
    x: Any, layout: str, out_layout: str, *, channels: int | None = None, out: Any = None, device: Any = None
) -> Any:
    """Copies `x` from `layout` to `out_layout`, which has the same spatial axes.

    `channels` is the number of real channels of a blocked `x`; by default every lane is one. Padding lanes of the
    result are zero. An N or C axis that `x` lacks appears with length 1, and only one of length 1 can be dropped.
    """
    with Call("reorder", device) as call:
        view = call.read("x", x)
        source, wanted = layouts.parse("layout", layout), layouts.parse("out_layout", out_layout)
        source.check("x", view.shape)
        count, batch = source.channel_count(view.shape, channels), source.sizes(view.shape).n
        wanted.check_holds("out_layout", batch, count, len(source.spatial))
        shape = wanted.shape(batch, count, source.spatial_size(view.shape))
        target = call.output(out, shape, view.dtype, fits=any_strides)
        if target.size:
            read, written = source.canonical(call.fetch(view, fits=any_strides)), wanted.canonical(target)
            blocked = source.block_size or wanted.block_size
            for start, digits in _channel_runs(count) if blocked else [(0, (1, 1, 1, count))]:
                call.copy(_by_digits(read, source, start, digits), _by_digits(written, wanted, start, digits))
            if wanted.block_size and count % wanted.block_size:
                last_block = written.slice(1, written.shape[1] - 1, written.shape[1])
                call.zero(last_block.slice(5, count % wanted.block_size, wanted.block_size))
        return call.finish()


def _channel_runs(count: int) -> Iterator[tuple[int, tuple[int, ...]]]:
    """The first channel of each run, and how many values each digit takes in it."""
    start = 0
    for position, weight in enumerate(_WEIGHTS):
        if repeats := (count - start) // weight:
            yield start, (*(1,) * position, repeats, *(2, 2, 4)[position:])
            start += repeats * weight


def _by_digits(image: View, layout: layouts.Layout, start: int, digits: tuple[int, ...]) -> View:
    sizes, strides = layouts.Axes(*image.shape), layouts.Axes(*image.strides)

    def offset(channel: int) -> int:
        if layout.block_size:
            return channel // layout.block_size * strides.block + channel % layout.block_size * strides.lane
        return channel * (strides.block + strides.lane)  # one of the two axes is absent

    return image.restride(
        (sizes.n, sizes.d, sizes.h, sizes.w, *digits),
        (strides.n, strides.d, strides.h, strides.w, *map(offset, _WEIGHTS)),
        offset(start),
    )
