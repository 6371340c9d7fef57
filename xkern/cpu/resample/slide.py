"""The shortcut for filters, whose outputs all have the same weights. It needs no tables, and has the stages' bits.

A few rows at a time are blended down into scratch, extended there by the border, and then filtered across.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

from xkern.core.dtypes import DType, int32, signed
from xkern.cpu import machine
from xkern.cpu.jit import Source, inline, source, traced
from xkern.cpu.resample.stages import run_stage
from xkern.cpu.resample.tables import Axis
from xkern.cpu.resample.tile import SLID_ROWS, Block, ResizeJob, Slide, Tile, fetch_ahead, row_of, stack, tap_count
from xkern.cpu.simd import lanes
from xkern.cpu.simd.control import Variable, counting, either, loop, only_if
from xkern.cpu.simd.memory import Pointer, moved
from xkern.cpu.simd.packing import rounded
from xkern.formulas.convert import convert
from xkern.formulas.remap import CONSTANT, reads_fill
from xkern.formulas.taps import sample_of
from xkern.formulas.value import Value, fma, minimum, where

_LEFT_OUT = -(2**63)
_DOWN_VECTORS = 4 if machine.VECTOR_BYTES == 64 else 2  # of each row, whose sums fill half of the registers
_ACROSS_VECTORS = 8
_FEW_TAPS = 4  # along W. The time then goes to the stores, which are best made one row at a time
_SHIFTS_VECTORS = machine.VECTOR_BYTES == 64  # nearly every load would span two cache lines, which a shuffle spares
_sample_of, _reads_fill = traced(sample_of), traced(reads_fill)
_converted = traced(lambda number, like: number.astype(like.dtype) + 0.0)  # -0 becomes 0, which is tested as bits


class _Band(NamedTuple):
    """Some consecutive rows of a tile."""

    rows: Pointer  # these two are its part of the `Slide`'s
    is_empty: Pointer
    weights: Pointer
    taps: int
    height: int
    pitch: int  # in scratch
    is_plain: bool  # it has all its rows, and none of their taps reads the fill or has the weight 0


class _Taps(NamedTuple):
    """Those along W. Only the elements in scratch from `first` up to `end` are read."""

    offsets: Pointer
    weights: Pointer
    length: int
    first: int
    end: int


@inline
def _first_index(axis: Axis, output: int) -> int:
    return axis.first_output + output + int(axis.stretch.numbers[0])


@inline
def _sample(axis: Axis, index: int) -> int:
    if axis.first_sample <= index < min(axis.first_sample + axis.held, axis.stretch.source):
        return index - axis.first_sample
    return _sample_of(index, axis.stretch.source, axis.first_sample, axis.held, axis.border)


@inline
def _weight(axis: Axis, k: int) -> float:
    return axis.stretch.listed[k] if axis.stretch.numbers[1] else 1.0


@inline
def _list_rows(job: ResizeJob, tile: Tile, weights: Pointer) -> bool:
    """Returns whether any tap has the weight 0."""
    h, slide, taps, first = job.h, tile.slide, tap_count(job.h), _first_index(job.h, tile.h.first)
    has_idle_taps = False
    for k in range(1 - SLID_ROWS, taps + SLID_ROWS - 1):
        weights[k] = _converted(_weight(h, k) if 0 <= k < taps else 0.0, weights)
        has_idle_taps |= 0 <= k < taps and weights[k] == 0
    for j in range(tile.h.count + taps + 2 * SLID_ROWS):
        is_fill = _reads_fill(first + j, h.stretch.source, h.border)
        slide.rows[j] = _LEFT_OUT if is_fill else _sample(h, first + j) * tile.source.row
    for j in range(tile.h.count + SLID_ROWS):
        k = 0
        while k < taps and (weights[k] == 0 or slide.rows[j + k] == _LEFT_OUT):
            k += 1
        slide.is_empty[j] = k == taps
    return has_idle_taps


@inline
def _list_taps(job: ResizeJob, tile: Tile, weights: Pointer) -> _Taps:
    w, count, first, reach = job.w, 0, _first_index(job.w, tile.w.first), tile.w.count + tap_count(job.w) - 1
    for k in range(tap_count(w)):
        tile.slide.offsets[count], weights[count] = k * job.units, _converted(_weight(w, k), weights)
        count += weights[count] != 0
    low, high = 0, reach
    if w.border == CONSTANT:
        low, high = min(max(-first, 0), reach), min(max(w.stretch.source - first, 0), reach)
    return _Taps(tile.slide.offsets, weights, count, low * job.units, high * job.units)


@inline
def _list_pixels(job: ResizeJob, tile: Tile) -> tuple[int, int]:
    """Says where each pixel of an extended row comes from. Returns the numbers of runs and of twins."""
    w, slide, units, first = job.w, tile.slide, job.units, _first_index(job.w, tile.w.first)
    reach, runs, twins = tile.w.count + tap_count(w) - 1, slide.runs, slide.twins
    low = min(max(w.first_sample - first, 0), reach)
    high = min(max(w.first_sample + w.held - first, low), reach)
    if w.border:  # a window's samples may go round the end
        high = max(min(high, w.stretch.source - first), low)
    runs[0], runs[1], runs[2] = low, first + low - w.first_sample, high - low
    run_count, twin_count = 1, 0
    for beyond in range(0 if w.border == CONSTANT else reach - (high - low)):
        place = beyond if beyond < low else beyond + high - low
        sample, last = _sample(w, first + place), runs + 3 * (run_count - 1)
        if 0 <= sample - runs[1] < high - low:
            for lane in range(units):
                twins[2 * twin_count] = place * units + lane
                twins[2 * twin_count + 1] = (low + sample - runs[1]) * units + lane
                twin_count += 1
        elif run_count > 1 and place == last[0] + last[2] and sample == last[1] + last[2]:
            last[2] += 1
        else:
            last[3], last[4], last[5] = place, sample, 1
            run_count += 1
    return run_count, twin_count


def _add_by_rows(band: Any, read: Callable[[Value], Value], sums: list[Variable], work: DType) -> None:
    """Adds each row of the source to those sums of any band that it belongs to."""
    for j in counting(0, band.taps + band.height - 1):
        with only_if(band.rows[j] != _LEFT_OUT, likely=True):
            terms = read(j)
            for row, total in enumerate(sums):
                with only_if(band.weights.view(signed(work.itemsize))[j - row] != 0, likely=True):
                    total.value = fma(band.weights[j - row], terms, total.value)


def _add_by_taps(band: Any, read: Callable[[Value], Value], sums: list[Variable]) -> None:
    """Adds each tap to all sums of a whole band that skips none. The rows that they share stay in registers."""
    held = [Variable(read(band.taps.like(j))) for j in range(SLID_ROWS - 1)]
    for k in counting(0, band.taps):
        weight, terms = band.weights[k], [each.value for each in held]
        for total, each in zip(sums, terms, strict=False):
            total.value = fma(weight, each, total.value)
        terms.append(read(k + (SLID_ROWS - 1)))  # only now is there a free register
        sums[-1].value = fma(weight, terms[-1], sums[-1].value)
        for row, following in zip(held, terms[1:], strict=True):
            row.value = following


def _blend_down(origin_type: DType, work: DType, vector: int, is_plain: bool, is_short: bool) -> Callable[..., None]:
    """Returns the code for some vectors of a band's rows. A row of the source is converted once for all of them.

    Those that would pass the end of the run overlap the ones before, unless the run `is_short` of even one.
    """

    @traced
    def blend(out: Pointer, origin: Pointer, band: Any, i: Value, run: Value) -> None:
        starts = [i] if is_short else [minimum(i + j * vector, run - vector) for j in range(_DOWN_VECTORS)]
        zero, count = i.target.constant(-0.0, work), run if is_short else None  # -0 + x is x, for every x
        firsts = [zero if is_plain else where(band.is_empty[row] != 0, 0, zero) for row in range(SLID_ROWS)]
        sums = [Variable(lanes.splat(each, vector * len(starts))) for each in firsts]

        def read(j: Value) -> Value:
            row = (origin + band.rows[j]).view(origin_type)
            return lanes.concat([convert((row + start).load(vector, count), work) for start in starts])

        if is_plain:
            _add_by_taps(band, read, sums)
        else:
            _add_by_rows(band, read, sums, work)
        for row, total in enumerate(sums):
            with only_if((band.height > row) | is_plain, likely=True):
                for start, part in zip(starts, lanes.split(total.value, vector), strict=True):
                    ((out + band.pitch * row).view(work) + start).store(part, count)
                if not is_short:  # the row that the next band is the first to read
                    later = (origin + band.rows[band.taps + SLID_ROWS - 1 + row]).view(origin_type) + i
                    fetch_ahead(later, _DOWN_VECTORS * vector * origin_type.itemsize, 0)

    return blend


@traced
def _copy_column(rows: Pointer, pitch: Value, place: Value, other: Value) -> None:
    for row in (moved(rows, pitch * i) for i in range(SLID_ROWS)):
        row[place] = row[other]


def _filter_row(work: DType, out_type: DType, width: int) -> Callable[..., None]:
    """Returns the code for `width` outputs of one row, which read no fill."""

    @traced
    def filter_row(out: Pointer, row: Pointer, taps: Any, i: Value, ahead: Value) -> None:
        total = Variable(lanes.splat(i.target.constant(-0.0, work), width))
        for k in counting(0, taps.length):
            total.value = fma(taps.weights[k], (row.view(work) + (i + taps.offsets[k])).load(width), total.value)
        (out.view(out_type) + i).store(rounded(total.value, out_type))
        fetch_ahead(out.view(out_type) + i, width * out_type.itemsize, ahead)

    return filter_row


def _filter_band(work: DType, out_type: DType, width: int) -> Callable[..., None]:
    """Returns the code for up to `width` outputs of each of a band's rows, which may lie anywhere."""

    @traced
    def filter_band(out: Pointer, pitch: Value, rows: Pointer, band: Any, taps: Any, i: Value, count: Value) -> None:
        sums = [Variable(lanes.splat(i.target.constant(-0.0, work), width)) for _ in range(SLID_ROWS)]
        places, has_taps = lanes.vector(i, range(width), int32), Variable(lanes.splat(i != i, width))
        for k in counting(0, taps.length):
            at = i + taps.offsets[k]
            is_read = (places >= _within(taps.first - at, width)) & (places < _within(taps.end - at, width))
            has_taps.value |= is_read
            for row, total in enumerate(sums):
                terms = ((rows + band.pitch * row).view(work) + at).load(width)
                total.value = where(is_read, fma(taps.weights[k], terms, total.value), total.value)
        for row, total in enumerate(sums):
            with only_if(band.height > row):
                results = rounded(where(has_taps.value, total.value, 0), out_type)
                ((out + pitch * row).view(out_type) + i).store(results, count)

    return filter_band


