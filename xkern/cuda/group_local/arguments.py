"""The parameters of the group-local kernels. Strides count elements."""

from collections.abc import Sequence
from typing import Annotated, NamedTuple

from xkern.cuda.jit.parameters import Divider, Memory


class Strides(NamedTuple):
    image: int
    channel: int
    spatial: Annotated[Sequence[int], 3]


class LinkedAxis(NamedTuple):
    """One spatial axis. `Links` explains most fields."""

    targets: Divider
    period: Divider
    filter: Divider
    partners: int
    step: int
    links: int
    weight_position: int  # a stride, like the next
    weight_tap: int
    span: Annotated[int, "int64"]
    keys: Annotated[Memory, "const int64*"]
    taps: Annotated[Memory, "const int64*"]
    origins: Annotated[Memory, "const int64*"]  # by tap, for the weight gradient


class Layer(NamedTuple):
    batch: int
    inputs: int  # channels of one group, like the next
    outputs: int
    weight_group: int
    weight_channel: int
    axes: Annotated[Sequence[LinkedAxis], 3]


class TileArguments(NamedTuple):
    out: Annotated[Memory, "Data* __restrict__"]
    first: Annotated[Memory, "const Data* __restrict__"]
    second: Annotated[Memory, "const Data* __restrict__"]
    bias: Annotated[Memory, "const Data* __restrict__"]
    in_out: Strides
    in_first: Strides
    in_second: Strides
    in_bias: Strides
    layer: Layer
    all_columns: int
    all_rows: int
    column_tiles: Divider
    row_tiles: Divider


class DirectArguments(NamedTuple):
    out: Annotated[Memory, "Data* __restrict__"]
    array: Annotated[Memory, "const Data* __restrict__"]
    weight: Annotated[Memory, "const Data* __restrict__"]
    bias: Annotated[Memory, "const Data* __restrict__"]
    in_out: Strides
    in_array: Strides
    in_bias: Strides
    layer: Layer
    targets: int
    image_tiles: Divider
    channel_tiles: Divider


class OuterArguments(NamedTuple):
    out: Annotated[Memory, "Data* __restrict__"]
    src: Annotated[Memory, "const Data* __restrict__"]
    grad_out: Annotated[Memory, "const Data* __restrict__"]
    in_src: Strides
    in_grad: Strides
    layer: Layer
    packs: int
    packs_per_tap: Divider
    rows: Divider
