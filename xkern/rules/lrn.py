"""The rules of LRN and of its gradient. What lies beyond that gradient is the framework's own arithmetic."""

from collections.abc import Sequence

from xkern.core import dtypes, layouts
from xkern.core.checks import optional_integer
from xkern.ops.lrn import LrnBackward, Options
from xkern.ops.primitive import Numbers
from xkern.rules.operators import Array, Arrays, Derivatives, Framework, Kept, Operator, total
from xkern.rules.separable import reorder

_PLAIN = layouts.parse("layout", "NCHW")


class _Pass(Operator[Options]):
    def keep(self, options: Options, arrays: Arrays, numbers: Numbers, result: Array, wanted: Sequence[bool]) -> Kept:
        return arrays, options


class Forward(_Pass):
    def gradients(self, options: Options, saved: Arrays, wanted: Sequence[bool], grads: Sequence[Array]) -> Derivatives:
        return (self.framework.operators[LrnBackward](options, (saved[0], self.framework.spread(grads[0]))),)

    def tangent(self, options: Options, arrays: Arrays, numbers: Numbers, result: Array, tangents: Arrays) -> Array:
        return _Along(self.framework, arrays[0], tangents[0], options).of_result()


class Backward(_Pass):
    def gradients(self, options: Options, saved: Arrays, wanted: Sequence[bool], grads: Sequence[Array]) -> Derivatives:
        """A Hessian is symmetric, so the gradient for `src` is a derivative along the one that comes in."""
        src, grad_out = saved
        derivatives = _Along(self.framework, src, grads[0], options)
        return derivatives.of_gradient(grad_out) if wanted[0] else None, derivatives.of_result() if wanted[1] else None

    def tangent(
        self, options: Options, arrays: Arrays, numbers: Numbers, result: Array, tangents: Derivatives
    ) -> Array:
        (src, grad_out), (for_src, for_grad) = arrays, tangents
        terms = [] if for_src is None else [_Along(self.framework, src, for_src, options).of_gradient(grad_out)]
        return total(terms if for_grad is None else [*terms, self(options, (src, for_grad))])


class _Along:
    """The derivatives as `src` moves along `direction`, where y = x·ω^-beta and ω = k + scale·Σx²."""

    def __init__(self, framework: Framework, src: Array, direction: Array, options: Options) -> None:
        _, alpha, self._beta, k, mode, even_window, layout, channels, _ = options
        size, self._channels = int(options.size), optional_integer("channels", channels)
        self._framework, self._dtype, self._blocked = framework, framework.dtype(src), None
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

    def of_result(self) -> Array:
        return self._as_given((self._direction - self._beta * self._x * self._growth) * self._decay)

    def of_gradient(self, grad_out: Array) -> Array:
        own, mirrored = self._widened(grad_out) * self._decay, self._reach[::-1]
        shared = self._sums(own * self._x / self._omega, *mirrored)
        moved = self._sums(own * (self._direction - (self._beta + 1) * self._x * self._growth) / self._omega, *mirrored)
        neighbours = 2 * self._scale * (self._direction * shared + self._x * moved)
        return self._as_given(-self._beta * (own * self._growth + neighbours))

    def _sums(self, x: Array, before: int, after: int) -> Array:
        for axis in self._axes:
            farthest = max(x.shape[axis] - 1, 0)
            x = total(self._framework.shifts(x, axis, min(before, farthest), min(after, farthest)))
        return x

    def _widened(self, x: Array) -> Array:
        plain = reorder(self._framework, x, self._blocked, _PLAIN, self._channels) if self._blocked else x
        return self._framework.cast(plain, dtypes.arithmetic(self._dtype))

    def _as_given(self, x: Array) -> Array:
        given = reorder(self._framework, x, _PLAIN, self._blocked, None) if self._blocked else x
        return self._framework.cast(given, self._dtype)
