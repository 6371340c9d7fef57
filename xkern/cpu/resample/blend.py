"""Resampling along D and H, where a tap is a row. `pick` only copies bytes."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from xkern.core.dtypes import DType
from xkern.cpu import machine
from xkern.cpu.jit import Signature, Source, inline, source, traced
from xkern.cpu.resample.tables import Table
from xkern.cpu.resample.tile import Block, fetch_ahead, finish_streaming, row_of, rows_ahead, write_out
from xkern.cpu.simd.control import only_if
from xkern.cpu.simd.lanes import splat
from xkern.cpu.simd.memory import Pointer
from xkern.cpu.simd.packing import rounded
from xkern.formulas.convert import convert
from xkern.formulas.value import Value, fma, where

_UNROLLED_TAPS = 1, 2, 4  # chains of these lengths keep their weights and rows in registers
_SHORT_STEP_BYTES = 128  # of sums that a short chain makes at a time
_LONG_STEP_VECTORS = 8  # and a longer one
_PAIRED_VECTORS = machine.VECTOR_REGISTERS // 4  # and each of two together


class _Chains(NamedTuple):
    """A table's taps for one output."""

    first: int
    end: int
    positions: Pointer
    weights: Pointer
    pitch: int  # in bytes, from one position to the next


@Signature
def blend_rows(out: Block, origin: Block, d: Table, h: Table, planes: int, run: int) -> None:
    """Makes each row of `run` elements as a chain over its taps along D and H."""


def chain(weights: Sequence[Value], terms: Sequence[Value]) -> Value:
    total = weights[0] * terms[0]
    for weight, term in zip(weights[1:], terms[1:], strict=True):
        total = fma(weight, term, total)
    return total


def _any_taps(origin_type: DType, work: DType, out_type: DType, lanes: int, counted: bool) -> Callable[..., Any]:
    """The code for a whole run, which is at least `lanes` long unless they are `counted`."""

    @traced
    def begin(is_empty: Value) -> Value:
        return splat(where(is_empty, 0, is_empty.target.constant(-0.0, work)), lanes)  # -0 + x is x, for every x

    @traced
    def carried(at: Pointer, i: Value) -> Value:
        return (at.view(work) + i).load(lanes)

    @traced
    def add(total: Value, weight: Value, at: Pointer, i: Value, count: Value) -> Value:
        return fma(weight, convert((at.view(origin_type) + i).load(lanes, count if counted else None), work), total)

    @traced
    def store(at: Pointer, i: Value, total: Value, count: Value) -> None:
        (at.view(out_type) + i).store(rounded(total, out_type), count if counted else None)

    @traced
    def fetch(row: Pointer, i: Value) -> None:
        fetch_ahead(row.view(origin_type) + i, lanes * origin_type.itemsize, 0)

    can_carry = out_type == work

    @inline
    def blend_run(out: Pointer, carry: int, origin: Pointer, d: _Chains, h: _Chains, run: int, ahead: Any) -> None:
        for done in range(0, run, lanes):
            i = max(min(done, run - lanes), 0)  # the last vector overlaps the one before
            total = carried(out + carry, i) if can_carry and carry else begin((d.first == d.end) | (h.first == h.end))
            for front in range(d.first, d.end):
                plane, scale = origin + d.positions[front] * d.pitch, d.weights[front]
                for k in range(h.first, h.end):
                    total = add(total, scale * h.weights[k], plane + h.positions[k] * h.pitch, i, run)
            store(out, i, total, run)
            for row in range(ahead[0], ahead[1]):
                fetch(origin + row * h.pitch, i)

    return blend_run


