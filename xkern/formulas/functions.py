"""The functions of which expressions are made, and what each computes on integers and on floats."""

import operator
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from xkern.core.dtypes import is_float, signed, unsigned
from xkern.formulas import activations, elementary, trigonometry
from xkern.formulas.elementary import INF, copysign, fmod
from xkern.formulas.graph import inline_or_call
from xkern.formulas.value import (
    Value,
    floor,
    fma,
    largest,
    maximum,
    minimum,
    quotient,
    rarely,
    rint,
    smallest,
    sqrt,
    where,
)

_MOST_MULTIPLIED = 4  # up to this power, multiplying is more accurate than the general function
_USUAL_EXPONENT_BITS = 6


class Function(NamedTuple):
    """Its operands and its result have one type."""

    on_integers: Callable[..., Value] | None
    on_floats: Callable[..., Value] | None


def _flag(condition: Value, like: Value) -> Value:
    return where(condition, 1, like.like(0))


def _truncating_divmod(a: Value, b: Value) -> tuple[Value, Value]:
    """C's integer division and remainder, with NumPy's values where those would trap."""
    if a.dtype.kind == "u":
        whole = quotient(a, maximum(b, 1))
        return where(b == 0, 0, whole), where(b == 0, 0, a - whole * b)
    # Division by 0 traps, as does MIN by -1. For both, the quotient is a·b and the remainder 0.
    trivial = (b == 0) | (b == -1)
    divisor = where(trivial, 1, b)
    whole = quotient(a, divisor)
    return where(trivial, -a & b, whole), a - whole * divisor


def _integer_divmod(a: Value, b: Value) -> tuple[Value, Value]:
    whole, rest = _truncating_divmod(a, b)
    if a.dtype.kind == "u":
        return whole, rest
    overshot = (rest != 0) & ((rest ^ b) < 0)
    return whole - _flag(overshot, a), rest + where(overshot, b, 0)


def _float_divmod(a: Value, b: Value) -> tuple[Value, Value]:
    """Python's. The quotient comes from the exact remainder, so that 1 // 0.1 is 9."""
    rest = fmod(a, b)
    overshot = (rest != 0) & ((rest < 0) ^ (b < 0))
    nearly = (a - rest) / b - _flag(overshot, a)
    whole = floor(nearly) + _flag(nearly - floor(nearly) > 0.5, a)
    whole = where(b == 0, a / b, where(nearly == 0, copysign(a.like(0), a / b), whole))
    return whole, where(overshot, rest + b, copysign(rest, b))


def _shift(a: Value, b: Value, left: bool) -> Value:
    top = 8 * a.dtype.itemsize - 1
    distance = b.view(unsigned(b.dtype.itemsize))
    bounded = minimum(distance, top).view(a.dtype)
    if not left and a.dtype.kind == "i":
        return a >> bounded
    return where(distance > top, 0, a << bounded if left else a >> bounded)


def _rmulh(a: Value, b: Value) -> Value:
    is_signed = a.dtype.kind == "i"
    wide = (signed if is_signed else unsigned)(2 * a.dtype.itemsize)
    point = 8 * a.dtype.itemsize - is_signed
    result = ((a.astype(wide) * b.astype(wide) + (1 << (point - 1))) >> point).astype(a.dtype)
    # Only MIN × MIN overflows, and nothing else gives MIN.
    limits = np.iinfo(a.dtype)
    return where(result == int(limits.min), int(limits.max), result) if is_signed else result


def whole_power(x: Value, exponent: int) -> Value:
    """By squaring, for an exponent of 0 or more."""
    result = x if exponent else x.like(1)
    for bit in f"{exponent:b}"[1:]:
        result = result * result * x if bit == "1" else result * result
    return result


def _squarings(x: Value, exponent: Value, bits: int) -> Value:
    """x to the power of an unsigned integer's lowest bits."""
    result, square = x.like(1), x
    for bit in range(bits):
        result, square = where(exponent & 1 << bit != 0, result * square, result), square * square
    return result


def power_by_squaring(x: Value, exponent: Value) -> Value:
    """A whole number to the power of an integer. If x is an integer, a negative power is rounded toward 0."""
    size = abs(exponent).view(unsigned(exponent.dtype.itemsize))
    usual, is_large = _squarings(x, size, _USUAL_EXPONENT_BITS), size >> _USUAL_EXPONENT_BITS != 0
    if is_float(x.dtype):
        usual = where(exponent < 0, 1 / usual, usual)
        return rarely(is_large, lambda: elementary.power(x, exponent.astype(x.dtype)), usual)
    result = rarely(is_large, lambda: _squarings(x, size, 8 * size.dtype.itemsize), usual)
    return where((exponent < 0) & (abs(x) != 1), 0, result)


