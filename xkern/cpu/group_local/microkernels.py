"""The microkernels of group-local convolution: rows of vectors of sums, each one chain of fused multiply-adds.

Pointers are to bytes, and strides count bytes.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

from xkern.core.dtypes import DType, arithmetic, int64, uint8
from xkern.cpu.jit import Signature, Source, inline, source, traced
from xkern.cpu.simd.lanes import splat
from xkern.cpu.simd.memory import Pointer
from xkern.formulas.convert import convert
from xkern.formulas.value import Value, fma, minimum

Values = Sequence[Value]


class Block(NamedTuple):
    """`across` names what lies in the lanes: "images", "channels" or "positions"."""

    across: str
    lanes: int
    rows: int
    vectors: int
    positions: int = 1  # taken together so that a small block still has several independent chains


class SumStrides(NamedTuple):
    depth: int  # the number of channels that are summed over
    band_depth: int
    weight_depth: int
    weight_channel: int
    band_position: int
    weight_position: int
    sums_position: int
    sums_row: int
    ahead: int
    band_image: int  # this field and the next are for blocks across positions
    sums_image: int


class OuterStrides(NamedTuple):
    band_image: int
    grad_image: int
    grad_channel: int
    partial_row: int
    partial_channel: int
    out_row: int


@Signature
def add_sums(
    tile: Pointer,
    band: Pointer,
    weight: Pointer,
    taps: Pointer,
    tap_count: int,
    count: int,
    channels: int,
    start: int,
    stop: int,
    ahead: Pointer,
    strides: SumStrides,
) -> None:
    """A microkernel of the forward pass or the data gradient."""


@Signature
def add_outer_products(
    out: Pointer,
    partial: Pointer,
    band: Pointer,
    grad: Pointer,
    offsets: Pointer,
    count: int,
    channels: int,
    images: int,
    resume: int,
    finish: int,
    strides: OuterStrides,
) -> None:
    """A microkernel of the weight gradient."""


@inline
def unseen_filters(taps: Pointer, tap_count: int, backward: int) -> int:
    """The offset of the weights to prefetch. In the data gradient, earlier rows have met all but the last taps'."""
    return int(taps[2 * tap_count - 1 if backward and tap_count else 1])


def vector_at(at: Pointer, dtype: DType, lanes: int) -> Value:
    return convert(at.view(dtype).load(lanes), arithmetic(dtype))


def repeated_at(at: Pointer, dtype: DType, lanes: int) -> Value:
    return convert(splat(at.view(dtype).load(0), lanes), arithmetic(dtype))


def zero_sums(beside: Value, *, dtype: DType, block: Block) -> Values:
    zero = splat(beside.target.constant(0, arithmetic(dtype)), block.lanes)
    return [zero] * (block.positions * block.rows * block.vectors)


def first_channels(block: Block, channels: Value) -> Values:
    """Of each vector across channels. The last one ends with the block, and may overlap its neighbour."""
    whole = [channels.like(vector * block.lanes) for vector in range(block.vectors - 1)]
    return [*whole, channels - block.lanes if whole else channels.like(0)]


