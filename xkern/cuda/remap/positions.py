"""The variants and the argument of remap_positions.cuh, with which all of remap's and warp's kernels find taps."""

import functools
import operator
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from xkern.core.dtypes import DType, float64, int32, int64, unsigned
from xkern.core.view import CPU, View
from xkern.cuda.jit.emit import Formula
from xkern.cuda.jit.parameters import Memory
from xkern.cuda.jit.program import Definitions
from xkern.cuda.remap.arguments import Geometry
from xkern.cuda.runtime import launch
from xkern.formulas import remap, warp
from xkern.formulas.convert import convert
from xkern.formulas.graph import record
from xkern.formulas.on_arrays import evaluate
from xkern.formulas.positions import Placing, split
from xkern.formulas.value import Value
from xkern.plans.remap_operations import Map, Matrices, Plan, Positions

SEPARATE, INTERLEAVED, PAIRED, MATRICES, ONE_MATRIX = range(5)  # as in remap_positions.cuh
_LISTED_SAMPLES = 16  # along an axis of a pixel, whose offsets are among a kernel's arguments


class _Spot(NamedTuple):
    first: Sequence[Value]
    fractions: Sequence[Value]
    is_void: Value


class Lookup(NamedTuple):
    """What finding a sample's taps varies with."""

    placing: Placing
    rank: int
    form: int
    entry: DType
    entries: int  # of a matrix, or of a map for one pixel
    indexed: bool
    sampled: bool
    counted: bool  # whether the kernel works out how many samples a result has, and where they lie
    spreads_nan: bool
    skips_idle: bool
    real: DType
    index_type: DType

    @property
    def support(self) -> int:
        return self.placing.support

    @property
    def is_light(self) -> bool:
        """Whether it leaves most of 64 registers free."""
        narrow = self.real.itemsize == self.index_type.itemsize == 4
        return narrow and self.rank == 2 and self.support <= 2 and self.form < MATRICES

    def matrix(self, entries: Sequence[Value]) -> warp.Matrix:
        return [entries[start : start + self.rank + 1] for start in range(0, self.entries, self.rank + 1)]

    def point(self, place: Sequence[Value], offsets: Sequence[Value]) -> list[Value]:
        centre = [index.astype(float64) for index in place]
        return [a + b for a, b in zip(centre, offsets, strict=True)] if self.sampled else centre

    def _locate(self, entries: list[Value], place: list[Value], offsets: list[Value], units: list[Value]) -> _Spot:
        placing, real = self.placing, self.real
        if self.form >= MATRICES:
            given = warp.positions(placing, self.matrix(entries), self.point(place, offsets), real)
            splits = [warp.split_position(placing, *each, real) for each in zip(given, units, strict=True)]
        else:
            given = [convert(entry, placing.coordinate_type(self.entry, real)) for entry in entries]
            splits = [split(placing, *each) for each in zip(given, place, units, strict=True)]
        firsts, fractions, voids = zip(*splits, strict=True)
        return _Spot(firsts, [each.astype(real) for each in fractions], functools.reduce(operator.or_, voids))

    def _counts(self, entries: list[Value], least: Value, most: Value) -> list[Value]:
        steps = entries[:: self.rank + 2][: self.rank]
        return warp.sample_counts(steps, least, most) if self.counted else [most] * self.rank

    @property
    def locators(self) -> tuple[tuple[DType, int], ...]:
        """The types of a formula's parameters for the entries, the output pixel and the sample's offsets."""
        return (self.entry, self.entries), (self.index_type, self.rank), (float64, self.rank)

    def definitions(self) -> Definitions:
        index = self.index_type
        return {
            "Index": index,
            "Unsigned": unsigned(index.itemsize),
            "Entry": self.entry,
            "Real": self.real,
            "RANK": self.rank,
            "SIDE": self.support,
            "FORM": self.form,
            "ENTRIES": self.entries,
            "INDEXED": self.indexed,
            "SAMPLED": self.sampled,
            "COUNTED": self.counted,
            "SAMPLE_ROOM": _LISTED_SAMPLES if self.sampled else 1,
            "SPREADS_NAN": self.spreads_nan,
            "locate": Formula(self._locate, *self.locators, (index, self.rank)),
            "sample_counts": Formula(self._counts, (self.entry, self.entries), index, index),
            "sample_offsets": Formula(warp.sample_offsets, index, (index, self.rank)),
            "fold": Formula(remap.fold, index, index, index),
            "reads_fill": Formula(remap.reads_fill, index, index, index),
        }


def form_of(given: Positions) -> int:
    if isinstance(given, Matrices):
        return ONE_MATRIX if given.images == 1 and given.entries.place == CPU else MATRICES
    if not given.interleaved:
        return SEPARATE
    view = given.parts[0]
    return PAIRED if view.shape[2] == 2 and launch.is_aligned(view, 2) and view.strides[0] % 2 == 0 else INTERLEAVED


def views_of(given: Positions) -> tuple[View, ...]:
    return given.parts if isinstance(given, Map) else (given.entries,)


def _is_counted(plan: Plan) -> bool:
    return plan.least_samples < plan.samples or plan.samples > _LISTED_SAMPLES


def lookup_for(plan: Plan, given: Positions, real: DType, *things: View | int) -> Lookup:
    """`things` are the kernel's other arrays and counts."""
    views = views_of(given)
    index = launch.index_type(*views, *things, *plan.unit_size) if plan.has_short_sides else int64
    entries = plan.rank if isinstance(given, Map) else given.entries.size // given.images
    kind = form_of(given), views[0].dtype, entries, given.index is not None, plan.samples > 1, _is_counted(plan)
    return Lookup(plan.placing, plan.rank, *kind, plan.spreads_nan, plan.skips_idle, real, index)


def _memory(view: View | None) -> Memory:
    return view.to_numpy() if view is not None and view.place == CPU else view


def parts_of(given: Positions, rank: int) -> tuple[list[Memory], list[int]]:
    """The array that holds each axis's entries, and its stride from result to result."""
    views = views_of(given)
    views *= rank if isinstance(given, Map) and given.interleaved else 1
    return [_memory(view) for view in views], [view.strides[0] if given.images > 1 else 0 for view in views]


@functools.cache
def _sample_offsets(samples: int) -> list[float]:
    graph = record(lambda number: warp.sample_offsets(number, [number.like(samples)]), int32)
    return [float(each) for each in evaluate(graph, np.arange(samples, dtype=int32))[0]]


def geometry(plan: Plan, given: Positions, source: View) -> Geometry:
    """`source` is the canonical source or its gradient."""
    parts, strides = parts_of(given, plan.rank)
    matrix = []
    if form_of(given) == ONE_MATRIX:
        parts, matrix = [], views_of(given)[0].to_numpy().ravel().tolist()
    support = plan.placing.support
    return Geometry(
        parts=parts,
        part_strides=strides,
        matrix=matrix,
        index=_memory(given.index),
        source_images=source.shape[0],
        source_sides=plan.source_size,
        inside_firsts=[max(0, side - support + 1) for side in plan.source_size],
        strides=source.strides[4:1:-1][: plan.rank],
        unit_sides=plan.unit_size,
        shift=plan.shift,
        output_sides=plan.output_size,
        output_start=plan.output_start,
        border=plan.border,
        least_samples=plan.least_samples,
        samples=plan.samples,
        pixel_samples=plan.pixel_samples,
        sample_offsets=_sample_offsets(plan.samples) if plan.samples > 1 and not _is_counted(plan) else [],
    )
