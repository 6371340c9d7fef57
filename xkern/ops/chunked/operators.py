"""How a call is divided into one for each chunk. Most primitives say so themselves; those of images need more."""

import functools
import itertools
from collections.abc import Callable, Sequence
from typing import Any

import dask.array as da
import numpy as np

from xkern.core import checks
from xkern.core.images import has_alpha, mode_of
from xkern.core.layouts import Layout
from xkern.ops import sampling
from xkern.ops.chunked.split import Call, Local, Split, local, require_whole
from xkern.ops.chunked.warped_chunks import warped_chunks
from xkern.ops.chunked.windows import Gathered, Need, chunks_between, edges_of, gather
from xkern.ops.group_local import GroupLocal
from xkern.ops.lrn import Lrn
from xkern.ops.positions import INDEX, X
from xkern.ops.primitive import AnyPrimitive, Shape
from xkern.ops.remap import Remap
from xkern.ops.reorder import Reorder
from xkern.ops.resample import Resample
from xkern.ops.separable import Separable
from xkern.ops.warp import Warp
from xkern.plans.footprints import Footprints, Reach
from xkern.plans.post import Constant, PostOp, PostOps
from xkern.plans.resample_boxes import Window, box_edges, listed

Slices = tuple[slice, ...]


@functools.singledispatch
def divided(primitive: AnyPrimitive, split: Split, call: Call) -> Call:
    """Adds the arrays to the `split`, and returns the template of a chunk's call."""
    arrays, names = list(call.arrays), primitive.names(call.options, call.arrays)
    for position, follows in enumerate(primitive.follows([*map(np.shape, arrays)], split.shape)):
        if isinstance(arrays[position], da.Array) or np.ndim(arrays[position]):
            arrays[position] = split.add(names[position], arrays[position], follows)
    return call._replace(arrays=arrays)


class _Images:
    """A source and its result, whose images are independent, and whose channels may be."""

    def __init__(
        self, split: Split, src: Any, layout: Layout, result: Layout, channels: object, by_channel: bool = True
    ) -> None:
        self.split, self.src, self.layout, self.result = split, src, layout, result
        self.shape = np.shape(src)
        self.count = layout.channel_count(self.shape, checks.optional_integer("channels", channels))
        self.by_channel = by_channel and layout.block_size == result.block_size and result.has_channels
        self.follows = {layout.batch: result.batch}
        if self.by_channel:
            self.follows[layout.channel] = result.channel
        self.is_cut_in_space = isinstance(src, da.Array) and max(layout.spatial_size(src.numblocks), default=1) > 1

    def add(self, name: str) -> object:
        # As an array, a Pillow image would no longer say that it has alpha.
        return self.src if has_alpha(mode_of(self.src)) else self.split.add(name, self.src, self.follows)

    def per_channel(self, given: object) -> object:
        """Returns a chunk's part of one number, or of a sequence with one for each channel."""
        is_cut = self.by_channel and checks.is_sequence(given)
        return local(_part, given, self.result.channel, self.result.block_size or 1) if is_cut else given

    def channels(self, given: object) -> object:
        return given if given is None or not self.by_channel else local(_length, self.per_channel(range(self.count)))

    def post_ops(self, post_ops: Sequence[PostOp]) -> PostOps:
        """Cuts the constants of a primitive's checked post-ops."""

        def cut(operand: Constant | None) -> object:
            return local(_cut_constant, operand.values) if operand and operand.shape else operand

        return PostOps([op._replace(operands=tuple(map(cut, op.operands))) for op in post_ops])

    def operands(self, arrays: Sequence[object]) -> list[Local]:
        rank, free = len(self.split.shape), {self.result.batch, *self.result.spatial, *self.follows.values()}

        def add(operand: Any) -> Local:
            missing = rank - np.ndim(operand)
            follows = {axis - missing: axis for axis in range(missing, rank) if axis in free}
            return self.split.add("operand", operand, follows)

        return [*map(add, arrays)]

    def gathered(
        self, chunks: Sequence[tuple[int, ...]], need: Callable[[slice, Sequence[int]], Need], recipe: Any
    ) -> Local:
        """Sets the result's spatial `chunks`. `need` takes a chunk's images and its number along each spatial axis."""
        split, layout, src = self.split, self.layout, self.src
        require_whole("src", src, [*layout.spatial, *(axis for axis, to in self.follows.items() if to is not None)])
        split.chunks |= zip(self.result.spatial, chunks, strict=True)
        pairs = [(axis, to) for axis, to in self.follows.items() if axis is not None and to is not None]
        shared = {to: axis for axis, to in pairs if self.shape[axis] > 1}
        split.chunks |= {to: src.chunks[axis] for to, axis in shared.items()}
        axes = sorted(split.chunks)
        edges = {to: edges_of(split.chunks[to]) for to in axes}

        def need_of(block: tuple[int, ...]) -> Need:
            numbers = dict(zip(axes, block, strict=True))
            spans = {to: (edges[to][number], edges[to][number + 1]) for to, number in numbers.items()}
            images = slice(*spans[self.result.batch]) if self.result.batch in spans else slice(None)
            spatial, reads = need(images, [numbers[to] for to in self.result.spatial])
            reaches = [Reach(((0, length),)) for length in self.shape]
            for to, axis in shared.items():
                reaches[axis] = Reach((spans[to],))
            for axis, reach in zip(layout.spatial, spatial, strict=True):
                reaches[axis] = reach
            picked = list(layout.spatial)
            return Need(reaches, reads and (lambda first, end: reads(first[:, picked], end[:, picked])))

        windows = gather(src, [len(split.chunks[to]) for to in axes], need_of, (split.chunks, layout.name, recipe))
        return split.add_cut(windows, dict(enumerate(axes)))

    def window(self, make: Callable[..., Any], gathered: Local | None) -> Local:
        return local(_window, make, self.layout.spatial, self.result.spatial, self.shape, gathered)


