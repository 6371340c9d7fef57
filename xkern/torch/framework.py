"""What the shared rules need of torch. Its older vmap, behind `is_grads_batched`, lacks some of NumPy's spellings."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional

from xkern.core import dtypes
from xkern.core.dtypes import DType
from xkern.ops.primitive import Record
from xkern.rules.operators import Arrays, Framework, Kind
from xkern.torch.captures import with_numbers

_TORCH_TYPES = {dtype: getattr(torch, dtype.name) for dtype in dtypes.ALL}
XKERN_TYPES = {theirs: ours for ours, theirs in _TORCH_TYPES.items()}
_NUMBERS: dict[type, type] = {bool: bool, int: int, torch.SymInt: int}


class _Torch(Framework):
    xp, array_types = torch, Tensor

    def dtype(self, x: Tensor) -> DType:
        return XKERN_TYPES[x.dtype]

    def cast(self, x: Tensor, dtype: DType) -> Tensor:
        return x.to(_TORCH_TYPES[dtype])

    def detached(self, x: Tensor) -> Tensor:
        return x.detach()

    def zeros(self, shape: Sequence[int], like: Tensor) -> Tensor:
        return like.new_zeros(shape)

    def arange(self, length: int, dtype: DType, beside: Tensor) -> Tensor:
        return torch.arange(length, dtype=_TORCH_TYPES[dtype], device=beside.device)

    def broadcast(self, x: Tensor, shape: Sequence[int]) -> Tensor:
        return x.expand(shape)

    def appended(self, x: Tensor, more: Tensor) -> Tensor:
        return torch.cat([x, more], -1)

    def shifts(self, x: Tensor, axis: int, before: int, after: int) -> list[Tensor]:
        padded = functional.pad(x, [0, 0] * (x.ndim - 1 - axis) + [before, after])
        return [padded.narrow(axis, start, x.shape[axis]) for start in range(before + after + 1)]

    def kinds(self, options: Record, arguments: Arrays) -> tuple[Kind, ...]:
        given = with_numbers(options, arguments, False)
        return tuple(
            [
                (XKERN_TYPES[x.dtype], not x.ndim) if isinstance(x, Tensor) else _NUMBERS.get(type(x), float)
                for x in given
            ]
        )

    def spread(self, grad: Tensor) -> Tensor:
        """The gradient of a sum repeats one element, and so is copied."""
        return grad if grad.is_contiguous() or 0 not in grad.stride() else grad.contiguous()


TORCH = _Torch()
