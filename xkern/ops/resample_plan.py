"""What the back ends are told about a resampling. A gradient is the same plan on transposed tables.

Every sum is a chain: its first product is rounded, each further one is added by an FMA, and no terms give +0.
An output is a chain over its D and H taps (D slowest, each weighing the rounded product of the two weights) of chains
over its W taps, or with `rows_first` a chain over its W taps of chains over its D and H taps.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple, TypeVar

import numpy as np

from xkern.core.dtypes import DType, int64
from xkern.core.layouts import Axes, Layout
from xkern.core.view import View
from xkern.ops.resample_taps import Taps, check_table_fits

_MOST_CACHED_GEOMETRIES = 128
_MOST_CACHED_TAPS = 2**21
_MOST_DERIVED = 32
_MOST_ROWS_KEPT = 64  # resized rows that one output row may need at once

Derived = TypeVar("Derived")


class Bands(NamedTuple):
    """An axis cut into bands of outputs. Band b reads the samples `listed[lists[b]:lists[b + 1]]`, each listed once."""

    lists: np.ndarray
    listed: np.ndarray
    positions: np.ndarray  # for each tap, its sample's place in its band's list
    longest: int  # of the lists, but at least 1


class Axis:
    """The taps of one axis, without padding: output o has those from `starts[o]` up to `starts[o + 1]`."""

    def __init__(self, source: int, starts: np.ndarray, indices: np.ndarray, weights: np.ndarray) -> None:
        self.source, self.size = source, len(starts) - 1
        self.starts, self.indices, self.weights = starts, indices, weights
        self.counts = starts[1:] - starts[:-1]
        self.most = int(self.counts.max())
        self.picks = self.most == 1 and len(indices) == self.size and bool((weights == 1).all())
        self.is_identity = self.picks and source == self.size and bool((indices == starts[:-1]).all())

    @staticmethod
    def of(taps: Taps, source: int, size: int, work: DType, backward: bool) -> Axis:
        indices = np.asarray(taps.indices).reshape(size, -1)
        weights = np.ones(indices.shape, work) if taps.weights is None else np.asarray(taps.weights).astype(work)
        real = weights != 0
        if taps.outside is not None:
            if backward:
                real &= ~taps.outside[:, None]
            else:  # these outputs are overwritten; one harmless tap keeps a table of picks one
                real = np.where(taps.outside[:, None], np.arange(real.shape[1]) == 0, real)
                indices, weights = (
                    np.where(taps.outside[:, None], 0, indices),
                    np.where(real & (weights == 0), 1, weights),
                )
        indices, weights = indices[real].astype(int64), weights[real]
        if indices.size and not 0 <= indices.min() <= indices.max() < source:
            raise ValueError(f"a tap table must have indices from 0 to {source - 1}")
        if not backward:
            return Axis(source, _starts(real.sum(axis=1)), indices, weights)
        check_table_fits(source)
        order = np.argsort(indices, kind="stable")
        return Axis(size, _starts(np.bincount(indices, minlength=source)), np.nonzero(real)[0][order], weights[order])

    @functools.cached_property
    def used(self) -> np.ndarray:
        """The source samples that any output reads, in order."""
        return np.unique(self.indices)

    def bands(self, length: int) -> Bands:
        if self.is_identity:
            lists = np.append(self.starts[:-1:length], self.size)
            return Bands(lists, self.indices, self.indices % length, min(length, self.size))
        owners, count = np.repeat(np.arange(self.size) // length, self.counts), max(len(self.used), 1)
        needed, positions = np.unique(owners * count + np.searchsorted(self.used, self.indices), return_inverse=True)
        lists = np.searchsorted(needed, np.arange(-(-self.size // length) + 1) * count)
        return Bands(lists, self.used[needed % count], positions - lists[owners], max(int(np.diff(lists).max()), 1))

    @functools.cached_property
    def _reach(self) -> np.ndarray:
        """For each output, the first sample that it reads and the one after its last."""
        reach, reads = np.repeat([[self.source], [0]], self.size, axis=1), self.counts > 0
        reach[0, reads] = np.minimum.reduceat(self.indices, self.starts[:-1][reads])
        reach[1, reads] = np.maximum.reduceat(self.indices, self.starts[:-1][reads]) + 1
        return reach

    def spans(self, edges: np.ndarray, lanes: int = 1) -> tuple[np.ndarray, np.ndarray]:
        """Between each two `edges` of a row of pixels: the first element that is read, and how many up to the last."""
        (low, high), firsts, lasts = self._reach, edges[:-1] // lanes, (edges[1:] - 1) // lanes
        end = np.maximum(np.maximum.reduceat(high, firsts), high[lasts])
        start = np.minimum(np.minimum(np.minimum.reduceat(low, firsts), low[lasts]), end)
        return start * lanes, (end - start) * lanes


def _starts(counts: np.ndarray) -> np.ndarray:
    return np.concatenate([[0], np.cumsum(counts)]).astype(int64)


def identity(size: int, work: DType) -> Axis:
    return Axis(size, np.arange(size + 1, dtype=int64), np.arange(size, dtype=int64), np.ones(size, work))


@functools.cache
def unit_axis(work: DType) -> Axis:
    """Stands for an axis that the arrays lack."""
    return identity(1, work)


def _runs(mask: np.ndarray) -> list[list[int]]:
    return np.flatnonzero(np.diff(mask, prepend=False, append=False)).reshape(-1, 2).tolist()


class Geometry:
    """The tables of D, H and W, and the order in which they are applied. It depends on nothing but the tables."""

    def __init__(self, d: Axis, h: Axis, w: Axis, outside: Sequence[list[list[int]]] = ()) -> None:
        self.d, self.h, self.w, self.work = d, h, w, w.weights.dtype
        self.outside = outside  # for each spatial axis of the result, the ranges that hold the fill value
        self.taps = sum(len(axis.starts) + len(axis.indices) for axis in (d, h, w))
        rows, row_taps = self.d.size * self.h.size, len(self.d.indices) * len(self.h.indices)
        # Resizing a row costs more than blending it, so rows are blended first where that leaves far fewer.
        shrinks = row_taps > 2 * rows and 4 * len(self.d.indices) * len(self.h.used) > 7 * rows
        self.rows_first = shrinks or self.d.most * self.h.most > _MOST_ROWS_KEPT
        self._derived: dict[Hashable, Any] = {}

    def stages(self) -> tuple[Geometry, Geometry]:
        """D and H alone, and then W alone. Together they give the bits of `rows_first`."""
        d, h, w = (identity(size, self.work) for size in (self.d.size, self.h.size, self.w.source))
        return Geometry(self.d, self.h, w), Geometry(d, h, self.w)

    def derived(self, build: Callable[..., Derived], *arguments: Hashable) -> Derived:
        """`build(self, *arguments)`, which a back end keeps here so that it is dropped with the tables."""
        key = (build, *arguments)
        found = self._derived.get(key, self)
        if found is self:
            if len(self._derived) >= _MOST_DERIVED:
                self._derived.clear()
            found = self._derived[key] = build(self, *arguments)
        return found


_geometries: dict[Hashable, Geometry] = {}


def cached_geometry(
    tables: Callable[[], Sequence[Taps]],
    key: Hashable,
    src_size: tuple[int, ...],
    size: tuple[int, ...],
    work: DType,
    backward: bool,
) -> Geometry:
    """Tables can be as long as a signal, so the cache bounds their total size as well as their number."""
    key = (key, src_size, size, work, backward)
    found = _geometries.get(key)
    if found is None:
        given = tables()
        axes = [Axis.of(*each, work, backward) for each in zip(given, src_size, size, strict=True)]
        d, h, w = [unit_axis(work)] * (3 - len(axes)) + axes
        found = Geometry(d, h, w, [[] if backward or taps.outside is None else _runs(taps.outside) for taps in given])
        room = _MOST_CACHED_TAPS
        for age, (older, kept) in enumerate(reversed(_geometries.copy().items()), 1):
            room -= kept.taps
            if room < 0 or age >= _MOST_CACHED_GEOMETRIES:
                _geometries.pop(older, None)
        _geometries[key] = found
    return found


class Array(NamedTuple):
    """An array's type, and its canonical shape and strides. An axis of length 1 has stride 0."""

    dtype: DType
    shape: Axes
    strides: Axes

    @staticmethod
    def of(view: View, layout: Layout) -> Array:
        canonical = layout.canonical(view.broadcast_to(view.shape))
        return Array(view.dtype, Axes(*canonical.shape), Axes(*canonical.strides))


