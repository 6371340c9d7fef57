"""What local response normalization does to one element, given the sum over its window."""

import math
from typing import Any, NamedTuple

import numpy as np

from xkern.core.dtypes import float32, int32, int64, uint32
from xkern.formulas.elementary import exp, log, polynomial, power
from xkern.formulas.value import Value, fma, rarely, sqrt

# Minimax fits, lowest power first.
_THREE_QUARTERS = (1, -0.7499976, 0.65611184, -0.5988593, 0.5390462, -0.4139005, 0.18495263)  # (1 + e)^-¾, e < 0.345
# log2(1 + f) / f for √½ ≤ 1 + f ≤ √2
_LOG2 = (1.4426949, -0.72134715, 0.48092043, -0.36071908, 0.28769484, -0.23856969, 0.21715672, -0.20995982, 0.12550703)
_EXP2 = (1, 0.6931472, 0.24022648, 0.055503596, 0.009618506, 0.0013391025, 0.00015326792)  # 2ʳ for |r| ≤ ½
_ONE, _SMALLEST_NORMAL = 0x3F800000, 0x00800000


class Numbers(NamedTuple):
    """A call's parameters: floats in a plan, and `Value`s in a kernel."""

    k: Any
    scale: Any  # alpha / M
    exponent: Any  # -beta
    slope: Any  # -2·alpha·beta / M
    low: Any  # between these, ω and its power are normal numbers
    high: Any


def _three_quarters(omega: Value) -> Value:
    def by_roots() -> Value:
        root = sqrt(omega)
        return 1 / (root * sqrt(root))

    if omega.dtype != float32:
        return by_roots()
    # A float's bits are roughly its logarithm, which gives ω^-¼ within 8%. The polynomial corrects its cube.
    bits = omega.view(uint32)
    guess = (_ONE + _ONE // 4 - (bits >> 2)).view(float32)
    square = guess * guess
    usual = square * guess * polynomial(fma(omega * square, square, -1), _THREE_QUARTERS)
    return rarely((bits + _SMALLEST_NORMAL).view(int32) < 2 * _SMALLEST_NORMAL, by_roots, usual)


def _any_power(omega: Value, numbers: Numbers) -> Value:
    """With ω = m·2ᵉ, the large product e·beta is never rounded, so the error does not grow with ω."""
    integer, fraction_bits = int32 if omega.dtype == float32 else int64, np.finfo(omega.dtype).nmant
    bits = omega.view(integer)
    twos = (bits - omega.like(math.sqrt(0.5)).view(integer)) >> fraction_bits
    m, e = (bits - (twos << fraction_bits)).view(omega.dtype), twos.astype(int32).astype(omega.dtype)
    log2_m = (m - 1) * polynomial(m - 1, _LOG2) if omega.dtype == float32 else log(m) * (1 / math.log(2))
    rounder = 1.5 * 2.0**fraction_bits  # added to a small float, it leaves the nearest integer in the low bits
    shifted = fma(numbers.exponent, e + log2_m, rounder)
    rest = fma(numbers.exponent, log2_m, fma(numbers.exponent, e, rounder - shifted))
    unscaled = polynomial(rest, _EXP2) if omega.dtype == float32 else exp(rest * math.log(2))
    usual = (unscaled.view(integer) + (shifted.view(integer) << fraction_bits)).view(omega.dtype)
    return rarely(~((omega >= numbers.low) & (omega <= numbers.high)), lambda: power(omega, numbers.exponent), usual)


def _decay(omega: Value, numbers: Numbers, three_quarters: bool) -> Value:
    return _three_quarters(omega) if three_quarters else _any_power(omega, numbers)


def normalised(x: Value, squares: Value, numbers: Numbers, three_quarters: bool) -> Value:
    """x·ω^-beta."""
    return x * _decay(fma(squares, numbers.scale, numbers.k), numbers, three_quarters)


def gradient_terms(x: Value, g: Value, squares: Value, numbers: Numbers, three_quarters: bool) -> tuple[Value, Value]:
    """u = g·ω^-beta, which the element keeps, and u·x/ω, which it shares with its window."""
    omega = fma(squares, numbers.scale, numbers.k)
    own = g * _decay(omega, numbers, three_quarters)
    return own, own * (x * (1 / omega))


def gradient(x: Value, own: Value, shared: Value, numbers: Numbers) -> Value:
    """`shared` is the sum over the mirrored window."""
    return fma(x * numbers.slope, shared, own)
