"""The parameters of remap's kernels. Strides count elements."""

from collections.abc import Sequence
from typing import Annotated, NamedTuple

from xkern.cuda.jit.parameters import Divider, Memory


class Geometry(NamedTuple):
    map: Annotated[Sequence[Annotated[Memory, "const Entry*"]], "RANK"]
    map_strides: Annotated[Sequence[int], "RANK"]  # from image to image
    lengths: Annotated[Sequence[int], "RANK"]
    strides: Annotated[Sequence[int], "RANK"]
    output_lengths: Annotated[Sequence[Divider], "RANK"]
    border: int


class Grid(NamedTuple):
    """A block's strips lie `columns` strips apart, which is about a row, so that they share the rows that they read."""

    shares: Divider
    columns: Divider
    bands: Divider
    slots: Divider
    pixels: int
    packs: int  # that share a pixel's taps
    steps: int  # the most of those that a thread takes


class TaskStrides(NamedTuple):
    """An array's strides along a task's `outer` and its steps."""

    outer: int
    inner: int


class Lines(NamedTuple):
    length: Divider
    pitch: int
    lanes: int


class SampleArguments(NamedTuple):
    out: Annotated[Memory, "Data* __restrict__"]
    src: Annotated[Memory, "const Data* __restrict__"]
    fill: Annotated[Memory, "const Data* __restrict__"]
    geometry: Geometry
    grid: Grid
    lines: Lines
    to_out: TaskStrides
    to_src: TaskStrides
    to_fill: TaskStrides


class Channels(NamedTuple):
    count: int  # type: ignore[assignment]
    images: int  # that share each map
    lane_bits: int  # a channel's number is its block's, followed by this many bits
    src_image: int
    src_block: int
    upstream_image: int
    upstream_block: int
    fill_block: int


class Target(NamedTuple):
    parts: Annotated[Sequence[Annotated[Memory, "Result*"]], "RANK"]
    strides: Annotated[Sequence[int], "RANK"]


class SlopeArguments(NamedTuple):
    out: Target
    src: Annotated[Memory, "const Data* __restrict__"]
    upstream: Annotated[Memory, "const Data* __restrict__"]
    fill: Annotated[Memory, "const Data* __restrict__"]
    geometry: Geometry
    grid: Grid
    lines: Lines
    channels: Channels


class InvertArguments(NamedTuple):
    ends: Annotated[Memory, "Index*"]
    terms: Annotated[Memory, "Index* __restrict__"]
    owners: Annotated[Memory, "Index* __restrict__"]
    term_weights: Annotated[Memory, "Real* __restrict__"]
    geometry: Geometry
    pixels: Divider
    all_pixels: int
    source_pixels: int


class ScanArguments(NamedTuple):
    values: Annotated[Memory, "Index* __restrict__"]
    count: int  # type: ignore[assignment]
    totals: Annotated[Memory, "Index* __restrict__"]
    largest: Annotated[Memory, "Index*"]
    starts: Annotated[Memory, "const Index* __restrict__"]


class MergeArguments(NamedTuple):
    merged: Annotated[Memory, "Index* __restrict__"]
    terms: Annotated[Memory, "const Index* __restrict__"]
    owners: Annotated[Memory, "const Index* __restrict__"]
    ends: Annotated[Memory, "const Index* __restrict__"]
    longest: Annotated[Memory, "const Index* __restrict__"]
    lists: int
    run: int
    span: Divider


class Inverse(NamedTuple):
    ends: Annotated[Memory, "const Index*"]
    owners: Annotated[Memory, "const Index*"]
    sorted: Annotated[Sequence[Annotated[Memory, "const Index*"]], 2]  # a list ends up where its last merge wrote
    weights: Annotated[Memory, "const Real*"]
    source_pixels: Divider
    pixels: int
    tap_bits: int
    lists: int
    places: int
    is_shared: int


class GatherArguments(NamedTuple):
    out: Annotated[Memory, "Data* __restrict__"]
    upstream: Annotated[Memory, "const Data* __restrict__"]
    chain_sums: Annotated[Memory, "Real* __restrict__"]
    inverse: Inverse
    grid: Grid
    out_lines: Lines
    upstream_lines: Lines
    to_out: TaskStrides
    to_upstream: TaskStrides
