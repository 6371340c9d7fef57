"""Resampling as one dense float64 matrix for each axis, built from exact fractions, and the post-ops in NumPy."""

import math
from fractions import Fraction

import numpy as np

HALF = Fraction(1, 2)


def position(o, source, size, coordinates):
    if coordinates == "half_pixel":
        return (o + HALF) * Fraction(source, size) - HALF
    if coordinates == "align_corners":
        return o * Fraction(source - 1, size - 1) if size > 1 else Fraction(0)
    return o * Fraction(source, size)


def cubic(x, a):
    x = abs(x)
    if x <= 1:
        return (a + 2) * x**3 - (a + 3) * x**2 + 1
    return a * (x**3 - 5 * x**2 + 8 * x - 4) if x < 2 else 0


def matrix(source, size, interpolation="linear", coordinates="half_pixel", antialias=False):
    weights = np.zeros((size, source))
    for o, row in enumerate(weights):
        s = position(o, source, size, coordinates)
        if interpolation == "nearest":
            row[math.floor(s if coordinates == "asymmetric" else s + HALF)] = 1
        elif interpolation == "area":
            low, high = Fraction(o * source, size), Fraction((o + 1) * source, size)
            for i in range(math.floor(low), math.ceil(high)):
                row[i] = (min(i + 1, high) - max(i, low)) / (high - low)
        else:
            stretch = max(Fraction(source, size), 1) if antialias else 1
            for i in range(math.floor(s - 2 * stretch), math.ceil(s + 2 * stretch) + 1):
                x = float((i - s) / stretch)
                weight = max(1 - abs(x), 0) if interpolation == "linear" else cubic(x, -0.5 if antialias else -0.75)
                if 0 <= i < source or not antialias:
                    row[min(max(i, 0), source - 1)] += weight
            row /= row.sum()
    return weights


def apply(x, matrices):
    """To the last axes of `x`."""
    x = np.asarray(x).astype(np.float64)
    for axis, weights in enumerate(matrices, x.ndim - len(matrices)):
        x = np.moveaxis(np.tensordot(weights, x, (1, axis)), 0, axis)
    return x


def forward(x, size, **rule):
    return apply(x, [matrix(*pair, **rule) for pair in zip(x.shape[-len(size) :], size, strict=True)])


def backward(grad, src_size, **rule):
    return apply(grad, [matrix(*pair, **rule).T for pair in zip(src_size, grad.shape[-len(src_size) :], strict=True)])


BLOCKS = {"NHWCD4": 4, "nChw8c": 8, "nChw16c": 16}


def pack(x, layout, padding=0):
    """An array whose axes are N, C and the spatial ones, in a layout that has them all."""
    if layout not in BLOCKS:
        return np.ascontiguousarray(np.moveaxis(x, 1, -1) if layout.endswith("C") else x)
    block, (n, c, h, w) = BLOCKS[layout], x.shape
    padded = np.full((n, c + -c % block, h, w), padding).astype(x.dtype)
    padded[:, :c] = x
    order = (0, 3, 1, 4, 2) if layout == "NHWCD4" else (0, 1, 3, 4, 2)
    return np.ascontiguousarray(padded.reshape(n, -1, block, h, w).transpose(order))


def softplus(v):
    return np.logaddexp(0, v)


def sigmoid(v):
    return 1 / (1 + np.exp(-v))


ELTWISE = {
    "relu": lambda v, a, b: np.where(v <= 0, a * v if a else 0, v),
    "elu": lambda v, a, b: np.where(v > 0, v, a * np.expm1(v)),
    "linear": lambda v, a, b: a * v + b,
    "clip": lambda v, a, b: np.clip(v, a, b),
    "clip_v2": lambda v, a, b: np.clip(v, a, b),
    "hardsigmoid": lambda v, a, b: np.clip(a * v + b, 0, 1),
    "hardswish": lambda v, a, b: v * np.clip(a * v + b, 0, 1),
    "pow": lambda v, a, b: a * v**b,
    "abs": lambda v, a, b: np.abs(v),
    "square": lambda v, a, b: v * v,
    "sqrt": lambda v, a, b: np.sqrt(v),
    "logistic": lambda v, a, b: sigmoid(v),
    "swish": lambda v, a, b: v * sigmoid(a * v),
    "soft_relu": lambda v, a, b: softplus(a * v) / a,
    "mish": lambda v, a, b: v * np.tanh(softplus(v)),
    "gelu_erf": lambda v, a, b: v / 2 * (1 + np.vectorize(math.erf)(v / math.sqrt(2))),
    "gelu_tanh": lambda v, a, b: v / 2 * (1 + np.tanh(math.sqrt(2 / math.pi) * (v + 0.044715 * v**3))),
    "round": lambda v, a, b: np.rint(v),
    "exp": lambda v, a, b: np.exp(v),
    "log": lambda v, a, b: np.log(v),
    "tanh": lambda v, a, b: np.tanh(v),
}

BINARY = {
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "div": np.divide,
    "max": np.maximum,
    "min": np.minimum,
    "ge": np.greater_equal,
    "gt": np.greater,
    "le": np.less_equal,
    "lt": np.less,
    "eq": np.equal,
    "ne": np.not_equal,
}
