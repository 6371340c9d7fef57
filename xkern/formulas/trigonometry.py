"""sin, cos and tan, for arguments of any size, and their inverses."""

import math
from collections.abc import Callable

import numpy as np

from xkern.core.dtypes import float32, float64, int32, signed, uint32, uint64, unsigned
from xkern.formulas.elementary import copysign, polynomial, split
from xkern.formulas.value import Value, fma, rarely, sqrt, where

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
_RIGHT_ANGLE = _QUARTER_TURN[float64][0], _QUARTER_TURN[float64][1]
# Minimax fits of (f(x) / x - 1) / x² in powers of x²: for atan up to |x| = 1, and for asin up to ½.
_ATAN = {
    float32: (-0.33333153, 0.19993769, -0.14211024, 0.10665893, -0.075519934, 0.043209426, -0.01636652, 0.0029203598),
    float64: (
        -0.3333333333333307, 0.1999999999995149, -0.14285714282576822, 0.11111111007075508, -0.09090907003844709,
        0.07692279849040505, -0.06666404135727146, 0.05880528272418026, -0.0525352056663495, 0.04722328991423708,
        -0.04219196590758229, 0.03664226830934442, -0.02990442294444737, 0.021985545009064713, -0.013901210492570142,
        0.00719696330396572, -0.0028851552416404493, 0.0008314054784954243, -0.00015217898629742095,
        1.3226891190291136e-05,
    ),
}  # fmt: skip
_ASIN = {
    float32: (0.16666754, 0.074952416, 0.045477092, 0.02414763, 0.042218514),
    float64: (
        0.16666666666665383, 0.07500000000343024, 0.0446428568234917, 0.03038195933105039, 0.022371753525944244,
        0.0173597710831631, 0.01388459863022409, 0.012173278500685017, 0.006510856537716309, 0.019573896596067224,
        -0.016294055311223136, 0.03195894983963281,
    ),
}  # fmt: skip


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


def _periodic(size: Value, combine: Callable[[Value, Value, Value], Value]) -> Value:
    """`combine(n, sin(r), cos(r))` with size = n·π/2 + r, for size ≥ 0 or NaN. Only the low bits of n count."""

    def of_reduced(quadrant: Value, r: Value) -> Value:
        square = r * r
        sine = fma(r * square, polynomial(square, _SINE[r.dtype]), r)
        return combine(quadrant, sine, fma(square, polynomial(square, _COSINE[r.dtype]), 1))

    is_large = (size >= 2.0 ** _MODERATE_EXPONENT[size.dtype]) & (size < math.inf)
    return rarely(is_large, lambda: of_reduced(*_reduce_large(size)), of_reduced(*_reduce(size)))


def _sine(quadrant: Value, sine: Value, cosine: Value) -> Value:
    chosen = where((quadrant & 1) != 0, cosine, sine).view(quadrant.dtype)
    return (chosen ^ (quadrant & 2) << 8 * sine.dtype.itemsize - 2).view(sine.dtype)


def _tangent(quadrant: Value, sine: Value, cosine: Value) -> Value:
    is_odd = (quadrant & 1) != 0
    return where(is_odd, -cosine, sine) / where(is_odd, sine, cosine)


def _odd(x: Value, combine: Callable[[Value, Value, Value], Value]) -> Value:
    """As `_periodic`, for a function that changes its sign with x."""
    bits, size = unsigned(x.dtype.itemsize), abs(x)
    return (_periodic(size, combine).view(bits) ^ (x.view(bits) ^ size.view(bits))).view(x.dtype)


def sin(x: Value) -> Value:
    return _odd(x, _sine)


def cos(x: Value) -> Value:
    return _periodic(abs(x), lambda quadrant, sine, cosine: _sine(quadrant + 1, sine, cosine))


def tan(x: Value) -> Value:
    return _odd(x, _tangent)


def _plus_right_angles(angle: Value, count: Value) -> Value:
    head, rest = split(_RIGHT_ANGLE, angle.dtype)
    return fma(count, head, fma(count, rest, angle))


def atan2(y: Value, x: Value) -> Value:
    rise, run = abs(y), abs(x)
    steep, left = rise > run, x.view(signed(x.dtype.itemsize)) < 0
    low, high = where(steep, run, rise), where(steep, rise, run)
    slope = where(low == high, where(low == 0, 0, x.like(1)), low / high)  # 0 for 0/0, and 1 for ∞/∞
    square = slope * slope
    angle = fma(slope * square, polynomial(square, _ATAN[x.dtype]), slope)
    quarters = where(steep, 1, where(left, 2, x.like(0)))
    return copysign(_plus_right_angles(where(steep ^ left, -angle, angle), quarters), y)


def atan(x: Value) -> Value:
    return atan2(x, x.like(1))


def _arcsine(x: Value) -> tuple[Value, Value]:
    """Whether |x| exceeds ½, and then acos(|x|) / 2, which is the arcsine of √((1 - |x|) / 2). Otherwise asin(|x|)."""
    size = abs(x)
    is_outer = size > 0.5
    square = where(is_outer, fma(size, -0.5, 0.5), x * x)
    sine = where(is_outer, sqrt(square), size)
    return is_outer, fma(sine * square, polynomial(square, _ASIN[x.dtype]), sine)


def asin(x: Value) -> Value:
    is_outer, angle = _arcsine(x)
    return copysign(where(is_outer, _plus_right_angles(angle * -2, x.like(1)), angle), x)


def acos(x: Value) -> Value:
    is_outer, angle = _arcsine(x)
    quarters = where(is_outer, where(x < 0, 2, x.like(0)), 1)
    return _plus_right_angles(copysign(angle, x) * where(is_outer, 2, x.like(-1)), quarters)
