"""Resizing with torch's placement of samples, whose positions are rounded floats where xkern's are exact."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor

from xkern.core.arrays import check_fits
from xkern.core.dtypes import DType, float32, float64, int64
from xkern.core.entry import operator
from xkern.core.view import CPU
from xkern.ops.resample import resample_by_tables, resample_by_tables_backward
from xkern.ops.resample_taps import Taps, keys
from xkern.torch.registry import Result, define, order_of

_TABLE_WORDS = 32  # held for each sample of an axis while its table is built
# The kernel of each antialiased mode, as a function of distance, and its radius.
FILTERS: dict[str, tuple[Callable[[np.ndarray], np.ndarray], int]] = {
    "bilinear": (lambda distance: np.maximum(1 - distance, 0), 1),
    "bicubic": (lambda distance: keys(distance, -0.5), 2),
    "lanczos": (lambda distance: np.where(distance < 3, np.sinc(distance) * np.sinc(distance / 3), 0), 3),
}


def _step(source: int, size: int, factor: float | None, align_corners: bool, real: DType) -> float:
    """The distance between two outputs, in source samples."""
    if align_corners:
        return float(real.type(source - 1) / real.type(size - 1)) if size > 1 else 0.0
    return float(real.type(source) / real.type(size) if factor is None else real.type(1 / factor))


def _nearest(source: int, size: int, factor: float | None, exact: bool, real: DType, small_image: bool) -> Taps:
    """torch has a kernel of its own for small images, which ignores a factor that gives 1 or 2 times the size."""
    outputs = np.arange(size)
    if small_image and not exact and size in (source, 2 * source):
        return Taps(outputs * source // size)
    step = _step(source, size, factor, False, float32 if small_image else real)
    return Taps(np.minimum(((outputs + exact / 2) * step).astype(float32).astype(int64), source - 1))


def _area(source: int, size: int) -> Taps:
    """The plain mean of every sample that an output's interval touches."""
    outputs = np.arange(size)[:, None]
    first, end = outputs * source // size, -(-(outputs + 1) * source // size)
    indices = first + np.arange((end - first).max())
    return Taps(indices, (indices < end) / (end - first))


def _antialiased(source: int, size: int, step: float, mode: str, real: DType) -> Taps:
    (kernel, radius), widening = FILTERS[mode], max(step, 1)
    centres = (step * (np.arange(size)[:, None] + 0.5)).astype(real).astype(float64)
    first = np.maximum(centres - radius * widening + 0.5, 0).astype(int64)
    end = np.minimum(centres + radius * widening + 0.5, source).astype(int64)
    indices = first + np.arange(max((end - first).max(), 1))
    weights = np.where(indices < end, kernel(abs(indices + 0.5 - centres) / widening), 0)
    totals = weights.sum(axis=1, keepdims=True)
    return Taps(indices, weights / np.where(totals == 0, 1, totals))


def _blended(
    source: int, size: int, factor: float | None, mode: str, align_corners: bool, antialias: bool, real: DType
) -> Taps:
    if mode == "area":
        return _area(source, size)
    outputs, step = np.arange(size), _step(source, size, factor, align_corners, real)
    if size == source and (antialias or mode != "bicubic"):
        return Taps(outputs[:, None], np.ones((size, 1)))
    if antialias:
        return _antialiased(source, size, step, mode, real)
    positions = (step * outputs if align_corners else step * (outputs + 0.5) - 0.5).astype(real).astype(float64)
    below = np.minimum(np.floor(positions if mode == "bicubic" else np.maximum(positions, 0)), source - 1)[:, None]
    offsets = np.arange(-1, 3) if mode == "bicubic" else np.arange(2)
    distances = abs(np.clip(positions[:, None] - below, 0, 1) - offsets)
    weights = keys(distances, -0.75) if mode == "bicubic" else 1 - distances
    return Taps(np.clip(below.astype(int64) + offsets, 0, source - 1), weights)


@operator
def _resize(
    x: Tensor,
    size: list[int],
    factors: list[float] | None,
    mode: str,
    align_corners: bool,
    antialias: bool,
    transposed: bool,
) -> Tensor:
    sizes = (size, x.shape[2:]) if transposed else (x.shape[2:], size)
    real, nearest = float64 if x.dtype == torch.float64 else float32, mode.startswith("nearest")

    def tables() -> list[Taps]:
        check_fits((_TABLE_WORDS, max(sizes[1]) + (0 if nearest else max(sizes[0]))), int64, CPU)
        axes = [(sizes[0][i], sizes[1][i], factors[i] if factors else None) for i in range(len(size))]
        if nearest:
            small_image = len(size) == 2 and sum(sizes[1]) <= 128
            return [_nearest(*axis, mode == "nearest-exact", real, small_image) for axis in axes]
        return [_blended(*axis, mode, align_corners, antialias, real) for axis in axes]

    key = (mode, align_corners, antialias, real, tuple(factors or ()))
    if transposed:
        return resample_by_tables_backward("interpolate", x, tuple(size), tables, key)
    return resample_by_tables("interpolate", x, tuple(size), tables, key, nearest=nearest)


@define(
    "interpolate(Tensor input, SymInt[] size, float[]? scale_factor, str mode, bool align_corners, bool antialias, "
    "bool transposed) -> Tensor",
    lambda x, size, *settings: Result((*x.shape[:2], *size), x.dtype, order_of(x)),
)
def resize(*arguments: Any) -> Tensor:
    return _resize(*arguments)


def _save(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    x, _, *rule, transposed = inputs
    ctx.back = (x.shape[2:], *rule, not transposed)


resize.register_autograd(lambda ctx, grad: (resize(grad, *ctx.back), *[None] * len(ctx.back)), setup_context=_save)
