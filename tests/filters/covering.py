import numpy as np

import xkern as xk
from tests.support.covering import Covering


def _call(shape, dtype="float32", function=xk.gaussian, sigma=2, **options):
    return lambda: function(np.ones(shape, dtype), sigma, device="cuda", **options)


CALLS = {
    "planes": Covering(_call((2, 4, 32, 64), layout="NCHW"), wide_loads=True),
    "pixels-uint8": Covering(_call((90, 160, 3), "uint8", layout="HWC", border="reflect_101"), wide_loads=True),
    "wrap": Covering(_call((2, 16, 16, 32), layout="NHWC", border="wrap"), wide=True),
    "volume-gradient": Covering(_call((20, 30, 32), function=xk.gaussian_backward, layout="DHW", border="replicate")),
    "ruled-gradient": Covering(_call((300_000,), function=xk.gaussian_backward, border="reflect_101"), doubles=True),
}
