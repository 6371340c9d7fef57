"""Microkernels for batches too small to fill a vector, where the weights of one sum lie side by side.

Each lane then has a sum of its own, and takes a few neighbouring weights at a time. Transposing these keeps every sum
one chain in its proper order.
"""

from collections.abc import Sequence

from xkern.core.dtypes import DType, arithmetic, int64, uint8
from xkern.cpu.group_local.microkernels import Block, SumStrides, Values, add_sums, unseen_filters, vector_at, zero_sums
from xkern.cpu.jit import Source, source, traced
from xkern.cpu.simd.lanes import concat, lane, shuffle
from xkern.cpu.simd.memory import Pointer
from xkern.formulas.convert import convert
from xkern.formulas.value import Value, fma, minimum


def square_side(dtype: DType, lanes: int) -> int:
    """Shuffles are cheap within 16 bytes, and loads can fill the halves of a vector for nothing."""
    return min(lanes, 16 // arithmetic(dtype).itemsize)


def columns_at(starts: Sequence[Pointer], dtype: DType, count: int) -> list[Value]:
    """`count` vectors, whose lanes hold the consecutive elements at each of `starts`."""
    lanes, wide = len(starts), arithmetic(dtype)
    side = square_side(dtype, lanes)
    if count < side:
        columns = [concat([(start.view(dtype) + i).load(0) for start in starts]) for i in range(count)]
        return [convert(column, wide) for column in columns]
    rows = [convert(concat([start.view(dtype).load(side) for start in starts[i::side]]), wide) for i in range(side)]
    low, half = [base + i // 2 + lanes * (i % 2) for base in range(0, lanes, side) for i in range(side)], side // 2
    for _ in range(side.bit_length() - 1):
        rows = [shuffle(rows[i // 2], (j + half * (i % 2) for j in low), rows[i // 2 + half]) for i in range(side)]
    return rows + columns_at([start + side * dtype.itemsize for start in starts], dtype, count - side)


@add_sums.routine
def sums_across_positions(dtype: DType, backward: bool, block: Block) -> Source:
    """Either pass with positions in the lanes. A row is a channel, the block has them all, and a vector is an image.

    It takes the arguments of `weighted_sums`, but does the whole sums in one call. The last vector of a run reads on
    in the band.
    """
    wide, itemsize, lanes, images = arithmetic(dtype), dtype.itemsize, block.lanes, block.vectors
    side, wide_size = square_side(dtype, lanes), wide.itemsize
    zeros = traced(zero_sums, dtype=dtype, block=block)
    pitch = itemsize if backward else block.rows * itemsize  # of the weights, in the inner loop

    @traced
    def positions_from(first: Value, count: Value, strides: SumStrides) -> tuple[Values, Values]:
        positions = [first, *(minimum(first + i, count - 1) for i in range(1, lanes))]
        return positions, [position * strides.weight_position for position in positions]

    def add_terms(
        sums: Values, start: tuple[Pointer, ...], first: Value, filters: Values, strides: SumStrides, *, terms: int
    ) -> Values:
        (band, weight, taps, ahead), totals = start, list(sums)
        if backward:
            sources = [band + (first + i) * strides.band_depth for i in range(terms)]
            starts = [weight + first * itemsize + row * strides.weight_channel for row in range(block.rows)]
            rows = [columns_at([each + offset for offset in filters], dtype, terms) for each in starts]
        else:
            sources = [band + taps[2 * (first + i)] for i in range(terms)]
            columns = columns_at(
                [weight + taps[2 * first + 1] + offset for offset in filters], dtype, terms * block.rows
            )
            rows = [columns[row :: block.rows] for row in range(block.rows)]
        for line in range(0, terms * block.rows * itemsize * lanes, 64):
            (ahead + line).prefetch()
        for row, weights in enumerate(rows):
            for x, column in zip(sources, weights, strict=True):
                for image in range(images):
                    factor = vector_at(x + image * strides.band_image, wide, lanes)
                    totals[row * images + image] = fma(factor, column, totals[row * images + image])
        return totals

    add_several, add_one = traced(add_terms, terms=side), traced(add_terms, terms=1)

    def store(
        tile: Pointer, positions: Values, count: Value, sums: Values, strides: SumStrides, *, apart: bool
    ) -> None:
        for i, total in enumerate(sums):
            plane = tile + i // images * strides.sums_row + i % images * strides.sums_image
            if not apart:
                (plane.view(wide) + positions[0]).store(total, count - positions[0])
                continue
            for j in reversed(range(lanes)):  # so that the last real lane overwrites those that stand in its place
                (plane + positions[j] * strides.sums_position).view(wide).store(lane(total, j))

    store_adjacent, store_apart = traced(store, apart=False), traced(store, apart=True)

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
        inner, pace = strides.depth if backward else tap_count, min(count, lanes) * block.rows * itemsize
        unseen = unseen_filters(taps, tap_count, backward)
        for first in range(0, count, lanes):
            (positions, filters), sums = positions_from(first, count, strides), zeros(count)
            coming = weight + unseen + (first + lanes) * strides.weight_position if first + lanes < count else ahead
            for outer in range(stop):
                x = band + first * strides.band_position + (taps[2 * outer] if backward else outer * strides.band_depth)
                w, step = weight + (taps[2 * outer + 1] if backward else outer * strides.weight_depth), 0
                while step < inner:
                    last = step + side - 1
                    if last < inner and (backward or taps[2 * last + 1] - taps[2 * step + 1] == (side - 1) * pitch):
                        sums = add_several(sums, (x, w, taps, coming), step, filters, strides)
                        step, coming = step + side, coming + side * pace
                    else:
                        sums = add_one(sums, (x, w, taps, coming), step, filters, strides)
                        step, coming = step + 1, coming + pace
            if backward and strides.sums_position > wide_size:
                store_apart(tile, positions, count, sums, strides)
            else:
                store_adjacent(tile, positions, count, sums, strides)

    return source(loop, tile=uint8, band=uint8, weight=uint8, ahead=uint8, taps=int64)
