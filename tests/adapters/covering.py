import numpy as np

import xkern as xk
from tests.support.covering import Covering
from xkern.compat import cv2, ndimage


def _call(function, shape, dtype, *arguments, **keywords):
    return Covering(lambda: function(xk.to_device(np.ones(shape, dtype), "cuda"), *arguments, **keywords), doubles=True)


CALLS = {
    "ndimage-zoom": _call(ndimage.zoom, (40, 50), "uint8", 1.5, order=1, mode="wrap"),
    "ndimage-rotate": _call(ndimage.rotate, (40, 50), "float32", 20, order=4),
    "ndimage-sobel": _call(ndimage.sobel, (40, 50), "int16"),
    "cv2-coarse-affine": _call(cv2.warpAffine, (40, 50, 3), "int16", np.eye(2, 3), None),
    "cv2-coarse-projective": _call(
        cv2.warpPerspective, (40, 50, 3), "uint8", np.eye(3), None, flags=cv2.INTER_LANCZOS4
    ),
}
