"""Lets calls on ordinary CPU tensors be replayed. See `ops.replay`."""

import functools
from collections.abc import Callable

import torch
from torch import Tensor, get_default_dtype, is_grad_enabled

from xkern.core.dtypes import DType
from xkern.ops import replay
from xkern.plans.replay import Library
from xkern.torch.framework import XKERN_TYPES
from xkern.torch.internals import empty_on_cpu, is_autocast_on, is_observed


def _state() -> int:
    return -1 if is_observed() or is_autocast_on() else id(get_default_dtype())


def _room(tensor: Tensor) -> int:
    """Returns how many elements the storage has from the tensor's first on, since it may have been shrunk.

    It is -1 for a tensor that cannot be replayed. DLPack reports types such as uint4 as bytes, so those get -1 too.
    """
    if (dtype := XKERN_TYPES.get(tensor.dtype)) is None or (tensor.requires_grad and is_grad_enabled()):
        return -1
    return -1 if tensor.is_neg() else tensor.untyped_storage().nbytes() // dtype.itemsize - int(tensor.storage_offset())


def _maker(shape: tuple[int, ...], strides: tuple[int, ...], dtype: DType) -> Callable[[], Tensor]:
    return functools.partial(empty_on_cpu, shape, strides, getattr(torch, dtype.name))


def enable() -> None:
    replay.take_by_identity(torch.dtype)
    replay.take_tensors(Library(_state, _room, _maker), Tensor, torch.nn.Parameter)
