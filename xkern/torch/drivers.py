"""Runs the CPU's drivers on tensors that are known to be plain, for the calls in which each microsecond shows."""

from typing import Any

import torch
from torch import Tensor

from xkern.core.view import Memory
from xkern.ops import direct

REFUSALS = (*direct.REFUSALS, RuntimeError)  # the last is how torch refuses a size, or a sparse tensor's address
_CHANNELS_LAST = {4: torch.channels_last, 5: torch.channels_last_3d}


def memory(x: Tensor, shape: Any) -> Memory:
    """Of a tensor on the CPU, whose `shape` the caller has already asked for."""
    address, itemsize = x.data_ptr(), x.itemsize
    if x.is_neg() or address <= x.storage_offset() * itemsize:
        raise ValueError("its elements are negated lazily, or its storage was freed")
    return Memory((address, itemsize, shape, x.stride()))


def is_channels_last(x: Tensor) -> bool:
    """Of a tensor that is not contiguous. torch has no such format for signals, which raise a refusal."""
    return bool(x.is_contiguous(memory_format=_CHANNELS_LAST[x.ndim]))


def dense(gradient: Tensor) -> tuple[Tensor, bool]:
    """And whether it is channels-last. The gradient of a sum needs the copy, since it repeats one element."""
    if gradient.is_contiguous():
        return gradient, False
    return (gradient, True) if is_channels_last(gradient) else (gradient.contiguous(), False)


def run(operator: Any, shape: Any, like: Tensor, channels_last: bool, arguments: tuple[Any, ...]) -> Tensor | None:
    """A result of the type of `like`, or None if the driver declines."""
    if channels_last:
        result = torch.empty(size=shape, dtype=like.dtype, device="cpu", memory_format=_CHANNELS_LAST[like.ndim])
    else:
        result = like.new_empty(size=shape)
    written = Memory((result.data_ptr(), like.itemsize, shape, result.stride()))
    return result if operator.run((written,) + arguments) else None
