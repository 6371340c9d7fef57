"""The vector loops of lrn that sum a window, which may be the element alone, and do one step with each sum.

Their temporaries are whole vectors long.
"""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

from xkern.core import dtypes
from xkern.core.dtypes import DType, int32, int64
from xkern.cpu import machine
from xkern.cpu.jit import Routine, Signature, Source, inline, source, traced
from xkern.cpu.lrn.sums import Window
from xkern.cpu.simd import lanes
from xkern.cpu.simd.memory import Pointer
from xkern.formulas import lrn as formulas
from xkern.formulas.convert import convert
from xkern.formulas.lrn import Numbers
from xkern.formulas.value import Value, maximum, rarely, where
from xkern.plans.lrn_operations import Step

_REGISTERS = 4  # that a loop works on at once, so that their chains of dependent operations overlap


class Upcoming(NamedTuple):
    """The lines to prefetch."""

    x: Pointer
    g: Pointer
    out: Pointer


@Signature
def run_step(
    count: int,
    addresses: Pointer,
    x: Pointer,
    g: Pointer,
    own: Pointer,
    target: Pointer,
    numbers: Pointer,
    padding: tuple[int, int],
    upcoming: Upcoming,
) -> None:
    """Sums the lines at these addresses, and does a step with each sum."""


def step_routine(step: Step, dtype: DType, three_quarters: bool, window: Window) -> Routine:
    return _step(step, dtype, three_quarters and step.has_power, window)


@traced
def read_numbers(table: Pointer) -> Numbers:
    return Numbers(*[table[i] for i in range(len(Numbers._fields))])


def decayer(real: DType, three_quarters: bool, width: int) -> Callable[..., Any]:
    """The code for ω^-beta of `width` lanes, which are several registers."""
    register = machine.VECTOR_BYTES // real.itemsize

    @traced
    def is_ordinary(omega: Value, numbers: Numbers) -> Value:
        worst = functools.reduce(maximum, lanes.split(formulas.excess(omega, numbers), register))
        return lanes.all_lanes(worst <= formulas.excess(numbers.high, numbers))

    ordinary = traced(formulas.ordinary_decay, three_quarters=three_quarters)

    @traced
    def rotate(values: Value, numbers: Numbers) -> Value:
        """Takes ω from the first register and appends its power. A loop of these is less to compile."""
        first, *others = lanes.split(values, register)
        return lanes.concat([*others, formulas.decay(first, numbers, three_quarters)])

    @inline
    def decay(omega: Any, numbers: Numbers) -> Any:
        if is_ordinary(omega, numbers):
            return ordinary(omega, numbers)
        for _ in range(width // register):
            omega = rotate(omega, numbers)
        return omega

    return decay


@run_step.routine
def _step(step: Step, dtype: DType, three_quarters: bool, window: Window) -> Source:
    real, has_power = dtypes.arithmetic(dtype), step.has_power
    register, read = machine.VECTOR_BYTES // real.itemsize, traced(window.read, real=real)
    width = max(_REGISTERS * register, window.block)
    decay = decayer(real, three_quarters, width)

    @traced
    def add_up(lines: list[Pointer], i: Value, numbers: Numbers) -> Value:
        total = window.sum(lines, i, width)
        return formulas.energy(total, numbers) if has_power else total

    @traced
    def finish(
        total: Value,
        factor: Value,
        x: Pointer,
        g: Pointer,
        own: Pointer,
        target: Pointer,
        numbers: Numbers,
        count: Value,
        padding: tuple[Value, Value],
    ) -> None:
        here = convert(x.load(width, count), real)
        if step.is_last:
            result = here * factor if has_power else formulas.gradient(here, own.load(width), total, numbers)
            target.store(convert(result, dtype), count)
            return
        terms = here * here
        if has_power:
            kept = convert(g.load(width, count), real) * factor
            terms = formulas.shared_term(here, kept, total)
            own.store(kept)
        live, block = (each.astype(int32) for each in padding)
        lane = lanes.vector(live, range(width), int32) & (block - 1)
        target.store(rarely(live != 0, lambda: where(lane < live, terms, 0), terms))

    @traced
    def prefetch(x: Pointer, g: Pointer, out: Pointer) -> None:
        """The step that computes the power has time to fetch what will be needed next."""
        for offset in range(0, width, 64 // dtype.itemsize):
            (x + offset).prefetch()
            (out + offset).prefetch()
            if not step.is_last:
                (g + offset).prefetch()

    def run(
        count: int,
        addresses: Pointer,
        x: Pointer,
        g: Pointer,
        own: Pointer,
        target: Pointer,
        table: Pointer,
        padding: tuple[int, int],  # the lanes of a block that count, or 0 for all, and the size of a block
        upcoming: Upcoming,
    ) -> None:
        numbers, lines, i = read_numbers(table), read(addresses), 0
        while i < count:
            if has_power:
                prefetch(upcoming.x + i, upcoming.g + i, upcoming.out + i)
            total = add_up(lines, i, numbers)
            factor = decay(total, numbers) if has_power else total
            finish(total, factor, x + i, g + i, own + i, target + i, numbers, count - i, padding)
            i += width

    arrays = dict.fromkeys(("x", "g", "out"), dtype)
    return source(run, addresses=int64, own=real, table=real, target=dtype if step.is_last else real, **arrays)
