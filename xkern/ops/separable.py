"""What `resample` and the filters share: the options for images and borders, their transposes, and Dask's windows."""

import abc
from collections.abc import Sequence
from typing import Any, Protocol, Self, SupportsIndex, TypeVar

import numpy as np

from xkern.core import checks, dtypes, layouts
from xkern.core.checks import shown
from xkern.core.dtypes import DType
from xkern.core.layouts import Layout
from xkern.formulas.taps import Rule
from xkern.ops.output import MaskingOptions, Output
from xkern.ops.primitive import ArrayType, Inputs, Numbers, Record, Result, Shape, Types
from xkern.ops.resizing import Resizing, Sizes
from xkern.plans import post
from xkern.plans import resample_survey as survey
from xkern.plans.masking import Masking
from xkern.plans.post import PostOp
from xkern.plans.remap_fill import FillRule, check_length, is_long
from xkern.plans.resample_boxes import Window
from xkern.plans.resample_operations import Axis


class ImageOptions(Record, MaskingOptions, Protocol):
    @property
    def layout(self) -> str | None: ...
    @property
    def out_layout(self) -> str | None: ...
    @property
    def channels(self) -> SupportsIndex | None: ...
    @property
    def out_dtype(self) -> object: ...
    @property
    def post_ops(self) -> Sequence[PostOp]: ...
    @property
    def transposed(self) -> bool: ...
    def _replace(
        self, *, layout: str = ..., out_layout: str | None = ..., channels: SupportsIndex | None = ...,
        out_dtype: object = ..., transposed: bool = ...,
    ) -> Self: ...  # fmt: skip


ImageOptionsT = TypeVar("ImageOptionsT", bound=ImageOptions)


class Fills:
    """Reads a call's `border_value`. With the source's type for the result it is rounded to that, as in `remap`."""

    def __init__(self, source: DType, output: Output, masking: Masking | None, nodata: object) -> None:
        held, as_held = source if output.copies else dtypes.float64, None
        if masking and masking.source_nodata:
            rounded = float(np.frombuffer(masking.source_nodata, source)[0])
            as_held = checks.real("nodata", nodata, finite=False), rounded
        has_nan = dtypes.is_float(source) or dtypes.is_float(output.dtype)
        self._rule = FillRule(held, source if output.dtype == source else held, True, has_nan, as_held)
        self.default = b"" if nodata is None else self._rule.elements(nodata)

    def read(self, given: object, channels: int) -> bytes:
        if given is None:
            return self.default
        if checks.is_sequence(given):
            check_length(given, channels)
        return self._rule.elements(given)


def fill_form(border_value: object) -> bool:
    """Tells whether a result of long integers would need float64 for this fill."""
    return border_value is not None and is_long(border_value)


def work_for(source: DType, result: DType, has_long_fill: bool) -> DType:
    return dtypes.blending(result if has_long_fill and source.itemsize < 8 else source, result)


