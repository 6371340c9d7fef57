"""How each operator divides. A splitter takes the arguments of its `describe`, and returns them for any one chunk."""

import itertools
from collections.abc import Callable, Sequence
from typing import Any, get_args

import dask.array as da
import numpy as np

from xkern.core import layouts, options
from xkern.core.hints import LrnMode
from xkern.core.layouts import Layout
from xkern.formulas.expression import parse
from xkern.formulas.filters import FILTERS
from xkern.formulas.remap import BORDERS
from xkern.ops.chunked.footprints import Footprints
from xkern.ops.chunked.split import Local, Split, local, require_whole
from xkern.ops.chunked.windows import Gathered, Need, Reach, chunks_between, edges_of, gather
from xkern.plans import elemwise, fuse, group_local, lrn, remap, reorder, resample
from xkern.plans.post import Constant, placed
from xkern.plans.resample_boxes import Window, crops_of, listed
from xkern.plans.weighing import has_alpha

Arguments = tuple[Any, ...]
Slices = tuple[slice, ...]


def _channel_axis(layout: Layout) -> Any:
    return layout.lanes if layout.blocks is None else layout.blocks


class _Images:
    """A source and its result, whose images are independent, and whose channels may be."""

    def __init__(
        self, split: Split, src: Any, layout: Layout, result: Layout, channels: Any, by_channel: bool = True
    ) -> None:
        self.split, self.src, self.layout, self.result = split, src, layout, result
        self.shape = np.shape(src)
        self.count = layout.channel_count(self.shape, channels)
        self.by_channel = by_channel and layout.block_size == result.block_size and result.has_channels
        self.follows = {layout.batch: result.batch}
        if self.by_channel:
            self.follows[_channel_axis(layout)] = _channel_axis(result)
        self.is_cut_in_space = isinstance(src, da.Array) and max(layout.spatial_size(src.numblocks), default=1) > 1

    def add(self, name: str) -> Any:
        # As an array, a Pillow image would no longer say that it has alpha.
        return self.src if has_alpha(self.src) else self.split.add(name, self.src, self.follows)

    def per_channel(self, given: Any) -> Any:
        """One number, or a sequence with one for each channel."""
        is_cut = self.by_channel and options.is_sequence(given)
        return local(_part, given, _channel_axis(self.result), self.result.block_size or 1) if is_cut else given

    def channels(self, given: Any) -> Any:
        return given if given is None or not self.by_channel else local(_length, self.per_channel(range(self.count)))

    def post_ops(self, post_ops: Sequence[Any]) -> list[Any]:
        result, rank = self.result, len(self.split.shape)
        free = {result.batch, *result.spatial, *self.follows.values()}

        def add(operand: Any) -> Any:
            missing = rank - len(np.shape(operand) if not isinstance(operand, Constant) else operand.shape)
            if isinstance(operand, Constant):
                return local(_cut_constant, operand.values) if operand.shape else operand
            follows = {axis - missing: axis for axis in range(missing, rank) if axis in free}
            return self.split.add("operand", operand, follows)

        ops = [placed(op, result, self.count) for op in post_ops]
        return [op._replace(operands=tuple(map(add, op.operands))) for op in ops]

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


def _remap_window(src_size: Any, src_start: Any, out_start: Any, out_size: Any) -> remap.Window:
    return remap.Window(src_size, src_start, out_start)


def _result_layout(layout: Layout, out_layout: Any) -> Layout:
    return layout if out_layout is None else layouts.parse("out_layout", out_layout)


def _broadcast(split: Split, name: str, operand: Any) -> Any:
    if not isinstance(operand, da.Array) and not np.ndim(operand):
        return operand
    missing = len(split.shape) - np.ndim(operand)
    return split.add(name, operand, {axis: missing + axis for axis in range(np.ndim(operand))})


def _elemwise(split: Split, mode: Any, a: Any, b: Any, *rest: Any) -> Arguments:
    return mode, _broadcast(split, "a", a), _broadcast(split, "b", b), *rest


def _fuse(split: Split, formula: str, arguments: Arguments, *rest: Any) -> Arguments:
    names = parse(formula).names
    return formula, tuple([_broadcast(split, *pair) for pair in zip(names, arguments, strict=True)]), *rest


