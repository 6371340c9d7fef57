"""exp, log, tanh, erf, atan2, pow and fmod, built only from correctly rounded operations.

The float32 polynomials are minimax fits, lowest power first; the float64 ones are truncated series.
"""

import math
from collections.abc import Sequence

import numpy as np

from xkern.core.dtypes import float32, float64, signed
from xkern.formulas.value import (
    Value,
    clamp,
    fma,
    isnan,
    maximum,
    minimum,
    platform,
    rarely,
    repeat,
    sqrt,
    trunc,
    where,
)

INF, NAN = math.inf, math.nan

# (expm1(r) - r) / r² for |r| ≤ ln(2) / 2
_EXPM1 = {
    float32: (0.49999997, 0.16666545, 0.041667435, 0.008366477, 0.0013870988),
    float64: tuple(1 / math.factorial(k) for k in range(2, 14)),
}
# (log1p(f) - f) / f² for √½ ≤ 1 + f ≤ √2
_LOG1P = (-0.49999988, 0.33333325, -0.2500161, 0.20002013, -0.1660843, 0.14180596, -0.132475, 0.12914729, -0.0762317)
# (f(x) / x - 1) / x², in powers of x²
_ATANH = {float32: (0.33333388, 0.19988781, 0.14935867), float64: tuple(1 / k for k in range(3, 23, 2))}  # |x| < 0.172
_TANH = (-0.33333284, 0.13331485, -0.053742997, 0.020649062, -0.005715443)  # |x| < 0.625
_ATAN = (-0.33333153, 0.19993769, -0.14211024, 0.10665893, -0.075519934, 0.043209426, -0.01636652, 0.0029203598)
# erf(x) / x - 1 in powers of x² for |x| < 1, and log(erfc(x)) in powers of x - 1 for 1 ≤ x ≤ 4
_ERF = (0.12837917, -0.37612626, 0.11283579, -0.026853347, 0.005187162, -0.0007997853, 7.806903e-05)
_LOG_ERFC = (-1.8496056, -2.6389627, -0.8431724, -0.041262165, 0.009452441, -0.0014806809, 8.992557e-05)
# ln(2) as a short head, whose products with exponents are exact, and the rest
_LN2 = {float32: (0.693145751953125, 1.428606820309417e-06), float64: (0.6931471803691238, 1.9082149292705877e-10)}


def polynomial(x: Value, coefficients: Sequence[float]) -> Value:
    result = x.like(coefficients[-1])
    for coefficient in reversed(coefficients[:-1]):
        result = fma(result, x, coefficient)
    return result


def _bits(x: Value) -> Value:
    return x.view(signed(x.dtype.itemsize))


def _sign_bit(x: Value) -> Value:
    return _bits(x) & _bits(x.like(-0.0))


def copysign(magnitude: Value, sign: Value) -> Value:
    return (_bits(abs(magnitude)) | _sign_bit(sign)).view(sign.dtype)


def _split(number: float) -> tuple[float, float]:
    """A constant as the sum of two float32s."""
    head = float(np.float32(number))
    return head, number - head


def _rounder(x: Value) -> float:
    """Adding this to a small float rounds it to a whole number, which the sum's low bits then hold."""
    return 1.5 * 2.0 ** np.finfo(x.dtype).nmant


def _two_to(n: Value, like: Value) -> Value:
    """2ⁿ for an integer n in the normal range, of which only the low bits count."""
    info = np.finfo(like.dtype)
    return ((n + (info.maxexp - 1)) << info.nmant).view(like.dtype)


def _scale(x: Value, n: Value) -> Value:
    """x·2ⁿ in two steps, so that the result may overflow or be subnormal."""
    half = n >> 1
    return x * _two_to(half, x) * _two_to(n - half, x)


def _reduce(x: Value) -> tuple[Value, Value]:
    """n and r with x = n·ln(2) + r."""
    head, rest = _LN2[x.dtype]
    shifted = fma(x, 1 / math.log(2), _rounder(x))
    whole = shifted - _rounder(x)
    return _bits(shifted) - _bits(x.like(_rounder(x))), fma(whole, -rest, fma(whole, -head, x))


def _exp_reduced(r: Value) -> Value:
    return polynomial(r, (1, 1, *_EXPM1[r.dtype]))


def _exp_range(x: Value) -> tuple[float, float]:
    """Beyond these, exp is 0 and infinite."""
    return (-104.5, 89) if x.dtype == float32 else (-746, 710)


