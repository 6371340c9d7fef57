"""What happens to a tile after it is interpolated: a change of layout, the post-ops, and the rounding to its type.

Rows in scratch are padded, so whole vectors are read and written past their ends.
"""

from xkern.core.dtypes import DType, float64, unsigned
from xkern.cpu import machine
from xkern.cpu.epilogue import VECTOR, Operands, Patch, apply_post_op, spread_operand
from xkern.cpu.jit import Signature, Source, inline, source, traced
from xkern.cpu.resample.tile import (
    PIECE_CHANNELS,
    PIECE_PIXELS,
    Block,
    Extras,
    Operand,
    PostStep,
    ResizeJob,
    Tile,
    fetch_ahead,
    row_of,
    rows_ahead,
    stack,
)
from xkern.cpu.simd import lanes
from xkern.cpu.simd.control import only_if
from xkern.cpu.simd.memory import Pointer
from xkern.cpu.simd.packing import rounded
from xkern.cpu.simd.records import transposed_halves
from xkern.formulas.value import Value


@Signature
def run_stage(job: ResizeJob, tile: Tile) -> None:
    """Runs a stage, which finds all that it needs in these."""


@Signature
def store_block(out: Block, values: Block, planes: int, slices: int, rows: int, run: int) -> None:
    """Rounds to the result's type."""


