"""Resizing by xkern's own rules, and its gradient."""

import math
import sys
from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple, SupportsFloat, SupportsIndex, get_args

from xkern.core import checks, conversion
from xkern.core.arrays import NATIVE
from xkern.core.checks import shown
from xkern.core.dtypes import DType
from xkern.core.hints import (
    ArrayT,
    Device,
    Integers,
    LayoutName,
    Plain,
    Reals,
    ResampleCoordinates,
    ResampleFilter,
    SamplingBorder,
    Synonym,
)
from xkern.formulas.taps import WIDENED, Rule, own_rule
from xkern.ops import dynamo
from xkern.ops.apply import apply
from xkern.ops.primitive import Inputs, Numbers, Result, Shape, Types
from xkern.ops.replay import replayed
from xkern.ops.resizing import Sizes, axes_of
from xkern.ops.separable import Separable, fill_form, layout_for, spatial_rank
from xkern.ops.stores import read_under_box, with_image_as_store
from xkern.plans import post
from xkern.plans.post import NO_POST_OPS, PostOp
from xkern.plans.resample_boxes import Edges, Window, box_edges, crop
from xkern.plans.resample_operations import Axis

Interpolation = ResampleFilter | Synonym | Sequence[ResampleFilter | Synonym]

# A product of a length and a scale may fall short of a whole number by this share of itself, for the scale's rounding.
_FLOAT64_SLACK = 2.0**-50
_FLOAT32_SLACK = 2.0**-23
_MOST_SLACK = 1 / 64  # pixels


class Options(NamedTuple):
    interpolation: str | Sequence[str] = "linear"
    coordinates: str = "half_pixel"
    antialias: bool = False
    layout: str | None = None
    out_layout: str | None = None
    channels: SupportsIndex | None = None
    out_dtype: object = None
    post_ops: Sequence[PostOp] = NO_POST_OPS
    nodata: SupportsFloat | None = None
    min_valid: SupportsFloat = 0.5
    alpha: bool | None = None
    transposed: bool = False
    doubts_layout: bool = False  # see `layouts.check_channels_first`. Drop-ins and older saved models have it off
    border: str | None = None


class ResampleNumbers(NamedTuple):
    size: Integers | None
    scale: Reals | None = None
    box: Reals | None = None
    border_value: Reals | None = None
    window: Window | None = None  # the other numbers then speak of the whole call, but operands of the window


class Resample(Separable[Options]):
    name = "resample"
    options_type = Options
    numbers_type = ResampleNumbers
    size_name = "size"

    @classmethod
    def form(cls, inputs: Inputs, numbers: Numbers) -> Hashable:
        """Returns the name of the argument that gives the size, how many axes it names, and whether there is a box."""
        size, scale, box, border_value, _ = numbers
        if (size is None) == (scale is None) and cls.size_name == "size":
            given = "neither" if size is None else "both"
            raise ValueError(f"exactly one of size and scale must be given, got {given}")
        name, per_axis = (cls.size_name, size) if scale is None else ("scale", scale)
        return name, spatial_rank(name, per_axis, scale is not None), box is not None, fill_form(border_value)

    def __init__(self, options: Options, types: Types) -> None:
        assert isinstance(types.form, tuple)
        name, rank, has_box, _ = types.form
        layout = layout_for(name, rank, options.layout, self.inputs[0], types.arrays[0])
        interpolations, rules = filters_of(options, len(layout.spatial), has_box)
        self._bind(options, types, layout, rules, interpolations, options.doubts_layout)
        self._has_border = options.border is not None

    def _measure(self, inputs: Inputs, numbers: Numbers) -> tuple[Sequence[Result], Sizes]:
        size, scale, box, _, window = numbers
        held = self.layout.spatial_size(inputs[0].shape)
        if scale is None:
            size = checks.integers(self.size_name, size, len(self.rules), 0)
        if window is not None:
            return self._sized_window(inputs, size, numbers)
        if box is None:
            return self.sized(inputs, size if scale is None else _scaled(held, scale), None)
        edges = box_edges("box", box, size if self._transposed else held, self._has_border)
        if scale is not None:
            size = _scaled([abs(right - left) for left, right in edges], scale, [*map(_rounding_of, edges)])
        crops = list(map(crop, self.rules, *((size, held) if self._transposed else (held, size)), edges))
        rule_numbers = tuple([each.numbers for each in crops])
        results, sizes = self.sized(inputs, size, rule_numbers if any(map(any, rule_numbers)) else None)
        return results, sizes._replace(region=tuple([(each.start, each.stop) for each in crops]))

    def whole_axes(self, src_size: Shape, size: Shape, numbers: Numbers) -> tuple[Sequence[int], Sequence[Axis]]:
        crops = list(map(crop, self.rules, src_size, size, box_edges("box", numbers[2], src_size, self._has_border)))
        lengths, rule_numbers = [each.stop - each.start for each in crops], [each.numbers for each in crops]
        return [each.start for each in crops], axes_of(self.rules, tuple(lengths), size, tuple(rule_numbers))

    @classmethod
    def transpose(cls, options: Options, shape: Shape, dtype: DType, numbers: Numbers) -> tuple[Options, Numbers]:
        back, rest = super().transpose(options, shape, dtype, numbers)
        return back, (cls._layout_of(options, shape, numbers).spatial_size(shape), None, *rest[2:])

    @classmethod
    def only_picks(cls, options: Options, position: int) -> bool:
        names = options.interpolation if isinstance(options.interpolation, tuple | list) else [options.interpolation]
        picks = all(isinstance(each, str) and each.lower() in ("nearest", "label") for each in names)
        return picks and not options.post_ops and not options.transposed


