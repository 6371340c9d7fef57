"""What is done to a row of pixels besides the passes: picking, alpha, and normalising."""

from collections.abc import Callable
from typing import Any

from xkern.core.dtypes import DType, arithmetic, int32, int64, uint8, unsigned
from xkern.cpu.jit import Signature, Source, source, traced
from xkern.cpu.pillow.dots import LANES, WIDTH
from xkern.cpu.pillow.passes import Pixel
from xkern.cpu.pillow.tables import Table
from xkern.cpu.simd import lanes
from xkern.cpu.simd.memory import Pointer
from xkern.cpu.simd.records import WORD, gathered, interleave, read_fields
from xkern.cpu.simd.structs import Bytes, Reals, Struct
from xkern.formulas import pillow
from xkern.formulas.value import Value, rarely

_PICKED = 8  # pixels in a step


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
    """Channels that keep their order move as one word, unless that would go beyond the source's row."""
    offsets, size_of, wide = pixel.offsets, pixel.size, WORD if made_size == 3 else made_size

    def picked(row: Pointer, picks: Pointer, i: int) -> Pointer:
        return row + picks[i].astype(int64) * size_of

    @traced
    def move_bytes(out: Pointer, row: Pointer, picks: Pointer) -> None:
        at = picked(row, picks, 0)
        for i, offset in enumerate(offsets):
            out[i] = at[offset]

    @traced
    def move(out: Pointer, row: Pointer, picks: Pointer) -> None:
        if pixel.step == 1:
            out.store(gathered([picked(row, picks, i) for i in range(_PICKED)], made_size))
        else:
            for i in range(_PICKED):
                move_bytes(out + i * made_size, row, picks + i)

    def run(out: Pointer, row: Pointer, size: int, table: Table, count: int) -> None:
        picks, safe = table.firsts.view(int32), count
        while safe and picks[safe - 1] * size_of + wide > size:
            safe -= 1
        safe = safe if safe >= _PICKED else 0
        for done in range(0, safe, _PICKED):
            i = min(done, safe - _PICKED)  # the last step overlaps the one before
            move(out + i * made_size, row, picks + i)
        for i in range(safe, count):
            move_bytes(out + i * made_size, row, picks + i)

    return source(run, out=uint8, row=uint8)


class Target(Struct):
    """An image of the result. The integers count bytes."""

    at: Bytes
    row: int
    pixel: int
    channel: int
    normalisation: Reals


@Signature
def normalise_row(target: Target, y: int, x: int, row: Pointer, count: int) -> None:
    """Writes the values of `count` pixels from (x, y) on."""


@normalise_row.routine
def normalise(channels: int, dtype: DType, is_planar: bool) -> Source:
    """Pixels of no channels are the fill."""
    work = arithmetic(dtype)

    @traced
    def read(target: Any) -> list[list[Value]]:
        fields = len(pillow.Normalisation._fields)
        return [[target.normalisation[c * fields + i].astype(work) for i in range(fields)] for c in range(3)]

    @traced
    def move(out: Pointer, plane: Value, row: Pointer, numbers: list[list[Value]], count: Value) -> None:
        each = [pillow.Normalisation(*own) for own in numbers]
        if channels:
            samples = [field.astype(work) for field in read_fields(row, LANES, channels, count)] * (3 // channels)
        else:
            samples = [lanes.splat(own.fill, LANES) for own in each]
        values = [pillow.normalised(sample, own, dtype) for sample, own in zip(samples, each, strict=True)]
        for c, value in enumerate(values if is_planar else lanes.split(interleave(values), LANES)):
            at = (out + c * plane).view(dtype) if is_planar else out.view(dtype) + c * LANES
            at.store(value, count if is_planar else 3 * count - c * LANES)

    def run(target: Target, y: int, x: int, row: Pointer, count: int) -> None:
        step, plane, numbers = target.pixel, target.channel, read(target)
        out = target.at + y * target.row + x * step
        for i in range(0, count, LANES):
            move(out + i * step, plane, row + i * channels, numbers, count - i)

    return source(run, row=uint8)
