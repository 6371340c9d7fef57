"""The differentiable filters. Their sigmas and weights are numbers, which have no derivative."""

import itertools
from collections.abc import Sequence

import numpy as np
from torch import Tensor

from xkern.core.checks import is_sequence, shown
from xkern.ops.filters import BoxFilter, Correlate, Gaussian, Options
from xkern.plans.post import NO_POST_OPS
from xkern.rules.operators import Arrays
from xkern.torch.operators import Fields
from xkern.torch.public import as_tuple, call, result_type, traceable
from xkern.torch.resample_op import SeparableOperator

_COMMON = "ScalarType? out_dtype, Scalar? nodata, bool alpha"


class _PerAxis(SeparableOperator[Options]):
    """Each of its `names` is one number or one for each axis. A list holds either, and a flag says which."""

    names: tuple[str, ...]

    def to_fields(self, fields: Fields, arrays: Arrays) -> Fields:
        found = super().to_fields(fields, arrays)
        for name in self.names:
            given = fields[name]
            given = tuple(given) if isinstance(given, Tensor) and given.ndim == 1 else given
            found[name], found[f"{name}_per_axis"] = as_tuple(given), is_sequence(given)
        return found

    def from_fields(self, fields: Fields) -> tuple[Fields, Arrays]:
        single = {name: fields[name][0] for name in self.names if not fields[f"{name}_per_axis"]}
        return super().from_fields({**fields, **single})


class _Gaussian(_PerAxis):
    names = ("sigma", "order")
    released = f"Tensor src, float[] sigma, bool sigma_per_axis, int[] order, bool order_per_axis, {_COMMON}"


class _BoxFilter(_PerAxis):
    names = ("size",)
    released = f"Tensor src, int[] size, bool size_per_axis, {_COMMON}"


class _Correlate(SeparableOperator[Options]):
    released = f"Tensor src, float[] weights, int[] lengths, {_COMMON}"  # the kernels end to end

    def to_fields(self, fields: Fields, arrays: Arrays) -> Fields:
        kernels = [(1.0,) if each is None else each for each in fields["weights"]]
        flat = [weight for each in kernels for weight in each]
        return {**super().to_fields(fields, arrays), "weights": flat, "lengths": [len(each) for each in kernels]}

    def from_fields(self, fields: Fields) -> tuple[Fields, Arrays]:
        ends = itertools.pairwise([0, *itertools.accumulate(fields["lengths"])])
        return super().from_fields({**fields, "weights": tuple([fields["weights"][first:end] for first, end in ends])})


_gaussian, _box_filter, _correlate = _Gaussian(Gaussian), _BoxFilter(BoxFilter), _Correlate(Correlate)


def _frozen(given: object) -> object:
    return tuple(given) if type(given) is list else given


def _as_tuples(weights: object) -> tuple[object, ...]:
    if not isinstance(weights, (list, tuple)):
        raise TypeError(f"correlate: weights must be a list or tuple of 1-D kernels or None, got {shown(weights)}")
    kernels = []
    for each in weights:
        if isinstance(each, Tensor) and each.requires_grad:
            raise TypeError("correlate: weights have no derivative; detach() them, or use a convolution of torch's")
        own = each.tolist() if isinstance(each, (Tensor, np.ndarray)) else each
        if own is not None and not is_sequence(own):
            raise TypeError(f"correlate: each entry of weights must be a 1-D kernel or None, got {shown(each)}")
        kernels.append(None if own is None else tuple(own))
    return tuple(kernels)


@traceable
def gaussian(
    src: Tensor,
    sigma: float | Sequence[float],
    *,
    order: int | Sequence[int] = 0,
    truncate: float = 4.0,
    border: str = "reflect",
    border_value: float | Sequence[float] | None = None,
    layout: str | None = None,
    out_layout: str | None = None,
    channels: int | None = None,
    out_dtype: object = None,
    post_ops: Sequence[object] = (),
    nodata: float | None = None,
    min_valid: float = 0.5,
    alpha: bool | None = None,
) -> Tensor:
    """`xkern.gaussian`, differentiable in `src`. `sigma`, `post_ops`, `nodata` and `alpha` have no derivative."""
    dtype = result_type("gaussian", out_dtype, post_ops)
    options = Options(border, layout, out_layout, channels, dtype, NO_POST_OPS, nodata, min_valid, alpha)
    return call(_gaussian, options, (src,), (_frozen(sigma), _frozen(order), truncate, border_value, None))


@traceable
def box_filter(
    src: Tensor,
    size: int | Sequence[int],
    *,
    border: str = "reflect",
    border_value: float | Sequence[float] | None = None,
    layout: str | None = None,
    out_layout: str | None = None,
    channels: int | None = None,
    out_dtype: object = None,
    post_ops: Sequence[object] = (),
    nodata: float | None = None,
    min_valid: float = 0.5,
    alpha: bool | None = None,
) -> Tensor:
    """`xkern.box_filter`, differentiable in `src`. `post_ops`, `nodata` and `alpha` have no derivative."""
    dtype = result_type("box_filter", out_dtype, post_ops)
    options = Options(border, layout, out_layout, channels, dtype, NO_POST_OPS, nodata, min_valid, alpha)
    return call(_box_filter, options, (src,), (_frozen(size), border_value, None))


@traceable
def correlate(
    src: Tensor,
    weights: Sequence[Tensor | Sequence[float] | None],
    *,
    border: str = "reflect",
    border_value: float | Sequence[float] | None = None,
    layout: str | None = None,
    out_layout: str | None = None,
    channels: int | None = None,
    out_dtype: object = None,
    post_ops: Sequence[object] = (),
) -> Tensor:
    """`xkern.correlate`, differentiable in `src`. `weights` and `post_ops` have no derivative."""
    dtype = result_type("correlate", out_dtype, post_ops)
    options = Options(border, layout, out_layout, channels, dtype, NO_POST_OPS)  # Dynamo 2.11 cannot read the default
    return call(_correlate, options, (src,), (_as_tuples(weights), border_value, None))