class ResampleBackward(Resample):
    name = "resample_backward"
    inputs = ("grad_out",)
    size_name = "src_size"
    takes_chunks = False


def filters_of(options: Options, rank: int, has_box: bool) -> tuple[list[str], tuple[Rule, ...]]:
    """Returns the interpolation of each axis, and its rule."""
    is_per_axis = isinstance(options.interpolation, tuple | list)
    if is_per_axis and len(options.interpolation) != rank:
        raise ValueError(
            f"interpolation must be one name, or one for each of the {rank} spatial axes, "
            f"got {shown(options.interpolation)}"
        )
    spelled = options.interpolation if is_per_axis else [options.interpolation] * rank
    names = [checks.choice("interpolation", each, get_args(ResampleFilter)) for each in spelled]
    if "label" in names and options.transposed:
        raise ValueError("interpolation 'label' has no gradient")
    if "label" in names and not {*names} <= {"label", "nearest"}:
        raise ValueError(f"interpolation 'label' may share a tuple only with 'nearest', got {shown(tuple(names))}")
    coordinates = checks.choice("coordinates", options.coordinates, get_args(ResampleCoordinates))
    antialias = checks.flag("antialias", options.antialias)
    if antialias and (not is_per_axis or "label" in names) and names[0] not in WIDENED:
        wanted = f"{', '.join(map(repr, WIDENED[:-1]))} or {WIDENED[-1]!r}"
        raise ValueError(f"antialias needs interpolation {wanted}, got {names[0]!r}")
    if coordinates != "half_pixel" and (has_box or "area" in names):
        needy = "a box" if has_box else "interpolation 'area'"
        raise ValueError(f"{needy} needs coordinates 'half_pixel', got {coordinates!r}")
    border = None if options.border is None else checks.choice("border", options.border, get_args(SamplingBorder))
    return names, tuple([own_rule(name, coordinates, antialias, border) for name in names])


def _scaled(lengths: Sequence[Any], scale: Any, errors: Sequence[float] = (0, 0, 0)) -> Shape:
    """The lengths may be symbolic. Those of a box are floats, which rounding may have shortened by their `errors`."""
    if checks.is_sequence(scale):
        factors = [checks.real("scale", each) for each in scale]
    else:
        factors = [checks.real("scale", scale)] * len(lengths)
    if min(factors) <= 0:
        raise ValueError(f"scale must be above 0, got {shown(scale)}")
    size = []
    for length, factor, error in zip(lengths, factors, errors, strict=False):
        product = length * factor
        slack = product * _slack(factor) + error * factor
        if checks.is_symbolic(length):
            size.append(math.floor(product + slack.__sym_min__(_MOST_SLACK)).__sym_max__(1))
        else:  # a result as long as the cap is refused
            size.append(math.floor(min(product + min(slack, _MOST_SLACK), 2.0**63)) or 1)
    return tuple(size)


def _slack(number: float) -> float:
    """Returns the share of a number that its rounding may amount to. One with few digits may have been a float32."""
    return _FLOAT32_SLACK if (math.frexp(number)[0] * 2**24).is_integer() else _FLOAT64_SLACK


