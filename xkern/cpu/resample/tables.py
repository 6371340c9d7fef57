"""Tables of taps, for as many outputs of an axis as fit in a thread's scratch.

An output with too many taps gets a table to itself, for one *part* of its chain at a time.
"""

import functools
import operator
from collections.abc import Callable
from typing import Any, NamedTuple

from xkern.core.dtypes import DType, int64, uint8, uint64
from xkern.cpu.jit import Signature, Source, inline, source, traced
from xkern.cpu.resample.rules import BATCH, LANES, LONG_PIECE, SHORT_WINDOW, Batch, Stretch, evaluate, place_batch
from xkern.cpu.runtime.arena import Arena, take
from xkern.cpu.simd import lanes
from xkern.cpu.simd.control import Variable, only_if
from xkern.cpu.simd.memory import Pointer
from xkern.cpu.simd.records import interleave
from xkern.cpu.simd.structs import Bytes, Integers, Reals, Struct
from xkern.cpu.simd.windows import scatter
from xkern.formulas.remap import REFLECT, reads_fill
from xkern.formulas.taps import sample_of
from xkern.formulas.value import Value, clamp, maximum, minimum, where

ENDLESS = 2**62
RECENT = 256  # samples that are remembered, to tell whether one is read again. Only long windows span more
_USUAL_WINDOWS = 1, 2, 4
_TOTALS = 16  # sums of long windows that are kept. No more of them overlap, so a gradient adds each up once


class Axis(Struct):
    """A spatial axis of a call, which makes `length` outputs from `held` samples. A gradient swaps the two."""

    stretch: Stretch
    length: int
    held: int
    first_output: int  # both of the forward pass, for a window
    first_sample: int
    normalises: bool
    border: int  # its place in BORDERS
    cells: Integers  # for a gradient: the range of the forward outputs that read each 2**cell_bits samples
    cell_bits: int
    window: int  # the longest that the survey saw
    most: int  # no output has more taps
    tile: int  # the most outputs of a table
    capacity: int  # its most taps
    longest: int  # the most of one output or part
    lists: bool  # whether a table lists the samples that it reads, and its positions count those
    reach: int  # the most samples that it may list, or else span


class Workspace(Struct):
    short: Batch
    long: Batch
    recent: Integers


class Table(Struct):
    """Output `first` + o has the taps from `starts[o]` up to `starts[o + 1]`. None has the weight 0."""

    first: int
    count: int
    starts: Integers
    positions: Integers
    weights: Bytes
    outside: Bytes
    may_turn: bool  # an output's positions need not rise, since a border folds them
    least: int  # taps of an output
    most: int
    low: int  # it reads no sample before this one
    span: int  # how many from there on
    listed: Integers
    list_length: int
    is_later_part: bool
    has_next_part: bool
    next_output: int  # where that begins, in the forward pass
    next_index: int
    wanted: int  # the end of the outputs that were asked for
    guess: int  # how many may fit
    owners: Integers  # a gradient's taps before they are sorted
    unsorted: Integers
    unsorted_weights: Bytes
    summed: Integers  # the outputs whose `totals` are known
    totals: Reals


@inline
def place_workspace(workspace: Workspace, arena: Arena) -> None:
    workspace.recent = take(arena, 8 * RECENT)
    place_batch(workspace.short, take(arena, Batch.BYTES))
    place_batch(workspace.long, take(arena, Batch.BYTES))


@inline
def place_table(table: Table, axis: Axis, arena: Arena) -> None:
    """Whole vectors are read and written, also beyond the last entry."""
    size = 8 * (axis.capacity + LANES)
    unsorted = size if axis.stretch.is_transposed else 0
    table.starts, table.outside = take(arena, 8 * (axis.tile + LANES + 2)), take(arena, axis.tile + LANES)
    table.positions, table.weights = take(arena, size), take(arena, size)
    table.listed = take(arena, size if axis.lists else 0)
    table.owners, table.unsorted = take(arena, unsorted), take(arena, unsorted)
    table.unsorted_weights = take(arena, unsorted)
    table.summed, table.totals = take(arena, 8 * _TOTALS), take(arena, 8 * _TOTALS)


@inline
def forget(table: Table, axis: Axis) -> None:
    table.wanted, table.guess = 0, axis.tile
    for i in range(_TOTALS):
        table.summed[i] = -1


@Signature
def build_table(table: Table, axis: Axis, workspace: Workspace, first: int, end: int, resumes: int) -> None:
    """For the outputs from `first` on, up to `end` if they fit. If it `resumes`, for the next part of the first."""


