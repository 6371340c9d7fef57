import numpy as np

import xkern as xk
from tests.support.covering import Covering
from tests.support.data import bfloat16

m = xk.math
SWIGLU = xk.fuse(lambda x, gate, bias: m.silu(x + bias) * gate)
WAVES = xk.fuse(lambda x, n: (m.sin(x * n) + m.gelu(x), m.log1p(x) > m.cos(x)))
ANGLES = xk.fuse(lambda x, y: m.atan2(m.tan(x), m.hypot(x, y)) + m.erf(x) ** m.sinh(y) + m.log10(m.acos(y)))


def _gradient(shape, bias, dtype="float32"):
    x = np.ones(shape, dtype)
    return lambda: SWIGLU.backward(x, x, np.ones(bias, dtype), grad_out=x, device="cuda")


def _mean(shape, bias):
    x = np.ones(shape, "float32")
    return lambda: SWIGLU.mean(x, x, np.ones(bias, "float32"), device="cuda")


def _sixteen():
    arrays = [np.ones((64, 64), "f4").T if i % 2 else np.ones((64, 64), "f4") for i in range(16)]
    return xk.fuse(lambda *values: sum(values))(*arrays, device="cuda")


CALLS = {
    "waves-float32": Covering(lambda: WAVES(np.ones(64, "f4"), 0.5, device="cuda"), wide=True),
    "waves-float64": Covering(lambda: WAVES(np.ones(64), 2, device="cuda"), wide=True, doubles=True),
    "angles-float64": Covering(lambda: ANGLES(np.ones(64), np.ones(64), device="cuda"), wide=True, doubles=True),
    "sum-along": Covering(_gradient((4, 8, 64, 64), (8, 1, 1)), wide=True),
    "sum-down": Covering(_gradient((999, 64), (64,)), wide=True),
    "sum-down-bfloat16": Covering(_gradient((999, 64), (64,), bfloat16), wide=True),
    "sum-odd": Covering(_gradient((7, 999), (7, 1)), wide_indices=True),
    "mean-weighted": Covering(_mean((4, 8, 64, 64), (8, 1, 1)), wide=True),
    "mean-weighted-rgb": Covering(_mean((64, 64, 3), (3,)), wide=True),
    "count": Covering(lambda: xk.fuse(lambda x: x > 0).sum(np.ones((99, 64), "f4"), axis=0, device="cuda")),
    "sixteen-tiles": Covering(_sixteen),
}