@add_sums.routine
def weighted_sums(dtype: DType, backward: bool, block: Block) -> Source:
    """The forward pass or the data gradient, for a block of channels at `count` positions that have the same taps.

    `taps` holds each tap's offset in the band and in the weights. One call does the outer loop of the sums from `start`
    up to `stop`. That loop is over the channels in the forward pass, and over the taps in the data gradient. The
    forward pass meanwhile fetches weights from `ahead` on, a few bytes a step or, in a small block, whole filters.
    """
    wide, itemsize, lanes, together = arithmetic(dtype), dtype.itemsize, block.lanes, block.positions
    is_large = block.across == "images" and block.rows > 2
    pitch = block.vectors * lanes * wide.itemsize  # of the data gradient's channels in a band of several images
    fetches_filters, fetch = block.across == "images" and not is_large and not backward, traced(Pointer.prefetch)
    unrolled = 1 if not is_large else 8 if backward else 4
    zeros = traced(zero_sums, dtype=dtype, block=block)

    @traced
    def positions_from(first: Value, count: Value) -> Values:
        return [first, *(minimum(first + i, count - 1) for i in range(1, together))]

    def add_products(
        sums: Values, band: Pointer, weight: Pointer, positions: Values, channels: Value, strides: SumStrides
    ) -> Values:
        factors = []
        for position in positions:
            x, w = band + position * strides.band_position, weight + position * strides.weight_position
            if block.across == "images":
                apart = strides.weight_channel if backward else dtype.itemsize
                rows = [repeated_at(w + row * apart, dtype, lanes) for row in range(block.rows)]
                vectors = [vector_at(x + i * lanes * wide.itemsize, wide, lanes) for i in range(block.vectors)]
            else:
                rows = [repeated_at(x + row * wide.itemsize, wide, lanes) for row in range(block.rows)]
                vectors = [vector_at(w + k * dtype.itemsize, dtype, lanes) for k in first_channels(block, channels)]
            factors += [(row, vector) for row in rows for vector in vectors]
        return [fma(*pair, total) for pair, total in zip(factors, sums, strict=True)]

    def add_terms(
        sums: Values, start: tuple[Pointer, ...], first: Value, where: tuple[Any, ...], *, terms: int
    ) -> Values:
        """Some steps of the inner loop."""
        (band, weight, taps, ahead), strides = start, where[-1]
        for i in range(terms):
            step = first + i
            if backward:
                apart = pitch if lanes > 1 else strides.band_depth
                sums = add_products(sums, band + step * apart, weight + step * itemsize, *where)
                continue
            if is_large and i * block.rows * itemsize % 48 < block.rows * itemsize:  # about once for each cache line
                (ahead + step * strides.ahead).prefetch()
            sums = add_products(sums, band + taps[2 * step], weight + taps[2 * step + 1], *where)
        return sums

    add_several, add_one = traced(add_terms, terms=unrolled), traced(add_terms, terms=1)

    @traced
    def fetch_ahead(weight: Pointer, position: Value, strides: SumStrides) -> None:
        """The data gradient takes a little from many filters, which is more than the processor can foresee."""
        for row in range(block.rows):
            (weight + (position + together) * strides.weight_position + row * strides.weight_channel).prefetch()

    def places(tile: Pointer, positions: Values, channels: Value, strides: SumStrides) -> list[Pointer]:
        whole = [channels.like(i * lanes) for i in range(block.vectors)]
        return [
            (tile + position * strides.sums_position + row * strides.sums_row).view(wide) + first
            for position in positions
            for row in range(block.rows)
            for first in (whole if block.across == "images" else first_channels(block, channels))
        ]

    @traced
    def load(tile: Pointer, where: tuple[Any, ...]) -> Values:
        return [place.load(lanes) for place in places(tile, *where)]

    @traced
    def store(tile: Pointer, where: tuple[Any, ...], sums: Values) -> None:
        for place, total in zip(places(tile, *where), sums, strict=True):
            place.store(total)

    def loop(
        tile: Pointer,
        band: Pointer,
        weight: Pointer,
        taps: Pointer,
        tap_count: int,
        count: int,
        channels: int,
        start: int,
        stop: int,
        ahead: Pointer,
        strides: SumStrides,
    ) -> None:
        inner = strides.depth if backward else tap_count
        whole, next_filters = inner - inner % unrolled, ahead
        for first in range(0, count, together):
            where = positions_from(first, count), channels, strides
            sums = load(tile, where) if start else zeros(count)
            if fetches_filters and not start:
                for line in range(0, min(together, count - first) * strides.weight_position, 64):
                    fetch(next_filters + (first * strides.weight_position + line))
            for outer in range(start, stop):
                if backward:
                    x, w = band + taps[2 * outer], weight + taps[2 * outer + 1]
                    for line in range(inner * itemsize - 1, -1, -64):  # the line before came with an earlier tap
                        fetch_ahead(w + line, first, strides)
                else:
                    x, w = band + outer * strides.band_depth, weight + outer * strides.weight_depth
                for step in range(0, whole, unrolled):
                    sums = add_several(sums, (x, w, taps, ahead), step, where)
                for step in range(whole, inner):
                    sums = add_one(sums, (x, w, taps, ahead), step, where)
                ahead += inner * strides.ahead
            store(tile, where, sums)

    return source(loop, tile=uint8, band=uint8, weight=uint8, ahead=uint8, taps=int64)


