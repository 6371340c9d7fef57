"""The coefficients of the B-spline that passes through an image, as its border extends it.

Each is a fixed, finite sum of the samples around it, so a part of an image gives the bits of the whole.
"""

import functools
import math
from collections.abc import Generator, Iterator

import numpy as np

from xkern.core.arrays import temporary
from xkern.core.dtypes import DType, float64
from xkern.core.layouts import Axes, Layout
from xkern.core.view import View
from xkern.formulas.filters import SPLINE_POLE, SPLINE_POLES, SPLINE_REACH
from xkern.plans.backend import Operation
from xkern.plans.kernels import Kernel, axis_of, kernel_of
from xkern.plans.operations import copy
from xkern.plans.resample_operations import Array, Geometry, Plan
from xkern.plans.resample_passes import resized

CUBIC = 3  # the order of xkern's own spline
PERIODIC = ("reflect", "reflect_101", "wrap")
_CANONICAL = Layout("canonical", 0, 1, (2, 3, 4), 5)
_W = Axes._fields.index("w")


@functools.cache
def prefilter_kernel(order: int, work: DType) -> Kernel:
    """Returns the weights that turn samples into the coefficients of a B-spline of order 2 to 5.

    By partial fractions, each pole adds a share of its powers. They end where they are as small as the cubic's last.
    """
    poles = SPLINE_POLES[order]
    reach = math.ceil(SPLINE_REACH[work] * math.log(-SPLINE_POLE) / math.log(-poles[0]) - 1e-9)
    terms = [1 / (z - 1 / z) / math.prod([z + 1 / z - y - 1 / y for y in poles if y != z]) for z in poles]
    half = []
    for _ in range(reach + 1):
        half.append(math.fsum(terms))
        terms = [term * pole for term, pole in zip(terms, poles, strict=True)]
    weights = [*half[:0:-1], *half]
    total = math.fsum(weights)
    return kernel_of(-reach, [each / total for each in weights])


def margin(border: str, work: DType) -> int:
    """Returns how many coefficients lie beyond each edge of the image.

    The border's own rule holds for any further out.
    """
    return 0 if border in PERIODIC else SPLINE_REACH[work] + 1


def coefficient_shape(image: tuple[int, ...], rank: int, border: str, work: DType) -> Axes:
    """Returns the coefficients' shape, from the canonical one of an image with `rank` spatial axes."""
    added = 2 * margin(border, work)
    return Axes(*(length + added * (axis in _spatial(rank)) for axis, length in enumerate(image)))


def prefilter(
    image: View, rank: int, border: str, border_value: bytes, work: DType
) -> Generator[Operation, None, View]:
    """Yields the operations that make the cubic's coefficients, and returns them: dense, canonical and of type `work`.

    The image is canonical, with any strides. `border_value` is one of its elements, or one for each channel.
    """
    if not _CANONICAL.has_packed_rows(image):
        strided, image = image, temporary(image.shape, image.dtype, image.place)
        yield copy(strided, image)
    coefficients = temporary(coefficient_shape(image.shape, rank, border, work), work, image.place)
    fill = np.frombuffer(border_value, image.dtype).astype(float64).tobytes()
    yield from _filtered(_geometry(image, coefficients, rank, border)._replace(fill=fill), image, coefficients)
    return coefficients


def prefilter_gradient(grad: View, out: View, rank: int, border: str) -> Iterator[Operation]:
    """Transposes `prefilter`, from the coefficients' gradient to the image's. Both have packed rows."""
    return _filtered(_geometry(out, grad, rank, border)._replace(transposed=True), grad, out)


def _spatial(rank: int) -> range:
    return range(_W + 1 - rank, _W + 1)


def _geometry(image: View, coefficients: View, rank: int, border: str) -> Geometry:
    work = coefficients.dtype
    start, weights = prefilter_kernel(CUBIC, work)
    kernel = start - margin(border, work), weights
    return Geometry(
        tuple([axis_of(kernel, border, image.shape[i], coefficients.shape[i]) for i in _spatial(rank)]), work
    )


def _filtered(geometry: Geometry, src: View, out: View) -> Iterator[Operation]:
    sizes = Axes(*src.shape)
    plan = Plan(Array.of_canonical(src), Array.of_canonical(out), sizes.block * sizes.lane, False, ())
    return resized(geometry, plan, src, out, ())