class Step(NamedTuple):
    """A post-op, by its name in `formulas.post`. Its operands are broadcast to the result."""

    name: str
    alpha: float
    beta: float
    operands: tuple[Array, ...]


class Plan(NamedTuple):
    """Both arrays have packed rows. A back end may leave anything in the result's padding lanes."""

    source: Array
    target: Array
    channels: int
    copies: bool  # every table picks, and bits are moved with no arithmetic; both types are then unsigned
    steps: tuple[Step, ...]

    @property
    def operands(self) -> tuple[Array, ...]:
        return tuple([operand for step in self.steps for operand in step.operands])

    def with_batch_in_blocks(self) -> Plan:
        """With N and the blocks as one axis, if every array allows it, so that more planes are handled together."""
        arrays = (self.source, self.target, *self.operands)
        if self.source.shape.lane != self.target.shape.lane or self.source.shape.n == 1:
            return self
        blocks = self.source.shape.block
        if blocks > 1 and any(each.strides.n != blocks * each.strides.block for each in arrays):
            return self

        def merged(array: Array) -> Array:
            shape, strides = array.shape, array.strides
            step = strides.block if blocks > 1 else strides.n
            return Array(array.dtype, shape._replace(n=1, block=shape.n * blocks), strides._replace(n=0, block=step))

        steps = tuple(step._replace(operands=tuple(map(merged, step.operands))) for step in self.steps)
        channels = self.source.shape.n * blocks * self.source.shape.lane
        return Plan(merged(self.source), merged(self.target), channels, self.copies, steps)
