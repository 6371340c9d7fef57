"""Activation functions and their slopes, written so that nothing cancels and an infinite argument gives the limit."""

import math

from xkern.core.dtypes import float32, float64
from xkern.formulas.elementary import exp_nonpositive, log1p_unit, polynomial, sigmoid_pair
from xkern.formulas.value import Value, clamp, fma, maximum, minimum, where

# The upper tail of the normal distribution is e^(-x²/2)·t·P(t - ½), with t = 1 / (1 + x/4), for x from 0 to its end.
_TAIL_END = {float32: 15, float64: 40}
_TAIL = {
    float32: (
        0.18882129, 0.30394828, 0.3871367, 0.3730466, 0.24162474, 0.06020322, -0.056335565, -0.050140213, 0.012095777,
        0.016071474,
    ),
    float64: (
        0.18882128260393788, 0.30394832098594604, 0.38713740074221453, 0.3730437159193149, 0.24158629956375077,
        0.06032151173375505, -0.05567507787860662, -0.05218619063903189, 0.008534036003789689, 0.029580151568722002,
        -0.0004885142970344851, -0.017994076503426878, 0.000733866126572591, 0.012124479818699792,
        -0.002579208944882892, -0.008368295946575111, 0.004452859819368448, 0.005076652274113993,
        -0.005594802653326612, -0.0017381578938803683, 0.005134805223196896, -0.0010054246152799006,
        -0.002633365380078414, 0.0015157532914562785,
    ),
}  # fmt: skip
# A shorter P, in powers of t itself, which is enough beside the slope's larger term.
_ROUGH_TAIL = (
    0.09978865, 0.098662846, 0.102731355, 0.036811672, 0.19280505, -0.19301872, 0.28510606, -0.14753582, 0.024648864,
)  # fmt: skip
_SATURATED = 1000  # beyond this, the logistic function is 0 or 1 in any type


def log_sum_exp(a: Value, b: Value) -> Value:
    gap = where(a == b, 0, a - b)  # equal infinities have no difference
    return maximum(a, b) + log1p_unit(exp_nonpositive(-abs(gap)))


def softplus(x: Value) -> Value:
    return maximum(0, x) + log1p_unit(exp_nonpositive(-abs(x)))


def h_swish(x: Value) -> Value:
    z = maximum(-3, x)
    return z * minimum(1, (z + 3) * (1 / 6))


def silu(x: Value) -> Value:
    falling = -abs(x)
    return where(x < 0, exp_nonpositive(falling, maximum(-_SATURATED, x)), x) / (1 + exp_nonpositive(falling))


def silu_slope(x: Value) -> Value:
    sigmoid, complement = sigmoid_pair(x)
    return fma(sigmoid, fma(clamp(x, -_SATURATED, _SATURATED), complement, 1), 0)  # adding 0 makes the limit +0


def gelu(x: Value) -> Value:
    size = minimum(_TAIL_END[x.dtype], abs(x))
    square, t = size * size, 1 / fma(size, 0.25, 1)
    factor = size * t * polynomial(t - 0.5, _TAIL[x.dtype])
    factor = fma(factor * -0.5, fma(size, size, -square), factor)  # exp would magnify the square's rounding
    return maximum(-0.0, x) - exp_nonpositive(square * -0.5, factor)


def gelu_slope(x: Value) -> Value:
    """The slope at -|x| is computed, where nothing cancels; the slopes at ±x add up to 1."""
    size = minimum(_TAIL_END[x.dtype], abs(x))
    bell = exp_nonpositive(size * size * -0.5)
    t = 1 / fma(size, 0.25, 1)
    tail = polynomial(t, _ROUGH_TAIL) if x.dtype == float32 else polynomial(t - 0.5, _TAIL[float64])
    slope = fma(bell, fma(t, tail, size * (-1 / math.sqrt(2 * math.pi))), 0)
    return where(x > 0, 1 - slope, where(x == 0, 0.5, slope))
