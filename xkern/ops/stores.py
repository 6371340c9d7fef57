"""Calls on a store, such as a dataset of HDF5, which read only the window that their positions or their box reach."""

import math
import sys
from collections.abc import Sequence
from typing import Any, NamedTuple, TypeVar

import numpy as np

from xkern.core import conversion, float_mode, images
from xkern.core.errors import named
from xkern.core.hints import Array
from xkern.core.view import as_numpy
from xkern.ops import dynamo
from xkern.ops.apply import apply, read_inputs
from xkern.ops.binding import types_of
from xkern.ops.positions import INDEX, X, has_values
from xkern.ops.primitive import AnyPrimitive, Inputs, Numbers, OptionsT, Record, Shape
from xkern.ops.resizing import Resizing
from xkern.ops.sampling import Options, Sample, Sampling, SamplingNumbers, Window, unfinished
from xkern.plans import resample_boxes
from xkern.plans.footprints import Reach
from xkern.plans.post import NO_POST_OPS, Constant

_COST_OF_CALL = 1 << 16  # in samples that could be read in its time
_PrimitiveT = TypeVar("_PrimitiveT", bound=AnyPrimitive)


def read_window(name: str, store: Array, reaches: Sequence[Reach], taken: tuple[slice, ...] = ()) -> np.ndarray:
    """Returns the samples that a `Reach` for each axis holds. `taken` has a slice for each axis that is done."""
    if len(taken) == len(reaches):
        return conversion.read_box(name, store, taken)
    parts = [read_window(name, store, reaches, (*taken, slice(*run))) for run in reaches[len(taken)].runs]
    return parts[0] if len(parts) == 1 else np.concatenate(parts, len(taken))


def with_image_as_store(options: Any, arrays: Sequence[Any]) -> tuple[Any, Sequence[Any]]:
    """Makes a store of a source that is a large Pillow image. The options then say what the image said of itself."""
    image, *others = arrays
    if not images.is_worth_slicing(image) or any(map(conversion.is_lazy, others)):
        return options, arrays
    store, has_alpha = images.Sliced(image), images.has_alpha(image.mode)
    layout = "HWC"[: len(store.shape)] if options.layout is None else options.layout
    alpha = True if options.alpha is None and has_alpha else options.alpha
    return options._replace(layout=layout, alpha=alpha), [store, *others]


def _bound_unread(
    operator: type[_PrimitiveT], options: Record, arrays: Sequence[Array], numbers: Numbers
) -> tuple[_PrimitiveT, Inputs]:
    """Returns a primitive and its inputs, with bytes that stand in for the store, whose declared dtype may be wrong."""
    given = [np.broadcast_to(np.uint8(0), tuple(map(int, arrays[0].shape))), *arrays[1:]]
    inputs = read_inputs(operator, options, given)
    return operator(options, types_of(given, inputs, numbers, operator.form(inputs, numbers), None)), inputs


def read_under_box(
    operator: type[Resizing[OptionsT]], options: OptionsT, store: Array, numbers: Numbers
) -> tuple[np.ndarray, resample_boxes.Window]:
    """Returns the samples that resampling a box reads, and the window that they are. Only geometry is checked."""
    with named(operator.name), float_mode.default():
        resizing, inputs = _bound_unread(operator, options, [store], numbers)
        ((result, _, _),), sizes = resizing.measure(inputs, numbers)
        assert sizes.region is not None
        layout, shape = resizing.layout, inputs[0].shape
        runs = dict(zip(layout.spatial, sizes.region, strict=True))
        samples = conversion.read_box("src", store, tuple([slice(*runs.get(i, (0, n))) for i, n in enumerate(shape)]))
    starts, zeros = tuple([start for start, _ in sizes.region]), (0,) * len(runs)
    return samples, resample_boxes.Window(layout.spatial_size(shape), starts, zeros, layout.spatial_size(result))


class _Part(NamedTuple):
    """Some of a call's results, of this spatial `size`, and what they read."""

    reaches: list[Reach]  # for each axis of the store
    positions: list[np.ndarray]
    size: Shape
    index: np.ndarray | None  # type: ignore[assignment]  # into the images that are read

    @property
    def cost(self) -> int:
        return _COST_OF_CALL + math.prod(each.length for each in self.reaches)


