"""What local response normalization does to one element, given the sum over its window."""

import math
from typing import Any, NamedTuple

import numpy as np

from xkern.core.dtypes import float32, int32, signed, unsigned
from xkern.formulas.elementary import exp, log, polynomial, power
from xkern.formulas.value import Value, fma, rarely, sqrt

# Minimax fits, lowest power first.
_THREE_QUARTERS = (1, -0.7499976, 0.65611184, -0.5988593, 0.5390462, -0.4139005, 0.18495263)  # (1 + e)^-¾, e < 0.345
# log2(1 + f) / f for √½ ≤ 1 + f ≤ √2
_LOG2 = (1.4426949, -0.72134715, 0.48092043, -0.36071908, 0.28769484, -0.23856969, 0.21715672, -0.20995982, 0.12550703)
_EXP2 = (1, 0.6931472, 0.24022648, 0.055503596, 0.009618506, 0.0013391025, 0.00015326792)  # 2ʳ for |r| ≤ ½
_ONE = 0x3F800000


class Numbers(NamedTuple):
    """A call's parameters: floats in a plan, and `Value`s in a kernel."""

    k: Any
    scale: Any  # alpha / M
    exponent: Any  # -beta
    slope: Any  # -2·alpha·beta / M
    low: Any  # bounds within which ω and its power are normal numbers
    high: Any

    @property
    def is_three_quarters(self) -> bool:
        return bool(self.exponent == -0.75)


def _bits(x: Value) -> Value:
    return x.view(unsigned(x.dtype.itemsize))


def _by_roots(omega: Value) -> Value:
    root = sqrt(omega)
    return 1 / (root * sqrt(root))


def _three_quarters(omega: Value) -> Value:
    """A float's bits are roughly its logarithm, which gives ω^-¼ within 8%. A polynomial corrects the cube of that."""
    guess = (_ONE + _ONE // 4 - (_bits(omega) >> 2)).view(float32)
    square = guess * guess
    return square * guess * polynomial(fma(omega * square, square, -1), _THREE_QUARTERS)


def _any_power(omega: Value, exponent: Value) -> Value:
    """With ω = m·2ᵉ, the large product e·exponent is never rounded, so the error does not grow with ω."""
    integer, fraction_bits = signed(omega.dtype.itemsize), np.finfo(omega.dtype).nmant
    bits = omega.view(integer)
    twos = (bits - omega.like(math.sqrt(0.5)).view(integer)) >> fraction_bits
    m, e = (bits - (twos << fraction_bits)).view(omega.dtype), twos.astype(int32).astype(omega.dtype)
    log2_m = (m - 1) * polynomial(m - 1, _LOG2) if omega.dtype == float32 else log(m) * (1 / math.log(2))
    rounder = 1.5 * 2.0**fraction_bits  # added to a small float, it leaves the nearest integer in the low bits
    shifted = fma(exponent, e + log2_m, rounder)
    rest = fma(exponent, log2_m, fma(exponent, e, rounder - shifted))
    unscaled = polynomial(rest, _EXP2) if omega.dtype == float32 else exp(rest * math.log(2))
    return (unscaled.view(integer) + (shifted.view(integer) << fraction_bits)).view(omega.dtype)


def energy(squares: Value, numbers: Numbers) -> Value:
    """ω, from the window's sum of squares."""
    return fma(squares, numbers.scale, numbers.k)


def excess(omega: Value, numbers: Numbers) -> Value:
    """An unsigned number that is at most that of `numbers.high` where ω is within the bounds."""
    return _bits(omega) - _bits(numbers.low)


def ordinary_decay(omega: Value, numbers: Numbers, three_quarters: bool) -> Value:
    """ω^-beta for ω within the bounds."""
    if three_quarters:
        return _three_quarters(omega) if omega.dtype == float32 else _by_roots(omega)
    return _any_power(omega, numbers.exponent)


def decay(omega: Value, numbers: Numbers, three_quarters: bool) -> Value:
    """ω^-beta for any ω."""
    return rarely(
        excess(omega, numbers) > excess(numbers.high, numbers),
        lambda: _by_roots(omega) if three_quarters else power(omega, numbers.exponent),
        ordinary_decay(omega, numbers, three_quarters),
    )


def shared_term(x: Value, own: Value, omega: Value) -> Value:
    """What an element adds to the gradients of its window. `own` is g·ω^-beta."""
    return own * (x * (1 / omega))


def gradient(x: Value, own: Value, shared: Value, numbers: Numbers) -> Value:
    """`shared` is the sum over the mirrored window. Adding zero hides whether zeros stood in for missing terms."""
    return fma(x * numbers.slope, shared + 0, own)
