"""Resizes rows of few channels along W by permuting windows of them, several rows at a time.

A vector of outputs is made in steps. A step loads a window for each group of lanes. Then, twice, a permute hands each
lane its next tap if that is in the window. Any other lane gets +0 with weight -0, which changes no sum. So one kind of
program serves every table, type and channel count, and only the number of steps varies.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

from xkern.core.dtypes import (
    DType,
    arithmetic,
    bfloat16,
    float16,
    int8,
    int16,
    int32,
    int64,
    is_float,
    uint8,
    uint16,
    uint32,
    unsigned,
)
from xkern.cpu import machine
from xkern.cpu.jit import Signature, Source, inline, source, traced
from xkern.cpu.jit.helpers import address, bytes_at
from xkern.cpu.resample.tables import Table
from xkern.cpu.resample.tile import Block, Program, fetch_ahead, fetch_row
from xkern.cpu.simd import lanes
from xkern.cpu.simd.memory import Pointer, pointer_at
from xkern.cpu.simd.windows import LONGEST_WINDOW, Windows, look_up, select, windows_for
from xkern.formulas.convert import convert
from xkern.formulas.value import Value, fma, minimum, narrow, quotient, rarely, where

FARTHEST = 2**30  # no offset in a span is as large


@Signature
def resize_rows(out: Block, origins: Pointer, rows: int, w: Table, program: Program, channels: int) -> None:
    """Resizes the rows whose spans start at the addresses `origins`. It writes whole vectors and sets of rows."""


class Form(NamedTuple):
    """How elements of a type are resized. Without a working type they are only copied."""

    dtype: DType
    work: DType | None

    @property
    def windows(self) -> Windows:
        return windows_for(self.dtype.itemsize)

    @property
    def held(self) -> DType:
        return self.work or self.dtype

    @property
    def width(self) -> int:
        return self.windows.vector // self.held.itemsize

    @property
    def depth(self) -> int:
        """The permutes of a step."""
        return 1 if self.work is None else 2

    @property
    def step_bytes(self) -> int:
        """A vector of selectors for each permute, and then one of weights."""
        return self.windows.vector * (1 if self.work is None else 2 * self.depth)

    @property
    def padding(self) -> int:
        """The zero bytes below an element in its lane. They make a bfloat16 a float32, and put a sign on top."""
        return 4 - self.dtype.itemsize if self.dtype in (bfloat16, int8, int16) else 0

    def selectors(self, offsets: Value, is_taken: Value) -> Value:
        """For the elements at these offsets in their windows."""
        unit, slot = self.windows.unit, unsigned(self.held.itemsize)
        zero, parts, step, first, nothing = 1 << 8 * unit - 1, self.dtype.itemsize // unit, 0, 0, 0
        for place in range(0, slot.itemsize, unit):
            part = (place - self.padding) // unit
            step += (parts if 0 <= part < parts else 0) << 8 * place
            first += (part if 0 <= part < parts else zero) << 8 * place
            nothing += zero << 8 * place
        return lanes.reinterpret(where(is_taken, offsets.astype(slot) * step + first, nothing), uint8)

    def widened(self, slots: Value) -> Value:
        dtype, work = self.dtype, self.held
        if dtype == work:
            return lanes.reinterpret(slots, work)
        words = lanes.reinterpret(slots, unsigned(work.itemsize)).astype(uint32).view(int32)
        if dtype == float16:
            return convert(narrow(words, uint16).view(float16), work)
        return (words.view(arithmetic(dtype)) if is_float(dtype) else words >> 8 * self.padding).astype(work)


def read_origins(origins: Pointer, count: int) -> list[Pointer]:
    return [pointer_at(origins[row], uint8) for row in range(count)]


def begin_rows(
    at: Pointer, pitch: Value, offset: Value, carry: Value, is_empty: Value, dtype: DType, width: int, together: int
) -> list[Value]:
    """What chains start from: -0, which changes no sum, or the sums of their earlier parts."""
    if not is_float(dtype):
        return [lanes.splat(pitch.target.constant(0, dtype), width)] * together
    zero = lanes.splat(where(is_empty, 0, pitch.target.constant(-0.0, dtype)), width)

    def earlier() -> Value:
        return lanes.concat([((at + (carry + pitch * i)).view(dtype) + offset).load(width) for i in range(together)])

    return lanes.split(rarely(carry != 0, earlier, lanes.concat([zero] * together)), width)


@traced
def store_rows(at: Pointer, pitch: Value, offset: Value, totals: list[Value]) -> None:
    for row, total in enumerate(totals):
        ((at + pitch * row).view(total.dtype) + offset).store(total)


def _programmer(form: Form) -> Callable[..., Any]:
    """The code that writes a program. Each lane has a pixel, a channel, and the next and the end of its taps."""
    windows, width, depth, step_bytes = form.windows, form.width, form.depth, form.step_bytes
    group, groups, itemsize = width // windows.groups, windows.groups, form.dtype.itemsize

    def low_halves(words: Pointer, indices: Value) -> Value:
        return look_up(words.view(int32), 2 * indices)

    @traced
    def place(done: Value, channels: Value) -> list[Value]:
        elements = done.astype(int32) + lanes.vector(done, range(width), int32)
        pixel = quotient(elements, channels.astype(int32))
        return [pixel, elements - pixel * channels.astype(int32)]

    @traced
    def move_on(pixel: Value, channel: Value, channels: Value) -> list[Value]:
        count = channels.astype(int32)
        pixels = quotient(width, count)
        channel = channel + (width - pixels * count)
        return [pixel + pixels + (channel >= count).astype(int32), where(channel >= count, channel - count, channel)]

    @traced
    def find_taps(w: Any, pixel: Value) -> list[Value]:
        """And whether there are none: such a chain ends as +0."""
        bounds = [minimum(pixel + i, w.count.astype(int32)) for i in range(2)]
        tap, end = bounds if form.work is None else [low_halves(w.starts, each) for each in bounds]
        return [tap, end, tap == end]

    @traced
    def write_step(program: Any, step: Value, w: Any, channels: Value, channel: Value, state: list[Value]) -> Any:
        """Each window starts at the earliest tap that its lanes still want. Also says whether taps remain."""
        (tap, end, is_empty), low, count = state, w.low.astype(int32), channels.astype(int32)
        taps = [minimum(tap + i, end) for i in range(depth)]
        wanted = [where(k < end, (low_halves(w.positions, k) - low) * count + channel, FARTHEST) for k in taps]
        start = lanes.folded(minimum, wanted[0], group)
        start = minimum(where(start == FARTHEST, 0, start), quotient(program.last_window, itemsize).astype(int32))
        for i in range(groups):
            program.windows[step * groups + i] = lanes.lane(start, i * group).astype(int64) * itemsize
        at, is_taken = program.steps + step * step_bytes, tap < end
        for i, (k, offset) in enumerate(zip(taps, wanted, strict=True)):
            is_taken &= (k < end) & ((offset - start).view(uint32) < windows.size // itemsize)
            (at + i * windows.vector).store(form.selectors(offset - start, is_taken))
            if form.work is not None:
                idle = where(is_empty, 0, k.target.constant(-0.0, form.work))
                weights = where(is_taken, look_up(w.weights.view(form.work), k), idle)
                (at + (depth + i) * windows.vector).view(form.work).store(weights)
            tap += is_taken.astype(int32)
        return [tap, end, is_empty], lanes.any_lane(tap < end)

    @inline
    def write_program(program: Program, w: Table, channels: int, first: int) -> int:
        """For the elements from `first` on, as far as there is room. Returns their end."""
        pixel, channel = place(first, channels)
        step, vector, done = 0, 0, first
        while done < w.count * channels and step <= program.capacity:
            state, is_pending = find_taps(w, pixel), True
            while is_pending:
                state, is_pending = write_step(program, step, w, channels, channel, state)
                step += 1
            program.ends[vector] = step
            pixel, channel = move_on(pixel, channel, channels)
            vector, done = vector + 1, done + width
        program.is_even = step == vector
        return done

    return write_program


def step_runner(form: Form) -> Callable[..., Any]:
    windows, depth = form.windows, form.depth

    def advance(
        totals: list[Value], origins: list[Pointer], offsets: Pointer, steps: Pointer, step: Value, ahead: Value
    ) -> Any:
        starts, at = [offsets[step * windows.groups + i] for i in range(windows.groups)], steps + step * form.step_bytes
        selectors = [(at + i * windows.vector).load(windows.vector) for i in range(depth)]
        results = []
        for total, origin in zip(totals, origins, strict=True):
            if not machine.FOLLOWS_ROWS or form.dtype.itemsize >= 4:  # such rows outrun even Zen's prefetchers
                fetch_ahead(origin + starts[0], windows.size, ahead)
            window = lanes.concat([(origin + start).load(windows.size) for start in starts])
            for i in range(depth):
                terms = form.widened(select(windows, window, selectors[i]))
                if form.work is None:
                    total |= terms
                else:
                    total = fma((at + (depth + i) * windows.vector).view(form.work).load(form.width), terms, total)
            results.append(total)
        return results

    return traced(advance)


@inline
def _pad_last_rows(program: Program, origins: Pointer, rows: int) -> None:
    """The window of a short row takes in whatever follows it. Where the array ends too soon, a copy stands in."""
    for i in range(rows):
        row, copy = bytes_at(origins[i] + program.last_window), program.padded + i * LONGEST_WINDOW
        if address(row) + LONGEST_WINDOW > program.source_end:
            for byte in range(program.short_row):
                copy[byte] = row[byte]
            origins[i] = address(copy) - program.last_window


@resize_rows.routine
def shuffle(form: Form, together: int) -> Source:
    """`together` rows share the loads of a step. Copies count their channels in bytes."""
    width, channel_units = form.width, form.dtype.itemsize if form.work is None else 1
    write_program, advance, itemsize = _programmer(form), step_runner(form), form.dtype.itemsize
    begin, origins_at = (
        traced(begin_rows, dtype=form.held, width=width, together=together),
        traced(read_origins, count=together),
    )

    def run_rows(out: Block, origins: Pointer, rows: int, w: Table, program: Program, units: int) -> None:
        channels, pitch, carry, first = units // channel_units, out.row, out.carry, 0
        ends, offsets, steps, own = program.ends, program.windows, program.steps, program.origins
        while first < w.count * channels:
            end = w.count * channels if program.is_whole else write_program(program, w, channels, first)
            program.is_whole = first == 0 and end >= w.count * channels
            for row in range(0, rows, together):
                for i in range(together):
                    own[i] = origins[row + i]
                    if program.lead:
                        fetch_row(own[i] + program.lead, w.span * channels * itemsize)
                if program.short_row:
                    _pad_last_rows(program, own, together)
                at, taps, step, last = out.at + row * pitch, origins_at(own), 0, ends
                ahead = origins[min(row + together, rows - 1)] - origins[row]
                is_even = program.is_even and not carry
                for done in range(first, end if is_even else 0, width):
                    store_rows(
                        at, pitch, done, advance(begin(at, pitch, done, 0, False), taps, offsets, steps, step, ahead)
                    )
                    step += 1
                for done in range(first, 0 if is_even else end, width):
                    totals, stop = begin(at, pitch, done, carry, False), last[0]
                    while True:
                        totals = advance(totals, taps, offsets, steps, step, ahead)
                        step += 1
                        if step == stop:
                            break
                    store_rows(at, pitch, done, totals)
                    last += 1
            first = end

    return source(run_rows, origins=int64)
