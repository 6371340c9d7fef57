"""Where each output of an axis reads its source, and with what weights. Positions are exact fractions of integers."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from xkern.core.arrays import check_fits
from xkern.core.dtypes import DType, float64, int64
from xkern.core.view import CPU

INTERPOLATIONS = ("nearest", "linear", "cubic", "area")
COORDINATES = ("half_pixel", "align_corners", "asymmetric")
_TEMPORARIES = 8  # how many arrays of a table's size exist at once while it is built


class Taps(NamedTuple):
    """One axis: output o is the sum over k of `weights[o, k] * source[indices[o, k]]`, in the order of k.

    Indices may repeat and come in any order. A tap of weight 0 is padding: it is never read, so its index may be
    anything and a NaN there does not spread. Without weights, `indices` has one axis and picks one sample for each
    output. Where the mask `outside` is set, the output reads nothing and is the call's fill value.
    """

    indices: np.ndarray
    weights: np.ndarray | None = None
    outside: np.ndarray | None = None


def check_table_fits(entries: int) -> None:
    try:
        check_fits((_TEMPORARIES, entries), int64, CPU)
    except (MemoryError, ValueError):
        raise MemoryError(f"an axis is too long: its table of {entries} taps is too big for memory") from None


def _outputs(source: int, size: int, taps: int) -> np.ndarray:
    """0 to size - 1, in a type that holds their products with the source's size."""
    check_table_fits(size * taps)
    return np.arange(size).astype(int64 if 8 * (source + 4) * (size + 4) < 2**63 else object)


def _positions(outputs: np.ndarray, source: int, coordinates: str) -> tuple[np.ndarray, int]:
    """The numerators and the denominator of the outputs' positions, where source sample i is at i."""
    size = len(outputs)
    if coordinates == "half_pixel":
        return (2 * outputs + 1) * source - size, 2 * size
    if coordinates == "align_corners":
        return outputs * (source - 1), max(size - 1, 1)
    return outputs * source, size


def _triangle(distance: np.ndarray) -> np.ndarray:
    return np.maximum(1 - distance, 0)


def keys(distance: np.ndarray, a: float) -> np.ndarray:
    """Keys' cubic kernel, factored so that it is exactly 0 at distances 1 and 2."""
    near = ((a + 2) * distance * distance - distance - 1) * (distance - 1)
    return np.where(distance < 1, near, a * (distance - 1) * np.minimum(distance - 2, 0) ** 2)


def _nearest(source: int, size: int, coordinates: str) -> Taps:
    numerators, unit = _positions(_outputs(source, size, 1), source, coordinates)
    return Taps(numerators // unit if coordinates == "asymmetric" else (2 * numerators + unit) // (2 * unit))


def _linear(source: int, size: int, coordinates: str, work: DType) -> Taps:
    numerators, unit = _positions(_outputs(source, size, 2), source, coordinates)
    inside = np.minimum(np.maximum(numerators, 0), unit * (source - 1))
    fraction = (inside % unit / unit).astype(work)
    return Taps((inside // unit)[:, None] + np.arange(2), np.stack([1 - fraction, fraction], axis=1))


def _cubic(source: int, size: int, coordinates: str) -> Taps:
    numerators, unit = _positions(_outputs(source, size, 4), source, coordinates)
    indices = (numerators // unit)[:, None] + np.arange(-1, 3)
    distances = (abs(indices * unit - numerators[:, None]) / unit).astype(float64)
    return Taps(np.clip(indices, 0, source - 1), keys(distances, -0.75))


def _area(source: int, size: int) -> Taps:
    """In units of 1 / size of a source sample, output o covers o·source to (o + 1)·source."""
    taps = -(-source // size) + 1
    low = _outputs(source, size, taps)[:, None] * source
    indices = low // size + np.arange(taps)
    overlaps = np.minimum((indices + 1) * size, low + source) - np.maximum(indices * size, low)
    return Taps(indices, np.maximum(overlaps, 0) / source)


def _antialiased(source: int, size: int, coordinates: str, kernel: Callable[..., np.ndarray], radius: int) -> Taps:
    span = max(source, size)  # the kernel is widened by span / size
    taps = min(-(-2 * radius * span // size) + 2, source)
    numerators, unit = _positions(_outputs(source, size, taps), source, coordinates)
    first = (numerators - radius * span * unit // size) // unit
    indices = np.clip(first, 0, source - taps)[:, None] + np.arange(taps)
    offsets = abs(indices * unit - numerators[:, None]).astype(float64)
    weights = kernel(offsets * size / float(unit * span))
    return Taps(indices, weights / weights.sum(axis=1, keepdims=True))


def axis_taps(source: int, size: int, interpolation: str, coordinates: str, antialias: bool, work: DType) -> Taps:
    """xkern's own rules, for an axis of `source` samples that becomes `size` long. Neither is 0."""
    if interpolation == "nearest":
        return _nearest(source, size, coordinates)
    if interpolation == "area":
        return _area(source, size)
    if interpolation == "linear":
        if antialias:
            return _antialiased(source, size, coordinates, _triangle, 1)
        return _linear(source, size, coordinates, work)
    if antialias:
        return _antialiased(source, size, coordinates, lambda distance: keys(distance, -0.5), 2)
    return _cubic(source, size, coordinates)