_at_most = traced(lambda x, top: minimum(x.view(uint64), top.view(uint64)).view(int64))  # a negative x counts as large


@inline
def _total(table: Table, axis: Axis, batch: Batch, output: int, first: int, end: int) -> float:
    """Of a long window's weights, in order."""
    if not axis.normalises:
        return 1.0
    if table.summed[output & _TOTALS - 1] != output:
        total, weights = 0.0, batch.weights
        for start in range(first, end, LONG_PIECE):
            batch.start, batch.total = start, 1.0
            evaluate(axis.stretch.routine, axis.stretch, batch, output, 1, SHORT_WINDOW, 1)
            for k in range(min(end - start, LONG_PIECE)):
                total += weights[k]
        table.summed[output & _TOTALS - 1], table.totals[output & _TOTALS - 1] = output, total
    return float(table.totals[output & _TOTALS - 1])


@inline
def _readers(axis: Axis, first: int, count: int) -> tuple[int, int]:
    """The forward outputs that may read these samples."""
    low, high = ENDLESS, 0
    for cell in range(first >> axis.cell_bits, (first + count - 1 >> axis.cell_bits) + 1):
        low, high = min(low, axis.cells[2 * cell]), max(high, axis.cells[2 * cell + 1])
    return low, high


@inline
def _sort(table: Table, weights: Pointer, unsorted_weights: Pointer, taps: int) -> None:
    """By their owners, keeping the order of each one's."""
    starts, owners, unsorted, positions = table.starts, table.owners, table.unsorted, table.positions
    for owner in range(table.count + 2):
        starts[owner] = 0
    for k in range(taps):
        starts[owners[k] + 2] += 1
    for owner in range(table.count):
        starts[owner + 2] += starts[owner + 1]
    for k in range(taps):
        place = starts[owners[k] + 1]
        starts[owners[k] + 1] = place + 1
        positions[place], weights[place] = unsorted[k], unsorted_weights[k]


@traced
def _extremes(found: list[Value], numbers: Value, i: Value, count: Value) -> list[Value]:
    """Lane by lane, the least and the greatest so far. `numbers` are those from the i-th on, of `count`."""
    is_real = lanes.vector(i, range(LANES), int64) < count - i
    return [where(is_real, pick(each, numbers), each) for pick, each in zip((minimum, maximum), found, strict=True)]


_load = traced(Pointer.load, lanes=LANES)
_spread = traced(lanes.splat, lanes=LANES)
_minus = traced(Value.__sub__)
_least, _greatest = (
    traced(lambda x, pick=pick: lanes.lane(lanes.folded(pick, x, LANES), 0)) for pick in (minimum, maximum)
)


@inline
def _list_samples(table: Table, recent: Pointer, taps: int) -> int:
    """Each once, and makes the positions count them. Returns their number."""
    positions, listed, length, last = table.positions, table.listed, 0, -1
    while length < taps and positions[length] > last:  # as all are when shrinking. This loop waits for no store
        listed[length] = last = positions[length]
        positions[length] = recent[last & RECENT - 1] = length
        length += 1
    for k in range(length, taps):
        sample = listed[length] = positions[k]
        place = _at_most(recent[sample & RECENT - 1], length)  # it may be left from anything
        positions[k] = recent[sample & RECENT - 1] = place if listed[place] == sample else length
        length += positions[k] == length
    return length


@inline
def _fits(table: Table, axis: Axis, recent: Pointer) -> bool:
    """Also finds what the table reads."""
    starts, positions, count = table.starts, table.positions, table.count
    taps, lengths = starts[count], (_spread(ENDLESS), _spread(-1))
    samples = lengths
    for i in range(0, count, LANES):
        lengths = _extremes(lengths, _minus(_load(starts + i + 1), _load(starts + i)), i, count)
    for k in range(0, taps, LANES):
        samples = _extremes(samples, _load(positions + k), k, taps)
    end = _greatest(samples[1]) + 1
    table.low = low = min(_least(samples[0]), end)
    table.span = table.list_length = end - low
    table.least, table.most = _least(lengths[0]), _greatest(lengths[1])
    if axis.lists and table.span <= min(taps, axis.reach):  # next to none of them is skipped
        for k in range(0, taps, LANES):
            (positions + k).store(_minus(_load(positions + k), low))
        for i in range(end - low):
            table.listed[i] = low + i
    elif axis.lists:
        table.list_length = _list_samples(table, recent, taps)
    return table.most <= axis.longest and table.list_length <= axis.reach


