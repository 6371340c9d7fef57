"""The parameters of the kernels of local response normalization."""

from collections.abc import Sequence
from typing import Annotated, NamedTuple

from xkern.cuda.jit.parameters import Divider, Int, Memory
from xkern.formulas.lrn import Numbers

SIDES = 4


class Side(NamedTuple):
    """An axis of the box, counted in threads."""

    tile: Divider  # of a block, with its halos
    tiles: Divider  # blocks along the axis
    length: int
    stride: int
    halo: Int  # places that a block only reads
    core: Int  # the places that it writes, which follow those


class Shift(NamedTuple):
    """A side along which the window runs."""

    side: Int
    step: Int  # between neighbours, in threads
    before: Int
    after: Int


class WalkedAxis(NamedTuple):
    segments: Divider
    segment: int
    rows: int
    length: int
    stride: int
    tile: Divider  # places that one row of the box takes
    before: Int
    after: Int


class Box(NamedTuple):
    sides: Annotated[Sequence[Side], "SIDES"]
    shifts: Annotated[Sequence[Shift], 2]
    packs_per_block: Divider
    block_stride: int  # by which a blocked layout's first side leaps after each block of channels
    channels: int


class WalkArguments(NamedTuple):
    out: Annotated[Memory, "Data*"]
    x: Annotated[Memory, "const Data*"]
    g: Annotated[Memory, "const Data*"]
    numbers: Annotated[Sequence[Annotated[float, "Real"]], len(Numbers._fields)]
    box: Box
    walk: WalkedAxis


class StepArguments(NamedTuple):
    out: Annotated[Memory, "Data*"]
    sums: Annotated[Memory, "Real*"]
    own: Annotated[Memory, "Real*"]
    x: Annotated[Memory, "const Data*"]
    g: Annotated[Memory, "const Data*"]
    numbers: Annotated[Sequence[Annotated[float, "Real"]], len(Numbers._fields)]
    size: int


class Taps(NamedTuple):
    source: Annotated[Memory, "const Real*"]
    first: int
    stride: int
    count: Int  # type: ignore[assignment]


class TapsArguments(NamedTuple):
    target: Annotated[Memory, "Real*"]
    size: int
    period: Divider
    first: Taps
    second: Taps