def _reorder(split: Split, x: Any, layout: Any, out_layout: Any, channels: Any) -> Arguments:
    images = _Images(split, x, layouts.parse("layout", layout), layouts.parse("out_layout", out_layout), channels)
    return images.add("x"), layout, out_layout, images.channels(channels)


def _lrn(split: Split, src: Any, settings: lrn.Settings) -> Arguments:
    by_channel = options.choice("mode", settings.mode, get_args(LrnMode)) == "within"
    if settings.layout is None:
        return split.add("src", src, {0: 0, 1: 1 if by_channel else None}), settings._replace(channels=None)
    layout = layouts.parse("layout", settings.layout)
    images = _Images(split, src, layout, layout, settings.channels, by_channel)
    return images.add("src"), settings._replace(channels=images.channels(settings.channels))


def _group_local(split: Split, src: Any, weight: Any, bias: Any, *steps: Any) -> Arguments:
    groups = np.shape(weight)[0]
    channel = 1 if groups > 1 else None
    src, weight = split.add("src", src, {0: 0, 1: channel}, groups), split.add("weight", weight, {0: 1})
    return src, weight, None if bias is None else split.add("bias", bias, {0: channel}, groups), *steps


def _resample(
    split: Split, src: Any, size: Any, scale: Any, settings: resample.Settings, post_ops: Any, window: None = None
) -> Arguments:
    if settings.layout is None:
        layout = layouts.resolve(None, "src", np.shape(src), np.size(scale if size is None else size))
    else:
        layout = layouts.parse("layout", settings.layout)
    result = _result_layout(layout, settings.out_layout)
    images = _Images(split, src, layout, result, settings.channels, not (settings.alpha or has_alpha(src)))
    src_size, size, gathered = layout.spatial_size(images.shape), result.spatial_size(split.shape), None
    if images.is_cut_in_space:
        chunks = _resampled_chunks(layout.spatial_size(src.chunks), size, settings.box)
        runs = [resample.reach(settings, src_size, size, axis, edges_of(each)) for axis, each in enumerate(chunks)]
        reaches = [[Reach((run,), run[0]) for run in each] for each in runs]
        gathered = images.gathered(chunks, lambda _, block: Need(list(map(list.__getitem__, reaches, block))), runs)
    src = images.add("src") if gathered is None else local(_samples, gathered)
    settings = settings._replace(layout=layout.name, channels=images.channels(settings.channels))
    return src, size, None, settings, images.post_ops(post_ops), images.window(Window, gathered)


def _resampled_chunks(src_chunks: Any, size: Sequence[int], box: Any) -> list[tuple[int, ...]]:
    """The result is cut where the source is."""
    chunks, crops = [], crops_of("box", listed("box", box), list(map(sum, src_chunks)))
    for own, length, crop in zip(src_chunks, size, crops, strict=True):
        left, right = crop.numbers[:2] if any(crop.numbers) else (0, crop.length)
        edges = [round((edge - crop.start - left) * length / (right - left)) for edge in edges_of(own)[1:-1]]
        chunks.append(chunks_between(edges, length))
    return chunks


def _sampled(
    split: Split, src: Any, rank: int, has_batch: bool, settings: remap.Settings, index: Any, extras: remap.Extras
) -> tuple[_Images, Any]:
    """For remap and warp, whose positions have an axis K if `has_batch`. Also gives the index for any one chunk."""
    layout = layouts.resolve(settings.layout, "src", np.shape(src), rank)
    result = _result_layout(remap.with_batch(layout) if has_batch else layout, extras.out_layout)
    if layout.sizes(np.shape(src)).n == 1 and not isinstance(index, da.Array):
        index = None
    if index is not None and isinstance(src, da.Array) and not isinstance(index, da.Array):
        if max(src.numblocks[:1] + layout.spatial_size(src.numblocks)) > 1:
            src, index = src[np.array(listed("index", index))].rechunk({0: 1}), None
    images = _Images(split, src, layout, result, settings.channels, not (extras.alpha or has_alpha(src)))
    if index is not None:
        images.follows[layout.batch] = None
        if images.is_cut_in_space:
            raise TypeError("index must not be lazy if src is chunked in space; compute() it first")
        index = split.add("index", index, {0: result.batch})
    return images, index


