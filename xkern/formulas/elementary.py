"""Exponentials, logarithms, powers, erf and fmod, built only from correctly rounded operations.

The polynomials, lowest power first, are minimax fits or truncated series.
"""

import math
from collections.abc import Callable, Sequence

import numpy as np

from xkern.core.dtypes import DType, float32, float64, signed
from xkern.formulas.value import Value, clamp, fma, isnan, maximum, minimum, rarely, repeat, sqrt, trunc, where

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
# (atanh(x) / x - 1 - x²/3) / x⁴ in powers of x², for pow in float64
_ATANH_BEYOND_CUBE = (
    0.20000000000001128, 0.14285714285049658, 0.11111111259983383, 0.09090892181729643, 0.07693378745983993,
    0.06628407090061195, 0.0659818015055389,
)  # fmt: skip
# erf(x) / x - 1 in powers of x² for |x| < 1, and log(erfc(x)) in powers of x - 1 from there to where erf rounds to 1
_ERF_END = {float32: 4, float64: 6}
_ERF = {
    float32: (0.12837917, -0.37612626, 0.11283579, -0.026853347, 0.005187162, -0.0007997853, 7.806903e-05),
    float64: (
        0.12837916709551256, -0.3761263890318355, 0.11283791670945251, -0.026866170643275986, 0.005223977607421991,
        -0.0008548325989642167, 0.00012055295319259971, -1.4924744645978657e-05, 1.6447517529421901e-06,
        -1.620917519981379e-07, 1.3722974749917902e-08, -7.801188543781268e-10,
    ),
}  # fmt: skip
_LOG_ERFC = {
    float32: (-1.8496056, -2.6389627, -0.8431724, -0.041262165, 0.009452441, -0.0014806809, 8.992557e-05),
    float64: (
        -1.8496055099332482, -2.6389675142347757, -0.8431072563594132, -0.04156109802506976, 0.01003382517902911,
        -0.001977901215335272, 0.00023731643329447645, 2.6296330144978003e-05, -2.719897796944006e-05,
        9.671383869938677e-06, -2.1319469531994824e-06, 2.0481760488135882e-07, 5.800822094237698e-08,
        -3.338980640732426e-08, 8.518336344846328e-09, -1.319016902797546e-09, 1.1931587951438995e-10,
        -4.864502764098201e-12,
    ),
}  # fmt: skip
# Constants as the sum of two float64s
_LOG2_E, _LOG10_E = (1.4426950408889634, 2.0355273740931033e-17), (0.4342944819032518, 1.098319650216765e-17)
_LOG10_2, _THIRD = (0.3010299956639812, -2.8037281277851704e-18), (1 / 3, 1.850371707708594e-17)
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


def split(constant: tuple[float, float], dtype: DType) -> tuple[float, float]:
    """A sum of two float64s as the nearest float of a type, and the rest."""
    head = float(dtype.type(constant[0]))
    return head, constant[0] - head + constant[1]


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


def _exp2_range(x: Value) -> tuple[float, float]:
    return (-160, 130) if x.dtype == float32 else (-1100, 1030)


def _whole_and_fraction(x: Value) -> tuple[Value, Value]:
    """The integer nearest to a small float, and what is left."""
    shifted = x + _rounder(x)
    return _bits(shifted) - _bits(x.like(_rounder(x))), x - (shifted - _rounder(x))


def exp2(x: Value) -> Value:
    n, fraction = _whole_and_fraction(clamp(x, *_exp2_range(x)))
    return _scale(_exp_reduced(fraction * math.log(2)), n)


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


def _log_tail(f: Value, addend: Value) -> Value:
    """log(1 + f) - f + addend."""
    if f.dtype == float32:
        return fma(f * f, polynomial(f, _LOG1P), addend)
    s = f / (2 + f)
    return fma(s, fma(2 * s * s, polynomial(s * s, _ATANH[float64]), -f), addend)


def _log_reduced(f: Value, e: Value) -> Value:
    """log((1 + f)·2ᵉ)."""
    head, rest = _LN2[f.dtype]
    return fma(e, head, f + _log_tail(f, e * rest))


def _logarithm(x: Value, of_reduced: Callable[[Value, Value], Value]) -> Value:
    """`of_reduced` takes f and e, with x = (1 + f)·2ᵉ."""
    mantissa, exponent = _decompose(x)
    special = where(x == 0, -INF, where(x < 0, NAN, x))
    return where((x > 0) & (x < INF), of_reduced(mantissa - 1, exponent), special)


def log(x: Value) -> Value:
    return _logarithm(x, _log_reduced)


def _log_of_mantissa(f: Value, log_of_e: tuple[float, float], addend: Value) -> Value:
    """The logarithm of 1 + f in another base, plus a small addend."""
    head, rest = split(log_of_e, f.dtype)
    return fma(f, head, fma(_log_tail(f, f * (rest / head)), head, addend))


def log2(x: Value) -> Value:
    return _logarithm(x, lambda f, e: e + _log_of_mantissa(f, _LOG2_E, x.like(-0.0)))


def log10(x: Value) -> Value:
    head, rest = split(_LOG10_2, x.dtype)
    return _logarithm(x, lambda f, e: fma(e, head, _log_of_mantissa(f, _LOG10_E, e * rest)))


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


