"""The rules of group-local convolution. Each of its three passes is bilinear, with the other two as its gradients."""

import abc
from collections.abc import Sequence

from xkern.ops.group_local import GroupLocal, GroupLocalBackwardData, GroupLocalBackwardWeight, Options
from xkern.ops.primitive import Numbers, Shape
from xkern.rules.formulas import unbroadcast
from xkern.rules.operators import Array, Arrays, Derivatives, Kept, Operator, joined, total


class _Pass(Operator[Options]):
    """Under vmap, samples that share a weight are more images. Samples with weights of their own are more groups."""

    @abc.abstractmethod
    def for_input(self, position: int, steps: Options, grad: Array, other: Array, shape: Shape) -> Array:
        """Returns the gradient for one of the first two inputs, from its shape and the other one."""

    def keep(self, steps: Options, arrays: Arrays, numbers: Numbers, result: Array, wanted: Sequence[bool]) -> Kept:
        first, second = arrays[:2]
        others = second if wanted[0] else None, first if wanted[1] else None
        return others, (steps, (*first.shape,), (*second.shape,))

    def gradients(self, note: Numbers, saved: Arrays, wanted: Sequence[bool], grads: Sequence[Array]) -> Derivatives:
        (steps, *shapes), (grad,) = note, grads
        found = [self.for_input(i, steps, grad, saved[i], shapes[i]) if wanted[i] else None for i in range(2)]
        if self.primitive_type is GroupLocal:
            found.append(unbroadcast(self.framework, grad, grad.shape[1:]) if wanted[2] else None)
        return found

    def tangent(self, steps: Options, arrays: Arrays, numbers: Numbers, result: Array, tangents: Arrays) -> Array:
        pairs, no_bias = [(tangents[0], arrays[1]), (arrays[0], tangents[1])], [None] * len(arrays[2:])
        terms = [self(steps, (*pair, *no_bias), numbers) for pair in pairs if all(x is not None for x in pair)]
        return total(terms + [self.framework.broadcast(x, result.shape) for x in tangents[2:] if x is not None])

    def _convolved(self, steps: Options, src: Array, weight: Array) -> Array:
        return self.framework.operators[GroupLocal](steps, (src, weight, None))

    def _for_data(self, steps: Options, weight: Array, grad: Array, shape: Shape) -> Array:
        return self.framework.operators[GroupLocalBackwardData](steps, (weight, grad), (shape,))

    def _for_weight(self, steps: Options, src: Array, grad: Array, shape: Shape) -> Array:
        return self.framework.operators[GroupLocalBackwardWeight](steps, (src, grad), (shape,))

    def _as_groups(self, count: int, is_batched: bool, images: Array) -> Array:
        return joined(self.framework.for_all(count, is_batched, images).swapaxes(0, 1), 1)


class Forward(_Pass):
    def for_input(self, position: int, steps: Options, grad: Array, other: Array, shape: Shape) -> Array:
        return (self._for_weight if position else self._for_data)(steps, other, grad, shape)

    def batching_rule(
        self, count: int, batched: Sequence[bool], steps: Options, arrays: Arrays, numbers: Numbers
    ) -> Array:
        src, weight, bias = arrays
        if not any(batched[1:]):
            return self(steps, (joined(src), weight, bias))
        weight = joined(self.framework.for_all(count, batched[1], weight))
        bias = None if bias is None else joined(self.framework.for_all(count, batched[2], bias))
        return _from_groups(count, self(steps, (self._as_groups(count, batched[0], src), weight, bias)))


class BackwardData(_Pass):
    def for_input(self, position: int, steps: Options, grad: Array, other: Array, shape: Shape) -> Array:
        return self._convolved(steps, grad, other) if position else self._for_weight(steps, grad, other, shape)

    def batching_rule(
        self, count: int, batched: Sequence[bool], steps: Options, arrays: Arrays, numbers: Numbers
    ) -> Array:
        (weight, grad), ((images, channels, *size),) = arrays, numbers
        if not batched[0]:
            return self(steps, (weight, joined(grad)), ((count * images, channels, *size),))
        folded = joined(weight), self._as_groups(count, batched[1], grad)
        return _from_groups(count, self(steps, folded, ((images, count * channels, *size),)))


class BackwardWeight(_Pass):
    def for_input(self, position: int, steps: Options, grad: Array, other: Array, shape: Shape) -> Array:
        return self._convolved(steps, other, grad) if position else self._for_data(steps, grad, other, shape)

    def batching_rule(
        self, count: int, batched: Sequence[bool], steps: Options, arrays: Arrays, numbers: Numbers
    ) -> Array:
        groups, *others = numbers[0]
        images = [self._as_groups(count, *pair) for pair in zip(batched, arrays, strict=True)]
        return self(steps, images, ((count * groups, *others),))


def _from_groups(count: int, images: Array) -> Array:
    length, channels, *size = images.shape
    return images.reshape(length, count, channels // count, *size).swapaxes(0, 1)
