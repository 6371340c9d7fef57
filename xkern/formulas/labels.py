"""Interpolating labels, which are voted on because their mean would be no label."""

import functools
import math
import operator
from collections.abc import Sequence

import numpy as np

from xkern.core.dtypes import is_float, unsigned
from xkern.formulas.value import Value, maximum, rarely, where
from xkern.formulas.value import smallest as smallest_of

# Sums of weights that differ by no more than this many times their type's epsilon are tied. Equal ones may be that far
# apart after rounding.
_TIE_EPSILONS = 4


def vote(candidates: Sequence[tuple[Value, Value]], nearest: Value) -> Value:
    """Returns the label with the greatest sum of weights, from pairs of a label and its weight that add up to 1.

    A tie goes to `nearest`, the nearest sample's label, if that is among the winners, and else to the smallest of them.
    Labels are integers, or floats that they have been converted to.
    """
    labels, weights = zip(*candidates, strict=True)
    is_nearest = [_are_same(label, nearest) for label in labels]

    def count(share: Value) -> Value:
        # A label's first total is its whole sum. Its later ones are smaller, and so decide nothing.
        totals = [_share(labels[i], weight, candidates[i + 1 :]) for i, weight in enumerate(weights)]
        least = functools.reduce(maximum, totals) - _TIE_EPSILONS * float(np.finfo(share.dtype).eps)
        smallest = largest = nearest.like(math.inf if is_float(nearest.dtype) else np.iinfo(nearest.dtype).max)
        for label, total in zip(labels, totals, strict=True):
            smallest = smallest_of(smallest, where(total >= least, label, largest))
        return where(share >= least, nearest, smallest)

    def unless_majority() -> Value:
        share = _share(nearest, weights[0].like(0), candidates)
        return rarely(share < 0.5, lambda: count(share), nearest)

    return rarely(~functools.reduce(operator.and_, is_nearest), unless_majority, nearest)


def _share(label: Value, total: Value, candidates: Sequence[tuple[Value, Value]]) -> Value:
    """Adds the weights of the candidates with this label to `total`."""
    for other, weight in candidates:
        total = where(_are_same(label, other), total + weight, total)
    return total


def _are_same(a: Value, b: Value) -> Value:
    """Compares bits, so that a fill of NaN is a label like any other."""
    bits = unsigned(a.dtype.itemsize)
    return a.view(bits) == b.view(bits)
