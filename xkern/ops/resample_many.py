"""Images of differing sizes, or boxes of them, resized into one batch."""

from collections.abc import Hashable, Iterator, Sequence
from typing import Any, NamedTuple, SupportsFloat, SupportsIndex

import numpy as np

from xkern.core import checks
from xkern.core.arrays import Order, check_fits
from xkern.core.checks import shown
from xkern.core.dtypes import DType
from xkern.core.errors import named
from xkern.core.hints import (
    ArrayLike,
    ArrayT,
    Device,
    Integers,
    LayoutName,
    Plain,
    Reals,
    ResampleCoordinates,
    SamplingBorder,
)
from xkern.core.view import Operand, View, as_view
from xkern.ops.apply import apply
from xkern.ops.output import Output
from xkern.ops.primitive import HostRun, Inputs, Numbers, Outs, Result, Types
from xkern.ops.resample import Interpolation, Options, Resample, filters_of
from xkern.ops.resizing import BoundResizing, axes_of, check_lengths, cropped
from xkern.ops.separable import Fills, fill_form, layout_for, spatial_rank, work_for
from xkern.plans import post
from xkern.plans import resample_passes as passes
from xkern.plans.backend import Fetch, Operation
from xkern.plans.operations import zero_padding
from xkern.plans.post import PostOp
from xkern.plans.resample_boxes import Crop, box_edges, crop, listed
from xkern.plans.resample_operations import Array, Geometry, Plan


class ManyNumbers(NamedTuple):
    size: Integers
    boxes: ArrayLike | None
    image_index: ArrayLike | None
    border_value: Reals | None


class Selection(NamedTuple):
    channels: int
    images: tuple[int, ...]  # that each result comes from
    boxes: tuple[tuple[Crop, ...], ...] | None
    fill: bytes


