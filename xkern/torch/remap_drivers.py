"""The commonest call of remap, straight on the CPU's drivers: (N, C, ...) images, a map for each, one whole fill.

Each function gives the result or None, or raises a refusal.
"""

from typing import Any

import torch
from torch import Tensor

from xkern.ops import direct, remap_operators
from xkern.plans.remap import Settings
from xkern.torch.drivers import dense, is_channels_last, memory, run

Key = tuple[str, str, int, str, bool]  # interpolation, border, fill, coordinates, as_torch


def key_of(index: Tensor | None, settings: tuple[Any, ...]) -> Key:
    interpolation, border, _, (fill,), layout, channels, coordinates, as_torch = settings
    if index is not None or layout is not None or channels is not None:
        raise ValueError("it is to be described")
    return interpolation, border, fill, coordinates, as_torch


@direct.cached
def _driver(which: str, dtype: torch.dtype, entry_type: torch.dtype, rank: int, channels: int, key: Key) -> Any:
    interpolation, border, fill, coordinates, as_torch = key
    if rank not in (2, 3) or not (dtype.is_floating_point and entry_type.is_floating_point):
        raise TypeError("it is to be described")
    settings = Settings(interpolation, border, fill, coordinates, None, None, spreads_nan=as_torch)
    if which == "map" and entry_type.itemsize < 4:
        raise TypeError("its gradient has another type")
    return remap_operators.batch_operator(which, dtype, rank, channels, entry_type, settings)


def _find(which: str, images: Tensor, src_shape: Any, map_xy: Tensor, key: Key) -> tuple[Any, ...]:
    """The operator, its arguments from the map on, and the shape of the forward pass's result."""
    count, *size, rank = shape = map_xy.shape
    if not (images.is_cpu and map_xy.is_cpu and count == src_shape[0] and len(size) == rank == len(src_shape) - 2):
        raise ValueError("it is to be described")
    operator, others = _driver(which, images.dtype, map_xy.dtype, rank, src_shape[1], key)
    return operator, (memory(map_xy, shape), None, None) + others, (count, src_shape[1], *size)


def forward(src: Tensor, map_xy: Tensor, key: Key) -> Tensor | None:
    operator, arguments, shape = _find("forward", src, src_shape := src.shape, map_xy, key)
    channels_last = not src.is_contiguous() and is_channels_last(src)
    return run(operator, shape, src, channels_last, (memory(src, src_shape),) + arguments)


def backward_data(grad_out: Tensor, map_xy: Tensor, src_shape: Any, key: Key) -> Tensor | None:
    operator, arguments, shape = _find("data", grad_out, src_shape, map_xy, key)
    if grad_out.shape != shape:
        return None
    grad_out, channels_last = dense(grad_out)
    return run(operator, tuple(src_shape), grad_out, channels_last, (memory(grad_out, shape),) + arguments)


def backward_map(src: Tensor, map_xy: Tensor, grad_out: Tensor, key: Key) -> Tensor | None:
    operator, arguments, shape = _find("map", src, src_shape := src.shape, map_xy, key)
    if grad_out.shape != shape or grad_out.dtype is not src.dtype or not grad_out.is_cpu:
        return None
    grad_out, _ = dense(grad_out)
    return run(operator, map_xy.shape, map_xy, False, (memory(src, src_shape), memory(grad_out, shape)) + arguments)
