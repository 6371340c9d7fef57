"""The fill of remap and warp: `border_value` as elements of the source's type."""

import math
from typing import Any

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


def fill_bytes(given: Any, dtype: DType, straight: bool) -> bytes:
    """Returns one element, or one for each channel. It is rounded as a result is, so integer ties go away from zero."""
    if not checks.is_sequence(given):
        return _fill_element("border_value", given, dtype, straight)
    return b"".join(_fill_element("each entry of border_value", each, dtype, straight) for each in given)


def _fill_element(name: str, given: Any, dtype: DType, straight: bool) -> bytes:
    """Unless converted `straight`, the number is first rounded to the type in which pixels are blended."""
    number = checks.real(name, given, finite=False)
    if not straight:
        number = float(dtypes.rounded(number, dtypes.arithmetic(dtype)))
    if dtypes.is_float(dtype):
        return dtypes.rounded(number, dtype).tobytes()
    if math.isnan(number) or not number:
        return bytes(dtype.itemsize)
    if dtype == dtypes.bool_:
        return b"\1"
    if straight and np.asarray(given).dtype.kind in "iu":  # these may have more digits than a float
        whole = int(given)
    else:
        part, truncated = math.modf(max(-(2.0**64), min(number, 2.0**64)))
        whole = int(truncated) + int(2 * part)  # ties go away from zero
    limits = np.iinfo(dtype)
    return np.array(max(limits.min, min(whole, limits.max)), dtype).tobytes()