class ResampleMany(BoundResizing[Options, Selection]):
    """Its inputs are the images, and then the post-ops' arrays."""

    name = "resample_many"
    inputs = ("images",)
    options_type = Options
    numbers_type = ManyNumbers

    @classmethod
    def form(cls, inputs: Inputs, numbers: Numbers) -> Hashable:
        size, boxes, _, border_value = numbers
        return spatial_rank("size", size), boxes is not None, fill_form(border_value)

    def __init__(self, options: Options, types: Types) -> None:
        assert isinstance(types.form, tuple)
        (rank, has_boxes, has_long_fill), arrays = types.form, list(types.arrays.values())
        self._count = len(arrays) - len(post.array_names(options.post_ops))
        images, operands, first = arrays[: self._count], arrays[self._count :], arrays[0]
        layout = layout_for("size", rank, options.layout, "images[0]", first)
        if layout.batch is not None:
            raise ValueError(
                f"layout must describe one image, with no N, such as 'HWC' or 'CDHW', got {layout.name!r} "
                f"for images[0] of shape {first.shape}"
            )
        for i, image in enumerate(images):
            layout.check(f"images[{i}]", image.shape)
            if image.dtype != first.dtype:
                raise TypeError(f"images[{i}] must have the dtype of images[0], {first.dtype}, got {image.dtype}")
        channels = checks.optional_integer("channels", options.channels)
        interpolations, rules = filters_of(options, len(layout.spatial), has_boxes)
        picks, batched = all(rule.picks or rule.votes for rule in rules), layout.with_batch()
        output = Output(
            first.dtype, batched, picks, types.out, options.out_layout, options.out_dtype, options.post_ops, operands
        )
        if output.layout.batch is None:
            raise ValueError(f"out_layout must start with N, got {options.out_layout!r}")
        self._has_alpha = [image.has_alpha and layout.has_channels for image in images]
        self._maskings = {each: output.masking(options, interpolations, each) for each in set(self._has_alpha)}
        super().__init__(first.dtype, layout, rules, output, False, self._maskings[self._has_alpha[0]], channels)
        self._is_one_step &= len(self._maskings) == 1
        self._fills, self._has_border = Fills(first.dtype, output, self._masking, options.nodata), bool(options.border)
        self._usual_work = work_for(first.dtype, output.dtype, has_long_fill)

    def measure(self, inputs: Inputs, numbers: Numbers) -> tuple[Sequence[Result], Selection]:
        (size, boxes, index, border_value), layout, images = numbers, self.layout, inputs[: self._count]
        channels = layout.channel_count(images[0].shape, self._channels)
        for i, image in enumerate(images):
            if layout.channel is not None and image.shape[layout.channel] != channels:
                raise ValueError(f"images[{i}] must have the {channels} channels of images[0], got shape {image.shape}")
        size, count = checks.integers("size", size, len(self.rules), least=0), _result_count(boxes, index, len(images))
        result = shape, dtype, _ = self.output.result(self.output.layout, count, channels, size, inputs[self._count :])
        check_fits(shape, dtype, as_view(images[0]).place)  # before the work that grows with the count
        chosen, boxes = _choices(boxes, index, len(images))
        crops = []
        for k, i in enumerate(chosen):
            if boxes is not None or 0 in images[i].shape:
                with named(f"images[{i}]"):
                    held = layout.spatial_size(images[i].shape)
                    edges = box_edges(f"boxes[{k}]", boxes and boxes[k], held, self._has_border)
                    crops.append(tuple(map(crop, self.rules, held, size, edges)))
                    check_lengths(held, size)
        fill = self._fills.read(border_value, channels)
        return (result,), Selection(channels, tuple(chosen), tuple(crops) if boxes else None, fill)

    def _sources(self, images: Sequence[Operand], selection: Selection) -> list[Operand]:
        sources = [images[i] for i in selection.images]
        for k, crops in enumerate(selection.boxes or ()):
            sources[k] = cropped(sources[k], self.layout, [(each.start, each.stop) for each in crops])
        return sources

    def on_host(self, outs: Outs, selection: Selection) -> HostRun | None:
        if not self._is_one_pass(selection.fill) or not selection.images:
            return None
        driver, tables, extras_for, _ = self._binding(self.layout, self.output.layout.as_stored(outs[0]), False)
        numbers = selection.boxes and np.array([[each.numbers for each in crops] for crops in selection.boxes], float)
        extras = extras_for(selection.fill)
        slots = np.arange(len(selection.images), dtype=np.int64)

        def run(outs: Outs, inputs: Inputs) -> bool:
            first, *others = self._sources(inputs, selection)
            operands = tables and post.with_arrays(tables, inputs[self._count :])
            return driver.run((outs[0], first, others, slots, numbers, operands, extras))

        return run

    def operations(
        self, fetch: Fetch, outs: Sequence[View], inputs: Inputs, selection: Selection
    ) -> Iterator[Operation]:
        (out,), (channels, chosen, boxes, fill), images = outs, selection, inputs[: self._count]
        written, stored = self.output.layout.as_stored(out), {i: self.layout.as_stored(images[i]) for i in chosen}
        for i, own in stored.items():
            images[i] = fetch(images[i], own.order, own.has_packed_rows)
        sources, geometries = [], []
        groups: dict[tuple[DType, bool, int], list[int]] = {}  # the results that can share their kernels
        for k, (i, source) in enumerate(zip(chosen, self._sources(images, selection), strict=True)):
            numbers = tuple([each.numbers for each in boxes[k]]) if boxes else None
            axes = axes_of(self.rules, self.layout.spatial_size(source.shape), written.spatial_size(out.shape), numbers)
            sources.append(self._as_moved(stored[i].canonical(as_view(source))))
            geometries.append(Geometry(axes, self._work(axes), fill=fill))
            groups.setdefault((geometries[k].work, self._has_alpha[i], sources[k].shape[-1]), []).append(k)
        result = self._as_moved(out)
        for (work, has_alpha, _), slots in groups.items():
            steps, operands = yield from self.output.post_ops.bind(fetch, out, written, work, inputs[self._count :])
            arrays = Array.of_canonical(sources[slots[0]]), Array.of(result, written)
            plan = Plan(*arrays, channels, self.output.copies, steps, self._maskings[has_alpha])
            own_geometries, own_sources = [geometries[k] for k in slots], [sources[k] for k in slots]
            yield from passes.resized_many(own_geometries, plan, own_sources, slots, result, operands)
        yield from zero_padding(written.canonical(out), channels)

    def can_write(self, out: View, order: Order, selection: Selection) -> bool:
        return self.output.layout.as_stored(out).has_packed_rows(out)

    @classmethod
    def names(cls, options: Options, arrays: Sequence[object]) -> Sequence[str]:
        operands = post.array_names(options.post_ops)
        return [*[f"images[{i}]" for i in range(len(arrays) - len(operands))], *operands]

    @classmethod
    def only_picks(cls, options: Options, position: int) -> bool:
        return Resample.only_picks(options, position)


