"""Runs the CPU's drivers on tensors that are known to be plain, for the calls in which each microsecond shows."""

from typing import Any

import torch
from torch import Tensor

from xkern.core.view import Memory

_CHANNELS_LAST = {4: torch.channels_last, 5: torch.channels_last_3d}


def memory(x: Tensor) -> Memory:
    """The address is 0, which a driver declines, if the elements are not simply there."""
    address, itemsize = x.data_ptr(), x.itemsize
    is_plain = x.is_cpu and not x.is_neg() and address > x.storage_offset() * itemsize  # or its storage was freed
    return Memory((address if is_plain else 0, itemsize, x.shape, x.stride()))


def is_channels_last(x: Tensor) -> bool:
    """Of a tensor that is not contiguous. torch has no such format for signals, which raise a refusal."""
    return bool(x.is_contiguous(memory_format=_CHANNELS_LAST[x.ndim]))


def run(operator: Any, shape: Any, like: Tensor, channels_last: bool, *arguments: Any) -> Tensor | None:
    """A result of the type of `like`, or None if the driver declines."""
    try:
        if channels_last:
            result = torch.empty(size=shape, dtype=like.dtype, device="cpu", memory_format=_CHANNELS_LAST[like.ndim])
        else:
            result = like.new_empty(size=shape)
    except RuntimeError:  # how torch refuses a size
        return None
    written = Memory((result.data_ptr(), like.itemsize, shape, result.stride()))
    return result if operator.run((written, *arguments)) else None