@run_stage.routine
def regroup(itemsize: int, from_planar: bool, to_planar: bool, reverses: bool) -> Source:
    """Moves channels from planes of one number of lanes to planes of another. If it `reverses`, there are three."""
    dtype = unsigned(itemsize)

    @traced
    def move(out: Pointer, to: tuple[Value, Value], origin: Pointer, of: tuple[Value, Value], count: Value) -> None:
        """Each has its bytes to the next plane, and to the next pixel. At most `count` planes are written."""
        if from_planar:
            pairs = transposed_halves([(origin + of[0] * i).view(dtype).load(PIECE_PIXELS) for i in range(4)])
            pixels = [lanes.split(pairs[i % 4], 4)[i // 4] for i in range(PIECE_PIXELS)]
        else:
            pixels = [(origin + of[1] * i).view(dtype).load(PIECE_CHANNELS) for i in range(PIECE_PIXELS)]
        if reverses:
            pixels = [lanes.shuffle(pixel, (2, 1, 0, 3)) for pixel in pixels]
        if to_planar:
            for i, channel in enumerate(transposed_halves([lanes.concat(pixels[i::4]) for i in range(4)])):
                with only_if(count > i):
                    (out + to[0] * i).view(dtype).store(channel)
        else:
            for i, pixel in enumerate(pixels):
                (out + to[1] * i).view(dtype).store(pixel)

    def run_rows(job: ResizeJob, tile: Tile) -> None:
        origin, pixels, rows = tile.values, tile.w.count, tile.h.count
        tile.is_stored = is_stored = job.regroups_into_result and pixels >= PIECE_PIXELS
        out, last = Block(tile.result if is_stored else tile.regrouped), max(pixels - PIECE_PIXELS, 0)
        to_lanes, of_lanes, step = job.result_channels.lanes, job.source_channels.lanes, job.result_channels.step
        stack(tile.regrouped, tile.d.count, rows)
        to, of = (out.plane, out.pixel), (origin.plane, origin.pixel)
        channels = min(step * to_lanes, job.channels - tile.group * step * to_lanes)
        for row in range(tile.d.count * rows):
            corner = row_of(out, 0, row // rows, row % rows)
            # Last channels first: a short piece spills into the next pixel, which the first piece then mends.
            for c in range((channels - 1) // PIECE_CHANNELS * PIECE_CHANNELS, -1, -PIECE_CHANNELS):
                y = corner + c // to_lanes * out.plane + c % to_lanes * itemsize
                x = row_of(origin, c // of_lanes, 0, row) + c % of_lanes * itemsize
                for pixel in range(0, pixels, PIECE_PIXELS):
                    i = min(pixel, last) if is_stored else pixel
                    move(y + i * to[1], to, x + i * of[1], of, channels - c)

    return source(run_rows)


@inline
def spread_rows(
    out: Pointer, pitch: int, at: Pointer, operand: Operand, rows: int, pixels: int, lanes: int, itemsize: int
) -> None:
    """Writes out rows of an operand, from `at` on, in the working type, whose size is `itemsize`."""
    routine, block, step = operand.routine, operand.block, operand.step
    if operand.is_flat:
        spread_operand(routine, out, Patch(at.address(), block.row, step, rows, pixels * lanes, pitch))
        return
    for row in range(rows):
        patch = Patch(at.address() + row * block.row, block.pixel, step, pixels, lanes, lanes * itemsize)
        spread_operand(routine, out + row * pitch, patch)


@inline
def _post_ops(job: ResizeJob, tile: Tile, values: Pointer, pitch: int, plane: int, index: int) -> None:
    """Applies the post-ops to one slice of one of the result's planes."""
    buffer, channels, rows, pixels, used = tile.spread, job.result_channels.lanes, tile.h.count, tile.w.count, 0
    stack(buffer, 1, rows)
    for number in range(job.post_count):
        step, varying = PostStep(job.post_steps).after(number), 0
        for i in range(step.operands):
            operand = Operand(job.operands).after(used + i)
            block = operand.block
            at = row_of(block, plane, index, tile.h.first) + (job.slot + tile.image) * block.image
            at, count = at + tile.w.first * block.pixel, rows if block.row else 1
            spread_rows(row_of(buffer, i, 0, 0), buffer.row, at, operand, count, pixels, channels, job.itemsize)
            varying |= (count > 1) << i
        scalars = (job.extras + Extras.SIZE).view(float64) + 2 * number
        operands = Operands(buffer.at.address(), buffer.plane, buffer.row, varying)
        apply_post_op(step.routine, values, pitch, rows, pixels * channels, operands, scalars)
        used += step.operands


@run_stage.routine
def finish() -> Source:
    def run(job: ResizeJob, tile: Tile) -> None:
        stages, channels = job.stages, job.result_channels
        if stages.divide:
            run_stage(stages.divide, job, tile)
        if stages.fill:
            run_stage(stages.fill, job, tile)
        if stages.regroup:
            run_stage(stages.regroup, job, tile)
        ready, first = Block(tile.regrouped if stages.regroup else tile.values), tile.group * channels.step
        for plane in range(min(channels.step, channels.planes - first)):
            for i in range(tile.d.count):
                _post_ops(job, tile, row_of(ready, plane, i, 0), ready.row, first + plane, tile.d.first + i)

    return source(run)


@store_block.routine
def store(work: DType, out_type: DType) -> Source:
    width = min(max(machine.VECTOR_BYTES, 32) // out_type.itemsize, 4 * VECTOR // work.itemsize)
    narrow, out_size = VECTOR // work.itemsize, out_type.itemsize

    @traced
    def move(out: Pointer, values: Pointer, i: Value, ahead: Value) -> None:
        (out.view(out_type) + i).store(rounded((values.view(work) + i).load(width), out_type))
        fetch_ahead(out.view(out_type) + i, width * out_size, ahead)

    @traced
    def move_few(out: Pointer, values: Pointer, i: Value, count: Value) -> None:
        (out.view(out_type) + i).store(rounded((values.view(work) + i).load(narrow), out_type), count)

    def run_rows(out: Block, values: Block, planes: int, slices: int, rows: int, run: int) -> None:
        ahead = rows_ahead(out, run * out_size)
        for plane in range(planes):
            for index in range(slices):
                for row in range(rows):
                    y, x = row_of(out, plane, index, row), row_of(values, plane, index, row)
                    if run >= width:
                        for i in range(0, run, width):
                            move(y, x, min(i, run - width), ahead)  # the last vector overlaps the one before
                    else:
                        for i in range(0, run, narrow):
                            start = max(min(i, run - narrow), 0)
                            move_few(y, x, start, run - start)

    return source(run_rows)
