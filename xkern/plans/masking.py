"""The arguments `nodata`, `min_valid` and `alpha`, for every operator that takes them."""

import math
from collections.abc import Collection
from typing import NamedTuple

import numpy as np

from xkern.core import checks, dtypes
from xkern.core.dtypes import DType, float32, float64

# Weights that should add up to exactly `min_valid` may fall short by their rounding errors, which are less than this.
_SLACK = {float32: 2.0**-16, float64: 2.0**-36}


class Masking(NamedTuple):
    """By alpha, which is the last channel, or else by presence. See `formulas.masking`."""

    alpha: bool
    source_nodata: bytes = b""  # an element of the source
    result_nodata: bytes = b""
    min_valid: float = 0

    def least(self, work: DType) -> float:
        """Returns the least share of the filter's weight that gives a result."""
        return self.min_valid * (1 - _SLACK[work])


def masking_of(
    nodata: object,
    min_valid: object,
    alpha: object,
    *,
    implies_alpha: bool,
    interpolations: Collection[str],
    source: DType,
    result: DType,
) -> Masking | None:
    """Checks the user's three arguments. `implies_alpha` is set if the source says that it has alpha.

    A call that only copies bits may ignore what this returns.
    """
    share = checks.real("min_valid", min_valid)
    if not 0 <= share <= 1:
        raise ValueError(f"min_valid must be from 0 to 1, got {checks.shown(min_valid)}")
    is_spline = "spline" in interpolations
    advice = ". To treat the image's alpha as a colour, pass alpha=False" if alpha is None else ""
    alpha = checks.flag("alpha", implies_alpha if alpha is None else alpha)
    if is_spline and (alpha or nodata is not None):
        name, advice = ("alpha", advice) if alpha else ("nodata", "")
        raise ValueError(
            f"interpolation 'spline' takes no {name}; use another, such as 'catmull_rom' or 'lanczos'{advice}"
        )
    if "label" in interpolations and nodata is not None:
        raise ValueError("interpolation 'label' takes no nodata; without it, that value is a label like any other")
    if alpha and any(each not in ("nearest", "label") for each in interpolations):
        if nodata is not None:
            raise ValueError(
                f"alpha and nodata cannot be combined; give the missing pixels an alpha of 0 instead{advice}"
            )
        return Masking(alpha=True)
    if nodata is None:
        return None
    return Masking(False, _element(nodata, source, "source"), _element(nodata, result, "result"), share)


def neighbours(nodata: np.generic, work: DType) -> tuple[float, float]:
    """Returns the nearest values below and above it that both its type and `work` hold, or NaN where there is none."""
    dtype, found = nodata.dtype, []
    for side in (-1, 1):
        if dtypes.is_float(dtype):
            with np.errstate(all="ignore"):
                neighbour = float(np.nextafter(nodata, dtype.type(side * math.inf)))
            exists = neighbour != nodata.item()
        else:
            nearest = work.type(nodata.item() + side)
            is_beyond = side * (int(nearest) - nodata.item()) > 0
            neighbour = float(nearest if is_beyond else np.nextafter(nearest, work.type(side * math.inf)))
            exists = np.iinfo(dtype.name).min <= neighbour <= np.iinfo(dtype.name).max
        found.append(neighbour if exists else math.nan)
    return found[0], found[1]


def _element(nodata: object, dtype: DType, whose: str) -> bytes:
    """A float type may round the number, as it does when the number is written into an array."""
    number = checks.real("nodata", nodata, finite=False)
    is_integer = isinstance(nodata, int | np.integer)
    if dtypes.is_float(dtype):
        element = dtypes.rounded(number, dtype)
        overflows = math.isinf(element) and (is_integer or math.isfinite(number))
        if not overflows and (element == 0) == (number == 0):
            return element.tobytes()
    elif is_integer or number.is_integer():
        whole = int(nodata) if isinstance(nodata, int | np.integer) else int(number)
        low, high = (0, 1) if dtype == dtypes.bool_ else (np.iinfo(dtype).min, np.iinfo(dtype).max)
        if low <= whole <= high:
            return np.array(whole, dtype).tobytes()
    raise ValueError(f"nodata must fit the {whose}'s dtype {dtype}, got {checks.shown(nodata)}")