def _half_sum_of_exponentials(x: Value, sign: int) -> Value:
    """(eˣ + sign·e⁻ˣ) / 2 for x ≥ 0 or NaN. The even and odd parts of one series give both terms without a division."""
    n, r = _reduce(minimum(_exp_range(x)[1] + 1, x))
    square, series = r * r, _EXPM1[x.dtype]
    cosh_rest, sinh_rest = square * polynomial(square, series[::2]), r * square * polynomial(square, series[1::2])
    ratio = _two_to(minimum(n, 32) * -2, x) * sign
    even, odd = 1 + ratio, 1 - ratio
    return _scale(fma(odd, r, even) + fma(even, cosh_rest, odd * sinh_rest), n - 1)


def sinh(x: Value) -> Value:
    return copysign(_half_sum_of_exponentials(abs(x), -1), x)


def cosh(x: Value) -> Value:
    return _half_sum_of_exponentials(abs(x), 1)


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
    size = abs(x)
    small = fma(size, polynomial(x * x, _ERF[x.dtype]), size)
    large = 1 - _exp_moderate(polynomial(minimum(_ERF_END[x.dtype], size) - 1, _LOG_ERFC[x.dtype]))
    return copysign(where(size < 1, small, large), x)


def hypot(a: Value, b: Value) -> Value:
    """√(a² + b²). Operands whose squares would leave the normal range are scaled by a power of 2."""
    high, low = maximum(abs(a), abs(b)), minimum(abs(b), abs(a))  # in these orders, a NaN reaches one of them
    limit = 2.0 ** (np.finfo(a.dtype).maxexp * 3 // 8)
    is_large, is_small = high > limit, high < 1 / limit
    scale, back = (where(is_large, x, where(is_small, 1 / x, a.like(1))) for x in (limit**-2, limit**2))
    root = sqrt(fma(high * scale, high * scale, (low * scale) * (low * scale))) * back
    return where((high == INF) | (low == INF), INF, root)


def _atanh_extended(s: Value, s_rest: Value) -> tuple[Value, Value]:
    """atanh(s + s_rest) as the sum of two floats, for |s| < 0.172."""
    square = s * s
    cube = s * square
    if s.dtype == float32:
        return s, fma(cube, polynomial(square, _ATANH[float32]), fma(square, s_rest, s_rest))
    # A power of up to 2¹⁰²⁴ magnifies the rounding of s³/3 too, so that term gets twice the digits.
    cube_rest = fma(s, fma(s, s, -square), fma(s, square, -cube))
    third, third_rest = _THIRD
    beyond = fma(square, polynomial(square, _ATANH_BEYOND_CUBE), third_rest)
    head = fma(cube, third, s)
    roundings = fma(fma(square, square, square), s_rest, s_rest) + fma(cube_rest, third, fma(cube, third, s - head))
    return head, fma(cube, beyond, roundings)


def _log2_extended(x: Value) -> tuple[Value, Value]:
    """log2 of a positive finite x as the sum of two floats, good to about 29 bits in float32 and 63 in float64."""
    m, e = _decompose(x)
    # log(m) = 2·atanh(s) with s = (m - 1) / (m + 1)
    above, below = m - 1, m + 1
    inverse = 1 / below
    s = above * inverse
    half, tail = _atanh_extended(s, fma(-s, m - (below - 1), fma(-s, below, above)) * inverse)
    factor, factor_rest = (2 * each for each in split(_LOG2_E, x.dtype))
    head = half * factor
    total = e + head
    rest = fma(tail, factor, fma(half, factor_rest, fma(half, factor, -head)) + (head - (total - e)))
    rounded = total + rest
    return rounded, rest - (rounded - total)


def power(a: Value, b: Value) -> Value:
    """aᵇ by the rules of C99. Exponents 1, 2 and ½ are correctly rounded."""
    info, size = np.finfo(a.dtype), abs(a)
    head, rest = _log2_extended(size)
    product = b * head
    n, fraction = _whole_and_fraction(product)
    unscaled = _exp_reduced(fma(fraction, math.log(2), fma(b, rest, fma(b, head, -product)) * math.log(2)))

    def special() -> Value:
        is_within = (size > 0) & (size < INF) & (abs(product) < -_exp2_range(a)[0])
        limit = where(size == 1, 1, where((size > 1) ^ (b < 0), INF, a.like(0)))
        magnitude = where(is_within, where(b == 0.5, sqrt(size), _scale(unscaled, n)), limit)
        whole = trunc(b) == b
        result = where(whole & (trunc(b * 0.5) != b * 0.5), copysign(magnitude, a), magnitude)
        result = where(isnan(a) | isnan(b) | ((a < 0) & (a > -INF) & ~whole), NAN, result)
        return where((a == 1) | (b == 0), 1, where(b == 1, a, where(b == 2, a * a, result)))

    is_usual = (a > 0) & (a < INF) & (abs(product) < -info.minexp - 1) & (b != 1) & (b != 2) & (b != 0.5)
    return rarely(~is_usual, special, (_bits(unscaled) + (n << info.nmant)).view(a.dtype))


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
