"""Remap's third stage, where a call needs one: divides a tile's staged sums, applies post-ops, and writes the result.

Few lanes are staged as a plane for each field, and many side by side. Rows are padded to whole vectors.
"""

from typing import Any, NamedTuple

from xkern.core.dtypes import DType, float64, int64, uint8, unsigned
from xkern.core.layouts import Axes
from xkern.cpu.jit import Signature, Source, source, traced
from xkern.cpu.jit.helpers import bytes_at, moved
from xkern.cpu.remap.sample import BY_ALPHA, BY_PRESENCE, FEW_LANES
from xkern.cpu.remap.tiles import GROUP, Strided, Tile, offset_of, plane_at
from xkern.cpu.runtime.driver import Arrays, image, item
from xkern.cpu.simd import lanes
from xkern.cpu.simd.memory import Pointer, pointer_at
from xkern.cpu.simd.records import interleave
from xkern.formulas.convert import convert, convert_ties_away
from xkern.formulas.graph import Graph
from xkern.formulas.masking import mean_of_present, straight_colour
from xkern.formulas.value import Value, where


class Finisher(NamedTuple):
    """The third stage of one call. A routine that is not needed is 0."""

    routine: int
    divide: int
    restore: int
    store: int
    interleaves: int  # whether `store` takes all lanes at once
    channels: int
    lanes: int
    real_size: int
    samples: int  # of a pixel
    has_distant_alpha: int
    numbers: int  # the address of float64s: the least weight, then each post-op's alpha and beta
    result_nodata: int  # its address
    steps: (
        int  # the address of a table: each post-op's routine and number of operands, then a routine for each of those
    )
    step_count: int
    operands: tuple[int, int]  # the list of canonical arrays


class Patch(NamedTuple):
    """A rectangle of an array's elements, and its padded copy in the stage. Distances are in bytes."""

    address: int
    pitch: int
    step: int
    rows: int
    length: int
    staged_pitch: int


@Signature
def finish_block(
    stage: Pointer, spare: Pointer, out: Strided, n: int, channel: int, tile: Tile, finisher: Finisher
) -> None:
    """For the block that starts at `channel` of image `n`. `spare` has room for one post-op's operands."""


@Signature
def _divide(fields: Pointer, length: int, lanes: int, samples: int, least: Pointer) -> None:
    """In place. By presence, each weight becomes 1 where the result is missing, and 0 elsewhere."""


@Signature
def _move_patch(staged: Pointer, patch: Patch, other: int) -> None:
    """`other` is the bytes between staged planes, or the address of a number."""


@Signature
def _apply(values: Pointer, operands: Pointer, size: int, scalars: Pointer) -> None:
    """A post-op, in place. The values and each of its operands take `size` bytes."""


@_divide.routine
def divider(real: DType, masking: int) -> Source:
    planes = 2 if masking == BY_PRESENCE else 1

    @traced
    def average(at: Pointer, samples: Value) -> None:
        at.store(at.load(GROUP) / samples.astype(real))

    @traced
    def weigh(total: Pointer, weight: Pointer, least: Pointer) -> None:
        if masking == BY_ALPHA:
            total.store(straight_colour(total.load(GROUP), weight.load(GROUP)))
        elif masking == BY_PRESENCE:
            mean, is_missing = mean_of_present(total.load(GROUP), weight.load(GROUP), least[0].astype(real))
            total.store(mean)
            weight.store(is_missing.astype(real))

    def divide(fields: Pointer, length: int, lanes: int, samples: int, least: Pointer) -> None:
        for i in range(0, planes * lanes * length if samples > 1 else 0, GROUP):
            average(fields + i, samples)
        for lane in range(lanes if masking == BY_PRESENCE else lanes - 1 if masking == BY_ALPHA else 0):
            weights = fields + (lanes + lane if masking == BY_PRESENCE else lanes - 1) * length
            for i in range(0, length, GROUP):
                weigh(fields + lane * length + i, weights + i, least)

    return source(divide, fields=real, least=float64)


@_move_patch.routine
def spreader(dtype: DType, real: DType) -> Source:
    """Stages an operand."""
    itemsize = dtype.itemsize

    @traced
    def read(at: Value, count: Value) -> Value:
        return convert(pointer_at(at, dtype).load(GROUP, count), real)

    @traced
    def repeated(at: Value) -> Value:
        return lanes.splat(convert(pointer_at(at, dtype)[0], real), GROUP)

    write = traced(Pointer.store)

    def spread(staged: Pointer, patch: Patch, other: int) -> None:
        for row in range(patch.rows):
            target, at = moved(staged, row * patch.staged_pitch), patch.address + row * patch.pitch
            if patch.step == itemsize:
                for i in range(0, patch.length, GROUP):
                    write(target + i, read(at + i * itemsize, patch.length - i))
            else:
                for i in range(0, patch.length, 1 if patch.step else GROUP):
                    write(target + i, repeated(at + i * patch.step))

    return source(spread, staged=real)