def exp(x: Value) -> Value:
    n, r = _reduce(clamp(x, *_exp_range(x)))
    return _scale(_exp_reduced(r), n)


def exp_nonpositive(x: Value, factor: Value | None = None) -> Value:
    """exp(x) for x ≤ 0 or NaN. A `factor` of up to 1,000 is applied before the result can become subnormal."""
    n, r = _reduce(maximum(_exp_range(x)[0] - 7, x))  # e⁷ exceeds any factor
    raised = _exp_reduced(r) * _two_to(n + 64, x)
    return (raised if factor is None else raised * factor) * 2.0**-64


def _exp_moderate(x: Value) -> Value:
    n, r = _reduce(x)
    return _exp_reduced(r) * _two_to(n, x)


def expm1(x: Value) -> Value:
    n, r = _reduce(clamp(x, -40, _exp_range(x)[1]))
    half_scale = _two_to(n - 1, x)
    result = 2 * fma(half_scale, fma(r * r, polynomial(r, _EXPM1[x.dtype]), r), half_scale - 0.5)
    return where(abs(x) < 2.0**-60, x, result)


def _decompose(x: Value) -> tuple[Value, Value]:
    """m and e with x = m·2ᵉ and √½ ≤ m < √2, for a positive finite x."""
    info = np.finfo(x.dtype)
    subnormal = x < float(info.smallest_normal)
    bits = _bits(where(subnormal, x * 2.0**64, x))
    exponent = (bits - _bits(x.like(math.sqrt(0.5)))) >> info.nmant
    mantissa = (bits - (exponent << info.nmant)).view(x.dtype)
    return mantissa, exponent.astype(signed(4)).astype(x.dtype) - where(subnormal, 64, x.like(0))


def _log_reduced(f: Value, e: Value) -> Value:
    """log((1 + f)·2ᵉ)."""
    head, rest = _LN2[f.dtype]
    if f.dtype == float32:
        tail = fma(f * f, polynomial(f, _LOG1P), e * rest)
    else:
        s = f / (2 + f)
        tail = fma(s, fma(2 * s * s, polynomial(s * s, _ATANH[float64]), -f), e * rest)
    return fma(e, head, f + tail)


def log(x: Value) -> Value:
    mantissa, exponent = _decompose(x)
    special = where(x == 0, -INF, where(x < 0, NAN, x))
    return where((x > 0) & (x < INF), _log_reduced(mantissa - 1, exponent), special)


def log1p(x: Value) -> Value:
    info = np.finfo(x.dtype)
    bits = _bits(1 + x)
    exponent = (bits - _bits(x.like(math.sqrt(0.5)))) >> info.nmant
    scale = _two_to(-exponent, x)
    # (1 + x)·2⁻ᵉ - 1 is taken from x itself, unless the 1 no longer counts and 2⁻ᵉ might be subnormal.
    f = where(x < 2.0**64, fma(x, scale, scale - 1), (bits - (exponent << info.nmant)).view(x.dtype) - 1)
    special = where(x == -1, -INF, where(x < -1, NAN, x))
    return where((x > -1) & (x < INF) & (x != 0), _log_reduced(f, exponent.astype(signed(4)).astype(x.dtype)), special)


def log1p_unit(x: Value) -> Value:
    """log(1 + x) for 0 ≤ x ≤ 1 or NaN."""
    upper = x > math.sqrt(2) - 1
    return _log_reduced(where(upper, fma(x, 0.5, -0.5), x), where(upper, 1, x.like(0)))


def tanh(x: Value) -> Value:
    size = abs(x)
    if x.dtype == float64:
        grown = expm1(minimum(40, 2 * size))
        return copysign(grown / (grown + 2), x)
    square = x * x
    small = fma(size * square, polynomial(square, _TANH), size)
    large = 1 - 2 / (_exp_moderate(minimum(20, size + size)) + 1)
    return copysign(where(size < 0.625, small, large), x)


def sigmoid_pair(x: Value) -> tuple[Value, Value]:
    """σ(x) and 1 - σ(x), each accurate relative to itself."""
    small = exp_nonpositive(-abs(x))
    upper = 1 / (1 + small)
    lower = small * upper
    return where(x < 0, lower, upper), where(x < 0, upper, lower)


def sigmoid(x: Value) -> Value:
    small = exp_nonpositive(-abs(x))
    return where(x < 0, small, 1) / (1 + small)


def erf(x: Value) -> Value:
    if x.dtype == float64:
        return platform("erf", x)
    size = abs(x)
    small = fma(size, polynomial(x * x, _ERF), size)
    large = 1 - _exp_moderate(polynomial(minimum(4, size) - 1, _LOG_ERFC))
    return copysign(where(size < 1, small, large), x)


