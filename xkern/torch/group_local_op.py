"""Differentiable group-local convolution. Each of its three passes is bilinear, with the other two as its gradients."""

import abc
import itertools
import math
from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional

from xkern.core.arrays import Order
from xkern.core.hints import Integers
from xkern.ops.group_local import GroupLocal, GroupLocalBackwardData, GroupLocalBackwardWeight, Options
from xkern.ops.primitive import Numbers, Shape
from xkern.torch.operators import Arrays, Kept, Tensors, TorchOperator, for_all, total
from xkern.torch.public import as_tuple, call, needs_autocast, traceable
from xkern.torch.recording import is_exporting_onnx
from xkern.torch.sums import unbroadcast


class _Pass(TorchOperator[Options], abc.ABC):
    """Under vmap, samples that share a weight are more images. Samples with weights of their own are more groups."""

    @abc.abstractmethod
    def for_input(self, position: int, steps: Options, grad: Tensor, other: Tensor, shape: Shape) -> Tensor:
        """Returns the gradient for one of the first two inputs, from its shape and the other one."""

    def order(self, steps: Options, arrays: Arrays) -> Order:
        return None

    def keep(self, steps: Options, arrays: Arrays, numbers: Numbers, result: Tensor, wanted: Sequence[bool]) -> Kept:
        first, second = arrays[:2]
        others = second if wanted[0] else None, first if wanted[1] else None
        return others, (steps, (*first.shape,), (*second.shape,))

    def gradients(self, note: Numbers, saved: Arrays, wanted: Sequence[bool], grads: Sequence[Tensor]) -> Tensors:
        (steps, *shapes), (grad,) = note, grads
        found = [self.for_input(i, steps, grad, saved[i], shapes[i]) if wanted[i] else None for i in range(2)]
        if self.primitive_type is GroupLocal:
            found.append(unbroadcast(grad, grad.shape[1:]) if wanted[2] else None)
        return found

    def tangent(self, steps: Options, arrays: Arrays, numbers: Numbers, result: Tensor, tangents: Arrays) -> Tensor:
        pairs, no_bias = [(tangents[0], arrays[1]), (arrays[0], tangents[1])], [None] * len(arrays[2:])
        terms = [self(steps, (*pair, *no_bias), numbers) for pair in pairs if all(x is not None for x in pair)]
        return total(terms + [each.expand(result.shape) for each in tangents[2:] if each is not None])


class _Forward(_Pass):
    def for_input(self, position: int, steps: Options, grad: Tensor, other: Tensor, shape: Shape) -> Tensor:
        return (_backward_weight if position else _backward_data)(steps, (other, grad), (shape,))

    def batching_rule(
        self, count: int, batched: Sequence[bool], steps: Options, arrays: Arrays, numbers: Numbers
    ) -> Tensor:
        src, weight, bias = arrays
        if not any(batched[1:]):
            return self(steps, (src.flatten(0, 1), weight, bias))
        weight = for_all(count, batched[1], weight).flatten(0, 1)
        bias = None if bias is None else for_all(count, batched[2], bias).flatten(0, 1)
        return _from_groups(count, self(steps, (_as_groups(count, batched[0], src), weight, bias)))


class _BackwardData(_Pass):
    def for_input(self, position: int, steps: Options, grad: Tensor, other: Tensor, shape: Shape) -> Tensor:
        return _forward(steps, (grad, other, None)) if position else _backward_weight(steps, (grad, other), (shape,))

    def batching_rule(
        self, count: int, batched: Sequence[bool], steps: Options, arrays: Arrays, numbers: Numbers
    ) -> Tensor:
        (weight, grad), ((images, channels, *size),) = arrays, numbers
        if not batched[0]:
            return self(steps, (weight, grad.flatten(0, 1)), ((count * images, channels, *size),))
        folded = weight.flatten(0, 1), _as_groups(count, batched[1], grad)
        return _from_groups(count, self(steps, folded, ((images, count * channels, *size),)))


class _BackwardWeight(_Pass):
    def for_input(self, position: int, steps: Options, grad: Tensor, other: Tensor, shape: Shape) -> Tensor:
        return _forward(steps, (other, grad, None)) if position else _backward_data(steps, (grad, other), (shape,))

    def batching_rule(
        self, count: int, batched: Sequence[bool], steps: Options, arrays: Arrays, numbers: Numbers
    ) -> Tensor:
        groups, *others = numbers[0]
        images = [_as_groups(count, *pair) for pair in zip(batched, arrays, strict=True)]
        return self(steps, images, ((count * groups, *others),))


_forward = _Forward(GroupLocal)
_backward_data, _backward_weight = _BackwardData(GroupLocalBackwardData), _BackwardWeight(GroupLocalBackwardWeight)


def _as_groups(count: int, is_batched: bool, images: Tensor) -> Tensor:
    return for_all(count, is_batched, images).transpose(0, 1).flatten(1, 2)


def _from_groups(count: int, images: Tensor) -> Tensor:
    return images.unflatten(1, (count, images.shape[1] // count)).transpose(0, 1)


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