class _Geometry:
    """Where a call of remap or warp samples."""

    def __init__(self, forward: type[Sample], options: Options, arrays: Sequence[Any]) -> None:
        plain = unfinished(options)._replace(post_ops=NO_POST_OPS)
        self.sample, self._inputs = _bound_unread(forward, plain, arrays[: INDEX + 1], SamplingNumbers())
        self._shape = self._inputs[0].shape

    def parts(self, size: object, may_divide: bool) -> list[_Part]:
        """Returns one for the whole call or, if that reads less, one for each result. Or none, if nothing is known."""
        sample, index = self.sample, self._inputs[INDEX]
        ((result, _, _),), _ = sample.measure(self._inputs, (0, size, None))
        positions = sample.position_values(self._inputs)
        if positions is None or not has_values(index) or 0 in result:
            return []
        count, lengths = sample.sampled.batch_size(result), sample.sampled.spatial_size(result)
        picks = None if index is None else as_numpy(index)
        whole = self._part(slice(None), positions, picks, lengths)
        if not (may_divide and sample.positions.has_batch and 1 < len(positions[0]) < whole.cost / _COST_OF_CALL):
            return [whole]
        picks = np.arange(count) % sample.layout.batch_size(self._shape) if picks is None else picks
        singles = [self._part(slice(k, k + 1), positions, picks, lengths) for k in range(count)]
        return singles if sum(each.cost for each in singles) < whole.cost else [whole]

    def _part(self, results: slice, positions: list[np.ndarray], picks: np.ndarray | None, size: Shape) -> _Part:
        layout, positions = self.sample.layout, [each[results] for each in positions]
        reaches = [Reach(((0, length),)) for length in self._shape]
        footprint = self.sample.footprint(positions, layout.spatial_size(self._shape), size)
        for axis, reach in zip(layout.spatial, footprint, strict=True):
            reaches[axis] = reach
        if picks is not None:
            chosen, picks = np.unique(picks[results], return_inverse=True)
            if layout.batch is not None:
                reaches[layout.batch] = Reach(tuple([(image, image + 1) for image in chosen.tolist()]))
        return _Part(reaches, positions, size, picks)

    def window(self, part: _Part) -> Window:
        spatial = self.sample.layout.spatial
        src_size, starts = zip(*[(self._shape[axis], part.reaches[axis].start) for axis in spatial], strict=True)
        return Window(src_size, starts, (0,) * len(spatial))


def apply_to_footprint(
    operator: type[Sampling],
    forward: type[Sample],
    options: Options,
    arrays: Sequence[Any],
    numbers: Numbers,
    out: Any,
    device: object,
) -> Any:
    """Does what `apply` does, for the `forward` pass or the gradient for its positions."""
    if "torch._dynamo" in sys.modules and dynamo.is_tracing():
        return dynamo.outside_graph(apply_to_footprint, operator, forward, options, arrays, numbers, out, device)
    if operator is forward:
        options, arrays = with_image_as_store(options, arrays)
    store, rest = arrays[0], arrays[INDEX + 1 :]
    if not conversion.is_store(store) or any(map(conversion.is_lazy, arrays)) or arrays[X] is None:
        return apply(operator, options, arrays, numbers, out, device)

    fill, size, _ = SamplingNumbers(*numbers)
    with named(operator.name), float_mode.default():
        geometry = _Geometry(forward, options, arrays)
        sample, is_forward = geometry.sample, operator is forward
        if not is_forward and np.ndim(rest[0]) == sample.sampled.rank:
            size = sample.sampled.spatial_size(np.shape(rest[0]))
        parts = geometry.parts(size, is_forward and out is None and _are_alike_for_results(options, sample))
    if not parts:
        return apply(operator, options, arrays, numbers, out, device)

    options, results = options._replace(layout=sample.layout.name), []
    for part in parts:
        with named(operator.name):
            samples = read_window("src", store, part.reaches)
        own = samples, *[*part.positions, None, None][:3], part.index, *rest
        results.append(apply(operator, options, own, (fill, part.size, geometry.window(part)), out, device))
    return results[0] if len(results) == 1 else np.concatenate(results)


def _are_alike_for_results(options: Options, sample: Sample) -> bool:
    """Tells whether the post-ops do the same to each of the results."""
    operands = [each for op in options.post_ops for each in op.operands]
    return all(isinstance(each, Constant) and len(each.shape) < sample.sampled.rank for each in operands)
