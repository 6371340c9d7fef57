"""The vector loops of lrn. Each sums a window along one axis of a line, and does one step with the sums."""

from typing import Any, NamedTuple

import numpy as np

from xkern.core import dtypes
from xkern.core.dtypes import DType, int32, int64
from xkern.cpu.jit import Routine, Source, routine, source, traced
from xkern.cpu.simd import lanes
from xkern.cpu.simd.memory import Pointer
from xkern.formulas import lrn as formulas
from xkern.formulas.convert import convert
from xkern.formulas.value import Value, rarely, where
from xkern.ops.lrn_plan import Step

ADD = len(Step)  # the step between two axes, which only stores the sums
PIECES = 4  # registers that a loop works on at once, so that their chains of dependent operations overlap


class Buffer(NamedTuple):
    """Where the lines of a stage lie in scratch memory, in elements."""

    start: int = 0
    slide: int = 0  # from row to row
    pitch: int = 0  # between the slots of a ring, which starts at its stage's first element and not at the task's
    near: int = 0  # from the first piece of a vector to the second
    far: int = 0  # and to the third
    advance: int = 0  # from vector to vector

    @staticmethod
    def packed(piece: int, start: int = 0, slide: int = 0) -> "Buffer":
        return Buffer(start, slide, 0, piece, 2 * piece, PIECES * piece)


class Stage(NamedTuple):
    routine: int
    above: int  # how far it works beyond its task: two numbers of rows, and two of elements
    below: int
    left: int
    right: int
    own: int  # where the gradient keeps u, in `own_rows` lines that are used in turn
    own_pitch: int
    own_rows: int
    stride: int  # the window
    before: int
    after: int
    period: int  # elements from one start of its axis to the next, or 0 if the terms beyond its ends are stored zeros
    short_period: int  # the same without the middle, where nothing is masked, so that it fits 32 bits
    live: int  # lanes of the last row's blocks that are not padding, or 0 for all
    block: int


SOURCE, TARGET, PHASES = (len(Stage._fields) + i * len(Buffer._fields) for i in range(3))
RECORD_WORDS = PHASES + 16


def record(stage: Stage, origin: Buffer, target: Buffer, width: int) -> tuple[int, ...]:
    """A stage as kernels read it. It ends with each lane's distance from the first, within the period."""
    phases = (np.arange(32) % min(stage.period or width, width)).astype(int32)
    return (*stage, *origin, *target, *phases.view(int64))


@traced
def read_record(at: Pointer) -> tuple[Stage, Buffer, Buffer]:
    words = [at[i] for i in range(PHASES)]
    return Stage(*words[:SOURCE]), Buffer(*words[SOURCE:TARGET]), Buffer(*words[TARGET:])


def _pieces(at: Pointer, buffer: Buffer) -> list[Pointer]:
    return [at, at + buffer.near, at + buffer.far, at + (buffer.near + buffer.far)]


def routine_for(step: int, dtype: DType, three_quarters: bool, piece: int) -> Routine:
    has_power = step in (Step.NORMALISE, Step.GRADIENT_TERMS)
    return _sweep(int(step), dtypes.arithmetic(dtype) if step == ADD else dtype, three_quarters and has_power, piece)


