import numpy as np

import xkern as xk
from tests.support.covering import Covering
from tests.support.data import bfloat16
from xkern.formulas.binary import MODES


def _call(mode, dtype, a_shape=(4, 64), b_shape=(4, 64), view=lambda b: b):
    return lambda: xk.elemwise(mode, np.ones(a_shape, dtype), view(np.ones(b_shape, dtype)), device="cuda")


CALLS = {
    **{f"{mode}-float32": Covering(_call(mode, "float32"), wide=True) for mode in MODES if MODES[mode].on_floats},
    **{f"{mode}-int8": Covering(_call(mode, "int8"), wide=True) for mode in ("floor_div", "shl", "shr", "rmulh")},
    "mod-int64": Covering(_call("mod", "int64"), wide=True),
    "tanh-float64": Covering(_call("fuse_add_tanh", "float64"), wide=True, doubles=True),
    "rows-float16": Covering(_call("fuse_add_h_swish", "float16", b_shape=(64,)), wide=True),
    "repeated-bfloat16": Covering(_call("silu_grad", bfloat16, b_shape=(4, 1)), wide=True),
    "scattered-uint8": Covering(_call("add", "uint8", (64, 3), (3,)), wide=True),
    "number-int16": Covering(_call("mul", "int16", view=lambda b: 3), wide=True),
    "wide-indices": Covering(_call("add", "float32", (4, 5, 7), (5, 1)), wide=True, wide_indices=True),
    "many-axes": Covering(_call("add", "float32", (2, 3) * 4, (2, 1) * 4), wide=True),
    "single-elements": Covering(_call("sub", "float32", b_shape=(64, 4), view=np.transpose)),
    "tiles-float32": Covering(_call("sub", "float32", (64, 64), (64, 64), np.transpose)),
    "tiles-copy": Covering(lambda: xk.reorder(np.ones((2, 32, 8, 8), "u1"), "NCHW", "NHWC", device="cuda")),
}