def _few_taps(
    origin_type: DType, work: DType, out_type: DType, lanes: int, count: int, streams: bool, counted: bool = False
) -> Any:
    """The code for a whole run of `count` taps, which is at least `lanes` long unless they are `counted`."""

    @traced
    def find(origin: Pointer, d: Any, h: Any) -> tuple[Any, Any]:
        along, runs, weights = h.end - h.first, [], []  # which divides `count`
        for tap in range(count):
            front, k = d.first + (along.like(tap) >> (along >> 1)), h.first + (along - 1 & tap)
            runs.append((origin + (d.positions[front] * d.pitch + h.positions[k] * h.pitch)).view(origin_type))
            weights.append(d.weights[front] * h.weights[k])
        return runs, weights

    @traced
    def blend_lanes(
        out: Pointer, runs: list[Pointer], weights: list[Value], i: Value, ahead: Value, lead: Value
    ) -> None:
        with only_if(lead != 0):
            for run in runs[-2:]:  # the others were mostly read for the output before
                fetch_ahead(run + i, lanes * origin_type.itemsize, lead)
        total = chain(weights, [convert((run + i).load(lanes), work) for run in runs])
        write_out(out.view(out_type) + i, rounded(total, out_type), streams, ahead)

    @traced
    def blend_first(out: Pointer, runs: list[Pointer], weights: list[Value], i: Value, left: Value) -> None:
        total = chain(weights, [convert((run + i).load(lanes, left), work) for run in runs])
        (out.view(out_type) + i).store(rounded(total, out_type), left)

    @inline
    def blend_run(out: Pointer, origin: Pointer, d: _Chains, h: _Chains, run: int, ahead: int, lead: int) -> None:
        runs, weights = find(origin, d, h)
        for done in range(0, run, lanes):
            if counted:
                i = max(min(done, run - lanes), 0)
                blend_first(out, runs, weights, i, run - i)
            else:
                blend_lanes(out, runs, weights, min(done, run - lanes), ahead, lead)

    return blend_run


def _two_rows(origin_type: DType, work: DType, lanes: int) -> Callable[..., Any]:
    """The code for the runs of two outputs of H. A row that ends one chain and begins the other is converted once."""

    width = lanes // _PAIRED_VECTORS

    @traced
    def begin(beside: Value) -> list[Value]:
        return [splat(beside.target.constant(-0.0, work), width)] * _PAIRED_VECTORS

    @traced
    def read(row: Pointer, i: Value) -> list[Value]:
        return [convert((row.view(origin_type) + i + j).load(width), work) for j in range(0, lanes, width)]

    @traced
    def add(weight: Value, terms: list[Value], totals: list[Value]) -> list[Value]:
        return [fma(weight, *pair) for pair in zip(terms, totals, strict=True)]

    @traced
    def store(at: Pointer, i: Value, totals: list[Value]) -> None:
        for j, total in enumerate(totals):
            (at.view(work) + i + j * width).store(total)

    @traced
    def fetch(row: Pointer, i: Value) -> None:
        fetch_ahead(row.view(origin_type) + i, lanes * origin_type.itemsize, 0)

    @inline
    def blend_runs(out: Pointer, pitch: int, origin: Pointer, h: _Chains, end: int, run: int, ahead: Any) -> None:
        """`h` is the first chain, and the second goes on from there to `end`."""
        positions, weights, shared = h.positions, h.weights, 0
        while shared < min(h.end - h.first, end - h.end) and positions[h.end - 1 - shared] >= positions[h.end]:
            shared += 1
        for k in range(shared):
            if positions[h.end - shared + k] != positions[h.end + k]:
                shared = 0
                break
        for done in range(0, run, lanes):
            i = min(done, run - lanes)  # the last vector overlaps the one before
            upper = lower = begin(i)
            for k in range(h.first, h.end - shared):
                upper = add(weights[k], read(origin + positions[k] * h.pitch, i), upper)
            for k in range(h.end - shared, h.end):
                terms = read(origin + positions[k] * h.pitch, i)
                upper, lower = add(weights[k], terms, upper), add(weights[k + shared], terms, lower)
            store(out, i, upper)
            for k in range(h.end + shared, end):
                lower = add(weights[k], read(origin + positions[k] * h.pitch, i), lower)
            store(out + pitch, i, lower)
            for row in range(ahead[0], ahead[1]):
                fetch(origin + row * h.pitch, i)

    return blend_runs


@inline
def _next_rows(h: Table, row: int, count: int) -> tuple[int, int]:
    """Those that `count` outputs from `row` on read, and that the one before did not."""
    last, end = h.positions[h.starts[row] - 1] + 1, h.starts[min(row + count, h.count)]
    return last, min(h.positions[end - 1] + 1, last + end - h.starts[row])


