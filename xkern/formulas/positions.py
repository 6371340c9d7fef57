"""Where a position falls along one axis of the source: its first tap, and the fraction that gives the taps' weights."""

from typing import Literal, NamedTuple

from xkern.core import keys
from xkern.core.dtypes import DType, float32, float64, int32
from xkern.formulas.elementary import fmod
from xkern.formulas.filters import FILTERS
from xkern.formulas.value import Value, clamp, floor, fma, isnan, maximum, minimum, rarely, rint, trunc, where

FARTHEST = 2.0**30
# For adapters: the two normalized coordinates, reflected into the source before they are split, as torch does.
REFLECTED = ("reflected", "reflected_align_corners")
UNIT = "unit"  # for deformable attention: 0 and 1 are the source's outer edges


@keys.Frozen.register
class Domain(NamedTuple):
    """The positions from `low` to L + `high`, on an axis of L samples. The border rule applies to their taps.

    Any other position is void, and so gives the fill and no gradient. Or else it is folded back as in SciPy, which only
    the forward pass allows for.
    """

    low: float
    high: float
    is_closed: bool = True  # whether L + `high` itself is within
    beyond: Literal["fill", "wrap", "reflect"] = "fill"


EXTENT = Domain(-0.5, -0.5, is_closed=False)  # all that the pixels cover


class Placing(NamedTuple):
    """How a call's positions become taps."""

    interpolation: str  # a key of FILTERS
    coordinates: str  # "pixel" for a matrix
    ties_to_even: bool  # for a single tap. Otherwise the nearest sample to a tie is the later one
    domain: Domain | None
    as_scipy: bool  # positions are float64, and are rounded step by step as SciPy's are
    steps: int = 0  # if it is not 0, positions are rounded to so many parts of a pixel, as in OpenCV's older code

    @property
    def support(self) -> int:
        return FILTERS[self.interpolation].support

    @property
    def folds_positions(self) -> bool:
        return self.domain is not None and self.domain.beyond != "fill"

    def coordinate_type(self, map_type: DType, real: DType) -> DType:
        """Returns the float type in which a map's entries are split, given the one in which pixels are blended."""
        is_short = map_type == float32 or map_type.itemsize < 4
        return real if is_short and not self.as_scipy else float64


class Split(NamedTuple):
    first: Value  # the index of the first tap. For a void position it is far below 0
    fraction: Value  # from the sample before or, for a filter of odd support, from the nearest
    is_void: Value


def pixels_per_unit(coordinates: str, length: Value) -> Value:
    """How far a sample moves when its coordinate grows by 1. `length` is the axis's, as a float.

    For `REFLECTED` coordinates this lacks its sign, which the adapter supplies.
    """
    if coordinates in ("pixel", "offset"):
        return length.like(1)
    if coordinates == UNIT:
        return length
    return (length - 1) * 0.5 if coordinates.endswith("align_corners") else length * 0.5


def _in_pixels(coordinates: str, given: Value, length: Value) -> Value:
    if coordinates in ("pixel", "offset"):
        return given
    scale = pixels_per_unit(coordinates, length.astype(given.dtype))
    if coordinates == UNIT:
        return fma(given, scale, -0.5)
    if coordinates not in REFLECTED:
        from_corner = clamp(given, -FARTHEST, FARTHEST) + 1
        return fma(from_corner, scale, -0.5) if coordinates == "normalized" else from_corner * scale
    period, distance = maximum(4 * scale, 1), abs((given + 1) * scale)
    phase = rarely(distance >= period, lambda: fmod(distance, period), distance)
    from_edge = where(2 * phase > period, period - phase, phase)
    return from_edge if coordinates.endswith("align_corners") else from_edge - 0.5


def _folded(domain: Domain, x: Value, length: Value) -> Value:
    """Which end a position lands on, and whether it is mirrored within a pixel of the last, decides SciPy's ties."""
    span = length + (domain.high - domain.low)
    period = maximum(span if domain.beyond == "wrap" else 2 * span, 1)
    turns = trunc(x / period)
    if domain.beyond == "wrap":
        return x - period * where(x < 0, turns - 1, turns)
    rest = x - period * turns
    before = where(rest < -span, rest + period, 2 * domain.low - rest)
    return where(x < 0, before, where(rest >= length, 2 * (length + domain.high) - rest, rest))


def confined(domain: Domain, x: Value, length: Value, origin: Value | None = None) -> Value:
    """Returns a position as the domain has it: unchanged, folded, or NaN. It may count from the index `origin`."""
    last = (length - 1 if origin is None else length - 1 - origin).astype(x.dtype)
    if domain.beyond != "fill":
        return rarely((x < 0) | (x > last), lambda: _folded(domain, x, last + 1), x)
    # Near its own end, each of these distances is exact.
    from_first, from_last = x if origin is None else x + origin.astype(x.dtype), x - last
    is_before_end = from_last <= domain.high + 1 if domain.is_closed else from_last < domain.high + 1
    return where((from_first >= domain.low) & is_before_end, x, float("nan"))


def within_reach(x: Value) -> Value:
    """Returns a position within ±FARTHEST. NaN acts as -FARTHEST."""
    return minimum(maximum(x, -FARTHEST), FARTHEST)


def _whole(placing: Placing, x: Value) -> Value:
    """Returns the sample from which the fraction counts."""
    if placing.support % 2 == 0:
        return floor(x)
    if placing.ties_to_even:
        return rint(x)
    if placing.as_scipy:  # whose sum rounds the float just below ½ up to a tie
        return floor(x + 0.5)
    before = floor(x)
    return where(x - before >= 0.5, before + 1, before)


def split(placing: Placing, given: Value, output: Value, length: Value) -> Split:
    """Splits a map's entry. `output` is the output pixel's index.

    `length` is the plan's `unit_size`. Its `shift` is added to the first tap afterwards.
    """
    if placing.steps:
        given = rint(given * placing.steps) * (1 / placing.steps)
    is_offset, x = placing.coordinates == "offset", _in_pixels(placing.coordinates, given, length)
    if placing.domain:
        given = x = confined(placing.domain, x, length, output if is_offset else None)
    x = within_reach(x)
    whole = _whole(placing, x)
    index, fraction = whole.astype(int32).astype(length.dtype), x - whole
    if is_offset:
        index += output
        if placing.ties_to_even:  # a tie goes to the even pixel, not to the even displacement
            index = where((abs(fraction) == 0.5) & ((index & 1) != 0), where(fraction > 0, index + 1, index - 1), index)
    return Split(index - (placing.support - 1) // 2, fraction, isnan(given))