def _filter_inside(work: DType, out_type: DType, width: int, count: int) -> Callable[..., None]:
    """Returns the code for up to `count` vectors of outputs in each of a band's rows, which read no fill."""
    shifts = width if _SHIFTS_VECTORS else 1

    def add_taps(sums: list[list[Variable]], starts: list[Pointer], taps: Any, k: Variable) -> None:
        """Adds tap k, and those after it that can be shifted out of the same loads."""
        offset = taps.offsets[k.value]
        loaded = [
            [(start + offset + j * width).load(width) for j in range(count + _SHIFTS_VECTORS)] for start in starts
        ]
        with loop(offset) as leave_if:
            for shift in range(shifts):
                with only_if(taps.offsets[k.value] == offset + shift, likely=True):
                    for own, vectors in zip(sums, loaded, strict=True):
                        for j, total in enumerate(own):
                            terms = lanes.shuffle(vectors[j], range(shift, shift + width), vectors[j + _SHIFTS_VECTORS])
                            total.value = fma(taps.weights[k.value], terms, total.value)
                    k.value += 1
                    leave_if((k.value == taps.length) | (taps.offsets[k.value] >= offset + shifts))
            leave_if(offset == offset)  # the loop is only there to be left early

    @traced
    def filter_inside(out: Pointer, pitch: Value, rows: Pointer, band: Any, taps: Any, i: Value, left: Value) -> None:
        zero, k = lanes.splat(i.target.constant(-0.0, work), width), Variable(i.like(0))
        sums = [[Variable(zero) for _ in range(count)] for _ in range(SLID_ROWS)]
        with loop(i) as leave_if:
            add_taps(sums, [(rows + band.pitch * row).view(work) + i for row in range(SLID_ROWS)], taps, k)
            leave_if(k.value == taps.length)
        for row, own in enumerate(sums):
            with only_if(band.height > row, likely=True):
                at = (out + pitch * row).view(out_type) + i
                results = rounded(lanes.concat([each.value for each in own]), out_type)
                with either(left >= count * width) as (whole, partial):
                    with whole:
                        at.store(results)
                        fetch_ahead(at, count * width * out_type.itemsize, SLID_ROWS * pitch)
                    with partial:
                        at.store(results, left)

    return filter_inside


