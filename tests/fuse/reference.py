"""Formulas in float64 NumPy, with forward-mode derivatives and a running bound on what rounding can do to both."""

import math
import types
from typing import NamedTuple

import numpy as np

erf, erfc = (np.vectorize(function, otypes=[float]) for function in (math.erf, math.erfc))


def _sigmoid(x):
    return 1 / (1 + np.exp(-x))


def _cdf(x):
    return erfc(-x / math.sqrt(2)) / 2


def _bell(x):
    return np.exp(-x * x / 2) / math.sqrt(2 * math.pi)


def _nothing(*operands):
    return [0.0] * len(operands)


def _share(wins, ties):
    return wins + 0.5 * ties, 1 - wins - 0.5 * ties


# By name: the function, and its slope along each operand.
FUNCTIONS = {
    "add": (np.add, lambda a, b: (1, 1)),
    "sub": (np.subtract, lambda a, b: (1, -1)),
    "mul": (np.multiply, lambda a, b: (b, a)),
    "div": (np.divide, lambda a, b: (1 / b, -a / b**2)),
    "floor_div": (np.floor_divide, _nothing),
    "mod": (np.mod, lambda a, b: (1, -np.floor_divide(a, b))),
    "fmod": (np.fmod, lambda a, b: (1, -np.trunc(a / b))),
    "pow": (np.power, lambda a, b: (b * a ** (b - 1), a**b * np.log(np.abs(a)))),
    "neg": (np.negative, lambda x: [-1]),
    "abs": (np.abs, lambda x: [np.sign(x)]),
    "minimum": (np.minimum, lambda a, b: _share(a < b, a == b)),
    "maximum": (np.maximum, lambda a, b: _share(a > b, a == b)),
    "clip": (np.clip, lambda x, low, high: ((x >= low) & (x <= high), x < low, x > high)),
    "fma": (lambda a, b, c: a * b + c, lambda a, b, c: (b, a, 1)),
    "sqrt": (np.sqrt, lambda x: [0.5 * x**-0.5]),
    "rsqrt": (lambda x: x**-0.5, lambda x: [-0.5 * x**-1.5]),
    "exp": (np.exp, lambda x: [np.exp(x)]),
    "expm1": (np.expm1, lambda x: [np.exp(x)]),
    "log": (np.log, lambda x: [1 / x]),
    "log1p": (np.log1p, lambda x: [1 / (1 + x)]),
    "tanh": (np.tanh, lambda x: [np.cosh(x) ** -2]),
    "sigmoid": (_sigmoid, lambda x: [_sigmoid(x) * _sigmoid(-x)]),
    "erf": (erf, lambda x: [2 / math.sqrt(math.pi) * np.exp(-x * x)]),
    "sin": (np.sin, lambda x: [np.cos(x)]),
    "cos": (np.cos, lambda x: [-np.sin(x)]),
    "atan2": (np.arctan2, lambda y, x: (x / (x * x + y * y), -y / (x * x + y * y))),
    "tan": (np.tan, lambda x: [np.cos(x) ** -2]),
    "asin": (np.arcsin, lambda x: [(1 - x * x) ** -0.5]),
    "acos": (np.arccos, lambda x: [-((1 - x * x) ** -0.5)]),
    "atan": (np.arctan, lambda x: [1 / (1 + x * x)]),
    "sinh": (np.sinh, lambda x: [np.cosh(x)]),
    "cosh": (np.cosh, lambda x: [np.sinh(x)]),
    "log2": (np.log2, lambda x: [1 / (x * math.log(2))]),
    "log10": (np.log10, lambda x: [1 / (x * math.log(10))]),
    "exp2": (np.exp2, lambda x: [2**x * math.log(2)]),
    "hypot": (np.hypot, lambda a, b: (a / np.hypot(a, b), b / np.hypot(a, b))),
    "floor": (np.floor, _nothing),
    "ceil": (np.ceil, _nothing),
    "round": (np.rint, _nothing),
    "sign": (np.sign, _nothing),
    "relu": (lambda x: np.maximum(x, 0), lambda x: [x > 0]),
    "silu": (lambda x: x * _sigmoid(x), lambda x: [_sigmoid(x) * (1 + x * _sigmoid(-x))]),
    "gelu": (lambda x: x * _cdf(x), lambda x: [_cdf(x) + x * _bell(x)]),
    "softplus": (lambda x: np.logaddexp(x, 0), lambda x: [_sigmoid(x)]),
}


