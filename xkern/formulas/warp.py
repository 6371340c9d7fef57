"""Where a matrix sends an output pixel, and the matrix's gradient. Points and matrices are float64."""

from collections.abc import Callable, Sequence
from typing import TypeAlias, TypeVar

from xkern.core.dtypes import DType, float64, int32, int64
from xkern.formulas.positions import FARTHEST, Placing, Split, confined, split, within_reach
from xkern.formulas.value import Value, floor, fma, isnan, maximum, minimum, quotient, rint, where

# Its rows. An affine one has one for each axis of the point, and a projective one has one more.
Matrix: TypeAlias = Sequence[Sequence[Value]]
Entry = TypeVar("Entry", float, Value)

# In fixed point, a position has this many binary places. Its precision then does not depend on its size.
PLACES = 21
HALF = 1 << PLACES - 1
# Adding this leaves a position of up to ±FARTHEST, plus FARTHEST, in fixed point in the low bits of the sum.
_ALIGNER = 1.5 * 2.0 ** (52 - PLACES)
_TERM_STEPS = 1024  # to a pixel. OpenCV's older code rounds a column's and a row's share of a position to these


def inverse(entries: Sequence[Entry], reciprocal: Callable[[Entry], Entry]) -> list[Entry]:
    """Inverts an image's affine or projective matrix, given row by row, with OpenCV's steps.

    The `reciprocal` of 0 must be 0, so that a singular matrix gives zeros as it does there.
    """
    if len(entries) == 6:
        a, b, x, c, d, y = entries
        scale = reciprocal(a * d - b * c)
        a, b, c, d = d * scale, -b * scale, -c * scale, a * scale
        return [a, b, -a * x - b * y, c, d, -c * x - d * y]
    a, b, c, d, e, f, g, h, i = entries
    cofactors = [
        e * i - f * h, c * h - b * i, b * f - c * e,
        f * g - d * i, a * i - c * g, c * d - a * f,
        d * h - e * g, b * g - a * h, a * e - b * d,
    ]  # fmt: skip
    scale = reciprocal(a * cofactors[0] + b * cofactors[3] + c * cofactors[6])
    return [each * scale for each in cofactors]


def sample_counts(steps: Sequence[Value], least: Value, most: Value) -> list[Value]:
    """How many samples a pixel has along each axis: one for each source pixel of its step, within these limits.

    The `steps` are the matrix's diagonal. A NaN gets the least.
    """
    limits = least.astype(float64), most.astype(float64)
    return [minimum(maximum(-floor(-step), limits[0]), limits[1]).astype(least.dtype) for step in steps]


def sample_offsets(number: Value, counts: Sequence[Value]) -> list[Value]:
    """Along x, y and z, from a pixel's centre to its sample `number`. x runs fastest."""
    offsets = []
    for samples in counts:
        rest = quotient(number, samples)
        offsets.append(((number - rest * samples).astype(float64) + 0.5) / samples.astype(float64) - 0.5)
        number = rest
    return offsets


def is_in_fixed_point(placing: Placing, real: DType) -> bool:
    """Tells whether positions are rounded to PLACES: for float32 work, and so that nearest's ties suit any type."""
    has_own_rounding = placing.as_scipy or placing.ties_to_even or placing.steps
    return not has_own_rounding and (real != float64 or placing.support == 1)


def _applied(row: Sequence[Value], point: Sequence[Value], is_fused: bool = True) -> Value:
    """x comes last, so that a row of pixels shares the rest."""
    total = row[len(point)]
    for entry, coordinate in reversed(list(zip(row, point, strict=False))):
        total = fma(entry, coordinate, total) if is_fused else entry * coordinate + total
    return total


def column_term(row: Sequence[Value], x: Value) -> Value:
    """Of an affine position in fixed point. It is rounded apart from the rest, so that all rows share it exactly."""
    return fma(row[0], x, _ALIGNER) - _ALIGNER


def fixed_point(position: Value) -> Value:
    """In the low bits of an int64, for a position within ±FARTHEST."""
    return (position + _ALIGNER).view(int64)


def fraction_of(fixed: Value, real: DType) -> Value:
    return (fixed.astype(int32) & (1 << PLACES) - 1).astype(real) * 2.0**-PLACES


def _coarse_positions(matrix: Matrix, x: Value, y: Value, steps: int) -> list[Value]:
    """Returns whole multiples of 1 / `steps`, with each rounding of OpenCV's older code."""
    if len(matrix) == 2:
        totals = [rint(a * x * _TERM_STEPS) + rint((b * y + c) * _TERM_STEPS) for a, b, c in matrix]
        return [floor(total * (steps / _TERM_STEPS) + 0.5) * (1 / steps) for total in totals]
    *found, divisor = (a * x + (b * y + c) for a, b, c in matrix)
    scale = steps / divisor
    return [rint(each * scale) * (1 / steps) for each in found]


def positions(placing: Placing, matrix: Matrix, point: Sequence[Value], real: DType) -> list[Value]:
    """In the source, of `point`: an output pixel's index plus its sample's offset.

    Where the divisor is 0 they are NaN, though coarse ones may be infinite.
    """
    if placing.steps:
        return _coarse_positions(matrix, point[0], point[1], placing.steps)
    if len(matrix) == len(point) and is_in_fixed_point(placing, real):
        return [column_term(row, point[0]) + (_applied(row[1:], point[1:]) + _ALIGNER - _ALIGNER) for row in matrix]
    found = [_applied(row, point, is_fused=not placing.as_scipy) for row in matrix]
    if len(matrix) == len(point):
        return found
    divisor = where(found[-1] == 0, float("nan"), found[-1])
    if real == float64 or placing.as_scipy:
        return [each / divisor for each in found[:-1]]
    inverse = 1 / divisor  # `split_position` rounds its error away
    return [each * inverse for each in found[:-1]]


def split_position(placing: Placing, position: Value, length: Value, real: DType) -> Split:
    """Does for a matrix's position what `split` does for a map's."""
    if not is_in_fixed_point(placing, real):  # `positions` has rounded it to the steps already
        return split(placing._replace(steps=0), position, length.like(0), length)
    if placing.domain:
        position = confined(placing.domain, position + _ALIGNER - _ALIGNER, length)
    fixed, is_centred = fixed_point(within_reach(position)), placing.support % 2
    fixed = fixed + HALF if is_centred else fixed
    first = (fixed >> PLACES).astype(int32) - (int(FARTHEST) + (placing.support - 1) // 2)
    fraction = fraction_of(fixed, real)
    return Split(first.astype(length.dtype), fraction - 0.5 if is_centred else fraction, isnan(position))


def add_matrix_terms(
    sums: Sequence[Value], matrix: Matrix, point: Sequence[Value], slopes: Sequence[Value]
) -> list[Value]:
    """Adds one sample's terms to its pixel's `sums`, one for each entry, row by row.

    `slopes` is the gradient for the sample's position, as a map's would be. Where it is 0 the position may be anything.
    """
    factors = [slope.astype(float64) for slope in slopes]
    if len(matrix) > len(point):
        *found, divisor = (_applied(row, point) for row in matrix)
        inverse, last = 1 / divisor, divisor.like(0)
        for axis, slope in enumerate(factors):
            factors[axis] = where(slope == 0, 0, slope * inverse)
            last = where(slope == 0, last, fma(-factors[axis], found[axis] * inverse, last))
        factors.append(last)
    pairs = [(factor, coordinate) for factor in factors for coordinate in (*point, point[0].like(1))]
    return [fma(*pair, total) for pair, total in zip(pairs, sums, strict=True)]