def _sampling(images: _Images, settings: remap.Settings, index: Any, extras: remap.Extras) -> Arguments:
    channels, fill = images.channels(settings.channels), images.per_channel(settings.border_value)
    extras = extras._replace(post_ops=images.post_ops(extras.post_ops))
    return settings._replace(layout=images.layout.name, channels=channels, border_value=fill), index, extras


def _remap(split: Split, src: Any, map_xy: Any, settings: remap.Settings, index: Any, extras: Any) -> Arguments:
    is_tuple = isinstance(map_xy, tuple)
    rank, shape = (len(map_xy), np.shape(map_xy[0])) if is_tuple else (np.shape(map_xy)[-1], np.shape(map_xy)[:-1])
    images, index = _sampled(split, src, rank, len(shape) > rank, settings, index, extras)
    src, follows = images.add("src"), dict(enumerate((images.result.batch, *images.result.spatial)[-len(shape) :]))
    if is_tuple:
        map_xy = tuple([split.add("map_xy", each, follows) for each in map_xy])
    else:
        is_lazy = isinstance(map_xy, da.Array)
        map_xy = split.add("map_xy", map_xy.rechunk({len(shape): -1}) if is_lazy else map_xy, follows)
    return src, map_xy, *_sampling(images, settings, index, extras), images.window(_remap_window, None)


def _warp(
    split: Split, src: Any, matrix: Any, size: Any, settings: remap.Settings, index: Any, extras: Any
) -> Arguments:
    shape, gathered = np.shape(matrix), None
    images, index = _sampled(split, src, shape[-1] - 1, len(shape) == 3, settings, index, extras)
    batch = images.result.batch if len(shape) == 3 and shape[0] > 1 else None
    if isinstance(matrix, da.Array):
        if images.is_cut_in_space:
            raise TypeError("matrix must not be lazy if src is chunked in space; compute() it first")
        src, matrix = images.add("src"), split.add("matrix", matrix.rechunk({-2: -1, -1: -1}), {0: batch})
    else:
        matrices = np.asarray(listed("matrix", matrix), np.float64)
        if images.is_cut_in_space:
            gathered = _gather_for_warp(images, matrices.reshape(-1, *shape[-2:]), settings)
        src = images.add("src") if gathered is None else local(_samples, gathered)
        matrix = matrices if batch is None else local(_part, matrices, batch, 1)
    size, window = local(_size, images.result.spatial), images.window(_remap_window, gathered)
    return src, matrix, size, *_sampling(images, settings, index, extras), window


def _gather_for_warp(images: _Images, matrices: np.ndarray, settings: remap.Settings) -> Local:
    layout, src, split = images.layout, images.src, images.split
    sampling = (
        options.choice("interpolation", settings.interpolation, FILTERS),
        options.choice("border", settings.border, BORDERS),
        options.integer("samples", settings.samples),
    )
    footprints = Footprints(matrices, layout.spatial_size(src.shape), *sampling)
    chunks = footprints.chunks([src.chunks[axis] for axis in layout.spatial], images.result.spatial_size(split.shape))
    spans = [list(itertools.pairwise(edges_of(each))) for each in chunks]
    if len(matrices) > layout.sizes(src.shape).n:  # each result has its own window of the one image
        split.chunks[0] = (1,) * len(matrices)

    def need(results: slice, block: Sequence[int]) -> Need:
        box = list(map(list.__getitem__, spans, block))
        reaches, reads = footprints.reaches(results if len(matrices) > 1 else slice(1), box)
        return Need(reaches, None if reads is None else reads.any_of)

    return images.gathered(chunks, need, (matrices, sampling))


SPLITTERS: dict[Any, Callable[..., Arguments]] = {
    elemwise.describe: _elemwise,
    fuse.describe: _fuse,
    reorder.describe: _reorder,
    lrn.describe: _lrn,
    group_local.describe: _group_local,
    resample.describe: _resample,
    remap.describe: _remap,
    remap.describe_warp: _warp,
}
