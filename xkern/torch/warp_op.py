"""Differentiable warp."""

from collections.abc import Sequence

from torch import Tensor

from xkern.core.hints import ArrayLike, Reals
from xkern.ops.sampling import Options, fill_for
from xkern.ops.warp import Warp, WarpBackwardData, WarpBackwardMatrix
from xkern.plans.post import NO_POST_OPS
from xkern.rules.sampling import Matrices
from xkern.torch.framework import TORCH
from xkern.torch.public import as_tuple, call, result_type, traceable
from xkern.torch.remap_op import REMAP
from xkern.torch.sampling import BackwardData, BackwardPositions, Forward, SamplingOperator, as_fill, as_tensor

_WARP = Matrices[SamplingOperator](TORCH, REMAP)
_WARP.forward, _WARP.backward_data = Forward(Warp, _WARP), BackwardData(WarpBackwardData, _WARP)
_WARP.backward_positions = BackwardPositions(WarpBackwardMatrix, _WARP)


@traceable
def warp(
    src: Tensor,
    matrix: ArrayLike,
    size: int | Sequence[int] | None = None,
    *,
    index: ArrayLike | None = None,
    samples: int = 1,
    interpolation: str = "linear",
    border: str = "constant",
    border_value: Reals | None = None,
    layout: str | None = None,
    channels: int | None = None,
    out_layout: str | None = None,
    out_dtype: object = None,
    post_ops: Sequence[object] = (),
    nodata: float | None = None,
    min_valid: float = 0.5,
    alpha: bool | None = None,
) -> Tensor:
    """`xkern.warp`, differentiable in `src` and `matrix`. `post_ops`, `nodata` and `alpha` have no derivative."""
    dtype = result_type("warp", out_dtype, post_ops)
    options = Options(
        interpolation, border, "pixel", samples, layout, channels, False,
        out_layout, dtype, NO_POST_OPS, nodata, min_valid, alpha, doubts_layout=True,
    )  # fmt: skip
    entries, picks = as_tensor("warp", "matrix", matrix), None if index is None else as_tensor("warp", "index", index)
    if isinstance(src, Tensor) and entries.is_cpu and not src.is_cpu:
        entries = entries.to(src.device)
    sizes = None if size is None else as_tuple(size, entries.shape[-1] - 1 if entries.ndim else 1)
    return call(
        _WARP.forward,
        options,
        (src, entries, None, None, picks),
        (as_fill("warp", fill_for(border_value, nodata)), sizes, None),
    )