def literal_power(x: Value, exponent: float) -> Value:
    """A float to a power that is known while compiling."""
    if exponent in range(_MOST_MULTIPLIED + 1):
        return whole_power(x, int(exponent))
    if exponent in (-1, -2):
        return whole_power(1 / x, int(-exponent))
    if abs(exponent) == 0.5:
        root = where(x == -INF, INF, sqrt(x) + 0)  # C's pow gives +0 for -0
        return root if exponent > 0 else 1 / root
    return inline_or_call(elementary.power, x, x.like(exponent))


def _both(function: Callable[..., Value]) -> Function:
    return Function(function, function)


def _rounding(function: Callable[[Value], Value]) -> Function:
    return Function(lambda x: x, function)


def _on_floats(function: Callable[..., Value]) -> Function:
    return Function(None, function)


# Expressions also have "where" and the comparisons, whose operands and results differ in type.
FUNCTIONS: dict[str, Function] = {
    "add": _both(operator.add),
    "sub": _both(operator.sub),
    "mul": _both(operator.mul),
    "neg": _both(operator.neg),
    "abs": _both(abs),
    "fma": Function(lambda a, b, c: a * b + c, fma),
    "div": _on_floats(operator.truediv),
    "floor_div": Function(lambda a, b: _integer_divmod(a, b)[0], lambda a, b: _float_divmod(a, b)[0]),
    "mod": Function(lambda a, b: _integer_divmod(a, b)[1], lambda a, b: _float_divmod(a, b)[1]),
    "fmod": Function(lambda a, b: _truncating_divmod(a, b)[1], fmod),
    "pow": Function(power_by_squaring, elementary.power),
    "maximum": _both(largest),
    "minimum": _both(smallest),
    "at_least": _both(lambda x, low: largest(low, x)),
    "at_most": _both(lambda x, high: smallest(high, x)),
    "relu": _both(lambda x: where(x <= 0, 0, x)),
    "sign": _both(lambda x: where(x > 0, 1, where(x < 0, -1, abs(x)))),
    "floor": _rounding(floor),
    "ceil": _rounding(lambda x: -floor(-x)),
    "round": _rounding(rint),
    "detach": _both(lambda x: x),
    "and": Function(operator.and_, None),
    "or": Function(operator.or_, None),
    "xor": Function(operator.xor, None),
    "invert": Function(operator.invert, None),
    "shl": Function(lambda a, b: _shift(a, b, left=True), None),
    "shr": Function(lambda a, b: _shift(a, b, left=False), None),
    "rmulh": Function(_rmulh, None),
    "float": _on_floats(lambda x: x),
    "sqrt": _on_floats(sqrt),
    "rsqrt": _on_floats(lambda x: 1 / sqrt(x)),
    "exp": _on_floats(elementary.exp),
    "exp2": _on_floats(elementary.exp2),
    "expm1": _on_floats(elementary.expm1),
    "log": _on_floats(elementary.log),
    "log1p": _on_floats(elementary.log1p),
    "log2": _on_floats(elementary.log2),
    "log10": _on_floats(elementary.log10),
    "sinh": _on_floats(elementary.sinh),
    "cosh": _on_floats(elementary.cosh),
    "tanh": _on_floats(elementary.tanh),
    "sigmoid": _on_floats(elementary.sigmoid),
    "erf": _on_floats(elementary.erf),
    "hypot": _on_floats(elementary.hypot),
    "sin": _on_floats(trigonometry.sin),
    "cos": _on_floats(trigonometry.cos),
    "tan": _on_floats(trigonometry.tan),
    "asin": _on_floats(trigonometry.asin),
    "acos": _on_floats(trigonometry.acos),
    "atan": _on_floats(trigonometry.atan),
    "atan2": _on_floats(trigonometry.atan2),
    "log_sum_exp": _on_floats(activations.log_sum_exp),
    "softplus": _on_floats(activations.softplus),
    "h_swish": _on_floats(activations.h_swish),
    "silu": _on_floats(activations.silu),
    "silu_slope": _on_floats(activations.silu_slope),
    "gelu": _on_floats(activations.gelu),
    "gelu_slope": _on_floats(activations.gelu_slope),
}
