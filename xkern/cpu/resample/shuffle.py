"""Resizes rows of few channels along W with byte shuffles, several rows at a time.

A vector of outputs is made in steps. A step loads a 16-byte window for each half of the vector. Then, once or twice, a
shuffle hands each lane its next tap if that is in the window. Any other lane gets +0 with weight -0, which changes no
sum. So one kind of program serves every table, type and channel count, and only the number of steps varies.
"""

import ctypes
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from xkern.core.dtypes import DType, arithmetic, bfloat16, float16, int8, int16, int32, int64, is_float, uint8, uint16
from xkern.core.view import address_of
from xkern.cpu.jit import Signature, Source, inline, source, traced
from xkern.cpu.jit.helpers import ceil_div, reader
from xkern.cpu.simd import lanes
from xkern.cpu.simd.memory import Pointer, pointer_at
from xkern.formulas.convert import convert
from xkern.formulas.value import Value, fma, minimum, narrow

WINDOW = 16
VECTOR = 2 * WINDOW
_ZERO_BYTE = 128
_NOWHERE = 2**62
_MOST_UNROLLED_STEPS = 2


class Program(NamedTuple):
    firsts: Pointer  # for each vector, and one more: its first step
    windows: Pointer  # for each step: two offsets in bytes from the start of the column's span
    selectors: Pointer  # a vector for each shuffle
    weights: Pointer


class Column(NamedTuple):
    """A range of output pixels, and the range of source pixels that it reads."""

    first: int
    pixels: int
    span_first: int
    span: int
    first_vector: int


read_column = reader(Column)


@Signature
def shuffle_rows(pairs: Pointer, rows: int, run: int, program: Program) -> None:
    """Runs a program on several rows."""


def slot_size(dtype: DType | None) -> int:
    """The bytes of the shuffled vector that each lane has. With no type, lanes are bytes that are only copied."""
    return 1 if dtype is None else max(dtype.itemsize, 4)


def _padding(dtype: DType | None) -> int:
    """The zero bytes that come before an element in its slot. They make a bfloat16 a float32, and put a sign on top."""
    return slot_size(dtype) - dtype.itemsize if dtype is not None and dtype in (bfloat16, int8, int16) else 0


def _widen(slots: Value, dtype: DType, work: DType) -> Value:
    if dtype == float16:
        return convert(narrow(lanes.reinterpret(slots, int32), uint16).view(float16), work)
    if is_float(dtype):
        return lanes.reinterpret(slots, arithmetic(dtype)).astype(work)
    return (lanes.reinterpret(slots, int32) >> 8 * _padding(dtype)).astype(work)


def _resizer(dtype: DType | None, work: DType, depth: int, steps: int, together: int) -> Callable[..., Any]:
    """`steps` is the number that every vector takes, or 0 if the program says."""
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
        results = []
        for total, origin in zip(totals, origins, strict=True):
            window = lanes.concat([(origin + offset).load(WINDOW) for offset in offsets])
            for number in (step * depth + i for i in range(depth)):
                slots = lanes.permute_bytes(window, (program.selectors + number * VECTOR).load(VECTOR))
                if dtype is None:
                    total |= slots
                else:
                    total = fma((program.weights + number * width).load(width), _widen(slots, dtype, work), total)
            results.append(total)
        return results

    @traced
    def store(outs: list[Pointer], offset: Value, totals: list[Value]) -> None:
        for out, total in zip(outs, totals, strict=True):
            (out + offset).store(total)

    @inline
    def resize_rows(pairs: Pointer, rows: int, run: int, program: Program) -> None:
        outs, origins = listed(pairs, rows - 1)
        firsts, step, done, last = program.firsts, program.firsts[0], 0, max(run - width, 0)
        while done < run:
            firsts += 1
            totals, end = begin(run), firsts[0]
            while True:
                totals = advance(totals, origins, program, step)
                step += 1
                if step == end:
                    break
            store(outs, min(done, last), totals)  # the last vector overlaps the one before
            done += width

    @traced
    def make_vector(outs: list[Pointer], offset: Value, origins: list[Pointer], program: Program, first: Value) -> None:
        totals = begin(first)
        for step in range(steps):
            totals = advance(totals, origins, program, first + step)
        store(outs, offset, totals)

    @inline
    def resize_rows_evenly(pairs: Pointer, rows: int, run: int, program: Program) -> None:
        outs, origins = listed(pairs, rows - 1)
        step, done, last = program.firsts[0], 0, max(run - width, 0)
        while done < run:
            make_vector(outs, min(done, last), origins, program, step)
            step, done = step + steps, done + width

    return resize_rows_evenly if steps else resize_rows


@shuffle_rows.routine
def shuffle(dtype: DType | None, work: DType, depth: int, steps: int, from_scratch: bool) -> Source:
    """Makes `run` elements of each row, and at least a vector. `pairs` has the addresses of the rows and sources."""
    # The rows that share the loads of a step. Uneven programs skip through memory, and gain from more streams.
    many, few = (4, 1) if steps or from_scratch else (8, 2)
    resize_many, resize_few = _resizer(dtype, work, depth, steps, many), _resizer(dtype, work, depth, steps, few)

    def run_rows(pairs: Pointer, rows: int, run: int, program: Program) -> None:
        while rows >= many - few:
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
    padding: int
    depth: int  # shuffles for each window
    last_window: int  # the offset of the last window that may be read


