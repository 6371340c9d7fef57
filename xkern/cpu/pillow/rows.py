"""What is done to a row of pixels besides the passes: picking, alpha, and looking up values."""

from collections.abc import Callable
from typing import Any

from xkern.core.dtypes import int32, uint8, unsigned
from xkern.cpu.jit import Signature, Source, source, traced
from xkern.cpu.pillow.dots import LANES, WIDTH
from xkern.cpu.pillow.passes import Pixel
from xkern.cpu.pillow.tables import Table
from xkern.cpu.simd import lanes
from xkern.cpu.simd.memory import Pointer
from xkern.cpu.simd.structs import Bytes, Struct
from xkern.formulas import pillow
from xkern.formulas.value import Value, rarely
from xkern.plans.pillow_operations import FILL

_UNROLLED = 4  # pixels


@Signature
def convert_row(out: Pointer, row: Pointer, size: int) -> None:
    """Converts `size` bytes, which may be done in place."""


@convert_row.routine
def weigh(channels: int, formula: Callable[[Value, Value], Value] | None) -> Source:
    """Applies a formula of a colour and its alpha, which leaves opaque pixels as they are. Without one, it copies."""
    bits, last = unsigned(channels), 8 * (channels - 1)

    def converted(pixels: Value) -> Value:
        assert formula is not None
        alpha, result = pixels >> last & 255, pixels & -1 << last
        for bit in range(0, last, 8):
            result |= formula(pixels >> bit & 255, alpha) << bit
        return result

    @traced
    def move(out: Pointer, row: Pointer, count: Value) -> None:
        given = row.load(LANES * channels if formula else WIDTH, count)
        if formula:
            pixels = lanes.reinterpret(given, bits).astype(int32)
            pixels = rarely((pixels >> last & 255) != 255, lambda: converted(pixels), pixels)
            given = lanes.reinterpret(pixels.astype(bits), uint8)
        out.store(given, count)

    step = LANES * channels if formula else WIDTH

    def run(out: Pointer, row: Pointer, size: int) -> None:
        for i in range(0, size, step):
            move(out + i, row + i, size - i)

    return source(run, out=uint8, row=uint8)


def alpha_routine(channels: int, is_undone: bool) -> Any:
    return weigh(channels, pillow.straight if is_undone else pillow.premultiplied)


@Signature
def pick_row(out: Pointer, row: Pointer, size: int, table: Table, count: int) -> None:
    """Picks `count` pixels from a row of which `size` bytes may be read."""


@pick_row.routine
def pick(pixel: Pixel, made_size: int) -> Source:
    """A pixel is read as the narrowest word that holds it, unless that would go beyond the row."""
    word = unsigned(4 if pixel.size == 3 else pixel.size)
    together, offsets, size_of = LANES, [*pixel.offsets, *[pixel.offsets[-1]] * 3][:made_size], pixel.size
    order = [i * word.itemsize + offset for i in range(together) for offset in offsets]
    wide = word.itemsize

    @traced
    def move(out: Pointer, row: Pointer, picks: Pointer, count: Value) -> None:
        words = lanes.concat([(row + picks[i] * size_of).view(word)[0] for i in range(together)])
        out.store(lanes.shuffle(lanes.reinterpret(words, uint8), order), count * made_size)

    @traced
    def move_one(out: Pointer, at: Pointer) -> None:
        for i, offset in enumerate(offsets):
            out[i] = at[offset]

    def run(out: Pointer, row: Pointer, size: int, table: Table, count: int) -> None:
        picks, done = table.firsts.view(int32), 0
        while done < count and picks[done + together - 1] * size_of + wide <= size:
            move(out + done * made_size, row, picks + done, count - done)
            done += together
        for i in range(done, count):
            move_one(out + i * made_size, row + picks[i] * size_of)

    return source(run, out=uint8, row=uint8)


class Target(Struct):
    """An image of the result. The integers count bytes."""

    at: Bytes
    row: int
    pixel: int
    channel: int
    values: Bytes


@Signature
def look_up_row(target: Target, y: int, x: int, row: Pointer, channels: int, count: int) -> None:
    """Writes the values of `count` pixels from (x, y) on. Pixels of no channels are the fill."""


@look_up_row.routine
def look_up(itemsize: int) -> Source:
    bits = unsigned(itemsize)

    @traced
    def move(out: Pointer, step: Value, values: Pointer, row: Pointer, channels: Value) -> None:
        found = [values[row[channels * i]] for i in range(_UNROLLED)]
        for i, value in enumerate(found):
            (out + step * i).view(bits)[0] = value

    def run(target: Target, y: int, x: int, row: Pointer, channels: int, count: int) -> None:
        step, whole = target.pixel, count & -_UNROLLED if channels else 0
        for c in range(3):
            out, values = target.at + y * target.row + x * step + c * target.channel, target.values.view(bits)
            own, values = row + c * (channels == 3), values + c * (FILL + 1)
            for i in range(0, whole, _UNROLLED):
                move(out + i * step, step, values, own + i * channels, channels)
            for i in range(whole, count):
                (out + i * step).view(bits)[0] = values[int(own[i * channels]) if channels else FILL]

    return source(run, row=uint8)