def _within(lane: Value, width: int) -> Value:
    return where(lane < 0, 0, where(lane > width, width, lane)).astype(int32)


@run_stage.routine
def slide(origin_type: DType, work: DType, out_type: DType) -> Source:
    vector = max(machine.VECTOR_BYTES, 32) // work.itemsize
    tall, wide = _DOWN_VECTORS * vector, _ACROSS_VECTORS * vector
    blend_plain, blend_long = (_blend_down(origin_type, work, vector, is_plain, False) for is_plain in (True, False))
    blend_short = _blend_down(origin_type, work, vector, False, True)
    filter_row, filter_band = _filter_row(work, out_type, wide), _filter_band(work, out_type, vector)
    filter_one, filter_two = (_filter_inside(work, out_type, vector, count) for count in (1, 2))

    @inline
    def extend_band(middle: Pointer, origin: Pointer, band: _Band, lists: Slide, counts: Any, units: int) -> None:
        for number in range(counts[0]):
            listed = lists.runs + 3 * number
            out, run = middle + listed[0] * units * work.itemsize, listed[2] * units
            first = origin + listed[1] * units * origin_type.itemsize
            if run < vector:
                blend_short(out, first, band, 0, run)
            elif band.is_plain:
                for done in range(0, run, tall):
                    blend_plain(out, first, band, done, run)
            else:
                for done in range(0, run, tall):
                    blend_long(out, first, band, done, run)
        twins = lists.twins
        for number in range(counts[1]):
            _copy_column(middle.view(work), band.pitch, twins[2 * number], twins[2 * number + 1])

    @inline
    def filter_across(out: Pointer, pitch: int, middle: Pointer, band: _Band, taps: _Taps, run: int) -> None:
        first = end = min(taps.first + vector - 1 & -vector, run)  # of the outputs that read no fill
        if taps.length:
            end = max(min(taps.end - taps.offsets[taps.length - 1], run), first)
            end = end if end == run else max(end & -vector, first)
        by_rows = band.height == 1 or taps.length <= _FEW_TAPS
        i = first + (end - first) // wide * wide if by_rows else first
        for row in range(band.height):
            for start in range(first, i, wide):
                filter_row(out + row * pitch, middle + row * band.pitch, taps, start, SLID_ROWS * pitch)
        while i + vector < end and end - first >= 2 * vector:
            i = min(i, end - 2 * vector)  # to overlap is quicker than to store a part
            filter_two(out, pitch, middle, band, taps, i, end - i)
            i += 2 * vector
        while i < end:
            i = max(min(i, end - vector), first)
            filter_one(out, pitch, middle, band, taps, i, end - i)
            i += vector
        for side in range(2):
            stop = run if side else first
            for i in range(end if side else 0, stop, vector):
                filter_band(out, pitch, middle, band, taps, i, stop - i)

    def run(job: ResizeJob, tile: Tile) -> None:
        lists, middle, out = tile.slide, tile.middle, Block(tile.values if job.stages.round else tile.result)
        weights, down, rows = lists.down_weights.view(work) + SLID_ROWS, tap_count(job.h), tile.h.count
        has_idle_taps = _list_rows(job, tile, weights)
        taps, counts = _list_taps(job, tile, lists.across_weights.view(work)), _list_pixels(job, tile)
        stack(tile.values, tile.d.count, rows)
        tile.is_made = True
        for plane in range(tile.planes):
            for i in range(tile.d.count):
                origin = row_of(tile.source, plane, _sample(job.d, _first_index(job.d, tile.d.first + i)), 0)
                for row in range(0, rows, SLID_ROWS):
                    count = min(rows - row, SLID_ROWS)
                    top, bottom = lists.rows[row], lists.rows[row + down + SLID_ROWS - 2]
                    meets_fill = top == _LEFT_OUT or bottom == _LEFT_OUT  # it lies only beyond the ends
                    is_plain = count == SLID_ROWS and not (has_idle_taps or meets_fill)
                    band = _Band(lists.rows + row, lists.is_empty + row, weights, down, count, middle.row, is_plain)
                    extend_band(middle.at, origin, band, lists, counts, job.units)
                    filter_across(row_of(out, plane, i, row), out.row, middle.at, band, taps, tile.w.count * job.units)

    return source(run)
