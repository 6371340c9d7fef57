"""Derivatives of samples by their positions, to any order, from remap and its transpose alone.

Between two pixel centres, a filtered row is a combination of as many functions as the filter has taps. That many
samples of the row, at fixed *nodes*, therefore determine it there, and each derivative is a weighted sum of them.
The weights are torch's arithmetic, so the sum can be derived again.
"""

import functools
import itertools
import math
from collections.abc import Iterator, Sequence

import numpy as np
import torch
from numpy.polynomial import chebyshev, polynomial
from torch import Tensor

from xkern.core.dtypes import float64
from xkern.formulas.filters import FILTERS
from xkern.formulas.graph import record
from xkern.formulas.on_arrays import evaluate
from xkern.formulas.positions import FARTHEST

_DEGREE = 20  # of the polynomials that stand for a filter's weights: Lanczos' then agree to rounding
_DIGITS = 14  # of their coefficients. The rest is the noise of the fit
_NOISE = 1e-9  # more than that adds up to in a derivative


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


def _along(position: Tensor, interpolation: str, order: int) -> list[tuple[Tensor, Tensor | float]]:
    if not order:
        return [(position, 1.0)]
    whole = position.detach().floor()
    centred = 2 * (position - whole) - 1
    return [(whole + node, _evaluated(powers, centred)) for node, powers in _stencil(interpolation, order)]


def _evaluated(powers: Sequence[float], centred: Tensor) -> Tensor:
    """On a sample, a weight that is only the fit's noise is made 0, so that no NaN is read. Its slope stays."""
    weight = torch.full_like(centred, powers[-1])
    for power in reversed(powers[:-1]):
        weight = weight * centred + power
    return weight - torch.where((centred == -1) & (weight.abs() < _NOISE), weight, 0).detach()


def terms(positions: Tensor, interpolation: str, axes: Sequence[int]) -> Iterator[tuple[Tensor, Tensor]]:
    """Maps, and weights for their samples, whose sum is the derivative by each of `axes` in turn.

    `positions` is a float64 map in pixels. A NaN there has no slope.
    """
    is_known = ~positions.isnan().any(-1)
    columns = torch.where(is_known.unsqueeze(-1), positions, 0).clamp(-FARTHEST, FARTHEST).unbind(-1)
    choices = [_along(column, interpolation, axes.count(axis)) for axis, column in enumerate(columns)]
    for chosen in itertools.product(*choices):
        at, weights = zip(*chosen, strict=True)
        yield torch.stack(at, -1), math.prod(weights, start=is_known.to(positions.dtype))
