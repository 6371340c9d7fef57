"""The parameters of remap's kernels. Strides count elements, and each list of axes starts with x."""

from collections.abc import Sequence
from typing import Annotated, Any, NamedTuple

from xkern.cuda.jit.parameters import Divider, Int, Memory
from xkern.cuda.runtime.post import Post


class Geometry(NamedTuple):
    parts: Annotated[Sequence[Annotated[Memory, "const Entry*"]], "RANK"]  # of the map; or the matrices
    part_strides: Annotated[Sequence[int], "RANK"]  # from result to result
    matrix: Annotated[Sequence[Annotated[float, "Entry"]], "ENTRIES"]
    index: Annotated[Memory, "const int64*"]  # type: ignore[assignment]
    source_images: int
    source_sides: Annotated[Sequence[Divider], "RANK"]
    inside_firsts: Annotated[Sequence[int], "RANK"]  # how many first taps have all the others inside too
    strides: Annotated[Sequence[int], "RANK"]
    unit_sides: Annotated[Sequence[int], "RANK"]
    shift: Annotated[Sequence[int], "RANK"]
    output_sides: Annotated[Sequence[Divider], "RANK"]
    output_start: Annotated[Sequence[int], "RANK"]
    border: int
    least_samples: int
    samples: Divider
    pixel_samples: Divider
    sample_offsets: Annotated[Sequence[Annotated[float, "float64"]], "SAMPLE_ROOM"]


class Grid(NamedTuple):
    """A block's strips lie `columns` strips apart, which is about a row, so that they share the rows that they read."""

    shares: Divider
    columns: Divider
    bands: Divider
    slots: Divider
    pixels: int
    turns: int  # pixels that a thread takes
    packs: int  # that share a pixel's taps
    steps: int  # the most of those that a thread takes
    image_step: int
    channel_step: int


class Image(NamedTuple):
    """An array's strides. A channel's number is its block's, followed by `lane_bits` bits."""

    image: int
    block: int
    lane: int
    lane_bits: Int
    step: int  # from one of a thread's steps to the next


class Lines(NamedTuple):
    length: Divider
    pitch: int
    lanes: int


class Ending(NamedTuple):
    source_nodata: Annotated[Any, "Data"]
    result_nodata: Annotated[Any, "Out"]
    least: Annotated[float, "Real"]
    last_channel: int
    lanes: Divider  # of the result


class SampleArguments(NamedTuple):
    out: Annotated[Memory, "Out*"]
    src: Annotated[Memory, "const Data* __restrict__"]
    fill: Annotated[Memory, "const Work* __restrict__"]
    geometry: Geometry
    grid: Grid
    lines: Lines
    in_out: Image
    in_src: Image
    ending: Ending
    post: Post


class Target(NamedTuple):
    parts: Annotated[Sequence[Annotated[Memory, "Result*"]], "RANK"]
    strides: Annotated[Sequence[int], "RANK"]


class SlopeArguments(NamedTuple):
    out: Target
    src: Annotated[Memory, "const Data* __restrict__"]
    upstream: Annotated[Memory, "const Data* __restrict__"]
    fill: Annotated[Memory, "const Real* __restrict__"]
    geometry: Geometry
    grid: Grid
    lines: Lines
    in_src: Image
    in_upstream: Image
    images: int  # that share each map or matrix
    channels: int


class TotalArguments(NamedTuple):
    out: Annotated[Memory, "Result* __restrict__"]
    terms: Annotated[Memory, "const float64* __restrict__"]
    count: int  # type: ignore[assignment]  # in a row
    groups: Divider
    divisor: Annotated[float, "float64"]


class Cells(NamedTuple):
    counts: Annotated[Sequence[int], "RANK"]
    all: int
    image_step: int  # 0 if every result adds to one image, or else 1
    samples: int
    output_pixels: Divider


class Bins(NamedTuple):
    starts: Annotated[Memory, "Index*"]
    sorted: Annotated[Memory, "Index*"]
    spare: Annotated[Memory, "Index*"]
    owners: Annotated[Memory, "Index*"]  # each sample's cell
    totals: Annotated[Memory, "Index*"]  # of each share of the scan
    longest: Annotated[Memory, "Index*"]  # list, unless none is longer than `unreported`
    firsts: Annotated[Memory, "Index*"]
    weights: Annotated[Memory, "Real*"]
    padded_cells: int
    share_cells: int
    scanning_shares: int
    unreported: int


class BinArguments(NamedTuple):
    progress: Annotated[Memory, "uint32*"]
    bins: Bins
    geometry: Geometry
    cells: Cells


class Inverse(NamedTuple):
    starts: Annotated[Memory, "const Index*"]
    sorted: Annotated[Memory, "const Index*"]
    firsts: Annotated[Memory, "const Index*"]
    weights: Annotated[Memory, "const Real*"]
    most_candidates: int  # for one thread
    is_shared: int


class GatherArguments(NamedTuple):
    out: Annotated[Memory, "Data* __restrict__"]
    upstream: Annotated[Memory, "const Data* __restrict__"]
    inverse: Inverse
    geometry: Geometry
    cells: Cells
    out_lines: Lines
    upstream_lines: Lines
    in_out: Image
    in_upstream: Image
    grid: Grid


class Heap(NamedTuple):
    """Room for the most piles, pieces and chains that there can be."""

    longest: Annotated[Memory, "const Index*"]
    claimed: Annotated[Memory, "Index*"]
    piles: Annotated[Memory, "struct Pile*"]
    pieces: Annotated[Memory, "struct Piece*"]
    chain_piles: Annotated[Memory, "Index*"]
    chain_sums: Annotated[Memory, "Real*"]
    source_pixels: Divider
    all_pixels: int
    piece: Divider  # candidates
    images: int  # that share the positions
    channels: Divider


class PileArguments(NamedTuple):
    out: Annotated[Memory, "Data* __restrict__"]
    upstream: Annotated[Memory, "const Data* __restrict__"]
    inverse: Inverse
    geometry: Geometry
    cells: Cells
    out_lines: Lines
    upstream_lines: Lines
    in_out: Image
    in_upstream: Image
    heap: Heap
    progress: Annotated[Memory, "uint32*"]
