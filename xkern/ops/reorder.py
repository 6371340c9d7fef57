"""Conversion between layouts."""

from typing import Any, SupportsIndex

from xkern.core.hints import ArrayT, Device, LayoutName, Plain
from xkern.ops.entry import run
from xkern.plans import reorder as plans


def reorder(
    x: ArrayT | Plain,
    layout: LayoutName,
    out_layout: LayoutName,
    *,
    channels: SupportsIndex | None = None,
    out: Any = None,
    device: Device = None,
) -> ArrayT:
    """Copies `x` from `layout` to `out_layout`, which has the same spatial axes.

    `channels` is the number of real channels of a blocked `x`; by default every lane is one. Padding lanes of the
    result are zero. An N or C axis that `x` lacks appears with length 1, and only one of length 1 can be dropped.
    """
    arguments = x, layout, out_layout, channels
    return run("reorder", plans.describe, arguments, out, device)
