"""Remap's third stage, where a call needs one: divides a tile's staged sums, applies post-ops, and writes the result.

Few lanes are staged as a plane for each field, and many side by side. Rows are padded to whole vectors.
"""

from typing import Any, NamedTuple

from xkern.core.dtypes import DType, int32, int64, uint8
from xkern.core.layouts import Axes
from xkern.cpu.epilogue import VECTOR, Operands, Patch, apply_post_op, divide_sums, mark_missing, spread_operand
from xkern.cpu.jit import Signature, Source, source, traced
from xkern.cpu.jit.helpers import bytes_at, moved
from xkern.cpu.remap.sample import FEW_LANES
from xkern.cpu.remap.table import BLANK
from xkern.cpu.remap.tiles import GROUP, Strided, Tile, groups_in, offset_of, plane_at
from xkern.cpu.runtime.driver import Arrays, image, item
from xkern.cpu.simd import lanes
from xkern.cpu.simd.control import either
from xkern.cpu.simd.memory import Pointer, pointer_at
from xkern.cpu.simd.records import write_fields
from xkern.formulas.convert import convert_ties_away
from xkern.formulas.value import Value, minimum, where


class Finisher(NamedTuple):
    """The third stage of one call. A routine that is not needed is 0."""

    routine: int
    average: int
    restore: int
    divide: int
    mark: int  # with nodata. Each channel then has a plane of weights, and otherwise they share alpha's
    store: int
    interleaves: int  # whether `store` takes all lanes at once
    channels: int
    lanes: int
    real_size: int
    samples: int  # of a pixel
    has_distant_alpha: int
    numbers: int  # the address of float64s: the least weight, then each post-op's alpha and beta
    result_nodata: int  # its address
    steps: int  # the address of each post-op's routine and number of operands, and then of each operand's routine
    step_count: int
    operands: tuple[int, int]  # the list of canonical arrays


class Blanks(NamedTuple):
    """Which pixels of a tile have only samples that are the fill. These are addresses."""

    flags: int  # for each pixel of each group, the flags that all its samples have
    fill: int  # of the block's first channel


@Signature
def finish_block(
    stage: Pointer, spare: Pointer, blanks: Blanks, out: Strided, n: int, channel: int, tile: Tile, finisher: Finisher
) -> None:
    """Finishes the block that starts at `channel` of image `n`. `spare` has room for one post-op's operands."""


@Signature
def _average(sums: Pointer, length: int, samples: int) -> None:
    """Divides the sums of a pixel's samples by their number."""


@Signature
def _restore(means: Pointer, flags: Pointer, fill: Pointer, tile: Tile, count: int) -> None:
    """Gives the fill itself to the pixels that have read nothing else, since the mean of its copies is rounded."""


@Signature
def store_patch(staged: Pointer, patch: Patch, plane: int) -> None:
    """`plane` is the bytes between staged planes."""


@_average.routine
def averager(real: DType) -> Source:
    @traced
    def divide(at: Pointer, samples: Value) -> None:
        at.store(at.load(GROUP) / samples.astype(real))

    def average(sums: Pointer, length: int, samples: int) -> None:
        for i in range(0, length, GROUP):
            divide(sums + i, samples)

    return source(average, sums=real)


@_restore.routine
def restorer(real: DType) -> Source:
    real_size = real.itemsize

    @traced
    def put_group(at: Pointer, flags: Pointer, fill: Pointer) -> None:
        at.store(where((flags.load(GROUP) & BLANK) != 0, lanes.splat(fill[0], GROUP), at.load(GROUP)))

    def restore(means: Pointer, flags: Pointer, fill: Pointer, tile: Tile, count: int) -> None:
        pitch = staged_pitch(tile.columns, count, real_size)
        for _ in range(tile.rows):
            if count > FEW_LANES:
                for column in range(tile.columns):
                    for lane in range(count if flags[column] & BLANK else 0):
                        means[column * count + lane] = fill[lane]
            else:
                for lane in range(count):
                    for column in range(0, tile.columns, GROUP):
                        put_group(moved(means, lane * tile.rows * pitch) + column, flags + column, fill + lane)
            means, flags = moved(means, pitch), flags + groups_in(tile.columns) * GROUP

    return source(restore, means=real, flags=int32, fill=real)