class Separable(Resizing[ImageOptionsT]):
    """Its numbers end with `border_value` and `window`, and its form starts with what `layout_for` takes."""

    takes_chunks = True

    def _bind(
        self,
        options: ImageOptionsT,
        types: Types,
        layout: Layout,
        rules: tuple[Rule, ...],
        interpolations: Sequence[str],
        doubts_layout: bool = True,
    ) -> None:
        source, *operands = types.arrays.values()
        channels = checks.optional_integer("channels", options.channels)
        picks = not options.transposed and all(rule.picks or rule.votes for rule in rules)
        output = Output(
            source.dtype, layout, picks, types.out, options.out_layout, options.out_dtype, options.post_ops, operands
        )
        has_alpha = source.has_alpha and layout.has_channels and not options.transposed
        masking = output.masking(options, interpolations, has_alpha)
        Resizing.__init__(self, source.dtype, layout, rules, output, options.transposed, masking, channels)
        self._fills = Fills(source.dtype, output, masking, options.nodata)
        self._usual_work = work_for(source.dtype, output.dtype, fill_form(types.first_numbers[-2]))
        self._may_be_mistaken = doubts_layout and source.layout(options.layout) is None and layout.has_channels

    def measure(self, inputs: Inputs, numbers: Numbers) -> tuple[Sequence[Result], Sizes]:
        if self._may_be_mistaken:
            layouts.check_channels_first(self.inputs[0], inputs[0].shape)
        results, sizes = self._measure(inputs, numbers)
        if numbers[-2] is None and not self._fills.default:
            return results, sizes
        fill = self._fills.read(numbers[-2], sizes.channels)
        return results, sizes if self._transposed else sizes._replace(fill=fill)

    @abc.abstractmethod
    def _measure(self, inputs: Inputs, numbers: Numbers) -> tuple[Sequence[Result], Sizes]:
        """Does all of `measure` but what concerns the fill."""

    @abc.abstractmethod
    def whole_axes(self, src_size: Shape, size: Shape, numbers: Numbers) -> tuple[Sequence[int], Sequence[Axis]]:
        """Returns the sample of the source at which each axis starts, and the axes, for a forward call."""

    def _sized_window(self, inputs: Inputs, size: Shape, numbers: Numbers) -> tuple[Sequence[Result], Sizes]:
        """Measures a window of a call whose result has this `size`."""
        window: Window = numbers[-1]
        starts, whole = self.whole_axes(window.src_size, size, numbers)
        held = self.layout.spatial_size(inputs[0].shape)
        axes, region = [], []
        for i, axis in enumerate(whole):
            skipped = starts[i] - window.src_start[i]
            axes.append(axis._replace(first_output=window.out_start[i], first_sample=max(-skipped, 0)))
            ends_inside = starts[i] + axis.source < window.src_size[i]  # or else the window may wrap round the end
            region.append((max(skipped, 0), min(skipped + axis.source, held[i]) if ends_inside else held[i]))
        results, sizes = self.sized(inputs, window.out_size, None)
        return results, sizes._replace(window=tuple(axes), region=tuple(region))

    def reach(
        self, src_size: Shape, size: Shape, numbers: Numbers, axis: int, edges: Sequence[int]
    ) -> list[tuple[int, int]]:
        """Returns the samples that a `Window` must hold, for each run of outputs between two `edges` of a spatial axis.

        No run is empty, and one that ends beyond the source goes on from its start. The sizes are the whole call's.
        """
        starts, axes = self.whole_axes(src_size, size, numbers)
        return [
            (starts[axis] + first, starts[axis] + end) for first, end in survey.reach(axes[axis], np.asarray(edges))
        ]

    @classmethod
    def transpose(
        cls, options: ImageOptionsT, shape: Shape, dtype: DType, numbers: Numbers
    ) -> tuple[ImageOptionsT, Numbers]:
        """The fill is a constant term, which the transpose lacks."""
        if options.nodata is not None or options.alpha:
            raise NotImplementedError(f"{cls.name}: nodata and alpha have no derivative; detach() the inputs")
        source = cls._layout_of(options, shape, numbers)
        layout, out_layout, channels = source.name, None, options.channels
        if options.out_layout is not None:
            result = layouts.parse("out_layout", options.out_layout)
            count = source.channel_count(shape, checks.optional_integer("channels", channels))
            layout, out_layout, channels = result.name, source.name, int(count) if result.block_size else None
        back = options._replace(
            layout=layout, out_layout=out_layout, channels=channels, out_dtype=dtype, transposed=not options.transposed
        )
        return back, (*numbers[:-2], None, None)

    @classmethod
    def batched(cls, options: ImageOptionsT, shape: Shape, numbers: Numbers) -> tuple[ImageOptionsT, bool]:
        source = cls._layout_of(options, shape, numbers)
        out_layout = options.out_layout and layouts.parse("out_layout", options.out_layout).with_batch().name
        return options._replace(layout=source.with_batch().name, out_layout=out_layout), source.batch is not None

    @classmethod
    def _layout_of(cls, options: ImageOptionsT, shape: Shape, numbers: Numbers) -> Layout:
        """Returns the layout of the source in a call that has been checked."""
        if options.layout is not None:
            return layouts.parse("layout", options.layout)
        form = cls.form([], numbers)
        assert isinstance(form, tuple)
        return layouts.resolve(None, "src", shape, form[1] or len(shape))

    @classmethod
    def names(cls, options: ImageOptionsT, arrays: Sequence[object]) -> Sequence[str]:
        return cls.inputs if len(arrays) == 1 else [*cls.inputs, *post.array_names(options.post_ops)]


def spatial_rank(name: str, per_axis: Any, is_real: bool = False) -> int | None:
    """Returns how many axes an argument has entries for, or None if it is one number for all."""
    if type(per_axis) is not tuple and not checks.is_sequence(per_axis):
        (checks.real if is_real else checks.integer)(name, per_axis)
        return None
    rank = len(per_axis[:4])  # a huge range has no len()
    if not 1 <= rank <= 3:
        raise ValueError(f"{name} must have 1, 2 or 3 entries, one for each spatial axis, got {shown(per_axis)}")
    return rank


def layout_for(name: str, rank: int | None, layout: object, array_name: str, array: ArrayType) -> Layout:
    """Returns the array's layout, given the `spatial_rank` of the argument `name`."""
    layout = array.layout(layout)
    if rank is None and layout is not None:
        if not (rank := len(layouts.parse("layout", layout).spatial)):
            raise ValueError(f"layout must have a spatial axis (W, HW or DHW), got {layout!r}")
    elif rank is None and array.rank not in (1, 2):
        raise ValueError(
            f"a single number for {name} needs layout= to say which axes of shape {array.shape} are spatial; "
            f"pass one such as 'NCHW' or 'HWC', or give {name} one entry for each spatial axis"
        )
    return layouts.resolve(layout, array_name, array.shape, rank or array.rank)
