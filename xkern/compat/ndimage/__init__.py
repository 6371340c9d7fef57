"""SciPy's interpolation and separable filters, on NumPy and CuPy arrays: `from xkern.compat import ndimage`."""

from xkern.compat.ndimage._filters import (
    convolve1d,
    correlate1d,
    gaussian_filter,
    gaussian_filter1d,
    gaussian_gradient_magnitude,
    gaussian_laplace,
    laplace,
    prewitt,
    sobel,
    uniform_filter,
    uniform_filter1d,
)
from xkern.compat.ndimage._geometry import affine_transform, map_coordinates, rotate, shift, zoom
from xkern.compat.ndimage._splines import spline_filter, spline_filter1d

__all__ = [
    "affine_transform",
    "convolve1d",
    "correlate1d",
    "gaussian_filter",
    "gaussian_filter1d",
    "gaussian_gradient_magnitude",
    "gaussian_laplace",
    "laplace",
    "map_coordinates",
    "prewitt",
    "rotate",
    "shift",
    "sobel",
    "spline_filter",
    "spline_filter1d",
    "uniform_filter",
    "uniform_filter1d",
    "zoom",
]
