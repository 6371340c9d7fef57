"""Resizing by xkern's own rules, and its gradient."""

import math
from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple, SupportsFloat, SupportsIndex, get_args

import numpy as np

from xkern.core import checks, layouts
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
    Synonym,
)
from xkern.core.layouts import Layout
from xkern.formulas.taps import WIDENED, Rule, own_rule
from xkern.ops.apply import apply
from xkern.ops.output import Output
from xkern.ops.primitive import ArrayType, Inputs, Numbers, Result, Shape, Types
from xkern.ops.resizing import Resizing, Sizes, axes_of
from xkern.plans import post
from xkern.plans import resample_survey as survey
from xkern.plans.post import NO_POST_OPS, PostOp
from xkern.plans.resample_boxes import Crop, Window, box_edges, crop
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


class ResampleNumbers(NamedTuple):
    size: Integers | None
    scale: Reals | None = None
    box: Reals | None = None
    window: Window | None = None  # the other numbers then speak of the whole call, but operands of the window


class Resample(Resizing[Options]):
    name = "resample"
    options_type = Options
    numbers_type = ResampleNumbers
    size_name = "size"
    takes_chunks = True

    @classmethod
    def form(cls, inputs: Inputs, numbers: Numbers) -> Hashable:
        """Returns the name of the argument that gives the size, how many axes it names, and whether there is a box."""
        size, scale, box, _ = numbers
        if (size is None) == (scale is None) and cls.size_name == "size":
            given = "neither" if size is None else "both"
            raise ValueError(f"exactly one of size and scale must be given, got {given}")
        name, per_axis = (cls.size_name, size) if scale is None else ("scale", scale)
        return name, spatial_rank(name, per_axis), box is not None

    def __init__(self, options: Options, types: Types) -> None:
        assert isinstance(types.form, tuple)
        (name, rank, has_box), (source, *operands) = types.form, types.arrays.values()
        layout = layout_for(name, rank, options.layout, self.inputs[0], source)
        interpolations, rules = filters_of(options, len(layout.spatial), has_box)
        channels = checks.optional_integer("channels", options.channels)
        picks = not options.transposed and all(rule.picks for rule in rules)
        output = Output(
            source.dtype, layout, picks, types.out, options.out_layout, options.out_dtype, options.post_ops, operands
        )
        masking = output.masking(
            options, interpolations, source.has_alpha and layout.has_channels and not options.transposed
        )
        super().__init__(source.dtype, layout, rules, output, options.transposed, masking, channels)
        self._may_be_mistaken = options.doubts_layout and options.layout is None and layout.has_channels

    def measure(self, inputs: Inputs, numbers: Numbers) -> tuple[Sequence[Result], Sizes]:
        size, scale, box, window = numbers
        shape = inputs[0].shape
        if self._may_be_mistaken:
            layouts.check_channels_first(self.inputs[0], shape)
        if scale is None:
            size = checks.integers(self.size_name, size, len(self.rules), 0)
        src_size = window.src_size if window else size if self._transposed else self.layout.spatial_size(shape)
        if box is None and window is None:
            return self.sized(inputs, size if scale is None else _scaled(src_size, scale), None)
        edges = box_edges("box", box, src_size)
        if scale is not None:
            size = _scaled([abs(right - left) for left, right in edges], scale)
        resized = self.layout.spatial_size(shape) if self._transposed else size
        return self._sized_part(inputs, list(map(crop, self.rules, src_size, resized, edges)), size, window)

    def _sized_part(
        self, inputs: Inputs, crops: Sequence[Crop], size: Shape, window: Window | None
    ) -> tuple[Sequence[Result], Sizes]:
        """Measures a call that reads only the samples around a box, or that is a window of a larger one."""
        rule_numbers, region = tuple([each.numbers for each in crops]), [(each.start, each.stop) for each in crops]
        if window is None:
            results, sizes = self.sized(inputs, size, rule_numbers if any(map(any, rule_numbers)) else None)
        else:
            held, axes = self.layout.spatial_size(inputs[0].shape), list(self._axes(crops, size))
            for i, (own, start) in enumerate(zip(crops, window.src_start, strict=True)):
                axes[i] = axes[i]._replace(first_output=window.out_start[i], first_sample=max(start - own.start, 0))
                region[i] = max(own.start - start, 0), min(own.stop - start, held[i])
            results, sizes = self.sized(inputs, window.out_size, None)
            sizes = sizes._replace(window=tuple(axes))
        return results, sizes._replace(region=tuple(region))

    def _axes(self, crops: Sequence[Crop], size: Shape) -> tuple[Axis, ...]:
        lengths = tuple([each.stop - each.start for each in crops])
        return axes_of(self.rules, lengths, size, tuple([each.numbers for each in crops]))

    def reach(
        self, src_size: Shape, size: Shape, box: object, axis: int, edges: Sequence[int]
    ) -> list[tuple[int, int]]:
        """Returns the samples that a `Window` must hold, for each run of outputs between two `edges` of a spatial axis.

        No run is empty. The sizes are the whole call's.
        """
        crops = list(map(crop, self.rules, src_size, size, box_edges("box", box, src_size)))
        first, end = survey.reach(self._axes(crops, size)[axis], np.asarray(edges))
        return list(zip((first + crops[axis].start).tolist(), (end + crops[axis].start).tolist(), strict=True))

    @classmethod
    def transpose(cls, options: Options, shape: Shape, dtype: DType, numbers: Numbers) -> tuple[Options, Numbers]:
        if options.nodata is not None or options.alpha:
            raise NotImplementedError("resample: nodata and alpha have no derivative; detach() the inputs")
        source = cls._layout_of(options, shape, numbers)
        layout, out_layout, channels = source.name, None, options.channels
        if options.out_layout is not None:
            result = layouts.parse("out_layout", options.out_layout)
            count = source.channel_count(shape, checks.optional_integer("channels", channels))
            layout, out_layout, channels = result.name, source.name, int(count) if result.block_size else None
        back = options._replace(
            layout=layout, out_layout=out_layout, channels=channels, out_dtype=dtype, transposed=not options.transposed
        )
        return back, (source.spatial_size(shape), None, *numbers[2:])

    @classmethod
    def batched(cls, options: Options, shape: Shape, numbers: Numbers) -> tuple[Options, bool]:
        source = cls._layout_of(options, shape, numbers)
        out_layout = options.out_layout and layouts.parse("out_layout", options.out_layout).with_batch().name
        return options._replace(layout=source.with_batch().name, out_layout=out_layout), source.batch is not None

    @staticmethod
    def _layout_of(options: Options, shape: Shape, numbers: Numbers) -> Layout:
        """Returns the layout of the source in a call that has been checked."""
        size, scale, _, _ = numbers
        if options.layout is not None:
            return layouts.parse("layout", options.layout)
        return layouts.resolve(None, "src", shape, spatial_rank("size", scale if size is None else size) or 1)

    @classmethod
    def names(cls, options: Options, arrays: Sequence[object]) -> Sequence[str]:
        return cls.inputs if len(arrays) == 1 else [*cls.inputs, *post.array_names(options.post_ops)]

    @classmethod
    def only_picks(cls, options: Options, position: int) -> bool:
        names = options.interpolation if isinstance(options.interpolation, tuple | list) else [options.interpolation]
        picks = all(isinstance(each, str) and each.lower() == "nearest" for each in names)
        return picks and not options.post_ops and not options.transposed


