"""Each mode as its definition reads: floats in float64, and integers as Python's unbounded ones."""

import math

import numpy as np

erf, erfc = (np.vectorize(function, otypes=[float]) for function in (math.erf, math.erfc))


def _sigmoid(x):
    return 1 / (1 + np.exp(-x))


def _with_limits(a, b, slope):
    return b * np.where(a == np.inf, 1, np.where(a == -np.inf, 0, slope))


def _gelu_slope(a):
    return erfc(-a / math.sqrt(2)) / 2 + a * np.exp(-a * a / 2) / math.sqrt(2 * math.pi)


FLOATS = {
    "add": lambda a, b: a + b,
    "sub": lambda a, b: a - b,
    "mul": lambda a, b: a * b,
    "max": lambda a, b: np.where(a == b, b, np.maximum(a, b)),
    "min": lambda a, b: np.where(a == b, b, np.minimum(a, b)),
    "lt": lambda a, b: 1.0 * (a < b),
    "leq": lambda a, b: 1.0 * (a <= b),
    "eq": lambda a, b: 1.0 * (a == b),
    "floor_div": lambda a, b, working=np.float32: np.floor((a / b).astype(working)),
    "mod": np.fmod,
    "abs_grad": lambda a, b: np.where(a > 0, b, -b),
    "switch_gt0": lambda a, b: np.where(a > 0, b, 0),
    "sigmoid_grad": lambda a, b: a * (1 - a) * b,
    "tanh_grad": lambda a, b: (1 - a) * (1 + a) * b,
    "fuse_add_relu": lambda a, b: np.where(a + b <= 0, 0, a + b),
    "true_div": lambda a, b: a / b,
    "pow": lambda a, b: np.where((a == -np.inf) & (b == 0.5), np.inf, np.power(a, b)),
    "atan2": np.arctan2,
    "log_sum_exp": np.logaddexp,
    "fuse_add_sigmoid": lambda a, b: _sigmoid(a + b),
    "fuse_add_tanh": lambda a, b: np.tanh(a + b),
    "fuse_add_h_swish": lambda a, b: np.where((z := a + b) <= -3, -0.0, np.where(z >= 3, z, z * (z + 3) / 6)),
    "fast_tanh_grad": lambda a, b: b * ((1 - 12 / (a * a + 3)) / 3) ** 2,
    "h_swish_grad": lambda a, b: np.where(a < -3, 0, np.where(a > 3, b, b * (2 * a + 3) / 6)),
    "silu_grad": lambda a, b: _with_limits(a, b, _sigmoid(a) * (1 + a * _sigmoid(-a))),
    "gelu_grad": lambda a, b: _with_limits(a, b, _gelu_slope(a)),
}


def _wrap(x, limits):
    return (x - limits.min) % 2**limits.bits + limits.min


def _rmulh(a, b, limits):
    point = limits.bits - (limits.min < 0)
    return min((a * b + 2 ** (point - 1)) // 2**point, limits.max)


INTEGERS = {
    "add": lambda a, b, limits: a + b,
    "sub": lambda a, b, limits: a - b,
    "mul": lambda a, b, limits: a * b,
    "max": lambda a, b, limits: max(a, b),
    "min": lambda a, b, limits: min(a, b),
    "lt": lambda a, b, limits: a < b,
    "leq": lambda a, b, limits: a <= b,
    "eq": lambda a, b, limits: a == b,
    "floor_div": lambda a, b, limits: a // b if b else 0,
    "mod": lambda a, b, limits: a % b if b else 0,
    "abs_grad": lambda a, b, limits: b if a > 0 else -b,
    "switch_gt0": lambda a, b, limits: b if a > 0 else 0,
    "sigmoid_grad": lambda a, b, limits: a * (1 - a) * b,
    "tanh_grad": lambda a, b, limits: (1 - a * a) * b,
    "fuse_add_relu": lambda a, b, limits: max(_wrap(a + b, limits), 0),
    "shl": lambda a, b, limits: a << b if 0 <= b < limits.bits else 0,
    "shr": lambda a, b, limits: a >> b if 0 <= b < limits.bits else -(a < 0),
    "rmulh": _rmulh,
}


def on_integers(mode, a, b):
    limits = np.iinfo(a.dtype)
    pairs = zip(a.tolist(), b.tolist(), strict=True)
    return np.array([_wrap(INTEGERS[mode](x, y, limits), limits) for x, y in pairs], a.dtype)


def on_floats(mode, a, b):
    extra = (np.float64,) if mode == "floor_div" and a.dtype == np.float64 else ()
    with np.errstate(all="ignore"):
        return FLOATS[mode](a.astype(np.float64), b.astype(np.float64), *extra).astype(np.float64)