@blend_rows.routine
def blend(origin_type: DType, work: DType, out_type: DType, streams: bool, pairs: bool) -> Source:
    """With `streams`, short chains are written past the caches. `pairs` is for long chains from an image to scratch."""
    types, vector = (origin_type, work, out_type), max(machine.VECTOR_BYTES, 32)
    short = max(_SHORT_STEP_BYTES // work.itemsize, vector // out_type.itemsize)
    wide = _LONG_STEP_VECTORS * vector // work.itemsize
    one, two, four = (_few_taps(*types, short, count, streams) for count in _UNROLLED_TAPS)
    blend_wide, blend_short = _any_taps(*types, wide, False), _any_taps(*types, short, False)
    blend_narrow = _any_taps(*types, 64 // work.itemsize, True)
    narrow_two, narrow_four = (_few_taps(*types, 64 // work.itemsize, count, False, True) for count in (2, 4))
    paired = _PAIRED_VECTORS * vector // work.itemsize
    out_size, blend_pair = out_type.itemsize, _two_rows(origin_type, work, paired)

    @traced
    def chains(table: Any, output: Value, pitch: Any) -> Any:
        return _Chains(table.starts[output], table.starts[output + 1], table.positions, table.weights.view(work), pitch)

    def run_rows(out: Block, origin: Block, d: Table, h: Table, planes: int, run: int) -> None:
        carry, pitch, starts = out.carry, out.row, h.starts
        ahead, lead = rows_ahead(out, run * out_size), origin.lead
        for plane in range(planes):
            for i in range(d.count):
                at, taps = row_of(out, plane, i, 0), row_of(origin, plane, 0, 0)
                deep, down = chains(d, i, origin.slice), chains(h, 0, origin.row)
                unrolled = deep.end - deep.first if run >= short and not carry else 0
                in_pairs = h.count & -2 if pairs and unrolled and run >= 2 * paired and h.least else 0
                if pairs:
                    for row in range(0, in_pairs, 2):
                        own = _Chains(starts[row], starts[row + 1], down.positions, down.weights, down.pitch)
                        blend_pair(at, pitch, taps, own, starts[row + 2], run, _next_rows(h, row + 2, 2))
                        at += 2 * pitch
                narrow = deep.end - deep.first if run < short and not carry else 0  # as `unrolled`, for short runs
                for row in range(in_pairs, h.count):
                    own = _Chains(starts[row], starts[row + 1], down.positions, down.weights, down.pitch)
                    count = (own.end - own.first) * unrolled
                    if not pairs and (own.end - own.first) * narrow == 2:
                        narrow_two(at, taps, deep, own, run, 0, 0)
                    elif not pairs and (own.end - own.first) * narrow == 4:
                        narrow_four(at, taps, deep, own, run, 0, 0)
                    elif not pairs and count == 2:
                        two(at, taps, deep, own, run, ahead, lead)
                    elif not pairs and count == 4:
                        four(at, taps, deep, own, run, ahead, lead)
                    elif not pairs and count == 1:
                        one(at, taps, deep, own, run, ahead, lead)
                    elif not pairs and run >= 2 * wide:  # or else too much is made twice
                        blend_wide(at, carry, taps, deep, own, run, _next_rows(h, row + 1, 1) if count else (0, 0))
                    elif run >= short:
                        blend_short(at, carry, taps, deep, own, run, (0, 0))
                    else:
                        blend_narrow(at, carry, taps, deep, own, run, (0, 0))
                    at += pitch
        if streams:
            finish_streaming(out.at)

    return source(run_rows)


@blend_rows.routine
def pick(streams: bool) -> Source:
    width = max(machine.VECTOR_BYTES, 32)

    @traced
    def move_short(out: Pointer, origin: Pointer, count: Value) -> None:
        out.store(origin.load(width), count)  # it is in scratch

    @traced
    def move(out: Pointer, origin: Pointer, i: Value, ahead: Value) -> None:
        write_out(out + i, (origin + i).load(width), streams, ahead)

    def run_rows(out: Block, origin: Block, d: Table, h: Table, planes: int, run: int) -> None:
        ahead = rows_ahead(out, run)
        for plane in range(planes):
            for i in range(d.count):
                for row in range(h.count):
                    at, picked = row_of(out, plane, i, row), row_of(origin, plane, d.positions[i], h.positions[row])
                    if run < width:
                        move_short(at, picked, run)
                    else:
                        for done in range(0, run, width):
                            move(at, picked, min(done, run - width), ahead)
        if streams:
            finish_streaming(out.at)

    return source(run_rows)