class _Scan(NamedTuple):
    """Where the taps of the forward pass go. Only those at indices from `low` up to `high` are wanted."""

    low: int
    high: int
    origin: int  # the index of the first sample, and the number of the last
    top: int
    own: int  # the first output
    positions: Pointer
    weights: Pointer
    room: int
    source: int  # the length of the whole axis
    border: int


def _locate(scan: Any, index: Value, transposed: bool, has_border: bool) -> tuple[Value, Value]:
    """Returns the sample that a tap reads, counted from the scan's origin, and whether the tap is wanted."""
    if not has_border:
        is_wanted = (index >= scan.low) & (index < scan.high) if transposed else index == index
        return clamp(index - scan.origin, 0, scan.top), is_wanted
    is_read = ~reads_fill(index, scan.source, scan.border)
    if not transposed:
        return sample_of(index, scan.source, scan.origin, scan.top + 1, scan.border), is_read
    sample = sample_of(index, scan.source, index.like(0), scan.source, scan.border) - scan.origin
    return sample, is_read & (sample >= 0) & (sample <= scan.top)


def _listers(work: DType, transposed: bool, has_border: bool) -> tuple[Callable[..., Any], Callable[..., Any]]:
    """The code that lists the taps of a vector of outputs with short windows, and that for any one output."""
    locate = traced(_locate, transposed=transposed, has_border=has_border)

    @traced
    def tap(batch: Any, scan: Any, j: Value, k: Value, count: Value) -> list[Value]:
        index, weight = (batch.firsts + j).load(LANES) + k, (batch.weights + (j + k * BATCH)).load(LANES).astype(work)
        sample, is_wanted = _locate(scan, index, transposed, has_border)
        return [sample, weight, is_wanted & (weight != 0) & (lanes.vector(j, range(LANES), int64) < count - j)]

    @traced
    def count_tap(counts: Value, found: list[Value]) -> Value:
        return counts + found[2].astype(int64)

    @traced
    def place_outputs(table: Any, batch: Any, scan: Any, j: Value, output: Value, taps: Value, counts: Value) -> Any:
        ends = lanes.running_sums(counts) + taps
        if not transposed:
            (table.starts + (output - scan.own)).store(ends - counts)
            (table.outside + (output - scan.own)).store((batch.outside + j).load(LANES).astype(uint8))
        return ends - counts, lanes.lane(ends, LANES - 1)

    @traced
    def write_tap(table: Any, scan: Any, output: Value, places: Value, found: list[Value]) -> Value:
        sample, weight, is_kept = found
        at = where(is_kept, places, scan.room)
        scatter(scan.positions, at, output + lanes.vector(output, range(LANES), int64) if transposed else sample)
        scatter(scan.weights, at, weight)
        if transposed:
            scatter(table.owners, at, sample)
        return places + is_kept.astype(int64)

    @traced
    def list_alike(table: Any, batch: Any, scan: Any, j: Value, output: Value, count: Value, taps: Value) -> Value:
        """Takes outputs that keep all their taps, as most do, with no scattering. Returns how many each has, or 0."""
        each = Variable(taps.like(0))
        for window in () if transposed else _USUAL_WINDOWS:
            with only_if((batch.longest[j] == window) & (taps + window * LANES <= scan.room)):
                samples, weights, are_kept = zip(
                    *[tap(batch, scan, j, j.like(k), count) for k in range(window)], strict=True
                )
                with only_if(lanes.all_lanes(functools.reduce(operator.and_, are_kept))):
                    (scan.positions + taps).store(interleave(samples))
                    (scan.weights + taps).store(interleave(weights))
                    place_outputs(table, batch, scan, j, output, taps, lanes.splat(j.like(window), LANES))
                    each.value = window
        return each.value

    @inline
    def list_vector(table: Table, batch: Batch, scan: _Scan, j: int, start: int, count: int, taps: int) -> int:
        each = list_alike(table, batch, scan, j, start + j, count, taps)
        if each:
            return int(taps + each * LANES)
        counts, longest = _spread(0), batch.longest[j]
        for k in range(longest):
            counts = count_tap(counts, tap(batch, scan, j, k, count))
        places, taps = place_outputs(table, batch, scan, j, start + j, taps, counts)
        for k in range(longest if taps <= scan.room else 0):
            places = write_tap(table, scan, start + j, places, tap(batch, scan, j, k, count))
        return taps

    to_work = traced(Value.astype, dtype=work)

    @inline
    def list_output(
        table: Table, axis: Axis, workspace: Workspace, scan: _Scan, j: int, output: int, resumed: int, taps: int
    ) -> int:
        """If there is no room for a tap, it notes where that is."""
        batch, long = workspace.short, workspace.long
        first, end = batch.firsts[j], batch.ends[j]
        index, stop = max(first, scan.low, resumed), min(end, scan.high)
        if has_border and scan.border >= REFLECT and (first < 0 or end > scan.source):  # any tap may fold to there
            index, stop = max(first, resumed), end
        if not transposed:
            table.starts[output - scan.own], table.outside[output - scan.own] = taps, batch.outside[j]
        while index < stop:
            at, pitch, last = batch.weights + j + (index - first) * BATCH, BATCH, stop
            if end - first > SHORT_WINDOW:
                long.total, long.start = _total(table, axis, long, output, first, end), index
                evaluate(axis.stretch.routine, axis.stretch, long, output, 1, SHORT_WINDOW, 1)
                at, pitch, last = long.weights, 1, min(stop, index + LONG_PIECE)
            while index < last:
                weight, (sample, is_wanted) = to_work(at[0]), locate(scan, index)
                scan.positions[taps], scan.weights[taps] = output if transposed else sample, weight
                if transposed:
                    table.owners[taps] = sample
                taps += is_wanted & (weight != 0)
                if taps > scan.room:
                    table.next_output, table.next_index = output, index
                    return taps
                at, index = at + pitch, index + 1
        return taps

    return list_vector, list_output


