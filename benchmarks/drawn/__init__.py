"""Ordinary calls, drawn at random. Each interface has a module, whose `case(rng)` gives a label and a `Case`."""

import math

import numpy as np

SHORTEST_SIDE, LONGEST_SIDE = 8, 2500


def spread(rng: np.random.Generator, low: float, high: float) -> float:
    """Returns a number whose logarithm is uniform."""
    return math.exp(rng.uniform(math.log(low), math.log(high)))


def one_of(rng: np.random.Generator, shares: dict[str, float]) -> str:
    return str(rng.choice(list(shares), p=list(shares.values())))


def resized(rng: np.random.Generator, size: list[int]) -> list[int]:
    """Returns a new size: by a whole factor, by any one factor, or by one for each axis."""
    kind, factors = rng.random(), [spread(rng, 0.1, 4) for _ in size]
    if kind < 0.7:
        factors = [rng.choice([0.25, 0.5, 0.5, 2, 2, 4]) if kind < 0.3 else factors[0]] * len(size)
    return [min(max(round(side * factor), 4), LONGEST_SIDE) for side, factor in zip(size, factors, strict=True)]
