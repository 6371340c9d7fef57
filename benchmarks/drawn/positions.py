"""Positions to sample at, as the drawn calls of the warps share them, and a training step of torch."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from benchmarks import peers
from benchmarks.case import Run

_STEPS = 16  # to a pixel


def clear_of_ties(pixels: np.ndarray) -> np.ndarray:
    """Keeps positions off whole and half pixels, where rounding would decide which slope or sample is taken."""
    return ((np.floor(pixels * _STEPS) + 0.5) / _STEPS).astype(np.float32)


def smooth_flow(rng: np.random.Generator, size: Sequence[int]) -> np.ndarray:
    """Returns displacements of a few pixels, of shape (*size, rank)."""
    places = np.indices(size, np.float32, sparse=True)

    def waves() -> np.ndarray:
        return sum(rng.uniform(0, 3) * np.sin(each / rng.uniform(15, 80) + rng.uniform(0, 7)) for each in places)

    return np.stack([waves() for _ in size], -1).astype(np.float32)


def turned(rng: np.random.Generator, size: Sequence[int], src_size: Sequence[int], degrees: float) -> np.ndarray:
    """Returns the square matrix that lays a result over the source, turned by up to so much about their centres."""
    angle, rank = math.radians(rng.uniform(-degrees, degrees)), len(size)
    matrix, (lengths, src_lengths) = np.eye(rank + 1), np.array([size, src_size])[:, ::-1]
    matrix[:2, :2] = [[math.cos(angle), -math.sin(angle)], [math.sin(angle), math.cos(angle)]]
    matrix[:rank, :rank] *= src_lengths / lengths
    matrix[:rank, rank] = (src_lengths - 1) / 2 - matrix[:rank, :rank] @ (lengths - 1) / 2 + rng.uniform(-2, 2, rank)
    return matrix


def map_of(matrix: np.ndarray, size: Sequence[int]) -> np.ndarray:
    """Returns the positions, x first, that an affine matrix gives."""
    return np.moveaxis(np.indices(size)[::-1], 0, -1) @ matrix[:-1, :-1].T + matrix[:-1, -1]


def step(function: Callable[..., Any], inputs: Sequence[Any], trained: Sequence[int]) -> Run:
    """Returns a call of the function, which gives the gradients of the `trained` inputs if there are any."""
    torch, result = peers.torch(), function(*inputs)
    if not trained:
        return lambda: function(*inputs)
    upstream = torch.rand(result.shape, generator=torch.Generator().manual_seed(0)).to(result.dtype)
    leaves = [each.detach().requires_grad_(i in trained) if i in trained else each for i, each in enumerate(inputs)]
    return lambda: torch.autograd.grad(function(*leaves), [leaves[i] for i in trained], upstream)