class Dual:
    """A value, and its slopes along all arguments on an extra first axis. `noise` disturbs the result of each step."""

    def __init__(self, value, slopes, noise):
        self.value, self.slopes, self.noise = value, slopes, noise

    def __lt__(self, other):
        return self.value < getattr(other, "value", other)

    def __gt__(self, other):
        return self.value > getattr(other, "value", other)


def _lifted(name):
    def function(*operands):
        noise = next(each.noise for each in operands if isinstance(each, Dual))
        values = [getattr(each, "value", each) for each in operands]
        pairs = zip(FUNCTIONS[name][1](*values), operands, strict=True)
        # Some slopes are differences from 1, and so are only accurate beside 1.
        saturates = name in ("tanh", "sigmoid", "silu", "gelu")
        slopes = sum(
            (noise(slope + saturates * 1.0) - saturates) * x.slopes for slope, x in pairs if isinstance(x, Dual)
        )
        return Dual(noise(FUNCTIONS[name][0](*values)), slopes, noise)

    return function


def _where(condition, a, b):
    return Dual(np.where(condition, a.value, b.value), np.where(condition, a.slopes, b.slopes), a.noise)


MATH = types.SimpleNamespace(**{name: _lifted(name) for name in FUNCTIONS}, where=_where)
for _name, _method in {"div": "truediv", "floor_div": "floordiv"}.items() | {
    (x, x) for x in "add sub mul mod pow".split()
}:
    setattr(Dual, f"__{_method}__", _lifted(_name))
    setattr(Dual, f"__r{_method}__", lambda self, other, name=_name: _lifted(name)(other, self))
Dual.__neg__, Dual.__abs__ = _lifted("neg"), _lifted("abs")


class Expected(NamedTuple):
    values: np.ndarray
    slopes: np.ndarray  # along each argument
    value_errors: np.ndarray
    slope_errors: np.ndarray


def evaluate(formula, arguments, epsilon, rng):
    """For `formula(math, *arguments)`. The errors are the most that disturbing each step by `epsilon` did."""
    arrays = np.broadcast_arrays(*[np.asarray(each).astype(float) for each in arguments])
    seeds = np.multiply.outer(np.eye(len(arrays)), np.ones(arrays[0].shape))

    def run(size):
        def noise(x):
            return x * (1 + size * rng.uniform(-1, 1, arrays[0].shape))

        return formula(MATH, *[Dual(noise(x), seed, noise) for x, seed in zip(arrays, seeds, strict=True)])

    with np.errstate(all="ignore"):
        exact, disturbed = run(0), [run(epsilon) for _ in range(12)]
        value_errors = np.max([np.abs(each.value - exact.value) for each in disturbed], axis=0)
        slope_errors = np.max([np.abs(each.slopes - exact.slopes) for each in disturbed], axis=0)
    return Expected(exact.value, exact.slopes, value_errors, slope_errors)


def sum_to(terms, shape):
    """In the documented order, in the terms' own type."""
    padded = (1,) * (terms.ndim - len(shape)) + tuple(shape)
    groups = []  # of neighbouring axes: their length, and whether they are summed
    for length, wanted in zip(terms.shape, padded, strict=True):
        if length > 1 and groups and groups[-1][1] == (wanted == 1):
            groups[-1][0] *= length
        elif length > 1:
            groups.append([length, wanted == 1])
    sums = terms.reshape([length for length, _ in groups])
    for axis in reversed([i for i, (_, is_summed) in enumerate(groups) if is_summed]):
        sums = np.moveaxis(sums, axis, 0)
        while len(sums) > 1:
            paired = len(sums) // 2 * 2
            sums = np.concatenate([sums[:paired:2] + sums[1:paired:2], sums[paired:]])
        sums = sums[0]
    return np.asarray(sums).reshape(shape)