@build_table.routine
def table_builder(work: DType, transposed: bool, has_border: bool) -> Source:
    """Unless it `has_border`, the edge repeats."""
    list_vector, list_output = _listers(work, transposed, has_border)

    @inline
    def list_taps(table: Table, axis: Axis, workspace: Workspace, output: int, resumed: int, room: int) -> int:
        """Those of the forward pass in order, from an index of an output on. It stops once they exceed the `room`."""
        batch, first, own, taps = workspace.short, table.first, axis.first_output + table.first, 0
        whole, border = axis.stretch.source, axis.border
        if transposed:  # taps beyond the ends belong to the samples there
            low, high = first or -ENDLESS, first + table.count if first + table.count < axis.length else ENDLESS
            weights = table.unsorted_weights.view(work)
            scan = _Scan(low, high, first, table.count - 1, 0, table.unsorted, weights, room, whole, border)
            begin, last = _readers(axis, first, table.count)
        else:
            weights, begin, last = table.weights.view(work), own, own + table.count
            origin, top = axis.first_sample, axis.held - 1
            scan = _Scan(-ENDLESS, ENDLESS, origin, top, own, table.positions, weights, room, whole, border)
        for start in range(max(output, begin), last, BATCH):
            count = min(last - start, BATCH)
            evaluate(axis.stretch.routine, axis.stretch, batch, start, count, SHORT_WINDOW, 0)
            for j in range(0, count, LANES):
                if batch.longest[j] <= SHORT_WINDOW and table.count > 1:
                    taps = list_vector(table, batch, scan, j, start, count, taps)
                else:
                    for i in range(j, min(j + LANES, count)):
                        if taps <= room:
                            taps = list_output(table, axis, workspace, scan, i, start + i, resumed, taps)
                        resumed = -ENDLESS
                if taps > room:
                    return taps
        return taps

    def build(table: Table, axis: Axis, workspace: Workspace, first: int, end: int, resumes: int) -> None:
        output, index = 0, -ENDLESS
        if resumes:
            output, index = table.next_output, table.next_index
        count, longest = min(end - first, table.guess), axis.longest
        table.first, table.is_later_part, table.may_turn = first, resumes != 0, axis.border >= REFLECT
        while True:
            table.count = count
            room = axis.capacity if count > 1 else longest
            taps = list_taps(table, axis, workspace, output, index, room)
            taps, is_cut = min(taps, room), taps > room
            if count == 1 or not is_cut:
                if transposed:
                    _sort(table, table.weights.view(work), table.unsorted_weights.view(work), taps)
                table.starts[count], table.has_next_part = taps, is_cut
                if _fits(table, axis, workspace.recent):
                    break
            count, longest = count + 1 >> 1, longest if count > 1 else longest >> 1
        if count < end - first:
            table.guess = min(2 * count, axis.tile)  # it has room for no more

    return source(build)
