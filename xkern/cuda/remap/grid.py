"""The arguments of remap_grid.cuh and remap_taps.cuh, which remap's kernels share."""

from typing import NamedTuple

from xkern.core.dtypes import DType, int64
from xkern.core.integers import ceil_div
from xkern.core.layouts import Axes
from xkern.core.view import View
from xkern.cuda.jit.emit import Formula
from xkern.cuda.jit.program import Definitions
from xkern.cuda.remap.arguments import Geometry, Grid, Lines, TaskStrides
from xkern.cuda.runtime import launch
from xkern.formulas import remap as formulas
from xkern.formulas.convert import convert
from xkern.formulas.filters import FILTERS
from xkern.formulas.value import Value, isnan
from xkern.plans.remap_operations import Map, Plan, coordinate_type, lines_of

SEPARATE, INTERLEAVED, PAIRED = range(3)  # as in remap_taps.cuh
BLOCK = (32, 8)


class _Place(NamedTuple):
    first: Value
    fraction: Value
    is_void: Value


class Lookup(NamedTuple):
    """What finding a pixel's taps varies with."""

    interpolation: str
    coordinates: str
    rank: int
    entry: DType
    form: int
    real: DType
    index_type: DType

    def _locate(self, entry: Value, position: Value, length: Value) -> _Place:
        given = convert(entry, coordinate_type(self.entry, self.real))
        first, fraction = formulas.split(self.interpolation, self.coordinates, given, position, length)
        return _Place(first, fraction.astype(self.real), isnan(given))

    def definitions(self) -> Definitions:
        index = self.index_type
        return {
            "Index": index,
            "Entry": self.entry,
            "Real": self.real,
            "RANK": self.rank,
            "SIDE": FILTERS[self.interpolation].support,
            "MAP_FORM": self.form,
            "locate": Formula(self._locate, self.entry, index, index),
            "fold": Formula(formulas.fold, index, index, index),
            "reads_fill": Formula(formulas.reads_fill, index, index, index),
            "weights": Formula(FILTERS[self.interpolation].weights, self.real),
        }


def form_of(given: Map) -> int:
    if not given.interleaved:
        return SEPARATE
    view = given.parts[0]
    return PAIRED if view.shape[2] == 2 and launch.is_aligned(view, 2) and view.strides[0] % 2 == 0 else INTERLEAVED


def lookup_for(plan: Plan, given: Map, real: DType, *things: View | int) -> Lookup:
    """`things` are the kernel's other arrays and counts."""
    index = launch.index_type(*given.parts, *things) if plan.has_short_sides else int64
    return Lookup(plan.interpolation, plan.coordinates, plan.rank, given.dtype, form_of(given), real, index)


def parts_of(given: Map, rank: int) -> tuple[list[View], list[int]]:
    """The array that holds each axis's entries, and its stride from image to image."""
    parts = list(given.parts) * (rank if given.interleaved else 1)
    return parts, [part.strides[0] if given.images > 1 else 0 for part in parts]


def geometry(plan: Plan, given: Map, strides: tuple[int, ...]) -> Geometry:
    return Geometry(*parts_of(given, plan.rank), plan.source_size, strides[: plan.rank], plan.output_size, plan.border)


def lines(image: View) -> Lines:
    found = lines_of(image)
    assert found is not None
    return Lines(found.length, found.pitch, image.shape[5])


def pack_width(most: int, *images: View) -> int:
    """How many lanes, up to `most` and 16 bytes, can move as one in every image."""
    width = min(most, 16 // images[0].dtype.itemsize)
    steps = [stride for x in images for size, stride in zip(x.shape[:5], x.strides, strict=False) if size > 1]
    while any(step % width for step in (images[0].shape[5], *steps)) or not all(
        launch.is_aligned(image, width) for image in images
    ):
        width //= 2
    return width


class Split(NamedTuple):
    """How threads step through what shares a pixel's taps: "lanes", "blocks", or else the "images" of a shared map."""

    along: str
    width: int
    slots: int
    packs: int
    outer: int

    @property
    def steps(self) -> int:
        return ceil_div(self.packs, self.slots)

    def strides(self, image_stride: int, block_stride: int) -> TaskStrides:
        if self.along == "images":
            return TaskStrides(0, image_stride)
        return TaskStrides(image_stride, block_stride if self.along == "blocks" else self.slots * self.width)


def split_of(given: Map, most: int, *images: View) -> Split:
    sizes = Axes(*images[0].shape)
    width = 3 if sizes.lane == 3 else pack_width(most, *images)
    packs = sizes.lane // width
    if sizes.block > 1:
        return Split("blocks", width, packs, packs * sizes.block, sizes.n)
    # Enough slots for whole cache lines, and few enough that a thread's taps serve several packs.
    most_slots = 8 if width * images[0].dtype.itemsize == 16 else 16
    slots = -(-packs // ceil_div(packs, most_slots))
    if slots == packs and given.images < sizes.n:
        return Split("images", width, slots, packs * sizes.n, 1)
    return Split("lanes", width, slots, packs, sizes.n)


def tiles(split: Split, pixels: int, row: int, steps: int) -> tuple[int, Grid]:
    """The number of blocks and the `Grid`, for rows of `row` pixels and threads that take up to `steps` packs."""
    strips, shares = ceil_div(pixels * split.slots, BLOCK[0]), ceil_div(split.steps, steps)
    columns = max(1, round(row * split.slots / BLOCK[0])) if pixels >= 4 * BLOCK[1] * row else 1
    bands = ceil_div(strips, (columns * BLOCK[1]))
    return shares * columns * bands * split.outer, Grid(shares, columns, bands, split.slots, pixels, split.packs, steps)
