"""Pillow's arithmetic for resizing. Each step rounds where Pillow's does, since the pixels must be the same."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from xkern.core.dtypes import DType, float32, int32, int64
from xkern.formulas.convert import convert
from xkern.formulas.taps import Rule, Stretch, Taps, below, pick, real
from xkern.formulas.trigonometry import cos, sin
from xkern.formulas.value import Value, fma, maximum, minimum, where

WEIGHT_BITS = 22  # after the point. No weight reaches 2, so one fits in 24 bits and a sum of bytes in 32
HALF = 1 << WEIGHT_BITS - 1  # with which a sum starts, so that shifting it rounds
_HAMMING = float(np.float32(0.54)), float(np.float32(0.46))


def _box(x: Value) -> Value:
    return where((x > -0.5) & (x <= 0.5), 1, x.like(0))


def _triangle(x: Value) -> Value:
    return maximum(1 - abs(x), 0)


def _sinc(x: Value) -> Value:
    return where(x == 0, 1, sin(x * math.pi) / (x * math.pi))


def _hamming(x: Value) -> Value:
    windowed = _sinc(x) * (_HAMMING[0] + _HAMMING[1] * cos(x * math.pi))
    return where(x == 0, 1, where(abs(x) < 1, windowed, 0))


def _cubic(x: Value) -> Value:
    x = abs(x)
    near, far = (1.5 * x - 2.5) * x * x + 1, (((x - 5) * x + 8) * x - 4) * -0.5
    return where(x < 1, near, where(x < 2, far, 0))


def _lanczos(x: Value) -> Value:
    return where((x >= -3) & (x < 3), _sinc(x) * _sinc(x / 3), 0)


class Kernel(NamedTuple):
    radius: float  # before shrinking widens it
    height: Callable[[Value], Value]


# In the order of Pillow's constants. "nearest" weighs nothing, and reaches as far as a box.
KERNELS = {
    "nearest": Kernel(0.5, _box),
    "lanczos": Kernel(3, _lanczos),
    "bilinear": Kernel(1, _triangle),
    "bicubic": Kernel(2, _cubic),
    "box": Kernel(0.5, _box),
    "hamming": Kernel(1, _hamming),
}


def filtered(output: Value, axis: Stretch, name: str) -> Taps:
    """The axis's numbers are where its box starts, and the source samples for each output."""
    (low, scale, *_), (radius, height) = axis.numbers, KERNELS[name]
    widening, centre = maximum(scale, 1), low + (real(output) + 0.5) * scale
    first, end = (centre - widening * radius + 0.5).astype(int64), (centre + widening * radius + 0.5).astype(int64)
    return Taps(first, end, lambda i: height((real(i) - centre + 0.5) * (1 / widening))).within(axis.source)


def _picked(output: Value, axis: Stretch) -> Taps:
    index = below(axis.numbers[1] * (real(output) + 0.5) + axis.numbers[0])
    return pick(index)._replace(is_outside=index >= axis.source)


def wide_rule(name: str, is_wide: bool) -> Rule:
    """Returns the rule for samples of more than 8 bits, whose weights stay floats. Sums are float64 if it `is_wide`."""
    if name == "nearest":
        return Rule(_picked, picks=True)
    return Rule(filtered, (name,), normalises=True, averages=True, wide=is_wide)


def fixed_point(weight: Value, total: Value) -> Value:
    """Returns a weight's share of its output's `total`, as an integer. Halves round away from 0."""
    share = weight / where(total == 0, 1, total)
    return (share * 2.0**WEIGHT_BITS + where(share < 0, -0.5, share.like(0.5))).astype(int32)


def premultiplied(colour: Value, alpha: Value) -> Value:
    """Returns colour·alpha / 255, rounded, for integers of at least 16 bits."""
    product = colour * alpha + 128
    return (product + (product >> 8)) >> 8


def straight(colour: Value, alpha: Value) -> Value:
    """Returns 255·colour / alpha, rounded down, for int32s. The added half keeps the float off any whole number."""
    share = 1 / where(alpha == 0, 255, alpha).astype(float32)
    return minimum(((colour * 255).astype(float32) + 0.5) * share, 255).astype(int32)


class Normalisation(NamedTuple):
    """One channel's numbers. The scale is the sum of two, so that a byte's product with it is rounded only once."""

    scale: Value
    scale_rest: Value
    mean: Value
    std: Value
    fill: Value


def normalised(sample: Value, numbers: Normalisation, dtype: DType) -> Value:
    """The steps round as those of torchvision and of transformers do."""
    scaled = fma(sample, numbers.scale, sample * numbers.scale_rest)
    return convert((scaled - numbers.mean) / numbers.std, dtype)
