"""The rules of resampling and the filters. Each is linear, so it and its transpose are all of its derivatives."""

from xkern.core.layouts import Layout
from xkern.ops.primitive import Numbers
from xkern.ops.resample import Options, Resample
from xkern.ops.separable import ImageOptionsT
from xkern.rules.operators import Array, Arrays, Framework, Operator


class Separable(Operator[ImageOptionsT]):
    def tangent(
        self, options: ImageOptionsT, arrays: Arrays, numbers: Numbers, result: Array, tangents: Arrays
    ) -> Array:
        """The fill is a constant term."""
        return super().tangent(options, arrays, (*numbers[:-2], None, None), result, tangents)


def reorder(framework: Framework, x: Array, layout: Layout, out_layout: Layout, channels: int | None) -> Array:
    """Does what `xkern.reorder` does, with derivatives."""
    if layout is out_layout:
        return x
    options = Options("nearest", layout=layout.name, out_layout=out_layout.name, channels=channels)
    return framework.operators[Resample](options, (x,), (layout.spatial_size(x.shape), None, None, None, None))
