"""How remap's kernels share out pixels and channels: the arguments of remap_grid.cuh and remap_images.cuh."""

from typing import NamedTuple

from xkern.core.integers import ceil_div
from xkern.core.view import View
from xkern.cuda.remap.arguments import Grid, Image, Lines
from xkern.cuda.runtime import launch
from xkern.plans.remap_operations import lines_of

BLOCK = (32, 8)
FEW_CHANNELS = 4  # up to this many are one pack, in any layout
PACK_BYTES, SECTOR_BYTES, LINE_BYTES = 16, 32, 128
_UNBLOCKED_BITS = 30


def lines(image: View) -> Lines:
    found = lines_of(image)
    assert found is not None
    return Lines(found.length, found.pitch, image.shape[5])


def capacity(image: View) -> int:
    """Returns its channels, with any padding."""
    return image.shape[1] * image.shape[5]


def _block_lanes(image: View) -> int:
    """0 unless its channels lie in several blocks of several lanes. That number is then a power of two."""
    return image.shape[5] if image.shape[1] > 1 and image.shape[5] > 1 else 0


def addressing(image: View, image_step: int = 0, channel_step: int = 0) -> Image:
    """Describes an image for steps over so many images and channels. The latter are whole blocks."""
    n, block, *_, lane = image.strides
    if lanes := _block_lanes(image):
        return Image(n, block, lane, lanes.bit_length() - 1, image_step * n + channel_step // lanes * block)
    lane = lane if image.shape[5] > 1 else block
    return Image(n, 0, lane, _UNBLOCKED_BITS, image_step * n + channel_step * lane)


def moved(width: int, image: View) -> int:
    """Returns how many channels of a pack move as one access; 0 if they are not side by side."""
    if width > 1 and addressing(image).lane != 1:
        return 0
    piece = min(width & -width, PACK_BYTES // image.dtype.itemsize)
    axes = (0, 1, 2, 3, 4) if _block_lanes(image) else (0, 2, 3, 4)
    steps = [image.strides[axis] for axis in axes if image.shape[axis] > 1]
    while any(step % piece for step in steps) or not launch.is_aligned(image, piece):
        piece //= 2
    return piece


def pack_width(channels: int, most: int, *images: View, strided: bool = False) -> int:
    """All of a few channels, or else the most that divide them. Unless `strided`, an image must move those as one."""
    if channels <= min(most, FEW_CHANNELS):
        return channels
    count = min(map(capacity, images))
    most = min(most, count & -count, *filter(None, map(_block_lanes, images)))
    return most if strided else max(1, *(moved(most, image) for image in images))


class Split(NamedTuple):
    """How threads step through the packs that share a pixel's taps: along the channels, or else along the images."""

    width: int
    slots: int
    packs: int
    outer: int  # images that have threads of their own
    image_step: int
    channel_step: int

    @property
    def steps(self) -> int:
        return ceil_div(self.packs, self.slots)

    def addressing(self, image: View) -> Image:
        return addressing(image, self.image_step, self.channel_step)


def split_of(channels: int, width: int, slot_bytes: int, is_shared: bool, *images: View) -> Split:
    """A pixel's threads take about `slot_bytes` of interleaved channels at a time. All images have the first's N."""
    packs, batch = ceil_div(channels, width), images[0].shape[0]
    if lanes := max(map(_block_lanes, images)):
        slots = min(packs, lanes // width)
    else:
        interleaved = [image.dtype.itemsize for image in images if addressing(image).lane == 1]
        # Where only one image is interleaved, the other needs neighbouring threads to take neighbouring pixels.
        slot_bytes = slot_bytes if len(interleaved) == len(images) else SECTOR_BYTES
        most_slots = min(16, max(1, slot_bytes // (width * min(interleaved)))) if interleaved else 1
        slots = ceil_div(packs, ceil_div(packs, most_slots))
    if slots == packs and is_shared:
        return Split(width, slots, packs * batch, 1, 1, 0)
    return Split(width, slots, packs, batch, 0, slots * width)


def is_alone(tiles: Grid) -> bool:
    return tiles.slots == tiles.shares == 1


def tiles(split: Split, pixels: int, row: int, steps: int, turns: int = 1) -> tuple[int, Grid]:
    """Returns the number of blocks and the `Grid`, for rows of `row` pixels.

    A thread takes up to `steps` packs of `turns` pixels. It has several pixels only if each has one slot.
    """
    strips, shares = ceil_div(pixels * split.slots, BLOCK[0]), ceil_div(split.steps, steps)
    columns = max(1, round(row * split.slots / BLOCK[0])) if pixels >= 4 * BLOCK[1] * row else 1
    bands = ceil_div(strips, columns * BLOCK[1] * turns)
    grid = Grid(shares, columns, bands, split.slots, pixels, turns, split.packs, steps, *split[-2:])
    return shares * columns * bands * split.outer, grid
