"""The derivatives of LRN and of its gradient along a direction. They are torch's arithmetic, to be derived again."""

import torch
from torch import Tensor
from torch.nn import functional

from xkern.core import layouts
from xkern.core.checks import optional_integer
from xkern.ops.lrn import Options
from xkern.torch.operators import total
from xkern.torch.resample_op import reorder

_PLAIN = layouts.parse("layout", "NCHW")


class LrnDerivatives:
    """The derivatives as `src` moves along `direction`, where y = x·ω^-beta and ω = k + scale·Σx²."""

    def __init__(self, src: Tensor, direction: Tensor, options: Options) -> None:
        _, alpha, self._beta, k, mode, even_window, layout, channels, _ = options
        size, self._channels = int(options.size), optional_integer("channels", channels)
        self._dtype, self._blocked = src.dtype, None
        channel, spatial = 1, tuple(range(2, src.ndim))
        if layout is not None and (named := layouts.parse("layout", layout)).block_size:
            self._blocked, spatial = named, _PLAIN.spatial
        elif layout is not None:
            channel, spatial = named.channel or 0, named.spatial
        self._axes = (channel,) if mode.lower() == "across" else spatial
        self._reach = [(size if even_window.lower() == side else size - 1) // 2 for side in ("before", "after")]
        self._scale = alpha / size ** len(self._axes)

        self._x, self._direction = self._widened(src), self._widened(direction)
        self._omega = k + self._scale * self._sums(self._x * self._x, *self._reach)
        self._decay = self._omega**-self._beta
        # The derivative of log ω.
        self._growth = 2 * self._scale * self._sums(self._x * self._direction, *self._reach) / self._omega

    def of_result(self) -> Tensor:
        return self._as_given((self._direction - self._beta * self._x * self._growth) * self._decay)

    def of_gradient(self, grad_out: Tensor) -> Tensor:
        own, mirrored = self._widened(grad_out) * self._decay, self._reach[::-1]
        shared = self._sums(own * self._x / self._omega, *mirrored)
        moved = self._sums(own * (self._direction - (self._beta + 1) * self._x * self._growth) / self._omega, *mirrored)
        neighbours = 2 * self._scale * (self._direction * shared + self._x * moved)
        return self._as_given(-self._beta * (own * self._growth + neighbours))

    def _sums(self, x: Tensor, before: int, after: int) -> Tensor:
        for axis in self._axes:
            length = x.shape[axis]
            left, right = (min(each, max(length - 1, 0)) for each in (before, after))
            padded = functional.pad(x, [0, 0] * (x.ndim - 1 - axis) + [left, right])
            x = total([padded.narrow(axis, start, length) for start in range(left + right + 1)])
        return x

    def _widened(self, x: Tensor) -> Tensor:
        plain = reorder(x, self._blocked, _PLAIN, self._channels) if self._blocked else x
        return plain.to(torch.promote_types(x.dtype, torch.float32))

    def _as_given(self, x: Tensor) -> Tensor:
        return (reorder(x, _PLAIN, self._blocked, None) if self._blocked else x).to(self._dtype)
