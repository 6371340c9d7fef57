"""Differentiable local response normalization."""

from collections.abc import Sequence

from torch import Tensor

from xkern.ops.lrn import Lrn, LrnBackward, Options
from xkern.ops.primitive import Numbers
from xkern.torch.lrn_derivatives import LrnDerivatives
from xkern.torch.operators import Arrays, Kept, Tensors, TorchOperator, spread, total
from xkern.torch.public import call, traceable


class _Pass(TorchOperator[Options]):
    def keep(self, options: Options, arrays: Arrays, numbers: Numbers, result: Tensor, wanted: Sequence[bool]) -> Kept:
        return arrays, options


class _Forward(_Pass):
    def gradients(self, options: Options, saved: Arrays, wanted: Sequence[bool], grads: Sequence[Tensor]) -> Tensors:
        return (_backward(options, (saved[0], spread(grads[0]))),)

    def tangent(self, options: Options, arrays: Arrays, numbers: Numbers, result: Tensor, tangents: Arrays) -> Tensor:
        return LrnDerivatives(arrays[0], tangents[0], options).of_result()


class _Backward(_Pass):
    def gradients(self, options: Options, saved: Arrays, wanted: Sequence[bool], grads: Sequence[Tensor]) -> Tensors:
        """A Hessian is symmetric, so the gradient for `src` is a derivative along the one that comes in."""
        src, grad_out = saved
        derivatives = LrnDerivatives(src, grads[0], options)
        return derivatives.of_gradient(grad_out) if wanted[0] else None, derivatives.of_result() if wanted[1] else None

    def tangent(self, options: Options, arrays: Arrays, numbers: Numbers, result: Tensor, tangents: Tensors) -> Tensor:
        (src, grad_out), (for_src, for_grad) = arrays, tangents
        terms = [] if for_src is None else [LrnDerivatives(src, for_src, options).of_gradient(grad_out)]
        return total(terms if for_grad is None else [*terms, self(options, (src, for_grad))])


FORWARD, _backward = _Forward(Lrn), _Backward(LrnBackward)


@traceable
def lrn(
    src: Tensor,
    size: int = 5,
    *,
    alpha: float = 1e-4,
    beta: float = 0.75,
    k: float = 1.0,
    mode: str = "across",
    even_window: str = "shrink",
    layout: str | None = None,
    channels: int | None = None,
) -> Tensor:
    """`xkern.lrn`, differentiable in `src`. Only `src` is kept for the backward pass."""
    return call(FORWARD, Options(size, alpha, beta, k, mode, even_window, layout, channels, doubts_layout=True), (src,))
