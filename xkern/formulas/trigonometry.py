"""sin and cos, for arguments of any size."""

import math

import numpy as np

from xkern.core.dtypes import float32, float64, int32, uint32, uint64, unsigned
from xkern.formulas.elementary import polynomial
from xkern.formulas.value import Value, fma, rarely, where

# π/2 as the sum of three floats.
_QUARTER_TURN = {
    float32: (1.5707963705062866, -4.371138828673793e-08, -1.7151245100058819e-15),
    float64: (1.5707963267948966, 6.123233995736766e-17, -1.4973849048591698e-33),
}
# Up to 2 to this power, subtracting a multiple of those three leaves enough correct bits.
_MODERATE_EXPONENT = {float32: 16, float64: 30}
# How many 32-bit digits of the fraction of a turn are worked out beyond that. The float nearest to a multiple of π/2
# loses 30 bits to cancellation in float32, and 61 in float64.
_DIGITS = {float32: 3, float64: 6}
_TWO_OVER_PI_BITS = 1184
_TWO_OVER_PI = int(
    "a2f9836e4e441529fc2757d1f534ddc0db6295993c439041fe5163abdebbc561b7246e3a424dd2e006492eea09d1921cfe1deb1c"
    "b129a73ee88235f52ebb4484e99c7026b45f7e413991d639835339f49c845f8bbdf9283b1ff897ffde05980fef2f118b5a0a6d1f"
    "6d367ecf27cb09b74f463f669e5fea2d7527bac7ebe5f17b3d0739f78a5292ea6bfb5fb11f8d5d0856033046",
    16,
)
_DIGIT_MASK = 2**32 - 1
# Series in r², for |r| ≤ π/4: (sin(r) - r) / r³ and (cos(r) - 1) / r².
_SINE = {t: [(-1) ** k / math.factorial(2 * k + 1) for k in range(1, n)] for t, n in ((float32, 5), (float64, 9))}
_COSINE = {t: [(-1) ** k / math.factorial(2 * k) for k in range(1, n)] for t, n in ((float32, 6), (float64, 9))}


def _shifted_digits(number: int, by: Value, most: int, count: int) -> list[Value]:
    """The lowest digits of `number >> by`, for 0 ≤ by ≤ most. Formulas have no tables, so this is a barrel shifter."""
    stages = (most // 32).bit_length()
    digits = [by.like(number >> 32 * i & _DIGIT_MASK) for i in range(count + 2**stages)]
    for step in (2**stage for stage in reversed(range(stages))):
        moves = (by & 32 * step) != 0
        digits = [where(moves, digits[i + step], digits[i]) for i in range(count + step)]
    wide, within = [digit.astype(uint64) for digit in digits], (by & 31).astype(uint64)
    return [(wide[i] | wide[i + 1] << 32) >> within & _DIGIT_MASK for i in range(count)]


def _fraction_of_turn(size: Value) -> list[Value]:
    """The digits of size / 2π after the point, lowest first, by Payne and Hanek's method."""
    info, count = np.finfo(size.dtype), _DIGITS[size.dtype]
    bits = size.view(unsigned(size.dtype.itemsize))
    mantissa = (bits & (1 << info.nmant) - 1 | 1 << info.nmant).astype(uint64)
    below_largest = 2 * info.maxexp - 2 - (bits >> info.nmant).astype(uint32)
    # For the largest exponent: the turns that a unit of the mantissa makes, in units of the lowest digit.
    turns = _TWO_OVER_PI >> _TWO_OVER_PI_BITS - (info.maxexp - 1 - info.nmant - 2 + 32 * count)
    window = _shifted_digits(turns, below_largest, info.maxexp - 1 - _MODERATE_EXPONENT[size.dtype], count)
    product = [mantissa.like(0)] * count
    for place in range(size.dtype.itemsize // 4):
        factor, carry = mantissa >> 32 * place & _DIGIT_MASK, mantissa.like(0)
        for i in range(place, count):
            total = factor * window[i - place] + product[i] + carry
            product[i], carry = total & _DIGIT_MASK, total >> 32
    return [digit.astype(uint32) for digit in product]


def _reduce_large(size: Value) -> tuple[Value, Value]:
    """As `_reduce`, for any finite size beyond its reach."""
    *lower, top = _fraction_of_turn(size)
    quadrant = (top + (1 << 29)) >> 30
    # What is left, in quarter turns, is added up in pieces of 16 bits, and the roundings are kept apart.
    halves = [half for digit in (top, *lower[::-1]) for half in (digit >> 16, digit & 0xFFFF)]
    halves[0] = (halves[0] - (quadrant << 14) << 16).view(int32) >> 16
    head, *pieces = (half.view(int32).astype(size.dtype) * 2.0 ** (-14 - 16 * i) for i, half in enumerate(halves))
    rest = size.like(0)
    for piece in pieces:
        total = head + piece
        head, rest = total, rest + (piece - (total - head))
    first, second, _ = _QUARTER_TURN[size.dtype]
    return quadrant.astype(unsigned(size.dtype.itemsize)), fma(head, first, fma(head, second, rest * first))


def _reduce(size: Value) -> tuple[Value, Value]:
    """The low bits of n, and r, with size = n·π/2 + r."""
    rounder = 1.5 * 2.0 ** np.finfo(size.dtype).nmant
    shifted = fma(size, 2 / math.pi, rounder)
    r = size
    for part in _QUARTER_TURN[size.dtype]:
        r = fma(shifted - rounder, -part, r)
    return shifted.view(unsigned(size.dtype.itemsize)), r


def _sine(size: Value, quarter_turns: int) -> Value:
    """sin(size + quarter_turns·π/2), for size ≥ 0 or NaN."""

    def of_reduced(quadrant: Value, r: Value) -> Value:
        quadrant, square = quadrant + quarter_turns, r * r
        sine = fma(r * square, polynomial(square, _SINE[r.dtype]), r)
        cosine = fma(square, polynomial(square, _COSINE[r.dtype]), 1)
        chosen = where((quadrant & 1) != 0, cosine, sine).view(quadrant.dtype)
        return (chosen ^ (quadrant & 2) << 8 * r.dtype.itemsize - 2).view(r.dtype)

    is_large = (size >= 2.0 ** _MODERATE_EXPONENT[size.dtype]) & (size < math.inf)
    return rarely(is_large, lambda: of_reduced(*_reduce_large(size)), of_reduced(*_reduce(size)))


def sin(x: Value) -> Value:
    bits, size = unsigned(x.dtype.itemsize), abs(x)
    return (_sine(size, 0).view(bits) ^ (x.view(bits) ^ size.view(bits))).view(x.dtype)


def cos(x: Value) -> Value:
    return _sine(abs(x), 1)
