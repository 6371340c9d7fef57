"""Resizes rows of few channels along W with byte shuffles, several rows at a time.

A vector of outputs is made in steps. A step loads a 16-byte window for each half of the vector, and a shuffle hands
each lane its next tap if that is in the window. Any other lane gets +0 with weight -0, which changes no sum. So one
program format serves every table, type and channel count, and only the number of steps varies.
"""

import ctypes
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from xkern.core.dtypes import DType, int32, int64, uint8, uint32, unsigned
from xkern.core.view import address_of
from xkern.cpu.jit import Source, inline, routine, source, traced
from xkern.cpu.simd import lanes
from xkern.cpu.simd.memory import Pointer, pointer_at
from xkern.formulas.convert import convert
from xkern.formulas.value import Value, fma, minimum

WINDOW = 16
VECTOR = 2 * WINDOW
_ZERO_BYTE = 128
_TOGETHER = (6, 2)  # rows that share the loads of a step


class Program(NamedTuple):
    firsts: Pointer  # for each vector, and one more: its first step
    windows: Pointer  # for each step: two offsets in bytes from the start of the column's span
    selectors: Pointer
    weights: Pointer


class Column(NamedTuple):
    """A range of output pixels, and the range of source pixels that it reads."""

    first: int
    pixels: int
    span_first: int
    span: int
    first_vector: int


def record(kind: Any) -> Callable[..., Any]:
    """Reads entry `index` of a table of int64 records as the named tuple `kind`."""
    count = len(kind._fields)

    def read(table: Pointer, index: Value) -> Any:
        return kind(*((table + index * count)[i] for i in range(count)))

    return traced(read)


read_column = record(Column)


def slot_size(dtype: DType | None) -> int:
    """The bytes of the shuffled vector that each lane has. With no type, lanes are bytes that are only copied."""
    return 1 if dtype is None else max(dtype.itemsize, 4)


def _widen(slots: Value, dtype: DType, work: DType) -> Value:
    """The numbers whose bytes are at the low end of each slot."""
    if dtype.itemsize >= 4:
        return convert(lanes.reinterpret(slots, dtype), work)
    if dtype.kind == "u":
        return lanes.reinterpret(slots, int32).astype(work)
    return convert(lanes.reinterpret(slots, uint32).astype(unsigned(dtype.itemsize)).view(dtype), work)


def _resizer(dtype: DType | None, work: DType, together: int) -> Callable[..., Any]:
    width = VECTOR // slot_size(dtype)
    out_type = uint8 if dtype is None else work

    @traced
    def listed(pairs: Pointer, last: Value) -> tuple[list[Pointer], list[Pointer]]:
        """Rows beyond the last repeat it."""
        entries = [pairs + 2 * minimum(last, row) for row in range(together)]
        return [pointer_at(each[0], out_type) for each in entries], [pointer_at(each[1], uint8) for each in entries]

    @traced
    def begin(beside: Value) -> list[Value]:
        return [lanes.splat(beside.target.constant(-0.0, out_type), width)] * together

    @traced
    def advance(totals: list[Value], origins: list[Pointer], program: Program, step: Value) -> list[Value]:
        offsets = program.windows[2 * step], program.windows[2 * step + 1]
        selector = (program.selectors + step * VECTOR).load(VECTOR)
        windows = [lanes.concat([(origin + offset).load(WINDOW) for offset in offsets]) for origin in origins]
        pairs = zip(totals, [lanes.permute_bytes(window, selector) for window in windows], strict=True)
        if dtype is None:
            return [total | slots for total, slots in pairs]
        weights = (program.weights + step * width).load(width)
        return [fma(weights, _widen(slots, dtype, work), total) for total, slots in pairs]

    @traced
    def store(outs: list[Pointer], offset: Value, totals: list[Value]) -> None:
        for out, total in zip(outs, totals, strict=True):
            (out + offset).store(total)

    @inline
    def resize_rows(pairs: Pointer, rows: int, run: int, program: Program) -> None:
        outs, origins = listed(pairs, rows - 1)
        firsts, step, done = program.firsts, program.firsts[0], 0
        while done < run:
            firsts += 1
            totals, end = begin(run), firsts[0]
            while True:
                totals = advance(totals, origins, program, step)
                step += 1
                if step == end:
                    break
            store(outs, min(done, run - width), totals)  # the last vector overlaps the one before
            done += width

    return resize_rows


@routine
def shuffle(dtype: DType | None, work: DType) -> Source:
    """Makes `run` elements of each row. `pairs` lists each row's address and that of its source."""
    many, few = _TOGETHER
    resize_many, resize_few = _resizer(dtype, work, many), _resizer(dtype, work, few)

    def run_rows(pairs: Pointer, rows: int, run: int, program: Program) -> None:
        while rows > many - 2 * few:
            resize_many(pairs, rows, run, program)
            pairs, rows = pairs + 2 * many, rows - many
        while rows > 0:
            resize_few(pairs, rows, run, program)
            pairs, rows = pairs + 2 * few, rows - few

    return source(run_rows, pairs=int64, firsts=int64, windows=int64, selectors=uint8, weights=work)


