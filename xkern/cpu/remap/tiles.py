"""How remap's kernels walk a result: in tiles of a few rows, and block of channels by block."""

from typing import Any, NamedTuple

from xkern.cpu import machine
from xkern.cpu.jit import traced
from xkern.cpu.jit.helpers import ceil_div, even_parts, round_up
from xkern.formulas.value import Value, maximum, minimum, quotient

GROUP = max(8, machine.VECTOR_BYTES // 4)  # pixels in a vector. Each row of a tile starts a new group
CACHE_LINE = 64


class Strided(NamedTuple):
    """A canonical image. Its strides are in bytes."""

    address: int
    image: int
    block: int
    lane: int
    lanes: int
    x: int
    y: int
    z: int


class Walk(NamedTuple):
    """The pixels of an image, cut into tiles. If all arrays allow it, the pixels count as one long row."""

    width: int
    height: int
    columns: int  # of a whole tile
    rows: int
    across: int  # tiles
    down: int
    tiles: int
    groups: int  # in a whole tile


class Tile(NamedTuple):
    x: int
    y: int
    z: int
    columns: int
    rows: int


@traced
def is_one_row(steps: Any, size: Any) -> Any:
    """Whether an image of this (width, height, depth) has one stride from each pixel to the next."""
    width, height, depth = size
    return ((height == 1) | (steps.y == width * steps.x)) & ((depth == 1) | (steps.z == height * width * steps.x))


@traced
def cut(size: Any, pixels: Any, widest: Any) -> Any:
    """Into tiles of about `pixels`. Unless they are narrower than that, their order is that of the pixels."""
    width, height, depth = size
    widest = minimum(widest, pixels)
    columns = minimum(width, even_parts(width, widest, minimum(widest, GROUP)))
    rows = even_parts(height, maximum(quotient(pixels, round_up(columns, GROUP)), 1), 1)
    across, down = ceil_div(width, columns), ceil_div(height, rows)
    return Walk._make([width, height, columns, rows, across, down, across * down * depth, rows * groups_in(columns)])


@traced
def groups_in(columns: Value) -> Value:
    return (columns + (GROUP - 1)) >> GROUP.bit_length() - 1


@traced
def tile_at(walk: Any, number: Value) -> Any:
    band = quotient(number, walk.across)
    z = quotient(band, walk.down)
    x, y = (number - band * walk.across) * walk.columns, (band - z * walk.down) * walk.rows
    return Tile(x, y, z, minimum(walk.columns, walk.width - x), minimum(walk.rows, walk.height - y))  # type: ignore[arg-type]


@traced
def plane_at(image: Any, n: Value, channel: Value) -> Value:
    """The address of a channel's first pixel."""
    block = quotient(channel, image.lanes)
    return image.address + n * image.image + block * image.block + (channel - block * image.lanes) * image.lane


@traced
def offset_of(steps: Any, tile: Any) -> Any:
    return tile.x * steps.x + tile.y * steps.y + tile.z * steps.z


def three(items: tuple[Any, ...], absent: Any) -> tuple[Any, Any, Any]:
    """Kernels take three axes, x first."""
    x, y, z = (*items, absent, absent, absent)[:3]
    return x, y, z
