"""Matrices of 2-D transforms, as flat lists. A singular one has the inverse that OpenCV gives it: zeros."""

import math
from array import array
from collections.abc import Sequence

import numpy as np

from xkern.compat.cv2 import _arguments as arguments
from xkern.compat.cv2._arguments import Pair, real
from xkern.core.errors import add_name

Entries = Sequence[float]


def getRotationMatrix2D(center: Pair, angle: float | None, scale: float | None) -> np.ndarray:
    """Returns the matrix that turns by `angle` degrees counter-clockwise, and scales, about the (x, y) `center`."""
    try:
        x, y = arguments.pair("center", center, "(x, y)")
        x, y = array("f", (real("center", x), real("center", y)))  # OpenCV's points are float32
        radians, factor = math.radians(real("angle", angle)), real("scale", scale)
    except (TypeError, ValueError) as error:  # `named` would take longer than all the rest
        add_name("cv2.getRotationMatrix2D", error)
        raise
    cos, sin = math.cos(radians) * factor, math.sin(radians) * factor
    return np.array([[cos, sin, (1 - cos) * x - sin * y], [-sin, cos, sin * x + (1 - cos) * y]])


def inverse(entries: Entries) -> Entries:
    """Inverts an affine matrix of two rows, or a projective one. NumPy would take longer than a small warp."""
    if len(entries) == 6:
        a, b, x, c, d, y = entries
        scale = a * d - b * c
        scale = scale and 1 / scale
        a, b, c, d = d * scale, -b * scale, -c * scale, a * scale
        return a, b, -a * x - b * y, c, d, -c * x - d * y
    a, b, c, d, e, f, g, h, i = entries
    first, second, third = e * i - f * h, f * g - d * i, d * h - e * g
    scale = a * first + b * second + c * third
    scale = scale and 1 / scale
    return (
        first * scale, (c * h - b * i) * scale, (b * f - c * e) * scale,
        second * scale, (a * i - c * g) * scale, (c * d - a * f) * scale,
        third * scale, (b * g - a * h) * scale, (a * e - b * d) * scale,
    )  # fmt: skip
