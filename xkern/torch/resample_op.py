"""Differentiable resample."""

from collections.abc import Sequence

from torch import Tensor

from xkern.core.checks import is_sequence
from xkern.ops.resample import Options, Resample
from xkern.ops.separable import ImageOptionsT
from xkern.plans.post import NO_POST_OPS
from xkern.rules.operators import Arrays
from xkern.rules.separable import Separable
from xkern.torch.operators import Fields, TorchOperator
from xkern.torch.public import as_tuple, call, result_type, traceable

# Filters for each axis travel as one string, since torch's tracer takes no list of them.
_AFTER_FILTER = "\n"


class SeparableOperator(TorchOperator[ImageOptionsT], Separable[ImageOptionsT]):
    """Resampling or a filter."""

    omitted = ("post_ops", "window")

    def to_fields(self, fields: Fields, arrays: Arrays) -> Fields:
        fill, alpha = fields["border_value"], fields["alpha"]
        return {
            **fields,
            "src": arrays[0],
            "border_value": None if fill is None else as_tuple(fill),
            "alpha": False if alpha is None else alpha,
        }

    def from_fields(self, fields: Fields) -> tuple[Fields, Arrays]:
        fill = fields["border_value"]
        fill = fill[0] if fill is not None and len(fill) == 1 else fill
        return super().from_fields({**fields, "border_value": fill, "alpha": fields["alpha"] or None})


class _Resample(SeparableOperator[Options]):
    # Unless they are `per_axis`, `size` or `scale` holds the one number for all axes.
    released = (
        "Tensor src, SymInt[]? size, float[]? scale, bool per_axis, str interpolation, str coordinates, "
        "bool antialias, str? layout, str? out_layout, int? channels, ScalarType? out_dtype, float[]? box, "
        "Scalar? nodata, float min_valid, bool alpha, bool transposed"
    )

    def to_fields(self, fields: Fields, arrays: Arrays) -> Fields:
        size, scale, box, filters = [fields[name] for name in ("size", "scale", "box", "interpolation")]
        if isinstance(filters, (tuple, list)) and all([isinstance(each, str) for each in filters]):
            filters = "".join([each + _AFTER_FILTER for each in filters])
        return {
            **super().to_fields(fields, arrays),
            "size": None if size is None else as_tuple(size),
            "scale": None if scale is None else as_tuple(scale),
            "per_axis": is_sequence(scale if size is None else size),
            "interpolation": filters,
            "box": None if box is None else tuple(box) if isinstance(box, Tensor) and box.ndim == 1 else as_tuple(box),
        }

    def from_fields(self, fields: Fields) -> tuple[Fields, Arrays]:
        if not fields["per_axis"]:
            fields |= {name: fields[name][0] for name in ("size", "scale") if fields[name] is not None}
        filters = tuple(fields["interpolation"].split(_AFTER_FILTER)[:-1]) or fields["interpolation"]
        return super().from_fields({**fields, "interpolation": filters})


_resample = _Resample(Resample)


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
    border: str | None = None,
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
    """`xkern.resample`, differentiable in `src`. `post_ops`, `nodata` and `alpha` have no derivative."""
    dtype = result_type("resample", out_dtype, post_ops)
    options = Options(
        interpolation,
        coordinates,
        antialias,
        layout,
        out_layout,
        channels,
        dtype,
        NO_POST_OPS,
        nodata,
        min_valid,
        alpha,
        doubts_layout=True,
        border=border,
    )
    return call(
        _resample, options, (src,), (tuple(size) if type(size) is list else size, scale, box, border_value, None)
    )