@routine
def _sweep(step: int, dtype: DType, three_quarters: bool, piece: int) -> Source:
    real, width = dtypes.arithmetic(dtype), PIECES * piece
    squares, is_last = step == Step.SQUARE, step in (Step.NORMALISE, Step.GRADIENT)

    @traced
    def zeros(beside: Pointer) -> Value:
        return lanes.splat(beside.target.constant(0, real), width)

    @traced
    def add(total: Value, at: Pointer, buffer: Buffer, inside: Value | None) -> Value:
        terms = lanes.concat([each.load(piece) for each in _pieces(at, buffer)])
        return total + (terms if inside is None else where(inside, terms, 0))

    @traced
    def phases(at: Pointer, phase: Value, period: Value) -> Value:
        unwrapped = ((at + PHASES).view(int32).load(width) + phase.astype(int32)).view(dtypes.uint32)
        wrapped = unwrapped - period.astype(dtypes.uint32)
        return where(wrapped < unwrapped, wrapped, unwrapped).view(int32)

    @traced
    def above(places: Value, bound: Value) -> Value:
        return places > bound.astype(int32)

    @traced
    def below(places: Value, bound: Value) -> Value:
        return places < bound.astype(int32)

    @traced
    def finish(
        total: Value, x: Pointer, g: Pointer, own: Pointer, table: Pointer, count: Value, live: Value, block: Value
    ) -> Value:
        if step == ADD:
            return total
        numbers = formulas.Numbers(*[table[i] for i in range(len(formulas.Numbers._fields))])
        here = convert(x.load(width, count), real)
        if step == Step.NORMALISE:
            return convert(formulas.normalised(here, total, numbers, three_quarters), dtype)
        if step == Step.GRADIENT:
            return convert(formulas.gradient(here, own.load(width), total, numbers), dtype)
        if step == Step.SQUARE:
            terms = here * here
        else:
            upstream = convert(g.load(width, count), real)
            kept, terms = formulas.gradient_terms(here, upstream, total, numbers, three_quarters)
            own.store(kept)
        lane = lanes.vector(live, range(width), int32) & (block.astype(int32) - 1)
        return rarely(live != 0, lambda: where(lane < live.astype(int32), terms, 0), terms)

    @traced
    def store(result: Value, target: Pointer, buffer: Buffer, count: Value) -> None:
        if is_last:
            target.store(result, count)
        else:
            for at, part in zip(_pieces(target, buffer), lanes.split(result, piece), strict=True):
                at.store(part)

    @traced
    def prefetch(x: Pointer, g: Pointer, target: Pointer, ahead: Any) -> None:
        """The stage that computes the power has time to spare for what the others will need next."""
        for offset in range(0, width, 64 // dtype.itemsize):
            if step in (Step.NORMALISE, Step.GRADIENT_TERMS):
                (x + ahead[0] + offset).prefetch()
                (g + ahead[1] + offset).prefetch()
            if is_last:
                (target + ahead[1] + offset).prefetch(for_writing=True)

    def sweep(
        at: Pointer,
        table: Pointer,
        count: int,
        terms: Pointer,
        x: Pointer,
        g: Pointer,
        own: Pointer,
        target: Pointer,
        phase: int,
        live: int,
        ahead: tuple[int, int],
    ) -> None:
        stage, origin, destination = read_record(at)
        stride, period, short = stage.stride, stage.period, stage.short_period
        head = stage.before * stride
        # Vectors that start at a phase from `first_clear` to `last_clear` have all their terms.
        first_clear, last_clear = (head, period - stage.after * stride - width) if period else (0, 0)
        turn = width % period if period else 0
        while count > 0:
            total = zeros(terms)
            if not squares:
                tap = terms - head
                if first_clear <= phase <= last_clear:
                    for _ in range(stage.before + stage.after + 1):
                        total, tap = add(total, tap, origin, None), tap + stride
                else:
                    places = phases(at, phase if phase < head else phase - (period - short), short)
                    bound = head - 1
                    for _ in range(stage.before):
                        total, tap, bound = add(total, tap, origin, above(places, bound)), tap + stride, bound - stride
                    total, bound = add(total, tap, origin, None), short
                    for _ in range(stage.after):
                        tap, bound = tap + stride, bound - stride
                        total = add(total, tap, origin, below(places, bound))
                phase += turn
                phase -= period if phase >= period else 0
            prefetch(x, g, target, ahead)
            store(finish(total, x, g, own, table, count, live, stage.block), target, destination, count)
            terms, target = terms + origin.advance, target + destination.advance
            x, g, own, count = x + width, g + width, own + width, count - width

    stored = dtype if is_last else real
    return source(sweep, at=int64, table=real, terms=real, x=dtype, g=dtype, own=real, target=stored)
