"""Resizings that take more than one pass: those that blend in a fill, and volumes or gradients under wide filters."""

import functools
import math
from collections.abc import Generator, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from xkern.core.arrays import temporary
from xkern.core.dtypes import DType, float64
from xkern.core.layouts import Axes
from xkern.core.view import CPU, View, view_of_numpy
from xkern.formulas import masking
from xkern.formulas.graph import Graph, record
from xkern.formulas.taps import KEPT, Rule, kept_after
from xkern.formulas.value import Value, where
from xkern.plans import resample_survey as survey
from xkern.plans.backend import Operation
from xkern.plans.kernels import IDENTITY, axis_of, kernel_of, mirrored
from xkern.plans.masking import Masking
from xkern.plans.operations import Elementwise, cast, fill
from xkern.plans.resample_operations import Array, Axis, Geometry, Plan, Resize, ResizeMany, is_nodata

_MOST_JOINT_TAPS = 16  # of D and H in one chain. A cubic has that many
# Of the slices that one pass hands to the next: what stays in the caches, and on a GPU still fills it with work.
_HOST_SLAB_BYTES, _GPU_SLAB_BYTES = 4 << 20, 32 << 20
_SLICES_TOGETHER = 4  # that kernels blend from one reading of their taps
# A filter's gradient lists each of its taps in a table, which costs more than a second pass if a kernel is longer than
# this, or if the axis has so many taps and few rows share them. These numbers define the result's bits.
_MOST_LISTED_WEIGHTS, _MOST_LISTED_TAPS, _FEW_ROWS = 17, 2**16, 16
_MOST_GROWTH = 8  # of an array that is extended by its kernels' lengths
_N, _BLOCK, _D, _H, _W, _LANE = range(6)
_D_AS_H = _N, _BLOCK, _H, _D, _W, _LANE


class Target(NamedTuple):
    """A plan with the memory of its result and its operands."""

    plan: Plan
    out: View
    operands: Sequence[View | np.ndarray]

    def part(self, axis: int, start: int, stop: int) -> "Target":
        """Returns a slice along one of the canonical axes."""
        shape = self.plan.target.shape._replace(**{Axes._fields[axis]: stop - start})
        steps = [
            step._replace(operands=tuple([each._replace(shape=shape) for each in step.operands]))
            for step in self.plan.steps
        ]
        plan = self.plan._replace(target=self.plan.target._replace(shape=shape), steps=tuple(steps))
        operands = [
            each.restride(shape, array.strides, start * array.strides[axis])
            if isinstance(each, View)
            else each.ravel()[start * array.strides[axis] :]
            for each, array in zip(self.operands, plan.operands, strict=True)
        ]
        strides = plan.target.strides
        return Target(plan, self.out.restride(shape, strides, start * strides[axis]), operands)

    def resize(self, geometry: Geometry, src: View) -> Resize:
        """Returns the operation that writes it from a canonical source."""
        plan = self.plan._replace(source=Array.of_canonical(src))
        return Resize(geometry, plan, src, self.out.restride(plan.target.shape, plan.target.strides), self.operands)


def _plain(out: View, channels: int, weighed: Masking | None = None) -> Target:
    array = Array.of_canonical(out)
    return Target(Plan(array, array, channels, False, (), weighed), out, ())


def blends_fill(rules: Sequence[Rule], transposed: bool, fill: bytes, source: DType, weighed: Masking | None) -> bool:
    """Tells whether taps must read the fill. One that is zero, or missing where there is `nodata`, is just left out.

    But as a label, zero has its vote.
    """
    if transposed or all(rule.border != "constant" for rule in rules):
        return False
    if weighed is None or weighed.alpha:
        return any(fill) or any(rule.votes for rule in rules)
    return not is_nodata(np.frombuffer(fill or bytes(8)), source, weighed).all()


