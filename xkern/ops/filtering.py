"""Separable filters as resizings in which every output has the same weights, whoever gives their kernels."""

from collections.abc import Sequence
from typing import NamedTuple, TypeAlias

import numpy as np

from xkern.core import dtypes, layouts
from xkern.core.dtypes import DType
from xkern.formulas.taps import SLIDING, with_border
from xkern.ops.output import Output
from xkern.ops.primitive import Inputs, Numbers, OptionsT, Result, Shape, Types
from xkern.ops.resizing import Resizing, Sizes
from xkern.plans.kernels import IDENTITY, Kernel
from xkern.plans.post import NO_POST_OPS, PostOp

Kernels: TypeAlias = Sequence[Kernel | None]  # for each spatial axis. None leaves it alone


def sized_with(
    primitive: Resizing[OptionsT], inputs: Inputs, size: Shape, kernels: Kernels
) -> tuple[Sequence[Result], Sizes]:
    """Returns what `measure` does, for a primitive whose rules are SLIDING."""
    numbers, weights = [], []
    for kernel in kernels:
        start, listed = kernel or IDENTITY
        numbers.append((start, len(listed) >> 3))
        weights.append(listed)
    results, (stored, channels, rule_numbers, *_) = primitive.sized(inputs, size, tuple(numbers))
    return results, Sizes(stored, channels, rule_numbers, weights=tuple(weights))


class KernelOptions(NamedTuple):
    layout: str
    borders: tuple[str, ...]  # for each spatial axis
    out_dtype: DType | None = None
    post_ops: Sequence[PostOp] = NO_POST_OPS  # with no arrays
    wide: bool = False  # the sums are float64, whatever the types


class KernelNumbers(NamedTuple):
    kernels: Kernels
    size: Shape | None = None  # by default the source's
    fill: float = 0


class FilterByKernels(Resizing[KernelOptions]):
    """Filters by an adapter's kernels. Each adapter gives a subclass its function's name."""

    name = "correlate"
    options_type = KernelOptions
    numbers_type = KernelNumbers

    def __init__(self, options: KernelOptions, types: Types) -> None:
        layout, source = layouts.parse("layout", options.layout), types.arrays[0].dtype
        output = Output(source, layout, False, types.out, None, options.out_dtype, options.post_ops)
        super().__init__(source, layout, tuple([with_border(SLIDING, each) for each in options.borders]), output)
        if options.wide:
            self._usual_work = dtypes.float64

    def measure(self, inputs: Inputs, numbers: Numbers) -> tuple[Sequence[Result], Sizes]:
        kernels, size, fill = numbers
        results, sizes = sized_with(self, inputs, size or self.layout.spatial_size(inputs[0].shape), kernels)
        return results, sizes._replace(fill=np.float64(fill).tobytes()) if fill else sizes
