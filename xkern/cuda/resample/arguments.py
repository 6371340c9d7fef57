"""The parameters of the resampling kernels. Strides count elements."""

from collections.abc import Sequence
from typing import Annotated, NamedTuple, TypeAlias

from xkern.cuda.jit.parameters import Divider, Int, Memory
from xkern.cuda.runtime.post import Post, Strides
from xkern.formulas.taps import NUMBERS

Long: TypeAlias = Annotated[int, "int64"]
Bits: TypeAlias = Annotated[int, "uint64"]  # of one element, in the low bytes
Real: TypeAlias = Annotated[float, "float64"]


class Stretch(NamedTuple):
    """What differs between the images of one launch. The last three are those of the axis's `Envelope`."""

    source: Long
    held: Long  # samples in the source array, or for a gradient in the result
    numbers: Annotated[Sequence[Real], NUMBERS]
    slope: Real
    low: Real
    high: Real


class AxisRule(NamedTuple):
    rule: Int  # among the call's distinct ones
    normalises: Int
    border: Int  # its place in BORDERS
    rim: Long  # see `stray_rim`
    size: Long
    first_output: Long
    first_sample: Long
    weights: Annotated[Memory, "const float64*"]  # if the rule lists them
    totals: Annotated[Memory, "const float64*"]  # of each output's raw weights, if they have been added up
    stretch: Stretch


class NewTable(NamedTuple):
    """The first and the last output have `edge_pitch` entries, the others `pitch`, and an image `room` in all."""

    ranges: Annotated[Memory, "struct Range*"]
    entries: Annotated[Memory, "struct Tap*"]
    totals: Annotated[Memory, "float64*"]
    outputs: int
    pitch: int
    edge_pitch: int
    room: int
    team: Int


class TapsArguments(NamedTuple):
    axes: Annotated[Sequence[AxisRule], 3]
    tables: Annotated[Sequence[NewTable], 3]
    stretches: Annotated[Memory, "const Stretch*"]  # for each image and axis, if there are many images
    chunk: Int


class Table(NamedTuple):
    ranges: Annotated[Memory, "const struct Range*"]
    entries: Annotated[Memory, "const struct Tap*"]
    outputs: int


class Source(NamedTuple):
    images: Annotated[Sequence[Annotated[Memory, "const In*"]], "IMAGE_ROOM"]
    placements: Annotated[
        Memory, "const Index*"
    ]  # for each of many: its n in the result, and its block, d and h strides
    nodata: Bits
    strides: Strides
    lanes: Divider


class Target(NamedTuple):
    data: Annotated[Memory, "Out*"]
    post: Post
    nodata: Bits  # for an output that has too little data
    fills: Annotated[Memory, "const uint64*"]  # a `fill_table` of every lane, if an output may be outside
    least: Annotated[float, "Weight"]
    strides: Strides
    lanes: Divider
    channels: int


class Grid(NamedTuple):
    """Of the result."""

    shares: Divider  # of a row, each for one thread
    bands: Divider  # of rows in a slice
    slices: Divider
    blocks: Divider
    band: int
    height: int
    row_length: int
    threads: int


class DirectArguments(NamedTuple):
    source: Source
    target: Target
    deep: Table
    down: Table
    across: Table
    grid: Grid


class RuledArguments(NamedTuple):
    source: Source
    target: Target
    deep: AxisRule
    down: AxisRule
    across: AxisRule
    grid: Grid


class Rings(NamedTuple):
    mask: Int  # a ring's rows, less 1
    pitch: Int


class WalkArguments(NamedTuple):
    source: Source
    target: Target
    deep: Table
    down: Table
    across: Table
    grid: Grid
    rings: Rings


class RowTiles(NamedTuple):
    columns: Divider
    pixels: Divider  # in a column
    members: Divider  # threads that share a group of rows
    groups: Divider  # in a slice
    slices: Divider
    blocks: Divider  # the source's
    groups_in_block: int
    all_groups: int
    pitch: Int  # of a group in shared memory


class RowsFirstArguments(NamedTuple):
    source: Source
    target: Target
    deep: Table
    down: Table
    across: Table
    tiles: RowTiles
