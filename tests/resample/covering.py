import numpy as np

import xkern as xk
from tests.support.covering import Covering
from tests.support.data import bfloat16
from xkern.formulas.post import BINARY, ELTWISE

PLANES, PIXELS, PHOTO = (2, 4, 32, 64), (2, 16, 16, 32), (1, 180, 320, 3)


def _call(shape, size, dtype="float32", function=xk.resample, **options):
    return lambda: function(np.ones(shape, dtype), size, device="cuda", **options)


def _summing():
    out, bias = np.ones((2, 4, 64, 128), "float16"), np.ones((4, 1, 1), "int8")
    xk.resample(
        np.ones(PLANES, "float16"), (64, 128), post_ops=[xk.post.sum(), xk.post.prelu(bias)], out=out, device="cuda"
    )


NORMALISE = [xk.post.binary("sub", [[[1]], [[2]], [[3]]]), xk.post.binary("div", 2)]
TO_TENSOR = {"layout": "NHWC", "out_layout": "NCHW", "out_dtype": "float16", "post_ops": NORMALISE}
EVERY_ELTWISE = [xk.post.eltwise(name, 1, 2) for name in ELTWISE]
EVERY_BINARY = [xk.post.binary(name, 2, 1 if name == "select" else None) for name in BINARY]


def _many(size, **options):
    images = [np.ones((90 + n, 160 - n, 4), "uint8") for n in range(3)]
    return lambda: xk.resample_many(images, size, layout="HWC", antialias=True, device="cuda", **options)


MIXED = {"interpolation": ("area", "lanczos", "spline"), "function": xk.resample_backward}

CALLS = {
    "walk-float32": Covering(_call(PLANES, (64, 128)), wide=True),
    "walk-bfloat16-cubic": Covering(_call(PLANES, (64, 128), bfloat16, interpolation="cubic")),
    "walk-uint8": Covering(_call(PHOTO, (120, 224), "uint8", layout="NHWC")),
    "walk-copy": Covering(_call(PLANES, (64, 128), "uint8", interpolation="nearest")),
    "walk-odd-float64": Covering(_call((1, 1, 9, 30, 40), (15, 41, 57), "float64"), doubles=True),
    "walk-sum": Covering(_summing),
    "walk-wide-indices": Covering(_call(PLANES, (64, 128), "int16"), wide_indices=True),
    "walk-to-planes": Covering(_call(PHOTO, (120, 224), "uint8", **TO_TENSOR), wide_indices=True),
    "walk-nodata-lanczos": Covering(_call(PLANES, (64, 128), interpolation="lanczos", nodata=0), wide=True),
    "walk-many": Covering(_many((96, 128), out_layout="NCHW", out_dtype="float32"), wide=True),
    "rows-first-many-alpha": Covering(_many((24, 24), alpha=True)),
    "rows-first-three-rules": Covering(_call((1, 1, 20, 30, 32), (9, 11, 13), **MIXED), wide_loads=True),
    "ruled": Covering(_call((300_000,), 100_000, antialias=True), doubles=True),
    "ruled-gradient": Covering(_call((7,), 300_000, function=xk.resample_backward, antialias=True), doubles=True),
    "rows-first-gradient": Covering(_call(PLANES, (16, 32), function=xk.resample_backward), wide_loads=True),
    "rows-first-uint8": Covering(_call(PHOTO, (24, 24), "uint8", antialias=True, **TO_TENSOR), wide_loads=True),
    "rows-first-odd": Covering(_call((2, 4, 33, 65), (9, 9), "int16", antialias=True), wide_indices=True),
    "rows-first-int32": Covering(_call((2, 4, 33, 65), (9, 9), "int32", antialias=True), doubles=True),
    "direct-packs": Covering(_call(PIXELS, (32, 32), layout="NHWC"), wide=True),
    "direct-packs-gradient": Covering(_call(PIXELS, (8, 8), "float16", xk.resample_backward, layout="NHWC"), wide=True),
    "direct-packs-int8-cubic": Covering(
        _call(PIXELS, (32, 32), "int8", layout="NHWC", interpolation="cubic"), wide=True
    ),
    "direct-packs-copy": Covering(_call(PIXELS, (32, 32), "int64", layout="NHWC", interpolation="nearest"), wide=True),
    "two-passes": Covering(_call((1, 1, 200, 800), (2, 2), interpolation="area"), wide_loads=True),
    "walk-fill": Covering(_call(PLANES, (64, 128), box=(-5, -5, 70, 40), border="fill", border_value=1), wide=True),
    "direct-labels": Covering(_call((1, 1, 9, 30, 40), (15, 41, 57), "int16", interpolation="label", border="wrap")),
    "direct-packs-labels": Covering(_call(PIXELS, (32, 32), "int32", layout="NHWC", interpolation="label"), wide=True),
    "every-eltwise": Covering(_call((9,), 5, post_ops=EVERY_ELTWISE)),
    "every-binary": Covering(_call((9,), 5, post_ops=EVERY_BINARY)),
}