@store_patch.routine
def storer(real: DType, dtype: DType, count: int) -> Source:
    """Rounds and writes one plane, or interleaves `count` into packed rows."""
    pixel_bytes = count * dtype.itemsize

    def rounded(staged: Pointer) -> Value:
        return staged.load(GROUP) if real == dtype else convert_ties_away(staged.load(GROUP), dtype)

    @traced
    def write(at: Pointer, staged: Pointer, plane: Value, pixels: Value) -> None:
        write_fields(at.view(dtype), [rounded(moved(staged, i * plane)) for i in range(count)], pixels)

    @traced
    def spread(at: Pointer, staged: Pointer, step: Value, pixels: Value) -> None:
        values = rounded(staged)
        with either(pixels >= GROUP) as (whole, partial):
            with whole:
                for i in range(GROUP):
                    (at + i * step).view(dtype).store(lanes.lane(values, i))
            with partial:  # lanes beyond the last pixel go to its place, before its own does
                for i in reversed(range(GROUP)):
                    (at + minimum(pixels - 1, i) * step).view(dtype).store(lanes.lane(values, i))

    def store(staged: Pointer, patch: Patch, plane: int) -> None:
        for row in range(patch.rows):
            values, at = moved(staged, row * patch.scratch_pitch), bytes_at(patch.address + row * patch.pitch)
            if count > 1 or patch.step == pixel_bytes:
                for i in range(0, patch.length, GROUP):
                    write(at + i * pixel_bytes, values + i, plane, patch.length - i)
            else:
                for i in range(0, patch.length, GROUP):
                    spread(at + i * patch.step, values + i, patch.step, patch.length - i)

    return source(store, staged=real)


@store_patch.routine
def transposer(real: DType, dtype: DType) -> Source:
    """Rounds and writes a patch whose rows are neighbours in the result, as the pixels of a plane are."""

    @traced
    def square(staged: Pointer, patch: Any, row: Value, start: Value) -> None:
        rows, length = patch.rows - row, patch.length - start
        given = [moved(staged + start, (row + minimum(rows - 1, i)) * patch.scratch_pitch) for i in range(GROUP)]
        found = [each.load(GROUP, length) for each in given]
        found = found if real == dtype else [convert_ties_away(each, dtype) for each in found]
        first = pointer_at(patch.address + start * patch.step, dtype) + row
        # Columns beyond the last go to its place, before its own does.
        for i, column in reversed(list(enumerate(lanes.transpose(found)))):
            at = moved(first, minimum(length - 1, i) * patch.step)
            (at + 2 * GROUP).prefetch()
            at.store(column, rows)

    def store(staged: Pointer, patch: Patch, plane: int) -> None:
        for row in range(0, patch.rows, GROUP):
            for start in range(0, patch.length, GROUP):
                square(staged, patch, row, start)

    return source(store, staged=real)


@traced
def staged_pitch(columns: Value, count: Value, real_size: Value) -> Value:
    """Returns the bytes of a tile's row in the stage, for pixels of `count` lanes.

    It holds whole groups, and whole vectors of the epilogue, which may be longer.
    """
    elements = columns * where(count > FEW_LANES, count, 1)
    return (((elements + GROUP - 1) & -GROUP) * real_size + VECTOR - 1) & -VECTOR


