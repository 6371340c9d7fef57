"""Differentiable resample. It is linear, so one operator and its transpose are all of its derivatives."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from xkern.core import layouts, options
from xkern.core.layouts import Layout
from xkern.ops import resample_direct
from xkern.plans import resample as plans
from xkern.torch.registry import (
    Invocation,
    as_list,
    call,
    define_call,
    order_of,
    refuse_weighing,
    result_type,
    traceable,
)

# Filters for each axis travel as one string, since torch's tracer takes no list of them.
_AFTER_FILTER = "\n"


class _Settings(NamedTuple):
    size: Any
    scale: Any = None
    per_axis: bool = True  # if not, `size` or `scale` holds the one number for all axes
    interpolation: str = "nearest"
    coordinates: str = "half_pixel"
    antialias: bool = False
    layout: str | None = None
    out_layout: str | None = None
    channels: int | None = None
    out_dtype: torch.dtype | None = None
    box: Any = None
    nodata: Any = None
    min_valid: float = 0.5
    alpha: bool = False
    transposed: bool = False

    def source(self, shape: Sequence[int]) -> Layout:
        if self.per_axis or self.layout is None:
            return layouts.resolve(self.layout, "src", tuple(shape), len(self.size or self.scale))
        return layouts.parse("layout", self.layout)


@define_call(
    "resample(Tensor src, SymInt[]? size, float[]? scale, bool per_axis, str interpolation, "
    "str coordinates, bool antialias, str? layout, str? out_layout, int? channels, ScalarType? out_dtype, "
    "float[]? box, Scalar? nodata, float min_valid, bool alpha, bool transposed) -> Tensor"
)
def _resample(src: Tensor, *arguments: Any) -> Invocation:
    given = _Settings(*arguments)
    size, scale = (each if given.per_axis or each is None else each[0] for each in (given.size, given.scale))
    settings = plans.Settings(
        tuple(given.interpolation.split(_AFTER_FILTER)[:-1]) or given.interpolation,
        given.coordinates,
        given.antialias,
        given.layout,
        given.out_layout,
        given.channels,
        given.out_dtype and str(given.out_dtype),
        given.box and tuple(given.box),
        given.nodata,
        given.min_valid,
        given.alpha or None,
    )
    order = order_of(src) if given.out_layout is None else None
    if given.transposed:
        return Invocation(
            "resample_backward",
            plans.describe_gradient,
            (src, size, settings),
            order,
            resample_direct.resample_backward,
        )
    return Invocation(
        "resample", plans.describe, (src, size, scale, settings, (), None), order, resample_direct.resample
    )


def _save(ctx: Any, arguments: tuple[Any, ...], result: Tensor) -> None:
    src, settings = arguments[0], _Settings(*arguments[1:])
    source, shape = settings.source(src.shape), tuple(src.shape)
    back = settings._replace(size=source.spatial_size(shape), scale=None, per_axis=True, out_dtype=src.dtype)
    if settings.out_layout is not None:
        blocked = layouts.parse("out_layout", settings.out_layout).block_size
        channels = int(source.channel_count(shape, settings.channels)) if blocked else None
        back = back._replace(layout=settings.out_layout, out_layout=source.name, channels=channels)
    ctx.back = back._replace(transposed=not settings.transposed)


def _fold(count: int, batched: Sequence[bool], src: Tensor, *arguments: Any) -> Tensor:
    settings = _Settings(*arguments)
    source = settings.source(src.shape[1:])
    out_layout = settings.out_layout and with_batch(layouts.parse("out_layout", settings.out_layout)).name
    folded = settings._replace(layout=with_batch(source).name, out_layout=out_layout)
    return _resample(src if source.batch is None else src.flatten(0, 1), *folded)


def _derivative(x: Tensor, settings: _Settings) -> Tensor:
    refuse_weighing("resample", settings.nodata, settings.alpha)
    return _resample(x, *settings)


_resample.differentiate(
    _save,
    lambda ctx, grad: (_derivative(grad, ctx.back),),
    lambda arguments, result, tangents: _derivative(tangents[0], _Settings(*arguments[1:])),
)
_resample.fold(_fold)


def with_batch(layout: Layout) -> Layout:
    return layouts.parse("layout", f"N{layout.name}") if layout.batch is None else layout


def reorder(x: Tensor, layout: Layout, out_layout: Layout, channels: int | None) -> Tensor:
    """A differentiable `xkern.reorder`."""
    if layout == out_layout:
        return x
    size = list(layout.spatial_size(x.shape))
    return _resample(x, *_Settings(size, layout=layout.name, out_layout=out_layout.name, channels=channels))


@traceable
def resample(
    src: Tensor,
    size: int | Sequence[int] | None = None,
    *,
    scale: float | Sequence[float] | None = None,
    box: Sequence[float] | None = None,
    interpolation: str | Sequence[str] = "linear",
    coordinates: str = "half_pixel",
    antialias: bool = False,
    layout: str | None = None,
    out_layout: str | None = None,
    channels: int | None = None,
    out_dtype: Any = None,
    post_ops: Sequence[Any] = (),
    nodata: float | None = None,
    min_valid: float = 0.5,
    alpha: bool | None = None,
) -> Tensor:
    """`xkern.resample`, differentiable in `src`. `post_ops`, `nodata` and `alpha` have no derivative."""
    sizes = [None if each is None else as_list(each) for each in (size, scale)]
    per_axis = options.is_sequence(scale if size is None else size)
    if isinstance(interpolation, (tuple, list)) and all([isinstance(each, str) for each in interpolation]):
        interpolation = "".join([each + _AFTER_FILTER for each in interpolation])
    filters = interpolation, coordinates, antialias
    result = layout, out_layout, channels, result_type("resample", out_dtype, post_ops)
    edges = None if box is None else list(box) if isinstance(box, Tensor) and box.ndim == 1 else as_list(box)
    weighing = nodata, min_valid, False if alpha is None else alpha
    return call("resample", _resample, src, *sizes, per_axis, *filters, *result, edges, *weighing, False)