class _Row(NamedTuple):
    """The table of W, and what its pixels hold."""

    starts: Pointer
    indices: Pointer
    tap_weights: Pointer
    channels: int
    itemsize: int
    slot: int
    last_window: int  # the offset of the last window that may be read


@inline
def _schedule_half(row: _Row, state: Pointer, origin: int, program: Program, half: int, writes: int) -> bool:
    """One step of half a vector. For each lane, `state` has its next tap, its end, its channel and its count."""
    count, window, pending = WINDOW // row.slot, -1, False
    for lane in range(count):
        tap, end, channel = state[4 * lane], state[4 * lane + 1], state[4 * lane + 2]
        if tap < end:
            offset = (row.indices[tap] * row.channels + channel) * row.itemsize
            window = offset if window < 0 else min(window, offset)
    window = min(origin if window < 0 else window, row.last_window)
    for lane in range(count):
        tap, end, channel = state[4 * lane], state[4 * lane + 1], state[4 * lane + 2]
        offset = (row.indices[tap] * row.channels + channel) * row.itemsize - window if tap < end else WINDOW
        taken = offset < WINDOW
        state[4 * lane] = tap + taken
        pending |= tap + taken < end
        if writes:
            for byte in range(row.slot):
                selector = offset + byte if taken and byte < row.itemsize else _ZERO_BYTE
                program.selectors[half * WINDOW + lane * row.slot + byte] = selector
            if row.slot > 1:
                idle = -0.0 if state[4 * lane + 3] else 0.0  # a chain of no taps ends as +0
                program.weights[half * count + lane] = row.tap_weights[tap] if taken else idle
    if writes:
        program.windows[half] = window - origin
    return pending


@routine
def _scheduler(work: DType) -> Source:
    def schedule(row: _Row, columns: Pointer, count: int, state: Pointer, program: Program, writes: int) -> None:
        width, step, vector = VECTOR // row.slot, 0, 0
        for index in range(count):
            column = read_column(columns, index)
            run, origin = column.pixels * row.channels, column.span_first * row.channels * row.itemsize
            for done in range(0, run, width):
                pixel, channel = divmod(column.first * row.channels + min(done, run - width), row.channels)
                for lane in range(width):
                    tap, end, at = row.starts[pixel], row.starts[pixel + 1], state + 4 * lane
                    at[0], at[1], at[2], at[3] = tap, end, channel, end - tap
                    pixel, channel = (pixel, channel + 1) if channel + 1 < row.channels else (pixel + 1, 0)
                pending = True
                while pending:
                    pending = False
                    for half in range(2):
                        lanes_state = state + half * 2 * width
                        pending |= _schedule_half(row, lanes_state, origin, program, 2 * step + half, writes)
                    step += 1
                vector += 1
                program.firsts[vector] = step

    tables = dict.fromkeys(("starts", "indices", "columns", "state", "firsts", "windows"), int64)
    return source(schedule, tap_weights=work, weights=work, selectors=uint8, **tables)


def _aligned(count: int, dtype: DType) -> np.ndarray:
    memory = np.empty(count * dtype.itemsize + VECTOR, uint8)
    return memory[-address_of(memory) % VECTOR :][: count * dtype.itemsize].view(dtype)


def build_program(
    table: tuple[np.ndarray, np.ndarray, np.ndarray],
    columns: np.ndarray,
    channels: int,
    dtype: DType | None,
    last_window: int,
) -> tuple[np.ndarray, ...]:
    """The `Program` for the (starts, indices, weights) of W. Each column must fill at least one vector."""
    work, slot = table[2].dtype, slot_size(dtype)
    width, last = VECTOR // slot, Column(*columns[-1].tolist())
    firsts = np.zeros(last.first_vector + -(-last.pixels * channels // width) + 1, int64)
    state = np.empty(4 * width, int64)
    row = (*map(address_of, table), channels, 1 if dtype is None else dtype.itemsize, slot, last_window)
    fixed = (*row, address_of(columns), len(columns), address_of(state), address_of(firsts))
    schedule = ctypes.CFUNCTYPE(None, *[ctypes.c_int64] * (len(fixed) + 4))(_scheduler(work).address)
    schedule(*fixed, 0, 0, 0, 0)  # only counts the steps
    steps = int(firsts[-1])
    weights = _aligned(0 if dtype is None else steps * width, work)
    filled = np.empty(2 * steps, int64), _aligned(steps * VECTOR, uint8), weights
    schedule(*fixed, *map(address_of, filled), 1)
    return firsts, *filled
