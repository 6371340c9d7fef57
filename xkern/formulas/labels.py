"""Interpolating labels, which are voted on because their mean would be no label."""

import functools
import math
import operator
from collections.abc import Sequence

import numpy as np

from xkern.core.dtypes import is_float, unsigned
from xkern.formulas.value import Value, maximum, rarely, where

# Sums of weights that differ by no more than this many times their type's epsilon are tied. Equal ones may be that far
# apart after rounding.
_TIE_EPSILONS = 4


def vote(candidates: Sequence[tuple[Value, Value]], nearest: Value) -> Value:
    """Returns the label with the greatest sum of weights, from pairs of a label and its weight that add up to 1.

    A tie goes to `nearest`, the nearest sample's label, if that is among the winners, and else to the smallest of them.
    Labels are integers, or floats that they have been converted to.
    """
    labels, weights = zip(*candidates, strict=True)

    def count() -> Value:
        # A label's first total is its whole sum. Its later ones are smaller, and so decide nothing.
        totals = list(weights)
        for later, (label, weight) in enumerate(candidates):
            for i in range(later):
                totals[i] = where(_are_same(labels[i], label), totals[i] + weight, totals[i])
        least = functools.reduce(maximum, totals) - _TIE_EPSILONS * float(np.finfo(totals[0].dtype).eps)
        smallest = nearest.like(math.inf if is_float(nearest.dtype) else np.iinfo(nearest.dtype).max)
        nearest_wins = []
        for label, total in zip(labels, totals, strict=True):
            wins = total >= least
            smallest = where(wins & ~(label >= smallest), label, smallest)
            nearest_wins.append(wins & _are_same(label, nearest))
        return where(functools.reduce(operator.or_, nearest_wins), nearest, smallest)

    is_unanimous = functools.reduce(operator.and_, [_are_same(label, nearest) for label in labels])
    return rarely(~is_unanimous, count, nearest)


def _are_same(a: Value, b: Value) -> Value:
    """Compares bits, so that a fill of NaN is a label like any other."""
    bits = unsigned(a.dtype.itemsize)
    return a.view(bits) == b.view(bits)