@inline
def _next_offset(row: _Row, lane: Pointer) -> int:
    """Where a lane's next tap is. A lane's state is that tap, its end, its channel and its number of taps."""
    return (row.indices[lane[0]] * row.channels + lane[2]) * row.itemsize if lane[0] < lane[1] else _NOWHERE


@inline
def _schedule_half(row: _Row, state: Pointer, origin: int, program: Program, step: int, half: int, writes: int) -> bool:
    """One step of half a vector, whose window starts at the earliest tap still wanted. Says whether taps remain."""
    count, window, pending = WINDOW // row.slot, _NOWHERE, False
    for i in range(count):
        window = min(window, _next_offset(row, state + 4 * i))
    window = min(origin if window == _NOWHERE else window, row.last_window)
    if writes:
        program.windows[2 * step + half] = window - origin
    for i in range(count):
        lane = state + 4 * i
        for number in range(step * row.depth, (step + 1) * row.depth):
            offset, at = _next_offset(row, lane) - window, (2 * number + half) * count + i
            taken = 0 <= offset < WINDOW
            if writes:
                for byte in range(row.slot):
                    part = byte - row.padding
                    selector = offset + part if taken and 0 <= part < row.itemsize else _ZERO_BYTE
                    program.selectors[at * row.slot + byte] = selector
                if row.slot > 1:
                    idle = -0.0 if lane[3] else 0.0  # a chain of no taps ends as +0
                    program.weights[at] = row.tap_weights[lane[0]] if taken else idle
            lane[0] += taken
        pending |= lane[0] < lane[1]
    return pending


@Signature
def _write_program(row: _Row, columns: Pointer, count: int, state: Pointer, program: Program, writes: int) -> None:
    """Or only counts its steps."""


@_write_program.routine
def _scheduler(work: DType) -> Source:
    def schedule(row: _Row, columns: Pointer, count: int, state: Pointer, program: Program, writes: int) -> None:
        width, step, vector = VECTOR // row.slot, 0, 0
        for index in range(count):
            column = read_column(columns, index)
            run, origin = column.pixels * row.channels, column.span_first * row.channels * row.itemsize
            for done in range(0, run, width):
                pixel, channel = divmod(column.first * row.channels + min(done, max(run - width, 0)), row.channels)
                for lane in range(width):
                    at = state + 4 * lane
                    tap, end = (row.starts[pixel], row.starts[pixel + 1]) if lane < run else (0, 0)
                    at[0], at[1], at[2], at[3] = tap, end, channel, end - tap
                    pixel, channel = (pixel, channel + 1) if channel + 1 < row.channels else (pixel + 1, 0)
                pending = True
                while pending:
                    pending = False
                    for half in range(2):
                        lanes_state = state + half * 2 * width
                        pending |= _schedule_half(row, lanes_state, origin, program, step, half, writes)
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
) -> tuple[tuple[int, int], tuple[np.ndarray, ...]]:
    """For the (starts, indices, weights) of W: the `depth` and `steps` of the routine, and its `Program`."""
    work, slot = table[2].dtype, slot_size(dtype)
    width, last = VECTOR // slot, Column(*columns[-1].tolist())
    firsts = np.zeros(last.first_vector + ceil_div(last.pixels * channels, width) + 1, int64)
    state = np.empty(4 * width, int64)

    def schedule(depth: int, *filled: np.ndarray) -> int:
        """Returns the number of steps. With nothing to fill, it only counts them."""
        row = (*table, channels, 1 if dtype is None else dtype.itemsize, slot, _padding(dtype), depth, last_window)
        arguments: tuple[Any, ...] = (*row, columns, len(columns), state, firsts, *(filled or (0, 0, 0)), len(filled))
        function = ctypes.CFUNCTYPE(None, *[ctypes.c_int64] * len(arguments))(_scheduler(work).address)
        function(*(each if isinstance(each, int) else address_of(each) for each in arguments))
        return int(firsts[-1])

    # A step of two shuffles costs about 1.5 steps of one, and there is at least one shuffle for each tap of a lane.
    depth = 1 if dtype is None else 2
    steps = schedule(depth)
    if depth == 2 and 3 * steps * width > 2 * len(table[1]) * channels and 2 * (shallow := schedule(1)) < 3 * steps:
        depth, steps = 1, shallow
    weights = _aligned(0 if dtype is None else steps * depth * width, work)
    filled = np.empty(2 * steps, int64), _aligned(steps * depth * VECTOR, uint8), weights
    schedule(depth, *filled)
    each = int(firsts[1])
    is_even = each <= _MOST_UNROLLED_STEPS and (firsts[1:] - firsts[:-1] == each).all()
    return (depth, each if is_even else 0), (firsts, *filled)
