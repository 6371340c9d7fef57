"""The coefficients of the cubic B-spline that passes through an image."""

from collections.abc import Hashable
from typing import Literal, NamedTuple

from xkern.core import checks, dtypes
from xkern.core.hints import ArrayT, Device, LayoutName, Plain
from xkern.ops.apply import apply
from xkern.ops.filtering import Kernels
from xkern.ops.filters import Filter, Options
from xkern.ops.primitive import Inputs, Numbers, Types
from xkern.plans import spline
from xkern.plans.resample_boxes import Window


class SplineNumbers(NamedTuple):
    border_value: None = None
    window: Window | None = None


class SplineCoefficients(Filter):
    name = "spline_coefficients"
    numbers_type = SplineNumbers

    def __init__(self, options: Options, types: Types) -> None:
        source = types.arrays[0]
        # Under any other border, coefficients beyond the edges would not follow from those within.
        checks.choice("border", options.border, spline.PERIODIC)
        if source.layout(options.layout) is None and source.rank not in (1, 2):
            raise ValueError(
                f"layout must say which axes of shape {source.shape} are spatial; pass one such as 'HWC' or 'DHW'"
            )
        if source.has_alpha:
            raise ValueError(
                "src has an alpha channel, by which a spline cannot weigh; pass np.asarray(src) to ignore that"
            )
        work = dtypes.blending(source.dtype, source.dtype)
        super().__init__(options._replace(out_dtype=work), types)
        self._prefilter = (spline.prefilter_kernel(spline.CUBIC, work),) * len(self.rules)

    @classmethod
    def form(cls, inputs: Inputs, numbers: Numbers) -> Hashable:
        return "src", None

    def _kernels(self, numbers: Numbers) -> Kernels:
        return self._prefilter


def spline_coefficients(
    src: ArrayT | Plain,
    *,
    border: Literal["reflect", "reflect_101", "wrap"] = "reflect_101",
    layout: LayoutName | None = None,
    out: object = None,
    device: Device = None,
) -> ArrayT:
    """Returns the floats on which the interpolation "bspline" gives what "spline" gives on `src`, with this `border`.

    They are float64 for float64 and for integers of 32 bits or more, and otherwise float32. An array of more than two
    axes needs a `layout`.
    """
    return apply(SplineCoefficients, Options(border, layout), (src,), (None, None), out, device)
