"""Images of differing sizes, or boxes of them, resized into one batch."""

import itertools
from collections.abc import Iterator, Sequence
from typing import Any

from xkern.core import dtypes, layouts, options
from xkern.core.arrays import check_fits
from xkern.core.dtypes import DType
from xkern.core.errors import named
from xkern.core.layouts import Layout
from xkern.core.view import View
from xkern.plans import resample
from xkern.plans.backend import Operation
from xkern.plans.description import Description, Fetch, Reader
from xkern.plans.operations import zero_padding
from xkern.plans.resample_boxes import crops_of, listed
from xkern.plans.resample_operations import Array, Geometry, Plan, ResizeMany, work_type
from xkern.plans.weighing import has_alpha


def describe(
    read: Reader, images: Any, size: Any, boxes: Any, index: Any, settings: resample.Settings, post_ops: Any
) -> Description:
    images = _as_sequence(images, settings.layout)
    unread = (resample.read_source(read, f"images[{i}]", image, settings, post_ops) for i, image in enumerate(images))
    first = next(unread)
    layout = resample.layout_for("size", size, settings.layout, "images[0]", first)
    views = _read_alike(first, unread, layout)
    channels, dtype = layout.channel_count(first.shape, settings.channels), first.dtype
    size = options.integers("size", size, len(layout.spatial), least=0)
    filtering = resample.filtering_of(settings, len(size), has_box=boxes is not None)
    if settings.out_layout is not None and layouts.parse("out_layout", settings.out_layout).batch is None:
        raise ValueError(f"out_layout must start with N, got {settings.out_layout!r}")
    batched = layouts.parse("layout", "N" + layout.name)
    count = result_count(boxes, index, len(views))
    target = resample.target_of(read, batched, count, channels, size, dtype, settings, post_ops)
    check_fits(target.shape, target.dtype, first.place)  # before the work that grows with the count

    chosen, boxes = choices(boxes, index, len(views))
    regions, all_axes = [], []
    for k, (i, box) in enumerate(zip(chosen, boxes, strict=True)):
        with named(f"images[{i}]"):
            crops = crops_of(f"boxes[{k}]", box, layout.spatial_size(views[i].shape))
            all_axes.append(resample.axes_of(filtering.rules, crops, size))
        regions.append([crop[:2] for crop in crops])

    implied = [has_alpha(image) for image in images]
    weighings = {each: resample.weighing_for(settings, filtering, each, dtype, target) for each in set(implied)}
    copies = resample.check_types("images", dtype, target, all(rule.picks for rule in filtering.rules), settings)

    def operations(fetch: Fetch, out: View) -> Iterator[Operation]:
        written, usual = target.layout.as_stored(out), dtypes.arithmetic(dtype, out.dtype)
        stored = {i: layout.as_stored(views[i]) for i in chosen}
        fetched = {i: fetch(views[i], own.order, own.has_packed_rows) for i, own in stored.items()}
        sources = [
            stored[i].canonical(resample.cropped(fetched[i], stored[i], region))
            for i, region in zip(chosen, regions, strict=True)
        ]
        sources, result = (
            list(map(resample.as_bits, sources)) if copies else sources,
            resample.as_bits(out) if copies else out,
        )
        groups: dict[tuple[DType, bool, int], list[int]] = {}  # the images that can share their kernels
        for k, (i, axes) in enumerate(zip(chosen, all_axes, strict=True)):
            work = dtypes.float32 if copies else work_type(axes, usual)
            groups.setdefault((work, implied[i], sources[k].shape[-1]), []).append(k)
        for (work, implies_alpha, _), slots in groups.items():
            steps, operands = yield from target.chain.bind(fetch, out, written, work)
            arrays = Array.of_canonical(sources[slots[0]]), Array.of(result, written)
            plan = Plan(*arrays, channels, copies, steps, None if copies else weighings[implies_alpha])
            geometries = [Geometry(all_axes[k], work) for k in slots]
            yield ResizeMany(geometries, plan, [sources[k] for k in slots], slots, result, operands)
        yield from zero_padding(written.canonical(out), channels)

    return Description((target.result(),), operations)


def _as_sequence(images: Any, layout: Any) -> Sequence[Any]:
    """Without a layout, one image would pass for a stack of its rows."""
    if hasattr(images, "shape") and len(images.shape) and layout is not None:
        images = list(images)
    if not isinstance(images, Sequence) or isinstance(images, str | bytes):
        raise TypeError(
            f"images must be a sequence of images, got a {type(images).__name__}; put a single image in a list"
        )
    if not images:
        raise ValueError("images must hold at least one image, which gives the result its dtype and channels")
    return images


def _read_alike(first: View, others: Iterator[View], layout: Layout) -> list[View]:
    """Each is checked as it is read, so that a long sequence of other things is refused at once."""
    if layout.batch is not None:
        raise ValueError(
            f"layout must describe one image, with no N, such as 'HWC' or 'CDHW', got {layout.name!r} "
            f"for images[0] of shape {first.shape}"
        )
    views, count = [], layout.channel_count(first.shape)
    for i, view in enumerate(itertools.chain([first], others)):
        layout.check(f"images[{i}]", view.shape)
        if view.dtype != first.dtype:
            raise TypeError(f"images[{i}] must have the dtype of images[0], {first.dtype}, got {view.dtype}")
        if layout.channel_count(view.shape) != count:
            raise ValueError(f"images[{i}] must have the {count} channels of images[0], got shape {view.shape}")
        views.append(view)
    return views


def result_count(boxes: Any, index: Any, images: int) -> int:
    """Returns how many results `choices` will find, without reading the entries."""
    for name, given in ("index", index), ("boxes", boxes):
        if options.is_sequence(given) or len(getattr(given, "shape", ())):
            return len(given[: 2**62])  # a longer range has no len()
        if given is not None:
            raise TypeError(f"{name} must have an entry for each result, got {options.shown(given)}")
    return images


def choices(boxes: Any, index: Any, count: int) -> tuple[Sequence[int], Sequence[Any]]:
    """The image and the box of each result."""
    boxes, index = listed("boxes", boxes), listed("index", index)
    if boxes is not None and not options.is_sequence(boxes):
        raise TypeError(f"boxes must have an entry for each result, got {options.shown(boxes)}")
    if index is None:
        if boxes is not None and count not in (1, len(boxes)):
            raise ValueError(
                f"boxes must have a box for each of the {count} images, got {len(boxes)}; "
                "pass index= to say which image each box belongs to"
            )
        chosen: Sequence[int] = [0] * len(boxes) if boxes is not None and count == 1 else range(count)
    else:
        chosen = [_image_number(k, each, count) for k, each in enumerate(index)]
        if boxes is not None and len(boxes) != len(chosen):
            raise ValueError(f"index must have an entry for each of the {len(boxes)} boxes, got {len(chosen)}")
    return chosen, [None] * len(chosen) if boxes is None else boxes


def _image_number(k: int, given: Any, count: int) -> int:
    number = options.integer(f"index[{k}]", given)
    if not 0 <= number < count:
        raise ValueError(f"index[{k}] must be from 0 to {count - 1}, got {options.shown(number)}")
    return number
