import numpy as np

import xkern as xk
from tests.support.covering import Covering
from tests.support.data import bfloat16


def _forward(shape, dtype="float32", **options):
    return lambda: xk.lrn(np.ones(shape, dtype), device="cuda", **options)


def _backward(shape, dtype="float32", **options):
    return lambda: xk.lrn_backward(np.ones(shape, dtype), np.ones(shape, dtype), device="cuda", **options)


# Gradients hold the most in registers, so they stand for each kind of box at its widest window.
CALLS = {
    "planar": Covering(_forward((2, 16, 8, 8)), wide=True),
    "planar-odd-any-beta": Covering(_forward((2, 16, 7, 7), size=7, beta=0.6)),
    "interleaved-float16": Covering(_forward((2, 5, 5, 32), "float16", layout="NHWC"), wide=True),
    "within-odd": Covering(_forward((2, 3, 55, 55), size=3, mode="within")),
    "gradient-planar": Covering(_backward((2, 16, 8, 8), beta=0.6), wide=True),
    "gradient-blocked-bfloat16": Covering(_backward((2, 3, 5, 5, 8), bfloat16, size=9, layout="nChw8c"), wide=True),
    "gradient-within-float64": Covering(_backward((1, 1, 40, 40), "float64", size=9, mode="within"), doubles=True),
    "gradient-within-widest": Covering(_backward((1, 1, 40, 40), size=17, beta=0.6, mode="within")),
    "gradient-volume": Covering(_backward((1, 8, 8, 8, 8), beta=0.6, mode="within", layout="NDHWC")),
    "gradient-wide-indices": Covering(_backward((2, 8, 8, 8), layout="NHWC"), wide=True, wide_indices=True),
    "passes": Covering(_forward((2, 100, 3), "float16", size=99, layout="NCW")),
    "gradient-passes": Covering(_backward((2, 100, 3), size=99, layout="NCW"), wide_indices=True),
}