@traced
def operand_at(operands: Any, number: Value, count: Value) -> Any:
    """Returns one of a list of canonical arrays, broadcast to a result with `count` lanes."""
    array = item(Arrays(operands[0], pointer_at(operands[1], int64)), number)
    found = image(array, Axes(*[number.like(axis) for axis in range(len(Axes._fields))]))  # type: ignore[arg-type]
    steps = Axes(*[where(size == 1, 0, step * array.itemsize) for size, step in zip(*found[1:], strict=True)])  # type: ignore[arg-type]
    return Strided(found.address, steps.n, steps.block, steps.lane, count, steps.w, steps.h, steps.d)  # type: ignore[arg-type]


@traced
def _patch(array: Any, n: Value, channel: Value, tile: Any, number: Value, finisher: Any) -> Any:
    """Returns lane `number` of a tile if it has few lanes, and otherwise its row `number`."""
    many, count = finisher.lanes > FEW_LANES, finisher.lanes
    first = (
        plane_at(array, n, channel + where(many, 0, number)) + offset_of(array, tile) + where(many, number * array.y, 0)
    )
    by_pixel = array.x, where(array.lanes > 1, array.lane, array.block), tile.columns, count, count * finisher.real_size
    by_row = array.y, array.x, tile.rows, tile.columns, staged_pitch(tile.columns, count, finisher.real_size)
    return Patch(first, *[where(many, *pair) for pair in zip(by_pixel, by_row, strict=True)])  # type: ignore[arg-type]


_word = traced(lambda at, number: pointer_at(at, int64)[number])


@finish_block.routine
def finisher_routine() -> Source:
    def finish(
        stage: Pointer,
        spare: Pointer,
        blanks: Blanks,
        out: Strided,
        n: int,
        channel: int,
        tile: Tile,
        finisher: Finisher,
    ) -> None:
        count, many = finisher.lanes, finisher.lanes > FEW_LANES
        pitch = staged_pitch(tile.columns, count, finisher.real_size)
        plane = tile.rows * pitch
        fields, length = 1 if many else count + finisher.has_distant_alpha, plane // finisher.real_size
        if finisher.average:
            _average(finisher.average, stage, (2 if finisher.mark else 1) * fields * length, finisher.samples)
        if finisher.restore:
            _restore(finisher.restore, stage, bytes_at(blanks.flags), bytes_at(blanks.fill), tile, count)
        for lane in range(fields if finisher.mark else fields - 1 if finisher.divide else 0):
            weights = stage + (fields + lane if finisher.mark else fields - 1) * plane
            divide_sums(finisher.divide, stage + lane * plane, weights, length)
        if finisher.has_distant_alpha and channel == finisher.channels - 1:
            stage += plane
        patches, size = (tile.rows, pitch) if many else (min(count, finisher.channels - channel), plane)
        for number in range(patches):
            values, operand = stage + number * size, 0
            for step in range(finisher.step_count):
                for i in range(_word(finisher.steps, 2 * step + 1)):
                    patch = _patch(
                        operand_at(finisher.operands, operand, out.lanes), n, channel, tile, number, finisher
                    )
                    spread_operand(_word(finisher.steps, 2 * finisher.step_count + operand), spare + i * size, patch)
                    operand += 1
                operands, scalars = Operands(spare.address(), size, 0, 0), bytes_at(finisher.numbers + 8 + 16 * step)
                apply_post_op(
                    _word(finisher.steps, 2 * step), values, 0, 1, size // finisher.real_size, operands, scalars
                )
        if many and out.y == tile.columns * out.x and pitch == tile.columns * count * finisher.real_size:
            patches, tile = 1, Tile(tile.x, tile.y, tile.z, tile.columns * tile.rows, 1)  # short rows, as a box has
        for number in range(patches):
            patch = _patch(out, n, channel, tile, number, finisher)
            if not (number and finisher.interleaves):
                store_patch(finisher.store, stage + number * size, patch, plane)
            if finisher.mark:
                weights, least = stage + (count + number) * plane, bytes_at(finisher.numbers)
                mark_missing(finisher.mark, weights, 1, patch, finisher.result_nodata, least)

    return source(finish, stage=uint8, spare=uint8)
