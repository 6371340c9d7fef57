import numpy as np

from tests.group_local.layers import Layer
from tests.support.covering import Covering
from tests.support.data import bfloat16


def _call(*fields, **named):
    layer = Layer(*fields, **named)
    return lambda: layer.passes(*(np.ones(shape, layer.dtype) for shape in layer.shapes()), "cuda")


CALLS = {
    "tiles": Covering(_call(32, 16, 16), wide=True),
    "largest-tiles": Covering(_call(64, 32, 32), wide=True),
    "single-elements-float16": Covering(_call(63, 31, 31, dtype="float16")),
    "whole-spans": Covering(_call(64, 32, 32, size=(32, 32)), wide=True),
    "half-spans": Covering(_call(64, 16, 16, size=(23, 23)), wide=True),
    "one-image": Covering(_call(1, 16, 16), wide=True),
    "few-images-bfloat16": Covering(_call(7, 31, 31, dtype=bfloat16)),
    "tiles-float64": Covering(_call(64, 8, 32, dtype="float64"), wide=True, doubles=True),
    "tiles-wide-indices": Covering(_call(64, 16, 16), wide=True, wide_indices=True),
    "depthwise": Covering(_call(32, 1, 1)),
    **{  # these spill unless the launch bounds allow one block
        f"direct-{batch}-{channels}-{dtype}": Covering(_call(batch, channels, channels, dtype=dtype))
        for batch, channels, dtype in ((1, 4, "float32"), (4, 1, "float32"), (16, 1, "float16"), (4, 4, "float16"))
    },
    "direct-wide-indices": Covering(_call(8, 4, 4), wide_indices=True),
}
