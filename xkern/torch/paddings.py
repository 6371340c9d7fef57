"""torch's `grid_sample` clips or reflects a position, where xkern folds the taps. That decides slopes at the edges.

`edge_rule` uses only operators, so that it serves both for tensors and as a fused formula.
"""

import functools
from typing import Any

import torch
from torch import Tensor

from xkern import math
from xkern.formulas.positions import REFLECTED
from xkern.ops.fuse import fuse
from xkern.ops.replay_recording import unchanging

_MOST_SIZES = 256


def edge_rule(coordinates: str, entry: Any, length: Any) -> tuple[Any, Any]:
    """Returns the position in pixels if it is reflected, and its slope's factor: 1, -1, or 0 up to the first pixel."""
    is_aligned = coordinates.endswith("align_corners")
    if coordinates not in REFLECTED:
        return None, 1.0 * (entry > -1 if is_aligned else (entry + 1) * length > 1)
    span = length - 1 if is_aligned else length
    period, from_edge = 2 * span + (span == 0), (entry + 1) * (span / 2)
    phase = abs(from_edge) % period
    to_turn = period - 2 * phase
    pixel = phase + (to_turn < 0) * to_turn - (0 if is_aligned else 0.5)
    return pixel, (1.0 - 2 * (from_edge < 0)) * (1.0 * (to_turn > 0) - 1.0 * (to_turn < 0)) * (pixel > 0)


@functools.cache
def _turning(coordinates: str) -> Any:
    def turn(gradient: Any, entry: Any, length: Any) -> Any:
        factor = edge_rule(coordinates, entry, length)[1]
        return math.where(factor == 0, 0, gradient * factor)

    return fuse(turn)


@functools.lru_cache(_MOST_SIZES)
def _lengths(src_size: tuple[int, ...], dtype: torch.dtype, device: torch.device) -> Tensor:
    return unchanging(torch.tensor(src_size[::-1], dtype=dtype, device=device))


def turned(grid: Tensor, src_size: tuple[int, ...], coordinates: str, gradient: Tensor) -> Tensor:
    """Returns the gradient for `grid`, from remap's."""
    return _turning(coordinates)(gradient, grid, _lengths(src_size, gradient.dtype, gradient.device), out=gradient)
