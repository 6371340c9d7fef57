"""Programs that resize rows of few channels along W, by permuting windows of them.

A vector of outputs is made in steps. A step loads a window for each group of lanes. Then, twice, a permute hands each
lane its next tap if that is in the window. Any other lane gets +0 with weight -0, which changes no sum. So one kind of
program serves every table, type and channel count, and only the number of steps varies.
"""

from typing import Any, NamedTuple

from xkern.core.dtypes import (
    DType,
    bfloat16,
    float16,
    float32,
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
from xkern.cpu.jit import Signature, Source, inline, source, traced
from xkern.cpu.resample.tables import Table
from xkern.cpu.resample.tile import ResizeJob, ShuffleProgram, Tile
from xkern.cpu.simd import lanes
from xkern.cpu.simd.memory import Pointer
from xkern.cpu.simd.windows import Windows, look_up, select, windows_for
from xkern.formulas.convert import convert
from xkern.formulas.value import Value, fma, minimum, narrow, quotient, where

FARTHEST = 2**30  # no offset in a span is as large


@Signature
def write_program(program: ShuffleProgram, w: Table, channels: int, first: int) -> None:
    """Writes the steps for the elements from `first` on, as far as there is room."""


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
        """Returns the permutes of a step."""
        return 1 if self.work is None else 2

    @property
    def step_bytes(self) -> int:
        """Counts a vector of selectors for each permute, and then one of weights."""
        return self.windows.vector * (1 if self.work is None else 2 * self.depth)

    @property
    def padding(self) -> int:
        """Returns the zero bytes below an element in its lane.

        They make a bfloat16 a float32, and put a sign on top.
        """
        return 4 - self.dtype.itemsize if self.dtype in (bfloat16, int8, int16) else 0

    def selectors(self, offsets: Value, is_taken: Value) -> Value:
        """Returns the selectors for the elements at these offsets in their windows."""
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
        if dtype.itemsize == work.itemsize:
            return convert(lanes.reinterpret(slots, dtype), work)
        words = lanes.reinterpret(slots, unsigned(work.itemsize)).astype(uint32)
        if dtype == float16:
            return convert(narrow(words.view(int32), uint16).view(float16), work)
        if is_float(dtype) or dtype == uint32:
            return words.view(float32 if is_float(dtype) else uint32).astype(work)
        return (words.view(int32) >> 8 * self.padding).astype(work)


@write_program.routine
def programmer(form: Form) -> Source:
    """Each lane has a pixel, a channel, and the next and the end of its taps."""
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
        """Finds each lane's taps, and whether there are none: such a chain ends as +0."""
        bounds = [minimum(pixel + i, w.count.astype(int32)) for i in range(2)]
        tap, end = bounds if form.work is None else [low_halves(w.starts, each) for each in bounds]
        return [tap, end, tap == end]

    @traced
    def write_step(program: Any, step: Value, w: Any, channels: Value, channel: Value, state: list[Value]) -> Any:
        """Starts each window at the earliest tap that its lanes still want. Returns whether taps remain."""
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

    def write(program: ShuffleProgram, w: Table, channels: int, first: int) -> None:
        pixel, channel = place(first, channels)
        step, vector, done, least, most = 0, 0, first, FARTHEST, 0
        while done < w.count * channels and step <= program.capacity:
            state, is_pending, begin = find_taps(w, pixel), True, step
            while is_pending:
                state, is_pending = write_step(program, step, w, channels, channel, state)
                step += 1
            program.ends[vector], least, most = step, min(least, step - begin), max(most, step - begin)
            pixel, channel = move_on(pixel, channel, channels)
            vector, done = vector + 1, done + width
        program.end, program.each = done, most if least == most else 0
        program.is_whole = first == 0 and done >= w.count * channels

    return source(write)


@inline
def bound_windows(job: ResizeJob, tile: Tile) -> None:
    """Keeps them within the source's rows."""
    program, pixel = tile.program, job.source.pixel
    row_bytes = job.w.held * pixel
    program.last_window = min(max(row_bytes - job.window, 0) - tile.w.low * pixel, FARTHEST)
    program.short_row = row_bytes if row_bytes < job.window else 0


class Step(NamedTuple):
    starts: list[Value]  # of each group's window, in bytes
    selectors: list[Value]
    weights: list[Value]


def read_step(form: Form, offsets: Pointer, steps: Pointer, step: Value) -> Step:
    (vector, groups, _, _), at, depth = form.windows, steps + step * form.step_bytes, form.depth
    return Step(
        [offsets[step * groups + i] for i in range(groups)],
        [(at + i * vector).load(vector) for i in range(depth)],
        [
            (at + (depth + i) * vector).view(form.held).load(form.width)
            for i in range(0 if form.work is None else depth)
        ],
    )


def take_step(form: Form, step: Step, origin: Pointer, total: Value) -> Value:
    window = lanes.concat([(origin + start).load(form.windows.size) for start in step.starts])
    for i, selectors in enumerate(step.selectors):
        terms = form.widened(select(form.windows, window, selectors))
        total = fma(step.weights[i], terms, total) if step.weights else total | terms
    return total
