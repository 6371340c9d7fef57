"""Tap tables from sample positions, which each library computes in floating point by a rule of its own."""

import math

import numpy as np

from xkern.core.arrays import check_fits
from xkern.core.dtypes import float64, int64
from xkern.core.view import CPU
from xkern.ops.resample_taps import Taps, keys

_TEMPORARIES = 8  # how many arrays of a table's size exist at once while it is built


def outputs(size: int, taps: int = 4) -> np.ndarray:
    """0 to size - 1 as floats, if a table with that many rows fits in memory."""
    check_fits((_TEMPORARIES, size, taps), float64, CPU)
    return np.arange(size, dtype=float64)


def picked(indices: np.ndarray, source: int) -> Taps:
    return Taps(np.clip(indices, 0, source - 1).astype(int64))


def blended(
    positions: np.ndarray, source: int, cubic_a: float | None, widening: float = 1, drops_outside: bool = False
) -> Taps:
    """Linear weights, or Keys' cubic ones. Taps beyond the source repeat its edge, unless they are dropped."""
    reach = math.ceil((1 if cubic_a is None else 2) * widening)
    check_fits((_TEMPORARIES, len(positions), 2 * reach), float64, CPU)
    indices = np.floor(positions).astype(int64)[:, None] + np.arange(1 - reach, 1 + reach)
    distances = abs(indices - positions[:, None]) / widening
    weights = np.maximum(1 - distances, 0) if cubic_a is None else keys(distances, cubic_a)
    inside = np.clip(indices, 0, source - 1)
    if drops_outside:
        weights *= inside == indices
    totals = weights.sum(axis=1, keepdims=True)
    return Taps(inside, weights / np.where(totals == 0, 1, totals))