class ResampleBackward(Resample):
    name = "resample_backward"
    inputs = ("grad_out",)
    size_name = "src_size"
    takes_chunks = False


def spatial_rank(name: str, per_axis: Any) -> int | None:
    """Returns how many axes an argument has entries for, or None if it is one number for all."""
    if type(per_axis) is not tuple and not checks.is_sequence(per_axis):
        (checks.real if name == "scale" else checks.integer)(name, per_axis)
        return None
    rank = len(per_axis[:4])  # a huge range has no len()
    if not 1 <= rank <= 3:
        raise ValueError(f"{name} must have 1, 2 or 3 entries, one for each spatial axis, got {shown(per_axis)}")
    return rank


def layout_for(name: str, rank: int | None, layout: object, array_name: str, array: ArrayType) -> Layout:
    """Returns the array's layout, given the `spatial_rank` of the argument `name`."""
    if rank is None and layout is not None:
        if not (rank := len(layouts.parse("layout", layout).spatial)):
            raise ValueError(f"layout must have a spatial axis (W, HW or DHW), got {layout!r}")
    elif rank is None and array.rank != 1:
        raise ValueError(
            f"a single number for {name} needs layout= to say which axes of shape {array.shape} are spatial; "
            f"pass one such as 'NCHW' or 'HWC', or give {name} one entry for each spatial axis"
        )
    return layouts.resolve(layout, array_name, array.shape, rank or 1)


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
    coordinates = checks.choice("coordinates", options.coordinates, get_args(ResampleCoordinates))
    antialias = checks.flag("antialias", options.antialias)
    if antialias and not is_per_axis and names[0] not in WIDENED:
        wanted = f"{', '.join(map(repr, WIDENED[:-1]))} or {WIDENED[-1]!r}"
        raise ValueError(f"antialias needs interpolation {wanted}, got {names[0]!r}")
    if coordinates != "half_pixel" and (has_box or "area" in names):
        needy = "a box" if has_box else "interpolation 'area'"
        raise ValueError(f"{needy} needs coordinates 'half_pixel', got {coordinates!r}")
    return names, tuple([own_rule(name, coordinates, antialias) for name in names])