def _part(given: Any, axis: int, unit: int, slices: Slices) -> Any:
    return given[slices[axis].start * unit : slices[axis].stop * unit]


def _length(given: Any, slices: Slices) -> int:
    return len(given)


def _cut_constant(values: np.ndarray, slices: Slices) -> Constant:
    own = zip(slices[len(slices) - values.ndim :], values.shape, strict=True)
    part = values[tuple([each if length > 1 else slice(None) for each, length in own])]
    return Constant(part.shape, part.tobytes())


def _samples(gathered: Gathered, slices: Slices) -> Any:
    return gathered.samples


def _size(axes: Sequence[int], slices: Slices) -> tuple[int, ...]:
    return tuple([slices[axis].stop - slices[axis].start for axis in axes])


def _window(
    make: Callable[..., Any], axes: Any, result_axes: Any, shape: Any, gathered: Gathered | None, slices: Slices
) -> Any:
    src_size, out_start = tuple([shape[axis] for axis in axes]), tuple([slices[axis].start for axis in result_axes])
    src_start = tuple([gathered.start[axis] if gathered else 0 for axis in axes])
    return make(src_size, src_start, out_start, _size(result_axes, slices))


def _sampling_window(src_size: Shape, src_start: Shape, out_start: Shape, out_size: Shape) -> sampling.Window:
    return sampling.Window(src_size, src_start, out_start)


@divided.register
def _reorder(primitive: Reorder, split: Split, call: Call) -> Call:
    images = _Images(split, call.arrays[0], primitive.layout, primitive.out_layout, call.options.channels)
    return Call(call.options._replace(channels=images.channels(call.options.channels)), [images.add("x")], ())


@divided.register
def _lrn(primitive: Lrn, split: Split, call: Call) -> Call:
    given, (src,), by_channel = call.options, call.arrays, not primitive.is_across
    if primitive.layout is None:
        return Call(
            given._replace(channels=None, doubts_layout=False),
            [split.add("src", src, {0: 0, 1: 1 if by_channel else None})],
            (),
        )
    images = _Images(split, src, primitive.layout, primitive.layout, given.channels, by_channel)
    return Call(given._replace(channels=images.channels(given.channels)), [images.add("src")], ())


@divided.register
def _group_local(primitive: GroupLocal, split: Split, call: Call) -> Call:
    src, weight, bias = call.arrays
    groups = np.shape(weight)[0]
    channel = 1 if groups > 1 else None
    src, weight = split.add("src", src, {0: 0, 1: channel}, groups), split.add("weight", weight, {0: 1})
    return call._replace(arrays=[src, weight, None if bias is None else split.add("bias", bias, {0: channel}, groups)])


@divided.register(Separable)
def _separable(primitive: Separable[Any], split: Split, call: Call) -> Call:
    """Serves `resample` and the filters."""
    given, (src, *operands), (*numbers, border_value, _) = call
    layout, result = primitive.layout, primitive.output.layout
    images = _Images(split, src, layout, result, given.channels, not (given.alpha or has_alpha(mode_of(src))))
    src_size, size, gathered = layout.spatial_size(images.shape), result.spatial_size(split.shape), None
    box = numbers[2] if isinstance(primitive, Resample) else None
    if images.is_cut_in_space:
        chunks = _resampled_chunks(layout.spatial_size(src.chunks), size, box)
        runs = [primitive.reach(src_size, size, call.numbers, axis, edges_of(each)) for axis, each in enumerate(chunks)]
        reaches = [[_wrapped(*run, length) for run in own] for own, length in zip(runs, src_size, strict=True)]
        gathered = images.gathered(chunks, lambda _, block: Need(list(map(list.__getitem__, reaches, block))), runs)
    src = images.add("src") if gathered is None else local(_samples, gathered)
    post_ops = images.post_ops(primitive.output.post_ops.ops)
    given = given._replace(layout=layout.name, channels=images.channels(given.channels), post_ops=post_ops)
    if isinstance(primitive, Resample):
        numbers[:2] = size, None
    numbers += images.per_channel(border_value), images.window(Window, gathered)
    return Call(given, [src, *images.operands(operands)], tuple(numbers))


