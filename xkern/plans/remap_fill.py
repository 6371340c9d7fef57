"""The fill of remap and warp: `border_value` as the elements that kernels read."""

import math
from typing import Any, NamedTuple

import numpy as np

from xkern.core import checks, dtypes
from xkern.core.checks import shown
from xkern.core.dtypes import DType


def check_length(given: Any, channels: int) -> None:
    """Checks a `border_value` that is a sequence."""
    if len(given[: channels + 1]) != channels:  # a range can be too long for len()
        raise ValueError(
            f"border_value must be one number, or one for each of {shown(channels)} channels, got {shown(given)}"
        )


def is_long(given: Any) -> bool:
    """Tells whether a `border_value` has an entry so large that float32 may not hold it as a whole number."""
    for each in given if checks.is_sequence(given) and not isinstance(given, range) else (given,):
        number = each.item() if isinstance(each, np.ndarray | np.generic) and not each.ndim else each
        if isinstance(number, int | float) and 2**24 < abs(number) < math.inf:
            return True
    return False


class FillRule(NamedTuple):
    """How a call converts its `border_value`."""

    held: DType  # the type that kernels read
    rounded_as: DType  # which is the source's, if the result has that too
    is_straight: bool  # or else it first passes through `held`
    has_nan: bool  # or else NaN counts as 0, as neither the source nor the result can hold it
    nodata: tuple[float, float] | None = None  # as it was given, and as the source's type holds it

    def elements(self, given: Any) -> bytes:
        """Returns one, or one for each channel. They are rounded as a result is, so integer ties go away from zero."""
        if not checks.is_sequence(given):
            return self._element("border_value", given)
        return b"".join(self._element("each entry of border_value", each) for each in given)

    def _element(self, name: str, given: Any) -> bytes:
        number = checks.real(name, given, finite=False)
        if self.nodata and number == self.nodata[0]:
            number = self.nodata[1]
        elif math.isnan(number) and not self.has_nan:
            number = 0
        if not self.is_straight:
            number = float(dtypes.rounded(number, self.held))
        is_whole = self.is_straight and np.asarray(given).dtype.kind in "iu"  # it may have more digits than a float
        element = _rounded(number, int(given) if is_whole else None, self.rounded_as)
        return element.astype(self.held).tobytes()


def _rounded(number: float, whole: int | None, dtype: DType) -> np.ndarray:
    if dtypes.is_float(dtype):
        return dtypes.rounded(number, dtype)
    if dtype == dtypes.bool_:
        return np.array(number != 0)
    if whole is None:
        part, truncated = math.modf(max(-(2.0**64), min(number, 2.0**64)))
        whole = int(truncated) + int(2 * part)  # ties go away from zero
    limits = np.iinfo(dtype)
    return np.array(max(limits.min, min(whole, limits.max)), dtype)