def _scaled(lengths: Sequence[Any], scale: Any) -> Shape:
    """The lengths are floats for a box, and may be symbolic."""
    if checks.is_sequence(scale):
        factors = [checks.real("scale", each) for each in scale]
    else:
        factors = [checks.real("scale", scale)] * len(lengths)
    if min(factors) <= 0:
        raise ValueError(f"scale must be above 0, got {shown(scale)}")
    size = []
    for length, factor in zip(lengths, factors, strict=True):
        product, slack = length * factor, _FLOAT32_SLACK if _has_few_digits(factor) else _FLOAT64_SLACK
        if checks.is_symbolic(length):
            size.append(math.floor(product + (product * slack).__sym_min__(_MOST_SLACK)).__sym_max__(1))
        else:  # a result as long as the cap is refused
            size.append(math.floor(min(product + min(product * slack, _MOST_SLACK), 2.0**63)) or 1)
    return tuple(size)


def _has_few_digits(factor: float) -> bool:
    """Tells whether it may have been a float32, whose rounding is coarser."""
    return (math.frexp(factor)[0] * 2**24).is_integer()


def resample(
    src: ArrayT | Plain,
    size: Integers | None = None,
    *,
    scale: Reals | None = None,
    box: Reals | None = None,
    interpolation: Interpolation = "linear",
    coordinates: ResampleCoordinates = "half_pixel",
    antialias: bool = False,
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
    "linear", "cubic", "catmull_rom", "lanczos", "lanczos4", "spline" or "area", or one of them for each axis;
    `antialias` widens the kernel when shrinking. `coordinates` is "half_pixel", "align_corners" or "asymmetric".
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
    )
    size = size if type(size) is tuple else checks.as_listed(size)
    return apply(Resample, options, (src, *operands), (size, scale, box, None), out, device)


def resample_backward(
    grad_out: ArrayT | Plain,
    src_size: Integers,
    *,
    box: Reals | None = None,
    interpolation: Interpolation = "linear",
    coordinates: ResampleCoordinates = "half_pixel",
    antialias: bool = False,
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
    )
    return apply(ResampleBackward, options, (grad_out,), (src_size, None, box, None), out, device)
