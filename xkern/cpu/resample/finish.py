"""What happens to a tile after it is interpolated: a change of layout, the post-ops, and the rounding to its type.

Rows in scratch are padded, so whole vectors are read and written past their ends.
"""

from xkern.core.dtypes import DType, uint8, unsigned
from xkern.cpu.jit import Signature, Source, source, traced
from xkern.cpu.resample.blend import Rows
from xkern.cpu.simd import lanes
from xkern.cpu.simd.memory import Pointer
from xkern.cpu.simd.packing import rounded
from xkern.formulas.convert import convert
from xkern.formulas.graph import Graph
from xkern.formulas.value import Value

# Layouts are changed in pieces of this many channels, which divides every block size, by this many pixels.
PIECE_CHANNELS, PIECE_PIXELS = 4, 8
_SPREAD = 8


@Signature
def regroup_rows(
    out: Rows, to: tuple[int, int], origin: Rows, of: tuple[int, int], rows: int, pixels: int, channels: int
) -> None:
    """Changes the layout."""


@Signature
def spread_rows(out: Rows, operand: Rows, rows: int, pixels: int, pixel_pitch: int, channels: int, varies: int) -> None:
    """Broadcasts a post-op's operand."""


@Signature
def apply_post_op(values: Rows, first: Rows, second: Rows, rows: int, run: int, scalars: Pointer) -> None:
    """In place."""


@Signature
def store_rows(out: Rows, values: Rows, rows: int, run: int) -> None:
    """Rounds to the result's type."""


def _transposed_halves(vectors: list[Value]) -> list[Value]:
    """Transposes the two 4×4 squares that lie side by side in four vectors."""
    for _ in range(2):
        vectors = [
            lanes.shuffle(vectors[i // 2], (j + 2 * (i % 2) for j in (0, 8, 1, 9, 4, 12, 5, 13)), vectors[i // 2 + 2])
            for i in range(4)
        ]
    return vectors


@regroup_rows.routine
def regroup(itemsize: int, from_planar: bool, to_planar: bool) -> Source:
    """Moves channels from planes of one number of lanes to planes of another. Each is (bytes to the next, lanes)."""
    dtype = unsigned(itemsize)

    @traced
    def move(out: Pointer, to: tuple[Value, Value], origin: Pointer, of: tuple[Value, Value]) -> None:
        if from_planar:
            pairs = _transposed_halves([(origin + of[0] * i).view(dtype).load(PIECE_PIXELS) for i in range(4)])
            pixels = [lanes.split(pairs[i % 4], 4)[i // 4] for i in range(PIECE_PIXELS)]
        else:
            pixels = [(origin.view(dtype) + of[1] * i).load(PIECE_CHANNELS) for i in range(PIECE_PIXELS)]
        if to_planar:
            for i, channel in enumerate(_transposed_halves([lanes.concat(pixels[i::4]) for i in range(4)])):
                (out + to[0] * i).view(dtype).store(channel)
        else:
            for i, pixel in enumerate(pixels):
                (out.view(dtype) + to[1] * i).store(pixel)

    def run_rows(
        out: Rows, to: tuple[int, int], origin: Rows, of: tuple[int, int], rows: int, pixels: int, channels: int
    ) -> None:
        for row in range(rows):
            # Last channels first: a short piece spills into the next pixel, which the first piece then mends.
            for c in range((channels - 1) // PIECE_CHANNELS * PIECE_CHANNELS, -1, -PIECE_CHANNELS):
                y = out.at + row * out.pitch + c // to[1] * to[0] + c % to[1] * itemsize
                x = origin.at + row * origin.pitch + c // of[1] * of[0] + c % of[1] * itemsize
                for pixel in range(0, pixels, PIECE_PIXELS):
                    move(y + pixel * to[1] * itemsize, to, x + pixel * of[1] * itemsize, of)

    return source(run_rows, at=uint8)


@spread_rows.routine
def spread(dtype: DType, work: DType) -> Source:
    """Writes out rows of an operand in the working type. Its channels are consecutive, or else repeat one number."""

    @traced
    def read(at: Pointer, channel: Value, count: Value) -> Value:
        return convert((at.view(dtype) + channel).load(_SPREAD, count), work)

    @traced
    def repeat(at: Pointer) -> Value:
        return lanes.splat(convert(at.view(dtype)[0], work), _SPREAD)

    @traced
    def write(at: Pointer, offset: Value, values: Value) -> None:
        (at.view(work) + offset).store(values)

    def run_rows(
        out: Rows, operand: Rows, rows: int, pixels: int, pixel_pitch: int, channels: int, varies: int
    ) -> None:
        for row in range(rows):
            y, x = out.at + row * out.pitch, operand.at + row * operand.pitch
            # Last channels first: a short vector spills into the next pixel, which the first vector then mends.
            for c in range((channels - 1) // _SPREAD * _SPREAD, -1, -_SPREAD):
                values = read(x, c, channels - c) if varies else repeat(x)
                write(y, c, values)
                for pixel in range(1, pixels):
                    if pixel_pitch:
                        at = x + pixel * pixel_pitch
                        values = read(at, c, channels - c) if varies else repeat(at)
                    write(y, pixel * channels + c, values)

    return source(run_rows, at=uint8)


@apply_post_op.routine
def post_op(formula: Graph) -> Source:
    work = formula.inputs[0]
    width, itemsize = 64 // work.itemsize, work.itemsize

    @traced
    def apply(values: Pointer, first: Pointer, second: Pointer, alpha: Value, beta: Value) -> None:
        v, *operands = (each.view(work).load(width) for each in (values, first, second)[: len(formula.inputs) - 2])
        values.view(work).store(formula(v, lanes.splat(alpha, width), lanes.splat(beta, width), *operands)[0])

    def run_rows(values: Rows, first: Rows, second: Rows, rows: int, run: int, scalars: Pointer) -> None:
        alpha, beta = scalars[0], scalars[1]
        for row in range(rows):
            v, y, z = values.at + row * values.pitch, first.at + row * first.pitch, second.at + row * second.pitch
            for i in range(0, run * itemsize, width * itemsize):
                apply(v + i, y + i, z + i, alpha, beta)

    return source(run_rows, at=uint8, scalars=work)


@store_rows.routine
def store(work: DType, out_type: DType) -> Source:
    width = 32 if out_type.itemsize == 1 else 16

    @traced
    def move(out: Pointer, values: Pointer, i: Value, count: Value) -> None:
        (out.view(out_type) + i).store(rounded((values.view(work) + i).load(width), out_type), count)

    def run_rows(out: Rows, values: Rows, rows: int, run: int) -> None:
        for row in range(rows):
            y, x = out.at + row * out.pitch, values.at + row * values.pitch
            for i in range(0, run, width):
                start = max(0, min(i, run - width))  # the last vector overlaps the one before
                move(y, x, start, run - start)

    return source(run_rows, at=uint8)
