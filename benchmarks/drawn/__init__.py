"""Ordinary calls, drawn at random. Each interface has a module, whose `case(rng)` gives a label and a `Case`."""

import math

import numpy as np

SHORTEST_SIDE, LONGEST_SIDE = 8, 2500


def spread(rng: np.random.Generator, low: float, high: float) -> float:
    """Returns a number whose logarithm is uniform."""
    return math.exp(rng.uniform(math.log(low), math.log(high)))


def one_of(rng: np.random.Generator, shares: dict[str, float]) -> str:
    return str(rng.choice(list(shares), p=list(shares.values())))