def takes_depth_apart(rules: Sequence[Rule], kernel_of_depth: tuple[float, bytes], is_masked: bool) -> bool:
    """Tells whether D has a pass of its own. In one pass each of its taps meets each of H's."""
    if len(rules) < 3:
        return False
    if rules[0].is_listed:
        return kernel_of_depth != IDENTITY
    return rules[0].support * rules[1].support > _MOST_JOINT_TAPS and not is_masked


def folds_apart(size: Sequence[int], weights: Sequence[bytes]) -> bool:
    """Tells whether the gradient of a filter with these kernels deals with the border in a pass of its own."""
    pairs, samples = [(length, len(own) // 8) for length, own in zip(size, weights, strict=True)], math.prod(size)
    for length, taps in pairs:
        is_unshared = taps > 2 and length * taps > _MOST_LISTED_TAPS and samples <= _FEW_ROWS * length
        if taps > _MOST_LISTED_WEIGHTS or is_unshared:
            return math.prod([length + taps - 1 for length, taps in pairs]) <= _MOST_GROWTH * samples
    return False


def _folds_apart(geometry: Geometry) -> bool:
    axes = geometry.axes
    if not (geometry.transposed and axes[0].rule.is_listed):
        return False
    return folds_apart([axis.size for axis in axes], [axis.weights for axis in axes])


def _takes_depth_apart(geometry: Geometry, plan: Plan) -> bool:
    depth, rules = geometry.axes[0], [axis.rule for axis in geometry.axes]
    return takes_depth_apart(rules, (depth.numbers[0], depth.weights), plan.masking is not None)


def _blends_fill(geometry: Geometry, plan: Plan) -> bool:
    rules = [axis.rule for axis in geometry.axes]
    return blends_fill(rules, geometry.transposed, geometry.fill, plan.source.dtype, plan.masking)


def _is_one_pass(geometry: Geometry, plan: Plan) -> bool:
    return not (_blends_fill(geometry, plan) or _takes_depth_apart(geometry, plan) or _folds_apart(geometry))


def resized(
    geometry: Geometry, plan: Plan, src: View, out: View, operands: Sequence[View | np.ndarray]
) -> Iterator[Operation]:
    """Yields the work of a `Resize` with these fields, whatever its fill and its filters."""
    if _is_one_pass(geometry, plan):
        yield Resize(geometry, plan, src, out, operands)
        return
    src = src.restride(plan.source.shape, plan.source.strides)
    if _blends_fill(geometry, plan):
        geometry, plan, src = yield from _padded(geometry, plan, src)
    target = Target(plan, out, operands)
    if _folds_apart(geometry):
        yield from _spread_and_folded(geometry, src, target)
    elif not _takes_depth_apart(geometry, plan):
        yield target.resize(geometry, src)
    elif plan.masking is None or plan.masking.alpha:
        yield from _depth_first(geometry, src, target)
    else:
        yield from _without_nodata(geometry, src, target, plan.masking)


def resized_many(
    geometries: Sequence[Geometry],
    plan: Plan,
    sources: Sequence[View],
    slots: Sequence[int],
    out: View,
    operands: Sequence[View | np.ndarray],
) -> Iterator[Operation]:
    """Does for a `ResizeMany` what `resized` does for a `Resize`."""
    if _is_one_pass(geometries[0], plan):
        yield ResizeMany(geometries, plan, sources, slots, out, operands)
        return
    for geometry, source, slot in zip(geometries, sources, slots, strict=True):
        own = Target(plan._replace(source=Array.of_canonical(source)), out, operands).part(_N, slot, slot + 1)
        yield from resized(geometry, own.plan, source, own.out, own.operands)


def _padded(geometry: Geometry, plan: Plan, src: View) -> Generator[Operation, None, tuple[Geometry, Plan, View]]:
    """Copies the source into a rim of the fill, which is then repeated as any edge is."""
    dtype, held = src.dtype, src.dtype if plan.copies else float64
    numbers = np.frombuffer(geometry.fill or bytes(held.itemsize), held)
    if not plan.copies and not np.array_equal(numbers.astype(dtype).astype(float64), numbers, equal_nan=True):
        dtype = geometry.work
        if plan.masking and plan.masking.source_nodata:
            nodata = np.frombuffer(plan.masking.source_nodata, src.dtype).astype(dtype)
            plan = plan._replace(masking=plan.masking._replace(source_nodata=nodata.tobytes()))
    axes, shape, rimmed = list(geometry.axes), list(src.shape), []
    for i, axis in enumerate(axes):
        if axis.rule.border == "constant":
            rimmed.append(_LANE - len(axes) + i)
            axes[i] = axis._replace(rule=axis.rule.compiled, first_sample=axis.first_sample - 1)
            shape[rimmed[-1]] += 2
    inside = whole = temporary(tuple(shape), dtype, src.place)
    for side in rimmed:
        for start in 0, shape[side] - 1:
            yield from _fill_channels(inside.slice(side, start, start + 1), numbers.astype(dtype))
        inside = inside.slice(side, 1, shape[side] - 1)
    yield cast(src, inside)
    padded = geometry._replace(axes=tuple(axes), rows_first=survey.rows_first(geometry))
    return padded, plan._replace(source=Array.of_canonical(whole)), whole


def _fill_channels(image: View, elements: np.ndarray) -> Iterator[Operation]:
    """Fills a canonical image with one element, or with one for each channel."""
    yield fill(image, elements[:1].reshape(()))
    for channel in range(1, len(elements)):
        if elements[channel].tobytes() != elements[0].tobytes():
            block, lane = divmod(channel, image.shape[_LANE])
            plane = image.slice(_BLOCK, block, block + 1).slice(_LANE, lane, lane + 1)
            yield fill(plane, elements[channel : channel + 1].reshape(()))


def _spread_and_folded(geometry: Geometry, grad: View, target: Target) -> Iterator[Operation]:
    """Finds a filter's gradient for the extended image, and then adds what lies beyond the edges to its samples.

    The first step is a forward filter with the kernels reversed, which needs no tables.
    """
    spreading, folding = [], []
    for axis in geometry.axes:
        extended = axis.size + len(axis.weights) // 8 - 1
        spreading.append(axis_of(mirrored((0, axis.weights)), "constant", axis.size, extended))
        folding.append(axis_of(kernel_of(int(axis.numbers[0]), [1.0]), axis.rule.border, axis.source, extended))
    shape = (*grad.shape[: _LANE - len(spreading)], *[axis.size for axis in spreading], grad.shape[_LANE])
    spread = temporary(shape, geometry.work, grad.place)
    first = _plain(spread, target.plan.channels).resize(Geometry(tuple(spreading), geometry.work), grad)
    yield from resized(*first)
    yield target.resize(geometry._replace(axes=tuple(folding)), spread)


def _kept(length: int) -> Axis:
    return Axis(KEPT, length, length)


def _slab_slices(src: View, work: DType) -> int:
    slice_bytes = src.size // src.shape[_D] * work.itemsize
    fitting = (_HOST_SLAB_BYTES if src.place == CPU else _GPU_SLAB_BYTES) // (slice_bytes * _SLICES_TOGETHER)
    return max(fitting, 1) * _SLICES_TOGETHER


def _depth_first(geometry: Geometry, src: View, target: Target) -> Iterator[Operation]:
    """Filters a slab of slices along D, as the rows of an image are, and then resizes those along H and W."""
    (depth, *others), work, plan, of = geometry.axes, geometry.work, target.plan, Axes(*src.shape)
    slices = plan.target.shape.d
    most = slices if geometry.transposed else min(_slab_slices(src, work), slices)  # a gradient has no windows
    rows_first = survey.rows_first(geometry._replace(axes=tuple(others), rows_first=None))
    slab = temporary(of._replace(d=most), work, src.place)
    for start in range(0, slices, most):
        stop, first = min(start + most, slices), depth.first_output + start
        between = slab.slice(_D, 0, stop - start)
        axes: tuple[Axis, ...] = _kept(of.h), depth._replace(first_output=first), _kept(of.w)
        turned = _plain(between.transpose(_D_AS_H), plan.channels, plan.masking)
        yield turned.resize(Geometry(axes, work, geometry.transposed, rows_first=True), src.transpose(_D_AS_H))
        rule = KEPT if geometry.transposed else kept_after(depth.rule)
        kept = Axis(rule, depth.source, depth.size, depth.numbers, first, first)
        axes = _kept(stop - start) if rule is KEPT else kept, *others
        yield target.part(_D, start, stop).resize(geometry._replace(axes=axes, rows_first=rows_first), between)


def _without_nodata(geometry: Geometry, src: View, target: Target, weighed: Masking) -> Iterator[Operation]:
    """Filters a volume's terms and their weights apart. Their quotients are then finished as a source with nodata."""
    (depth, *others), work, plan, of = geometry.axes, geometry.work, target.plan, Axes(*src.shape)
    nodata, (*_, slices, h, w, _) = np.frombuffer(weighed.source_nodata, src.dtype), plan.target.shape
    least, gap = np.array([weighed.least(work)], work), np.array([np.finfo(work).min])
    finishing = target._replace(plan=plan._replace(masking=weighed._replace(source_nodata=gap.tobytes())))
    # Slabs overlap by the kernel's length. Under "wrap" the first would read both ends, so there is only one.
    most = slices if depth.rule.border == "wrap" else max(_slab_slices(src, work), len(depth.weights) // 8)
    slabs = [(start, min(start + most, slices)) for start in range(0, slices, most)]
    reads = [_slices_read(depth, start, stop, of.d) for start, stop in slabs] if len(slabs) > 1 else [(0, of.d)]
    all_parts = temporary(of._replace(n=2 * of.n, d=max([end - first for first, end in reads])), work, src.place)
    all_sums = temporary(of._replace(n=2 * of.n, d=min(most, slices), h=h, w=w), work, src.place)
    for (start, stop), (first, end) in zip(slabs, reads, strict=True):
        samples, parts = src.slice(_D, first, end), all_parts.slice(_D, 0, end - first)
        yield Elementwise(_weighing(src.dtype, work), _halves(parts), (samples, _repeated(nodata, samples)))
        sums = all_sums.slice(_D, 0, stop - start)
        window = depth._replace(first_output=depth.first_output + start, first_sample=depth.first_sample + first)
        yield from _depth_first(geometry._replace(axes=(window, *others)), parts, _plain(sums, plan.channels))
        totals, shares = _halves(sums)
        yield Elementwise(
            _dividing(work), (totals,), (totals, shares, _repeated(least, totals), _repeated(gap, totals))
        )
        yield finishing.part(_D, start, stop).resize(Geometry((_kept(stop - start), _kept(h), _kept(w)), work), totals)


def _slices_read(depth: Axis, start: int, stop: int, held: int) -> tuple[int, int]:
    """Returns a range of the `held` slices with all that a filter reads for these of its result. It must not wrap."""
    first = depth.first_output + start + int(depth.numbers[0])
    end = first + stop - start + len(depth.weights) // 8 - 1
    first, end = min(first, 2 * depth.source - end - 1), max(end, 1 - first)  # with what a border reflects
    first = min(max(first - depth.first_sample, 0), held - 1)
    return first, max(min(end - depth.first_sample, held), first + 1)


def _halves(batch: View) -> tuple[View, View]:
    images = batch.shape[_N] // 2
    return batch.slice(_N, 0, images), batch.slice(_N, images, 2 * images)


def _repeated(element: np.ndarray, like: View) -> View:
    return view_of_numpy(element.reshape(())).broadcast_to(like.shape)


@functools.cache
def _weighing(source: DType, work: DType) -> Graph:
    return record(lambda sample, nodata: masking.weighed_by_presence(sample, nodata, work), source, source)


@functools.cache
def _dividing(work: DType) -> Graph:
    def mean(total: Value, weight: Value, least: Value, gap: Value) -> Value:
        value, is_missing = masking.mean_of_present(total, weight, least)
        return where(is_missing, gap, where(value == gap, gap * (1 - np.finfo(work).eps.item()), value))

    return record(mean, *[work] * 4)