def _result_count(boxes: Any, index: Any, images: int) -> int:
    """Returns how many results `_choices` will find, without reading the entries."""
    for name, given in ("index", index), ("boxes", boxes):
        if checks.is_sequence(given) or len(getattr(given, "shape", ())):
            return len(given[: 2**62])  # a longer range has no len()
        if given is not None:
            raise TypeError(f"{name} must have an entry for each result, got {shown(given)}")
    return images


def _choices(boxes: Any, index: Any, count: int) -> tuple[Sequence[int], Sequence[object] | None]:
    """Returns the image of each result, and its box if there are boxes."""
    boxes, index = listed("boxes", boxes), listed("index", index)
    if boxes is not None and not checks.is_sequence(boxes):
        raise TypeError(f"boxes must have an entry for each result, got {shown(boxes)}")
    if index is None:
        if boxes is not None and count not in (1, len(boxes)):
            raise ValueError(
                f"boxes must have a box for each of the {count} images, got {len(boxes)}; "
                "pass index= to say which image each box belongs to"
            )
        return [0] * len(boxes) if boxes is not None and count == 1 else range(count), boxes
    chosen = [checks.integer(f"index[{k}]", each) for k, each in enumerate(index)]
    for k, number in enumerate(chosen):
        if not 0 <= number < count:
            raise ValueError(f"index[{k}] must be from 0 to {count - 1}, got {shown(number)}")
    if boxes is not None and len(boxes) != len(chosen):
        raise ValueError(f"index must have an entry for each of the {len(boxes)} boxes, got {len(chosen)}")
    return chosen, boxes


def _as_sequence(images: Any, layout: object) -> Sequence[object]:
    """Without a layout, one image would pass for a stack of its rows."""
    if hasattr(images, "shape") and len(images.shape) and layout is not None:
        images = list(images)
    if not isinstance(images, Sequence) or isinstance(images, str | bytes | range):
        given = type(images).__name__
        raise TypeError(
            f"resample_many: images must be a sequence of images, got a {given}; put a single image in a list"
        )
    if not images:
        raise ValueError(
            "resample_many: images must hold at least one image, which gives the result its dtype and channels"
        )
    return images


def resample_many(
    images: Sequence[ArrayT | Plain],
    size: Integers,
    *,
    boxes: ArrayLike | None = None,
    index: ArrayLike | None = None,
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
    """Resizes images of differing sizes into one batch, each with the bits of its own `resample` call.

    Result k is box k of `boxes`, cut from image `index[k]`; without `index`, from image k or from the only one.
    `layout` describes one image, and `out_layout` the batch. Post-op operands broadcast against the batch.
    """
    steps, operands = post.separate("resample_many", post_ops)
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
        border=border,
    )
    arrays = *_as_sequence(images, layout), *operands
    return apply(ResampleMany, options, arrays, (size, boxes, index, border_value), out, device)
