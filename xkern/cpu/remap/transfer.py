"""Moves pixels between an image in any layout and scratch, where the channels of a pixel lie side by side."""

from typing import NamedTuple

from xkern.core import dtypes
from xkern.core.dtypes import DType
from xkern.cpu.jit import Signature, Source, source, traced
from xkern.cpu.jit.helpers import moved
from xkern.cpu.simd import lanes
from xkern.cpu.simd.memory import Pointer
from xkern.cpu.simd.records import deinterleave, interleave
from xkern.formulas.convert import convert
from xkern.formulas.value import Value, minimum

SQUARE = 8  # planes are transposed in squares of this side
_PLANE_LEAD = 512  # bytes. The hardware does not follow so many planes at once


class Pitches(NamedTuple):
    """An image's, in bytes."""

    block: int
    pixel: int


@Signature
def move_pixels(buffer: Pointer, image: Pointer, strides: Pitches, pixels: int, channels: int) -> None:
    """Consecutive ones, in either direction."""


@move_pixels.routine
def transfer(dtype: DType, width: int, part: int, to_image: bool) -> Source:
    """Converts `pixels` pixels of `channels` channels between an image and a buffer, where each has `width` lanes.

    In the image, up to `part` channels lie side by side, and then comes the next block. Spare lanes hold anything.
    """
    real, side = dtypes.arithmetic(dtype), min(width, SQUARE)

    @traced
    def square(buffer: Pointer, image: Pointer, stride: Value, pixels: Value, channels: Value) -> None:
        """A vector of pixels in up to `side` planes. Beyond the last plane it repeats that one."""
        planes = [moved(image, minimum(channels - 1, i) * stride) for i in range(side)]
        for plane in planes:
            moved(plane, _PLANE_LEAD).prefetch()
        if to_image:
            if side < SQUARE:
                rows = deinterleave(buffer.load(SQUARE * side), side)
            else:
                rows = lanes.transpose([(buffer + i * width).load(side) for i in range(SQUARE)])
            for plane, row in reversed(list(zip(planes, rows, strict=True))):
                plane.store(convert(row, dtype), pixels)
            return
        rows = [convert(plane.load(SQUARE, pixels), real) for plane in planes]
        if side < SQUARE:
            buffer.store(interleave(rows))
        else:
            for i, column in enumerate(lanes.transpose(rows)):
                (buffer + i * width).store(column)

    @traced
    def pixel(buffer: Pointer, image: Pointer, count: Value) -> None:
        piece = part & -part  # LLVM takes a vector of any other length than a power of two apart
        for i in range(0, part, piece):
            if to_image:
                (image + i).store(convert((buffer + i).load(piece), dtype), count - i)
            else:
                (buffer + i).store(convert((image + i).load(piece, count - i), real))

    def by_planes(buffer: Pointer, image: Pointer, strides: Pitches, pixels: int, channels: int) -> None:
        for channel in range(0, channels, side):
            for start in range(0, pixels, SQUARE):
                planes = moved(image, channel * strides.block) + start
                square(buffer + start * width + channel, planes, strides.block, pixels - start, channels - channel)

    itemsize = dtype.itemsize

    def by_pixels(buffer: Pointer, image: Pointer, strides: Pitches, pixels: int, channels: int) -> None:
        whole = channels * itemsize == strides.pixel  # then a vector may run on into the pixels that follow
        for channel in range(0, channels, part):
            for i in range(pixels):
                count = (pixels - i) * channels if whole else channels
                pixel(buffer + i * width + channel, moved(image, i * strides.pixel), count)
            image = moved(image, strides.block)

    return source(by_planes if part == 1 else by_pixels, buffer=real, image=dtype)
