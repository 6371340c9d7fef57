"""`cv2.getRotationMatrix2D`."""

import math
from array import array

import numpy as np

from xkern.compat.cv2 import _arguments as arguments
from xkern.compat.cv2._arguments import Pair, real
from xkern.core.errors import add_name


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
