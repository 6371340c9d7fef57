"""xkern's work under the signatures of torch's kernels, whose results are dense and have no history."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

from torch import Tensor

from xkern.acceleration.routing import are_finite
from xkern.core.errors import refusal
from xkern.core.view import dense_strides
from xkern.ops.sampling import Options, unfinished
from xkern.torch import drop_ins, internals, interpolate_op
from xkern.torch.framework import TORCH
from xkern.torch.promises import in_order
from xkern.torch.remap_op import REMAP

_MODES, _PADDINGS = ("bilinear", "nearest", "bicubic"), ("zeros", "border", "reflection")

normalise = drop_ins.local_response_norm


def is_observed(x: Tensor) -> bool:
    return internals.needs_of((x,)) is internals.DISPATCHER


def _below_autograd(kernel: Callable[..., Any]) -> Callable[..., Any]:
    """Tangents have been dealt with above a kernel, and torch cannot even be asked about them here."""

    @functools.wraps(kernel)
    def run(*arguments: object) -> object:
        with internals.forward_mode(False):
            return kernel(*arguments)

    return run


def _remap_options(x: Tensor, grid: Tensor, mode: int, padding: int, align_corners: bool) -> Options:
    if padding and not are_finite(grid.detach()):
        raise refusal(ValueError("torch takes a NaN in the grid for a position"))
    return drop_ins.sampling_options(x, _MODES[mode], _PADDINGS[padding], align_corners)


def _resized(
    x: Tensor, mode: str, antialias: bool, is_backward: bool, size: Sequence[int], rest: Sequence[Any]
) -> Tensor:
    align_corners, *factors = (False, *rest) if mode.startswith("nearest") else rest
    options = interpolate_op.OPTIONS[mode, align_corners, antialias, is_backward]
    # The dispatcher leaves out the last factors if they are None.
    numbers = (*size,), (*factors, *[0.0] * (len(size) - len(factors))) if factors else None
    return interpolate_op.operator_for(mode, x.dtype).run(options, (x.detach(),), numbers)


@_below_autograd
def upsample(mode: str, antialias: bool, x: Tensor, size: Sequence[int], *rest: Any) -> Tensor:
    return _resized(x, mode, antialias, False, size, rest)


@_below_autograd
def upsample_backward(
    mode: str, antialias: bool, grad: Tensor, size: Sequence[int], shape: Sequence[int], *rest: Any
) -> Tensor:
    result = _resized(TORCH.spread(grad), mode, antialias, True, shape[2:], rest)
    keeps_format = mode.endswith("linear") or (mode.startswith("nearest") and len(size) == 2)  # as torch's kernels do
    return result if keeps_format else _dense(result)


def _dense(result: Tensor) -> Tensor:
    """Gives even the axes of length 1 the strides of a new tensor."""
    strides = dense_strides(result.shape, None)
    return result if result.stride() == strides else in_order(result, None).as_strided(result.shape, strides)


@_below_autograd
def grid_sample(x: Tensor, grid: Tensor, mode: int, padding: int, align_corners: bool) -> Tensor:
    options = _remap_options(x, grid, mode, padding, align_corners)
    return _dense(REMAP.forward.run(options, (x.detach(), grid.detach(), None, None, None), (0, None, None)))


@_below_autograd
def grid_sample_backward(
    grad: Tensor, x: Tensor, grid: Tensor, mode: int, padding: int, align_corners: bool, wanted: Sequence[bool]
) -> tuple[Tensor | None, Tensor]:
    options = unfinished(_remap_options(x, grid, mode, padding, align_corners))
    grad, positions, for_x = TORCH.spread(grad.detach()), (grid.detach(), None, None, None), None
    if wanted[0]:
        for_x = _dense(REMAP.backward_data.run(options, (grad, *positions), (0, (*x.shape,))))
    if not wanted[1]:  # torch's kernel always gives a tensor, which the compiler may look at
        return for_x, grid.new_zeros(grid.shape)
    return for_x, _dense(REMAP.backward_positions.run(options, (x.detach(), *positions, grad), (0,)))