@add_outer_products.routine
def outer_products(dtype: DType, block: Block) -> Source:
    """The weight gradient of a block of output channels, at one position or at one vector of positions.

    A row is an input channel and a tap, and `offsets` holds its place in the band. The sums start from `partial` if
    they `resume`, and go to `out` if they `finish` or else back to `partial`.
    """
    wide, lanes, rows_at_once = arithmetic(dtype), block.lanes, block.rows
    zeros = traced(zero_sums, dtype=dtype, block=block)
    by_channel = block.across == "channels"

    def starts(channels: Value) -> Values:
        return first_channels(block, channels) if by_channel else [channels.like(k) for k in range(block.vectors)]

    def places(start: Pointer, rows: Values, channels: Value, row_stride: int, channel_stride: int) -> list[Pointer]:
        return [start + row * row_stride + k * channel_stride for row in rows for k in starts(channels)]

    @traced
    def rows_from(first: Value, count: Value, band: Pointer, offsets: Pointer) -> tuple[Values, list[Pointer]]:
        rows = [first, *(minimum(first + i, count - 1) for i in range(1, rows_at_once))]
        return rows, [band + offsets[row] for row in rows]

    @traced
    def add_products(
        sums: Values, sources: list[Pointer], grad: Pointer, image: Value, channels: Value, strides: OuterStrides
    ) -> Values:
        if by_channel:
            xs = [repeated_at(x + image * wide.itemsize, wide, lanes) for x in sources]
        else:
            xs = [vector_at(x + image * strides.band_image, wide, lanes) for x in sources]
        apart = wide.itemsize if by_channel else strides.grad_channel
        dys = [vector_at(grad + image * strides.grad_image + k * apart, wide, lanes) for k in starts(channels)]
        return [fma(*pair, total) for pair, total in zip([(x, dy) for x in xs for dy in dys], sums, strict=True)]

    @traced
    def load_partial(partial: Pointer, rows: Values, channels: Value, strides: OuterStrides) -> Values:
        found = places(partial, rows, channels, strides.partial_row, strides.partial_channel)
        return [vector_at(place, wide, lanes) for place in found]

    @traced
    def store_partial(partial: Pointer, sums: Values, rows: Values, channels: Value, strides: OuterStrides) -> None:
        found = places(partial, rows, channels, strides.partial_row, strides.partial_channel)
        for place, total in zip(found, sums, strict=True):
            place.view(wide).store(total)

    @traced
    def store_out(out: Pointer, sums: Values, rows: Values, channels: Value, strides: OuterStrides) -> None:
        for place, total in zip(places(out, rows, channels, strides.out_row, dtype.itemsize), sums, strict=True):
            place.view(dtype).store(convert(total, dtype))

    def loop(
        out: Pointer,
        partial: Pointer,
        band: Pointer,
        grad: Pointer,
        offsets: Pointer,
        count: int,
        channels: int,
        images: int,
        resume: int,
        finish: int,
        strides: OuterStrides,
    ) -> None:
        for first in range(0, count, rows_at_once):
            rows, sources = rows_from(first, count, band, offsets)
            sums = load_partial(partial, rows, channels, strides) if resume else zeros(count)
            for image in range(images):
                sums = add_products(sums, sources, grad, image, channels, strides)
            if by_channel and finish:
                store_out(out, sums, rows, channels, strides)
            else:
                store_partial(partial, sums, rows, channels, strides)

    return source(loop, out=uint8, partial=uint8, band=uint8, grad=uint8, offsets=int64)
