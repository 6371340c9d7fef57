"""Tables of taps on the host, made by evaluating a rule for every output."""

from __future__ import annotations

import functools
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import Any, NamedTuple, TypeVar

import numpy as np

from xkern.core.arrays import check_fits
from xkern.core.dtypes import DType, int64
from xkern.core.lru import Lru
from xkern.core.view import CPU, View
from xkern.formulas.on_arrays import evaluate
from xkern.formulas.taps import graphs
from xkern.plans import resample_operations as operations
from xkern.plans.backend import Operation
from xkern.plans.operations import fill
from xkern.plans.resample_operations import Axis, Plan, Resize

_TEMPORARIES = 16  # how many arrays of a table's size exist at once while it is built
_BYTES_PER_TAP, _BYTES_PER_GEOMETRY = 64, 64 << 10  # with what the back ends derive from them
_MOST_DERIVED = 32
_MOST_ROWS_KEPT = 64  # resized rows that one output row may need at once

Derived = TypeVar("Derived")


class Bands(NamedTuple):
    """An axis cut into bands of outputs. Band b reads the samples `listed[lists[b]:lists[b + 1]]`, each listed once."""

    lists: np.ndarray
    listed: np.ndarray
    positions: np.ndarray  # for each tap, its sample's place in its band's list
    longest: int  # of the lists, but at least 1


class TapTable:
    """The taps of one axis, in compressed sparse rows: output o has those from `starts[o]` up to `starts[o + 1]`."""

    def __init__(self, source: int, starts: np.ndarray, indices: np.ndarray, weights: np.ndarray) -> None:
        self.source, self.size = source, len(starts) - 1
        self.starts, self.indices, self.weights = starts, indices, weights
        self.counts = starts[1:] - starts[:-1]
        self.most = int(self.counts.max())
        self.picks = self.most == 1 and len(indices) == self.size and bool((weights == 1).all())
        self.is_identity = self.picks and source == self.size and bool((indices == starts[:-1]).all())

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


def identity(size: int, work: DType) -> TapTable:
    return TapTable(size, np.arange(size + 1, dtype=int64), np.arange(size, dtype=int64), np.ones(size, work))


@functools.cache
def unit_axis(work: DType) -> TapTable:
    """Stands for an axis that the arrays lack."""
    return identity(1, work)


def _runs(mask: np.ndarray) -> list[list[int]]:
    return np.flatnonzero(np.diff(mask, prepend=False, append=False)).reshape(-1, 2).tolist()


class Geometry:
    """The tables of D, H and W, and the order in which they are applied. It depends on nothing but the tables."""

    def __init__(self, d: TapTable, h: TapTable, w: TapTable, outside: Sequence[list[list[int]]] = ()) -> None:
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


def _check_table_fits(entries: int) -> None:
    try:
        check_fits((_TEMPORARIES, entries), int64, CPU)
    except (MemoryError, ValueError):
        raise MemoryError(f"an axis is too long: its table of {entries} taps is too big for memory") from None


def _table(axis: Axis, held: int, outputs: int, work: DType, transposed: bool) -> tuple[TapTable, list[list[int]]]:
    """And the ranges of outputs that hold the fill."""
    source, size = axis.source, axis.size if transposed else outputs
    _check_table_fits(max(size, source if transposed else 0))
    window, weight = graphs(axis.rule, work)
    arguments = axis.first_output + np.arange(size)[:, None], source, axis.size, *axis.numbers
    first, end, outside = evaluate(window, *arguments)
    most = max(1, int((end - first).max()))
    _check_table_fits(size * most)
    indices = first + np.arange(most)
    weights = np.where(indices < end, evaluate(weight, indices, *arguments)[0], 0)
    if axis.rule.normalises:
        totals = weights.cumsum(axis=1)[:, -1:]
        weights /= np.where(totals == 0, 1, totals)
    weights = weights.astype(work)
    # An output that is outside is overwritten. One harmless tap keeps a table of picks one.
    weights[outside[:, 0]] = (np.arange(most) == 0) & (not transposed)
    real = weights != 0
    indices, weights = np.where(outside, 0, indices)[real].clip(0, source - 1), weights[real]
    if not transposed:
        return TapTable(held, _starts(real.sum(axis=1)), indices - axis.first_sample, weights), _runs(outside[:, 0])
    order, starts = np.argsort(indices, kind="stable"), _starts(np.bincount(indices, minlength=source))
    return TapTable(size, starts, np.nonzero(real)[0][order], weights[order]), []


_geometries: Lru[Hashable, Geometry] = Lru(64 << 20)


def geometry_of(geometry: operations.Geometry, plan: Plan) -> Geometry:
    axes, work, transposed, _, rows_first = geometry
    lengths = [array.shape[5 - len(axes) : 5] for array in (plan.source, plan.target)]
    found = _geometries.get(key := (geometry, *lengths))
    if found is None:
        tables, outside = zip(
            *(_table(*each, work, transposed) for each in zip(axes, *lengths, strict=True)), strict=True
        )
        d, h, w = [unit_axis(work)] * (3 - len(tables)) + list(tables)
        found = Geometry(d, h, w, outside)
        found.rows_first = found.rows_first if rows_first is None else rows_first
        _geometries.put(key, found, _BYTES_PER_GEOMETRY + _BYTES_PER_TAP * found.taps)
    return found


def outside_fills(tables: Geometry, element: bytes, plan: Plan, out: View) -> Iterator[Operation]:
    canonical = out.restride(plan.target.shape, plan.target.strides)
    for axis, runs in enumerate(tables.outside, 5 - len(tables.outside)):
        yield from (fill(canonical.slice(axis, *run), np.frombuffer(element, out.dtype).reshape(())) for run in runs)


def one_by_one(
    geometries: Sequence[operations.Geometry],
    plan: Plan,
    sources: Sequence[View],
    slots: Sequence[int],
    out: View,
    operands: Sequence[View | np.ndarray],
) -> Iterator[Operation]:
    def at(memory: Any, offset: int) -> Any:
        return (
            memory.restride(memory.shape, memory.strides, offset)
            if isinstance(memory, View)
            else memory.ravel()[offset:]
        )

    for geometry, src, slot in zip(geometries, sources, slots, strict=True):
        image = out.restride(plan.target.shape, plan.target.strides).slice(0, slot, slot + 1)
        own = plan._replace(source=operations.Array.of_canonical(src), target=operations.Array.of_canonical(image))
        moved = [at(memory, slot * each.strides.n) for memory, each in zip(operands, plan.operands, strict=True)]
        yield Resize(geometry, own, src, image, moved)