def _wrapped(first: int, end: int, length: int) -> Reach:
    return Reach(((first, end),) if end <= length else ((first, length), (0, end - length)), first)


def _resampled_chunks(src_chunks: Any, size: Shape, box: object) -> list[Shape]:
    """Cuts the result where the source is cut."""
    chunks, boxed = [], box_edges("box", box, list(map(sum, src_chunks)), has_border=True)
    for own, length, (left, right) in zip(src_chunks, size, boxed, strict=True):
        edges = [round((edge - left) * length / (right - left)) for edge in edges_of(own)[1:-1]]
        chunks.append(chunks_between(edges, length))
    return chunks


def _sampled(primitive: sampling.Sample, split: Split, call: Call) -> tuple[_Images, object]:
    """Serves remap and warp. It also returns the index for any one chunk."""
    src, index, layout, result = call.arrays[0], call.arrays[INDEX], primitive.layout, primitive.output.layout
    if layout.batch_size(np.shape(src)) == 1 and not isinstance(index, da.Array):
        index = None
    if index is not None and isinstance(src, da.Array) and not isinstance(index, da.Array):
        if max(src.numblocks[:1] + layout.spatial_size(src.numblocks)) > 1:
            src, index = src[np.array(listed("index", index))].rechunk({0: 1}), None
    images = _Images(
        split, src, layout, result, call.options.channels, not (call.options.alpha or has_alpha(mode_of(src)))
    )
    if index is not None:
        images.follows[layout.batch] = None
        if images.is_cut_in_space:
            raise TypeError("index must not be lazy if src is chunked in space; compute() it first")
        index = split.add("index", index, {0: result.batch})
    return images, index


def _sampling_call(
    primitive: sampling.Sample,
    images: _Images,
    call: Call,
    arrays: Sequence[object],
    size: object,
    gathered: Local | None,
) -> Call:
    channels, post_ops = images.channels(call.options.channels), images.post_ops(primitive.output.post_ops.ops)
    options = call.options._replace(layout=images.layout.name, channels=channels, post_ops=post_ops)
    numbers = images.per_channel(call.numbers[0]), size, images.window(_sampling_window, gathered)
    return Call(options, [*arrays, *images.operands(call.arrays[INDEX + 1 :])], numbers)


@divided.register
def _remap(primitive: Remap, split: Split, call: Call) -> Call:
    (images, index), positions = _sampled(primitive, split, call), primitive.positions
    axes, src, parts = positions.rank + positions.has_batch, images.add("src"), list(call.arrays[X:INDEX])
    if positions.parts == 1 and isinstance(parts[0], da.Array):
        parts[0] = parts[0].rechunk({axes: -1})
    follows = dict(enumerate((images.result.batch, *images.result.spatial)[-axes:]))
    parts = [None if each is None else split.add("map_xy", each, follows) for each in parts]
    return _sampling_call(primitive, images, call, [src, *parts, index], None, None)


@divided.register
def _warp(primitive: Warp, split: Split, call: Call) -> Call:
    (images, index), matrix, gathered = _sampled(primitive, split, call), call.arrays[X], None
    shape = np.shape(matrix)
    batch = images.result.batch if len(shape) == 3 and shape[0] > 1 else None
    if isinstance(matrix, da.Array):
        if images.is_cut_in_space:
            raise TypeError("matrix must not be lazy if src is chunked in space; compute() it first")
        src, matrix = images.add("src"), split.add("matrix", matrix.rechunk({-2: -1, -1: -1}), {0: batch})
    else:
        matrices = np.asarray(listed("matrix", matrix), np.float64)
        if images.is_cut_in_space:
            gathered = _gather_for_warp(primitive, images, matrices.reshape(-1, *shape[-2:]))
        src = images.add("src") if gathered is None else local(_samples, gathered)
        matrix = matrices if batch is None else local(_part, matrices, batch, 1)
    size = local(_size, images.result.spatial)
    return _sampling_call(primitive, images, call, [src, matrix, None, None, index], size, gathered)


def _gather_for_warp(primitive: Warp, images: _Images, matrices: np.ndarray) -> Local:
    layout, src, split = images.layout, images.src, images.split
    reading = primitive.placing.interpolation, primitive.border, primitive.samples
    footprints = Footprints(matrices, layout.spatial_size(src.shape), *reading)
    src_chunks = [src.chunks[axis] for axis in layout.spatial]
    chunks = warped_chunks(footprints.matrices, src_chunks, images.result.spatial_size(split.shape))
    spans = [list(itertools.pairwise(edges_of(each))) for each in chunks]
    if len(matrices) > layout.sizes(src.shape).n:  # each result has its own window of the one image
        split.chunks[0] = (1,) * len(matrices)

    def need(results: slice, block: Sequence[int]) -> Need:
        box = list(map(list.__getitem__, spans, block))
        reaches, reads = footprints.reaches_and_reads(results if len(matrices) > 1 else slice(1), box)
        return Need(reaches, None if reads is None else reads.any_of)

    return images.gathered(chunks, need, (matrices, reading))