@_apply.routine
def post_op(formula: Graph) -> Source:
    real = formula.inputs[0]
    vector_bytes = GROUP * real.itemsize

    @traced
    def apply(values: Pointer, operands: Pointer, size: Value, scalars: Pointer) -> None:
        others = [moved(operands, i * size).load(GROUP) for i in range(len(formula.inputs) - 3)]
        alpha, beta = (lanes.splat(scalars[i].astype(real), GROUP) for i in range(2))
        values.store(lanes.splat(formula(values.load(GROUP), alpha, beta, *others)[0], GROUP))

    def run(values: Pointer, operands: Pointer, size: int, scalars: Pointer) -> None:
        for offset in range(0, size, vector_bytes):
            apply(moved(values, offset), moved(operands, offset), size, scalars)

    return source(run, values=real, operands=real, scalars=float64)


@_move_patch.routine
def storer(real: DType, dtype: DType, count: int) -> Source:
    """Rounds and writes one plane, or interleaves `count` into packed rows."""
    pixel_bytes, real_size, itemsize = count * dtype.itemsize, real.itemsize, dtype.itemsize

    @traced
    def write(at: Pointer, staged: Pointer, plane: Value, pixels: Value) -> None:
        fields = [convert_ties_away(moved(staged, i * plane).load(GROUP), dtype) for i in range(count)]
        at.view(dtype).store(interleave(fields), pixels * count)

    @traced
    def move(at: Pointer, rounded: Pointer) -> None:
        at.view(dtype).store(rounded.view(dtype)[0])

    def store(staged: Pointer, patch: Patch, other: int) -> None:
        is_packed = patch.step == pixel_bytes
        for row in range(patch.rows):
            values, at = moved(staged, row * patch.staged_pitch), bytes_at(patch.address + row * patch.pitch)
            target = at if is_packed else _as_bytes(values)  # rounded in place, to be spread out after
            for i in range(0, patch.length, GROUP):
                write(target + i * pixel_bytes, values + i, other, patch.length - i)
            for i in range(0 if is_packed else patch.length):
                move(at + i * patch.step, target + i * itemsize)

    assert itemsize <= real_size
    return source(store, staged=real)


_as_bytes = traced(Pointer.view, dtype=uint8)


@_move_patch.routine
def restorer(real: DType, itemsize: int) -> Source:
    """Writes nodata wherever the staged plane is not 0."""
    bits = unsigned(itemsize)

    @traced
    def any_missing(at: Pointer) -> Value:
        return lanes.any_lane(at.load(GROUP) != 0)

    @traced
    def mark(at: Value, nodata: Value, missing: Value) -> None:
        element = pointer_at(at, bits)
        element.store(where(missing != 0, pointer_at(nodata, bits)[0], element[0]))

    def restore(staged: Pointer, patch: Patch, other: int) -> None:
        for row in range(patch.rows):
            missing = moved(staged, row * patch.staged_pitch)
            for start in range(0, patch.length, GROUP):
                if any_missing(missing + start):
                    for i in range(start, min(start + GROUP, patch.length)):
                        mark(patch.address + row * patch.pitch + i * patch.step, other, missing[i])

    return source(restore, staged=real)


@traced
def staged_pitch(columns: Value, count: Value, real_size: Value) -> Value:
    """The bytes of a tile's row in the stage, for pixels of `count` lanes."""
    return (columns * where(count > FEW_LANES, count, 1) + (GROUP - 1) & -GROUP) * real_size


@traced
def operand_at(operands: Any, number: Value, lanes: Value) -> Any:
    """One of a list of canonical arrays, broadcast to a result with this many `lanes`."""
    array = item(Arrays(operands[0], pointer_at(operands[1], int64)), number)
    found = image(array, Axes(*[number.like(axis) for axis in range(len(Axes._fields))]))  # type: ignore[arg-type]
    steps = Axes(*[where(size == 1, 0, step * array.itemsize) for size, step in zip(*found[1:], strict=True)])  # type: ignore[arg-type]
    return Strided(found.address, steps.n, steps.block, steps.lane, lanes, steps.w, steps.h, steps.d)  # type: ignore[arg-type]


@traced
def _patch(array: Any, n: Value, channel: Value, tile: Any, number: Value, finisher: Any) -> Any:
    """With few lanes, lane `number` of a tile. With many, its row `number`."""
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
        stage: Pointer, spare: Pointer, out: Strided, n: int, channel: int, tile: Tile, finisher: Finisher
    ) -> None:
        count, many = finisher.lanes, finisher.lanes > FEW_LANES
        pitch = staged_pitch(tile.columns, count, finisher.real_size)
        plane = tile.rows * pitch
        if finisher.divide:
            fields = 1 if many else count + finisher.has_distant_alpha
            length = plane // finisher.real_size
            _divide(finisher.divide, stage, length, fields, finisher.samples, bytes_at(finisher.numbers))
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
                    _move_patch(_word(finisher.steps, 2 * finisher.step_count + operand), spare + i * size, patch, 0)
                    operand += 1
                _apply(_word(finisher.steps, 2 * step), values, spare, size, bytes_at(finisher.numbers + 8 + 16 * step))
        for number in range(patches):
            patch = _patch(out, n, channel, tile, number, finisher)
            if not (number and finisher.interleaves):
                _move_patch(finisher.store, stage + number * size, patch, plane)
            if finisher.restore:
                _move_patch(finisher.restore, stage + (count + number) * plane, patch, finisher.result_nodata)

    return source(finish, stage=uint8, spare=uint8)