def _rounding_of(edges: Edges) -> float:
    """Returns how far a box's length may be from the one that was meant. Whole edges are exact."""
    return sum(abs(edge) * _slack(edge) for edge in edges if edge % 1)


def _apply_to_box(
    operator: type[Resample], options: Options, arrays: Sequence[Any], numbers: Numbers, out: object, device: Device
) -> Any:
    """Does what `apply` does, but reads a store only where the box's taps reach."""
    if "torch._dynamo" in sys.modules and dynamo.is_tracing():
        return dynamo.outside_graph(_apply_to_box, operator, options, arrays, numbers, out, device)
    options, arrays = with_image_as_store(options, arrays)
    if not conversion.is_store(arrays[0]) or any(map(conversion.is_lazy, arrays)):
        return apply(operator, options, arrays, numbers, out, device)
    size, scale, box, border_value, _ = numbers
    geometry = options._replace(out_layout=None, out_dtype=None, post_ops=NO_POST_OPS, nodata=None, alpha=None)
    samples, window = read_under_box(operator, geometry, arrays[0], (size, scale, box, None, None))
    numbers = window.out_size, None, box, border_value, window
    return apply(operator, options._replace(doubts_layout=False), (samples, *arrays[1:]), numbers, out, device)


@replayed
def resample(
    src: ArrayT | Plain,
    size: Integers | None = None,
    *,
    scale: Reals | None = None,
    box: Reals | None = None,
    interpolation: Interpolation = "linear",
    coordinates: ResampleCoordinates = "half_pixel",
    antialias: bool = False,
    border: SamplingBorder | None = None,
    border_value: Reals | None = None,
    layout: LayoutName | None = None,
    out_layout: LayoutName | None = None,
    channels: SupportsIndex | None = None,
    out_dtype: object = None,
    post_ops: Sequence[PostOp] = (),
    nodata: SupportsFloat | None = None,
    min_valid: SupportsFloat = 0.5,
    alpha: bool | None = None,
    out: object = None,
    device: Device = None,
) -> ArrayT:
    """Resizes the 1 to 3 spatial axes of `src` to `size`, slowest axis first, or by the factor `scale`.

    `box` is the part to resize, as (left, top, right, bottom) in edges of pixels. `interpolation` is "nearest",
    "linear", "cubic", "catmull_rom", "lanczos", "lanczos4", "spline", "bspline", "area" or "label", or one of them for
    each axis; `antialias` widens the kernel when shrinking. `coordinates` is "half_pixel", "align_corners" or
    "asymmetric". `border` and `border_value` say what lies beyond the source.

    Samples equal to `nodata` are left out, and with `alpha` the last channel weighs the others. Each value goes through
    `post_ops` (see `xkern.post`) and is then rounded once to `out_dtype` and written in `out_layout`, all in one pass.
    """
    steps, operands = post.separate("resample", post_ops)
    options = Options(
        interpolation,
        coordinates,
        antialias,
        layout,
        out_layout,
        channels,
        out_dtype,
        steps,
        nodata,
        min_valid,
        alpha,
        doubts_layout=True,
        border=border,
    )
    size = size if type(size) is tuple else checks.as_listed(size)
    run = apply if box is None or type(src) in NATIVE else _apply_to_box
    return run(Resample, options, (src, *operands), (size, scale, box, border_value, None), out, device)


@replayed
def resample_backward(
    grad_out: ArrayT | Plain,
    src_size: Integers,
    *,
    box: Reals | None = None,
    interpolation: Interpolation = "linear",
    coordinates: ResampleCoordinates = "half_pixel",
    antialias: bool = False,
    border: SamplingBorder | None = None,
    border_value: Reals | None = None,
    layout: LayoutName | None = None,
    out_layout: LayoutName | None = None,
    channels: SupportsIndex | None = None,
    out_dtype: object = None,
    out: object = None,
    device: Device = None,
) -> ArrayT:
    """Returns the gradient of `resample` with respect to a source of spatial size `src_size`: its exact transpose.

    `layout` describes `grad_out`, and `out_layout` the result.
    """
    options = Options(
        interpolation,
        coordinates,
        antialias,
        layout,
        out_layout,
        channels,
        out_dtype,
        transposed=True,
        doubts_layout=True,
        border=border,
    )
    return apply(ResampleBackward, options, (grad_out,), (src_size, None, box, border_value, None), out, device)
