"""Differentiable local response normalization."""

from torch import Tensor

from xkern.ops.lrn import Lrn, LrnBackward, Options
from xkern.rules import lrn as rules
from xkern.torch.operators import TorchOperator
from xkern.torch.public import call, traceable


class _Forward(TorchOperator[Options], rules.Forward):
    pass


class _Backward(TorchOperator[Options], rules.Backward):
    pass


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
