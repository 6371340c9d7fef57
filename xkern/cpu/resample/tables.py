"""Tables of taps, for as many outputs of an axis as fit in a thread's scratch.

An output with too many taps gets a table to itself, for one *part* of its chain at a time.
"""

from xkern.core.dtypes import DType, uint64
from xkern.cpu.jit import Signature, Source, inline, source, traced
from xkern.cpu.resample.rules import BATCH, LONG_PIECE, SHORT_WINDOW, Batch, Stretch, evaluate, place_batch
from xkern.cpu.simd.memory import Pointer
from xkern.cpu.simd.structs import Bytes, Integers, Reals, Struct
from xkern.formulas.value import Value

ENDLESS = 2**62
RECENT = 256  # samples that are remembered, to tell whether one is read again. Only long windows span more
_TOTALS = 16  # sums of long windows that are kept. No more of them overlap, so a gradient adds each up once


class Axis(Struct):
    """A spatial axis of a call, which makes `length` outputs from `held` samples. A gradient swaps the two."""

    stretch: Stretch
    length: int
    held: int
    first_output: int  # both of the forward pass, for a window
    first_sample: int
    normalises: bool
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


class Arena(Struct):
    free: Bytes


@inline
def take(arena: Arena, size: int) -> Pointer:
    """Whole cache lines."""
    at = arena.free
    arena.free = at + (size + 63 & -64)
    return at


@inline
def place_workspace(workspace: Workspace, arena: Arena) -> None:
    workspace.recent = take(arena, 8 * RECENT)
    place_batch(workspace.short, take(arena, Batch.BYTES))
    place_batch(workspace.long, take(arena, Batch.BYTES))


@inline
def place_table(table: Table, axis: Axis, arena: Arena) -> None:
    """A gather may read one entry beyond the last tap."""
    size = 8 * axis.capacity + 8
    unsorted = size if axis.stretch.is_transposed else 0
    table.starts, table.outside = take(arena, 8 * axis.tile + 16), take(arena, axis.tile)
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


_unsigned = traced(Value.view, dtype=uint64)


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


@inline
def _fits(table: Table, axis: Axis, recent: Pointer) -> bool:
    """Also finds what the table reads."""
    starts, positions, listed = table.starts, table.positions, table.listed
    most, low, high, length = 0, ENDLESS, -1, 0
    for output in range(table.count):
        most = max(most, starts[output + 1] - starts[output])
    if axis.lists:
        for k in range(starts[table.count]):
            sample = positions[k]
            place = recent[sample & RECENT - 1]  # it may be left from anything, and so is checked
            listed[length] = sample
            place = min(_unsigned(place), _unsigned(length))
            positions[k] = place if listed[place] == sample else _unsigned(length)
            recent[sample & RECENT - 1] = positions[k]
            length += positions[k] == length
    else:
        for k in range(starts[table.count]):
            low, high = min(low, positions[k]), max(high, positions[k])
    table.low, table.span, table.list_length = min(low, high + 1), max(high + 1 - low, 0), length
    return most <= axis.longest and max(length, table.span) <= axis.reach


@build_table.routine
def table_builder(work: DType, transposed: bool) -> Source:
    to_work = traced(Value.astype, dtype=work)
    typed = traced(Pointer.view, dtype=work)

    @inline
    def scan(table: Table, axis: Axis, workspace: Workspace, output: int, resumed: int, room: int) -> tuple[int, bool]:
        """Lists the forward pass's taps in order, from an index of an output on. Gives their number, and whether
        more follow that had no `room`."""
        batch, first, starts, owners = workspace.short, table.first, table.starts, table.owners
        low, high, last = -ENDLESS, ENDLESS, axis.first_output + first + table.count
        origin, top, positions, weights = axis.first_sample, axis.held - 1, table.positions, typed(table.weights)
        if transposed:  # taps beyond the ends belong to the samples there
            low, high = first if first else low, first + table.count if first + table.count < axis.length else high
            origin, top, positions, weights = first, table.count - 1, table.unsorted, typed(table.unsorted_weights)
            begin, last = _readers(axis, first, table.count)
            output = max(output, begin)
        own, taps = axis.first_output + first, 0
        firsts, ends, outside, flags = batch.firsts, batch.ends, batch.outside, table.outside
        for start in range(output, last, BATCH):
            evaluate(axis.stretch.routine, axis.stretch, batch, start, min(last - start, BATCH), SHORT_WINDOW, 0)
            for j in range(min(last - start, BATCH)):
                if not transposed:
                    starts[start + j - own], flags[start + j - own] = taps, outside[j]
                index, stop = max(firsts[j], low, resumed), min(ends[j], high)
                resumed = -ENDLESS
                while index < stop:
                    at, pitch, end = batch.weights + j + (index - firsts[j]) * BATCH, BATCH, stop
                    if ends[j] - firsts[j] > SHORT_WINDOW:
                        long = workspace.long
                        long.total, long.start = _total(table, axis, long, start + j, firsts[j], ends[j]), index
                        evaluate(axis.stretch.routine, axis.stretch, long, start + j, 1, SHORT_WINDOW, 1)
                        at, pitch, end = long.weights, 1, min(stop, index + LONG_PIECE)
                    while index < end:
                        weight, sample = to_work(at[0]), max(min(index - origin, top), 0)
                        positions[taps], weights[taps] = start + j if transposed else sample, weight
                        if transposed:
                            owners[taps] = sample
                        taps += weight != 0
                        if taps > room:
                            table.next_output, table.next_index = start + j, index
                            return room, True
                        at, index = at + pitch, index + 1
        return taps, False

    def build(table: Table, axis: Axis, workspace: Workspace, first: int, end: int, resumes: int) -> None:
        output, index = 0 if transposed else axis.first_output + first, -ENDLESS
        if resumes:
            output, index = table.next_output, table.next_index
        count, longest = min(end - first, table.guess), axis.longest
        table.first, table.is_later_part = first, resumes
        while True:
            table.count = count
            taps, is_cut = scan(table, axis, workspace, output, index, axis.capacity if count > 1 else longest)
            if count == 1 or not is_cut:
                if transposed:
                    _sort(table, typed(table.weights), typed(table.unsorted_weights), taps)
                table.starts[count], table.has_next_part = taps, is_cut
                if _fits(table, axis, workspace.recent):
                    break
            count, longest = count + 1 >> 1, longest if count > 1 else longest >> 1
        if count < end - first:
            table.guess = 2 * count

    return source(build)
