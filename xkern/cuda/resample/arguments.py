"""The parameters of the resampling kernels. Strides count elements."""

from collections.abc import Sequence
from typing import Annotated, NamedTuple

from xkern.cuda.jit.parameters import Divider, Int, Memory


class Taps(NamedTuple):
    """Output o has the entries from starts[o] up to starts[o + 1]."""

    starts: Annotated[Memory, "const Index*"]
    entries: Annotated[Memory, "const struct Tap*"]


class Strides(NamedTuple):
    n: int
    block: int
    d: int
    h: int
    w: int
    lane: int


class Operand(NamedTuple):
    at: Annotated[Memory, "const char*"]
    strides: Strides


class Post(NamedTuple):
    operands: Annotated[Sequence[Operand], "OPERAND_ROOM"]
    scalars: Annotated[Sequence[Annotated[float, "Work"]], "SCALAR_ROOM"]


class Grid(NamedTuple):
    """Of the result."""

    packs: Divider  # in a row
    bands: Divider  # of rows in a slice
    slices: Divider
    blocks: Divider
    lanes: Divider
    source_lanes: Divider
    band: int
    height: int
    channels: int
    threads: int


class DirectArguments(NamedTuple):
    out: Annotated[Memory, "Out*"]
    src: Annotated[Memory, "const In* __restrict__"]
    to: Strides
    of: Strides
    deep: Taps
    down: Taps
    across: Taps
    grid: Grid
    post: Post


class Sweep(NamedTuple):
    """D or H. Band b reads listed[lists[b]] up to listed[lists[b + 1]], and its taps count from there."""

    band: Divider
    bands: Divider
    longest_list: Divider
    size: int
    lists: Annotated[Memory, "const Index*"]
    listed: Annotated[Memory, "const Index*"]
    taps: Taps


class AcrossTiles(NamedTuple):
    columns: Divider
    run: Divider
    packs: Divider
    staged_packs: Divider
    lanes: Divider
    blocks: Divider
    row_length: int
    planes: int
    all_planes: int
    segment: Int
    pitch: Int
    staged_from: Annotated[Memory, "const Index*"]  # for each column, an element of the source's rows


class AcrossFirstArguments(NamedTuple):
    out: Annotated[Memory, "Out*"]
    src: Annotated[Memory, "const In* __restrict__"]
    to: Strides
    of: Strides
    deep: Sweep
    down: Sweep
    across: Taps
    tiles: AcrossTiles
    post: Post


class RowTiles(NamedTuple):
    columns: Divider
    height: Divider
    slices: Divider
    blocks: Divider  # the source's
    lanes: Divider
    source_lanes: Divider
    pixels: Divider
    width: int
    lines: int
    channels: int
    blended_pitch: Int  # odd, like the next
    resized_pitch: Int
    spans: Annotated[
        Memory, "const Index*"
    ]  # for each column, the first element of the source's rows that it blends, and how many


class RowsFirstArguments(NamedTuple):
    out: Annotated[Memory, "Out*"]
    src: Annotated[Memory, "const In* __restrict__"]
    to: Strides
    of: Strides
    deep: Taps
    down: Taps
    across: Taps
    tiles: RowTiles
    post: Post
