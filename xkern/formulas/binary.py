"""The table of binary modes. Integers are computed in their own type, and floats in float32 or float64."""

import functools
import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from xkern.core.dtypes import DType, arithmetic, float64, is_float, signed, unsigned
from xkern.formulas import elementary
from xkern.formulas.convert import convert, stored, widen
from xkern.formulas.graph import Graph, record
from xkern.formulas.value import Value, clamp, floor, fma, isnan, maximum, minimum, platform, quotient, where

Formula = Callable[[Value, Value], Value]

# The upper tail of the normal distribution is e^(-x²/2)·t·P(t), with t = 1 / (1 + x/4), for 0 ≤ x ≤ 15.
_NORMAL_TAIL = (
    0.09978865, 0.098662846, 0.102731355, 0.036811672, 0.19280505, -0.19301872, 0.28510606, -0.14753582, 0.024648864,
)  # fmt: skip


class Mode(NamedTuple):
    on_integers: Formula | None
    on_floats: Formula | None


def largest(a: Value, b: Value) -> Value:
    """The larger, or NaN if either is."""
    return where(isnan(a), a, maximum(a, b))


def smallest(a: Value, b: Value) -> Value:
    """The smaller, or NaN if either is."""
    return where(isnan(a), a, minimum(a, b))


def _flag(condition: Value, like: Value) -> Value:
    return where(condition, 1, like.like(0))


def _add_relu(a: Value, b: Value) -> Value:
    total = a + b
    return where(total <= 0, 0, total)


def _divmod(a: Value, b: Value) -> tuple[Value, Value]:
    """NumPy's integer floor division and remainder."""
    if a.dtype.kind == "u":
        whole = quotient(a, maximum(b, 1))
        return where(b == 0, 0, whole), where(b == 0, 0, a - whole * b)
    # Division by 0 traps, as does MIN by -1. For both, the quotient is a·b and the remainder 0.
    trivial = (b == 0) | (b == -1)
    divisor = where(trivial, 1, b)
    whole = quotient(a, divisor)
    rest = a - whole * divisor
    overshot = (rest != 0) & ((rest ^ b) < 0)
    return where(trivial, -a & b, whole - _flag(overshot, a)), rest + where(overshot, b, 0)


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


def _log_sum_exp(a: Value, b: Value) -> Value:
    gap = where(a == b, 0, a - b)  # equal infinities have no difference
    return maximum(a, b) + elementary.log1p_unit(elementary.exp_nonpositive(-abs(gap)))


def _add_h_swish(a: Value, b: Value) -> Value:
    z = maximum(-3, a + b)
    return z * minimum(1, (z + 3) * (1 / 6))


def _fast_tanh_grad(a: Value, b: Value) -> Value:
    root = 1 - 12 / fma(a, a, 3)
    return b * (root * root) / 9


def _h_swish_grad(a: Value, b: Value) -> Value:
    return where(a < -3, 0, where(a > 3, b, b * (fma(a, 2, 3) * (1 / 6))))


def _silu_grad(a: Value, b: Value) -> Value:
    sigmoid, complement = elementary.sigmoid_pair(a)
    return b * fma(sigmoid, fma(clamp(a, -1000, 1000), complement, 1), 0)  # adding 0 makes the limit +0


def _gelu_grad(a: Value, b: Value) -> Value:
    """The slope at -|a| is computed, where nothing cancels; the slopes at ±a add up to 1."""
    size = minimum(40 if a.dtype == float64 else 15, abs(a))
    bell = elementary.exp_nonpositive(size * size * -0.5)
    density = -1 / math.sqrt(2 * math.pi)
    if a.dtype == float64:
        slope = fma(size * density, bell, 0.5 * platform("erfc", size * math.sqrt(0.5)))
    else:
        t = 1 / fma(size, 0.25, 1)
        slope = fma(bell, fma(t, elementary.polynomial(t, _NORMAL_TAIL), size * density), 0)
    return b * where(a > 0, 1 - slope, where(a == 0, 0.5, slope))


def _both(formula: Formula) -> Mode:
    return Mode(formula, formula)


MODES: dict[str, Mode] = {
    "add": _both(lambda a, b: a + b),
    "sub": _both(lambda a, b: a - b),
    "mul": _both(lambda a, b: a * b),
    "max": Mode(maximum, largest),
    "min": Mode(minimum, smallest),
    "lt": _both(lambda a, b: _flag(a < b, a)),
    "leq": _both(lambda a, b: _flag(a <= b, a)),
    "eq": _both(lambda a, b: _flag(a == b, a)),
    "floor_div": Mode(lambda a, b: _divmod(a, b)[0], lambda a, b: floor(a / b)),
    "mod": Mode(lambda a, b: _divmod(a, b)[1], elementary.fmod),
    "abs_grad": _both(lambda a, b: where(a > 0, b, -b)),
    "switch_gt0": _both(lambda a, b: where(a > 0, b, 0)),
    "sigmoid_grad": _both(lambda a, b: a * (1 - a) * b),
    "tanh_grad": Mode(lambda a, b: (1 - a * a) * b, lambda a, b: fma(-a, a, 1) * b),
    "fuse_add_relu": _both(_add_relu),
    "shl": Mode(lambda a, b: _shift(a, b, left=True), None),
    "shr": Mode(lambda a, b: _shift(a, b, left=False), None),
    "rmulh": Mode(_rmulh, None),
    "true_div": Mode(None, lambda a, b: a / b),
    "pow": Mode(None, elementary.power),
    "atan2": Mode(None, elementary.atan2),
    "log_sum_exp": Mode(None, _log_sum_exp),
    "fuse_add_sigmoid": Mode(None, lambda a, b: elementary.sigmoid(a + b)),
    "fuse_add_tanh": Mode(None, lambda a, b: elementary.tanh(a + b)),
    "fuse_add_h_swish": Mode(None, _add_h_swish),
    "fast_tanh_grad": Mode(None, _fast_tanh_grad),
    "h_swish_grad": Mode(None, _h_swish_grad),
    "silu_grad": Mode(None, _silu_grad),
    "gelu_grad": Mode(None, _gelu_grad),
}


@functools.cache
def graph(mode: str, a_type: DType, b_type: DType, dtype: DType) -> Graph:
    """From the stored form of operands of these types, to one result of type `dtype`."""
    formula = MODES[mode].on_floats if is_float(dtype) else MODES[mode].on_integers
    working = arithmetic(dtype) if is_float(dtype) else dtype

    def evaluate(a: Value, b: Value) -> Value:
        assert formula is not None
        return convert(formula(widen(a, a_type, working), widen(b, b_type, working)), dtype)

    return record(evaluate, stored(a_type), stored(b_type))