def atan2(y: Value, x: Value) -> Value:
    if x.dtype == float64:
        return platform("atan2", y, x)
    rise, run = abs(y), abs(x)
    steep, left = rise > run, _bits(x) < 0
    low, high = where(steep, run, rise), where(steep, rise, run)
    slope = where(low == high, minimum(low * 2.0**100 * 2.0**100, 1), low / high)  # 0 for 0/0, and 1 for ∞/∞
    square = slope * slope
    angle = fma(slope * square, polynomial(square, _ATAN), slope)
    quarters = where(steep, 1, where(left, 2, x.like(0)))
    head, rest = _split(math.pi / 2)
    return copysign(fma(quarters, head, fma(quarters, rest, where(steep ^ left, -angle, angle))), y)


def _log2_extended(x: Value) -> tuple[Value, Value]:
    """log2 of a positive finite float32 as the sum of two, good to about 29 bits."""
    m, e = _decompose(x)
    # log(m) = 2·atanh(s) with s = (m - 1) / (m + 1)
    above, below = m - 1, m + 1
    inverse = 1 / below
    s = above * inverse
    s_rest = fma(-s, m - (below - 1), fma(-s, below, above)) * inverse
    square = s * s
    tail = fma(s * square, polynomial(square, _ATANH[float32]), fma(square, s_rest, s_rest))
    factor, factor_rest = _split(2 / math.log(2))
    head = s * factor
    total = e + head
    rest = fma(tail, factor, fma(s, factor_rest, fma(s, factor, -head)) + (head - (total - e)))
    rounded = total + rest
    return rounded, rest - (rounded - total)


def positive_power(a: Value, b: Value) -> Value:
    """aᵇ for a positive finite a and a finite b."""
    if a.dtype == float64:
        return platform("pow", a, b)
    head, rest = _log2_extended(a)
    product = b * head
    # Where the product is clamped its rounding error is large too, and must not undo the clamp.
    error = clamp(fma(b, rest, fma(b, head, -product)), -0.01, 0.01)
    bounded = clamp(product, -160, 130)
    shifted = bounded + _rounder(a)
    r = fma(bounded - (shifted - _rounder(a)), math.log(2), where(bounded == product, error, 0) * math.log(2))
    return _scale(_exp_reduced(r), _bits(shifted) - _bits(a.like(_rounder(a))))


def power(a: Value, b: Value) -> Value:
    """aᵇ by the rules of C99. Exponents 1, 2 and ½ are correctly rounded."""
    if a.dtype == float64:
        return platform("pow", a, b)
    size = abs(a)
    usual = positive_power(size, b)
    finite = (size > 0) & (size < INF) & (abs(b) < INF)

    def special() -> Value:
        limit = where(size == 1, 1, where((size > 1) ^ (b < 0), INF, a.like(0)))
        magnitude = where(finite, where(b == 0.5, sqrt(size), usual), limit)
        whole = trunc(b) == b
        result = where(whole & (trunc(b * 0.5) != b * 0.5), copysign(magnitude, a), magnitude)
        result = where(isnan(a) | isnan(b) | ((a < 0) & (a > -INF) & ~whole), NAN, result)
        return where((a == 1) | (b == 0), 1, where(b == 1, a, where(b == 2, a * a, result)))

    return rarely(~finite | (a < 0) | (b == 1) | (b == 2) | (b == 0.5), special, usual)


def fmod(a: Value, b: Value) -> Value:
    """The exact remainder with the sign of a."""
    info = np.finfo(a.dtype)
    divisor = abs(b)
    fraction_bits = (1 << info.nmant) - 1
    normal = where(divisor < 1, divisor * 2.0**64, divisor)
    mantissa = ((_bits(normal) & fraction_bits) | _bits(a.like(1))).view(a.dtype)

    def reduce(rest: Value) -> Value:
        # A multiple of the divisor, large enough for the quotient to be a small whole number.
        multiple = maximum(mantissa * (_bits(rest) & ~fraction_bits).view(a.dtype) * 2.0 ** (3 - info.nmant), divisor)
        left = fma(-trunc(rest / multiple), multiple, rest)
        return where(left < 0, left + multiple, left)

    defined = (abs(a) < INF) & (divisor > 0)
    return copysign(repeat(lambda rest: rest >= divisor, reduce, where(defined, abs(a), NAN)), a)
