"""Conversion between layouts."""

from collections.abc import Hashable, Iterator, Sequence
from typing import NamedTuple, SupportsIndex

from xkern.core import checks, layouts
from xkern.core.arrays import Order
from xkern.core.hints import ArrayT, Device, LayoutName, Plain
from xkern.core.view import View
from xkern.ops.apply import apply
from xkern.ops.primitive import Inputs, Numbers, Primitive, Result, Types
from xkern.plans.backend import Fetch, Operation
from xkern.plans.operations import zero_padding
from xkern.plans.reorder import regrouped


class Options(NamedTuple):
    layout: str
    out_layout: str
    channels: SupportsIndex | None


class Reorder(Primitive[Options, int]):
    name = "reorder"
    inputs = ("x",)
    options_type = Options
    takes_chunks = True

    def __init__(self, options: Options, types: Types) -> None:
        self.layout = layouts.parse("layout", options.layout)
        self.layout.check("x", types.arrays[0].shape)
        self.out_layout = layouts.for_result(options.out_layout, self.layout)
        self._dtype, self._channels = types.arrays[0].dtype, checks.optional_integer("channels", options.channels)

    def measure(self, inputs: Inputs, numbers: Numbers) -> tuple[Sequence[Result], int]:
        shape = inputs[0].shape
        batch, channels = self.layout.batch_size(shape), self.layout.channel_count(shape, self._channels, "x")
        self.out_layout.check_holds(batch, channels)
        result = self.out_layout.shape(batch, channels, self.layout.spatial_size(shape))
        return ((result, self._dtype, None),), channels

    def operations(self, fetch: Fetch, outs: Sequence[View], inputs: Inputs, channels: int) -> Iterator[Operation]:
        written = self.out_layout.canonical(outs[0])
        yield from regrouped(self.layout.canonical(inputs[0]), written, channels)
        yield from zero_padding(written, channels)

    def can_write(self, out: View, order: Order, sizes: Hashable) -> bool:
        return True

    @classmethod
    def only_picks(cls, options: Options, position: int) -> bool:
        return True


def reorder(
    x: ArrayT | Plain,
    layout: LayoutName,
    out_layout: LayoutName,
    *,
    channels: SupportsIndex | None = None,
    out: object = None,
    device: Device = None,
) -> ArrayT:
    """Copies `x` from `layout` to `out_layout`, which has the same spatial axes.

    `channels` is the number of real channels of a blocked `x`; by default every lane is one. Padding lanes of the
    result are zero. An N or C axis that `x` lacks appears with length 1, and only one of length 1 can be dropped.
    """
    return apply(Reorder, Options(layout, out_layout, channels), (x,), (), out, device)
