"""The options that say what becomes of an interpolated value, which resampling and warping share."""

from collections.abc import Collection, Sequence
from typing import Protocol

import numpy as np

from xkern.core import dtypes, layouts
from xkern.core.dtypes import DType
from xkern.core.layouts import Layout
from xkern.core.view import Operand
from xkern.ops.primitive import ArrayType, Result, Shape
from xkern.plans.masking import Masking, masking_of
from xkern.plans.post import BoundPostOps, PostOp

# The types that values are converted from and to.
CONVERTED = (*dtypes.FLOATS, *dtypes.INTEGERS)


class MaskingOptions(Protocol):
    @property
    def nodata(self) -> object: ...
    @property
    def min_valid(self) -> object: ...
    @property
    def alpha(self) -> object: ...


class Output:
    """The layout and dtype of a result, and its post-ops. `layout` is the one that it has without an `out_layout`.

    `picks` says that each value is one sample, `operands` has the types of the post-ops' arrays, and `out` the dtype of
    the user's `out`.
    """

    def __init__(
        self,
        source: DType,
        layout: Layout,
        picks: bool,
        out: DType | None,
        out_layout: object = None,
        out_dtype: object = None,
        post_ops: Sequence[PostOp] = (),
        operands: Sequence[ArrayType] = (),
    ) -> None:
        self._source, self.is_named = source, out_layout is not None
        self.layout = layouts.for_result(out_layout, layout) if self.is_named else layout
        self._dtype_name = "the dtype of out" if out_dtype is None else "out_dtype"
        self.dtype = (source if out is None else out) if out_dtype is None else dtypes.parse("out_dtype", out_dtype)
        self.post_ops = BoundPostOps(post_ops, [each.dtype for each in operands], self.layout, self.dtype)
        if self.post_ops.reads_out and out is None:
            raise ValueError("post_ops holds a sum, which reads what out held before the call; pass out=")
        self.copies = picks and self.dtype == source and not post_ops  # bits are only moved, which any type allows
        self._needs_alpha = False

    def masking(self, options: MaskingOptions, interpolations: Collection[str], has_alpha: bool) -> Masking | None:
        """Checks `nodata`, `min_valid` and `alpha`, for a source that says whether it `has_alpha`."""
        masking = masking_of(
            options.nodata,
            options.min_valid,
            options.alpha,
            implies_alpha=has_alpha,
            interpolations=interpolations,
            source=self._source,
            result=self.dtype,
        )
        self._needs_alpha |= masking is not None and masking.alpha
        if self.copies:
            return None
        if masking and masking.result_nodata:
            self.post_ops.avoid(np.frombuffer(masking.result_nodata, self.dtype)[0])
        return masking

    def require_types(self, source_name: str, sources: Collection[DType] = CONVERTED) -> None:
        if not self.copies:
            dtypes.require(source_name, self._source, sources)
            dtypes.require(self._dtype_name, self.dtype, CONVERTED)

    def as_written(self, stored: Layout, out: Operand) -> Layout:
        """Returns the layout of the `result` for `stored`, as it lies in `out`."""
        return (self.layout if self.is_named else stored).as_stored(out)

    def result(self, stored: Layout, batch: int, channels: int, size: Shape, operands: Sequence[Operand]) -> Result:
        """Returns the result of one call. Without an `out_layout`, it is planar or interleaved as `stored` is."""
        layout = stored
        if self.is_named:
            layout = self.layout
            layout.check_holds(batch, channels)
        shape = layout.shape(batch, channels, size)
        if self.post_ops.ops:
            self.post_ops.check(shape, channels, operands)
        if self._needs_alpha and channels < 2:
            raise ValueError(f"alpha needs at least 2 channels, of which it is the last, got {channels}")
        return shape, self.dtype, layout.result_order
