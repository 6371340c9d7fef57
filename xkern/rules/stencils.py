"""Derivatives of samples by their positions, to any order, from remap and its transpose alone.

Between two pixel centres, a filtered row is a combination of as many functions as the filter has taps. That many
samples of the row, at fixed *nodes*, therefore determine it there, and each derivative is a weighted sum of them.
The weights are the framework's arithmetic, so the sum can be derived again.
"""

import functools
import itertools
import math
from collections.abc import Iterator, Sequence

import numpy as np
from numpy.polynomial import chebyshev, polynomial

from xkern.core.dtypes import float32, float64
from xkern.formulas.filters import FILTERS
from xkern.formulas.graph import record
from xkern.formulas.on_arrays import evaluate
from xkern.formulas.positions import FARTHEST
from xkern.rules.operators import Array, Framework

_DEGREE = 20  # of the polynomials that stand for a filter's weights: Lanczos' then agree to rounding
_DIGITS = 14  # of their coefficients. The rest is the noise of the fit
_NOISE = {float64: 1e-9, float32: 1e-5}  # more than that and the roundings add up to in a derivative


def _weights(interpolation: str, fractions: np.ndarray) -> np.ndarray:
    """Returns a row of the taps' weights for each fraction."""
    support, kernel, *_ = FILTERS[interpolation]
    distances = abs(fractions[:, None] - np.arange(1 - support // 2, 1 + support // 2))
    (raw,) = evaluate(record(kernel, float64), distances)
    return raw / raw.sum(axis=1, keepdims=True)


@functools.cache
def _stencil(interpolation: str, order: int) -> list[tuple[float, list[float]]]:
    """Returns each node, counted from the pixel before the position, and its weight in powers of 2·fraction - 1."""
    support = FILTERS[interpolation].support
    if support == 1:
        return []
    nodes, from_nodes = np.arange(1.0 - support // 2, 1 + support // 2), np.eye(support)
    if np.count_nonzero(_weights(interpolation, np.zeros(1))) > 1:  # no sample shows one of a B-spline's taps alone
        nodes = np.array([0, 0.25, 0.75, 1])
        from_nodes = np.linalg.inv(_weights(interpolation, nodes))
    centred = chebyshev.chebpts1(_DEGREE + 1)
    fits = chebyshev.chebfit(centred, _weights(interpolation, (centred + 1) / 2) @ from_nodes, _DEGREE)
    powers = [
        polynomial.polyder(chebyshev.cheb2poly(chebyshev.chebtrim(fit, 10**-_DIGITS)), order, 2) for fit in fits.T
    ]
    return [(float(node), each.round(_DIGITS).tolist()) for node, each in zip(nodes, powers, strict=True) if each.any()]


def _along(framework: Framework, position: Array, interpolation: str, order: int) -> list[tuple[Array, Array | float]]:
    if not order:
        return [(position, 1.0)]
    whole = framework.xp.floor(framework.detached(position))
    centred = 2 * (position - whole) - 1
    return [(whole + node, _evaluated(framework, powers, centred)) for node, powers in _stencil(interpolation, order)]


def _evaluated(framework: Framework, powers: Sequence[float], centred: Array) -> Array:
    """On a sample, a weight that is only the fit's noise is made 0, so that no NaN is read. Its slope stays."""
    weight = framework.xp.full_like(centred, powers[-1])
    for power in reversed(powers[:-1]):
        weight = weight * centred + power
    is_noise = (centred == -1) & (abs(weight) < _NOISE[framework.dtype(weight)])
    return weight - framework.detached(framework.xp.where(is_noise, weight, 0))


def terms(
    framework: Framework, positions: Array, interpolation: str, axes: Sequence[int]
) -> Iterator[tuple[Array, Array]]:
    """Maps, and weights for their samples, whose sum is the derivative by each of `axes` in turn.

    `positions` is a map in pixels, in the framework's widest floats. A NaN there has no slope.
    """
    xp = framework.xp
    is_known = ~xp.isnan(positions).any(-1)
    known = xp.where(is_known[..., None], positions, 0).clip(-FARTHEST, FARTHEST)
    choices = [_along(framework, known[..., axis], interpolation, axes.count(axis)) for axis in range(known.shape[-1])]
    for chosen in itertools.product(*choices):
        at, weights = zip(*chosen, strict=True)
        yield xp.stack(at, -1), math.prod(weights, start=framework.cast(is_known, float64))
