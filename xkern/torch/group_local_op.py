"""Differentiable group-local convolution."""

import itertools
import math

import torch
from torch import Tensor
from torch.nn import functional

from xkern.core.arrays import Order
from xkern.core.hints import Integers
from xkern.ops.group_local import GroupLocal, GroupLocalBackwardData, GroupLocalBackwardWeight, Options
from xkern.ops.primitive import Shape
from xkern.rules import group_local as rules
from xkern.rules.operators import Arrays
from xkern.torch.operators import TorchOperator
from xkern.torch.public import as_tuple, call, needs_autocast, traceable
from xkern.torch.recording import is_exporting_onnx


class _Pass(TorchOperator[Options]):
    def order(self, steps: Options, arrays: Arrays) -> Order:
        return None


class _Forward(_Pass, rules.Forward):
    pass


class _BackwardData(_Pass, rules.BackwardData):
    pass


class _BackwardWeight(_Pass, rules.BackwardWeight):
    pass


_forward = _Forward(GroupLocal)
_backward_data, _backward_weight = _BackwardData(GroupLocalBackwardData), _BackwardWeight(GroupLocalBackwardWeight)


def _autocast(x: Tensor | None) -> Tensor | None:
    return x.to(torch.get_autocast_dtype(x.device.type)) if x is not None and needs_autocast(x) else x


def _by_torch(
    src: Tensor, weight: Tensor, bias: Tensor | None, stride: Shape, padding: Shape, dilation: Shape
) -> Tensor:
    """ONNX has no such operator, so it gets a batch of matrix products over the unfolded windows."""
    rank, shape = src.ndim - 2, [int(n) for n in weight.shape]
    groups, size, taps = shape[0], shape[1 : rank + 1], shape[rank + 2 : -1]
    padded = functional.pad(src, [side for each in padding[::-1] for side in (each, each)])
    axes = [
        [slice(i * gap, i * gap + (n - 1) * step + 1, step) for i in range(count)]
        for n, count, step, gap in zip(size, taps, stride, dilation, strict=True)
    ]
    windows = torch.stack([padded[:, :, *tap].flatten(2) for tap in itertools.product(*axes)], 2)
    positions, terms = math.prod(size), math.prod(shape[rank + 1 : -1])
    products = windows.reshape(-1, groups, terms, positions).permute(1, 3, 0, 2) @ weight.reshape(
        groups, positions, terms, -1
    )
    result = products.permute(2, 0, 3, 1).reshape(-1, groups * shape[-1], *size)
    return result if bias is None else result + bias


@traceable
def group_local(
    src: Tensor,
    weight: Tensor,
    *,
    bias: Tensor | None = None,
    stride: Integers = 1,
    padding: Integers = 0,
    dilation: Integers = 1,
) -> Tensor:
    """`xkern.group_local`, differentiable to any order. Autocast lowers its precision, as for convolutions."""
    rank = src.ndim - 2 if isinstance(src, Tensor) else 1
    steps = [as_tuple(each, rank) for each in (stride, padding, dilation)]
    if is_exporting_onnx():
        return _by_torch(src, weight, bias, *steps)
    return call(_forward, Options(*steps), (_autocast(src), _autocast(weight), _autocast(bias)))
